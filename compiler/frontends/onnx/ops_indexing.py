"""Reads and writes through tensors of indices. Every index is checked."""

from collections.abc import Sequence

import numpy as np

from tensorc.dialects import composites, dims, ordering, scattering, types
from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.diagnostics import InvalidOp
from tensorc.dialects.dims import Dim, Shape
from tensorc.dialects.types import I64
from tensorc.frontends.onnx import arguments
from tensorc.frontends.onnx.calls import Call, converts


@converts("Gather")
def _gather(c: Call) -> Value:
    b, (x, index) = c.b, c.tensors()
    shape, axis = b.shape(x), c.axis(c["axis"], b.rank(x))
    known = c.known(1) if b.type(index).size == 1 else None
    if known is None and not b.producer(index, "tc.from_index"):
        return composites.take(b, x, [index], axis)
    # One constant or a loop's counter makes a view, which fuses and which loop analysis follows.
    position = b.dim(index) if known is None else int(known.item())
    position = composites.wrapped_position(b, position, shape[axis])
    picked = b.narrow(x, axis, position, 1)
    return b.reshape(picked, (*shape[:axis], *b.shape(index), *shape[axis + 1 :]))


def _along_axis(c: Call) -> tuple[list[Value], int]:
    """The indices of GatherElements or ScatterElements, and the first axis that they are for."""
    b, x, index = c.b, c.tensor(0), c.tensor(1)
    axis = c.axis(c["axis"], b.rank(x))
    if b.rank(index) != b.rank(x):
        raise InvalidOp(f"indices need the rank of the data, got {b.type(index)} and {b.type(x)}")
    others = [
        pair for n, pair in enumerate(zip(b.shape(index), b.shape(x), strict=True)) if n != axis
    ]
    for count, size in others:
        c.require_nonnegative(size - count, "indices have size {} where data has {}", count, size)
    is_whole = all(count == size for count, size in others)
    line = scattering.line_behind(b, index, axis) if is_whole else None
    checked = composites.checked_index(b, index if line is None else line, b.shape(x)[axis])
    return (composites.along_axis(b, checked, axis), 0) if line is None else ([checked], axis)


@converts("GatherElements")
def _gather_elements(c: Call) -> Value:
    return c.b.gather(c.tensor(0), *_along_axis(c))


def _coordinates(b: Builder, index: Value, sizes: Shape) -> list[Value]:
    """The tuples in the last axis of `index`, as one checked tensor for each of `sizes`."""
    count = b.shape(index)[-1] if b.rank(index) else None
    if not isinstance(count, int) or count > len(sizes):
        raise InvalidOp(
            f"indices need a last axis of fixed size, at most {len(sizes)}, got {b.type(index)}"
        )
    columns = (b.narrow(index, b.rank(index) - 1, n, 1) for n in range(count))
    return [
        composites.checked_index(b, b.reshape(column, b.shape(index)[:-1]), size)
        for column, size in zip(columns, sizes, strict=False)
    ]


@converts("GatherND")
def _gather_nd(c: Call) -> Value:
    b, (x, index), batch_rank = c.b, c.tensors(), c.get("batch_dims", 0)
    if not 0 <= batch_rank < min(b.rank(x), b.rank(index)):
        raise InvalidOp(f"batch_dims of {batch_rank} does not fit {b.type(x)} and {b.type(index)}")
    coordinates = _coordinates(b, index, b.shape(x)[batch_rank:])
    if not coordinates:
        raise InvalidOp(f"indices need a last axis of size 1 or more, got {b.type(index)}")
    for size, count in zip(b.shape(x)[:batch_rank], b.shape(index), strict=False):
        c.require_equal(size, count, "data has a batch size of {} where indices have {}")
    batch = [composites.positions(b, coordinates[0], axis) for axis in range(batch_rank)]
    return b.gather(x, [*batch, *coordinates])


def _updates(c: Call, position: int, shape: Shape) -> Value:
    """The input at `position`, which must have `shape`: scatters do not broadcast."""
    b, updates = c.b, c.tensor(position)
    if b.rank(updates) != len(shape):
        raise InvalidOp(f"updates need shape {types.format_shape(shape)}, got {b.type(updates)}")
    for size, wanted in zip(b.shape(updates), shape, strict=True):
        c.require_equal(size, wanted, "updates have a size of {} where {} is needed")
    return b.reshape(updates, shape)


def _scatter(c: Call, x: Value, updates: Value, indices: Sequence[Value], axis: int) -> Value:
    b, dtype = c.b, c.b.dtype(x)
    reduction = arguments.choice(c, "reduction", "none", "add", "mul", "max", "min", "mean")
    if reduction == "mean" and dtype == types.BOOL:
        raise InvalidOp("bools have no mean; cast them to a number")
    if reduction == "mean" and dtype.kind in "iu" and dtype.itemsize < 8:
        x, updates = b.cast(x, I64), b.cast(updates, I64)
    reduction = "assign" if reduction == "none" else reduction
    return b.cast(scattering.reduce_at(b, x, updates, indices, axis, reduction), dtype)


@converts("Scatter", "ScatterElements")
def _scatter_elements(c: Call) -> Value:
    return _scatter(c, c.tensor(0), _updates(c, 2, c.b.shape(c.tensor(1))), *_along_axis(c))


@converts("ScatterND")
def _scatter_nd(c: Call) -> Value:
    b, x, index = c.b, c.tensor(0), c.tensor(1)
    shape, picks = b.shape(x), b.shape(index)[:-1]
    coordinates = _coordinates(b, index, shape)
    updates = _updates(c, 2, (*picks, *shape[len(coordinates) :]))
    if not coordinates:
        # An empty tuple stands for the whole tensor.
        x, coordinates = b.reshape(x, (1, *shape)), [b.full(picks, 0, I64)]
    return b.reshape(_scatter(c, x, updates, coordinates, 0), shape)


