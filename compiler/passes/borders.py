"""Fill only the borders of a large pad.

Before:  tc.pad %x, %zero
After:   tc.update (tc.update (tc.update (tc.empty), %zeros), %zeros), %x

A pad otherwise fills its whole result first. That is one kernel where this takes one for each
border, so it is left to small pads, and to GPUs, whose launches cost more than their stores.
"""

from mlir import ir

from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.nodes import Node
from tensorc.passes.rewriting import Rules

MIN_BYTES = 128 << 10

_RULES = Rules()


def fill_borders(function: ir.Operation) -> None:
    _RULES.apply(function)


@_RULES.on("tc.pad")
def _by_borders(b: Builder, node: Node) -> Value | None:
    (x, fill), low, high = node.inputs, node["low"], node["high"]
    shape, byte_count = b.shape(node.result), b.type(x).size * b.dtype(x).itemsize
    if not isinstance(byte_count, int) or byte_count < MIN_BYTES:
        return None
    result = b.empty(shape, b.dtype(x))
    for axis, size in enumerate(shape):
        # Two borders that are one element wide are one strided update.
        sides = [(0, low[axis], 1), (size - high[axis], high[axis], 1)]
        if isinstance(size, int) and low[axis] == high[axis] == 1:
            sides = [(0, 2, size - 1)]
        for start, width, step in (side for side in sides if side[1] != 0):
            border = b.broadcast(fill, (*shape[:axis], width, *shape[axis + 1 :]))
            starts = [start if n == axis else 0 for n in range(len(shape))]
            steps = [step if n == axis else 1 for n in range(len(shape))]
            result = b.update(result, border, starts, steps)
    return b.update(result, x, low)
