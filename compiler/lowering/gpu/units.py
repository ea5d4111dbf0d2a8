"""Matrix units: one warp's `total += left @ right` for a small fixed shape, on each kind of GPU.

A fragment is one vector in each lane. `position` tells which elements of the total a lane holds.
Layouts are those of the PTX manual and of AMD's CDNA 3 and RDNA 3 manuals. The whole warp must
reach every method that emits code.
"""

import abc
from collections.abc import Sequence

from mlir import ir
from mlir.dialects import llvm

from tensorc.dialects import num, types
from tensorc.dialects.dims import Dim
from tensorc.dialects.num import Num, integer
from tensorc.dialects.types import F16, F32, DType
from tensorc.lowering import elements
from tensorc.lowering.emitting import Pointer
from tensorc.lowering.gpu.frame import GpuFrame
from tensorc.lowering.gpu.tiles import Swizzle, Tile
from tensorc.lowering.kernels.lanes import joined, picked, scalars
from tensorc.lowering.targets import GpuTarget


class Unit(abc.ABC):
    rows = columns = depth = 16
    size: int
    """Elements of the total in each lane."""
    run: int
    """Each so many of those are neighbours in a row."""
    row_lanes: tuple[int, ...]
    """The masks whose XOR leads to the other lanes that hold parts of the same rows."""
    chains = False
    """Whether `as_left` works."""
    rate: int
    """Multiply-adds of one processor in a cycle, roughly."""
    most_totals = 64
    """In one lane's registers, beside fragments and addresses."""
    wanted_warps = 4
    """In a block, to keep a processor's units busy."""
    loads_ahead = False
    """Whether to hold the next fragments in registers too."""
    _reads_across_lines = True
    """Whether fragments can come from a tile whose depth is not last."""

    def __init__(self, target: GpuTarget, dtype: DType) -> None:
        """`dtype` is that of the operands' tiles."""
        self.target, self.dtype, self.wide = target, dtype, types.accumulator(dtype)

    @property
    def is_exact(self) -> bool:
        """Whether operands have all the precision of totals."""
        return self.dtype == self.wide

    def tile(
        self, frame: GpuFrame, outer: int, depth: int, depth_last: bool, slots: int = 1
    ) -> Tile:
        """Shared memory for either operand. `depth_last` is a wish, to spare a transpose."""
        depth_last = depth_last or not self._reads_across_lines
        line_bytes = (depth if depth_last else outer) * self.dtype.itemsize
        memory = frame.shared(slots * outer * depth, self.dtype)
        return Tile(frame, memory, outer, depth, depth_last, self._swizzle(line_bytes, depth_last))

    def zero(self) -> Num:
        return num.constant(0, elements.register_type(self.wide), self.size)

    @abc.abstractmethod
    def position(self, lane: Dim, element: int) -> tuple[Dim, Dim]:
        """The row and column of one element of a lane's total."""

    @abc.abstractmethod
    def load_left(self, tile: Tile, lane: Dim, row: Dim, depth: Dim) -> Num:
        """The fragment whose corner is there, at multiples of the unit's shape."""

    def load_right(self, tile: Tile, lane: Dim, column: Dim, depth: Dim) -> Num:
        return self.load_left(tile, lane, column, depth)

    @abc.abstractmethod
    def multiply_add(self, left: Num, right: Num, total: Num) -> Num: ...

    def as_left(self, frame: GpuFrame, lane: Dim, total: Num) -> Num:
        """A total, rounded to the operands' dtype, as the left fragment of another product."""
        assert self.chains
        return elements.to_memory(total, self.dtype, self.target)

    def _swizzle(self, line_bytes: int, depth_last: bool) -> Swizzle:
        return Swizzle.down_lines(line_bytes)


