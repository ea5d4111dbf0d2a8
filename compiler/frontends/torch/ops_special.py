"""Special functions, and functions of a float's sign and exponent."""

import math
from collections.abc import Sequence

from tensorc.dialects import composites, elementary, special
from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.types import F64, I64
from tensorc.frontends.torch.calls import Call, Operand, converts
from tensorc.frontends.torch.ops_pointwise import unary

for _name in ("lgamma", "digamma", "erfc", "erfinv", "i0"):
    unary(_name, special.FUNCTIONS[_name])
for _name in ("erfcx", "ndtri", "i0e", "i1", "i1e"):
    unary(f"special_{_name}", special.FUNCTIONS[_name])
for _name in ("i0", "i1"):
    unary(f"special_modified_bessel_{_name}", special.FUNCTIONS[_name])

converts("signbit")(lambda c, x: elementary.sign_bit(c.b, x))
converts("nextafter")(lambda c, x, other: elementary.next_after(c.b, c.tensor(x), c.tensor(other)))


@converts("polygamma")
def _polygamma(c: Call, n: int, x: Value) -> Value:
    b, x = c.b, c.widened(x)
    if n != 1:
        return special.polygamma(b, n, x)
    # PyTorch rounds pi * x in the reflection formula, and that decides its values near a pole.
    is_reflected, sine = b.apply("lt", x, 0.5), b.apply("sin", b.mul(x, math.pi))
    direct = special.polygamma(b, 1, b.select(is_reflected, b.sub(1, x), x))
    return b.select(is_reflected, b.sub(b.div(math.pi**2, b.mul(sine, sine)), direct), direct)


@converts("special_zeta")
def _zeta(c: Call, x: Operand, other: Operand) -> Value:
    return special.FUNCTIONS["zeta"](c.b, c.widened(x), c.widened(other))


def _spherical_bessel(b: Builder, x: Value) -> Value:
    ratio = b.select(b.apply("eq", x, 0), 1, b.div(b.apply("sin", x), x))
    return b.select(elementary.is_infinite(b, x), 0, ratio)


def _angle(b: Builder, x: Value) -> Value:
    angle = b.mul(b.cast(b.apply("lt", x, 0), b.dtype(x)), math.pi)
    return b.select(composites.is_nan(b, x), x, angle)


unary("special_spherical_bessel_j0", _spherical_bessel)
unary("angle", _angle)


@converts("ldexp")
def _ldexp(c: Call, x: Value, other: Value) -> Value:
    b = c.b
    if b.dtype(other).kind not in "iu":
        return b.mul(c.widened(x), b.apply("pow", 2, c.widened(other)))
    # In thirds, so that no factor overflows unless the result does.
    exponent = b.apply("max", b.apply("min", b.cast(other, F64), 2100), -2100)
    third = b.apply("trunc", b.div(exponent, 3))
    result = b.cast(c.tensor(x), F64)
    for part in (third, third, b.sub(exponent, b.add(third, third))):
        result = b.mul(result, b.apply("pow", 2, part))
    return result


@converts("frexp")
def _frexp(c: Call, x: Value) -> Sequence[Value]:
    b, x = c.b, c.b.cast(x, F64)
    size = b.apply("abs", x)
    is_subnormal = b.apply("lt", size, 2.0**-1022)
    bits = b.bitcast(b.select(is_subnormal, b.mul(size, 2.0**64), size), I64)
    exponent = b.sub(b.apply("shr", bits, 52), b.select(is_subnormal, b.constant(1086, I64), 1022))
    fraction = b.bitcast(b.apply("or", b.apply("and", bits, 2**52 - 1), 1022 << 52), F64)
    is_regular = b.apply("and", b.apply("lt", 0, size), b.apply("lt", size, math.inf))
    fraction = b.select(is_regular, b.apply("copysign", fraction, x), x)
    return fraction, b.select(is_regular, exponent, 0)
