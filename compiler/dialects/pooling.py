"""Pooling over the last axes of a tensor, by sliding windows or by adaptive cells."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from tensorc.dialects import composites, dims
from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.composites import require_equal
from tensorc.dialects.diagnostics import InvalidOp
from tensorc.dialects.dims import Dim, Shape
from tensorc.dialects.ops.reductions import identity
from tensorc.dialects.types import I64
from tensorc.dialects.windows import Window, along, crossed, is_between


def pool(b: Builder, combiner: str, x: Value, windows: Sequence[Window]) -> Value:
    """Padding takes no part."""
    taps = [window.taps for window in windows if isinstance(window.taps, int)]
    if len(taps) != len(windows):
        raise InvalidOp("the size of a pooling window cannot be dynamic; use an adaptive pool")
    return composites.pool(
        b,
        combiner,
        x,
        taps,
        [window.stride for window in windows],
        [window.low for window in windows],
        [window.overhang for window in windows],
        [window.dilation for window in windows],
        identity(combiner, b.dtype(x)),
    )


def average(b: Builder, x: Value, windows: Sequence[Window], counts_padding: bool) -> Value:
    totals = pool(b, "add", composites.widen(b, x), windows)
    divisor = b.constant(1, I64)
    for axis, window in enumerate(windows):
        low, high = (window.low, window.high) if counts_padding else (0, 0)
        if low == window.low and dims.is_nonnegative(high - window.overhang):
            lengths = b.from_dim(window.taps)
        else:
            counts = b.cast(is_between(b, window.positions(b), -low, window.size + high), I64)
            lengths = along(b, b.reduce("add", counts, [0]), len(windows) - 1 - axis)
        divisor = b.mul(divisor, lengths)
    return b.cast(b.div(totals, b.cast(divisor, b.dtype(totals))), b.dtype(x))


@dataclass(frozen=True)
class Cells:
    """Along one axis, as [taps, cells]: the positions that a cell reads, and which count."""

    index: Value
    inside: Value


def window_cells(b: Builder, window: Window) -> Cells:
    index = window.positions(b)
    return Cells(index, is_between(b, index, 0, window.size))


def adaptive_cells(b: Builder, size: Dim, count: Dim) -> Cells:
    scaled, divisor = b.mul(b.iota(count), b.from_dim(size)), b.from_dim(count)
    starts = b.div(scaled, divisor)
    ends = b.div(b.add(scaled, b.from_dim(size + count - 1)), divisor)
    index = b.add(starts, along(b, b.iota(size // count + 2), 1))
    return Cells(index, b.apply("lt", index, ends))


def adaptive(b: Builder, combiner: str, x: Value, counts: Sequence[Dim]) -> Value:
    """The maximum of each cell for "max", and the mean for "add"."""
    dtype, x = b.dtype(x), composites.widen(b, x)
    axes = range(b.rank(x) - len(counts), b.rank(x))
    if combiner == "add" and set(counts) == {1}:
        return b.cast(composites.mean(b, x, axes, keepdims=True), dtype)
    for axis, count in zip(axes, counts, strict=True):
        shape, later = b.shape(x), b.rank(x) - 1 - axis
        size = shape[axis]
        if count == 0:
            x = b.narrow(x, axis, 0, 0)
            continue
        if size % count == 0:
            split = (*shape[:axis], count, size // count, *shape[axis + 1 :])
            x, lengths = (
                b.reduce(combiner, b.reshape(x, split), [axis + 1]),
                b.from_dim(size // count),
            )
        else:
            cells = adaptive_cells(b, size, count)
            seen, nothing = b.gather(x, [cells.index], axis), identity(combiner, b.dtype(x))
            x = b.reduce(combiner, b.select(along(b, cells.inside, later), seen, nothing), [axis])
            lengths = along(b, b.reduce("add", b.cast(cells.inside, I64), [0]), later)
        x = b.div(x, b.cast(lengths, b.dtype(x))) if combiner == "add" else x
    return b.cast(x, dtype)


def positions_of_maxima(
    b: Builder, x: Value, peaks: Value, cells: Sequence[Cells], column_major: bool = False
) -> Value:
    """Where in its flattened plane each peak lies: the first of equals, or the last NaN."""
    rank, lead = len(cells), b.rank(x) - len(cells)
    plane, shape = b.shape(x)[lead:], b.shape(peaks)
    indices = crossed(b, [axis.index for axis in cells])
    inside = functools.reduce(
        functools.partial(b.apply, "and"), crossed(b, [axis.inside for axis in cells])
    )
    position, seen = _flattened(b, indices, plane), b.gather(x, indices, lead)
    is_peak = b.apply("eq", seen, b.reshape(peaks, (*shape[:lead], *[1] * rank, *shape[lead:])))
    # A NaN counts down from -1, so that one minimum finds either.
    key = b.select(composites.is_nan(b, seen), b.apply("not", position), position)
    counts = b.apply("and", inside, b.apply("or", is_peak, composites.is_nan(b, seen)))
    found = b.reduce("min", b.select(counts, key, 2**62), range(lead, lead + rank))
    found = b.apply("max", found, b.apply("not", found))
    if not column_major:
        return found
    digits = []
    for size in reversed(plane):
        digits.append(b.apply("rem", found, b.from_dim(size)))
        found = b.div(found, b.from_dim(size))
    return _flattened(b, digits, plane[::-1])


def _flattened(b: Builder, digits: Sequence[Value], shape: Shape) -> Value:
    position = digits[0]
    for digit, size in zip(digits[1:], shape[1:], strict=True):
        position = b.add(b.mul(position, b.from_dim(size)), digit)
    return position


def unpool(b: Builder, x: Value, positions: Value, shape: Sequence[Dim], lead: int) -> Value:
    """Zeros of `shape`, with `x` at `positions`, which count through the axes from `lead`."""
    outer, inner = dims.product(shape[:lead]), dims.product(shape[lead:])
    rows = (outer, dims.product(b.shape(x)[lead:]))
    for found, wanted in zip(b.shape(positions), b.shape(x), strict=True):
        require_equal(b, found, wanted, "indices need the shape of the input, got sizes {} and {}")
    index = composites.checked_index(b, b.reshape(positions, rows), inner, wrap=False)
    zeros = b.full((outer, inner), 0, b.dtype(x))
    result = b.scatter(zeros, b.reshape(x, rows), composites.along_axis(b, index, 1), 0)
    return b.reshape(result, shape)
