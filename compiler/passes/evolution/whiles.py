"""Turns an `scf.while` that counts to an invariant bound into an `scf.for`.

Before:  while i < n: ...; i += s
After:   for _ in range(ceil((n - i) / s)): ...; i += s

Where the count could wrap or the step could lead away from the bound, a guard keeps the `while`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from mlir import ir

from tensorc.dialects import dims, traversal
from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.dims import Dim
from tensorc.dialects.shapes import depends_on_inside
from tensorc.dialects.types import I64, TensorType
from tensorc.passes import cleanup
from tensorc.passes.evolution import breaks, guards
from tensorc.passes.evolution.bounds import ROOM
from tensorc.passes.evolution.breaks import ENDLESS, UNCOUNTED, UNEVEN
from tensorc.passes.evolution.terms import Declined

_TESTS = ("tc.lt", "tc.le", "tc.ne")


def to_counted_loop(b: Builder, op: ir.Operation) -> tuple[ir.Operation, bool]:
    """Returns the `scf.for`, and whether a guard stands before it."""
    test, step = traversal.blocks(op)
    goes_on, *passed = traversal.terminator(test).operands
    if passed != list(test.arguments) or not all(map(cleanup.is_pure, traversal.operations(test))):
        raise Declined("its condition does more than compare")
    flag = b.producer(goes_on, "tc.to_scalar")
    if flag is None:
        raise Declined(UNCOUNTED)
    # A frontend may test before the loop and at the end of each trip, and carry the answer.
    carried_flag = passed.index(flag.inputs[0]) if flag.inputs[0] in passed else None
    if carried_flag is None:
        lower, upper, stride, sizes = _range(b, op, _counter(b, flag.inputs[0], passed))
    else:
        yielded = list(traversal.terminator(step).operands)
        try:
            counter = _counter(b, yielded[carried_flag], yielded)
            lower, upper, stride, sizes = _range(b, op, counter)
            sizes += _first_test_agrees(b, op, op.operands[carried_flag], counter)
        except Declined:
            return breaks.to_counted_loop(b, op, carried_flag)
    if any(dims.is_nonnegative(-1 - size) for size in sizes):
        raise Declined(ENDLESS)
    made = []

    def body(_: Dim, carried: list[Value]) -> Sequence[Value]:
        mapping = dict(zip(step.arguments, carried, strict=True))
        *ops, end = traversal.operations(step)
        for inner in ops:
            traversal.clone(inner, mapping)
        nexts = [mapping.get(value, value) for value in end.operands]
        return [carried[n] if n == carried_flag else x for n, x in enumerate(nexts)]

    def attempt() -> tuple[list[Value], list[Value]]:
        results = b.for_loop(lower, upper, stride, list(op.operands), body)
        made.append(results[0].owner.operation)
        return [b.constant(False) if n == carried_flag else x for n, x in enumerate(results)], []

    sizes = [size for size in sizes if not dims.is_nonnegative(size)]
    guards.replace_loop(b, op, sizes, attempt)
    return made[0], bool(sizes)


@dataclass(frozen=True)
class _Counter:
    """The carry at `position` is operand `side` of the comparison `test` with `bound`."""

    test: str
    position: int
    side: int
    bound: Dim


def _counter(b: Builder, flag: Value, carried: list[Value]) -> _Counter:
    comparison = b.producer(flag, *_TESTS)
    if comparison is None or b.type(comparison.inputs[0]) != TensorType((), I64):
        raise Declined(UNCOUNTED)
    sides = [side for side, value in enumerate(comparison.inputs) if value in carried]
    if len(sides) != 1:
        raise Declined(UNCOUNTED)
    [side] = sides
    position = carried.index(comparison.inputs[side])
    return _Counter(comparison.name, position, side, b.dim(comparison.inputs[1 - side]))


def _range(b: Builder, op: ir.Operation, counter: _Counter) -> tuple[Dim, Dim, Dim, list[Dim]]:
    """A range with as many trips as the loop, and values that must not be negative for that."""
    step, position, bound = traversal.blocks(op)[1], counter.position, counter.bound
    first = b.dim(op.operands[position])
    change = b.dim(traversal.terminator(step).operands[position]) - b.dim(step.arguments[position])
    if depends_on_inside((bound, change), op):
        raise Declined(UNEVEN)
    is_rising = change == 1 if counter.test == "tc.ne" else counter.side == 0
    lower, upper, stride = (first, bound, change) if is_rising else (bound, first, -change)
    if counter.test == "tc.lt" and stride == 1:
        return lower, upper, 1, []
    sizes = [stride - 1, *(ROOM + sign * x for x in (lower, upper, stride) for sign in (1, -1))]
    if counter.test == "tc.ne":
        sizes += [1 - stride, upper - lower]
    return lower, upper + int(counter.test == "tc.le"), stride, sizes


def _first_test_agrees(b: Builder, op: ir.Operation, flag: Value, counter: _Counter) -> list[Dim]:
    """Values that must not be negative for `flag` to be the test of the counter's first value."""
    left, right = b.dim(op.operands[counter.position]), counter.bound
    if counter.side == 1:
        left, right = right, left
    comparison = b.producer(flag, counter.test)
    is_scalar = comparison is not None and b.dtype(comparison.inputs[0]) == I64
    if comparison and is_scalar and list(map(b.dim, comparison.inputs)) == [left, right]:
        return []
    if not b.constant_value(flag):
        raise Declined(UNCOUNTED)
    gap = right - left
    if counter.test == "tc.ne":
        gap = dims.maximum(gap, -gap)
    return [
        gap - int(counter.test != "tc.le"),
        *(ROOM + s * x for x in (left, right) for s in (1, -1)),
    ]
