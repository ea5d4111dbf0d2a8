"""log and log1p: write x = 2^e m with m near 1, and use log m = 2 atanh((m - 1) / (m + 1))."""

import math

from tensorc.dialects.num import Num
from tensorc.lowering.math import coefficients, floats


def log(x: Num) -> Num:
    return with_special_cases(_combine(*decompose(x)), x)


def log1p(x: Num) -> Num:
    rounded = x + 1
    # The derivative of log, times what rounding the sum lost.
    correction = (x - (rounded - 1)) / rounded
    result = with_special_cases(_combine(*_decompose_normal(rounded)) + correction, rounded)
    return x.equals(0).select(x, result)


def decompose(x: Num) -> tuple[Num, Num]:
    """(e, m) with x = 2^e m and sqrt(1/2) <= m < sqrt(2), for positive finite `x`."""
    format = floats.format_of(x)
    is_subnormal = x < 2.0 ** (1 - format.bias)
    # A subnormal's bits count units of the smallest one. Reading them as a float by subtraction
    # avoids arithmetic on the subnormal itself, which some CPUs are slow at.
    units = _small_integer_to_float(floats.bits_of(x), x)
    exponent, mantissa = _decompose_normal(is_subnormal.select(units, x))
    unit_exponent = x.like(1 - format.bias - format.mantissa)
    return exponent + is_subnormal.select(unit_exponent, 0), mantissa


def is_regular(x: Num) -> Num:
    """Whether log(x) is finite."""
    return (x > 0) & (x < math.inf)


def with_special_cases(logarithm: Num, x: Num) -> Num:
    """`logarithm` where that of `x` is finite, and what C99 prescribes elsewhere."""
    special = x.equals(0).select(-math.inf, (x < 0).select(math.nan, x))
    return is_regular(x).select(logarithm, special)


def _decompose_normal(x: Num) -> tuple[Num, Num]:
    format = floats.format_of(x)
    # Adding the distance from sqrt(1/2) to 1 makes the exponent field step at sqrt(2).
    distance = round((2 - math.sqrt(2)) * 2**format.mantissa)
    moved = floats.bits_of(x) + distance
    fraction = moved & ((1 << format.mantissa) - 1)
    mantissa = (fraction + (format.power_of_two_bits(0) - distance)).bitcast(x.element)
    exponent = _small_integer_to_float(floats.shift_down(moved, format.mantissa), x, format.bias)
    return exponent, mantissa


def _small_integer_to_float(integer: Num, like: Num, less: int = 0) -> Num:
    """`integer - less`, for 0 <= integer < 2^mantissa. AVX2 cannot convert 64-bit lanes itself."""
    format = floats.format_of(like)
    raised = (integer | format.power_of_two_bits(format.mantissa)).bitcast(like.element)
    return raised - (2.0**format.mantissa + less)


def _combine(exponent: Num, mantissa: Num) -> Num:
    f = mantissa - 1
    s = f / (mantissa + 1)
    z = s * s
    # 2s = f - sf, so the leading term is the exact f, and the error of s is scaled down.
    excess = z.multiply_add(floats.polynomial(z, coefficients.LOG[f.bits]), -f)
    return exponent.multiply_add(float(coefficients.LN2), s.multiply_add(excess, f))
