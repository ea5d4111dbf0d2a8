"""NumPy's ufuncs. `ufunc.resolve_dtypes` decides every promotion."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from mlir import ir

from tensorc.dialects import composites, elementary, model, types
from tensorc.dialects.builder import Builder, Value, broadcast_shapes
from tensorc.dialects.types import BOOL, I64, DType
from tensorc.frontends.numpy import bits, frames, mixing, obstacles, operands, session
from tensorc.frontends.numpy.dispatch import implements
from tensorc.frontends.numpy.tracers import COMPARISONS, Array, Form, Number, Scalar

Code = Callable[..., Value]


def _primitive(name: str) -> Code:
    return lambda b, *xs: b.apply(name, *xs)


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


def _ignoring_nan(name: str) -> Code:
    def run(b: Builder, x: Value, y: Value) -> Value:
        extreme = b.select(composites.is_nan(b, y), x, b.apply(name, x, y))
        return b.select(composites.is_nan(b, x), y, extreme)

    return run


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
    **{name: _primitive(primitive) for name, primitive in _PRIMITIVES.items()},
    **{name: _widened(code) for name, code in elementary.FUNCTIONS.items()},
    **{name: _on_floats(_primitive(name)) for name in ("floor", "ceil", "trunc")},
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
    "fmax": _ignoring_nan("max"),
    "fmin": _ignoring_nan("min"),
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
_SPECIAL: dict[str, Code] = {"erf": _primitive("erf"), "expit": composites.sigmoid}


def _loop_dtypes(
    ufunc: np.ufunc, forms: Sequence[Form], out: DType | None, dtype: Any, casting: Any
) -> tuple[DType, ...]:
    given = [operands.promotion_type(form) for form in forms]
    if all(form.kind == "python" for form in forms) and dtype is None:
        given = [operands.result_type(forms)] * len(forms)
    options: dict[str, Any] = {"casting": casting}
    if dtype is not None:
        options["signature"] = (*[None] * len(forms), np.dtype(dtype))
    return tuple(map(operands.as_dtype, ufunc.resolve_dtypes((*given, out), **options)))


def _compared_exactly(values: list[Any], dtypes: Sequence[DType]) -> list[Value] | None:
    """Comparisons take a Python int of any size, where arithmetic needs one that fits."""
    forms = list(map(operands.form, values))
    if not all(dtype.kind in "iu" for dtype in dtypes):
        return None
    low, high = operands.limits(dtypes[0])
    spans = [operands.bounds(x) for x in values if operands.is_python(x)]
    if all(low <= span[0] and span[1] <= high for span in spans):
        return None
    if any(type(x) is int and not -(2**63) <= x < 2**64 for x in values):
        beyond = [math.inf * (x > 0 or -1) if type(x) is int else x for x in values]
        return [operands.tensor(x, types.F64) for x in beyond]
    return [
        operands.tensor(x, np.dtype(np.uint64))
        if form.dtype == np.uint64 or (type(x) is int and x >= 2**63)
        else operands.tensor(x, I64)
        for x, form in zip(values, forms, strict=True)
    ]


def apply(
    ufunc: np.ufunc,
    *inputs: Any,
    out: Any = None,
    where: Any = True,
    dtype: Any = None,
    casting: str = "same_kind",
) -> Any:
    b = session.builder()
    if len(inputs) == ufunc.nin + 1 and out is None:
        inputs, out = inputs[:-1], inputs[-1]
    if isinstance(out, tuple):
        [out] = out
    out = None if out is None else operands.operand(out)
    if len(inputs) != ufunc.nin or not isinstance(out, Array | None):
        raise TypeError(f"{ufunc.__name__} takes {ufunc.nin} operands, and an array as out=")
    if where is not True and (out is None or operands.as_array(where).dtype != BOOL):
        raise frames.refusal(f"{ufunc.__name__} needs out= and a boolean mask to use where=")
    values = list(map(operands.operand, inputs))
    forms = list(map(operands.form, values))
    options = (None if out is None else out.dtype, dtype, casting)
    *dtypes, result_dtype = _loop_dtypes(ufunc, forms, *options)

    def is_unchanged(number: Number, new: Mapping[int, Form]) -> bool:
        changed = [new.get(id(x), form) for x, form in zip(values, forms, strict=True)]
        try:
            same = _loop_dtypes(ufunc, changed, *options) == (*dtypes, result_dtype)
        except TypeError:
            return False
        shapes = [form.shape for form in forms]
        shape = new[id(number)].shape
        same &= not shape or broadcast_shapes(*shapes)[-len(shape) :] == shape
        met = {found for x, found in zip(values, dtypes, strict=True) if x is number}
        is_float = new[id(number)] == Form("python", types.F64) and all(map(types.is_float, met))
        return same and (is_float or met == {new[id(number)].dtype})

    def converted(value: Any, target: DType) -> Value:
        if not isinstance(value, Number):
            return operands.tensor(value, target)
        value.note_use(functools.partial(is_unchanged, value))
        return operands.fitted(value.peek(), value.bounds, target)

    tensors = _compared_exactly(values, dtypes) if ufunc in COMPARISONS.values() else None
    tensors = tensors or list(map(converted, values, dtypes))
    code = CODE.get(ufunc.__name__) or _SPECIAL[ufunc.__name__]
    value = b.cast(code(b, *tensors), result_dtype)
    rivals = mixing.after_ufunc(
        ufunc,
        values,
        (*dtypes, result_dtype),
        lambda others: _loop_dtypes(ufunc, others, *options),
        has_out=out is not None,
    )
    if out is None:
        found = operands.result(value)
        if isinstance(found, Scalar):
            found.rivals = rivals
        return found
    value = b.cast(value, out.dtype)
    if result_dtype != out.dtype and types.is_float(result_dtype):
        value.owner.attributes[model.IMPLIED_CAST] = ir.UnitAttr.get()
    if where is not True:
        value = b.select(operands.tensor(where), value, out.emit())
    out.write(b.broadcast(value, out.form.shape))
    return out


def register(ufunc: np.ufunc) -> None:
    implements(ufunc)(functools.partial(apply, ufunc))


def register_special(ufunc: np.ufunc) -> None:
    """Make a ufunc from outside NumPy traceable, if it is one that we know."""
    if ufunc.__name__ in _SPECIAL:
        register(ufunc)


def _outer(ufunc: np.ufunc, x: Any, y: Any) -> Any:
    x, y = operands.as_array(x), operands.as_array(y)
    return apply(ufunc, x[(..., *[None] * y.ndim)], y)


for _name in CODE:
    register(getattr(np, _name))
    if getattr(np, _name).nin == 2 and _name != "matmul":
        implements(getattr(np, _name).outer)(functools.partial(_outer, getattr(np, _name)))


@implements(np.divmod)
def _divmod(x: Any, y: Any) -> Any:
    return np.floor_divide(x, y), np.remainder(x, y)


@implements(np.where)
def where(condition: Any, x: Any = None, y: Any = None) -> Any:
    if x is None or y is None:
        raise frames.refusal(f"np.where with one argument gives {obstacles.DATA_DEPENDENT}")
    b = session.builder()
    choices = [operands.operand(x), operands.operand(y)]
    dtype = operands.as_dtype(operands.result_type(map(operands.form, choices)))
    # Unlike a ufunc, np.where wraps a Python int that does not fit.
    strong = [operands.as_array(x) if operands.is_python(x) else x for x in choices]
    tensors = [operands.tensor(choice, dtype) for choice in strong]
    return operands.new_array(b.select(operands.tensor(condition, BOOL), *tensors))


@implements(np.clip)
def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    b = session.builder()
    a = operands.as_array(a)
    limits = {"max": min if a_min is None else a_min, "min": max if a_max is None else a_max}
    given = {name: operands.operand(x) for name, x in limits.items() if x is not None}
    # NumPy's loops for one limit and for two have different dtypes, as with bfloat16.
    examples = [operands.example(given[name]) if name in given else None for name in limits]
    dtype = operands.as_dtype(np.clip(operands.example(a), *examples).dtype)
    value = operands.tensor(a, dtype)
    for name, limit in given.items():
        if a.dtype.kind in "iu" and operands.form(limit) == Form("python", I64):
            # A Python int past the dtype's range is no limit at all.
            low, high = operands.limits(a.dtype)
            if operands.bounds(limit)[0] < low and name == "max":
                limit = _python_extreme("max", limit, low)
            if operands.bounds(limit)[1] > high and name == "min":
                limit = _python_extreme("min", limit, high)
        value = b.apply(name, value, operands.tensor(limit, dtype))
    return operands.result(value)


def _python_extreme(name: str, value: Any, limit: int) -> Any:
    if not isinstance(value, Number):
        return limit
    return Number(session.builder().apply(name, value.emit(), limit), value.bounds)


@implements(np.round, np.around)
def _round(a: Any, decimals: int = 0) -> Any:
    a, decimals = operands.as_array(a), int(decimals)
    if a.dtype.kind in "iu" and decimals >= 0:
        return operands.result(a.emit())
    if decimals == 0:
        return np.rint(a)
    scale = 10.0 ** abs(decimals)
    rounded = np.rint(a * scale) / scale if decimals > 0 else np.rint(a / scale) * scale
    return operands.result(operands.tensor(rounded, a.dtype))


@implements(np.nan_to_num)
def _nan_to_num(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    b = session.builder()
    x = operands.as_array(x)
    value = found = x.emit()
    if x.dtype.kind == "f":
        largest = np.finfo(x.dtype).max
        for mask, fill in (
            (composites.is_nan(b, value), nan),
            (b.apply("eq", value, math.inf), largest if posinf is None else posinf),
            (b.apply("eq", value, -math.inf), -largest if neginf is None else neginf),
        ):
            found = b.select(mask, operands.tensor(fill, x.dtype), found)
    return operands.result(found)


@implements(np.isclose)
def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    a, b = operands.operand(a), operands.operand(b) * 1.0
    close = (np.less_equal(abs(a - b), atol + rtol * abs(b)) & np.isfinite(b)) | np.equal(a, b)
    return close | (np.isnan(a) & np.isnan(b)) if equal_nan else close


@implements(np.allclose)
def _allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    return operands.truth(np.all(_isclose(a, b, rtol, atol, equal_nan)))
