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

MIN_BYTES = 1 << 20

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
        for start, width in ((0, low[axis]), (size - high[axis], high[axis])):
            if width != 0:
                border = b.broadcast(fill, (*shape[:axis], width, *shape[axis + 1 :]))
                result = b.update(result, border, [start * (n == axis) for n in range(len(shape))])
    return b.update(result, x, low)
