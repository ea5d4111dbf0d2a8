"""Cut a product with a long depth and a small result into pieces that threads can share.

Before:  tc.contract %x, %y {"km,kn->mn"}                       // k = 100000
After:   tc.reduce add (tc.contract %x', %y' {"pkm,pkn->pmn"})  // p = 8, k = 12500

Tasks otherwise split the result, and each would read most of both operands. What the pieces leave
over is a product of its own. This only reorders a sum.
"""

from mlir import ir

from tensorc.dialects import dims, types
from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.nodes import Node
from tensorc.dialects.ops.contractions import LABELS, parse_equation
from tensorc.passes.cleanup import eliminate_dead_code
from tensorc.passes.rewriting import Rules
from tensorc.passes.weights import known_values

PIECES = 8
MIN_DEPTH = 8192
RESULT_SIZES = range(256, 256 * 256 + 1)
"""A smaller result is not worth register tiles, and a larger one gives tasks enough."""


def split_depth(function: ir.Operation) -> None:
    known = known_values(function)
    rules = Rules()

    @rules.on("tc.contract")
    def split(b: Builder, node: Node) -> Value | None:
        left, right, kept = parse_equation(node["equation"])
        folded = [label for label in left if label not in kept]
        result = b.type(node.result)
        is_wide = types.accumulator(result.dtype) == result.dtype
        is_small = isinstance(result.size, int) and result.size in RESULT_SIZES
        is_matrix = (len(left), len(right), len(kept), len(folded)) == (2, 2, 2, 1)
        if not (is_wide and is_small and is_matrix) or not known.isdisjoint(node.inputs):
            return None
        depth = b.shape(node.inputs[0])[left.index(folded[0])]
        is_short = dims.is_nonnegative(MIN_DEPTH - 1 - depth)
        return None if is_short else _in_pieces(b, node, folded[0], depth)

    rules.apply(function)
    eliminate_dead_code(function)


def _in_pieces(b: Builder, node: Node, label: str, depth: dims.Dim) -> Value:
    *sides, kept = parse_equation(node["equation"])
    piece = next(letter for letter in LABELS if letter not in node["equation"])
    length = depth // PIECES
    pieces, rests = [], []
    for operand, labels in zip(node.inputs, sides, strict=True):
        axis, shape = labels.index(label), b.shape(operand)
        even = b.narrow(operand, axis, 0, PIECES * length)
        pieces.append(b.reshape(even, (*shape[:axis], PIECES, length, *shape[axis + 1 :])))
        rests.append(b.narrow(operand, axis, PIECES * length, depth % PIECES))
    equation = ",".join(labels.replace(label, piece + label) for labels in sides)
    total = b.reduce("add", b.contract(pieces[0], pieces[1], f"{equation}->{piece}{kept}"), [0])
    if depth % PIECES == 0:
        return total
    return b.add(total, b.contract(rests[0], rests[1], node["equation"]))
