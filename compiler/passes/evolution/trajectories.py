"""One state of a linear system at all trips at once, from two short tables.

    state(q * BLOCK + r)  =  the sum over j of  power(M, r)[row, j] * state_j(q * BLOCK)

Only the tables need wide arithmetic. The sum is in float64, and no trip waits for another.
"""

import functools
from collections.abc import Sequence

import numpy as np

from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.dims import Dim
from tensorc.dialects.types import F64, TensorType, float_limits
from tensorc.passes.evolution import powers, terms
from tensorc.passes.evolution.systems import power
from tensorc.passes.evolution.terms import Term

BLOCK = 1024
MAX_ULPS = 6


def trajectory(state: Term, count: Dim, first: int = 0) -> Term:
    """The `linear` sequence `state` at `count` trips, from trip `first`, which is 0 or 1.

    Its arguments alternate: a table over the trips of a block, and one over the blocks.
    """
    system, row, ones = state["system"], state["row"], (1,) * len(state.shape)

    def positions(size: Dim) -> Term:
        return terms.reshape(terms.op("tc.iota", [], shape=(size,)), (size, *ones))

    # A power that the loop never reaches must not overflow.
    within = terms.add(positions(BLOCK), terms.index(first))
    within = terms.rounded("tc.min", within, terms.index(count))
    firsts = terms.mul(positions(count // BLOCK + 1), terms.index(BLOCK))
    tables = [
        table
        for column in system.columns(row)
        for table in (power(system.matrix, within, (row, column)), system.state(column, firsts))
    ]
    return terms.make("trajectory", tables, TensorType((count, *state.shape), state.dtype))


def expand(b: Builder, term: Term, tables: Sequence[Value]) -> Value:
    """The value of the trajectory `term`, from those of its arguments."""
    count, *shape = term.shape

    def total(blocks: Dim, trips: Dim, pairs: Sequence[tuple[Value, Value]]) -> Value:
        products = (b.mul(x, b.reshape(y, (blocks, 1, *b.shape(y)[1:]))) for x, y in pairs)
        values = b.cast(functools.reduce(b.add, products), term.dtype)
        return b.reshape(b.broadcast(values, (blocks, trips, *shape)), (blocks * trips, *shape))

    parts = [total(*part) for part in _parts(b, count, tables, tables)]
    return b.reshape(b.concat(parts, 0), term.shape)


def verdicts(
    b: Builder, term: Term, value: Value, tables: Sequence[Value], errors: Sequence[Value]
) -> list[Value]:
    """Whether `value` is finite and accurate, given bounds on the `errors` of the tables."""
    count, limits = term.shape[0], float_limits(term.dtype)
    sizes = [b.apply("abs", table) for table in tables]

    def bounds(left: Sequence[Value], right: Sequence[Value]) -> list[Value]:
        return [_largest_sum(b, pairs) for _, _, pairs in _parts(b, count, left, right)]

    rounding = (len(tables) // 2 + 2) * 2.0**-53
    error = functools.reduce(
        lambda x, y: b.apply("max", x, y),
        (
            b.add(b.mul(size, rounding), b.add(first, second))
            for size, first, second in zip(
                bounds(sizes, sizes), bounds(errors, sizes), bounds(sizes, errors), strict=True
            )
        ),
    )
    largest = b.apply("max", b.cast(powers.peak(b, value), F64), 0)
    allowed = b.add(b.mul(largest, MAX_ULPS * float(limits.eps)), float(limits.smallest_normal))
    found = [b.apply("lt", largest, float("inf")), b.apply("le", error, allowed)]
    if term.dtype == F64:
        found += map(functools.partial(_survives_underflow, b), sizes[::2], sizes[1::2])
    return found


def _parts(
    b: Builder, count: Dim, left: Sequence[Value], right: Sequence[Value]
) -> list[tuple[Dim, Dim, list[tuple[Value, Value]]]]:
    """For the whole blocks and for the rest: how many blocks and trips, and the rows they use."""
    whole = count // BLOCK
    pairs = list(zip(left[::2], right[1::2], strict=True))
    return [
        (
            blocks,
            trips,
            [(b.narrow(x, 0, 0, trips), b.narrow(y, 0, first, blocks)) for x, y in pairs],
        )
        for first, blocks, trips in ((0, whole, BLOCK), (whole, 1, count - whole * BLOCK))
    ]


def _largest_sum(b: Builder, pairs: Sequence[tuple[Value, Value]]) -> Value:
    def largest(table: Value) -> Value:
        return b.apply("max", b.reduce("max", table, [0]), 0)

    products = (b.mul(largest(x), largest(y)) for x, y in pairs)
    return powers.peak(b, functools.reduce(b.add, products))


def _survives_underflow(b: Builder, within: Value, firsts: Value) -> Value:
    """A power that underflows loses more than the smallest normal number only of a large state."""
    limits = np.finfo(F64)
    is_normal = b.apply("le", float(limits.smallest_normal), b.narrow(within, 0, BLOCK - 1, 1))
    holds = b.apply("or", is_normal, b.apply("le", firsts, 1 / float(limits.eps)))
    return b.reduce("min", holds, range(b.rank(holds)))
