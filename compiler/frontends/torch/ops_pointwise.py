"""Arithmetic, comparisons, logic and math functions."""

from collections.abc import Callable

from mlir import ir

from tensorc.dialects import composites, elementary, types
from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.diagnostics import InvalidOp
from tensorc.dialects.types import BOOL
from tensorc.frontends.torch.calls import Call, Operand, converts


def unary(names: str, compute: Callable[[Builder, Value], Value]) -> None:
    """Register a function of one tensor, which it is given in the type to compute in."""
    converts(*names.split())(lambda c, x: compute(c.b, c.widened(x)))


def _operands(c: Call, x: Operand, other: Operand) -> tuple[Value, Value]:
    """The operands of arithmetic. In place, the type that they meet in may exceed the result's."""
    if c.node.target._schema.is_mutable and isinstance(other, ir.Value):  # type: ignore[union-attr]
        x, other = c.promoted(x, other)
        if types.kind(c.b.dtype(x)) == types.kind(c.dtype):
            return composites.widen(c.b, x), composites.widen(c.b, other)
    return c.widened(x), c.widened(other)


def _binary(names: str, compute: Callable[[Builder, Value, Value], Value]) -> None:
    converts(*names.split())(lambda c, x, other: compute(c.b, *_operands(c, x, other)))


def _scaled(c: Call, x: Value, factor: Operand) -> Value:
    is_one = isinstance(factor, int | float) and factor == 1
    return x if is_one else c.b.mul(x, c.tensor(factor, c.b.dtype(x)))


@converts("add")
def _add(c: Call, x: Operand, other: Operand, alpha: Operand = 1) -> Value:
    x, other = _operands(c, x, other)
    return c.b.add(x, _scaled(c, other, alpha))


@converts("sub", "subtract")
def _sub(c: Call, x: Operand, other: Operand, alpha: Operand = 1) -> Value:
    x, other = _operands(c, x, other)
    return c.b.sub(x, _scaled(c, other, alpha))


@converts("rsub")
def _rsub(c: Call, x: Operand, other: Operand, alpha: Operand = 1) -> Value:
    return _sub(c, other, x, alpha)


def _divisor(b: Builder, y: Value) -> Value:
    """PyTorch raises where an integer is divided by zero."""
    known = b.splat(y)
    if not types.is_float(b.dtype(y)) and (known is None or known == 0):
        b.require(b.apply("ne", y, 0), "integer division by zero")
    return y


@converts("div", "divide", "true_divide")
def _div(c: Call, x: Operand, other: Operand, rounding_mode: str | None = None) -> Value:
    b = c.b
    x, other = _operands(c, x, other)
    if rounding_mode == "floor":
        return composites.floor_divide(b, x, _divisor(b, other))
    quotient = b.div(x, _divisor(b, other))
    if rounding_mode and types.is_float(c.dtype):
        return b.apply("trunc", c.widened(quotient))
    return quotient


@converts("floor_divide")
def _floor_divide(c: Call, x: Operand, other: Operand) -> Value:
    return _div(c, x, other, "floor")


@converts("remainder")
def _remainder(c: Call, x: Operand, other: Operand) -> Value:
    x, other = (composites.widen(c.b, operand) for operand in c.promoted(x, other))
    return composites.floor_mod(c.b, x, _divisor(c.b, other))


@converts("fmod")
def _fmod(c: Call, x: Operand, other: Operand) -> Value:
    x, other = (composites.widen(c.b, operand) for operand in c.promoted(x, other))
    return c.b.apply("rem", x, _divisor(c.b, other))


@converts("pow")
def _pow(c: Call, x: Operand, exponent: Operand) -> Value:
    b, is_float = c.b, types.is_float(c.dtype)
    if isinstance(exponent, int | float):
        if exponent < 0 and not is_float:
            raise InvalidOp("an integer cannot be raised to a negative power; cast it to a float")
        if exponent in elementary.POWERS:
            return elementary.power(b, c.widened(x), exponent)
    x, exponent = _operands(c, x, exponent)
    result = b.apply("pow", x, exponent)
    if types.kind(c.dtype) != "i":
        return result
    # A negative power truncates to zero, unless the base is 1 or -1.
    vanishes = b.apply("and", b.apply("lt", exponent, 0), b.apply("ne", b.apply("abs", x), 1))
    return b.select(vanishes, 0, result)


@converts("clamp", "clip", "clamp_min", "clamp_max")
def clamp(c: Call, x: Value, min: Operand | None = None, max: Operand | None = None) -> Value:
    x = c.widened(x)
    for name, bound in (("max", min), ("min", max)):
        if bound is not None:
            x = c.b.apply(name, x, c.widened(bound))
    return x


@converts("where")
def _where(c: Call, condition: Value, x: Operand, other: Operand) -> Value:
    return c.b.select(c.tensor(condition, BOOL), c.tensor(x), c.tensor(other))


@converts("masked_fill")
def _masked_fill(c: Call, x: Value, mask: Value, value: Operand) -> Value:
    return _where(c, mask, value, x)


