"""Copies of a block of any operand into a tile, with zeros past the operand's edges.

Plain aligned memory goes by `cp.async` on NVIDIA. Anything else goes through registers: `fetch`
issues the loads, and what it returns stores them, so that other work can hide their latency.

    land = fetch(reader, operand, tile, copiers, outer, depth)
    commit(frame)
    ...
    land()
    wait(frame, 0)
    frame.barrier()
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass

from mlir import ir

from tensorc.dialects import dims, num
from tensorc.dialects.dims import Dim, Shape
from tensorc.dialects.num import Num, integer
from tensorc.dialects.types import DType
from tensorc.lowering import elements
from tensorc.lowering.emitting import Pointer
from tensorc.lowering.gpu.frame import GpuFrame
from tensorc.lowering.gpu.launch import GpuReader
from tensorc.lowering.gpu.tiles import Tile
from tensorc.lowering.kernels.lanes import joined, scalars
from tensorc.lowering.kernels.nests import Axes

NARROWEST_ASYNC_BYTES = 4
TRANSPOSED_LINES = 4
"""What a thread reads together, and turns in its registers, where the tile lies the other way."""
MOST_LOADS = 16
"""In flight in one thread. A copy that takes more is a loop, and hides no latency."""

Location = tuple[ir.Value, Dim]


@dataclass(frozen=True)
class Operand:
    """A matrix, as functions of a place along its outer axis and one along its depth."""

    read: Callable[[Dim, Dim], Num]
    locate: Callable[[Dim, Dim], Location | None]
    """As `Kernel.locate`."""
    outer: Dim | None
    depth: Dim | None
    """Sizes, which must be positive. None promises that no tile reaches past the edge."""
    depth_last: bool
    """Whether it is better read along its depth."""

    @staticmethod
    def of(
        reader: GpuReader,
        value: ir.Value,
        index: Callable[[Dim, Dim], Shape],
        outer: Dim,
        depth: Dim,
    ) -> Operand:
        def locate(i: Dim, k: Dim) -> Location | None:
            return reader.kernel.locate(value, index(i, k))

        axes = Axes((outer, depth))
        found = locate(*axes.index)
        is_turned = found and axes.stride(found[1], 0) == 1 and axes.stride(found[1], 1) != 1
        return Operand(
            lambda i, k: reader.read(value, index(i, k)), locate, outer, depth, not is_turned
        )


@dataclass(frozen=True)
class Copiers:
    """The threads that share a copy."""

    count: int
    member: Dim


def fetch(
    reader: GpuReader,
    operand: Operand,
    tile: Tile,
    copiers: Copiers,
    outer: Dim,
    depth: Dim,
    is_wanted: Dim = 1,
) -> Callable[[], None]:
    """Copy the block with that corner. Anything may arrive unless `is_wanted` is positive.

    Vectors need a corner that is visibly a multiple of their width, such as `step * 32`.
    """
    return _Copy(reader, operand, tile, copiers, (outer, depth), is_wanted).start()


def commit(frame: GpuFrame) -> None:
    """End a group of copies."""
    if frame.target.is_nvidia:
        ir.Operation.create("nvvm.cp.async.commit.group")
    _keep_order(frame)


def wait(frame: GpuFrame, pending: int) -> None:
    """For this thread's groups, but for the last `pending`. Others' copies need a barrier too."""
    if frame.target.is_nvidia:
        count = ir.IntegerAttr.get(integer(32), pending)
        ir.Operation.create("nvvm.cp.async.wait.group", attributes={"n": count})


def _keep_order(frame: GpuFrame) -> None:
    """LLVM's scheduler for AMD would save registers by moving each load down to its store."""
    if not frame.target.is_nvidia:
        nothing_crosses = ir.IntegerAttr.get(integer(32), 0)
        ir.Operation.create("rocdl.sched.barrier", attributes={"mask": nothing_crosses})


class _Copy:
    """In the operand's own terms: it has lines, and positions along them."""

    def __init__(
        self,
        reader: GpuReader,
        operand: Operand,
        tile: Tile,
        copiers: Copiers,
        corner: tuple[Dim, Dim],
        is_wanted: Dim,
    ) -> None:
        self._reader, self._frame, self._dtype = reader, reader.frame, tile.memory.dtype
        self._operand, self._tile, self._copiers = operand, tile, copiers
        self._order = 1 if operand.depth_last else -1
        self._lines, self._length = (tile.outer, tile.depth)[:: self._order]
        self._first_line, self._first_position = corner[:: self._order]
        self._line_limit, self._position_limit = (operand.outer, operand.depth)[:: self._order]
        self._group = 1 if tile.depth_last == operand.depth_last else TRANSPOSED_LINES
        self._is_plain = self._locate(self._first_line, self._first_position) is not None
        self._width = self._choose_width()
        self._is_wanted = is_wanted
        self._is_async = (
            self._frame.target.is_nvidia
            and self._is_plain
            and self._group == 1
            and self._width * self._dtype.itemsize >= NARROWEST_ASYNC_BYTES
        )
        self._total = self._lines // self._group * (self._length // self._width)

    def start(self) -> Callable[[], None]:
        rounds, most = -(-self._total // self._copiers.count), MOST_LOADS // self._group
        if rounds <= most:
            return self._start_rounds(0, rounds)

        def copy_all() -> None:
            self._frame.loop(-(-rounds // most), lambda n: self._start_rounds(n * most, most)())

        self._frame.when_positive(self._is_wanted, copy_all)
        return lambda: None

    def _start_rounds(self, first: Dim, count: int) -> Callable[[], None]:
        """In a round, each thread takes one piece."""
        frame, stores = self._frame, []
        for number in range(count):
            wanted = (first + number) * self._copiers.count + self._copiers.member
            exists, corner = self._total - wanted, self._corner(wanted)
            if self._is_async:
                frame.when_positive(exists, functools.partial(self._start_async, *corner))
            else:
                loaded = [self._load(corner[0] + n, corner[1]) for n in range(self._group)]
                stores.append((exists, functools.partial(self._store, *corner, loaded)))

        def land() -> None:
            _keep_order(frame)
            for exists, store in stores:
                frame.when_positive(exists, store)

        return land

    def _corner(self, piece: Dim) -> tuple[Dim, Dim]:
        """Its line and position in the tile."""
        piece = self._clamped(piece, self._total)
        groups, vectors = self._lines // self._group, self._length // self._width
        if self._group == 1:
            return piece // vectors, piece % vectors * self._width
        # Neighbouring threads then store to neighbouring banks.
        return piece % groups * self._group, piece // groups * self._width

    def _start_async(self, line: Dim, position: Dim) -> None:
        found = self._locate_vector(line, position // self._width, self._width, 0)
        assert found is not None
        source = self._frame.at(self._reader.memory[found[0]], found[1]).pointer
        destination = self._tile.pointer(*(line, position)[:: self._order])
        is_inside = self._is_inside(line, position, self._is_wanted)
        _copy_async(destination, source, self._width * self._dtype.itemsize, is_inside)

    def _locate(self, line: Dim, position: Dim) -> Location | None:
        found = self._operand.locate(*(line, position)[:: self._order])
        return found if found and self._reader.memory[found[0]].dtype == self._dtype else None

    def _locate_vector(self, line: Dim, vector: Dim, width: int, lane: Dim) -> Location | None:
        """Reshapes cancel only for an index that is known to be in range, and no other is read."""
        places = [self._first_line + line, self._first_position // width + vector]
        limits = (self._line_limit, self._position_limit and self._position_limit // width)
        stand_ins: dict[dims.Atom, Dim] = {}
        for axis, limit in enumerate(limits):
            if limit is not None:
                symbol = dims.Symbol("inside", 0, limit - 1)
                stand_ins[symbol], places[axis] = places[axis], symbol.expr
        found = self._locate(places[0], places[1] * width + lane)
        return found and (found[0], dims.substitute(found[1], stand_ins))

    def _choose_width(self) -> int:
        width = self._frame.target.vector_bytes // self._dtype.itemsize
        if self._group > 1:
            share = self._lines * self._length // (self._group * self._copiers.count)
            width = min(width, 1 << max(share.bit_length() - 1, 1))
        while width > 1 and not self._allows(width):
            width //= 2
        return width

    def _allows(self, width: int) -> bool:
        multiples = [self._length, self._first_position, self._position_limit or 0]
        if self._is_plain:
            axes = Axes((self._lines, max(self._length // width, 2), width))
            line, vector, lane = axes.index
            found = self._locate_vector(line, vector, width, lane)
            if found is None or axes.stride(found[1], 2) != 1:
                return False
            multiples.append(found[1] - lane)
        return all(self._frame.is_multiple(value, width) for value in multiples)

    def _is_inside(self, line: Dim, position: Dim, is_wanted: Dim = 1) -> Num | None:
        """None if it always is."""
        claims: list[tuple[Dim, Dim]] = [(0, is_wanted)]
        if self._line_limit is not None:
            room = self._line_limit - self._first_line
            claims = [
                (line, room if is_wanted == 1 else dims.minimum(room, is_wanted * self._lines))
            ]
        if self._position_limit is not None:
            claims.append((position, self._position_limit - self._first_position))
        is_below, most = self._frame.is_below, max(self._lines, self._length)
        tests = [is_below(a, b, most) for a, b in claims if not dims.is_nonnegative(b - a - 1)]
        return functools.reduce(Num.__and__, tests) if tests else None

    def _load(self, line: Dim, position: Dim) -> Num:
        """From the nearest place inside the operand."""
        frame, width = self._frame, self._width
        line = self._clamped(self._first_line + line, self._line_limit)
        vectors = None if self._position_limit is None else self._position_limit // width
        vector = self._clamped((self._first_position + position) // width, vectors)
        with frame.vector(width) as lane:
            position = vector * width + lane
            if found := self._locate(line, position):
                stored = frame.load_stored(self._reader.memory[found[0]], found[1])
            else:
                value = self._operand.read(*(line, position)[:: self._order])
                stored = elements.to_memory(value, self._dtype, frame.target)
            return stored.spread(frame.width)

    def _clamped(self, place: Dim, limit: Dim | None) -> Dim:
        if limit is None or dims.is_within(place, limit):
            return place
        return 0 if limit == 1 else self._frame.name(dims.minimum(place, limit - 1), limit)

    def _store(self, line: Dim, position: Dim, loaded: list[Num]) -> None:
        kept = [
            _zero_unless(self._is_inside(line + n, position), stored, self._dtype)
            for n, stored in enumerate(loaded)
        ]
        if self._group > 1:
            kept = [joined(turned) for turned in zip(*map(scalars, kept), strict=True)]
        for n, stored in enumerate(kept):
            outer, depth = (line, position + n)[:: self._order]
            self._tile.store(outer, depth, stored)


def _zero_unless(is_inside: Num | None, stored: Num, dtype: DType) -> Num:
    if is_inside is None:
        return stored
    words = (stored.lanes or 1) * dtype.itemsize // 4
    if dtype.itemsize >= 4 or words < 2:
        return is_inside.select(stored, 0)
    packed = num.emit("llvm.bitcast", num.shaped(integer(32), words), stored)
    return num.emit("llvm.bitcast", stored.value.type, is_inside.select(packed, 0))


def _copy_async(destination: Pointer, source: Pointer, size: int, is_inside: Num | None) -> None:
    """A source size of zero reads nothing, and fills with zeros."""
    operands = [destination.value, source.value]
    if is_inside is not None:
        operands.append(is_inside.select(num.constant(size, integer(32)), 0).value)
    # Only whole vectors may go past the first-level cache.
    cache = ir.Attribute.parse(f"#nvvm<load_cache_modifier {'cg' if size == 16 else 'ca'}>")
    attributes = {"size": ir.IntegerAttr.get(integer(32), size), "modifier": cache}
    ir.Operation.create("nvvm.cp.async.shared.global", [], operands, attributes)
