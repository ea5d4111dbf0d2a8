"""Attention with an online softmax, a lane for each query.

A task takes some queries of one head, turned so that they lie across the lanes. Keys and values
then keep their layout, a block of them at a time, and the softmax needs no step across lanes.
"""

import functools
from collections.abc import Callable

from mlir import ir

from tensorc.dialects import dims, num
from tensorc.dialects.dims import Dim
from tensorc.dialects.num import Num
from tensorc.lowering import elements
from tensorc.lowering.cpu.launch import CpuReader, Launcher
from tensorc.lowering.cpu.products import even_block
from tensorc.lowering.kernels.attention import AttentionForm, higher, is_attention
from tensorc.lowering.kernels.frame import Memory
from tensorc.lowering.kernels.kernel import estimate

MOST_KEYS = 96
MOST_ROWS, FEWER_ROWS = 192, 64
"""Each task copies all of its head's keys and values, so the first is better if tasks are many."""
WANTED_TASKS = 16
MOST_TILE_ROWS = 8
MAX_SIDE = 8
UNROLL = 4


def generate(launcher: Launcher) -> bool:
    kernel = launcher.kernel
    if not is_attention(kernel):
        return False
    form = AttentionForm(kernel, joins_heads=False)
    is_plenty = estimate(form.heads * dims.ceil_divide(form.rows, MOST_ROWS)) >= WANTED_TASKS
    most_rows = MOST_ROWS if is_plenty else FEWER_ROWS
    height = even_block(form.rows, most_rows, kernel.target.panel_width(form.wide))
    grid = (form.heads, dims.ceil_divide(form.rows, height))

    def task(reader: CpuReader, number: Dim) -> None:
        head, block = map(reader.frame.name, dims.delinearize(number, grid), grid)
        _Task(reader, form, head, block * height, height).run()

    work = estimate(form.heads * form.rows * form.keys * (form.depth + form.width + 32)) // 2
    launcher.run(dims.product(grid), task, work)
    return True


