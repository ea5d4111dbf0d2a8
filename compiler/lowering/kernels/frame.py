"""Loops, vector lanes and memory access inside one task of a kernel.

Every loop counter is a `dims.Symbol` with its range, and so is the lane of a vector. An address is
then a polynomial, and its slope in the lane tells a broadcast from a vector load from a gather.
"""

from __future__ import annotations

import abc
import contextlib
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from mlir import ir

from tensorc.dialects import dims, num
from tensorc.dialects.dims import Dim, Symbol
from tensorc.dialects.num import Num, integer
from tensorc.dialects.types import DType
from tensorc.lowering import elements, emitting
from tensorc.lowering.emitting import Pointer, word_type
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


class Frame(abc.ABC):
    def __init__(self, target: Target) -> None:
        self.target = target
        self.lanes: Lanes | None = None
        self.known: ChainMap[Any, Num] = ChainMap()
        """Values already computed, in the scopes that dominate the insertion point."""
        self.outside: Callable[[Symbol], Num]
        """Gives the values of the kernel's own symbols."""
        self.addresses: list[Dim] = []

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

    def name_unsigned(self, number: Num, size: Dim | None = None) -> Dim:
        """`name`, for an unsigned number that may be narrower than an index."""
        return self.name(number.convert("arith.extui", word_type()), size)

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

    # Memory

    def at(self, memory: Memory, address: Dim) -> Memory:
        element = elements.memory_type(memory.dtype)
        return Memory(memory.pointer.offset(self.index(address), element), memory.dtype)

    def slope(self, address: Dim) -> tuple[Dim | None, Dim]:
        """From lane to lane, and the first lane's address; or None, and every lane's."""
        self.addresses.append(address)
        if self.lanes is None:
            return 0, address
        stride, base = dims.split_linear(address, self.lanes.symbol) or (None, address)
        if stride is None or any(map(_is_vector, (*dims.symbols(base), *dims.symbols(stride)))):
            return None, address
        return stride, base

    @abc.abstractmethod
    def load(self, memory: Memory, address: Dim) -> Num: ...

    @abc.abstractmethod
    def store(self, memory: Memory, address: Dim, value: Num) -> None: ...


def _is_vector(symbol: Symbol) -> bool:
    return isinstance(symbol.origin, Num) and symbol.origin.lanes is not None
