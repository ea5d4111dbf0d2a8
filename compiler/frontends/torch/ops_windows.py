"""Convolution and pooling."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from tensorc.dialects import pooling, windows
from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.diagnostics import InvalidOp
from tensorc.dialects.dims import Dim
from tensorc.dialects.windows import Window
from tensorc.frontends.torch.calls import Call, converts
from tensorc.frontends.torch.ops_norms import per_channel

Ints: TypeAlias = int | Sequence[int]


def _each(values: Ints, count: int) -> list[int]:
    """One value for each of `count` axes."""
    listed = list(values) if isinstance(values, Sequence) else [values]
    if not all(isinstance(value, int) for value in listed):
        raise InvalidOp("a window's size, stride, padding and dilation cannot be dynamic")
    return listed * count if len(listed) == 1 else listed


def _windows(
    sizes: Sequence[Dim],
    taps: Sequence[Dim],
    stride: Ints,
    padding: Ints,
    dilation: Ints = 1,
    ceil_mode: bool = False,
) -> list[Window]:
    """Over the last of `sizes`."""
    columns = (_each(values, len(taps)) for values in (stride, padding, dilation))
    rows = zip(sizes[-len(taps) :], taps, *columns, strict=True)
    return [Window(size, n, step, pad, pad, gap, ceil_mode) for size, n, step, pad, gap in rows]


def _batched(b: Builder, x: Value, rank: int) -> Value:
    return b.reshape(x, (*[1] * (rank - b.rank(x)), *b.shape(x)))


def _batched_as(b: Builder, result: Value, is_batched: bool) -> Value:
    return result if is_batched else b.reshape(result, b.shape(result)[1:])


@converts("convolution", "conv1d", "conv2d", "conv3d")
def _convolution(
    c: Call,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Ints,
    padding: Ints | str,
    dilation: Ints,
    groups: int,
    transposed: bool = False,
    output_padding: Ints = 0,
) -> Value:
    b = c.b
    is_batched, x = b.rank(x) == b.rank(weight), _batched(b, x, b.rank(weight))
    if bias is not None:
        x, weight = c.widened(x), c.widened(weight)
    widths = 0 if isinstance(padding, str) else padding
    axes = _windows(b.shape(x), b.shape(weight)[2:], stride, widths, dilation)
    if padding == "same":
        axes = [replace(axis, low=(axis.span - 1) // 2, high=axis.span // 2) for axis in axes]
    if transposed:
        extras = zip(axes, _each(output_padding, len(axes)), strict=True)
        axes = [axis.spread_from(axis.size, extra) for axis, extra in extras]
    convolve = windows.convolve_transposed if transposed else windows.convolve
    result = convolve(b, x, weight, axes, groups)
    result = result if bias is None else b.add(result, per_channel(c, bias, result))
    return _batched_as(b, result, is_batched)


@converts("conv_transpose1d", "conv_transpose2d", "conv_transpose3d")
def _transposed_convolution(
    c: Call,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Ints,
    padding: Ints,
    output_padding: Ints,
    groups: int,
    dilation: Ints,
) -> Value:
    return _convolution(c, x, weight, bias, stride, padding, dilation, groups, True, output_padding)


@converts("im2col")
def _unfold(
    c: Call, x: Value, kernel_size: Ints, dilation: Ints, padding: Ints, stride: Ints
) -> Value:
    b = c.b
    axes = _windows(b.shape(x), _each(kernel_size, 2), stride, padding, dilation)
    return _batched_as(b, windows.unfold(b, _batched(b, x, 4), axes), b.rank(x) == 4)


@converts("col2im")
def _fold(
    c: Call,
    x: Value,
    output_size: Sequence[Dim],
    kernel_size: Ints,
    dilation: Ints,
    padding: Ints,
    stride: Ints,
) -> Value:
    b = c.b
    axes = _windows(output_size, _each(kernel_size, 2), stride, padding, dilation)
    return _batched_as(b, windows.fold(b, _batched(b, x, 3), axes), b.rank(x) == 3)


def _uses_indices(c: Call) -> bool:
    return any(
        user.args[1:] != (0,) and (user.users or user.op == "output") for user in c.node.users
    )


def _pooling(rank: int) -> None:
    @converts(f"max_pool{rank}d", f"max_pool{rank}d_with_indices")
    def max_pool(
        c: Call,
        x: Value,
        kernel_size: Ints,
        stride: Ints,
        padding: Ints,
        dilation: Ints,
        ceil_mode: bool,
    ) -> Any:
        b, taps = c.b, _each(kernel_size, rank)
        axes = _windows(b.shape(x), taps, stride or taps, padding, dilation, ceil_mode)
        peaks = pooling.pool(b, "max", x, axes)
        if not isinstance(c.node.meta["val"], tuple | list):
            return peaks
        if not _uses_indices(c):
            return peaks, None
        cells = [pooling.window_cells(b, axis) for axis in axes]
        return peaks, pooling.positions_of_maxima(b, x, peaks, cells)

    @converts(f"avg_pool{rank}d")
    def average_pool(
        c: Call,
        x: Value,
        kernel_size: Ints,
        stride: Ints,
        padding: Ints,
        ceil_mode: bool,
        count_include_pad: bool,
        divisor_override: int | None = None,
    ) -> Value:
        b, taps = c.b, _each(kernel_size, rank)
        axes = _windows(b.shape(x), taps, stride or taps, padding, 1, ceil_mode)
        if divisor_override:
            return b.div(pooling.pool(b, "add", c.widened(x), axes), c.widened(divisor_override))
        return pooling.average(b, x, axes, count_include_pad)

    @converts(f"adaptive_avg_pool{rank}d", f"_adaptive_avg_pool{rank}d")
    def adaptive_average_pool(c: Call, x: Value, output_size: Sequence[Dim]) -> Value:
        return pooling.adaptive(c.b, "add", x, list(output_size) * (rank // len(output_size)))

    @converts(f"adaptive_max_pool{rank}d")
    def adaptive_max_pool(c: Call, x: Value, output_size: Sequence[Dim]) -> Any:
        b, counts = c.b, list(output_size) * (rank // len(output_size))
        peaks = pooling.adaptive(b, "max", x, counts)
        if not _uses_indices(c):
            return peaks, None
        sizes = zip(b.shape(x)[-rank:], counts, strict=True)
        cells = [pooling.adaptive_cells(b, size, count) for size, count in sizes]
        return peaks, pooling.positions_of_maxima(b, x, peaks, cells)


for _rank in (1, 2, 3):
    _pooling(_rank)


@converts("max_unpool2d", "max_unpool3d")
def _unpool(
    c: Call,
    x: Value,
    indices: Value,
    output_size: Sequence[Dim],
    stride: Ints = 0,
    padding: Ints = 0,
) -> Value:
    """`output_size` already accounts for the stride and the padding."""
    lead = c.b.rank(x) - len(output_size)
    return pooling.unpool(c.b, x, indices, (*c.b.shape(x)[:lead], *output_size), lead)
