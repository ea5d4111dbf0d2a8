"""Float recurrences that settle, mix two precisions, or carry Python's checks."""

import mpmath
import numpy as np
import pytest
from evolution_support import Evolved, random
from test_evolution_floats import FLOATS, precise, ulps

import tensorc as tc


def hanging(x, v, k, g, n):
    for _ in range(n):
        v = v + (g - k * x - v / 2) / 64
        x = x + v / 64
    return x, v


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_damped_spring_comes_to_rest_on_the_folded_path(dtype):
    x, v, k, g = random((4, 5), dtype)
    args = x, v, k + 2, g
    evolved = Evolved(hanging, *args, 3)
    for n in (0, 1, 2, 37, 3000):
        evolved.check(*args, n)
    with mpmath.workprec(600):
        expected = []
        for x, v, k, g in zip(*map(precise, args), strict=True):
            kick = mpmath.matrix([[1, 0, 0], [-k / 64, 1 - 1 / 128, g / 64], [0, 0, 1]])
            drift = mpmath.matrix([[1, 1 / 64, 0], [0, 1, 0], [0, 0, 1]])
            expected.append((drift * kick) ** 18_000 * mpmath.matrix([x, v, 1]))
        for row, actual in enumerate(evolved(*args, 18_000)):
            assert ulps(actual, [state[row] for state in expected]) <= 1
    np.testing.assert_array_equal(evolved(*args, 10**12)[1], 0)


def test_a_velocity_that_does_not_vanish_keeps_its_gain():
    def dragged(x, v, k, g, n):
        for _ in range(n):
            v = v + (g - k * x - v / 2) / 64
            x = x + v / 64 + 0.01
        return x, v

    x, v, k, g = random((4, 5), np.float64)
    Evolved(dragged, x, v, k, g, 3).check(x, v, k + 2, g, 5000)


def markov(p, transitions, n):
    for _ in range(n):
        p = p @ transitions
    return p


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_chain_that_settles_is_rounded_once(dtype):
    dense = np.abs(random((6, 6), np.float64))
    cycle = np.roll(np.eye(6), 1, 0)
    apart = np.kron(np.eye(2), dense[:3, :3])
    slow = apart + 1e-6 * dense
    starts = np.stack([np.eye(6)[0], dense[0], dense[1] - 0.6, np.zeros(6)]).astype(dtype)
    evolved = Evolved(markov, starts[:2], dense.astype(dtype), 3)
    with mpmath.workprec(200):
        for counts, gain in [(dense, 1), (dense, 0.9999), (cycle, 1), (apart, 1), (slow, 1)]:
            matrix = (gain * counts / counts.sum(axis=1, keepdims=True)).astype(dtype)
            for n in (1, 5, 37, 200, 100_001):
                power = mpmath.matrix(list(map(precise, matrix))) ** n
                for rows in (starts[:2], starts[1:3], starts[[0, 3]]):
                    expected = mpmath.matrix(list(map(precise, rows))) * power
                    assert ulps(evolved(rows, matrix, n).ravel(), list(expected)) <= 1


def in_place(x, v, dt, n):
    x, v, total = x.copy(), v.copy(), np.zeros_like(x)
    for _ in range(n):
        v *= 1 - dt / 100
        v -= dt * x
        x += dt * v
        total = total + x
    return x, v, total


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_narrow_state_with_a_float64_coefficient(dtype):
    args = *random((2, 7), dtype), np.array(0.01)
    evolved = Evolved(in_place, *args, 3)
    assert evolved.is_folded, evolved.remarks
    for n in (0, 1, 2, 37, 3000):
        evolved.check(*args, n)


def test_a_narrow_state_overflows_where_the_loop_does():
    def grow(x, a, n):
        for _ in range(n):
            x *= a
        return x

    args = np.array([1, -1, 0], np.float32), np.array(1.5)
    evolved = Evolved(grow, *args, 3, may_fall_back=True)
    for n in (200, 218, 219, 5000):
        evolved.check(*args, n)


def test_a_cast_that_the_user_wrote_rounds_on_every_trip():
    def both(x, a, n):
        y = x.copy()
        for _ in range(n):
            x = (x * a).astype(np.float32)
            y *= a
        return x, y

    args = random(9, np.float32), np.array(1 + 1e-8), 5000
    evolved = Evolved(both, *args)
    assert "tc.cast rounds on every trip" in evolved.remarks[0]
    np.testing.assert_array_equal(evolved(*args)[0], both(*args)[0])


def by_power(c, r, n):
    s = 0.0
    for t in range(n):
        s += c / (1 + r) ** t
    return s


def by_product(c, r, n):
    s, d = 0.0, 1.0
    for _ in range(n):
        s += c / d
        d *= 1 + r
    return s


@pytest.mark.parametrize("function", [by_power, by_product])
def test_a_present_value_in_python_floats(function):
    evolved = Evolved(function, 1.0, 0.1, 3)
    assert evolved.is_folded, evolved.remarks
    with mpmath.workprec(200):
        for r, n in [(0.05, 1), (0.05, 360), (-2.5, 41), (1e-12, 10**13)]:
            ratio = 1 / mpmath.mpf(1 + r)
            expected = 3 * (1 - ratio**n) / (1 - ratio)
            assert ulps(np.array([evolved(3.0, r, n)]), [expected]) <= 1


@pytest.mark.parametrize(
    ("function", "r", "message"),
    [
        (by_power, 1.0, "out of its domain or range"),
        (by_power, -1.0, "division by zero"),
        (by_power, -0.6, "division by zero"),
        (by_product, -0.6, "division by zero"),
    ],
)
def test_pythons_errors_are_still_raised(function, r, message):
    with pytest.raises(ArithmeticError):
        function(0.0, r, 5000)
    with pytest.raises(tc.runtime.InputError, match=message):
        tc.compile(function, 1.0, 0.1, 3)(0.0, r, 5000)
