"""A value that is a Python number on one path and a NumPy scalar on another."""

import numpy as np
import pytest
from numpy_support import Interpreted, check, floats, integers

import tensorc as tc
from tensorc.runtime import InputError


def assert_equal(found, expected):
    assert [float(x) for x in found] == [float(x) for x in expected]


def test_a_python_float_beside_a_float32_keeps_its_digits():
    def f(x, y, floor):
        chosen = floor
        if x[0] > 0:
            chosen = x[0]
        out = np.zeros(1)
        out[0] = min(max(x[0], 0.1), 0.7)
        picked = np.where(y[0] > 0, max(x[0], 0.1), y[0])
        return chosen * y[0], max(x[0], 0.1) + y[0], float(max(floor, x[0])), out[0], picked

    calls = [(np.float32([first]), np.float64([3.0]), 0.3) for first in (-1, 0.1, 0.5, 2)]
    check(f, *calls, compare=assert_equal)


def test_uses_that_agree_on_every_path_compile():
    def f(x, scores, gradient, norm):
        best, total, run = -np.inf, 0, 0
        for i in range(len(x)):
            best = max(best, x[i])
            total += max(x[i], 0) * 2
            run = max(0, run + scores[i]) + 1
        gradient *= min(1.0, 1 / norm[0])
        return best, total, run, (x / max(x.sum(), 1e-8))[0]

    rest = (integers(9, dtype=np.int32), floats(3))
    calls = [(floats(9), *rest, np.float64([norm])) for norm in (0.5, 4)]
    check(
        f, *calls, compare=lambda found, expected: np.testing.assert_allclose(found, expected, 1e-6)
    )


def test_an_infinite_start_beside_integers():
    def f(prices):
        lowest, highest, profit = float("inf"), -np.inf, 0
        for price in prices:
            lowest = min(lowest, price)
            profit = max(profit, price - lowest)
            if price > highest:
                highest = price
        return lowest, highest, profit

    calls = [(integers(size, dtype=np.int32),) for size in (9, 1, 0)]
    check(f, *calls, dynamic={0: {0: "n"}}, compare=assert_equal)

    def highest(prices):
        found = -np.inf
        for price in prices:
            if price > found:
                found = price
        return [found]

    check(highest, *calls, dynamic={0: {0: "n"}}, compare=assert_equal)


def _derived(x, y):
    return max(x[0], 0.1) * 3 * y[0]


def _carried(x, y):
    level, total = x[0], y[0]
    for _ in range(5000):
        total += level * y[0]
        level = max(level * x[0], 0.1)
    return total


@pytest.mark.parametrize(
    ("function", "dtypes", "message"),
    [
        (_derived, "fd", "would show the difference"),
        (_carried, "fd", "would show the difference"),
        (lambda x, y: max(x[0], 0.1) * y, "df", "runs in float32 on some paths"),
        (lambda x, y: x[0] if y[0] else 300, "bb", "cannot hold"),
        (lambda x, y: max(x[0], 300), "bb", "cannot hold"),
        (lambda x, y: max(x[0], 100) + 100, "bb", "cannot hold"),
        (lambda x, y: max(x[0], 0) - 1, "BB", "cannot hold"),
        (lambda x, y: 1 / max(x[0], 1e-50), "ff", "cannot hold"),
    ],
)
def test_uses_that_would_differ_are_refused(function, dtypes, message):
    with pytest.raises(tc.CompileError, match=message):
        tc.trace(function, *(np.ones(2, dtype) for dtype in dtypes))


def test_integers_that_wrap_or_round_on_one_path_fail_the_call():
    doubled = Interpreted(lambda x, floor: max(x[0], floor) * 2, np.int8([1]), 5)
    assert doubled(np.int8([1]), 60) == 120
    with pytest.raises(InputError, match="overflows int8"):
        doubled(np.int8([1]), 100)
    floored = Interpreted(lambda x: max(x[0], 0.5), np.int64([1]))
    assert floored(np.int64([7])) == 7
    with pytest.raises(InputError, match="too large for the float"):
        floored(np.int64([2**53 + 1]))
