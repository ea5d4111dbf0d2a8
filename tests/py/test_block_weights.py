"""Block-quantised and half weights, against the gguf package's own arithmetic."""

import gguf
import ml_dtypes
import numpy as np
import pytest
from building import HERE, assert_close, build_model, build_program, normal

import tensorc as tc
from tensorc import pipeline
from tensorc.dialects.blocks import FORMATS
from tensorc.dialects.context import mlir_context
from tensorc.dialects.interpreter import interpret
from tensorc.lowering.targets import CPU_TARGETS

HALVES_AT = {"q4_k": (0, 2), "q5_k": (0, 2), "q6_k": (208,)}


def kind(format):
    return gguf.GGMLQuantizationType[format.upper()]


def random_blocks(format, rows, depth, seed=0):
    """Every bit is random, but for scales that are finite."""
    rng, (size, length) = np.random.default_rng(seed), gguf.GGML_QUANT_SIZES[kind(format)]
    blocks = rng.integers(0, 256, (rows, depth // size, length), np.uint8)
    for start in HALVES_AT.get(format, (0,)):
        scales = rng.normal(size=(*blocks.shape[:2], 1)).astype(np.float16)
        blocks[..., start : start + 2] = scales.view(np.uint8)
    return blocks.reshape(rows, -1)


def in_bytes(x, group):
    """What an integer dot product makes of `x`."""
    groups = x.reshape(*x.shape[:-1], x.shape[-1] // group, group)
    scales = np.abs(groups).max(-1, keepdims=True) * np.float32(1 / 127)
    return (np.round(groups / scales) * scales.astype(float)).reshape(x.shape)


def stored_bytes(program):
    [variant] = program._manifest.variants
    return sum(np.prod(x.shape) * x.numpy_dtype.itemsize for x in variant.weights)


def tied(format, blocks):
    def body(b, weight, x, ids):
        table = b.create("tc.dequantize", [weight(blocks)], format=format)
        return [b.contract(x, b.transpose(table, (1, 0)), "mk,kn->mn"), b.gather(table, [ids])]

    return body


@pytest.mark.parametrize("format", FORMATS)
def test_blocks_that_arrive_at_run_time(format):
    blocks = random_blocks(format, 3, 512)
    expected = gguf.dequantize(blocks, kind(format))

    def body(b, _, x):
        return [b.create("tc.dequantize", [x], format=format)]

    with mlir_context():
        np.testing.assert_array_equal(interpret(build_model(body, blocks), blocks)[0], expected)
    assert_close(build_program(body, blocks)(blocks)[0], expected, 1e-7)


@pytest.mark.parametrize(
    ("format", "target"),
    [(format, "cpu") for format in FORMATS]
    + [(format, target) for format in ("q8_0", "q4_0", "q6_k") for target in HERE[2:]],
)
def test_a_tied_table_is_multiplied_and_gathered_while_packed(format, target):
    blocks, x, ids = random_blocks(format, 61, 512), normal(8, 512), np.array([[60, 0], [33, 7]])
    program = build_program(tied(format, blocks), x, ids, target=target)
    table, (product, rows) = gguf.dequantize(blocks, kind(format)), program(x, ids)
    left = in_bytes(x, FORMATS[format].group) if CPU_TARGETS[program.target].exact_bits else x
    assert_close(product, left @ table.T.astype(float))
    assert_close(rows, table[ids], 1e-7)
    assert stored_bytes(program) <= 1.1 * blocks.nbytes


@pytest.mark.parametrize(
    ("format", "target", "rows"),
    [
        ("q4_k", "cpu", 1),
        ("q5_0", "cpu", 13),
        ("q4_0", "cuda:sm_80", 1),
        ("q6_k", "cuda:sm_80", 19),
        ("q5_k", "rocm:gfx942", 1),
    ],
)
def test_strict_and_gpu_products_leave_the_other_side_exact(format, target, rows):
    blocks, x, ids = random_blocks(format, 37, 256), normal(rows, 256), np.array([36, 2])
    program = build_program(tied(format, blocks), x, ids, target=target, strict=target == "cpu")
    table, (product, picked) = gguf.dequantize(blocks, kind(format)), program(x, ids)
    assert_close(product, x @ table.T.astype(float))
    assert_close(picked, table[ids], 1e-7)


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("format", ["q5_0", "q4_k", "q6_k"])
def test_the_packed_ops_mean_what_they_compute(format, strict):
    blocks, x, ids = random_blocks(format, 20, 256), normal(3, 256), np.array([19])
    with mlir_context():
        model = build_model(tied(format, blocks), x, ids)
        pipeline.run_pass(
            "tc-compress-weights", model.module, pipeline.Options("cpu:x86-64-v3", strict)
        )
        product, _ = interpret(model, x, ids)
    left = x if strict else in_bytes(x, FORMATS[format].group)
    assert_close(product, left @ gguf.dequantize(blocks, kind(format)).T.astype(float))


@pytest.mark.cpu_only
@pytest.mark.parametrize("format", ["q8_0", "q4_0"])
def test_quantising_at_compile_time_rounds_as_gguf_does(format):
    w, bias = normal(96, 64), normal(64, seed=2)
    w[32:64, 5] = 0
    dynamic = {0: {1: "rows"}}
    program = tc.compile(lambda x: x @ w + bias, normal(2, 3, 96), dynamic=dynamic, weights=format)
    rounded = gguf.dequantize(gguf.quantize(w.T.copy(), kind(format)), kind(format)).T
    for rows in (0, 1, 2, 7, 13, 150):
        x = normal(2, rows, 96)
        left = in_bytes(x, 32) if CPU_TARGETS[program.target].exact_bits else x
        assert_close(program(x), left @ rounded.astype(float) + bias)
    assert stored_bytes(program) < w.nbytes / 3


def test_a_row_of_zeros_stays_zero_and_nan_and_infinity_show():
    w, x = normal(64, 32), normal(4, 64)
    x[0], x[1, 40], x[2, 3] = 0, np.nan, np.inf
    found = tc.compile(lambda x: x @ w, x, weights="q4_0")(x)
    assert not found[0].any()
    assert not np.isfinite(found[1:3]).any()
    assert np.isfinite(found[3]).all()


def test_a_depth_that_is_not_whole_blocks_is_left_exact():
    w, x = normal(33, 40), normal(2, 33)
    assert_close(tc.compile(lambda x: x @ w, x, weights="q4_0")(x), x @ w.astype(float))


def test_f32_widens_what_is_narrow_and_leaves_the_rest():
    blocks, w, x, ids = random_blocks("q4_0", 32, 64), normal(32, 32), normal(3, 64), np.array([5])

    def body(b, weight, x, ids):
        product, rows = tied("q4_0", blocks)(b, weight, x, ids)
        return [b.contract(product, weight(w), "mk,kn->mn"), rows]

    program = build_program(body, x, ids, weights="f32")
    table = gguf.dequantize(blocks, kind("q4_0"))
    assert_close(program(x, ids)[0], x @ table.T.astype(float) @ w)
    assert stored_bytes(program) == table.nbytes + w.nbytes


def test_an_unknown_format_is_named():
    with pytest.raises(tc.CompileError, match="one of f32, bf16, q8_0, q4_0, got 'q3'"):
        tc.compile(np.negative, normal(2), weights="q3")


@pytest.mark.parametrize("rows", [1, 29])
@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
def test_a_widened_weight_stays_narrow_and_exact(half, rows):
    w, x, ids = normal(64, 75).astype(half), normal(rows, 75), np.array([63, 1])

    def body(b, weight, x, ids):
        table = b.cast(weight(w), b.dtype(x))
        return [b.contract(x, table, "mk,nk->mn"), b.gather(table, [ids])]

    program = build_program(body, x, ids)
    product, picked = program(x, ids)
    assert_close(product, x @ w.T.astype(float))
    np.testing.assert_array_equal(picked, w[ids].astype(np.float32))
    assert stored_bytes(program) == w.nbytes


@pytest.mark.cpu_only
@pytest.mark.parametrize("target", HERE)
@pytest.mark.parametrize(("rows", "depth"), [(1, 64), (1, 1024), (29, 1030), (5, 33)])
def test_bfloat16_weights(rows, depth, target):
    w, x = normal(depth, 64), normal(rows, depth)
    program = tc.compile(lambda x: x @ w, x, weights="bf16", target=target)
    left = x.astype(ml_dtypes.bfloat16) if CPU_TARGETS[program.target].bfloat16_dot else x
    assert_close(program(x), left.astype(float) @ w.astype(ml_dtypes.bfloat16).astype(float))
    assert stored_bytes(program) == w.nbytes // 2
