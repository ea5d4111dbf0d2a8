"""Recognise attention that is written out as two products and a softmax.

Before:  tc.contract (softmax (tc.contract %q, %k) / 8 + %mask), %v
After:   tc.plain_attention %q, %k, %v, %mask {scale = 0.125}

One kernel then computes it, and the scores are never stored. A row of -inf still gives NaN. Only
float32 and float64 are matched, since half precision rounds the scores on the way.
"""

from dataclasses import dataclass

import numpy as np
from mlir import ir

from tensorc.dialects import composites, dims, traversal
from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.dims import Shape
from tensorc.dialects.nodes import Node
from tensorc.dialects.ops.contractions import parse_equation
from tensorc.dialects.types import F32, F64
from tensorc.passes import weights
from tensorc.passes.rewriting import replace


@dataclass(frozen=True)
class _Product:
    """A contraction that multiplies batches of matrices, of which only the right may be shared."""

    node: Node
    batch: str
    right: str
    depth: str
    column: str

    @staticmethod
    def of(node: Node | None) -> "_Product | None":
        if node is None:
            return None
        left, right, result = parse_equation(node["equation"])
        if len(left) < 2 or left[:-1] != result[:-1] or left[-1] in result or result[-1] in left:
            return None
        if left[-2] in right:
            return None
        return _Product(node, left[:-2], right, left[-1], result[-1])

    def right_side(self, b: Builder, matrix: str, batch: Shape) -> Value:
        """With the axes of `matrix` last, after those of `batch`."""
        x, y = self.node.inputs
        labels = self.batch + matrix
        sizes = dict(zip(self.right, b.shape(y), strict=True))
        y = b.transpose(y, [self.right.index(label) for label in labels if label in sizes])
        y = b.reshape(y, [sizes.get(label, 1) for label in labels])
        last = b.shape(y)[-2:]
        return b.reshape(b.broadcast(y, (*b.shape(x)[:-2], *last)), (*batch, *last))


class _Match:
    """Walks from the weights of the second product back to the first."""

    def __init__(self, b: Builder) -> None:
        self._b = b
        self.ops: list[ir.Operation] = []
        self.scale = 1.0
        self.mask: list[Value] = []
        self.drops_nans = False

    def _take(self, x: Value, *names: str) -> Node | None:
        """The op that gives `x`, behind any reshapes that keep its rows."""
        b, passed, row = self._b, [], self._b.shape(x)[-1:]
        while (view := b.producer(x, "tc.reshape")) and b.shape(view.inputs[0])[-1:] == row:
            passed.append(view.op)
            x = view.inputs[0]
        node = b.producer(x, *names)
        if node is not None:
            self.ops += [*passed, node.op]
        return node

    def _reduces_rows(self, node: Node, combiner: str) -> bool:
        """Whether the second operand is a reduction of each row of the first."""
        b, (rows, x) = self._b, node.inputs
        spread = b.producer(x, "tc.broadcast")
        if spread is None or not b.rank(rows):
            return False
        [x], column = spread.inputs, (*b.shape(rows)[:-1], 1)
        if (1,) * (len(column) - b.rank(x)) + b.shape(x) != column:
            return False
        self.ops.append(spread.op)
        while view := b.producer(x, "tc.reshape"):
            self.ops.append(view.op)
            [x] = view.inputs
        fold = self._take(x, "tc.reduce")
        wanted = {"combiner": combiner, "axes": (b.rank(rows) - 1,)}
        return fold is not None and fold.inputs == [rows] and fold.params == wanted

    def _before_dropping_nans(self, x: Value) -> Value:
        """Exporters follow the softmax of PyTorch's attention by `where(isnan(x), 0, x)`."""
        choice = self._take(x, "tc.select")
        if choice is None:
            return x
        mask, fill, kept = choice.inputs
        test, zero = self._take(mask, "tc.ne"), self._b.splat(fill)
        self.drops_nans = test is not None and test.inputs == [kept, kept] and bool(zero == 0)
        return kept if self.drops_nans else x

    def before_softmax(self, x: Value) -> Value | None:
        ratio = self._take(self._before_dropping_nans(x), "tc.div")
        if ratio is None or not self._reduces_rows(ratio, "add"):
            return None
        power = self._take(ratio.inputs[0], "tc.exp")
        shifted = self._take(power.inputs[0], "tc.sub") if power else None
        return shifted.inputs[0] if shifted and self._reduces_rows(shifted, "max") else None

    def product_behind(self, scores: Value) -> Node | None:
        masking = self._take(scores, "tc.add")
        if masking is None:
            return self._scaled_product(scores)
        for x, mask in (masking.inputs, masking.inputs[::-1]):
            count = len(self.ops)
            if product := self._scaled_product(x):
                self.mask = [mask]
                return product
            del self.ops[count:]
        return None

    def _scaled_product(self, x: Value) -> Node | None:
        b, scaling = self._b, self._take(x, "tc.mul", "tc.div")
        self.scale = 1.0
        if scaling is not None:
            x, other = scaling.inputs
            if scaling.name == "tc.mul" and b.splat(x) is not None:
                x, other = other, x
            factor, limits = b.splat(other), np.finfo(b.dtype(x))
            if factor is None or not limits.tiny < abs(factor) < 1 / limits.tiny:
                return None
            self.scale = float(factor) if scaling.name == "tc.mul" else 1 / float(factor)
        return self._take(x, "tc.contract")


