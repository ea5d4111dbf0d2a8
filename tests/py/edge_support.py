"""What the tests of edge cases share between the frontends."""

import numpy as np
import pytest
from gpu_support import ONE_OF_EACH_VENDOR

from tensorc.runtime import InputError

LENGTHS = 17, 33, 100_003
"""For vector bodies, their tails, and threads."""

on_each_vendor = pytest.mark.parametrize(
    "default_target",
    [None, *(pytest.param(name, marks=pytest.mark.slow) for name in ONE_OF_EACH_VENDOR)],
    indirect=True,
)


def nan_at_each_position():
    return np.where(np.eye(19, dtype=bool), np.nan, np.linspace(-2, 2, 19)).astype(np.float32)


def check_long_sums(program):
    assert program(np.ones(2**25, np.float32)) == 2**25
    assert program(np.full(10**7, 0.1, np.float32)) == pytest.approx(10**6, rel=1e-5)


def check_large_offsets(build):
    """`build` gives a program for the last row of a table: by a slice, and by indices."""
    table, last = np.zeros((33000, 65536), np.uint8), np.array([32999])
    table[-1] = np.arange(65536) % 251
    sliced, picked = build(table, last)(table, last)
    np.testing.assert_array_equal([sliced, picked], [table[-1:]] * 2)


def check_layouts(to_four_rows, flattened):
    """Each program reshapes and adds 1: a vector of any length, and a 4 x 6 matrix."""
    x = np.arange(24, dtype=np.float32).reshape(4, 6)
    read_only = np.frombuffer(x.tobytes(), np.float32).reshape(x.shape)
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(x.shape)
    views = x.reshape(6, 4).T, x[::-1, ::-1], x.repeat(2, 1)[:, ::2], np.broadcast_to(x[1], x.shape)
    for given in (*views, np.asfortranarray(x), read_only, unaligned):
        np.testing.assert_array_equal(flattened(given), given.reshape(-1) + 1)
    np.testing.assert_array_equal(to_four_rows(x.ravel()[::-2]), x.ravel()[::-2].reshape(4, 3) + 1)
    for wrong in (x, x.ravel()[:13]):
        with pytest.raises(InputError):
            to_four_rows(wrong)
