"""Emits one block of a `Product`, in register tiles.

The right side is read a panel at a time: `width` columns, contiguous over a block of the depth,
while the tiles of all rows pass over it. Packed weights already lie so; anything else is copied by
`panels`. The left side is read where it is, unless it must be computed or converted.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass

from tensorc.dialects import dims, num
from tensorc.dialects.dims import Dim
from tensorc.dialects.num import Num
from tensorc.lowering import elements
from tensorc.lowering.cpu import bytewise
from tensorc.lowering.cpu.launch import CpuReader
from tensorc.lowering.cpu.panels import copy_panel, panel_address
from tensorc.lowering.cpu.products import CACHE_LINE, Product
from tensorc.lowering.emitting import Pointer
from tensorc.lowering.kernels.frame import Memory, Span
from tensorc.lowering.kernels.lanes import joined
from tensorc.lowering.kernels.products import Side

TILE_UNROLL = 4


@dataclass(frozen=True)
class Block:
    """Some rows and panels of one matrix of the batch."""

    batch: Dim
    rows: Span
    panels: Span
    height: int
    """The most rows that it can have."""
    on_last_pass: Callable[[Dim, Dim], None] | None = None
    """Gets a row and a panel's first column shortly before their sums are complete."""


@dataclass(frozen=True)
class Matrix:
    """A block's rows in scratch, `stride` apart."""

    memory: Memory
    stride: Dim


Finish = Callable[[Dim, Dim, Num], None]
"""Takes a row, the columns of a panel as a vector's lanes, and their complete sums."""
EachStep = Callable[[Dim], None] | None


def multiply(
    reader: CpuReader,
    product: Product,
    block: Block,
    sums: Matrix | Finish,
    panels: Memory | None = None,
) -> None:
    """Fill `sums` with a block of the product; or, if its depth is one block, hand it over.

    `panels` is what `panels.pack` made of the right.
    """
    frame = reader.frame
    depth = product.copy_depth
    left_copy = right_copy = None
    if not product.reads_left_in_place:
        left_copy = Matrix(frame.scratch(block.height * depth, product.left_dtype), depth)
    if not product.is_prepacked and panels is None:
        right_copy = frame.scratch(depth * product.width, product.panel_dtype)

    def over_depth_block(number: Dim) -> None:
        kind = _GroupedTiles if product.is_grouped else _Tiles
        tiles = kind(reader, product, block, number, sums, panels)
        if left_copy is not None and product.is_left_transposed:
            tiles.copy_left_by_tiles(left_copy.memory)
        elif left_copy is not None:
            tiles.copy_left(left_copy)
        frame.loop(product.panels, lambda panel: tiles.run_panel(panel, right_copy), block.panels)

    frame.loop(product.blocks, over_depth_block)


