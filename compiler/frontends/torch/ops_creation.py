"""Ops that make tensors, convert them, read their sizes and values, or assert something."""

import math
import operator
from collections.abc import Sequence
from typing import Any

from tensorc.dialects import dims, types
from tensorc.dialects.builder import Value
from tensorc.dialects.diagnostics import InvalidOp
from tensorc.dialects.dims import Dim, Expr
from tensorc.dialects.types import BOOL, F64, I64
from tensorc.frontends.torch import scalars
from tensorc.frontends.torch.calls import Call, Operand, converts
from tensorc.frontends.torch.scalars import Number


@converts("full", "new_full")
def _full(c: Call, size: Sequence[Dim], fill_value: Operand, x: Value | None = None) -> Value:
    return c.b.broadcast(c.tensor(fill_value), size)


@converts("full_like")
def _full_like(c: Call, x: Value, fill_value: Operand) -> Value:
    return _full(c, c.b.shape(x), fill_value)


@converts("fill")
def _fill(c: Call, x: Value, value: Operand) -> Value:
    return _full_like(c, x, value)


def _filled(name: str, value: int) -> None:
    converts(name, f"new_{name}")(lambda c, size, x=None: _full(c, size, value))
    converts(f"{name}_like")(lambda c, x: _full_like(c, x, value))


_filled("ones", 1)
_filled("zeros", 0)
_filled("empty", 0)
converts("zero")(lambda c, x: _full_like(c, x, 0))
converts("empty_strided", "new_empty_strided")(lambda c, size, stride, x=None: _full(c, size, 0))
converts("empty_permuted")(lambda c, size, physical_layout: _full(c, size, 0))
converts("scalar_tensor")(lambda c, s: c.tensor(s))


@converts("arange")
def _arange(c: Call, end: Number, start: Number = 0, step: Number = 1) -> Value:
    b = c.b
    span = scalars.apply(b, operator.sub, end, start)
    if isinstance(span, int | Expr) and isinstance(step, int):
        count = dims.ceil_divide(span if step > 0 else -span, abs(step))
    else:
        count = scalars.apply(b, math.ceil, scalars.apply(b, operator.truediv, span, step))
    is_whole = all(isinstance(number, int | Expr) for number in (start, step))
    dtype = I64 if is_whole or not types.is_float(c.dtype) else F64
    values = b.cast(b.iota(c.inferred_size(count, c.result.shape[0])), dtype)
    values = values if step == 1 else b.mul(values, c.tensor(step, dtype))
    return values if start == 0 else b.add(values, c.tensor(start, dtype))


@converts("linspace")
def _linspace(c: Call, start: Operand, end: Operand, steps: Dim) -> Value:
    b = c.b
    first, last = (b.cast(c.tensor(bound), F64) for bound in (start, end))
    final = c.tensor(dims.maximum(steps - 1, 1), F64)
    step, index = b.div(b.sub(last, first), final), b.cast(b.iota(steps), F64)
    # Each half counts from its own end, so that both ends are exact.
    rising, falling = (
        b.add(first, b.mul(step, index)),
        b.sub(last, b.mul(step, b.sub(final, index))),
    )
    is_early = b.apply("lt", index, c.tensor(dims.maximum(steps // 2, 1), F64))
    return b.select(is_early, rising, falling)


@converts("to", "_to_copy", "type_as")
def _to(c: Call, x: Value, other: Value | None = None) -> Value:
    return c.tensor(x)


@converts("view.dtype", "view_copy.dtype")
def _reinterpret(c: Call, x: Value) -> Value:
    return c.b.bitcast(x, c.dtype)


@converts("copy")
def _copy(c: Call, x: Value, src: Operand) -> Value:
    return c.b.broadcast(c.tensor(src), c.b.shape(x))


@converts(
    *("alias", "alias_copy", "clone", "contiguous", "detach", "detach_copy", "positive"),
    *("lift_fresh", "lift_fresh_copy", "resolve_conj", "resolve_neg"),
)
def _identity(c: Call, x: Value) -> Value:
    return x


@converts("sym_size.int")
def _size(c: Call, x: Value, dim: int) -> Dim:
    return c.b.shape(x)[dim]


@converts("sym_numel")
def _numel(c: Call, x: Value) -> Dim:
    return c.b.type(x).size


@converts("item", "_local_scalar_dense")
def _item(c: Call, x: Value) -> Number:
    return scalars.from_tensor(c.b, x)


@converts("_assert_scalar", "_assert_async")
def _assert(c: Call, x: Operand, assert_msg: str = "an assertion failed") -> None:
    if x is not True:
        c.b.require(c.tensor(x, BOOL), assert_msg.replace("{}", "{ }"))


@converts("sym_constrain_range")
def _constrain(c: Call, size: Dim, min: int | None, max: int | None) -> None:
    if min is not None:
        c.b.require_nonnegative(size - min, f"expected at least {min}, got {{}}", size)
    if max is not None:
        c.b.require_nonnegative(max - size, f"expected at most {max}, got {{}}", size)


@converts("sym_constrain_range_for_size")
def _constrain_size(c: Call, size: Dim, min: int | None, max: int | None) -> None:
    _constrain(c, size, min or 0, max)


@converts("_assert_tensor_metadata")
def _assert_metadata(c: Call, a: Value, size: Any, stride: Any) -> None:
    """Export restates what it inferred itself, and dtypes cannot change after compiling."""
    if size is not None and tuple(size) != c.b.shape(a):
        raise InvalidOp(f"expected a tensor of shape {list(size)}, got {c.b.type(a)}")
