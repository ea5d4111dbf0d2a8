"""The float policy: closed forms against a more precise run of the loop, and their guards."""

import ml_dtypes
import mpmath
import numpy as np
import pytest
from evolution_support import PLAIN_RAN, Evolved, random

import tensorc as tc

FLOATS = [np.float32, np.float64]


def affine(x, a, b, n):
    for _ in range(n):
        x = a * x + b
    return x


def scaled(x, a, n):
    for _ in range(n):
        x = x * a
    return x


def falling(x, v, g, n):
    for _ in range(n):
        v = v + g
        x = x + v
    return x, v


def dense(x, w, b, n):
    for _ in range(n):
        x = w @ x + b
    return x


def ulps(actual, expected):
    """Normwise, against mpmath numbers."""
    errors = [abs(mpmath.mpf(float(x)) - y) for x, y in zip(actual, expected, strict=True)]
    return float(max(errors) / max(map(abs, expected)) / float(np.finfo(actual.dtype).eps))


def precise(array):
    return [mpmath.mpf(float(x)) for x in array]


@pytest.mark.parametrize("dtype", FLOATS)
def test_powers_are_rounded_once(dtype):
    x, b = random((2, 17), dtype)
    a = (1 + random(17, dtype, 1, 1e-5)) * np.sign(x)
    a[:2] = 1, -1
    evolved = Evolved(affine, x, a, b, 3)
    with mpmath.workprec(200):
        for n in (1, 2, 37, 100_000, 1_000_001):
            expected = [
                a**n * x + b * (n if a == 1 else (a**n - 1) / (a - 1))
                for x, a, b in zip(*map(precise, (x, a, b)), strict=True)
            ]
            assert ulps(evolved(x, a, b, n), expected) <= 1


@pytest.mark.parametrize("dtype", FLOATS)
def test_polynomials_are_rounded_once(dtype):
    args = random((3, 17), dtype)
    evolved = Evolved(falling, *args, 3)
    with mpmath.workprec(200):
        for n in (1, 37, 10**9, 2**55 + 1):
            rows = zip(*map(precise, args), strict=True)
            expected = [x + n * v + n * (n + 1) // 2 * g for x, v, g in rows]
            assert ulps(evolved(*args, n)[0], expected) <= 1


@pytest.mark.parametrize("dtype", FLOATS)
def test_matrix_powers_are_rounded_once(dtype):
    w = np.linalg.qr(random((6, 6), np.float64))[0].astype(dtype)
    x, b = random((2, 6), dtype, 1)
    evolved = Evolved(dense, x, w, b, 3)
    with mpmath.workprec(200):
        step = mpmath.matrix(
            [*(precise([*row, gain]) for row, gain in zip(w, b, strict=True)), [0] * 6 + [1]]
        )
        for n in (1, 9, 37, 100_000):
            expected = step**n * mpmath.matrix(precise([*x, 1]))
            assert ulps(evolved(x, w, b, n), list(expected)[:6]) <= 1


def springs(x, v, k, w, n):
    for _ in range(n):
        v = v - 0.01 * k * x
        x = x + 0.01 * v
    return x, v


def momentum(x, v, k, w, n):
    for _ in range(n):
        v = 0.9 * v + k * (x - 1)
        x = x - 0.001 * v
    return x


def discounted(x, v, k, w, n):
    for i in range(n):
        x = x / (1 + k / 100)
        v = v + i * x + x * x
    return v


def exponentials(x, v, k, w, n):
    for _ in range(n):
        x = x - k / 64
        v = v + np.exp(x)
    return v


def logarithms(x, v, k, w, n):
    for _ in range(n):
        k = k * (1 + x / 100)
        v = v + np.log(k)
    return v


def projected(x, v, k, w, n):
    for _ in range(n):
        x = x + k
        v = v + w @ x + x.sum()
    return v


def coupled(x, v, k, w, n):
    for _ in range(n):
        v = v - 0.01 * (w @ (w.T @ x))
        x = x + 0.01 * v
    return x, v


def heat(x, v, k, w, n):
    x = x.copy()
    for _ in range(n):
        x[1:-1] += 0.1 * (x[2:] - 2 * x[1:-1] + x[:-2])
    return x


def batched(x, v, k, w, n):
    rows = np.stack([x, v, k])
    for _ in range(n):
        rows = 0.2 * (rows @ w) + 0.5 * rows + k
    return rows


def last_value(x, v, k, w, n):
    for _ in range(n):
        v = np.tanh(x)
        x = x + k / 1000
    return v


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        *((function, np.float64) for function in (springs, momentum, discounted, exponentials)),
        *((function, np.float64) for function in (logarithms, projected, coupled, batched)),
        *((function, np.float32) for function in (springs, exponentials, heat, last_value)),
    ],
)
def test_meets_the_policy(function, dtype):
    x, v, k = random((3, 7), dtype)
    args = x, v, k + 1.5, random((7, 7), dtype, 1)
    evolved = Evolved(function, *args, 3)
    assert evolved.is_folded, evolved.remarks
    for n in (-1, 0, 1, 2, 3, 37, 3000):
        evolved.check(*args, n)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_precision(dtype):
    args = random((3, 17), dtype, scale=0.01)
    evolved = Evolved(falling, *args, 3)
    for n in (0, 1, 37, 2500):
        evolved.check(*args, n)


