"""How a product is cut into blocks, warps and steps, chosen by a rough count of cycles.

The count is a `Dim`. With dynamic sizes a few schedules are compiled, and each call takes the
cheapest. Its constants come from the vendors' data sheets, and have not been tuned on hardware.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from tensorc.dialects import dims
from tensorc.dialects.diagnostics import InvalidOp
from tensorc.dialects.dims import Dim
from tensorc.lowering.gpu.kernel import power_of_two
from tensorc.lowering.gpu.products import Product
from tensorc.lowering.gpu.tiles import BANK_BYTES
from tensorc.lowering.gpu.units import Unit
from tensorc.lowering.kernels.kernel import estimate

TILES = (
    *((128, 256), (128, 128), (128, 64), (64, 128), (64, 64)),
    *((128, 32), (32, 64), (64, 32), (32, 32), (64, 16), (16, 64), (32, 16), (16, 32), (16, 16)),
)
SAMPLE_SIZES = (16, 128, 4096)
"""Dynamic sizes get the best schedule for each of these."""
MOST_WARPS, MOST_STAGES = 8, 4
SHORTEST_LINE_BYTES = 64
"""Of an operand's row in one step. Less would waste part of what memory delivers."""
SPLIT_WARP_TILE = 32 * 32
"""Below this many totals, further warps take slices of the depth instead."""

LONGEST_PIECE = 32768
"""Of the depth, in one block. Up to here, float32 totals stay well inside a half's precision."""
MOST_PIECES = 1024
CACHE_BYTES_PER_CYCLE = 32
"""From the second-level cache to one processor."""
STEP_CYCLES, BLOCK_CYCLES, LAUNCH_CYCLES = 60, 300, 3500


