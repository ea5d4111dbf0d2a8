"""Integer ufuncs and reductions that have no op of their own."""

import functools
from typing import Any

import numpy as np

from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.types import BOOL
from tensorc.frontends.numpy import operands
from tensorc.frontends.numpy.dispatch import implements


def _magnitude(b: Builder, x: Value) -> Value:
    """Unsigned, so that the lowest integer has one."""
    return b.cast(b.apply("abs", x), np.dtype(f"u{b.dtype(x).itemsize}"))


def count_ones(b: Builder, x: Value) -> Value:
    """Of the magnitude. Neighbouring fields of 1, 2, 4, ... bits are added."""
    x = _magnitude(b, x)
    width, field = 8 * b.dtype(x).itemsize, 1
    while field < width:
        lower = (2**width - 1) // (2**field + 1)
        x = b.add(b.apply("and", x, lower), b.apply("and", b.apply("shr", x, field), lower))
        field *= 2
    return x


def greatest_divisor(b: Builder, x: Value, y: Value) -> Value:
    def goes_on(pair: list[Value]) -> Value:
        return b.reduce("max", b.cast(pair[0], BOOL), range(b.rank(pair[0])))

    def divide(pair: list[Value]) -> list[Value]:
        divisor, dividend = pair
        return [b.apply("rem", dividend, divisor), b.select(b.cast(divisor, BOOL), *pair)]

    start = b.broadcast_together([_magnitude(b, x), _magnitude(b, y)])
    return b.while_loop(start, goes_on, divide)[1]


def least_multiple(b: Builder, x: Value, y: Value) -> Value:
    return b.mul(b.div(_magnitude(b, x), greatest_divisor(b, x, y)), _magnitude(b, y))


def _reduce(ufunc: np.ufunc, array: Any, axis: Any = 0, *, keepdims: bool = False) -> Any:
    """Each bit of the result follows from how many elements have it."""
    a = operands.as_array(array)
    dtype = ufunc.reduce(np.ones(1, a.dtype)).dtype
    axes = operands.axes_argument(axis, a.ndim)
    unsigned = np.dtype(f"u{dtype.itemsize}")
    bits = 1 << np.arange(1 if dtype == BOOL else 8 * dtype.itemsize, dtype=unsigned)
    is_set = (a.astype(dtype).astype(unsigned)[..., None] & bits) != 0
    if ufunc is np.bitwise_and:
        is_set = is_set.all(axes, keepdims=keepdims)
    elif ufunc is np.bitwise_or:
        is_set = is_set.any(axes, keepdims=keepdims)
    else:
        is_set = is_set.sum(axes, np.uint8, keepdims=keepdims) & 1
    return (is_set * bits).sum(-1, unsigned).astype(dtype)


for _ufunc in (np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.logical_xor):
    implements(_ufunc.reduce)(functools.partial(_reduce, _ufunc))
