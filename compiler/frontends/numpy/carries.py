"""Builds one `scf` loop, by tracing its body until what it carries is known.

A trace of the body shows which variables and arrays it changes; the next trace carries those. A
Python number that comes out as something wider starts in that wider form, provided that each use
of it would have converted it to that form anyway. Any other change of type is `Irregular`.

An inner loop starts from what it learned the last time, so nesting adds traces and does not
multiply them.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from mlir import ir

from tensorc.dialects import dims
from tensorc.dialects.diagnostics import LocatedError
from tensorc.dialects.shapes import depends_on_inside
from tensorc.dialects.types import I64
from tensorc.frontends.numpy import forms, frames, mixing, operands, session, structures
from tensorc.frontends.numpy.frames import Site
from tensorc.frontends.numpy.places import (
    NOTHING,
    Absent,
    Contents,
    Place,
    Provisional,
    Unavailable,
    Variable,
)
from tensorc.frontends.numpy.session import Lessons, Scope
from tensorc.frontends.numpy.sharing import Rebound, Sharing
from tensorc.frontends.numpy.storage import Storage, emitted
from tensorc.frontends.numpy.structures import Path
from tensorc.frontends.numpy.tracers import (
    INT64,
    Array,
    Bounds,
    Form,
    Number,
    Rival,
    Scalar,
    Tracer,
)

MAX_TRACES = 64

Step = Callable[[list[ir.Value], Callable[[], object]], list[ir.Value]]
"""(what a trip receives, what runs the user's body): what the trip yields."""


class Trips(Protocol):
    @property
    def site(self) -> Site: ...

    @property
    def most(self) -> int | None:
        """A bound on the number of trips. None for a `while`, which carries its condition first."""

    def is_entered(self) -> Any:
        """Whether there is a first trip, as a bool that may be traced."""

    def peel(self) -> Trips:
        """Run the first trip. Returns the others."""

    def build(self, initial: list[ir.Value], step: Step) -> list[ir.Value]: ...


class Irregular(LocatedError):
    """The first trip is unlike the next, so one body cannot stand for both."""

    def __init__(self, reason: str) -> None:
        super().__init__(frames.here(), reason)


class _Again(session.Signal):
    """The plan has changed."""

    def __init__(self, keeps_types: bool) -> None:
        self.keeps_types = keeps_types


@dataclass(eq=False)
class _Slot:
    """One leaf of one place, and its value before the loop and at both ends of a trip."""

    place: Place
    path: Path
    initial: Any
    form: Form
    start: Any = None
    end: Any = None

    @property
    def is_unchanged(self) -> bool:
        if self.end is self.start:
            is_written = isinstance(self.start, Array) and self.start.storage.writes
            return not is_written and operands.form(self.initial) == self.form
        is_alike = operands.form(self.initial) == self.form
        return is_alike and structures.is_same(self.end, self.initial) and self.form.kind != "array"


@dataclass
class _Types:
    """The part of a plan that changes no type inside the body."""

    promoted: dict[tuple[Hashable, Path], Form] = field(default_factory=dict)
    outputs: dict[tuple[Hashable, Path], Form] = field(default_factory=dict)
    """The leaves of variables that have no value before the loop."""
    bounds: dict[tuple[Hashable, Path], Bounds] | None = None
    """Of carried ints at the start of a trip, once an overflow check has made them matter."""
    rivals: dict[tuple[Hashable, Path], frozenset[Rival]] = field(default_factory=dict)
    """Of carried scalars, as earlier trips leave them."""
    inner: Lessons | None = None

    def outlives_the_body(self) -> bool:
        shapes = (form.shape for form in (self.promoted | self.outputs).values())
        symbols = (symbol for shape in shapes for size in shape for symbol in dims.symbols(size))
        return all(symbol in session.current().example_sizes for symbol in symbols)


def _has_no_value(value: Any) -> bool:
    return isinstance(value, Absent | Unavailable | Provisional)


def _given(condition: Any, number: Any) -> Bounds:
    """The bounds of `number` when `condition` holds."""
    implied = condition.implies if isinstance(condition, Number) else []
    return next((span for other, span in implied if other is number), operands.bounds(number))


class Loop:
    def __init__(self, trips: Trips, live: Sequence[Place], dead: Sequence[Place]) -> None:
        self._trace = session.current()
        self._trips, self._live, self._dead = trips, live, dead
        self._doubt = Unavailable(
            "the trips of a loop decide whether two names share memory, and one is written; copy "
            "the array before the loop, or write `x = x + y` for `x += y`",
            frozenset([trips.site]),
        )
        self._leaves: dict[tuple[Place, Path], None] = {}
        self._stores: dict[Storage, None] = {}
        self._lost: dict[Place, Unavailable] = {}
        self._types = _Types()
        self._slots: list[_Slot] = []
        self._outputs: list[_Slot] = []
        self._ends: dict[Place, Any] = {}
        self._rebound: dict[_Slot, Rebound] = {}
        self._sharing: Sharing

    def run(self) -> list[Any]:
        """Build the loop and assign its results, which it returns."""
        trace, site, outer = self._trace, self._trips.site, self._trace.lessons
        visit = (site, 0)
        for place in self._live:
            if operands.is_python(place.get()) or isinstance(place.get(), Tracer):
                self._speculate(place)
        if outer is not None:
            outer.visits[site] = outer.visits.get(site, 0) + 1
            visit = (site, outer.visits[site])
            self._recall(outer.previous.learned.get(visit) if outer.previous else None)
        for _ in range(MAX_TRACES):
            previous = self._types.inner
            inner = Lessons(previous=previous if previous and previous.is_repeatable else None)
            trace.lessons = self._types.inner = inner
            try:
                with trace.attempt():
                    results = self._finish(self._build())
            except _Again as again:
                if not again.keeps_types:
                    self._types = _Types()
                continue
            finally:
                trace.lessons = outer
            self._remember()
            if outer is not None and self._types.outlives_the_body():
                outer.learned[visit] = self._types
            return results
        raise frames.refusal(f"what this loop carries is not settled after {MAX_TRACES} traces")

    def _speculate(self, place: Place) -> None:
        # An array may only be written in place, which must not be mistaken for rebinding it.
        if not isinstance(place.get(), Array):
            self._leaves[place, ()] = None

    def _remember(self) -> None:
        changed = [slot for slot in self._slots if not slot.is_unchanged]
        self._trace.latest.update({slot.place.key: slot.place for slot in changed})
        self._trace.carried[self._trips.site] = [
            *((slot.place.key, slot.path, operands.form(slot.initial).kind) for slot in changed),
            *((storage.key, (), None) for storage in self._stores),
        ]

    def _recall(self, types: _Types | None) -> None:
        if types is not None:
            self._types = replace(types, promoted=dict(types.promoted))
        variables = {place.key: place for place in self._live}
        for key, path, kind in self._trace.carried.get(self._trips.site, ()):
            place = variables.get(key) or self._trace.latest.get(key)
            if isinstance(place, Storage):
                if place.scope.is_open and not isinstance(place.content, Unavailable):
                    self._stores[place] = None
            elif place is not None and (key in variables or isinstance(place, Contents)):
                found = operands.form_of(structures.find(place.get(), path))
                if found is not None and found.kind == kind:
                    self._leaves[place, path] = None

    def _build(self) -> list[ir.Value]:
        b = self._trace.b
        self._slots = []
        for place, path in self._leaves:
            initial = structures.fetch(place.get(), path)
            promoted = self._types.promoted.get((place.key, path))
            form = promoted if promoted and operands.is_python(initial) else operands.form(initial)
            self._slots.append(_Slot(place, path, initial, form))
        return self._trips.build(
            [
                *(forms.converted(slot.initial, slot.form) for slot in self._slots),
                *(emitted(storage.read()) for storage in self._stores),
                *(b.full(form.shape, 0, form.dtype) for form in self._types.outputs.values()),
            ],
            self._step,
        )

    def _step(self, arguments: list[ir.Value], body: Callable[[], object]) -> list[ir.Value]:
        trace = self._trace
        op = ir.InsertionPoint.current.block.owner.operation
        trace.loop_sites[op] = self._trips.site
        with trace.region([*self._live, *self._dead]) as scope:
            began = next(trace.clock)
            self._install(arguments)
            starts = {place: place.get() for place in scope.journal}
            checks = trace.overflow_checks
            body()
            self._ends = {place: place.get() for place in scope.journal if place not in self._dead}
            self._review(scope.journal | starts, op)
            self._review_bounds(has_checks=trace.overflow_checks > checks)
            self._review_rivals()
            yielded = [
                *(forms.converted(slot.end, slot.form) for slot in self._slots),
                *(emitted(self._content(storage)) for storage in self._stores),
                *(forms.converted(slot.end, slot.form) for slot in self._outputs),
            ]
            self._check_sharing(scope, began)
            return yielded

    def _install(self, arguments: list[ir.Value]) -> None:
        changes: dict[Place, dict[Path, Any]] = {}
        for slot, argument in zip(self._slots, arguments, strict=False):
            slot.start = slot.end = operands.wrap(argument, slot.form.kind)
            if isinstance(slot.start, Number):
                slot.start.uses = []
                bounds = self._types.bounds or {}
                slot.start.bounds = bounds.get((slot.place.key, slot.path), slot.start.bounds)
            elif isinstance(slot.start, Scalar):
                later = self._types.rivals.get((slot.place.key, slot.path), frozenset())
                slot.start.rivals = later | mixing.at_first_trip(slot.form, slot.initial)
            elif isinstance(slot.start, Array):
                slot.start.storage.rename(f"{slot.place.name}{list(slot.path)}")
                slot.start.may_be_scalar = not slot.form.shape
            changes.setdefault(slot.place, {})[slot.path] = slot.start
        for place, leaves in changes.items():
            before = place.get()
            self._trace.assign(place, structures.replaced(before, leaves))
            self._note_choice(place, place.get(), before, place.get())
        for storage, argument in zip(self._stores, arguments[len(self._slots) :], strict=False):
            self._trace.assign(storage, argument)
        for place, unavailable in self._lost.items():
            self._trace.assign(place, unavailable)

    def _note_choice(self, place: Place, chosen: Any, left: Any, right: Any) -> None:
        if not isinstance(place, Contents):
            structures.note_choice(chosen, left, right, self._doubt.loops)
            return
        for key in structures.keys(chosen) or ():
            structures.note_choice(chosen[key], left[key], right[key], self._doubt.loops)

    def _content(self, storage: Storage) -> Any:
        if isinstance(storage.content, Unavailable):
            raise Irregular(storage.content.reason)
        return storage.content

    def _review(self, starts: dict[Place, Any], op: ir.Operation) -> None:
        """Raise `_Again` or `Irregular` unless this trace stands for every trip."""
        planned = (len(self._leaves), len(self._stores), len(self._lost))
        slots = {(slot.place, slot.path): slot for slot in self._slots}
        rebound: set[Storage] = set()
        self._outputs = []
        for place, end in self._ends.items():
            start = starts[place]
            if isinstance(place, Storage) or end is NOTHING or end is start:
                continue
            if isinstance(start, Provisional) and not _has_no_value(end):
                raise Irregular(f"{place.name} may be unassigned when this loop starts")
            if place in self._lost:
                self._ends[place] = self._lost[place]
            elif _has_no_value(end) or (_has_no_value(start) and not self._output(place, end, op)):
                self._lose(place, end, is_read=not _has_no_value(start))
            elif not _has_no_value(start):
                for path, before, after in structures.differences(start, end):
                    self._check_leaf(place, path, before, after)
                    if (place, path) in slots:
                        slots[place, path].end = after
                    else:
                        self._leaves[place, path] = None
                        rebound |= {before.storage} if isinstance(before, Array) else set()
        for place, end in self._ends.items():
            if isinstance(place, Storage) and not isinstance(end, Unavailable):
                self._stores |= {} if place in rebound else {place: None}
        if planned != (len(self._leaves), len(self._stores), len(self._lost)):
            raise _Again(keeps_types=False)
        promoted = self._promotions(op)
        outputs = {(slot.place.key, slot.path): slot.form for slot in self._outputs}
        if promoted or list(outputs.items()) != list(self._types.outputs.items()):
            self._types.promoted |= promoted
            self._types.outputs = outputs
            raise _Again(keeps_types=True)

    def _review_bounds(self, has_checks: bool) -> None:
        """Trace again with tighter bounds on carried ints, or without those that do not hold."""
        found = {
            (slot.place.key, slot.path): self._bounds(slot)
            for slot in self._slots
            if slot.form == Form("python", I64) == operands.form(slot.initial)
        }
        assumed = self._types.bounds
        if assumed is None:
            kept = {key: span for key, span in found.items() if has_checks and span != INT64}
        else:
            kept = {
                key: (low, high)
                for key, (low, high) in assumed.items()
                if key in found and low <= found[key][0] and found[key][1] <= high
            }
        if kept != (assumed or {}):
            self._types.bounds = kept
            raise _Again(keeps_types=True)

    def _review_rivals(self) -> None:
        """Trace again if a trip leaves a scalar of a type that the next did not expect."""
        found = dict(self._types.rivals)
        for slot in self._slots:
            key, known = (slot.place.key, slot.path), mixing.rivals_of(slot.start)
            new = {x for x in mixing.rivals_of(slot.end) if not known & {x, Rival(x.form)}}
            if new and isinstance(slot.start, Scalar):
                found[key] = (
                    mixing.without_constants(known | new) if key in found else frozenset(new)
                )
        if found != self._types.rivals:
            self._types.rivals = found
            raise _Again(keeps_types=True)

    def _bounds(self, slot: _Slot) -> Bounds:
        first, later, most = (
            operands.bounds(slot.initial),
            operands.bounds(slot.end),
            self._trips.most,
        )
        if most is None:
            first = _given(self._slots[0].initial, slot.initial)
            later = _given(self._slots[0].end, slot.end)
        elif isinstance(slot.end, Number):
            b = self._trace.b
            change = b.dim(slot.end.peek()) - b.dim(slot.start.peek())
            if isinstance(change, int):
                later = (first[0] + change * (most - 1), first[1] + change * (most - 1))
        low, high = min(first[0], later[0]), max(first[1], later[1])
        return (low, high) if INT64[0] <= low and high <= INT64[1] else INT64

    def _output(self, place: Place, end: Any, op: ir.Operation) -> bool:
        inner = [
            _Slot(place, path, NOTHING, leaf.form, end=leaf)
            for path, leaf in structures.leaves(end)
            if isinstance(leaf, Tracer) and leaf.scope.is_within(self._trace.scope)
        ]
        is_possible = not any(depends_on_inside(slot.form.shape, op) for slot in inner)
        self._outputs += inner if is_possible else []
        return is_possible

    def _lose(self, place: Place, end: Any, is_read: bool) -> None:
        reason = f"{place.name} has no value of one type after every trip of this loop; give it one"
        reason = end.reason if isinstance(end, Unavailable) else f"{reason} before the loop"
        self._ends[place] = Unavailable(reason, self._doubt.loops)
        if is_read:
            self._lost[place] = self._ends[place]
            self._leaves = {key: None for key in self._leaves if key[0] != place}
            raise _Again(keeps_types=False)

    def _check_leaf(self, place: Place, path: Path, before: Any, after: Any) -> None:
        if operands.form_of(before) and operands.form_of(after):
            return
        if not isinstance(place, Variable) and (not path or structures.keys(before) is not None):
            raise self._trace.resizing_error(place)
        raise self._changing(place, structures.describe(before), structures.describe(after))

    def _changing(self, place: Place, before: object, after: object) -> Irregular:
        return Irregular(
            f"{place.name} goes from {before} to {after} in a trip of this loop, and does not "
            "settle; a traced loop keeps the shape and dtype of what it carries, so fill an "
            "array made beforehand"
        )

    def _promotions(self, op: ir.Operation) -> dict[tuple[Hashable, Path], Form]:
        changed: dict[_Slot, Form] = {}
        for slot in self._slots:
            form = operands.form(slot.end)
            is_outside = not depends_on_inside(form.shape, op)
            if is_outside and forms.agree(slot.form, form):
                if slot.form.kind == "scalar" and form.kind == "array":
                    changed[slot] = form
                elif isinstance(slot.start, Number) and slot.start.was_stretched:
                    raise frames.refusal(f"{slot.place.name} is a number on one path only")
                continue
            if not (
                is_outside and slot.form.kind == "python" and forms.can_become(slot.form, form)
            ):
                raise self._changing(slot.place, slot.form, form)
            changed[slot] = form
        new = {id(slot.start): form for slot, form in changed.items()}
        ends = {id(slot.end) for slot in (*self._slots, *self._outputs)}
        for slot, form in changed.items():
            is_harmless = isinstance(slot.start, Number) and id(slot.start) not in ends
            if self._types.promoted or not is_harmless or not all(u(new) for u in slot.start.uses):
                raise self._changing(slot.place, slot.form, form)
            held = frozenset(x for x in mixing.rivals_of(slot.end) if x.form.kind == "scalar")
            if held:
                self._types.rivals[slot.place.key, slot.path] = held
        return {(slot.place.key, slot.path): form for slot, form in changed.items()}

    def _check_sharing(self, scope: Scope, began: int) -> None:
        self._rebound = {
            slot: Rebound(slot.initial, slot.start.storage, slot.end)
            for slot in self._slots
            if slot.form.kind == "array"
        }
        for slot in self._outputs:
            if slot.form.kind == "array":
                unread = operands.new_array(emitted(slot.end.storage.read())).storage
                self._rebound[slot] = Rebound(NOTHING, unread, slot.end)
        self._sharing = Sharing(list(self._rebound.values()), scope, began)
        spoiled = [
            place
            for place, end in self._ends.items()
            if isinstance(place, Storage) and isinstance(end, Unavailable)
        ]
        if self._sharing.has_conflict() or any(place.last_read > began for place in spoiled):
            raise Irregular(self._doubt.reason)

    def _finish(self, values: list[ir.Value]) -> list[Any]:
        trace, entered = self._trace, self._trips.is_entered()
        pending = iter(values)
        results = {slot: self._result(slot, next(pending), entered) for slot in self._slots}
        finals: dict[Place, Any] = dict(zip(self._stores, pending, strict=False))
        results |= {slot: self._result(slot, next(pending), True) for slot in self._outputs}
        changes: dict[Place, dict[Path, Any]] = {}
        for slot, result in results.items():
            if result is not slot.initial:
                changes.setdefault(slot.place, {})[slot.path] = result
        for place, end in self._ends.items():
            before = place.get()
            if isinstance(end, Unavailable):
                finals[place] = end
            elif isinstance(place, Storage) or _has_no_value(end):
                continue
            elif _has_no_value(before):
                finals[place] = structures.replaced(end, changes.get(place, {}))
                if before is not NOTHING and entered is not True:
                    finals[place] = Provisional(place.name, finals[place], entered)
            else:
                finals[place] = structures.replaced(before, changes.get(place, {}))
                self._note_choice(place, finals[place], end if entered is True else before, end)
        for place, value in (finals | dict.fromkeys(self._dead, NOTHING)).items():
            trace.assign(place, value)
        for storage in self._sharing.spoiled():
            storage.spoil(self._doubt)
        arrays = {
            variable: results[slot].storage
            for slot, variable in self._rebound.items()
            if isinstance(results[slot], Array)
        }
        self._sharing.link(arrays, entered is not True, self._doubt)
        fresh = [x for slot, x in results.items() if x is not slot.initial]
        return list(itertools.chain(fresh, self._stores))

    def _result(self, slot: _Slot, value: ir.Value, entered: Any) -> Any:
        if slot.initial is not NOTHING and slot.is_unchanged:
            if isinstance(slot.initial, Number) and slot.start.uses:
                slot.initial.note_use()
            return slot.initial
        if isinstance(slot.initial, Number):
            slot.initial.note_use(lambda new: new[id(slot.initial)] == slot.form)
        if entered is True:
            is_outer = not isinstance(slot.end, Tracer) or slot.end.scope.is_open
            if is_outer and not isinstance(slot.end, Array):
                return slot.end
            found = forms.wrapped(value, operands.form(slot.end), [slot.end])
        else:
            found = forms.wrapped(value, slot.form, [slot.initial, slot.end])
        if isinstance(found, Scalar):
            found.rivals = mixing.after_loop(slot.initial, slot.end)
        return found
