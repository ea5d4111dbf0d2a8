"""The launches of one schedule: what each block takes, and how its result reaches the output."""

import math

from tensorc.dialects import dims
from tensorc.dialects.dims import Dim, Shape
from tensorc.dialects.types import F32
from tensorc.lowering.gpu.attention.form import Attention
from tensorc.lowering.gpu.attention.horizon import Horizon
from tensorc.lowering.gpu.attention.partials import ROW_PADDING, Partials
from tensorc.lowering.gpu.attention.schedule import MAX_PIECES, Schedule
from tensorc.lowering.gpu.attention.softmax import Partial, Softmax
from tensorc.lowering.gpu.attention.sweep import Sweep
from tensorc.lowering.gpu.attention.warps import Place
from tensorc.lowering.gpu.frame import GpuFrame
from tensorc.lowering.gpu.launch import MAX_BLOCKS, GpuReader, Launcher
from tensorc.lowering.gpu.units import Tf32Unit
from tensorc.lowering.kernels.frame import Span

BAND_HEADS = 16
"""The most whose blocks run together, and so share the second-level cache."""
JOINING_THREADS = 64


class Blocks:
    def __init__(
        self,
        launcher: Launcher,
        attention: Attention,
        horizon: Horizon,
        schedule: Schedule,
        may_share_keys: bool,
    ) -> None:
        self._launcher, self._attention = launcher, attention
        self._horizon, self._schedule = horizon, schedule
        is_rounded = attention.dtype.itemsize < F32.itemsize or isinstance(schedule.unit, Tf32Unit)
        self._softmax = Softmax(attention, is_rounded)
        pieces = schedule.pieces(attention) if may_share_keys else 1
        self._pieces = launcher.worked_out(pieces, 1, MAX_PIECES)
        self._all_rows = attention.heads * attention.rows
        if pieces != 1:
            count = self._pieces * self._all_rows * (attention.width + ROW_PADDING)
            self._key = launcher.workspace(count * dims.minimum(pieces - 1, 1), attention.wide)

    def run(self, when: Dim) -> None:
        attention, schedule, pieces = self._attention, self._schedule, self._pieces
        blocks = dims.product(schedule.grid(attention)) * pieces
        self._launcher.run(blocks, schedule.threads, self._attend, when)
        vectors = self._all_rows * (attention.width // attention.lanes)
        blocks = dims.ceil_divide(vectors, JOINING_THREADS)
        if pieces != 1:
            self._launcher.run(blocks, JOINING_THREADS, self._join, dims.minimum(when, pieces - 1))

    def _attend(self, reader: GpuReader, block: Dim, thread: Dim) -> None:
        frame, schedule = reader.frame, self._schedule
        place, piece = self._place(frame, block, thread)
        with frame.shared_scope():
            sweep = Sweep(reader, self._attention, self._softmax, schedule, place)
            rows = sweep.run(self._span(reader, place, piece))
        memory = frame.shared(schedule.partials, self._attention.wide)
        partials = Partials(frame, memory, schedule.across, schedule.rows, schedule.width)
        part = place.left // schedule.warp_keys
        for row, partial in zip(sweep.warp.rows, rows, strict=True):
            partials.store_from_warp(sweep.warp, part, place.top + row, partial)
        frame.barrier()
        self._deliver(reader, place, piece, partials)

    def _place(self, frame: GpuFrame, block: Dim, thread: Dim) -> tuple[Place, Dim]:
        """And which piece of the keys. Later rows go first: causal ones have the most keys."""
        schedule = self._schedule
        heads, down, across = schedule.grid(self._attention)
        factor = math.gcd(*dims.terms(heads).values())
        band = next(size for size in range(BAND_HEADS, 0, -1) if factor % size == 0)
        grid = (heads // band, down, band, across, self._pieces)
        number, row, member, column, piece = _digits(frame, block, grid, MAX_BLOCKS)
        head, row = (
            _named(frame, number * band + member, heads),
            _named(frame, down - 1 - row, down),
        )
        thread = _in_bits(frame, thread, schedule.threads)
        warp = thread // frame.target.warp_size
        top, left = dims.delinearize(warp, (schedule.down, schedule.across))
        corners = (row * schedule.rows, column * schedule.width)
        return Place(
            head, *corners, top * schedule.warp_rows, left * schedule.warp_keys, thread
        ), piece

    def _span(self, reader: GpuReader, place: Place, piece: Dim) -> Span:
        """The block's tiles of keys."""
        attention, schedule = self._attention, self._schedule
        most = dims.ceil_divide(attention.keys, schedule.keys)
        if most == 1:
            return 0, 1
        last_row = dims.minimum(place.row + schedule.rows, attention.rows) - 1
        tiles = dims.ceil_divide(self._horizon.end(reader, place.head, last_row), schedule.keys)
        if self._pieces == 1:
            return 0, tiles
        first, end = ((piece + n) * tiles // self._pieces for n in (0, 1))
        return reader.frame.name(first, most + 1), reader.frame.name(end, most + 1)

    def _deliver(self, reader: GpuReader, place: Place, piece: Dim, partials: Partials) -> None:
        """The block's threads take the vectors of its result in turn."""
        frame, attention, schedule = reader.frame, self._attention, self._schedule
        rows = (
            min(schedule.rows, attention.rows) if isinstance(attention.rows, int) else schedule.rows
        )
        shape = (rows, schedule.width // attention.lanes)
        count = dims.product(shape)

        def deliver(number: Dim) -> None:
            row, vector = _digits(frame, number, shape, count)
            first = vector * attention.lanes

            def write(whole_row: Dim) -> None:
                with frame.vector(attention.lanes) as lane:
                    partial = partials.join(self._softmax, row, first + lane)
                    index = (place.head, whole_row, place.column + first + lane)
                    frame.when_positive(
                        2 - self._pieces, lambda: self._write(reader, index, partial)
                    )
                    frame.when_positive(
                        self._pieces - 1, lambda: self._keep(reader, index, piece, partial)
                    )

            frame.when_positive(
                attention.width - place.column - first,
                lambda: frame.if_below(place.row + row, attention.rows, write),
            )

        frame.loop(
            dims.ceil_divide(count, schedule.threads),
            lambda trip: frame.if_below(trip * schedule.threads + place.thread, count, deliver),
        )

    def _write(self, reader: GpuReader, index: Shape, partial: Partial) -> None:
        """`index` has the head, the row and the column."""
        head, row, column = index
        self._attention.write(reader, head, row, column, self._softmax.means(partial)[0])

    # Where blocks share the keys

    def _kept(self, reader: GpuReader) -> Partials:
        memory, width = reader.memory[self._key], self._attention.width
        return Partials(reader.frame, memory, self._pieces, self._all_rows, width)

    def _keep(self, reader: GpuReader, index: Shape, piece: Dim, partial: Partial) -> None:
        head, row, column = index
        kept, number = self._kept(reader), head * self._attention.rows + row
        kept.store_sums(piece, number, column, partial.sums[0])
        first = reader.frame.slope(column)[1]
        reader.frame.when_positive(1 - first, lambda: kept.store_scales(piece, number, partial))

    def _join(self, reader: GpuReader, block: Dim, thread: Dim) -> None:
        frame, attention = reader.frame, self._attention
        shape = (attention.heads, attention.rows, attention.width // attention.lanes)
        count = dims.product(shape)

        def join(number: Dim) -> None:
            head, row, vector = _digits(frame, number, shape, count)
            with frame.vector(attention.lanes) as lane:
                number, column = head * attention.rows + row, vector * attention.lanes + lane
                partial = self._kept(reader).join(self._softmax, number, column)
                self._write(reader, (head, row, column), partial)

        frame.if_below(block * JOINING_THREADS + thread, count, join)


def _digits(frame: GpuFrame, number: Dim, shape: Shape, most: Dim) -> list[Dim]:
    """As `frame.digits`, but each quotient is named too. `number` is below `most`."""
    digits = []
    for size in shape[:0:-1]:
        digits.append(_named(frame, number % size, size))
        number = _named(frame, number // size, most)
    return [_named(frame, number, shape[0]), *reversed(digits)]


def _named(frame: GpuFrame, value: Dim, size: Dim) -> Dim:
    return 0 if size == 1 else frame.name(value, size)


def _in_bits(frame: GpuFrame, value: Dim, size: int) -> Dim:
    """With a symbol for each low bit, so that swizzled addresses need no division."""
    count, number = (size & -size).bit_length() - 1, frame.index(value)
    low = sum(frame.name((number >> bit) & 1, 2) * (1 << bit) for bit in range(count))
    return low + _named(frame, frame.name(number >> count), size >> count) * (1 << count)
