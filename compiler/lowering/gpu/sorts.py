"""A stable sort of rows of integer keys.

Blocks sort tiles in shared memory, by a bitonic network in which a key's position breaks ties. Each
further launch merges pairs of sorted runs: every key finds its place by a search in the other run.
"""

from collections.abc import Callable
from typing import NamedTuple

from tensorc.dialects import dims, types
from tensorc.dialects.dims import Dim
from tensorc.dialects.num import Num
from tensorc.dialects.types import DType
from tensorc.lowering.emitting import word, word_type
from tensorc.lowering.gpu.frame import GpuFrame
from tensorc.lowering.gpu.kernel import power_of_two
from tensorc.lowering.gpu.launch import GpuReader, Launcher
from tensorc.lowering.gpu.maps import run_for_each
from tensorc.lowering.kernels.frame import Memory
from tensorc.lowering.kernels.irregular import position_dtype, sort_keys

TILE, SHORT_TILE = 1024, 64
SMALLEST_BLOCK = 128


class Entry(NamedTuple):
    key: Num
    origin: Num
    """Its position before the sort."""


ReadKey = Callable[[GpuReader, Dim, Dim], Num]
"""Given a row and a position."""
Deliver = Callable[[GpuReader, Dim, Dim, Entry], None]


def generate(launcher: Launcher) -> bool:
    kernel = launcher.kernel
    keys = sort_keys(kernel)
    if keys is None:
        return False
    outer, length, inner = kernel.shape(keys)

    def index(frame: GpuFrame, row: Dim, position: Dim) -> dims.Shape:
        return frame.name(row // inner, outer), position, frame.name(row % inner, inner)

    def read(reader: GpuReader, row: Dim, position: Dim) -> Num:
        return reader.read(keys, index(reader.frame, row, position))

    def deliver(reader: GpuReader, row: Dim, position: Dim, entry: Entry) -> None:
        address = kernel.outputs[0].address(index(reader.frame, row, position))
        origin = entry.origin.convert("arith.extui", word_type())
        reader.frame.store(reader.memory[0], address, origin)

    def copy_out(reader: GpuReader, row: Dim, position: Dim) -> None:
        deliver(reader, row, position, sorter.sorted(reader, row, position))

    sorter = Sorter(launcher, outer * inner, length, kernel.shapes.dtype(keys), read)
    if isinstance(length, int):
        sorter.sort_tiles(power_of_two(length, TILE), deliver, TILE + 1 - length)
    else:
        sorter.sort_tiles(SHORT_TILE, deliver, SHORT_TILE + 1 - length)
    is_long = length - (TILE if isinstance(length, int) else SHORT_TILE)
    sorter.sort(is_long)
    run_for_each(launcher, (outer * inner, length), copy_out, is_long)
    return True


class Sorter:
    def __init__(
        self, launcher: Launcher, rows: Dim, length: Dim, dtype: DType, read: ReadKey
    ) -> None:
        self._launcher, self._rows, self._length, self._read = launcher, rows, length, read
        self._dtypes = dtype, position_dtype(length)
        self._tile = power_of_two(length, TILE) if isinstance(length, int) else TILE
        self._workspaces: list[int] = []

    def sort(self, when: Dim) -> None:
        """Into workspaces, where `sorted` reads. Each merge goes from one half to the other."""
        if isinstance(when, int) and when <= 0:
            return
        rows, length = self._rows, self._length
        self._workspaces = [self._launcher.workspace(2 * rows * length, x) for x in self._dtypes]

        def keep(reader: GpuReader, row: Dim, position: Dim, entry: Entry) -> None:
            _store(reader.frame, self._memory(reader), row * length + position, entry)

        self.sort_tiles(self._tile, keep, when)
        run_for_each(self._launcher, (rows, length), self._merge, when, self._merge_count)

    def sorted(self, reader: GpuReader, row: Dim, position: Dim) -> Entry:
        first = self._first(self._merge_count(reader.frame), row)
        return _load(reader.frame, self._memory(reader), first + position)

    def sort_tiles(self, tile: int, deliver: Deliver, when: Dim) -> None:
        length, tiles = self._length, dims.ceil_divide(self._length, tile)
        threads, count = max(tile // 2, SMALLEST_BLOCK), self._rows * tiles

        def body(reader: GpuReader, block: Dim, thread: Dim) -> None:
            frame = reader.frame
            shared = [frame.shared(2 * threads, dtype) for dtype in self._dtypes]

            def locate(slot: Dim) -> tuple[Dim, Dim, Dim]:
                """The row, the position, and a margin that is positive if there are such."""
                number = block * (2 * threads // tile) + slot // tile
                row = frame.name(dims.minimum(number, count - 1) // tiles, self._rows)
                position = frame.name(number % tiles * tile + slot % tile)
                return row, position, dims.minimum(count - number, length - position)

            def fetch(slot: Dim) -> None:
                row, position, margin = locate(slot)
                key = self._read(
                    reader, row, frame.name(dims.minimum(position, length - 1), length)
                )
                # Padding has the highest key and the latest positions, and so ends up last.
                key = (frame.index(margin) > 0).select(key, (1 << (key.bits - 1)) - 1)
                element = types.signless_type(self._dtypes[1])
                origin = frame.index(position).convert("arith.trunci", element)
                _store(frame, shared, slot, Entry(key, origin))

            def hand_over(slot: Dim) -> None:
                row, position, margin = locate(slot)
                inside = frame.name(position, length)
                frame.when_positive(
                    margin, lambda: deliver(reader, row, inside, _load(frame, shared, slot))
                )

            for slot in (thread, thread + threads):
                fetch(slot)
            frame.barrier()
            _run_network(frame, shared, tile, frame.index(thread))
            for slot in (thread, thread + threads):
                hand_over(slot)

        self._launcher.run(dims.ceil_divide(count * tile, 2 * threads), threads, body, when)

    def _memory(self, reader: GpuReader) -> list[Memory]:
        return [reader.memory[key] for key in self._workspaces]

    def _first(self, merges: Dim, row: Dim) -> Dim:
        """Where a row starts after so many merges."""
        return (merges % 2 * self._rows + row) * self._length

    def _merge_count(self, frame: GpuFrame) -> Dim:
        last_tile = dims.maximum(self._length - 1, 0) // self._tile
        if isinstance(last_tile, int):
            return last_tile.bit_length()
        return frame.name(64 - frame.index(last_tile).apply("math.ctlz"), 64)

    def _merge(self, reader: GpuReader, row: Dim, position: Dim) -> None:
        frame, memory, trip = reader.frame, self._memory(reader), reader.trip
        first, levels = self._first(trip, row), trip + self._tile.bit_length()
        entry = _load(frame, memory, first + position)
        run, own = word(self._tile) << frame.index(trip), frame.index(position)
        other, is_left = (own & -run) ^ run, (own & run).equals(0)
        end = (other + run).apply("arith.minsi", frame.index(self._length))

        def narrow(level: Dim, counts: list[Num]) -> list[Num]:
            further = counts[0] + (run >> frame.index(level))
            is_inside = other + further <= end
            probe = frame.name(is_inside.select(other + further - 1, own))
            key = frame.load(memory[0], first + probe)
            is_earlier = is_left.select(key < entry.key, key <= entry.key)
            return [(is_inside & is_earlier).select(further, counts[0])]

        [earlier] = frame.fold(levels, [word(0)], narrow)
        _store(
            frame, memory, self._first(trip + 1, row) + frame.name((own & ~run) + earlier), entry
        )


def _run_network(frame: GpuFrame, shared: list[Memory], tile: int, thread: Num) -> None:
    """Each thread orders one pair at each step. A stage starts by mirroring its upper half."""

    def exchange(stage: Dim, step: Dim) -> None:
        distance = word(1) << frame.index(stage - step)
        lower = thread + (thread & -distance)
        upper = lower ^ frame.index(step).equals(0).select(2 * distance - 1, distance)
        slots = [frame.name(lower), frame.name(upper)]
        low, high = (_load(frame, shared, slot) for slot in slots)
        is_tied = low.key.equals(high.key)
        swaps = is_tied.select(low.origin.compare("ugt", high.origin), low.key > high.key)
        for slot, kept, other in zip(slots, (low, high), (high, low), strict=True):
            _store(frame, shared, slot, Entry(*map(swaps.select, other, kept)))
        frame.barrier()

    stages = tile.bit_length() - 1
    frame.loop(stages, lambda stage: frame.loop(stage + 1, lambda step: exchange(stage, step)))


def _load(frame: GpuFrame, memory: list[Memory], address: Dim) -> Entry:
    return Entry(*(frame.load(each, address) for each in memory))


def _store(frame: GpuFrame, memory: list[Memory], address: Dim, entry: Entry) -> None:
    for each, value in zip(memory, entry, strict=True):
        frame.store(each, address, value)