def find_attention(function: ir.Operation) -> None:
    ops = list(traversal.walk(function))
    if not any(op.name == "tc.exp" for op in ops):
        return
    b, constants = Builder(), weights.known_values(function)
    for op in ops:
        if op.name == "tc.contract" and b.dtype(op.result) in (F32, F64):
            with ir.InsertionPoint(op), op.location:
                fused = _fused(b, b.node(op), constants)
                if fused is not None:
                    replace(b, op.result, fused)


def _fused(b: Builder, node: Node, constants: set[Value]) -> Value | None:
    match, mixing = _Match(b), _Product.of(node)
    scores = match.before_softmax(node.inputs[0]) if mixing else None
    scoring = None if scores is None else _Product.of(match.product_behind(scores))
    if mixing is None or scoring is None:
        return None
    inside = {*match.ops, node.op}
    is_private = all(set(traversal.users(op.result)) <= inside for op in match.ops)
    # A product with a weight is faster apart, where the weight is packed ahead of time.
    has_weight = any(x.node.inputs[1] in constants for x in (scoring, mixing))
    shapes = [b.shape(x) for x in (*match.mask, node.inputs[0], scoring.node.result)]
    is_alike = all(shape[-2:] == shapes[-1][-2:] for shape in shapes)
    if not is_private or has_weight or not is_alike or scoring.node.op.block != node.op.block:
        return None
    *batch, queries, keys = shapes[0]
    q = b.reshape(scoring.node.inputs[0], (*batch, *b.shape(scoring.node.inputs[0])[-2:]))
    k = scoring.right_side(b, scoring.column + scoring.depth, tuple(batch))
    v = mixing.right_side(b, mixing.depth + mixing.column, tuple(batch))
    result = b.create("tc.plain_attention", [q, k, v, *match.mask], scale=match.scale)
    if match.drops_nans:
        # A softmax is NaN in a whole row or nowhere, so such a row mixes the values with zeros.
        unweighted = b.reduce("add", b.mul(v, 0), [len(batch)], keepdims=True)
        result = b.select(composites.is_nan(b, result), unweighted, result)
    if keys != queries and not dims.is_nonnegative(keys - 1):
        result = b.select(b.apply("eq", b.from_dim(keys), 0), 0, result)
    return b.reshape(result, b.shape(node.result))
