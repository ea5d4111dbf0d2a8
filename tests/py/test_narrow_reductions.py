"""Reductions of narrow integers, which LLVM replaces with special instructions on each target."""

import numpy as np
import pytest
from building import HERE

import tensorc as tc


def wide(x):
    return x.astype(np.int32)


REDUCTIONS = {
    "byte dot": lambda u, v, s: wide(u) @ wide(s),
    "byte dot with a constant": lambda u, v, s: (wide(u) * 3).sum(dtype=np.int32),
    "word dot": lambda u, v, s: wide(s) @ wide(u.astype(np.int16) - v),
    "distance": lambda u, v, s: np.abs(wide(u) - v).sum(dtype=np.int32),
    "long distance": lambda u, v, s: np.abs(wide(u) - v).sum(),
    "short distance": lambda u, v, s: np.abs(u.astype(np.int16) - v).sum(dtype=np.int16),
    "sums": lambda u, v, s: (u.sum(dtype=np.uint8), v.sum(dtype=np.int32), s.sum()),
    "product": lambda u, v, s: (u | 1).prod(dtype=np.uint8),
    "extremes": lambda u, v, s: (u.max(), v.min(), s.max(), s.astype(np.int16).min()),
    "masks": lambda u, v, s: ((u == 255).any(), (v != 0).all(), (s > 0).sum(dtype=np.int32)),
}


@pytest.mark.parametrize("target", ["cpu", *HERE[1:]])  # An emulated target stands in for "cpu".
@pytest.mark.parametrize("name", REDUCTIONS)
def test_every_lane_counts(name, target):
    rng = np.random.default_rng(0)
    inputs = [
        rng.integers(0, 256, length, np.uint8).view(dtype)
        for length in (2, 4, 8, 16, 32, 64, 100, 128, 256)
        for dtype in (np.uint8, np.uint8, np.int8)
    ]

    def reduce_each(*arrays):
        return [REDUCTIONS[name](*arrays[n : n + 3]) for n in range(0, len(arrays), 3)]

    program = tc.compile(reduce_each, *inputs, target=target)
    np.testing.assert_array_equal(program(*inputs), reduce_each(*inputs))
