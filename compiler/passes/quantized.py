"""Let a product of widened or dequantised 8-bit integers read those integers.

Before:  tc.contract (tc.sub (tc.cast %x), %zero), (tc.cast %w)     // uint8 and int8, as int32
After:   tc.sub (tc.widening_contract %x, %w), (tc.mul %zero, (the sums of %w's columns))

That is exact, in wrapping int32. Float32 operands of the form `cast(x - zero) * scale` are taken
too, and the sums are then scaled. This rounds once where the original rounded every term, so
`strict` keeps it; and no sum may be able to leave int32. Zero points and scales must be constant
along the depth. Where the target gains by it, a right side that is seen to be clipped to a small
range makes the product a `tc.clipped_contract`.
"""

from dataclasses import dataclass, replace

import numpy as np
from mlir import ir

from tensorc.dialects import dims
from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.dims import Shape
from tensorc.dialects.nodes import Node
from tensorc.dialects.ops.contractions import CLIP_LIMIT, CLIPPED, WIDENING, parse_equation
from tensorc.dialects.types import F32, I8, I32, U8, Array, DType
from tensorc.passes.cleanup import eliminate_dead_code
from tensorc.passes.rewriting import Rules
from tensorc.passes.simplify import rebuild

MAX_SCALED_DEPTH = (2**31 - 1) // 255**2
_MOVES = ("tc.transpose", "tc.reshape", "tc.broadcast", "tc.slice", "tc.flip", "tc.pad")


@dataclass(frozen=True)
class _Quantized:
    """Stands for `(integers - zero) * scale`.

    Both have the rank of `integers`, with size 1 along the axes where they are constant.
    """

    integers: Value
    zero: Value | None = None
    """Of the same dtype."""
    scale: Value | None = None
    is_clipped: bool = False
    """Whether the integers are int8s within `CLIP_LIMIT`."""

    @property
    def parameters(self) -> list[Value]:
        return [x for x in (self.zero, self.scale) if x is not None]


def use_integer_products(function: ir.Operation, strict: bool, clipping_pays: bool) -> None:
    rules = Rules()

    @rules.on(*WIDENING)
    def read_bytes(b: Builder, node: Node) -> Value | None:
        dtype = b.dtype(node.result)
        if dtype != I32 and (strict or dtype != F32):
            return None
        if not all(_comes_from_bytes(b, x) for x in node.inputs):
            return None
        left, right = (_as_quantized(b, x) for x in node.inputs)
        if left is None or right is None:
            return None
        right = replace(right, is_clipped=right.is_clipped and clipping_pays)
        product = _Convolution(b, node) if node.name == "tc.conv" else _Contraction(b, node)
        may_overflow = dtype == F32 and not dims.is_nonnegative(MAX_SCALED_DEPTH - product.depth)
        return None if may_overflow else _multiply(b, node, product, left, right)

    rules.apply(function)
    eliminate_dead_code(function)


# Recognising an operand. What this builds in vain is dead code.


def _comes_from_bytes(b: Builder, value: Value) -> bool:
    """A quick test, which nearly every other operand fails."""
    while node := b.producer(value, *_MOVES, "tc.cast", "tc.sub", "tc.mul"):
        value = _scaled_first(b, node)[0] if node.name == "tc.mul" else node.inputs[0]
        if b.dtype(value) in (I8, U8):
            return True
    return b.dtype(value) == I32 and b.constant_value(value) is not None


def _scaled_first(b: Builder, product: Node) -> list[Value]:
    is_scale = b.producer(product.inputs[0], "tc.broadcast") is not None
    return product.inputs[::-1] if is_scale else product.inputs


