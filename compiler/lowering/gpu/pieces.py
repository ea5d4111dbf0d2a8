"""A long reduction with few results: blocks fold a piece each, and a second launch joins them."""

from tensorc.dialects import dims
from tensorc.dialects.dims import Dim
from tensorc.dialects.num import Num
from tensorc.lowering.gpu.kernel import power_of_two
from tensorc.lowering.gpu.launch import GpuReader, Launcher
from tensorc.lowering.gpu.teams import Team
from tensorc.lowering.kernels.rows import Terms

MAX_PIECES = 1024
THREADS = 128


def piece_count(wanted: Dim, possible: Dim) -> Dim:
    return dims.clamp(dims.minimum(wanted, possible), 1, MAX_PIECES)


class Pieces:
    def __init__(self, launcher: Launcher, terms: Terms, count: Dim) -> None:
        self.count = count
        self._launcher, self._terms = launcher, terms
        self._results = dims.product(terms.kept.shape)
        if count != 1:
            self._key = launcher.workspace(self._results * count, terms.wide)

    def deliver(self, reader: GpuReader, result: Dim, piece: Dim, total: Num) -> None:
        if self.count == 1:
            reader.write_total(self._terms.fold, self._terms.loops(result), total)
        else:
            reader.frame.store(reader.memory[self._key], result * self.count + piece, total)

    def join(self, when: Dim = 1) -> None:
        if self.count == 1:
            return
        count, results, fold = self.count, self._results, self._terms.fold
        warp = self._launcher.kernel.target.warp_size
        size = power_of_two(count, warp) if isinstance(count, int) else warp
        per_block = THREADS // size

        def body(reader: GpuReader, block: Dim, thread: Dim) -> None:
            frame, team = reader.frame, Team(reader, size, thread % size)
            wanted = block * per_block + thread // size
            result = frame.name(dims.minimum(wanted, results - 1), results)

            def add(piece: Dim, total: Num) -> Num:
                part = frame.load(reader.memory[self._key], result * count + piece)
                return fold.combine(total, part)

            total = team.join(fold, team.fold(fold, count, None, add))
            frame.when_positive(
                dims.minimum(results - wanted, 1 - team.member),
                lambda: reader.write_total(fold, self._terms.loops(result), total),
            )

        self._launcher.run(dims.ceil_divide(results, per_block), THREADS, body, when)
