"""Let a float32 product of widened halves read the halves, as matrix units want.

Before:  tc.contract (tc.cast %x), (tc.transpose (tc.cast %w))     // bfloat16 to float32
After:   tc.widening_contract %x, (tc.transpose %w)

A half-precision layer with a bias arrives so, to be rounded only once. The terms are the same:
halves are multiplied in float32 anyway. A half weight is read as it is whatever the other side is,
on every target, and so is one that is gathered from: it is never stored wide.
"""

from collections.abc import Callable

import numpy as np
from mlir import ir

from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.nodes import Node
from tensorc.dialects.ops import OPS
from tensorc.dialects.ops.contractions import WIDENING
from tensorc.dialects.records import Kind
from tensorc.dialects.types import F32, DType, is_half
from tensorc.passes.cleanup import eliminate_dead_code
from tensorc.passes.rewriting import Rules
from tensorc.passes.simplify import rebuild
from tensorc.passes.weights import stored_source

_VIEWS = [name for name, record in OPS.items() if record.kind is Kind.VIEW]
_MOVED_OPERAND = {**dict.fromkeys(_VIEWS, 0), "tc.pad": 0, "tc.update": 1}
"""Any other operand is a fill."""


def narrow_products(function: ir.Operation, multiplies: Callable[[DType], bool]) -> None:
    """`multiplies` tells whether the target gains by having both sides in a half type."""
    rules = Rules()

    @rules.on(*WIDENING)
    def read_halves(b: Builder, node: Node) -> Value | None:
        if b.dtype(node.result) != F32:
            return None
        sources = {n: found for n, x in enumerate(node.inputs) if (found := _widened_from(b, x))}
        halves = {n: found for n, found in sources.items() if is_half(b.dtype(found[0]))}
        dtypes = {b.dtype(source) for source, _ in halves.values()}
        if not (len(halves) == 2 and len(dtypes) == 1 and multiplies(*dtypes)):
            weights = [n for n, (source, _) in halves.items() if stored_source(b, source)]
            halves = {n: halves[n] for n in weights[-1:] if node.name == "tc.contract"}
        if not halves:
            return None
        inputs = [_moved(b, *halves[n]) if n in halves else x for n, x in enumerate(node.inputs)]
        return b.create(WIDENING[node.name], inputs, **node.params)

    rules.on("tc.gather")(_gather_before_widening)
    rules.apply(function)
    eliminate_dead_code(function)


def _gather_before_widening(b: Builder, node: Node) -> Value | None:
    cast = b.producer(node.inputs[0], "tc.cast")
    if cast is None or not is_half(b.dtype(cast.inputs[0])) or not stored_source(b, cast.inputs[0]):
        return None
    return b.cast(rebuild(b, node, [*cast.inputs, *node.inputs[1:]]), cast["dtype"])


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
