"""Loops that read or write by index, and loops that fold only in part."""

import numpy as np
import pytest
from evolution_support import Evolved, random

import tensorc as tc

ROWS = 40


def dot(a, b, n):
    total = np.zeros_like(a[0])
    for i in range(n):
        total += a[i] * b[i]
    return total


def outer(a, b, n):
    total = np.zeros((6, 6), a.dtype)
    for i in range(n):
        total += 3 * np.outer(a[i], b[ROWS - 1 - i])
    return total


def extremes(a, b, n):
    high, low, found = a[0], b[0], a[0] > b[0]
    for i in range(n):
        high, low, found = np.maximum(high, a[i]), np.minimum(b[i], low), found | (a[i] == b[i])
    return high, low, found


def conditional(a, b, n):
    total = a[0]
    for i in range(n):
        if a[i, 0] > b[i, 0]:
            total = total + a[i]
    return total


def mapped(a, b, n):
    out = b.copy()
    for i in range(n):
        out[i] = np.abs(a[i]) * a[i].sum(dtype=a.dtype) + b[:6] @ a[i]
    return out


def in_place(a, b, n):
    for i in range(n - 1, -1, -1):
        a[i, 1:] += b[i, :-1]
        a[i, 0] = a[i, 1]
    return a


def blocks(a, b, n):
    out, flat = np.zeros_like(a).reshape(-1), b.reshape(-1)
    for i in range(n):
        out[3 * i : 3 * i + 3] = flat[2 * i : 2 * i + 3]
    return out


def columns(a, b, n):
    out = a.T.copy()
    for i in range(n):
        out[:, i] = b[i]
    return out


def running(a, b, n):
    out, total = np.zeros_like(a), b[0]
    for i in range(n):
        total = total + a[i]
        out[i] = total
    return out


def from_the_row_before(a, b, n):
    out = b.copy()
    for i in range(1, n):
        out[i] = out[i - 1] + a[i]
    return out


def trajectory(a, b, n):
    out, x, v = np.zeros_like(a), a[0], a[1]
    for i in range(n):
        v = v + b[0]
        x = x + v
        out[i] = x
    return out


def moving_offset(a, b, n):
    total, offset = a[0], 1
    for _ in range(n):
        total = total + b.reshape(-1)[offset : offset + 6]
        offset += 5
    return total


def double_loop(a, b, n):
    out = np.zeros_like(a)
    for i in range(n):
        for j in range(6):
            out[i, j] = a[i, j] - b[j, 0]
    return out


FOLDED = [dot, outer, extremes, conditional, mapped, in_place, blocks, columns, running]
FOLDED += [from_the_row_before, trajectory, moving_offset, double_loop]


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        *((f, np.int32) for f in FOLDED),
        *((f, np.float32) for f in (dot, outer, running, trajectory)),
    ],
)
def test_folds(function, dtype):
    a, b = random((2, ROWS, 6), dtype)
    evolved = Evolved(function, a, b, 3)
    assert evolved.is_folded, evolved.remarks
    for n in (-1, 0, 1, 2, 3, 37, ROWS):
        evolved.check(a, b, n)


def test_a_sum_of_outer_products_is_one_contraction():
    a, b = random((2, ROWS, 6), np.float32)
    assert "contract(" in Evolved(outer, a, b, 3, compiled=False).remarks[0]


@pytest.mark.parametrize("function", [dot, columns])
def test_an_index_out_of_range_still_fails(function):
    a, b = random((2, ROWS, 6), np.int32)
    program = tc.compile(function, a, b, 3)
    for n in (ROWS + 1, 2**62 + 1, 2**63 - 1):
        with pytest.raises(tc.runtime.InputError, match=f"index {ROWS} is out of range"):
            program(a, b, n)


def test_an_index_that_counts_from_the_end_takes_the_loop():
    def between(a, start, stop):
        total = a[0]
        for i in range(start, stop):
            total = total + a[i]
        return total

    a = random((ROWS, 6), np.int32)
    Evolved(between, a, 0, 1).check(a, 3, 30)
    Evolved(between, a, 0, 1, may_fall_back=True).check(a, -7, 30)


