"""Recognises a carry that is only combined with other values: `x + f`, `x * f`, `max(x, f)`."""

import functools
from collections.abc import Callable

from tensorc.dialects.ops.reductions import identity
from tensorc.dialects.types import BOOL
from tensorc.passes.evolution import terms
from tensorc.passes.evolution.terms import Term

_FOR_BOOLS = {"tc.or": "tc.max", "tc.add": "tc.max", "tc.and": "tc.min", "tc.mul": "tc.min"}
_INVERSES = {"add": "tc.sub", "mul": "tc.div"}


def find_step(
    carry: Term, next: Term, combiner: str, combine: Callable[..., Term] = terms.exactly
) -> Term | None:
    """The `step` with `next == combiner(carry, step)`. `combine` joins its parts, if several."""
    neutral = terms.number(identity(combiner, carry.dtype), carry.dtype, carry.shape)
    can_invert = combiner == "add" or carry.is_float

    def holds_carry(term: Term) -> bool:
        return carry["variable"] in term.free

    @functools.cache
    def peel(term: Term) -> Term | None:
        if term is carry:
            return neutral
        name = _FOR_BOOLS.get(term.name, term.name) if term.dtype == BOOL else term.name
        sides = [position for position, arg in enumerate(term.args) if holds_carry(arg)]
        if name == "tc.select" and sides == [1, 2]:
            chosen, other = map(peel, term.args[1:])
            return chosen and other and combine(name, term.args[0], chosen, other)
        is_inverse = name == _INVERSES.get(combiner) and sides == [0] and can_invert
        if len(sides) != 1 or not (is_inverse or name == f"tc.{combiner}"):
            return None
        inner, operand = peel(term.args[sides[0]]), term.args[1 - sides[0]]
        if inner is neutral and not is_inverse:
            return operand
        if inner is neutral and combiner == "add":
            return combine("tc.neg", operand)
        return inner and combine(name, inner, operand)

    return peel(next)
