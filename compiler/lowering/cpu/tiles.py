"""Emits one block of a `Product`, in register tiles.

The right side is read a panel at a time: `width` columns, contiguous over a block of the depth,
while the tiles of all rows pass over it. Packed weights already lie so; anything else is copied to
scratch. The left side is read where it is, unless it must be computed or converted.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass

from tensorc.dialects import dims, num
from tensorc.dialects.dims import Dim
from tensorc.dialects.num import Num
from tensorc.lowering import elements
from tensorc.lowering.cpu.frame import Memory, Span
from tensorc.lowering.cpu.launch import share_of
from tensorc.lowering.cpu.products import Product, Side
from tensorc.lowering.cpu.reader import Reader

CACHE_LINE = 64


@dataclass(frozen=True)
class Block:
    """Some rows and panels of one matrix of the batch."""

    batch: Dim
    rows: Span
    panels: Span
    height: int
    """The most rows that it can have."""


@dataclass(frozen=True)
class Matrix:
    """A block's rows in scratch, `stride` apart."""

    memory: Memory
    stride: Dim


def multiply(
    reader: Reader, product: Product, block: Block, sums: Matrix, left: Matrix | None = None
) -> None:
    """Fill `sums` with a block of the product. `left`, if given, holds the left side's rows."""
    frame = reader.frame
    depth = product.block_runs * product.block_steps
    left_copy = right_copy = None
    if left is None and not product.reads_left_in_place:
        left_copy = Matrix(frame.scratch(block.height * depth, product.dtype), depth)
    if not product.is_prepacked:
        right_copy = frame.scratch(depth * product.width, product.dtype)

    def over_depth_block(number: Dim) -> None:
        tiles = _Tiles(reader, product, block, number, sums)
        if left is not None:
            tiles.read_left_from(left, lambda run, step: run * product.run_length + step)
        elif left_copy is not None:
            tiles.copy_left(left_copy)
        frame.loop(product.panels, lambda panel: tiles.run_panel(panel, right_copy), block.panels)

    frame.loop(product.blocks, over_depth_block)


