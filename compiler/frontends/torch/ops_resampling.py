"""`interpolate`, `grid_sample` and `affine_grid`.

Positions are computed in the precision and the order of eager's CPU kernels, since their rounding
decides which element is the nearest.
"""

import functools
from collections.abc import Sequence

from mlir import ir

from tensorc.dialects import dims, resizing, sampling
from tensorc.dialects.builder import Builder, Operand, Value
from tensorc.dialects.diagnostics import InvalidOp
from tensorc.dialects.dims import Dim
from tensorc.dialects.resizing import Kernel, real
from tensorc.dialects.types import F32, F64, I64, DType
from tensorc.frontends.torch import symbols
from tensorc.frontends.torch.calls import Call, converts

_SMALL_RESULT = 128
"""Up to this height plus width, 2-D `nearest` ignores a scale that keeps or doubles a size."""

_MODES: dict[str, tuple[str, Kernel | None]] = {
    **{f"upsample_nearest{rank}d": ("nearest", None) for rank in (1, 2, 3)},
    **{f"_upsample_nearest_exact{rank}d": ("exact", None) for rank in (1, 2, 3)},
    "upsample_linear1d": ("linear", resizing.LINEAR),
    "upsample_bilinear2d": ("linear", resizing.LINEAR),
    "upsample_trilinear3d": ("linear", resizing.LINEAR),
    "upsample_bicubic2d": ("cubic", resizing.cubic(-0.75)),
    "_upsample_bilinear2d_aa": ("antialias", resizing.LINEAR),
    "_upsample_bicubic2d_aa": ("antialias", resizing.cubic(-0.5)),
    "_upsample_lanczos2d_aa": ("antialias", resizing.LANCZOS),
}


def _scaled(b: Builder, size: Dim, scale: float) -> Dim:
    if (exact := symbols.scaled(size, scale)) is not None:
        return exact
    return dims.maximum(b.dim(b.cast(b.mul(real(b, size), scale), I64)), 0)


def _step(b: Builder, size: Dim, count: Dim, scale: float | None, dtype: DType) -> Operand:
    """How far apart in the input two neighbours of the result lie."""
    return float(dtype.type(1 / scale)) if scale else resizing.ratio(b, size, count, dtype)


def _middles(b: Builder, count: Dim, step: Operand) -> Value:
    """`(i + 0.5) * step` in float64, which is exact for a float32 step."""
    step = b.cast(step, F64) if isinstance(step, ir.Value) else step
    return b.mul(b.add(b.cast(b.iota(count), F64), 0.5), step)


def _nearest(
    b: Builder, size: Dim, sizes: Sequence[Dim], count: Dim, scale: float | None, is_exact: bool
) -> Value:
    step, places = _step(b, size, count, scale, F32), b.iota(count)
    if is_exact:
        return b.cast(b.cast(_middles(b, count, step), F32), I64)
    index = b.cast(b.mul(b.cast(places, F32), step), I64)
    if not scale or scale in (1, 2) or len(sizes) != 2:
        return index
    is_small = b.apply("le", b.from_dim(sum(sizes)), _SMALL_RESULT)
    for factor in (1, 2):
        applies = b.apply("and", is_small, b.apply("eq", b.from_dim(count - factor * size), 0))
        index = b.select(applies, b.div(places, factor), index)
    return index


def _centres(
    c: Call, mode: str, size: Dim, count: Dim, step: Operand, align_corners: bool
) -> Value:
    b = c.b
    places = b.cast(b.iota(count), c.wide)
    if mode == "antialias":
        centres = b.sub(b.cast(_middles(b, count, step), c.wide), 0.5)
    elif align_corners:
        centres = b.mul(places, step)
    else:
        centres = b.cast(b.sub(_middles(b, count, step), 0.5), c.wide)
    centres = b.apply("max", centres, 0) if mode == "linear" else centres
    if mode == "cubic" or isinstance(count - size, int):
        return centres
    # An axis that keeps its size is copied, whatever the scale.
    return b.select(b.apply("eq", b.from_dim(count - size), 0), places, centres)


def _upsample(
    mode: str,
    kernel: Kernel | None,
    c: Call,
    x: Value,
    output_size: Sequence[Dim] | None,
    align_corners: bool = False,
    scale_factors: Sequence[float] | None = None,
    scales: float | None = None,
    scales_d: float | None = None,
    scales_h: float | None = None,
    scales_w: float | None = None,
) -> Value:
    b, shape = c.b, c.b.shape(x)
    factors = scale_factors or [scales_d, scales_h, scales or scales_w][5 - len(shape) :]
    if not all(isinstance(factor, int | float | None) for factor in factors):
        raise InvalidOp("a scale factor cannot be a run-time number; give size=, or use static=")
    sizes = output_size or [_scaled(b, n, f or 1) for n, f in zip(shape[2:], factors, strict=True)]
    x = c.widened(x) if kernel else x
    for axis in resizing.cheapest_order(shape, dict(enumerate(sizes, 2))):
        size, count, scale = shape[axis], sizes[axis - 2], factors[axis - 2]
        if size == count and (scale in (None, 1) or mode in ("linear", "antialias")):
            continue
        if kernel is None:
            x = b.gather(x, [_nearest(b, size, sizes, count, scale, mode == "exact")], axis)
            continue
        if align_corners:
            step = resizing.ratio(b, (size - 1) * dims.clamp(count - 1, 0, 1), count - 1, c.wide)
        else:
            step = _step(b, size, count, scale, c.wide)
        centres = _centres(c, mode, size, count, step, align_corners)
        stretch = step if mode == "antialias" else 1
        x = resizing.interpolate(b, x, axis, centres, kernel, stretch, mode == "antialias")
    return x


for _name, _mode in _MODES.items():
    converts(_name)(functools.partial(_upsample, *_mode))


@converts("grid_sampler", "grid_sampler_2d", "grid_sampler_3d")
def _grid_sample(
    c: Call, x: Value, grid: Value, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Value:
    mode = ("linear", "nearest", "cubic")[interpolation_mode]
    return sampling.grid_sample(c.b, x, grid, mode, sampling.PADDINGS[padding_mode], align_corners)


@converts("affine_grid_generator", "affine_grid")
def _affine_grid(c: Call, theta: Value, size: Sequence[Dim], align_corners: bool) -> Value:
    return sampling.affine_grid(c.b, theta, size[2:], align_corners)
