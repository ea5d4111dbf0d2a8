"""Whole programs on the emulator: control flow, what stays on the host, checks and models."""

import numpy as np
import pytest
import torch
import transformers
from gpu_support import GPUS, ONE_OF_EACH_VENDOR
from numpy_support import assert_same, floats, integers
from torch_support import padded_batch, random, relative_error

import tensorc as tc
from tensorc import emulator
from tensorc.runtime import InputError

TARGET = "cuda:sm_80"


def emulated(source, *examples, target=TARGET, **options):
    return tc.compile(source, *examples, target=target, emulate=True, **options)


def driver_calls(name, program, *inputs):
    before = emulator.stand_in(TARGET).calls(name)
    program(*inputs)
    return emulator.stand_in(TARGET).calls(name) - before


def stepped(x, n, dt):
    t = 0.0
    for i in range(n):
        t = t * 0.5 + dt
        x = np.tanh(x) + t if i % 3 else x[::-1] * t
    return x, t


@pytest.mark.parametrize("target", GPUS)
def test_loops_and_branches_on_host_scalars(target):
    x = floats(301)
    program = emulated(stepped, x, 5, 0.25, target=target)
    for n in (0, 1, 2, 37):
        assert_same(program(x, n, 0.3), stepped(x, n, 0.3))


def test_scalars_of_a_loop_cost_no_wait_for_the_gpu():
    x = floats(301)
    program = emulated(stepped, x, 5, 0.25)
    assert driver_calls("cuMemcpyDtoHAsync_v2", program, x, 40, 0.3) == 1


def test_one_element_with_a_dynamic_region():
    def overwritten(a, n):
        x = np.zeros(1) + a
        x[:n] = 2 * a
        return x

    program = emulated(overwritten, 1.5, 1)
    for n in (0, 1):
        assert_same(program(1.5, n), overwritten(1.5, n))


def shrunk(x, limit):
    steps, peak = 0, np.float32(0)
    while np.abs(x).max() > limit:
        peak = np.maximum(peak, x.sum())
        x, steps = x * 0.7 - np.float32(0.01) * x[::-1], steps + 1
    return x, steps, peak


@pytest.mark.parametrize("target", ONE_OF_EACH_VENDOR)
def test_a_loop_whose_test_and_carry_come_from_the_gpu(target):
    x = np.abs(floats(1003))
    program = emulated(shrunk, x, 0.1, target=target)
    for limit in (100.0, 0.1):
        assert_same(program(x, limit), shrunk(x, limit))


@pytest.mark.parametrize("target", GPUS)
def test_folded_recurrences(target):
    def skip_ahead(state, total, n):
        for i in range(n):
            state = state * np.uint32(1664525) + np.uint32(1013904223)
            total = total + i
        return state, total

    state, total = integers(33, dtype=np.uint32, low=0), integers(17)
    program = emulated(skip_ahead, state, total, 5, target=target)
    for n in (0, 1, 3, 1000):
        assert_same(program(state, total, n), skip_ahead(state, total, n))
    [first, _] = program(state, total, 2**32)
    np.testing.assert_array_equal(first, state, "the generator's period is 2**32")


@pytest.mark.parametrize("target", ONE_OF_EACH_VENDOR)
def test_index_errors_read_as_on_the_cpu(target):
    def pick(table, rows):
        return table[rows] * 2

    table = floats(4, 40)
    on_gpu = emulated(pick, table, integers(3), target=target)
    on_cpu = tc.compile(pick, table, integers(3))
    for index in (4, -5, 2**62):
        messages = []
        for program in (on_gpu, on_cpu):
            with pytest.raises(InputError, match=f"index {index} is out of range") as raised:
                program(table, np.array([0, index, 1]))
            messages.append(str(raised.value))
        assert messages[0] == messages[1]
    assert_same(on_gpu(table, np.array([-1, -4, 2])), pick(table, [-1, -4, 2]))


@pytest.mark.slow
def test_a_kernel_with_too_many_arguments_is_refused_when_compiled():
    terms = [floats(*[2] * 12) for _ in range(40)]
    dynamic = {n: dict(enumerate("abcdefghijkl")) for n in range(len(terms))}
    with pytest.raises(tc.CompileError, match="at most 512 tensors and dynamic sizes"):
        emulated(lambda *terms: sum(terms), *terms, dynamic=dynamic)


@pytest.mark.cpu_only
def test_emulation_needs_a_gpu_target():
    with pytest.raises(tc.CompileError, match="needs a GPU target"):
        tc.compile(lambda x: -x, floats(3), emulate=True)


@pytest.mark.parametrize("target", ONE_OF_EACH_VENDOR)
def test_a_small_resnet(target):
    torch.manual_seed(0)
    config = transformers.ResNetConfig(embedding_size=16, hidden_sizes=[32, 64], depths=[1, 2])
    model = transformers.ResNetForImageClassification(config).eval()
    for name, buffer in model.named_buffers():
        if "running" in name:
            buffer.uniform_(0.5, 1.5)
    image = random(2, 3, 37, 33)
    found = emulated(model, image, target=target)(image.numpy())
    assert relative_error(found["logits"], model(image).logits) < 1e-5


@pytest.mark.slow
@pytest.mark.parametrize("target", ONE_OF_EACH_VENDOR)
def test_pretrained_minilm_at_16_tokens(target):
    model = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    ids, mask = padded_batch(1, 16, 30000)
    mask[0, 13:] = 0
    program = emulated(model, ids, kwargs={"attention_mask": mask}, target=target)
    found, wanted = program(ids.numpy(), attention_mask=mask.numpy()), model(ids, mask)
    for key in ("last_hidden_state", "pooler_output"):
        assert relative_error(found[key], wanted[key]) < 1e-4
