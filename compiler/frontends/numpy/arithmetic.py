"""Python's operators: its own arithmetic between Python numbers, and NumPy's otherwise.

An int is an int64 here, so a result that leaves that range fails the call. Intervals and symbolic
sizes prove most such checks needless.
"""

import functools
import math
import numbers
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from mlir import ir

from tensorc.dialects import composites, dims, elementary
from tensorc.dialects.builder import Value
from tensorc.dialects.dims import Dim
from tensorc.dialects.shapes import MAX_TERMS
from tensorc.dialects.types import BOOL, F64, I64
from tensorc.frontends.numpy import frames, operands, session, ufunc_code
from tensorc.frontends.numpy.dispatch import fold, implements, invoke
from tensorc.frontends.numpy.operands import bounds, form, tensor
from tensorc.frontends.numpy.places import Unavailable
from tensorc.frontends.numpy.tracers import (
    BINARY_OPERATORS,
    COMPARISONS,
    INT64,
    UNARY_OPERATORS,
    Array,
    Bounds,
    Form,
    Number,
    Overflow,
    Scalar,
    integer,
)

_MAX_WAITING_CHECKS = 16


def _operator(name: str) -> Callable[..., Any]:
    function: Callable[..., Any] = getattr(operator, f"__{name}__")
    return function


def _fits(span: Bounds) -> bool:
    return INT64[0] <= span[0] and span[1] <= INT64[1]


def _symbolic(dim: Dim, span: Bounds) -> Any:
    if isinstance(dim, int):
        return dim
    b = session.builder()
    is_large = len(dims.terms(dim)) > MAX_TERMS or any(
        len(monomial) > 4 or any(atom.key[0] > 4 for atom in monomial) for monomial in dim.terms
    )
    return Number(b.from_dim(dim), span) if is_large else integer(dim, span)


def _checked(wrapped: Value, estimate: Value, span: Bounds = INT64) -> Number:
    found = Number(wrapped, (max(span[0], INT64[0]), min(span[1], INT64[1])))
    found.overflows = [(wrapped, estimate, ir.Location.current)]
    return found


def _overflows(*values: Any) -> list[Overflow]:
    owed = (check for x in values if isinstance(x, Number) for check in x.owed_checks)
    return list({id(check): check for check in owed}.values())


def _low_bits(value: Any) -> Value:
    if not _overflows(value):
        return tensor(value, I64)
    value.note_use()
    return value.low_bits()


def _masked(x: Any, mask: Any) -> Number | None:
    """`x & mask`, if `x` may have left int64 and no bit that it lost can show."""
    if not _overflows(x) or bounds(mask)[0] < 0 or bounds(mask)[1] > INT64[1]:
        return None
    value = session.builder().apply("and", _low_bits(x), tensor(mask, I64))
    return Number(value, (0, bounds(mask)[1]))


def _ring(name: str, x: Any, y: Any) -> Any:
    b, function = session.builder(), _operator(name)
    corners = [function(left, right) for left in bounds(x) for right in bounds(y)]
    span = (min(corners), max(corners))
    if _fits(span):
        if not _overflows(x, y):
            return _symbolic(function(operands.dim(x), operands.dim(y)), span)
        found = Number(b.apply(name, _low_bits(x), _low_bits(y)), span)
    else:
        left, right = _low_bits(x), _low_bits(y)
        estimate = b.apply(name, b.cast(left, F64), b.cast(right, F64))
        found = _checked(b.apply(name, left, right), estimate, span)
    found.overflows = _overflows(x, y, found)
    if len(found.overflows) > _MAX_WAITING_CHECKS:
        found.emit()
    return found


def _require_divisor(y: Any) -> None:
    if not isinstance(y, Number) and y == 0:
        raise ZeroDivisionError("division by zero")
    operands.require(y != 0, "division by zero")


