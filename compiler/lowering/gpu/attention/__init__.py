"""Flash attention: the scores of a tile of keys live in registers, and never reach memory.

A block takes some rows of one head, and sweeps over the keys with an online softmax. If that makes
too few blocks, its warps share the keys, and then so do several blocks.
"""

import math

from tensorc.dialects import dims
from tensorc.dialects.dims import Dim
from tensorc.dialects.types import F32
from tensorc.lowering.gpu.attention.form import Attention
from tensorc.lowering.gpu.attention.horizon import Horizon
from tensorc.lowering.gpu.attention.partials import Partials
from tensorc.lowering.gpu.attention.schedule import Schedule, choose_schedules
from tensorc.lowering.gpu.attention.softmax import Partial, Softmax
from tensorc.lowering.gpu.attention.sweep import Place, Sweep
from tensorc.lowering.gpu.kernel import dividing
from tensorc.lowering.gpu.launch import MAX_BLOCKS, GpuReader, Launcher
from tensorc.lowering.gpu.maps import if_below
from tensorc.lowering.gpu.units import Tf32Unit
from tensorc.lowering.kernels.frame import Span

BAND_HEADS = 16
"""The most whose blocks run together, and so share the second-level cache."""
JOINING_THREADS = 64


def generate(launcher: Launcher) -> bool:
    attention = Attention.of(launcher.kernel)
    if attention is None:
        return False
    horizon = Horizon(launcher, attention)
    *others, (last, when) = choose_schedules(attention)
    plans = [(_Plan(launcher, attention, horizon, schedule, 1), x) for schedule, x in others]
    plans.append((_Plan(launcher, attention, horizon, last, last.pieces(attention)), when))
    horizon.survey()
    for plan, when in plans:
        plan.run(when)
    return True