@pytest.mark.parametrize("dtype", FLOATS)
def test_no_nan_or_infinity_that_the_loop_would_not_make(dtype):
    large, tiny = np.finfo(dtype).max, np.finfo(dtype).smallest_normal
    evolved = Evolved(affine, *np.ones((3, 1), dtype), 3, may_fall_back=True)
    cases = [
        (-1, 2, 1),
        (-1, 3, 2),
        (0, 1e10, 0),
        (large, 0.5, 0),
        (tiny, 2, 0),
        (-large, 1, large / 30),
    ]
    specials = [0, 1, -2, np.inf, np.nan]
    cases += [(x, a, b) for x in specials for a in specials for b in specials]
    for case in cases:
        for n in (0, 1, 2, 50, 200, 1500):
            evolved.check(*np.array(case, dtype).reshape(3, 1), n)


def test_a_cancelling_result_takes_the_loop():
    args = np.array([[-1.0], [3.0], [2.0]])
    with pytest.raises(tc.runtime.InputError, match=PLAIN_RAN):
        Evolved(affine, *args, 3)(*args, 200)


@pytest.mark.parametrize("dtype", FLOATS)
def test_decay_to_zero_stays_folded(dtype):
    x, a = random((2, 5), dtype)
    x[0] = -0.0
    result = Evolved(scaled, x, a, 3)(1000 * x, a, 10**15)
    np.testing.assert_array_equal(result, 0)
    np.testing.assert_array_equal(np.signbit(result), np.signbit(x))


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_contraction_stops_at_its_fixed_point(dtype):
    w, b = np.abs(random((12, 12), np.float64)), random(12, dtype, 1)
    w /= w.sum(axis=0)
    evolved = Evolved(dense, b, w.astype(dtype), b, 3)
    with mpmath.workprec(200):
        for damping, start in [(0, 1), (0.3, 1e30), (0.6, 0), (0.85, 1), (0.999, 1)]:
            x, damped = start * b, (damping * w).astype(dtype)
            for n in (1, 20, 60, 150, 400):
                evolved.check(x, damped, b, n)
            matrix = mpmath.eye(12) - mpmath.matrix(list(map(precise, damped)))
            fixed_point = mpmath.lu_solve(matrix, precise(b))
            assert ulps(evolved(x, damped, b, 10**12), list(fixed_point)) <= 1


def test_a_badly_scaled_matrix_meets_the_policy():
    angle, scale = 0.3, 1e7
    w = np.array([[np.cos(angle), np.sin(angle) / scale], [-scale * np.sin(angle), np.cos(angle)]])
    args = np.array([1, scale]), w, np.zeros(2)
    Evolved(dense, *args, 3, may_fall_back=True).check(*args, 50_000)


