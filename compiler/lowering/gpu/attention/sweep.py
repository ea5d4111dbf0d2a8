"""A block's pass over its keys, a tile at a time, with scores and sums in registers.

The next values arrive while the scores are computed, and the next keys while the sums are. Each
further stage fetches both a tile earlier.
"""

import dataclasses
import functools
from collections.abc import Callable

from tensorc.dialects import dims
from tensorc.dialects.dims import Dim
from tensorc.dialects.num import Num
from tensorc.lowering import emitting
from tensorc.lowering.gpu import staging
from tensorc.lowering.gpu.attention.form import Attention
from tensorc.lowering.gpu.attention.schedule import Schedule
from tensorc.lowering.gpu.attention.scores import Scores
from tensorc.lowering.gpu.attention.softmax import Partial, Softmax, maximum
from tensorc.lowering.gpu.attention.warps import (
    Fragments,
    Loader,
    Place,
    Rows,
    Warp,
    flatten,
    regroup,
)
from tensorc.lowering.gpu.launch import GpuReader
from tensorc.lowering.gpu.staging import Copiers, Operand
from tensorc.lowering.gpu.tiles import Tile
from tensorc.lowering.kernels.frame import Span
from tensorc.lowering.kernels.lanes import fold_lanes


class Sweep:
    def __init__(
        self,
        reader: GpuReader,
        attention: Attention,
        softmax: Softmax,
        schedule: Schedule,
        place: Place,
    ) -> None:
        self._reader, self._frame, self._attention = reader, reader.frame, attention
        self._softmax, self._schedule, self._place = softmax, schedule, place
        frame, unit, head = reader.frame, schedule.unit, place.head
        self.warp = Warp(frame, unit, place, schedule.warp_rows)
        self._scores = Scores(reader, attention, schedule, self.warp, softmax.takes_products)
        self._copiers = Copiers(schedule.threads, place.thread)
        self._tiles = dims.ceil_divide(attention.keys, schedule.keys)
        self._is_resident = dims.is_nonnegative(schedule.depth - attention.depth)
        """Whether the queries are fetched just once."""
        is_one_trip = self._is_resident and self._tiles == 1
        self._values_ahead = 1 if is_one_trip else schedule.stages - 1
        """By how many tiles. A sweep of one then waits for memory only once."""

        rows, keys, depth, width = attention.rows, attention.keys, attention.depth, attention.width
        operand = functools.partial(Operand.of, reader)
        self._q = operand(attention.q, lambda i, e: attention.at_row(head, i, e), rows, depth)
        self._k = operand(attention.k, lambda j, e: attention.at_key(head, j, e), keys, depth)
        self._v = operand(attention.v, lambda c, j: attention.at_key(head, j, c), width, keys)
        if frame.target.is_nvidia and keys % schedule.keys == 0:
            # There `_fetch` leaves out the tiles past the end.
            self._k = dataclasses.replace(self._k, outer=None)
            self._v = dataclasses.replace(self._v, depth=None)
        tile, stages = functools.partial(unit.tile, frame), schedule.stages
        self._queries = tile(schedule.rows, schedule.depth, self._q.depth_last)
        self._keys = tile(schedule.keys, schedule.depth, self._k.depth_last, stages)
        self._values = tile(schedule.width, schedule.keys, self._v.depth_last, stages)
        self._weights = None if unit.chains else tile(schedule.rows, schedule.keys, True)

    def run(self, span: Span) -> list[Partial]:
        """Each of this lane's rows, over a span of tiles. The whole block must reach it."""
        frame, schedule = self._frame, self._schedule
        vectors = [len(self.warp.columns)] * (schedule.width // schedule.unit.columns)
        empty = _to_values([self._softmax.empty(vectors) for _ in self.warp.rows])

        def sweep() -> list[Num]:
            self._fill_stages(span)
            queries = self._query_loader()

            def step(number: Dim, carried: list[Num]) -> list[Num]:
                return _to_values(self._add_tile(number, span, queries, self._partials(carried)))

            final = frame.fold(self._tiles, empty, step, span)
            staging.wait(frame, 0)
            frame.barrier()
            return final

        return self._partials(frame.when_positive(span[1] - span[0], sweep, empty))

    def _partials(self, values: list[Num]) -> list[Partial]:
        return list(map(Partial.of, regroup(values, len(self.warp.rows))))

    def _add_tile(
        self, number: Dim, span: Span, queries: Loader, partials: list[Partial]
    ) -> list[Partial]:
        schedule, warp = self._schedule, self.warp
        self._await_oldest()
        land = self._fetch_values(number + self._values_ahead, span)
        scores = self._scores.of(warp.to_rows(self._products(number, span, queries)), number)
        partials, weights = self._weigh(partials, scores)
        left = self._weight_loader(weights)
        land()

        self._await_oldest()
        land = self._fetch_keys(number + schedule.stages, span)
        values = self._slot(self._values, number, span)

        def right(column: int, step: Dim) -> Num:
            unit = schedule.unit
            key = self._place.left + step * unit.depth
            return unit.load_right(values, warp.lane, column * unit.columns, key)

        sums = warp.to_fragments([partial.sums for partial in partials])
        rows = warp.to_rows(warp.multiply(sums, left, right, schedule.warp_keys))
        land()
        return [Partial(x.peak, x.total, row) for x, row in zip(partials, rows, strict=True)]

    # Staging

    def _fill_stages(self, span: Span) -> None:
        if not self._is_resident:
            return
        lands = [self._fetch(self._q, self._queries, self._place.row, 0)]
        for stage in range(self._schedule.stages):
            lands.append(self._fetch_keys(span[0] + stage, span))
            if stage < self._values_ahead:
                lands.append(self._fetch_values(span[0] + stage, span))
        for land in lands:
            land()

    def _await_oldest(self) -> None:
        staging.wait(self._frame, 2 * (self._schedule.stages - 1))
        self._frame.barrier()

    def _slot(self, tile: Tile, number: Dim, span: Span) -> Tile:
        stages = self._schedule.stages
        return tile.slot(self._frame.name(number - span[0], self._tiles + stages) % stages)

    def _fetch(
        self, operand: Operand, tile: Tile, outer: Dim, depth: Dim, is_wanted: Dim = 1
    ) -> Callable[[], None]:
        start = functools.partial(
            staging.fetch, self._reader, operand, tile, self._copiers, outer, depth
        )
        # A branch keeps ptxas from spreading the addresses among the products, and then spilling.
        if self._frame.target.is_nvidia or dims.is_nonnegative(-is_wanted):
            self._frame.when_positive(is_wanted, lambda: start()())
            return lambda: None
        return start(is_wanted)

    def _fetch_keys(self, number: Dim, span: Span) -> Callable[[], None]:
        tile, first = self._slot(self._keys, number, span), number * self._schedule.keys
        land = self._fetch(self._k, tile, first, 0, (span[1] - number) * self._is_resident)
        staging.commit(self._frame)
        return land

    def _fetch_values(self, number: Dim, span: Span) -> Callable[[], None]:
        tile, first = self._slot(self._values, number, span), number * self._schedule.keys
        is_wanted = span[1] - number if self._values_ahead else 1
        land = self._fetch(self._v, tile, self._place.column, first, is_wanted)
        staging.commit(self._frame)
        return land

    # Products

    def _left_loader(self, tile: Tile, first: Dim) -> Loader:
        unit, lane = self._schedule.unit, self.warp.lane
        return lambda row, step: unit.load_left(
            tile, lane, self._place.top + row * unit.rows, first + step * unit.depth
        )

    def _query_loader(self) -> Loader:
        schedule, unit = self._schedule, self._schedule.unit
        load = self._left_loader(self._queries, 0)
        if not (self._is_resident and schedule.holds_queries):
            return load
        self._await_oldest()
        held: dict[tuple[int, Dim], Num] = {
            (row, step): load(row, step)
            for row in range(schedule.warp_rows // unit.rows)
            for step in range(schedule.depth // unit.depth)
        }
        return lambda row, step: held[row, step]

    def _products(self, number: Dim, span: Span, queries: Loader) -> Fragments:
        frame, schedule, unit = self._frame, self._schedule, self._schedule.unit
        keys, down = self._slot(self._keys, number, span), schedule.warp_rows // unit.rows
        zeros = [[unit.zero()] * (schedule.warp_keys // unit.columns)] * down

        def right(column: int, step: Dim) -> Num:
            key = self._place.left + column * unit.columns
            return unit.load_right(keys, self.warp.lane, key, step * unit.depth)

        if self._is_resident:
            return self.warp.multiply(zeros, queries, right, schedule.depth)

        def add_part(part: Dim, flat: list[Num]) -> list[Num]:
            first = part * schedule.depth
            self._fetch(self._q, self._queries, self._place.row, first)()
            self._fetch(self._k, keys, number * schedule.keys, first)()
            staging.commit(frame)
            self._await_oldest()
            totals = self.warp.multiply(regroup(flat, down), queries, right, schedule.depth)
            frame.barrier()
            return flatten(totals)

        parts = dims.ceil_divide(self._attention.depth, schedule.depth)
        return regroup(frame.fold(parts, flatten(zeros), add_part), down)

    # Weights

    def _weigh(self, partials: list[Partial], scores: Rows) -> tuple[list[Partial], Rows]:
        """The rows with their new peaks and totals, and the weights still to be added."""
        softmax, count = self._softmax, len(partials)
        highest = [self.warp.across_lanes(_fold_row(row, maximum), maximum) for row in scores]
        offsets = [softmax.offset(partial.peak) for partial in partials]

        def rescale() -> list[Num]:
            raised = list(map(softmax.raised, partials, highest))
            lowered = [x - new.peak for new, row in zip(raised, scores, strict=True) for x in row]
            return [*(offset.like(0) for offset in offsets), *lowered, *_to_values(raised)]

        is_stale = functools.reduce(Num.__or__, map(softmax.is_stale, partials, highest))
        flat = flatten(scores)
        values = emitting.if_then(is_stale, [*offsets, *flat, *_to_values(partials)], rescale)
        offsets, scores = values[:count], regroup(values[count : count + len(flat)], count)
        partials = self._partials(values[count + len(flat) :])
        weights = [
            [softmax.weight(vector, offset) for vector in row]
            for row, offset in zip(scores, offsets, strict=True)
        ]
        return [
            dataclasses.replace(partial, total=partial.total + _fold_row(row, Num.__add__))
            for partial, row in zip(partials, weights, strict=True)
        ], weights

    def _weight_loader(self, weights: Rows) -> Loader:
        """It may be used after the next barrier."""
        warp, unit = self.warp, self._schedule.unit
        if self._weights is None:
            lefts: dict[tuple[int, Dim], Num] = {
                (row, step): unit.as_left(self._frame, warp.lane, fragment)
                for row, across in enumerate(warp.to_fragments(weights))
                for step, fragment in enumerate(across)
            }
            return lambda row, step: lefts[row, step]
        for row, vectors in zip(warp.rows, weights, strict=True):
            for column, run in warp.runs(vectors):
                self._weights.store(self._place.top + row, self._place.left + column, run)
        return self._left_loader(self._weights, self._place.left)


def _to_values(partials: list[Partial]) -> list[Num]:
    return flatten([partial.values for partial in partials])


def _fold_row(row: list[Num], combine: Callable[[Num, Num], Num]) -> Num:
    return fold_lanes(functools.reduce(combine, row), combine)
