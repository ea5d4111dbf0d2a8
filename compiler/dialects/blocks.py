"""Block-quantised numbers, in the layouts of GGUF.

An element is `scale * (code - zero) - offset`. Each `group` of elements has one scale and offset,
which are float16s of their block, or those times a small integer of the group's own.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tensorc.dialects.types import F16, F32, I8, U8, Array, DType

if TYPE_CHECKING:
    from tensorc.dialects.builder import Builder, Value


class _Bits(NamedTuple):
    """For each element of a field: `(block[byte] >> shift & mask) << place`."""

    byte: Array
    shift: Array | int
    mask: Array | int
    place: int = 0


@dataclass(frozen=True)
class _Field:
    dtype: DType
    pieces: tuple[_Bits, ...]
    flipped: int = 0
    """Bits to invert, which makes a signed code unsigned."""

    @property
    def _unsigned(self) -> DType:
        return np.dtype(f"u{self.dtype.itemsize}")

    def read(self, blocks: Array) -> Array:
        total = np.array(self.flipped, self._unsigned)
        for byte, shift, mask, place in self.pieces:
            bits = blocks[..., byte] >> np.asarray(shift, U8) & np.asarray(mask, U8)
            total = total ^ bits.astype(self._unsigned) << place
        return total.view(self.dtype)

    def emit(self, b: Builder, blocks: Value) -> Value:
        pieces = []
        for byte, shift, mask, place in self.pieces:
            bits = b.gather(blocks, [b.constant(byte)], b.rank(blocks) - 1)
            if np.any(np.not_equal(mask, 255)):
                bits = b.apply("shr", bits, b.constant(shift, U8))
                bits = b.apply("and", bits, b.constant(mask, U8))
            bits = b.cast(bits, self._unsigned)
            pieces.append(b.apply("shl", bits, place) if place else bits)
        total = functools.reduce(functools.partial(b.apply, "or"), pieces)
        return b.bitcast(b.apply("xor", total, self.flipped) if self.flipped else total, self.dtype)


class Parts(NamedTuple):
    """Tensors of the IR, or arrays. Their leading axes are those of the blocks."""

    codes: Any
    """uint8 [..., groups, group]."""
    scales: Any
    """float16 [..., blocks, kinds]: the scale, and then the offset if there is one."""
    multiples: Any = None
    """int8 [..., groups, kinds], if a block has several groups."""


@dataclass(frozen=True)
class Format:
    size: int
    bytes: int
    group: int
    bits: int
    zero: int
    codes: _Field
    scales: _Field
    multiples: _Field | None = None

    @property
    def kinds(self) -> int:
        """2 if it has offsets, and otherwise 1."""
        return len(self.scales.pieces[0].byte)

    def parts(self, b: Builder, blocks: Value) -> Parts:
        *outer, length = b.shape(blocks)
        count = length // self.bytes
        groups = count * (self.size // self.group)
        blocks = b.reshape(blocks, (*outer, count, self.bytes))
        codes = b.reshape(self.codes.emit(b, blocks), (*outer, groups, self.group))
        multiples = self.multiples and b.reshape(
            self.multiples.emit(b, blocks), (*outer, groups, self.kinds)
        )
        return Parts(codes, self.scales.emit(b, blocks), multiples)

    def read_parts(self, blocks: Array) -> Parts:
        *outer, length = blocks.shape
        count = length // self.bytes
        groups = count * (self.size // self.group)
        blocks = blocks.reshape(*outer, count, self.bytes)
        codes = self.codes.read(blocks).reshape(*outer, groups, self.group)
        if self.multiples is None:
            return Parts(codes, self.scales.read(blocks))
        multiples = self.multiples.read(blocks).reshape(*outer, groups, self.kinds)
        return Parts(codes, self.scales.read(blocks), multiples)

    def factors(self, b: Builder, parts: Parts) -> list[Value]:
        """Each group's scale, and then its offset if there is one: float32 [..., groups, 1]."""
        factors = b.cast(parts.scales, F32)
        if parts.multiples is not None:
            *outer, count, _ = b.shape(factors)
            shape = (*outer, count, self.size // self.group, self.kinds)
            repeated = b.broadcast(b.reshape(factors, (*outer, count, 1, self.kinds)), shape)
            multiples = b.cast(parts.multiples, F32)
            factors = b.mul(b.reshape(repeated, b.shape(multiples)), multiples)
        return [b.narrow(factors, b.rank(factors) - 1, kind, 1) for kind in range(self.kinds)]

    def read_factors(self, parts: Parts) -> list[Array]:
        factors = parts.scales.astype(F32)
        if parts.multiples is not None:
            factors = factors.repeat(self.size // self.group, -2) * parts.multiples
        return [factors[..., kind, None] for kind in range(self.kinds)]

    def values(self, b: Builder, parts: Parts) -> Value:
        """float32 [..., elements]."""
        scale, *offsets = self.factors(b, parts)
        values = b.mul(b.sub(b.cast(parts.codes, F32), self.zero), scale)
        *outer, groups, _ = b.shape(values)
        return b.reshape(functools.reduce(b.sub, offsets, values), (*outer, groups * self.group))

    def read_values(self, parts: Parts) -> Array:
        scale, *offsets = self.read_factors(parts)
        values: Array = (parts.codes.astype(F32) - self.zero) * scale
        for offset in offsets:
            values -= offset
        return values.reshape(*values.shape[:-2], values.shape[-2] * self.group)

    def quantize(self, b: Builder, x: Value) -> Parts:
        """float32 [..., elements], rounded as llama.cpp does, for a format without multiples."""
        *outer, length = b.shape(x)
        x = b.reshape(x, (*outer, length // self.size, self.size))
        low, high = (b.reduce(end, x, [len(outer) + 1], keepdims=True) for end in ("min", "max"))
        if self.bits == 8:
            scale = b.div(b.apply("max", b.apply("neg", low), high), self.zero - 1)
        else:
            # There is one more code below zero than above, and the largest element gets it.
            extreme = b.select(b.apply("lt", high, b.apply("neg", low)), low, high)
            scale = b.div(extreme, -self.zero)
        inverse = b.select(b.apply("eq", scale, 0), 0, b.div(1, scale))
        codes = b.apply("min", b.add(b.mul(x, inverse), self.zero + 0.5), 2 * self.zero - 1)
        return Parts(b.cast(codes, U8), b.cast(scale, F16))


def _plane(start: int, count: int, bits: int, run: int, place: int = 0) -> _Bits:
    """Each `run` bytes hold `run` elements in their lowest bits, then the next ones above those."""
    element, per_byte = np.arange(count), 8 // bits
    byte = start + element // (run * per_byte) * run + element % run
    return _Bits(byte, element // run % per_byte * bits, (1 << bits) - 1, place)


def _codes(*pieces: _Bits) -> _Field:
    return _Field(U8, pieces)


def _halves(*starts: int) -> _Field:
    return _Field(F16, tuple(_Bits(np.array(starts) + n, 0, 255, 8 * n) for n in range(2)))


def _six_bit_multiples() -> _Field:
    """The first four groups have bytes of their own, whose top bits belong to the last four."""
    group, kind = np.divmod(np.arange(16), 2)
    own, is_late = 4 + group % 4 + 4 * kind, group >= 4
    low = _Bits(np.where(is_late, 8 + group, own), 4 * kind * is_late, np.where(is_late, 15, 63))
    return _Field(I8, (low, _Bits(own, 6, 3 * is_late, 4)))


_Q8_0 = _Field(U8, (_plane(2, 32, 8, 32),), flipped=128)
_Q5_0 = _codes(_plane(6, 32, 4, 16), _plane(2, 32, 1, 1, 4))
_Q4_K = _codes(_plane(16, 256, 4, 32))
_Q5_K = _codes(_plane(48, 256, 4, 32), _plane(16, 256, 1, 32, 4))
_Q6_K = _codes(_plane(0, 256, 4, 64), _plane(128, 256, 2, 32, 4))

FORMATS = {
    "q8_0": Format(32, 34, 32, 8, 128, _Q8_0, _halves(0)),
    "q4_0": Format(32, 18, 32, 4, 8, _codes(_plane(2, 32, 4, 16)), _halves(0)),
    "q5_0": Format(32, 22, 32, 5, 16, _Q5_0, _halves(0)),
    "q4_k": Format(256, 144, 32, 4, 0, _Q4_K, _halves(0, 2), _six_bit_multiples()),
    "q5_k": Format(256, 176, 32, 5, 0, _Q5_K, _halves(0, 2), _six_bit_multiples()),
    "q6_k": Format(256, 210, 16, 6, 32, _Q6_K, _halves(208), _Field(I8, (_plane(192, 16, 8, 16),))),
}
