"""Matrix products and convolutions, with whatever follows them.

A task multiplies a block of rows by a few panels of columns into scratch. It then computes the
kernel's output from that block, while the block is still in the cache.
"""

from dataclasses import dataclass

from tensorc.dialects import dims
from tensorc.dialects.dims import Dim
from tensorc.dialects.num import Num
from tensorc.lowering.cpu import panels
from tensorc.lowering.cpu.kernel import CpuKernel
from tensorc.lowering.cpu.launch import TASK_WORK, CpuReader, Launcher
from tensorc.lowering.cpu.products import Product, even_block
from tensorc.lowering.cpu.tiles import Block, Matrix, multiply
from tensorc.lowering.kernels.kernel import estimate
from tensorc.lowering.kernels.nests import share_of
from tensorc.lowering.kernels.products import sole_product

MIN_COLUMNS = 4
"""With fewer, most of a tile would be padding, and a row reduction does better."""
WANTED_TASKS = 48
MOST_PANELS = 8
FEWEST_BYTE_PANELS = 3
"""For a task that widens its rows, which takes about an eighth of the time of a panel."""
SHALLOW_DEPTH, LIGHT_WORK = 192, 16
"""Up to these, an epilogue is much of the time and little code, so each tile has its own."""


@dataclass(frozen=True)
class Schedule:
    """The block of one task."""

    rows: int
    panels: Dim
    most_panels: int


def generate(launcher: Launcher) -> bool:
    kernel = launcher.kernel
    product = _find_product(kernel)
    if product is None:
        return False
    schedule = choose_schedule(product, kernel)
    row_blocks = dims.ceil_divide(product.rows, schedule.rows)
    grid = (product.batch, row_blocks, dims.ceil_divide(product.panels, schedule.panels))

    packed = panels.pack(launcher, product, row_blocks)
    output_size = estimate(product.batch * product.rows * product.columns)
    is_large = output_size * product.dtype.itemsize >= 2 * kernel.target.l2_bytes
    is_finished_in_registers = (
        product.blocks == 1
        and product.columns % product.width == 0
        and dims.is_nonnegative(SHALLOW_DEPTH - product.depth)
        and kernel.work_per_element() <= LIGHT_WORK
    )

    def task(reader: CpuReader, number: Dim) -> None:
        frame = reader.frame
        batch, row_block, column_block = map(frame.name, dims.delinearize(number, grid), grid)
        rows = share_of(row_block, schedule.rows, product.rows)
        across = share_of(
            column_block, frame.name(schedule.panels, schedule.most_panels + 1), product.panels
        )
        stride = schedule.most_panels * product.width

        def prefetch_epilogue(row: Dim, column: Dim) -> None:
            with frame.prefetching(row):
                loops = product.loops(batch, row, column)
                reader.write_total(product.fold, loops, product.fold.identity(None))

        def finish(row: Dim, column: Dim, sums: Num) -> None:
            reader.write_total(product.fold, product.loops(batch, row, column), sums)

        block = Block(batch, rows, across, schedule.rows, prefetch_epilogue if is_large else None)
        if is_finished_in_registers:
            multiply(reader, product, block, finish, panels=packed(reader))
            return
        sums = Matrix(frame.scratch(schedule.rows * stride, product.dtype), stride)
        multiply(reader, product, block, sums, panels=packed(reader))
        _write_block(reader, product, block, sums)

    launcher.run(dims.product(grid), task, product.work)
    return True


def _find_product(kernel: CpuKernel) -> Product | None:
    found = sole_product(kernel)
    if found is None:
        return None
    product = Product(kernel, *found)
    is_narrow = dims.is_nonnegative(MIN_COLUMNS - 1 - product.columns)
    # Copying a panel does not pay for a single row, unless that is what decodes it.
    is_copied_in_vain = product.rows == 1 and not product.is_prepacked and product.is_right_stored
    return None if is_narrow or is_copied_in_vain else product


def choose_schedule(product: Product, kernel: CpuKernel) -> Schedule:
    # The left side's block, one depth block wide, takes under half of the second-level cache.
    most_rows = kernel.target.l2_bytes // 3584
    if dims.is_nonnegative(3 * most_rows // 2 - product.rows):
        # A second block would read all the weights again, from main memory.
        most_rows *= 2
    rows = even_block(product.rows, most_rows, product.tile_rows)
    others = product.batch * dims.ceil_divide(product.rows, rows)
    wanted = min(WANTED_TASKS, max(product.work // TASK_WORK, 1))
    fewest = FEWEST_BYTE_PANELS if product.is_bytewise and not product.reads_left_in_place else 1
    most_panels = dims.clamp(estimate(product.panels) * others // wanted, fewest, MOST_PANELS)
    if not product.is_left_regular:
        most_panels = 2 * MOST_PANELS
    if not isinstance(most_panels, int):
        # Few rows must still give every thread its share, so each call decides.
        return Schedule(rows, most_panels, MOST_PANELS)
    count = even_block(product.panels, most_panels)
    return Schedule(rows, count, count)


def _write_block(reader: CpuReader, product: Product, block: Block, sums: Matrix) -> None:
    """Compute the output wherever it depends on the block of the product in `sums`."""
    frame = reader.frame

    def write_row(row: Dim) -> None:
        def write(column: Dim) -> None:
            address = (row - block.rows[0]) * sums.stride + column - block.panels[0] * product.width
            loops = product.loops(block.batch, row, column)
            reader.write_total(product.fold, loops, frame.load(sums.memory, address))

        frame.sweep(product.columns, product.width, write, block.panels)

    frame.loop(product.rows, write_row, block.rows)
