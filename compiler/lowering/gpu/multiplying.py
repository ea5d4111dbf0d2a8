"""The main loop of a tiled product: a block goes through its depth, a step at a time.

Shared memory holds a ring of steps. Each trip starts the copy of the furthest one, multiplies the
current one, and passes one barrier.
"""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tensorc.dialects import dims, num, types
from tensorc.dialects.dims import Dim
from tensorc.dialects.num import Num, integer
from tensorc.lowering.gpu import staging
from tensorc.lowering.gpu.frame import GpuFrame
from tensorc.lowering.gpu.launch import GpuReader
from tensorc.lowering.gpu.schedules import Schedule
from tensorc.lowering.gpu.staging import Copiers, Operand
from tensorc.lowering.kernels.frame import Span

SUM_TERMS = 256
"""A sum at full precision starts again from zero after this many terms."""


@dataclass(frozen=True)
class Place:
    """Of a thread in its block."""

    thread: Dim
    slice: Dim
    down: Dim
    across: Dim
    lane: Dim

    @staticmethod
    def of(frame: GpuFrame, schedule: Schedule, thread: Dim) -> "Place":
        warps = (schedule.slices, schedule.warps_down, schedule.warps_across)
        return Place(thread, *frame.digits(thread, (*warps, schedule.unit.target.warp_size)))


def unit_corners(schedule: Schedule) -> list[tuple[int, int]]:
    """Where each of a warp's totals lies in the warp's tile."""
    rows = range(0, schedule.warp_rows, schedule.unit.rows)
    columns = range(0, schedule.warp_columns, schedule.unit.columns)
    return [(row, column) for row in rows for column in columns]


