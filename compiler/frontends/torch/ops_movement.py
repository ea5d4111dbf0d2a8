"""Views, joins, splits and padding."""

from collections.abc import Sequence

from tensorc.dialects import composites, dims, padding
from tensorc.dialects.builder import Value
from tensorc.dialects.composites import flat
from tensorc.dialects.diagnostics import InvalidOp
from tensorc.dialects.dims import Dim, Shape
from tensorc.frontends.torch.calls import Call, Operand, converts


def _views(*names: str) -> list[str]:
    """Functionalisation may spell a view as a copy."""
    return [*names, *(f"{name}_copy" for name in names)]


def _resolved(c: Call, sizes: Sequence[Dim], total: Dim, first_axis: int = 0) -> Shape:
    """`sizes` with its -1 worked out."""
    if -1 not in sizes:
        return tuple(sizes)
    axis = sizes.index(-1)
    others = dims.product(size for size in sizes if size != -1)
    missing = c.inferred_size(total // others, c.result.shape[first_axis + axis])
    return (*sizes[:axis], missing, *sizes[axis + 1 :])


@converts(*_views("view"), "_unsafe_view")
def _view(c: Call, x: Value, size: Sequence[Dim]) -> Value:
    return c.b.reshape(x, _resolved(c, size, c.b.type(x).size))


@converts("reshape")
def _reshape(c: Call, x: Value, shape: Sequence[Dim]) -> Value:
    return _view(c, x, shape)


@converts("view_as", "reshape_as")
def _view_as(c: Call, x: Value, other: Value) -> Value:
    return c.b.reshape(x, c.b.shape(other))


@converts("flatten")
def _flatten(c: Call, x: Value, start_dim: int, end_dim: int) -> Value:
    shape, first, end = c.b.shape(x), c.axis(x, start_dim), c.axis(x, end_dim) + 1
    return c.b.reshape(x, (*shape[:first], dims.product(shape[first:end]), *shape[end:]))


@converts("unflatten")
def _unflatten(c: Call, x: Value, dim: int, sizes: Sequence[Dim]) -> Value:
    shape, axis = c.b.shape(x), c.axis(x, dim)
    parts = _resolved(c, sizes, shape[axis], axis)
    return c.b.reshape(x, (*shape[:axis], *parts, *shape[axis + 1 :]))


@converts(*_views("unsqueeze"))
def unsqueeze(c: Call, x: Value, dim: int) -> Value:
    shape = c.b.shape(x)
    axis = dim % (len(shape) + 1)
    return c.b.reshape(x, (*shape[:axis], 1, *shape[axis:]))


@converts(*_views("squeeze"))
def _squeeze(c: Call, x: Value, dim: int | Sequence[int] | None = None) -> Value:
    b, shape = c.b, c.b.shape(x)
    axes = [] if dim in ([], ()) else c.axes(x, dim)
    for size in (shape[axis] for axis in axes):
        if not isinstance(size, int):
            message = f"squeeze would change the rank now that {size} is 1; name a static axis"
            b.require(b.apply("ne", b.from_dim(size), 1), message)
    return b.reshape(x, [n for axis, n in enumerate(shape) if n != 1 or axis not in axes])


@converts(*_views("expand"), "broadcast_to")
def _expand(c: Call, x: Value, size: Sequence[Dim]) -> Value:
    shape = c.b.shape(x)
    return c.b.broadcast(x, [shape[n] if s == -1 else s for n, s in enumerate(size, -len(size))])


@converts("expand_as")
def _expand_as(c: Call, x: Value, other: Value) -> Value:
    return c.b.broadcast(x, c.b.shape(other))


@converts("broadcast_tensors")
def _broadcast_tensors(c: Call, tensors: Sequence[Value]) -> list[Value]:
    return c.b.broadcast_together(tensors)


@converts("repeat")
def _repeat(c: Call, x: Value, repeats: Sequence[Dim]) -> Value:
    b = c.b
    shape = (*[1] * (len(repeats) - b.rank(x)), *b.shape(x))
    pairs = list(zip(repeats, shape, strict=True))
    spaced = b.reshape(x, [n for _, size in pairs for n in (1, size)])
    tiled = b.broadcast(spaced, [n for pair in pairs for n in pair])
    return b.reshape(tiled, [count * size for count, size in pairs])


@converts("repeat_interleave.self_int")
def _repeat_interleave(c: Call, x: Value, repeats: Dim, dim: int | None, output_size: Dim) -> Value:
    if dim is None or not c.b.rank(x):
        x, dim = flat(c.b, x), 0
    return composites.repeat_each(c.b, x, c.axis(x, dim), repeats)


@converts(*_views("permute"))
def _permute(c: Call, x: Value, dims: Sequence[int]) -> Value:
    return c.b.transpose(x, [c.axis(x, dim) for dim in dims])


@converts(*_views("transpose"), "swapdims")
def _transpose(c: Call, x: Value, dim0: int, dim1: int) -> Value:
    first, second = c.axis(x, dim0), c.axis(x, dim1)
    swapped = {first: second, second: first}
    return c.b.transpose(x, [swapped.get(axis, axis) for axis in range(c.b.rank(x))])


@converts(*_views("t"), "numpy_T")
def _reverse_axes(c: Call, x: Value) -> Value:
    return c.b.transpose(x, reversed(range(c.b.rank(x))))


@converts("mT")
def _transpose_matrices(c: Call, x: Value) -> Value:
    return _transpose(c, x, -1, -2)


@converts("flip")
def _flip(c: Call, x: Value, dims: Sequence[int]) -> Value:
    return c.b.flip(x, c.axes(x, dims)) if dims else x


def _static_step(step: Dim) -> int:
    if not isinstance(step, int):
        raise InvalidOp("a slice needs a constant step; index with torch.arange instead")
    return step


@converts(*_views("slice"))
def _slice(c: Call, x: Value, dim: int, start: Dim | None, end: Dim | None, step: Dim) -> Value:
    axis, step = c.axis(x, dim), _static_step(step)
    first, count = composites.slice_span(c.b.shape(x)[axis], start, end, step)
    return c.b.narrow(x, axis, first, c.inferred_size(count, c.result.shape[axis]), step)


@converts(*_views("narrow"))
def _narrow(c: Call, x: Value, dim: int, start: Dim, length: Dim) -> Value:
    if not isinstance(start, int | dims.Expr):
        raise InvalidOp("narrow needs its start as a number; use .item()")
    axis = c.axis(x, dim)
    return c.b.narrow(x, axis, start - c.b.shape(x)[axis] * dims.clamp(start, -1, 0), length)


@converts(*_views("select"))
def _select(c: Call, x: Value, dim: int, index: Dim) -> Value:
    b, axis, shape = c.b, c.axis(x, dim), c.b.shape(x)
    row = b.narrow(x, axis, composites.wrapped_position(b, index, shape[axis]), 1)
    return b.reshape(row, shape[:axis] + shape[axis + 1 :])


def _overwrite(c: Call, x: Value, part: Value, axis: int, start: Dim, step: int = 1) -> Value:
    axes = range(c.b.rank(x))
    starts, steps = (
        [start if n == axis else 0 for n in axes],
        [step if n == axis else 1 for n in axes],
    )
    return c.b.update(x, c.tensor(part), starts, steps)


@converts("slice_scatter")
def _slice_scatter(
    c: Call, x: Value, src: Value, dim: int, start: Dim | None, end: Dim | None, step: Dim
) -> Value:
    axis, step = c.axis(x, dim), _static_step(step)
    first, _ = composites.slice_span(c.b.shape(x)[axis], start, end, step)
    return _overwrite(c, x, src, axis, first, step)


@converts("select_scatter")
def _select_scatter(c: Call, x: Value, src: Value, dim: int, index: Dim) -> Value:
    axis = c.axis(x, dim)
    position = composites.wrapped_position(c.b, index, c.b.shape(x)[axis])
    return _overwrite(c, x, unsqueeze(c, src, axis), axis, position)


@converts(*_views("split_with_sizes"))
def _split_with_sizes(c: Call, x: Value, split_sizes: Sequence[Dim], dim: int) -> list[Value]:
    starts = [sum(split_sizes[:n]) for n in range(len(split_sizes))]
    spans = zip(starts, split_sizes, strict=True)
    return [c.b.narrow(x, c.axis(x, dim), start, count) for start, count in spans]


@converts(*_views("split"), "unsafe_split")
def _split(c: Call, x: Value, split_size: Dim | Sequence[Dim], dim: int) -> list[Value]:
    if isinstance(split_size, Sequence):
        return _split_with_sizes(c, x, split_size, dim)
    whole = [split_size] * (len(c.node.meta["val"]) - 1)
    return _split_with_sizes(c, x, [*whole, c.b.shape(x)[dim] - sum(whole)], dim)


@converts("chunk", "unsafe_chunk")
def _chunk(c: Call, x: Value, chunks: int, dim: int) -> list[Value]:
    return _split(c, x, dims.ceil_divide(c.b.shape(x)[dim], chunks), dim)


@converts(*_views("unbind"))
def _unbind(c: Call, x: Value, dim: int) -> list[Value]:
    return [_select(c, x, dim, index) for index in range(len(c.node.meta["val"]))]


@converts("cat", "concat", "concatenate")
def _cat(c: Call, tensors: Sequence[Value], dim: int) -> Value:
    b = c.b
    # A vector of length 0 may be joined to anything.
    parts = [x for x in tensors if b.shape(x) != (0,)] or list(tensors[:1])
    axis = c.axis(parts[0], dim) if b.shape(parts[0]) != (0,) else 0
    parts = [x for x in parts if b.shape(x)[axis] != 0] or parts[:1]
    return b.concat([c.tensor(part) for part in parts], axis)


@converts("stack")
def _stack(c: Call, tensors: Sequence[Value], dim: int) -> Value:
    return _cat(c, [unsqueeze(c, x, dim) for x in tensors], dim)


@converts("diff")
def _diff(
    c: Call, x: Value, n: int, dim: int, prepend: Value | None, append: Value | None
) -> Value:
    b, axis = c.b, c.axis(x, dim)
    x = _cat(c, [part for part in (prepend, x, append) if part is not None], dim) if n else x
    for _ in range(n):
        size = b.shape(x)[axis]
        count = dims.maximum(size - 1, 0)
        later, earlier = b.narrow(x, axis, size - count, count), b.narrow(x, axis, 0, count)
        x = b.apply("xor" if c.dtype.kind == "b" else "sub", later, earlier)
    return x


@converts("roll")
def _roll(c: Call, x: Value, shifts: Sequence[Dim], dims: Sequence[int]) -> Value:
    b = c.b
    if not dims:
        return b.reshape(_roll(c, flat(b, x), shifts, [0]), b.shape(x))
    for shift, dim in zip(shifts, dims, strict=True):
        axis, size = c.axis(x, dim), b.shape(x)[dim]
        if size != 0:
            moved = shift % size
            tail, head = b.narrow(x, axis, size - moved, moved), b.narrow(x, axis, 0, size - moved)
            x = _cat(c, [tail, head], axis)
    return x


def _widths(rank: int, pad: Sequence[Dim]) -> tuple[list[Dim], list[Dim]]:
    """PyTorch lists both sides of the last axis first."""
    unpadded: list[Dim] = [0] * (rank - len(pad) // 2)
    return [*unpadded, *pad[-2::-2]], [*unpadded, *pad[::-2]]


@converts("constant_pad_nd")
def _constant_pad(c: Call, x: Value, pad: Sequence[Dim], value: Operand) -> Value:
    return padding.pad_or_crop(c.b, x, *_widths(c.b.rank(x), pad), c.tensor(value))


@converts("pad")
def _pad(c: Call, x: Value, pad: Sequence[Dim], mode: str, value: Operand | None) -> Value:
    b, (low, high) = c.b, _widths(c.b.rank(x), pad)
    if mode == "constant":
        return _constant_pad(c, x, pad, 0 if value is None else value)
    if mode == "circular":
        return padding.crop_and_extend(b, x, low, high, "wrap")
    for before, size, after in zip(low, b.shape(x), high, strict=True):
        if mode == "reflect" and (before, after) != (0, 0):
            message = "reflection needs more elements than its width, got {}"
            b.require_nonnegative(size - 1 - dims.maximum(before, after), message, size)
    return padding.extend(b, x, low, high, "reflect" if mode == "reflect" else "edge")


for _rank in "123":
    converts(f"reflection_pad{_rank}d")(lambda c, x, padding: _pad(c, x, padding, "reflect", None))
    converts(f"replication_pad{_rank}d")(lambda c, x, padding: _pad(c, x, padding, "edge", None))
