"""Carries that are written one window at a time: `out[i] = g(x[i])`, `out[i] += x[i]`, and
`out[i] = out[i - 1] + x[i]`, where the window before becomes a carry of its own."""

import functools
from dataclasses import dataclass

from tensorc.passes.evolution import terms
from tensorc.passes.evolution.stacking import Window
from tensorc.passes.evolution.terms import Declined, Loop, Term


@dataclass(frozen=True)
class Fill:
    window: Window
    own: Term
    """What the window held at first."""
    content: Term
    """What a trip leaves in its window."""
    previous: Term
    """Stands in `content` for what the trip before left."""


def find_fill(carry: Term, start: Term, next: Term, loop: Loop) -> Fill:
    """Legal when windows do not overlap, and a trip touches only its own and the one before."""
    axes = [n for n, first in enumerate(next["starts"]) if loop.moves(first)]
    if len(axes) != 1:
        raise Declined("tc.update does not move along one axis", next)
    [axis] = axes
    window = Window(loop, axis, next["starts"][axis], next.args[1].shape[axis])
    if not window.is_regular or window.slope is None:
        raise Declined("tc.update does not move by its own width", next)
    own = terms.narrow(start, axis, window.start, window.size)
    previous = terms.carry("previous", own.type, loop)
    before = window.start - window.slope

    def region(access: Term) -> tuple[object, ...]:
        part = access.args[1] if access.name == "tc.update" else access
        return access["starts"][axis], part.shape[axis], access["steps"][axis]

    def is_whole(term: Term) -> bool:
        return term is carry or (term.name == "tc.update" and is_whole(term.args[0]))

    @functools.cache
    def inside(whole: Term) -> Term:
        """The window of the carry, or of the carry after some updates."""
        if whole is carry:
            return own
        if region(whole) != (window.start, window.size, 1):
            raise Declined("tc.update writes two windows in one trip", whole)
        part = terms.transform(whole.args[1], localise)
        starts = terms.with_item(whole["starts"], axis, 0)
        return terms.rebuild(whole, [inside(whole.args[0]), part], starts=starts)

    def localise(term: Term) -> Term | None:
        if term.name == "tc.slice" and is_whole(term.args[0]):
            starts = terms.with_item(term["starts"], axis, 0)
            if region(term) == (window.start, window.size, 1):
                return terms.rebuild(term, [inside(term.args[0])], starts=starts)
            if region(term) == (before, window.size, 1):
                return terms.rebuild(term, [previous], starts=starts)
        if is_whole(term):
            raise Declined("a trip reads outside the window that it writes", next)
        return None

    if not is_whole(next):
        raise Declined("tc.update writes into a tensor that changes as a whole", next)
    return Fill(window, own, inside(next), previous)


def is_fill(next: Term, loop: Loop) -> bool:
    """Whether `next` is an update that moves, perhaps of a reshaped or transposed tensor."""
    while next.name in ("tc.reshape", "tc.transpose"):
        next = next.args[0]
    return next.name == "tc.update" and any(map(loop.moves, next["starts"]))


def undo(view: Term, term: Term) -> Term:
    """The inverse of the reshape or transpose `view`, applied to `term`."""
    if view.name == "tc.reshape":
        return terms.reshape(term, view.args[0].shape)
    order = [view["order"].index(axis) for axis in range(len(view.shape))]
    return terms.op("tc.transpose", [term], order=order)
