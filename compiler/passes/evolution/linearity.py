"""Which ops are linear, and in which operands; and which move by steps."""

from collections.abc import Callable, Iterable

from tensorc.dialects import types
from tensorc.dialects.types import BOOL
from tensorc.passes.evolution import terms
from tensorc.passes.evolution.terms import Term

MOVES = ("tc.reshape", "tc.transpose", "tc.broadcast", "tc.flip", "tc.slice", "tc.gather")
"""Ops whose every element is an element of the first operand."""
JOINS = ("tc.concat", "tc.pad", "tc.update")
"""Ops whose every element is an element of one operand or the other."""
PRODUCTS = ("tc.mul", "tc.contract", "tc.conv")
SUMS = ("tc.reduce", "tc.reduce_window", "tc.scan")

_STEPWISE = {"floor", "ceil", "trunc", "round", "rem", "copysign", "bitcast"}
_STEPWISE |= {"eq", "ne", "lt", "le", "sort"}


def linear_operands(term: Term, varies: Callable[[Term], bool]) -> tuple[int, ...] | None:
    """The operands in which `term` is jointly linear, if they include all that vary."""
    moving = {position for position, arg in enumerate(term.args) if varies(arg)}
    if term.dtype == BOOL:
        return None
    return next((group for group in _linear_groups(term) if moving <= set(group)), None)


def _linear_groups(term: Term) -> list[tuple[int, ...]]:
    if term.name in ("tc.add", "tc.sub", *JOINS):
        return [(0, 1)]
    if term.name in PRODUCTS:
        return [(0,), (1,)]
    if term.name == "tc.select":
        return [(1, 2)]
    is_linear = (
        term.name in ("tc.neg", *MOVES)
        or (term.name in SUMS and term["combiner"] == "add")
        or (term.name == "tc.div" and term.is_float)
        or (term.name == "tc.shl")
        or (term.name == "tc.cast" and _is_linear_cast(term))
    )
    return [(0,)] if is_linear else []


def _is_linear_cast(term: Term) -> bool:
    """Widening a float changes no value, and narrowing an integer commutes with wrapping."""
    source, target = term.args[0].dtype, term.dtype
    if types.is_float(source):
        return types.is_float(target) and target.itemsize > source.itemsize
    return source.kind in "iu" and target.kind in "iu" and target.itemsize <= source.itemsize


def apply_exactly(term: Term, args: list[Term]) -> Term:
    """The op of `term` on `args`, without rounding."""
    if term.name == "tc.cast" and (terms.is_number(args[0], 0) or terms.is_number(args[0], 1)):
        return terms.number(terms.constant_of(args[0]), term.dtype, term.shape)
    if term.is_elementwise:
        return terms.exactly(term.name, *args, **term.params)
    result = terms.op(term.name, args, True, term.location, **term.params)
    zeros = [terms.is_number(arg, 0) for arg in args]
    if term.name in PRODUCTS:
        vanishes = any(zeros)
    else:
        vanishes = all(zeros) if term.name in JOINS else zeros[0]
    return terms.zeros_like(result) if vanishes else result


def is_stepwise(term: Term) -> bool:
    """Whether the last bit of a float operand can move the result by a whole step."""
    if not any(arg.is_float for arg in term.args):
        return False
    if term.name == "tc.cast":
        return not term.is_float
    return term.name.removeprefix("tc.") in _STEPWISE


def is_smooth(work: Iterable[Term]) -> bool:
    """A comparison, or work that the analysis cannot see, could magnify a rounding difference."""
    return not any(term.name == "unknown" or is_stepwise(term) for term in work)
