"""Loops, vector lanes and memory access inside one task of a kernel.

Every loop counter is a `dims.Symbol` with its range, and so is the lane of a vector. An address is
then a polynomial, and its slope in the lane tells a broadcast from a vector load from a gather.
"""

from __future__ import annotations

import contextlib
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from mlir import ir
from mlir.dialects import vector

from tensorc.dialects import dims, num
from tensorc.dialects.dims import Dim, Symbol
from tensorc.dialects.num import Num, integer
from tensorc.dialects.types import DType
from tensorc.lowering import elements, emitting
from tensorc.lowering.emitting import BUFFER_ALIGNMENT, Pointer, word_type
from tensorc.lowering.targets import Target

Span = tuple[Dim, Dim]
"""From the first up to, not including, the second."""


@dataclass(frozen=True)
class Memory:
    pointer: Pointer
    dtype: DType


@dataclass(frozen=True)
class Lanes:
    symbol: Symbol
    width: int
    mask: Num | None


class Frame:
    def __init__(self, target: Target, scratch: Pointer | None = None) -> None:
        self.target = target
        self.lanes: Lanes | None = None
        self.known: ChainMap[Any, Num] = ChainMap()
        """Values already computed, in the scopes that dominate the insertion point."""
        self.outside: Callable[[Symbol], Num]
        """Gives the values of the kernel's own symbols."""
        self.addresses: list[Dim] = []
        self.scratch_bytes: Dim = 0
        self._scratch = scratch
        self._prefetched: set[Symbol] | None = None

    # Indices

    def index(self, dim: Dim) -> Num:
        return num.evaluate(dim, word_type(), self._symbol_value)

    def _symbol_value(self, symbol: Symbol) -> Num:
        return symbol.origin if isinstance(symbol.origin, Num) else self.outside(symbol)

    def name(self, value: Num | Dim, size: Dim | None = None) -> Dim:
        """One symbol for `value`, which the caller knows to lie in [0, size) if that is given."""
        if isinstance(value, int):
            return value
        bound = value if isinstance(value, Num) else self.index(value)
        symbol = Symbol("i", origin=bound) if size is None else Symbol("i", 0, size - 1, bound)
        return symbol.expr

    # Control flow

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        outer = self.known
        self.known = outer.new_child()
        try:
            yield
        finally:
            self.known = outer

    def fold(
        self,
        size: Dim,
        initial: Sequence[Num],
        step: Callable[[Dim, list[Num]], Sequence[Num]],
        span: Span | None = None,
        unroll: int = 1,
    ) -> list[Num]:
        """A loop over range(size), or over a span inside it."""
        first, end = span or (0, size)
        if dims.is_nonnegative(first - end) or size == 0:
            return list(initial)

        def trip(position: Num | Dim, carried: list[Num]) -> Sequence[Num]:
            with self.scope():
                return step(0 if size == 1 else self.name(position, size), carried)

        if end - first == 1:
            return list(trip(first, list(initial)))
        return emitting.for_range(self.index(first), self.index(end), initial, trip, unroll)

    def loop(self, size: Dim, body: Callable[[Dim], None], span: Span | None = None) -> None:
        def step(position: Dim, _: list[Num]) -> list[Num]:
            body(position)
            return []

        self.fold(size, [], step, span)

    def when_positive(
        self, margin: Dim, body: Callable[[], Sequence[Num] | None], kept: Sequence[Num] = ()
    ) -> list[Num]:
        if dims.is_nonnegative(-margin):
            return list(kept)
        with self.scope():
            if dims.is_nonnegative(margin - 1):
                return list(body() or ())
            return emitting.if_then(self.index(margin) > 0, kept, body)

    # Vectors

    @contextlib.contextmanager
    def vector(self, width: int, active: Dim | None = None) -> Iterator[Dim]:
        """Yields the lane. A static `active` narrows the vector, and a dynamic one masks it."""
        if isinstance(active, int):
            width, active = active, None
        if width == 1:
            yield 0
            return
        steps = ir.DenseElementsAttr.get(np.arange(width), type=num.shaped(word_type(), width))
        numbers = num.emit("arith.constant", steps.type, value=steps)
        mask = None
        if active is not None:
            narrow = [x.convert("arith.trunci", integer(32)) for x in (numbers, self.index(active))]
            mask = narrow[0] < narrow[1]
        lane = Symbol("lane", 0, (active or width) - 1, numbers)
        outer, self.lanes = self.lanes, Lanes(lane, width, mask)
        try:
            with self.scope():
                yield self.lanes.symbol.expr
        finally:
            self.lanes = outer

    @property
    def width(self) -> int | None:
        return self.lanes.width if self.lanes else None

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

    def at(self, memory: Memory, address: Dim) -> Memory:
        element = elements.memory_type(memory.dtype)
        return Memory(memory.pointer.offset(self.index(address), element), memory.dtype)

    def _access(self, memory: Memory, address: Dim) -> tuple[Pointer, Dim | None]:
        """The first lane's pointer and the stride; or a pointer for each lane, and None."""
        self.addresses.append(address)
        if self.lanes is None:
            return self.at(memory, address).pointer, 0
        stride, base = dims.split_linear(address, self.lanes.symbol) or (None, address)
        varies = any(_is_vector(symbol) for symbol in dims.symbols(base))
        is_masked = self.lanes.mask is not None and stride not in (0, 1)
        if stride is None or varies or is_masked or any(map(_is_vector, dims.symbols(stride))):
            return self.at(memory, address).pointer, None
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
            stored = num.emit("vector.from_elements", num.shaped(element, self.width), *each)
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


def lane_of(value: Num, lane: int) -> Num:
    return Num(vector.extract(value.value, [], [lane]))


def _is_vector(symbol: Symbol) -> bool:
    return isinstance(symbol.origin, Num) and symbol.origin.lanes is not None
