"""Leaves to a recipe, which runs when the artifact is written, a loop that reads only weights.

A short loop is run as it is. A long one has its closed form computed, and the verdict on it too:
if that is false, the loop runs at run time, since the compiler must not take its full time.
"""

from collections.abc import Callable

from mlir import ir

from tensorc.dialects import dims, traversal, types
from tensorc.dialects.builder import Builder, Value
from tensorc.passes import cleanup, weights
from tensorc.passes.evolution import terms
from tensorc.passes.evolution.folding import Plan
from tensorc.passes.rewriting import replace

MAX_OPS = 2**14
MAX_ELEMENTS = 2**27
"""Over all trips of a loop that is run as it is."""


def reads_only_weights(op: ir.Operation) -> bool:
    function = op
    while function.name != "func.func":
        function = function.parent
    inputs = [*op.operands, *traversal.captured_values(op)]
    if any(traversal.defining_op(value) is None for value in inputs):
        return False
    known = weights.known_values(function)
    return all(x in known or x.owner.operation.name == "arith.constant" for x in inputs)


def run_short_loop(b: Builder, module: ir.Module, op: ir.Operation, trips: int) -> bool:
    """Replace a loop that `reads_only_weights` by its results, if it is short enough."""
    inside = list(traversal.walk(op))
    if not cleanup.is_pure(op) or any(x.name in traversal.LOOPS for x in inside):
        return False
    used = [x for inner in inside for x in (*inner.operands, *inner.results)]
    sizes = [b.type(x).size for x in used if types.is_tensor(x.type)]
    if not all(map(weights.is_within_cap, sizes)):
        return False
    if trips * len(inside) > MAX_OPS or dims.is_nonnegative(trips * sum(sizes) - MAX_ELEMENTS):
        return False
    derive = deriver(b, module)
    with ir.InsertionPoint(op), op.location:
        for result in filter(traversal.is_used, op.results):
            replace(b, result, derive(result))
    b.erase(op)
    return True


def fits(plan: Plan) -> bool:
    """Whether the closed forms of a loop that `reads_only_weights` are within the folding cap."""
    sizes = [term.type.size for term in terms.walk(*plan.results.values(), *plan.checks)]
    is_small = all(map(weights.is_within_cap, sizes))
    return is_small and not plan.keeps_loop and not plan.guard.sizes


def deriver(b: Builder, module: ir.Module) -> Callable[[Value], Value]:
    recipes = weights.Recipes(module)

    def derive(value: Value) -> Value:
        is_stored = b.producer(value, "tc.constant", "tc.weight") or b.splat(value) is not None
        return value if is_stored else recipes.derive(b, value)

    return derive
