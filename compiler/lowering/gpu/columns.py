"""A long reduction across rows, with too few results for a thread each: column sums, `x @ A`.

Neighbouring threads take neighbouring results, and a block's further threads take slices of the
terms. Slices meet in shared memory.
"""

from tensorc.dialects import dims
from tensorc.dialects.dims import Dim
from tensorc.dialects.num import Num
from tensorc.lowering.gpu.frame import GpuFrame
from tensorc.lowering.gpu.kernel import dividing, power_of_two
from tensorc.lowering.gpu.launch import GpuReader, Launcher
from tensorc.lowering.gpu.pieces import Pieces, piece_count
from tensorc.lowering.gpu.teams import Team
from tensorc.lowering.kernels import nests
from tensorc.lowering.kernels.kernel import estimate
from tensorc.lowering.kernels.rows import Terms, sole_reduction

THREADS = 256
WIDEST = 16
"""Vectors across a block."""
MIN_TERMS = 32
PIECE_TRIPS = 16
"""The least in each thread that is worth a second launch."""


def generate(launcher: Launcher) -> bool:
    kernel = launcher.kernel
    if (terms := sole_reduction(kernel, launcher.probe)) is None:
        return False
    fold, shape = terms.fold, terms.kept.shape
    rows, length = nests.split(shape, terms.kept.inner_start(terms.addresses))
    # A dynamic length would need a tail in the middle of the barriers.
    width = dividing(kernel.vector_lanes(), length) if isinstance(length, int) else 1
    count = rows * (length // width)
    if estimate(terms.count) < MIN_TERMS or estimate(count) >= kernel.wanted_threads or count == 0:
        return False
    across = power_of_two(estimate(count), WIDEST * kernel.vector_lanes() // width)
    across = min(across, kernel.target.warp_size)
    slices, groups = THREADS // across, dims.ceil_divide(count, across)
    wanted = kernel.wanted_threads // THREADS // dims.maximum(groups, 1)
    pieces = Pieces(launcher, terms, piece_count(wanted, terms.count // (slices * PIECE_TRIPS)))
    lanes = width if width > 1 else None

    def body(reader: GpuReader, block: Dim, thread: Dim) -> None:
        frame, grid = reader.frame, (pieces.count, groups)
        piece, group = map(frame.name, dims.delinearize(block, grid), grid)
        number = group * across + thread % across
        vector = frame.name(dims.minimum(number, count - 1), count)
        span = nests.share_of(piece, dims.ceil_divide(terms.count, pieces.count), terms.count)

        with frame.vector(width) as lane:
            result = vector * width + lane

            def add(term: Dim, total: Num) -> Num:
                loops = terms.loops_at(dims.delinearize(result, shape), terms.folded_index(term))
                return reader.accumulate(fold, loops, total)

            total = Team(reader, slices, thread // across).fold(fold, terms.count, lanes, add, span)
            total = _join_slices(frame, terms, total, thread, lane, across)
            frame.when_positive(
                dims.minimum(across - thread, count - number),
                lambda: pieces.deliver(reader, result, piece, total),
            )

    launcher.run(pieces.count * groups, THREADS, body)
    pieces.join()
    return True


def _join_slices(
    frame: GpuFrame, terms: Terms, total: Num, thread: Dim, lane: Dim, across: int
) -> Num:
    """A tree, after which the first `across` threads have the block's totals."""
    width = frame.width or 1
    totals = frame.shared(THREADS * width, terms.wide)

    def halve(total: Num, half: int) -> Num:
        is_upper = dims.minimum(thread + 1 - half, 2 * half - thread)
        frame.when_positive(is_upper, lambda: frame.store(totals, thread * width + lane, total))
        frame.barrier()
        other = (thread + half) * width + lane
        [total] = frame.when_positive(
            half - thread, lambda: [terms.fold.combine(total, frame.load(totals, other))], [total]
        )
        return total

    for level in range(1, (THREADS // across).bit_length()):
        total = halve(total, THREADS >> level)
    return total
