"""`@tc.kernel`: what its operations compute, against NumPy, on a CPU and on the emulator."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from gpu_support import GPUS, ptxas

import tensorc as tc
from tensorc import language as tl
from tensorc import pipeline
from tensorc.dialects.context import mlir_context
from tensorc.dialects.interpreter import interpret
from tensorc.runtime import InputError

pytestmark = pytest.mark.cpu_only
SLOW = [pytest.param(x, marks=pytest.mark.slow) for x in ("rocm:gfx942", "cpu:x86-64")]
everywhere = pytest.mark.parametrize("target", ["cpu", "cuda:sm_80", *SLOW])
LOWEST, HIGHEST = -(2**63), 2**63 - 1


def on(target, kernel):
    return kernel.on(target, emulate=target in GPUS)


def copy_in_numpy(x, out, start, down, along, advance, low, high, trips):
    """None if an offset that the mask keeps is out of bounds. Offsets wrap, as int64 does."""
    rows, columns = np.arange(3)[:, None], np.arange(5)
    offsets = start + rows * down + columns * along
    for trip in range(trips):
        mask = (2 * rows + trip >= low) & (columns + 5 * trip < high)
        if ((offsets < 0) | (offsets >= x.size))[mask].any():
            return None
        out[trip] = np.where(mask, x[np.where(mask, offsets, 0)], -1)
        offsets = offsets + advance
    return out


@tc.kernel
def copy_windows(x, out, start, down, along, advance, low, high, trips):
    rows, columns = np.arange(3)[:, None], np.arange(5)
    offsets = start + rows * down + columns * along
    for trip in range(trips):
        mask = (2 * rows + trip >= low) & (columns + 5 * trip < high)
        tl.store(out, trip * 15 + rows * 5 + columns, tl.load(x, offsets, mask, -1))
        offsets += advance


@everywhere
def test_windows_fail_exactly_where_an_element_would(target):
    generator, x = np.random.default_rng(0), np.arange(100, dtype=np.int32)
    extremes = [LOWEST, HIGHEST, 2**62, -(2**62), 2**63 // 4 * 2, 2**40]
    outcomes = []
    for _ in range(1500 if target.startswith("cpu") else 300):
        ranges = [(-5, 105), (-12, 13), (-2, 4), (-9, 12), (-3, 4), (-1, 30)]
        numbers = [int(generator.integers(*span)) for span in ranges]
        if generator.random() < 0.3:
            numbers[generator.integers(6)] = extremes[generator.integers(6)]
        numbers.append(int(generator.integers(0, 7)))
        out = np.zeros((6, 3, 5), np.int32)
        wanted = copy_in_numpy(x, out.copy(), *numbers)
        outcomes.append(wanted is None)
        if wanted is None:
            with pytest.raises(InputError, match="out of bounds for x, of 100 elements"):
                on(target, copy_windows)[1](x, out, *numbers)
        else:
            on(target, copy_windows)[1](x, out, *numbers)
            np.testing.assert_array_equal(out, wanted, str(numbers))
    assert 0.2 < np.mean(outcomes) < 0.8


def test_the_pass_keeps_what_the_interpreter_computes():
    def launch(x, start, high):
        out = np.zeros((4, 3, 5), np.int32)
        copy_windows[1](x, out, start, 7, 1, 5, 0, high, 4)
        return out

    x = np.arange(60, dtype=np.int32)
    model = tc.trace(launch, x, 0, 0)
    wanted = copy_in_numpy(x, np.zeros((4, 3, 5), np.int32), 2, 7, 1, 5, 0, 13, 4)
    with mlir_context():
        np.testing.assert_array_equal(interpret(model, x, 2, 13), wanted)
        pipeline.run_stages(model.module, pipeline.Options(), "optimized")
        assert "tc.load_window" in str(model.module)
        np.testing.assert_array_equal(interpret(model, x, 2, 13), wanted)


@tc.kernel
def permute(x, sources, targets, out):
    lanes = tl.program_id(0) * 19 + np.arange(19)
    source, target = tl.load(sources, lanes), tl.load(targets, lanes)
    tl.store(out, target, tl.load(x, source, source != -7, other=1), target != -7)


@everywhere
@pytest.mark.parametrize("dtype", [np.float16, pytest.param(bool, marks=pytest.mark.slow)])
def test_offsets_from_data(target, dtype):
    generator = np.random.default_rng(1)
    x, memory = generator.integers(0, 3, 50).astype(dtype), np.zeros(78, dtype)
    sources, targets = generator.integers(0, 50, 76, np.int32), generator.permutation(76)
    sources[5], targets[9] = -7, -7
    wanted = memory.copy()
    wanted[1:][targets[targets >= 0]] = np.where(sources < 0, 1, x[sources])[targets >= 0]
    on(target, permute)[4](x, sources, targets, memory[1:-1])
    np.testing.assert_array_equal(memory, wanted)
    # The first program's failure is the one reported, and the neighbours stay as they were.
    for first, later in ((76, -1), (-1, 76), (HIGHEST, 77), (LOWEST, 77)):
        targets[30], targets[70] = first, later
        with pytest.raises(InputError, match=rf"language.py:\d+:\d+: offset {first} is out of"):
            on(target, permute)[4](x, sources, targets, memory[1:-1])
        assert not memory[0] and not memory[-1]


def walk_in_numpy(x, limit):
    position, total = 0, np.zeros(4)
    while position + 4 <= len(x):
        total += x[position : position + 4]
        if total.max() > limit:
            break
        position += 4 if x[position] > 0 else 3
    return total, position


def walk(x, limit):
    offsets, total = np.arange(4), np.zeros(4)
    while offsets[3] < x.size:
        total += tl.load(x, offsets)
        if total.max() > limit:
            break
        offsets += 4 if tl.load(x, offsets[0]) > 0 else 3
    return total, offsets[0]


@tc.kernel
def walks(x, totals, ends):
    program = tl.program_id(0) + tl.num_programs(0) * (tl.program_id(1) + 2 * tl.program_id(2))
    if program == 5:
        return
    total, end = walk(x, program * 0.5)
    tl.store(totals, program * 4 + np.arange(4), total)
    tl.store(ends, program, end)


@everywhere
def test_loops_branches_and_helpers(target):
    x = np.random.default_rng(2).standard_normal(90)
    totals, ends = np.zeros((12, 4)), np.zeros(12, np.int16)
    on(target, walks)[3, 2, 2](x, totals, ends)
    for program in range(12):
        total, end = (0, 0) if program == 5 else walk_in_numpy(x, program * 0.5)
        np.testing.assert_array_equal(totals[program], total)
        assert ends[program] == end


def block_functions(x):
    y = x.copy()
    y[1:3] = x[:2, ::-1]
    scans = np.cumsum(x, axis=1) + np.sort(x, axis=1) * np.argmax(x, axis=0)
    return y + scans + x.sum() + x.min(axis=0) + x @ x.T @ x + (x > 0).all(axis=1, keepdims=True)


@tc.kernel
def on_a_block(x, out):
    offsets = np.arange(7 * 33).reshape(7, 33)
    tl.store(out, offsets, block_functions(tl.load(x, offsets)))


@everywhere
def test_numpy_functions(target):
    x = np.random.default_rng(3).integers(-9, 10, (7, 33))
    on(target, on_a_block)[1](x, out := np.zeros_like(x))
    np.testing.assert_array_equal(out, block_functions(x))


@tc.kernel
def shifts(x, rounds):
    lanes = np.arange(300)
    for _ in range(rounds):
        before = tl.load(x, lanes)
        tl.store(x, lanes + 1, before)
        tl.store(x, 0, before[299] + tl.load(x, 1))


@everywhere
def test_a_program_sees_its_own_stores(target):
    x = np.arange(301).astype(ml_dtypes.bfloat16)
    wanted = x.copy()
    for _ in range(3):
        wanted = np.concatenate([wanted[299:300] + wanted[:1], wanted[:300]])
    on(target, shifts)[1](x, 3)
    np.testing.assert_array_equal(x, wanted)


@tc.kernel
def tally(keys, counts, sums, counter, tickets):
    lanes = tl.program_id(0) * 32 + np.arange(32)
    mask = lanes < keys.size
    key = tl.load(keys, lanes, mask)
    tl.atomic_add(counts, key, 1, mask)
    tl.atomic_add(sums, key, lanes % 3, mask)
    tl.store(tickets, tl.program_id(0), tl.atomic_add(counter, 0, 1))


@everywhere
def test_atomics_lose_nothing(target):
    programs = 9 if target in GPUS else 20_000
    keys = np.random.default_rng(4).integers(0, 3, programs * 32 - 5)
    counts, sums, counter = np.zeros(3, np.uint32), np.zeros(3, np.float32), np.zeros((), int)
    tickets = np.zeros(programs, int)
    tally.on(target, threads=4, emulate=target in GPUS)[programs](
        keys, counts, sums, counter, tickets
    )
    np.testing.assert_array_equal(counts, np.bincount(keys))
    np.testing.assert_array_equal(sums, np.bincount(keys, np.arange(keys.size) % 3))
    np.testing.assert_array_equal(np.sort(tickets), np.arange(programs))
    assert counter == programs


@tc.kernel
def wide_products(x, y, out):
    lanes = np.arange(49)
    low, high = tl.multiply_wide(tl.load(x, lanes), tl.load(y, lanes))
    tl.store(out, 2 * lanes, low)
    tl.store(out, 2 * lanes + 1, high)


@pytest.mark.parametrize("dtype", [np.int8, np.uint32, np.int64, np.uint64])
def test_wide_products(dtype):
    info = np.iinfo(dtype)
    values = [info.min, info.min + 1, 0, 1, info.max // 3, info.max - 1, info.max]
    x, y = np.array(list(itertools.product(values, values)), dtype).T
    wide_products[1](x, y, out := np.zeros((49, 2), dtype))
    low, high = out.astype(object).T
    assert (low % 2**info.bits + (high << info.bits) == x.astype(object) * y.astype(object)).all()


def fused(x, y):
    return x * y + 1


@tc.kernel
def with_assembly(x, out, PTX: tc.constexpr, AMDGCN: tc.constexpr):
    block = tl.load(x, np.arange(64))
    found = tl.assembly(fused, block, np.float32(3), ptx=PTX, amdgcn=AMDGCN)
    tl.store(out, np.arange(64), found)


def assembled(x, amdgcn="v_fma_f32 $0, $1, $2, 1.0 ; ours"):
    out = np.empty_like(x)
    with_assembly[1](x, out, "fma.rn.f32 $0, $1, $2, 0f3F800000; // ours", amdgcn)
    return out


@pytest.mark.parametrize("target", ["cpu", "cuda:sm_80", "rocm:gfx942"])
def test_assembly_is_in_the_code_and_its_portable_body_runs(target):
    x = np.arange(64, dtype=np.float32)
    program = tc.compile(assembled, x, target=target, emulate=target in GPUS)
    np.testing.assert_array_equal(program(x), x * 3 + 1)
    model = tc.trace(assembled, x)
    with mlir_context():
        text = pipeline.assembly(model.module, pipeline.Options(target))
    wanted = {"cuda:sm_80": "fma.rn.f32", "rocm:gfx942": "v_fma_f32"}
    assert [name for name, code in wanted.items() if code in text] == [target] * (target in GPUS)
    assert target == "cpu" or not ("mul.rn.f32" in text or "v_mul_f32" in text)
    if target == "cuda:sm_80":
        assert "FFMA" in ptxas(text, target, disassemble=True)


def test_wrong_assembly_is_a_compile_error():
    with pytest.raises(tc.CompileError, match="inline assembly is wrong"):
        tc.compile(lambda x: assembled(x, "v_nonsense $0"), np.ones(64, "f"), target="rocm:gfx942")
