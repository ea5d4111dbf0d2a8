"""Conversions between what the user's code passes, tracers and IR values."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any

import numpy as np
from mlir import ir
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tensorc.dialects import types
from tensorc.dialects.diagnostics import blaming
from tensorc.dialects.dims import Dim, Shape
from tensorc.dialects.types import BOOL, F64, I64, DType
from tensorc.frontends.numpy import dispatch, frames, masking, mixing, session
from tensorc.frontends.numpy.storage import Constant, Content, Storage
from tensorc.frontends.numpy.tracers import (
    INT64,
    PYTHON_DTYPES,
    PYTHON_TYPES,
    Array,
    Bounds,
    Form,
    Kind,
    Number,
    NumpyValue,
    Scalar,
    Tracer,
)


def form_of(value: Any) -> Form | None:
    """None for whatever is neither a number nor an array."""
    if isinstance(value, Tracer):
        return value.form
    if isinstance(value, masking.Masked):
        value.refuse()
    if type(value) in PYTHON_DTYPES:
        return Form("python", PYTHON_DTYPES[type(value)])
    if isinstance(value, np.generic) and types.is_supported(value.dtype):
        return Form("scalar", value.dtype)
    return capture(value).form if isinstance(value, np.ndarray) else None


def form(value: Any) -> Form:
    found = form_of(value)
    if found is None:
        raise frames.refusal(f"expected a real number or an array, got {type(value).__name__}")
    return found


def is_python(value: Any) -> bool:
    return isinstance(value, Number) or type(value) in PYTHON_DTYPES


def is_traced(value: Any) -> bool:
    """Whether only run time knows `value`."""
    return isinstance(value, Tracer) and not (isinstance(value, Array) and value.is_known)


def capture(array: types.Array) -> Array:
    """An array from outside the trace, which is read but never written."""
    trace = session.current()
    if type(array) not in (np.ndarray, np.memmap):
        raise frames.refusal(f"{type(array).__name__} is not supported; use a plain ndarray")
    # Code without source text can change a real array between two uses, unseen.
    may_change = trace.is_without_source and array.flags.writeable
    found: Array | None = trace.captured.get(id(array), (None, None))[1]
    if found is None or (may_change and found.known().tobytes() != array.tobytes()):
        snapshot = np.array(array) if may_change else np.asarray(array)
        found = Array(Storage(Constant(snapshot, is_captured=True), "a captured array"))
        found.scope = found.storage.scope = trace.root
        found.storage.is_captured = True
        found.storage.is_c_order = array.flags.c_contiguous
        trace.captured[id(array)] = (array, found)
    return found


def new_array(content: Content, is_c_order: bool = False) -> Array:
    array = Array(Storage(content))
    array.storage.is_c_order |= is_c_order
    return array


def result(value: ir.Value) -> Any:
    """What a ufunc or reduction returns: an array, or a scalar in place of one of rank 0."""
    return new_array(value) if session.builder().rank(value) else Scalar(value)


def wrap(value: ir.Value, kind: Kind) -> Any:
    if kind == "array":
        return new_array(value)
    return Number(value) if kind == "python" else Scalar(value)


def operand(value: Any) -> Any:
    """A number or traced array for anything that NumPy takes as an array."""
    if isinstance(value, np.ndarray):
        return capture(value)
    return value if form_of(value) else dispatch.invoke(np.array, value)


def as_array(value: Any) -> Array:
    value = operand(value)
    if isinstance(value, Array):
        return value
    return new_array(value.emit() if isinstance(value, Tracer) else Constant(np.array(value)))


def promotion_type(found: Form) -> Any:
    """A dtype, or `int` or `float` for a weak scalar, as `resolve_dtypes` takes them."""
    is_weak = found.kind == "python" and found.dtype != BOOL
    return PYTHON_TYPES[found.dtype] if is_weak else found.dtype


def result_type(forms: Iterable[Form]) -> DType:
    kinds = map(promotion_type, forms)
    return np.result_type(*(kind() if isinstance(kind, type) else kind for kind in kinds))


def example(value: Any) -> Any:
    """A one of the type and rank of `value`, with which to ask NumPy for a result's dtype."""
    found = form(value)
    if isinstance(value, Number):
        value.note_use()
    ones = np.ones([1] * len(found.shape), found.dtype)
    return ones.item() if found.kind == "python" else ones


def as_dtype(spec: Any) -> DType:
    dtype: DType = np.dtype(spec)
    with blaming(ir.Location.current):
        types.element_type(dtype)
    return dtype


def limits(dtype: DType) -> Bounds:
    return (0, 1) if dtype == BOOL else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def bounds(value: Any) -> Bounds:
    """Of a Python or NumPy integer."""
    if isinstance(value, Number):
        return value.bounds
    return limits(value.dtype) if isinstance(value, NumpyValue) else (int(value), int(value))