def _as_quantized(b: Builder, value: Value) -> _Quantized | None:
    if b.dtype(value) not in (I32, F32):
        return None
    constant = b.constant_value(value)
    if constant is not None:
        dtype = next((x for x in (I8, U8) if _fits(constant, x)), None)
        return None if dtype is None else _Quantized(b.constant(constant.astype(dtype)))
    node = b.producer(value, *_MOVES, "tc.cast", "tc.sub", "tc.mul")
    if node is None:
        return None
    source, *others = _scaled_first(b, node) if node.name == "tc.mul" else node.inputs
    if node.name == "tc.cast" and b.dtype(source) in (I8, U8):
        return _Quantized(source, is_clipped=_is_clipped(b, source))
    inner = _as_quantized(b, source)
    if inner is None:
        return None
    if node.name in _MOVES:
        return _moved(b, node, inner)
    if inner.scale is not None:
        return None
    if node.name == "tc.cast":
        return inner
    if node.name == "tc.mul":
        is_scale = b.dtype(value) == F32
        return replace(inner, scale=_unbroadcast(b, others[0])) if is_scale else None
    zero = _as_zero_point(b, others[0], b.dtype(inner.integers))
    return None if zero is None or inner.zero is not None else replace(inner, zero=zero)


def _is_clipped(b: Builder, value: Value) -> bool:
    upper = b.producer(value, "tc.min")
    lower = upper and b.producer(upper.inputs[0], "tc.max")
    if upper is None or lower is None or b.dtype(value) != I8:
        return False
    bounds = (b.splat(node.inputs[1]) for node in (lower, upper))
    return all(bound is not None and abs(int(bound)) <= CLIP_LIMIT for bound in bounds)


def _as_zero_point(b: Builder, value: Value, dtype: DType) -> Value | None:
    small = _unbroadcast(b, value)
    source = small
    while reshape := b.producer(source, "tc.reshape"):
        source = reshape.inputs[0]
    constant = b.constant_value(source)
    if constant is not None and _fits(constant, dtype):
        return b.reshape(b.constant(constant.astype(dtype)), b.shape(small))
    found = _as_quantized(b, small)
    is_plain = found is not None and not found.parameters and b.dtype(found.integers) == dtype
    return found.integers if found is not None and is_plain else None


def _fits(constant: Array, dtype: DType) -> bool:
    limits = np.iinfo(dtype)
    return bool(np.all(constant == np.clip(np.round(constant), limits.min, limits.max)))


def _unbroadcast(b: Builder, value: Value) -> Value:
    broadcast = b.producer(value, "tc.broadcast")
    return value if broadcast is None else _with_rank(b, broadcast.inputs[0], b.rank(value))


def _with_rank(b: Builder, value: Value, rank: int) -> Value:
    return b.reshape(value, (1,) * (rank - b.rank(value)) + b.shape(value))


def _moved(b: Builder, move: Node, operand: _Quantized) -> _Quantized | None:
    parameters = []
    for parameter in (operand.zero, operand.scale):
        parameters.append(None if parameter is None else _moved_parameter(b, move, parameter))
        if parameter is not None and parameters[-1] is None:
            return None
    zero, scale = parameters
    if move.name != "tc.pad":
        return _Quantized(rebuild(b, move, [operand.integers]), zero, scale, operand.is_clipped)
    fill = b.splat(move.inputs[1])
    if fill is None or fill != 0 or (zero is not None and b.type(zero).size != 1):
        return None
    stored = b.constant(0, b.dtype(operand.integers)) if zero is None else b.reshape(zero, ())
    return _Quantized(rebuild(b, move, [operand.integers, stored]), zero, scale)


def _moved_parameter(b: Builder, move: Node, parameter: Value) -> Value | None:
    before, after = b.shape(move.inputs[0]), b.shape(move.result)
    varying = [axis for axis, size in enumerate(b.shape(parameter)) if size != 1]
    if not varying:
        return b.reshape(parameter, (1,) * len(after))
    if move.name == "tc.transpose":
        return b.transpose(parameter, move["order"])
    if move.name == "tc.broadcast":
        return _with_rank(b, parameter, len(after))
    if move.name != "tc.reshape" or len(varying) > 1:
        return None
    # The axis must become whole axes of the result.
    leading = [dims.product(after[:count]) for count in range(len(after) + 1)]
    bounds = [dims.product(before[:count]) for count in (varying[0], varying[0] + 1)]
    if b.type(parameter).size != before[varying[0]] or any(n not in leading for n in bounds):
        return None
    first, end = map(leading.index, bounds)
    return b.reshape(parameter, [n if first <= axis < end else 1 for axis, n in enumerate(after)])


