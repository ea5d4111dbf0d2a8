"""Resizing, sampling at the points of a grid, and pooling over regions."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from tensorc.dialects import composites, dims, regions, resizing, sampling, types
from tensorc.dialects.builder import Builder, Operand, Value
from tensorc.dialects.diagnostics import InvalidOp
from tensorc.dialects.dims import Dim
from tensorc.dialects.resizing import real
from tensorc.dialects.types import F32, F64, I64
from tensorc.dialects.windows import along, component
from tensorc.frontends.onnx.arguments import choice
from tensorc.frontends.onnx.calls import Call, converts

_POLICIES = ("stretch", "not_larger", "not_smaller")
_ROUNDINGS = ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
_GRID_MODES = {"bilinear": "linear", "bicubic": "cubic"}
"""As they were named before opset 20."""


@dataclass(frozen=True)
class _Axis:
    """`size` elements become `count`, and are scaled by `numerator / denominator`."""

    size: Dim
    count: Dim
    numerator: Dim
    denominator: Dim


def _is_given(c: Call, position: int) -> bool:
    """Older opsets leave an input out by making it empty."""
    return c.has(position) and c.b.type(c.tensor(position)).size != 0


def _by_scales(c: Call, sizes: list[Dim], position: int) -> list[_Axis]:
    scales = c.constant(position).ravel().tolist()
    if len(scales) != len(sizes) or not all(0 < scale < 2**32 for scale in scales):
        raise InvalidOp(f"resizing {len(sizes)} axes needs as many positive scales, got {scales}")
    ratios = [Fraction(scale).as_integer_ratio() for scale in scales]
    return [_Axis(n, n * p // q, p, q) for n, (p, q) in zip(sizes, ratios, strict=True)]


def _by_sizes(c: Call, sizes: list[Dim]) -> list[_Axis]:
    counts, policy = c.sizes(3), choice(c, "keep_aspect_ratio_policy", *_POLICIES)
    if len(counts) != len(sizes):
        raise InvalidOp(f"resizing {len(sizes)} axes needs as many sizes, got {len(counts)}")
    if policy == "stretch":
        return [_Axis(size, count, count, size) for size, count in zip(sizes, counts, strict=True)]
    b, p, q = c.b, counts[0], sizes[0]
    for size, count in zip(sizes[1:], counts[1:], strict=True):
        excess = p * size - count * q if policy == "not_larger" else count * q - p * size
        if isinstance(excess, int):
            p, q = (count, size) if excess > 0 else (p, q)
            continue
        is_better = b.apply("lt", 0, b.from_dim(excess))
        p, q = (
            dims.maximum(b.dim(b.select(is_better, b.from_dim(new), b.from_dim(old))), 0)
            for new, old in ((count, p), (size, q))
        )
    return [_Axis(size, (2 * p * size + q) // (2 * q), p, q) for size in sizes]


def _centres(b: Builder, mode: str, axis: _Axis, roi: list[Value]) -> Value:
    """Where in the input each element of the result lies."""
    places = b.cast(b.iota(axis.count), F64)
    scale = resizing.ratio(b, axis.numerator, axis.denominator)
    last, gaps = real(b, axis.size - 1), real(b, dims.maximum(axis.count - 1, 1))
    is_single = b.apply("eq", b.from_dim(axis.count), 1)
    middles = b.div(b.add(places, 0.5), scale)
    match mode:
        case "asymmetric":
            return b.div(places, scale)
        case "align_corners":
            return b.div(b.mul(places, last), gaps)
        case "tf_half_pixel_for_nn":
            return middles
        case "half_pixel":
            return b.sub(middles, 0.5)
        case "pytorch_half_pixel":
            return b.select(is_single, 0, b.sub(middles, 0.5))
        case "half_pixel_symmetric":
            adjustment = b.div(real(b, axis.count), b.mul(real(b, axis.size), scale))
            offset = b.mul(b.div(real(b, axis.size), 2), b.sub(1, adjustment))
            return b.sub(b.add(offset, middles), 0.5)
        case "tf_crop_and_resize":
            start, end = roi
            span = b.mul(b.sub(end, start), last)
            travelled = b.select(is_single, b.div(span, 2), b.div(b.mul(places, span), gaps))
            return b.add(b.mul(start, last), travelled)
    raise InvalidOp(f"coordinate_transformation_mode cannot be {mode!r}")


def _nearest(b: Builder, rounding: str, centres: Value) -> Value:
    if rounding in ("floor", "ceil"):
        return b.apply(rounding, centres)
    below = b.apply("floor", centres)
    goes_up = b.apply(
        "lt" if rounding == "round_prefer_floor" else "le", 0.5, b.sub(centres, below)
    )
    return b.add(below, b.cast(goes_up, F64))


def _regions(c: Call, count: int) -> list[list[Value]]:
    """The start and end of each resized axis."""
    if not _is_given(c, 1):
        raise InvalidOp("tf_crop_and_resize needs the input roi")
    roi = c.b.reshape(c.b.cast(c.tensor(1), F64), [2 * count])
    return [[component(c.b, roi, 0, n + side) for side in (0, count)] for n in range(count)]


@converts("Resize", "Upsample")
def _resize(c: Call) -> Value:
    b, x = c.b, c.tensor(0)
    shape, dtype = b.shape(x), b.dtype(x)
    named = c.axes(c.get("axes") or range(len(shape)), len(shape))
    sizes, scales = [shape[axis] for axis in named], 1 if c.op_type == "Upsample" else 2
    if _is_given(c, scales) == _is_given(c, 3):
        raise InvalidOp("give either scales or sizes, and not both")
    found = _by_sizes(c, sizes) if _is_given(c, 3) else _by_scales(c, sizes, scales)
    axes = dict(zip(named, found, strict=True))
    transform = c.get("coordinate_transformation_mode", "asymmetric")
    crops = transform == "tf_crop_and_resize"
    rois = dict(zip(named, _regions(c, len(named)), strict=True)) if crops else {}
    kernels = {"nearest": None, "linear": resizing.LINEAR}
    kernels["cubic"] = resizing.cubic(c.get("cubic_coeff_a", -0.75))
    kernel = kernels[choice(c, "mode", *kernels)]
    if kernel is not None:
        x = composites.widen(b, x) if types.is_float(dtype) else b.cast(x, F64)
    outside = []
    for n in resizing.cheapest_order(shape, {n: axis.count for n, axis in axes.items()}):
        axis = axes[n]
        if axis.size == axis.count and axis.numerator == axis.denominator and not crops:
            continue
        centres = _centres(b, transform, axis, rois.get(n, []))
        if crops:
            beyond = b.apply("lt", real(b, axis.size - 1), centres)
            outside.append(
                along(b, b.apply("or", b.apply("lt", centres, 0), beyond), len(shape) - 1 - n)
            )
        if kernel is None:
            nearest = _nearest(b, choice(c, "nearest_mode", *_ROUNDINGS), centres)
            x = b.gather(x, [b.cast(nearest, I64)], n)
            continue
        stretch: Operand = 1
        if c.get("antialias"):
            stretch = resizing.ratio(b, axis.denominator, axis.numerator)
        x = resizing.interpolate(b, x, n, centres, kernel, stretch, bool(c.get("exclude_outside")))
    for mask in outside:
        x = b.select(mask, b.cast(b.constant(c["extrapolation_value"], F32), b.dtype(x)), x)
    if b.dtype(x) != dtype and dtype.kind in "iu":
        limits = np.iinfo(dtype)
        highest = float(np.nextafter(float(limits.max + 1), 0))
        x = b.apply("min", b.apply("max", b.apply("round", x), limits.min), highest)
    return b.cast(x, dtype)


@converts("GridSample")
def _grid_sample(c: Call) -> Value:
    x, grid = c.tensor(0), c.tensor(1)
    if c.b.rank(x) != c.b.rank(grid) or c.b.rank(x) < 3:
        raise InvalidOp(f"cannot sample {c.b.type(x)} at a grid of {c.b.type(grid)}")
    mode, aligns = _GRID_MODES.get(c["mode"], c["mode"]), bool(c["align_corners"])
    return sampling.grid_sample(c.b, x, grid, mode, c["padding_mode"], aligns, folds_late=True)


@converts("AffineGrid")
def _affine_grid(c: Call) -> Value:
    theta, size = c.tensor(0), c.sizes(1)
    if c.b.rank(theta) != 3 or len(size) not in (4, 5):
        raise InvalidOp(f"cannot make a grid of {len(size)} sizes from {c.b.type(theta)}")
    return sampling.affine_grid(c.b, theta, size[2:], bool(c["align_corners"]))


def _image_and_boxes(c: Call, columns: int, bins: list[int]) -> tuple[Value, Value]:
    b, x, rois = c.b, c.tensor(0), c.tensor(1)
    if (b.rank(x), b.rank(rois), len(bins)) != (4, 2, 2) or min(bins) < 1:
        raise InvalidOp(f"cannot pool {b.type(x)} over regions {b.type(rois)} into {bins} bins")
    c.require_equal(b.shape(rois)[1], columns, "a region has {} numbers, but needs {}")
    boxes = composites.widen(b, b.narrow(rois, 1, columns - 4, 4))
    return composites.widen(b, x), b.mul(boxes, c["spatial_scale"])


@converts("RoiAlign")
def _roi_align(c: Call) -> Value:
    b, bins = c.b, [c["output_height"], c["output_width"]]
    x, boxes = _image_and_boxes(c, 4, bins)
    transform = choice(c, "coordinate_transformation_mode", "output_half_pixel", "half_pixel")
    boxes, least = (b.sub(boxes, 0.5), None) if transform == "half_pixel" else (boxes, 1)
    images, samples = b.reshape(c.tensor(2), b.shape(boxes)[:1]), max(c["sampling_ratio"], 0)
    combiner = "add" if choice(c, "mode", "avg", "max") == "avg" else "max"
    result = regions.align(b, combiner, x, images, boxes, bins, samples, least)
    return b.cast(result, c.input_dtype(0))


@converts("MaxRoiPool")
def _max_roi_pool(c: Call) -> Value:
    x, boxes = _image_and_boxes(c, 5, c["pooled_shape"])
    images = component(c.b, c.tensor(1), 1, 0)
    return c.b.cast(regions.max_pool(c.b, x, images, boxes, c["pooled_shape"]), c.input_dtype(0))
