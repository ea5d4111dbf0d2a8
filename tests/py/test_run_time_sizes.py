"""Sizes and indices that only a call knows, at values that a check must stop."""

import numpy as np
import pytest
from building import build_program, normal

import tensorc as tc
from tensorc.runtime import DeviceError, InputError

X = np.arange(10, dtype=np.float32)
LONG = np.ones(10**7, np.float32)
ANY_LENGTH = {0: {0: "n"}}


def test_a_result_is_not_written_before_its_size_is_checked():
    program = tc.compile(lambda x: (x + 1).reshape(2, 5), X, dynamic=ANY_LENGTH)
    np.testing.assert_array_equal(program(X), (X + 1).reshape(2, 5))
    with pytest.raises(InputError, match="got 10000000 and 10"):
        program(LONG)


def test_a_branch_is_not_written_before_its_size_is_checked():
    def body(b, weight, x, flag):
        [y] = b.if_else(flag, lambda: [b.full([300], 2, X.dtype)], lambda: [b.add(x, 1)])
        return [b.reduce("add", y, [0])]

    program = build_program(body, X, True, dynamic=ANY_LENGTH)
    assert program(LONG[:300] * 2, False) == [900]
    with pytest.raises(InputError, match="must keep its shape"):
        program(LONG, False)


def test_a_result_whose_shape_is_computed_after_its_elements():
    program = tc.compile(lambda x, k: (x + 1).reshape(k.sum(), -1), X, np.array([1, 1]))
    np.testing.assert_array_equal(program(X, np.array([2, 3])), (X + 1).reshape(5, 2))


def test_an_index_that_wraps_is_checked():
    program = tc.compile(lambda x, n: x[np.minimum(np.maximum(n, 0) * 3, 9)], X, np.int64(1))
    assert [program(X, np.int64(n)) for n in (-1, 2, 50)] == [0, 6, 9]
    with pytest.raises(InputError, match="out of range"):
        program(X, np.int64(2**62 + 2**45))


@pytest.mark.parametrize(
    ("function", "size"),
    [
        (lambda x, n: np.ones((n, n)).sum(), 2**32),
        (lambda x, n: np.ones((0, n, n)), 2**32),
        (lambda x, n: np.concatenate([x, *[np.zeros(n, x.dtype)] * 4]), 2**62),
    ],
    ids=["unstored", "empty", "sum"],
)
def test_an_element_count_cannot_wrap(function, size):
    program = tc.compile(function, X, 3)
    np.testing.assert_array_equal(program(X, 5), function(X, 5))
    with pytest.raises(InputError, match=r"more than 2\*\*56 elements"):
        program(X, size)


@pytest.mark.cpu_only
def test_an_input_too_large_to_copy():
    program = tc.compile(lambda x: x + 1, X, dynamic=ANY_LENGTH)
    with pytest.raises(DeviceError, match="dense copy of input x"):
        program(np.broadcast_to(np.float32(1), (2**50,)))


@pytest.mark.parametrize(
    ("step", "count"),
    [
        (lambda x, k: x[1:] - x[:-1], 12),
        (lambda x, k: x[2:] + x[1:-1] - x[:-2], 12),
        (lambda x, k: np.concatenate([x[::2], x[1::2]]), 5),
        (lambda x, k: x[k:] + 1, 8),
    ],
    ids=["difference", "stencil", "shuffle", "cut"],
)
def test_sizes_derived_from_derived_sizes(step, count):
    def function(x, k):
        for each in [step] * count:
            x = each(x, k)
        return x

    program = tc.compile(function, X, 1, dynamic=ANY_LENGTH)
    for size in (0, 1, 13, 61):
        x = normal(size).round()
        np.testing.assert_array_equal(program(x, 2), function(x, 2))


def test_a_size_behind_many_strided_windows():
    strides = [2, 3, 2, 2, 3, 2, 2, 2, 2]

    def body(b, weight, x):
        for stride in strides:
            window = {"window": [stride - 1], "strides": [stride], "dilations": [1]}
            x = b.apply("neg", b.create("tc.reduce_window", [x], combiner="max", **window))
        return [x]

    x = wanted = normal(10000)
    for stride in strides:
        wanted = -np.lib.stride_tricks.sliding_window_view(wanted, stride - 1)[::stride].max(1)
    np.testing.assert_array_equal(build_program(body, x, dynamic=ANY_LENGTH)(x)[0], wanted)


def test_a_loop_over_an_empty_axis_fails_only_if_it_runs():
    def body(b, _, x, n):
        def trip(row, totals):
            return [b.apply("max", totals[0], b.narrow(x, 0, row, 1))]

        return b.for_loop(0, b.dim(n), 1, [b.full((1, 3), 7, b.dtype(x))], trip)

    x = np.zeros((0, 3), np.float32)
    program = build_program(body, x, 0)
    np.testing.assert_array_equal(program(x, 0)[0], [[7, 7, 7]])
    with pytest.raises(InputError, match="index 0 is out of range for an axis of size 0"):
        program(x, 1)
