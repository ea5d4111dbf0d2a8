"""A program on a GPU: the threads of a block share out each of its fused kernels.

Neighbouring threads take neighbouring elements. A reduction that its thread cannot do alone goes
to shared memory first, by teams of threads, and a product is cut into a tile for each thread.
"""

import functools
import itertools
from collections.abc import Callable, Sequence

from mlir import ir

from tensorc.dialects import dims, types
from tensorc.dialects.dims import Dim, Shape
from tensorc.dialects.linalg_generic import Generic
from tensorc.dialects.num import Num
from tensorc.dialects.types import DType
from tensorc.lowering.emitting import Pointer
from tensorc.lowering.gpu.frame import GpuFrame
from tensorc.lowering.gpu.kernel import GpuKernel, power_of_two
from tensorc.lowering.gpu.launch import GpuReader
from tensorc.lowering.gpu.teams import Team
from tensorc.lowering.grids.reader import ProgramReader
from tensorc.lowering.grids.workers import Box, Visit, Workers
from tensorc.lowering.kernels.folds import Fold
from tensorc.lowering.kernels.kernel import estimate
from tensorc.lowering.kernels.products import ProductLoops, sole_product

MAX_TILE_SIDE = 8
MIN_TEAM_TERMS = 8
"""Fewer are quicker in one thread than through shuffles."""


class _Reader(ProgramReader, GpuReader):
    pass


class Block(Workers):
    frame: GpuFrame

    def __init__(self, frame: GpuFrame, threads: int, thread: Dim, size: int) -> None:
        self.frame, self._threads, self._thread = frame, threads, thread
        self.arena = frame.shared(size, types.U8).pointer

    def wait(self) -> None:
        self.frame.barrier()

    def _for_each(self, shape: Shape, visit: Visit) -> None:
        frame, count = self.frame, dims.product(shape)

        def visit_one(number: Dim) -> None:
            visit(tuple(frame.digits(number, shape)))

        def trip(number: Dim) -> None:
            frame.if_below(number * self._threads + self._thread, count, visit_one)

        frame.loop(dims.ceil_divide(count, self._threads), trip)

    def each(self, box: Box, dtype: DType | None, inside: Visit, outside: Visit | None) -> None:
        def visit(index: Shape) -> None:
            margin: Dim = 1
            for digit, low, high in zip(index, box.low, box.high, strict=True):
                margin = dims.minimum(margin, dims.minimum(digit + 1 - low, high - digit))
            self.frame.when_positive(margin, lambda: inside(index))
            if outside is not None:
                self.frame.when_positive(1 - margin, lambda: outside(index))

        self._for_each(box.shape, visit)

    def compute(
        self, kernel: ir.Operation, operands: Sequence[Pointer | Num], results: Sequence[Pointer]
    ) -> None:
        fused = GpuKernel(kernel, self.frame.target, ())
        reader = _Reader(fused, self.frame, (x.value for x in (*operands, *results)))
        with self.frame.shared_scope():
            if not fused.has_empty_reduction:
                if self._multiply(reader):
                    return
                for generic in fused.reductions:
                    self._reduce(reader, generic, is_last=generic is fused.reductions[-1])
            for output in fused.outputs:
                self._for_each(fused.shape(output.value), functools.partial(reader.write, output))

    def _multiply(self, reader: GpuReader) -> bool:
        found = sole_product(reader.kernel)
        product = found and ProductLoops(reader.kernel, *found)
        if not product or estimate(product.batch * product.rows * product.columns) < self._threads:
            return False
        frame, fold = self.frame, product.fold
        grid, tile = [product.batch, product.rows, product.columns], [1, 1, 1]
        for axis in (1, 2) * (MAX_TILE_SIDE.bit_length() - 1):
            if grid[axis] % 2 == 0 and estimate(dims.product(grid)) >= 2 * self._threads:
                grid[axis], tile[axis] = grid[axis] // 2, tile[axis] * 2

        def multiply_tile(corner: Shape) -> None:
            # A tile's elements lie far apart, so that neighbouring threads read neighbouring ones.
            places = [
                [first + n * apart for first, n, apart in zip(corner, steps, grid, strict=True)]
                for steps in itertools.product(*map(range, tile))
            ]

            def loops(place: list[Dim], depth: Dim) -> list[Dim]:
                return product.place(list(map(dims.delinearize, (*place, depth), product.shapes)))

            def add(depth: Dim, totals: list[Num]) -> list[Num]:
                pairs = zip(places, totals, strict=True)
                return [reader.accumulate(fold, loops(x, depth), total) for x, total in pairs]

            totals = frame.fold(product.depth, [fold.identity(None)] * len(places), add)
            for place, total in zip(places, totals, strict=True):
                reader.write_total(fold, loops(place, 0), total)

        self._for_each(tuple(grid), multiply_tile)
        return True

    def _reduce(self, reader: GpuReader, generic: Generic, is_last: bool) -> None:
        """Into shared memory, unless the thread that needs an element is the one to compute it."""
        frame, kernel = self.frame, reader.kernel
        if len(generic.starts) > 1:
            return
        result, fold = generic.op.result, kernel.folds[generic.op]
        shape, dtype = kernel.shape(result), kernel.shapes.dtype(result)
        extents = tuple(kernel.extents(generic)[loop] for loop in generic.folded)
        count, terms = estimate(dims.product(shape)), estimate(dims.product(extents))
        size = power_of_two(min(self._threads // count, terms), self._threads)
        size = size if size == self._threads else min(size, frame.target.warp_size)
        is_alone = fold is None or size == 1 or terms < MIN_TEAM_TERMS
        if is_alone and is_last and kernel.reaches_output(result):
            return
        memory = frame.shared(count, dtype)

        def keep(index: Shape, total: Num) -> None:
            frame.store(memory, dims.linearize(index, shape), total)

        if fold is None or is_alone:
            self._for_each(shape, lambda index: keep(index, reader.compute(result, index)))
        else:
            self._by_teams(reader, fold, size, extents, keep)
        frame.barrier()
        reader.held[result] = lambda index: frame.load(memory, dims.linearize(index, shape))

    def _by_teams(
        self,
        reader: GpuReader,
        fold: Fold,
        size: int,
        extents: Shape,
        keep: Callable[[Shape, Num], None],
    ) -> None:
        frame, result, teams = self.frame, fold.generic.op.result, self._threads // size
        shape = reader.kernel.shape(result)
        count, member = dims.product(shape), self._thread % size

        def fold_one(trip: Dim) -> None:
            # Spare teams repeat the last element, since shuffles need the whole warp.
            wanted = trip * teams + self._thread // size
            index = tuple(frame.digits(dims.minimum(wanted, count - 1), shape))
            point, team = reader.kernel.loops_at(result, index), Team(reader, size, member)

            def add(term: Dim, total: Num) -> Num:
                folded = dict(
                    zip(fold.generic.folded, dims.delinearize(term, extents), strict=True)
                )
                return reader.accumulate(fold, [folded.get(*x) for x in enumerate(point)], total)

            total = team.join(fold, team.fold(fold, dims.product(extents), None, add))
            is_keeper = dims.minimum(1 - member, count - wanted)
            frame.when_positive(is_keeper, lambda: keep(index, reader.finish(fold, point, total)))

        frame.loop(dims.ceil_divide(count, teams), fold_one)
