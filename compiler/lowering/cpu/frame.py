"""Vectors and memory access on a CPU, where a tail is narrowed or masked."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from mlir.dialects import vector

from tensorc.dialects import dims, num
from tensorc.dialects.dims import Dim, Symbol
from tensorc.dialects.num import Num, integer
from tensorc.dialects.types import DType
from tensorc.lowering import elements
from tensorc.lowering.emitting import BUFFER_ALIGNMENT, Pointer, word
from tensorc.lowering.kernels.frame import Frame, Memory, Span
from tensorc.lowering.kernels.lanes import joined, lane_of, transposed
from tensorc.lowering.targets import CpuTarget


@dataclass(frozen=True)
class _Square:
    """The row being computed, among `side` of them."""

    symbol: Symbol
    """Stands for `row`, so that what is proved of its addresses holds for the other rows' too."""
    row: int
    side: int


class CpuFrame(Frame):
    target: CpuTarget

    def __init__(self, target: CpuTarget, scratch: Pointer | None = None) -> None:
        super().__init__(target)
        self.scratch_bytes: Dim = 0
        self._scratch = scratch
        self._prefetched: set[Symbol] | None = None
        self._square: _Square | None = None

    def sweep(
        self, size: Dim, width: int, body: Callable[[Dim], None], span: Span | None = None
    ) -> None:
        """`body` for each position below `size`, a vector at a time. `span` counts vectors."""
        whole = size // width

        def full(count: Dim) -> None:
            with self.vector(width) as lane:
                body(count * width + lane)

        def tail() -> None:
            with self.vector(width, size % width) as lane:
                body(whole * width + lane)

        first, end = span or (0, whole + 1)
        self.loop(whole, full, (first, dims.minimum(end, whole)))
        self.when_positive(dims.minimum(size % width, end - whole), tail)

    @property
    def is_masked(self) -> bool:
        return self.lanes is not None and self.lanes.mask is not None

    def rows_together(self, first: Dim, side: int, size: Dim, body: Callable[[Dim], None]) -> None:
        """`body` for `side` positions of range(size), a power of two, inside one vector.

        An operand that is contiguous from each to the next is read so, and transposed in registers.
        """
        top = self.name(self.index(first), size - side + 1)
        try:
            for row in range(side):
                self._square = _Square(Symbol("row", 0, side - 1, word(row)), row, side)
                body(top + self._square.symbol.expr)
        finally:
            self._square = None

    def _load_from_square(self, memory: Memory, address: Dim) -> Num | None:
        square, (stride, base) = self._square, self.slope(address)
        if square is None or self.lanes is None or stride is None or stride in (0, 1):
            return None
        slope, corner = dims.split_linear(base, square.symbol) or (None, base)
        fits = self.lanes.width in (square.side, 2 * square.side, 4 * square.side)
        if slope != 1 or square.symbol in dims.symbols(stride) or not fits or self.is_masked:
            return None
        element = elements.memory_type(memory.dtype)
        keys = [(memory.pointer.value, corner, stride, self.width, n) for n in range(square.side)]
        if keys[0] not in self.known:
            pointer, step = self.at(memory, corner).pointer, self.index(stride)
            columns = [
                pointer.offset(step * lane, element).load(element, square.side)
                for lane in range(self.lanes.width)
            ]
            self.known.update(zip(keys, transposed(columns), strict=True))
        return self.known[keys[square.row]]

    def filled(self, value: Num, filler: Num) -> Num:
        """`value` as wide as `filler`, which shows wherever no lane is active."""
        width, active = filler.lanes or 1, self.width or 1
        if self.lanes and self.lanes.mask is not None:
            return self.lanes.mask.select(value, filler)
        if active == width:
            return value.spread(filler.lanes)
        order = [*range(active), *range(2 * active, active + width)]
        return Num(vector.shuffle(value.spread(active).value, filler.value, order))

    # Memory

    def scratch(self, count: Dim, dtype: DType) -> Memory:
        """Memory of this thread's own. `count` may depend on the kernel's symbols only."""
        assert self._scratch is not None
        pointer = self._scratch.offset(self.index(self.scratch_bytes), integer(8))
        lines = dims.ceil_divide(count * dtype.itemsize, BUFFER_ALIGNMENT)
        self.scratch_bytes += lines * BUFFER_ALIGNMENT
        return Memory(pointer, dtype)

    def _access(self, memory: Memory, address: Dim) -> tuple[Pointer, Dim | None]:
        """The first lane's pointer and the stride; or a pointer for each lane, and None."""
        stride, base = self.slope(address)
        if self.lanes and self.lanes.mask is not None and stride not in (0, 1):
            stride, base = None, address
        return self.at(memory, base).pointer, stride

    def _mask(self) -> Num:
        assert self.lanes is not None
        mask = self.lanes.mask
        return num.constant(1, integer(1), self.lanes.width) if mask is None else mask

    @contextlib.contextmanager
    def prefetching(self, varying: Dim) -> Iterator[None]:
        """Loads and stores do nothing, but prefetch if their address depends on `varying`."""
        self._prefetched = set(dims.symbols(varying))
        try:
            with self.scope():
                yield
        finally:
            self._prefetched = None

    def _only_prefetches(self, memory: Memory, address: Dim) -> bool:
        if self._prefetched and not self._prefetched.isdisjoint(dims.symbols(address)):
            self.at(memory, address).pointer.prefetch()
        return self._prefetched is not None

    def load(self, memory: Memory, address: Dim) -> Num:
        if self._only_prefetches(memory, address):
            return num.constant(0, elements.register_type(memory.dtype))
        element = elements.memory_type(memory.dtype)
        if self._square and (stored := self._load_from_square(memory, address)) is not None:
            return elements.from_memory(stored, memory.dtype, self.target)
        pointer, stride = self._access(memory, address)
        if self.lanes is None or stride == 0:
            stored = pointer.load(element)
        elif stride is None or self.lanes.mask is not None:
            stored = pointer.load_masked(element, self._mask())
        elif stride == 1:
            stored = pointer.load(element, self.width)
        else:
            step = self.index(stride)
            each = [
                pointer.offset(step * n, element).load(element) for n in range(self.lanes.width)
            ]
            stored = joined(each)
        return elements.from_memory(stored, memory.dtype, self.target)

    def store(self, memory: Memory, address: Dim, value: Num) -> None:
        if self._only_prefetches(memory, address):
            return
        stored = elements.to_memory(value.spread(self.width), memory.dtype, self.target)
        pointer, stride = self._access(memory, address)
        if self.lanes is None or (stride == 1 and self.lanes.mask is None):
            pointer.store(stored)
        elif stride is None or self.lanes.mask is not None:
            pointer.store_masked(stored, self._mask())
        else:
            step = self.index(stride)
            for lane in range(self.lanes.width):
                pointer.offset(step * lane, stored.element).store(lane_of(stored, lane))
