"""Reductions along rows, with whatever uses them: sums, softmax, norms.

Each row is swept once for each reduction and once for the output, while it is in the cache. A value
that a later sweep needs again is kept in scratch by the first.
"""

from collections.abc import Callable, Iterator, Sequence

from mlir import ir

from tensorc.dialects import dims, traversal
from tensorc.dialects.dims import Dim, Shape
from tensorc.dialects.num import Num
from tensorc.lowering.cpu.kernel import CpuKernel
from tensorc.lowering.cpu.launch import SHARED, TASK_WORK, CpuReader, Launcher
from tensorc.lowering.kernels import nests
from tensorc.lowering.kernels.folds import Fold
from tensorc.lowering.kernels.frame import Memory, Span
from tensorc.lowering.kernels.kernel import estimate
from tensorc.lowering.kernels.lanes import fold_at_full_width, fold_lanes
from tensorc.lowering.kernels.nests import share_of
from tensorc.lowering.kernels.rows import NotByRows, Rows, Terms, row_folds

MAX_PIECES = 64
"""How many tasks one long row is cut into, at most."""
FEW_ROWS = 4


def generate(launcher: Launcher) -> bool:
    kernel = launcher.kernel
    folds = row_folds(kernel)
    if not folds:
        return False
    [output] = kernel.outputs
    program = RowProgram(launcher, folds, output.value)
    if not program.is_consistent or (program.is_simple and not program.reads_along_rows):
        return False

    def write_row(reader: CpuReader, row: Dim) -> None:
        program.emit(reader, row, lambda index: reader.write(output, index))

    try:
        launcher.probe(lambda reader: write_row(reader, nests.Axes((program.rows,)).bound()[0]))
    except NotByRows:
        return False
    rows, terms = program.rows, program.sweeps[0].count
    row_work = kernel.work_per_element() * estimate(terms)
    is_long = not isinstance(terms, int) or row_work > 2 * TASK_WORK
    if program.is_simple and is_long and isinstance(rows, int) and rows <= FEW_ROWS:
        _generate_in_pieces(launcher, program, rows, write_row)
        return True
    per_task = dims.maximum(TASK_WORK // kernel.work_per_element() // terms, 1)

    def task(reader: CpuReader, number: Dim) -> None:
        reader.frame.loop(
            rows, lambda row: write_row(reader, row), share_of(number, per_task, rows)
        )

    launcher.run(dims.ceil_divide(rows, per_task), task, row_work * estimate(rows))
    return True


def _generate_in_pieces(
    launcher: Launcher,
    program: "RowProgram",
    rows: int,
    write_row: Callable[[CpuReader, Dim], None],
) -> None:
    """Too few rows to share out: tasks fold a piece of a row each, and a last one joins them."""
    [sweep] = program.sweeps
    fold = sweep.fold
    work = launcher.kernel.work_per_element()
    pieces = dims.clamp(sweep.count // (TASK_WORK // work), 1, MAX_PIECES)
    launcher.share(rows * MAX_PIECES, sweep.wide)

    def fold_piece(reader: CpuReader, number: Dim) -> None:
        row = reader.frame.name(number // pieces, rows)
        piece = reader.frame.name(number % pieces, pieces)
        total = sweep.emit(reader, row, (piece, pieces))
        reader.frame.store(reader.memory[SHARED], row * MAX_PIECES + piece, total)

    def join_pieces(reader: CpuReader, row: Dim) -> Num:
        def step(piece: Dim, total: Num) -> Num:
            part = reader.frame.load(reader.memory[SHARED], row * MAX_PIECES + piece)
            return fold.combine(total, part)

        return reader.fold_in_blocks(fold, pieces, None, step)

    launcher.run(rows * pieces, fold_piece, work * estimate(rows * sweep.count))
    program.totals = [join_pieces]
    launcher.run(rows, write_row, 0)


class Sweep(Terms):
    """One reduction over one row."""

    def __init__(self, launcher: Launcher, fold: Fold, held: Sequence[ir.Value]) -> None:
        super().__init__(launcher.kernel, launcher.probe, fold, held)
        lanes = launcher.kernel.vector_lanes()
        self._width = 4 * lanes
        while self._width > 1 and dims.is_nonnegative(self._width // 2 - self.length):
            self._width //= 2

    def emit(self, reader: CpuReader, row: Dim, piece: tuple[Dim, Dim] | None = None) -> Num:
        """The fold of a row, or of piece n of so many, without the generic's starting value."""
        frame, fold, width = reader.frame, self.fold, self._width
        whole, rest = self.length // width, self.length % width
        lanes = width if width > 1 else None
        vectors: Span | None = None
        runs: Span | None = None
        has_tail: Dim = 1
        if piece is not None:
            number, count = piece
            if self.runs == 1:
                vectors = share_of(number, dims.ceil_divide(whole, count), whole)
                has_tail = number + 2 - count
            else:
                runs = share_of(number, dims.ceil_divide(self.runs, count), self.runs)

        def add_run(outer: Dim, total: Num) -> Num:
            def loops(position: Dim) -> list[Dim]:
                return self.loops(row, outer, position)

            def add_vector(count: Dim, total: Num) -> Num:
                with frame.vector(width) as lane:
                    return reader.accumulate(fold, loops(count * width + lane), total)

            def add_tail() -> list[Num]:
                with frame.vector(width, rest) as lane:
                    [term] = reader.evaluate(fold.generic, loops(whole * width + lane), [fold.term])
                    return [fold.combine(run, frame.filled(term, fold.identity(lanes)))]

            run = reader.fold_in_blocks(fold, whole, lanes, add_vector, vectors)
            [run] = frame.when_positive(dims.minimum(rest, has_tail), add_tail, [run])
            return run if self.runs == 1 else fold.combine(total, run)

        total = reader.fold_in_blocks(fold, self.runs, lanes, add_run, runs)
        if total.is_float:
            return fold_lanes(total, fold.combine)
        return fold_at_full_width(fold, total)


class RowProgram(Rows):
    """The sweeps that compute one row of `value`."""

    def __init__(self, launcher: Launcher, folds: Sequence[Fold], value: ir.Value) -> None:
        super().__init__(launcher.kernel, folds, value)
        kernel = launcher.kernel
        self._lanes = kernel.vector_lanes()
        held = [fold.generic.op.result for fold in folds]
        self.sweeps = [Sweep(launcher, fold, held) for fold in folds]
        self.totals: list[Callable[[CpuReader, Dim], Num]] = [sweep.emit for sweep in self.sweeps]
        self.reads_along_rows = self.sweeps[0].is_along_rows(self._lanes)
        self._reused = _reused_values(kernel, [*map(_swept_inputs, folds), [value]], set(held))

    def emit(self, reader: CpuReader, row: Dim, write: Callable[[Shape], None]) -> None:
        frame = reader.frame
        stashes = [_Stash(reader, value, row, self.rows) for value in self._reused]
        for sweep, total_of in zip(self.sweeps, self.totals, strict=True):
            sweep.hold(reader, row, total_of(reader, row))
            for stash in stashes:
                stash.end_sweep()

        frame.sweep(self.length, 2 * self._lanes, lambda n: write(self.index(row, n)))


class _Stash:
    """One row of a value: stored by the first sweep that computes it, and loaded by later ones."""

    def __init__(self, reader: CpuReader, value: ir.Value, row: Dim, rows: Dim) -> None:
        type = reader.kernel.shapes.type(value)
        self._reader, self._value, self._shape = reader, value, type.shape
        self._first = row * (type.size // rows)
        self._memory: Memory = reader.frame.scratch(type.size // rows, type.dtype)
        self._is_written = self._is_complete = False
        reader.held[value] = self._read

    def end_sweep(self) -> None:
        self._is_complete = self._is_written

    def _read(self, index: Shape) -> Num:
        address = dims.linearize(index, self._shape) - self._first
        if self._is_complete:
            return self._reader.frame.load(self._memory, address)
        element = self._reader.compute(self._value, index)
        self._reader.frame.store(self._memory, address, element)
        self._is_written = True
        return element


def _swept_inputs(fold: Fold) -> list[ir.Value]:
    generic = fold.generic
    order = generic.result_loops() + generic.folded
    return [value for n, value in enumerate(generic.inputs) if generic.loops_of(n) == order]


def _reused_values(
    kernel: CpuKernel, sweeps: Sequence[Sequence[ir.Value]], held: set[ir.Value]
) -> list[ir.Value]:
    """Computed values that a sweep reads, element for element, after an earlier one did."""
    earlier: set[ir.Value] = set()
    reused: dict[ir.Value, None] = {}
    for values in sweeps:
        pending, seen = list(values), set()
        while pending:
            value = pending.pop()
            if value in seen or value in held:
                continue
            seen.add(value)
            if value in earlier and _is_computed(kernel, value):
                reused[value] = None
            else:
                pending += _aligned_operands(kernel, value)
        earlier |= seen
    return list(reused)


def _is_computed(kernel: CpuKernel, value: ir.Value) -> bool:
    is_view = kernel.through_view(value, (0,) * kernel.shapes.rank(value)) is not None
    return traversal.defining_op(value) in kernel.generics and not is_view


def _aligned_operands(kernel: CpuKernel, value: ir.Value) -> Iterator[ir.Value]:
    op = traversal.defining_op(value)
    if op is not None and op.name in ("tensor.reshape", "tensor.cast"):
        yield op.operands[0]
    elif op in kernel.generics:
        generic = kernel.generics[op]
        order = generic.result_loops()
        yield from (x for n, x in enumerate(generic.inputs) if generic.loops_of(n) == order)
