"""Rolls a repeated sequence of ops back into the loop that a tracer unrolled.

Before:  %1 = tc.add %0, %a;  %2 = tc.add %1, %a;  ...  %500 = tc.add %499, %a
After:   %500 = scf.for %i = 0 to 499 iter_args(%x = %1) { yield tc.add %x, %a }

Two trips match if each operand is the same value, the value one period later, or a constant
scalar. Slices and updates may move by equal steps. A value that is stacked from every trip is
written into a row of one tensor. No result changes. It expects simplified IR, where the trips share
their invariants.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from mlir import ir

from tensorc.dialects import traversal, types
from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.dims import Dim
from tensorc.dialects.ops import OPS
from tensorc.dialects.records import Kind
from tensorc.dialects.types import Array
from tensorc.passes.cleanup import drop_unused
from tensorc.passes.evolution import outputs

MIN_TRIPS = 16
"""Fewer steps are left unrolled, where they can share a kernel."""
MAX_PERIOD = 512
"""In ops."""
MAX_LAG = 4
"""How many trips later a value may be used, in the loop or after it."""

_SPLAT = -1
_Carry = tuple[int, int]
"""An op's place in the period, and how many trips ago it ran."""


@dataclass(frozen=True)
class _Run:
    first: int
    period: int
    trips: int

    @property
    def end(self) -> int:
        return self.first + self.period * self.trips


def reroll_function(function: ir.Operation) -> None:
    for op in reversed([function, *traversal.walk(function)]):
        if op.name.startswith(("func.", "scf.")):
            for block in traversal.blocks(op):
                while len(block.operations) > MIN_TRIPS and _Block(block).roll_one():
                    drop_unused(Builder(), block)


