"""The general generator: each thread computes one vector of the output.

It is right for any kernel. A reduction runs as a loop in each thread, which suits pooling and
depthwise convolution.
"""

from collections.abc import Callable

from tensorc.dialects import dims
from tensorc.dialects.dims import Dim, Shape
from tensorc.lowering.gpu.frame import GpuFrame
from tensorc.lowering.gpu.kernel import dividing, power_of_two
from tensorc.lowering.gpu.launch import GpuReader, Launcher, Repeats
from tensorc.lowering.kernels import nests
from tensorc.lowering.kernels.kernel import Output, estimate

THREADS = 256
PATCH = (4, 2, 8, 4)
"""A block over a transposed operand: warps down and across, and a warp's rows and vectors. A warp
then uses whole 32-byte sectors in both directions."""


def generate(launcher: Launcher) -> None:
    for output in launcher.kernel.outputs:
        if 0 not in launcher.kernel.shape(output.value):
            generate_output(launcher, output)


def generate_output(launcher: Launcher, output: Output) -> None:
    kernel = launcher.kernel
    shape = kernel.shape(output.value)
    start, across = 0, None
    if sum(size != 1 for size in shape) > 1:
        axes = nests.Axes(shape)
        addresses = launcher.probe(lambda reader: reader.write(output, axes.bound()))
        start = axes.inner_start(addresses)
        across = axes.transposed_axis(start, addresses, PATCH[2])
    rows, length = nests.split(shape, start)
    width = kernel.vector_lanes() if rows == 1 else dividing(kernel.vector_lanes(), length)
    while (
        width > 1 and kernel.reductions and estimate(rows * length) < width * kernel.wanted_threads
    ):
        width //= 2
    vectors = dims.ceil_divide(length, width)

    def write(reader: GpuReader, outer: Shape, vector: Dim) -> None:
        def at(position: Dim) -> None:
            reader.write(output, outer + dims.delinearize(position, shape[start:]))

        each_in_vector(reader.frame, vector, width, length, at)

    if across is not None:
        _run_in_patches(launcher, shape[:start], across, vectors, write)
        return
    count = rows * vectors
    threads = max(power_of_two(count, THREADS), 32) if isinstance(count, int) else THREADS

    def body(reader: GpuReader, block: Dim, thread: Dim) -> None:
        frame = reader.frame

        def write_vector(number: Dim) -> None:
            row, vector = frame.name(number // vectors, rows), frame.name(number % vectors, vectors)
            write(reader, dims.delinearize(0 if rows == 1 else row, shape[:start]), vector)

        frame.if_below(block * threads + thread, count, write_vector)

    launcher.run(dims.ceil_divide(count, threads), threads, body)


def _run_in_patches(
    launcher: Launcher,
    outer: Shape,
    across: int,
    vectors: Dim,
    write: Callable[[GpuReader, Shape, Dim], None],
) -> None:
    height, span = PATCH[0] * PATCH[2], PATCH[1] * PATCH[3]
    others = outer[:across] + outer[across + 1 :]
    grid = (*others, dims.ceil_divide(outer[across], height), dims.ceil_divide(vectors, span))

    def body(reader: GpuReader, block: Dim, thread: Dim) -> None:
        frame = reader.frame
        *rest, top, left = map(frame.name, dims.delinearize(block, grid), grid)
        warp_row, warp_column, row, column = dims.delinearize(thread, PATCH)

        def write_row(digit: Dim) -> None:
            index = (*rest[:across], digit, *rest[across:])
            vector = left * span + warp_column * PATCH[3] + column
            frame.if_below(vector, vectors, lambda vector: write(reader, index, vector))

        frame.if_below(top * height + warp_row * PATCH[2] + row, outer[across], write_row)

    launcher.run(dims.product(grid), height * span, body)


def run_for_each(
    launcher: Launcher,
    shape: Shape,
    body: Callable[..., None],
    when: Dim = 1,
    repeats: Repeats | None = None,
) -> None:
    """A thread for each index of `shape`, which does `body(reader, *index)`."""
    count = dims.product(shape)

    def visit(reader: GpuReader, number: Dim) -> None:
        digits = zip(dims.delinearize(number, shape), shape, strict=True)
        body(reader, *(reader.frame.name(digit, size) for digit, size in digits))

    def run_thread(reader: GpuReader, block: Dim, thread: Dim) -> None:
        reader.frame.if_below(block * THREADS + thread, count, lambda n: visit(reader, n))

    launcher.run(dims.ceil_divide(count, THREADS), THREADS, run_thread, when, repeats)


def each_in_vector(
    frame: GpuFrame, vector: Dim, width: int, length: Dim, body: Callable[[Dim], None]
) -> None:
    """`body` for one vector of a row, or for each element of what the whole vectors leave over."""
    whole = length // width

    def full(number: Dim) -> None:
        with frame.vector(width) as lane:
            body(number * width + lane)

    if length % width == 0:
        full(vector)
        return
    frame.if_below(vector, whole, full)
    frame.when_positive(
        vector + 1 - whole, lambda: frame.loop(length, body, (whole * width, length))
    )
