"""Convolution, pooling and padding."""

import functools
from collections.abc import Sequence
from dataclasses import replace

from tensorc.dialects import composites, dims, elementary, padding, pooling, windows
from tensorc.dialects.builder import Value
from tensorc.dialects.diagnostics import InvalidOp
from tensorc.dialects.dims import Dim
from tensorc.dialects.sampling import deformed_convolution
from tensorc.dialects.windows import Window, along
from tensorc.frontends.onnx.arguments import choice, ranked
from tensorc.frontends.onnx.calls import Call, converts

_SAME = ("SAME_UPPER", "SAME_LOWER")


def _listed(c: Call, name: str, count: int, default: int) -> list[int]:
    values = c.get(name) or [default] * count
    if len(values) != count:
        raise InvalidOp(f"{name} needs {count} values, got {values}")
    return list(values)


def _explicit(c: Call, sizes: Sequence[Dim], taps: Sequence[Dim]) -> list[Window]:
    """The windows that the attributes give, but for automatic padding."""
    count, mode = len(sizes), choice(c, "auto_pad", "NOTSET", "VALID", *_SAME)
    if not count or len(taps) != count:
        raise InvalidOp(f"a window of {len(taps)} axes cannot slide over {count} spatial axes")
    for found, stated in zip(taps, _listed(c, "kernel_shape", count, 0), strict=True):
        if stated:
            c.require_equal(found, stated, "the filters have {} taps, but kernel_shape says {}")
    strides, dilations = _listed(c, "strides", count, 1), _listed(c, "dilations", count, 1)
    pads = _listed(c, "pads", 2 * count, 0) if mode == "NOTSET" else [0] * (2 * count)
    ceil_mode = mode == "NOTSET" and bool(c.get("ceil_mode"))
    rows = zip(sizes, taps, strides, pads[:count], pads[count:], dilations, strict=True)
    return [replace(Window(*row), ceil_mode=ceil_mode) for row in rows]


def _padded_by(c: Call, window: Window, total: Dim) -> Window:
    low = total // 2 if c["auto_pad"] == "SAME_UPPER" else total - total // 2
    return replace(window, low=low, high=total - low)


def windows_of(c: Call, x: Value, taps: Sequence[Dim]) -> list[Window]:
    axes = _explicit(c, c.b.shape(x)[2:], taps)
    if c.get("auto_pad") not in _SAME:
        return axes
    reaches = ((dims.ceil_divide(w.size, w.stride) - 1) * w.stride + w.span for w in axes)
    pairs = zip(axes, reaches, strict=True)
    return [_padded_by(c, w, dims.maximum(reach - w.size, 0)) for w, reach in pairs]


def _groups(c: Call, name: str = "group") -> int:
    if c[name] < 1:
        raise InvalidOp(f"{name} must be positive, got {c[name]}")
    return int(c[name])


def convolve(c: Call, x: Value, filters: Value) -> Value:
    return windows.convolve(c.b, x, filters, windows_of(c, x, c.b.shape(filters)[2:]), _groups(c))


def _operands(c: Call, bias: int) -> tuple[Value, Value]:
    """With a bias to add, halves are widened so that the result is rounded once."""
    x, filters = c.tensor(0), c.tensor(1)
    return (_wide(c, 0), _wide(c, 1)) if c.has(bias) else (x, filters)


def _wide(c: Call, position: int) -> Value:
    return composites.widen(c.b, c.tensor(position))


def _with_bias(c: Call, x: Value, position: int) -> Value:
    if not c.has(position):
        return x
    bias = c.b.reshape(_wide(c, position), c.b.shape(x)[1:2])
    return c.b.add(x, along(c.b, bias, c.b.rank(x) - 2))


def _rounded(c: Call, x: Value) -> Value:
    return c.b.cast(x, c.input_dtype(0))


@converts("Conv")
def _conv(c: Call) -> Value:
    return _rounded(c, _with_bias(c, convolve(c, *_operands(c, 2)), 2))


@converts("ConvTranspose")
def _conv_transpose(c: Call) -> Value:
    b, (x, filters) = c.b, _operands(c, 2)
    axes = _explicit(c, b.shape(x)[2:], b.shape(filters)[2:])
    extras = _listed(c, "output_padding", len(axes), 0)
    wanted = c.get("output_shape")
    if wanted:
        wanted = (
            wanted[2:] if len(wanted) == b.rank(x) else _listed(c, "output_shape", len(axes), 0)
        )
    elif c["auto_pad"] in _SAME:
        wanted = [axis.size * axis.stride for axis in axes]
    for n, (axis, extra) in enumerate(zip(axes, extras, strict=True)):
        if not wanted:
            axes[n] = axis.spread_from(axis.size, extra)
            continue
        total = (axis.size - 1) * axis.stride + axis.span + extra - wanted[n]
        # Without automatic padding, a result larger than the whole one grows at its end.
        total = total if c["auto_pad"] in _SAME else dims.maximum(total, 0)
        axes[n] = replace(_padded_by(c, axis, total), size=wanted[n])
    result = windows.convolve_transposed(b, x, filters, axes, _groups(c))
    return _rounded(c, _with_bias(c, result, 2))


@converts("DeformConv")
def _deform_conv(c: Call) -> Value:
    x, filters, offsets = (_wide(c, n) for n in range(3))
    mask, axes = _wide(c, 4) if c.has(4) else None, windows_of(c, x, c.b.shape(filters)[2:])
    groups = _groups(c), _groups(c, "offset_group")
    result = deformed_convolution(c.b, x, filters, offsets, mask, axes, *groups)
    return _rounded(c, _with_bias(c, result, 3))


