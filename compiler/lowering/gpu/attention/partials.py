"""Partial softmaxes in memory, where warps or blocks that shared a row's keys meet."""

from dataclasses import dataclass

from tensorc.dialects.dims import Dim
from tensorc.dialects.num import Num
from tensorc.lowering.gpu.attention.softmax import Partial, Softmax
from tensorc.lowering.gpu.attention.warps import Warp
from tensorc.lowering.gpu.frame import GpuFrame
from tensorc.lowering.kernels.frame import Memory

LOADS_IN_FLIGHT = 8
ROW_PADDING = 8
"""Holds the peak and the total, keeps rows aligned, and starts neighbours in different banks."""


@dataclass(frozen=True)
class Partials:
    """`parts` for each of `rows`. A row has `width` sums, its peak and its total."""

    frame: GpuFrame
    memory: Memory
    parts: Dim
    rows: Dim
    width: Dim

    def _address(self, part: Dim, row: Dim, column: Dim) -> Dim:
        return (part * self.rows + row) * (self.width + ROW_PADDING) + column

    def store_sums(self, part: Dim, row: Dim, column: Dim, sums: Num) -> None:
        self.frame.store(self.memory, self._address(part, row, column), sums)

    def store_scales(self, part: Dim, row: Dim, partial: Partial) -> None:
        for place, value in enumerate((partial.peak, partial.total)):
            self.frame.at(self.memory, self._address(part, row, self.width + place)).pointer.store(
                value
            )

    def store_from_warp(self, warp: Warp, part: Dim, row: Dim, own: Partial) -> None:
        """A row, of which each lane has some sums and a share of the total."""
        for column, run in warp.runs(own.sums):
            with self.frame.vector(run.lanes or 1) as lane:
                self.store_sums(part, row, column + lane, run)
        whole = Partial(own.peak, warp.across_lanes(own.total, Num.__add__), [])
        self.frame.when_positive(1 - warp.columns[0], lambda: self.store_scales(part, row, whole))

    def join(self, softmax: Softmax, row: Dim, column: Dim) -> Partial:
        """Of all the parts, in their order."""
        frame = self.frame

        def load(part: Dim) -> Partial:
            columns = (self.width, self.width + 1, column)
            peak, total, sums = (
                frame.load(self.memory, self._address(part, row, n)) for n in columns
            )
            return Partial(peak, total, [sums])

        def add(part: Dim, carried: list[Num]) -> list[Num]:
            return softmax.joined(Partial.of(carried), load(part)).values

        start = load(0).values
        return Partial.of(frame.fold(self.parts, start, add, (1, self.parts), LOADS_IN_FLIGHT))
