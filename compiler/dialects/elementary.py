"""Float functions that compose from the primitives, to within a few units in the last place."""

import math
from collections.abc import Callable

import numpy as np

from tensorc.dialects import composites
from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.types import F64, I64


def is_infinite(b: Builder, x: Value) -> Value:
    return b.apply("eq", b.apply("abs", x), math.inf)


def sign_bit(b: Builder, x: Value) -> Value:
    return b.apply("lt", b.bitcast(b.cast(x, F64), I64), 0)


POWERS: dict[float, Callable[[Builder, Value], Value]] = {
    0: lambda b, x: b.full(b.shape(x), 1, b.dtype(x)),
    1: lambda b, x: x,
    2: lambda b, x: b.mul(x, x),
    3: lambda b, x: b.mul(b.mul(x, x), x),
    0.5: lambda b, x: b.apply("sqrt", x),
    -0.5: lambda b, x: b.div(1, b.apply("sqrt", x)),
    -1: lambda b, x: b.div(1, x),
    -2: lambda b, x: b.div(1, b.mul(x, x)),
}


def power(b: Builder, x: Value, exponent: float) -> Value:
    """`x ** exponent`. Halves are square roots, which differ from `tc.pow` at -0 and -inf."""
    return POWERS[exponent](b, x) if exponent in POWERS else b.apply("pow", x, exponent)


def next_after(b: Builder, x: Value, y: Value) -> Value:
    """The float of this dtype that is next to `x`, on the side of `y`."""
    dtype = b.dtype(x)
    integer = np.dtype(f"i{dtype.itemsize}")
    # Floats of one sign are in the order of their bits.
    is_outwards = b.apply("eq", b.apply("lt", x, y), b.apply("lt", 0, x))
    step = b.select(is_outwards, b.constant(1, integer), -1)
    from_zero = b.select(b.apply("lt", y, 0), b.constant(np.iinfo(integer).min + 1, integer), 1)
    bits = b.select(b.apply("eq", x, 0), from_zero, b.add(b.bitcast(x, integer), step))
    differ = b.apply("or", b.apply("lt", x, y), b.apply("lt", y, x))
    return b.select(differ, b.bitcast(bits, dtype), b.select(composites.is_nan(b, x), x, y))


def in_float64(function: Callable[..., Value]) -> Callable[..., Value]:
    return lambda b, *xs: b.cast(function(b, *(b.cast(x, F64) for x in xs)), b.dtype(xs[0]))


def _logarithm(base: int) -> Callable[[Builder, Value], Value]:
    def logarithm(b: Builder, x: Value) -> Value:
        estimate = b.div(b.apply("log", x), math.log(base))
        # A power of the base must give a whole number, since callers round the result.
        whole = b.apply("round", estimate)
        error = b.apply("abs", b.sub(estimate, whole))
        is_whole = b.apply("le", error, b.mul(b.apply("abs", whole), 2**-52))
        return b.select(is_whole, whole, estimate)

    return in_float64(logarithm)


def _half_exp(b: Builder, x: Value) -> Value:
    """`exp(x) / 2`, which is finite a little past where `exp(x)` is."""
    root = b.apply("exp", b.mul(x, 0.5))
    return b.mul(b.mul(root, 0.5), root)


def _sinh(b: Builder, x: Value) -> Value:
    size = b.apply("abs", x)
    grown = b.apply("expm1", size)
    small = b.mul(b.add(grown, b.div(grown, b.add(grown, 1))), 0.5)
    return b.apply("copysign", b.select(b.apply("lt", size, 80), small, _half_exp(b, size)), x)


def _cosh(b: Builder, x: Value) -> Value:
    size = b.apply("abs", x)
    grown = b.apply("exp", size)
    small = b.add(b.mul(grown, 0.5), b.div(0.5, grown))
    return b.select(b.apply("lt", size, 80), small, _half_exp(b, size))


def _log_twice(b: Builder, x: Value, otherwise: Value) -> Value:
    """`log(2 * x)` where squaring `x` would lose the 1 beside it or overflow."""
    return b.select(b.apply("lt", 2.0**28, x), b.add(b.apply("log", x), math.log(2)), otherwise)


def _arcsinh(b: Builder, x: Value) -> Value:
    size, square = b.apply("abs", x), b.mul(x, x)
    excess = b.div(square, b.add(b.apply("sqrt", b.add(square, 1)), 1))
    return b.apply("copysign", _log_twice(b, size, b.apply("log1p", b.add(size, excess))), x)


def _arccosh(b: Builder, x: Value) -> Value:
    above = b.sub(x, 1)
    root = b.mul(b.apply("sqrt", above), b.apply("sqrt", b.add(x, 1)))
    return _log_twice(b, x, b.apply("log1p", b.add(above, root)))


