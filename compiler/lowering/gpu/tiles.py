"""Blocks of a matrix in shared memory, and vectors of what is read from them.

A tile has an outer axis (the rows of a left operand, or the columns of a right one) and a depth.
Whichever is contiguous runs along its lines. Elements keep the form that they have in memory.
"""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import TypeVar

from tensorc.dialects import dims
from tensorc.dialects.dims import Dim
from tensorc.dialects.num import Num
from tensorc.lowering import elements
from tensorc.lowering.emitting import Pointer
from tensorc.lowering.gpu.frame import GpuFrame
from tensorc.lowering.kernels.frame import Memory
from tensorc.lowering.kernels.lanes import joined, picked

BANK_BYTES = 128
"""One word of each bank."""

_Integer = TypeVar("_Integer", int, Num)


@dataclass(frozen=True)
class Swizzle:
    """Each `span` chunks are permuted by XOR with a key, which changes every `period` lines."""

    chunk_bytes: int = 16
    span: int = 1
    period: int = 1

    @staticmethod
    def down_lines(line_bytes: int, chunk_bytes: int = 16) -> Swizzle:
        """One under which the same chunk of neighbouring lines falls in different banks."""
        window = min(line_bytes & -line_bytes, BANK_BYTES)
        return Swizzle(chunk_bytes, max(window // chunk_bytes, 1), BANK_BYTES // window)


@dataclass(frozen=True)
class Tile:
    frame: GpuFrame
    memory: Memory
    outer: int
    depth: int
    depth_last: bool
    swizzle: Swizzle

    def slot(self, number: Dim) -> Tile:
        """The tile at that place in an array of them, of which this is the first."""
        memory = self.frame.at(self.memory, number * self.outer * self.depth)
        return dataclasses.replace(self, memory=memory)

    def pointer(self, outer: Dim, depth: Dim) -> Pointer:
        frame, swizzle, window = self.frame, self.swizzle, self.swizzle.span * self._chunk
        line, position = (outer, depth) if self.depth_last else (depth, outer)
        address = line * (self.depth if self.depth_last else self.outer) + position
        if swizzle.span == 1:
            return frame.at(self.memory, address).pointer
        # Constants that the XOR does not change stay outside it, to become immediate offsets.
        line -= _whole_part(line, swizzle.span * swizzle.period)
        if all(c % swizzle.period == 0 for term, c in dims.terms(line).items() if term):
            line = line // swizzle.period * swizzle.period
        offset = _whole_part(address, window)
        if isinstance(address, int) and isinstance(line, int):
            return frame.at(self.memory, address ^ self._key(line)).pointer
        moved = frame.index(address - offset) ^ self._key(frame.index(line))
        return frame.at(self.memory, frame.name(moved) + offset).pointer

    def load(self, outer: Dim, depth: Dim, count: int) -> Num:
        """A vector of `count` elements along a line, from a multiple of `count` on."""
        element, most = elements.memory_type(self.memory.dtype), self._widest(count)
        pointers = self._pointers(outer, depth, count)
        return joined([pointer.load(element, most, aligned=most) for pointer in pointers])

    def store(self, outer: Dim, depth: Dim, stored: Num) -> None:
        """A scalar, or a vector along a line, from a multiple of its length on."""
        count = stored.lanes or 1
        most = self._widest(count)
        for number, pointer in enumerate(self._pointers(outer, depth, count)):
            lanes = range(number * most, (number + 1) * most)
            pointer.store(stored if most == count else picked(stored, lanes), most)

    @property
    def _chunk(self) -> int:
        return self.swizzle.chunk_bytes // self.memory.dtype.itemsize

    def _key(self, line: _Integer) -> _Integer:
        swizzle = self.swizzle
        return ((line >> (swizzle.period.bit_length() - 1)) & (swizzle.span - 1)) * self._chunk

    def _widest(self, count: int) -> int:
        return min(count, self._chunk, self.frame.target.vector_bytes // self.memory.dtype.itemsize)

    def _pointers(self, outer: Dim, depth: Dim, count: int) -> list[Pointer]:
        steps = range(0, count, self._widest(count))
        if self.depth_last:
            return [self.pointer(outer, depth + step) for step in steps]
        return [self.pointer(outer + step, depth) for step in steps]


def _whole_part(place: Dim, unit: int) -> int:
    """The multiples of `unit` in its constant term."""
    return dims.terms(place).get((), 0) // unit * unit
