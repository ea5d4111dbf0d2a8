"""pow: exp(y log |x|) in extra precision, then the signs and special cases of C99.

exp turns an absolute error of its argument into a relative one, so the logarithm needs about ten
bits more than the result. float32 gets them from float64; float64 carries pairs of floats. The
error before the last rounding is small enough that results such as 10^2 come out exact.
"""

import math

from mlir import ir

from tensorc.dialects.num import Num
from tensorc.lowering.math import coefficients, exponential, floats, logarithm
from tensorc.lowering.math.floats import DOUBLE

_HALF_BITS = (DOUBLE.mantissa + 1) // 2
_THIRD_BITS = (DOUBLE.mantissa + 1) // 3
_SATURATING_EXPONENT = 2.0**70
"""With |y| this large, every base but 1 gives zero or infinity, as an infinite y does."""


def power(x: Num, y: Num) -> Num:
    size = floats.magnitude(x)
    finite_y = floats.clamp(y, -_SATURATING_EXPONENT, _SATURATING_EXPONENT)
    result = (_power_single if x.bits == 32 else _power_double)(size, finite_y)

    is_integer, is_odd = _classify(y)
    result = is_odd.select(floats.flip_sign(result, floats.bits_of(x)), result)
    is_complex = (x < 0) & (x > -math.inf) & ~is_integer
    return (x.equals(1) | y.equals(0)).select(1, is_complex.select(math.nan, result))


def _classify(y: Num) -> tuple[Num, Num]:
    """Whether `y` is an integer or infinite, and whether it is an odd integer."""
    size = floats.magnitude(y)
    unit_spacing = 2.0 ** floats.format_of(y).mantissa
    shifter = (size < unit_spacing).select(y.like(unit_spacing), 0)
    shifted = size + shifter
    is_integer = (shifted - shifter).equals(size)
    last_bit = (floats.bits_of(shifted) << (y.bits - 1)) < 0
    return is_integer, is_integer & last_bit & (size < 2 * unit_spacing)


def _power_single(x: Num, y: Num) -> Num:
    wide_x, wide_y = (value.convert("arith.extf", ir.F64Type.get()) for value in (x, y))
    return exponential.exp(wide_y * logarithm.log(wide_x)).convert("arith.truncf", x.element)


def _power_double(x: Num, y: Num) -> Num:
    log_head, log_tail = _log_pair(x)
    y_head = floats.leading_bits(y, _HALF_BITS)
    tail = (y - y_head).multiply_add(log_head, y * log_tail)
    # The whole y multiplies an infinite logarithm: cutting a subnormal y may leave zero.
    is_regular = logarithm.is_regular(x)
    head = is_regular.select(y_head, y) * logarithm.with_special_cases(log_head, x)
    clamped = exponential.clamp_argument(head)
    return _exp_pair(clamped, clamped.equals(head).select(tail, 0))


def _log_pair(x: Num) -> tuple[Num, Num]:
    """log(x) to about 2^-63, as a head of 26 bits and a tail. Every product of heads is exact."""
    exponent, m = logarithm.decompose(x)
    f, total = m - 1, m + 1
    # log m = 2 atanh(s) + 2 atanh(d) for any s, with d as below. A short s has an exact cube.
    s = floats.leading_bits(f / total, _THIRD_BITS)
    f_head = floats.leading_bits(f, _HALF_BITS)
    residual = (f - (s + s) - s * f_head) - s * (f - f_head)
    d = residual / s.multiply_add(-f, total)

    z = s * s
    cube = s * z
    third = floats.leading_bits(cube * (1 / 3), _HALF_BITS)
    third_rest = d.multiply_add(d * d, third.multiply_add(-3, cube)) * (1 / 3)
    series = floats.polynomial(z, coefficients.ATANH_TAIL[64])
    small = (cube * z).multiply_add(series, d + third_rest)

    ln2_head, ln2_tail = exponential.ln2_parts(DOUBLE)
    head, tail = exponent * ln2_head, exponent * ln2_tail
    for term in (s, third, small):
        head, error = floats.exact_sum(head, term + term)
        tail = tail + error
    short = floats.leading_bits(head, _HALF_BITS)
    return short, (head - short) + tail


def _exp_pair(head: Num, tail: Num) -> Num:
    """exp(head + tail), for a clamped head and a small tail."""
    n, doublings = exponential.count_doublings(head + tail)
    ln2_head, ln2_tail = exponential.ln2_parts(DOUBLE)
    r, r_error = floats.exact_sum(n.multiply_add(-ln2_head, head), n.multiply_add(-ln2_tail, tail))
    linear, linear_error = floats.exact_sum(r.like(1), r)
    curve = floats.polynomial(r, coefficients.EXPM1[64])
    rest = (r * r).multiply_add(curve, r_error.multiply_add(linear, linear_error))
    return exponential.scale(linear + rest, doublings, head)