class _Tiles:
    """The tiles of one block of the depth."""

    def __init__(
        self,
        reader: CpuReader,
        product: Product,
        block: Block,
        number: Dim,
        sums: Matrix | Finish,
        panels: Memory | None,
    ) -> None:
        self._panels = panels
        self._reader, self._frame, self._product = reader, reader.frame, product
        self._block, self._number, self._sums = block, number, sums
        self._runs, self._steps = product.block(number)
        self._left: Callable[[Dim, int, Dim, Dim], tuple[Memory, Dim]] = self._left_in_place
        """Where the left side is, by a tile's first row, a row in it, the run and the step."""

    def _loops(self, row: Dim, column: Dim, run: Dim = 0, step: Dim = 0) -> list[Dim]:
        return self._product.loops(self._block.batch, row, column, run, step)

    def _offset(self, run: Dim, step: Dim) -> Dim:
        return (run - self._runs[0]) * self._product.block_steps + step - self._steps[0]

    def _factor(self, side: Side, loops: list[Dim]) -> Num:
        return self._reader.evaluate(self._product.fold.generic, loops, [side.factor])[0]

    def _stored(self, side: Side, loops: list[Dim]) -> tuple[Memory, Dim]:
        found = self._product.locate(side, loops)
        assert found is not None
        return self._reader.memory[found[0]], found[1]

    def _over_depth(
        self, initial: list[Num], step: Callable[[Dim, Dim, list[Num]], list[Num]], unroll: int = 1
    ) -> list[Num]:
        product, frame = self._product, self._frame

        def over_run(run: Dim, carried: list[Num]) -> list[Num]:
            along = functools.partial(step, run)
            return frame.fold(product.run_length, carried, along, self._steps, unroll)

        return frame.fold(product.runs, initial, over_run, self._runs)

    # The left side

    def _left_in_place(self, first: Dim, row: int, run: Dim, step: Dim) -> tuple[Memory, Dim]:
        return self._stored(self._product.left, self._loops(first + row, 0, run, step))

    def _read_left_from(self, matrix: Matrix) -> None:
        def place(first: Dim, row: int, run: Dim, step: Dim) -> tuple[Memory, Dim]:
            line = (first + row - self._block.rows[0]) * matrix.stride
            return matrix.memory, line + self._offset(run, step)

        self._left = place

    def copy_left(self, copy: Matrix) -> None:
        product, frame = self._product, self._frame
        first, end = self._steps
        self._read_left_from(copy)

        def copy_run(row: Dim, run: Dim) -> None:
            def copy_steps(position: Dim) -> None:
                values = self._factor(product.left, self._loops(row, 0, run, first + position))
                narrow = values.convert("arith.trunci", elements.register_type(copy.memory.dtype))
                frame.store(*self._left(row, 0, run, first + position), narrow)

            frame.sweep(end - first, product.width, copy_steps)

        def copy_row(row: Dim) -> None:
            frame.loop(product.runs, functools.partial(copy_run, row), self._runs)

        frame.loop(product.rows, copy_row, self._block.rows)

    def copy_left_by_tiles(self, copy: Memory) -> None:
        """For a left side whose rows lie side by side: a tile's rows stay so, step after step."""
        product, frame = self._product, self._frame
        first, end = self._block.rows
        height = product.tile_rows

        def place(top: Dim, row: Dim, run: Dim, step: Dim) -> tuple[Memory, Dim]:
            tile, inside = (top + row - first) // height, (top + row - first) % height
            return copy, (tile * product.block_depth + self._offset(run, step)) * height + inside

        def copy_step(run: Dim, step: Dim, _: list[Num]) -> list[Num]:
            def copy_rows(row: Dim) -> None:
                values = self._factor(product.left, self._loops(row, 0, run, step))
                frame.store(*place(row, 0, run, step), values)

            frame.sweep(
                product.rows, height, copy_rows, (first // height, dims.ceil_divide(end, height))
            )
            return []

        self._over_depth([], copy_step)
        self._left = place

    # The right side

    def _packed_panel(self, panel: Dim, number: Dim) -> Memory:
        product = self._product
        if self._panels is None:
            memory, address = self._stored(product.right, self._loops(0, panel * product.width))
        else:
            memory, address = self._panels, panel_address(product, self._block.batch, panel)
        return self._frame.at(memory, address + product.block_address(number))

    def _upcoming_panel(self, panel: Dim) -> Memory:
        """The weights that this thread reads next, if it goes on to the next task."""
        product, frame = self._product, self._frame
        first, end = self._block.panels
        is_last_panel = frame.index(panel + 1 - end) >= 0
        is_last_block = frame.index(self._number + 1 - product.blocks) >= 0
        wraps = is_last_panel & ~is_last_block
        next_panel = wraps.select(frame.index(first), frame.index(panel + 1))
        number = wraps.select(frame.index(self._number + 1), frame.index(self._number))
        number = (is_last_panel & is_last_block).select(0, number)
        # After the last panel this lies past the weights, which a prefetch does not mind.
        return self._packed_panel(
            frame.name(next_panel, product.panels), frame.name(number, product.blocks)
        )

    # Tiles

    def run_panel(self, panel: Dim, copy: Memory | None) -> None:
        product, frame = self._product, self._frame
        if copy is not None:
            copy_panel(self._reader, product, self._block.batch, panel, self._number, copy)
        right = copy or self._packed_panel(panel, self._number)
        upcoming = None if copy else self._upcoming_panel(panel)
        first, end = self._block.rows
        last_heights = self._last_heights()
        has_spare = dims.minimum((end - first) % product.tile_rows, 1)
        borrows = has_spare * int(sum(last_heights) > product.tile_rows and self._is_static)
        tiles = frame.name((end - first) // product.tile_rows - borrows, product.rows + 1)

        # Weights come from main memory, so each tile asks for its share of the next panel.
        pace = frame.name(dims.ceil_divide(product.width, dims.maximum(tiles, 1)))

        def full_tile(tile: Dim) -> None:
            def prefetch(depth: Dim) -> None:
                if upcoming is not None:
                    frame.at(
                        upcoming, (tile * product.block_depth + depth) * pace
                    ).pointer.prefetch()

            row = first + tile * product.tile_rows
            self._announce(row, panel)
            self._tile(row, product.tile_rows, right, panel, prefetch)

        frame.loop(tiles, full_tile)
        row = first + tiles * product.tile_rows
        for height in last_heights:
            present = frame.name(dims.clamp(end - row - height + 1, 0, 1), 2)
            frame.when_positive(present, functools.partial(self._tile, row, height, right, panel))
            row += present * height

    def _announce(self, row: Dim, panel: Dim) -> None:
        """In the last block of the depth, tell the caller which sums are about to be complete."""
        product, frame, notify = self._product, self._frame, self._block.on_last_pass
        if notify is None:
            return
        column = frame.name(panel * product.width, product.columns)

        def notify_rows() -> None:
            for offset in range(product.tile_rows):
                notify(frame.name(row + offset, product.rows), column)

        frame.when_positive(self._number + 2 - product.blocks, notify_rows)

    @property
    def _is_static(self) -> bool:
        return isinstance(self._product.rows, int)

    def _last_heights(self) -> list[int]:
        """Tiles for the rows that full ones leave: exact ones, or else powers of two."""
        rows, full = self._product.rows, self._product.tile_rows
        if not isinstance(rows, int):
            return [1 << bit for bit in reversed(range((full - 1).bit_length()))]
        spare, last_block = rows % full, rows % self._block.height
        if 0 < spare <= full // 2 and last_block > full:
            # A low tile has too few accumulators to hide their latency, so it shares a full one.
            return [(full + spare + 1) // 2, (full + spare) // 2]
        return [spare] if spare else []

    def _tile(
        self,
        first: Dim,
        height: int,
        right: Memory,
        panel: Dim,
        each_step: EachStep = None,
    ) -> None:
        product, frame = self._product, self._frame
        element, lanes = elements.register_type(product.dtype), frame.target.lanes(product.dtype)
        first = frame.name(first, product.rows - height + 1)
        vectors = product.width // lanes
        zeros = [num.constant(0, element, lanes)] * (height * vectors)
        totals = self._add_products(first, height, right, zeros, each_step)
        if isinstance(self._sums, Matrix):
            self._store(first, panel, totals, self._sums)
            return
        with frame.vector(product.width) as lane:
            for row, start in enumerate(range(0, len(totals), vectors)):
                sums = joined(totals[start : start + vectors])
                self._sums(first + row, panel * product.width + lane, sums)

    def _add_products(
        self, first: Dim, height: int, right: Memory, zeros: list[Num], each_step: EachStep
    ) -> list[Num]:
        product, frame = self._product, self._frame
        element, lanes = elements.memory_type(right.dtype), frame.target.lanes(product.dtype)
        columns = range(0, product.width, lanes)

        def add_outer_product(run: Dim, step: Dim, totals: list[Num]) -> list[Num]:
            if each_step is not None:
                each_step(self._offset(run, step))
            line = frame.at(right, self._offset(run, step) * product.width).pointer
            self._prefetch_ahead(line)
            stored = [line.offset(column, element).load(element, lanes) for column in columns]
            across = [elements.from_memory(x, right.dtype, frame.target) for x in stored]
            results: list[Num] = []
            for row in range(height):
                down = frame.load(*self._left(first, row, run, step)).spread(lanes)
                for values in across:
                    results.append(down.multiply_add(values, totals[len(results)]))
            return results

        if product.streams > 1:
            first_step = self._steps[0]
            return self._in_streams(zeros, lambda n, xs: add_outer_product(0, first_step + n, xs))
        return self._over_depth(zeros, add_outer_product, TILE_UNROLL)

    def _prefetch_ahead(self, line: Pointer) -> None:
        """Ask for the weights of a later step, once for each of its cache lines."""
        product = self._product
        if not product.ahead:
            return
        dtype = product.panel_dtype
        for item in range(0, product.group * product.width, CACHE_LINE // dtype.itemsize):
            line.offset(product.ahead + item, elements.memory_type(dtype)).prefetch()

    def _in_streams(
        self, initial: list[Num], step: Callable[[Dim, list[Num]], list[Num]]
    ) -> list[Num]:
        """`step` for each line of the panel's block, taking turns among several parts of it."""
        product = self._product
        length = product.block_steps // product.group // product.streams

        def step_each(number: Dim, carried: list[Num]) -> list[Num]:
            for stream in range(product.streams):
                carried = step(stream * length + number, carried)
            return carried

        return self._frame.fold(length, initial, step_each)

    def _store(self, first: Dim, panel: Dim, totals: list[Num], sums: Matrix) -> None:
        product, frame, block = self._product, self._frame, self._block
        element, lanes = totals[0].element, frame.target.lanes(product.dtype)
        left = (panel - block.panels[0]) * product.width
        corner = frame.at(sums.memory, (first - block.rows[0]) * sums.stride + left)
        places = [
            frame.at(corner, row * sums.stride + column).pointer
            for row in range(len(totals) * lanes // product.width)
            for column in range(0, product.width, lanes)
        ]

        def add_earlier_blocks() -> list[Num]:
            return [x + at.load(element, lanes) for x, at in zip(totals, places, strict=True)]

        totals = frame.when_positive(self._number, add_earlier_blocks, totals)
        for total, place in zip(totals, places, strict=True):
            place.store(total)


class _GroupedTiles(_Tiles):
    """These go through the depth a group at a time, whatever its runs."""

    def _offset(self, run: Dim, step: Dim) -> Dim:
        product = self._product
        return run * product.run_length + step - product.groups(self._number)[0] * product.group

    def copy_left(self, copy: Matrix) -> None:
        product, frame = self._product, self._frame
        first, end = product.span(self._number)
        self._read_left_from(copy)

        def clear_group(depth: Dim) -> None:
            def clear_row(row: Dim) -> None:
                place = frame.at(*self._left(row, 0, 0, depth - depth % product.group))
                element = elements.memory_type(product.left_dtype)
                place.pointer.store(num.constant(0, element, product.group))

            frame.loop(product.rows, clear_row, self._block.rows)

        for depth in (first, end):
            frame.when_positive(depth % product.group, functools.partial(clear_group, depth))
        super().copy_left(copy)

    def _add_products(
        self, first: Dim, height: int, right: Memory, zeros: list[Num], each_step: EachStep
    ) -> list[Num]:
        product, frame, group = self._product, self._frame, self._product.group
        lanes = frame.target.lanes(product.dtype)
        begin, end = product.groups(self._number)

        def add_group(number: Dim, totals: list[Num]) -> list[Num]:
            if each_step is not None:
                each_step(number * group)
            line = frame.at(right, number * group * product.width).pointer
            self._prefetch_ahead(line)
            across = bytewise.load_right(product, line, lanes)
            results: list[Num] = []
            for row in range(height):
                place = frame.at(*self._left(first, row, 0, (begin + number) * group))
                down = bytewise.load_left(product, place.pointer, lanes)
                for values in across:
                    total = totals[len(results)]
                    results.append(bytewise.multiply_add(frame.target, down, values, total))
            return results

        if product.streams > 1:
            return self._in_streams(zeros, add_group)
        # LLVM 22 reassociates the integer sums of an unrolled loop, and then spills them.
        return frame.fold(end - begin, zeros, add_group)
