"""Linear recurrences that are needed at every trip, and tables for loops that stay."""

import numpy as np
import pytest
from evolution_support import Evolved, random

import tensorc as tc

COUNTS = (0, 1, 2, 37, 1023, 1024, 1025, 2048, 5000)


def affine(x, v, a, n):
    out = np.zeros((5000, *x.shape), x.dtype)
    for i in range(n):
        x = a * x + v
        out[i] = x
    return out


def springs(x, v, a, n):
    out = np.zeros((2, 5000, *x.shape), x.dtype)
    for i in range(n):
        out[0, i], out[1, i] = x, v
        v = v - a * x
        x = x + v
    return out


def rectified(x, v, a, n):
    total = np.zeros_like(x)
    for _ in range(n):
        x = a * x + v
        total = np.maximum(total, np.abs(x))
    return total


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
@pytest.mark.parametrize(
    ("function", "shape"), [(affine, ()), (springs, (3,)), (rectified, (2, 3))]
)
def test_every_step_at_once(function, shape, dtype):
    x, v, a = (np.asarray(random(shape, dtype, seed)) for seed in range(3))
    if x.dtype.kind == "f":
        a = np.asarray(np.abs(a) / 50 if function is springs else 1 + a / 1000)
        x, v = np.asarray(np.abs(x)), np.asarray(np.abs(v))
    evolved = Evolved(function, x, v, a, 3)
    assert evolved.is_folded and "trajectory(" in evolved.remarks[0], evolved.remarks
    for n in COUNTS:
        evolved.check(x, v, a, n)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_trajectory_makes_no_value_that_the_loop_would_not(dtype):
    evolved = Evolved(affine, *np.ones((3, 1), dtype), 3, may_fall_back=True)
    large = np.finfo(dtype).max
    cases = [(-1, 2, 3), (-1, 1, 2), (0, 0, 1e10), (large, 0, 0.5), (1, 0, -1), (1, 1, 0)]
    cases += [(np.inf, 1, 0), (1, np.nan, 0.5), (1, 1, 1.5), (-large, large / 3000, 1)]
    for case in cases:
        for n in (1, 30, 1500):
            evolved.check(*np.array(case, dtype).reshape(3, 1), n)


def test_a_power_that_underflows_does_not_lose_a_large_state():
    def logarithms(x, v, a, n):
        out = np.zeros((1000, 1))
        for i in range(n):
            x = a * x + v
            out[i] = np.log(x)
        return out

    args = np.array([[1e300], [1e-300], [0.3]])
    Evolved(logarithms, *args, 3, may_fall_back=True).check(*args, 1000)


def test_wide_rows_are_quicker_step_by_step():
    args = random((3, 64), np.float32)
    assert "would be no faster" in tc.compile(affine, *args, 3).remarks[0]


def test_a_stacked_matrix_recurrence_stays():
    def chain(x, w, n):
        out = np.zeros((40, 4))
        for i in range(n):
            x = w @ x
            out[i] = x
        return out

    [remark] = Evolved(chain, np.ones(4), np.eye(4), 3, compiled=False).remarks
    assert "loop stays: a matrix recurrence cannot be computed for all trips at once" in remark


def scheduled(h, w, inputs, n):
    rate = np.ones((), h.dtype)
    for i in range(n):
        h = np.tanh(w @ h + w.T @ inputs[i]) * np.sin(rate)
        rate = rate * 0.99
    return h, rate


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_costly_work_on_inputs_and_schedules_leaves_a_loop_that_stays(dtype):
    args = random(9, dtype), random((9, 9), dtype, 1, 0.2), random((40, 9), dtype, 2)
    evolved = Evolved(scheduled, *args, 3)
    [remark] = evolved.remarks
    assert "tc.contract, tc.sin is done for all trips before the loop" in remark
    assert "left the loop" in remark
    for n in (0, 1, 2, 40):
        evolved.check(*args, n)
    with pytest.raises(tc.runtime.InputError, match="index 40 is out of range"):
        tc.compile(scheduled, *args, 3)(*args, 10**6)


def test_a_table_that_would_save_nothing_is_not_made():
    def gated(h, inputs, n):
        for i in range(n):
            h = np.tanh(h * np.exp(inputs[i]))
        return h

    [remark] = tc.compile(gated, np.ones(256), np.ones((40, 256)), 3).remarks
    assert "before the loop" not in remark
