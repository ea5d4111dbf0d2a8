"""exp and expm1: write x = n ln 2 + r with |r| <= ln 2 / 2, and scale a polynomial in r by 2^n."""

from tensorc.dialects.num import Num
from tensorc.lowering.math import coefficients, floats
from tensorc.lowering.math.floats import Format

LN2 = float(coefficients.LN2)


def ln2_parts(format: Format) -> list[float]:
    """ln 2 in two parts. The first times any exponent is exact, without a fused multiply-add."""
    return floats.split_constant(coefficients.LN2, format.mantissa - format.bias.bit_length())


def clamp_argument(x: Num) -> Num:
    """`x` within the range of `scale`. Past it, exp(x) is zero or infinity."""
    format = floats.format_of(x)
    return floats.clamp(x, -(format.bias + _headroom(format)) * LN2, (format.bias + 2) * LN2)


def count_doublings(x: Num) -> tuple[Num, Num]:
    """n as a float, and in the form that `scale` takes."""
    return floats.nearest_integer(x, 1 / LN2, 2 * floats.format_of(x).bias)


def scale(value: Num, doublings: Num, x: Num) -> Num:
    """`value * 2^n`, rounded once, where n was counted from `x`.

    2^n may lie outside the normal range, so it is applied as two factors: a fixed power of two on
    the same side of 1, and the rest. At the lower clamp the rest has an exponent field of 0, which
    makes it zero. So -inf and the like give 0 without an underflow, which some CPUs are slow at.
    """
    format = floats.format_of(x)
    small, large = (format.power_of_two_bits(sign * _headroom(format)) for sign in (-1, 1))
    fixed = (floats.bits_of(x) < 0).select(doublings.like(small), large)
    rest = (doublings << format.mantissa) - fixed
    return value * rest.bitcast(x.element) * fixed.bitcast(x.element)


def exp(x: Num) -> Num:
    x = clamp_argument(x)
    n, doublings = count_doublings(x)
    near_one = floats.polynomial(_remainder(x, n), (1, *coefficients.EXP[x.bits]))
    return scale(near_one, doublings, x)


def expm1(x: Num) -> Num:
    format = floats.format_of(x)
    clamped = floats.clamp(x, -_headroom(format) * LN2, (format.bias + 2) * LN2)
    # Half of 2^n stays finite for as long as the result does.
    n, exponent = floats.nearest_integer(clamped, 1 / LN2, format.bias - 1)
    half_scale = (exponent << format.mantissa).bitcast(x.element)
    r = _remainder(clamped, n)
    near_zero = (r * r).multiply_add(floats.polynomial(r, coefficients.EXPM1[x.bits]), r)
    half = near_zero.multiply_add(half_scale, half_scale - 0.5)
    is_tiny = floats.magnitude(x) < 2.0 ** -_headroom(format)
    # Past the overflow threshold the scale is infinite, and the sum above may be inf - inf.
    overflows = n > format.bias + 1
    return is_tiny.select(x, overflows.select(half_scale, half + half))


def _headroom(format: Format) -> int:
    """Halving a float this many times leaves less than half of its last place."""
    return format.mantissa + 2


def _remainder(x: Num, n: Num) -> Num:
    for part in ln2_parts(floats.format_of(x)):
        x = n.multiply_add(-part, x)
    return x
