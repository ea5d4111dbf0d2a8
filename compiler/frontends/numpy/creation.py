"""Functions that make arrays, and copies and casts of them."""

import functools
from typing import Any

import numpy as np

from tensorc.dialects import types
from tensorc.dialects.builder import Value
from tensorc.dialects.types import F64, I64, DType
from tensorc.frontends import containers
from tensorc.frontends.numpy import dispatch, frames, indexing, operands, session
from tensorc.frontends.numpy.dispatch import computes, implements, invoke
from tensorc.frontends.numpy.iterables import Range
from tensorc.frontends.numpy.storage import Constant, is_static, static
from tensorc.frontends.numpy.tracers import Array, Scalar


def _copy(a: Any, dtype: DType, is_c_order: bool = False) -> Array:
    a = operands.as_array(a)
    content = a.content()
    if isinstance(content, Constant):
        content = Constant(content.array.astype(dtype)) if dtype != a.dtype else content
    else:
        content = session.builder().cast(content, operands.as_dtype(dtype))
    return operands.new_array(content, is_c_order or a.is_row_major)


def _check_order(order: Any) -> None:
    if order not in ("C", "K", None):
        raise frames.refusal(f"order={order!r} is not supported; arrays are in C order")


@implements(np.array, folds=False, keeps_order=False)
def _array(
    object: Any, dtype: Any = None, *, copy: Any = True, order: Any = "K", ndmin: int = 0
) -> Any:
    _check_order(order)
    object = list(object) if isinstance(object, Range) else object
    if isinstance(object, Array | np.ndarray):
        found = operands.as_array(object)
        dtype = found.dtype if dtype is None else np.dtype(dtype)
        if copy or dtype != found.dtype or found.may_be_scalar:
            found = _copy(found, dtype, order == "C")
        elif order == "C":
            found = _contiguous(found)
    elif not any(map(operands.is_traced, containers.leaves(object))):
        found = dispatch.fold(np.array, (object, dtype), {})
    elif isinstance(object, list | tuple):
        leaves = [operands.form(leaf).dtype for leaf in containers.leaves(object)]
        dtype = functools.reduce(np.promote_types, leaves) if dtype is None else dtype
        is_flat = all(not operands.form(leaf).shape for leaf in containers.leaves(object))
        found = operands.new_array(_nested(object, operands.as_dtype(dtype)), is_flat)
    else:
        dtype = operands.form(object).dtype if dtype is None else operands.as_dtype(dtype)
        found = operands.new_array(operands.tensor(object, dtype))
    return found[(*[None] * (ndmin - found.ndim), ...)] if ndmin > found.ndim else found


def _nested(value: Any, dtype: DType) -> Value:
    b = session.builder()
    if not isinstance(value, list | tuple):
        return indexing.element(value, dtype)
    parts = [_nested(item, dtype) for item in value]
    if not parts:
        return b.full([0], 0, dtype)
    if len({b.rank(part) for part in parts}) > 1:
        raise ValueError("the items of an array must have one shape")
    return b.concat([b.reshape(part, (1, *b.shape(part))) for part in parts], 0)


@implements(np.asarray, np.asanyarray, folds=False, keeps_order=False)
def _asarray(a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None) -> Any:
    return _array(a, dtype, copy=copy, order=order)


@implements(np.from_dlpack, folds=False, keeps_order=False)
def _from_dlpack(x: Any, *, copy: Any = None) -> Any:
    return _array(x if isinstance(x, Array) else np.from_dlpack(x), copy=copy)


def _contiguous(a: Array) -> Array:
    if a.storage.is_c_order and a.layout.is_contiguous:
        return a
    found = _copy(a, a.dtype, is_c_order=True)
    if not (a.storage.is_c_order and is_static(a.layout.shape, a.layout.strides)):
        a.note_possible_view(found, "np.ascontiguousarray")
    return found


@implements(np.ascontiguousarray, folds=False, keeps_order=False)
def _ascontiguousarray(a: Any, dtype: Any = None) -> Any:
    return _array(a, dtype, copy=None, order="C", ndmin=1)


@implements(np.copy, folds=False, keeps_order=False)
def _copy_function(a: Any, order: Any = "K") -> Any:
    return _array(a, order=order)


