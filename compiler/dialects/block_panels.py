"""A block-quantised matrix [columns, depth], laid out for a product's kernel.

    codes      uint8   [panels, groups, lines, width, run]
    scales     float16 [panels, blocks, kinds, width]
    multiples  int8    [panels, groups, kinds, width]

A panel has `width` columns. A step is `run` neighbouring codes of one column, which one lane of a
dot product takes. The steps of a group share lines: those of a plane of 4 bits two to a byte, and
so on. Codes of 5 and 6 bits have a second plane after the first. No bit is spent on padding.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from tensorc.dialects import dims
from tensorc.dialects.blocks import Format, Parts
from tensorc.dialects.dims import Dim
from tensorc.dialects.types import U8

if TYPE_CHECKING:
    from tensorc.dialects.builder import Builder, Value


def _planes(format: Format) -> Iterator[tuple[int, int]]:
    """The bits of each, and their place in the code."""
    low = 8 if format.bits == 8 else 4
    yield low, 0
    if format.bits > low:
        yield format.bits - low, low


def longest_run(format: Format) -> int:
    """With which the narrowest plane still fills a line."""
    return format.group * min(bits for bits, _ in _planes(format)) // 8


def pack(b: Builder, format: Format, parts: Parts, width: int, run: int) -> Parts:
    def in_panels(x: Value) -> Value:
        columns, *rest = b.shape(x)
        panels, zeros = dims.ceil_divide(columns, width), [0] * len(rest)
        padded = b.pad(x, [0, *zeros], [panels * width - columns, *zeros])
        order = [0, 2, 3, 1, *range(4, len(rest) + 2)]
        return b.transpose(b.reshape(padded, (panels, width, *rest)), order)

    columns, groups, _ = b.shape(parts.codes)
    planes = []
    for bits, place in _planes(format):
        per_byte = 8 // bits
        shape = (columns, groups, format.group // run // per_byte, per_byte, run)
        plane = b.reshape(parts.codes, shape)
        if bits < format.bits:
            plane = b.apply("and", b.apply("shr", plane, place), (1 << bits) - 1)
        shifts = b.constant(np.arange(per_byte)[:, None] * bits, U8)
        planes.append(b.reduce("add", b.apply("shl", plane, shifts), [3]))
    multiples = None if parts.multiples is None else in_panels(parts.multiples)
    return Parts(in_panels(b.concat(planes, 2)), in_panels(parts.scales), multiples)


def unpack(b: Builder, format: Format, packed: Parts) -> Parts:
    """Views and element-wise ops, which a kernel computes where it reads them."""

    def by_columns(x: Value) -> Value:
        panels, count, lines, width, *run = b.shape(x)
        moved = b.transpose(x, [0, 3, 1, 2, *range(4, b.rank(x))])
        return b.reshape(moved, (panels * width, count, lines, *run))

    multiples = None if packed.multiples is None else by_columns(packed.multiples)
    codes = _codes(b, format, by_columns(packed.codes))
    return Parts(codes, by_columns(packed.scales), multiples)


def pick(b: Builder, format: Format, packed: Parts, columns: Value) -> Parts:
    """Those of some columns, whose numbers are a vector."""
    width = b.shape(packed.codes)[3]
    where = [b.div(columns, width), b.apply("rem", columns, width)]

    def picked(x: Value) -> Value:
        return b.gather(b.transpose(x, [0, 3, 1, 2, *range(4, b.rank(x))]), where)

    multiples = None if packed.multiples is None else picked(packed.multiples)
    return Parts(_codes(b, format, picked(packed.codes)), picked(packed.scales), multiples)


def _codes(b: Builder, format: Format, lines: Value) -> Value:
    columns, groups, _, run = b.shape(lines)
    first: Dim = 0
    planes = []
    for bits, place in _planes(format):
        per_byte = 8 // bits
        count = format.group // run // per_byte
        plane = b.reshape(b.narrow(lines, 2, first, count), (columns, groups, count, 1, run))
        if per_byte > 1:
            shifts = b.reshape(b.cast(b.mul(b.iota(per_byte), bits), U8), (per_byte, 1))
            plane = b.apply("and", b.apply("shr", plane, shifts), (1 << bits) - 1)
        plane = b.reshape(plane, (columns, groups, format.group))
        planes.append(b.apply("shl", plane, place) if place else plane)
        first += count
    return functools.reduce(functools.partial(b.apply, "or"), planes)


def read(format: Format, packed: Parts) -> Parts:
    """`unpack`, of arrays."""

    def by_column(x: np.ndarray) -> np.ndarray:
        return np.moveaxis(x, 3, 1).reshape(-1, *x.shape[1:3], *x.shape[4:])

    lines = by_column(packed.codes)
    scales, multiples = (x if x is None else by_column(x) for x in packed[1:])
    codes = np.zeros((*lines.shape[:2], format.group), U8)
    for bits, place in _planes(format):
        plane, lines = np.split(lines, [format.group // lines.shape[3] * bits // 8], 2)
        shifts = np.arange(0, 8, bits, dtype=U8)[:, None]
        codes |= (plane[..., None, :] >> shifts & (1 << bits) - 1).reshape(codes.shape) << place
    return Parts(codes, scales, multiples)