@dataclass(frozen=True)
class Schedule:
    """A block's tile, the depth of one step, and how many steps shared memory holds."""

    unit: Unit
    rows: int
    columns: int
    depth: int
    stages: int
    warps_down: int
    warps_across: int
    slices: int
    """Groups of warps that share out each step's depth, and add their totals at the end."""

    @property
    def warp_rows(self) -> int:
        return self.rows // self.warps_down

    @property
    def warp_columns(self) -> int:
        return self.columns // self.warps_across

    @property
    def threads(self) -> int:
        return self.warps_down * self.warps_across * self.slices * self.unit.target.warp_size

    @property
    def staged_bytes(self) -> int:
        return (self.rows + self.columns) * self.depth * self.stages * self.unit.dtype.itemsize

    @property
    def slabs(self) -> int:
        """Totals leave through the operands' shared memory, in so many turns."""
        wanted = -(-self._total_bytes // self.staged_bytes)
        return power_of_two(wanted, self.warp_rows // self.unit.rows)

    @property
    def shared_bytes(self) -> int:
        return max(self.staged_bytes, self._total_bytes // self.slabs)

    @property
    def _total_bytes(self) -> int:
        return self.slices * self.rows * self.columns * self.unit.wide.itemsize

    @property
    def step_cycles(self) -> int:
        unit, step_bytes = self.unit, self.depth * self.unit.dtype.itemsize
        multiplying = self.rows * self.columns * self.depth // unit.rate
        copying = (self.rows + self.columns) * step_bytes // CACHE_BYTES_PER_CYCLE
        lines = self.rows * (self.warps_across + 1) + self.columns * (self.warps_down + 1)
        # They overlap, but never perfectly.
        parts = (multiplying, copying, lines * step_bytes // BANK_BYTES)
        return (3 * max(parts) + sum(parts)) // 4 + STEP_CYCLES


@dataclass(frozen=True)
class Plan:
    schedule: Schedule
    pieces: Dim
    """Blocks that share the depth of one tile, and meet in a second launch."""
    when: Dim
    """Positive for just one of a product's plans."""


@dataclass(frozen=True)
class _Sizes:
    batch: Dim
    rows: Dim
    columns: Dim
    depth: Dim

    def sampled(self, size: int) -> "_Sizes":
        """Static ones. A dynamic size grows from its least value, whatever its symbols are."""

        def sample(extent: Dim, floor: int) -> int:
            least = dims.substitute(extent, dict.fromkeys(dims.symbols(extent), 1))
            assert isinstance(least, int)
            return least if least == extent else max(least * size // SAMPLE_SIZES[0], floor)

        matrices = (sample(extent, size) for extent in (self.rows, self.columns, self.depth))
        return _Sizes(sample(self.batch, 1), *matrices)

    def tiles(self, schedule: Schedule) -> Dim:
        down = dims.ceil_divide(self.rows, schedule.rows)
        return self.batch * down * dims.ceil_divide(self.columns, schedule.columns)

    def pieces(self, schedule: Schedule) -> Dim:
        idle = schedule.unit.target.processors // dims.maximum(self.tiles(schedule), 1)
        paying = self.depth * schedule.step_cycles // (schedule.depth * LAUNCH_CYCLES)
        needed = dims.ceil_divide(self.depth, LONGEST_PIECE)
        return dims.clamp(dims.maximum(dims.minimum(idle, paying), needed), 1, MOST_PIECES)

    def cycles(self, schedule: Schedule) -> Dim:
        pieces = self.pieces(schedule)
        waves = dims.ceil_divide(self.tiles(schedule) * pieces, schedule.unit.target.processors)
        steps = dims.ceil_divide(dims.ceil_divide(self.depth, schedule.depth), pieces)
        writing = schedule.rows * schedule.columns * 4 // CACHE_BYTES_PER_CYCLE
        block = steps * schedule.step_cycles + writing + BLOCK_CYCLES
        joining = dims.minimum(pieces - 1, 1) * (LAUNCH_CYCLES + writing) + pieces * STEP_CYCLES
        return waves * block + joining


def choose_plans(product: Product, unit: Unit) -> list[Plan]:
    sizes = _Sizes(*product.sizes)
    if unit.target.tile is not None:
        schedule = _requested(unit, unit.target.tile)
        return [Plan(schedule, sizes.pieces(schedule), 1)]
    samples = [sizes.sampled(size) for size in SAMPLE_SIZES]
    tiles = TILES[TILES.index(_unaligned_tile(unit)) :] if product.has_odd_lines else TILES
    schedules = list(dict.fromkeys(_best(unit, x, tiles) for x in dict.fromkeys(samples)))
    costs = [sizes.cycles(schedule) for schedule in schedules]
    plans = []
    for n, schedule in enumerate(schedules):
        # A tie goes to the earlier one.
        margins = [cost - costs[n] + int(n < m) for m, cost in enumerate(costs) if m != n]
        when = functools.reduce(dims.minimum, margins) if margins else 1
        plans.append(Plan(schedule, sizes.pieces(schedule), when))
    return plans


def unaligned_schedule(product: Product, unit: Unit) -> Schedule:
    """For dynamic sizes and offsets that turn out to allow no whole vectors."""
    return _best(unit, _Sizes(1, 1, 1, estimate(product.depth)), [_unaligned_tile(unit)])


def _unaligned_tile(unit: Unit) -> tuple[int, int]:
    """The largest that leaves registers for copying by elements. WMMA holds its operands twice."""
    return (32, 64) if unit.target.matrix_unit == "wmma" and unit.dtype.itemsize == 2 else (64, 64)


def _best(unit: Unit, sizes: _Sizes, tiles: Sequence[tuple[int, int]]) -> Schedule:
    assert isinstance(sizes.depth, int)
    schedules = [_for_tile(unit, rows, columns, sizes.depth) for rows, columns in tiles]
    return min(filter(None, schedules), key=lambda x: estimate(sizes.cycles(x)))


def _for_tile(unit: Unit, rows: int, columns: int, whole_depth: int) -> Schedule | None:
    target = unit.target
    depth = max(unit.depth, power_of_two(whole_depth, SHORTEST_LINE_BYTES // unit.dtype.itemsize))
    while (rows + columns) * 2 * depth * unit.dtype.itemsize <= target.shared_bytes // MOST_STAGES:
        if -whole_depth % (2 * depth) > whole_depth // 8:
            break
        depth *= 2
    # On AMD the step in flight waits in registers.
    stages = min(-(-whole_depth // depth) + 1, MOST_STAGES) if target.is_nvidia else 2
    found = _arranged(unit, rows, columns, depth, stages)
    return found if isinstance(found, Schedule) else None


def _requested(unit: Unit, tile: tuple[int, ...]) -> Schedule:
    found: Schedule | str = "it takes rows, columns, depth and stages, of which there are 2 or more"
    if len(tile) == 4 and min(tile) > 0 and tile[3] > 1:
        found = _arranged(unit, *tile)
    if isinstance(found, str):
        product = f"a product of {unit.dtype} on {unit.target.name}"
        raise InvalidOp(f"the tile {tile} cannot serve {product}: {found}")
    return found


def _arranged(unit: Unit, rows: int, columns: int, depth: int, stages: int) -> Schedule | str:
    """With its warps, or else why it is impossible."""
    target, shape = unit.target, (unit.rows, unit.columns, unit.depth)
    if any(
        n < least or n & (n - 1) for n, least in zip((rows, columns, depth), shape, strict=True)
    ):
        return f"its sizes must be powers of two, and at least {shape}"
    down = across = 1
    most = unit.most_totals * target.warp_size
    while (held := rows * columns // (down * across)) > most or (
        down * across < unit.wanted_warps and held > SPLIT_WARP_TILE
    ):
        if rows // down >= columns // across and rows // down > unit.rows:
            down *= 2
        else:
            across *= 2
    if down * across > MOST_WARPS:
        return f"a block's registers hold {most * MOST_WARPS} totals; try fewer rows or columns"
    slices = max(min(unit.wanted_warps // (down * across), depth // unit.depth), 1)
    found = Schedule(unit, rows, columns, depth, stages, down, across, slices)
    if found.shared_bytes > target.shared_bytes:
        needs = f"{found.shared_bytes} bytes of shared memory"
        return f"it needs {needs}, of {target.shared_bytes}; try less depth or fewer stages"
    return found