def _per_batch(c: Call, position: int, name: str, batch: Dim) -> Value:
    vector = arguments.ranked(c, position, name, 1)
    c.require_equal(c.b.shape(vector)[0], batch, f"there are {{}} {name} for a batch of {{}}")
    return vector


@converts("TensorScatter")
def _tensor_scatter(c: Call) -> Value:
    b, cache = c.b, c.tensor(0)
    shape, axis = b.shape(cache), c.axis(c["axis"], b.rank(cache))
    is_circular = arguments.choice(c, "mode", "linear", "circular") == "circular"
    if axis == 0:
        raise InvalidOp("axis 0 is the batch; give the axis of the sequence")
    room, length = shape[axis], b.shape(arguments.ranked(c, 1, "update", len(shape)))[axis]
    c.require_nonnegative(room - length, "{} positions do not fit a cache of {}", length, room)
    update = _updates(c, 1, (*shape[:axis], length, *shape[axis + 1 :]))
    if not c.has(2):
        return b.update(cache, update, [0] * len(shape))
    starts = b.reshape(_per_batch(c, 2, "write_indices", shape[0]), (shape[0], *[1] * axis))
    if is_circular:
        limit = b.from_dim(room)
        places = b.apply(
            "rem", b.add(composites.floor_mod(b, starts, limit), b.iota(length)), limit
        )
    else:
        places = composites.checked_index(b, b.add(starts, b.iota(length)), room, wrap=False)
    places = b.broadcast(places, (*shape[:axis], length))
    return b.scatter(cache, update, composites.along_axis(b, places, axis), 0)


@converts("ReverseSequence")
def _reverse_sequence(c: Call) -> Value:
    b, x, batch_axis, time_axis = c.b, c.tensor(0), c["batch_axis"], c["time_axis"]
    if {batch_axis, time_axis} != {0, 1} or b.rank(x) < 2:
        raise InvalidOp(f"batch_axis and time_axis must be the first two axes of {b.type(x)}")
    batch, steps = b.shape(x)[batch_axis], b.shape(x)[time_axis]
    lengths = _per_batch(c, 1, "sequence_lens", batch)
    fits = b.apply("and", b.apply("le", 0, lengths), b.apply("le", lengths, b.from_dim(steps)))
    b.require(fits, "sequence_lens must be from 0 to {}", steps)
    lengths = b.reshape(lengths, (batch, 1)) if batch_axis == 0 else lengths
    times = b.iota(steps) if batch_axis == 0 else b.reshape(b.iota(steps), (steps, 1))
    sources = b.select(b.apply("lt", times, lengths), b.sub(b.sub(lengths, 1), times), times)
    return b.gather(x, composites.along_axis(b, sources, time_axis))


@converts("OneHot")
def _one_hot(c: Call) -> Value:
    b, index, values = c.b, c.b.cast(c.tensor(0), I64), arguments.ranked(c, 2, "values", 1)
    shape, axis = b.shape(index), c.axis(c["axis"], b.rank(index) + 1)
    c.require_equal(b.shape(values)[0], 2, "values has {} elements, not the {} for off and on")
    depth = _depth(c)
    c.require_nonnegative(depth, "depth cannot be {}", depth)
    index = b.select(b.apply("lt", index, 0), b.add(index, b.from_dim(depth)), index)
    classes = b.reshape(b.iota(depth), (depth, *[1] * (len(shape) - axis)))
    is_on = b.apply("eq", b.reshape(index, (*shape[:axis], 1, *shape[axis:])), classes)
    off, on = (b.reshape(b.narrow(values, 0, n, 1), ()) for n in (0, 1))
    return b.select(is_on, on, off)


def _depth(c: Call) -> Dim:
    if not types.is_float(c.input_dtype(1)):
        return arguments.one_size(c, 1, "depth")
    depth = c.constant(1)
    if depth.size != 1 or not abs(depth.item()) < types.MAX_ELEMENTS:
        raise InvalidOp(f"depth is one finite number, got {depth}")
    return int(depth.item())


@converts("NonZero")
def _non_zero(c: Call) -> Value:
    b, known, shape = c.b, c.known(0), c.shape(0)
    if known is not None:
        return c.array(np.argwhere(known).T.astype(I64, order="C"))
    flat = _true_positions(c, 0)
    row = b.reshape(flat, (1, *b.shape(flat)))
    rows = [
        b.apply("rem", b.div(row, b.from_dim(dims.product(shape[axis + 1 :]))), b.from_dim(size))
        for axis, size in enumerate(shape)
    ]
    return b.concat(rows, 0) if rows else b.narrow(row, 0, 0, 0)


def _true_positions(c: Call, position: int) -> Value:
    """The flat positions of an input's elements that are not zero. Run time counts them."""
    b, known = c.b, c.known(position)
    if known is not None:
        return c.array(np.flatnonzero(known).astype(I64))
    mask = b.cast(c.tensor(position), types.BOOL)
    count = b.dim(b.reduce("add", b.cast(mask, I64), range(b.rank(mask))))
    return ordering.true_positions(b, mask, dims.clamp(count, 0, b.type(mask).size))


@converts("Compress")
def _compress(c: Call) -> Value:
    b, x, kept = c.b, c.tensor(0), _true_positions(c, 1)
    x = b.reshape(x, [b.type(x).size]) if c.get("axis") is None else x
    return composites.take(b, x, [kept], c.axis(c.get("axis", 0), b.rank(x)))
