"""Restates in float64 a recurrence on narrower floats that has float64 coefficients.

NumPy computes `x *= a` in the wider type and rounds into `x`. That cast is only the rounding of the
product, which a closed form may leave out. One that the user wrote always rounds.
"""

import functools
from collections.abc import Callable, Collection, Mapping

from tensorc.dialects.types import F64
from tensorc.passes.evolution import linearity, terms
from tensorc.passes.evolution.terms import Declined, Term


def widener(wide: Mapping[Term, Term], roundings: Collection[Term]) -> Callable[[Term], Term]:
    """Rewrites a float term over the `wide` stand-in of each carry, without the `roundings`."""
    variables = {carry["variable"] for carry in wide}

    def moves(term: Term) -> bool:
        return not variables.isdisjoint(term.free)

    @functools.cache
    def widen(term: Term) -> Term:
        if term in wide:
            return wide[term]
        if not moves(term):
            return terms.broadcast(
                terms.op("tc.cast", [terms.compact(term)], dtype=F64), term.shape
            )
        if term not in roundings and linearity.linear_operands(term, moves) is None:
            raise Declined(f"{term.name} is not linear with invariant coefficients", term)
        if term.name == "tc.cast":
            return widen(term.args[0])
        return terms.rebuild(term, [widen(arg) if arg.is_float else arg for arg in term.args])

    return widen


def narrowed(sequence: Term, like: Term) -> Term:
    value = terms.op("tc.cast", [sequence], dtype=like.dtype)
    return terms.checked(value, value)
