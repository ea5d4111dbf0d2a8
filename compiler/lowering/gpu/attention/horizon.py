"""Which keys causal attention may skip.

A hidden key has a weight of zero, but zero times an infinity or a NaN among its values is NaN. So a
first launch looks for those, and a head that has one skips nothing.
"""

import functools
import math

from tensorc.dialects import dims, num
from tensorc.dialects.dims import Dim
from tensorc.dialects.num import Num, integer
from tensorc.dialects.types import BOOL, I64
from tensorc.lowering.gpu.attention.form import Attention
from tensorc.lowering.gpu.launch import GpuReader, Launcher
from tensorc.lowering.kernels.frame import Memory
from tensorc.lowering.kernels.lanes import fold_lanes

FEW_KEYS = 256
"""Skipping among so few would not pay for the launch."""
WARPS = 64
"""For each head. Each leaves a flag."""
THREADS = 128
LOADS_IN_FLIGHT = 8


class Horizon:
    def __init__(self, launcher: Launcher, attention: Attention) -> None:
        self._launcher, self._attention = launcher, attention
        self._skips = attention.keys - FEW_KEYS if attention.is_causal else 0
        """Positive if any may be skipped."""
        if not dims.is_nonnegative(-self._skips):
            self._key = launcher.workspace(attention.heads * WARPS, BOOL)

    def survey(self) -> None:
        attention, warp = self._attention, self._launcher.kernel.target.warp_size
        per_key, team = attention.width // attention.lanes, WARPS * warp
        vectors = attention.keys * per_key

        def body(reader: GpuReader, block: Dim, thread: Dim) -> None:
            frame = reader.frame
            head = frame.name(block // (team // THREADS), attention.heads)
            member = frame.name(block % (team // THREADS) * THREADS + thread, team)

            def visit(trip: Dim, carried: list[Num]) -> list[Num]:
                number = frame.name(trip * team + member, vectors)
                key, vector = dims.delinearize(number, (attention.keys, per_key))
                key, first = frame.name(key, attention.keys), frame.name(vector, per_key)
                with frame.vector(attention.lanes) as lane:
                    index = attention.at_key(head, key, first * attention.lanes + lane)
                    sizes = abs(reader.read(attention.v, index))
                return [carried[0] | fold_lanes(sizes.compare("ueq", math.inf), Num.__or__)]

            trips = (vectors + team - 1 - member) // team
            [found] = frame.fold(trips, [num.constant(0, integer(1))], visit, None, LOADS_IN_FLIGHT)
            for bit in range(warp.bit_length() - 1):
                found |= frame.shuffle(found, 1 << bit)
            flags, place = reader.memory[self._key], head * WARPS + member // warp
            frame.when_positive(1 - thread % warp, lambda: frame.store(flags, place, found))

        self._launcher.run(attention.heads * (team // THREADS), THREADS, body, self._skips)

    def end(self, reader: GpuReader, head: Dim, last_row: Dim) -> Dim:
        """How many keys the rows up to `last_row` need."""
        frame, attention = reader.frame, self._attention
        if dims.is_nonnegative(-self._skips):
            return attention.keys
        every = frame.index(attention.keys)

        def needed() -> list[Num]:
            words, count = Memory(reader.memory[self._key].pointer, I64), WARPS // I64.itemsize
            flags = (frame.load(words, head * count + n) for n in range(count))
            visible = dims.minimum(attention.query_of(last_row) + 1, attention.keys)
            return [
                functools.reduce(Num.__or__, flags).equals(0).select(frame.index(visible), every)
            ]

        return frame.name(frame.when_positive(self._skips, needed, [every])[0], attention.keys + 1)