@implements(np.ndarray.copy, folds=False, keeps_order=False)
def _copy_method(a: Any, order: Any = "C") -> Any:
    return a if isinstance(a, Scalar) else _array(a, order=order)


@implements(np.ndarray.astype, np.astype, folds=False, keeps_order=False)
def _astype(a: Any, dtype: Any, *, copy: bool = True) -> Any:
    if isinstance(a, np.generic):
        return a.astype(dtype)
    if isinstance(a, Scalar) or getattr(a, "may_be_scalar", False):
        return Scalar(operands.tensor(a, operands.as_dtype(dtype)))
    return _array(a, dtype, copy=copy)


@computes(np.ndarray.conj, np.ndarray.conjugate)
def _conjugate_method(a: Any) -> Any:
    """Unlike `np.conjugate`, it makes no copy of a real array."""
    return a


@implements(np.ndarray.view, folds=False, keeps_order=False)
def _view(a: Any, dtype: Any = None) -> Any:
    if dtype is None:
        return a[...]
    if not operands.is_traced(a):
        return dispatch.fold(np.ndarray.view, (a, dtype), {})
    bits = session.builder().bitcast(a.emit(), operands.as_dtype(dtype))
    found = operands.wrap(bits, a.form.kind)
    if isinstance(a, Array):
        a.note_possible_view(found, "a view of another dtype")
    return found


def _scalar_type(name: str, value: Any) -> Any:
    found = _array(value, np.dtype(name), copy=None)
    return found if found.ndim else found[()]


for _name in types.NAMES:
    computes(getattr(np, _name, _name))(functools.partial(_scalar_type, _name))


@implements(np.full, folds=False)
def _full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    sizes, b = operands.shape_argument(shape), session.builder()
    fill = operands.operand(fill_value)
    dtype = operands.form(fill).dtype if dtype is None else np.dtype(dtype)
    if is_static(sizes) and not operands.is_traced(fill):
        known = fill.known() if isinstance(fill, Array) else fill
        filled = np.broadcast_to(np.full(np.shape(known), known, dtype), static(sizes))
        return operands.new_array(Constant(filled), is_c_order=True)
    for size in sizes:
        b.require_nonnegative(size, "a size cannot be negative, got {}", size)
    is_float = operands.is_python(fill) and operands.form(fill).dtype != I64
    value = operands.tensor(operands.as_array(fill) if is_float else fill, operands.as_dtype(dtype))
    return operands.new_array(b.broadcast(value, sizes), is_c_order=True)


def _filled(fill: int, shape: Any, dtype: Any = None) -> Any:
    return _full(shape, fill, F64 if dtype is None else dtype)


@implements(np.full_like, folds=False, keeps_order=False)
def _full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    a = operands.as_array(a)
    found = _full(
        a.shape if shape is None else shape, fill_value, a.dtype if dtype is None else dtype
    )
    found.storage.is_c_order = a.is_row_major
    return found