def _arctanh(b: Builder, x: Value) -> Value:
    size = b.apply("abs", x)
    ratio = b.div(b.add(size, size), b.sub(1, size))
    return b.apply("copysign", b.mul(b.apply("log1p", ratio), 0.5), x)


def _arctan2(b: Builder, y: Value, x: Value) -> Value:
    rise, run = b.apply("abs", y), b.apply("abs", x)
    low, high = b.apply("min", rise, run), b.apply("max", rise, run)
    on_diagonal = b.cast(b.apply("ne", high, 0), b.dtype(x))
    slope = b.select(b.apply("eq", low, high), on_diagonal, b.div(low, high))
    # Turning by 45 degrees leaves |t| <= 1/2, where each term of the series gains two bits.
    is_turned = b.apply("lt", 0.5, slope)
    t = b.select(is_turned, b.div(b.sub(slope, 1), b.add(slope, 1)), slope)
    square, series = b.mul(t, t), b.constant(0, b.dtype(x))
    for n in range(25 if b.dtype(x) == F64 else 11, 0, -1):
        series = b.mul(b.add(series, (-1) ** n / (2 * n + 1)), square)
    angle = b.add(b.mul(series, t), t)
    angle = b.select(is_turned, b.add(angle, math.pi / 4), angle)
    angle = b.select(b.apply("lt", run, rise), b.sub(math.pi / 2, angle), angle)
    return b.apply("copysign", b.select(sign_bit(b, x), b.sub(math.pi, angle), angle), y)


def _other_leg(b: Builder, x: Value) -> Value:
    return b.apply("sqrt", b.mul(b.sub(1, x), b.add(1, x)))


def _hypot(b: Builder, x: Value, y: Value) -> Value:
    high = b.apply("max", b.apply("abs", x), b.apply("abs", y))
    # Scaling by a power of two is exact, and keeps the squares in range.
    scale = b.select(b.apply("lt", high, 2.0**-400), b.constant(2.0**600), 1)
    scale = b.select(b.apply("lt", 2.0**400, high), 2.0**-600, scale)
    squares = [b.mul(side, side) for side in (b.mul(x, scale), b.mul(y, scale))]
    length = b.div(b.apply("sqrt", b.add(*squares)), scale)
    return b.select(b.apply("or", is_infinite(b, x), is_infinite(b, y)), math.inf, length)


def _cbrt(b: Builder, x: Value) -> Value:
    size = b.apply("abs", x)
    root = b.apply("pow", size, 1 / 3)
    # One Newton step removes the error of rounding 1/3. It is NaN at zero and infinity.
    refined = b.add(root, b.div(b.sub(b.div(size, b.mul(root, root)), root), 3))
    return b.apply("copysign", b.select(composites.is_nan(b, refined), root, refined), x)


def _logaddexp(b: Builder, x: Value, y: Value) -> Value:
    gap = b.select(b.apply("eq", x, y), 0, b.apply("neg", b.apply("abs", b.sub(x, y))))
    return b.add(b.apply("max", x, y), b.apply("log1p", b.apply("exp", gap)))


def _logaddexp2(b: Builder, x: Value, y: Value) -> Value:
    gap = b.select(b.apply("eq", x, y), 0, b.apply("neg", b.apply("abs", b.sub(x, y))))
    return b.add(b.apply("max", x, y), b.div(b.apply("log1p", b.apply("pow", 2, gap)), math.log(2)))


def _heaviside(b: Builder, x: Value, at_zero: Value) -> Value:
    step = b.select(composites.is_nan(b, x), x, b.cast(b.apply("lt", 0, x), b.dtype(x)))
    return b.select(b.apply("eq", x, 0), at_zero, step)


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "exp2": lambda b, x: b.apply("pow", 2, x),
    "log2": _logarithm(2),
    "log10": _logarithm(10),
    "tan": lambda b, x: b.div(b.apply("sin", x), b.apply("cos", x)),
    "sinh": _sinh,
    "cosh": _cosh,
    "arcsinh": _arcsinh,
    "arccosh": _arccosh,
    "arctanh": _arctanh,
    "arctan2": _arctan2,
    "arctan": lambda b, x: _arctan2(b, x, b.constant(1, b.dtype(x))),
    "arcsin": lambda b, x: _arctan2(b, x, _other_leg(b, x)),
    "arccos": lambda b, x: _arctan2(b, _other_leg(b, x), x),
    "hypot": in_float64(_hypot),
    "cbrt": in_float64(_cbrt),
    "logaddexp": _logaddexp,
    "logaddexp2": _logaddexp2,
    "heaviside": _heaviside,
    **dict.fromkeys(["deg2rad", "radians"], lambda b, x: b.mul(x, math.pi / 180)),
    **dict.fromkeys(["rad2deg", "degrees"], lambda b, x: b.mul(x, 180 / math.pi)),
}
"""By the name of the ufunc. Operands are float32 or float64."""
