"""The ops that compute each ufunc, given operands of the dtypes that NumPy chose for it."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorc.dialects import composites, elementary, types
from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.composites import primitive
from tensorc.dialects.types import BOOL, I64
from tensorc.frontends.numpy import bits
from tensorc.frontends.numpy.tracers import COMPARISONS

Code = Callable[..., Value]


def _on_floats(code: Code, otherwise: bool | None = None) -> Code:
    """`code` for floats. An integer gives the constant `otherwise`, or itself."""

    def run(b: Builder, x: Value) -> Value:
        if types.is_float(b.dtype(x)):
            return code(b, x)
        return x if otherwise is None else b.full(b.shape(x), otherwise, BOOL)

    return run


def _widened(code: Code) -> Code:
    return lambda b, *xs: code(b, *(composites.widen(b, x) for x in xs))


def _logical(name: str) -> Code:
    return lambda b, *xs: b.apply(name, *(b.cast(x, BOOL) for x in xs))


def _sign(b: Builder, x: Value) -> Value:
    above, below = (b.cast(b.apply("lt", *pair), b.dtype(x)) for pair in ((0, x), (x, 0)))
    return b.select(composites.is_nan(b, x), x, b.sub(above, below))


def _reciprocal(b: Builder, x: Value) -> Value:
    return b.div(1, x if types.is_float(b.dtype(x)) else b.cast(x, types.F64))


def repeated_product(multiply: Callable[[Any, Any], Any], x: Any, exponent: int) -> Any:
    """`x ** exponent` for an exponent of at least 1, by squaring."""
    if exponent == 1:
        return x
    root = repeated_product(multiply, x, exponent // 2)
    square = multiply(root, root)
    return multiply(square, x) if exponent % 2 else square


def _power(b: Builder, x: Value, y: Value) -> Value:
    dtype = b.dtype(x)
    constant = None if b.rank(y) else b.constant_value(y)
    exponent = None if constant is None else constant.item()
    if exponent == 0:
        return b.full(b.shape(x), 1, dtype)
    if types.is_float(dtype):
        if exponent == 0.5:
            return b.apply("sqrt", x)
        if exponent == -1:
            return b.div(1, x)
        # Longer products would round more than `pow` may.
        if exponent in (1, 2, 3, 4):
            return repeated_product(b.mul, composites.widen(b, x), int(exponent))
    elif exponent is not None and exponent > 0:
        return repeated_product(b.mul, x, exponent)
    elif dtype.kind == "i":
        is_allowed = b.apply("le", 0, b.broadcast_together([x, y])[1])
        b.require(is_allowed, "integers to negative integer powers are not allowed")
    return b.apply("pow", x, y)


def c_power(b: Builder, x: Value, y: Value) -> Value:
    """C's `pow`, which differs from a square root at -0 and -inf."""
    value = b.cast(_power(b, x, y), b.dtype(x))
    if b.rank(y) or b.constant_value(y) != 0.5:
        return value
    return b.select(b.apply("eq", x, -math.inf), math.inf, b.apply("abs", value))


def _array_power(b: Builder, x: Value, y: Value) -> Value:
    """NumPy takes square roots where one exponent of 0.5 is broadcast over an array."""
    value = _power(b, x, y)
    is_broadcast = b.rank(x) > 0 and b.type(y).size == 1 and not b.shape(x) == b.shape(y) == (1,)
    is_settled = not b.rank(y) and b.constant_value(y) is not None
    if is_settled or not is_broadcast or b.dtype(x) not in (types.F32, types.F64):
        return value
    return b.select(b.apply("eq", y, 0.5), b.apply("sqrt", x), value)


def _compare(name: str) -> Code:
    def run(b: Builder, x: Value, y: Value) -> Value:
        if b.dtype(x) == b.dtype(y):
            if name in ("gt", "ge"):
                return b.apply("l" + name[1], y, x)
            return b.apply(name, x, y)
        # One is int64 and the other uint64. A negative value is the smaller.
        signed = x if b.dtype(x) == I64 else y
        holds = name in (("ne", "lt", "le") if signed is x else ("ne", "gt", "ge"))
        unsigned = run(b, *(b.cast(side, np.dtype(np.uint64)) for side in (x, y)))
        return b.select(b.apply("lt", signed, 0), holds, unsigned)

    return run


_PRIMITIVES = {
    **{name: name for name in ("add", "sqrt", "exp", "expm1", "log", "log1p", "tanh")},
    **{name: name for name in ("sin", "cos", "copysign")},
    "subtract": "sub",
    "multiply": "mul",
    "divide": "div",
    "fmod": "rem",
    "negative": "neg",
    "absolute": "abs",
    "fabs": "abs",
    "maximum": "max",
    "minimum": "min",
    "rint": "round",
    "bitwise_and": "and",
    "bitwise_or": "or",
    "bitwise_xor": "xor",
    "invert": "not",
    "left_shift": "shl",
    "right_shift": "shr",
}

CODE: dict[str, Code] = {
    **{name: primitive(op) for name, op in _PRIMITIVES.items()},
    **{name: _widened(code) for name, code in elementary.FUNCTIONS.items()},
    **{name: _on_floats(primitive(name)) for name in ("floor", "ceil", "trunc")},
    **{f"logical_{name}": _logical(name) for name in ("and", "or", "xor", "not")},
    **{ufunc.__name__: _compare(name) for name, ufunc in COMPARISONS.items()},
    **dict.fromkeys(["positive", "conjugate"], lambda b, x: x),
    "floor_divide": composites.floor_divide,
    "remainder": composites.floor_mod,
    "power": _array_power,
    "float_power": c_power,
    "square": lambda b, x: b.mul(x, x),
    "reciprocal": _reciprocal,
    "sign": _sign,
    "fmax": composites.extreme_past_nan("max"),
    "fmin": composites.extreme_past_nan("min"),
    "isnan": composites.is_nan,
    "isinf": _on_floats(elementary.is_infinite, False),
    "isfinite": _on_floats(lambda b, x: b.apply("lt", b.apply("abs", x), math.inf), True),
    "signbit": elementary.sign_bit,
    "nextafter": elementary.next_after,
    "bitwise_count": bits.count_ones,
    "gcd": bits.greatest_divisor,
    "lcm": bits.least_multiple,
    "matmul": composites.matmul,
}

# Ufuncs of SciPy, known by name because it is no dependency.
SPECIAL: dict[str, Code] = {"erf": primitive("erf"), "expit": composites.sigmoid}
