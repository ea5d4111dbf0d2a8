"""Quantising, dequantising, and products of quantised tensors.

A product is written here as its definition, on operands widened to int32. `tc-integer-products`
finds that form, multiplies the 8-bit operands, and corrects for zero points by sums.
"""

import ml_dtypes
import numpy as np

from tensorc.dialects import composites, dims, types
from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.diagnostics import InvalidOp
from tensorc.dialects.dims import Shape
from tensorc.dialects.ops.contractions import CLIP_LIMIT
from tensorc.dialects.types import F32, F64, I8, I16, I32, U8, DType
from tensorc.frontends.onnx import ops_windows
from tensorc.frontends.onnx.calls import Call, converts

_NARROW_INTEGERS = (ml_dtypes.int2, ml_dtypes.uint2, ml_dtypes.int4, ml_dtypes.uint4)


def _widened(c: Call, position: int) -> Value:
    """An input. An initializer of a type that the dialect lacks takes one that holds its values."""
    dtype = c.input_dtype(position)
    if types.is_supported(dtype):
        return c.tensor(position)
    return c.array(c.constant(position).astype(I8 if dtype in _NARROW_INTEGERS else F32))


def _operand(c: Call, position: int) -> Value:
    """Weights of a reduced range are clipped to it. That changes none, and tells the passes."""
    b, x = c.b, _widened(c, position)
    known = c.known(position) if b.dtype(x) == I8 else None
    if known is None or not np.all(np.abs(known.astype(I16)) <= CLIP_LIMIT):
        return x
    return b.apply("min", b.apply("max", x, -CLIP_LIMIT), CLIP_LIMIT)


def _zero_point(c: Call, position: int) -> Value | None:
    """None if it is absent or all zeros, as the weights' usually is."""
    known = c.known(position)
    if not c.has(position) or (known is not None and not known.astype(F32).any()):
        return None
    return _widened(c, position)


def _centred(b: Builder, x: Value, zero: Value | None) -> Value:
    wide = F32 if types.is_float(b.dtype(x)) else I32
    if zero is None:
        return b.cast(x, wide)
    return b.sub(b.cast(x, wide), b.broadcast(b.cast(zero, wide), b.shape(x)))


def _saturated(b: Builder, steps: Value, zero: Value | None, dtype: DType) -> Value:
    """The integers nearest to `steps` away from the zero point."""
    level = b.apply("round", composites.widen(b, steps))
    if zero is not None:
        level = b.add(level, b.broadcast(b.cast(zero, b.dtype(level)), b.shape(level)))
    limits = np.iinfo(dtype)
    return b.cast(b.apply("min", b.apply("max", level, limits.min), limits.max), dtype)


# Scales and zero points, shaped to broadcast against what they belong to


def _along(b: Builder, parameter: Value, axis: int, rank: int) -> Value:
    """One for the whole tensor, or one for each position along `axis`."""
    size = b.type(parameter).size
    if size == 1:
        return b.reshape(parameter, ())
    if b.rank(parameter) != 1:
        found = types.format_shape(b.shape(parameter))
        raise InvalidOp(f"a scale or zero point must be a scalar or a vector here, got {found}")
    return b.reshape(parameter, (size, *[1] * (rank - 1 - axis)))


def _in_blocks(c: Call, parameter: Value, axis: int, shape: Shape) -> Value:
    b, block = c.b, c["block_size"]
    counts = (*shape[:axis], dims.ceil_divide(shape[axis], block), *shape[axis + 1 :])
    if b.rank(parameter) != len(shape):
        raise InvalidOp(f"a blocked scale needs a rank of {len(shape)}, got {b.rank(parameter)}")
    for found, wanted in zip(b.shape(parameter), counts, strict=True):
        c.require_equal(found, wanted, "a blocked scale or zero point has a size of {}, not {}")
    before, after = counts[: axis + 1], counts[axis + 1 :]
    repeated = b.broadcast(b.reshape(parameter, (*before, 1, *after)), (*before, block, *after))
    joined = b.reshape(repeated, (*before[:-1], before[-1] * block, *after))
    return b.narrow(joined, axis, 0, shape[axis])


def _by_attributes(c: Call, parameter: Value, shape: Shape) -> Value:
    block = c.get("block_size", 0)
    if block < 0:
        raise InvalidOp(f"block_size cannot be negative, got {block}")
    if c.b.type(parameter).size == 1:
        return c.b.reshape(parameter, ())
    axis = c.axis(c.get("axis", 1), len(shape))
    if block:
        return _in_blocks(c, parameter, axis, shape)
    return _along(c.b, parameter, axis, len(shape))


def _of_matrix(b: Builder, parameter: Value, is_left: bool) -> Value:
    """A vector runs down the rows of the left side, and across the columns of the right."""
    if b.rank(parameter) > 1 and b.type(parameter).size != 1:
        return parameter
    return _along(b, parameter, 0 if is_left else 1, 2)


# Conversions


