"""Reductions along rows, with whatever uses them: sums, softmax, norms, matrix by vector.

A team of threads takes each row, and joins its totals through shuffles and shared memory. A static
row of moderate length is read once, and stays in the team's registers.
"""

from collections.abc import Sequence

from tensorc.dialects import dims
from tensorc.dialects.dims import Dim
from tensorc.dialects.num import Num
from tensorc.lowering.gpu.kernel import dividing, power_of_two
from tensorc.lowering.gpu.launch import GpuReader, Launcher
from tensorc.lowering.gpu.pieces import Pieces, piece_count
from tensorc.lowering.gpu.teams import Team
from tensorc.lowering.kernels.folds import Fold
from tensorc.lowering.kernels.kernel import estimate
from tensorc.lowering.kernels.lanes import fold_lanes
from tensorc.lowering.kernels.nests import Axes, share_of
from tensorc.lowering.kernels.rows import NotByRows, Rows, Terms, row_folds

SMALLEST_BLOCK, LONG_TEAM, LARGEST_TEAM = 128, 256, 1024
VECTORS_PER_THREAD = 4
"""Loads in flight, where there are rows enough to fill the GPU."""
PIECE_VECTORS = 8 * LONG_TEAM
"""The least that is worth a block of its own, and a second launch."""


def generate(launcher: Launcher) -> bool:
    kernel = launcher.kernel
    folds = row_folds(kernel)
    if not folds:
        return False
    program = RowProgram(launcher, folds)
    first, warp = program.sweeps[0], kernel.target.warp_size
    if not program.is_consistent or (program.is_simple and not first.is_along_rows(warp)):
        return False
    try:
        launcher.probe(lambda r: program.emit(r, Team(r, 1, 0), Axes((program.rows,)).bound()[0]))
    except NotByRows:
        return False
    vectors = first.count // program.width(first.runs, first.length)
    if isinstance(vectors, int):
        spare = kernel.wanted_threads // estimate(program.rows)
        size = max(-(-vectors // VECTORS_PER_THREAD), min(vectors, spare, LONG_TEAM))
        if not _run_in_pieces(launcher, program, vectors, 1):
            _run(launcher, program, power_of_two(size, LARGEST_TEAM), 1)
        return True
    is_long = vectors - 2 * VECTORS_PER_THREAD * warp
    if not _run_in_pieces(launcher, program, vectors, is_long):
        _run(launcher, program, LONG_TEAM, is_long)
    _run(launcher, program, warp, 1 - is_long)
    return True


def _run(launcher: Launcher, program: "RowProgram", size: int, when: Dim) -> None:
    rows = program.rows
    threads = size if size > launcher.kernel.target.warp_size else SMALLEST_BLOCK
    per_block = threads // size

    def body(reader: GpuReader, block: Dim, thread: Dim) -> None:
        # Spare teams repeat the last row, since shuffles need the whole warp.
        wanted = block * per_block + thread // size
        row = reader.frame.name(dims.minimum(wanted, rows - 1), rows)
        program.emit(reader, Team(reader, size, thread % size), row, rows - wanted)

    launcher.run(dims.ceil_divide(rows, per_block), threads, body, when)


def _run_in_pieces(launcher: Launcher, program: "RowProgram", vectors: Dim, when: Dim) -> bool:
    kernel, rows, terms = launcher.kernel, program.rows, program.sweeps[0]
    blocks = kernel.wanted_threads // LONG_TEAM
    count = piece_count(blocks // dims.maximum(rows, 1), vectors // PIECE_VECTORS)
    if count == 1 or not program.is_simple or not kernel.reaches_output(terms.result):
        return False
    pieces = Pieces(launcher, terms, count)

    def body(reader: GpuReader, block: Dim, thread: Dim) -> None:
        frame, team = reader.frame, Team(reader, LONG_TEAM, thread)
        row = 0 if rows == 1 else frame.name(block // count, rows)
        piece = frame.name(block % count, count)
        total = program.fold_row(reader, team, terms, row, (piece, count))
        frame.when_positive(1 - thread, lambda: pieces.deliver(reader, row, piece, total))

    launcher.run(rows * count, LONG_TEAM, body, when)
    pieces.join(when)
    return True


class RowProgram(Rows):
    def __init__(self, launcher: Launcher, folds: Sequence[Fold]) -> None:
        kernel = launcher.kernel
        [self._output] = kernel.outputs
        super().__init__(kernel, folds, self._output.value)
        held = [fold.generic.op.result for fold in folds]
        self.sweeps = [Terms(kernel, launcher.probe, fold, held) for fold in folds]
        self._lanes = kernel.vector_lanes()

    def width(self, runs: Dim, length: Dim) -> int:
        return self._lanes if self.rows * runs == 1 else dividing(self._lanes, length)

    def emit(self, reader: GpuReader, team: Team, row: Dim, is_wanted: Dim = 1) -> None:
        frame, length = reader.frame, self.length
        for terms in self.sweeps:
            terms.hold(reader, row, self.fold_row(reader, team, terms, row))
        width = self.width(1, length)
        whole = length // width

        def write(position: Dim) -> None:
            reader.write(self._output, self.index(row, position))

        def write_vector(number: Dim) -> None:
            with frame.lasting_vector(width) as lane:
                write(number * width + lane)

        def write_row() -> None:
            team.each(whole, write_vector)
            team.each(length % width, lambda rest: write(whole * width + rest))

        frame.when_positive(is_wanted, write_row)

    def fold_row(
        self,
        reader: GpuReader,
        team: Team,
        terms: Terms,
        row: Dim,
        piece: tuple[Dim, Dim] | None = None,
    ) -> Num:
        """The fold of a row's terms, or of piece n of so many, in every member of the team."""
        frame, fold = reader.frame, terms.fold
        width = self.width(terms.runs, terms.length)
        whole, rest = terms.length // width, terms.length % width

        def loops(number: Dim, per_run: Dim, first: Dim, lanes: int, lane: Dim) -> list[Dim]:
            run: Dim = 0
            if terms.runs != 1:
                run, number = number // per_run, number % per_run
                run, number = frame.name(run, terms.runs), frame.name(number, per_run)
            return terms.loops(row, run, first + number * lanes + lane)

        def add_vector(number: Dim, total: Num) -> Num:
            with frame.lasting_vector(width) as lane:
                return reader.accumulate(fold, loops(number, whole, 0, width, lane), total)

        def add_leftover(number: Dim, total: Num) -> Num:
            return reader.accumulate(fold, loops(number, rest, whole * width, 1, 0), total)

        total = None
        for count, lanes, step in ((whole, width, add_vector), (rest, 1, add_leftover)):
            if count != 0:
                count *= terms.runs
                span = piece and share_of(piece[0], dims.ceil_divide(count, piece[1]), count)
                part = team.fold(fold, count, lanes if lanes > 1 else None, step, span)
                part = fold_lanes(part, fold.combine)
                total = part if total is None else fold.combine(total, part)
        assert total is not None
        return team.join(fold, total)
