"""Functions that rearrange, join and split arrays. They give views where NumPy does."""

import functools
import itertools
import operator
from typing import Any

import numpy as np

from tensorc.dialects import dims
from tensorc.dialects.builder import broadcast_shapes
from tensorc.dialects.dims import Shape
from tensorc.dialects.ops import OPS
from tensorc.dialects.records import Needs
from tensorc.dialects.types import TensorType
from tensorc.frontends.numpy import frames, operands, session
from tensorc.frontends.numpy.dispatch import computes, implements, invoke, viewing
from tensorc.frontends.numpy.obstacles import DATA_DEPENDENT
from tensorc.frontends.numpy.operands import as_array, at_axis, axes_argument, axis_argument
from tensorc.frontends.numpy.storage import is_static
from tensorc.frontends.numpy.tracers import Array, Scalar, integer
from tensorc.frontends.numpy.views import View


def _check(name: str, a: Array, **params: Any) -> None:
    """Check the op `name` now, since a view builds it only when it is read."""
    from_rule = Needs()
    OPS[name].infer(from_rule, TensorType(a.form.shape, a.dtype), **params)
    for condition in from_rule.conditions:
        session.builder().require_sizes(condition)


@implements(np.shape, folds=False)
def _shape(a: Any) -> Any:
    return as_array(a).shape


@implements(np.ndim, folds=False)
def _ndim(a: Any) -> Any:
    return as_array(a).ndim


@implements(np.size, folds=False)
def _size(a: Any, axis: Any = None) -> Any:
    return as_array(a).size if axis is None else as_array(a).shape[axis]


def _reshaped(a: Array, shape: Shape) -> Array:
    view = a.layout.reshaped(shape)
    is_trivial = [n for n in shape if n != 1] == [n for n in a.form.shape if n != 1]
    if view is not None and (a.storage.is_c_order or is_trivial or a.ndim < 2):
        return a.viewed(view)
    copy = operands.new_array(a.content(), is_c_order=True)
    found = copy.viewed(View.whole(a.form.shape).reshaped(shape) or copy.layout)
    if not (a.storage.is_c_order and is_static(a.layout.shape, a.layout.strides, shape)):
        copy.storage.is_c_order = False
        a.note_possible_view(found, "this reshape")
    return found


@viewing(np.reshape)
def _reshape(a: Any, shape: Any, *, copy: bool | None = None) -> Any:
    given, a = a, as_array(a).copy() if copy else as_array(a)
    sizes = list(operands.shape_argument(shape))
    unknown = [n for n, size in enumerate(sizes) if isinstance(size, int) and size < 0]
    if len(unknown) > 1:
        raise ValueError("can only specify one unknown dimension")
    for axis in unknown:
        others = dims.product(sizes[:axis] + sizes[axis + 1 :])
        if others == 0:
            raise ValueError(f"cannot reshape {a.form} with both 0 and -1 as sizes")
        sizes[axis] = dims.product(a.form.shape) // others
    _check("tc.reshape", a, shape=tuple(sizes))
    found = _reshaped(a, tuple(sizes))
    if copy is False and found.storage is not a.storage:
        raise ValueError(f"this reshape of {a.form} may need a copy")
    return _of_kind(given, found)


def _of_kind(given: Any, found: Array) -> Any:
    """A NumPy scalar's own methods give a scalar in place of an array of rank 0."""
    return found[()] if isinstance(given, Scalar | np.generic) and not found.ndim else found


@viewing(np.ndarray.reshape)
def _reshape_method(a: Any, *shape: Any, copy: bool | None = None) -> Any:
    return _reshape(a, shape[0] if len(shape) == 1 else shape, copy=copy)


@viewing(np.ravel)
def _ravel(a: Any) -> Any:
    return _reshape(invoke(np.ascontiguousarray, a), as_array(a).size)


@viewing(np.ndarray.flatten)
def _flatten(a: Any) -> Any:
    return _reshape(as_array(a).copy(), a.size)


@viewing(np.transpose)
def _transpose(a: Any, axes: Any = None) -> Any:
    given, a = a, as_array(a)
    order = range(a.ndim)[::-1] if axes is None else axes_argument(tuple(axes), a.ndim)
    if len(order) != a.ndim:
        raise ValueError("axes don't match array")
    return _of_kind(given, a.viewed(a.layout.transposed(order)))


@viewing(np.ndarray.transpose)
def _transpose_method(a: Any, *axes: Any) -> Any:
    is_packed = len(axes) == 1 and not isinstance(axes[0], int | np.integer)
    return _transpose(a, axes[0] if is_packed else axes or None)


@viewing(np.swapaxes)
def _swapaxes(a: Any, axis1: Any, axis2: Any) -> Any:
    order = list(range(as_array(a).ndim))
    first, second = (axis_argument(axis, len(order)) for axis in (axis1, axis2))
    order[first], order[second] = second, first
    return _transpose(a, order)


viewing(np.matrix_transpose, np.linalg.matrix_transpose)(lambda x: _swapaxes(x, -1, -2))


