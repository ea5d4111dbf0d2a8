"""Move work that is the same on every trip out of its loop.

Before:  scf.for ... { %e = tc.exp %a;  yield tc.add %x, %e }
After:   %e = tc.exp %a;  scf.for ... { yield tc.add %x, %e }

A hoisted op also runs when the loop has no trips, ahead of the loop's checks. So it moves only if
it is safe without any check.
"""

from collections.abc import Callable

from mlir import ir

from tensorc.dialects import dims, traversal
from tensorc.dialects.ops import OPS
from tensorc.dialects.shapes import Shapes
from tensorc.passes.checks import unproved_conditions
from tensorc.passes.cleanup import is_pure


def hoist_invariants(
    function: ir.Operation, is_wanted: Callable[[ir.Operation], bool] = lambda _: True
) -> None:
    shapes = Shapes()
    loops = [op for op in traversal.walk(function) if op.name in traversal.LOOPS]
    for loop in reversed(loops):
        varying = set(traversal.values_in(loop))
        for block in traversal.blocks(loop):
            for op in traversal.operations(block)[:-1]:
                if (
                    varying.isdisjoint(op.operands)
                    and is_wanted(op)
                    and _is_always_safe(shapes, op)
                ):
                    op.move_before(loop)
                    varying.difference_update(op.results)


def _is_always_safe(shapes: Shapes, op: ir.Operation) -> bool:
    if op.name in OPS:
        # A tc.empty stays, so that the update which fills it need not copy it on every trip.
        return op.name != "tc.empty" and is_pure(op) and not unproved_conditions(shapes, op)
    if op.name == "arith.floordivsi" and isinstance(op.result.type, ir.IndexType):
        return dims.is_nonnegative(shapes.dim(op.operands[1]) - 1)
    can_fail = "div" in op.name or "rem" in op.name
    return op.name.startswith(("arith.", "tensor.dim")) and not can_fail
