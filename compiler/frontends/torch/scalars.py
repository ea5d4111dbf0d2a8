"""Python's numbers inside a graph. An int is a `Dim`; a run-time float or bool is a `Scalar`."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import torch

from tensorc.dialects import composites, dims, types
from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.diagnostics import InvalidOp
from tensorc.dialects.dims import Dim, Expr
from tensorc.dialects.types import BOOL, F64, I64, DType

NO_COMPLEX = "a complex value is not supported here; use torch.view_as_real"


@dataclass(frozen=True)
class Scalar:
    """A float64 or bool of rank 0, which promotes as a Python number does."""

    value: Value


@dataclass(frozen=True)
class Complex:
    """A complex tensor, which `ops_complex` keeps as two real ones of one type."""

    real: Value
    imag: Value


Number: TypeAlias = float | Dim | Scalar


def from_tensor(b: Builder, x: Value) -> Number:
    """`x.item()`."""
    x = b.reshape(x, ())
    if types.kind(b.dtype(x)) in "iu":
        return b.dim(b.cast(x, I64))
    return Scalar(x if b.dtype(x) == BOOL else b.cast(x, F64))


def python_dtype(b: Builder, x: Number) -> DType:
    if isinstance(x, Scalar):
        return b.dtype(x.value)
    return BOOL if isinstance(x, bool) else F64 if isinstance(x, float) else I64


def to_tensor(b: Builder, x: Number | Value, dtype: DType | None = None) -> Value:
    """A number or a tensor as a tensor of `dtype`. Integers wrap, as PyTorch's scalars do."""
    if isinstance(x, int | float):
        if dtype is None or types.is_float(dtype):
            return b.constant(x, dtype or python_dtype(b, x))
        if isinstance(x, int):
            return b.constant(np.asarray(x).astype(dtype))
        x = b.constant(x, F64)
    elif isinstance(x, Expr):
        x = b.from_dim(x)
    elif isinstance(x, Scalar):
        x = x.value
    elif isinstance(x, complex | Complex):
        raise InvalidOp(NO_COMPLEX)
    return x if dtype is None else b.cast(x, dtype)


def require(b: Builder, holds: Number, message: str, *shown: Dim) -> None:
    if holds is not True:
        b.require(to_tensor(b, holds, BOOL), message, *shown)


def apply(b: Builder, function: Callable[..., Any], *operands: Number) -> Any:
    """One of `FUNCTIONS`. Plain numbers need no IR."""
    if all(isinstance(x, int | float) for x in operands):
        return function(*operands)
    if all(isinstance(x, int | Expr) for x in operands):
        if function in _ESTIMATES and any(map(_is_unbounded, operands)):
            wrapped = FUNCTIONS[function](b, *(to_tensor(b, x, I64) for x in operands))
            estimate = _ESTIMATES[function](b, *(to_tensor(b, x, F64) for x in operands))
            composites.require_unwrapped(b, wrapped, estimate)
        exact = _on_dims(function, *operands)
        if exact is not None:
            return exact
    is_real = function in _REAL or any(python_dtype(b, x) == F64 for x in operands)
    is_logical = function in _LOGICAL and all(python_dtype(b, x) == BOOL for x in operands)
    dtype = F64 if is_real else BOOL if is_logical else I64
    result = FUNCTIONS[function](b, *(to_tensor(b, x, dtype) for x in operands))
    return from_tensor(b, b.cast(result, I64) if function in _ROUNDINGS else result)


def _is_unbounded(x: Any) -> bool:
    """Whether an int comes from an input or from data, and not from sizes alone."""
    return any(symbol.lower is None for symbol in dims.symbols(x))


def _on_dims(function: Callable[..., Any], *operands: Any) -> Dim | None:
    """The result as an expression, or a comparison's if it is proved."""
    first, last = operands[0], operands[-1]
    if function in _ROUNDINGS:
        return first  # type: ignore[no-any-return]
    divides = function in (operator.floordiv, operator.mod) and last != 0
    if function in _RING or (divides and dims.is_nonnegative(last)):
        return function(*operands)  # type: ignore[no-any-return]
    if function in (torch.sym_min, torch.sym_max):
        return (dims.minimum if function is torch.sym_min else dims.maximum)(first, last)
    if function is operator.pow and isinstance(last, int) and 0 <= last <= 8:
        return dims.product([first] * last)
    if function in _COMPARISONS:
        difference = first - last
        signs = [0] if difference == 0 else [-1, 0, 1]
        signs = [sign for sign in signs if not _is_never(difference, sign)]
        outcomes = {bool(function(sign, 0)) for sign in signs}
        return outcomes.pop() if len(outcomes) == 1 else None
    return None


def _is_never(difference: Dim, sign: int) -> bool:
    if sign:
        return dims.is_nonnegative(-sign * difference)
    return dims.is_nonnegative(difference - 1) or dims.is_nonnegative(-difference - 1)


def _dividing(divide: Callable[[Builder, Value, Value], Value]) -> Callable[..., Value]:
    def checked(b: Builder, x: Value, y: Value) -> Value:
        b.require(b.apply("ne", y, 0), "division by zero")
        return divide(b, x, y)

    return checked


def _power(b: Builder, x: Value, y: Value) -> Value:
    if b.dtype(y) == I64:
        b.require(b.apply("le", 0, y), "an integer cannot be raised to a negative power")
    return b.apply("pow", x, y)


_RING = {operator.add: "add", operator.sub: "sub", operator.mul: "mul", operator.neg: "neg"}
_LOGICAL = {operator.and_: "and", operator.or_: "or", operator.xor: "xor"}
_COMPARISONS = {
    **{getattr(operator, name): composites.primitive(name) for name in ("eq", "ne", "lt", "le")},
    operator.gt: composites.primitive("lt", swapped=True),
    operator.ge: composites.primitive("le", swapped=True),
}
_ROUNDINGS: dict[Any, str] = {
    math.floor: "floor",
    math.ceil: "ceil",
    math.trunc: "trunc",
    torch.sym_int: "trunc",
    round: "round",
}
_REAL: dict[Any, Callable[..., Value]] = {
    operator.truediv: _dividing(Builder.div),
    torch.sym_float: lambda b, x: x,
    **{
        getattr(torch, f"_sym_{name}"): composites.primitive(name)
        for name in ("sqrt", "sin", "cos", "tanh")
    },
}
_ESTIMATES: dict[Any, Callable[..., Value]] = {
    **{key: composites.primitive(name) for key, name in _RING.items()},
    operator.pow: composites.primitive("pow"),
    operator.abs: composites.primitive("abs"),
    operator.lshift: lambda b, x, y: b.mul(x, b.apply("pow", 2, b.apply("min", y, 64))),
}
"""The functions whose result may leave int64, in floats."""
FUNCTIONS: dict[Any, Callable[..., Value]] = {
    **{
        key: composites.primitive(name) for key, name in {**_RING, **_LOGICAL, **_ROUNDINGS}.items()
    },
    **_COMPARISONS,
    **_REAL,
    operator.floordiv: _dividing(composites.floor_divide),
    operator.mod: _dividing(composites.floor_mod),
    operator.pow: _power,
    operator.lshift: composites.primitive("shl"),
    operator.rshift: composites.primitive("shr"),
    operator.abs: composites.primitive("abs"),
    operator.pos: lambda b, x: x,
    torch.sym_min: composites.primitive("min"),
    torch.sym_max: composites.primitive("max"),
    torch.sym_not: lambda b, x: b.apply("eq", x, 0),
}
"""What a graph may call on numbers, and its form on tensors of rank 0."""
