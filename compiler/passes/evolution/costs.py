"""From how many trips a closed form beats its loop, and how much memory it may take.

Time is counted in element-wise ops on one element. The weights are rough, and lean to the loop.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence

from tensorc.dialects import dims
from tensorc.dialects.dims import Dim
from tensorc.dialects.ops import OPS
from tensorc.dialects.ops.contractions import parse_equation
from tensorc.dialects.records import Kind
from tensorc.dialects.types import F64
from tensorc.passes.evolution import squaring, terms
from tensorc.passes.evolution.systems import closure
from tensorc.passes.evolution.terms import Term

NOMINAL_SIZE = 256
"""Stands for a size that only run time knows."""
OP = 8
"""What it costs to begin an op."""
COSTLY = 8
MATMUL = 0.25
"""One multiply-add of a contraction that reuses both operands."""
SETUP = 64
"""For each element of a contraction over the trips."""
WIDENED, PAIRED = 8, 16
"""An op in float64 for a narrower type, and one in two float64, each with its error bound."""
TOLERANCE = 1.05
TRAJECTORY_SETUP = 2**19
LANES = 4
"""A costly op on fewer elements takes as long as on this many."""
TABLE_SETUP, TABLE_SHARE = 2**16, 0.65
"""A table must save a third of a trip: work that waits for no state overlaps with the rest."""

MAX_STORED = 2**22
"""Elements that an intermediate may have, or four times those of the loop's own tensors."""

_COUNTS = sorted({round(2 ** (n / 2)) for n in range(81)})

Sizes = Mapping[dims.Atom, Dim]


Weigh = Callable[[Sequence[Term], Sequence[Term], Dim], int | None]


def break_even(closed: Sequence[Term], one_trip: Sequence[Term], trips: Dim) -> int | None:
    """The count from which computing all of `closed` is no slower than `one_trip` at each trip."""
    return _least_count(closed, one_trip, trips, 0, TOLERANCE)


def table_break_even(
    rest: Sequence[Term], closed: Sequence[Term], saved: Sequence[Term], trips: Dim
) -> int | None:
    """The same for tables, where the loop still does `rest` at each trip."""
    return _least_count(closed, [*saved, *rest], trips, TABLE_SETUP, TABLE_SHARE, rest)


def _least_count(
    closed: Sequence[Term],
    one_trip: Sequence[Term],
    trips: Dim,
    fixed: int,
    share: float,
    rest: Sequence[Term] = (),
) -> int | None:
    least = None
    # A product over all trips has tiles to set up and to write out, however few the trips are.
    sums = [term for term in closed if term.name == "tc.contract" and _sums_trips(term, trips)]
    for sizes in _scenarios(trips):
        count = max(_evaluate(trips, sizes), 1)
        setup = fixed + SETUP * sum(_evaluate(term.type.size, sizes) for term in sums)
        rewritten = setup + _time(closed, sizes, count) + count * _time(rest, sizes, count)
        if rewritten > share * count * _time(one_trip, sizes, count):
            break
        least = count
    return least


def _sums_trips(contraction: Term, trips: Dim) -> bool:
    is_stacked = all(arg.shape[:1] == (trips,) for arg in contraction.args)
    return is_stacked and contraction.shape[:1] != (trips,)


def _scenarios(trips: Dim) -> Iterable[Sizes]:
    """Values for the symbols of `trips`, from many trips down to few."""
    if isinstance(trips, int):
        return [{}]
    base: dict[dims.Atom, Dim] = dict.fromkeys(dims.symbols(trips), 1)
    choices = [(symbol, sign) for symbol in base for sign in (1, -1)]
    symbol, sign = max(choices, key=lambda x: _evaluate(trips, {**base, x[0]: x[1] * 2**40}))
    return ({**base, symbol: sign * count} for count in reversed(_COUNTS))


def _evaluate(dim: Dim, sizes: Sizes) -> int:
    if isinstance(dim, int):
        return dim
    value = dims.substitute(dim, {**dict.fromkeys(dims.symbols(dim), NOMINAL_SIZE), **sizes})
    assert isinstance(value, int)
    return max(value, 0)


