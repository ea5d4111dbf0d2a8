"""Reading an image at points that are data: grids and deformed windows."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from tensorc.dialects import composites, dims, resizing
from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.composites import require_equal
from tensorc.dialects.diagnostics import InvalidOp
from tensorc.dialects.dims import Dim
from tensorc.dialects.resizing import real
from tensorc.dialects.types import I64
from tensorc.dialects.windows import (
    Window,
    along,
    channels_first,
    channels_last,
    component,
    crossed,
    is_between,
)

KERNELS = {"nearest": None, "linear": resizing.LINEAR, "cubic": resizing.cubic(-0.75)}
PADDINGS = ("zeros", "border", "reflection")


@dataclass(frozen=True)
class Taps:
    """What points read along one axis, as [taps, points...]. Outside the image they read zero."""

    index: Value
    weights: Value | None


def on_tap_axis(b: Builder, table: Value, axis: int, count: int) -> Value:
    """[taps, ...] with its taps on `axis` of `count` leading axes."""
    taps, *points = b.shape(table)
    return b.reshape(table, (*[1] * axis, taps, *[1] * (count - 1 - axis), *points))


def weighted_taps(b: Builder, x: Value, images: Value, taps: Sequence[Taps]) -> Value:
    """[taps of each axis..., points..., channels], of `x` with its channels last."""
    count = len(taps)
    # A gather clamps, so a border of zeros takes the place of masks. The copy also puts the
    # channels of a pixel side by side in memory.
    border = [0, *[1] * count, 0]
    indices = [on_tap_axis(b, b.add(axis.index, 1), n, count) for n, axis in enumerate(taps)]
    terms = b.gather(b.pad(x, border, border), [images, *indices])
    tables = enumerate(axis.weights for axis in taps)
    weights = [on_tap_axis(b, table, n, count) for n, table in tables if table is not None]
    return b.mul(terms, along(b, functools.reduce(b.mul, weights), 1)) if weights else terms


def _sample(b: Builder, x: Value, taps: Sequence[Taps]) -> Value:
    """The first axis of the points is the batch."""
    images = along(b, b.iota(b.shape(x)[0]), b.rank(taps[0].index) - 2)
    terms = weighted_taps(b, x, images, taps)
    if taps[0].weights is None:
        return b.reshape(terms, b.shape(terms)[len(taps) :])
    return b.reduce("add", terms, range(len(taps)))


def grid_sample(
    b: Builder,
    x: Value,
    grid: Value,
    mode: str,
    padding: str,
    align_corners: bool,
    folds_late: bool = False,
) -> Value:
    """`x` at the points of `grid`, whose coordinates run from -1 to 1, last axis first.

    Frameworks differ at the borders. With `folds_late`, a point is folded back into the image after
    it is rounded, and also before a cubic kernel is laid over it.
    """
    if mode not in KERNELS or padding not in PADDINGS:
        raise InvalidOp(f"a grid cannot be sampled with mode {mode!r} and padding {padding!r}")
    sizes, last, kernel = b.shape(x)[2:], b.rank(grid) - 1, KERNELS[mode]
    require_equal(b, b.shape(grid)[last], len(sizes), "a grid has {} coordinates for {} axes")
    require_equal(b, b.shape(grid)[0], b.shape(x)[0], "got {} grids for {} images")
    dtype, grid = b.dtype(x), composites.widen(b, grid)
    x = composites.widen(b, x) if kernel else x
    x = b.cast(x, b.dtype(grid)) if kernel and b.dtype(x).kind != "f" else x
    taps = []
    for axis, size in enumerate(sizes):
        fold = functools.partial(_folded, b, size, padding, align_corners)
        point = b.add(component(b, grid, last, len(sizes) - 1 - axis), 1)
        point = b.mul(point, b.mul(real(b, size - align_corners, b.dtype(grid)), 0.5))
        point = point if align_corners else b.sub(point, 0.5)
        weights = None
        if kernel is None:
            point = fold(b.apply("round", point)) if folds_late else b.apply("round", fold(point))
            positions = b.reshape(point, (1, *b.shape(point)))
        elif mode == "linear":
            positions, weights = resizing.taps_around(b, fold(point), kernel)
        else:
            if folds_late and padding == "border":
                margin = 0 if align_corners else 0.5
                is_in = is_between(b, b.add(point, margin), 0, size - align_corners)
                point = b.select(is_in, point, fold(point))
            positions, weights = resizing.taps_around(b, point, kernel)
            positions = fold(positions)
        weights = None if weights is None else b.cast(weights, b.dtype(x))
        taps.append(Taps(b.cast(positions, I64), weights))
    return channels_first(b, b.cast(_sample(b, channels_last(b, x), taps), dtype))


def _folded(b: Builder, size: Dim, padding: str, align_corners: bool, point: Value) -> Value:
    """`point` brought into the image, unless it is padded with zeros. A NaN goes to 0."""
    if padding == "zeros":
        return point
    dtype = b.dtype(point)
    if padding == "reflection":
        margin, period = 0 if align_corners else 0.5, real(b, 2 * (size - align_corners), dtype)
        distance = b.apply("abs", b.add(point, margin))
        distance = b.sub(distance, b.mul(b.apply("trunc", b.div(distance, period)), period))
        point = b.sub(b.apply("min", distance, b.sub(period, distance)), margin)
    point = b.select(b.apply("lt", 0, point), point, 0)
    return b.apply("min", point, real(b, size - 1, dtype))


def affine_grid(b: Builder, theta: Value, sizes: Sequence[Dim], align_corners: bool) -> Value:
    """The grid for `grid_sample` that the matrices `theta` make of an image of `sizes`."""
    count, wide = len(sizes), composites.widen(b, theta)
    batch, rows, columns = b.shape(theta)
    require_equal(b, rows, count, "a transform has {} rows for {} axes")
    require_equal(b, columns, count + 1, "a transform has {} columns and needs {}")
    matrices = b.reshape(wide, (batch, *[1] * count, count, count + 1))
    grid = component(b, matrices, count + 2, count)
    for axis, size in enumerate(sizes):
        doubled = b.cast(b.sub(b.mul(b.iota(size), 2), b.from_dim(size - 1)), b.dtype(wide))
        points = b.div(doubled, real(b, dims.maximum(size - align_corners, 1), b.dtype(wide)))
        column = component(b, matrices, count + 2, count - 1 - axis)
        grid = b.add(grid, b.mul(along(b, points, count - axis), column))
    return b.cast(grid, b.dtype(theta))


def deformed_convolution(
    b: Builder,
    x: Value,
    filters: Value,
    offsets: Value,
    mask: Value | None,
    windows: Sequence[Window],
    groups: int,
    offset_groups: int,
) -> Value:
    """A convolution whose taps are moved by `offsets` and scaled by `mask`, at each place."""
    batch, channels, *sizes = b.shape(x)
    features = b.shape(filters)[0]
    extents, counts = [w.taps for w in windows], [w.count for w in windows]
    for found, wanted in zip(b.shape(offsets)[2:], counts, strict=True):
        require_equal(b, found, wanted, "got offsets for {} places, but the window has {}")
    images, rank = batch * offset_groups, len(windows)
    x = channels_last(b, b.reshape(x, (images, channels // offset_groups, *sizes)))
    offsets = b.reshape(offsets, (images, *extents, rank, *counts))
    taps = []
    for axis, regular in enumerate(crossed(b, [window.positions(b) for window in windows])):
        point = b.add(component(b, offsets, 1 + rank, axis), b.cast(regular, b.dtype(offsets)))
        positions, weights = resizing.taps_around(b, point, resizing.LINEAR)
        taps.append(Taps(b.cast(positions, I64), weights))
    columns = _sample(b, x, taps)
    if mask is not None:
        columns = b.mul(columns, b.reshape(mask, (images, *extents, *counts, 1)))
    area, places, depth = dims.product(extents), dims.product(counts), channels // groups
    columns = b.reshape(columns, (batch, offset_groups, area, places, channels // offset_groups))
    columns = b.transpose(columns, [0, 3, 2, 1, 4])
    columns = b.reshape(columns, (batch, places, area, groups, depth))
    filters = b.reshape(filters, (groups, features // groups, depth, area))
    result = b.contract(columns, filters, "npkgc,gfck->npgf")
    return channels_first(b, b.reshape(result, (batch, *counts, features)))
