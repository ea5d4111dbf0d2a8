"""ONNX's quantised ops, against ONNX Runtime, the specification's reference and NumPy."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx_support import by_runtime, compare, interpreted, parse, random

import tensorc as tc
from tensorc import pipeline
from tensorc.dialects.context import mlir_context

MINILM = "Xenova/all-MiniLM-L6-v2"


def integers(dtype, low, high, *shape):
    return np.random.default_rng([high, *shape]).integers(low, high + 1, shape).astype(dtype)


def scales(*shape):
    return np.random.default_rng(shape).uniform(0.002, 0.02, shape).astype(np.float32)


def with_weights(text, **arrays):
    model = parse(text, opset=21)
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in arrays.items())
    return model


def products_of(model):
    traced = tc.trace(model)
    with mlir_context():
        pipeline.run_stages(traced.module, pipeline.Options("cpu:x86-64-v3"), "kernels")
        text = str(traced.module)
    kinds = [kind + op for kind in ("", "widening_", "clipped_") for op in ("contract", "conv")]
    return {kind for kind in kinds if f'"tc.{kind}"' in text}


@pytest.mark.parametrize(
    ("limit", "product"), [(64, "clipped_contract"), (65, "widening_contract")]
)
def test_a_dynamically_quantised_layer(limit, product):
    w = integers(np.int8, -limit, limit, 36, 24)
    w[:, 0] = limit
    model = with_weights(
        """layer (float[b, n, 36] x) => (int32[b, n, 24] sums, float scale, uint8[b, n, 36] q) {
            q, scale, zero = DynamicQuantizeLinear(x)
            sums = MatMulInteger(q, w, zero, w_zero)
        }""",
        w=w,
        w_zero=np.zeros(24, np.int8),
    )
    assert products_of(model) == {product}
    program, reference = tc.compile(model), ReferenceEvaluator(model)
    flat = np.ones((1, 7, 36), np.float32)
    for x in (random(3, 17, 36), flat, -flat, flat * 0):
        for found, wanted in zip(program(x), reference.run(None, {"x": x}), strict=True):
            np.testing.assert_array_equal(found, wanted, strict=True)


def test_dequantised_pairs_reach_the_integer_product():
    model = with_weights(
        """net (uint8[n, 6, 5, 5] x, uint8[n, 30] v) => (float[n, 16, 5, 5] y, float[n, 20] z) {
            image = DequantizeLinear(x, step, zero)
            filters = DequantizeLinear<axis = 0>(f, f_scale, f_zero)
            y = Conv<pads = [1, 1, 1, 1], group = 2>(image, filters)
            row = DequantizeLinear(v, step, zero)
            matrix = DequantizeLinear<axis = 0>(w, w_scale)
            z = Gemm<transB = 1>(row, matrix, bias)
        }""",
        step=np.array(0.01, np.float32),
        zero=np.array(131, np.uint8),
        f=integers(np.uint8, 0, 255, 16, 3, 3, 3),
        f_scale=scales(16),
        f_zero=integers(np.uint8, 100, 150, 16),
        w=integers(np.int8, -128, 127, 20, 30),
        w_scale=scales(20),
        bias=random(20),
    )
    assert products_of(model) >= {"widening_conv", "widening_contract"}
    inputs = integers(np.uint8, 0, 255, 3, 6, 5, 5), integers(np.uint8, 0, 255, 3, 30)
    for found, wanted in zip(tc.compile(model)(*inputs), by_runtime(model, *inputs), strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-6 * np.abs(wanted).max(), strict=True)


def test_a_quantised_convolution_with_a_scale_and_a_bias_for_each_feature():
    model = with_weights(
        """net (uint8[n, 4, 9] x) => (uint8[n, 24, 5] y) {
            y = QLinearConv<pads = [1, 1], strides = [2]>(
                x, step, zero, f, f_scale, f_zero, step, zero, bias
            )
        }""",
        step=np.array(0.5, np.float32),
        zero=np.array(99, np.uint8),
        f=integers(np.int8, -64, 64, 24, 4, 3),
        f_scale=scales(24),
        f_zero=np.zeros(24, np.int8),
        bias=integers(np.int32, -900, 900, 24),
    )
    assert products_of(model) == {"clipped_conv"}
    compare(model, [integers(np.uint8, 0, 255, 2, 4, 9)], build=tc.compile)


def test_a_vector_of_zero_points_runs_down_the_left_and_across_the_right():
    model = parse("""net (uint8[5, 5] x, int8[5, 5] w, uint8[5] p, int8[5] q) => (int32[5, 5] y) {
        y = MatMulInteger(x, w, p, q)
    }""")
    x, p = integers(np.uint8, 0, 255, 5, 5), integers(np.uint8, 0, 255, 5)
    w, q = integers(np.int8, -128, 127, 5, 5), integers(np.int8, -128, 127, 5)
    wanted = (x.astype(int) - p[:, None]) @ (w.astype(int) - q)
    np.testing.assert_array_equal(interpreted(model)(x, w, p, q), wanted)


def test_quantising_rounds_to_even_and_saturates():
    model = with_weights(
        "net (float[n] x) => (int8[n] y) { y = QuantizeLinear(x, step, zero) }",
        step=np.array(2, np.float32),
        zero=np.array(-3, np.int8),
    )
    x = np.array([1, 3, 5, -1, -3, 260, 262, -250, -252, 1e30, -1e30, np.inf, -np.inf], np.float32)
    wanted = [-3, -1, -1, -3, -5, 127, 127, -128, -128, 127, -128, 127, -128]
    np.testing.assert_array_equal(tc.compile(model)(x), np.array(wanted, np.int8), strict=True)


def test_four_bit_weights_in_blocks_with_a_short_last_one():
    model = with_weights(
        """net (float[n, 37] x) => (float[n, 12] y) {
            matrix = DequantizeLinear<axis = 0, block_size = 16>(w, scale, zero)
            y = MatMul(x, matrix)
        }""",
        w=integers(ml_dtypes.uint4, 0, 15, 37, 12),
        scale=scales(3, 12),
        zero=integers(ml_dtypes.uint4, 0, 15, 3, 12),
    )
    compare(model, [random(2, 37)])


@pytest.mark.parametrize(
    ("attributes", "scale", "message"),
    [
        ("axis = 0, block_size = 2", (3, 6), "has a size of 3, not 2"),
        ("axis = 0, block_size = -1", (2, 6), "cannot be negative"),
        ("axis = 0", (4, 6), "a scalar or a vector"),
        ("axis = 2", (6,), "axis 2 is out of range"),
        ("axis = 0", (6,), "cannot broadcast"),
        ("output_dtype = 22", (6,), "int4 is not supported"),
    ],
)
def test_parameters_that_do_not_fit_are_refused(attributes, scale, message):
    text = f"net (float[4, 6] x) => (uint8[4, 6] y) {{ y = QuantizeLinear<{attributes}>(x, s) }}"
    with pytest.raises(tc.CompileError, match=message):
        tc.trace(with_weights(text, s=scales(*scale)))


@pytest.mark.slow
def test_quantised_minilm_gives_onnx_runtimes_embeddings(tmp_path):
    from tokenizers import Tokenizer

    path = hf_hub_download(MINILM, "onnx/model_quantized.onnx")
    tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json"))
    tokenizer.enable_padding()
    sentences = [
        "Yes.",
        "Why is the sky blue?",
        "The night train to the coast was an hour late again.",
        "He keeps bees behind the school, and sells their honey at the market on Saturdays.",
    ]
    program = tc.compile(path)
    for texts in (sentences, sentences[1:2], [" ".join(sentences * 3)] * 2):
        encoded = tokenizer.encode_batch(texts)
        fields = ("ids", "attention_mask", "type_ids")
        inputs = [np.array([getattr(row, field) for row in encoded]) for field in fields]
        hidden = program(*inputs), by_runtime(path, *inputs)[0]
        ours, theirs = ((x * inputs[1][..., None]).sum(1) for x in hidden)
        norms = np.linalg.norm(ours, axis=1) * np.linalg.norm(theirs, axis=1)
        assert np.all((ours * theirs).sum(1) / norms >= 0.995)
    program.save(tmp_path / "minilm.tcx")

    assert (tmp_path / "minilm.tcx").stat().st_size < 1.1 * Path(path).stat().st_size
