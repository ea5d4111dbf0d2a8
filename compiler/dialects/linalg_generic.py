"""A reader for `linalg.generic`: its loops, and the index at which it reads each operand."""

import operator
from collections.abc import Callable, Sequence

from mlir import ir

from tensorc.dialects import dims, traversal
from tensorc.dialects.diagnostics import InvalidOp
from tensorc.dialects.dims import Dim, Shape
from tensorc.dialects.shapes import Shapes

_BINARY: dict[type, Callable[[Dim, Dim], Dim]] = {
    ir.AffineAddExpr: operator.add,
    ir.AffineMulExpr: operator.mul,
    ir.AffineModExpr: operator.mod,
    ir.AffineFloorDivExpr: operator.floordiv,
    ir.AffineCeilDivExpr: dims.ceil_divide,
}


class Generic:
    def __init__(self, op: ir.Operation) -> None:
        self.op = op
        self.operands = list(op.operands)
        self.inputs = self.operands[: len(self.operands) - len(op.results)]
        self.starts = self.operands[len(self.inputs) :]
        self.body = traversal.body(op)
        self.yielded = list(traversal.terminator(self.body).operands)
        self._maps = [list(attribute.value.results) for attribute in op.attributes["indexing_maps"]]
        kinds = [str(kind) for kind in op.attributes["iterator_types"]]
        self.loop_count = len(kinds)
        self.folded = [loop for loop, kind in enumerate(kinds) if "reduction" in kind]
        self.kept = [loop for loop in range(len(kinds)) if loop not in self.folded]

    def loops_of(self, position: int) -> list[int | None]:
        """For each axis of an operand, the loop that alone indexes it, if one does."""
        return [
            digit.position if isinstance(digit, ir.AffineDimExpr) else None
            for digit in self._maps[position]
        ]

    def result_loops(self, result: int = 0) -> list[int]:
        loops = [loop for loop in self.loops_of(len(self.inputs) + result) if loop is not None]
        if sorted(loops) != self.kept or len(loops) != self.starts[result].type.rank:
            raise InvalidOp("a linalg result must be indexed by exactly the parallel loops")
        return loops

    def extents(self, shapes: Shapes) -> Shape:
        found: dict[int | None, Dim] = {}
        for position in reversed(range(len(self.operands))):
            sizes = zip(self.loops_of(position), shapes.shape(self.operands[position]), strict=True)
            found = dict(sizes) | found
        if not found.keys() >= set(range(self.loop_count)):
            raise InvalidOp("each linalg loop must alone index some operand's axis")
        return tuple(found[loop] for loop in range(self.loop_count))

    def index(self, position: int, loops: Sequence[Dim]) -> Shape:
        return tuple(_evaluate(digit, loops) for digit in self._maps[position])


def _evaluate(expression: ir.AffineExpr, loops: Sequence[Dim]) -> Dim:
    if isinstance(expression, ir.AffineDimExpr):
        return loops[int(expression.position)]
    if isinstance(expression, ir.AffineConstantExpr):
        return int(expression.value)
    sides = (_evaluate(side, loops) for side in (expression.lhs, expression.rhs))
    return _BINARY[type(expression)](*sides)