class _Block:
    """The ops of a block as rows of integers, so that NumPy finds their repetitions."""

    def __init__(self, block: ir.Block) -> None:
        self._b = b = Builder()
        ops = traversal.operations(block)[:-1]
        self._ops = [op for op in ops if len(op.results) != 1 or b.splat(op.result) is None]
        self._places = {op: place for place, op in enumerate(self._ops)}
        tokens: dict[Any, int] = {}
        self._tokens = np.array([tokens.setdefault(_token(b, op), len(tokens)) for op in self._ops])
        width = max((len(op.operands) for op in self._ops if op.name in OPS), default=0)
        self._sources = np.full((len(self._ops), width), _SPLAT)
        others: dict[Value, int] = {}
        for place, op in enumerate(self._ops):
            for position, value in enumerate(op.operands if op.name in OPS else ()):
                producer = traversal.defining_op(value)
                if producer in self._places and len(value.owner.results) == 1:
                    self._sources[place, position] = self._places[producer]
                elif b.splat(value) is None:
                    self._sources[place, position] = others.setdefault(value, -2 - len(others))

    def roll_one(self) -> bool:
        """Roll up the longest run that can be. False if there is none."""
        for first, end, period in sorted(self._repetitions(), key=lambda x: (x[0] - x[1], x[2])):
            # A period may begin anywhere. The user's begins where the fewest values cross.
            starts = range(first, first + period)
            runs = [_Run(start, period, (end - start) // period) for start in starts]
            best = min(runs, key=lambda run: len(self._crossing(run)))
            for run in (best, _Run(best.first + period, period, best.trips - 1)):
                if (carries := self._carries(run)) is not None:
                    self._roll(run, carries)
                    return True
        return False

    def _repetitions(self) -> Iterator[tuple[int, int, int]]:
        """(first, end, period), leaving out multiples of a period already found there."""
        found: list[tuple[int, int, int]] = []
        for period in range(1, min(MAX_PERIOD, len(self._ops) // MIN_TRIPS) + 1):
            early, late = self._sources[:-period], self._sources[period:]
            shifts = (early >= 0) & (late == early + period)
            alike = self._tokens[:-period] == self._tokens[period:]
            alike &= (shifts | (early == late)).all(axis=1)
            # An operand is of one sort on all trips.
            steady = alike[:-period] & alike[period:]
            steady &= (shifts[:-period] == shifts[period:]).all(axis=1)
            edges = np.flatnonzero(np.diff(steady, prepend=False, append=False))
            for first, last in edges.reshape(-1, 2).tolist():
                end = last + 2 * period
                is_multiple = any(a <= first and end <= z and period % p == 0 for a, z, p in found)
                if end - first >= MIN_TRIPS * period and not is_multiple:
                    found.append((first, end, period))
                    yield found[-1]

    def _carry_of(self, run: _Run, slot: int, position: int) -> _Carry | None:
        """Where an operand comes from, if the run computes it anew on each trip."""
        place = run.first + slot
        source = int(self._sources[place, position])
        if source == self._sources[place + run.period, position]:
            return None
        trip, source_slot = divmod(source - run.first, run.period)
        return source_slot, -trip

    def _crossing(self, run: _Run) -> set[_Carry]:
        positions = range(self._sources.shape[1])
        found = (self._carry_of(run, slot, n) for slot in range(run.period) for n in positions)
        return {carry for carry in found if carry is not None and carry[1]}

    def _carries(self, run: _Run) -> list[_Carry] | None:
        """None if the run is no loop after all."""
        if run.trips < MIN_TRIPS - 1 or not all(
            self._moves_evenly(run, n) for n in range(run.period)
        ):
            return None
        for slot in range(run.period):
            for position, source in enumerate(self._sources[run.first + slot]):
                if source >= run.first and self._carry_of(run, slot, position) is None:
                    return None
        needed, stacked = self._crossing(run), self._stacked(run)
        for place in range(run.first, run.end):
            trip, slot = divmod(place - run.first, run.period)
            if slot not in stacked and self._users_after(run, self._ops[place]):
                needed.add((slot, run.trips - trip))
        if not (needed or stacked) or any(lag > MAX_LAG for _, lag in needed):
            return None
        if not all(types.is_tensor(self._ops[run.first + slot].result.type) for slot, _ in needed):
            return None
        return sorted({(slot, n) for slot, lag in needed for n in range(1, lag + 1)})

    def _users_after(self, run: _Run, op: ir.Operation) -> list[ir.Operation]:
        users = (user for x in op.results for user in traversal.users(x))
        return [x for x in users if not run.first <= self._places.get(x, -1) < run.end]

    def _stacked(self, run: _Run) -> list[int]:
        """The places in the period most of whose results go into a `stack` or a `cat`."""
        ops = self._ops[run.first : run.first + run.period]
        # The rows that rolling leaves behind are views, and must not be rolled again.
        if all(op.name in OPS and OPS[op.name].kind is Kind.VIEW for op in ops):
            return []

        def is_stacked(op: ir.Operation) -> bool:
            return any(map(outputs.is_joined, self._users_after(run, op)))

        counts = (sum(map(is_stacked, self._copies(run, slot))) for slot in range(run.period))
        return [slot for slot, count in enumerate(counts) if 2 * count > run.trips]

    def _copies(self, run: _Run, slot: int) -> list[ir.Operation]:
        return self._ops[run.first + slot : run.end : run.period]

    def _moves_evenly(self, run: _Run, slot: int) -> bool:
        copies = self._copies(run, slot)
        if len({op.attributes.get("starts") for op in copies}) == 1:
            return True
        starts = [self._b.node(op)["starts"] for op in copies]
        is_static = all(isinstance(start, int) for each in starts for start in each)
        return is_static and not np.diff(starts, n=2, axis=0).any()

    def _roll(self, run: _Run, carries: Sequence[_Carry]) -> None:
        b, crossing, stacked = self._b, self._crossing(run), self._stacked(run)

        def initial(slot: int, lag: int) -> Value:
            if any(other == slot and most >= lag for other, most in crossing):
                return self._ops[run.first + slot - lag * run.period].result
            like = self._ops[run.first + slot].result
            return b.conform(b.empty(b.shape(like), b.dtype(like)), like)

        def body(trip: Dim, carried: list[Value]) -> list[Value]:
            values = dict(zip(carries, carried, strict=False))
            for slot in range(run.period):
                copy = self._copy(run, slot, trip, values)
                values.update(((slot, 0), result) for result in copy.results)
            nexts = [values[slot, lag - 1] for slot, lag in carries]
            for slot, steps in zip(stacked, carried[len(carries) :], strict=True):
                row = b.reshape(values[slot, 0], (1, *b.shape(steps)[1:]))
                nexts.append(b.update(steps, row, [trip, *[0] * (b.rank(row) - 1)]))
            return nexts

        with ir.InsertionPoint(self._ops[run.end - 1]), self._ops[run.first].location:
            likes = [self._ops[run.first + slot].result for slot in stacked]
            blanks = [b.empty((run.trips, *b.shape(x)), b.dtype(x)) for x in likes]
            results = b.for_loop(0, run.trips, 1, [*(initial(*x) for x in carries), *blanks], body)
            stacks = dict(zip(stacked, results[len(carries) :], strict=True))
            rows = {slot: self._read_rows(run, slot, steps) for slot, steps in stacks.items()}
        for (slot, lag), result in zip(carries, results, strict=False):
            self._ops[run.end + slot - lag * run.period].result.replace_all_uses_with(result)
        for op in reversed(self._ops[run.first : run.end]):
            b.erase(op)
        for slot, steps in stacks.items():
            outputs.join_rows(b, steps, rows[slot])

    def _read_rows(self, run: _Run, slot: int, steps: Value) -> list[Value]:
        """Replace each trip's result by its row of `steps`."""
        b, rows = self._b, []
        for trip, op in enumerate(self._copies(run, slot)):
            row = b.create("tc.reshape", [b.narrow(steps, 0, trip, 1)], shape=b.shape(op.result))
            row.set_type(op.result.type)
            op.result.replace_all_uses_with(row)
            rows.append(row)
        return rows

    def _copy(self, run: _Run, slot: int, trip: Dim, values: dict[_Carry, Value]) -> ir.Operation:
        b, copies = self._b, self._copies(run, slot)
        operands = []
        for position, value in enumerate(copies[0].operands):
            if (carry := self._carry_of(run, slot, position)) is not None:
                value = values[carry]
            elif b.splat(value) is not None:
                numbers = np.array([b.splat(op.operands[position]) for op in copies])
                value = b.conform(b.broadcast(_entry(b, numbers, trip), b.shape(value)), value)
            operands.append(value)
        first, second = (b.node(op) for op in copies[:2])
        if first.params.get("starts") == second.params.get("starts"):
            copy = traversal.clone(first.op, {})
            for position, value in enumerate(operands):
                copy.operands[position] = value
            return copy
        starts = [
            a + (z - a) * trip for a, z in zip(first["starts"], second["starts"], strict=True)
        ]
        with first.op.location:
            params = {**first.params, "starts": starts}
            moved = b.create(first.name, operands[: len(first.inputs)], **params)
        moved.set_type(first.result.type)
        return moved.owner.operation


def _token(b: Builder, op: ir.Operation) -> Any:
    """Equal for ops that differ only in their operands, or in where a region starts."""
    if op.name not in OPS or OPS[op.name].has_mixed_lists:
        return op
    attributes = tuple(item for item in op.attributes.items() if item[0] != "starts")
    return op.name, attributes, tuple((x.type, b.shape(x)) for x in (*op.operands, *op.results))


def _entry(b: Builder, numbers: Array, trip: Dim) -> Value:
    """`numbers[trip]`, computed from `trip` where they are integers at equal steps."""
    if numbers.tobytes() == numbers[:1].tobytes() * len(numbers):
        return b.constant(numbers[0])
    if np.all(np.abs(numbers[:2].astype(float)) < 2**31):
        first, step = int(numbers[0]), int(numbers[1]) - int(numbers[0])
        line = (first + step * np.arange(len(numbers))).astype(numbers.dtype)
        if line.tobytes() == numbers.tobytes():
            return b.cast(b.from_dim(first + step * trip), numbers.dtype)
    return b.reshape(b.narrow(b.constant(numbers), 0, trip, 1), ())
