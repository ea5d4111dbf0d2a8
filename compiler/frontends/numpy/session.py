"""The state of one trace: the builder, the open regions, and what each region has changed.

A loop body or branch is traced inside a `Scope`. The scope's journal holds the old value of each
outer place that the body changes. That tells the loop or branch what to carry, and lets a trace be
undone and tried again.
"""

from __future__ import annotations

import contextlib
import contextvars
import itertools
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from types import CellType
from typing import TYPE_CHECKING, Any

from mlir import ir

from tensorc.dialects import traversal
from tensorc.dialects.builder import Builder
from tensorc.dialects.diagnostics import CompileError, LocatedError
from tensorc.dialects.model import Model
from tensorc.frontends.numpy import frames
from tensorc.frontends.numpy.frames import Site
from tensorc.frontends.numpy.places import Contents, Place, Variable

if TYPE_CHECKING:
    from tensorc.frontends.numpy.holdings import Held

_active: contextvars.ContextVar[Session | None] = contextvars.ContextVar("session", default=None)


class NeedsPython(LocatedError):
    """Python needs a value that is traced only because `loops` were kept as loops."""

    def __init__(
        self, reason: str, loops: Iterable[Site] = (), at: ir.Location | None = None
    ) -> None:
        super().__init__(at or frames.here(), reason)
        self.loops = frozenset(loops)


class Signal(BaseException):
    """Abandons a trace so that it can be made differently. It is no error, and no one else's."""


class Scope:
    def __init__(self, parent: Scope | None) -> None:
        self.parent = parent
        self.journal: dict[Place, Any] = {}
        self.is_closed = False
        self.is_merged = False
        """Whether this was an attempt that succeeded, and so became part of its parent."""

    @property
    def is_open(self) -> bool:
        """Whether the IR built in this scope can be used at the insertion point."""
        if self.is_merged and self.parent is not None:
            return self.parent.is_open
        return not self.is_closed

    def is_within(self, other: Scope) -> bool:
        scope: Scope | None = self
        while scope is not None and scope is not other:
            scope = scope.parent
        return scope is not None

    def undo(self) -> None:
        for place, value in self.journal.items():
            place.set(value)


@dataclass
class Lessons:
    """What the loops directly inside one trace of a loop body learned about their types."""

    learned: dict[tuple[Site, int], Any] = field(default_factory=dict)
    visits: dict[Site, int] = field(default_factory=dict)
    previous: Lessons | None = None
    """An earlier trace of the same body in which every value had the same type."""
    is_repeatable: bool = True