@viewing(np.moveaxis)
def _moveaxis(a: Any, source: Any, destination: Any) -> Any:
    rank = as_array(a).ndim
    moved = axes_argument(source, rank)
    order = [axis for axis in range(rank) if axis not in moved]
    for place, axis in sorted(zip(axes_argument(destination, rank), moved, strict=True)):
        order.insert(place, axis)
    return _transpose(a, order)


@viewing(np.squeeze)
def _squeeze(a: Any, axis: Any = None) -> Any:
    given, a = a, as_array(a)
    if axis is None:
        if not is_static(a.form.shape):
            raise frames.refusal("squeezing every axis of a dynamic shape needs axis=")
        axis = [n for n, size in enumerate(a.shape) if size == 1]
    axes = axes_argument(axis, a.ndim)
    for n in axes:
        operands.require(a.shape[n] == 1, "only an axis of size 1 can be squeezed")
    return _of_kind(given, a[(*(0 if n in axes else slice(None) for n in range(a.ndim)), ...)])


@viewing(np.expand_dims)
def _expand_dims(a: Any, axis: Any) -> Any:
    a = as_array(a)
    rank = a.ndim + (len(axis) if isinstance(axis, tuple | list) else 1)
    axes = axes_argument(axis, rank)
    return a[(*(None if n in axes else slice(None) for n in range(rank)), ...)]


def _at_least(rank: int, *arys: Any) -> Any:
    found = [invoke(np.array, a, copy=None, ndmin=rank) for a in arys]
    return found[0] if len(found) == 1 else tuple(found)


viewing(np.atleast_1d)(functools.partial(_at_least, 1))
viewing(np.atleast_2d)(functools.partial(_at_least, 2))


@viewing(np.broadcast_to)
def _broadcast_to(array: Any, shape: Any) -> Any:
    array, sizes = as_array(array), operands.shape_argument(shape)
    _check("tc.broadcast", array, shape=sizes)
    return array.viewed(array.layout.stretched(sizes))


@viewing(np.broadcast_arrays)
def _broadcast_arrays(*args: Any) -> Any:
    arrays = list(map(as_array, args))
    shape = broadcast_shapes(*(a.form.shape for a in arrays))
    sizes = tuple(map(integer, shape))
    return tuple(a if a.form.shape == shape else _broadcast_to(a, sizes) for a in arrays)


@viewing(np.flip)
def _flip(m: Any, axis: Any = None) -> Any:
    m = as_array(m)
    return m.viewed(m.layout.flipped(sorted(axes_argument(axis, m.ndim)))) if m.ndim else m[()]


viewing(np.flipud)(lambda m: _flip(m, 0))
viewing(np.fliplr)(lambda m: _flip(m, 1))
computes(np.real)(lambda val: val)
implements(np.imag)(lambda val: np.zeros_like(val))


@viewing(np.diagonal)
def _diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    a = as_array(a)
    moved = _moveaxis(a, (axis1, axis2), (-2, -1))
    rows, columns = moved.shape[-2:]
    row, column = invoke(max, -offset, 0), invoke(max, offset, 0)
    steps = invoke(np.arange, invoke(min, rows - row, columns - column))
    found = moved[..., steps + row, steps + column]
    a.note_possible_view(found, "np.diagonal")
    return found.viewed(found.layout.read_only())


@viewing(np.lib.stride_tricks.sliding_window_view)
def _sliding_window_view(x: Any, window_shape: Any, axis: Any = None) -> Any:
    x = as_array(x)
    found, sizes = x, operands.shape_argument(window_shape)
    for n, size in zip(axes_argument(axis, x.ndim), map(integer, sizes), strict=True):
        operands.require((size >= 0) & (size <= x.shape[n]), "the window does not fit the array")
        places = invoke(np.arange, x.shape[n] - size + 1)[:, None] + invoke(np.arange, size)
        found = _moveaxis(found[at_axis(n, places)], n + 1, -1)
    x.note_possible_view(found, "sliding_window_view")
    return found.viewed(found.layout.read_only())


@viewing(np.array_split)
def _array_split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> Any:
    ary = as_array(ary)
    axis = axis_argument(axis, ary.ndim)
    if as_array(indices_or_sections).ndim:
        cuts = [None, *indices_or_sections, None]
    else:
        count = operator.index(indices_or_sections)
        if count <= 0:
            raise ValueError("the number of sections must be above 0")
        each, extra = divmod(ary.shape[axis], count)
        cuts = [each * n + invoke(min, n, extra) for n in range(count + 1)]
    return [ary[at_axis(axis, slice(*ends))] for ends in itertools.pairwise(cuts)]


