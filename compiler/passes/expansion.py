"""Rewrite the ops that no kernel computes in terms of those that one does.

Before:  tc.concat %a, %b
After:   tc.update (tc.update (tc.empty), %a), %b

Each update then fuses with whatever produces its part, and writes it straight into place.
"""

from mlir import ir

from tensorc.dialects import traversal
from tensorc.dialects.builder import Builder
from tensorc.dialects.ops import OPS
from tensorc.dialects.records import Kind
from tensorc.passes import cleanup, simplify
from tensorc.passes.rewriting import Rules, replace

_TAKE_OVER = ("tc.update", "tc.scatter", "scf.for", "scf.yield")

_REQUIRED_RULES = Rules()
# Fusion may leave any tensor unstored, unless a tc.to_scalar reads that very tensor.
_REQUIRED_RULES.on("tc.to_scalar")(simplify.compute_index_in_host)
# Upstream's verifier refuses a slice of an axis of size 0.
_REQUIRED_RULES.on(*simplify.COMPUTED)(simplify.skip_empty_work)


def expand(function: ir.Operation) -> None:
    b = Builder()
    # Users first, so that the root of a tree of concats sees the whole tree.
    for op in reversed(list(traversal.walk(function))):
        record = OPS.get(op.name)
        if record is not None and record.expand and record.kind is Kind.IRREGULAR:
            if traversal.is_used(op.result):
                node = b.node(op)
                with ir.InsertionPoint(op), op.location:
                    replace(b, op.result, record.expand(b, *node.inputs, **node.params))
            b.erase(op)
    _REQUIRED_RULES.apply(function)
    _create_in_branches(function)
    cleanup.eliminate_dead_code(function)


def _create_in_branches(function: ir.Operation) -> None:
    """Give each branch its own fresh tensors, so that it can fill them where its results go."""
    b = Builder()
    for op in list(traversal.walk(function)):
        if op.parent.name == "scf.if" and op.name in _TAKE_OVER:
            for position, value in enumerate(list(op.operands)):
                source = b.producer(value, "tc.empty", "tc.broadcast")
                if source is not None and source.op.block != op.block:
                    with ir.InsertionPoint(op):
                        op.operands[position] = traversal.clone(source.op, {}).result
