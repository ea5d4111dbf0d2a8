"""Scatters, with the same result whichever thread runs first.

| When | How |
|---|---|
| Few parts, or many columns | A thread for each column puts the parts in order |
| Sums and extremes of wide integers | Atomics, since their order does not matter |
| Assignment | An atomic maximum finds the last part for each place |
| Otherwise | The parts are sorted by place, and one thread folds each place's |
"""

from collections.abc import Callable

from mlir import ir
from mlir.dialects import llvm

from tensorc.dialects import dims, types
from tensorc.dialects.dims import Dim, Shape
from tensorc.dialects.num import Num
from tensorc.lowering.atomics import atomically
from tensorc.lowering.emitting import while_loop, word_type
from tensorc.lowering.gpu import maps
from tensorc.lowering.gpu.frame import GpuFrame
from tensorc.lowering.gpu.launch import GpuReader, Launcher
from tensorc.lowering.gpu.maps import run_for_each
from tensorc.lowering.gpu.sorts import Sorter
from tensorc.lowering.kernels.frame import Memory
from tensorc.lowering.kernels.irregular import Scatter, position_dtype
from tensorc.lowering.kernels.kernel import estimate

FEW_PARTS = 16
CHUNK = 256
"""A long run of parts for one place is first folded in chunks of so many, side by side."""
MAX_SPARSE_TABLE = 1 << 24
"""The most places that are worth a table of winners when they outnumber the parts' elements."""

_ATOMICS = {
    "arith.addi": llvm.AtomicBinOp.add,
    "arith.maxsi": llvm.AtomicBinOp.max,
    "arith.minsi": llvm.AtomicBinOp.min,
    "arith.maxui": llvm.AtomicBinOp.umax,
    "arith.minui": llvm.AtomicBinOp.umin,
}


def generate(launcher: Launcher) -> bool:
    kernel = launcher.kernel
    scatter = Scatter.find(kernel)
    if scatter is None:
        return False
    if not scatter.is_in_place:
        maps.generate_output(launcher, scatter.copy(kernel))
    outer, picks, inner = shape = kernel.shape(scatter.parts)
    places, columns = kernel.shape(scatter.target)[1], outer * inner
    if scatter.combiner in _ATOMICS and scatter.dtype.itemsize >= 4:
        _by_atomics(launcher, scatter, shape)
        return True
    is_wide = isinstance(columns, int) and 4 * columns >= kernel.wanted_threads
    has_many = 0 if is_wide else picks - FEW_PARTS
    _in_order(launcher, scatter, shape, 1 - has_many)
    if isinstance(has_many, int) and has_many <= 0:
        return True
    if scatter.combiner is None and estimate(places) <= max(
        MAX_SPARSE_TABLE, estimate(picks * columns)
    ):
        _by_winners(launcher, scatter, shape, has_many)
    else:
        _Runs(launcher, scatter, has_many).put()
    return True


def _put(reader: GpuReader, scatter: Scatter, index: Shape, place: Dim) -> None:
    scatter.put(reader, (index[0], place, index[2]), reader.read(scatter.parts, index))


def _in_order(launcher: Launcher, scatter: Scatter, shape: Shape, when: Dim) -> None:
    def put_column(reader: GpuReader, outer: Dim, inner: Dim) -> None:
        def visit(pick: Dim) -> None:
            place, index = scatter.place(reader, pick), (outer, pick, inner)
            scatter.at_place(reader, place, lambda n: _put(reader, scatter, index, n))

        reader.frame.loop(shape[1], visit)

    run_for_each(launcher, (shape[0], shape[2]), put_column, when)


def _run_for_each_part(
    launcher: Launcher,
    scatter: Scatter,
    shape: Shape,
    body: Callable[[GpuReader, Shape, Dim], None],
    when: Dim = 1,
) -> None:
    """`body` of an element's index, and its place."""

    def visit(reader: GpuReader, *index: Dim) -> None:
        scatter.at_place(reader, scatter.place(reader, index[1]), lambda n: body(reader, index, n))

    run_for_each(launcher, shape, visit, when)


def _by_atomics(launcher: Launcher, scatter: Scatter, shape: Shape) -> None:
    def put(reader: GpuReader, index: Shape, place: Dim) -> None:
        address = reader.kernel.outputs[0].address((index[0], place, index[2]))
        part = reader.read(scatter.parts, index)
        _atomically(reader.frame, _ATOMICS[str(scatter.combiner)], reader.memory[0], address, part)

    _run_for_each_part(launcher, scatter, shape, put)


def _by_winners(launcher: Launcher, scatter: Scatter, shape: Shape, when: Dim) -> None:
    """Only the entries of the table that some part names are ever touched."""
    dtype = position_dtype(shape[1])
    table = launcher.workspace(launcher.kernel.shape(scatter.target)[1], dtype)

    def number(reader: GpuReader, pick: Dim) -> Num:
        return reader.frame.index(pick).convert("arith.trunci", types.signless_type(dtype))

    def clear(reader: GpuReader, _: Shape, place: Dim) -> None:
        reader.frame.store(reader.memory[table], place, number(reader, 0))

    def compete(reader: GpuReader, index: Shape, place: Dim) -> None:
        own = number(reader, index[1])
        _atomically(reader.frame, llvm.AtomicBinOp.max, reader.memory[table], place, own)

    def put(reader: GpuReader, index: Shape, place: Dim) -> None:
        winner = reader.frame.name_unsigned(reader.frame.load(reader.memory[table], place))
        reader.frame.when_positive(
            index[1] + 1 - winner, lambda: _put(reader, scatter, index, place)
        )

    for body in (clear, compete):
        _run_for_each_part(launcher, scatter, (1, shape[1], 1), body, when)
    _run_for_each_part(launcher, scatter, shape, put, when)


