"""Turns an `scf.while` that a counter breaks out of into an `scf.for` and one last trip.

Before:  while True: A; if i >= n: break; B; i += 1
After:   for _ in range(n - i): A; B; i += 1
         A; if not i >= n: B; i += 1

The frontend carries a flag for whether the loop goes on. It is true exactly when some comparisons
of integers come out a certain way, and the `for` makes the trips on which they all do.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from mlir import ir

from tensorc.dialects import dims, traversal
from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.dims import Dim
from tensorc.dialects.nodes import Node
from tensorc.dialects.shapes import depends_on_inside
from tensorc.dialects.types import I64, TensorType
from tensorc.passes.evolution import guards
from tensorc.passes.evolution.bounds import ROOM
from tensorc.passes.evolution.terms import Declined

UNCOUNTED = "its condition is no comparison of an int64 counter with an invariant"
UNEVEN = "its counter does not move by an invariant step to an invariant bound"
ENDLESS = "its counter could wrap, or never reach its bound"

_Mapping = dict[Value, Value]


class _Path:
    """What each bool must be for `flag` to be true. The comparisons decide all the others."""

    def __init__(self, b: Builder, flag: Value) -> None:
        self._b = b
        self.known: dict[Value, bool] = {}
        self.comparisons: list[Node] = []
        self._require(flag, True)

    def _require(self, value: Value, wanted: bool) -> None:
        b = self._b
        if (settled := self.known.get(value, self._constant(value))) is not None:
            if settled != wanted:
                raise Declined(UNCOUNTED)
            return
        self.known[value] = wanted
        op, node = traversal.defining_op(value), b.producer(value)
        if op is not None and op.name == "scf.if":
            ends = map(traversal.terminator, traversal.blocks(op))
            self._choose(op.operands[0], [x.operands[value.result_number] for x in ends], wanted)
        elif node is None:
            raise Declined(UNCOUNTED)
        elif node.name == "tc.select":
            self._choose(node.inputs[0], node.inputs[1:], wanted)
        elif node.name in ("tc.to_scalar", "tc.not", "tc.and" if wanted else "tc.or"):
            for operand in node.inputs:
                self._require(operand, wanted != (node.name == "tc.not"))
        elif node.name in ("tc.lt", "tc.le", "tc.ne" if wanted else "tc.eq"):
            if b.type(node.inputs[0]) != TensorType((), I64):
                raise Declined(UNCOUNTED)
            self.comparisons.append(node)
        else:
            raise Declined(UNCOUNTED)

    def _constant(self, value: Value) -> bool | None:
        constant = self._b.constant_value(value)
        return None if constant is None else bool(constant)

    def _choose(self, condition: Value, sides: Sequence[Value], wanted: bool) -> None:
        possible = [n for n, side in enumerate(sides) if self._constant(side) in (None, wanted)]
        if len(possible) != 1:
            raise Declined(UNCOUNTED)
        self._require(condition, possible == [0])
        self._require(sides[possible[0]], wanted)

    def copy(self, block: ir.Block, mapping: _Mapping) -> list[Value]:
        """What `block` yields on this path, from a copy without the branches that it skips."""
        *ops, end = traversal.operations(block)
        for op in ops:
            taken = self.known.get(op.operands[0]) if op.name in ("scf.if", "tc.select") else None
            if taken is None:
                traversal.clone(op, mapping)
            elif op.name == "scf.if":
                results = self.copy(traversal.blocks(op)[not taken], mapping)
                mapping.update(zip(op.results, results, strict=True))
            else:
                chosen = op.operands[1 if taken else 2]
                mapping[op.result] = mapping.get(chosen, chosen)
        return [mapping.get(value, value) for value in end.operands]


@dataclass(frozen=True)
class _Line:
    """`first + k * slope` at trip k."""

    first: Dim
    slope: Dim = 0


def to_counted_loop(b: Builder, op: ir.Operation, flag: int) -> tuple[ir.Operation, bool]:
    """`flag` is the position of the carry that the loop tests. Returns the `scf.for`, and whether
    a guard stands before it."""
    step, initial = traversal.blocks(op)[1], list(op.operands)
    arguments, yielded = list(step.arguments), list(traversal.terminator(step).operands)
    entry, path = _Path(b, initial[flag]), _Path(b, yielded[flag])

    def trip(carried: list[Value], mapping: _Mapping) -> list[Value]:
        for n, argument in enumerate(arguments):
            mapping[argument] = initial[n] if yielded[n] == argument else carried[n]
        nexts = path.copy(step, mapping)
        return [
            carried[n] if n == flag or yielded[n] == x else nexts[n]
            for n, x in enumerate(arguments)
        ]

    sizes: list[Dim] = []
    counts: list[Dim] = []
    for node in entry.comparisons:
        left, right = (_Line(b.dim(x)) for x in node.inputs)
        _count(node.name, entry.known[node.result], left, right, sizes)
    # Only a copy without the branches shows how the counters move.
    mapping: _Mapping = {}
    with ir.InsertionPoint(op):
        draft = b.for_loop(0, 2, 1, initial, lambda _, carried: trip(carried, mapping))[0].owner
    try:
        for node in path.comparisons:
            left, right = (_line(b, draft.operation, mapping.get(x, x)) for x in node.inputs)
            counts += _count(node.name, path.known[node.result], left, right, sizes)
    finally:
        b.erase(draft.operation)
    if not counts or any(dims.is_nonnegative(-1 - size) for size in sizes):
        raise Declined(ENDLESS)
    made = []

    def attempt() -> tuple[list[Value], list[Value]]:
        trips = functools.reduce(dims.minimum, counts)
        results = b.for_loop(0, trips, 1, initial, lambda _, carried: trip(carried, {}))
        made.append(results[0].owner.operation)
        last = dict(zip(arguments, results, strict=True))
        for inner in traversal.operations(step)[:-1]:
            traversal.clone(inner, last)
        return [last.get(value, value) for value in yielded], []

    sizes = [size for size in dict.fromkeys(sizes) if not dims.is_nonnegative(size)]
    guards.replace_loop(b, op, sizes, attempt)
    return made[0], bool(sizes)


def _line(b: Builder, loop: ir.Operation, value: Value) -> _Line:
    block, trip = traversal.body(loop), dims.Symbol("k", lower=0)
    arguments, yielded = list(block.arguments)[1:], traversal.terminator(block).operands
    moved: dict[dims.Atom, Dim] = {}
    for symbol in dims.symbols(b.dim(value)):
        source, axis = symbol.origin
        if axis is None and source in arguments:
            position = arguments.index(source)
            change = b.dim(yielded[position]) - symbol.expr
            moved[symbol] = b.dim(loop.operands[position + 3]) + change * trip.expr
    split = dims.split_linear(dims.substitute(b.dim(value), moved), trip)
    if split is None or depends_on_inside(split, loop):
        raise Declined(UNEVEN)
    if any(trip in dims.symbols(x) for x in split):
        raise Declined(UNEVEN)
    return _Line(split[1], split[0])


def _count(name: str, holds: bool, left: _Line, right: _Line, sizes: list[Dim]) -> list[Dim]:
    """For how many trips the comparison comes out as `holds`, unless for all. Adds to `sizes` the
    values that must not be negative for that."""
    if left.slope != 0 and right.slope != 0:
        raise Declined(UNEVEN)
    parts = (left.first, left.slope, right.first, right.slope)
    sizes += [ROOM + sign * x for x in parts for sign in (1, -1)]
    gap, slope = right.first - left.first, right.slope - left.slope
    if name in ("tc.eq", "tc.ne"):
        if slope not in (1, -1):
            raise Declined(ENDLESS)
        sizes.append(-slope * gap)
        return [dims.maximum(-slope * gap, 0)]
    # The comparison comes out that way while this is positive.
    room, stride = (gap, -slope) if holds else (-gap, slope)
    room += int(holds == (name == "tc.le"))
    sizes.append(room - 1 if stride == 0 else stride - 1)
    if stride == 0 or dims.is_nonnegative(-stride):
        return []
    return [dims.ceil_divide(dims.maximum(room, 0), stride)]
