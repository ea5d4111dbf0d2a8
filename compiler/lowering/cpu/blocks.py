"""A float sum over groups of exact 8-bit products, which is what `tc.blocked_contract` lowers to.

A tile keeps both kinds of total in registers. The weights' codes and scales are whatever the kernel
computes them to be, so this knows no format: a lane takes four codes of one column at each step.
"""

from collections.abc import Callable
from dataclasses import dataclass

from tensorc.dialects import dims
from tensorc.dialects.dims import Dim, Shape
from tensorc.dialects.num import Num
from tensorc.dialects.ops.quantized import CODE_BITS
from tensorc.dialects.types import F32, I8
from tensorc.lowering.cpu import dots
from tensorc.lowering.cpu.launch import TASK_WORK, CpuReader, Launcher
from tensorc.lowering.cpu.products import Narrow, even_block, largest_divisor
from tensorc.lowering.kernels.folds import Fold
from tensorc.lowering.kernels.frame import Memory, Span
from tensorc.lowering.kernels.kernel import estimate
from tensorc.lowering.kernels.nests import share_of

MOST_ROWS = 144
RUN = 4
MOST_TOGETHER = 4


@dataclass(frozen=True)
class _Form:
    inner: Fold
    """Its loops are the row, column, group, step, and place in the run."""
    outer: Fold
    left: Narrow
    codes: Narrow
    bits: int
    rows: Dim
    panels: int
    groups: int
    steps: int
    width: int
    """Of a tile. That of a single row spans several of the weights' panels, which a core's
    prefetcher then fetches side by side."""


def generate(launcher: Launcher) -> bool:
    target = launcher.kernel.target
    form = _recognise(launcher)
    if form is None:
        return False
    height = even_block(form.rows, MOST_ROWS, target.blocked_rows)
    # Reading the weights from memory costs as much as multiplying them by a few rows.
    panel_work = (min(estimate(form.rows), height) + 16) * form.groups * form.steps * form.width
    per_task = even_block(form.panels, TASK_WORK // panel_work)
    grid = (dims.ceil_divide(form.rows, height), dims.ceil_divide(form.panels, per_task))

    def task(reader: CpuReader, number: Dim) -> None:
        row_block, column_block = map(reader.frame.name, dims.delinearize(number, grid), grid)
        rows = share_of(row_block, height, form.rows)
        sums = reader.frame.scratch(target.blocked_rows * form.width, F32)
        panels = share_of(column_block, per_task, form.panels)
        reader.frame.loop(form.panels, lambda n: _run_panel(reader, form, rows, n, sums), panels)

    launcher.run(dims.product(grid), task, panel_work * form.panels * estimate(grid[0]))
    return True


def _recognise(launcher: Launcher) -> _Form | None:
    kernel = launcher.kernel
    folds = [fold for fold in kernel.folds.values() if fold is not None]
    if len(folds) != 2 or CODE_BITS not in folds[0].generic.op.attributes:
        return None
    inner, outer = folds
    rows, columns, groups, steps, run = kernel.extents(inner.generic)
    width, (left, codes) = kernel.target.panel_width(F32), map(Narrow.of, inner.factors)
    bits = inner.generic.op.attributes[CODE_BITS].value
    if left is None or codes is None or run != RUN or columns % width != 0:
        return None
    if kernel.target.exact_bits < (1 if codes.dtype == I8 else bits):
        return None
    if not kernel.reaches_output(outer.generic.op.result):
        return None
    if rows == 1:
        width *= largest_divisor(estimate(columns // width), MOST_TOGETHER)
    panels, groups, steps = map(estimate, (columns // width, groups, steps))
    return _Form(inner, outer, left, codes, bits, rows, panels, groups, steps, width)


def _run_panel(reader: CpuReader, form: _Form, rows: Span, panel: Dim, sums: Memory) -> None:
    frame, full = reader.frame, reader.kernel.target.blocked_rows
    first, end = rows
    if isinstance(form.rows, int):
        spares = [form.rows % full] if form.rows % full else []
    else:
        spares = [1 << bit for bit in reversed(range((full - 1).bit_length()))]

    def run_tiles(number: Dim) -> None:
        top = frame.name(first + number * full, form.rows)
        count = frame.name(dims.minimum(end - top, full), full + 1)
        if not dims.is_nonnegative(full - 1 - form.rows):
            frame.when_positive(
                count - full + 1, lambda: _tile(reader, form, top, full, panel, sums)
            )
        done: Dim = 0
        for height in spares:
            present = frame.name(dims.clamp(count % full - done - height + 1, 0, 1), 2)
            place = frame.at(sums, done * form.width)

            def run_spare(row: Dim = top + done, height: int = height, at: Memory = place) -> None:
                _tile(reader, form, row, height, panel, at)

            frame.when_positive(present, run_spare)
            done += present * height

        def finish(row: Dim) -> None:
            def write(column: Dim) -> None:
                loops = [frame.name(top + row, form.rows), panel * form.width + column, 0]
                reader.write_total(form.outer, loops, frame.load(sums, row * form.width + column))

            frame.sweep(form.width, frame.target.panel_width(F32), write)

        frame.loop(count, finish)

    frame.loop(dims.ceil_divide(end - first, full), run_tiles)


def _tile(reader: CpuReader, form: _Form, top: Dim, height: int, panel: Dim, sums: Memory) -> None:
    frame, kernel = reader.frame, reader.kernel
    lanes, inner = kernel.target.lanes(F32), form.inner.generic
    top = frame.name(top, form.rows - height + 1)
    starts, vectors = range(0, form.width, lanes), kernel.target.register_tile[1]
    places = [(row, start) for row in range(height) for start in starts]
    dot = dots.GroupDot(kernel.target, form.bits, form.steps, form.codes.dtype == I8)

    def codes_at(start: int, group: Dim, step: int) -> Num:
        with frame.vector(lanes * RUN) as lane:
            loops = [0, panel * form.width + start + lane // RUN, group, step, lane % RUN]
            return reader.evaluate(inner, loops, [form.codes.source])[0].spread(lanes * RUN)

    def left_at(row: int, group: Dim, step: int) -> Num:
        with frame.vector(RUN) as lane:
            [run] = reader.evaluate(inner, [top + row, 0, group, step, lane], [form.left.source])
        return dots.repeated(run.spread(RUN), lanes)

    def add_group(group: Dim, totals: list[Num]) -> list[Num]:
        results = dict(zip(places, totals, strict=True))
        for first in range(0, len(starts), vectors):
            part = starts[first : first + vectors]
            exact = {(row, start): dot.zero(lanes) for row in range(height) for start in part}
            for step in range(form.steps):
                across = {start: codes_at(start, group, step) for start in part}
                for row in range(height):
                    down = left_at(row, group, step)
                    for start, codes in across.items():
                        exact[row, start] = dot.add(exact[row, start], codes, down)
            for (row, start), total in exact.items():
                reader.held[inner.op.result] = _always(dot.finish(total))
                with frame.vector(lanes) as lane:
                    loops = [top + row, panel * form.width + start + lane, group]
                    results[row, start] = reader.accumulate(form.outer, loops, results[row, start])
        return list(results.values())

    zeros = [form.outer.identity(lanes)] * len(places)
    for number, total in enumerate(frame.fold(form.groups, zeros, add_group)):
        frame.at(sums, number * lanes).pointer.store(total)


def _always(value: Num) -> Callable[[Shape], Num]:
    return lambda _: value