@viewing(np.split)
def _split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> Any:
    if as_array(indices_or_sections).ndim:
        return _array_split(ary, indices_or_sections, axis)
    size, count = as_array(ary).shape[axis], operator.index(indices_or_sections)
    operands.require(size % count == 0, "the split does not give equal parts")
    return _array_split(ary, [size // count * n for n in range(1, count)] or 1, axis)


viewing(np.vsplit)(lambda ary, indices_or_sections: _split(ary, indices_or_sections, 0))
viewing(np.hsplit)(
    lambda ary, indices_or_sections: _split(ary, indices_or_sections, int(ary.ndim > 1))
)


@implements(np.concatenate)
def _concatenate(arrays: Any, axis: Any = 0, *, dtype: Any = None) -> Any:
    given = list(map(operands.operand, arrays))
    if not given:
        raise ValueError("need at least one array to concatenate")
    natural = operands.result_type(map(operands.form, given))
    parts = [invoke(np.array, x, natural) if operands.is_python(x) else as_array(x) for x in given]
    if axis is None:
        parts, axis = [part.ravel() for part in parts], 0
    dtype = natural if dtype is None else np.dtype(dtype)
    for part in parts:
        if not np.can_cast(part.dtype, dtype, "same_kind"):
            raise TypeError(f"cannot cast {part.dtype} to {dtype} by the rule 'same_kind'")
    tensors = [operands.tensor(part, dtype) for part in parts]
    return operands.new_array(session.builder().concat(tensors, axis_argument(axis, parts[0].ndim)))


@implements(np.stack)
def _stack(arrays: Any, axis: Any = 0, *, dtype: Any = None) -> Any:
    return _concatenate([_expand_dims(a, axis) for a in arrays], axis, dtype=dtype)


@implements(np.vstack)
def _vstack(tup: Any, *, dtype: Any = None) -> Any:
    return _concatenate([_at_least(2, a) for a in tup], 0, dtype=dtype)


@implements(np.hstack)
def _hstack(tup: Any, *, dtype: Any = None) -> Any:
    parts = [_at_least(1, a) for a in tup]
    return _concatenate(parts, int(parts[0].ndim > 1), dtype=dtype)


@implements(np.column_stack)
def _column_stack(tup: Any) -> Any:
    return _concatenate([a if a.ndim > 1 else _at_least(2, a).T for a in map(as_array, tup)], 1)


@implements(np.append)
def _append(arr: Any, values: Any, axis: Any = None) -> Any:
    return _concatenate([as_array(arr), as_array(values)], axis)


@implements(np.tile)
def _tile(A: Any, reps: Any) -> Any:
    counts = [*map(integer, operands.shape_argument(reps))]
    a = _at_least(len(counts), A)
    counts = [1] * (a.ndim - len(counts)) + counts
    pairs = list(zip(counts, a.shape, strict=True))
    spread = _broadcast_to(a[(*[None, slice(None)] * a.ndim, ...)], [*itertools.chain(*pairs)])
    return _merged(spread, [operands.dim(count) * operands.dim(size) for count, size in pairs])


def _merged(a: Array, shape: Any) -> Array:
    return operands.new_array(session.builder().reshape(a.emit(), shape))


@implements(np.repeat)
def _repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    a = _ravel(a) if axis is None else as_array(a)
    axis = axis_argument(axis or 0, a.ndim)
    if as_array(repeats).ndim:
        counts = as_array(repeats).python_value(
            "repeating by an array", f"it gives {DATA_DEPENDENT}"
        )
        return a[at_axis(axis, np.repeat(np.arange(a.shape[axis]), counts))]
    before, size, after = a.shape[:axis], a.form.shape[axis], a.form.shape[axis + 1 :]
    spread = _broadcast_to(
        _expand_dims(a, axis + 1), (*before, a.shape[axis], repeats, *a.shape[axis + 1 :])
    )
    return _merged(spread, (*a.form.shape[:axis], size * operands.dim(repeats), *after))


@implements(np.roll)
def _roll(a: Any, shift: Any, axis: Any = None) -> Any:
    a = as_array(a)
    if axis is None:
        return _merged(_roll(_ravel(a), shift, 0), a.form.shape)
    shifts, axes = ([*x] if as_array(x).ndim else [x] for x in (shift, axis))
    count = max(len(shifts), len(axes))
    shifts, axes = (x * count if len(x) == 1 else x for x in (shifts, axes))
    b, value = session.builder(), a.emit()
    for amount, n in zip(shifts, axes, strict=True):
        n = axis_argument(n, a.ndim)
        size = a.form.shape[n]
        moved = operands.dim(operands.python_int(amount) % invoke(max, a.shape[n], 1))
        parts = [b.narrow(value, n, size - moved, moved), b.narrow(value, n, 0, size - moved)]
        value = b.reshape(b.concat(parts, n), a.form.shape)
    return operands.new_array(value)


@implements(np.diff)
def _diff(a: Any, n: int = 1, axis: Any = -1, prepend: Any = None, append: Any = None) -> Any:
    a = as_array(a)
    if n < 0:
        raise ValueError("the order of np.diff must not be negative")
    axis = axis_argument(axis, a.ndim)
    parts = [as_array(part) for part in (prepend, a, append) if part is not None]
    if n and len(parts) > 1:
        edge = (*a.shape[:axis], 1, *a.shape[axis + 1 :])
        a = _concatenate([part if part.ndim else _broadcast_to(part, edge) for part in parts], axis)
    for _ in range(n):
        later, earlier = a[at_axis(axis, slice(1, None))], a[at_axis(axis, slice(-1))]
        a = later != earlier if a.dtype == bool else later - earlier
    return a
