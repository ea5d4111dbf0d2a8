"""Ops that rearrange elements, or read a shape."""

import itertools

import numpy as np

from tensorc.dialects import composites, dims, types
from tensorc.dialects.builder import Builder, Value, broadcast_shapes
from tensorc.dialects.diagnostics import InvalidOp
from tensorc.dialects.dims import Dim
from tensorc.dialects.shapes import may_be_huge
from tensorc.dialects.types import I64
from tensorc.frontends.onnx.calls import Call, converts
from tensorc.frontends.onnx.tensors import Item, Stored


@converts("Identity")
def _identity(c: Call) -> list[Item]:
    return [c.inputs[0]]


@converts("Shape")
def _shape(c: Call) -> Item:
    sizes = c.shape(0)[c.get("start", 0) : c.get("end")]
    if all(isinstance(size, int) for size in sizes):
        return Stored(np.array(sizes, I64))
    return c.b.concat([c.b.reshape(c.b.from_dim(size), [1]) for size in sizes], 0)


@converts("Size")
def _size(c: Call) -> Value:
    return c.b.from_dim(dims.product(c.shape(0)))


@converts("Reshape")
def _reshape(c: Call) -> Value:
    b, x, sizes = c.b, c.tensor(0), c.sizes(1)
    old = b.shape(x)
    if not c.get("allowzero", 0):
        sizes = [_without_zero(b, size, axis, old) for axis, size in enumerate(sizes)]
    if sizes.count(-1) > 1:
        raise InvalidOp(f"only one size can be -1, got {types.format_shape(tuple(sizes))}")
    total = dims.product(old)
    if any(not isinstance(size, int) and not dims.is_nonnegative(size) for size in sizes):
        return b.reshape(x, _inferred_at_run_time(b, sizes, total))
    if -1 in sizes:
        rest = dims.product(size for size in sizes if size != -1)
        if rest == 0:
            raise InvalidOp("a size of -1 cannot be inferred beside a size of 0")
        sizes[sizes.index(-1)] = total // rest
    return b.reshape(x, sizes)


def _without_zero(b: Builder, size: Dim, axis: int, old: dims.Shape) -> Dim:
    """A size of 0 asks for the input's size on that axis."""
    if axis >= len(old):
        if size == 0:
            raise InvalidOp(f"a size of 0 copies axis {axis}, but the input has rank {len(old)}")
        return size
    if isinstance(size, int) or size == old[axis]:
        return old[axis] if size == 0 else size
    if may_be_huge([size]):
        given = b.from_dim(size)
        return b.dim(b.select(b.apply("eq", given, 0), b.from_dim(old[axis]), given))
    # A size that comes from other sizes keeps its symbol, or nothing later could be proved of it.
    message = "Reshape would replace an empty axis by one of size {}; set its attribute allowzero"
    b.require_nonnegative(
        dims.maximum(dims.maximum(size, -size) - 1, -old[axis]), message, old[axis]
    )
    return size


def _inferred_at_run_time(b: Builder, sizes: list[Dim], total: Dim) -> list[Dim]:
    """For sizes of which any may turn out to be the -1."""
    given = [b.from_dim(size) for size in sizes]
    rest, marks = b.from_dim(1), b.from_dim(0)
    for size in given:
        is_mark = b.apply("eq", size, -1)
        rest, marks = b.mul(rest, b.select(is_mark, 1, size)), b.add(marks, b.cast(is_mark, I64))
    b.require(b.apply("le", marks, 1), "only one size of a Reshape can be -1")
    inferred = b.div(b.from_dim(total), rest)
    return [
        size if dims.is_nonnegative(size) else b.dim(b.select(b.apply("eq", x, -1), inferred, x))
        for size, x in zip(sizes, given, strict=True)
    ]


@converts("Flatten")
def _flatten(c: Call) -> Value:
    shape = c.shape(0)
    axis = len(shape) if c["axis"] == len(shape) else c.axis(c["axis"], len(shape))
    return c.b.reshape(c.tensor(0), [dims.product(shape[:axis]), dims.product(shape[axis:])])


def _listed_axes(c: Call) -> list[int] | None:
    axes: list[int] | None = c.ints(1) if c.has(1) else c.get("axes")
    return axes


