"""Convolution and pooling."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from tensorc.dialects import composites, dims
from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.diagnostics import InvalidOp
from tensorc.dialects.dims import Dim
from tensorc.dialects.ops.reductions import identity
from tensorc.dialects.types import I64
from tensorc.frontends.torch.calls import Call, converts
from tensorc.frontends.torch.ops_layers import per_channel
from tensorc.frontends.torch.ops_movement import pad_or_crop

Ints: TypeAlias = int | Sequence[int]


def _each(values: Ints, count: int) -> list[int]:
    """One value for each of `count` axes."""
    listed = list(values) if isinstance(values, Sequence) else [values]
    if not all(isinstance(value, int) for value in listed):
        raise InvalidOp("a window's size, stride, padding and dilation cannot be dynamic")
    return listed * count if len(listed) == 1 else listed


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
    is_batched, count = b.rank(x) == b.rank(weight), b.rank(weight) - 2
    x = x if is_batched else b.reshape(x, (1, *b.shape(x)))
    if bias is not None:
        x, weight = c.widened(x), c.widened(weight)
    strides, dilations = _each(stride, count), _each(dilation, count)
    reaches = [(taps - 1) * gap for taps, gap in zip(b.shape(weight)[2:], dilations, strict=True)]
    low: Sequence[Dim]
    high: Sequence[Dim]
    if padding == "same":
        low, high = [reach // 2 for reach in reaches], [(reach + 1) // 2 for reach in reaches]
    else:
        low = high = _each(0 if isinstance(padding, str) else padding, count)
    if transposed:
        low = [reach - width for reach, width in zip(reaches, low, strict=True)]
        extras = zip(low, _each(output_padding, count), strict=True)
        high = [width + extra for width, extra in extras]
        x = pad_or_crop(b, _spread(b, x, strides), [0, 0, *low], [0, 0, *high])
        weight, strides = _transposed_filters(b, weight, groups), [1] * count
        low = high = [0] * count
    result = composites.convolve(b, x, weight, strides, low, high, dilations, groups)
    result = result if bias is None else b.add(result, per_channel(c, bias, result))
    return result if is_batched else b.reshape(result, b.shape(result)[1:])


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


def _spread(b: Builder, x: Value, strides: Sequence[int]) -> Value:
    """`x` with its places `strides` apart, and zeros between them."""
    steps = [1, 1, *strides]
    if set(steps) == {1}:
        return x
    shape = [(size - 1) * step + 1 for size, step in zip(b.shape(x), steps, strict=True)]
    return b.update(b.full(shape, 0, b.dtype(x)), x, [0] * len(shape), steps)


def _transposed_filters(b: Builder, weight: Value, groups: int) -> Value:
    channels, features, *taps = b.shape(weight)
    weight = b.reshape(weight, (groups, channels // groups, features, *taps))
    weight = b.transpose(weight, [0, 2, 1, *range(3, b.rank(weight))])
    weight = b.reshape(weight, (groups * features, channels // groups, *taps))
    return b.flip(weight, range(2, b.rank(weight)))


@dataclass(frozen=True)
class _Window:
    """How a window slides along one axis."""

    size: Dim
    taps: int
    stride: int
    padding: int
    dilation: int
    ceil_mode: bool

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def count(self) -> Dim:
        room = self.size + 2 * self.padding - self.span
        if not self.ceil_mode:
            return room // self.stride + 1
        # The last window may overhang, but it must start before the padding on the right.
        inside = dims.ceil_divide(self.size + self.padding, self.stride)
        return dims.minimum(dims.ceil_divide(room, self.stride) + 1, inside)

    @property
    def high(self) -> Dim:
        if not self.ceil_mode:
            return self.padding
        return dims.maximum(
            (self.count - 1) * self.stride + self.span - self.size - self.padding, 0
        )

    def starts(self, b: Builder) -> Value:
        return b.sub(b.mul(b.iota(self.count), self.stride), self.padding)


def _windows(
    b: Builder, x: Value, rank: int, taps: Ints, stride: Ints, *rest: Ints, ceil_mode: bool
) -> list[_Window]:
    columns = (_each(values, rank) for values in (taps, stride or taps, *rest))
    return [_Window(*row, ceil_mode) for row in zip(b.shape(x)[-rank:], *columns, strict=True)]  # type: ignore[call-arg]


def _pool(b: Builder, combiner: str, x: Value, windows: Sequence[_Window]) -> Value:
    return composites.pool(
        b,
        combiner,
        x,
        [window.taps for window in windows],
        [window.stride for window in windows],
        [window.padding for window in windows],
        [window.high for window in windows],
        [window.dilation for window in windows],
        identity(combiner, b.dtype(x)),
    )


def _along(b: Builder, vector: Value, later_axes: int) -> Value:
    return b.reshape(vector, (*b.shape(vector), *[1] * later_axes))


def _positions_of_maxima(b: Builder, x: Value, peaks: Value, windows: Sequence[_Window]) -> Value:
    """Where in its flattened plane each peak lies: the first of equals, or the last NaN."""
    rank, lead = len(windows), b.rank(x) - len(windows)
    position, inside = b.constant(0, I64), b.constant(True)
    indices = []
    for axis, window in enumerate(windows):
        taps = _along(b, b.mul(b.iota(window.taps), window.dilation), rank - 1 - axis)
        index = b.add(_along(b, window.starts(b), 2 * rank - 1 - axis), taps)
        size = b.from_dim(window.size)
        fits = b.apply("and", b.apply("le", 0, index), b.apply("lt", index, size))
        position, inside = b.add(b.mul(position, size), index), b.apply("and", inside, fits)
        indices.append(index)
    seen = b.gather(x, indices, lead)
    tap_axes = range(lead + rank, lead + 2 * rank)
    is_peak = b.apply("and", inside, b.apply("eq", seen, _along(b, peaks, rank)))
    first = b.reduce("min", b.select(is_peak, position, 2**62), tap_axes)
    is_nan = b.apply("and", inside, composites.is_nan(b, seen))
    last_nan = b.reduce("max", b.select(is_nan, position, -1), tap_axes)
    return b.select(composites.is_nan(b, peaks), last_nan, first)


def _cell_bounds(b: Builder, size: Dim, count: Dim) -> tuple[Value, Value]:
    """Where each cell of an adaptive pool starts and ends."""
    scaled, divisor = b.mul(b.iota(count), b.from_dim(size)), b.from_dim(count)
    return b.div(scaled, divisor), b.div(b.add(scaled, b.from_dim(size + count - 1)), divisor)


def _adaptive(c: Call, combiner: str, x: Value, counts: Sequence[Dim]) -> Value:
    """The maximum of each cell for "max", and the mean for "add"."""
    b, x = c.b, c.widened(x)
    axes = range(b.rank(x) - len(counts), b.rank(x))
    if combiner == "add" and set(counts) == {1}:
        return composites.mean(b, x, axes, keepdims=True)
    for axis, count in zip(axes, counts, strict=True):
        shape, later = b.shape(x), b.rank(x) - 1 - axis
        size = shape[axis]
        if size % count == 0:
            cells = b.reshape(x, (*shape[:axis], count, size // count, *shape[axis + 1 :]))
            lengths = b.from_dim(size // count)
        else:
            starts, ends = _cell_bounds(b, size, count)
            index = b.add(_along(b, starts, 1), b.iota(size // count + 2))
            inside = _along(b, b.apply("lt", index, _along(b, ends, 1)), later)
            cells = b.select(inside, b.gather(x, [index], axis), identity(combiner, c.wide))
            lengths = _along(b, b.sub(ends, starts), later)
        x = b.reduce(combiner, cells, [axis + 1])
        x = b.div(x, b.cast(lengths, c.wide)) if combiner == "add" else x
    return x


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
        b = c.b
        windows = _windows(b, x, rank, kernel_size, stride, padding, dilation, ceil_mode=ceil_mode)
        peaks = _pool(b, "max", x, windows)
        if not isinstance(c.node.meta["val"], tuple | list):
            return peaks
        return peaks, _positions_of_maxima(b, x, peaks, windows) if _uses_indices(c) else None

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
        b = c.b
        windows = _windows(b, x, rank, kernel_size, stride, padding, 1, ceil_mode=ceil_mode)
        totals = _pool(b, "add", c.widened(x), windows)
        if divisor_override or (
            not ceil_mode and (count_include_pad or not any(_each(padding, 1)))
        ):
            area = dims.product(window.taps for window in windows)
            return b.div(totals, c.widened(divisor_override or area))
        divisor = b.constant(1, I64)
        for axis, window in enumerate(windows):
            margin, starts = window.padding if count_include_pad else 0, window.starts(b)
            ends = b.apply("min", b.add(starts, window.taps), b.from_dim(window.size + margin))
            lengths = b.sub(ends, b.apply("max", starts, -margin))
            divisor = b.mul(divisor, _along(b, lengths, rank - 1 - axis))
        return b.div(totals, b.cast(divisor, c.wide))

    @converts(f"adaptive_avg_pool{rank}d", f"_adaptive_avg_pool{rank}d")
    def adaptive_average_pool(c: Call, x: Value, output_size: Sequence[Dim]) -> Value:
        return _adaptive(c, "add", x, list(output_size) * (rank // len(output_size)))

    @converts(f"adaptive_max_pool{rank}d")
    def adaptive_max_pool(c: Call, x: Value, output_size: Sequence[Dim]) -> tuple[Value, None]:
        if _uses_indices(c):
            raise InvalidOp("adaptive max pooling cannot return indices; use max_pool")
        return _adaptive(c, "max", x, list(output_size) * (rank // len(output_size))), None


for _rank in (1, 2, 3):
    _pooling(_rank)
