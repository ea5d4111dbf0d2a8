"""Element-wise ops. Operands have one shape and one dtype: the builder broadcasts for them."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorc.dialects import types
from tensorc.dialects.num import Num
from tensorc.dialects.records import Kind, Needs, define
from tensorc.dialects.structured import Linalg
from tensorc.dialects.types import BOOL, Array, TensorType

Scalar = str | Callable[..., Num]
"""An upstream op's name, or a function that emits the scalar code."""

SCALAR_CODE: dict[str, dict[str, Scalar]] = {}

_KIND_NAMES = {"b": "bool", "i": "signed integer", "u": "unsigned integer", "f": "float"}


def emit_scalar(name: str, dtype: types.DType, *operands: Num) -> Num:
    """The element-wise op `name` on scalars of `dtype`."""
    code = SCALAR_CODE[name][types.kind(dtype)]
    return operands[0].apply(code, *operands[1:]) if isinstance(code, str) else code(*operands)


def _elementwise(
    name: str,
    arity: int,
    summary: str,
    reference: Callable[..., Any],
    *,
    compares: bool = False,
    costly: bool = False,
    **code: Scalar,
) -> None:
    """Keywords such as `iu=` give the scalar code for the dtype kinds that they spell."""
    by_kind = SCALAR_CODE[name] = {kind: code[kinds] for kinds in code for kind in kinds}
    accepted = ", ".join(_KIND_NAMES[kind] for kind in by_kind)

    def infer(needs: Needs, first: TensorType, *rest: TensorType) -> TensorType:
        needs.that(types.kind(first.dtype) in by_kind, f"{name} takes {accepted}, got {first}")
        shape = first.shape
        for other in rest:
            needs.that(other.dtype == first.dtype, f"{name} needs one dtype, got {first}, {other}")
            shape = needs.same_shape(shape, other.shape, f"{name} needs equal shapes")
        return TensorType(shape, BOOL if compares else first.dtype)

    def widened_reference(*arrays: Array) -> Any:
        wide = types.accumulator(arrays[0].dtype)
        return reference(*(array.astype(wide, copy=False) for array in arrays))

    def lower(linalg: Linalg, result: TensorType, *operands: Any) -> Any:
        dtype = types.dtype_of(operands[0].type)
        return linalg.map(result, operands, lambda *xs: emit_scalar(name, dtype, *xs))

    define(
        name=f"tc.{name}",
        summary=f"{summary} Takes {accepted}.",
        kind=Kind.ELEMENTWISE,
        operands=("x", "y", "z")[:arity],
        infer=infer,
        reference=widened_reference,
        lower=lower,
        costly=costly,
    )


def _signed_quotient(x: Num, y: Num) -> Num:
    # The hardware traps on a zero divisor, and on the lowest integer over -1.
    special = y.equals(0) | y.equals(-1)
    return special.select(x * y, x.apply("arith.divsi", special.select(1, y)))


def _unsigned_quotient(x: Num, y: Num) -> Num:
    return y.equals(0).select(0, x.apply("arith.divui", y.apply("arith.maxui", 1)))


def _signed_remainder(x: Num, y: Num) -> Num:
    return x.apply("arith.remsi", (y.equals(0) | y.equals(-1)).select(1, y))


def _divide(x: Array, y: Array) -> Any:
    return x / y if x.dtype.kind == "f" else (x - np.fmod(x, y)) // y


def _integer_power(base: Num, exponent: Num) -> Num:
    result = base.like(1)
    for bit in range(base.bits):
        result = (exponent & (1 << bit)).equals(0).select(result, result * base)
        base = base * base
    return result


def _power(x: Array, y: Array) -> Any:
    if x.dtype.kind == "f":
        return np.power(x, y)
    unsigned = f"u{x.itemsize}"
    return np.power(x.view(unsigned), y.view(unsigned))


def _shift(name: str) -> Callable[[Num, Num], Num]:
    return lambda x, y: y.compare("ult", x.bits).select(x.apply(name, y), 0)


def _shift_right_signed(x: Num, y: Num) -> Num:
    return x >> y.apply("arith.minui", x.bits - 1)


def _predicate(name: str) -> Callable[[Num, Num], Num]:
    return lambda x, y: x.compare(name, y)


def _erf(x: Array) -> Any:
    return np.vectorize(math.erf, otypes=[np.float64])(x)