@converts("lerp")
def _lerp(c: Call, x: Value, end: Value, weight: Operand) -> Value:
    b = c.b
    x, end, weight = map(c.widened, (x, end, weight))
    span = b.sub(end, x)
    from_start, from_end = b.add(x, b.mul(weight, span)), b.sub(end, b.mul(span, b.sub(1, weight)))
    return b.select(b.apply("lt", b.apply("abs", weight), 0.5), from_start, from_end)


@converts("addcmul")
def _addcmul(c: Call, x: Value, tensor1: Value, tensor2: Value, value: Operand) -> Value:
    return c.b.add(c.widened(x), c.b.mul(_scaled(c, c.widened(tensor1), value), c.widened(tensor2)))


@converts("round")
def _round(c: Call, x: Value, decimals: int = 0) -> Value:
    b, x = c.b, c.widened(x)
    if not types.is_float(c.dtype):
        return x
    if not decimals:
        return b.apply("round", x)
    scale, unscale = (b.mul, b.div) if decimals > 0 else (b.div, b.mul)
    return unscale(b.apply("round", scale(x, 10.0 ** abs(decimals))), 10.0 ** abs(decimals))


def _rounding(name: str) -> Callable[[Builder, Value], Value]:
    return lambda b, x: b.apply(name, x) if types.is_float(b.dtype(x)) else x


def _sign(b: Builder, x: Value) -> Value:
    if b.dtype(x) == BOOL:
        return x
    above, below = b.apply("lt", 0, x), b.apply("lt", x, 0)
    return b.sub(b.cast(above, b.dtype(x)), b.cast(below, b.dtype(x)))


def _logical(primitive: str) -> None:
    @converts(f"logical_{primitive}")
    def convert(c: Call, x: Value, other: Value) -> Value:
        return c.b.apply(primitive, c.tensor(x, BOOL), c.tensor(other, BOOL))


def _comparison(names: str, primitive: str, swapped: bool = False) -> None:
    @converts(*names.split())
    def convert(c: Call, x: Operand, other: Operand) -> Value:
        operands = c.promoted(x, other)
        return c.b.apply(primitive, *(operands[::-1] if swapped else operands))


@converts("logical_not")
def _logical_not(c: Call, x: Value) -> Value:
    return c.b.apply("not", c.tensor(x, BOOL))


@converts("isnan")
def _isnan(c: Call, x: Value) -> Value:
    return composites.is_nan(c.b, x)


@converts("isinf")
def _isinf(c: Call, x: Value) -> Value:
    if not types.is_float(c.b.dtype(x)):
        return c.b.full(c.b.shape(x), False, BOOL)
    return elementary.is_infinite(c.b, x)


@converts("isfinite")
def _isfinite(c: Call, x: Value) -> Value:
    return c.b.apply("not", c.b.apply("or", _isnan(c, x), _isinf(c, x)))


for _name in ("abs", "neg", "sqrt", "exp", "expm1", "log", "log1p", "tanh", "sin", "cos", "erf"):
    unary(_name, composites.primitive(_name))
for _name in ("floor", "ceil", "trunc"):
    unary(_name, _rounding(_name))
unary("bitwise_not", composites.primitive("not"))
unary("sign sgn", _sign)
unary("rsqrt", elementary.POWERS[-0.5])
unary("reciprocal", elementary.POWERS[-1])
unary("square", elementary.POWERS[2])
unary("sigmoid", composites.sigmoid)
for _name in ("exp2", "log2", "log10", "tan", "sinh", "cosh", "deg2rad", "rad2deg"):
    unary(_name, elementary.FUNCTIONS[_name])
for _name in ("sin", "cos", "tan", "sinh", "cosh", "tanh"):
    unary(f"a{_name}", elementary.FUNCTIONS[f"arc{_name}"])

_binary("mul multiply", Builder.mul)
_binary("maximum max.other", composites.primitive("max"))
_binary("minimum min.other", composites.primitive("min"))
_binary("fmax", composites.extreme_past_nan("max"))
_binary("fmin", composites.extreme_past_nan("min"))
_binary("atan2", elementary.FUNCTIONS["arctan2"])
_binary("hypot", elementary.FUNCTIONS["hypot"])
_binary("logaddexp", elementary.FUNCTIONS["logaddexp"])
_binary("copysign", composites.primitive("copysign"))
_binary("bitwise_left_shift __lshift__", composites.primitive("shl"))
_binary("bitwise_right_shift __rshift__", composites.primitive("shr"))
for _name in ("and", "or", "xor"):
    _binary(f"bitwise_{_name} __{_name}__", composites.primitive(_name))
    _logical(_name)

_comparison("eq", "eq")
_comparison("ne not_equal", "ne")
_comparison("lt less", "lt")
_comparison("le less_equal", "le")
_comparison("gt greater", "lt", swapped=True)
_comparison("ge greater_equal", "le", swapped=True)