def tensor(value: Any, dtype: DType | None = None) -> ir.Value:
    """`value` in the IR. A Python number must fit `dtype`; anything else is cast to it."""
    b = session.builder()
    value = operand(value)
    if isinstance(value, Number):
        return fitted(value.emit(), value.bounds, value.form.dtype if dtype is None else dtype)
    if isinstance(value, Scalar) and dtype is not None:
        return b.cast(mixing.widened(value, dtype), dtype)
    if isinstance(value, Tracer):
        return value.emit() if dtype is None else b.cast(value.emit(), dtype)
    if isinstance(value, np.generic):
        return b.constant(np.asarray(value).astype(value.dtype if dtype is None else dtype))
    return b.constant(value, form(value).dtype if dtype is None else dtype)


def fitted(value: ir.Value, known: Bounds, dtype: DType) -> ir.Value:
    """A number converted as Python converts it: one that `dtype` cannot hold is an error."""
    b = session.builder()
    source = b.dtype(value)
    if dtype.kind in "iu" and source != BOOL:
        low, high = limits(dtype)
        if types.is_float(source):
            whole = b.apply("trunc", b.cast(value, F64))
            fits = b.apply("and", b.apply("le", low, whole), b.apply("lt", whole, high + 1))
            b.require(fits, f"a float is NaN or out of bounds for {dtype}")
        else:
            message = f"an integer is out of bounds for {dtype}"
            if known[0] < low:
                b.require(b.apply("le", low, value), message)
            if known[1] > high:
                b.require(b.apply("le", value, high), message)
    return b.cast(value, dtype)


def dim(value: Any) -> Dim:
    """An integer of any kind, for use as a size or position."""
    if not is_traced(value):
        return operator.index(value)
    found = form(value)
    if found.shape or found.dtype.kind not in ("ib" if found.kind == "python" else "iu"):
        raise TypeError(f"{found} cannot be interpreted as an integer")
    if isinstance(value, Number):
        return value.dim()
    b = session.builder()
    return b.dim(fitted(value.emit(), limits(found.dtype), I64))


def python_int(value: Any) -> Any:
    """`operator.index`."""
    if isinstance(value, Number) and value.form.dtype == I64:
        return value
    size = dim(value)
    if isinstance(size, int):
        return size
    low, high = bounds(value)
    return Number(size, (low, min(high, INT64[1])))


def shape_argument(shape: Any) -> Shape:
    """A size or a sequence of sizes."""
    found = form_of(shape)
    return (dim(shape),) if found and not found.shape else tuple(map(dim, shape))


def axis_argument(axis: Any, rank: int) -> int:
    return normalize_axis_index(operator.index(axis), rank)


def axes_argument(axes: Any, rank: int) -> tuple[int, ...]:
    """An axis, several, or None for all."""
    if axes is None:
        return tuple(range(rank))
    listed = axes if isinstance(axes, tuple | list) else [axes]
    return tuple(normalize_axis_tuple(tuple(map(operator.index, listed)), rank))


def index_argument(indices: Any) -> Any:
    """`operand`, but an empty list holds integers."""
    return operand(np.zeros(0, int) if isinstance(indices, list) and not indices else indices)


def mask_argument(where: Any, a: Array) -> Any:
    """`where=`, in the shape of `a`."""
    mask = as_array(where)
    if mask.dtype != BOOL:
        raise TypeError(f"where= takes booleans, not {mask.dtype}")
    return np.broadcast_to(mask, a.shape)


def at_axis(axis: int, item: Any) -> tuple[Any, ...]:
    """The key that applies `item` to one axis."""
    return (*[slice(None)] * axis, item)


def truth(value: Any) -> Any:
    """`bool(value)`, as a Python bool that may be traced."""
    if not is_traced(value):
        return bool(value)
    if value.form == Form("python", BOOL):
        return value
    with frames.here():
        b = session.builder()
        if value.form == Form("python", I64):
            return value != 0
        if any(isinstance(size, int) and size != 1 for size in value.form.shape):
            raise ValueError(
                f"the truth value of {value.form} is ambiguous; use any(), all() or np.where"
            )
        return Number(b.cast(b.reshape(value.emit(), ()), BOOL))


def negation(value: Any) -> Any:
    """`not value`."""
    value = truth(value)
    if isinstance(value, bool):
        return not value
    with frames.here():
        return Number(session.builder().apply("not", value.emit()))


def require(holds: Any, message: str) -> None:
    """Raise now if `holds` is false; if it is traced, fail the call when it is."""
    holds = truth(holds)
    if isinstance(holds, Number):
        with frames.here():
            session.builder().require(holds.emit(), message)
    elif not holds:
        raise frames.refusal(message)
