"""Which arrays may share memory when a loop rebinds array variables from trip to trip.

Each such variable gets memory of its own inside the body. That is right unless a write through one
name should have shown through another, which is what this checks once the body is traced.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from tensorc.frontends.numpy.branches import overlap
from tensorc.frontends.numpy.places import Unavailable
from tensorc.frontends.numpy.session import Scope
from tensorc.frontends.numpy.storage import Storage
from tensorc.frontends.numpy.tracers import Array


@dataclass(eq=False)
class Rebound:
    """An array variable before the loop, at the start of a trip, and at its end."""

    initial: Any
    start: Storage
    end: Any
    after_trips: set[Storage] = field(default_factory=set)
    """The memory from outside the loop that it may be after one trip or more."""

    @property
    def outer(self) -> set[Storage]:
        return self.after_trips | _reach(self.initial)


def _reach(value: Any) -> frozenset[Storage]:
    return value.storage.reach() if isinstance(value, Array) else frozenset()


class Sharing:
    def __init__(self, variables: Sequence[Rebound], body: Scope, began: int) -> None:
        self._variables, self._began = variables, began
        self._pairs: set[tuple[Rebound, Rebound]] = set()
        for variable in variables:
            reach = _reach(variable.end)
            variable.after_trips = {x for x in reach if not x.scope.is_within(body)}
        size = -1
        while size != (size := len(self._pairs) + sum(len(v.after_trips) for v in variables)):
            for variable in variables:
                for source in self._sources(variable):
                    variable.after_trips |= source.outer
            pairs = itertools.permutations(variables, 2)
            self._pairs |= {pair for pair in pairs if self._meet_after_a_trip(*pair)}

    def _sources(self, variable: Rebound) -> list[Rebound]:
        return [other for other in self._variables if other.start in _reach(variable.end)]

    def _meet(self, one: Rebound, other: Rebound) -> bool:
        return (one, other) in self._pairs or overlap(one.initial, other.initial)

    def _meet_after_a_trip(self, one: Rebound, other: Rebound) -> bool:
        sources = itertools.product(self._sources(one), self._sources(other))
        return (
            overlap(one.end, other.end)
            or any(first is not second and self._meet(first, second) for first, second in sources)
            or any(source.outer & _reach(other.end) for source in self._sources(one))
            or any(source.outer & _reach(one.end) for source in self._sources(other))
        )

    def _misses(self, reader: Rebound, written: Storage) -> bool:
        """Whether `reader` is read after a write, in the same trip, that it would not see."""
        last_read = max(storage.last_read for storage in reader.start.reach())
        return any(self._began < moment < last_read for moment in written.writes)

    def spoiled(self) -> set[Storage]:
        """The outer memory that the loop may write through a variable."""
        written = [variable for variable in self._variables if variable.start.writes]
        return {storage for variable in written for storage in variable.outer}

    def has_conflict(self) -> bool:
        for storage in self.spoiled():
            if storage.last_read > self._began or storage.is_input or storage.is_captured:
                return True
        return any(
            self._misses(one, storage) for one in self._variables for storage in one.outer
        ) or any(
            self._meet(one, other) and self._misses(one, other.start)
            for one, other in itertools.permutations(self._variables, 2)
        )

    def link(self, results: dict[Rebound, Storage], may_skip: bool, doubt: Unavailable) -> None:
        """Make rivals of the loop's results. With `may_skip`, it may run no trip at all."""
        # All are found first, since two results are not rivals just for having a rival in common.
        pairs = [
            (result, storage)
            for variable, result in results.items()
            for storage in (variable.outer if may_skip else variable.after_trips)
        ]
        for one, other in itertools.combinations(results, 2):
            if (one, other) in self._pairs or (may_skip and overlap(one.initial, other.initial)):
                pairs.append((results[one], results[other]))
        for result, storage in pairs:
            result.may_share(storage, doubt)