# Building the product. Side 0 is the left, and side 1 the right.


class _Contraction:
    def __init__(self, b: Builder, node: Node) -> None:
        self._b = b
        *self._labels, self._kept = parse_equation(node["equation"])
        shape = b.shape(node.inputs[0])
        self.depth = dims.product(shape[axis] for axis in self.folded_axes(0))

    def folded_axes(self, side: int) -> list[int]:
        return [axis for axis, label in enumerate(self._labels[side]) if label not in self._kept]

    def aligned(self, side: int, value: Value) -> Value:
        """A value with the axes of an operand, and size 1 along the depth, with the result's."""
        b, labels = self._b, self._labels[side]
        order = [labels.index(label) for label in self._kept if label in labels]
        sizes = dict(zip(labels, b.shape(value), strict=True))
        turned = b.transpose(value, order + self.folded_axes(side))
        return b.reshape(turned, [sizes.get(label, 1) for label in self._kept])

    def sums(self, side: int, operand: Value) -> Value:
        """The product of an operand with ones."""
        b = self._b
        total = b.reduce("add", b.cast(operand, I32), self.folded_axes(side), keepdims=True)
        return self.aligned(side, total)


class _Convolution:
    def __init__(self, b: Builder, node: Node) -> None:
        self._b, self._node = b, node
        self._filters: Shape = b.shape(node.inputs[1])
        self.depth = dims.product(self._filters[:-2])

    def folded_axes(self, side: int) -> list[int]:
        rank = len(self._filters)
        return list(range(rank - 2)) if side else [*range(1, rank - 2), rank - 1]

    def aligned(self, side: int, value: Value) -> Value:
        return value

    def sums(self, side: int, operand: Value) -> Value:
        b, node = self._b, self._node
        if side:
            return b.reduce("add", b.cast(operand, I32), self.folded_axes(1), keepdims=True)
        pixels = b.reduce("add", b.cast(operand, I32), [b.rank(operand) - 1], keepdims=True)
        ones = b.full((*self._filters[:-3], 1, self._filters[-2], 1), 1, I32)
        return rebuild(b, node, [pixels, ones])


def _multiply(
    b: Builder, node: Node, product: _Contraction | _Convolution, *sides: _Quantized
) -> Value | None:
    for side, operand in enumerate(sides):
        folded = product.folded_axes(side)
        if any(b.shape(x)[axis] != 1 for x in operand.parameters for axis in folded):
            return None
    left, right = sides
    names = CLIPPED if right.is_clipped and b.dtype(left.integers) == U8 else WIDENING
    total = b.create(names[node.name], [left.integers, right.integers], **node.params)
    # A size that may be 1 at run time must not change how the result's size is written.
    shape = b.shape(node.result)
    # (x - p)(y - q) = xy - py - q(x - p)
    left_zero = None if left.zero is None else product.aligned(0, b.cast(left.zero, I32))
    if left_zero is not None:
        total = b.sub(total, b.broadcast(b.mul(left_zero, product.sums(1, right.integers)), shape))
    if right.zero is not None:
        sums = product.sums(0, left.integers)
        if left_zero is not None:
            sums = b.sub(sums, b.mul(left_zero, b.cast(b.from_dim(product.depth), I32)))
        right_zero = product.aligned(1, b.cast(right.zero, I32))
        total = b.sub(total, b.broadcast(b.mul(right_zero, sums), shape))
    total = b.cast(total, b.dtype(node.result))
    for side, operand in enumerate(sides):
        if operand.scale is not None:
            total = b.mul(total, b.broadcast(product.aligned(side, operand.scale), shape))
    return total
