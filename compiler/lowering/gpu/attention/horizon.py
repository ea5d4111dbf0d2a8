"""Which keys causal attention may skip.

A hidden key has a weight of zero, but zero times an infinity or a NaN among its values is NaN. So a
first launch finds the last such key of each head, and nothing up to there is skipped.
"""

import math

from tensorc.dialects import dims
from tensorc.dialects.dims import Dim
from tensorc.dialects.num import Num
from tensorc.dialects.types import I64
from tensorc.lowering.emitting import word
from tensorc.lowering.gpu.attention.form import Attention
from tensorc.lowering.gpu.frame import GpuFrame
from tensorc.lowering.gpu.kernel import dividing
from tensorc.lowering.gpu.launch import GpuReader, Launcher
from tensorc.lowering.kernels.frame import fold_lanes

FEW_KEYS = 256
"""Skipping among so few would not pay for the launch."""
PIECES = 32
"""Of each head, a warp for each."""
THREADS = 128
LOADS_IN_FLIGHT = 8


class Horizon:
    def __init__(self, launcher: Launcher, attention: Attention) -> None:
        self._launcher, self._attention = launcher, attention
        self._skips = attention.keys - FEW_KEYS if attention.is_causal else 0
        if not dims.is_nonnegative(-self._skips):
            self._key = launcher.workspace(attention.heads * PIECES, I64)

    def survey(self) -> None:
        attention, target = self._attention, self._launcher.kernel.target
        width, warp = attention.width, target.warp_size
        most = target.vector_bytes // attention.dtype.itemsize
        lanes = dividing(most, width) if isinstance(width, int) else 1
        per_key = width // lanes
        vectors = attention.keys * per_key

        def body(reader: GpuReader, block: Dim, thread: Dim) -> None:
            frame = reader.frame
            head = frame.name(block // (PIECES * warp // THREADS), attention.heads)
            member = frame.name(
                block % (PIECES * warp // THREADS) * THREADS + thread, PIECES * warp
            )

            def visit(trip: Dim, carried: list[Num]) -> list[Num]:
                number = frame.name(trip * PIECES * warp + member, vectors)
                key = frame.name(number // per_key, attention.keys)
                first = frame.name(number % per_key, per_key) * lanes
                with frame.vector(lanes) as lane:
                    values = reader.read(attention.v, attention.at_key(head, key, first + lane))
                is_finite = fold_lanes(abs(values) < math.inf, Num.__and__)
                return [is_finite.select(carried[0], frame.index(key + 1))]

            trips = dims.ceil_divide(vectors + PIECES * warp - member, PIECES * warp) - 1
            [end] = frame.fold(trips, [word(0)], visit, unroll=LOADS_IN_FLIGHT)
            end, place = _highest(frame, end, warp), head * PIECES + member // warp
            frame.when_positive(
                1 - thread % warp, lambda: frame.store(reader.memory[self._key], place, end)
            )

        blocks = attention.heads * (PIECES * warp // THREADS)
        self._launcher.run(blocks, THREADS, body, self._skips)

    def end(self, reader: GpuReader, head: Dim, last_row: Dim, thread: Dim) -> Dim:
        """How many keys the rows up to `last_row` need. The whole warp must reach it."""
        frame, attention = reader.frame, self._attention
        if dims.is_nonnegative(-self._skips):
            return attention.keys

        def needed() -> list[Num]:
            found = frame.load(reader.memory[self._key], head * PIECES + thread % PIECES)
            visible = dims.minimum(attention.query_of(last_row) + 1, attention.keys)
            return [_highest(frame, found, PIECES).apply("arith.maxsi", frame.index(visible))]

        [end] = frame.when_positive(self._skips, needed, [frame.index(attention.keys)])
        return frame.name(end, attention.keys + 1)


def _highest(frame: GpuFrame, value: Num, lanes: int) -> Num:
    while lanes > 1:
        lanes //= 2
        value = value.apply("arith.maxsi", frame.shuffle(value, lanes))
    return value