class _Plan:
    def __init__(
        self,
        launcher: Launcher,
        attention: Attention,
        horizon: Horizon,
        schedule: Schedule,
        pieces: Dim,
    ) -> None:
        self._launcher, self._attention, self._horizon = launcher, attention, horizon
        self._schedule, self._pieces = schedule, pieces
        is_rounded = attention.dtype.itemsize < F32.itemsize or isinstance(schedule.unit, Tf32Unit)
        self._softmax = Softmax(attention, is_rounded)
        most = launcher.kernel.target.vector_bytes // attention.dtype.itemsize
        self._lanes = dividing(most, attention.width) if isinstance(attention.width, int) else 1
        self._all_rows = attention.heads * attention.rows
        if pieces != 1:
            count = pieces * self._all_rows * Partials.stride(attention.width)
            self._key = launcher.workspace(count * dims.minimum(pieces - 1, 1), attention.wide)

    def run(self, when: Dim) -> None:
        blocks = dims.product(self._schedule.grid(self._attention)) * self._pieces
        self._launcher.run(blocks, self._schedule.threads, self._attend, when)
        if self._pieces != 1:
            vectors = self._all_rows * (self._attention.width // self._lanes)
            blocks, when = (
                dims.ceil_divide(vectors, JOINING_THREADS),
                dims.minimum(when, self._pieces - 1),
            )
            self._launcher.run(blocks, JOINING_THREADS, self._join_pieces, when)

    def _attend(self, reader: GpuReader, block: Dim, thread: Dim) -> None:
        frame, schedule = reader.frame, self._schedule
        pieces = frame.name(self._pieces)
        place = self._place(reader, _digit(reader, block // pieces, None), thread)
        piece = _digit(reader, block % pieces, pieces)
        with frame.shared_scope():
            sweep = Sweep(reader, self._attention, self._softmax, schedule, place)
            rows = sweep.run(self._span(reader, place, piece, pieces))
        count = schedule.across * schedule.rows * Partials.stride(schedule.width)
        memory = frame.shared(count, self._attention.wide)
        partials = Partials(frame, memory, schedule.across, schedule.rows, schedule.width)
        for row, partial in zip(sweep.warp.rows, rows, strict=True):
            partials.store_from_warp(sweep.warp, sweep.part, sweep.top + row, partial)
        frame.barrier()
        self._deliver(reader, place, piece, partials)

    def _place(self, reader: GpuReader, number: Dim, thread: Dim) -> Place:
        """Later rows go first, since causal ones have the most keys."""
        heads, down, across = self._schedule.grid(self._attention)
        factor = math.gcd(*dims.terms(heads).values())
        band = next(size for size in range(BAND_HEADS, 0, -1) if factor % size == 0)
        grid = (heads // band, down, band, across)
        digits = []
        for size in grid[:0:-1]:
            digits.append(_digit(reader, number % size, size))
            number = _digit(reader, number // size, None)
        column, member, row = digits
        head = _digit(reader, number * band + member, heads)
        row = _digit(reader, down - 1 - row, down)
        return Place(head, row * self._schedule.rows, column * self._schedule.width, thread)

    def _span(self, reader: GpuReader, place: Place, piece: Dim, pieces: Dim) -> Span:
        frame, schedule = reader.frame, self._schedule
        last_row = dims.minimum(place.row + schedule.rows, self._attention.rows) - 1
        end = self._horizon.end(reader, place.head, last_row, place.thread)
        tiles = dims.ceil_divide(end, schedule.keys)
        if pieces == 1:
            return 0, tiles
        most = dims.ceil_divide(self._attention.keys, schedule.keys) + 1
        first, end = (frame.name((piece + n) * tiles // pieces, most) for n in (0, 1))
        return first, end

    def _deliver(self, reader: GpuReader, place: Place, piece: Dim, partials: Partials) -> None:
        """The block's threads take the vectors of its result in turn."""
        frame, attention, schedule = reader.frame, self._attention, self._schedule
        per_row = schedule.width // self._lanes

        def deliver(number: Dim) -> None:
            row, vector = (
                _digit(reader, number // per_row, schedule.rows),
                _digit(reader, number % per_row, per_row),
            )
            first = place.column + vector * self._lanes

            def write(whole_row: Dim) -> None:
                with frame.vector(self._lanes) as lane:
                    partial = partials.join(self._softmax, row, vector * self._lanes + lane)
                    self._write_or_keep(reader, place.head, whole_row, first, lane, piece, partial)

            frame.when_positive(
                attention.width - first,
                lambda: if_below(frame, place.row + row, attention.rows, write),
            )

        rows = (
            schedule.rows
            if attention.rows % schedule.rows == 0
            else dims.minimum(schedule.rows, attention.rows)
        )
        count = rows * per_row
        frame.loop(
            dims.ceil_divide(count, schedule.threads),
            lambda trip: if_below(frame, trip * schedule.threads + place.thread, count, deliver),
        )

    def _write_or_keep(
        self,
        reader: GpuReader,
        head: Dim,
        row: Dim,
        first: Dim,
        lane: Dim,
        piece: Dim,
        partial: Partial,
    ) -> None:
        frame, attention = reader.frame, self._attention

        def keep() -> None:
            kept, number = self._kept(reader), head * attention.rows + row
            kept.store_sums(piece, number, first + lane, partial.sums[0])
            frame.when_positive(1 - first, lambda: kept.store_scales(piece, number, partial))

        frame.when_positive(self._pieces - 1, keep)
        frame.when_positive(
            2 - self._pieces, lambda: self._write(reader, head, row, first + lane, partial)
        )

    def _join_pieces(self, reader: GpuReader, block: Dim, thread: Dim) -> None:
        frame, attention = reader.frame, self._attention
        shape = (attention.heads, attention.rows, attention.width // self._lanes)

        def join(number: Dim) -> None:
            head, row, vector = (
                _digit(reader, *pair)
                for pair in zip(dims.delinearize(number, shape), shape, strict=True)
            )
            with frame.vector(self._lanes) as lane:
                column = vector * self._lanes + lane
                partial = self._kept(reader).join(
                    self._softmax, head * attention.rows + row, column
                )
                self._write(reader, head, row, column, partial)

        if_below(frame, block * JOINING_THREADS + thread, dims.product(shape), join)

    def _kept(self, reader: GpuReader) -> Partials:
        memory, pieces = reader.memory[self._key], reader.frame.name(self._pieces)
        return Partials(reader.frame, memory, pieces, self._all_rows, self._attention.width)

    def _write(self, reader: GpuReader, head: Dim, row: Dim, column: Dim, partial: Partial) -> None:
        [mean] = self._softmax.means(partial)
        self._attention.write(reader, head, row, column, mean)


def _digit(reader: GpuReader, value: Dim, size: Dim | None) -> Dim:
    """One symbol for a value that is not negative, and is below `size`."""
    return 0 if size == 1 else reader.frame.name(value, MAX_BLOCKS if size is None else size)
