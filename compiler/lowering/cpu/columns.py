"""A long reduction across rows: column sums, `x @ A`.

A loop in each lane would touch one cache line of each row. Here a task reads a few rows at a time,
from end to end of a wide strip, into totals that stay in the cache. Tasks also share the rows out,
and a second launch joins their pieces.
"""

from tensorc.dialects import dims
from tensorc.dialects.dims import Dim
from tensorc.dialects.num import Num
from tensorc.lowering.cpu.launch import SHARED, TASK_WORK, CpuReader, Launcher
from tensorc.lowering.kernels import nests
from tensorc.lowering.kernels.kernel import estimate
from tensorc.lowering.kernels.rows import sole_reduction

MIN_TERMS = 128
ROWS_AT_ONCE = 8
PIECE_TERMS = 32 * ROWS_AT_ONCE
"""Few enough for a float sum to need no blocks of its own."""
STRIP_BYTES = 16 << 10


def generate(launcher: Launcher) -> bool:
    kernel = launcher.kernel
    if (terms := sole_reduction(kernel, launcher.probe)) is None:
        return False
    fold, shape = terms.fold, terms.kept.shape
    start = terms.kept.inner_start(terms.addresses)
    planes, length = nests.split(shape, start)
    volume = planes * length * terms.count
    sizes = [kernel.shapes.type(x).size for x in kernel.tensors()]
    # Terms that come from broadcasts are in the cache, and their pieces could outgrow the operands.
    if not any(dims.is_nonnegative(size - volume) for size in sizes):
        return False
    work = kernel.work_per_element() * estimate(volume)
    is_contiguous = all(terms.kept.last_stride(address) in (0, 1) for address in terms.addresses)
    if estimate(terms.count) < MIN_TERMS or work < 2 * TASK_WORK or not is_contiguous:
        return False
    width = 2 * kernel.vector_lanes()
    vectors = STRIP_BYTES // terms.wide.itemsize // width
    strips = dims.ceil_divide(length, vectors * width)
    pieces = dims.ceil_divide(terms.count, PIECE_TERMS)
    # Narrow strips are little work each, so a task takes several pieces.
    piece_work = kernel.work_per_element() * PIECE_TERMS * min(estimate(length), vectors * width)
    per_task = max(TASK_WORK // piece_work, 1)
    grid = (planes, dims.ceil_divide(pieces, per_task), strips)
    launcher.share(planes * pieces * length, terms.wide)

    def loops(plane: Dim, column: Dim, term: Dim = 0) -> list[Dim]:
        return terms.loops_at(nests.join(shape, start, plane, column), terms.folded_index(term))

    def fold_piece(reader: CpuReader, plane: Dim, piece: Dim, strip: Dim) -> None:
        frame, totals = reader.frame, reader.memory[SHARED]
        corner, span = (plane * pieces + piece) * length, (strip * vectors, (strip + 1) * vectors)
        first, end = nests.share_of(piece, PIECE_TERMS, terms.count)

        def add_rows(group: Dim) -> None:
            top = frame.name(first + group * ROWS_AT_ONCE)
            count = frame.name(dims.minimum(ROWS_AT_ONCE, end - top), ROWS_AT_ONCE + 1)
            if terms.count % ROWS_AT_ONCE == 0:
                count = ROWS_AT_ONCE

            def add(column: Dim) -> None:
                def step(row: Dim, sums: list[Num]) -> list[Num]:
                    at = loops(plane, column, frame.name(top + row, terms.count))
                    return [reader.accumulate(fold, at, sums[0])]

                [total] = frame.fold(count, [fold.identity(frame.width)], step)
                earlier = frame.load(totals, corner + column)
                frame.store(totals, corner + column, fold.combine(earlier, total))

            frame.sweep(length, width, add, span)

        clear = fold.identity(None)
        frame.sweep(length, width, lambda column: frame.store(totals, corner + column, clear), span)
        frame.loop(dims.ceil_divide(end - first, ROWS_AT_ONCE), add_rows)

    def fold_pieces(reader: CpuReader, number: Dim) -> None:
        plane, share, strip = map(reader.frame.name, dims.delinearize(number, grid), grid)
        own = nests.share_of(share, per_task, pieces)
        reader.frame.loop(pieces, lambda piece: fold_piece(reader, plane, piece, strip), own)

    def join_pieces(reader: CpuReader, number: Dim) -> None:
        frame = reader.frame
        plane, strip = frame.name(number // strips, planes), frame.name(number % strips, strips)

        def join(column: Dim) -> None:
            def step(piece: Dim, total: Num) -> Num:
                address = (plane * pieces + piece) * length + column
                return fold.combine(total, frame.load(reader.memory[SHARED], address))

            total = reader.fold_in_blocks(fold, pieces, frame.width, step)
            reader.write_total(fold, loops(plane, column), total)

        frame.sweep(length, width, join, (strip * vectors, (strip + 1) * vectors))

    launcher.run(dims.product(grid), fold_pieces, work)
    launcher.run(planes * strips, join_pieces, work // PIECE_TERMS)
    return True