def _product_error(x: Array, y: Array) -> Any:
    """Dekker's product, on the mantissas so that splitting them cannot overflow."""

    def halves(mantissa: Array) -> tuple[Array, Array]:
        scaled = mantissa * (2 ** (np.finfo(x.dtype).nmant // 2 + 1) + 1)
        high = scaled - (scaled - mantissa)
        return high, mantissa - high

    (left, left_exponent), (right, right_exponent) = np.frexp(x), np.frexp(y)
    (a, b), (c, d) = halves(left), halves(right)
    error = np.ldexp(a * c - left * right + a * d + b * c + b * d, left_exponent + right_exponent)
    return np.where(np.isinf(x * y) & np.isfinite(x) & np.isfinite(y), -(x * y), error)


_elementwise("add", 2, "`x + y`; for bool, or.", np.add, iuf=Num.__add__, b="arith.ori")
_elementwise("sub", 2, "`x - y`.", np.subtract, iuf=Num.__sub__)
_elementwise("mul", 2, "`x * y`; for bool, and.", np.multiply, iuf=Num.__mul__, b="arith.andi")
_elementwise(
    "mul_error",
    2,
    "What `x * y` loses when it is rounded to float64, or for narrower types to float32.",
    _product_error,
    f=lambda x, y: x.apply("math.fma", y, -(x * y)),
)
_elementwise(
    "div",
    2,
    "`x / y`. Integers round towards zero, and give 0 when `y` is 0.",
    _divide,
    costly=True,
    f="arith.divf",
    i=_signed_quotient,
    u=_unsigned_quotient,
)
_elementwise(
    "rem",
    2,
    "The remainder with the sign of `x`. Integers give 0 when `y` is 0.",
    np.fmod,
    costly=True,
    f="arith.remf",
    i=_signed_remainder,
    u=lambda x, y: x.apply("arith.remui", y.apply("arith.maxui", 1)),
)
_elementwise(
    "pow",
    2,
    "`x ** y`. An integer exponent is read as unsigned.",
    _power,
    costly=True,
    f="math.powf",
    iu=_integer_power,
)
_elementwise("neg", 1, "`-x`.", np.negative, iuf=Num.__neg__)
_elementwise("abs", 1, "`abs(x)`.", np.abs, fi=Num.__abs__, ub=lambda x: x)
for _name, _reference in (("max", np.maximum), ("min", np.minimum)):
    _elementwise(
        _name,
        2,
        f"The {_name}imum, or NaN if either is.",
        _reference,
        f=f"arith.{_name}imumf",
        i=f"arith.{_name}si",
        ub=f"arith.{_name}ui",
    )
_elementwise("copysign", 2, "`x` with the sign of `y`.", np.copysign, f="math.copysign")

_elementwise("and", 2, "`x & y`.", np.bitwise_and, biu="arith.andi")
_elementwise("or", 2, "`x` or `y`, bit by bit.", np.bitwise_or, biu="arith.ori")
_elementwise("xor", 2, "`x ^ y`.", np.bitwise_xor, biu="arith.xori")
_elementwise("not", 1, "`~x`.", np.invert, biu=Num.__invert__)
_elementwise("shl", 2, "`x << y`; 0 past the width.", np.left_shift, iu=_shift("arith.shli"))
_elementwise(
    "shr",
    2,
    "`x >> y`; the sign or 0 past the width.",
    np.right_shift,
    i=_shift_right_signed,
    u=_shift("arith.shrui"),
)

_elementwise("eq", 2, "`x == y`.", np.equal, compares=True, biuf=Num.equals)
_elementwise("ne", 2, "`x != y`.", np.not_equal, compares=True, biuf=Num.differs)
_elementwise("lt", 2, "`x < y`.", np.less, compares=True, fi=Num.__lt__, ub=_predicate("ult"))
_elementwise(
    "le", 2, "`x <= y`.", np.less_equal, compares=True, fi=Num.__le__, ub=_predicate("ule")
)

_elementwise("floor", 1, "Rounds down.", np.floor, f="math.floor")
_elementwise("ceil", 1, "Rounds up.", np.ceil, f="math.ceil")
_elementwise("trunc", 1, "Rounds towards zero.", np.trunc, f="math.trunc")
_elementwise("round", 1, "Rounds to the nearest, ties to even.", np.rint, f="math.roundeven")
_elementwise("erf", 1, "`erf(x)`.", _erf, costly=True, f="math.erf")
for _name in ("sqrt", "exp", "expm1", "log", "log1p", "tanh", "sin", "cos"):
    _elementwise(_name, 1, f"`{_name}(x)`.", getattr(np, _name), costly=True, f=f"math.{_name}")


def _infer_select(needs: Needs, mask: TensorType, x: TensorType, y: TensorType) -> TensorType:
    needs.that(mask.dtype == BOOL, f"select needs a bool mask, got {mask}")
    needs.that(x.dtype == y.dtype, f"select needs one dtype, got {x} and {y}")
    shape = needs.same_shape(x.shape, y.shape, "select needs equal shapes")
    return TensorType(needs.same_shape(shape, mask.shape, "select needs equal shapes"), x.dtype)


define(
    name="tc.select",
    summary="`x` where `mask` holds, else `y`.",
    kind=Kind.ELEMENTWISE,
    operands=("mask", "x", "y"),
    infer=_infer_select,
    reference=np.where,
    lower=lambda linalg, result, *operands: linalg.map(result, operands, Num.select),
)
