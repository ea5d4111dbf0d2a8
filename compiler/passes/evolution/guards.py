"""Chooses at run time between a rewritten loop and the loop as it was written."""

import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

from mlir import ir

from tensorc.dialects import dims, traversal
from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.dims import Dim
from tensorc.dialects.num import Num
from tensorc.dialects.types import TensorType
from tensorc.passes.rewriting import replace

PLAIN = "tc.plain"
"""A loop attribute: this is the loop as written, kept for when a guard fails."""

Attempt: TypeAlias = Callable[[], tuple[Sequence[Value], Sequence[Value]]]
"""Builds some values, and the verdicts that must all be true for them to be used."""


def replace_loop(
    b: Builder,
    loop: ir.Operation,
    sizes: Sequence[Dim],
    attempt: Attempt,
    attempted: Sequence[TensorType] | None = None,
    finish: Callable[[Sequence[Value]], Sequence[Value]] = lambda values: values,
) -> None:
    """Where no size is negative, run `attempt`, and if its verdicts hold `finish` its values into
    the loop's results. Otherwise run the loop.

    `attempted` has the types of the values, or is None if there will be no verdicts.
    """

    def plain() -> Sequence[Value]:
        copy = traversal.clone(loop, {})
        copy.attributes[PLAIN] = ir.UnitAttr.get()
        return list(copy.results)

    def conformed(values: Sequence[Value]) -> list[Value]:
        return [b.conform(*pair) for pair in zip(finish(values), loop.results, strict=True)]

    def judged() -> list[Value]:
        values, verdicts = attempt()
        return [b.apply("not", functools.reduce(b.mul, verdicts, b.constant(True))), *values]

    def skipped() -> list[Value]:
        return [b.constant(True), *(b.empty(x.shape, x.dtype) for x in attempted or ())]

    # An `scf.if` has the shapes of its first branch, so the closed form goes in the second.
    with ir.InsertionPoint(loop), loop.location:
        tests = [_is_negative(b, size) for size in sizes]
        misfits = functools.reduce(Num.__or__, tests).value if tests else None
        if attempted is None and misfits is None:
            results = conformed(attempt()[0])
        elif attempted is None:
            results = b.if_else(misfits, plain, lambda: conformed(attempt()[0]))
        else:
            failed, *values = judged() if misfits is None else b.if_else(misfits, skipped, judged)
            results = b.if_else(failed, plain, lambda: conformed(values))
        for old, new in zip(loop.results, results, strict=True):
            replace(b, old, new)
    b.erase(loop)


def _is_negative(b: Builder, size: Dim) -> Num:
    """The constant term goes to the other side, where adding it cannot wrap."""
    constant = dims.terms(size).get((), 0)
    if abs(constant) >= 2**63:
        constant = 0
    return Num(b.index(size - constant)) < -constant
