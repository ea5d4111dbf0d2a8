"""Attention written with products and a softmax is fused, and keeps NumPy's results."""

import numpy as np
import pytest
from building import optimized
from gpu_support import GPUS
from onnx_support import parse

import tensorc as tc
from tensorc.dialects.context import mlir_context
from tensorc.dialects.interpreter import interpret


def softmax(x, axis=-1):
    weights = np.exp(x - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def masked(q, k, v, mask):
    return softmax(q @ k.swapaxes(-1, -2) / 3 + mask) @ v


def bare(q, k, v, mask):
    return softmax(q @ k.swapaxes(-1, -2)) @ v


def heads_flattened(q, k, v, mask):
    scores = 0.5 * (q.reshape(-1, 5, 8) @ k.reshape(-1, 7, 8).swapaxes(1, 2))
    weights = softmax(mask + scores.reshape(*q.shape[:2], 5, 7))
    return weights.reshape(-1, 5, 7) @ v.reshape(-1, 7, 4)


def keys_shared(q, k, v, mask):
    return masked(q, k[:, :1], v[0, 0], mask)


def nans_dropped(q, k, v, mask):
    weights = softmax(q @ k.swapaxes(-1, -2) + mask)
    return np.where(np.isnan(weights), 0, weights) @ v


def weights_returned(q, k, v, mask):
    weights = softmax(q @ k.swapaxes(-1, -2))
    return weights @ v, weights


def over_queries(q, k, v, mask):
    return softmax(q @ k.swapaxes(-1, -2), -2) @ v


def scaled_after_masking(q, k, v, mask):
    return softmax((q @ k.swapaxes(-1, -2) + mask) * 2) @ v


def inputs(batch=2, keys=7):
    rng = np.random.default_rng(0)
    shapes = [(batch, 3, 5, 8), (batch, 3, keys, 8), (batch, 3, keys, 4), (batch, 1, 5, keys)]
    q, k, v, mask = (rng.standard_normal(shape, np.float32) for shape in shapes)
    mask[0, 0, 1], mask[0, 0, 2, 1:], mask[0, 0, 3] = -np.inf, -np.inf, np.finfo(np.float32).min
    v[0, 1, 0, 0], v[0, 2, 0, 1] = np.inf, np.nan
    return q, k, v, mask


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("function", [masked, bare, heads_flattened, keys_shared, nans_dropped])
def test_is_fused(function, batch):
    arrays = inputs(batch)
    model = optimized(function, *arrays)
    assert "tc.plain_attention" in str(model) and "tc.contract" not in str(model)
    with mlir_context(), np.errstate(invalid="ignore"):
        np.testing.assert_allclose(interpret(model, *arrays), function(*arrays), atol=1e-5)


@pytest.mark.parametrize("function", [weights_returned, over_queries, scaled_after_masking])
def test_is_left_alone(function):
    assert "tc.plain_attention" not in str(optimized(function, *inputs()))


@pytest.mark.parametrize(
    "default_target",
    [None, *(pytest.param(name, marks=pytest.mark.slow) for name in GPUS)],
    indirect=True,
)
def test_a_row_with_no_visible_key_stays_nan():
    dynamic = {1: {2: "keys"}, 2: {2: "keys"}, 3: {3: "keys"}}
    program = tc.compile(masked, *inputs(), dynamic=dynamic)
    for keys in (1, 7, 70):
        q, k, v, mask = inputs(keys=keys)
        q[1, 0, 0, 0], k[1, 0, :, 0] = -np.inf, 1
        with np.errstate(invalid="ignore"):
            expected = masked(q, k, v, mask)
        assert np.isnan(expected[0, :, 1]).all() and np.isnan(expected[1, 0, 0]).all()
        np.testing.assert_allclose(program(q, k, v, mask), expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.every_target
def test_no_keys_give_zeros():
    model = parse("""g (double[n, 4] q, double[4, m] k, double[m, 3] v) => (y) {
        scores = MatMul(q, k)
        weights = Softmax(scores)
        y = MatMul(weights, v)
    }""")
    program, q = tc.compile(model), np.ones((2, 4))
    assert program(q, np.ones((4, 0)), np.ones((0, 3))).tolist() == [[0, 0, 0]] * 2
    np.testing.assert_allclose(program(q, np.ones((4, 5)), np.ones((5, 3))), np.ones((2, 3)))


def test_strict_keeps_the_order_in_which_huge_values_do_not_overflow():
    q, k, v = np.zeros((16, 8), np.float32), np.ones((32, 8), np.float32), np.float32([[1e38]] * 32)
    program = tc.compile(bare, q, k, v, None, strict=True)
    np.testing.assert_allclose(program(q, k, v), bare(q, k, v, None), rtol=1e-6)
