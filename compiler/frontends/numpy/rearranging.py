"""Functions that pick, place or rearrange elements, written over indexing and the basic shapes."""

import functools
import math
import operator
from typing import Any

import numpy as np

from tensorc.dialects.builder import broadcast_shapes
from tensorc.dialects.types import BOOL, I64
from tensorc.frontends.numpy import frames, operands
from tensorc.frontends.numpy.dispatch import computes, implements, invoke, viewing
from tensorc.frontends.numpy.operands import as_array, at_axis, axes_argument, axis_argument
from tensorc.frontends.numpy.tracers import Array, integer


def _unstack(x: Any, *, axis: Any = 0) -> Any:
    x = as_array(x)
    axis = axis_argument(axis, x.ndim)
    if not isinstance(x.shape[axis], int):
        x.shape[axis].python_value("np.unstack", "index the axis in a loop instead")
    return tuple(x[at_axis(axis, n)] for n in range(x.shape[axis]))


if hasattr(np, "unstack"):  # From NumPy 2.1.
    viewing(np.unstack)(_unstack)


@viewing(np.rot90)
def _rot90(m: Any, k: Any = 1, axes: Any = (0, 1)) -> Any:
    m, turns = as_array(m), operator.index(k) % 4
    first, second = axes_argument(tuple(axes), m.ndim)
    flipped = np.flip(m, ((), (second,), (first, second), (first,))[turns])
    return np.swapaxes(flipped, first, second) if turns % 2 else flipped


@viewing(np.atleast_3d)
def _atleast_3d(*arys: Any) -> Any:
    found = [np.atleast_2d(as_array(a)) for a in arys]
    found = [a[..., None] if a.ndim == 2 else a for a in found]
    return found[0] if len(found) == 1 else tuple(found)


@computes(np.dstack)
def _dstack(tup: Any) -> Any:
    return np.concatenate([_atleast_3d(a) for a in tup], 2)


viewing(np.dsplit)(lambda ary, indices_or_sections: invoke(np.split, ary, indices_or_sections, 2))


@implements(np.broadcast_shapes)
def _broadcast_shapes(*args: Any) -> Any:
    shapes = list(map(operands.shape_argument, args))
    found = tuple(map(integer, broadcast_shapes(*shapes)))
    for shape in shapes:
        for size, wanted in zip(map(integer, reversed(shape)), reversed(found), strict=False):
            operands.require((size == wanted) | (size == 1), "the shapes do not broadcast")
    return found


