"""Scans. Float sums and products take their terms in order, and so round as NumPy's do."""

from tensorc.dialects import dims, types
from tensorc.dialects.dims import Dim
from tensorc.dialects.num import Num
from tensorc.lowering.cpu.launch import TASK_WORK, CpuReader, Launcher
from tensorc.lowering.cpu.strips import STRIP_VECTORS, run_by_strips
from tensorc.lowering.kernels import lanes
from tensorc.lowering.kernels.frame import Span
from tensorc.lowering.kernels.irregular import Scan
from tensorc.lowering.kernels.kernel import estimate
from tensorc.lowering.kernels.nests import share_of


def generate(launcher: Launcher) -> bool:
    scan = Scan.find(launcher.kernel)
    if scan is None:
        return False
    shape = launcher.kernel.shape(scan.generic.op.result)
    if shape[2] == 1:
        _along_rows(launcher, scan, *shape[:2])
    else:
        _down_columns(launcher, scan, shape)
    return True


def _along_rows(launcher: Launcher, scan: Scan, rows: Dim, length: Dim) -> None:
    """Terms and epilogues are computed a vector at a time, and only the scan crosses lanes."""
    width, work = launcher.kernel.vector_lanes(), launcher.kernel.work_per_element()
    whole, rest = length // width, length % width
    rounds = scan.combiner in ("arith.addf", "arith.mulf")

    def across(carry: Num, terms: Num) -> tuple[Num, Num]:
        """The lanes' totals, and the next carry."""
        if rounds:
            totals = lanes.scan_in_order(scan, carry, terms)
            return totals, lanes.last_lane(totals)
        # Only one instruction of each step then waits for the step before.
        own = lanes.scan_by_doubling(scan, terms)
        return scan.combine(carry, own), scan.combine(carry, lanes.last_lane(own))

    def scan_row(reader: CpuReader, row: Dim) -> None:
        frame = reader.frame

        def step(number: Dim, carry: Num, active: Dim | None = None) -> Num:
            with frame.vector(width, active) as lane:
                index = (row, number * width + lane, 0)
                totals, carry = across(carry, scan.read(reader, index))
                scan.write(reader, index, totals)
                return carry

        [carry] = frame.fold(whole, [scan.identity(None)], lambda n, xs: [step(n, xs[0])])
        frame.when_positive(rest, lambda: [step(whole, carry, rest)], [carry])

    per_task = dims.maximum(TASK_WORK // work // length, 1)

    def task(reader: CpuReader, number: Dim) -> None:
        reader.frame.loop(rows, lambda row: scan_row(reader, row), share_of(number, per_task, rows))

    launcher.run(dims.ceil_divide(rows, per_task), task, work * estimate(rows * length))


def _down_columns(launcher: Launcher, scan: Scan, shape: dims.Shape) -> None:
    """A lane for each column, with the totals of a strip of columns in scratch."""
    _, length, inner = shape
    width = launcher.kernel.vector_lanes()

    def scan_strip(reader: CpuReader, outer: Dim, strip: Span) -> None:
        frame, first = reader.frame, strip[0] * width
        totals = frame.scratch(STRIP_VECTORS * width, types.accumulator(scan.dtype))

        def clear(column: Dim) -> None:
            frame.store(totals, column - first, scan.identity(None))

        def step(position: Dim, column: Dim) -> None:
            index = (outer, position, column)
            total = scan.combine(frame.load(totals, column - first), scan.read(reader, index))
            frame.store(totals, column - first, total)
            scan.write(reader, index, total)

        frame.sweep(inner, width, clear, strip)
        frame.loop(length, lambda n: frame.sweep(inner, width, lambda c: step(n, c), strip))

    run_by_strips(launcher, shape, width, scan_strip)
