"""Proves `x < limit` at every trip from a bound on the magnitude of `x`, in constant time.

This lifts the checks that Python's integers stay within int64 out of a loop over chains, and
those that its float powers and divisors are finite and not zero.
"""

import functools
import math

from tensorc.dialects.types import BOOL, F64, I64
from tensorc.passes.evolution import terms
from tensorc.passes.evolution.chains import Chains
from tensorc.passes.evolution.terms import Loop, Term

_RING = ("tc.add", "tc.sub", "tc.mul")
_SLACK = 1.001
"""Covers the rounding of the bound itself."""
_MAX_LOG = 700
"""A float64 whose logarithm is within this is far from both overflow and underflow."""


def sufficient_check(check: Term, loop: Loop, chains: Chains) -> Term | None:
    """An invariant bool that is true only if `check` is true at every trip."""
    if check.name not in ("tc.lt", "tc.le") or check.shape:
        return None
    value, limit = check.args
    if value.dtype != F64 or loop.varies(limit):
        return None
    bound = _Bounds(loop, chains).of(value)
    return bound and terms.rounded("tc.lt", _times(bound, _SLACK), limit)


def finite_check(check: Term, loop: Loop, chains: Chains) -> Term | None:
    """The same, for a check that holds if some floats are finite and not zero."""
    bounds = _Bounds(loop, chains)
    assumed: list[Term] = []

    @functools.cache
    def outcome(term: Term) -> bool | None:
        if term.name == "tc.not":
            inner = outcome(term.args[0])
            return None if inner is None else not inner
        if term.name in ("tc.and", "tc.or") and term.dtype == BOOL:
            deciding = term.name == "tc.or"
            if any(outcome(arg) is deciding for arg in term.args):
                return deciding
            return None if None in map(outcome, term.args) else not deciding
        if term.name not in ("tc.eq", "tc.ne") or not loop.varies(term):
            return None
        value, other = term.args
        is_special = terms.constant_of(other) in (0, math.inf)
        if not (is_special or value is other) or (size := bounds.log_of(value)) is None:
            return None
        assumed.append(terms.rounded("tc.lt", size, terms.number(_MAX_LOG, F64)))
        return (value is other) == (term.name == "tc.eq")

    if check.shape or not outcome(check):
        return None
    return functools.reduce(functools.partial(terms.rounded, "tc.and"), assumed)


class _Bounds:
    def __init__(self, loop: Loop, chains: Chains) -> None:
        self._loop, self._chains = loop, chains
        self.of = functools.cache(self._find)
        self.log_of = functools.cache(self._find_log)

    def _find_log(self, term: Term) -> Term | None:
        """No less than `abs(log(abs(x)))` at any trip, for `term` and each product on the way."""
        if term.dtype != F64 or term.shape or terms.is_wide(term):
            return None
        if not self._loop.varies(term):
            return _magnitude(terms.op("tc.log", [_magnitude(term)]))
        if term.name == "tc.pow":
            base, exponent = term.args
            is_integer = exponent.name == "tc.cast" and not exponent.args[0].is_float
            size, count = self.log_of(base), self.of(exponent) if is_integer else None
            return size and count and terms.rounded("tc.mul", size, _plus(count, 1))
        is_geometric = term.name == "rec" and term["combiner"] == "mul" and len(term.args) == 2
        if not is_geometric and term.name not in ("tc.abs", "tc.neg", "tc.mul", "tc.div"):
            return None
        found = [size for arg in term.args if (size := self.log_of(arg))]
        if len(found) < len(term.args):
            return None
        if is_geometric:
            # Each trip rounds once.
            trips = _magnitude(terms.index(self._loop.trips))
            found[1] = terms.rounded("tc.mul", _plus(found[1], 2.0**-52), trips)
        return terms.rounded("tc.add", *found) if found[1:] else found[0]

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


def _plus(term: Term, addend: float) -> Term:
    return terms.rounded("tc.add", term, terms.number(addend, F64))
