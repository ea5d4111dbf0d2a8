"""IR for binomials, and for element-wise powers by repeated squaring, in any of the arithmetics."""

import functools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from tensorc.dialects import dims
from tensorc.dialects.builder import Builder, Value, broadcast_shapes
from tensorc.dialects.types import F64, I64
from tensorc.passes.evolution.systems import Entry, closure
from tensorc.passes.evolution.wide import Number, Plain

U64 = np.dtype(np.uint64)

MAX_GROWTH = 2**16
"""Squaring multiplies an error by the count, which is counted up to here: the error of a longer
loop grows with its count too."""


class Binomials:
    """C(count, order) modulo 2**64, for a count that is read as unsigned.

    Division does not commute with wrapping. So the twos of `order!` leave the factors before they
    are multiplied, and its odd part is divided out by its inverse modulo 2**64.
    """

    def __init__(self, b: Builder, count: Value) -> None:
        self._b, self._count = b, b.cast(count, U64)
        self._factor = functools.cache(self._halved)

    def __call__(self, order: int) -> Value:
        # Of any 2**level factors in a row, exactly one is a multiple of 2**level.
        levels = range(1, order.bit_length())
        factors = [
            self._factor(n, sum(n < order >> level << level for level in levels))
            for n in range(order)
        ]
        odd = math.factorial(order) >> sum(order >> level for level in levels)
        product = functools.reduce(self._b.mul, factors)
        return product if odd == 1 else self._b.mul(product, pow(odd, -1, 2**64))

    def _halved(self, offset: int, times: int) -> Value:
        """`count - offset`, halved up to `times` times while it is even."""
        b = self._b
        if not times:
            return b.sub(self._count, offset) if offset else self._count
        factor = self._factor(offset, times - 1)
        return b.apply("shr", factor, b.apply("and", b.apply("not", factor), 1))


def sparse_power(
    numbers: Plain, matrix: Mapping[Entry, Number], constant_rows: Sequence[int], count: Value
) -> dict[Entry, Number]:
    """A matrix of tensors to the power `count`, element by element. `constant_rows` are rows of
    the identity, and are left out."""
    b = numbers.b
    places = [place for place in closure(list(matrix)) if place[0] not in constant_rows]
    shape = broadcast_shapes(b.shape(count), *(b.shape(entry[0]) for entry in matrix.values()))

    def pack(entries: Mapping[Entry, Number]) -> list[Value]:
        zero = numbers.constant(0)
        return [x for place in places for x in numbers.padded(entries.get(place, zero), shape)]

    def unpack(values: Sequence[Value]) -> dict[Entry, Number]:
        return dict(zip(places, groups(values, numbers.parts), strict=True))

    def times(left: Mapping[Entry, Number], right: Mapping[Entry, Number]) -> list[Value]:
        sums: dict[Entry, list[Number]] = {}
        for (row, middle), x in left.items():
            if middle in constant_rows:
                sums.setdefault((row, middle), []).append(x)
                continue
            for (_, column), y in (item for item in right.items() if item[0][0] == middle):
                sums.setdefault((row, column), []).append(numbers.mul(x, y))
        return pack({place: functools.reduce(numbers.add, xs) for place, xs in sums.items()})

    def step(position: dims.Dim, values: list[Value]) -> list[Value]:
        squared = times(unpack(values), unpack(values))
        is_set = is_odd(b, b.apply("shr", count, b.from_dim(length - 1 - position)))
        if not b.rank(count):
            return b.if_else(is_set, lambda: times(unpack(squared), matrix), lambda: squared)
        pairs = zip(times(unpack(squared), matrix), squared, strict=True)
        return [b.select(is_set, *pair) for pair in pairs]

    # The exponent of the nearest float is the bit length, or one more, which squares a 1.
    most = b.reduce("max", count, range(b.rank(count)))
    exponent = b.apply("shr", b.bitcast(b.cast(most, F64), I64), 52)
    length = b.dim(b.apply("and", b.apply("max", b.sub(exponent, 1022), 0), 127))
    identity = {place: numbers.constant(1) for place in places if place[0] == place[1]}
    return unpack(b.for_loop(0, length, 1, pack(identity), step))


def growth(b: Builder, count: Value) -> Value:
    return b.cast(b.apply("min", count, MAX_GROWTH), F64)


def peak(b: Builder, x: Value) -> Value:
    """The largest magnitude in `x`, or NaN if it holds one."""
    return b.reduce("max", b.apply("abs", x), range(b.rank(x)))


def is_odd(b: Builder, x: Value) -> Value:
    return b.apply("eq", b.apply("and", x, 1), 1)


def groups(values: Sequence[Value], size: int) -> list[Number]:
    return [tuple(values[first : first + size]) for first in range(0, len(values), size)]
