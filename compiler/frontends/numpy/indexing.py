"""`x[key]` and `x[key] = value`. Basic indexing gives a view; integer arrays give a copy."""

from __future__ import annotations

import functools
import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorc.dialects import composites, dims
from tensorc.dialects.builder import Value
from tensorc.dialects.dims import Dim, Shape
from tensorc.dialects.ops.movement import OUT_OF_RANGE
from tensorc.dialects.types import BOOL, DType
from tensorc.frontends import containers
from tensorc.frontends.numpy import dispatch, frames, operands, session
from tensorc.frontends.numpy.dispatch import implements
from tensorc.frontends.numpy.masking import Masked
from tensorc.frontends.numpy.obstacles import DATA_DEPENDENT
from tensorc.frontends.numpy.storage import Constant, Content, emitted, is_static, static
from tensorc.frontends.numpy.tracers import BINARY_OPERATORS, Array, Scalar, Tracer
from tensorc.frontends.numpy.views import Window


@dataclass
class Index:
    """An index, resolved: a view, and the integer arrays that pick from its axes."""

    view: Array
    picks: dict[int, Array]
    position: int = 0
    """Where the axes of the picks stand in the result."""
    is_element: bool = False


@dataclass
class _Mask:
    """A mask that only run time knows, with a new axis for each of the `after` that follow it."""

    aligned: Array
    after: int


def _item(item: Any) -> list[Any]:
    if item is None or item is Ellipsis or isinstance(item, slice):
        return [item]
    if not isinstance(item, Tracer | np.ndarray | bool | np.bool_) and hasattr(item, "__index__"):
        return [operator.index(item)]
    item = operands.index_argument(item)
    form = operands.form(item)
    if form.dtype.kind not in "iub":
        raise IndexError(f"an index is an integer, a slice or an array of integers, not {form}")
    if form.dtype == BOOL and operands.is_traced(item):
        item.python_value("indexing with a mask", f"it gives {DATA_DEPENDENT}")
    return [item]


def _mask_rank(item: Any) -> int | None:
    """None unless `item` is a mask."""
    if not isinstance(item, Tracer | np.ndarray | np.bool_ | bool | list | tuple):
        return None
    form = operands.form(operands.index_argument(item))
    return len(form.shape) if form.dtype == BOOL else None


def _with_mask_axes(array: Array, key: Any) -> tuple[Array, Any]:
    """`x[:, True]` as `x[:, None][:, [True]]`, so that every mask has an axis."""
    items = list(key) if isinstance(key, tuple) else [key]
    is_single = [not isinstance(x, list | tuple) and _mask_rank(x) == 0 for x in items]
    if not any(is_single):
        return array, key
    spread: list[Any] = []
    for n, item in enumerate(items):
        if is_single[n]:
            spread.append(None)
            items[n] = operands.as_array(item)[None]
        elif item is not None:
            spread += [item] if item is Ellipsis else [slice(None)] * (_mask_rank(item) or 1)
    return array[tuple(spread)], tuple(items) if isinstance(key, tuple) else items[0]


def _items(array: Array, key: Any) -> list[Any]:
    """One item for each axis, with None for a new one and Ellipsis where it stood."""
    given = [found for item in (key if isinstance(key, tuple) else [key]) for found in _item(item)]

    def width(item: Any) -> int:
        if isinstance(item, Array) and item.dtype == BOOL:
            return item.ndim
        return int(item is not None and item is not Ellipsis)

    missing = array.ndim - sum(map(width, given))
    if missing < 0 or sum(item is Ellipsis for item in given) > 1:
        raise IndexError(f"too many indices for {array.form}")
    items: list[Any] = []
    axis = 0
    for item in given:
        if item is Ellipsis:
            items += [Ellipsis, *[slice(None)] * missing]
            axis, missing = axis + missing, 0
        elif isinstance(item, Array) and item.dtype == BOOL:
            for size, wanted in zip(item.shape, array.shape[axis:], strict=False):
                operands.require(size == wanted, "a mask must have the shape of what it indexes")
            items += np.nonzero(item)
        else:
            items.append(item)
        axis += width(item)
    return items + [slice(None)] * missing


def _span(size: Dim, item: slice) -> tuple[Dim, Dim, int]:
    step = 1 if item.step is None else operator.index(item.step)
    if step == 0:
        raise ValueError("slice step cannot be zero")
    start, stop = (None if end is None else operands.dim(end) for end in (item.start, item.stop))
    first, count = composites.slice_span(size, start, stop, step)
    return (0, 0, 1) if count == 0 else (first, count, 1 if count == 1 else step)


