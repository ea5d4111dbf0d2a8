"""Small NumPy programs, from which the seeds of `.mlir` files and artifacts are made."""

import numpy as np

import tensorc as tc
from tensorc.nn import functional


def _random(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


_WEIGHT, _TABLE, _FILTERS = _random(8, 40), _random(40, 8), _random(8, 4, 3, 3)


def layer(x):
    y = np.maximum(x @ _WEIGHT, 0)
    return {"mean": y.mean(1), "first": np.concatenate([y[:, 1:9:2], x[:, ::-1]], 1).T}


def loops(x, n):
    for i in range(n):
        x = np.tanh(x) + np.float32(0.5) * x[i]
    while x.sum() < 20:
        x = x + 1
    return -x if x[0] > 2 else x * x


def lookups(ids, x):
    rows = _TABLE[ids]
    rows[1:3] = np.cumsum(x, 1)
    np.add.at(rows, ids, 1)
    return np.sort(rows, 1), np.pad(rows.astype(np.int8), 1) + np.arange(10, dtype=np.int8)


def windows(image):
    y = functional.conv2d(image, _FILTERS, stride=2).reshape(1, 8, 16)
    return functional.scaled_dot_product_attention(y, y, y, is_causal=True)


ENTRIES = {
    "layer": (layer, [_random(3, 8)], {0: {0: "rows"}}),
    "loops": (loops, [_random(5), 2], {}),
    "lookups": (lookups, [np.arange(4), _random(2, 8)], {}),
    "windows": (windows, [_random(1, 4, 9, 9)], {}),
}


def trace(name):
    function, inputs, dynamic = ENTRIES[name]
    return tc.trace(function, *inputs, dynamic=dynamic)


def build(name):
    function, inputs, dynamic = ENTRIES[name]
    return tc.compile(function, *inputs, dynamic=dynamic)
