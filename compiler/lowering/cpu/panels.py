"""Copies a product's right side into panels, when it is not a weight that already lies so.

A task copies what it needs into its own scratch. Where several blocks of rows would each copy the
same panels, one launch before theirs packs all of them, once.
"""

from collections.abc import Callable

from tensorc.dialects import dims
from tensorc.dialects.dims import Dim
from tensorc.lowering.cpu import bytewise
from tensorc.lowering.cpu.launch import SHARED, TASK_WORK, CpuReader, Launcher
from tensorc.lowering.cpu.products import Product
from tensorc.lowering.kernels.frame import Memory
from tensorc.lowering.kernels.kernel import estimate
from tensorc.lowering.kernels.nests import share_of

MIN_ROW_BLOCKS = 3
MAX_SIDE = 8

Panels = Callable[[CpuReader], Memory | None]
"""Where a task finds a product's packed panels, if there are any."""


def pack(launcher: Launcher, product: Product, row_blocks: Dim) -> Panels:
    """For a product whose rows are cut into so many blocks."""
    if estimate(row_blocks) < MIN_ROW_BLOCKS or product.is_prepacked:
        return lambda _: None
    launcher.share(panel_address(product, product.batch, 0), product.panel_dtype)
    # Neighbouring panels come one after the other, since they share cache lines and pages.
    grid = (product.batch, product.blocks, product.panels)
    count, work = dims.product(grid), 2 * product.block_depth * product.width
    per_task = max(TASK_WORK // work, 1)

    def panels(reader: CpuReader) -> Memory:
        return reader.memory[SHARED]

    def copy(reader: CpuReader, number: Dim) -> None:
        batch, block, panel = map(reader.frame.name, dims.delinearize(number, grid), grid)
        address = panel_address(product, batch, panel) + product.block_address(block)
        copy_panel(reader, product, batch, panel, block, reader.frame.at(panels(reader), address))

    def task(reader: CpuReader, number: Dim) -> None:
        reader.frame.loop(count, lambda n: copy(reader, n), share_of(number, per_task, count))

    launcher.run(dims.ceil_divide(count, per_task), task, work * estimate(count))
    return panels


def panel_address(product: Product, batch: Dim, panel: Dim) -> Dim:
    return (batch * product.panels + panel) * product.panel_depth * product.width


def copy_panel(
    reader: CpuReader, product: Product, batch: Dim, panel: Dim, block: Dim, copy: Memory
) -> None:
    """One block of the depth. Columns past the last are zeros."""
    if product.is_bytewise:
        bytewise.copy_panel(reader, product, batch, panel, block, copy)
        return
    frame, width = reader.frame, product.width
    runs, (first, end) = product.block(block)
    side = min(width // 2, MAX_SIDE) if product.is_right_transposed else 1

    def copy_line(column: Dim, run: Dim, step: Dim) -> None:
        loops = product.loops(batch, 0, column, run, step)
        [values] = reader.evaluate(product.fold.generic, loops, [product.right.factor])
        line = (run - runs[0]) * product.block_steps + step - first
        frame.at(copy, line * width).pointer.store(
            frame.filled(values, product.fold.identity(width))
        )

    def copy_run(column: Dim, run: Dim) -> None:
        def copy_square(number: Dim) -> None:
            top, length = first + number * side, product.run_length
            frame.rows_together(top, side, length, lambda step: copy_line(column, run, step))

        is_whole = frame.width == width and not frame.is_masked
        squares = (end - first) // side if side > 1 and is_whole else 0
        frame.loop(squares, copy_square)
        rest = (first + squares * side, end)
        frame.loop(product.run_length, lambda step: copy_line(column, run, step), rest)

    def copy_columns(column: Dim) -> None:
        frame.loop(product.runs, lambda run: copy_run(column, run), runs)

    frame.sweep(product.columns, width, copy_columns, (panel, panel + 1))
