"""The gamma, error and Bessel functions, from their series.

Each computes in float64 and rounds once, and a float64 result has about 13 digits. Next to a zero
of `lgamma`, `digamma` or `polygamma` the error is small only in absolute terms.
"""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.elementary import in_float64, is_infinite
from tensorc.dialects.types import F64

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
"""B2, B4, B6 and so on."""
_SHIFT = 10
"""From here on, series in those numbers reach the precision of float64."""
_ERFCX_CENTRE = 3.75
_BESSEL_SWITCH = 20


def _polynomial(b: Builder, x: Value, coefficients: Sequence[float]) -> Value:
    """The constant term comes first."""
    total = b.constant(coefficients[-1], F64)
    for coefficient in coefficients[-2::-1]:
        total = b.add(b.mul(total, x), coefficient)
    return total


def _is_whole(b: Builder, x: Value) -> Value:
    return b.apply("eq", x, b.apply("floor", x))


def _turn(b: Builder, x: Value) -> Value:
    """`pi * x`, less the nearest multiple of pi."""
    return b.mul(b.sub(x, b.apply("round", x)), math.pi)


def _reflected(b: Builder, x: Value) -> Value:
    return b.select(b.apply("lt", x, 0), b.sub(1, x), x)


def _lgamma(b: Builder, x: Value) -> Value:
    z = _reflected(b, x)
    is_small = b.apply("lt", z, _SHIFT)
    rising = functools.reduce(b.mul, [b.add(z, n) for n in range(1, _SHIFT)], z)
    large = b.select(is_small, b.add(z, _SHIFT), z)
    weights = [number / (2 * n * (2 * n - 1)) for n, number in enumerate(_BERNOULLI, 1)]
    series = b.div(_polynomial(b, b.div(1, b.mul(large, large)), weights), large)
    stirling = b.mul(b.sub(large, 0.5), b.sub(b.apply("log", large), 1))
    result = b.add(stirling, b.add(series, (math.log(2 * math.pi) - 1) / 2))
    result = b.sub(result, b.apply("log", b.select(is_small, rising, 1)))
    result = b.select(b.apply("or", b.apply("eq", z, 1), b.apply("eq", z, 2)), 0, result)
    log_sine = b.apply("log", b.apply("abs", b.apply("sin", _turn(b, x))))
    mirrored = b.sub(b.sub(math.log(math.pi), log_sine), result)
    return b.select(is_infinite(b, x), math.inf, b.select(b.apply("lt", x, 0), mirrored, result))


def _digamma(b: Builder, x: Value) -> Value:
    z = _reflected(b, x)
    steps = functools.reduce(b.add, [b.div(1, b.add(z, n)) for n in range(1, _SHIFT)], b.div(1, z))
    large = b.add(z, _SHIFT)
    weights = [0, *(number / (2 * n) for n, number in enumerate(_BERNOULLI, 1))]
    series = b.add(b.div(0.5, large), _polynomial(b, b.div(1, b.mul(large, large)), weights))
    result = b.sub(b.sub(b.apply("log", large), series), steps)
    turn = _turn(b, x)
    mirrored = b.sub(result, b.div(b.mul(b.apply("cos", turn), math.pi), b.apply("sin", turn)))
    return b.select(b.apply("lt", x, 0), b.select(_is_whole(b, x), math.nan, mirrored), result)


def _zeta_of_positive(b: Builder, s: Value, q: Value) -> Value:
    """The first terms of the sum, and Euler and Maclaurin's formula for the rest."""
    bases = b.add(b.reshape(q, (*b.shape(q), 1)), b.cast(b.iota(_SHIFT), F64))
    terms = b.apply("pow", bases, b.apply("neg", b.reshape(s, (*b.shape(s), 1))))
    large = b.add(q, _SHIFT)
    rest, factor = b.add(b.div(large, b.sub(s, 1)), 0.5), b.div(s, large)
    for n, number in enumerate(_BERNOULLI, 1):
        rest = b.add(rest, b.mul(factor, number / math.factorial(2 * n)))
        growth = b.mul(b.add(s, 2 * n - 1), b.add(s, 2 * n))
        factor = b.mul(factor, b.div(growth, b.mul(large, large)))
    scale = b.apply("pow", large, b.apply("neg", s))
    has_vanished = b.apply("and", b.apply("eq", scale, 0), b.apply("lt", q, math.inf))
    rest = b.select(has_vanished, 0, b.mul(rest, scale))
    return b.add(b.reduce("add", terms, [b.rank(terms) - 1]), rest)


def _zeta(b: Builder, s: Value, q: Value) -> Value:
    """Hurwitz's: the sum of `(q + n) ** -s`."""
    is_positive, fraction = b.apply("lt", 0, q), b.sub(q, b.apply("floor", q))
    result = _zeta_of_positive(b, s, b.select(is_positive, q, fraction))
    # The terms with a negative base are the difference of two such sums.
    nearest = _zeta_of_positive(b, s, b.sub(b.apply("ceil", q), q))
    negative = b.mul(b.apply("pow", -1, s), b.sub(nearest, _zeta_of_positive(b, s, b.sub(1, q))))
    mirrored = b.select(_is_whole(b, q), math.inf, b.add(result, negative))
    result = b.select(b.apply("lt", s, 1), math.nan, b.select(is_positive, result, mirrored))
    return b.select(b.apply("eq", s, 1), math.inf, result)