@converts("QuantizeLinear")
def _quantize(c: Call) -> Value:
    b, x, scale = c.b, c.tensor(0), _widened(c, 1)
    asked = c.dtype(c["output_dtype"]) if c.get("output_dtype") else None
    dtype = b.dtype(c.tensor(2)) if c.has(2) else asked or U8
    if asked not in (None, dtype) or dtype.kind not in "iu" or dtype.itemsize > 2:
        raise InvalidOp(f"output_dtype must be the zero point's integer type, got {asked}")
    precision = c.dtype(c["precision"]) if c.get("precision") else b.dtype(scale)
    precision = precision if types.is_float(precision) else F64
    shape, zero = b.shape(x), _zero_point(c, 2)
    scale = b.broadcast(_by_attributes(c, b.cast(scale, precision), shape), shape)
    steps = b.div(b.cast(x, precision), scale)
    return _saturated(b, steps, None if zero is None else _by_attributes(c, zero, shape), dtype)


@converts("DequantizeLinear")
def _dequantize(c: Call) -> Value:
    b, x, scale, zero = c.b, _operand(c, 0), _widened(c, 1), _zero_point(c, 2)
    dtype = c.dtype(c["output_dtype"]) if c.get("output_dtype") else b.dtype(scale)
    if not types.is_float(dtype):
        raise InvalidOp(f"output_dtype must be a float type, got {dtype}")
    shape = b.shape(x)
    steps = _centred(b, x, None if zero is None else _by_attributes(c, zero, shape))
    scale = b.broadcast(_by_attributes(c, b.cast(scale, F32), shape), shape)
    return b.cast(b.mul(b.cast(steps, F32), scale), dtype)


@converts("DynamicQuantizeLinear")
def _quantize_dynamically(c: Call) -> list[Value]:
    b, x = c.b, c.tensor(0)
    low, high = (b.apply(end, b.reduce(end, x, range(b.rank(x))), 0) for end in ("min", "max"))
    scale = b.select(b.apply("eq", low, high), 1, b.div(b.sub(high, low), 255))
    zero = _saturated(b, b.div(b.apply("neg", low), scale), None, U8)
    return [_saturated(b, b.div(x, scale), zero, U8), scale, zero]


# Products


def _integer_matmul(c: Call, *sides: tuple[int, int]) -> Value:
    """Each side is the positions of an operand and of its zero point."""
    b, operands = c.b, []
    for side, (position, zero_position) in enumerate(sides):
        zero = _zero_point(c, zero_position)
        zero = None if zero is None else _of_matrix(b, zero, is_left=side == 0)
        operands.append(_centred(b, _operand(c, position), zero))
    return composites.matmul(b, *operands)


def _integer_convolution(c: Call, *sides: tuple[int, int]) -> Value:
    b, operands = c.b, []
    for side, (position, zero_position) in enumerate(sides):
        x, zero = _operand(c, position), _zero_point(c, zero_position)
        if zero is not None:
            zero = _along(b, zero, 0, b.rank(x)) if side else _scalar(c, zero)
        operands.append(_centred(b, x, zero))
    return ops_windows.convolve(c, *operands)


def _scalar(c: Call, parameter: Value) -> Value:
    size = c.b.type(parameter).size
    c.require_equal(size, 1, "an image's scale or zero point has {} elements, but needs {}")
    return c.b.reshape(parameter, ())


def _requantized(c: Call, sums: Value, scales: list[Value], zero: Value) -> Value:
    """`scales` are those of the two operands and of the result."""
    b = c.b
    left, right, result = (b.cast(scale, F32) for scale in scales)
    factor = b.broadcast(b.div(b.mul(left, right), result), b.shape(sums))
    return _saturated(b, b.mul(b.cast(sums, F32), factor), zero, b.dtype(zero))


@converts("MatMulInteger")
def _matmul_integer(c: Call) -> Value:
    return _integer_matmul(c, (0, 2), (1, 3))


@converts("QLinearMatMul")
def _qlinear_matmul(c: Call) -> Value:
    b = c.b
    left, right = _of_matrix(b, c.tensor(1), True), _of_matrix(b, c.tensor(4), False)
    scale, zero = (_of_matrix(b, c.tensor(position), True) for position in (6, 7))
    return _requantized(c, _integer_matmul(c, (0, 2), (3, 5)), [left, right, scale], zero)


@converts("ConvInteger")
def _conv_integer(c: Call) -> Value:
    return _integer_convolution(c, (0, 2), (1, 3))


@converts("QLinearConv")
def _qlinear_conv(c: Call) -> Value:
    b, sums = c.b, _integer_convolution(c, (0, 2), (3, 5))
    rank = b.rank(sums)
    if c.has(8):
        sums = b.add(sums, b.broadcast(_along(b, c.tensor(8), 1, rank), b.shape(sums)))
    image, scale, zero = (_scalar(c, c.tensor(position)) for position in (1, 6, 7))
    return _requantized(c, sums, [image, _along(b, c.tensor(4), 1, rank), scale], zero)
