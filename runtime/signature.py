"""How a Python call maps to the flat arguments and results of a native function."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tensorc.runtime import trees
from tensorc.runtime.errors import InputError


@dataclass(frozen=True)
class Parameter:
    name: str
    tree: trees.Tree
    positional: bool = True


@dataclass(frozen=True)
class Signature:
    parameters: list[Parameter]
    results: trees.Tree
    updates: list[tuple[int, int]] = field(default_factory=list)
    """Pairs of slots (argument, result): the result is the argument's content after the call."""

    @staticmethod
    def from_json(data: Mapping[str, Any]) -> "Signature":
        parameters = [Parameter(**parameter) for parameter in data["parameters"]]
        return Signature(parameters, data["results"], [(a, r) for a, r in data["updates"]])

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any], count: int) -> list[Any]:
        """The `count` leaves of a call's arguments, by slot."""
        positional = [parameter.name for parameter in self.parameters if parameter.positional]
        if len(args) > len(positional):
            raise InputError(
                f"the program takes {len(positional)} positional inputs "
                f"({', '.join(positional)}), got {len(args)}"
            )
        given = dict(zip(positional, args, strict=False))
        for name, value in kwargs.items():
            if name in given:
                raise InputError(f"input {name!r} was given twice")
            given[name] = value
        unknown = given.keys() - {parameter.name for parameter in self.parameters}
        if unknown:
            names = ", ".join(parameter.name for parameter in self.parameters)
            raise InputError(f"the program has no input {min(unknown)!r}; it has: {names}")
        slots: list[Any] = [None] * count
        for parameter in self.parameters:
            if parameter.name in given:
                trees.flatten(parameter.tree, given[parameter.name], parameter.name, slots)
            elif not trees.is_static(parameter.tree):
                raise InputError(f"input {parameter.name!r} is missing")
        return slots
