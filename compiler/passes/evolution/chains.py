"""Chains of recurrences: the coefficients of a term that is a polynomial in the trip number, or
the exponential of one.

    x = rec(a, +, b)    gives    W @ x = rec(W @ a, +, W @ b)
                                 x * x = rec(a*a, +, 2*a*b + b*b, +, 2*b*b)
                                 exp(x) = rec(exp(a), *, exp(b))
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import TypeAlias

from tensorc.dialects import dims
from tensorc.dialects.dims import Dim
from tensorc.dialects.types import float_limits
from tensorc.passes.evolution import linearity, terms
from tensorc.passes.evolution.bounds import Conditions
from tensorc.passes.evolution.terms import Declined, Loop, Term

MAX_ORDER = 32

Chain: TypeAlias = list[Term]


class Chains:
    """Both questions answer None for a term that is no such chain."""

    def __init__(self, loop: Loop, conditions: Conditions) -> None:
        self._loop = loop
        self._conditions = conditions
        self.additive = functools.cache(self._additive)
        self.multiplicative = functools.cache(self._multiplicative)

    def _additive(self, term: Term) -> Chain | None:
        if not self._loop.varies(term):
            return [term]
        if term.name == "rec":
            return list(term.args) if term["combiner"] == "add" else None
        chain = self._through_op(term)
        return chain if chain is None or len(chain) <= MAX_ORDER + 1 else None

    def _through_op(self, term: Term) -> Chain | None:
        if term.name == "tc.from_index":
            offsets = self._of_dim(term["value"][0])
            return None if offsets is None else list(map(terms.index, offsets))
        if self._loop.moves_params(term):
            return None
        if term.name == "binomial":
            return self._of_binomial(term)
        if term.name == "tc.cast" and term.is_float and not term.args[0].is_float:
            return self._of_converted_index(term)
        if term.name == "tc.log":
            return _each("tc.log", self.multiplicative(term.args[0]))
        if (power := _small_power(term)) is not None:
            return self.additive(power)
        group = linearity.linear_operands(term, self._loop.varies)
        if group is not None:
            return self._operand_by_operand(term, group, self.additive, 0)
        if term.name in linearity.PRODUCTS and term.dtype.kind != "b":
            return self._of_product(term)
        return None

    def _operand_by_operand(
        self,
        term: Term,
        group: tuple[int, ...],
        chain_of: Callable[[Term], Chain | None],
        neutral: int,
    ) -> Chain | None:
        """The op on the first coefficients of the operands in `group`, then on the second..."""
        chains = {}
        for position in group:
            if (chain := chain_of(term.args[position])) is None:
                return None
            chains[position] = chain
        result = []
        for order in range(max(map(len, chains.values()))):
            args = list(term.args)
            for position, chain in chains.items():
                filler = terms.number(neutral, chain[0].dtype, args[position].shape)
                args[position] = chain[order] if order < len(chain) else filler
            result.append(linearity.apply_exactly(term, args))
        return result

    def _of_product(self, term: Term) -> Chain | None:
        left, right = map(self.additive, term.args)
        if left is None or right is None or len(left) + len(right) - 2 > MAX_ORDER:
            return None
        result = [terms.zeros_like(term)] * (len(left) + len(right) - 1)
        for (i, x), (j, y) in itertools.product(enumerate(left), enumerate(right)):
            product = linearity.apply_exactly(term, [x, y])
            # C(k, i) * C(k, j) is the sum over m of C(m, i) * C(i, m - j) * C(k, m).
            for m in range(max(i, j), i + j + 1):
                weight = _integer(math.comb(m, i) * math.comb(i, m - j), term)
                result[m] = terms.add(result[m], terms.mul(weight, product))
        return result

    def _of_dim(self, dim: Dim) -> list[Dim] | None:
        trip = dims.Symbol("k", lower=0)
        in_trips = self._loop.at(dim, trip.expr)
        if any(atom != trip and trip in dims.symbols(atom.expr) for atom in dims.atoms(in_trips)):
            return None
        degree = max((monomial.count(trip) for monomial in dims.terms(in_trips)), default=0)
        samples = [self._loop.at(dim, n) for n in range(degree + 1)]
        for order in range(degree):
            samples[order + 1 :] = [b - a for a, b in itertools.pairwise(samples[order:])]
        return samples

    def _of_binomial(self, term: Term) -> Chain | None:
        """The trip count of an inner loop moves with this loop's counter."""
        count = term.args[0]
        offsets = self._of_dim(count["value"][0]) if count.name == "tc.from_index" else None
        if offsets is None or (degree := (len(offsets) - 1) * term["order"]) > MAX_ORDER:
            return None
        counts = [self._loop.at(count["value"][0], trip) for trip in range(degree + 1)]
        samples = [terms.binomial(terms.index(n), term["order"], term.dtype) for n in counts]
        for order in range(degree):
            pairs = itertools.pairwise(samples[order:])
            samples[order + 1 :] = [terms.exactly("tc.sub", b, a) for a, b in pairs]
        return samples

    def _of_converted_index(self, term: Term) -> Chain | None:
        """An index as a float is a chain while it neither wraps nor is rounded."""
        source = terms.compact(term.args[0])
        chain = self.additive(source) if source.name == "tc.from_index" else None
        if chain is None:
            return None
        limit = 2 ** (float_limits(term.dtype).nmant + 1)
        try:
            self._conditions.require_within(source["value"][0], limit)
        except Declined:
            return None
        return [terms.broadcast(_converted(x, term), term.shape) for x in chain]

    def _multiplicative(self, term: Term) -> Chain | None:
        if not self._loop.varies(term):
            return [term]
        if term.name == "rec":
            return list(term.args) if term["combiner"] == "mul" else None
        if self._loop.moves_params(term) or term.dtype.kind == "b":
            return None
        if term.name == "tc.exp":
            return _each("tc.exp", self.additive(term.args[0]))
        if (power := _small_power(term)) is not None:
            return self.multiplicative(power)
        if term.name == "tc.pow":
            return self._of_power(term)
        if term.name in ("tc.mul", *linearity.JOINS) or (term.name == "tc.div" and term.is_float):
            return self._operand_by_operand(term, (0, 1), self.multiplicative, 1)
        group = linearity.linear_operands(term, self._loop.varies)
        if group is None or len(group) > 1:
            return None
        if term.name in ("tc.cast", *linearity.MOVES):
            return self._operand_by_operand(term, group, self.multiplicative, 1)
        return self._of_scaled(term, group[0])

    def _of_power(self, term: Term) -> Chain | None:
        """`a ** i`, where `i` counts from 0 or 1. A narrow integer exponent would wrap."""
        base, exponent = term.args
        if self._loop.varies(base) or not (term.is_float or term.dtype.itemsize == 8):
            return None
        counts = [terms.constant_of(x) for x in self.additive(exponent) or ()]
        if counts not in ([0, 1], [1, 1]):
            return None
        return [base if counts[0] else terms.number(1, term.dtype, term.shape), base]

    def _of_scaled(self, term: Term, position: int) -> Chain | None:
        """Any linear map commutes with a ratio that is the same for all elements."""
        chain = self.multiplicative(term.args[position])
        if chain is None:
            return None
        ratios = [terms.compact(ratio) for ratio in chain[1:]]
        if not term.is_elementwise and any(ratio.shape for ratio in ratios):
            return None
        args = list(term.args)
        args[position] = chain[0]
        start = linearity.apply_exactly(term, args)
        return [start, *(terms.broadcast(ratio, term.shape) for ratio in ratios)]


def _each(name: str, chain: Chain | None) -> Chain | None:
    return None if chain is None else [terms.exactly(name, x) for x in chain]


def _small_power(term: Term) -> Term | None:
    """`x ** 3` as `x * x * x`."""
    exponent = terms.constant_of(term.args[1]) if term.name == "tc.pow" else None
    return next((terms.mul(*[term.args[0]] * n) for n in range(1, 9) if n == exponent), None)


def _converted(integer: Term, like: Term) -> Term:
    value = terms.constant_of(integer)
    if value in (0, 1):
        return terms.number(value, like.dtype)
    return terms.exactly("tc.cast", integer, dtype=like.dtype)


def _integer(value: int, like: Term) -> Term:
    """`value` in the dtype of `like`, unrounded."""
    if like.is_float:
        return _converted(terms.index(value), like)
    return terms.number(value, like.dtype)
