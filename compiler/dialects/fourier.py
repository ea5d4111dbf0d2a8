"""Discrete Fourier transforms along the last axis, of any length, as matrix products.

A short length is one product. A long one is split into factors as Cooley and Tukey do, and one
with no small factor, or a dynamic one, becomes a convolution of a friendlier length (Bluestein).
"""

import math

from tensorc.dialects import dims
from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.dims import Dim
from tensorc.dialects.types import F64, I64, DType

Complex = tuple[Value, Value]
"""Real and imaginary parts, of float32 or float64."""
Signal = tuple[Value, Value | None]
"""The same, where a real signal has no imaginary part."""

MAX_DIRECT = 128
"""The longest static transform that is one product."""
MAX_RADIX = 64


def transform(b: Builder, x: Signal, inverse: bool = False) -> Complex:
    """NumPy's `fft`, or its `ifft` without the division by the length."""
    *batch, length = shape = b.shape(x[0])
    rows = _reshaped(b, x, (dims.product(batch), length))
    real, imaginary = _transform_rows(b, rows, 1 if inverse else -1)
    return b.reshape(real, shape), b.reshape(imaginary, shape)


def real_inverse(b: Builder, x: Signal, length: Dim) -> Value:
    """NumPy's `irfft` without the division. `x` has `length // 2 + 1` frequencies."""
    steps = b.iota(length)
    opposite = b.sub(b.from_dim(length), steps)
    mirrored, last = [b.apply("min", steps, opposite)], b.rank(x[0]) - 1
    real, imaginary = b.gather(x[0], mirrored, last), None
    if x[1] is not None:
        imaginary = b.gather(x[1], mirrored, last)
        imaginary = b.select(b.apply("lt", opposite, steps), b.apply("neg", imaginary), imaginary)
        is_real = b.apply("or", b.apply("eq", steps, 0), b.apply("eq", steps, opposite))
        imaginary = b.select(is_real, 0, imaginary)
    return transform(b, (real, imaginary), inverse=True)[0]


def _transform_rows(b: Builder, x: Signal, sign: int) -> Complex:
    length = b.shape(x[0])[1]
    if not isinstance(length, int):
        return _by_convolution(b, x, sign)
    if length <= MAX_DIRECT:
        return _product(b, x, _twiddles(b, length, length, length, sign, x[0]), "rn,nk->rk")
    most = min(math.isqrt(length), MAX_RADIX)
    candidates = [*range(most, 1, -1), *range(most + 1, MAX_DIRECT + 1)]
    radix = next((n for n in candidates if length % n == 0), None)
    if radix is None:
        return _by_convolution(b, x, sign)
    return _in_two_steps(b, x, radix, length // radix, sign)


def _in_two_steps(b: Builder, x: Signal, radix: Dim, rest: Dim, sign: int) -> Complex:
    rows, like = b.shape(x[0])[0], x[0]
    columns = _reshaped(b, x, (rows, radix, rest))
    first = _product(b, columns, _twiddles(b, radix, radix, radix, sign, like), "rnm,nk->rkm")
    turned = _times(b, first, _twiddles(b, radix, rest, radix * rest, sign, like))
    if isinstance(rest, int) and rest > MAX_DIRECT:
        inner = transform(b, turned, inverse=sign > 0)
        real, imaginary = (b.transpose(part, [0, 2, 1]) for part in inner)
    else:
        real, imaginary = _product(
            b, turned, _twiddles(b, rest, rest, rest, sign, like), "rkm,mj->rjk"
        )
    return b.reshape(real, (rows, radix * rest)), b.reshape(imaginary, (rows, radix * rest))


def _by_convolution(b: Builder, x: Signal, sign: int) -> Complex:
    length, dtype = b.shape(x[0])[1], b.dtype(x[0])
    padded: Dim
    if isinstance(length, int):
        side, padded = None, 1 << (2 * length - 1).bit_length()
    else:
        root = b.apply("sqrt", b.cast(b.from_dim(2 * length), F64))
        side = dims.maximum(b.dim(b.cast(root, I64)) + 1, 1)
        padded = side * side

    def long_transform(y: Signal, direction: int) -> Complex:
        if side is None:
            return _transform_rows(b, y, direction)
        return _in_two_steps(b, y, side, side, direction)

    steps = b.iota(padded)
    distance = b.apply("min", steps, b.sub(b.from_dim(padded), steps))
    response = _roots(b, b.mul(distance, distance), 2 * length, -sign, dtype)
    chirp = _roots(b, b.mul(b.iota(length), b.iota(length)), 2 * length, sign, dtype)
    real, imaginary = (b.pad(part, [0, 0], [0, padded - length]) for part in _times(b, x, chirp))
    spectrum = _times(
        b,
        long_transform((real, imaginary), -1),
        long_transform(_reshaped(b, response, (1, padded)), -1),
    )
    scale = b.cast(b.from_dim(padded), dtype)
    real, imaginary = (b.div(b.narrow(y, 1, 0, length), scale) for y in long_transform(spectrum, 1))
    return _times(b, (real, imaginary), chirp)


def _twiddles(b: Builder, rows: Dim, columns: Dim, order: Dim, sign: int, like: Value) -> Complex:
    powers = b.mul(b.reshape(b.iota(rows), (rows, 1)), b.iota(columns))
    return _roots(b, powers, order, sign, b.dtype(like))


def _roots(b: Builder, powers: Value, order: Dim, sign: int, dtype: DType) -> Complex:
    """`exp(sign * 2j * pi * powers / order)`, with exact zeros on the axes."""
    whole = b.from_dim(order)
    powers = b.apply("rem", powers, whole)
    angle = b.mul(b.div(b.cast(powers, F64), b.cast(whole, F64)), sign * math.tau)
    is_on_axis = b.apply("eq", b.apply("rem", b.mul(powers, 4), whole), 0)
    cos, sin = (b.apply(name, angle) for name in ("cos", "sin"))
    cos, sin = (b.select(is_on_axis, b.apply("round", part), part) for part in (cos, sin))
    return b.cast(cos, dtype), b.cast(sin, dtype)


def _reshaped(b: Builder, x: Signal, shape: dims.Shape) -> Signal:
    return b.reshape(x[0], shape), None if x[1] is None else b.reshape(x[1], shape)


def _times(b: Builder, x: Signal, y: Complex) -> Complex:
    return _product(b, x, y, None)


def _product(b: Builder, x: Signal, y: Complex, equation: str | None) -> Complex:
    """A contraction, or with no equation an element-wise product."""

    def multiply(left: Value, right: Value) -> Value:
        return b.mul(left, right) if equation is None else b.contract(left, right, equation)

    real, imaginary = multiply(x[0], y[0]), multiply(x[0], y[1])
    if x[1] is None:
        return real, imaginary
    return b.sub(real, multiply(x[1], y[1])), b.add(imaginary, multiply(x[1], y[0]))
