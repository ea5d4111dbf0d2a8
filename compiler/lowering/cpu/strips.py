"""Tasks for work that must go in order down the middle of three axes."""

from collections.abc import Callable

from tensorc.dialects import dims
from tensorc.dialects.dims import Dim, Shape
from tensorc.lowering.cpu.launch import TASK_WORK, CpuReader, Launcher
from tensorc.lowering.kernels.frame import Span
from tensorc.lowering.kernels.kernel import estimate
from tensorc.lowering.kernels.nests import share_of

STRIP_VECTORS = 64
"""Wide enough for the hardware's prefetcher."""


def run_by_strips(
    launcher: Launcher, shape: Shape, width: int, body: Callable[[CpuReader, Dim, Span], None]
) -> None:
    """`body` for each position on the first axis, and each span of vectors on the last."""
    outer, length, inner = shape
    work = launcher.kernel.work_per_element()
    strips = dims.ceil_divide(inner, STRIP_VECTORS * width)
    per_task = dims.maximum(TASK_WORK // work // (length * inner), 1)

    def task(reader: CpuReader, number: Dim) -> None:
        first = reader.frame.name(number % strips) * STRIP_VECTORS
        planes = share_of(number // strips, per_task, outer)
        reader.frame.loop(outer, lambda n: body(reader, n, (first, first + STRIP_VECTORS)), planes)

    count = dims.ceil_divide(outer, per_task) * strips
    launcher.run(count, task, work * estimate(dims.product(shape)))