def _time(nodes: Sequence[Term], sizes: Sizes, count: int) -> float:
    # All entries of one matrix power come from one loop.
    distinct = {term.args if term.name == "power" else term: term for term in nodes}
    return sum(_time_of(term, sizes, count) for term in distinct.values())


def _time_of(term: Term, sizes: Sizes, count: int) -> float:
    def size(x: Term) -> int:
        return _evaluate(x.type.size, sizes)

    weight = 1 if not terms.is_wide(term) else PAIRED if term.dtype == F64 else WIDENED
    products = 3 if weight == PAIRED else min(weight, 2)
    if term.name == "power":
        places = closure(term["places"])
        pairs = sum(first[1] == second[0] for first in places for second in places)
        return 2 * count.bit_length() * pairs * weight * (OP + size(term))
    if term.name == "iterate":
        matrix, rows = size(term.args[1]), size(term)
        width = math.isqrt(matrix)
        tail = squaring.tail_length(term.shape)
        step = (products + 2) * max(matrix / 2, MATMUL * rows * width) + weight * (4 * OP + rows)
        square = 2 * (products * MATMUL * width + weight) * matrix + 2 * step
        if term.is_float and terms.is_number(term.args[2], 0):
            # After each squaring, two steps test whether the rows have settled.
            square += 2 * step
        return (1 + ((count - 1) // tail).bit_length()) * square + min(count, tail) * step
    if term.name == "trajectory":
        # Its time goes to memory: floats are written, checked and copied.
        passes = 3 if term.is_float else 2
        return TRAJECTORY_SETUP + (passes * term.dtype.itemsize + len(term.args)) * size(term)
    if term.name == "binomial":
        return int(term["order"]) * weight * (OP + size(term))
    kind = OPS[term.name].kind if term.name in OPS else None
    if term.name == "checked":
        return OP + size(term.args[1])
    if kind in (None, Kind.DATA, Kind.VIEW, Kind.HOST):
        return 0
    if kind is Kind.CONTRACTION:
        traffic = size(term) + sum(map(size, term.args))
        return products * (OP + max(traffic, MATMUL * _evaluate(_multiplies(term), sizes)))
    if term.name in ("tc.update", "tc.scatter"):
        return OP + size(term.args[1])
    elements = max(size(x) for x in (term, *term.args) if kind is Kind.REDUCTION or x is term)
    if term.name in ("tc.exp", "tc.log") and weight == PAIRED:
        weight *= 8
    return weight * (OP + (COSTLY * max(elements, LANES) if OPS[term.name].costly else elements))


def _multiplies(term: Term) -> Dim:
    if term.name != "tc.contract":
        return term.type.size * dims.product(term.args[1].shape[:-2])
    left, _, result = parse_equation(term["equation"])
    summed = zip(left, term.args[0].shape, strict=True)
    return term.type.size * dims.product(size for label, size in summed if label not in result)


def memory_margins(closed: Sequence[Term], one_trip: Sequence[Term], trips: Dim) -> list[Dim]:
    """Values that are negative where `closed` would store far more than the loop does."""
    own = {term.type.size for term in one_trip}
    limit = MAX_STORED + 4 * sum(own)
    stored = {term.type.size for term in _stored(closed)} - own
    margins = [limit - size for size in stored if not dims.is_nonnegative(limit - size)]
    # Without this, a size could wrap and seem small.
    return [*margins, 2**31 - trips] if margins else []


def _stored(nodes: Sequence[Term]) -> Iterable[Term]:
    """All but views, and element-wise terms that go into one reduction and nowhere else."""
    sinks: dict[Term, set[Term | None]] = {}
    for term in reversed(nodes):
        kind = OPS[term.name].kind if term.name in OPS else Kind.ELEMENTWISE
        own = sinks.get(term, {None})
        fuses = kind in (Kind.ELEMENTWISE, Kind.GENERATOR) and len(own) == 1 and None not in own
        is_alias = term.name in ("given", "checked") or kind is Kind.VIEW
        if not fuses and not is_alias:
            yield term
        passed: set[Term | None] = {None}
        if term.name == "tc.reduce":
            passed = {term}
        elif (fuses or is_alias) and term.name != "tc.broadcast":
            passed = own
        for arg in term.args:
            sinks.setdefault(arg, set()).update(passed)
