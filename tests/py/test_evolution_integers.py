"""Closed forms of integer loops are exact under wrap-around, at any count."""

import math

import numpy as np
import pytest
from evolution_support import Evolved, random

import tensorc as tc

SMALL = (-5, 0, 1, 2, 3, 37)
HUGE = (10**9, 10**18 + 7, 2**63 - 1)


def exact(array):
    return array.astype(object)


def wrapped(values, dtype):
    return (np.asarray(values, object) % 2**64).astype(np.uint64).astype(dtype)


def row_sum(a, x, y, n):
    for _ in range(n):
        x = x + a
        y = y + x[1]
    return y


@pytest.mark.parametrize("dtype", [np.int64, np.int32, np.uint8])
def test_second_order_chain_leaves_no_loop(dtype):
    a, x, y = (random(shape, dtype, n) for n, shape in enumerate([(3, 17), (3, 17), 17]))
    evolved = Evolved(row_sum, a, x, y, 4, weigh_costs=True)
    assert evolved.is_folded and not evolved.has_loop
    for n in (*SMALL, -(2**63)):
        evolved.check(a, x, y, n)
    for n in HUGE:
        expected = exact(y) + n * exact(x[1]) + math.comb(n + 1, 2) * exact(a[1])
        np.testing.assert_array_equal(evolved(a, x, y, n), wrapped(expected, dtype))


def test_binomials_are_divided_before_they_wrap():
    def differences(table, n):
        for _ in range(n):
            table = [*(low + high for low, high in zip(table, table[1:])), table[-1]]  # noqa: B905, RUF007
        return table[0]

    table = list(random((19, 2), np.int64))
    evolved = Evolved(differences, table, 3)
    assert not evolved.has_loop
    for n in (0, 1, 17, 18, 19, 2**32, *HUGE):
        expected = sum(math.comb(n, order) * exact(row) for order, row in enumerate(table))
        np.testing.assert_array_equal(evolved(table, n), wrapped(expected, np.int64))


def test_any_start_and_step():
    def strided(x, start, stop, step):
        for i in range(start, stop, step):
            x = x + np.int64(i) * np.int64(i)
        return x

    x = random(3, np.int64)
    evolved = Evolved(strided, x, 0, 5, 1)
    assert evolved.is_folded, evolved.remarks
    for bounds in [(3, 40, 7), (-9, 9, 2), (5, 5, 1), (9, 2, 3), (40, -3, -6), (2, 9, -1)]:
        evolved.check(x, *bounds)


def test_triangular_nest():
    def nest(x, y, a, n):
        for i in range(n):
            for _ in range(i):
                x = x + a
                y = y + x
        return x, y

    x, y, a = random((3, 5), np.int64)
    evolved = Evolved(nest, x, y, a, 3)
    assert not evolved.has_loop
    for n in SMALL:
        evolved.check(x, y, a, n)
    inner = math.comb(10**9, 2)
    expected = exact(y) + inner * exact(x) + math.comb(inner + 1, 2) * exact(a)
    np.testing.assert_array_equal(evolved(x, y, a, 10**9)[1], wrapped(expected, np.int64))


