"""Attention with a few queries for each head, as when a language model decodes.

Its time is that of reading the keys and values, so each is read once, in place, for all the queries
that share it. A task takes a piece of one head's keys, and a second launch joins the pieces.
"""

import numpy as np
from mlir import ir

from tensorc.dialects import dims, num
from tensorc.dialects.dims import Dim
from tensorc.dialects.num import Num
from tensorc.lowering import elements
from tensorc.lowering.cpu.launch import SHARED, CpuReader, Launcher
from tensorc.lowering.cpu.products import CACHE_LINE
from tensorc.lowering.kernels.attention import AttentionForm, higher, is_attention
from tensorc.lowering.kernels.kernel import estimate
from tensorc.lowering.kernels.lanes import fold_lanes, summed

MOST_ROWS = 8
MOST_DEPTH = 512
PIECE = 128


def generate(launcher: Launcher) -> bool:
    kernel = launcher.kernel
    if not is_attention(kernel):
        return False
    form = AttentionForm(kernel)
    if not dims.is_nonnegative(MOST_ROWS - form.rows):
        form = AttentionForm(kernel, joins_heads=False)
    lanes = kernel.target.lanes(form.wide)
    widths = range(lanes, MOST_DEPTH + 1, lanes)
    sizes = ((form.rows, range(1, MOST_ROWS + 1)), (form.depth, widths), (form.width, widths))
    if not all(isinstance(size, int) and size in allowed for size, allowed in sizes):
        return False
    pieces = dims.ceil_divide(form.keys, PIECE)
    launcher.share(form.heads * pieces * form.rows * (form.width + lanes), form.wide)
    work = estimate(form.heads * form.keys * (form.depth + form.width) * (form.rows + 4))
    launcher.run(form.heads * pieces, lambda r, n: _Task(r, form, pieces).attend(n), work)
    joining = estimate(form.heads * form.rows * pieces * form.width)
    launcher.run(form.heads, lambda r, n: _Task(r, form, pieces).join(n), joining)
    return True