def test_a_read_in_a_branch_never_taken_stays_in_the_loop():
    def last_square(a, n):
        last = a[0]
        for i in range(n):
            last = a[i * i] if i < a[0, 0] else a[1]
        return last

    a = np.zeros((ROWS, 6), np.int64)
    evolved = Evolved(last_square, a, 3, compiled=False)
    assert "left the loop" not in evolved.remarks[0]
    evolved.check(a, 1000)


def test_overlapping_windows_stay_in_order():
    def smear(a, n):
        for i in range(n):
            a[i : i + 2] += a[i + 2]
        return a

    a = random((ROWS, 6), np.int32)
    evolved = Evolved(smear, a, 3)
    assert not evolved.is_folded
    evolved.check(a, 30)


def test_all_trips_are_not_stored_where_the_loop_stores_one():
    def waves(x, w, n):
        total = np.zeros_like(x)
        for i in range(n):
            total += w @ np.sin(x * i)
        return total

    args = random(8, np.float64), random((8, 8), np.float64)
    evolved = Evolved(waves, *args, 3)
    evolved.check(*args, 100)
    with pytest.raises(tc.runtime.InputError, match="the plain loop ran"):
        evolved(*args, 10**8)


def test_recurrences_leave_a_loop_that_stays():
    def rnn(h, w, position, rate, n):
        for _ in range(n):
            h = np.tanh(w @ h + position.astype(np.float64) / 100)
            position = position + 1
            rate = rate * 0.999
        return h, position, rate

    args = random(8, np.float64), random((8, 8), np.float64, scale=0.2), np.arange(8), np.ones(8)
    evolved = Evolved(rnn, *args, 3)
    [remark] = evolved.remarks
    assert "loop stays: tc.tanh" in remark and remark.count("left the loop") == 2
    for n in (0, 1, 2, 37):
        evolved.check(*args, n)


@pytest.mark.parametrize("dtype", [np.int64, np.float32, np.float64])
def test_a_product_with_a_chain_is_strength_reduced(dtype):
    def driven(h, x, a, w, n):
        for _ in range(n):
            x = x + a
            h = np.abs(h - w @ x)
        return h, x

    args = *random((3, 16), dtype), random((16, 16), dtype, 1)
    evolved = Evolved(driven, *args, 3)
    assert "tc.contract on a chain is done before the loop" in evolved.remarks[0]
    for n in (0, 1, 2, 37):
        evolved.check(*args, n)


def test_small_matrices_are_stored_by_columns():
    def layers(h, up, down, n):
        for _ in range(n):
            h = np.maximum(up @ h, 1) @ down.T
        return h

    args = random(9, np.int32), random((17, 9), np.int32), random((9, 17), np.int32)
    evolved = Evolved(layers, *args, 3)
    assert "-> (tensor<9xi32>, tensor<9x17xi32>, tensor<17x9xi32>)" in evolved.text
    for n in (0, 1, 37):
        evolved.check(*args, n)


def test_a_short_loop_is_kept_where_it_is_faster():
    def chain(x, w, n):
        for _ in range(n):
            x = w @ x
        return x

    args = random(64, np.float32), np.eye(64, dtype=np.float32)[::-1].copy()
    evolved = Evolved(chain, *args, 3, weigh_costs=True)
    assert "a run-time guard keeps the plain loop below" in evolved.remarks[0]
    np.testing.assert_array_equal(evolved(*args, 10**12 + 1), args[0][::-1])
    with pytest.raises(tc.runtime.InputError, match="the plain loop ran"):
        evolved(*args, 20)
    assert "would be no faster" in tc.compile(chain, *args, 20, static=["n"]).remarks[0]


def test_a_loop_over_a_dynamic_axis():
    def normalised(a, scale):
        out, total = np.empty_like(a), scale
        for i in range(len(a)):
            out[i] = a[i] * scale
            total = total + a[i]
        return out, total

    a = random((ROWS, 6), np.int32)
    sizes = {"a": {0: "rows", 1: "width"}, "scale": {0: "width"}}
    evolved = Evolved(normalised, a, a[0], dynamic=sizes)
    assert evolved.is_folded
    for rows, width in [(0, 6), (1, 1), (ROWS, 0), (33, 5)]:
        evolved.check(a[:rows, :width], a[0, :width])
