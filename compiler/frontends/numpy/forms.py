"""The one type that a value must have after two paths meet."""

from typing import Any

import numpy as np
from mlir import ir

from tensorc.dialects import dims, types
from tensorc.dialects.dims import Dim
from tensorc.dialects.types import BOOL, F64, I64
from tensorc.frontends.numpy import mixing, operands, session
from tensorc.frontends.numpy.tracers import Array, Form, Number, Rival

_PYTHON_ORDER = [BOOL, I64, F64]


def _may_equal(left: Dim, right: Dim) -> bool:
    """Sizes of which one is never below the other are taken to grow or shrink."""
    if left == right:
        return True
    is_ordered = dims.is_nonnegative(left - right) or dims.is_nonnegative(right - left)
    return not (1 in (left, right) or is_ordered or _differ_in_the_example(left, right))


def _differ_in_the_example(left: Dim, right: Dim) -> bool:
    """For two functions of the same input sizes, such as `n` and `max(n - 1, 0)`."""
    sizes, symbols = session.current().example_sizes, set(dims.symbols(left))
    is_comparable = symbols == set(dims.symbols(right)) and symbols <= sizes.keys()
    return is_comparable and dims.substitute(left, sizes) != dims.substitute(right, sizes)


def agree(left: Form, right: Form) -> bool:
    """Whether two forms are one, but for sizes that run time checks and the kind of rank 0."""
    return (
        left.dtype == right.dtype
        and (left.kind == "python") == (right.kind == "python")
        and len(left.shape) == len(right.shape)
        and all(map(_may_equal, left.shape, right.shape))
    )


def can_become(found: Form, wanted: Form) -> bool:
    """Whether a value keeps its meaning when it is cast and broadcast to `wanted`."""
    pairs = zip(found.shape[::-1], wanted.shape[::-1], strict=False)
    if len(found.shape) > len(wanted.shape) or not all(
        a == 1 or _may_equal(a, b) for a, b in pairs
    ):
        return False
    if found.kind == "python":
        return operands.result_type([found, Form("array", wanted.dtype)]) == wanted.dtype
    return types.is_float(wanted.dtype) or np.can_cast(found.dtype, wanted.dtype)


def common(one: Any, another: Any) -> Form | None:
    """A Python number takes the type of a NumPy value, as in `np.where`. Nothing else changes."""
    left, right = operands.form_of(one), operands.form_of(another)
    if left is None or right is None:
        return None
    # As in `best = max(best, x[i])` from -inf, a float may already stand for this integer type.
    for mixed, form in ((one, right), (another, left)):
        if form.kind == "scalar" and Rival(form) in mixing.rivals_of(mixed):
            return operands.form(mixed)
    if left.kind == right.kind == "python":
        return max(left, right, key=lambda form: _PYTHON_ORDER.index(form.dtype))
    if "python" in (left.kind, right.kind):
        other = right if left.kind == "python" else left
        return Form(other.kind, operands.result_type([left, right]), other.shape)
    if not agree(left, right):
        return None
    return left if left.kind == "array" else right


def converted(value: Any, form: Form) -> ir.Value:
    """`value` as a tensor of `form`. The caller notes the use of a number."""
    b = session.builder()
    if isinstance(value, Number):
        found = operands.fitted(value.peek(), value.bounds, form.dtype)
    else:
        found = operands.tensor(value, form.dtype)
    return b.broadcast(found, form.shape)


def may_be_scalar(value: Any) -> bool:
    return not isinstance(value, Array) or value.may_be_scalar


def wrapped(value: ir.Value, form: Form, sources: list[Any]) -> Any:
    """The tracer of a value that is one of `sources`."""
    found = operands.wrap(value, form.kind)
    arrays = [source for source in sources if isinstance(source, Array)]
    if isinstance(found, Array):
        found.may_be_scalar = not form.shape and any(map(may_be_scalar, sources))
        found.storage.is_c_order |= all(
            array.storage.is_c_order and array.layout.is_contiguous for array in arrays
        )
        if not all(array.layout.is_writable for array in arrays):
            found.layout = found.layout.read_only()
    return found