@converts("Squeeze")
def _squeeze(c: Call) -> Value:
    b, shape, listed = c.b, c.shape(0), _listed_axes(c)
    if listed is None:
        axes = [axis for axis, size in enumerate(shape) if size == 1]
        for size in shape:
            if not isinstance(size, int):
                message = "a Squeeze without axes met a dynamic size of 1; give it its axes"
                b.require_nonnegative(dims.maximum(size - 2, -size), message)
    else:
        axes = c.axes(listed, len(shape))
    for axis in axes:
        c.require_equal(shape[axis], 1, "Squeeze needs a size of 1, got {}")
    return b.reshape(c.tensor(0), [size for axis, size in enumerate(shape) if axis not in axes])


@converts("Unsqueeze")
def _unsqueeze(c: Call) -> Value:
    shape, listed = list(c.shape(0)), _listed_axes(c) or []
    for axis in sorted(c.axes(listed, len(shape) + len(listed))):
        shape.insert(axis, 1)
    return c.b.reshape(c.tensor(0), shape)


@converts("Transpose")
def _transpose(c: Call) -> Value:
    return c.b.transpose(c.tensor(0), c.get("perm", range(len(c.shape(0)))[::-1]))


@converts("Expand")
def _expand(c: Call) -> Value:
    b, sizes = c.b, tuple(c.sizes(1))
    shape = broadcast_shapes(c.shape(0), sizes)
    for size, target in zip(sizes[::-1], shape[::-1], strict=False):
        if size not in (1, target):
            fits = (b.apply("eq", b.from_dim(size), b.from_dim(n)) for n in (1, target))
            b.require(b.apply("or", *fits), "cannot broadcast a size of {} to {}", size, target)
    return b.broadcast(c.tensor(0), shape)


@converts("Tile")
def _tile(c: Call) -> Value:
    b, x, repeats = c.b, c.tensor(0), c.sizes(1)
    if len(repeats) != b.rank(x):
        raise InvalidOp(f"{b.type(x)} needs {b.rank(x)} repeats, got {len(repeats)}")
    for axis, count in enumerate(repeats):
        shape = b.shape(x)
        before, size, after = shape[:axis], shape[axis], shape[axis + 1 :]
        if count != 1:
            x = b.broadcast(
                b.reshape(x, (*before, 1, size, *after)), (*before, count, size, *after)
            )
            x = b.reshape(x, (*before, count * size, *after))
    return x


@converts("Concat")
def _concat(c: Call) -> Value:
    return c.b.concat(c.tensors(), c.axis(c["axis"], len(c.shape(0))))


