"""Pooling over regions of interest. A box is (x1, y1, x2, y2), in pixels of the feature map."""

from collections.abc import Sequence

import numpy as np

from tensorc.dialects import composites, dims, resizing
from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.dims import Dim
from tensorc.dialects.resizing import real
from tensorc.dialects.sampling import Taps, on_tap_axis, weighted_taps
from tensorc.dialects.types import I64
from tensorc.dialects.windows import along, channels_first, channels_last, component

MAX_SAMPLES = 4096
"""Along one side of a bin."""


def _side(b: Builder, boxes: Value, axis: int) -> tuple[Value, Value]:
    """Where the boxes start and end, down (axis 0) or across: [boxes, 1]."""
    return along(b, component(b, boxes, 1, 1 - axis), 1), along(
        b, component(b, boxes, 1, 3 - axis), 1
    )


def _in_plane(b: Builder, table: Value, axis: int) -> Value:
    """[taps, boxes, bins] as [taps, boxes, rows, columns]."""
    *others, bins = b.shape(table)
    return b.reshape(table, (*others, 1, bins) if axis else (*others, bins, 1))


def _most(b: Builder, counts: Value) -> Dim:
    """The greatest of some whole floats, as a size. The work grows with it, so it has a limit."""
    message = f"a region must be finite, and a bin of it at most {MAX_SAMPLES} pixels wide"
    b.require(b.apply("le", counts, MAX_SAMPLES), message)
    most = b.apply("max", b.reduce("max", counts, range(b.rank(counts))), 1)
    return dims.clamp(b.dim(b.cast(most, I64)), 1, MAX_SAMPLES)


def _images(b: Builder, x: Value, images: Value) -> Value:
    return along(b, composites.checked_index(b, images, b.shape(x)[0], wrap=False), 2)


def _for_both_neighbours(b: Builder, table: Value, axis: int) -> Value:
    """[samples, boxes, bins], or a pair of those, with two taps for each sample."""
    samples, boxes, bins = shape = b.shape(table)[-3:]
    return _in_plane(
        b, b.reshape(b.broadcast(table, (2, *shape)), (2 * samples, boxes, bins)), axis
    )


def _linear_taps(b: Builder, point: Value, is_used: Value, size: Dim, axis: int) -> Taps:
    """A point within a pixel of the image reads its edge, and one beyond that reads zero."""
    limit = real(b, size, b.dtype(point))
    is_near = b.apply("and", b.apply("le", -1, point), b.apply("le", point, limit))
    point = b.apply("min", b.apply("max", point, 0), b.sub(limit, 1))
    point = b.select(b.apply("and", is_used, is_near), point, -2)
    positions, weights = resizing.taps_around(b, point, resizing.LINEAR)
    return Taps(*(_for_both_neighbours(b, x, axis) for x in (b.cast(positions, I64), weights)))


def align(
    b: Builder,
    combiner: str,
    x: Value,
    images: Value,
    boxes: Value,
    bins: Sequence[int],
    samples: int,
    least_size: float | None,
) -> Value:
    """RoI align. Each bin is the mean ("add") of a grid of linearly interpolated points, or the
    greatest ("max") of their weighted corners. With no `samples`, a side has one for each pixel.
    """
    dtype, taps, are_used, area = b.dtype(x), [], [], b.constant(1, b.dtype(x))
    for axis, size in enumerate(b.shape(x)[2:]):
        start, end = _side(b, boxes, axis)
        extent = b.sub(end, start)
        extent = extent if least_size is None else b.apply("max", extent, least_size)
        width = b.div(extent, bins[axis])
        count = b.full(b.shape(width), samples, dtype) if samples else b.apply("ceil", width)
        sample = along(b, b.cast(b.iota(samples or _most(b, count)), dtype), 2)
        corner = b.add(start, b.mul(b.cast(b.iota(bins[axis]), dtype), width))
        point = b.add(corner, b.div(b.mul(b.add(sample, 0.5), width), b.apply("max", count, 1)))
        is_used = b.apply("lt", sample, count)
        taps.append(_linear_taps(b, point, is_used, size, axis))
        are_used.append(on_tap_axis(b, _for_both_neighbours(b, is_used, axis), axis, 2))
        area = b.mul(area, along(b, b.apply("max", count, 0), 2))
    terms = weighted_taps(b, channels_last(b, x), _images(b, x, images), taps)
    if combiner == "add":
        return channels_first(b, b.div(b.reduce("add", terms, [0, 1]), b.apply("max", area, 1)))
    terms = b.select(along(b, b.apply("and", *are_used), 1), terms, -np.inf)
    return channels_first(b, b.select(b.apply("eq", area, 0), 0, b.reduce("max", terms, [0, 1])))


def max_pool(b: Builder, x: Value, images: Value, boxes: Value, bins: Sequence[int]) -> Value:
    """Fast R-CNN's pooling: boxes are rounded and include their ends, and an empty bin is zero."""
    dtype, indices, masks = b.dtype(boxes), [], []
    boxes = b.apply("trunc", b.add(boxes, b.apply("copysign", 0.5, boxes)))
    for axis, size in enumerate(b.shape(x)[2:]):
        start, end = _side(b, boxes, axis)
        width = b.div(b.apply("max", b.add(b.sub(end, start), 1), 1), bins[axis])
        cell = b.cast(b.iota(bins[axis]), dtype)
        first = b.apply("max", b.add(b.apply("floor", b.mul(cell, width)), start), 0)
        past = b.add(b.apply("ceil", b.mul(b.add(cell, 1), width)), start)
        past = b.apply("min", past, real(b, size, dtype))
        position = b.add(first, along(b, b.cast(b.iota(_most(b, b.sub(past, first))), dtype), 2))
        indices.append(on_tap_axis(b, _in_plane(b, b.cast(position, I64), axis), axis, 2))
        masks.append(on_tap_axis(b, _in_plane(b, b.apply("lt", position, past), axis), axis, 2))
    inside = along(b, b.apply("and", *masks), 1)
    seen = b.gather(channels_last(b, x), [_images(b, x, images), *indices])
    peaks = b.reduce("max", b.select(inside, seen, -np.inf), [0, 1])
    return channels_first(b, b.select(b.reduce("max", inside, [0, 1]), peaks, 0))
