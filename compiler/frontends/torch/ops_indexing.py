"""Indexing by tensors, and by position."""

from collections.abc import Sequence

from tensorc.dialects import composites, dims
from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.composites import flat, with_an_axis
from tensorc.dialects.diagnostics import InvalidOp
from tensorc.dialects.dims import Dim
from tensorc.frontends.torch.calls import Call, converts


@converts("embedding")
def _embedding(c: Call, weight: Value, indices: Value, padding_idx: int) -> Value:
    return composites.take(c.b, weight, [indices], wrap=False)


@converts("index_select")
def _index_select(c: Call, x: Value, dim: int, index: Value) -> Value:
    b = c.b
    index = flat(b, index)
    picked = composites.take(b, with_an_axis(b, x), [index], c.axis(x, dim), False)
    return picked if b.rank(x) else b.reshape(picked, ())


@converts("index", "_unsafe_index")
def _index(c: Call, x: Value, indices: Sequence[Value | None]) -> Value:
    b = c.b
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    first = min(given)
    if max(given) - first >= len(given):
        # As in NumPy, indexed axes that are not neighbours move to the front.
        x, first = b.transpose(x, sorted(range(b.rank(x)), key=lambda n: n not in given)), 0
    return composites.take(b, x, list(given.values()), first)


@converts("take")
def _take(c: Call, x: Value, index: Value) -> Value:
    return composites.take(c.b, flat(c.b, x), [index])


@converts("gather")
def _gather(c: Call, x: Value, dim: int, index: Value) -> Value:
    b, axis = c.b, c.axis(x, dim)
    shape = b.shape(index)
    if 0 in shape:
        return b.full(shape, 0, c.dtype)
    x, index = (with_an_axis(b, value) for value in (x, index))
    for other, (count, size) in enumerate(zip(b.shape(index), b.shape(x), strict=True)):
        if other != axis:
            message = "gather's index has size {} where the tensor has {}"
            b.require_nonnegative(size - count, message, count, size)
    index = composites.checked_index(b, index, b.shape(x)[axis], wrap=False)
    return b.reshape(composites.take_along(b, x, index, axis), shape)


def _column_minus_row(b: Builder, x: Value) -> Value:
    rank = b.rank(x)
    return b.sub(composites.positions(b, x, rank - 1), composites.positions(b, x, rank - 2))


@converts("tril")
def _tril(c: Call, x: Value, diagonal: Dim) -> Value:
    b = c.b
    return b.select(b.apply("le", _column_minus_row(b, x), b.from_dim(diagonal)), x, 0)


@converts("triu")
def _triu(c: Call, x: Value, diagonal: Dim) -> Value:
    b = c.b
    return b.select(b.apply("le", b.from_dim(diagonal), _column_minus_row(b, x)), x, 0)


def _matrix_last(c: Call, x: Value, dim1: int, dim2: int) -> list[int]:
    pair = [c.axis(x, dim1), c.axis(x, dim2)]
    return [*(axis for axis in range(c.b.rank(x)) if axis not in pair), *pair]


@converts("diagonal", "diagonal_copy")
def _diagonal(c: Call, x: Value, offset: int, dim1: int, dim2: int) -> Value:
    b = c.b
    x = b.transpose(x, _matrix_last(c, x, dim1, dim2))
    rows, columns = b.shape(x)[-2:]
    row, column = max(-offset, 0), max(offset, 0)
    steps = b.iota(dims.maximum(dims.minimum(rows - row, columns - column), 0))
    return b.gather(x, [b.add(steps, row), b.add(steps, column)], b.rank(x) - 2)


@converts("diagonal_scatter")
def _diagonal_scatter(c: Call, x: Value, src: Value, offset: int, dim1: int, dim2: int) -> Value:
    b, order = c.b, _matrix_last(c, x, dim1, dim2)
    if b.shape(src)[-1] == 0:
        return x
    x = b.transpose(x, order)
    along = composites.positions(b, x, b.rank(x) - (2 if offset >= 0 else 1))
    along = b.broadcast(along, b.shape(x)[-2:])
    spread = b.gather(c.tensor(src), [along], b.rank(src) - 1)
    result = b.select(b.apply("eq", _column_minus_row(b, x), offset), spread, x)
    return b.transpose(result, map(order.index, range(len(order))))


@converts("unfold", "unfold_copy")
def _unfold(c: Call, x: Value, dimension: int, size: int, step: int) -> Value:
    b, axis = c.b, c.axis(x, dimension)
    if not b.rank(x):
        return b.broadcast(x, [size])
    length = b.shape(x)[axis]
    b.require_nonnegative(length - size, "a window of {} does not fit a size of {}", size, length)
    count = (length - size) // step + 1
    index = b.add(b.mul(b.reshape(b.iota(count), (count, 1)), step), b.iota(size))
    windows = b.gather(x, [index], axis)
    return b.transpose(windows, sorted(range(b.rank(windows)), key=lambda n: n == axis + 1))


@converts("one_hot")
def _one_hot(c: Call, x: Value, num_classes: Dim) -> Value:
    b = c.b
    if num_classes == -1:
        raise InvalidOp("the size of one_hot's result would depend on the data; give num_classes")
    classes = composites.checked_index(b, x, num_classes, wrap=False)
    return b.apply("eq", b.reshape(classes, (*b.shape(x), 1)), b.iota(num_classes))