def resolve(array: Array, key: Any) -> Index:
    b = session.builder()
    array, key = _with_mask_axes(array, key)
    items = _items(array, key)
    spans: list[tuple[Dim, Dim, int]] = []
    kept: list[int] = []
    shape: list[Dim] = []
    picks: dict[int, Array] = {}
    advanced: dict[int, int] = {}
    for place, item in enumerate(items):
        if item is None or item is Ellipsis:
            shape += [1] * (item is None)
            continue
        size = array.form.shape[len(spans)]
        if not isinstance(item, slice):
            advanced[place] = len(shape)
        if isinstance(item, Array):
            picks[len(shape)], item = item, slice(None)
        if isinstance(item, slice):
            kept.append(len(spans))
            spans.append(_span(size, item))
            shape.append(spans[-1][1])
        else:
            position = operands.dim(item)
            if is_static([position, size]) and not dims.is_within(position + size, 2 * size):
                raise IndexError(OUT_OF_RANGE.format(position, size))
            spans.append((composites.wrapped_position(b, position, size), 1, 1))
    starts, sizes = (tuple(span[n] for span in spans) for n in (0, 1))
    steps = tuple(abs(step) for _, _, step in spans)
    view = array.layout.window(Window(starts, sizes, steps, tuple(kept)))
    view = view.flipped([n for n, axis in enumerate(kept) if spans[axis][2] < 0])
    found = array.viewed(view.reshaped(tuple(shape)) or view)
    if not picks:
        return Index(found, picks, is_element=not shape and len(items) == array.ndim)
    is_adjacent = max(advanced) - min(advanced) + 1 == len(advanced)
    return Index(found, picks, min(advanced.values()) if is_adjacent else 0)


def _gathering_order(index: Index) -> list[int]:
    others = [axis for axis in range(index.view.ndim) if axis not in index.picks]
    return [*others[: index.position], *index.picks, *others[index.position :]]


@implements(operator.getitem, folds=False, keeps_order=False)
def _getitem(array: Any, key: Any) -> Any:
    array, key = _isolated(operands.as_array(array), key)
    if isinstance(key, Array) and array.ndim and key.ndim in (1, array.ndim):
        mask = _traced_mask(array, key)
        if mask is not None:
            return Masked(array.copy(), mask.aligned.copy(), array.ndim - key.ndim + 1)
    index = resolve(array, key)
    if index.is_element:
        content = index.view.content()
        return content.array[()] if isinstance(content, Constant) else Scalar(content)
    if not index.picks:
        return index.view
    if not any(map(operands.is_traced, containers.leaves((array, key)))):
        found = dispatch.fold(operator.getitem, (array, key), {})
        return operands.new_array(found.content()) if isinstance(found, Array) else found
    b = session.builder()
    source = b.transpose(index.view.emit(), _gathering_order(index))
    picks = [pick.emit() for pick in index.picks.values()]
    return operands.result(composites.take(b, source, picks, index.position))


def element(value: Any, dtype: DType) -> Value:
    """One number stored in an array. NumPy checks its own scalars against signed types only."""
    value = operands.operand(value)
    if isinstance(value, Scalar) and dtype.kind == "i":
        known = operands.bounds(value) if value.dtype.kind in "iu" else (0, 0)
        return operands.fitted(value.emit(), known, dtype)
    if isinstance(value, np.generic):
        return session.builder().constant(np.array([value], dtype)[0])
    return operands.tensor(value, dtype)


def assigned(value: Any, shape: Shape, dtype: DType, is_basic: bool = True) -> Content:
    """`value`, cast and broadcast as assignment does it."""
    b = session.builder()
    if isinstance(value, list | tuple):
        value = dispatch.invoke(np.array, value, dtype)
    value = operands.operand(value)
    if not operands.is_traced(value) and is_static(shape):
        known = value.known() if isinstance(value, Array) else value
        filled = np.empty(np.shape(known), dtype)
        filled[...] = known if is_basic or operands.is_python(known) else np.asarray(known)
        while filled.ndim > len(shape) and len(filled) == 1:
            filled = filled[0, ...]
        return Constant(np.broadcast_to(filled, static(shape)))
    found = element(value, dtype) if is_basic else operands.tensor(value, dtype)
    extra = max(b.rank(found) - len(shape), 0)
    return b.broadcast(b.reshape(found, b.shape(found)[extra:]), shape)


def _isolated(array: Array, key: Any) -> tuple[Array, Any]:
    """`x[mask, 0]` as `x[:, 0][mask]`, where only run time knows the mask."""
    array, key = _with_mask_axes(array, key)
    items = list(key) if isinstance(key, tuple) else [key]
    masks = [n for n, item in enumerate(items) if operands.is_traced(item) and _is_mask(item)]
    if len(masks) != 1 or not isinstance(key, tuple):
        return array, key
    [place], mask = masks, items[masks[0]]
    is_basic = [item is None or item is Ellipsis or isinstance(item, slice) for item in items]
    picks = [n for n in range(len(items)) if not is_basic[n]]
    others = (operands.form(operands.operand(items[n])) for n in picks if n != place)
    if any(form.shape for form in others):
        return array, key
    rest = [operands.python_int(x) if n in picks and n != place else x for n, x in enumerate(items)]
    view = array[(*rest[:place], *[slice(None)] * mask.ndim, *rest[place + 1 :])]
    before = sum(is_basic[:place])
    if any(item is Ellipsis for item in items[:place]):
        before = view.ndim - mask.ndim - sum(is_basic[place:])
    if picks[-1] - picks[0] >= len(picks):
        # An integer apart from the mask puts the selected axis first.
        view = np.moveaxis(view, list(range(before, before + mask.ndim)), list(range(mask.ndim)))
        before = 0
    return view, operands.at_axis(before, mask) if before else mask


