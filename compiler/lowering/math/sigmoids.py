"""tanh and erf. Both reach exactly 1 and never pass it, which GELU's `1 + curve` relies on."""

import math

from tensorc.dialects.num import Num
from tensorc.lowering.math import coefficients, exponential, floats
from tensorc.lowering.math.exponential import LN2


def tanh(x: Num) -> Num:
    """The addition formula, at x = n ln 2 / 2 + r: tanh(n ln 2 / 2) = (2^n - 1) / (2^n + 1)."""
    format = floats.format_of(x)
    limit = (format.mantissa + 4) * LN2 / 2
    x = floats.clamp(x, -limit, limit)
    n, exponent = floats.nearest_integer(x, 2 / LN2, format.bias)
    power = (exponent << format.mantissa).bitcast(x.element)
    # One part of ln 2 is enough: tanh flattens faster than the error of this product grows.
    r = n.multiply_add(-LN2 / 2, x)
    small = r * floats.polynomial(r * r, (1, *coefficients.TANH[x.bits]))
    # At n = 0 this difference is -0, and adding it keeps the sign of a zero input.
    difference, total = -(1 - power), 1 + power
    return total.multiply_add(small, difference) / difference.multiply_add(small, total)


def erf(x: Num) -> Num:
    return _erf_single(x) if x.bits == 32 else _erf_double(x)


def _erf_single(x: Num) -> Num:
    """u / sqrt(pi/4 + u^2) for a polynomial u(x).

    The outer function flattens as erf does, so one polynomial serves the whole range, and its
    rounding errors fade as the result nears 1.
    """
    x = floats.clamp(x, -4, 4)
    z = x * x
    u = (x * z).multiply_add(floats.polynomial(z, coefficients.ERF_STRETCH[32]), x)
    return u / u.multiply_add(u, math.pi / 4).apply("llvm.intr.sqrt")


def _erf_double(x: Num) -> Num:
    size = floats.at_most(floats.magnitude(x), 6)
    z = size * size
    core = size.multiply_add(floats.polynomial(z, coefficients.ERF_CORE[64]), size)
    scaled_tail = floats.polynomial((size - 2) / (size + 2), coefficients.ERF_TAIL[64])
    outer = exponential.exp(-z).multiply_add(-scaled_tail, 1)
    return floats.flip_sign((size < 1).select(core, outer), floats.bits_of(x))
