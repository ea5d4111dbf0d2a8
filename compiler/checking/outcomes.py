"""All that one call shows: its results, its inputs afterwards, and the state that it leaves."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from mlir import ir

from tensorc.checking.comparing import Difference, Tolerance, dtypes_behind
from tensorc.dialects import model as models
from tensorc.dialects import traversal
from tensorc.dialects.interpreter import Interpreter, arguments_for
from tensorc.frontends import containers
from tensorc.frontends.examples import Request
from tensorc.runtime import trees
from tensorc.runtime.arrays import as_array, is_array
from tensorc.runtime.errors import InputError

Outcome: TypeAlias = dict[str, Any]
"""Each leaf, by the name that messages give it."""
Run: TypeAlias = Callable[[list[Any], dict[str, Any]], tuple[Any, Mapping[str, Any]]]
"""From args and kwargs, which it may write to, to what is returned and the state by name."""

_RESULT = "the result"
_INPUT = "the updated input {}"
_STATE = "the state {}"


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """`containers.mapped`, which here also enters mappings such as a tokenizer's result."""

    def visit(leaf: Any) -> Any:
        return mapped(function, dict(leaf)) if isinstance(leaf, Mapping) else function(leaf)

    return containers.mapped(visit, value)


def leaves(value: Any) -> list[Any]:
    found: list[Any] = []
    mapped(found.append, value)
    return found


def main_function(module: ir.Module) -> ir.Operation:
    """The entry point that calling a program runs."""
    functions = models.entry_points(module)
    return next((x for x in functions if traversal.symbol_name(x) == "main"), functions[0])


@dataclass(frozen=True)
class Call:
    """The user's call of a model, which can be repeated, each time on copies of its inputs."""

    model: models.Model
    request: Request

    @property
    def function(self) -> ir.Operation:
        return main_function(self.model.module)

    def outcome(self, run: Run) -> Outcome:
        args, kwargs = mapped(_copied, (list(self.request.args), self.request.kwargs))
        returned, state = run(args, kwargs)
        outcome = _labelled(returned, _RESULT)
        names = [x.name for x in models.signature_of(self.function).parameters if x.positional]
        for name, value in {**dict(zip(names, args, strict=False)), **kwargs}.items():
            given = _labelled(value, _INPUT.format(name))
            outcome |= {label: x for label, x in given.items() if isinstance(x, np.ndarray)}
        for name in filter(None, models.result_states(self.function)):
            outcome[_STATE.format(name)] = state.get(name)
        return outcome

    def interpreted(self, interpreter: Interpreter | None = None) -> Run:
        function, weights = self.function, self.model.weights
        signature = models.signature_of(function)
        chosen = interpreter or Interpreter(self.model.module, weights)

        def run(args: list[Any], kwargs: dict[str, Any]) -> tuple[Any, Mapping[str, Any]]:
            given = signature.bind(args, kwargs, len(traversal.body(function).arguments))
            arguments = arguments_for(function, given, weights)
            results = list(map(np.array, chosen.call(function, arguments)))
            for argument, result in signature.updates:
                given[argument][...] = results[result]
            pairs = zip(models.result_states(function), results, strict=True)
            return trees.unflatten(signature.results, results), {k: x for k, x in pairs if k}

        return run

    def values(self) -> dict[str, ir.Value]:
        """What the function computes for each label."""
        signature = models.signature_of(self.function)
        returned = list(traversal.terminator(traversal.body(self.function)).operands)
        slots, updates = dict(_slots(signature.results, _RESULT)), dict(signature.updates)
        for parameter in signature.parameters:
            given = _slots(parameter.tree, _INPUT.format(parameter.name))
            slots |= {label: updates[slot] for label, slot in given if slot in updates}
        states = enumerate(models.result_states(self.function))
        slots |= {_STATE.format(name): slot for slot, name in states if name}
        return {label: returned[slot] for label, slot in slots.items()}


class Judge:
    """Holds outcomes against the source's."""

    def __init__(self, call: Call, expected: Outcome, tolerance: Tolerance) -> None:
        self.tolerance = tolerance
        self._expected = expected
        self._dtypes = {label: dtypes_behind([x]) for label, x in call.values().items()}

    def differences(self, found: Outcome) -> dict[str, Difference]:
        labels = dict.fromkeys([*self._expected, *found])
        return {label: self._compare(label, found) for label in labels}

    def accepts(self, call: Call, run: Run) -> bool:
        try:
            return not any(x.matters for x in self.differences(call.outcome(run)).values())
        except InputError:
            return False

    def _compare(self, label: str, found: Outcome) -> Difference:
        if label not in found or label not in self._expected:
            owner = "the program" if label in found else "the source"
            return Difference(math.inf, f"only {owner} has it")
        through = self._dtypes.get(label, ())
        return self.tolerance.compare(found[label], self._expected[label], through)


def first_rejected(count: int, accepts: Callable[[int], bool]) -> int:
    """An n where `accepts(n)` holds and `accepts(n + 1)` does not: it does for 0, not `count`."""
    good, bad = 0, count
    while bad - good > 1:
        middle = (good + bad) // 2
        good, bad = (middle, bad) if accepts(middle) else (good, middle)
    return good


def _copied(leaf: Any) -> Any:
    if isinstance(leaf, np.generic | type) or not is_array(leaf):
        return leaf
    return np.array(as_array(leaf, "of the check"))


def _labelled(value: Any, root: str) -> Outcome:
    found: Outcome = {}

    def note(leaf: Any, label: str) -> trees.Tree:
        found[label] = leaf
        return {}

    trees.describe(value, note, root)
    return found


def _slots(tree: trees.Tree, label: str) -> Iterator[tuple[str, int]]:
    if "slot" in tree:
        yield label, tree["slot"]
    items: Sequence[trees.Tree] = tree.get("items", ())
    for key, item in zip(tree.get("keys", range(len(items))), items, strict=True):
        yield from _slots(item, f"{label}[{key!r}]")