class _Task:
    def __init__(self, reader: CpuReader, form: AttentionForm, pieces: Dim) -> None:
        self._reader, self._frame, self._form, self._pieces = reader, reader.frame, form, pieces
        self._rows, self._depth, self._width = map(estimate, (form.rows, form.depth, form.width))
        self._lanes = reader.kernel.target.lanes(form.wide)
        self._element = elements.register_type(form.wide)

    def _constant(self, number: float, lanes: int | None = None) -> Num:
        return num.constant(number, self._element, lanes)

    def _partial(self, head: Dim, piece: Dim, row: Dim, column: Dim) -> Dim:
        """The address of a piece's sums, after which come its peak and its total."""
        line = (head * self._pieces + piece) * self._rows + row
        return line * (self._width + self._lanes) + column

    def attend(self, number: Dim) -> None:
        frame, form = self._frame, self._form
        head = frame.name(number // self._pieces, form.heads)
        piece = frame.name(number % self._pieces, self._pieces)
        self._first = frame.name(piece * PIECE, form.keys)
        self._count = frame.name(dims.minimum(form.keys - self._first, PIECE), PIECE + 1)
        self._scores = frame.scratch(self._rows * PIECE, form.wide)
        self._score(head)
        frame.loop(self._rows, lambda row: self._weigh(head, piece, row))
        rows, vectors = self._reader.kernel.target.register_tile
        step = max(rows * vectors // self._rows, 1) * self._lanes
        for start in range(0, self._width, step):
            self._mix(head, piece, range(start, min(start + step, self._width), self._lanes))

    def _key(self, position: Dim) -> Dim:
        return self._first + position

    def _prefetch(self, operand: ir.Value, size: int, head: Dim, key: Dim) -> None:
        """Keys are fetched while values are mixed, and values while keys are scored."""
        reader, kernel = self._reader, self._reader.kernel
        for start in range(0, size, CACHE_LINE // kernel.shapes.dtype(operand).itemsize):
            if found := kernel.locate(operand, self._form.at_key(head, key, start)):
                self._frame.at(reader.memory[found[0]], found[1]).pointer.prefetch()

    def _score(self, head: Dim) -> None:
        reader, frame, form, lanes = self._reader, self._frame, self._form, self._lanes
        queries = frame.scratch(self._rows * self._depth, form.wide)
        terms = frame.scratch(self._rows * lanes * lanes, form.wide)

        def copy_query(row: Dim) -> None:
            def copy(column: Dim) -> None:
                query = reader.read(form.q, form.at_row(head, row, column))
                frame.store(queries, row * self._depth + column, query)

            frame.sweep(self._depth, lanes, copy)

        def multiply(first: Dim, offset: Dim) -> None:
            self._prefetch(form.v, self._width, head, first + offset)
            totals = [self._constant(0, lanes)] * self._rows
            for start in range(0, self._depth, lanes):
                with frame.vector(lanes) as lane:
                    key = reader.read(form.k, form.at_key(head, first + offset, start + lane))
                    for row, total in enumerate(totals):
                        query = frame.load(queries, row * self._depth + start + lane)
                        totals[row] = query.multiply_add(key, total)
            for row, total in enumerate(totals):
                frame.at(terms, (row * lanes + offset) * lanes).pointer.store(total)

        def score_keys(block: Dim) -> None:
            first = self._key(block * lanes)
            present = frame.name(dims.minimum(self._count - block * lanes, lanes), lanes + 1)
            frame.loop(lanes, lambda n: multiply(first, n), (0, present))

            def add_up(row: Dim) -> None:
                places = (frame.at(terms, (row * lanes + n) * lanes) for n in range(lanes))
                products = summed([x.pointer.load(self._element, lanes) for x in places])
                frame.at(self._scores, row * PIECE + block * lanes).pointer.store(products)

            frame.loop(self._rows, add_up)

        frame.loop(self._rows, copy_query)
        frame.loop(dims.ceil_divide(self._count, lanes), score_keys)

    def _weigh(self, head: Dim, piece: Dim, row: Dim) -> None:
        """Turn a row's products into weights."""
        frame, form, lanes = self._frame, self._form, self._lanes
        blocks = dims.ceil_divide(self._count, lanes)

        def raise_peak(block: Dim, peaks: list[Num]) -> list[Num]:
            present = frame.name(dims.minimum(self._count - block * lanes, lanes), lanes + 1)
            hidden = self._constant(-np.inf, lanes)
            with frame.vector(lanes, present) as lane:
                key, address = self._key(block * lanes + lane), row * PIECE + block * lanes
                product = frame.load(self._scores, address + lane)
                score = frame.filled(
                    form.causal_score(self._reader, head, row, key, product), hidden
                )
            frame.at(self._scores, address).pointer.store(score)
            return [higher(peaks[0], score)]

        def add_weights(block: Dim, totals: list[Num]) -> list[Num]:
            place = frame.at(self._scores, row * PIECE + block * lanes).pointer
            weights = (place.load(self._element, lanes) - peak).apply("math.exp")
            place.store(weights)
            return [totals[0] + weights]

        peak = fold_lanes(
            frame.fold(blocks, [self._constant(form.lowest_peak, lanes)], raise_peak)[0], higher
        )
        total = fold_lanes(
            frame.fold(blocks, [self._constant(0, lanes)], add_weights)[0], Num.__add__
        )
        for column, value in enumerate((peak, total), self._width):
            frame.store(self._reader.memory[SHARED], self._partial(head, piece, row, column), value)

    def _mix(self, head: Dim, piece: Dim, starts: range) -> None:
        reader, frame, form = self._reader, self._frame, self._form
        places = [(row, start) for start in starts for row in range(self._rows)]

        def add_value(position: Dim, totals: list[Num]) -> list[Num]:
            if starts[0] == 0:
                self._prefetch(form.k, self._depth, head, self._key(position) + PIECE)
            with frame.vector(self._lanes) as lane:
                return [
                    frame.load(self._scores, row * PIECE + position).multiply_add(
                        reader.read(form.v, form.at_key(head, self._key(position), start + lane)),
                        total,
                    )
                    for (row, start), total in zip(places, totals, strict=True)
                ]

        totals = frame.fold(self._count, [self._constant(0, self._lanes)] * len(places), add_value)
        for (row, start), total in zip(places, totals, strict=True):
            address = self._partial(head, piece, row, start)
            frame.at(reader.memory[SHARED], address).pointer.store(total)

    def join(self, head: Dim) -> None:
        frame, form, partials = self._frame, self._form, self._reader.memory[SHARED]

        def join_row(row: Dim) -> None:
            def load(piece: Dim, column: Dim) -> Num:
                return frame.load(partials, self._partial(head, piece, row, column))

            def add_total(piece: Dim, totals: list[Num]) -> list[Num]:
                factor = (load(piece, self._width) - peak).apply("math.exp")
                frame.store(partials, self._partial(head, piece, row, self._width), factor)
                return [factor.multiply_add(load(piece, self._width + 1), totals[0])]

            def write(column: Dim) -> None:
                def add(piece: Dim, sums: list[Num]) -> list[Num]:
                    return [load(piece, self._width).multiply_add(load(piece, column), sums[0])]

                [sums] = frame.fold(self._pieces, [self._constant(0, self._lanes)], add)
                form.write(self._reader, head, row, column, sums * share)

            [peak] = frame.fold(
                self._pieces,
                [self._constant(form.lowest_peak)],
                lambda n, xs: [higher(xs[0], load(n, self._width))],
            )
            [total] = frame.fold(self._pieces, [self._constant(0)], add_total)
            share = form.share(total)
            frame.sweep(self._width, self._lanes, write)

        frame.loop(self._rows, join_row)
