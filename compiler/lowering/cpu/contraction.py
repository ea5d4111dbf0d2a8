"""Matrix products and convolutions, with whatever follows them.

A task multiplies a block of rows by a few panels of columns into scratch. It then computes the
kernel's output from that block, while the block is still in the cache.
"""

from dataclasses import dataclass

from tensorc.dialects import dims
from tensorc.dialects.dims import Dim
from tensorc.dialects.num import Num
from tensorc.lowering.cpu import nests
from tensorc.lowering.cpu.kernel import Kernel, estimate
from tensorc.lowering.cpu.launch import TASK_WORK, Launcher, share_of
from tensorc.lowering.cpu.products import Product, even_block, sides_of
from tensorc.lowering.cpu.reader import Reader
from tensorc.lowering.cpu.tiles import Block, Matrix, multiply

MIN_COLUMNS = 4
"""With fewer, most of a tile would be padding, and a row reduction does better."""
WANTED_TASKS = 48


@dataclass(frozen=True)
class Schedule:
    """The block of one task."""

    rows: int
    panels: int


def generate(launcher: Launcher) -> bool:
    kernel = launcher.kernel
    product = _find_product(kernel)
    if product is None:
        return False
    schedule = choose_schedule(product, kernel)
    row_blocks = dims.ceil_divide(product.rows, schedule.rows)
    grid = (product.batch, row_blocks, dims.ceil_divide(product.panels, schedule.panels))

    output_size = estimate(product.batch * product.rows * product.columns)
    is_large = output_size * product.dtype.itemsize >= 2 * kernel.target.l2_bytes

    def task(reader: Reader, number: Dim) -> None:
        frame = reader.frame
        batch, row_block, column_block = map(frame.name, dims.delinearize(number, grid), grid)
        rows = share_of(row_block, schedule.rows, product.rows)
        panels = share_of(column_block, schedule.panels, product.panels)
        stride = schedule.panels * product.width

        def prefetch_epilogue(row: Dim, column: Dim) -> None:
            with frame.prefetching(row):
                loops = product.loops(batch, row, column)
                _write(reader, product, loops, product.fold.identity(None))

        block = Block(batch, rows, panels, schedule.rows, prefetch_epilogue if is_large else None)
        sums = Matrix(frame.scratch(schedule.rows * stride, product.dtype), stride)
        multiply(reader, product, block, sums)
        write_block(reader, product, block, sums)

    launcher.run(dims.product(grid), task, product.work)
    return True


def _find_product(kernel: Kernel) -> Product | None:
    folds = list(kernel.folds.values())
    fold = folds[0] if len(folds) == 1 and len(kernel.outputs) == 1 else None
    sides = sides_of(fold) if fold else None
    if fold is None or sides is None:
        return None
    result, extents = fold.generic.op.result, kernel.extents(fold.generic)
    spanned = [loop for loop in fold.generic.result_loops() if extents[loop] != 1]
    owners = [side for side in sides if spanned and spanned[-1] in side.loops]
    if (
        len(owners) != 1
        or kernel.follow_to_output(result, nests.Axes(kernel.shape(result)).index) is None
    ):
        return None
    left = sides[1] if owners[0] is sides[0] else sides[0]
    product = Product(kernel, fold, left, owners[0])
    is_narrow = dims.is_nonnegative(MIN_COLUMNS - 1 - product.columns)
    # Copying a panel does not pay for a single row.
    return None if is_narrow or (product.rows == 1 and not product.is_prepacked) else product


def choose_schedule(product: Product, kernel: Kernel) -> Schedule:
    # The left side's block, one depth block wide, takes under half of the second-level cache.
    most_rows = kernel.target.l2_bytes // 3584
    rows = even_block(product.rows, most_rows, product.tile_rows)
    others = estimate(product.batch * dims.ceil_divide(product.rows, rows))
    wanted = min(WANTED_TASKS, max(product.work // TASK_WORK, 1))
    most_panels = min(max(estimate(product.panels) * others // wanted, 1), 8)
    if not product.reads_left_in_place:
        most_panels = 16
    return Schedule(rows, even_block(product.panels, most_panels))


def write_block(reader: Reader, product: Product, block: Block, sums: Matrix) -> None:
    """Compute the output wherever it depends on the block of the product in `sums`."""
    frame = reader.frame

    def write_row(row: Dim) -> None:
        def write(column: Dim) -> None:
            address = (row - block.rows[0]) * sums.stride + column - block.panels[0] * product.width
            loops = product.loops(block.batch, row, column)
            _write(reader, product, loops, frame.load(sums.memory, address))

        frame.sweep(product.columns, product.width, write, block.panels)

    frame.loop(product.rows, write_row, block.rows)


def _write(reader: Reader, product: Product, loops: list[Dim], total: Num) -> None:
    kernel, generic = reader.kernel, product.fold.generic
    element = reader.finish(product.fold, loops, total)
    reader.held[generic.op.result] = lambda _: element
    index = kernel.follow_to_output(
        generic.op.result, tuple(loops[n] for n in generic.result_loops())
    )
    assert index is not None
    reader.write(kernel.outputs[0], index)
