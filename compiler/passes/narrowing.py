"""Let a float32 product of widened halves read the halves, as a GPU's matrix units want.

Before:  tc.contract (tc.cast %x), (tc.transpose (tc.cast %w))     // bfloat16 to float32
After:   tc.widening_contract %x, (tc.transpose %w)

A half-precision layer with a bias arrives so, to be rounded only once. The terms are the same:
halves are multiplied in float32 anyway.
"""

import numpy as np
from mlir import ir

from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.nodes import Node
from tensorc.dialects.ops import OPS
from tensorc.dialects.ops.contractions import WIDENING
from tensorc.dialects.records import Kind
from tensorc.dialects.types import F32, is_half
from tensorc.passes.cleanup import eliminate_dead_code
from tensorc.passes.rewriting import Rules
from tensorc.passes.simplify import rebuild

RULES = Rules()
_VIEWS = [name for name, record in OPS.items() if record.kind is Kind.VIEW]
_MOVED_OPERAND = {**dict.fromkeys(_VIEWS, 0), "tc.pad": 0, "tc.update": 1}
"""Any other operand is a fill."""


def narrow_products(function: ir.Operation) -> None:
    RULES.apply(function)
    eliminate_dead_code(function)


@RULES.on(*WIDENING)
def read_halves(b: Builder, node: Node) -> Value | None:
    sources = [found for x in node.inputs if (found := _widened_from(b, x))]
    dtypes = [b.dtype(source) for source, _ in sources]
    are_halves = len(dtypes) == 2 and dtypes[0] == dtypes[1] and is_half(dtypes[0])
    if b.dtype(node.result) != F32 or not are_halves:
        return None
    return b.create(WIDENING[node.name], [_moved(b, *found) for found in sources], **node.params)


def _widened_from(b: Builder, value: Value) -> tuple[Value, list[Node]] | None:
    """The operand of a cast, and the ops after it that only move elements or add zeros."""
    moves: list[Node] = []
    while move := b.producer(value, *_MOVED_OPERAND):
        fills = list(move.inputs)
        value, moves = fills.pop(_MOVED_OPERAND[move.name]), [move, *moves]
        if not all(_is_zero(b, fill) for fill in fills):
            return None
    cast = b.producer(value, "tc.cast")
    return (cast.inputs[0], moves) if cast else None


def _is_zero(b: Builder, value: Value) -> bool:
    splat = b.splat(value)
    return splat is not None and not np.any(splat) and not np.signbit(splat)


def _moved(b: Builder, value: Value, moves: list[Node]) -> Value:
    for move in moves:
        operands = [
            value if n == _MOVED_OPERAND[move.name] else b.full(b.shape(x), 0, b.dtype(value))
            for n, x in enumerate(move.inputs)
        ]
        value = rebuild(b, move, operands)
    return value