def _traced_mask(array: Array, key: Any) -> _Mask | None:
    """For a key that is `_isolated`."""
    *before, mask = key if isinstance(key, tuple) and key else [key]
    if not (operands.is_traced(mask) and _is_mask(mask) and all(map(_is_everything, before))):
        return None
    mask = operands.as_array(mask)
    after = array.ndim - len(before) - mask.ndim
    if after < 0:
        raise IndexError(f"too many indices for {array.form}")
    for size, wanted in zip(mask.shape, array.shape[len(before) :], strict=False):
        operands.require(size == wanted, "a mask must have the shape of what it indexes")
    return _Mask(mask[(..., *[None] * after)], after)


def _is_mask(item: Tracer) -> bool:
    return item.form.dtype == BOOL


def _is_everything(item: Any) -> bool:
    return isinstance(item, slice) and all(end is None for end in containers.leaves(item))


def _through(mask: _Mask, value: Any, dtype: DType | None = None) -> Any:
    """`value`, in a shape that broadcasts against the array that `mask` indexes."""
    if isinstance(value, Masked):
        return value.under(mask.aligned)
    is_listed = isinstance(value, list | tuple)
    value = dispatch.invoke(np.array, value, dtype) if is_listed else operands.operand(value)
    axis = len(operands.form(value).shape) - mask.after - 1
    if axis < 0:
        return value
    picked, size = mask.aligned[(..., *[0] * mask.after)], value.shape[axis]
    if value.form.shape[axis] == 1:
        return value[(*[slice(None)] * axis, *[None] * (picked.ndim - 1), ...)]
    is_enough = (size == 1) | (size == picked.sum())
    operands.require(is_enough, "there must be one value, or one for each element of a selection")
    # Each selected element takes the value of its rank. The padding serves an empty selection.
    b, ranks = session.builder(), np.minimum(picked.cumsum(), size).reshape(picked.shape)
    low = [int(n == axis) for n in range(value.ndim)]
    return operands.new_array(
        b.gather(b.pad(value.emit(), low, [0] * len(low)), [ranks.emit()], axis)
    )


@implements(operator.setitem, folds=False)
def _setitem(array: Array, key: Any, value: Any) -> None:
    b = session.builder()
    array, key = _isolated(array, key)
    mask = _traced_mask(array, key)
    if mask is not None:
        value = _through(mask, value, array.dtype)
        shape = array.form.shape if operands.form(value).shape else ()
        fill = emitted(assigned(value, shape, array.dtype, is_basic=False))
        chosen = b.select(mask.aligned.emit(), fill, array.emit())
        array.write(b.broadcast(chosen, array.form.shape))
        return
    index = resolve(array, key)
    target = index.view
    if not index.picks:
        # `x[key] += y` has already written through the view that it now assigns to itself.
        is_itself = isinstance(value, Array) and value.storage is target.storage
        if not (is_itself and value.layout == target.layout):
            target.write(assigned(value, target.form.shape, target.dtype))
    elif not any(map(operands.is_traced, containers.leaves((array, key, value)))):
        dispatch.fold(operator.setitem, (array, key, value), {})
    else:
        target, picks, parts = scattered(index, value, index.view.dtype)
        target.write(b.scatter(target.emit(), parts, picks, index.position))


def scattered(index: Index, value: Any, dtype: DType) -> tuple[Array, list[Value], Value]:
    """The view, the checked indices and the parts, as `tc.scatter` takes them."""
    b, first = session.builder(), index.position
    target = index.view.viewed(index.view.layout.transposed(_gathering_order(index)))
    shape, end = target.form.shape, first + len(index.picks)
    pairs = zip(index.picks.values(), shape[first:end], strict=True)
    picks = b.broadcast_together([composites.checked_index(b, x.emit(), n) for x, n in pairs])
    picked = (*shape[:first], *b.shape(picks[0]), *shape[end:])
    return target, picks, emitted(assigned(value, picked, dtype, is_basic=False))


class Selection:
    """The left side of `x[mask] += values`, where only run time knows the mask."""

    def __init__(self, array: Array, mask: _Mask) -> None:
        self._array, self._mask = array, mask

    @staticmethod
    def of(array: Any, key: Any) -> Selection | None:
        if not isinstance(array, Array):
            return None
        with frames.here():
            array, key = _isolated(array, key)
            mask = _traced_mask(array, key)
        return None if mask is None else Selection(array, mask)

    def update(self, ufunc: np.ufunc, value: Any) -> Selection:
        changed = self._array.copy()
        ufunc(changed, _through(self._mask, value), out=changed)
        self._array[...] = np.where(self._mask.aligned, changed, self._array)
        return self


for _name, _function in BINARY_OPERATORS.items():
    setattr(Selection, f"__i{_name}__", functools.partialmethod(Selection.update, _function))
