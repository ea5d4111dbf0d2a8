"""Sorts, a row to a task: a short row by counting smaller keys, and a long one by radix."""

from collections.abc import Callable

from mlir import ir

from tensorc.dialects import dims, num, types
from tensorc.dialects.dims import Dim, Shape
from tensorc.dialects.num import Num
from tensorc.lowering.cpu.launch import TASK_WORK, CpuReader, Launcher
from tensorc.lowering.emitting import word, word_type
from tensorc.lowering.kernels.frame import Memory
from tensorc.lowering.kernels.irregular import position_dtype, sort_keys
from tensorc.lowering.kernels.kernel import estimate
from tensorc.lowering.kernels.nests import share_of

SHORT_VECTORS = 24
"""Up to so many vectors of keys, comparing all pairs is faster than the passes of a radix sort."""
DIGIT_BITS = 8
RADIX = 1 << DIGIT_BITS
WORK_PER_KEY = 50


def generate(launcher: Launcher) -> bool:
    kernel = launcher.kernel
    keys = sort_keys(kernel)
    if keys is None:
        return False
    outer, length, inner = kernel.shape(keys)
    rows, per_task = outer * inner, dims.maximum(TASK_WORK // WORK_PER_KEY // length, 1)

    def task(reader: CpuReader, number: Dim) -> None:
        sorter = _Sorter(reader, keys)
        reader.frame.loop(rows, sorter.sort, share_of(number, per_task, rows))

    launcher.run(dims.ceil_divide(rows, per_task), task, WORK_PER_KEY * estimate(rows * length))
    return True


class _Sorter:
    def __init__(self, reader: CpuReader, keys: ir.Value) -> None:
        self._reader, self._frame, self._source = reader, reader.frame, keys
        self._outer, self._length, self._inner = reader.kernel.shape(keys)
        dtype = reader.kernel.shapes.dtype(keys)
        self._width = reader.kernel.target.lanes(dtype)
        self._digits = 8 * dtype.itemsize // DIGIT_BITS
        # Each pass goes from one half of these to the other.
        self._keys = self._frame.scratch(2 * self._length + self._width, dtype)
        self._origins = self._frame.scratch(2 * self._length, position_dtype(self._length))

    def sort(self, row: Dim) -> None:
        reader, frame, length = self._reader, self._frame, self._length
        outer, inner = (
            frame.name(row // self._inner, self._outer),
            frame.name(row % self._inner, self._inner),
        )

        def index(position: Dim) -> Shape:
            return outer, position, inner

        def fetch(position: Dim) -> None:
            frame.store(self._keys, position, reader.read(self._source, index(position)))

        def deliver(position: Dim, origin: Num) -> None:
            address = reader.kernel.outputs[0].address(index(position))
            frame.store(reader.memory[0], address, origin.convert("arith.extui", word_type()))

        frame.sweep(length, self._width, fetch)
        excess = length - SHORT_VECTORS * self._width
        frame.when_positive(1 - excess, lambda: self._by_counting(deliver))
        frame.when_positive(excess, lambda: self._by_radix(deliver))

    def _by_counting(self, deliver: Callable[[Dim, Num], None]) -> None:
        """A lane for each key, which counts the keys that go before it."""
        frame, length, width = self._frame, self._length, self._width
        element = types.signless_type(self._keys.dtype)
        ranks = frame.scratch(SHORT_VECTORS * width, self._keys.dtype)

        def rank_vector(number: Dim) -> None:
            with frame.vector(width) as lane:
                first = number * width
                own = frame.load(self._keys, first + lane)
                positions = frame.index(first + lane).convert("arith.trunci", element)

                def count(rank: Num, first: Dim, end: Dim, test: Callable[[Dim, Num], Num]) -> Num:
                    def step(other: Dim, totals: list[Num]) -> list[Num]:
                        is_earlier = test(other, frame.load(self._keys, other))
                        return [totals[0] + is_earlier.convert("arith.extui", element)]

                    return frame.fold(length, [rank], step, (first, end))[0]

                def among_own(other: Dim, key: Num) -> Num:
                    wins_ties = frame.index(other).convert("arith.trunci", element) < positions
                    return wins_ties.select(key <= own, key < own)

                end = dims.minimum(first + width, length)
                rank = count(own.like(0), 0, first, lambda _, key: key <= own)
                rank = count(rank, first, end, among_own)
                frame.store(ranks, first + lane, count(rank, end, length, lambda _, key: key < own))

        frame.loop(dims.ceil_divide(length, width), rank_vector)
        frame.loop(
            length, lambda n: deliver(frame.name_unsigned(frame.load(ranks, n)), frame.index(n))
        )

    def _by_radix(self, deliver: Callable[[Dim, Num], None]) -> None:
        """From the lowest digit up. A digit that all keys share takes no pass."""
        frame, length, keys, origins = self._frame, self._length, self._keys, self._origins
        counts = frame.scratch(self._digits * RADIX, origins.dtype)
        zero = num.constant(0, types.signless_type(origins.dtype))

        def tally(position: Dim) -> None:
            key = frame.load(keys, position)
            frame.store(
                origins, position, frame.index(position).convert("arith.trunci", zero.element)
            )
            for digit in range(self._digits):
                self._increment(counts, self._bin(key, digit))

        def sort_by(digit: Dim, half: Dim) -> list[Num]:
            def start_bin(number: Dim, totals: list[Num]) -> list[Num]:
                count = frame.load(counts, digit * RADIX + number)
                frame.store(counts, digit * RADIX + number, totals[0])
                return [totals[0] + count]

            def move(position: Dim) -> None:
                key, origin = (frame.load(x, half + position) for x in (keys, origins))
                rank = frame.name_unsigned(self._increment(counts, self._bin(key, digit)))
                place = length - half + rank
                frame.store(keys, place, key)
                frame.store(origins, place, origin)

            frame.fold(RADIX, [zero], start_bin)
            frame.loop(length, move)
            return [frame.index(length - half)]

        def take_digit(digit: Dim, halves: list[Num]) -> list[Num]:
            alike = frame.name_unsigned(frame.load(counts, self._bin(frame.load(keys, 0), digit)))
            half = frame.name(halves[0])
            return frame.when_positive(length - alike, lambda: sort_by(digit, half), halves)

        frame.loop(self._digits * RADIX, lambda number: frame.store(counts, number, zero))
        frame.loop(length, tally)
        half = frame.name(frame.fold(self._digits, [word(0)], take_digit)[0])
        frame.loop(length, lambda n: deliver(n, frame.load(origins, half + n)))

    def _bin(self, key: Num, digit: Dim) -> Dim:
        unsigned = (key ^ (1 << (key.bits - 1))).convert("arith.extui", word_type())
        bits = unsigned >> self._frame.index(digit * DIGIT_BITS)
        return digit * RADIX + self._frame.name(bits & (RADIX - 1))

    def _increment(self, counts: Memory, address: Dim) -> Num:
        count = self._frame.load(counts, address)
        self._frame.store(counts, address, count + 1)
        return count
