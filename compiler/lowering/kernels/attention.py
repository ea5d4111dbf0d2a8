"""Finds attention in a kernel's linalg ops, by the mark that its expansion leaves on the scores."""

import numpy as np
from mlir import ir

from tensorc.dialects import dims, traversal
from tensorc.dialects.dims import Dim, Shape
from tensorc.dialects.num import Num
from tensorc.dialects.ops.contractions import SCORES
from tensorc.lowering.kernels.kernel import Kernel
from tensorc.lowering.kernels.nests import Axes
from tensorc.lowering.kernels.reader import Reader


def is_attention(kernel: Kernel) -> bool:
    marked = [op for op in kernel.generics if SCORES in op.attributes]
    folds = [fold for fold in kernel.folds.values() if fold is not None]
    return (
        len(marked) == 1 and len(folds) == 4 and kernel.reaches_output(folds[-1].generic.op.result)
    )


def higher(peak: Num, score: Num) -> Num:
    """One instruction. It passes over a NaN score, which shows in its weight anyway."""
    return (score > peak).select(score, peak)


class AttentionForm:
    """`heads` problems of `rows` by `keys`.

    Neighbouring heads of the op that read the same keys and values count as one here, and their
    queries take turns in its rows.
    """

    def __init__(self, kernel: Kernel, joins_heads: bool = True) -> None:
        self.kernel = kernel
        [marked] = [op for op in kernel.generics if SCORES in op.attributes]
        folds = [fold for fold in kernel.folds.values() if fold is not None]
        scoring, self._mixing = folds[0].generic, folds[-1]
        self._products, self._scores = scoring.op.result, marked.result
        self.is_causal = marked.attributes[SCORES].value == "causal"
        self.is_plain = marked.attributes[SCORES].value == "plain"
        operands = (*scoring.inputs, self._mixing.generic.inputs[1])
        self.q, self.k, self.v = map(self._before_widening, operands)
        self.dtype, self.wide = kernel.shapes.dtype(self.q), self._mixing.dtype
        *batch, self.queries, self.depth = kernel.shape(self.q)
        self.keys, self.width = kernel.shape(self.v)[-2:]
        self._batch = tuple(batch)
        self.group = self._sharing_heads() if joins_heads else 1
        self.heads = dims.product(batch) // self.group
        self.rows = self.queries * self.group

    def query_of(self, row: Dim) -> Dim:
        return row // self.group

    def at_row(self, head: Dim, row: Dim, column: Dim) -> Shape:
        """An index into the queries, the scores or the result."""
        batch = dims.delinearize(head * self.group + row % self.group, self._batch)
        return (*batch, self.query_of(row), column)

    def at_key(self, head: Dim, key: Dim, column: Dim) -> Shape:
        """An index into the keys or the values."""
        return (*dims.delinearize(head * self.group, self._batch), key, column)

    def score(self, reader: Reader, head: Dim, row: Dim, key: Dim, product: Num) -> Num:
        """Scaled and masked, but not yet causal."""
        reader.held[self._products] = lambda _: product
        with reader.frame.scope():
            return reader.read(self._scores, self.at_row(head, row, key))

    def causal_score(self, reader: Reader, head: Dim, row: Dim, key: Dim, product: Num) -> Num:
        score = self.score(reader, head, row, key, product)
        if not self.is_causal:
            return score
        return (reader.frame.index(self.query_of(row) - key) >= 0).select(score, -np.inf)

    @property
    def lowest_peak(self) -> float:
        """A peak is never -inf, so that the weights of hidden keys are zeros."""
        return float(np.finfo(self.wide).min)

    def share(self, total: Num) -> Num:
        """What a row's sums are multiplied by. With no visible key: 0, or NaN if it is plain."""
        return 1 / total if self.is_plain else total.equals(0).select(0, 1 / total)

    def write(self, reader: Reader, head: Dim, row: Dim, column: Dim, mean: Num) -> None:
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
