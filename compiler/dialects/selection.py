"""The few largest or smallest elements of a long axis, without sorting all of it.

The best `count` elements lie in the `count` blocks whose own best come first, so only the blocks'
extremes and then those blocks are sorted.
"""

import math

from tensorc.dialects import composites, dims, types
from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.dims import Dim

MIN_BLOCK = 16
DYNAMIC_BLOCK = 32


def top_positions(b: Builder, x: Value, axis: int, count: Dim, largest: bool) -> Value:
    """The first `count` positions that `Builder.sort` would give. `count` fits the axis."""
    if count == 1 and largest:
        position = composites.arg_extreme(b, "max", x, axis)
        return b.reshape(position, (*b.shape(x)[:axis], 1, *b.shape(x)[axis + 1 :]))
    block = _block_size(b.shape(x)[axis], count)
    if block < MIN_BLOCK:
        return b.narrow(b.sort(x, axis, largest), axis, 0, count)
    candidates = _candidates(b, x, axis, count, largest, block)
    order = b.sort(composites.take_along(b, x, candidates, axis), axis, largest)
    return composites.take_along(b, candidates, b.narrow(order, axis, 0, count), axis)


def _block_size(size: Dim, count: Dim) -> int:
    """The power of two that about evens out the two sorts, or 0."""
    if not isinstance(count, int) or count < 1:
        return 0
    if not isinstance(size, int):
        return DYNAMIC_BLOCK
    return (1 << math.isqrt(size // count).bit_length()) // 2


def _candidates(b: Builder, x: Value, axis: int, count: Dim, largest: bool, block: int) -> Value:
    """The positions in the best blocks and in the last, partial one, in rising order."""
    shape = b.shape(x)
    before, size, after = shape[:axis], shape[axis], shape[axis + 1 :]
    whole, kept = size // block, dims.minimum(size // block, count)
    blocks = b.reshape(b.narrow(x, axis, 0, whole * block), (*before, whole, block, *after))
    ranking = b.sort(_extremes(b, blocks, axis + 1, largest), axis, largest)
    best = b.narrow(ranking, axis, 0, kept)
    best = composites.take_along(b, best, b.sort(best, axis), axis)
    starts = b.reshape(b.mul(best, block), (*before, kept, 1, *after))
    inside = b.add(starts, composites.positions(b, blocks, axis + 1))
    inside = b.reshape(inside, (*before, kept * block, *after))
    left_over = size - whole * block
    if left_over == 0:
        return inside
    everywhere = b.broadcast(composites.positions(b, x, axis), shape)
    return b.concat([inside, b.narrow(everywhere, axis, whole * block, left_over)], axis)


def _extremes(b: Builder, x: Value, axis: int, largest: bool) -> Value:
    """The element that a sort puts first, for which NaN is above every number."""
    if largest or not types.is_float(b.dtype(x)):
        return b.reduce("max" if largest else "min", x, [axis])
    is_nan = composites.is_nan(b, x)
    least = b.reduce("min", b.select(is_nan, math.inf, x), [axis])
    return b.select(b.reduce("min", is_nan, [axis]), math.nan, least)
