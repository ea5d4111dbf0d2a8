"""Finds attention in a kernel's linalg ops, by the mark that its expansion leaves on the scores."""

from __future__ import annotations

from collections.abc import Sequence

from mlir import ir

from tensorc.dialects import dims, nodes, traversal
from tensorc.dialects.dims import Dim, Shape
from tensorc.dialects.num import Num
from tensorc.dialects.ops.contractions import SCORES
from tensorc.lowering.gpu.kernel import GpuKernel, dividing
from tensorc.lowering.gpu.launch import GpuReader
from tensorc.lowering.kernels.folds import Fold
from tensorc.lowering.kernels.nests import Axes


class Attention:
    """`heads` problems of `rows` by `keys`.

    Neighbouring heads of the op that read the same keys and values count as one here, and their
    queries take turns in its rows.
    """

    def __init__(self, kernel: GpuKernel, marked: ir.Operation, folds: Sequence[Fold]) -> None:
        self.kernel = kernel
        scoring, self._mixing = folds[0].generic, folds[-1]
        self._products, self._scores = scoring.op.result, marked.result
        self.is_causal = marked.attributes[SCORES].value == "causal"
        self.is_plain = marked.attributes[SCORES].value == "plain"
        operands = (*scoring.inputs, self._mixing.generic.inputs[1])
        self.q, self.k, self.v = map(self._before_widening, operands)
        self.dtype, self.wide = kernel.shapes.dtype(self.q), self._mixing.dtype
        *batch, self.queries, self.depth = kernel.shape(self.q)
        self.keys, self.width = kernel.shape(self.v)[-2:]
        most = kernel.target.vector_bytes // self.dtype.itemsize
        self.lanes = dividing(most, self.width) if isinstance(self.width, int) else 1
        """Of the vectors that a row of values, or of the result, is cut into."""
        self._batch = tuple(batch)
        self.group = self._sharing_heads()
        self.heads = dims.product(batch) // self.group
        self.rows = self.queries * self.group
        self.scale = self._sole_factor(marked)
        """What turns the products into scores, if nothing more is done to them."""

    @staticmethod
    def of(kernel: GpuKernel) -> Attention | None:
        marked = [op for op in kernel.generics if SCORES in op.attributes]
        folds = [fold for fold in kernel.folds.values() if fold is not None]
        if (
            len(marked) != 1
            or len(folds) != 4
            or not kernel.reaches_output(folds[-1].generic.op.result)
        ):
            return None
        return Attention(kernel, marked[0], folds)

    def query_of(self, row: Dim) -> Dim:
        return row // self.group

    def at_row(self, head: Dim, row: Dim, column: Dim) -> Shape:
        """An index into the queries, the scores or the result."""
        batch = dims.delinearize(head * self.group + row % self.group, self._batch)
        return (*batch, self.query_of(row), column)

    def at_key(self, head: Dim, key: Dim, column: Dim) -> Shape:
        """An index into the keys or the values."""
        return (*dims.delinearize(head * self.group, self._batch), key, column)

    def score(self, reader: GpuReader, head: Dim, row: Dim, key: Dim, product: Num) -> Num:
        """Scaled and masked, but not yet causal."""
        reader.held[self._products] = lambda _: product
        with reader.frame.scope():
            return reader.read(self._scores, self.at_row(head, row, key))

    def write(self, reader: GpuReader, head: Dim, row: Dim, column: Dim, mean: Num) -> None:
        """Through the kernel's epilogue."""
        reader.write_total(self._mixing, [*self.at_row(head, row, column), 0], mean)

    def _before_widening(self, value: ir.Value) -> ir.Value:
        generic = self.kernel.generics.get(traversal.defining_op(value))
        names = [op.name for op in traversal.operations(generic.body)] if generic else []
        return generic.inputs[0] if generic and names == ["arith.extf", "linalg.yield"] else value

    def _sharing_heads(self) -> int:
        last = self._batch[-1] if self._batch else 1
        if not isinstance(last, int):
            return 1
        sizes = (size for size in range(last, 1, -1) if last % size == 0)
        return next((n for n in sizes if all(self._is_shared(x, n) for x in (self.k, self.v))), 1)

    def _is_shared(self, value: ir.Value, group: int) -> bool:
        *outer, heads, keys, columns = self.kernel.shape(value)
        axes = Axes((*outer, heads // group, group, keys, columns))
        *index, first, member, key, column = axes.index
        found = self.kernel.locate(value, (*index, first * group + member, key, column))
        return found is not None and axes.stride(found[1], len(outer) + 1) == 0

    def _sole_factor(self, marked: ir.Operation) -> float | None:
        value, factor = self.kernel.generics[marked].inputs
        if value != self._products:
            return None
        index = Axes(self.kernel.shape(factor)).index
        while found := self.kernel.through_view(factor, index):
            factor, index = found
        return float(nodes.dense_array(factor.owner.attributes["value"]).item(0))
