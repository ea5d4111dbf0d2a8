"""The driver for local rewrites. A rule is a small function from an op to its replacement."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import TypeAlias

from mlir import ir

from tensorc.dialects import traversal
from tensorc.dialects.builder import Builder
from tensorc.dialects.nodes import Node

Rule: TypeAlias = Callable[[Builder, Node], ir.Value | None]
"""Returns the value that replaces the op's result, or None. What it built in vain is dead."""


class Rules:
    def __init__(self) -> None:
        self._by_op: dict[str, list[Rule]] = defaultdict(list)

    def copy(self) -> "Rules":
        rules = Rules()
        rules._by_op.update({name: list(found) for name, found in self._by_op.items()})
        return rules

    def on(self, *names: str) -> Callable[[Rule], Rule]:
        def register(rule: Rule) -> Rule:
            for name in names:
                self._by_op[name].append(rule)
            return rule

        return register

    def apply(self, function: ir.Operation) -> None:
        """Rewrite in program order, and what a rule builds before moving on.

        Rules look at an op and its producers only, so one sweep reaches their fixed point. Replaced
        ops are left for dead-code elimination.
        """
        b = Builder()
        pending = list(traversal.walk(function))[::-1]
        while pending:
            op = pending.pop()
            if op.name in self._by_op and any(map(traversal.is_used, op.results)):
                pending += reversed(list(self._rewrite(b, op)))

    def _rewrite(self, b: Builder, op: ir.Operation) -> Iterable[ir.Operation]:
        node = b.node(op)
        with ir.InsertionPoint(op), op.location, b.recording() as created:
            for rule in self._by_op[op.name]:
                value = rule(b, node)
                if value is not None:
                    replace(b, node.result, value, created)
                    return created
        return ()


def replace(
    b: Builder, old: ir.Value, new: ir.Value, created: list[ir.Operation] | None = None
) -> None:
    """Use `new` for `old`. Where their types differ in a `?`, a reshape bridges them."""
    if new.type != old.type:
        new = b.create("tc.reshape", [new], shape=b.shape(old))
        new.set_type(old.type)
        if created is not None:
            # Rules would remove the bridge again, for ever.
            created.pop()
    old.replace_all_uses_with(new)
