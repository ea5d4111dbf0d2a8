"""The general generator: a vector lane for each element of the output.

It is right for any kernel. A reduction runs as a loop in each lane, which suits sums down columns,
pooling and depthwise convolution.
"""

from tensorc.dialects import dims
from tensorc.dialects.dims import Dim
from tensorc.lowering.cpu.launch import TASK_WORK, CpuReader, Launcher
from tensorc.lowering.kernels import nests
from tensorc.lowering.kernels.kernel import Output, estimate
from tensorc.lowering.kernels.nests import share_of

PATCH_ROWS, PATCH_COLUMNS = 64, 64
"""Of the output, where an operand is transposed: both sides of a patch use whole cache lines."""
MAX_UNROLLED_WORK = 24


def generate(launcher: Launcher) -> None:
    for output in launcher.kernel.outputs:
        generate_output(launcher, output)


def generate_output(launcher: Launcher, output: Output) -> None:
    kernel = launcher.kernel
    shape = kernel.shape(output.value)
    if 0 in shape:
        return
    start = 0
    if sum(size != 1 for size in shape) > 1:
        axes = nests.Axes(shape)
        addresses = launcher.probe(lambda reader: reader.write(output, axes.bound()))
        start = axes.inner_start(addresses)
        across = axes.transposed_axis(start, addresses, kernel.vector_lanes())
        if across is not None and not kernel.reductions:
            _generate_in_patches(launcher, output, start, across)
            return
    rows, length = nests.split(shape, start)

    # Several registers at once hide the latency of a chain of dependent instructions.
    width = kernel.vector_lanes() * (4 if kernel.reductions else 2)
    work = kernel.work_per_element()
    for generic in kernel.reductions:
        work *= estimate(dims.product(kernel.extents(generic)[loop] for loop in generic.folded))
    vectors_per_task = max(TASK_WORK // (work * width), 1)
    pieces = dims.ceil_divide(length, vectors_per_task * width)
    rows_per_task = dims.maximum(vectors_per_task * width // length, 1)

    def task(reader: CpuReader, number: Dim) -> None:
        block, piece = number // pieces, number % pieces
        span = None if pieces == 1 else (piece * vectors_per_task, (piece + 1) * vectors_per_task)

        def write_row(row: Dim) -> None:
            def write(position: Dim) -> None:
                reader.write(output, nests.join(shape, start, row, position))

            reader.frame.sweep(length, width, write, span)

        reader.frame.loop(rows, write_row, share_of(block, rows_per_task, rows))

    count = dims.ceil_divide(rows, rows_per_task) * pieces
    launcher.run(count, task, work * estimate(rows * length))


def _generate_in_patches(launcher: Launcher, output: Output, start: int, across: int) -> None:
    kernel = launcher.kernel
    shape = kernel.shape(output.value)
    width, work = kernel.vector_lanes(), kernel.work_per_element()
    rows, length = shape[across], dims.product(shape[start:])
    side = min(width, 8) if work <= MAX_UNROLLED_WORK and width <= 16 else 1
    others = shape[:across] + shape[across + 1 : start]
    grid = (*others, dims.ceil_divide(rows, PATCH_ROWS), dims.ceil_divide(length, PATCH_COLUMNS))

    def write_patch(reader: CpuReader, number: Dim) -> None:
        frame = reader.frame
        *rest, down, along = map(frame.name, dims.delinearize(number, grid), grid)
        vectors = (along * (PATCH_COLUMNS // width), (along + 1) * (PATCH_COLUMNS // width))
        first, end = share_of(down, PATCH_ROWS, rows)

        def write(row: Dim, position: Dim) -> None:
            inner = dims.delinearize(position, shape[start:])
            reader.write(output, (*rest[:across], row, *rest[across:], *inner))

        def write_rows(group: Dim) -> None:
            def write_square(position: Dim) -> None:
                frame.rows_together(group * side, side, rows, lambda row: write(row, position))

            frame.sweep(length, width, write_square, vectors)

        def write_row(row: Dim) -> None:
            frame.sweep(length, width, lambda position: write(row, position), vectors)

        frame.loop(rows // side, write_rows, (down * (PATCH_ROWS // side), end // side))
        if rows % side != 0:
            frame.loop(rows, write_row, (dims.maximum(first, end - end % side), end))

    patches = dims.product(grid)
    area = min(estimate(rows), PATCH_ROWS) * min(estimate(length), PATCH_COLUMNS)
    per_task = max(TASK_WORK // (work * area), 1)

    def task(reader: CpuReader, number: Dim) -> None:
        own = share_of(number, per_task, patches)
        reader.frame.loop(patches, lambda patch: write_patch(reader, patch), own)

    launcher.run(dims.ceil_divide(patches, per_task), task, work * estimate(dims.product(shape)))
