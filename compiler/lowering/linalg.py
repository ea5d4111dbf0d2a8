"""Lower the tc ops in each kernel to linalg, by their records.

Before:  %y = tc.exp %x
After:   %y = linalg.generic ins(%x) outs(tensor.empty) { math.exp }

Each op becomes a linalg op of its own. Back ends fuse them by computing a value where it is read.
"""

from mlir import ir
from mlir.dialects import tensor

from tensorc.dialects import model, traversal
from tensorc.dialects.builder import Builder
from tensorc.dialects.nodes import dense_attribute
from tensorc.dialects.ops import OPS
from tensorc.dialects.ops.contractions import SCORES
from tensorc.dialects.ops.quantized import CODE_BITS
from tensorc.dialects.structured import Linalg


def lower_to_linalg(module: ir.Module) -> None:
    for kernel in model.kernels(module):
        b = Builder()
        pending = [op for op in traversal.operations(traversal.body(kernel)) if op.name in OPS]
        pending.reverse()
        while pending:
            op = pending.pop()
            with ir.InsertionPoint(op), op.location, b.recording() as expansion:
                lowered = _lower(b, op)
                for mark in (SCORES, CODE_BITS):
                    if mark in op.attributes:
                        lowered.owner.attributes[mark] = op.attributes[mark]
                if lowered.type != op.result.type:
                    lowered = tensor.cast(op.result.type, lowered)
            op.result.replace_all_uses_with(lowered)
            b.erase(op)
            pending += reversed(expansion)


def _lower(b: Builder, op: ir.Operation) -> ir.Value:
    node = b.node(op)
    if node.name == "tc.constant":
        value = {"value": dense_attribute(node["value"])}
        return ir.Operation.create("arith.constant", [op.result.type], [], value).result
    if node.record.expand:
        return node.record.expand(b, *node.inputs, **node.params)
    assert node.record.lower, f"{node.name} belongs in the host function"
    return node.record.lower(
        Linalg(b.shape, b.index), b.type(op.result), *node.inputs, **node.params
    )