@converts("Split")
def _split(c: Call) -> list[Value]:
    axis, count = c.axis(c["axis"], len(c.shape(0))), c.output_count
    size = c.shape(0)[axis]
    lengths = c.sizes(1) if c.has(1) else c.get("split")
    if not lengths and c.get("num_outputs") is None:
        lengths = [size // count] * count
    elif not lengths:
        if c["num_outputs"] != count:
            raise InvalidOp(f"num_outputs is {c['num_outputs']}, but there are {count} outputs")
        most = dims.ceil_divide(size, count)
        ends = [*(dims.minimum(most * n, size) for n in range(count)), size]
        lengths = [end - start for start, end in itertools.pairwise(ends)]
    if len(lengths) != count:
        raise InvalidOp(f"{count} outputs need as many lengths, got {len(lengths)}")
    return split(c, c.tensor(0), axis, lengths)


def split(c: Call, x: Value, axis: int, lengths: list[Dim]) -> list[Value]:
    starts = list(itertools.accumulate(lengths, initial=0))
    c.require_equal(starts[-1], c.b.shape(x)[axis], "parts of {} in all cannot split a size of {}")
    return [c.b.narrow(x, axis, *span) for span in zip(starts, lengths, strict=False)]


@converts("Slice")
def _slice(c: Call) -> Value:
    b, x, starts, ends = c.b, c.tensor(0), c.sizes(1), c.sizes(2)
    axes = c.axes(c.ints(3) if c.has(3) else range(len(starts)), b.rank(x))
    steps = c.ints(4) if c.has(4) else [1] * len(starts)
    if not len(starts) == len(ends) == len(axes) == len(steps):
        raise InvalidOp("starts, ends, axes and steps must have one length")
    if 0 in steps:
        raise InvalidOp(f"a step cannot be 0, got {steps}")
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        size = b.shape(x)[axis]
        step = max(-types.MAX_ELEMENTS, min(step, types.MAX_ELEMENTS))
        start = start if step > 0 else _backward_start(start, size)
        first, count = composites.slice_span(size, start, end, step)
        x = b.narrow(
            x, axis, 0 if count == 0 else first, count, 1 if count in (0, 1) else abs(step)
        )
        x = b.flip(x, [axis] if step < 0 else [])
    return x


def _backward_start(start: Dim, size: Dim) -> Dim:
    """Unlike Python, ONNX goes backwards from the first element if it starts before that."""
    if isinstance(start, int) and abs(start) >= types.MAX_ELEMENTS:
        return -1 if start > 0 else 0
    return start if start == -1 else dims.maximum(start, -size)


@converts("DepthToSpace")
def _depth_to_space(c: Call) -> Value:
    b, (side, (batch, depth, height, width)) = c.b, _blocks(c)
    channels = depth // (side * side)
    if _is_channels_first(c):
        x = b.reshape(c.tensor(0), (batch, channels, side, side, height, width))
        x = b.transpose(x, (0, 1, 4, 2, 5, 3))
    else:
        x = b.reshape(c.tensor(0), (batch, side, side, channels, height, width))
        x = b.transpose(x, (0, 3, 4, 1, 5, 2))
    return b.reshape(x, (batch, channels, height * side, width * side))


@converts("SpaceToDepth")
def _space_to_depth(c: Call) -> Value:
    b, (side, (batch, channels, height, width)) = c.b, _blocks(c)
    x = b.reshape(c.tensor(0), (batch, channels, height // side, side, width // side, side))
    x = b.transpose(x, (0, 1, 3, 5, 2, 4) if _is_channels_first(c) else (0, 3, 5, 1, 2, 4))
    return b.reshape(x, (batch, channels * side * side, height // side, width // side))


def _blocks(c: Call) -> tuple[int, dims.Shape]:
    if len(c.shape(0)) != 4 or c["blocksize"] < 1:
        found = f"{types.format_shape(c.shape(0))} and {c['blocksize']}"
        raise InvalidOp(f"the op needs a rank of 4 and a positive blocksize, got {found}")
    return c["blocksize"], c.shape(0)


def _is_channels_first(c: Call) -> bool:
    mode: str = c.get("mode", "DCR")
    if mode not in ("DCR", "CRD"):
        raise InvalidOp(f"the mode must be DCR or CRD, got {mode!r}")
    return mode == "CRD"


@converts("CenterCropPad")
def _center_crop_pad(c: Call) -> Value:
    b, x, sizes = c.b, c.tensor(0), c.sizes(1)
    axes = c.axes(c.get("axes", range(b.rank(x))), b.rank(x))
    if len(sizes) != len(axes):
        raise InvalidOp(f"{len(axes)} axes need as many sizes, got {len(sizes)}")
    starts: list[Dim] = [0] * b.rank(x)
    shape = list(b.shape(x))
    for axis, size in zip(axes, sizes, strict=True):
        kept = dims.minimum(size, shape[axis])
        x = b.narrow(x, axis, (shape[axis] - kept) // 2, kept)
        starts[axis], shape[axis] = (size - kept) // 2, size
    return x if b.shape(x) == tuple(shape) else b.update(b.full(shape, 0, b.dtype(x)), x, starts)


@converts("Trilu")
def _trilu(c: Call) -> Value:
    b, x = c.b, c.tensor(0)
    if b.rank(x) < 2:
        raise InvalidOp(f"the op needs a rank of 2 or more, got {b.type(x)}")
    rows, columns = (composites.positions(b, x, b.rank(x) - back) for back in (2, 1))
    diagonal = b.sub(columns, rows)
    k = b.reshape(c.tensor(1), ()) if c.has(1) else b.from_dim(0)
    return b.select(b.apply("le", *((k, diagonal) if c["upper"] else (diagonal, k))), x, 0)
