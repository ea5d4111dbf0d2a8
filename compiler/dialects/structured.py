"""A builder for upstream linalg and tensor ops, in which the op records write their lowerings."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from mlir import ir
from mlir.dialects import linalg, tensor

from tensorc.dialects import num, types
from tensorc.dialects.dims import Dim, Shape
from tensorc.dialects.num import Num
from tensorc.dialects.types import TensorType

Access: TypeAlias = Sequence[ir.AffineExpr]
"""The index at which an operand is read, in terms of the loops."""


def loop(position: int) -> ir.AffineExpr:
    return ir.AffineDimExpr.get(position)


class Linalg:
    """Bodies see signless scalars; unsigned elements are cast on the way in and out."""

    def __init__(
        self, shape: Callable[[ir.Value], Shape], index: Callable[[Dim], ir.Value]
    ) -> None:
        self.shape = shape
        self._index = index

    def index(self, dim: Dim) -> Num:
        return Num(self._index(dim))

    def position(self, axis: int) -> Num:
        """Inside a body: the index of loop `axis`."""
        return num.emit("linalg.index", ir.IndexType.get(), dim=num.i64_attribute(axis))

    def extract(self, source: ir.Value, index: Sequence[Num]) -> Num:
        """Inside a body: one element of `source`."""
        return _signless(tensor.extract(source, [digit.value for digit in index]))

    def empty(self, type: TensorType) -> ir.Value:
        sizes = [self._index(size) for size in type.shape if not isinstance(size, int)]
        return ir.Operation.create("tensor.empty", [type.to_mlir()], sizes).result

    def map(
        self,
        result: TensorType,
        operands: Sequence[ir.Value],
        body: Callable[..., Num],
        accesses: Sequence[Access] | None = None,
    ) -> ir.Value:
        """Each element is `body` of the operands' elements, by default at the same index."""
        if accesses is None:
            accesses = [[loop(axis) for axis in range(result.rank)]] * len(operands)
        reads = list(zip(operands, accesses, strict=True))
        return _generic(self.empty(result), reads, 0, lambda _, *elements: body(*elements))

    def fold(
        self,
        result: TensorType,
        start: float,
        reads: Sequence[tuple[ir.Value, Access]],
        step: Callable[..., Num],
        window: Shape = (),
    ) -> ir.Value:
        """`total = step(total, *elements)` over every loop past the result's own.

        `window` gives the extents of those loops when no operand's shape does.
        """
        element = types.signless_type(result.dtype)
        totals = self.map(result, [], lambda: num.constant(start, element))
        count = len(reads)
        if window:
            extents = self.empty(TensorType(window, result.dtype))
            reads = [*reads, (extents, [loop(result.rank + n) for n in range(len(window))])]
        plain = {str(digit) for _, access in reads for digit in access}
        folded = 0
        while str(loop(result.rank + folded)) in plain:
            folded += 1
        return _generic(totals, reads, folded, lambda total, *xs: step(total, *xs[:count]))

    def fold_into(
        self, start: ir.Value, reads: Sequence[tuple[ir.Value, Access]], step: Callable[..., Num]
    ) -> ir.Value:
        """Like `fold`, from the elements of `start`, over one loop past their own."""
        return _generic(start, reads, 1, step)

    def reshape(self, source: ir.Value, result: TensorType) -> ir.Value:
        shape_type = ir.RankedTensorType.get([result.rank], ir.IndexType.get())
        sizes = tensor.from_elements(shape_type, [self._index(size) for size in result.shape])
        return tensor.reshape(result.to_mlir(), source, sizes)

    def slice(
        self, source: ir.Value, starts: Shape, result: TensorType, steps: Sequence[int]
    ) -> ir.Value:
        region = self._region(starts, result.shape, steps)
        return tensor.ExtractSliceOp(result.to_mlir(), source, *region).result

    def insert(
        self, whole: ir.Value, part: ir.Value, starts: Shape, steps: Sequence[int]
    ) -> ir.Value:
        region = self._region(starts, self.shape(part), steps)
        return tensor.InsertSliceOp(part, whole, *region).result

    def _region(self, *lists: Sequence[Dim]) -> list[list[object]]:
        dynamic = ir.ShapedType.get_dynamic_size()
        values = [[self._index(n) for n in dims if not isinstance(n, int)] for dims in lists]
        statics = [[n if isinstance(n, int) else dynamic for n in dims] for dims in lists]
        return [*values, *map(list, statics)]


def _signless(value: ir.Value) -> Num:
    element = types.signless_type(types.dtype_of(value.type))
    return Num(value).convert("builtin.unrealized_conversion_cast", element)


def _generic(
    start: ir.Value,
    reads: Sequence[tuple[ir.Value, Access]],
    folded: int,
    body: Callable[..., Num],
) -> ir.Value:
    rank = start.type.rank
    accesses = [*(access for _, access in reads), [loop(axis) for axis in range(rank)]]
    maps = [ir.AffineMap.get(rank + folded, 0, list(access)) for access in accesses]
    iterators = [linalg.IteratorType.parallel] * rank + [linalg.IteratorType.reduction] * folded
    operands = [operand for operand, _ in reads]
    op = linalg.GenericOp([start.type], operands, [start], maps, iterators)
    block = op.regions[0].blocks.append(*(x.type.element_type for x in (*operands, start)))
    with ir.InsertionPoint(block):
        *elements, total = map(_signless, block.arguments)
        element = body(total, *elements)
        element = element.convert("builtin.unrealized_conversion_cast", start.type.element_type)
        linalg.YieldOp([element.value])
    return op.result