def _divide_integers(name: str, x: Any, y: Any) -> Any:
    b = session.builder()
    _require_divisor(y)
    is_low_bits = name == "mod" and type(y) is int and y.bit_count() == 1
    if is_low_bits and (masked := _masked(x, y - 1)) is not None:
        return masked
    (low, high), divisors = bounds(x), bounds(y)
    if divisors[0] > 0 or dims.is_nonnegative(operands.dim(y) - 1):
        least = max(divisors[0], 1)
        quotients = (min(low // least, 0), max(high // least, 0))
        span = quotients if name == "floordiv" else (0, divisors[1] - 1)
        return _symbolic(_operator(name)(operands.dim(x), operands.dim(y)), span)
    if name == "mod":
        span = (min(divisors[0] + 1, 0), max(divisors[1] - 1, 0))
        return Number(composites.floor_mod(b, tensor(x, I64), tensor(y, I64)), span)
    largest = max(-low, high)
    if largest > INT64[1]:
        operands.require((x != INT64[0]) | (y != -1), composites.INT_OVERFLOW)
    span = (-largest, min(largest, INT64[1]))
    return Number(composites.floor_divide(b, tensor(x, I64), tensor(y, I64)), span)


def _integer_power(x: Any, y: Any) -> Any:
    b = session.builder()
    if not isinstance(y, Number):
        if y < 0:
            return float_power(x, y)
        return ufunc_code.repeated_product(operator.mul, x + 0, y) if y else 1
    if bounds(y)[0] < 0:
        # The result would be an int on some trips and a float on others.
        if session.current().loops_behind([y.emit()]):
            y.python_value("the sign of an exponent")
        operands.require(
            invoke(operator.ge, y, 0),
            "an int to a negative power is a float; write float(base) ** n",
        )
    estimate = b.apply("pow", tensor(x, F64), tensor(y, F64))
    return _checked(b.apply("pow", tensor(x, I64), tensor(y, I64)), estimate)


def _shift(name: str, x: Any, y: Any) -> Any:
    b = session.builder()
    operands.require(y >= 0, "negative shift count")
    if not isinstance(y, Number) and y < 63:
        return x * 2**y if name == "lshift" else x // 2**y
    value, count = tensor(x, I64), tensor(y, I64)
    if name == "rshift":
        return Number(b.apply("shr", value, count), (min(bounds(x)[0], 0), max(bounds(x)[1], 0)))
    scale = b.apply("pow", 2, b.cast(b.apply("min", count, 128), F64))
    return _checked(b.apply("shl", value, count), b.mul(tensor(x, F64), scale))


def _bitwise(name: str, x: Any, y: Any) -> Any:
    for pair in ((x, y), (y, x)) if name == "and" else ():
        if (masked := _masked(*pair)) is not None:
            return masked
    dtype = BOOL if form(x).dtype == form(y).dtype == BOOL else I64
    highs = [high for low, high in (bounds(x), bounds(y)) if low >= 0]
    span = INT64
    if highs and name == "and":
        span = (0, min(highs))
    elif len(highs) == 2:
        span = (0, 2 ** max(highs).bit_length() - 1)
    return Number(session.builder().apply(name, tensor(x, dtype), tensor(y, dtype)), span)


def _proved(name: str, x: Any, y: Any) -> bool | None:
    """The outcome of comparing two ints, if it is the same at every run."""
    difference = operands.dim(x) - operands.dim(y)
    low, high = bounds(x)[0] - bounds(y)[1], bounds(x)[1] - bounds(y)[0]
    signs = {-1, 0, 1}
    for edge in (0, 1):
        if low >= edge or dims.is_nonnegative(difference - edge):
            signs -= {-1, edge - 1}
        if high <= -edge or dims.is_nonnegative(-difference - edge):
            signs -= {1, 1 - edge}
    outcomes = {_operator(name)(sign, 0) for sign in signs}
    return bool(outcomes.pop()) if len(outcomes) == 1 else None


def _compare(name: str, x: Any, y: Any) -> Any:
    b, code = session.builder(), ufunc_code.CODE[COMPARISONS[name].__name__]
    integers = [value for value in (x, y) if form(value).dtype != F64]
    if len(integers) == 2:
        proved = _proved(name, x, y)
        if proved is not None:
            return proved
        outcome = Number(code(b, tensor(x, I64), tensor(y, I64)))
        if name not in ("eq", "ne"):
            (small, large), gap = (x, y) if name[0] == "l" else (y, x), int(name[1] == "t")
            low, high = bounds(small)[0], bounds(large)[1]
            outcome.implies = [(small, (low, high - gap)), (large, (low + gap, high))]
        return outcome
    left, right = tensor(x, F64), tensor(y, F64)
    if all(max(map(abs, bounds(value))) <= 2**53 for value in integers):
        return Number(code(b, left, right))
    # Python compares an int with a float exactly, so a tie after rounding goes to the ints.
    whole = tensor(integers[0], I64)
    is_past = b.apply("eq", left, 2.0**63)
    sides = [b.select(is_past, 0, whole), b.select(is_past, 1, b.cast(left, I64))]
    exact = code(b, *(sides if integers[0] is x else sides[::-1]))
    return Number(b.select(b.apply("eq", left, right), exact, code(b, left, right)))


def require_in_domain(name: str, result: Value, *inputs: Value) -> None:
    """Python raises where a function makes NaN from numbers, or infinity from finite ones."""
    b = session.builder()
    new_nan, new_infinity = composites.is_nan(b, result), elementary.is_infinite(b, result)
    for x in inputs:
        new_nan = b.apply("and", new_nan, b.apply("eq", x, x))
        new_infinity = b.apply("and", new_infinity, b.apply("lt", b.apply("abs", x), math.inf))
    is_fine = b.apply("not", b.apply("or", new_nan, new_infinity))
    b.require(is_fine, f"{name} of Python floats is out of its domain or range")


def float_power(x: Any, y: Any) -> Number:
    base, exponent = tensor(x, F64), tensor(y, F64)
    value = ufunc_code.c_power(session.builder(), base, exponent)
    require_in_domain("a power", value, base, exponent)
    return Number(value)


def _as_float(value: Any, other: Any) -> Value:
    if not isinstance(value, Number) or form(other).dtype != F64:
        return tensor(value, F64)
    value.note_use(lambda new: new[id(value)] == new.get(id(other), form(other)) == form(0.0))
    return session.builder().cast(value.peek(), F64)


def _python_binary(name: str, x: Any, y: Any) -> Any:
    b = session.builder()
    if name in COMPARISONS:
        return _compare(name, x, y)
    if name == "truediv" or F64 in (form(x).dtype, form(y).dtype):
        if name == "pow":
            return float_power(x, y)
        if name in ("truediv", "floordiv", "mod"):
            _require_divisor(y)
        elif name not in ("add", "sub", "mul"):
            return NotImplemented
        code = ufunc_code.CODE[BINARY_OPERATORS[name].__name__]
        return Number(code(b, _as_float(x, y), _as_float(y, x)))
    if name in ("add", "sub", "mul"):
        return _ring(name, x, y)
    if name in ("floordiv", "mod"):
        return _divide_integers(name, x, y)
    if name in ("lshift", "rshift"):
        return _shift(name, x, y)
    if name in ("and", "or", "xor"):
        return _bitwise(name, x, y)
    return _integer_power(x, y) if name == "pow" else NotImplemented


def _equals_object(name: str, ours: Any, thing: Any) -> Any:
    """`==` or `!=` with what no array holds. After `NotImplemented`, Python compares identities."""
    if isinstance(ours, Array) and not hasattr(thing, "__array_ufunc__"):
        if ours.is_known:
            return fold(_operator(name), (ours, thing), {})
        if thing is None or isinstance(thing, str | bytes):
            return operands.result(session.builder().full(ours.form.shape, name == "ne", BOOL))
    elif not isinstance(thing, numbers.Number):
        return NotImplemented
    raise frames.refusal(
        f"{form(ours)} cannot be compared with a {type(thing).__name__}; use a number or an array"
    )


def _binary(name: str, x: Any, y: Any) -> Any:
    for side, other in ((x, y), (y, x)):
        if isinstance(side, list | tuple | range):
            # `[0] * n` repeats the list.
            if isinstance(other, Number) or (name == "mul" and isinstance(other, Scalar)):
                return NotImplemented
        elif operands.form_of(side) is None and not isinstance(side, int | float | complex):
            is_text = isinstance(side, str)
            if isinstance(side, np.generic) and not is_text:
                continue
            if name in ("eq", "ne"):
                return _equals_object(name, other, side)
            if not is_text or operands.is_traced(other):
                return NotImplemented
    if operands.is_python(x) and operands.is_python(y):
        return _python_binary(name, x, y)
    if name == "pow" and operands.is_python(y) and not isinstance(y, Number):
        if isinstance(x, Array) and type(y) is int and y == 2:
            return invoke(np.square, x)
        if isinstance(x, Scalar) and x.dtype.kind == "f":
            power = Scalar(ufunc_code.c_power(session.builder(), x.emit(), tensor(y, x.dtype)))
            power.rivals = invoke(np.power, x, y).rivals if x.rivals else x.rivals
            return power
    return invoke((BINARY_OPERATORS | COMPARISONS)[name], x, y)


def _in_place(name: str, x: Any, y: Any) -> Any:
    if isinstance(x, Array) and not x.may_be_scalar:
        return invoke(BINARY_OPERATORS[name], x, y, out=x)
    found = _binary(name, x, y)
    if isinstance(x, Number):
        x.updated_in = session.current().scope
    elif isinstance(x, Array):
        if form(found).dtype != x.dtype or form(found).shape:
            raise frames.refusal("this is an array on some paths only; write `x = x + y`")
        reason = "it is a scalar on some paths and an array of rank 0 on others; write `x = x + y`"
        x.storage.write(Unavailable(reason))
        found = operands.as_array(found)
        found.may_be_scalar = True
    return found


def _unary(name: str, x: Any) -> Any:
    if not isinstance(x, Number):
        return invoke(UNARY_OPERATORS[name], x)
    if x.form.dtype == F64:
        if name == "invert":
            raise TypeError("bad operand type for unary ~: 'float'")
        return x if name == "pos" else Number(session.builder().apply(name, x.emit()))
    if name == "abs":
        return extreme("max", _ring("add", x, 0), _ring("sub", 0, x))
    return _ring("add", 0, x) if name == "pos" else _ring("sub", -(name == "invert"), x)


def extreme(name: str, x: Any, y: Any) -> Any:
    """The "min" or "max" of two Python ints."""
    pick, symbolic = (min, dims.minimum) if name == "min" else (max, dims.maximum)
    low, high = map(pick, bounds(x), bounds(y))
    return _symbolic(symbolic(operands.dim(x), operands.dim(y)), (low, high))


def is_int(value: Any) -> bool:
    return operands.form_of(value) == Form("python", I64)


@implements(divmod)
def _divmod(x: Any, y: Any) -> Any:
    return x // y, x % y


for _name in (*BINARY_OPERATORS, *COMPARISONS):
    implements(_operator(_name), folds=False, keeps_order=False)(functools.partial(_binary, _name))
for _name in BINARY_OPERATORS:
    _handler = functools.partial(_in_place, _name)
    implements(_operator(f"i{_name}"), folds=False, keeps_order=False)(_handler)
for _name in UNARY_OPERATORS:
    implements(_operator(_name), folds=False, keeps_order=False)(functools.partial(_unary, _name))
