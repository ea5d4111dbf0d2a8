"""Scans: a thread for each column where columns are many, and else a warp or a block for each row.

Few long rows are cut into pieces. A first launch folds each piece, and the second starts each from
the totals before it, so that no block waits for another. A float product stays in one thread: in
another order it could overflow where it should not.
"""

from collections.abc import Callable

from tensorc.dialects import dims, types
from tensorc.dialects.dims import Dim, Shape
from tensorc.dialects.num import Num
from tensorc.lowering.gpu.frame import GpuFrame
from tensorc.lowering.gpu.kernel import dividing, power_of_two
from tensorc.lowering.gpu.launch import GpuReader, Launcher
from tensorc.lowering.gpu.pieces import piece_count
from tensorc.lowering.gpu.teams import Team
from tensorc.lowering.kernels import lanes
from tensorc.lowering.kernels.frame import Span
from tensorc.lowering.kernels.irregular import Scan
from tensorc.lowering.kernels.kernel import estimate
from tensorc.lowering.kernels.lanes import fold_lanes
from tensorc.lowering.kernels.nests import share_of

SMALLEST_BLOCK, LONG_TEAM = 128, 256
WARP_TRIPS = 4
"""A row that takes a warp more steps than this gets a block, unless rows are many."""
BLOCK_PIECE, THREAD_PIECE = 4 * LONG_TEAM, 64
"""The fewest vectors that are worth a piece."""
MAX_THREAD_PIECES = 256
"""A lone thread adds up the earlier pieces' totals one by one."""