class _Tiles:
    """The tiles of one block of the depth."""

    def __init__(
        self, reader: Reader, product: Product, block: Block, number: Dim, sums: Matrix
    ) -> None:
        self._reader, self._frame, self._product = reader, reader.frame, product
        self._block, self._number, self._sums = block, number, sums
        self._runs, self._steps = product.block(number)
        self._left: Callable[[Dim, Dim, Dim], tuple[Memory, Dim]] = self._left_in_place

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
        self, initial: list[Num], step: Callable[[Dim, Dim, list[Num]], list[Num]]
    ) -> list[Num]:
        product, frame = self._product, self._frame

        def over_run(run: Dim, carried: list[Num]) -> list[Num]:
            return frame.fold(
                product.run_length, carried, functools.partial(step, run), self._steps
            )

        return frame.fold(product.runs, initial, over_run, self._runs)

    # The left side

    def _left_in_place(self, row: Dim, run: Dim, step: Dim) -> tuple[Memory, Dim]:
        return self._stored(self._product.left, self._loops(row, 0, run, step))

    def read_left_from(self, matrix: Matrix, column: Callable[[Dim, Dim], Dim]) -> None:
        def place(row: Dim, run: Dim, step: Dim) -> tuple[Memory, Dim]:
            return matrix.memory, (row - self._block.rows[0]) * matrix.stride + column(run, step)

        self._left = place

    def copy_left(self, copy: Matrix) -> None:
        product, frame = self._product, self._frame
        first, end = self._steps
        self.read_left_from(copy, self._offset)

        def copy_run(row: Dim, run: Dim) -> None:
            def copy_steps(position: Dim) -> None:
                values = self._factor(product.left, self._loops(row, 0, run, first + position))
                frame.store(*self._left(row, run, first + position), values)

            frame.sweep(end - first, product.width, copy_steps)

        def copy_row(row: Dim) -> None:
            frame.loop(product.runs, functools.partial(copy_run, row), self._runs)

        frame.loop(product.rows, copy_row, self._block.rows)

    # The right side

    def _copy_panel(self, panel: Dim, copy: Memory) -> None:
        product, frame = self._product, self._frame

        def copy_line(column: Dim, run: Dim, step: Dim, _: list[Num]) -> list[Num]:
            values = self._factor(product.right, self._loops(0, column, run, step))
            values = frame.filled(values, product.fold.identity(product.width))
            frame.at(copy, self._offset(run, step) * product.width).pointer.store(values)
            return []

        def copy_columns(column: Dim) -> None:
            self._over_depth([], functools.partial(copy_line, column))

        frame.sweep(product.columns, product.width, copy_columns, (panel, panel + 1))

    def _packed_panel(self, panel: Dim, number: Dim) -> Memory:
        product = self._product
        runs, steps = product.block(number)
        memory, address = self._stored(product.right, self._loops(0, panel * product.width))
        depth = runs[0] * product.run_length + steps[0]
        return self._frame.at(memory, address + depth * product.width)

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
            self._copy_panel(panel, copy)
        right = copy or self._packed_panel(panel, self._number)
        upcoming = None if copy else self._upcoming_panel(panel)
        sums = frame.at(self._sums.memory, (panel - self._block.panels[0]) * product.width)
        first, end = self._block.rows
        tiles = frame.name((end - first) // product.tile_rows, product.rows + 1)

        def full_tile(tile: Dim) -> None:
            if upcoming is not None:
                self._prefetch_share(upcoming, tile, tiles)
            self._tile(first + tile * product.tile_rows, product.tile_rows, right, sums)

        frame.loop(tiles, full_tile)
        row, spare = first + tiles * product.tile_rows, (end - first) % product.tile_rows
        for height in self._last_heights():
            present = frame.name(dims.minimum(spare // height, 1), 2)
            frame.when_positive(present, functools.partial(self._tile, row, height, right, sums))
            row, spare = row + present * height, spare - present * height

    def _last_heights(self) -> list[int]:
        """Tiles for the rows that full ones leave: the exact one, or powers of two."""
        spare = self._product.rows % self._product.tile_rows
        if isinstance(spare, int):
            return [spare] if spare else []
        return [1 << bit for bit in reversed(range((self._product.tile_rows - 1).bit_length()))]

    def _prefetch_share(self, upcoming: Memory, tile: Dim, tiles: Dim) -> None:
        """Weights come from main memory, so each tile asks for its share of the next panel."""
        product, frame = self._product, self._frame
        per_line = CACHE_LINE // product.dtype.itemsize
        lines = product.block_runs * product.block_steps * product.width // per_line
        share = share_of(tile, frame.name(dims.ceil_divide(lines, dims.maximum(tiles, 1))), lines)
        frame.loop(lines, lambda n: frame.at(upcoming, n * per_line).pointer.prefetch(), share)

    def _tile(self, first: Dim, height: int, right: Memory, sums: Memory) -> None:
        product, frame = self._product, self._frame
        element, lanes = elements.register_type(product.dtype), frame.target.lanes(product.dtype)
        first = frame.name(first, product.rows - height + 1)
        columns = range(0, product.width, lanes)

        def add_outer_product(run: Dim, step: Dim, totals: list[Num]) -> list[Num]:
            line = frame.at(right, self._offset(run, step) * product.width).pointer
            across = [line.offset(column, element).load(element, lanes) for column in columns]
            results: list[Num] = []
            for row in range(height):
                down = frame.load(*self._left(first + row, run, step)).spread(lanes)
                for values in across:
                    results.append(down.multiply_add(values, totals[len(results)]))
            return results

        zeros = [num.constant(0, element, lanes)] * (height * len(columns))
        totals = self._over_depth(zeros, add_outer_product)
        corner = frame.at(sums, (first - self._block.rows[0]) * self._sums.stride)
        places = [
            frame.at(corner, row * self._sums.stride + column).pointer
            for row in range(height)
            for column in columns
        ]

        def add_earlier_blocks() -> list[Num]:
            return [x + at.load(element, lanes) for x, at in zip(totals, places, strict=True)]

        totals = frame.when_positive(self._number, add_earlier_blocks, totals)
        for total, place in zip(totals, places, strict=True):
            place.store(total)
