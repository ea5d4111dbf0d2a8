"""Tells whether an exact term is zero whatever its inputs are.

It is a rational function of its rounded inputs, so it is evaluated at a random point modulo a
large prime. After Schwartz and Zippel, a wrong answer has a chance of about 2**-240.
"""

import functools
import operator
import random

from tensorc.passes.evolution import terms
from tensorc.passes.evolution.terms import Term

_PRIME = 2**255 - 19
_RING = {"tc.add": operator.add, "tc.sub": operator.sub, "tc.mul": operator.mul}


def is_always_zero(term: Term) -> bool:
    generator = random.Random(0)

    @functools.cache
    def at_point(node: Term) -> int:
        if node.name == "tc.broadcast":
            return at_point(node.args[0])
        if (constant := terms.constant_of(node)) in (0, 1):
            return int(constant)
        if node.exact and node.name in _RING:
            return int(_RING[node.name](*map(at_point, node.args)) % _PRIME)
        if node.exact and node.name == "tc.neg":
            return -at_point(node.args[0]) % _PRIME
        if node.exact and node.name == "tc.div" and (divisor := at_point(node.args[1])):
            return at_point(node.args[0]) * pow(divisor, -1, _PRIME) % _PRIME
        return generator.randrange(_PRIME)

    return at_point(term) == 0
