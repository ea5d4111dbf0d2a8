"""Conditions on sizes and indices that must hold at every trip, restated without the counter."""

from collections.abc import Iterable

from tensorc.dialects import dims
from tensorc.dialects.dims import Compound, Dim
from tensorc.passes.evolution.terms import Declined, Loop

ROOM = 2**60
"""Sums of a few integers below this do not wrap."""


class Conditions:
    """Values that must not be negative for the closed forms to hold. They may ask for too much,
    since the plain loop runs where one fails."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self.values: list[Dim] = []

    def require(self, *values: Dim) -> None:
        """Add all of `values`, each for every trip, or decline and add none."""
        found = [end for value in values for end in self._at_ends(value)]
        if any(dims.is_nonnegative(-1 - value) for value in found):
            raise Declined("an index or a count is out of range")
        for value in found:
            if not dims.is_nonnegative(value) and value not in self.values:
                self.values.append(value)

    def require_within(self, value: Dim, limit: int) -> None:
        """`abs(value) <= limit` at every trip, with no wrap on the way."""
        counter = self._loop.counter
        if self._loop.slope(value) is None and dims.atoms(value) == [counter]:
            monomials = dims.terms(value)
            weight, degree = sum(map(abs, monomials.values())), max(map(len, monomials))
            value, limit = counter.expr, int((limit / weight) ** (1 / degree)) - 1
        self.require(limit - value, limit + value)

    def _at_ends(self, value: Dim) -> Iterable[Dim]:
        loop = self._loop
        if dims.is_nonnegative(value):
            return []
        if not loop.moves(value):
            return [value]
        slope = loop.slope(value)
        if slope is None:
            return self._of_extreme(value)
        first, last = loop.at(value, 0), loop.at(value, loop.trips - 1)
        if slope == 0:
            return [first]
        # A value is monotone only while it does not wrap.
        if isinstance(slope, int):
            ends = [first, last] if slope < 0 else [first, 4 * ROOM - first]
            return [*ends, ROOM // abs(slope) - loop.trips]
        return [first, last, 2**29 - slope, 2**29 + slope, 2**31 - loop.trips]

    def _of_extreme(self, value: Dim) -> Iterable[Dim]:
        atom = dims.atoms(value)[0]
        if isinstance(atom, Compound) and value == atom.expr and atom.operator != "//":
            sides = [atom.left, atom.right]
            if atom.operator == "max":
                sides = [next(filter(self._loop.moves, sides))]
            return [end for side in sides for end in self._at_ends(side)]
        raise Declined(f"the index {value} does not move by equal steps")

    def settle(self, dim: Dim) -> Dim:
        """`dim` where an index that moves neither counts from the end nor is clamped."""
        for atom in dims.atoms(dim):
            if isinstance(atom, Compound) and atom.operator != "//" and self._loop.moves(atom.expr):
                return self.settle(dims.substitute(dim, {atom: self._usual_side(atom)}))
        return dim

    def _usual_side(self, atom: Compound) -> Dim:
        fixed, moving = sorted((atom.left, atom.right), key=self._loop.moves)
        if self._loop.moves(fixed):
            raise Declined(f"the index {atom} does not move by equal steps")
        moving = self.settle(moving)
        # min(index, 0) is how an index is tested for counting from the end.
        usual, other = (fixed, moving) if (atom.operator, fixed) == ("min", 0) else (moving, fixed)
        self.require(other - usual if atom.operator == "min" else usual - other)
        return usual