def _shifted(direction: int, x: Any, axes: Any = None) -> Any:
    x = as_array(x)
    axes = axes_argument(axes, x.ndim)
    return np.roll(x, [direction * (x.shape[n] // 2) for n in axes], axes)


computes(np.fft.fftshift)(functools.partial(_shifted, 1))
computes(np.fft.ifftshift)(functools.partial(_shifted, -1))


@implements(np.fft.fftfreq)
def _fftfreq(n: Any, d: Any = 1.0) -> Any:
    return ((invoke(np.arange, n) + n // 2) % n - n // 2) * (1.0 / (n * d))


@implements(np.fft.rfftfreq)
def _rfftfreq(n: Any, d: Any = 1.0) -> Any:
    return invoke(np.arange, n // 2 + 1) * (1.0 / (n * d))


def _position(obj: Any, size: Any, end: Any) -> Any:
    """`obj` counted from 0, for an axis of `size` where positions before `end` are allowed."""
    position = operands.python_int(obj)
    operands.require((-size <= position) & (position < end), "the position is out of range")
    return position + size * (position < 0)


@computes(np.delete)
def _delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    arr = as_array(arr).ravel() if axis is None else as_array(arr)
    axis = axis_argument(axis or 0, arr.ndim)
    size, obj = arr.shape[axis], obj if isinstance(obj, slice) else operands.index_argument(obj)
    if isinstance(obj, slice) or as_array(obj).ndim:
        gone = obj if isinstance(obj, slice) else as_array(obj).python_value("np.delete of several")
        return arr[at_axis(axis, np.delete(np.arange(operator.index(size)), gone))]
    position, kept = _position(obj, size, size), invoke(np.arange, size - 1)
    return arr[at_axis(axis, kept + (kept >= position))]


@computes(np.insert)
def _insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    arr = as_array(arr).ravel() if axis is None else as_array(arr)
    axis = axis_argument(axis or 0, arr.ndim)
    if isinstance(obj, slice) or as_array(obj).ndim:
        raise frames.refusal("np.insert is supported at one position; use np.concatenate")
    position = _position(obj, arr.shape[axis], arr.shape[axis] + 1)
    new = np.moveaxis(invoke(np.array, values, arr.dtype, ndmin=arr.ndim), 0, axis)
    new = np.broadcast_to(new, (*arr.shape[:axis], new.shape[axis], *arr.shape[axis + 1 :]))
    parts = arr[at_axis(axis, slice(position))], new, arr[at_axis(axis, slice(position, None))]
    return np.concatenate(parts, axis)


def _cycled(values: Array, positions: Any) -> Any:
    operands.require(values.size > 0, "there are no values to repeat")
    return values.ravel()[as_array(positions % values.size)]


@computes(np.resize)
def _resize(a: Any, new_shape: Any) -> Any:
    shape = [*map(integer, operands.shape_argument(new_shape))]
    return _cycled(as_array(a), invoke(np.arange, math.prod(shape)).reshape(shape))


@implements(np.putmask, folds=False)
def _putmask(a: Any, mask: Any, values: Any) -> None:
    a = as_array(a)
    a[...] = np.where(as_array(mask).reshape(a.shape), _resize(_like(values, a), a.shape), a)


def _like(values: Any, a: Array) -> Any:
    if isinstance(values, Array | np.ndarray) and not np.can_cast(values.dtype, a.dtype):
        raise TypeError(f"cannot cast {values.dtype} to {a.dtype} by the rule 'safe'")
    return invoke(np.array, values, a.dtype)


@implements(np.place, folds=False)
def _place(arr: Any, mask: Any, vals: Any) -> None:
    arr = as_array(arr)
    mask = as_array(mask).astype(BOOL).reshape(arr.shape)
    arr[...] = np.where(mask, _cycled(_like(vals, arr), mask.cumsum().reshape(arr.shape) - 1), arr)


@implements(np.put, np.ndarray.put, folds=False)
def _put(a: Any, ind: Any, v: Any) -> None:
    a, ind = as_array(a), as_array(ind).ravel()
    flat = a.flatten()
    flat[ind] = _resize(invoke(np.array, v, a.dtype), ind.shape)
    a[...] = flat.reshape(a.shape)


@computes(np.choose, np.ndarray.choose)
def _choose(a: Any, choices: Any) -> Any:
    a, choices = as_array(a), list(map(operands.operand, choices))
    if not np.can_cast(a.dtype, I64):
        raise TypeError(f"np.choose takes integers, not {a.dtype}")
    operands.require(np.all((a >= 0) & (a < len(choices))), "a choice is out of range")
    return invoke(np.select, [a == n for n in range(len(choices))], choices, choices[0])[()]


@computes(np.unravel_index)
def _unravel_index(indices: Any, shape: Any) -> Any:
    rest, sizes = invoke(np.asarray, indices), [*map(integer, operands.shape_argument(shape))]
    if rest.dtype.kind not in "iu":
        raise TypeError(f"np.unravel_index takes integers, not {rest.dtype}")
    operands.require(np.all((rest >= 0) & (rest < math.prod(sizes))), "an index is out of range")
    flat = rest.astype(I64)
    return tuple(flat // math.prod(sizes[n + 1 :]) % size for n, size in enumerate(sizes))


@computes(np.ravel_multi_index)
def _ravel_multi_index(multi_index: Any, dims: Any) -> Any:
    total: Any = 0
    sizes = map(integer, operands.shape_argument(dims))
    for given, size in zip(multi_index, sizes, strict=True):
        index = invoke(np.asarray, given)
        if index.dtype.kind not in "iu":
            raise TypeError(f"np.ravel_multi_index takes integers, not {index.dtype}")
        operands.require(np.all((index >= 0) & (index < size)), "an index is out of range")
        total = total * size + index.astype(I64)
    return total


computes(np.diagflat)(lambda v, k=0: invoke(np.diag, as_array(v).ravel(), k))