def _filled_like(fill: int, a: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    return _full_like(a, fill, dtype, shape=shape)


for _name, _fill in (("zeros", 0), ("ones", 1), ("empty", 0)):
    implements(getattr(np, _name), folds=False)(functools.partial(_filled, _fill))
    _like = functools.partial(_filled_like, _fill)
    implements(getattr(np, f"{_name}_like"), folds=False, keeps_order=False)(_like)


def _count(size: Any) -> Array:
    """`np.arange(size)`, for a size that is not negative."""
    return operands.new_array(session.builder().iota(operands.dim(size)))


@implements(np.arange)
def _arange(start: Any = 0, stop: Any = None, step: Any = None, dtype: Any = None) -> Any:
    ends = [0, start, step] if stop is None else [start, stop, step]
    ends[2] = 1 if step is None else step
    natural = np.result_type(I64, *(operands.form(end).dtype for end in ends))
    dtype = natural if dtype is None else operands.as_dtype(dtype)
    if natural == I64:
        start, stop, step = map(operands.python_int, ends)
        length = -((start - stop) // step) if not isinstance(step, int) or step < 0 else None
        length = (stop - start + (step - 1)) // step if length is None else length
    else:
        start, stop, step = ends
        length = invoke(int, np.ceil(invoke(float, stop - start) / invoke(float, step)))
    counts = _count(invoke(max, length, 0))
    if natural == I64 and dtype.kind == "i":
        return (counts * step + start).astype(dtype)
    # NumPy steps by the difference of the first two elements, in the result's dtype.
    first, second = (_array(end).astype(dtype) for end in (start, start + step))
    return counts.astype(dtype) * (second - first) + first


@computes(np.linspace)
def _linspace(
    start: Any, stop: Any, num: Any = 50, endpoint: bool = True, *, dtype: Any = None
) -> Any:
    start, stop, num = operands.operand(start), operands.operand(stop), operands.python_int(num)
    operands.require(num >= 0, "the number of samples must not be negative")
    natural = operands.result_type(map(operands.form, (start, stop, 0.0)))
    start, stop = (_array(end, natural) for end in (start, stop))
    counts = _count(num)[(..., *[None] * max(start.ndim, stop.ndim))]
    steps = invoke(max, num - 1 if endpoint else num, 1)
    found = counts.astype(natural) * ((stop - start) / steps) + start
    if endpoint:
        found = np.where(counts == steps, stop, found)
    if dtype is not None and np.dtype(dtype).kind in "iu":
        found = np.floor(found)
    return found.astype(natural if dtype is None else dtype)


@computes(np.logspace)
def _logspace(start: Any, stop: Any, num: Any = 50, endpoint: bool = True, base: Any = 10.0) -> Any:
    if operands.as_array(base).ndim:
        raise frames.refusal("np.logspace is supported with one number as the base")
    return np.power(base, _linspace(start, stop, num, endpoint))


def _diagonals(rows: Any, columns: Any) -> Any:
    """Which diagonal each element of a matrix is on."""
    for size in (rows, columns):
        operands.require(size >= 0, "a size cannot be negative")
    return _count(columns) - _count(rows)[:, None]


@implements(np.eye)
def _eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    return (_diagonals(N, N if M is None else M) == k).astype(dtype)


@implements(np.identity)
def _identity(n: Any, dtype: Any = float) -> Any:
    return _eye(n, dtype=dtype)


@implements(np.tri)
def _tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    return (_diagonals(N, N if M is None else M) <= k).astype(dtype)


def _triangle(m: Any, keeps: np.ufunc, k: Any) -> Any:
    m = operands.as_array(m)
    return np.where(keeps(_diagonals(*(m.shape * 2)[-2:]), k), m, m.dtype.type(0))


@implements(np.tril)
def _tril(m: Any, k: Any = 0) -> Any:
    return _triangle(m, np.less_equal, k)


@implements(np.triu)
def _triu(m: Any, k: Any = 0) -> Any:
    return _triangle(m, np.greater_equal, k)


@computes(np.diag)
def _diag(v: Any, k: int = 0) -> Any:
    v, k = operands.as_array(v), int(k)
    if v.ndim == 2:
        return np.diagonal(v, k)
    if v.ndim != 1:
        raise ValueError("np.diag takes a vector or a matrix")
    size = v.shape[0] + abs(k)
    row = np.pad(v, (max(k, 0), max(-k, 0)))
    return np.where(_diagonals(size, size) == k, row, v.dtype.type(0))


@implements(np.fill_diagonal)
def _fill_diagonal(a: Any, val: Any) -> None:
    a = operands.as_array(a)
    if a.ndim != 2 or operands.as_array(val).ndim:
        raise frames.refusal("np.fill_diagonal is supported for a matrix and one number")
    a[...] = np.where(_diagonals(*a.shape) == 0, _array(val, a.dtype), a)


@implements(np.meshgrid)
def _meshgrid(*xi: Any, indexing: str = "xy", sparse: bool = False) -> Any:
    if indexing not in ("xy", "ij"):
        raise ValueError("indexing is 'xy' or 'ij'")
    axes = list(range(len(xi)))
    axes[:2] = axes[:2][:: -1 if indexing == "xy" else 1]
    lines = [
        operands.as_array(x).reshape([-1 if n == axis else 1 for n in range(len(xi))])
        for x, axis in zip(xi, axes, strict=True)
    ]
    return tuple(grid.copy() for grid in (lines if sparse else np.broadcast_arrays(*lines)))
