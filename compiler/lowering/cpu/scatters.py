"""Scatters. Parts are put one after another, as NumPy does; threads share out the other axes."""

from tensorc.dialects.dims import Dim
from tensorc.lowering.cpu import maps
from tensorc.lowering.cpu.launch import CpuReader, Launcher
from tensorc.lowering.cpu.strips import run_by_strips
from tensorc.lowering.kernels.frame import Span
from tensorc.lowering.kernels.irregular import Scatter


def generate(launcher: Launcher) -> bool:
    kernel = launcher.kernel
    scatter = Scatter.find(kernel)
    if scatter is None:
        return False
    if not scatter.is_in_place:
        maps.generate_output(launcher, scatter.copy(kernel))
    _, picks, inner = shape = kernel.shape(scatter.parts)
    width = kernel.target.lanes(scatter.dtype)

    def put_strip(reader: CpuReader, outer: Dim, strip: Span) -> None:
        def put_part(pick: Dim, place: Dim) -> None:
            def put(column: Dim) -> None:
                part = reader.read(scatter.parts, (outer, pick, column))
                scatter.put(reader, (outer, place, column), part)

            reader.frame.sweep(inner, width, put, strip)

        def visit(pick: Dim) -> None:
            scatter.at_place(reader, scatter.place(reader, pick), lambda n: put_part(pick, n))

        reader.frame.loop(picks, visit)

    if 0 not in shape:
        run_by_strips(launcher, shape, width, put_strip)
    return True
