"""Linear systems with element-wise coefficients, solved by a power of their matrix.

    v = v - k * x;  x = x + v     is     (v, x) <- [[1, -k], [1, 1 - k]] (v, x)

A state is a product of carries and sequences, so a sum of squares or of `i * r**i` is linear too.
What a state gains at every trip is a constant state of its own: that keeps the matrix as small as
the coefficients, which are often scalars.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from tensorc.dialects.types import TensorType
from tensorc.passes.evolution import linearity, terms
from tensorc.passes.evolution.chains import Chains
from tensorc.passes.evolution.terms import Declined, Loop, Term

MAX_STATES = 10

State: TypeAlias = tuple[int, ...]
"""A product of atoms, by their numbers. The empty product is 1."""
Form: TypeAlias = dict[State, Term]
"""A sum of states, each with its coefficient."""
Entry: TypeAlias = tuple[int, int]


class Systems:
    def __init__(self, loop: Loop, chains: Chains) -> None:
        self._loop = loop
        self._chains = chains
        self._atoms: list[Term] = []
        self._numbers: dict[Term, int] = {}
        self._recurrences: dict[Term, tuple[Term, Term]] = {}
        self._form = functools.cache(self._find_form)

    def solve(self, recurrences: Mapping[Term, tuple[Term, Term]]) -> list[Term]:
        """The sequence of each carry, given its first value and its next."""
        self._recurrences.update(recurrences)
        states: list[State] = [self._atom(carry) for carry in recurrences]
        gains: list[tuple[int, Term]] = []
        matrix: dict[Entry, Term] = {}
        for row, state in enumerate(states):
            for other, coefficient in self._next(state).items():
                if not other:
                    gains.append((row, coefficient))
                    continue
                if other not in states:
                    states.append(other)
                matrix[row, states.index(other)] = terms.compact(coefficient)
            if len(states) + len(gains) > MAX_STATES:
                raise Declined(f"it is no linear system of at most {MAX_STATES} states")
        starts = [terms.mul(*(self._recurrence(n)[0] for n in state)) for state in states]
        for row, gain in gains:
            matrix[row, len(starts)] = matrix[len(starts), len(starts)] = terms.number(
                1, gain.dtype
            )
            starts.append(gain)
        solved = []
        for row, carry in enumerate(recurrences):
            value = terms.broadcast(_state_after(self._loop, matrix, starts, row), carry.shape)
            solved.append(terms.sequence("linear", [value], self._loop))
            # Later systems may build on this one.
            self._recurrences[solved[-1]] = recurrences[carry]
            self._numbers[solved[-1]] = self._numbers[carry]
        return solved

    def _atom(self, term: Term) -> State:
        if term not in self._numbers:
            self._numbers[term] = len(self._atoms)
            self._atoms.append(term)
        return (self._numbers[term],)

    def _recurrence(self, number: int) -> tuple[Term, Term]:
        """The first value of an atom, and its next."""
        atom = self._atoms[number]
        if atom in self._recurrences:
            return self._recurrences[atom]
        if atom.name == "delay":
            return atom.args[0], atom.args[1]
        step = terms.rec(atom["combiner"], atom.args[1:], self._loop)
        return atom.args[0], terms.exactly(f"tc.{atom['combiner']}", atom, step)

    def _next(self, state: State) -> Form:
        return functools.reduce(_product, (self._form(self._recurrence(n)[1]) for n in state))

    def _find_form(self, term: Term) -> Form:
        if not self._loop.varies(term):
            return {(): term}
        if term.name in ("rec", "delay") or term in self._recurrences:
            return {self._atom(term): terms.number(1, term.dtype)}
        if term.name == "tc.broadcast":
            return self._form(term.args[0])
        if term.name == "tc.mul" and term.dtype.kind != "b":
            return _product(*map(self._form, term.args))
        group = linearity.linear_operands(term, self._loop.varies)
        if group is not None and term.is_elementwise and term.name != "tc.cast":
            return self._through_linear_op(term, group)
        for combiner, chain_of in (
            ("add", self._chains.additive),
            ("mul", self._chains.multiplicative),
        ):
            if (chain := chain_of(term)) is not None:
                return self._form(terms.rec(combiner, chain, self._loop))
        raise Declined(f"{term.name} is not element-wise and linear", term)

    def _through_linear_op(self, term: Term, group: Sequence[int]) -> Form:
        forms = {position: self._form(term.args[position]) for position in group}
        zero = terms.number(0, term.dtype)
        result = {}
        for state in dict.fromkeys(state for form in forms.values() for state in form):
            args = [terms.compact(arg) for arg in term.args]
            for position, form in forms.items():
                args[position] = form.get(state, zero)
            result[state] = terms.exactly(term.name, *args)
        return result


def _product(left: Form, right: Form) -> Form:
    result: Form = {}
    for first, x in left.items():
        for second, y in right.items():
            state, product = tuple(sorted(first + second)), terms.mul(x, y)
            result[state] = terms.add(result[state], product) if state in result else product
    if len(result) > MAX_STATES or any(len(state) > MAX_STATES for state in result):
        raise Declined(f"it is no linear system of at most {MAX_STATES} states")
    return result


def _state_after(loop: Loop, matrix: Mapping[Entry, Term], starts: list[Term], row: int) -> Term:
    reached = closure(tuple(matrix), len(starts))
    return terms.add(
        *(
            terms.mul(power(matrix, terms.trip(loop), (row, column)), start)
            for column, start in enumerate(starts)
            if (row, column) in reached
        )
    )


def power(matrix: Mapping[Entry, Term], count: Term, entry: Entry = (0, 0)) -> Term:
    """One entry of a sparse matrix of tensors, raised to the power `count`."""
    coefficients = list(matrix.values())
    type = TensorType(terms.common_shape(coefficients), coefficients[0].dtype)
    params = {"places": tuple(matrix), "entry": entry}
    return terms.make("power", [count, *coefficients], type, params, exact=True)


def closure(places: Sequence[Entry], size: int = 0) -> list[Entry]:
    """The entries that can be other than zero in some power, the zeroth included."""
    size = max(size, 1 + max(map(max, places)))
    reached = {*places, *((n, n) for n in range(size))}
    for middle in range(size):
        sources = [row for row, column in reached if column == middle]
        targets = [column for row, column in reached if row == middle]
        reached |= {(row, column) for row in sources for column in targets}
    return sorted(reached)
