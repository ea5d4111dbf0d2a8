"""Named arrays that outlive a call, such as a module's: weights, or state if the call changes them.

Each enters the trace as a `tc.weight`. One that has changed by the end is then made an argument.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from tensorc.dialects import traversal, types
from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.diagnostics import LocatedError, blaming
from tensorc.dialects.model import State
from tensorc.frontends.numpy import frames, hooks, operands, session
from tensorc.frontends.numpy.session import Session
from tensorc.frontends.numpy.storage import Storage
from tensorc.frontends.numpy.tracers import Array


class Held:
    """`decode` gives the array that the user's code sees, from the one that is stored."""

    def __init__(
        self,
        name: str,
        stored: types.Array,
        decode: Callable[[Builder, Value], Value],
        may_change: bool,
    ) -> None:
        trace = session.current()
        if traversal.is_private(trace.anchor.parent):
            raise frames.refusal(f"a kernel cannot reach a module's {name}; pass it as an argument")
        self.stored, self.may_change = stored, may_change
        self.location = frames.here()
        # Arrays that are tied get the first of their names.
        twins = (x.name for x in trace.held.values() if x.stored is stored)
        with trace.at_start(), self.location, blaming(self.location):
            weight = trace.model.weight(trace.b, stored, next(twins, name))
            self.name: str = weight.owner.attributes["name"].value
            if may_change:
                # `tensorc.check` keeps values from the trace, and the weight's op may be replaced.
                weight = trace.b.create("tc.reshape", [weight], shape=stored.shape)
            self._initial = decode(trace.b, weight)
            storage = Storage(self._initial, f"the {'buffer' if may_change else 'weight'} {name}")
            storage.is_captured = not may_change
            storage.is_c_order = stored.flags.c_contiguous
            self._variable = trace.box(storage.name, Array(storage))

    def read(self) -> Any:
        return hooks.variable(self._variable.get())

    def assign(self, value: Any) -> None:
        new, old = operands.as_array(value), self.read()
        if new.form != old.form:
            raise frames.refusal(
                f"{self._variable.name} is {old.form} and would become {new.form}; what persists "
                "between calls keeps its dtype and shape"
            )
        self.location = frames.here()
        session.current().assign(self._variable, new)

    def new_content(self) -> Value | None:
        """None if the call leaves it as it was."""
        if not self.may_change:
            return None
        with self.location:
            content = self.read().emit()
            if content == self._initial:
                return None
            return session.builder().conform(content, self._initial)


def changed(trace: Session) -> list[tuple[State, Value]]:
    """The state of the call, with its new content."""
    found: list[tuple[State, Value]] = []
    others: list[tuple[Any, str, Held | None]] = [
        (x.stored, x.name, x) for x in trace.held.values()
    ]
    others += [
        (array, "an array that is not a buffer", None) for array, _ in trace.captured.values()
    ]
    finals = [(x.read().storage, x) for x in trace.held.values() if x.may_change]
    for owner, held in trace.held.items():
        if (content := held.new_content()) is None:
            continue
        reach = held.read().storage.reach()
        sharers = [
            name for x, name, y in others if y is not held and np.shares_memory(x, held.stored)
        ]
        sharers += [y.name for x, y in finals if y is not held and x in reach]
        if sharers:
            raise LocatedError(
                held.location,
                f"the buffer {held.name} changes, and shares memory with {sharers[0]}; make one "
                "of them a copy",
            )
        found.append((State(held.name, held.stored, owner), content))
    return found