@converts("CausalConvWithState")
def _causal_conv(c: Call) -> list[Value]:
    b, x, filters, gap = c.b, c.tensor(0), _wide(c, 1), c.get("dilation", 1)
    if b.rank(x) != 3 or b.rank(filters) != 3 or not isinstance(taps := b.shape(filters)[2], int):
        raise InvalidOp("the input and the weight need three axes, and the kernel a static size")
    batch, channels, length = b.shape(x)
    kept = Window(length, taps, dilation=gap).span - 1
    past = c.tensor(3) if c.has(3) else b.full((batch, channels, kept), 0, b.dtype(x))
    if b.rank(past) != 3:
        raise InvalidOp(f"the state needs three axes, got {b.type(past)}")
    c.require_equal(b.shape(past)[2], kept, "the state holds {} samples, but needs {}")
    samples, filters = b.concat([past, x], 2), b.reshape(filters, (channels, taps))
    # A sum of shifted products stays in this layout, and allows a length of zero.
    terms = [
        b.mul(
            composites.widen(b, b.narrow(samples, 2, tap * gap, length)),
            b.narrow(filters, 1, tap, 1),
        )
        for tap in range(taps)
    ]
    result = _with_bias(c, functools.reduce(b.add, terms), 2)
    if choice(c, "activation", "none", "silu", "swish") != "none":
        result = b.mul(result, composites.sigmoid(b, result))
    return [_rounded(c, result), b.narrow(samples, 2, length, kept)]


@converts("Col2Im")
def _col2im(c: Call) -> Value:
    return windows.fold(c.b, ranked(c, 0, "the input", 3), _explicit(c, c.sizes(1), c.ints(2)))


@converts("MaxPool")
def _max_pool(c: Call) -> list[Value]:
    b, x = c.b, c.tensor(0)
    axes = windows_of(c, x, c["kernel_shape"])
    peaks = pooling.pool(b, "max", x, axes)
    if not c.wants(1):
        return [peaks]
    cells = [pooling.window_cells(b, axis) for axis in axes]
    positions = pooling.positions_of_maxima(b, x, peaks, cells, bool(c["storage_order"]))
    batch, channels, *sizes = b.shape(x)
    planes = along(b, b.reshape(b.iota(batch * channels), (batch, channels)), len(sizes))
    return [peaks, b.add(positions, b.mul(planes, b.from_dim(dims.product(sizes))))]


@converts("AveragePool")
def _average_pool(c: Call) -> Value:
    axes = windows_of(c, c.tensor(0), c["kernel_shape"])
    if c["count_include_pad"]:
        # ONNX's reference and tests count what a ceil-mode window overhangs. PyTorch does not.
        axes = [replace(axis, high=axis.overhang, ceil_mode=False) for axis in axes]
    return pooling.average(c.b, c.tensor(0), axes, bool(c["count_include_pad"]))


@converts("LpPool", "GlobalLpPool")
def _lp_pool(c: Call) -> Value:
    if c["p"] < 1:
        raise InvalidOp(f"p must be positive, got {c['p']}")
    b = c.b
    powers = elementary.power(b, b.apply("abs", _wide(c, 0)), c["p"])
    if c.op_type == "LpPool":
        totals = pooling.pool(b, "add", powers, windows_of(c, powers, c["kernel_shape"]))
    else:
        totals = b.reduce("add", powers, range(2, b.rank(powers)), keepdims=True)
    return _rounded(c, elementary.power(b, totals, 1 / c["p"]))


@converts("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(c: Call) -> Value:
    x = c.tensor(0)
    axes = range(2, c.b.rank(x))
    if c.op_type == "GlobalMaxPool":
        return c.b.reduce("max", x, axes, keepdims=True)
    return composites.mean(c.b, x, axes, keepdims=True)


@converts("MaxUnpool")
def _max_unpool(c: Call) -> Value:
    x = c.tensor(0)
    shape = c.b.shape(x)
    axes = _explicit(c, shape[2:], c["kernel_shape"])
    wanted = c.sizes(2) if c.has(2) else [*shape[:2], *(w.spread_from(w.size).size for w in axes)]
    if len(wanted) != len(shape):
        raise InvalidOp(f"an output_shape of {len(wanted)} sizes does not fit {c.b.type(x)}")
    return pooling.unpool(c.b, x, c.tensor(1), wanted, 0)


@converts("Pad")
def _pad(c: Call) -> Value:
    b, x, widths = c.b, c.tensor(0), c.sizes(1)
    rank = b.rank(x)
    axes = c.axes(c.ints(3), rank) if c.has(3) else list(range(rank))
    if len(widths) != 2 * len(axes):
        raise InvalidOp(f"padding {len(axes)} axes needs {2 * len(axes)} pads, got {len(widths)}")
    low: list[Dim] = [0] * rank
    high = low.copy()
    for n, axis in enumerate(axes):
        low[axis], high[axis] = widths[n], widths[len(axes) + n]
    if choice(c, "mode", "constant", "reflect", "edge", "wrap") != "constant":
        return padding.crop_and_extend(b, x, low, high, c["mode"])
    has_fill = c.has(2) and b.type(c.tensor(2)).size != 0
    return padding.pad_or_crop(b, x, low, high, b.reshape(c.tensor(2), ()) if has_fill else 0)
