"""Matrix products and convolutions, with whatever follows them.

A block multiplies one tile of the result. Its totals then pass through shared memory, so that the
epilogue reads and writes whole vectors. Where tiles are too few, or the depth very long, several
blocks take a piece of the depth each, and a second launch adds the pieces in order.
"""

import functools
from collections.abc import Callable

from tensorc.dialects import dims
from tensorc.dialects.dims import Dim
from tensorc.dialects.num import Num
from tensorc.lowering import elements
from tensorc.lowering.gpu.frame import GpuFrame
from tensorc.lowering.gpu.launch import GpuReader, Launcher
from tensorc.lowering.gpu.multiplying import MainLoop, Place, unit_corners
from tensorc.lowering.gpu.products import Product, find_product
from tensorc.lowering.gpu.schedules import (
    MOST_PIECES,
    Plan,
    Schedule,
    choose_plans,
    unaligned_schedule,
)
from tensorc.lowering.gpu.tiles import Swizzle, Tile
from tensorc.lowering.gpu.units import choose_unit
from tensorc.lowering.kernels.kernel import estimate
from tensorc.lowering.kernels.lanes import lane_of, picked
from tensorc.lowering.kernels.nests import share_of

MIN_MATRIX, MIN_DEPTH, MIN_RIGHT = 64, 4, 8 * 32
"""With a smaller result, depth or right operand, most of a tile would be padding."""
BAND = 8
"""Blocks go down so many tiles before they move across, so that those at work share operands."""
JOINING_THREADS = 128
EPILOGUE_ELEMENTS = 16
"""That a thread has in flight."""

Deliver = Callable[[Dim, Dim, Num], None]
"""Takes the totals at a row and a column."""


def generate(launcher: Launcher) -> bool:
    product = find_product(launcher)
    if product is None or not _fills_tiles(product):
        return False
    unit = choose_unit(launcher.kernel.target, product.operand_dtype)
    plans = choose_plans(product, unit)
    launches = _Launches(launcher, product, plans)
    failures = []
    for plan in plans:
        misfit = launches.multiply(
            plan.schedule, plan.when, is_hopeful=True, is_split=plan.pieces != 1
        )
        failures += [dims.minimum(plan.when, misfit)] if misfit != 0 else []
    if failures:
        when = functools.reduce(dims.maximum, failures)
        launches.multiply(unaligned_schedule(product, unit), when, is_hopeful=False, is_split=True)
    launches.join()
    return True


def _fills_tiles(product: Product) -> bool:
    rows, columns, depth = map(estimate, (product.rows, product.columns, product.depth))
    is_small = rows * columns < MIN_MATRIX or depth < MIN_DEPTH or columns * depth < MIN_RIGHT
    return product.rows != 1 and not is_small


class _Launches:
    def __init__(self, launcher: Launcher, product: Product, plans: list[Plan]) -> None:
        self._launcher, self._product, self._shape = launcher, product, product.sizes[:3]
        chosen = 1 + sum(dims.clamp(plan.when, 0, 1) * (plan.pieces - 1) for plan in plans)
        self._pieces = pieces = launcher.worked_out(chosen, 1, MOST_PIECES)
        if pieces != 1:
            count = pieces * dims.minimum(pieces - 1, 1) * dims.product(self._shape)
            self._key = launcher.workspace(count, product.dtype)

    def multiply(self, schedule: Schedule, when: Dim, is_hopeful: bool, is_split: bool) -> Dim:
        """Gives what `Launcher.run_one` does."""
        product, fold, pieces = self._product, self._product.fold, self._pieces if is_split else 1
        down = dims.ceil_divide(product.rows, schedule.rows)
        across = dims.ceil_divide(product.columns, schedule.columns)
        steps = dims.ceil_divide(product.depth, schedule.depth)

        def body(reader: GpuReader, block: Dim, thread: Dim) -> None:
            frame, place = reader.frame, Place.of(reader.frame, schedule, thread)
            piece, batch, number = frame.digits(block, (pieces, product.batch, down * across))
            row_block, column_block = _in_bands(frame, number, down, across)
            corner = (row_block * schedule.rows, column_block * schedule.columns)
            first, end = share_of(piece, frame.name(dims.ceil_divide(steps, pieces)), steps)

            def deliver(row: Dim, column: Dim, total: Num) -> None:
                def keep() -> None:
                    address = self._address(piece, batch, row, column)
                    frame.store(reader.memory[self._key], address, total)

                loops = product.loops(batch, row, column)
                frame.when_positive(pieces - 1, keep)
                frame.when_positive(2 - pieces, lambda: reader.write_total(fold, loops, total))

            with frame.shared_scope():
                operands = product.operands(reader, batch)
                loop = MainLoop(reader, schedule, place, operands, corner, (first, end))
                totals = loop.run(dims.ceil_divide(steps, pieces))
            _write_tile(frame, product, schedule, place, corner, totals, deliver)

        blocks = pieces * product.batch * down * across
        return self._launcher.run_one(blocks, schedule.threads, body, when, is_hopeful)

    def join(self) -> None:
        product, fold, pieces = self._product, self._product.fold, self._pieces
        results = dims.product(self._shape)

        def body(reader: GpuReader, block: Dim, thread: Dim) -> None:
            frame = reader.frame

            def write(result: Dim) -> None:
                index = frame.digits(result, self._shape)

                def add(piece: Dim, total: Num) -> Num:
                    part = frame.load(reader.memory[self._key], piece * results + result)
                    return fold.combine(total, part)

                total = reader.fold_in_blocks(fold, pieces, None, add)
                reader.write_total(fold, product.loops(*index), total)

            frame.if_below(block * JOINING_THREADS + thread, results, write)

        blocks = dims.ceil_divide(results, JOINING_THREADS)
        self._launcher.run(blocks, JOINING_THREADS, body, pieces - 1)

    def _address(self, piece: Dim, *index: Dim) -> Dim:
        return piece * dims.product(self._shape) + dims.linearize(index, self._shape)


