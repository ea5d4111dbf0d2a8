"""How attention is cut into blocks, warps and tiles."""

from __future__ import annotations

from dataclasses import dataclass, replace

from tensorc.dialects import dims
from tensorc.dialects.diagnostics import InvalidOp
from tensorc.dialects.dims import Dim
from tensorc.lowering.gpu.attention.form import Attention
from tensorc.lowering.gpu.attention.partials import ROW_PADDING
from tensorc.lowering.gpu.frame import SHARED_ALIGNMENT
from tensorc.lowering.gpu.units import FmaUnit, Unit, WmmaUnit, choose_unit

WARPS = 4
DYNAMIC_WIDTH = 64
"""The part of a head that is taken at a time, if only run time knows its width."""
WIDEST = 256
QUERY_REGISTERS = 32
PIECE_KEYS = 128
"""The fewest that are worth a block of their own, and a second launch."""
MAX_PIECES = 64


@dataclass(frozen=True)
class Schedule:
    """A block is `down` warps, each with rows of its own, by `across`, with keys of their own."""

    unit: Unit
    down: int
    across: int
    warp_rows: int
    warp_keys: int
    depth: int
    """Of the tiles of queries and keys. Wider heads take several."""
    width: int
    """Of the tile of values. Wider heads take several blocks, which each compute the scores."""
    stages: int

    @property
    def rows(self) -> int:
        return self.down * self.warp_rows

    @property
    def keys(self) -> int:
        return self.across * self.warp_keys

    @property
    def threads(self) -> int:
        return self.down * self.across * self.unit.target.warp_size

    @property
    def partials(self) -> int:
        """The elements of shared memory through which the warps' results leave."""
        return self.across * self.rows * (self.width + ROW_PADDING)

    @property
    def shared_bytes(self) -> int:
        unit = self.unit
        staged = self.rows * self.depth + self.stages * self.keys * (self.depth + self.width)
        weights = 0 if unit.chains else self.rows * self.keys
        padding = -(self.rows * self.depth * unit.dtype.itemsize) % SHARED_ALIGNMENT
        partials = self.partials * unit.wide.itemsize
        return max((staged + weights) * unit.dtype.itemsize + padding, partials)

    @property
    def total_registers(self) -> int:
        """Those of each thread that hold scores and sums."""
        count = self.warp_rows * (self.warp_keys + self.width) // self.unit.target.warp_size
        return count * self.unit.wide.itemsize // 4

    @property
    def holds_queries(self) -> bool:
        """Whether a warp's queries are few enough to stay in its registers."""
        unit = self.unit
        copies = 2 if isinstance(unit, WmmaUnit) else 1
        size = copies * self.warp_rows * self.depth * unit.dtype.itemsize
        return unit.chains and size <= 4 * QUERY_REGISTERS * unit.target.warp_size

    def grid(self, attention: Attention) -> tuple[Dim, Dim, Dim]:
        """Heads, blocks of rows, and blocks of columns."""
        rows, width = attention.rows, attention.width
        return (
            attention.heads,
            dims.ceil_divide(rows, self.rows),
            dims.ceil_divide(width, self.width),
        )

    def pieces(self, attention: Attention) -> Dim:
        """How many blocks should share the keys of a row, for want of other work."""
        blocks = dims.maximum(dims.product(self.grid(attention)), 1)
        wanted = 2 * self.unit.target.processors // blocks
        possible = attention.keys // max(self.keys, PIECE_KEYS)
        return dims.clamp(dims.minimum(wanted, possible), 1, MAX_PIECES)


