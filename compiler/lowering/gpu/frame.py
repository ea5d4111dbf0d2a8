"""What one GPU thread does: aligned vector access, shared memory, barriers and shuffles.

A vector here is a few neighbouring elements of one thread. It is never masked.
"""

import contextlib
import math
from collections.abc import Callable, Iterator

from mlir import ir
from mlir.dialects import gpu, llvm

from tensorc.dialects import dims, num
from tensorc.dialects.dims import Dim, Shape
from tensorc.dialects.num import Num, integer
from tensorc.dialects.types import DType
from tensorc.lowering import elements
from tensorc.lowering.emitting import Pointer, linkage, pointer_type
from tensorc.lowering.kernels.frame import Frame, Lanes, Memory
from tensorc.lowering.kernels.lanes import joined, lane_of
from tensorc.lowering.targets import GpuTarget

GLOBAL_SPACE, SHARED_SPACE = 1, 3
"""LLVM's numbers, on both vendors' back ends."""
SHARED_MEMORY = "tc_shared"
SHARED_ALIGNMENT = 128


class GpuFrame(Frame):
    target: GpuTarget

    def __init__(self, target: GpuTarget, is_hopeful: bool) -> None:
        """A hopeful frame takes dynamic sizes and offsets to be multiples of what it needs."""
        super().__init__(target)
        self.shared_bytes = self._shared_in_use = 0
        self.hopes: dict[tuple[Dim, int], None] = {}
        """Each is a size and its divisor. The launcher checks them, or picks a careful kernel."""
        self._is_hopeful = is_hopeful
        self._entry = ir.InsertionPoint.current.block
        self._lasting: dict[int, Lanes | None] = {}

    # Threads

    def shared(self, count: int, dtype: DType) -> Memory:
        """Memory of this block's own, with no defined content."""
        base = Pointer(llvm.mlir_addressof(pointer_type(SHARED_SPACE), SHARED_MEMORY))
        memory = Memory(base.offset(self._shared_in_use, integer(8)), dtype)
        self._shared_in_use += count * dtype.itemsize
        self._shared_in_use += -self._shared_in_use % SHARED_ALIGNMENT
        self.shared_bytes = max(self.shared_bytes, self._shared_in_use)
        return memory

    @contextlib.contextmanager
    def shared_scope(self) -> Iterator[None]:
        """What `shared` gives inside is given again afterwards. Put a barrier between the uses."""
        outer = self._shared_in_use
        try:
            yield
        finally:
            self._shared_in_use = outer

    def barrier(self) -> None:
        """Every thread of the block must reach it."""
        gpu.BarrierOp()

    def shuffle(self, value: Num, operand: Num | int, mode: str = "xor") -> Num:
        """A scalar from another lane, by `gpu.shuffle`. The whole warp must reach it."""
        if value.bits < 32:
            wide = self.shuffle(value.convert("arith.extui", integer(32)), operand, mode)
            return wide.convert("arith.trunci", value.element)
        if isinstance(operand, int):
            operand = num.constant(operand, integer(32))
        offset = operand.convert("arith.trunci", integer(32))
        width = offset.like(self.target.warp_size)
        kind = gpu.ShuffleMode[mode.upper()]
        return Num(gpu.ShuffleOp(value.value, offset.value, width.value, kind).shuffleResult)

    def digits(self, number: Dim, shape: Shape) -> list[Dim]:
        """A symbol for each digit of the index at a row-major position."""
        pairs = zip(dims.delinearize(number, shape), shape, strict=True)
        return [0 if size == 1 else self.name(digit, size) for digit, size in pairs]

    def if_below(self, value: Dim, limit: Dim, body: Callable[[Dim], None]) -> None:
        """`body` of `value`, which it then knows to be below `limit`."""
        self.when_positive(
            limit - value, lambda: body(0 if limit == 1 else self.name(value, limit))
        )

    def is_below(self, place: Dim, limit: Dim, most: int) -> Num:
        """For a `place` in [0, most). In 32 bits, and one instruction for each further constant."""
        constant = dims.terms(place).get((), 0)
        clamped = self.index(limit).apply("arith.maxsi", 0).apply("arith.minsi", most)
        room, rest = (
            x.convert("arith.trunci", integer(32)) for x in (clamped, self.index(place - constant))
        )
        return room - rest > constant

    # Vectors

    @contextlib.contextmanager
    def lasting_vector(self, width: int) -> Iterator[Dim]:
        """Like `vector`, but what is computed inside stays known, for the next such vector."""
        if width not in self._lasting:
            with ir.InsertionPoint.at_block_begin(self._entry), self.vector(width):
                self._lasting[width] = self.lanes
        outer, self.lanes = self.lanes, self._lasting[width]
        try:
            yield self.lanes.symbol.expr if self.lanes else 0
        finally:
            self.lanes = outer

    def is_multiple(self, value: Dim, divisor: int) -> bool:
        """Whether `value` is proved, or hoped, to be a multiple of `divisor`, a power of two."""
        hopes = []
        for monomial, coefficient in dims.terms(value).items():
            missing = divisor // math.gcd(coefficient, divisor)
            if missing > 1:
                sizes = [atom.expr for atom in monomial if _is_known_to_host(atom.expr)]
                if not (sizes and self._is_hopeful):
                    return False
                hopes.append((dims.product(sizes), missing))
        self.hopes.update(dict.fromkeys(hopes))
        return True

    def alignment(self, memory: Memory, address: Dim, width: int) -> int:
        """In elements, for an access to `width` of them. `memory` itself must be aligned."""
        count = min(width & -width, self.target.vector_bytes // memory.dtype.itemsize)
        while not self.is_multiple(address, count):
            count //= 2
        return count

    # Memory

    def load(self, memory: Memory, address: Dim) -> Num:
        return elements.from_memory(self.load_stored(memory, address), memory.dtype, self.target)

    def store(self, memory: Memory, address: Dim, value: Num) -> None:
        stored = elements.to_memory(value.spread(self.width), memory.dtype, self.target)
        self.store_stored(memory, address, stored)

    def load_stored(self, memory: Memory, address: Dim) -> Num:
        """Elements in the form that they have in memory."""
        element = elements.memory_type(memory.dtype)
        stride, base = self.slope(address)
        if self.lanes is None or stride == 0:
            return self.at(memory, base).pointer.load(element)
        if stride == 1:
            aligned = self.alignment(memory, base, self.lanes.width)
            return self.at(memory, base).pointer.load(element, self.width, aligned=aligned)
        each = [pointer.load(element) for pointer in self._lane_pointers(memory, stride, base)]
        return joined(each)

    def store_stored(self, memory: Memory, address: Dim, stored: Num) -> None:
        stride, base = self.slope(address)
        if self.lanes is None or stride == 1:
            aligned = self.alignment(memory, base, self.width or 1)
            self.at(memory, base).pointer.store(stored, aligned)
            return
        for lane, pointer in enumerate(self._lane_pointers(memory, stride, base)):
            pointer.store(lane_of(stored, lane))

    def _lane_pointers(self, memory: Memory, stride: Dim | None, base: Dim) -> list[Pointer]:
        assert self.width is not None
        lanes, first = range(self.width), self.index(base)
        if stride is None:
            offsets = [lane_of(first, lane) for lane in lanes]
        else:
            step = self.index(stride)
            offsets = [first + step * lane for lane in lanes]
        element = elements.memory_type(memory.dtype)
        return [memory.pointer.offset(offset, element) for offset in offsets]


def _is_known_to_host(size: Dim) -> bool:
    return all(isinstance(symbol.origin, tuple) for symbol in dims.symbols(size))


def declare_shared_memory() -> None:
    """At the insertion point, in a `gpu.module`. Each launch gives it its size."""
    type = ir.Type.parse("!llvm.array<0 x i8>")
    llvm.GlobalOp(
        type,
        SHARED_MEMORY,
        linkage("external"),
        alignment=SHARED_ALIGNMENT,
        addr_space=SHARED_SPACE,
    )
