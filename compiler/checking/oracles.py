"""The source's own framework, which says what is right."""

import abc
from collections.abc import Mapping
from typing import Any

from tensorc.checking.comparing import Tolerance
from tensorc.checking.findings import Finding
from tensorc.checking.outcomes import Call
from tensorc.checking.tapping import Taps
from tensorc.frontends.observing import Observer


class Oracle(abc.ABC):
    name: str

    def __init__(self, call: Call) -> None:
        self.call = call
        """With its inputs in the form that the program takes."""

    @abc.abstractmethod
    def run(self, args: list[Any], kwargs: dict[str, Any]) -> tuple[Any, Mapping[str, Any]]:
        """See `outcomes.Run`. The source is left as it was."""

    def observer(self, taps: Taps) -> Observer | None:
        """Adds a tap for each op that the frontend converts."""
        return None

    def find_fault(self, tolerance: Tolerance) -> Finding | None:
        """Look for a mistake in what happens to the source before its ops are converted."""
        return None


class InterpreterOracle(Oracle):
    """A .mlir file means what the op records say."""

    name = "the interpreter"

    def run(self, args: list[Any], kwargs: dict[str, Any]) -> tuple[Any, Mapping[str, Any]]:
        return self.call.interpreted()(args, kwargs)