def choose_schedules(attention: Attention) -> list[tuple[Schedule, Dim]]:
    """Each with a size that is positive when it is the one to run. The last has the fewest rows."""
    target = attention.kernel.target
    unit = choose_unit(target, attention.dtype)
    if target.tile is not None:
        return [(_as_asked(attention, unit, target.tile), 1)]
    *larger, smallest = _candidates(attention, unit)
    for schedule in larger:
        fills = 3 * dims.product(schedule.grid(attention)) - 2 * target.processors
        suits = dims.minimum(fills, attention.rows - schedule.rows // 2)
        if dims.is_nonnegative(suits - 1):
            return [(schedule, 1)]
        if not dims.is_nonnegative(-suits):
            return [(schedule, suits), (smallest, 1 - suits)]
    return [(smallest, 1)]


def _candidates(attention: Attention, unit: Unit) -> list[Schedule]:
    """From the fastest on a full GPU to the one that makes the most blocks."""
    # WMMA's operands take twice the registers.
    many = 32 if isinstance(unit, WmmaUnit) else 64
    shapes = [(unit, WARPS, 1, many), (unit, WARPS // 2, 1, 32), (unit, 1, 1, 32)]
    # Loading a mask takes registers, and other warps to run meanwhile.
    if attention.scale is not None and not isinstance(unit, WmmaUnit):
        shapes.insert(0, (unit, WARPS, 2, many))
    if isinstance(unit, FmaUnit) and isinstance(attention.rows, int):
        shapes.append((FmaUnit(unit.target, unit.dtype, own_rows=1), 1, 1, 32))
    return [
        _fitted(
            attention, Schedule(x, down, WARPS // down, count * x.rows, keys, WIDEST, WIDEST, 1)
        )
        for x, down, count, keys in shapes
    ]


def _as_asked(attention: Attention, unit: Unit, tile: tuple[int, ...]) -> Schedule:
    """Or as near to that as fits."""
    if len(tile) != 4 or min(tile) < 1:
        raise InvalidOp(f"a tile is four positive numbers: rows, keys, depth, stages; got {tile}")
    rows, keys, depth, stages = tile
    fragments = -(-rows // unit.rows)
    down = min(fragments, WARPS if fragments <= 2 * WARPS else 2 * WARPS)
    warp_rows = fragments // down * unit.rows
    return _fitted(attention, Schedule(unit, down, 1, warp_rows, keys, depth, WIDEST, stages))


def _fitted(attention: Attention, wish: Schedule) -> Schedule:
    """No larger than the problem, and then no larger than the GPU allows."""
    unit = wish.unit

    def cover(size: Dim, most: int, multiple: int) -> int:
        """One of some equal tiles."""
        if not isinstance(size, int):
            return _round_up(min(most, DYNAMIC_WIDTH), multiple)
        return _round_up(-(-size // -(-size // most)), multiple)

    across, keys = wish.across, _round_up(wish.warp_keys, unit.columns)
    if isinstance(attention.keys, int):
        keys = min(keys, _round_up(-(-attention.keys // across), unit.columns))
        across = min(across, 1 << (-(-attention.keys // keys) - 1).bit_length())
    depth = cover(attention.depth, wish.depth, max(unit.depth, 8))
    width = cover(attention.width, wish.width, unit.columns)
    schedule = replace(wish, across=across, warp_keys=keys, depth=depth, width=width)
    while schedule.total_registers > _register_budget(unit):
        schedule = _with_fewer_registers(schedule)
    while schedule.shared_bytes > unit.target.shared_bytes:
        schedule = _with_less_memory(schedule)
    is_resident = dims.is_nonnegative(schedule.depth - attention.depth)
    is_one_tile = dims.is_nonnegative(schedule.keys - attention.keys)
    return schedule if is_resident and not is_one_tile else replace(schedule, stages=1)


def _register_budget(unit: Unit) -> int:
    """For scores and sums, and short of spills unless the tile was asked for."""
    if unit.target.tile is not None:
        return 192
    # AMD's tiles pass through registers too, and so do the operands of plain multiply-adds.
    return 176 if unit.target.is_nvidia and unit.chains else 96


def _with_fewer_registers(s: Schedule) -> Schedule:
    unit = s.unit
    trimmed = replace(s, warp_keys=_round_up(s.warp_keys * 3 // 4, unit.columns))
    if unit.target.is_nvidia and trimmed.total_registers <= _register_budget(unit):
        return trimmed
    if s.warp_rows > unit.rows:
        return replace(s, warp_rows=_halved(s.warp_rows, unit.rows))
    if s.warp_keys > max(unit.columns, s.width // 4):
        return replace(s, warp_keys=_halved(s.warp_keys, unit.columns))
    return replace(s, width=_halved(s.width, unit.columns))


def _with_less_memory(s: Schedule) -> Schedule:
    unit = s.unit
    if s.stages > 1:
        return replace(s, stages=s.stages - 1)
    if s.warp_rows > unit.rows:
        return replace(s, warp_rows=_halved(s.warp_rows, unit.rows))
    if s.width > unit.columns and s.partials * unit.wide.itemsize > unit.target.shared_bytes:
        return replace(s, width=_halved(s.width, unit.columns))
    if s.warp_keys > unit.columns:
        return replace(s, warp_keys=_halved(s.warp_keys, unit.columns))
    if s.across > 1:
        return replace(s, across=s.across // 2)
    if s.down > WARPS:
        return replace(s, down=s.down // 2)
    if s.depth > s.width // 2:
        return replace(s, depth=_halved(s.depth, max(unit.depth, 8)))
    return replace(s, width=_halved(s.width, unit.columns))


def _halved(size: int, multiple: int) -> int:
    return _round_up(size // 2, multiple)


def _round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple
