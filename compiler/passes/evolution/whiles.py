"""Turns an `scf.while` that counts to an invariant bound into an `scf.for`.

Before:  while i < n: ...; i += s
After:   for _ in range(ceil((n - i) / s)): ...; i += s

Where the count could wrap or the step could lead away from the bound, a guard keeps the `while`.
"""

from collections.abc import Sequence

from mlir import ir

from tensorc.dialects import dims, traversal
from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.dims import Dim
from tensorc.dialects.types import I64, TensorType
from tensorc.passes import cleanup
from tensorc.passes.evolution import guards
from tensorc.passes.evolution.bounds import ROOM
from tensorc.passes.evolution.terms import Declined

_UNCOUNTED = "its condition is no comparison of an int64 counter with an invariant"


def to_counted_loop(b: Builder, op: ir.Operation) -> ir.Operation:
    """Returns the `scf.for`."""
    test, step = traversal.blocks(op)
    goes_on, *passed = traversal.terminator(test).operands
    if passed != list(test.arguments) or not all(map(cleanup.is_pure, traversal.operations(test))):
        raise Declined("its condition does more than compare")
    lower, upper, stride, sizes = _range(b, op, goes_on)
    if any(dims.is_nonnegative(-1 - size) for size in sizes):
        raise Declined("its counter could wrap, or never reach its bound")
    made = []

    def body(_: Dim, carried: list[Value]) -> Sequence[Value]:
        mapping = dict(zip(step.arguments, carried, strict=True))
        *ops, end = traversal.operations(step)
        for inner in ops:
            traversal.clone(inner, mapping)
        return [mapping.get(value, value) for value in end.operands]

    def attempt() -> tuple[list[Value], list[Value]]:
        results = b.for_loop(lower, upper, stride, list(op.operands), body)
        made.append(traversal.defining_op(results[0]))
        return results, []

    guards.replace_loop(b, op, [size for size in sizes if not dims.is_nonnegative(size)], attempt)
    return made[0]


def _range(b: Builder, op: ir.Operation, goes_on: Value) -> tuple[Dim, Dim, Dim, list[Dim]]:
    """A range with as many trips as the loop, and values that must not be negative for that."""
    test, step = traversal.blocks(op)
    flag = b.producer(goes_on, "tc.to_scalar")
    comparison = flag and b.producer(flag.inputs[0], "tc.lt", "tc.le", "tc.ne")
    if not comparison or b.type(comparison.inputs[0]) != TensorType((), I64):
        raise Declined(_UNCOUNTED)
    counters = [x for x in comparison.inputs if x in list(test.arguments)]
    if len(counters) != 1:
        raise Declined(_UNCOUNTED)
    position, side = counters[0].arg_number, comparison.inputs.index(counters[0])
    first, bound = b.dim(op.operands[position]), b.dim(comparison.inputs[1 - side])
    change = b.dim(traversal.terminator(step).operands[position]) - b.dim(step.arguments[position])
    if any(_is_inside(dim, op) for dim in (bound, change)):
        raise Declined("its counter does not move by an invariant step to an invariant bound")
    is_rising = change == 1 if comparison.name == "tc.ne" else side == 0
    lower, upper, stride = (first, bound, change) if is_rising else (bound, first, -change)
    if comparison.name == "tc.lt" and stride == 1:
        return lower, upper, 1, []
    sizes = [stride - 1, *(ROOM + sign * x for x in (lower, upper, stride) for sign in (1, -1))]
    if comparison.name == "tc.ne":
        sizes += [1 - stride, upper - lower]
    return lower, upper + int(comparison.name == "tc.le"), stride, sizes


def _is_inside(dim: Dim, op: ir.Operation) -> bool:
    return any(traversal.is_defined_in(symbol.origin[0], op) for symbol in dims.symbols(dim))