def polygamma(b: Builder, order: int, x: Value) -> Value:
    if order == 0:
        return FUNCTIONS["digamma"](b, x)
    zeta = _zeta(b, b.constant(order + 1, F64), b.cast(x, F64))
    scale = math.prod(map(float, range(2, min(order, 171) + 1)))
    return b.cast(b.mul(zeta, scale if order % 2 else -scale), b.dtype(x))


@functools.cache
def _erfcx_coefficients() -> list[float]:
    """`(1 + 2x) erfcx(x)` is smooth in `t = (x - centre) / (x + centre)`, over all `x >= 0`."""

    def exact(t: float) -> float:
        x = fraction = _ERFCX_CENTRE * (1 + t) / (1 - t)
        for n in range(2000, 0, -1):
            fraction = x + n / 2 / fraction
        erfcx = math.exp(x * x) * math.erfc(x) if x < 1 else 1 / (fraction * math.sqrt(math.pi))
        return (1 + 2 * x) * erfcx

    chebyshev = np.polynomial.chebyshev
    return list(map(float, chebyshev.cheb2poly(chebyshev.chebinterpolate(np.vectorize(exact), 24))))


def _erfcx_of_positive(b: Builder, x: Value) -> Value:
    t = b.sub(1, b.div(2 * _ERFCX_CENTRE, b.add(x, _ERFCX_CENTRE)))
    return b.div(b.mul(_polynomial(b, t, _erfcx_coefficients()), 0.5), b.add(x, 0.5))


def _exp_of_square(b: Builder, size: Value, sign: int) -> Value:
    """The exponential would magnify the rounding of the square, so that is put back."""
    size = b.apply("min", size, 40)
    signed = b.mul(size, sign)
    return b.mul(b.apply("exp", b.mul(signed, size)), b.add(b.apply("mul_error", signed, size), 1))


def _erfc(b: Builder, x: Value) -> Value:
    size = b.apply("abs", x)
    tail = b.mul(_exp_of_square(b, size, -1), _erfcx_of_positive(b, size))
    return b.select(b.apply("lt", x, 0), b.sub(2, tail), tail)


def _erfcx(b: Builder, x: Value) -> Value:
    size = b.apply("abs", x)
    scaled = _erfcx_of_positive(b, size)
    return b.select(
        b.apply("lt", x, 0), b.sub(b.mul(_exp_of_square(b, size, 1), 2), scaled), scaled
    )


def _with_log_erfc(b: Builder, wanted: Value) -> Value:
    """The `x >= 0` at which `log(erfc(x))` is `wanted`, by Newton from Winitzki's estimate."""
    shape = 0.147
    log_gap = b.add(wanted, b.apply("log1p", b.apply("neg", b.apply("expm1", wanted))))
    middle = b.add(b.mul(log_gap, 0.5), 2 / (math.pi * shape))
    square = b.sub(b.apply("sqrt", b.sub(b.mul(middle, middle), b.div(log_gap, shape))), middle)
    x = b.apply("sqrt", b.apply("max", square, 0))
    for _ in range(3):
        scaled = _erfcx_of_positive(b, x)
        near = b.apply("log1p", b.apply("neg", b.apply("erf", x)))
        found = b.select(b.apply("lt", x, 0.5), near, b.sub(b.apply("log", scaled), b.mul(x, x)))
        x = b.add(x, b.mul(b.sub(found, wanted), b.mul(scaled, math.sqrt(math.pi) / 2)))
    return b.select(b.apply("eq", wanted, -math.inf), math.inf, x)


def _erfinv(b: Builder, x: Value) -> Value:
    size = _with_log_erfc(b, b.apply("log1p", b.apply("neg", b.apply("abs", x))))
    return b.apply("copysign", size, x)


def _ndtri(b: Builder, x: Value) -> Value:
    size = _with_log_erfc(b, b.apply("log", b.mul(b.apply("min", x, b.sub(1, x)), 2)))
    return b.apply("copysign", b.mul(size, math.sqrt(2)), b.sub(x, 0.5))


def _bessel(order: int, is_scaled: bool) -> Callable[[Builder, Value], Value]:
    """The modified function of the first kind, of order 0 or 1; if scaled, times `exp(-|x|)`."""
    rising = [1 / (math.factorial(n) * math.factorial(n + order)) for n in range(36)]
    falling = [1.0]
    for n in range(1, 24):
        falling.append(falling[-1] * ((2 * n - 1) ** 2 - 4 * order**2) / (8 * n))

    def bessel(b: Builder, x: Value) -> Value:
        size = b.apply("abs", x)
        near = _polynomial(b, b.mul(b.mul(x, x), 0.25), rising)
        near = b.mul(near, b.mul(size, 0.5)) if order else near
        root = b.apply("sqrt", b.mul(size, 2 * math.pi))
        far = b.div(_polynomial(b, b.div(1, size), falling), root)
        if is_scaled:
            near = b.mul(near, b.apply("exp", b.apply("neg", size)))
        else:
            far = b.mul(far, b.apply("exp", size))
        result = b.select(b.apply("lt", size, _BESSEL_SWITCH), near, far)
        return b.apply("copysign", result, x) if order else result

    return bessel


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "lgamma": in_float64(_lgamma),
    "digamma": in_float64(_digamma),
    "zeta": in_float64(_zeta),
    "erfc": in_float64(_erfc),
    "erfcx": in_float64(_erfcx),
    "erfinv": in_float64(_erfinv),
    "ndtri": in_float64(_ndtri),
    "i0": in_float64(_bessel(0, is_scaled=False)),
    "i0e": in_float64(_bessel(0, is_scaled=True)),
    "i1": in_float64(_bessel(1, is_scaled=False)),
    "i1e": in_float64(_bessel(1, is_scaled=True)),
}
