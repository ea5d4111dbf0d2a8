"""Move transposes towards the results, until they cancel.

Before:  tc.conv (tc.transpose (tc.max (tc.transpose (tc.conv ...)), %zero))
After:   tc.conv (tc.max (tc.conv ...), %zero)

`tc.conv` wants channels last, and frontends transpose around each one. This keeps a whole network
in that layout. An op is only moved past transposes that all its full-size operands share.
"""

from collections.abc import Sequence
from typing import Any

from mlir import ir

from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.nodes import Node
from tensorc.passes import simplify
from tensorc.passes.cleanup import eliminate_dead_code
from tensorc.passes.rewriting import Rules
from tensorc.passes.simplify import rebuild

RULES = simplify.RULES.copy()
_BEFORE_CONVOLUTIONS = Rules()


def sink_transposes(function: ir.Operation) -> None:
    simplify.simplify(function, RULES)
    _BEFORE_CONVOLUTIONS.apply(function)
    eliminate_dead_code(function)


def _untransposed(b: Builder, operands: Sequence[Value]) -> tuple[list[Value], list[int]] | None:
    """The operands as they were before one shared transpose, and its order."""
    producers = [b.producer(operand, "tc.transpose", "tc.broadcast") for operand in operands]
    orders = {node["order"] for node in producers if node and node.name == "tc.transpose"}
    if None in producers or len(orders) != 1:
        return None
    order = list(orders.pop())
    inverse = _before(range(len(order)), order)
    sources = [
        node.inputs[0] if node.name == "tc.transpose" else b.transpose(node.result, inverse)
        for node in producers
        if node
    ]
    return sources, order


def _before(per_axis: Sequence[Any], order: list[int]) -> list[Any]:
    """A list with an item for each axis of a transpose's result, for the axes of its operand."""
    return [per_axis[order.index(axis)] for axis in range(len(order))]


@RULES.on(*simplify.ELEMENTWISE, "tc.concat")
def sink_through_elementwise(b: Builder, node: Node) -> Value | None:
    found = _untransposed(b, node.inputs)
    if found is None:
        return None
    sources, order = found
    changes = {"axis": order[node["axis"]]} if node.name == "tc.concat" else {}
    return b.transpose(rebuild(b, node, sources, **changes), order)


_PER_AXIS = {"tc.pad": ("low", "high"), "tc.reduce_window": ("window", "strides", "dilations")}


@RULES.on(*_PER_AXIS)
def sink_through_per_axis_op(b: Builder, node: Node) -> Value | None:
    found = _untransposed(b, node.inputs[:1])
    if found is None:
        return None
    sources, order = found
    changes = {name: _before(node[name], order) for name in _PER_AXIS[node.name]}
    return b.transpose(rebuild(b, node, [*sources, *node.inputs[1:]], **changes), order)


@RULES.on("tc.gather")
def sink_through_resampling(b: Builder, node: Node) -> Value | None:
    """An image that is resized or padded along one axis keeps its layout."""
    x, index, *others = node.inputs
    found = _untransposed(b, [x])
    if found is None or others or b.rank(index) != 1 or b.rank(x) < 3:
        return None
    [source], order = found
    return b.transpose(b.gather(source, [index], order[node["axis"]]), order)


@RULES.on("tc.reduce")
def sink_through_reduction(b: Builder, node: Node) -> Value | None:
    found = _untransposed(b, node.inputs)
    if found is None:
        return None
    [source], order = found
    kept = [axis for position, axis in enumerate(order) if position not in node["axes"]]
    reduced = b.reduce(node["combiner"], source, [order[axis] for axis in node["axes"]])
    return b.transpose(reduced, [sorted(kept).index(axis) for axis in kept])


@RULES.on("tc.reduce")
def find_extreme_in_stored_order(b: Builder, node: Node) -> Value | None:
    """The least or greatest of all elements is the same through a reshape of a transpose."""
    reshape = b.producer(node.inputs[0], "tc.reshape")
    transpose = reshape and b.producer(reshape.inputs[0], "tc.transpose")
    if transpose is None or b.rank(node.result) or node["combiner"] not in ("min", "max"):
        return None
    [source] = transpose.inputs
    return b.reduce(node["combiner"], source, range(b.rank(source)))


@_BEFORE_CONVOLUTIONS.on("tc.conv")
def transpose_while_padding(b: Builder, node: Node) -> Value | None:
    """A transpose that did not cancel, as at a network's input, shares the padding's copy."""
    image = node.inputs[0]
    grouped = b.producer(image, "tc.reshape")
    transpose = b.producer(grouped.inputs[0] if grouped else image, "tc.transpose")
    pad = transpose and b.producer(transpose.inputs[0], "tc.pad")
    if transpose is None or pad is None:
        return None
    order = transpose["order"]
    low, high = ([pad[side][axis] for axis in order] for side in ("low", "high"))
    padded = b.pad(b.transpose(pad.inputs[0], order), low, high, pad.inputs[1])
    return rebuild(b, node, [b.reshape(padded, b.shape(image)), node.inputs[1]])