def test_generator_skips_ahead():
    def generator(state, n):
        for _ in range(n):
            state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        return state

    def masked(state, n):
        for _ in range(n):
            state = (state * 1664525 + 1013904223) & 0xFFFFFFFF
        return state

    state = random(17, np.uint64)
    for function, factor, gain, bits in [
        (generator, 6364136223846793005, 1442695040888963407, 64),
        (masked, 1664525, 1013904223, 32),
    ]:
        evolved = Evolved(function, state, 3)
        for n in SMALL:
            evolved.check(state, n)
        for n in HUGE:
            power = pow(factor, n, (factor - 1) << bits)
            expected = (power * exact(state) + gain * (power - 1) // (factor - 1)) % 2**bits
            np.testing.assert_array_equal(evolved(state, n), wrapped(expected, np.uint64))


def test_generators_written_with_a_modulus():
    def in_python(seed, n):
        for _ in range(n):
            seed = (1103515245 * seed + 12345) % 2**31
        return seed

    for seed in (7, random(5, np.int64)):
        evolved = Evolved(in_python, seed, 3)
        for n in SMALL:
            evolved.check(seed, n)
        # The period is the modulus.
        np.testing.assert_array_equal(evolved(seed, 2**50), seed % 2**31)
    # The first product leaves int64, and Python's answer depends on its low bits alone.
    assert tc.compile(in_python, 7, 3)(2**34 + 5, 1000) == in_python(2**34 + 5, 1000)


def test_a_generator_computed_in_a_wider_type():
    def textbook(unsigned, signed, n):
        for _ in range(n):
            wide = unsigned.astype(np.uint64) * 1664525 + 1013904223
            unsigned = (wide % 2**32).astype(np.uint32)
            signed = ((signed.astype(np.int64) * 77 - 5) & 0xFFF).astype(np.int8)
        return unsigned, signed

    def shifted(state, n):
        for _ in range(n):
            state = ((state.astype(np.int64) * 77) >> 3).astype(np.int8)
        return state

    unsigned, signed = random(9, np.uint32), random(9, np.int8)
    evolved, kept = Evolved(textbook, unsigned, signed, 3), Evolved(shifted, signed, 3)
    assert evolved.is_folded and not kept.is_folded
    for n in SMALL:
        evolved.check(unsigned, signed, n)
        kept.check(signed, n)


def test_linear_maps_of_a_large_affine_state():
    def observed(x, y, a, n):
        z = x
        for i in range(n):
            x = a * x + 1
            z = 3 * z + a
            y = y + x[1] + z.sum() + a[:3] ** i
        return y

    x, a = random((2, 5000), np.int64)
    evolved = Evolved(observed, x, x[:3], a, 3, compiled=False)
    assert "power(" in evolved.remarks[0] and evolved.is_folded
    for n in SMALL:
        evolved.check(x, x[:3], a, n)


def test_fibonacci_as_two_carries_and_as_a_matrix():
    def pair(a, b, n):
        for _ in range(n):
            a, b = b, a + b
        return a

    def matrix(state, step, n):
        for _ in range(n):
            state = step @ state
        return state[0]

    def fibonacci(n):
        if n == 0:
            return 0, 1
        a, b = fibonacci(n // 2)
        even, odd = a * (2 * b - a) % 2**64, (a * a + b * b) % 2**64
        return (odd, even + odd) if n % 2 else (even, odd)

    state = np.array([0, 1], np.uint64)
    for function, args in [(pair, state), (matrix, (state, np.array([[0, 1], [1, 1]], np.uint64)))]:
        evolved = Evolved(function, *args, 3)
        for n in (0, 1, 2, 9, 93, 94, *HUGE):
            assert int(evolved(*args, n)) == fibonacci(n)[0] % 2**64


def test_products_of_chains():
    def products(x, y, z, a, n):
        for _ in range(n):
            y = y * x
            z = z + x * x
            x = x * a
        return y, z

    args = random((4, 9), np.int64) | 1
    evolved = Evolved(products, *args, 3)
    assert evolved.is_folded, evolved.remarks
    for n in (*SMALL, 1000):
        evolved.check(*args, n)


def test_a_widening_cast_sees_the_wrap():
    def widening(x, y, a, n):
        for _ in range(n):
            x = x + a
            y = y + x.astype(np.int64)
        return y

    x, a = random((2, 5), np.int8)
    evolved = Evolved(widening, x, random(5, np.int64), a, 3)
    for n in (*SMALL, 700):
        evolved.check(x, random(5, np.int64), a, n)


def test_python_ints_fold_and_still_overflow():
    def squares(total, n):
        for i in range(n):
            total += i * i + 1
        return total

    evolved = Evolved(squares, 0, 3)
    for n in (*SMALL, 10**6):
        assert evolved(7, n) == 7 + max(n, 0) + (max(n, 0) - 1) * max(n, 0) * (2 * n - 1) // 6
    with pytest.raises(tc.runtime.InputError, match="int64"):
        tc.compile(squares, 0, 3)(2**63 - 1000, 100)


def rising(x, a, i, n, step):
    while i < n:
        x, i = x + a, i + 1
    return x, i


def falling(x, a, i, n, step):
    while n > i:
        x, n = x + a, n - 1
    return x, n


def inclusive(x, a, i, n, step):
    while i <= n:
        x, i = x + a, i + step
    return x, i


@pytest.mark.parametrize("function", [rising, falling, inclusive])
def test_counted_while(function):
    x, a = random((2, 5), np.int64)
    evolved = Evolved(function, x, a, 0, 5, 1)
    assert evolved.is_folded, evolved.remarks
    for bounds in [(0, 0, 1), (0, 1, 3), (-7, 30, 4), (9, 2, 1)]:
        evolved.check(x, a, *bounds)
    count = 10**15 + (function is inclusive)
    expected = wrapped(exact(x) + count * exact(a), np.int64)
    np.testing.assert_array_equal(evolved(x, a, 0, 10**15, 1)[0], expected)


def test_a_while_whose_counter_wraps_keeps_its_loop():
    x, a = random((2, 5), np.int64)
    evolved = Evolved(inclusive, x, a, *np.ones(3, np.int64), may_fall_back=True)
    evolved.check(x, a, *np.array([-(2**63) + 5, 0, -2]))


def test_dynamic_shapes():
    a, x, y = (random(shape, np.int64, n) for n, shape in enumerate([(3, 4), (3, 4), 4]))
    sizes = {"a": {0: "rows", 1: "width"}, "x": {0: "rows", 1: "width"}, "y": {0: "width"}}
    evolved = Evolved(row_sum, a, x, y, 4, dynamic=sizes, may_fall_back=True)
    assert evolved.is_folded, evolved.remarks
    for width in (0, 1, 3):
        evolved.check(a[:, :width], x[:, :width], y[:width], 9)
    # Row 1 is missing, which matters only if the loop runs.
    evolved.check(a[:1], x[:1], y, 0)
    with pytest.raises(tc.runtime.InputError, match="out of range"):
        evolved(a[:1], x[:1], y, 1)


def test_a_matrix_acts_along_one_axis_of_a_batch():
    def both_sides(x, y, z, w, n):
        for _ in range(n):
            x = w @ x + w[:, :1]
            y = y @ w * w[0] - y
            z = w @ z @ w
        return x, y, z

    shapes = [(3, 900), (2, 400, 3), (3, 3), (3, 3)]
    args = [random(shape, np.int32, seed) for seed, shape in enumerate(shapes)]
    evolved = Evolved(both_sides, *args, 3, compiled=False)
    assert evolved.is_folded, evolved.remarks
    for n in SMALL:
        evolved.check(*args, n)


def test_bools_that_swap():
    def swap(p, q, n):
        for _ in range(n):
            p, q = q, p
        return p, q

    p, q = np.array([True, False, True]), np.array([False, False, True])
    evolved = Evolved(swap, p, q, 3)
    np.testing.assert_array_equal(evolved(p, q, 10**15 + 1), (q, p))


def high_order(table, a, n):
    x = table[0]
    for i in range(n):
        for row in list(table):
            a = a * (row + np.int64(i))
        x, a = x + a, table[1]
    return x


def deep(table, a, n):
    for _ in range(n):
        for row in list(table) * 3:
            a = a * row + row
    return a


@pytest.mark.parametrize("function", [high_order, deep])
def test_past_a_budget_the_loop_stays_or_is_a_reduction(function):
    table, a = list(random((34, 2), np.int64)), random(2, np.int64)
    evolved = Evolved(function, table, a, 3, compiled=False, may_fall_back=True)
    assert "C(" not in evolved.remarks[0] and "power(" not in evolved.remarks[0]
    evolved.check(table, a, 5)
