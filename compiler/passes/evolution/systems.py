"""Linear systems with element-wise coefficients, solved by a power of their matrix.

    v = v - k * x;  x = x + v     is     (v, x) <- [[1, -k], [1, 1 - k]] (v, x)

A state is a product of carries and sequences, so a sum of squares or of `i * r**i` is linear too.
What a state gains at every trip is a constant state of its own: that keeps the matrix as small as
the coefficients, which are often scalars.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from tensorc.dialects.types import TensorType
from tensorc.passes.evolution import identities, linearity, terms
from tensorc.passes.evolution.chains import Chains
from tensorc.passes.evolution.terms import Declined, Loop, Term

MAX_STATES = 10

State: TypeAlias = tuple[int, ...]
"""A product of atoms, by their numbers. The empty product is 1."""
Form: TypeAlias = dict[State, Term]
"""A sum of states, each with its coefficient."""
Entry: TypeAlias = tuple[int, int]


@dataclass(frozen=True)
class _Atom:
    start: Term
    next: Callable[[], Form]


@dataclass(frozen=True, eq=False)
class System:
    """Each trip multiplies the states by `matrix`."""

    matrix: Mapping[Entry, Term]
    starts: Sequence[Term]

    def columns(self, row: int) -> list[int]:
        """The states on which state `row` depends, after any number of trips."""
        return [to for of, to in closure(tuple(self.matrix), len(self.starts)) if of == row]

    def state(self, row: int, count: Term) -> Term:
        kept = self.matrix.get((row, row))
        if self.columns(row) == [row] and kept is not None and terms.is_number(kept, 1):
            return terms.broadcast(self.starts[row], terms.common_shape([count, self.starts[row]]))
        return terms.add(
            *(
                terms.mul(power(self.matrix, count, (row, column)), self.starts[column])
                for column in self.columns(row)
            )
        )


class Systems:
    """The systems of one loop. A later one may build on the states of an earlier one."""

    def __init__(self, loop: Loop, chains: Chains) -> None:
        self._loop = loop
        self._chains = chains
        self._atoms: list[_Atom] = []
        self._states: dict[object, State] = {}
        self._form = functools.cache(self._find_form)

    def solve(self, recurrences: Mapping[Term, tuple[Term, Term]]) -> list[Term]:
        """The sequence of each carry, given its first value and its next."""
        states = [self._recurrent(carry, *recurrences[carry]) for carry in recurrences]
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
        starts = list(map(self._start, states))
        resting = _velocities(matrix, dict(gains), starts)
        for row, gain in gains:
            one = terms.number(1, gain.dtype)
            matrix[row, len(starts)] = matrix[len(starts), len(starts)] = one
            starts.append(gain)
        solved = []
        for row, carry in enumerate(recurrences):
            system, place = (resting[row], 0) if row in resting else (System(matrix, starts), row)
            value = terms.broadcast(system.state(place, terms.trip(self._loop)), carry.shape)
            solved.append(terms.sequence("linear", [value], self._loop, system=system, row=place))
            self._states[solved[-1]] = states[row]
        return solved

    def _atom(self, key: object, start: Term, next: Callable[[], Form]) -> State:
        if key not in self._states:
            self._states[key] = (len(self._atoms),)
            self._atoms.append(_Atom(start, next))
        return self._states[key]

    def _recurrent(self, term: Term, start: Term, next: Term) -> State:
        return self._atom(term, start, lambda: self._form(next))

    def _start(self, state: State) -> Term:
        return terms.mul(*(self._atoms[n].start for n in state))

    def _next(self, state: State) -> Form:
        return functools.reduce(_product, (self._atoms[n].next() for n in state))

    def _find_form(self, term: Term) -> Form:
        if not self._loop.varies(term):
            return {(): term}
        if term.name == "delay":
            self._recurrent(term, *term.args)
        if term.name == "rec":
            step = terms.rec(term["combiner"], term.args[1:], self._loop)
            self._recurrent(term, term.args[0], terms.exactly(f"tc.{term['combiner']}", term, step))
        if term in self._states:
            return {self._states[term]: terms.number(1, term.dtype)}
        if term.name == "tc.broadcast":
            return self._form(term.args[0])
        if term.name == "tc.mul" and term.dtype.kind != "b":
            return _product(*map(self._form, term.args))
        group = linearity.linear_operands(term, self._loop.varies)
        if group is not None and term.is_elementwise and term.name != "tc.cast":
            return self._through_linear_op(term, group)
        kinds = {"add": self._chains.additive, "mul": self._chains.multiplicative}
        for combiner, chain_of in kinds.items():
            if (chain := chain_of(term)) is not None:
                return self._form(terms.rec(combiner, chain, self._loop))
        reads_carry = any(
            node.name == "carry" and node["loop"] == self._loop for node in terms.walk(term)
        )
        is_map = group is not None and len(group) == 1 and not term.is_elementwise
        if group is None or not is_map or reads_carry or self._loop.moves_params(term):
            raise Declined(f"{term.name} is not element-wise and linear", term)
        return self._mapped(term, group[0], self._form(term.args[group[0]]))

    def _mapped(self, term: Term, position: int, form: Form) -> Form:
        """The linear map `term` on `form`. The image of a state is a state, if the map only moves
        elements or the coefficients are the same for all of them."""

        def image(x: Term) -> Term:
            args = list(term.args)
            args[position] = terms.broadcast(x, args[position].shape)
            return linearity.apply_exactly(term, args)

        def image_of_next(state: State) -> Form:
            return self._mapped(term, position, self._next(state))

        result: Form = {}
        for state, coefficient in form.items():
            if not state:
                result[state] = image(coefficient)
                continue
            is_uniform = not terms.compact(coefficient).shape
            if not is_uniform and term.name not in linearity.MOVES:
                raise Declined(f"{term.name} mixes elements that evolve differently", term)
            start, next = image(self._start(state)), functools.partial(image_of_next, state)
            mapped = self._atom((term, state), start, next)
            result[mapped] = terms.compact(coefficient) if is_uniform else image(coefficient)
        return result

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


def _velocities(
    matrix: Mapping[Entry, Term], gains: Mapping[int, Term], starts: Sequence[Term]
) -> dict[int, System]:
    """Of two coupled floats, a system for one that is zero at rest though the other is not.

    As a sum of terms that do not die away, it would cancel. Paired with the force on it, which is
    its next value less its own share, it has no gain.
    """
    if len(starts) != 2 or not gains or not starts[0].is_float or {(0, 1), (1, 0)} - set(matrix):
        return {}
    zero, one = (terms.number(value, starts[0].dtype) for value in (0, 1))
    found = {}
    for own, other in ((0, 1), (1, 0)):
        pull, gain = matrix[own, other], gains.get(own, zero)
        kept = matrix.get((other, other), zero)
        lost = terms.mul(terms.exactly("tc.sub", one, kept), gain)
        if identities.is_always_zero(terms.add(lost, terms.mul(pull, gains.get(other, zero)))):
            entries = {(0, 0): matrix.get((own, own), zero), (0, 1): one}
            entries |= {(1, 0): terms.mul(pull, matrix[other, own]), (1, 1): kept}
            force = terms.add(terms.mul(pull, starts[other]), gain)
            found[own] = System(entries, [starts[own], force])
    return found


def power(matrix: Mapping[Entry, Term], count: Term, entry: Entry = (0, 0)) -> Term:
    """One entry of a sparse matrix of tensors, raised to each power in `count`."""
    coefficients = list(matrix.values())
    type = TensorType(terms.common_shape([count, *coefficients]), coefficients[0].dtype)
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