class _Task:
    """In scratch, a vector of queries has a line for each feature, key or column of the result."""

    def __init__(
        self, reader: CpuReader, form: AttentionForm, head: Dim, top: Dim, height: int
    ) -> None:
        frame, target, wide = reader.frame, reader.kernel.target, form.wide
        self._reader, self._frame, self._form = reader, frame, form
        self._head, self._top = head, top
        self._element, self._lanes = elements.register_type(wide), target.lanes(wide)
        self._side = min(self._lanes, MAX_SIDE)
        self._tile_rows = min(target.register_tile[0], MOST_TILE_ROWS)
        self._tile_vectors = target.register_tile[1]
        self._block_keys = even_block(form.keys, MOST_KEYS, self._tile_rows)
        self._rows = frame.name(dims.minimum(form.rows - top, height), height + 1)
        self._vectors = dims.ceil_divide(self._rows, self._lanes)
        # Tiles past the last key, column or query compute on what is there, and nothing reads it.
        self._width = dims.ceil_divide(form.width, self._tile_rows) * self._tile_rows
        self._queries = frame.scratch(height * form.depth, wide)
        self._sums = frame.scratch(height * (self._width + 2), wide)
        self._scores = frame.scratch(self._tile_vectors * self._block_keys * self._lanes, wide)
        self._factors = frame.scratch(self._tile_vectors * self._lanes, wide)
        self._keys = frame.scratch(self._block_keys * form.depth, wide)
        self._values = frame.scratch(self._block_keys * self._width, wide)

    def run(self) -> None:
        frame = self._frame
        frame.loop(self._vectors, self._start)
        frame.loop(dims.ceil_divide(self._form.keys, self._block_keys), self._add_keys)
        frame.loop(self._vectors, self._finish)

    def _constant(self, number: float) -> Num:
        return num.constant(number, self._element, self._lanes)

    def _load(self, memory: Memory, line: Dim) -> Num:
        return self._frame.at(memory, line * self._lanes).pointer.load(self._element, self._lanes)

    def _store(self, memory: Memory, line: Dim, value: Num) -> None:
        self._frame.at(memory, line * self._lanes).pointer.store(value)

    def _sum_line(self, vector: Dim, column: Dim) -> Dim:
        """After a vector's sums come its peak and its total."""
        return vector * (self._width + 2) + column

    def _across_queries(self, vector: Dim, count: Dim, body: Callable[[Dim, Dim], None]) -> None:
        """`body` for a vector's rows and each position below `count`, along which memory runs."""
        frame, lanes = self._frame, self._lanes
        first = frame.name(self._top + vector * lanes, self._form.rows)
        side = self._side

        def whole() -> None:
            with frame.vector(lanes) as lane:
                each = functools.partial(
                    body, frame.name(first, self._form.rows - lanes + 1) + lane
                )
                frame.loop(
                    count // side, lambda n: frame.rows_together(n * side, side, count, each)
                )
                frame.loop(count, each, (count - count % side, count))

        def partial() -> None:
            # Masked even if the count is static, since lines are whole vectors.
            active = frame.name(frame.index(self._form.rows - first), lanes)
            with frame.vector(lanes, active) as lane:
                frame.loop(count, functools.partial(body, first + lane))

        is_whole = frame.name(dims.clamp(self._form.rows - first - lanes + 1, 0, 1), 2)
        is_even = self._form.rows % lanes == 0
        frame.when_positive(1 if is_even else is_whole, whole)
        frame.when_positive(0 if is_even else 1 - is_whole, partial)

    def _start(self, vector: Dim) -> None:
        frame, form, zeros = self._frame, self._form, self._constant(0)

        def copy(row: Dim, feature: Dim) -> None:
            query = self._reader.read(form.q, form.at_row(self._head, row, feature))
            self._store(self._queries, vector * form.depth + feature, frame.filled(query, zeros))

        self._across_queries(vector, form.depth, copy)
        frame.loop(
            self._width + 2, lambda n: self._store(self._sums, self._sum_line(vector, n), zeros)
        )
        lowest = self._constant(form.lowest_peak)
        self._store(self._sums, self._sum_line(vector, self._width), lowest)

    def _add_keys(self, block: Dim) -> None:
        frame, form, most = self._frame, self._form, self._tile_vectors
        first = frame.name(block * self._block_keys, form.keys)
        count = frame.name(dims.minimum(form.keys - first, self._block_keys), self._block_keys + 1)

        def copy_row(source: ir.Value, copy: Memory, stride: Dim, key: Dim) -> None:
            def move(column: Dim) -> None:
                index = form.at_key(self._head, first + key, column)
                frame.store(copy, key * stride + column, self._reader.read(source, index))

            frame.sweep(self._reader.kernel.shape(source)[-1], 2 * self._lanes, move)

        def copy_key(key: Dim) -> None:
            copy_row(form.k, self._keys, form.depth, key)
            copy_row(form.v, self._values, self._width, key)

        def add_to_panel(panel: Dim) -> None:
            start = panel * most
            present = frame.name(dims.minimum(self._vectors - start, most), most + 1)
            self._for_tile(present, lambda n: self._score(start, n, count))
            frame.loop(present, lambda n: self._weigh(start, n, first, count))
            self._for_tile(present, lambda n: self._mix(start, n, count))

        frame.loop(count, copy_key)
        frame.loop(dims.ceil_divide(self._vectors, most), add_to_panel)

    def _for_tile(self, present: Dim, body: Callable[[int], None]) -> None:
        """`body` with a tile's vectors: all, or half if those hold the last queries."""
        most, half = self._tile_vectors, self._tile_vectors // 2
        spare = dims.ceil_divide(self._form.rows, self._lanes) % most
        if isinstance(spare, int) and not 0 < spare <= half:
            body(most)
            return
        if not dims.is_nonnegative(half * self._lanes - self._form.rows):
            self._frame.when_positive(present - half, lambda: body(most))
        self._frame.when_positive(half + 1 - present, lambda: body(half))

    def _multiply(
        self,
        height: int,
        vectors: int,
        depth: Dim,
        number: Callable[[int, Dim], Num],
        line: Callable[[int, Dim], Num],
    ) -> list[tuple[int, int, Num]]:
        """A tile's sums of numbers times lines, each with its row and vector."""
        places = [(row, vector) for row in range(height) for vector in range(vectors)]

        def add(step: Dim, totals: list[Num]) -> list[Num]:
            across = [line(vector, step) for vector in range(vectors)]
            down = functools.cache(lambda row: number(row, step).spread(self._lanes))
            pairs = zip(places, totals, strict=True)
            return [down(row).multiply_add(across[n], total) for (row, n), total in pairs]

        totals = self._frame.fold(depth, [self._constant(0)] * len(places), add, unroll=UNROLL)
        return [(*place, total) for place, total in zip(places, totals, strict=True)]

    def _score(self, start: Dim, vectors: int, count: Dim) -> None:
        frame, depth, height = self._frame, self._form.depth, self._tile_rows

        def run_tile(tile: Dim) -> None:
            keys = frame.at(self._keys, tile * height * depth)
            for row, vector, total in self._multiply(
                height,
                vectors,
                depth,
                lambda row, step: frame.load(keys, row * depth + step),
                lambda vector, step: self._load(self._queries, (start + vector) * depth + step),
            ):
                self._store(self._scores, vector * self._block_keys + tile * height + row, total)

        frame.loop(dims.ceil_divide(count, height), run_tile)

    def _weigh(self, start: Dim, offset: Dim, first: Dim, count: Dim) -> None:
        """Turn a vector's products into weights, and note by what its earlier sums shrink."""
        frame, form, lines = self._frame, self._form, offset * self._block_keys
        peak_line = self._sum_line(start + offset, self._width)

        def score(row: Dim, key: Dim) -> None:
            product = self._load(self._scores, lines + key)
            masked = form.causal_score(self._reader, self._head, row, first + key, product)
            self._store(self._scores, lines + key, frame.filled(masked, self._constant(0)))
            self._store(self._sums, peak_line, higher(self._load(self._sums, peak_line), masked))

        def add_weight(key: Dim, totals: list[Num]) -> list[Num]:
            weights = (self._load(self._scores, lines + key) - peak).apply("math.exp")
            self._store(self._scores, lines + key, weights)
            return [totals[0] + weights]

        before = self._load(self._sums, peak_line)
        self._across_queries(start + offset, count, score)
        peak = self._load(self._sums, peak_line)
        factor = (before - peak).apply("math.exp")
        [total] = frame.fold(count, [self._constant(0)], add_weight, unroll=UNROLL)
        total = self._load(self._sums, peak_line + 1).multiply_add(factor, total)
        self._store(self._sums, peak_line + 1, total)
        self._store(self._factors, offset, factor)

    def _mix(self, start: Dim, vectors: int, count: Dim) -> None:
        frame, width, full = self._frame, self._form.width, self._tile_rows

        def run_tile(first: Dim, height: int) -> None:
            values = frame.at(self._values, first)
            for row, vector, total in self._multiply(
                height,
                vectors,
                count,
                lambda row, key: frame.load(values, key * self._width + row),
                lambda vector, key: self._load(self._scores, vector * self._block_keys + key),
            ):
                line, factor = (
                    self._sum_line(start + vector, first + row),
                    self._load(self._factors, vector),
                )
                self._store(
                    self._sums, line, self._load(self._sums, line).multiply_add(factor, total)
                )

        spare = width % full if isinstance(width, int) else 0
        frame.loop(dims.ceil_divide(width - spare, full), lambda n: run_tile(n * full, full))
        if spare:
            run_tile(width - spare, spare)

    def _finish(self, vector: Dim) -> None:
        frame, form, lanes, side = self._frame, self._form, self._lanes, self._side
        total_line = self._sum_line(vector, self._width + 1)
        self._store(self._sums, total_line, form.share(self._load(self._sums, total_line)))
        count = frame.name(dims.minimum(self._rows - vector * lanes, lanes), lanes + 1)
        first = self._top + vector * lanes

        def write(row: Dim, column: Dim) -> None:
            sums = frame.load(self._sums, self._sum_line(vector, column) * lanes + row)
            mean = sums * frame.load(self._sums, total_line * lanes + row)
            form.write(self._reader, self._head, first + row, column, mean)

        def write_rows(number: Dim) -> None:
            def write_square(column: Dim) -> None:
                frame.rows_together(number * side, side, lanes, lambda row: write(row, column))

            frame.sweep(form.width, lanes, write_square)

        def write_row(row: Dim) -> None:
            frame.sweep(form.width, lanes, functools.partial(write, row))

        frame.loop(count // side, write_rows)
        if form.rows % side != 0:
            frame.loop(lanes, write_row, (count - count % side, count))