def generate(launcher: Launcher) -> bool:
    kernel = launcher.kernel
    scan = Scan.find(kernel)
    if scan is None:
        return False
    program, warp = _Program(launcher, scan), kernel.target.warp_size
    vectors, rows = program.vectors, dims.maximum(program.rows, 1)
    is_long = vectors - WARP_TRIPS * warp
    if scan.combiner == "arith.mulf":
        program.run(1, 1)
    elif estimate(program.inner) >= warp:
        possible = dims.minimum(vectors // THREAD_PIECE, MAX_THREAD_PIECES)
        program.run(1, piece_count(kernel.wanted_threads // rows, possible))
    elif isinstance(rows, int) and rows * warp >= kernel.wanted_threads:
        program.run(_warp_share(vectors, warp), 1)
    else:
        pieces = piece_count(kernel.wanted_threads // LONG_TEAM // rows, vectors // BLOCK_PIECE)
        program.run(LONG_TEAM, pieces, is_long)
        program.run(_warp_share(vectors, warp), 1, 1 - is_long)
    return True


def _warp_share(vectors: Dim, warp: int) -> int:
    return power_of_two(vectors, warp) if isinstance(vectors, int) else warp


class _Program:
    def __init__(self, launcher: Launcher, scan: Scan) -> None:
        self._launcher, self._scan = launcher, scan
        self._outer, self._length, self.inner = launcher.kernel.shape(scan.generic.op.result)
        self.rows = self._outer * self.inner
        self._width = launcher.kernel.vector_lanes() if self.inner == 1 else 1
        if self.rows != 1:
            self._width = dividing(self._width, self._length)
        self.vectors = self._length // self._width

    def run(self, size: int, pieces: Dim, when: Dim = 1) -> None:
        """With a team of `size` for each piece of each row."""
        scan, vectors, width = self._scan, self.vectors, self._width
        per_piece = dims.ceil_divide(vectors, pieces)
        if pieces != 1:
            key = self._launcher.workspace(self.rows * pieces, types.accumulator(scan.dtype))

        def address(place: Shape) -> Dim:
            return dims.linearize(place, (self._outer, pieces, self.inner))

        def fold_piece(reader: GpuReader, team: Team, place: Shape, is_wanted: Dim) -> None:
            frame = reader.frame

            def add(number: Dim, total: Num) -> Num:
                with frame.vector(width) as lane:
                    terms = scan.read(reader, (place[0], number * width + lane, place[2]))
                return scan.combine(total, fold_lanes(terms, scan.combine))

            span = share_of(place[1], per_piece, vectors)
            total = team.join(scan, team.fold(scan, vectors, None, add, span))
            frame.when_positive(
                dims.minimum(is_wanted, 1 - team.member),
                lambda: frame.store(reader.memory[key], address(place), total),
            )

        def scan_piece(reader: GpuReader, team: Team, place: Shape, is_wanted: Dim) -> None:
            outer, piece, inner = place

            def add(earlier: Dim, total: Num) -> Num:
                part = reader.frame.load(reader.memory[key], address((outer, earlier, inner)))
                return scan.combine(total, part)

            carry = scan.identity(None)
            if pieces != 1:
                carry = team.join(scan, team.fold(scan, pieces, None, add, (0, piece)))
            sweep = _Sweep(reader, scan, team, (outer, inner), is_wanted)
            carry = sweep.over(vectors, width, share_of(piece, per_piece, vectors), carry)
            # The last piece also takes what the whole vectors leave over.
            first = dims.minimum(vectors * width + (pieces - 1 - piece) * width, self._length)
            if self._length % width != 0:
                sweep.over(self._length, 1, (first, self._length), carry)

        if pieces != 1:
            self._run_teams(size, pieces, fold_piece, dims.minimum(when, pieces - 1))
        self._run_teams(size, pieces, scan_piece, when)

    def _run_teams(
        self, size: int, pieces: Dim, task: Callable[[GpuReader, Team, Shape, Dim], None], when: Dim
    ) -> None:
        threads = max(size, SMALLEST_BLOCK)
        per_block, grid = threads // size, (self._outer, pieces, self.inner)
        count = dims.product(grid)

        def body(reader: GpuReader, block: Dim, thread: Dim) -> None:
            # Spare teams repeat the last piece, since shuffles need the whole warp.
            frame, wanted = reader.frame, block * per_block + thread // size
            number = frame.name(dims.minimum(wanted, count - 1), count)
            place = tuple(frame.digits(number, grid))
            task(reader, Team(reader, size, thread % size), place, count - wanted)

        self._launcher.run(dims.ceil_divide(count, per_block), threads, body, when)


class _Sweep:
    """A team's way along one row. Teams that share a warp must take equally many steps."""

    def __init__(
        self, reader: GpuReader, scan: Scan, team: Team, row: tuple[Dim, Dim], is_wanted: Dim
    ) -> None:
        self._reader, self._scan, self._team = reader, scan, team
        self._row, self._is_wanted = row, is_wanted

    def over(self, count: Dim, width: int, span: Span, carry: Num) -> Num:
        """Scan a span of the row's `count` vectors, and give the total so far."""
        frame, scan, team = self._reader.frame, self._scan, self._team
        first, end = map(frame.name, span)

        def step(trip: Dim, carries: list[Num]) -> list[Num]:
            wanted = first + trip * team.size + team.member
            is_alone = team.size == 1
            number = frame.name(wanted if is_alone else dims.minimum(wanted, count - 1), count)
            with frame.vector(width) as lane:
                index = (self._row[0], number * width + lane, self._row[1])
                terms = scan.read(self._reader, index)
                if is_alone:
                    totals = lanes.scan_in_order(scan, carries[0], terms)
                    total, is_written = lanes.last_lane(totals), self._is_wanted
                else:
                    own = lanes.scan_in_order(scan, scan.identity(None), terms)
                    is_inside = frame.index(end - wanted) > 0
                    share = is_inside.select(lanes.last_lane(own), scan.identity(None))
                    before, total = _scan_members(frame, scan, team, share)
                    totals = scan.combine(scan.combine(carries[0], before), own)
                    total = scan.combine(carries[0], total)
                    is_written = dims.minimum(self._is_wanted, end - wanted)
                frame.when_positive(is_written, lambda: scan.write(self._reader, index, totals))
            return [total]

        trips = dims.ceil_divide(dims.maximum(end - first, 0), team.size)
        return frame.fold(trips, [carry], step, unroll=4 if team.size == 1 else 1)[0]


def _scan_members(frame: GpuFrame, scan: Scan, team: Team, share: Num) -> tuple[Num, Num]:
    """The fold of the earlier members' shares, and that of all."""
    warp, member = frame.target.warp_size, frame.index(team.member)
    before, total = scan.identity(None), share
    for level in range(min(team.size, warp).bit_length() - 1):
        other, is_upper = frame.shuffle(total, 1 << level), (member & (1 << level)).differs(0)
        before = is_upper.select(scan.combine(other, before), before)
        total = scan.combine(total, other)
    if team.size <= warp:
        return before, total
    totals = frame.shared(team.size // warp, types.accumulator(scan.dtype))
    is_first_lane = 1 - team.member % warp
    frame.when_positive(is_first_lane, lambda: frame.store(totals, team.member // warp, total))
    frame.barrier()
    earlier = everything = scan.identity(None)
    for number in range(team.size // warp):
        earlier = (member >= number * warp).select(everything, earlier)
        everything = scan.combine(everything, frame.load(totals, number))
    frame.barrier()
    return scan.combine(earlier, before), everything
