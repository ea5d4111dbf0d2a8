"""Flash attention, on the emulator and in the vendors' machine code."""

import ml_dtypes
import numpy as np
import pytest
import torch
from attention_support import (
    BF16,
    F16,
    F32,
    F64,
    assert_attends,
    at_any_length,
    attention,
    check,
    operands,
)
from building import build_model, build_program, normal
from gpu_support import GPUS, disassemble, spills

import tensorc as tc
from tensorc import pipeline
from tensorc.dialects.context import mlir_context
from tensorc.lowering.gpu.launch import Launcher

SM_80, SM_90, GFX942, GFX1100 = GPUS


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("target", "dtype", "sizes", "causal", "mask"),
    [
        (SM_80, F16, (3, 37, 75, 24, 40), True, "bool"),
        (SM_90, F32, (2, 19, 130, 21, 35), False, "additive"),
        (SM_80, F64, (1, 5, 41, 7, 3), True, None),
        (GFX942, BF16, (2, 21, 77, 33, 17), False, "additive"),
        (GFX942, F32, (2, 35, 33, 20, 9), True, None),
        (GFX1100, F16, (2, 35, 50, 16, 24), True, None),
        slow(GFX1100, F64, (2, 17, 50, 9, 5), False, "bool"),
        slow(SM_90, BF16, (1, 1, 1, 1, 1), True, "additive"),
        slow(SM_90, BF16, (90, 130, 150, 128, 128), True, None),
        slow(SM_80, F16, (40, 130, 129, 64, 64), False, None),
        slow(SM_80, F32, (40, 70, 129, 64, 64), True, "bool"),
    ],
)
def test_odd_sizes(target, dtype, sizes, causal, mask):
    check(target, operands(dtype, *sizes, mask), causal)


@pytest.mark.parametrize(
    ("target", "dtype", "causal", "mask"),
    [
        (SM_90, BF16, True, None),
        *(slow(target, F16, False, "bool") for target in GPUS),
        *(slow(target, F32, True, "additive") for target in GPUS),
    ],
)
def test_any_length(target, dtype, causal, mask):
    program = at_any_length(target, dtype, 16, 8, causal, mask)
    few, many_heads, long, decoding = (3, 5, 5), (210, 67, 70), (1, 301, 290), (2, 1, 1001)
    empty = [(2, 3, 0), (0, 3, 2), (2, 0, 3)]
    for sizes in [few, (2, 1, 1), (1, 40, 1), many_heads, long, decoding, (1, 2, 128), *empty]:
        assert_attends(program, operands(dtype, *sizes, 16, 8, mask), causal)


@pytest.mark.parametrize(
    ("target", "dtype"),
    [(GFX942, F16), slow(SM_80, BF16), slow(SM_90, F32), slow(GFX1100, BF16), slow(SM_80, F64)],
)
def test_heads_too_wide_for_shared_memory(target, dtype):
    inputs = operands(dtype, 1, 9, 37, 530, 300)
    program = build_program(attention(False, 0.04), *inputs, target=target)
    assert_attends(program, inputs, False, 0.04)


@pytest.mark.parametrize(("target", "dtype"), [(GFX1100, F32), slow(SM_80, F16), slow(GFX942, F16)])
def test_any_head_width(target, dtype):
    dynamic = {0: {2: "e"}, 1: {2: "e"}, 2: {2: "v"}}
    examples = operands(dtype, 2, 5, 40, 3, 4)
    program = build_program(attention(True), *examples, dynamic=dynamic, target=target)
    for widths in [(1, 1), (64, 64), (65, 131), (0, 3), (8, 0)]:
        assert_attends(program, operands(dtype, 2, 5, 40, *widths), True)


@pytest.mark.parametrize(
    ("target", "dtype"), [(SM_80, F32), (GFX1100, BF16), slow(SM_90, F16), slow(GFX942, F32)]
)
def test_decoding_shares_the_keys_out(target, dtype):
    inputs = operands(dtype, 2, 1, 1500, 32, 32, "bool")
    inputs[3][0, :, :1100] = False
    program = build_program(attention(False), *inputs, target=target)
    assert_attends(program, inputs, False)
    assert program(*inputs)[0].tobytes() == program(*inputs)[0].tobytes()


@pytest.mark.parametrize(
    ("target", "dtype", "tile"),
    [
        (SM_80, F16, (128, 32, 32, 3)),
        slow(SM_90, BF16, (128, 64, 16, 2)),
        slow(SM_90, F32, (64, 32, 32, 2)),
        slow(GFX942, F16, (256, 16, 32, 2)),
        slow(GFX1100, BF16, (48, 48, 32, 4)),
    ],
)
def test_tiles_as_asked(target, dtype, tile):
    check(target, operands(dtype, 1, 150, 192, 32, 16), True, tile=tile)


@pytest.mark.parametrize(
    ("target", "dtype"), [(SM_80, F16), slow(SM_90, F32), slow(GFX942, BF16), slow(GFX1100, F16)]
)
def test_extreme_values(target, dtype):
    q, k, v = inputs = operands(dtype, 1, 40, 300, 64, 8)
    program = build_program(attention(True), *inputs, target=target)

    def changed(x, index, value):
        x = x.copy()
        x[index] = value
        return x

    for level in (40, 60000):
        assert_attends(program, [np.full_like(q, level), np.full_like(k, level), v], True)
    rising = np.ones_like(k) * (np.arange(300)[:, None] / 16).astype(dtype)
    assert_attends(program, [np.ones_like(q), rising, v], True, tolerance=2.0**-7)
    for special in (np.nan, np.inf, -np.inf):
        assert_attends(program, [changed(q, (0, 7, 3), special), k, v], True)
        assert_attends(program, [q, changed(k, (0, 0, 3), special), v], True)
        for key in (20, 299):
            assert_attends(program, [q, k, changed(v, (0, key, 5), special)], True)
    hidden_nan = program(q, changed(k, (0, 39, 0), np.nan), v)[0]
    assert np.isnan(hidden_nan[0, 39]).all()
    np.testing.assert_array_equal(hidden_nan[0, :39], program(q, k, v)[0][0, :39])


