"""The Python state that a loop or branch can change: variables, and the insides of containers."""

from __future__ import annotations

import enum
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from types import CellType
from typing import Any

from tensorc.frontends.numpy.frames import Site


class Absent(enum.Enum):
    UNBOUND = "not assigned"
    NOTHING = "never read again, so any value will do"


UNBOUND, NOTHING = Absent.UNBOUND, Absent.NOTHING


@dataclass(frozen=True, eq=False)
class Unavailable:
    """In place of a value that the trace cannot represent. Reading it is an error."""

    reason: str
    loops: frozenset[Site] = frozenset()
    """Loops whose unrolling would give the value."""


@dataclass(frozen=True, eq=False)
class Provisional:
    """A variable that only some paths assign. Reading it checks `is_assigned` at run time."""

    name: str
    value: Any
    is_assigned: Any


class Place:
    """Something that holds a value. Two places with one owner are equal."""

    name: str
    owner: Any

    def get(self) -> Any:
        raise NotImplementedError

    def set(self, value: Any) -> None:
        raise NotImplementedError

    @property
    def key(self) -> Hashable:
        """What this place shares with its counterpart in another trace of the same code."""
        return self.name

    def __hash__(self) -> int:
        return id(self.owner)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Place) and self.owner is other.owner


class Variable(Place):
    def __init__(self, name: str, cell: CellType) -> None:
        self.name, self.owner = name, cell

    def get(self) -> Any:
        try:
            return self.owner.cell_contents
        except ValueError:
            return UNBOUND

    def set(self, value: Any) -> None:
        self.owner.cell_contents = value
        if value is UNBOUND:
            del self.owner.cell_contents


def variables(function: Callable[..., Any]) -> list[Variable]:
    """The variables that `function` closes over."""
    cells = function.__closure__ or ()
    return [Variable(*pair) for pair in zip(function.__code__.co_freevars, cells, strict=True)]


class Contents(Place):
    """The items of a list, dict or set, or the attributes of an object, as a shallow copy."""

    def __init__(self, owner: Any) -> None:
        self.name, self.owner = f"a Python {type(owner).__name__}", owner
        self._items = owner if isinstance(owner, list | dict | set) else vars(owner)

    @staticmethod
    def can_hold(owner: Any) -> bool:
        is_container = isinstance(owner, list | dict | set)
        return is_container or type(getattr(owner, "__dict__", None)) is dict

    @property
    def key(self) -> Hashable:
        return id(self.owner)

    def get(self) -> Any:
        if isinstance(self._items, set):
            return frozenset(self._items)
        return list(self._items) if isinstance(self._items, list) else dict(self._items)

    def set(self, value: Any) -> None:
        items = self._items
        if isinstance(items, list):
            items[:] = value
        elif isinstance(items, set):
            items.clear()
            items.update(value)
        else:
            # Not cleared, since these may be the globals of code that another thread runs.
            for key in items.keys() - value.keys():
                del items[key]
            if list(items) != list(value)[: len(items)]:
                items.clear()
            for key, item in value.items():
                items[key] = item
