"""A warp's matrices of scores and of sums, seen as the rows that each lane has a part of."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tensorc.dialects.dims import Dim
from tensorc.dialects.num import Num
from tensorc.lowering.gpu.frame import GpuFrame
from tensorc.lowering.gpu.units import FmaUnit, Unit
from tensorc.lowering.kernels.lanes import joined, lane_of, picked, scalars

Fragments = list[list[Num]]
"""The unit's totals, down and then across."""
Rows = list[list[Num]]
"""For each of a lane's rows, a vector from each fragment across."""
Loader = Callable[[int, Dim], Num]
"""An operand's fragment, by its number along the outer axis and its step along the depth."""


@dataclass(frozen=True)
class Place:
    """Where a thread works."""

    head: Dim
    row: Dim
    column: Dim
    """The corner of its block's part of the result."""
    top: Dim
    left: Dim
    """The corner of its warp's part of each tile of scores."""
    thread: Dim


class Warp:
    def __init__(self, frame: GpuFrame, unit: Unit, place: Place, rows: int) -> None:
        self.frame, self.unit, self.place = frame, unit, place
        self.lane = lane = place.thread % unit.target.warp_size
        by_row: dict[Dim, list[int]] = {}
        for element in range(unit.size):
            by_row.setdefault(unit.position(lane, element)[0], []).append(element)
        self._elements = list(by_row.values())
        self.rows = [top + row for top in range(0, rows, unit.rows) for row in by_row]
        """Where this lane's rows are, among the warp's."""
        self.columns = [unit.position(lane, element)[1] for element in self._elements[0]]
        """Where the elements of each vector are, in their fragment."""

    def to_rows(self, fragments: Fragments) -> Rows:
        return [[picked(x, own) for x in across] for across in fragments for own in self._elements]

    def to_fragments(self, rows: Rows) -> Fragments:
        order = [element for own in self._elements for element in own]
        back, count = [order.index(element) for element in range(len(order))], len(self._elements)
        return [
            [picked(joined(parts), back) for parts in zip(*rows[top : top + count], strict=True)]
            for top in range(0, len(rows), count)
        ]

    def runs(self, row: Sequence[Num], run: int | None = None) -> list[tuple[Dim, Num]]:
        """A row's neighbouring elements, each group with its first column."""
        run = run or self.unit.run
        return [
            (
                number * self.unit.columns + self.columns[first],
                picked(vector, range(first, first + run)) if run > 1 else lane_of(vector, first),
            )
            for number, vector in enumerate(row)
            for first in range(0, len(self.columns), run)
        ]

    def from_runs(self, runs: Sequence[Num]) -> list[Num]:
        each, count = [x for run in runs for x in scalars(run)], len(self.columns)
        return [joined(each[first : first + count]) for first in range(0, len(each), count)]

    def across_lanes(self, value: Num, combine: Callable[[Num, Num], Num]) -> Num:
        """Over the lanes that share a row, with the same bits in each."""
        for mask in self.unit.row_lanes:
            value = combine(value, self.frame.shuffle(value, mask))
        return value

    def multiply(self, totals: Fragments, left: Loader, right: Loader, depth: int) -> Fragments:
        """`totals + left @ right`. Only plain multiply-adds see a step that is not an int."""
        unit, across = self.unit, len(totals[0])

        def add(step: Dim, flat: list[Num]) -> list[Num]:
            lefts, flat = [left(n, step) for n in range(len(totals))], list(flat)
            for column in range(across):
                factor = right(column, step)
                for row, fragment in enumerate(lefts):
                    place = row * across + column
                    flat[place] = unit.multiply_add(fragment, factor, flat[place])
            return flat

        flat, steps = flatten(totals), depth // unit.depth
        if isinstance(unit, FmaUnit):
            flat = self.frame.fold(steps, flat, add, unroll=2)
        else:
            for step in range(steps):
                flat = add(step, flat)
        return regroup(flat, len(totals))


def flatten(lists: Sequence[Sequence[Num]]) -> list[Num]:
    return [value for values in lists for value in values]


def regroup(flat: Sequence[Num], count: int) -> list[list[Num]]:
    """As `count` lists of one length."""
    length = len(flat) // count
    return [list(flat[first : first + length]) for first in range(0, len(flat), length)]