def _in_bands(frame: GpuFrame, number: Dim, down: Dim, across: Dim) -> list[Dim]:
    if across == 1:
        return [number, 0]
    if dims.is_nonnegative(BAND - down):
        return frame.digits(number, (across, down))[::-1]
    bands = dims.ceil_divide(down, BAND)
    band, inside = frame.digits(number, (bands, BAND * across))
    height = frame.name(dims.minimum(down - band * BAND, BAND))
    return [frame.name(band * BAND + inside % height, down), frame.name(inside // height, across)]


def _write_tile(
    frame: GpuFrame,
    product: Product,
    schedule: Schedule,
    place: Place,
    corner: tuple[Dim, Dim],
    totals: list[Num],
    deliver: Deliver,
) -> None:
    unit, rows = schedule.unit, schedule.rows // schedule.slabs
    memory = frame.shared(schedule.slices * rows * schedule.columns, unit.wide)
    swizzle = Swizzle.down_lines(schedule.columns * unit.wide.itemsize, 32 if unit.run == 2 else 16)
    sums = Tile(frame, memory, rows, schedule.columns, True, swizzle)

    def write_slab(slab: Dim) -> None:
        frame.barrier()
        top = corner[0] + slab * (rows // schedule.warps_down)
        _sweep(sums, product, schedule, place, (top, corner[1]), deliver)
        for following in range(1, schedule.slabs):
            is_next = dims.minimum(slab + 2 - following, following - slab)
            frame.when_positive(is_next, functools.partial(replace_slab, following))

    def replace_slab(slab: int) -> None:
        frame.barrier()
        _store_slab(sums, schedule, place, slab, totals)

    _store_slab(sums, schedule, place, 0, totals)
    frame.loop(schedule.slabs, write_slab)


def _store_slab(sums: Tile, schedule: Schedule, place: Place, slab: int, totals: list[Num]) -> None:
    """A slab has the same share of each warp's rows, so that each frees registers."""
    unit, own, share = schedule.unit, sums.slot(place.slice), schedule.warp_rows // schedule.slabs
    top, start = place.down * share, place.across * schedule.warp_columns
    for (row, column), total in zip(unit_corners(schedule), totals, strict=True):
        for first in range(0, unit.size, unit.run) if row // share == slab else ():
            down, across = unit.position(place.lane, first)
            run = picked(total, range(first, first + unit.run))
            own.store(top + row % share + down, start + column + across, run)


def _sweep(
    sums: Tile,
    product: Product,
    schedule: Schedule,
    place: Place,
    corner: tuple[Dim, Dim],
    deliver: Deliver,
) -> None:
    """Neighbouring threads take what is next to each other in the output."""
    frame, threads = sums.frame, schedule.threads
    width = 1 if product.is_output_turned else product.output_lanes
    while width > 1 and (
        width * threads > sums.outer * sums.depth or not frame.is_multiple(product.columns, width)
    ):
        width //= 2
    vectors, share = sums.depth // width, schedule.warp_rows // schedule.slabs

    def write(trip: Dim, _: list[Num]) -> list[Num]:
        number = trip * threads + place.thread
        if product.is_output_turned:
            vector, line = number // sums.outer, number % sums.outer
        else:
            line, vector = number // vectors, number % vectors
        wanted_row = corner[0] + line + line // share * (schedule.warp_rows - share)

        def write_vector() -> None:
            parts = [sums.slot(n).load(line, vector * width, width) for n in range(schedule.slices)]
            total = functools.reduce(product.fold.combine, parts)
            total = elements.from_memory(total, schedule.unit.wide, frame.target)
            first = frame.name(corner[1] // width + vector, product.columns // width) * width
            row = frame.name(wanted_row, product.rows)
            with frame.vector(width) as lane:
                deliver(row, first + lane, total if width > 1 else lane_of(total, 0))

        margins = [sums.outer * vectors - number]
        if product.rows % schedule.rows != 0:
            margins.append(product.rows - wanted_row)
        if product.columns % schedule.columns != 0:
            margins.append(product.columns - corner[1] - vector * width)
        unproved = [margin for margin in margins if not dims.is_nonnegative(margin - 1)]
        frame.when_positive(functools.reduce(dims.minimum, unproved or [1]), write_vector)
        return []

    frame.fold(
        dims.ceil_divide(sums.outer * vectors, threads),
        [],
        write,
        unroll=EPILOGUE_ELEMENTS // max(width, 4),
    )
