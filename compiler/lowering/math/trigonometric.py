"""sin and cos: write |x| = n pi/2 + r with |r| <= pi/4, and pick a polynomial and a sign by n.

r is always found in float64. Arguments of 2^20 and more take a longer route, behind a branch.
"""

import itertools
import math

from mlir import ir
from mlir.dialects import scf

from tensorc.dialects import num
from tensorc.dialects.num import Num
from tensorc.lowering.math import coefficients, floats
from tensorc.lowering.math.floats import DOUBLE, Format

_HALF_PI = 1 / coefficients.TWO_OVER_PI
_MODERATE_BITS = 20
_PART_BITS = DOUBLE.mantissa + 1 - _MODERATE_BITS
"""A moderate n times a constant of this many bits is exact."""

_WORD = 64
_HALF_WORD_MASK = (1 << 32) - 1


def sin(x: Num) -> Num:
    return floats.flip_sign(_shifted_sine(floats.magnitude(x), 0), floats.bits_of(x))


def cos(x: Num) -> Num:
    return _shifted_sine(floats.magnitude(x), 1)


def _shifted_sine(x: Num, quarter_turns: int) -> Num:
    """sin(x + quarter_turns pi/2), for x >= 0."""
    r, n = _reduce(x)
    n = n + quarter_turns
    z = r * r
    sine = (r * z).multiply_add(floats.polynomial(z, coefficients.SIN[x.bits]), r)
    cosine = floats.polynomial(z, (1, *coefficients.COS[x.bits]))
    is_odd = (n << (x.bits - 1)) < 0
    return floats.flip_sign(is_odd.select(cosine, sine), n << (x.bits - 2))


def _reduce(x: Num) -> tuple[Num, Num]:
    """r, and an integer whose low two bits are n's. r is NaN unless `x` is finite."""
    format = floats.format_of(x)
    wide = x.convert("arith.extf", ir.F64Type.get())

    def narrow(r: Num, n: Num) -> list[Num]:
        return [
            r.convert("arith.truncf", x.element),
            n.convert("arith.trunci", num.integer(x.bits)),
        ]

    moderate = narrow(*_reduce_moderate(wide, format))
    is_huge = (x >= 2.0**_MODERATE_BITS) & (x < math.inf)
    branch = scf.IfOp(_any(is_huge).value, [part.value.type for part in moderate], has_else=True)
    with ir.InsertionPoint(branch.then_block):
        pairs = zip(narrow(*_reduce_huge(wide, format)), moderate, strict=True)
        scf.YieldOp([is_huge.select(*pair).value for pair in pairs])
    with ir.InsertionPoint(branch.else_block):
        scf.YieldOp([part.value for part in moderate])
    r, n = map(Num, branch.results)
    return r, n


def _any(mask: Num) -> Num:
    if mask.lanes is None:
        return mask
    packed = num.emit("vector.bitcast", num.shaped(num.integer(mask.lanes), 1), mask)
    first = ir.DenseI64ArrayAttr.get([0])
    return num.emit("vector.extract", packed.element, packed, static_position=first).differs(0)


def _reduce_moderate(x: Num, source: Format) -> tuple[Num, Num]:
    """Subtract n pi/2 in parts, enough of them for the closest that `source` gets to a multiple."""
    n, low_bits = floats.nearest_integer(x, float(coefficients.TWO_OVER_PI))
    if source != DOUBLE:
        first, rest = floats.split_constant(_HALF_PI, _PART_BITS)
        return n.multiply_add(-rest, n.multiply_add(-first, x)), low_bits
    first, second, third, rest = floats.split_constant(_HALF_PI, *[_PART_BITS] * 3)
    head, tail = floats.exact_sum(n.multiply_add(-first, x), n * -second)
    return n.multiply_add(-third, head) + n.multiply_add(-rest, tail), low_bits


def _reduce_huge(x: Num, source: Format) -> tuple[Num, Num]:
    """Payne and Hanek's method: x 2/pi modulo 4 in fixed point, from the bits of 2/pi that count.

    x is an integer mantissa times 2^e. The bits of 2^e 2/pi worth 4 or more add whole turns, so a
    192-bit window below them is all that is multiplied.
    """
    bits = floats.bits_of(x)
    mantissa = (bits & ((1 << DOUBLE.mantissa) - 1)) | (1 << DOUBLE.mantissa)
    binades = floats.shift_down(bits, DOUBLE.mantissa) - (DOUBLE.bias + _MODERATE_BITS)
    top, middle, bottom = _window(binades, source.bias - _MODERATE_BITS)

    partial = mantissa * middle
    low = partial + _high_product(mantissa, bottom)
    carry = low.compare("ult", partial).convert("arith.extui", bits.element)
    high = mantissa * top + _high_product(mantissa, middle) + carry

    # `high` has two bits before the point. Rounding to n leaves a signed fraction of 126 bits.
    n = floats.shift_down(high + (1 << 61), 62)
    high = high - (n << 62)
    pieces = [
        (high >> 20, 42),
        (((high & ((1 << 20) - 1)) << 22) | floats.shift_down(low, 42), 84),
        (low & ((1 << 42) - 1), 126),
    ]
    first, second, third = (
        piece.convert("arith.sitofp", x.element) * 2.0**-point for piece, point in pieces
    )
    head, tail = floats.exact_sum(first, second)
    half_pi, rest = floats.split_constant(_HALF_PI, DOUBLE.mantissa + 1)
    return head.multiply_add(half_pi, head.multiply_add(rest, (tail + third) * half_pi)), n


def _window(start: Num, last_start: int) -> list[Num]:
    """Three words of 2/pi, from bit `start` on. Bit 0 is the first that matters at 2^20.

    The words are picked by selects, one bit of the index at a time, so no lane reads memory.
    """
    levels = (last_start // _WORD).bit_length()
    count = 2**levels + 3
    leading_zeros = DOUBLE.mantissa + 2 - _MODERATE_BITS
    digits = int(coefficients.TWO_OVER_PI * 2 ** (count * _WORD - leading_zeros))
    words = [start.like(digits >> (_WORD * below)) for below in reversed(range(count))]
    for level in reversed(range(levels)):
        step = 2**level
        skips = (start & (step * _WORD)).differs(0)
        words = [skips.select(words[n + step], words[n]) for n in range(len(words) - step)]
    offset = start & (_WORD - 1)
    # Two shifts, since one by a whole word would be poison.
    return [
        (word << offset) | floats.shift_down(floats.shift_down(following, 1), _WORD - 1 - offset)
        for word, following in itertools.pairwise(words)
    ]


def _high_product(left: Num, right: Num) -> Num:
    """The upper word of an unsigned product, from the 32-bit multiplies that vector units have."""
    left_low, left_high = left & _HALF_WORD_MASK, floats.shift_down(left, 32)
    right_low, right_high = right & _HALF_WORD_MASK, floats.shift_down(right, 32)
    inner = left_high * right_low + floats.shift_down(left_low * right_low, 32)
    outer = left_low * right_high + (inner & _HALF_WORD_MASK)
    return left_high * right_high + floats.shift_down(inner, 32) + floats.shift_down(outer, 32)
