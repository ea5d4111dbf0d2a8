"""Finds a frontend's mistake, by holding each of the source's ops against what it became.

The source is traced again, and each of its ops leaves a tap: a call that stands for that op as the
source's framework runs it. The interpreter gives it our operands, so errors do not pile up from op
to op, and every trip of a loop is seen.

An op may differ and do no harm, as in a branch that `where` discards. So the culprit is found by
bisection: with our ops up to it and the framework's from there on, the results are still right.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from mlir import ir

from tensorc.checking.comparing import Difference, Tolerance, worst
from tensorc.checking.findings import Finding, Record
from tensorc.checking.outcomes import Call, Judge, first_rejected
from tensorc.dialects import num, traversal
from tensorc.dialects.interpreter import Interpreter
from tensorc.dialects.types import Array

_TAP = "tc.tap"
"""An attribute of a `func.call`: the number of the tap that it stands for."""


@dataclass(frozen=True)
class Tap:
    name: str
    inputs: Sequence[ir.Value]
    outputs: Sequence[ir.Value | Array]
    """An array is what the frontend computed by itself."""
    compute: Callable[[list[Array]], Sequence[Any]]
    """The framework's outputs, from copies of the inputs."""


class Taps:
    def __init__(self) -> None:
        self._taps: list[Tap] = []

    def add(self, tap: Tap) -> None:
        """At the insertion point, so that it goes when the frontend discards the ops around it."""
        operands = [*tap.inputs, *(x for x in tap.outputs if isinstance(x, ir.Value))]
        number = num.i64_attribute(len(self._taps))
        attributes = {"callee": ir.FlatSymbolRefAttr.get(_TAP), _TAP: number}
        ir.Operation.create("func.call", [], operands, attributes)
        self._taps.append(tap)

    def placed_in(self, function: ir.Operation) -> dict[ir.Operation, Tap]:
        calls = (op for op in traversal.walk(function) if _TAP in op.attributes)
        return {op: self._taps[op.attributes[_TAP].value] for op in calls}


def find_fault(call: Call, taps: Taps, judge: Judge, framework: str) -> Finding | None:
    """None if no op is to blame. `call` is that of the model with the taps."""
    placed = taps.placed_in(call.function)
    watcher = _Tapped(call, placed, judge.tolerance)
    judge.accepts(call, call.interpreted(watcher))
    records = watcher.records
    suspects = [op for op in records if records[op].difference.excess > 0]

    def accepts(count: int) -> bool:
        mixed = _Tapped(call, placed, judge.tolerance, replaced=suspects[count:])
        return judge.accepts(call, call.interpreted(mixed))

    if suspects and accepts(0):
        culprit = suspects[first_rejected(len(suspects), accepts)]
    elif wrong := [op for op in suspects if records[op].difference.matters]:
        # Its result could not be replaced: it is a view, or has the wrong type.
        culprit = wrong[0]
    else:
        return None
    summary = f"{placed[culprit].name} is the first op that differs from {framework}"
    return Finding(culprit.location, summary, records[culprit].notes())


class _Tapped(Interpreter):
    """Compares at every tap; or, given `replaced`, takes the framework's results at those."""

    def __init__(
        self,
        call: Call,
        placed: dict[ir.Operation, Tap],
        tolerance: Tolerance,
        replaced: Sequence[ir.Operation] | None = None,
    ) -> None:
        super().__init__(call.model.module, call.model.weights)
        self._placed, self._tolerance = placed, tolerance
        self._replaced = None if replaced is None else set(replaced)
        self.records: dict[ir.Operation, Record] = defaultdict(Record)
        """In the order of their first runs."""

    def execute(
        self, op: ir.Operation, operands: list[Any], values: dict[ir.Value, Any]
    ) -> list[Any]:
        tap = self._placed.get(op)
        if tap is None:
            return super().execute(op, operands, values)
        if self._replaced is not None and op not in self._replaced:
            return []
        inputs = [np.array(values[x]) for x in tap.inputs]
        try:
            expected = [np.asarray(x) for x in tap.compute(inputs)]
        except Exception:
            # The whole source ran, so these operands come from an earlier fault, or from a branch
            # that the frontend computes and discards.
            return []
        found = [np.asarray(values[x]) if isinstance(x, ir.Value) else x for x in tap.outputs]
        if self._replaced is None:
            self.records[op].add(self._compare(found, expected, inputs))
            return []
        for output, ours, theirs in zip(tap.outputs, found, expected, strict=False):
            is_alike = (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
            if isinstance(output, ir.Value) and is_alike:
                values[output] = theirs
        return []

    def _compare(
        self, found: list[Array], expected: list[Array], inputs: list[Array]
    ) -> Difference:
        if len(found) != len(expected):
            return Difference(math.inf, f"it has {len(found)} parts, not {len(expected)}")
        through = [x.dtype for x in inputs]
        pairs = zip(found, expected, strict=True)
        return worst(self._tolerance.compare(ours, theirs, through) for ours, theirs in pairs)
