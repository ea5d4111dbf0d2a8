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
        start = axes.inner_start(launcher.probe(lambda reader: reader.write(output, axes.bound())))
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