@pytest.mark.parametrize("dtype", FLOATS)
def test_wide_matrices_take_the_folded_path(dtype):
    x, b = random((2, 128), dtype)
    rotation = np.linalg.qr(random((128, 128), np.float64))[0]
    markov = np.abs(rotation) / np.abs(rotation).sum(axis=0)
    evolved = Evolved(dense, x, rotation.astype(dtype), b, 3)
    for w, offset in [(rotation, b), (markov, 0 * b), (0.85 * markov, b), (0.5 * rotation, b)]:
        for n in (1, 33, 1000):
            evolved.check(x, w.astype(dtype), offset, n)
        assert np.isfinite(evolved(x, w.astype(dtype), offset, 100_000)).all()


@pytest.mark.parametrize("dtype", FLOATS)
def test_an_unstable_fixed_point_of_a_matrix(dtype):
    w = np.array([[2, 1, 0], [1, 2, 0], [0, 0, 0.5]], dtype)
    evolved = Evolved(dense, w[0], w, w[0], 3, may_fall_back=True)
    for x, b in [([-1, -1, 1], [2, 2, 1]), ([1, -1, 1], [1, -1, 1])]:
        for n in range(0, 130, 3):
            evolved.check(np.array(x, dtype), w, np.array(b, dtype), n)


def test_a_wide_stencil_stays():
    x = random(300, np.float32)
    [remark] = Evolved(heat, x, x, x, x, 3, compiled=False).remarks
    assert "loop stays: a linear map mixes 300 elements; the limit is 256" in remark


def test_strict_keeps_float_loops_and_folds_integers():
    def both(x, count, a, n):
        for _ in range(n):
            x, count = x + a, count + count
        return x, count

    args = random(5, np.float32), random(5, np.int64), random(5, np.float32, 1), 1000
    program = tc.compile(both, *args, strict=True)
    [remark] = program.remarks
    assert "strict keeps float loops" in remark and "left the loop" in remark
    for ours, expected in zip(program(*args), both(*args), strict=True):
        np.testing.assert_array_equal(ours, expected)


def test_a_step_function_sees_the_loops_own_rounding():
    def ticks(t, total, n):
        for _ in range(n):
            t = t + 0.1
            total = total + np.floor(t)
        return total

    args = np.zeros(3), np.zeros(3), 1000
    evolved = Evolved(ticks, *args)
    assert "tc.floor could turn a rounding difference into a step" in evolved.remarks[0]
    np.testing.assert_array_equal(evolved(*args), ticks(*args))


def test_a_narrowing_cast_rounds_on_every_trip():
    def quantised(x, a, n):
        for _ in range(n):
            x = (x + a).astype(np.float16).astype(np.float32)
        return x

    args = *random((2, 9), np.float32), 5000
    np.testing.assert_array_equal(Evolved(quantised, *args)(*args), quantised(*args))


def test_a_coupled_tensor_600_times_smaller_than_its_partner_takes_the_closed_form():
    def coupled(x, y, a, b, n):
        for _ in range(n):
            x, y = np.where([True, False, True], x[1], y[::-1][np.array([1, 0, 2])]) * a, b
        return x, y

    a, b = np.array([0.97, -0.0093, -0.34]), np.array([1.96, -0.012, -0.35])
    evolved = Evolved(coupled, a, a, a, b, 5, compiled=False, plain_trips=3)
    for trips in (10, 37):
        evolved.check(a, a, a, b, trips)


def test_a_step_whose_parts_cancel_exactly_takes_the_closed_form():
    def loop(x, y, z, a, n):
        for _ in range(n):
            x = x + -a + a
            y = y + x
            z = z + y * np.tanh(y)
        return x, y, z

    inputs = [random(3, np.float64, seed) for seed in range(4)]
    Evolved(loop, *inputs, 5, compiled=False, plain_trips=3).check(*inputs, 37)
