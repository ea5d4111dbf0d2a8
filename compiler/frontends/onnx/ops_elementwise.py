"""Element-wise arithmetic, logic, comparisons and casts."""

import functools
import math
from collections.abc import Callable

from tensorc.dialects import composites, elementary, types
from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.types import BOOL, F32, F64, I64
from tensorc.frontends.onnx import arguments
from tensorc.frontends.onnx.calls import Call, converts

_PRIMITIVES = {
    **{name: name.lower() for name in ("Add", "Sub", "Mul", "Div", "Neg", "Abs")},
    **{name: name.lower() for name in ("Floor", "Ceil", "Round", "Sqrt", "Sin", "Cos", "Tanh")},
    **{name: name.lower() for name in ("Exp", "Expm1", "Log1p")},
    **{name: name.lower() for name in ("And", "Or", "Xor", "Not")},
    **{f"Bitwise{name}": name.lower() for name in ("And", "Or", "Xor", "Not")},
    "Equal": "eq",
    "Less": "lt",
    "LessOrEqual": "le",
}

_ELEMENTARY = {
    **{name: name.lower() for name in ("Tan", "Sinh", "Cosh")},
    **{f"A{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
}


def unary(op_type: str, function: Callable[[Builder, Value], Value]) -> None:
    """Registers a function of one float tensor, computed in at least float32."""

    def convert(c: Call) -> Value:
        return c.b.cast(function(c.b, composites.widen(c.b, c.tensor(0))), c.input_dtype(0))

    converts(op_type)(convert)


for _op_type, _name in _ELEMENTARY.items():
    unary(_op_type, elementary.FUNCTIONS[_name])

converts(*_PRIMITIVES)(lambda c: c.b.apply(_PRIMITIVES[c.op_type], *c.tensors()))
converts("Greater")(lambda c: c.b.apply("lt", c.tensor(1), c.tensor(0)))
converts("GreaterOrEqual")(lambda c: c.b.apply("le", c.tensor(1), c.tensor(0)))
converts("Reciprocal")(lambda c: c.b.div(1, c.tensor(0)))
converts("IsNaN")(lambda c: composites.is_nan(c.b, c.tensor(0)))
converts("Where")(lambda c: c.b.select(*c.tensors()))


@converts("Cast", "CastLike")
def _cast(c: Call) -> Value:
    dtype = c.dtype(c["to"]) if c.op_type == "Cast" else c.input_dtype(1)
    source = c.input_dtype(0)
    # Weights may be stored in a type that we do not compute in, such as int4 or float8.
    is_narrow = source.itemsize == 1 and not types.is_supported(source)
    x = c.array(c.constant(0).astype(F32)) if is_narrow else c.tensor(0)
    return c.b.cast(x, dtype)


def as_float(b: Builder, x: Value) -> Value:
    """`x` in the float type to compute in. Older opsets let integers into float functions."""
    return composites.widen(b, x) if types.is_float(b.dtype(x)) else b.cast(x, F64)


@converts("Erf")
def _erf(c: Call) -> Value:
    return c.b.cast(c.b.apply("erf", as_float(c.b, c.tensor(0))), c.input_dtype(0))


@converts("Max", "Min")
def _extreme(c: Call) -> Value:
    return functools.reduce(functools.partial(c.b.apply, c.op_type.lower()), c.tensors())


@converts("Sum", "Mean")
def _sum(c: Call) -> Value:
    b = c.b
    total = functools.reduce(b.add, (composites.widen(b, x) for x in c.tensors()))
    return b.cast(b.div(total, c.input_count) if c.op_type == "Mean" else total, c.input_dtype(0))


@converts("Mod")
def _mod(c: Call) -> Value:
    x, y = c.tensors()
    return c.b.apply("rem", x, y) if c["fmod"] else composites.floor_mod(c.b, x, y)


@converts("BitShift")
def _bit_shift(c: Call) -> Value:
    is_left = arguments.choice(c, "direction", "LEFT", "RIGHT") == "LEFT"
    return c.b.apply("shl" if is_left else "shr", *c.tensors())


@converts("Pow")
def _pow(c: Call) -> Value:
    b, (base, exponent) = c.b, c.tensors()
    dtype, exponent_dtype = b.dtype(base), b.dtype(exponent)
    if not types.is_float(dtype) and not types.is_float(exponent_dtype):
        return b.cast(_integer_power(b, b.cast(base, I64), exponent), dtype)
    known = c.known(1) if b.type(exponent).size == 1 else None
    if known is not None and types.is_float(dtype) and abs(number := float(known.item())) < 2**24:
        base = composites.widen(b, b.broadcast_together([base, exponent])[0])
        if abs(number) == 0.5:
            is_signless = b.apply("or", b.apply("eq", base, 0), b.apply("eq", base, -math.inf))
            base = b.select(is_signless, b.apply("abs", base), base)
        return b.cast(elementary.power(b, base, number), dtype)
    fits_float32 = exponent_dtype == F32 or exponent_dtype.itemsize < 4
    wide = types.accumulator(dtype) if types.is_float(dtype) and fits_float32 else F64
    return b.cast(b.apply("pow", b.cast(base, wide), b.cast(exponent, wide)), dtype)


def _integer_power(b: Builder, base: Value, exponent: Value) -> Value:
    """A negative power is rounded towards zero, which leaves only those of 1 and -1."""
    power = b.apply("pow", base, b.cast(exponent, I64))
    vanishes = b.apply("and", b.apply("lt", exponent, 0), b.apply("ne", b.apply("abs", base), 1))
    return b.select(vanishes, 0, power)


@converts("Sign")
def _sign(c: Call) -> Value:
    b, x = c.b, c.tensor(0)
    rest = x if b.dtype(x).kind == "u" else b.select(b.apply("lt", x, 0), -1, x)
    return b.select(b.apply("lt", 0, x), 1, rest)


@converts("IsInf")
def _is_inf(c: Call) -> Value:
    b, x = c.b, c.tensor(0)
    if c["detect_positive"] and c["detect_negative"]:
        return elementary.is_infinite(b, x)
    if c["detect_positive"] or c["detect_negative"]:
        return b.apply("eq", x, math.inf if c["detect_positive"] else -math.inf)
    return b.full(b.shape(x), False, BOOL)


@converts("Clip")
def _clip(c: Call) -> Value:
    x = c.tensor(0)
    x = c.b.apply("max", x, arguments.scalar(c, 1)) if c.has(1) else x
    return c.b.apply("min", x, arguments.scalar(c, 2)) if c.has(2) else x


@converts("BitCast")
def _bit_cast(c: Call) -> Value:
    x, source, target = c.tensor(0), c.input_dtype(0), c.dtype(c["to"])
    is_byte_and_bool = BOOL in (source, target) and source.itemsize == target.itemsize
    return c.b.cast(x, target) if is_byte_and_bool else c.b.bitcast(x, target)
