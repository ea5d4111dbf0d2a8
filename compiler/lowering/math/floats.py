"""The layout of IEEE floats, and the small steps that the math functions share.

Nothing here converts a float to an integer: that would be poison for NaN and for huge values, which
masked-off lanes may hold. Integers are read from the bits of floats instead.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from tensorc.dialects import num
from tensorc.dialects.num import Num


@dataclass(frozen=True)
class Format:
    bits: int
    mantissa: int
    """The number of stored fraction bits."""
    bias: int

    @property
    def sign_mask(self) -> int:
        return 1 << (self.bits - 1)

    def power_of_two_bits(self, exponent: int) -> int:
        return (exponent + self.bias) << self.mantissa


SINGLE = Format(32, 23, 127)
DOUBLE = Format(64, 52, 1023)


def format_of(x: Num) -> Format:
    return SINGLE if x.bits == 32 else DOUBLE


def bits_of(x: Num) -> Num:
    return x.bitcast(num.integer(x.bits))


def magnitude(x: Num) -> Num:
    return (bits_of(x) & ~format_of(x).sign_mask).bitcast(x.element)


def flip_sign(x: Num, source: Num) -> Num:
    """`x`, negated where the top bit of the integer `source` is set."""
    return (bits_of(x) ^ (source & format_of(x).sign_mask)).bitcast(x.element)


def shift_down(bits: Num, count: Num | int) -> Num:
    return bits.apply("arith.shrui", count)


def at_most(x: Num, limit: float) -> Num:
    """Keeps NaN, and is one instruction on x86, unlike `arith.minimumf`."""
    return (x > limit).select(limit, x)


def clamp(x: Num, low: float, high: float) -> Num:
    x = at_most(x, high)
    return (x < low).select(low, x)


def polynomial(x: Num, coefficients: Sequence[float]) -> Num:
    """Horner's rule, with the lowest coefficient first."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.multiply_add(x, coefficient)
    return total


def nearest_integer(x: Num, factor: float, offset: int = 0) -> tuple[Num, Num]:
    """`n = round(x * factor)` as a float, and an integer whose low bits are those of `n + offset`.

    Adding a number whose last place is 1 does the rounding. Valid for |n| < 2^(mantissa - 2).
    """
    shifter = 1.5 * 2.0 ** format_of(x).mantissa + offset
    shifted = x.multiply_add(factor, shifter)
    return shifted - shifter, bits_of(shifted)


def leading_bits(x: Num, count: int) -> Num:
    """`x` cut to `count` significant bits, so that products of such values are exact."""
    dropped = format_of(x).mantissa + 1 - count
    return (bits_of(x) & -(1 << dropped)).bitcast(x.element)


def exact_sum(larger: Num, smaller: Num) -> tuple[Num, Num]:
    """The rounded sum and its rounding error. `larger` is zero, or has no smaller an exponent."""
    total = larger + smaller
    return total, (larger - total) + smaller


def split_constant(value: Fraction, *widths: int) -> list[float]:
    """Floats that add up to `value`: one of each width in significant bits, then the rest."""
    parts = []
    for width in widths:
        unit = Fraction(2) ** (math.frexp(value)[1] - width)
        parts.append(float(value // unit * unit))
        value %= unit
    return [*parts, float(value)]