class Session:
    def __init__(self, b: Builder, model: Model, unrolled: set[Site]) -> None:
        self.b, self.model = b, model
        self.unrolled = unrolled
        """The loops to unroll. The set outlives a trace that has to start again."""
        self.unrolled_trips = 0
        self.overflow_checks = 0
        self.can_unroll: dict[Site, bool] = {}
        self.breaking: set[Site] = set()
        """The `for` loops that a traced condition can leave early."""
        self.loop_sites: dict[ir.Operation, Site] = {}
        self.carried: dict[Site, list[tuple[Hashable, Any, str | None]]] = {}
        """What each loop carried when it was last traced, as (key of a place, path, kind)."""
        self.latest: dict[Hashable, Place] = {}
        self.lessons: Lessons | None = None

        self.root = self.scope = Scope(None)
        self.clock = itertools.count(1)
        self.captured: dict[int, tuple[Any, Any]] = {}
        """Each real array that the trace has read, by its `id`, and the tracer for it."""
        self.met: dict[int, Any] = {}
        """The `nn` modules whose tensors have their `names`, and once they are used are `held`."""
        self.names: dict[Hashable, str] = {}
        self.held: dict[Hashable, Held] = {}
        self.unsupported: dict[str, ir.Location] = {}
        self.changed_at: dict[Place, ir.Location] = {}
        self.example_sizes: dict[Any, int] = {}
        self.watched: tuple[Scope, set[int]] | None = None
        """While code without source text runs: its scope, and the objects that it began with."""
        self.is_describing = False
        """Whether the text being made is only for people to read."""
        self.raised: BaseException | None = None
        """The exception of the last `raise` statement."""
        self._births: dict[int, tuple[Any, Scope]] = {}
        self._ambiguous: dict[int, tuple[Any, frozenset[Site]]] = {}
        # Constants go before this op, where every region sees them and no retrace erases them.
        self.anchor: ir.Operation = b.constant(False).owner.operation

    @property
    def is_without_source(self) -> bool:
        return self.watched is not None

    @contextlib.contextmanager
    def activated(self) -> Iterator[None]:
        token = _active.set(self)
        try:
            yield
        finally:
            self.root.is_closed = True
            _active.reset(token)

    @contextlib.contextmanager
    def at_start(self) -> Iterator[None]:
        """For values that exist before the call, whichever region is the first to use them."""
        scope, self.scope = self.scope, self.root
        try:
            with ir.InsertionPoint(self.anchor):
                yield
        finally:
            self.scope = scope

    @contextlib.contextmanager
    def region(self, places: Iterable[Place] = ()) -> Iterator[Scope]:
        """A scope whose changes to outer places are undone at its end."""
        outer, scope = self.scope, Scope(self.scope)
        self.scope = scope
        try:
            for place in places:
                self.touch(place)
            yield scope
        finally:
            self.scope, scope.is_closed = outer, True
            if not scope.is_merged:
                scope.undo()

    @contextlib.contextmanager
    def attempt(self, places: Iterable[Place] = ()) -> Iterator[None]:
        """If an exception ends this, the IR that it built and its changes are gone."""
        block = ir.InsertionPoint.current.block
        kept = [traversal.terminator(block)] if len(block.operations) else []
        try:
            with self.region(places) as scope:
                yield
                scope.is_merged = True
        except BaseException:
            while len(block.operations) and traversal.terminator(block) not in kept:
                self.erase(traversal.terminator(block))
            raise
        for place, value in scope.journal.items():
            if not self.is_local(place.owner):
                self.scope.journal.setdefault(place, value)

    def erase(self, op: ir.Operation) -> None:
        for inner in (op, *traversal.walk(op)):
            self.loop_sites.pop(inner, None)
        self.b.erase(op)

    # Python objects

    def note_birth(self, thing: Any, scope: Scope | None = None) -> None:
        self._births.setdefault(id(thing), (thing, scope or self.scope))

    def birthplace(self, thing: Any) -> Scope | None:
        """The scope in which the traced code made `thing`, if it did."""
        return self._births.get(id(thing), (None, None))[1]

    def is_local(self, thing: Any) -> bool:
        scope = self.birthplace(thing)
        return scope is not None and scope.is_within(self.scope)

    def box(self, name: str, value: Any) -> Variable:
        """A new variable that is no part of the user's code."""
        cell = CellType(value)
        self.note_birth(cell)
        return Variable(name, cell)

    def touch(self, place: Place) -> None:
        """Call before `place` may change."""
        if place not in self.scope.journal and not self.is_local(place.owner):
            self.scope.journal[place] = place.get()

    def assign(self, place: Place, value: Any) -> None:
        self.touch(place)
        place.set(value)

    def note_ambiguous(self, container: Any, loops: frozenset[Site]) -> None:
        """Only run time knows which other names refer to `container`."""
        self._ambiguous[id(container)] = (container, loops)

    def before_mutation(self, thing: Any) -> None:
        name = type(thing).__name__
        if id(thing) in self._ambiguous:
            raise NeedsPython(
                f"this {name} was chosen by a traced loop or branch, so other names may or may "
                "not refer to it; change a copy",
                self._ambiguous[id(thing)][1],
            )
        if Contents.can_hold(thing):
            self.touch(Contents(thing))
            self.changed_at[Contents(thing)] = frames.here()
        elif self.birthplace(thing) is None:
            raise frames.refusal(
                f"this changes a {name} that outlives the call, and a compiled program keeps no "
                "Python state; return the value, or write into an input array"
            )
        elif not self.is_local(thing):
            self.side_effect(f"changing a {name}")

    def side_effect(self, what: str) -> None:
        """Call before Python does something that cannot be undone or carried."""
        if self.scope is not self.root:
            raise _side_effect_error(frames.here(), what)

    def resizing_error(self, place: Place) -> LocatedError:
        location = self.changed_at.get(place, frames.here())
        return _side_effect_error(location, f"changing the size of {place.name}")

    # Which loops stand between a traced value and a known one

    def loops_behind(self, values: Iterable[ir.Value]) -> frozenset[Site] | None:
        """The loops that `values` depend on, or None if they depend on an input."""
        pending, seen, sites = list(values), set(), set()
        while pending:
            value = pending.pop()
            if value in seen:
                continue
            seen.add(value)
            op = traversal.defining_op(value) or value.owner.owner.operation
            if op.name == "func.func":
                return None
            if op in self.loop_sites:
                sites.add(self.loop_sites[op])
            pending += _sources(value, op)
        return frozenset(sites)


def _sources(value: ir.Value, op: ir.Operation) -> list[ir.Value]:
    """The values that decide `value`, a result or block argument of `op`."""
    if not len(op.regions):
        return list(op.operands)
    is_result = traversal.defining_op(value) is not None
    position = value.result_number if is_result else value.arg_number - (op.name == "scf.for")
    # A traced `while` carries its condition first.
    positions = [0, position] if op.name == "scf.while" else [position] * (position >= 0)
    controls = {"scf.for": 3, "scf.if": 1}.get(op.name, 0)
    found = list(op.operands)[:controls]
    if op.name != "scf.if":
        found += [op.operands[controls + n] for n in positions]
    for block in traversal.blocks(op):
        if len(block.operations) and (end := traversal.terminator(block)).name == "scf.yield":
            found += [end.operands[n] for n in positions]
    return found


def _side_effect_error(location: ir.Location, what: str) -> LocatedError:
    return LocatedError(
        location,
        f"{what} is a Python side effect, which cannot run inside a traced loop or branch; "
        "write into an array made beforehand, or make the count or condition static",
    )


def is_tracing() -> bool:
    return _active.get() is not None


def current() -> Session:
    session = _active.get()
    if session is None:
        raise CompileError("a traced value was used after its trace ended, or on another thread")
    return session


def builder() -> Builder:
    return current().b
