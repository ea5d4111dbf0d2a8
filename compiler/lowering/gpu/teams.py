"""Threads that fold one result together. The order of a fold depends on sizes alone."""

from collections.abc import Callable

from tensorc.dialects import dims, types
from tensorc.dialects.dims import Dim
from tensorc.dialects.num import Num
from tensorc.lowering.gpu.launch import GpuReader
from tensorc.lowering.kernels.folds import Fold
from tensorc.lowering.kernels.frame import Span

UNROLLED_TRIPS = 8
"""Up to so many, a thread's share of a row is straight code, and so stays in registers."""


class Team:
    """`size` neighbouring threads, a power of two: part of a warp, or else the whole block."""

    def __init__(self, reader: GpuReader, size: int, member: Dim) -> None:
        self.size, self.member = size, member
        self._reader, self._frame = reader, reader.frame
        self._positions: dict[tuple[Dim, int], Dim] = {}

    def unrolls(self, count: Dim) -> bool:
        return isinstance(count, int) and count <= UNROLLED_TRIPS * self.size

    def fold(
        self,
        fold: Fold,
        count: Dim,
        lanes: int | None,
        step: Callable[[Dim, Num], Num],
        span: Span | None = None,
    ) -> Num:
        """This thread's share of `step` over range(count), or over a span inside it."""
        frame = self._frame
        if span is None and isinstance(count, int) and self.unrolls(count):
            total = fold.identity(lanes)
            for first in range(0, count, self.size):
                stepped = step(self._position(count, first), total)
                if first + self.size > count:
                    stepped = (frame.index(self.member) < count - first).select(stepped, total)
                total = stepped
            return total
        first_at, trips = self._trips(span or (0, count))

        def trip(number: Dim, total: Num) -> Num:
            return step(frame.name(first_at + number * self.size, count), total)

        most = dims.ceil_divide(count, self.size)
        return self._reader.fold_in_blocks(fold, most, lanes, trip, (0, trips))

    def each(self, count: Dim, body: Callable[[Dim], None]) -> None:
        """`body` for this thread's share of range(count)."""
        frame = self._frame
        if isinstance(count, int) and self.unrolls(count):
            for first in range(0, count, self.size):
                self._visit(body, count, first)
            return
        first_at, trips = self._trips((0, count))
        frame.loop(trips, lambda number: body(frame.name(first_at + number * self.size, count)))

    def join(self, fold: Fold, total: Num) -> Num:
        """The fold of all members' totals, in each of them. The whole block must reach it."""
        frame, warp = self._frame, self._frame.target.warp_size
        total = self._exchange(fold, total, min(self.size, warp))
        if self.size <= warp:
            return total
        warps = self.size // warp
        totals = frame.shared(warps, types.accumulator(fold.dtype))
        is_first_lane = 1 - self.member % warp
        frame.when_positive(is_first_lane, lambda: frame.store(totals, self.member // warp, total))
        frame.barrier()
        return self._exchange(fold, frame.load(totals, self.member % warps), warps)

    def _exchange(self, fold: Fold, total: Num, lanes: int) -> Num:
        while lanes > 1:
            lanes //= 2
            total = fold.combine(total, self._frame.shuffle(total, lanes))
        return total

    def _visit(self, body: Callable[[Dim], None], count: int, first: int) -> None:
        position = self._position(count, first)
        self._frame.when_positive(count - first - self.member, lambda: body(position))

    def _position(self, count: int, first: int) -> Dim:
        """Clamped and not guarded, and the same each time, so that later sweeps find its values."""
        if (count, first) not in self._positions:
            clamped = dims.minimum(first + self.member, count - 1)
            self._positions[count, first] = self._frame.name(clamped, count)
        return self._positions[count, first]

    def _trips(self, span: Span) -> tuple[Dim, Dim]:
        first, end = span
        trips = dims.ceil_divide(dims.maximum(end - first - self.member, 0), self.size)
        return first + self.member, self._frame.name(trips)
