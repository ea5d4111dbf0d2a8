"""Proves `x < limit` at every trip from a bound on the magnitude of `x`, in constant time.

This lifts the checks that Python's integers stay within int64 out of a loop over chains.
"""

import functools
import math

from tensorc.dialects.types import F64
from tensorc.passes.evolution import terms
from tensorc.passes.evolution.chains import Chains
from tensorc.passes.evolution.terms import Loop, Term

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
        if term.is_float:
            is_known = term.name in ("tc.abs", "tc.neg", "tc.cast", "tc.add", "tc.sub", "tc.mul")
            if not is_known or term.dtype != F64:
                return None
            found = [bound for arg in term.args if (bound := self.of(arg))]
            if len(found) < len(term.args):
                return None
            name = "tc.mul" if term.name == "tc.mul" else "tc.add"
            return terms.rounded(name, *found) if found[1:] else found[0]
        if term.name == "delay":
            later = self.of(term.args[1])
            return later and terms.rounded("tc.max", _magnitude(term.args[0]), later)
        for mask in term.args if term.name == "tc.and" else ():
            if (terms.constant_of(mask) or -1) >= 0:
                return _magnitude(mask)
        chain = self._chains.additive(term) if term.dtype.kind in "iu" else None
        if chain is None:
            return None
        # Wrapping only makes a magnitude smaller, and C(k, j) is at most k ** j / j!.
        trips, total = _magnitude(terms.index(self._loop.trips)), terms.number(0, F64)
        for order, coefficient in reversed(list(enumerate(chain))):
            scaled = _times(_magnitude(coefficient), 1 / math.factorial(order))
            total = terms.rounded("tc.add", terms.rounded("tc.mul", total, trips), scaled)
        return total


def _magnitude(term: Term) -> Term:
    return terms.op("tc.abs", [terms.op("tc.cast", [term], dtype=F64)])


def _times(term: Term, factor: float) -> Term:
    return terms.rounded("tc.mul", term, terms.number(factor, F64))