class MainLoop:
    def __init__(
        self,
        reader: GpuReader,
        schedule: Schedule,
        place: Place,
        operands: Sequence[Operand],
        corner: tuple[Dim, Dim],
        steps: Span,
    ) -> None:
        self._reader, self._frame, self._schedule = reader, reader.frame, schedule
        self._unit, self._place, self._corner = schedule.unit, place, corner
        self._first, self._count = steps[0], self._frame.name(steps[1] - steps[0])
        self._all_steps = dims.ceil_divide(operands[0].depth or 0, schedule.depth)
        sizes = (schedule.rows, schedule.columns)
        self._operands = [
            _without_whole_edges(operand, size, schedule.depth)
            for operand, size in zip(operands, sizes, strict=True)
        ]
        self._tiles = [
            self._unit.tile(self._frame, size, schedule.depth, x.depth_last, schedule.stages)
            for x, size in zip(operands, sizes, strict=True)
        ]
        self._parts = schedule.depth // (schedule.slices * self._unit.depth)
        self._zeros = [self._unit.zero() for _ in unit_corners(schedule)]

    def run(self, most_steps: Dim) -> list[Num]:
        """This warp's totals, after which shared memory is free."""
        return self._frame.when_positive(self._count, lambda: self._run(most_steps), self._zeros)

    def _run(self, most_steps: Dim) -> list[Num]:
        frame, schedule = self._frame, self._schedule
        lands = []
        for step in range(schedule.stages - 1):
            lands += [self._fetch(side, step, step) for side in (0, 1)]
            staging.commit(frame)
        self._arrive(lands)
        state = [
            num.constant(0, integer(32)),
            *(self._load(0, 0) if self._unit.loads_ahead else []),
        ]

        period = max(SUM_TERMS * schedule.slices // schedule.depth, 1)
        is_long = not dims.is_nonnegative(2 * period - most_steps)
        if is_long and types.is_float(self._unit.dtype) and self._unit.is_exact:
            totals = self._in_blocks(period, state)
        else:
            totals = self._over((0, self._count), state)[0]
        staging.wait(frame, 0)
        frame.barrier()
        return totals

    def _in_blocks(self, period: int, state: list[Num]) -> list[Num]:
        count = len(self._zeros)

        def block(number: Dim, carried: list[Num]) -> list[Num]:
            span = (number * period, dims.minimum((number + 1) * period, self._count))
            sums, state = self._over(span, carried[count:])
            return [*map(Num.__add__, carried[:count], sums), *state]

        blocks = dims.ceil_divide(self._count, period)
        return self._frame.fold(blocks, [*self._zeros, *state], block)[:count]

    def _over(self, span: Span, state: list[Num]) -> tuple[list[Num], list[Num]]:
        """The totals of some steps. The state is the current slot, and its first fragments."""
        count = len(self._zeros)

        def trip(step: Dim, carried: list[Num]) -> list[Num]:
            return self._step(step, carried[:count], carried[count], carried[count + 1 :])

        carried = self._frame.fold(self._count, [*self._zeros, *state], trip, span)
        return carried[:count], carried[count:]

    def _step(self, step: Dim, totals: list[Num], slot: Num, fragments: list[Num]) -> list[Num]:
        frame, stages = self._frame, self._schedule.stages
        next_slot = slot.equals(stages - 1).select(0, slot + 1)
        freed_slot = slot.equals(0).select(stages - 1, slot - 1)
        current, following, freed = (
            frame.name_unsigned(x, stages) for x in (slot, next_slot, freed_slot)
        )

        def fetch() -> list[Callable[[], None]]:
            lands = [self._fetch(side, step + stages - 1, freed) for side in (0, 1)]
            staging.commit(frame)
            return lands

        if not self._unit.loads_ahead:
            lands = fetch()
            for part in range(self._parts):
                totals = self._multiply(self._load(current, part), totals)
            self._arrive(lands)
            return [*totals, next_slot]
        # ptxas keeps accesses to shared memory in order, so the fragments go before the copies.
        lands = fetch() if self._parts == 1 else []
        for part in range(1, self._parts):
            ahead = self._load(current, part)
            lands = lands or fetch()
            totals, fragments = self._multiply(fragments, totals), ahead
        # The last part is in registers, and keeps the unit busy while the next step's first loads.
        self._arrive(lands)
        ahead = self._load(following, 0)
        return [*self._multiply(fragments, totals), next_slot, *ahead]

    def _fetch(self, side: int, step: Dim, slot: Dim) -> Callable[[], None]:
        """Past the last step, loads into registers repeat it, and other copies read nothing."""
        is_wanted = self._count - step
        if dims.is_nonnegative(-is_wanted):
            return lambda: None
        frame, schedule = self._frame, self._schedule
        number = frame.name(self._first + dims.minimum(step, self._count - 1), self._all_steps)
        copiers = Copiers(schedule.threads, self._place.thread)
        operand, tile = self._operands[side], self._tiles[side].slot(slot)
        corner = (self._corner[side], number * schedule.depth)
        return staging.fetch(self._reader, operand, tile, copiers, *corner, is_wanted)

    def _arrive(self, lands: Sequence[Callable[[], None]]) -> None:
        """Make the next step visible to the whole block."""
        for land in lands:
            land()
        staging.wait(self._frame, self._schedule.stages - 2)
        self._frame.barrier()

    def _load(self, slot: Dim, part: int) -> list[Num]:
        """The left fragments, and then the right ones."""
        schedule, unit, place = self._schedule, self._unit, self._place
        left, right = (tile.slot(slot) for tile in self._tiles)
        depth = (place.slice * self._parts + part) * unit.depth
        top, start = place.down * schedule.warp_rows, place.across * schedule.warp_columns
        rows = range(0, schedule.warp_rows, unit.rows)
        columns = range(0, schedule.warp_columns, unit.columns)
        return [
            *(unit.load_left(left, place.lane, top + row, depth) for row in rows),
            *(unit.load_right(right, place.lane, start + column, depth) for column in columns),
        ]

    def _multiply(self, fragments: list[Num], totals: list[Num]) -> list[Num]:
        down = self._schedule.warp_rows // self._unit.rows
        pairs = [(left, right) for left in fragments[:down] for right in fragments[down:]]
        return [self._unit.multiply_add(*pair, x) for pair, x in zip(pairs, totals, strict=True)]


def _without_whole_edges(operand: Operand, outer: int, depth: int) -> Operand:
    """No tile crosses an edge that lies at a multiple of its size."""
    assert operand.outer is not None and operand.depth is not None
    return dataclasses.replace(
        operand,
        outer=None if operand.outer % outer == 0 else operand.outer,
        depth=None if operand.depth % depth == 0 else operand.depth,
    )