class _Runs:
    """The parts in the order of their places. Those of one place, a run, keep their own order."""

    def __init__(self, launcher: Launcher, scatter: Scatter, when: Dim) -> None:
        self._launcher, self._scatter, self._when = launcher, scatter, when
        self._outer, self._picks, self._inner = launcher.kernel.shape(scatter.parts)
        dtype = position_dtype(launcher.kernel.shape(scatter.target)[1])

        def read_place(reader: GpuReader, _: Dim, pick: Dim) -> Num:
            return scatter.place(reader, pick).convert("arith.trunci", types.signless_type(dtype))

        self._sorter = Sorter(launcher, 1, self._picks, dtype, read_place)
        self._chunks = (self._outer, dims.ceil_divide(self._picks, CHUNK), self._inner)
        # In another order, a float product could overflow where it should not.
        self._in_chunks = scatter.combiner != "arith.mulf" and self._chunks[1] != 1

    def put(self) -> None:
        launcher = self._launcher
        self._sorter.sort(self._when)
        if self._in_chunks:
            wide = types.accumulator(self._scatter.dtype)
            self._totals = launcher.workspace(dims.product(self._chunks), wide)
            run_for_each(launcher, self._chunks, self._fold_chunk, self._when)
        run_for_each(launcher, (self._outer, self._picks, self._inner), self._fold_run, self._when)

    def _fold_chunk(self, reader: GpuReader, outer: Dim, chunk: Dim, inner: Dim) -> None:
        """Fold the start of a chunk, if a run goes on there."""
        frame, first = reader.frame, chunk * CHUNK

        def fold() -> None:
            total = self._part(reader, (outer, first, inner))
            total = self._fold_parts(reader, (outer, first, inner), first + 1, total)
            address = dims.linearize((outer, chunk, inner), self._chunks)
            frame.store(reader.memory[self._totals], address, total)

        frame.when_positive(1 - self._starts_run(reader, first), fold)

    def _fold_run(self, reader: GpuReader, outer: Dim, first: Dim, inner: Dim) -> None:
        frame, scatter = reader.frame, self._scatter
        key = self._sorter.sorted(reader, 0, first).key

        def add_chunk(position: Dim, total: Num) -> Num:
            address = dims.linearize((outer, position // CHUNK, inner), self._chunks)
            return scatter.combine(total, frame.load(reader.memory[self._totals], address))

        def fold(place: Dim) -> None:
            address = reader.kernel.outputs[0].address((outer, place, inner))
            total = frame.load(reader.memory[0], address)
            total = self._fold_parts(reader, (outer, first, inner), first, total)
            if self._in_chunks:
                rest = ((first // CHUNK + 1) * CHUNK, self._picks, CHUNK)
                total = self._while_at(reader, key, rest, total, add_chunk)
            frame.store(reader.memory[0], address, total)

        place = key.convert("arith.extui", word_type())
        frame.when_positive(
            self._starts_run(reader, first), lambda: scatter.at_place(reader, place, fold)
        )

    def _fold_parts(self, reader: GpuReader, index: Shape, first: Dim, total: Num) -> Num:
        """From `first`, to the end of the run or chunk that the sorted `index` is in."""
        outer, position, inner = index
        end = self._picks
        if self._in_chunks:
            end = dims.minimum((position // CHUNK + 1) * CHUNK, end)

        def add(position: Dim, total: Num) -> Num:
            return self._scatter.combine(total, self._part(reader, (outer, position, inner)))

        key = self._sorter.sorted(reader, 0, position).key
        return self._while_at(reader, key, (first, end, 1), total, add)

    def _part(self, reader: GpuReader, index: Shape) -> Num:
        origin = self._sorter.sorted(reader, 0, index[1]).origin
        pick = reader.frame.name_unsigned(origin, self._picks)
        return reader.read(self._scatter.parts, (index[0], pick, index[2]))

    def _starts_run(self, reader: GpuReader, position: Dim) -> Dim:
        """1 or 0."""
        positions = (dims.maximum(position - 1, 0), position)
        earlier, key = (self._sorter.sorted(reader, 0, n).key for n in positions)
        return reader.frame.name_unsigned(
            key.differs(earlier) | reader.frame.index(position).equals(0)
        )

    def _while_at(
        self,
        reader: GpuReader,
        key: Num,
        positions: tuple[Dim, Dim, int],
        total: Num,
        add: Callable[[Dim, Num], Num],
    ) -> Num:
        """Fold `add` over a range of positions, for as long as they have `key`."""
        frame, (first, end, step) = reader.frame, positions

        def goes_on(carried: list[Num]) -> Num:
            with frame.scope():
                position = frame.name(carried[0])
                found = self._sorter.sorted(reader, 0, dims.minimum(position, self._picks - 1)).key
                return found.equals(key) & (frame.index(end - position) > 0)

        def advance(carried: list[Num]) -> list[Num]:
            with frame.scope():
                added = add(frame.name(carried[0], self._picks), carried[1])
                return [carried[0] + step, added]

        return while_loop([frame.index(first), total], goes_on, advance)[1]


def _atomically(frame: GpuFrame, operation: int, memory: Memory, address: Dim, value: Num) -> None:
    op = atomically(operation, frame.at(memory, address).pointer, value, frame.target)
    if not frame.target.is_nvidia:
        # True of what hipMalloc gives. Without it gfx1100 takes a maximum by compare-and-swap.
        op.attributes["rocdl.no_fine_grained_memory"] = ir.UnitAttr.get()
