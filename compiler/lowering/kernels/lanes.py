"""Work across the lanes of vectors: picking and joining them, scans, folds and transposes."""

import functools
from collections.abc import Callable, Iterable, Sequence

from mlir.dialects import vector

from tensorc.dialects import num
from tensorc.dialects.num import Num
from tensorc.lowering.kernels.folds import Fold

_UNUSED_LANE = -1


def lane_of(value: Num, lane: int) -> Num:
    return Num(vector.extract(value.value, [], [lane]))


def picked(value: Num, lanes: Iterable[int]) -> Num:
    return _shuffled(value, value, list(lanes))


def scalars(value: Num) -> list[Num]:
    return [lane_of(value, lane) for lane in range(value.lanes)] if value.lanes else [value]


def joined(parts: Sequence[Num]) -> Num:
    """One vector from scalars, or from vectors of one length."""
    first, count = parts[0], len(parts)
    if first.lanes is None:
        return num.emit("vector.from_elements", num.shaped(first.element, count), *parts)
    if count == 1:
        return first
    if count % 2:
        return joined([scalar for part in parts for scalar in scalars(part)])
    low, high = joined(parts[: count // 2]), joined(parts[count // 2 :])
    return _shuffled(low, high, range(count * first.lanes))


def scan_in_order(fold: Fold, carry: Num, terms: Num) -> Num:
    """Each lane's total, from the scalar `carry` on, one term after another."""
    if terms.lanes is None:
        return fold.combine(carry, terms)
    totals = [carry]
    for lane in range(terms.lanes):
        totals.append(fold.combine(totals[-1], lane_of(terms, lane)))
    return joined(totals[1:])


def scan_by_doubling(fold: Fold, terms: Num) -> Num:
    """Each lane's total, in a logarithmic number of vector steps, which round otherwise."""
    width = terms.lanes or 1
    for step in range((width - 1).bit_length()):
        shift = 1 << step
        order = [*range(shift), *range(width, 2 * width - shift)]
        earlier = _shuffled(fold.identity(width), terms, order)
        terms = fold.combine(earlier, terms)
    return terms


def fold_lanes(value: Num, combine: Callable[[Num, Num], Num]) -> Num:
    """One number from a vector, whose width is a power of two."""
    if value.lanes and not value.is_float:
        # LLVM miscompiles halving integers on x86: see `fold_at_full_width`.
        return functools.reduce(combine, (lane_of(value, lane) for lane in range(value.lanes)))
    while value.lanes and value.lanes > 1:
        half = value.lanes // 2
        value = combine(picked(value, range(half)), picked(value, range(half, 2 * half)))
    return lane_of(value, 0) if value.lanes else value


def fold_at_full_width(fold: Fold, terms: Num) -> Num:
    """One number from a vector of integers, in vector steps that LLVM 22 gets right on x86.

    It turns sums of bytes into psadbw or vpdpbusd, and counts their steps from the last vector's
    width, so it drops steps that narrow. Its AMD GPU back end can crash on this form.
    """
    width = terms.lanes or 1
    for half in (width >> level for level in range(1, width.bit_length())):
        upper = [*range(half, 2 * half), *[_UNUSED_LANE] * (width - half)]
        terms = fold.combine(terms, picked(terms, upper))
    return lane_of(terms, 0) if terms.lanes else terms


def last_lane(value: Num) -> Num:
    return lane_of(value, value.lanes - 1) if value.lanes else value


def transposed(columns: Sequence[Num]) -> list[Num]:
    """Vector `i` of the result has lane `i` of each of `columns`. Both counts are powers of two."""
    side = columns[0].lanes or 1
    if len(columns) > side:
        squares = [transposed(columns[n : n + side]) for n in range(0, len(columns), side)]
        return [joined(parts) for parts in zip(*squares, strict=True)]
    rows = list(columns)
    # Swap the off-diagonal blocks of each size, from the largest down.
    for size in (side >> level for level in range(1, side.bit_length())):
        upper, lower = _swap_orders(side, size)
        for row in (row for row in range(side) if not row & size):
            pair = rows[row], rows[row + size]
            rows[row], rows[row + size] = _shuffled(*pair, upper), _shuffled(*pair, lower)
    return rows


def summed(vectors: Sequence[Num]) -> Num:
    """Lane `i` of the result is the sum of all lanes of vector `i`. There are as many as lanes."""
    rows, side = list(vectors), len(vectors)
    for size in (side >> level for level in range(1, side.bit_length())):
        upper, lower = _swap_orders(side, size)
        pairs = zip(rows[:size], rows[size:], strict=True)
        rows = [_shuffled(*pair, upper) + _shuffled(*pair, lower) for pair in pairs]
    return rows[0]


def _swap_orders(side: int, size: int) -> tuple[list[int], list[int]]:
    upper = [lane + side - size if lane & size else lane for lane in range(side)]
    lower = [lane + side if lane & size else lane + size for lane in range(side)]
    return upper, lower


def _shuffled(left: Num, right: Num, order: Sequence[int]) -> Num:
    return Num(vector.shuffle(left.value, right.value, list(order)))
