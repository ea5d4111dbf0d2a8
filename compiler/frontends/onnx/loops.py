"""`scf` loops with scan outputs: carried tensors, of which each trip writes a row.

The rows' shapes are known only once the body is built, so those carries are added afterwards.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
from mlir import ir

from tensorc.dialects import dims, traversal
from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.dims import Dim
from tensorc.dialects.types import I64

MAX_RESERVED = 1 << 22
"""In elements. A loop that may end early keeps this much of its scan outputs. If it makes more, it
runs again, now that its trips are counted."""

Trip: TypeAlias = Callable[[Dim, list[Value]], list[Value]]
"""From the trip's number and the carries, to the carries and then a row of each scan output."""


class Unsteady(Exception):
    """Why a loop cannot be an `scf` op."""


@dataclass
class _Body:
    b: Builder
    trip: Trip
    number: Dim = 0
    op: ir.Operation = None
    rows: list[Value] = field(default_factory=list)

    def build(self, number: Dim, carried: list[Value]) -> list[Value]:
        b, results = self.b, self.trip(number, carried)
        self.number, self.rows = number, results[len(carried) :]
        self.op = ir.InsertionPoint.current.block.owner.operation
        for old, new in zip(map(b.type, carried), map(b.type, results), strict=False):
            changes = [y - x for x, y in zip(old.shape, new.shape, strict=False) if x != y]
            is_certain = any(dims.is_nonnegative(n) or dims.is_nonnegative(-n) for n in changes)
            if old.rank != new.rank or is_certain:
                raise Unsteady(f"a carried value changes from {old} to {new}")
        if any(depends_on_inside(b.shape(row), self.op) for row in self.rows):
            raise Unsteady("the size of a scan output depends on values computed in the loop")
        return results[: len(carried)]

    def with_stacks(self, capacity: Dim, position: Dim) -> list[Value]:
        """The results of a loop in place of `op`, which also writes each row at `position`."""
        b, old = self.b, self.op
        if not self.rows:
            return list(old.results)
        stacks = [b.empty((capacity, *b.shape(row)), b.dtype(row)) for row in self.rows]
        result_types = [x.type for x in (*old.results, *stacks)]
        operands = [*old.operands, *stacks]
        op = ir.Operation.create(old.name, result_types, operands, regions=len(old.regions))
        for block, region in zip(traversal.blocks(old), op.regions, strict=True):
            block.append_to(region)
        # The bindings remember a block's first owner, so the blocks are looked up again.
        for block in traversal.blocks(op):
            added = [block.add_argument(x.type, ir.Location.current) for x in stacks]
            end = traversal.terminator(block)
            with ir.InsertionPoint(end):
                if end.name == "scf.yield":
                    added = [
                        self._written(*x, position) for x in zip(added, self.rows, strict=True)
                    ]
                ir.Operation.create(end.name, [], [*end.operands, *added])
            end.erase()
        b.erase(old)
        return list(op.results)

    def _written(self, stack: Value, row: Value, position: Dim) -> Value:
        b = self.b
        return b.update(stack, b.reshape(row, (1, *b.shape(row))), [position, *[0] * b.rank(row)])


def depends_on_inside(shape: dims.Shape, op: ir.Operation) -> bool:
    origins = (symbol.origin[0] for size in shape for symbol in dims.symbols(size))
    return any(traversal.is_defined_in(origin, op) for origin in origins)


def counted(b: Builder, trips: Dim, initial: Sequence[Value], trip: Trip) -> list[Value]:
    body = _Body(b, trip)
    b.for_loop(0, trips, 1, initial, body.build)
    return body.with_stacks(trips, body.number)


def conditional(b: Builder, limit: Dim, initial: Sequence[Value], trip: Trip) -> list[Value]:
    """At most `limit` trips, while the first carry, a bool, is true."""
    body = _Body(b, trip)

    def test(state: list[Value]) -> Value:
        count, goes_on = state[:2]
        if limit == np.iinfo(I64).max:
            return goes_on
        return b.apply("and", b.apply("lt", count, b.from_dim(limit)), goes_on)

    def step(state: list[Value]) -> list[Value]:
        count, *carried = state
        return [b.add(count, 1), *body.build(b.dim(count), carried)]

    _, *results = b.while_loop([b.from_dim(0), *initial], test, step)
    if not body.rows:
        return results
    fitting = MAX_RESERVED // dims.maximum(sum(b.type(row).size for row in body.rows), 1)
    always_fits = dims.is_nonnegative(fitting - limit)
    capacity = dims.maximum(dims.minimum(limit, fitting), 1)
    position = body.number if always_fits else dims.minimum(body.number, capacity - 1)
    count, *results = body.with_stacks(capacity, position)
    trips, carried = dims.maximum(b.dim(count), 0), results[: len(initial)]

    def kept() -> list[Value]:
        return [b.narrow(stack, 0, 0, trips) for stack in results[len(initial) :]]

    if always_fits:
        return [*carried, *kept()]
    has_fitted = b.apply("le", count, b.from_dim(capacity))
    stacks = b.if_else(has_fitted, kept, lambda: counted(b, trips, initial, trip)[len(initial) :])
    return [*carried, *stacks]
