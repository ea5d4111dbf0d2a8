"""Proves `x < limit` at every trip from a bound on the magnitude of `x`, in constant time.

This lifts the checks that Python's integers stay within int64 out of a loop over chains.
"""

import functools
import math

from tensorc.dialects.types import F64, I64
from tensorc.passes.evolution import terms
from tensorc.passes.evolution.chains import Chains
from tensorc.passes.evolution.terms import Loop, Term

_RING = ("tc.add", "tc.sub", "tc.mul")
_SLACK = 1.001
"""Covers the rounding of the bound itself."""


def sufficient_check(check: Term, loop: Loop, chains: Chains) -> Term | None:
    """An invariant bool that is true only if `check` is true at every trip."""
    if check.name not in ("tc.lt", "tc.le") or check.shape:
        return None
    value, limit = check.args
    if value.dtype != F64 or loop.varies(limit):
        return None
    bound = _Bounds(loop, chains).of(value)
    return bound and terms.rounded("tc.lt", _times(bound, _SLACK), limit)


class _Bounds:
    def __init__(self, loop: Loop, chains: Chains) -> None:
        self._loop, self._chains = loop, chains
        self.of = functools.cache(self._find)

    def _find(self, term: Term) -> Term | None:
        """No less than `abs(term)` at any trip, for a float64 or an integer of rank 0."""
        if not self._loop.varies(term):
            return _magnitude(term)
        if _is_wrap_test(term):
            # Only rounding separates the two sides, unless the integers wrap.
            size = self._through_op(term.args[1])
            fits = size and terms.rounded("tc.lt", _times(size, _SLACK), terms.number(2.0**63, F64))
            infinity = terms.number(math.inf, F64)
            return (
                size and fits and terms.rounded("tc.select", fits, _times(size, 2.0**-48), infinity)
            )
        if term.is_float:
            return self._through_op(term) if term.dtype == F64 else None
        if term.name == "delay":
            later = self.of(term.args[1])
            return later and terms.rounded("tc.max", _magnitude(term.args[0]), later)
        for mask in term.args if term.name == "tc.and" else ():
            if (terms.constant_of(mask) or -1) >= 0:
                return _magnitude(mask)
        chain = self._chains.additive(term) if term.dtype.kind in "iu" else None
        if chain is None:
            return self._through_op(term) if term.dtype == I64 and term.name != "tc.cast" else None
        # Wrapping only makes a magnitude smaller, and C(k, j) is at most k ** j / j!.
        trips, total = _magnitude(terms.index(self._loop.trips)), terms.number(0, F64)
        for order, coefficient in reversed(list(enumerate(chain))):
            scaled = _times(_magnitude(coefficient), 1 / math.factorial(order))
            total = terms.rounded("tc.add", terms.rounded("tc.mul", total, trips), scaled)
        return total

    def _through_op(self, term: Term) -> Term | None:
        if term.name not in ("tc.abs", "tc.neg", "tc.cast", *_RING):
            return None
        found = [bound for arg in term.args if (bound := self.of(arg))]
        if len(found) < len(term.args):
            return None
        name = "tc.mul" if term.name == "tc.mul" else "tc.add"
        return terms.rounded(name, *found) if found[1:] else found[0]


def _is_wrap_test(term: Term) -> bool:
    """Whether `term` is `float(x op y) - (float(x) op float(y))`, over int64."""
    if term.name != "tc.sub" or term.dtype != F64 or term.args[0].name != "tc.cast":
        return False
    [wrapped], estimate = term.args[0].args, term.args[1]
    if wrapped.dtype != I64 or wrapped.name != estimate.name or wrapped.name not in _RING:
        return False
    return all(map(_is_float_of, estimate.args, wrapped.args))


def _is_float_of(value: Term, integer: Term) -> bool:
    constant = terms.constant_of(integer)
    is_same_constant = constant is not None and terms.constant_of(value) == constant
    return is_same_constant or (value.name == "tc.cast" and value.args[0] is integer)


def _magnitude(term: Term) -> Term:
    return terms.op("tc.abs", [terms.op("tc.cast", [term], dtype=F64)])


def _times(term: Term, factor: float) -> Term:
    return terms.rounded("tc.mul", term, terms.number(factor, F64))
