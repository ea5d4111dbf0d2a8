"""Fourier transforms, windows and mel filters. A complex number is a last axis of size 2."""

import math

from tensorc.dialects import composites, dims, fourier
from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.diagnostics import InvalidOp
from tensorc.dialects.dims import Dim
from tensorc.dialects.types import F64
from tensorc.frontends.onnx import arguments
from tensorc.frontends.onnx.calls import Call, converts


def _parts(b: Builder, x: Value) -> list[Value]:
    """The real part of `x`, and the imaginary part if it has one."""
    if b.rank(x) < 2 or b.shape(x)[-1] not in (1, 2):
        raise InvalidOp(f"a signal needs a last axis of size 1 or 2 behind others, got {b.type(x)}")
    *shape, count = b.shape(x)
    assert isinstance(count, int)
    x = composites.widen(b, x)
    return [b.reshape(b.narrow(x, len(shape), n, 1), shape) for n in range(count)]


def _signal(parts: list[Value]) -> fourier.Signal:
    return parts[0], parts[1] if len(parts) > 1 else None


def _joined(c: Call, parts: list[Value]) -> Value:
    b, dtype = c.b, c.input_dtype(0)
    columns = [b.reshape(b.cast(part, dtype), (*b.shape(part), 1)) for part in parts]
    return b.concat(columns, b.rank(parts[0]))


def _resized(b: Builder, x: Value, length: Dim) -> Value:
    """`x` with its last axis cut, or padded with zeros."""
    last, size = b.rank(x) - 1, b.shape(x)[-1]
    padded = b.pad(x, [0] * b.rank(x), [*[0] * last, dims.maximum(length - size, 0)])
    return b.narrow(padded, last, 0, length)


def _spectrum(c: Call, parts: list[Value]) -> list[Value]:
    b, length = c.b, c.b.shape(parts[0])[-1]
    if c["onesided"] and len(parts) > 1:
        raise InvalidOp("a one-sided spectrum needs a real signal; set onesided to 0")
    count = length // 2 + 1 if c["onesided"] else length
    return [b.narrow(x, b.rank(x) - 1, 0, count) for x in fourier.transform(b, _signal(parts))]


def _require_positive(c: Call, size: Dim, name: str) -> None:
    c.require_nonnegative(size - 1, f"{name} must be positive, got {{}}", size)


@converts("DFT")
def _dft(c: Call) -> Value:
    b, parts = c.b, _parts(c.b, c.tensor(0))
    rank = b.rank(parts[0])
    axis = c.axis(arguments.one_int(c, 2, "axis") if c.has(2) else c.get("axis", -2), rank + 1)
    if axis == rank:
        raise InvalidOp("the last axis holds real and imaginary parts; transform another")
    order = sorted(range(rank), key=lambda n: n == axis)
    parts, size = [b.transpose(part, order) for part in parts], b.shape(parts[0])[axis]
    is_real_inverse = c["inverse"] and c["onesided"]
    length = 2 * (size - 1) if is_real_inverse else size
    length = arguments.one_size(c, 1, "dft_length") if c.has(1) else length
    _require_positive(c, length, "the length of a transform")
    parts = [_resized(b, part, length // 2 + 1 if is_real_inverse else length) for part in parts]
    if is_real_inverse:
        parts = [fourier.real_inverse(b, _signal(parts), length)]
    elif c["inverse"]:
        parts = list(fourier.transform(b, _signal(parts), inverse=True))
    else:
        parts = _spectrum(c, parts)
    if c["inverse"]:
        parts = [b.div(part, b.cast(b.from_dim(length), b.dtype(part))) for part in parts]
    return _joined(c, [b.transpose(part, map(order.index, range(rank))) for part in parts])


@converts("STFT")
def _stft(c: Call) -> Value:
    b, parts = c.b, _parts(c.b, arguments.ranked(c, 0, "signal", 3))
    step, size = arguments.one_size(c, 1, "frame_step"), b.shape(parts[0])[1]
    window = composites.widen(b, arguments.ranked(c, 2, "window", 1)) if c.has(2) else None
    length = size if window is None else b.shape(window)[0]
    length = arguments.one_size(c, 3, "frame_length") if c.has(3) else length
    _require_positive(c, step, "frame_step")
    _require_positive(c, length, "frame_length")
    c.require_nonnegative(size - length, "a frame of {} does not fit a signal of {}", length, size)
    count = (size - length) // dims.maximum(step, 1) + 1
    starts = b.mul(b.reshape(b.iota(count), (count, 1)), b.from_dim(step))
    frames = [b.gather(part, [b.add(starts, b.iota(length))], 1) for part in parts]
    if window is not None:
        c.require_equal(b.shape(window)[0], length, "a window of {} does not fit a frame of {}")
        frames = [b.mul(frame, b.reshape(window, [length])) for frame in frames]
    return _joined(c, _spectrum(c, frames))


@converts("HannWindow", "HammingWindow", "BlackmanWindow")
def _window(c: Call) -> Value:
    b, size = c.b, arguments.one_size(c, 0, "size")
    constant, *weights = {
        "HannWindow": (0.5, -0.5),
        "HammingWindow": (c.get("alpha", 25 / 46), -c.get("beta", 21 / 46)),
        "BlackmanWindow": (0.42, -0.5, 0.08),
    }[c.op_type]
    period = b.cast(b.from_dim(size if c["periodic"] else size - 1), F64)
    angles = b.div(b.mul(b.cast(b.iota(size), F64), math.tau), period)
    result = b.constant(constant, F64)
    for harmonic, weight in enumerate(weights, 1):
        result = b.add(result, b.mul(b.apply("cos", b.mul(angles, harmonic)), weight))
    return b.cast(result, c.dtype(c["output_datatype"]))


@converts("MelWeightMatrix")
def _mel_weight_matrix(c: Call) -> Value:
    b = c.b
    bands, length = arguments.one_size(c, 0, "num_mel_bins"), arguments.one_size(c, 1, "dft_length")
    rate, lowest, highest = (b.cast(arguments.scalar(c, n), F64) for n in (2, 3, 4))

    def real(size: Dim) -> Value:
        return b.cast(b.from_dim(size), F64)

    # The mel scale's constant factor cancels on the way back to hertz.
    low, high = (b.apply("log1p", b.div(edge, 700)) for edge in (lowest, highest))
    step = b.div(b.sub(high, low), real(bands + 2))
    hertz = b.mul(b.apply("expm1", b.add(b.mul(b.cast(b.iota(bands + 2), F64), step), low)), 700)
    corners = b.apply("floor", b.div(b.mul(hertz, real(length + 1)), rate))
    count = length // 2 + 1
    is_inside = b.apply("and", b.apply("le", 0, corners), b.apply("le", corners, real(count)))
    b.require(is_inside, "the edges must lie between 0 and half the sample rate")
    left, centre, right = (b.narrow(corners, 0, n, bands) for n in range(3))
    bins = b.cast(b.reshape(b.iota(count), (count, 1)), F64)
    rising = b.div(b.sub(bins, left), b.sub(centre, left))
    falling = b.div(b.sub(right, bins), b.sub(right, centre))
    slopes = b.apply("max", b.select(b.apply("lt", bins, centre), rising, falling), 0)
    result = b.select(b.apply("eq", bins, centre), 1, slopes)
    return b.cast(result, c.dtype(c["output_datatype"]))