def choose_unit(target: GpuTarget, dtype: DType) -> Unit:
    if types.is_half(dtype):
        if target.matrix_unit == "mma":
            return MmaUnit(target, dtype)
        return MfmaUnit(target, dtype) if target.matrix_unit == "mfma" else WmmaUnit(target, dtype)
    if dtype == F32 and target.matrix_unit == "mfma":
        return MfmaUnit(target, dtype)
    if dtype == F32 and target.matrix_unit == "mma" and target.tf32:
        return Tf32Unit(target, dtype)
    return FmaUnit(target, dtype)


# NVIDIA


class MmaUnit(Unit):
    """Two `mma.sync` of 16 x 8 side by side, so that one `ldmatrix` loads either fragment."""

    size, run, row_lanes, chains = 8, 2, (1, 2), True
    rate, most_totals, loads_ahead = 1024, 128, True

    def position(self, lane: Dim, element: int) -> tuple[Dim, Dim]:
        return lane // 4 + element // 2 % 2 * 8, element // 4 * 8 + lane % 4 * 2 + element % 2

    def load_left(self, tile: Tile, lane: Dim, row: Dim, depth: Dim) -> Num:
        return self._load(tile, lane, row, depth, lane // 8 % 2, lane // 16)

    def load_right(self, tile: Tile, lane: Dim, column: Dim, depth: Dim) -> Num:
        return self._load(tile, lane, column, depth, lane // 16, lane // 8 % 2)

    def _load(self, tile: Tile, lane: Dim, outer: Dim, depth: Dim, far: Dim, deep: Dim) -> Num:
        """Each eight lanes point at the lines of one quarter: `far` and `deep` say which."""
        outer, depth, line = outer + far * 8, depth + deep * (self.depth // 2), lane % 8
        if tile.depth_last:
            return _load_matrices(tile.pointer(outer + line, depth), "row")
        return _load_matrices(tile.pointer(outer, depth + line), "col")

    def multiply_add(self, left: Num, right: Num, total: Num) -> Num:
        if self.dtype == F16:
            pairs = num.shaped(types.element_type(F16), 2)
            a, b = ([num.emit("llvm.bitcast", pairs, x) for x in scalars(v)] for v in (left, right))
        else:
            a, b = scalars(left), scalars(right)
        c = scalars(total)
        return joined([*self._mma(a, b[:2], c[:4]), *self._mma(a, b[2:], c[4:])])

    def as_left(self, frame: GpuFrame, lane: Dim, total: Num) -> Num:
        return _as_words(super().as_left(frame, lane, total))

    def _mma(self, a: list[Num], b: list[Num], c: list[Num]) -> list[Num]:
        kind = "tf32" if self.dtype == F32 else types.NAMES[self.dtype.name]
        attributes = _parsed(
            shape=f"#nvvm.shape<m = 16, n = 8, k = {self.depth}>",
            layoutA="#nvvm.mma_layout<row>",
            layoutB="#nvvm.mma_layout<col>",
            multiplicandAPtxType=f"#nvvm.mma_type<{kind}>",
            multiplicandBPtxType=f"#nvvm.mma_type<{kind}>",
            operandSegmentSizes="array<i32: 4, 2, 4>",
        )
        return _four("nvvm.mma.sync", c[0].element, [*a, *b, *c], attributes)


class Tf32Unit(MmaUnit):
    depth, chains, rate = 8, False, 512

    @property
    def is_exact(self) -> bool:
        return False

    def load_left(self, tile: Tile, lane: Dim, row: Dim, depth: Dim) -> Num:
        if tile.depth_last:
            return self._rounded(super().load_left(tile, lane, row, depth))
        return self._gather(tile, lane, row, depth, [(0, 0), (8, 0), (0, 4), (8, 4)])

    def load_right(self, tile: Tile, lane: Dim, column: Dim, depth: Dim) -> Num:
        if tile.depth_last:
            return self._rounded(super().load_right(tile, lane, column, depth))
        return self._gather(tile, lane, column, depth, [(0, 0), (0, 4), (8, 0), (8, 4)])

    def _gather(
        self, tile: Tile, lane: Dim, outer: Dim, depth: Dim, quarters: Sequence[tuple[int, int]]
    ) -> Num:
        """`ldmatrix` transposes 16-bit elements only."""
        outer, depth = outer + lane // 4, depth + lane % 4
        return self._rounded(joined([tile.load(outer + i, depth + k, 1) for i, k in quarters]))

    def _rounded(self, fragment: Num) -> Num:
        """The instruction itself would truncate, which biases every sum towards zero."""
        mode = _parsed(rnd="#nvvm.fp_rnd_mode<rna>")
        floats = scalars(fragment.bitcast(elements.register_type(F32)))
        name = "nvvm.convert.float.to.tf32"
        return joined([num.emit(name, integer(32), value, **mode) for value in floats])

    def _swizzle(self, line_bytes: int, depth_last: bool) -> Swizzle:
        return Swizzle.down_lines(line_bytes, 16 if depth_last else 32)


def _load_matrices(pointer: Pointer, layout: str) -> Num:
    attributes = _parsed(
        num="4 : i32",
        layout=f"#nvvm.mma_layout<{layout}>",
        shape="#nvvm.ld_st_matrix_shape<m = 8, n = 8>",
        eltType="#nvvm.ld_st_matrix_elt_type<b16>",
    )
    return joined(_four("nvvm.ldmatrix", integer(32), [Num(pointer.value)], attributes))


def _four(
    name: str, element: ir.Type, operands: Sequence[Num], attributes: dict[str, ir.Attribute]
) -> list[Num]:
    """The members of an op's result, a struct of four."""
    result = num.emit(name, llvm.StructType.get_literal([element] * 4), *operands, **attributes)
    return [Num(llvm.extractvalue(element, result.value, [member])) for member in range(4)]


def _parsed(**attributes: str) -> dict[str, ir.Attribute]:
    return {name: ir.Attribute.parse(text) for name, text in attributes.items()}


def _as_words(halves: Num) -> Num:
    return num.emit("llvm.bitcast", num.shaped(integer(32), (halves.lanes or 0) // 2), halves)


# AMD. The instructions get their operands swapped, and so give the transposed total: a lane then
# holds part of one row, as it does of a left fragment.


class MfmaUnit(Unit):
    """For halves, and for float32 at full precision."""

    size, run, row_lanes, chains = 4, 4, (16, 32), True
    _reads_across_lines = False

    def __init__(self, target: GpuTarget, dtype: DType) -> None:
        super().__init__(target, dtype)
        self.rate = 128 if dtype == F32 else 1024

    def position(self, lane: Dim, element: int) -> tuple[Dim, Dim]:
        return lane % 16, lane // 16 * 4 + element

    def load_left(self, tile: Tile, lane: Dim, row: Dim, depth: Dim) -> Num:
        return tile.load(row + lane % 16, depth + lane // 16 * 4, 4)

    def multiply_add(self, left: Num, right: Num, total: Num) -> Num:
        if types.is_bfloat16(self.dtype):
            return self._mfma("16x16x16bf16.1k", left, right, total)
        if self.dtype == F16:
            half = types.element_type(F16)
            return self._mfma("16x16x16f16", left.bitcast(half), right.bitcast(half), total)
        # Each takes every fourth step of the depth, the same on both sides.
        for a, b in zip(scalars(left), scalars(right), strict=True):
            total = self._mfma("16x16x4f32", a, b, total)
        return total

    def _mfma(self, kind: str, left: Num, right: Num, total: Num) -> Num:
        no_broadcasts = [num.constant(0, integer(32))] * 3
        operands = [right, left, total, *no_broadcasts]
        return num.emit(f"rocdl.mfma.f32.{kind}", total.value.type, *operands)

    def _swizzle(self, line_bytes: int, depth_last: bool) -> Swizzle:
        return Swizzle.down_lines(line_bytes, 4 * self.dtype.itemsize)


class WmmaUnit(Unit):
    """Both halves of the wave hold the same operands, and alternate columns of the total."""

    size, run, row_lanes, chains = 8, 1, (16,), True
    rate = 256
    _reads_across_lines = False

    def position(self, lane: Dim, element: int) -> tuple[Dim, Dim]:
        return lane % 16, element * 2 + lane // 16

    def load_left(self, tile: Tile, lane: Dim, row: Dim, depth: Dim) -> Num:
        return tile.load(row + lane % 16, depth, 16)

    def multiply_add(self, left: Num, right: Num, total: Num) -> Num:
        if self.dtype == F16:
            left, right = (x.bitcast(types.element_type(F16)) for x in (left, right))
        name = f"rocdl.wmma.f32.16x16x16.{'f16' if self.dtype == F16 else 'bf16'}"
        return num.emit(name, total.value.type, right, left, total)

    def as_left(self, frame: GpuFrame, lane: Dim, total: Num) -> Num:
        own = super().as_left(frame, lane, total)
        words = joined([frame.shuffle(word, 16) for word in scalars(_as_words(own))])
        other = num.emit("llvm.bitcast", own.value.type, words)
        is_even = frame.index(lane) < 16
        both = joined([is_even.select(own, other), is_even.select(other, own)])
        return picked(both, [column // 2 + column % 2 * 8 for column in range(16)])


# Any GPU


class FmaUnit(Unit):
    """Ordinary multiply-adds, in any dtype. A lane holds `own_rows` by 4 of the total."""

    depth = run = 4
    wanted_warps = 8

    def __init__(
        self, target: GpuTarget, dtype: DType, lanes_down: int | None = None, own_rows: int = 4
    ) -> None:
        super().__init__(target, dtype)
        self.rate, self.most_totals = (32, 16) if dtype.itemsize == 8 else (96, 64)
        down = lanes_down or target.warp_size // 8
        self._across, self._own_rows = target.warp_size // down, own_rows
        # Neighbouring lanes read the same columns, which NVIDIA then serves in half the time.
        self._pair = min(down, 2)
        self.rows, self.columns, self.size = down * own_rows, self._across * 4, own_rows * 4
        self.row_lanes = tuple(self._pair << bit for bit in range(self._across.bit_length() - 1))

    def position(self, lane: Dim, element: int) -> tuple[Dim, Dim]:
        down = lane // (self._pair * self._across) * self._pair + lane % self._pair
        across = lane // self._pair % self._across
        return down * self._own_rows + element // 4, across * 4 + element % 4

    def load_left(self, tile: Tile, lane: Dim, row: Dim, depth: Dim) -> Num:
        return self._load(tile, row + self.position(lane, 0)[0], depth, self._own_rows)

    def load_right(self, tile: Tile, lane: Dim, column: Dim, depth: Dim) -> Num:
        return self._load(tile, column + self.position(lane, 0)[1], depth, 4)

    def _load(self, tile: Tile, outer: Dim, depth: Dim, count: int) -> Num:
        """As [count, depth]."""
        if tile.depth_last:
            stored = joined([tile.load(outer + line, depth, 4) for line in range(count)])
        else:
            lines = joined([tile.load(outer, depth + line, count) for line in range(4)])
            stored = picked(lines, [n % 4 * count + n // 4 for n in range(count * 4)])
        return elements.from_memory(stored, self.dtype, self.target)

    def multiply_add(self, left: Num, right: Num, total: Num) -> Num:
        for step in range(4):
            down = picked(left, [n // 4 * 4 + step for n in range(self.size)])
            across = picked(right, [n % 4 * 4 + step for n in range(self.size)])
            total = down.multiply_add(across, total)
        return total

    def _swizzle(self, line_bytes: int, depth_last: bool) -> Swizzle:
        """Lanes read lines that are four apart, or else neighbouring chunks of one line."""
        return Swizzle(16, 8, 4) if depth_last and line_bytes % 32 == 0 else Swizzle()
