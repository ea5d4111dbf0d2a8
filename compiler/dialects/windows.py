"""Sliding windows, and the convolutions over them. Tensors are [batch, channels, places...]."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tensorc.dialects import composites, dims, padding
from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.composites import require_equal
from tensorc.dialects.diagnostics import InvalidOp
from tensorc.dialects.dims import Dim
from tensorc.dialects.ops.contractions import LABELS


@dataclass(frozen=True)
class Window:
    """How a window slides along one axis of `size` elements, padded by `low` and `high`."""

    size: Dim
    taps: Dim
    stride: int = 1
    low: Dim = 0
    high: Dim = 0
    dilation: int = 1
    ceil_mode: bool = False

    def __post_init__(self) -> None:
        if min(self.stride, self.dilation) < 1 or dims.is_nonnegative(-self.taps):
            found = f"{self.taps}, {self.stride} and {self.dilation}"
            raise InvalidOp(f"a window's size, stride and dilation must be positive, got {found}")

    @property
    def span(self) -> Dim:
        return (self.taps - 1) * self.dilation + 1

    @property
    def count(self) -> Dim:
        room = self.size + self.low + self.high - self.span
        if not self.ceil_mode:
            return room // self.stride + 1
        # The last window may overhang, but it must start before the padding on the right.
        inside = dims.ceil_divide(self.size + self.low, self.stride)
        return dims.minimum(dims.ceil_divide(room, self.stride) + 1, inside)

    @property
    def overhang(self) -> Dim:
        """The padding on the right that gives exactly `count` places."""
        if not self.ceil_mode:
            return self.high
        return dims.maximum((self.count - 1) * self.stride + self.span - self.size - self.low, 0)

    def positions(self, b: Builder) -> Value:
        """[taps, count]: what each tap reads at each place, which may lie in the padding."""
        starts = b.sub(b.mul(b.iota(self.count), self.stride), b.from_dim(self.low))
        return b.add(starts, along(b, b.mul(b.iota(self.taps), self.dilation), 1))

    def spread_from(self, places: Dim, extra: Dim = 0) -> "Window":
        """This window over the result of a transposed convolution of `places` elements."""
        size = (places - 1) * self.stride + self.span - self.low - self.high + extra
        return replace(self, size=size)


def along(b: Builder, x: Value, later_axes: int) -> Value:
    """`x` with that many more axes of size 1, so that it broadcasts along earlier ones."""
    return b.reshape(x, (*b.shape(x), *[1] * later_axes))


def component(b: Builder, x: Value, axis: int, which: int) -> Value:
    shape = b.shape(x)
    return b.reshape(b.narrow(x, axis, which, 1), (*shape[:axis], *shape[axis + 1 :]))


def is_between(b: Builder, index: Value, first: Dim, end: Dim) -> Value:
    low, high = (b.cast(b.from_dim(bound), b.dtype(index)) for bound in (first, end))
    return b.apply("and", b.apply("le", low, index), b.apply("lt", index, high))


def channels_last(b: Builder, x: Value) -> Value:
    return b.transpose(x, [0, *range(2, b.rank(x)), 1])


def channels_first(b: Builder, x: Value) -> Value:
    return b.transpose(x, [0, b.rank(x) - 1, *range(1, b.rank(x) - 1)])


def convolve(
    b: Builder, x: Value, filters: Value, windows: Sequence[Window], groups: int = 1
) -> Value:
    return composites.convolve(
        b,
        x,
        filters,
        [window.stride for window in windows],
        [window.low for window in windows],
        [window.high for window in windows],
        [window.dilation for window in windows],
        groups,
    )


def convolve_transposed(
    b: Builder, x: Value, filters: Value, windows: Sequence[Window], groups: int = 1
) -> Value:
    """`filters` are [channels, features / groups, taps...], and `windows` lie over the result.

    No zeros are put between the elements of `x`: they would multiply the work by the strides.
    """
    channels, features, *taps = b.shape(filters)
    filters = b.reshape(filters, (groups, channels // groups, features, *taps))
    if all(w.stride == 1 or (w.dilation == 1 and w.taps % w.stride == 0) for w in windows):
        return _convolve_by_phase(b, x, filters, windows)
    batch, found, *places = b.shape(x)
    count, dtype = len(places), b.dtype(x)
    x = b.reshape(channels_last(b, x), (batch, *places, groups, found // groups))
    here, there = LABELS[26 : 26 + count], LABELS[39 : 39 + count]
    equation = f"n{here}gc,gcf{there}->n{here}{there}gf"
    parts = b.contract(composites.widen(b, x), composites.widen(b, filters), equation)
    parts = b.reshape(parts, (batch, *places, *taps, groups * features))
    paired = [axis + side for axis in range(1, count + 1) for side in (0, count)]
    parts = b.transpose(parts, [0, *paired, 2 * count + 1])
    return channels_first(b, b.cast(_overlap_and_add(b, parts, 1, windows), dtype))


def _convolve_by_phase(b: Builder, x: Value, filters: Value, windows: Sequence[Window]) -> Value:
    """Each position within a stride is a feature of one plain convolution, with its own taps."""
    groups, channels, features, *_ = b.shape(filters)
    assert isinstance(groups, int)
    count, strides = len(windows), [window.stride for window in windows]
    split = [size for w in windows for size in (w.taps // w.stride, w.stride)]
    filters = b.reshape(filters, (groups, channels, features, *split))
    tap_axes, phase_axes = range(3, 3 + 2 * count, 2), range(4, 3 + 2 * count, 2)
    filters = b.transpose(b.flip(filters, tap_axes), [0, *phase_axes, 2, 1, *tap_axes])
    filters = b.reshape(filters, (groups * dims.product(strides) * features, channels, *split[::2]))

    # The whole result would start at -low; only the strides that meet [0, size) are computed.
    firsts = [w.low // w.stride for w in windows]
    ends = [dims.ceil_divide(w.low + w.size, w.stride) for w in windows]
    low = [(w.taps // w.stride - 1) * w.dilation - n for w, n in zip(windows, firsts, strict=True)]
    high = [end - size for end, size in zip(ends, b.shape(x)[2:], strict=True)]
    x = padding.pad_or_crop(b, x, [0, 0, *low], [0, 0, *high])
    none, dilations = [0] * count, [window.dilation for window in windows]
    result = composites.convolve(b, x, filters, [1] * count, none, none, dilations, groups)

    batch, _, *places = b.shape(result)
    result = b.reshape(channels_last(b, result), (batch, *places, groups, *strides, features))
    paired = [axis + side for axis in range(1, count + 1) for side in (0, count + 1)]
    result = b.transpose(result, [0, *paired, count + 1, 2 * count + 2])
    sizes = [size * stride for size, stride in zip(places, strides, strict=True)]
    result = b.reshape(result, (batch, *sizes, groups * features))
    starts = [0, *(w.low % w.stride for w in windows), 0]
    result = b.slice(result, starts, (batch, *(w.size for w in windows), groups * features))
    return channels_first(b, result)


def unfold(b: Builder, x: Value, windows: Sequence[Window]) -> Value:
    """[batch, channels * taps, places]: what each window holds."""
    batch, channels, *_ = b.shape(x)
    x = b.pad(x, [0, 0, *(w.low for w in windows)], [0, 0, *(w.high for w in windows)])
    for window in windows:
        message = "a window of {} does not fit a size of {}"
        b.require_nonnegative(window.count - 1, message, window.span, window.size)
    unpadded = [replace(w, size=w.low + w.size + w.high, low=0, high=0) for w in windows]
    seen = b.gather(x, crossed(b, [window.positions(b) for window in unpadded]), 2)
    taps, places = dims.product(w.taps for w in windows), dims.product(w.count for w in windows)
    return b.reshape(seen, (batch, channels * taps, places))


def crossed(b: Builder, tables: Sequence[Value]) -> list[Value]:
    """A [taps, count] for each axis, shaped to broadcast to [all taps..., all counts...]."""
    results = []
    for axis, table in enumerate(tables):
        shape: list[Dim] = [1] * (2 * len(tables))
        shape[axis], shape[len(tables) + axis] = b.shape(table)
        results.append(b.reshape(table, shape))
    return results


def fold(b: Builder, columns: Value, windows: Sequence[Window]) -> Value:
    """The transpose of `unfold`: windows that overlap are summed."""
    batch, rows, found = b.shape(columns)
    taps, counts = [w.taps for w in windows], [w.count for w in windows]
    require_equal(b, found, dims.product(counts), "got {} columns, but the windows have {} places")
    parts = b.reshape(columns, (batch, rows // dims.product(taps), *taps, *counts))
    paired = [axis + side for axis in range(2, len(taps) + 2) for side in (len(taps), 0)]
    parts = composites.widen(b, b.transpose(parts, [0, 1, *paired]))
    return b.cast(_overlap_and_add(b, parts, 2, windows), b.dtype(columns))


def _overlap_and_add(b: Builder, parts: Value, first: int, windows: Sequence[Window]) -> Value:
    """From axis `first`, each pair of a place and a tap becomes the position that they reach."""
    for axis, window in enumerate(windows, first):
        position = b.add(b.iota(window.size), b.from_dim(window.low))
        stride = b.from_dim(window.stride)
        if window.dilation == 1:
            turns = b.mul(b.iota(dims.ceil_divide(window.taps, window.stride)), stride)
            tap = b.add(along(b, turns, 1), composites.floor_mod(b, position, stride))
        else:
            tap = along(b, b.iota(window.taps), 1)
        start = b.sub(position, b.mul(tap, window.dilation))
        place = b.div(start, stride)
        fits = b.apply(
            "and", b.apply("eq", b.mul(place, stride), start), is_between(b, tap, 0, window.taps)
        )
        fits = b.apply("and", fits, is_between(b, place, 0, b.shape(parts)[axis]))
        terms = b.gather(parts, [place, tap], axis)
        terms = b.select(along(b, fits, b.rank(parts) - axis - 2), terms, 0)
        parts = b.reduce("add", terms, [axis])
    return parts
