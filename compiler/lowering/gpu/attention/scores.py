"""From a tile's products of queries and keys to its scores: scaled, masked and causal."""

import math
from collections.abc import Callable

from tensorc.dialects import dims
from tensorc.dialects.dims import Dim
from tensorc.dialects.num import Num
from tensorc.lowering.gpu.attention.form import Attention
from tensorc.lowering.gpu.attention.schedule import Schedule
from tensorc.lowering.gpu.attention.warps import Rows, Warp, flatten, regroup
from tensorc.lowering.gpu.launch import GpuReader


class Scores:
    def __init__(
        self,
        reader: GpuReader,
        attention: Attention,
        schedule: Schedule,
        warp: Warp,
        is_scaled_later: bool,
    ) -> None:
        self._reader, self._frame, self._attention = reader, reader.frame, attention
        self._schedule, self._warp, self._place = schedule, warp, warp.place
        self._is_scaled_later = is_scaled_later

    def of(self, products: Rows, number: Dim) -> Rows:
        """Only the tiles on the diagonal or at the end of the keys pay for hiding some."""
        frame, attention, count = self._frame, self._attention, self._schedule.keys
        first, flat = number * count, flatten(products)
        overhang = 0 if attention.keys % count == 0 else first + count - attention.keys

        def instead(margin: Dim, change: Callable[[Rows, Dim], Rows]) -> list[Num]:
            rows = regroup(flat, len(products))
            return frame.when_positive(margin, lambda: flatten(change(rows, first)), flat)

        if attention.scale is None:
            flat = instead(1 - overhang, self._masked)
            flat = instead(overhang, self._masked_at_edge)
        elif not self._is_scaled_later:
            flat = [product * attention.scale for product in flat]
        flat = instead(overhang, self._before_the_end)
        if attention.is_causal:
            last = first + count - 1
            flat = instead(last * attention.group - self._place.row, self._up_to_the_query)
        return regroup(flat, len(products))

    def _real_rows(self) -> list[Dim]:
        """Those past the end repeat the last."""
        count = self._attention.rows
        rows = (self._place.row + self._place.top + row for row in self._warp.rows)
        return [self._frame.name(dims.minimum(row, count - 1), count) for row in rows]

    def _masked(self, products: Rows, first: Dim) -> Rows:
        def score(row: Dim, column: Dim, run: Num) -> Num:
            with self._frame.vector(run.lanes or 1) as lane:
                key = first + self._place.left + column + lane
                return self._attention.score(self._reader, self._place.head, row, key, run)

        return [
            self._warp.from_runs([score(row, *run) for run in self._warp.runs(vectors)])
            for row, vectors in zip(self._real_rows(), products, strict=True)
        ]

    def _masked_at_edge(self, products: Rows, first: Dim) -> Rows:
        frame, count = self._frame, self._attention.keys
        columns = [column for column, _ in self._warp.runs(products[0], 1)]
        keys = {
            n: frame.name(dims.minimum(first + self._place.left + n, count - 1), count)
            for n in columns
        }

        def score(row: Dim, column: Dim, product: Num) -> Num:
            return self._attention.score(self._reader, self._place.head, row, keys[column], product)

        return [
            self._warp.from_runs([score(row, *run) for run in self._warp.runs(vectors, 1)])
            for row, vectors in zip(self._real_rows(), products, strict=True)
        ]

    def _before_the_end(self, scores: Rows, first: Dim) -> Rows:
        room, most = self._attention.keys - first, self._schedule.keys
        return self._only(scores, lambda _, key: self._frame.is_below(key, room, most))

    def _up_to_the_query(self, scores: Rows, first: Dim) -> Rows:
        group, rows = self._attention.group, self._schedule.rows
        room, most = self._place.row + rows - first * group, self._schedule.keys * group + rows
        return self._only(
            scores, lambda row, key: self._frame.is_below(key * group + rows - 1 - row, room, most)
        )

    def _only(self, scores: Rows, is_visible: Callable[[Dim, Dim], Num]) -> Rows:
        """With -inf elsewhere. `is_visible` gets a row and a key within the block's tile."""
        return [
            self._warp.from_runs(
                [
                    is_visible(self._place.top + row, self._place.left + column).select(
                        score, -math.inf
                    )
                    for column, score in self._warp.runs(vectors, 1)
                ]
            )
            for row, vectors in zip(self._warp.rows, scores, strict=True)
        ]