@pytest.mark.parametrize(("target", "dtype"), [(GFX942, BF16), slow(SM_80, BF16), slow(SM_80, F32)])
def test_the_lowest_number_is_not_an_infinite_mask(target, dtype):
    *inputs, mask = operands(dtype, 1, 4, 70, 16, 16, "additive")
    mask[0, 2], mask[0, 3, :66] = ml_dtypes.finfo(dtype).min, ml_dtypes.finfo(dtype).min
    check(target, [*inputs, mask], False)


@pytest.mark.slow
@pytest.mark.parametrize("scale", [0.0, -0.3, 1.5])
def test_any_scale(scale):
    inputs = operands(F16, 1, 20, 37, 8, 8)
    program = build_program(attention(True, scale), *inputs, target=SM_80)
    assert_attends(program, inputs, True, scale)


@pytest.mark.slow
def test_tf32_is_for_those_who_ask():
    inputs = operands(F32, 2, 35, 70, 24, 24)
    program = build_program(attention(True), *inputs, target=SM_80, tf32=True)
    assert_attends(program, inputs, True, tolerance=2.0**-8)
    assert "HMMA" in disassemble(attention(True), *inputs, target=SM_80, tf32=True)
    assert "HMMA" not in disassemble(attention(True), *inputs, target=SM_80)


class GroupedQueries(torch.nn.Module):
    """Heads come second to last, and values are repeated as transformers does it."""

    def forward(self, q, k, v, padding, residual):
        q, k, v = (x.transpose(1, 2) for x in (q, k, v))
        batch, heads, keys, width = v.shape
        v = v[:, :, None].expand(batch, heads, 3, keys, width).reshape(batch, -1, keys, width)
        mask = padding[:, None, None, :]
        mixed = torch.nn.functional.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)
        return mixed.transpose(1, 2).flatten(2).relu() + residual


def grouped_inputs():
    shapes = [(2, 9, 6, 16), (2, 21, 2, 16), (2, 21, 2, 8), (2, 21), (2, 9, 48)]
    q, k, v, padding, residual = (torch.from_numpy(normal(*shape)) for shape in shapes)
    return q, k, v, padding > -1, residual


@pytest.mark.parametrize("target", ["cpu", GFX942, slow(SM_80), slow(GFX1100)])
def test_grouped_queries_with_views_and_an_epilogue(target):
    inputs = grouped_inputs()
    program = tc.compile(GroupedQueries(), *inputs, target=target, emulate=target != "cpu")
    wanted = GroupedQueries()(*(x.double() if x.is_floating_point() else x for x in inputs))
    np.testing.assert_allclose(program(*(x.numpy() for x in inputs)), wanted, atol=2e-6)


@pytest.mark.parametrize(("target", "dtype"), [(GFX942, F16), slow(SM_80, F16), slow(SM_80, F32)])
def test_causal_heads_that_share_transposed_keys(target, dtype):
    q, k, v = operands(dtype, 5, 70, 280, 16, 16)
    k, v = np.ascontiguousarray(k[:1].swapaxes(1, 2)), v[:1]

    def body(b, _, q, k, v):
        k, v = (b.broadcast(x, (5, 280, 16)) for x in (b.transpose(k, (0, 2, 1)), v))
        return attention(True)(b, _, q, k, v)

    program = build_program(body, q, k, v, target=target)
    assert_attends(lambda *_: program(q, k, v), [q, k.swapaxes(1, 2), v], True)


def blank(dtype, *shape):
    return [np.broadcast_to(np.zeros((), dtype), shape)] * 3


@pytest.mark.parametrize("shape", [(64, 4096, 64), slow((1, 4096, 1024))])
def test_the_scores_are_never_stored(shape, monkeypatch):
    sizes, workspace = [], Launcher.workspace

    def recorded(launcher, count, dtype):
        sizes.append(count * dtype.itemsize)
        return workspace(launcher, count, dtype)

    monkeypatch.setattr(Launcher, "workspace", recorded)
    with mlir_context():
        module = build_model(attention(True), *blank(F16, *shape)).module
        options = pipeline.Options(GFX942)
        pipeline.run_stages(module, options, until="linalg")
        assert "0 static bytes, 0 slots" in pipeline.run_pass("print-buffer-plan", module, options)
        pipeline.run_stages(module, options, until="gpu")
        assert "rocdl.mfma" in str(module)
    assert sum(sizes) <= 4096


INSTRUCTIONS = {SM_80: "HMMA", SM_90: "HMMA", GFX942: "v_mfma", GFX1100: "v_wmma"}
QUICK = [(SM_90, BF16, 128, True), (GFX942, F16, 64, False), (GFX1100, F16, 64, False)]
ALL = [(target, *rest) for target in GPUS for rest in [(F16, 64, False), (BF16, 128, True)]]


@pytest.mark.parametrize(
    ("target", "dtype", "width", "causal"), [x if x in QUICK else slow(*x) for x in ALL]
)
def test_halves_use_matrix_units_and_spill_nothing(target, dtype, width, causal):
    code = disassemble(attention(causal), *blank(dtype, 64, 4096, width), target=target)
    assert INSTRUCTIONS[target] in code
    assert spills(code) == 0
