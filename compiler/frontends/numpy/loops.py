"""`for` and `while`: kept as loops where possible, else peeled, else unrolled."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from mlir import ir

from tensorc.dialects.diagnostics import LocatedError
from tensorc.frontends.numpy import frames, operands, session
from tensorc.frontends.numpy.branches import branch
from tensorc.frontends.numpy.carries import Irregular, Loop, Step, Trips
from tensorc.frontends.numpy.frames import Site
from tensorc.frontends.numpy.iterables import Counted
from tensorc.frontends.numpy.places import Place, Variable
from tensorc.frontends.numpy.session import NeedsPython
from tensorc.frontends.numpy.tracers import Number, integer

MAX_UNROLLED = 4096
"""Trips of one loop."""
MAX_UNROLLED_IN_ALL = 65536
MAX_PEELED = 2

_ONLY_PYTHON = "it computes only Python numbers"


@dataclass(frozen=True)
class Assigned:
    """The variables that a loop's body assigns."""

    live: Sequence[Place] = ()
    dead: Sequence[Place] = ()
    """Those that are assigned again before they are read."""
    stop: Place | None = None
    """What `break` and `return` set."""

    def has_stopped(self) -> Any:
        return False if self.stop is None else self.stop.get()


class _Breaks(session.Signal):
    """The body of a `for` may leave it, which `scf.for` cannot do."""


@dataclass(frozen=True)
class _For:
    site: Site
    sequence: Counted
    body: Callable[[Any], object]
    assigned: Assigned

    @property
    def most(self) -> int:
        low, high = self.sequence.bounds
        return (high - low) // self.sequence.step + 1

    def is_entered(self) -> Any:
        return self.sequence.start < self.sequence.stop

    def _trip(self, counter: Any) -> None:
        self.body(self.sequence.item(counter))
        if self.assigned.has_stopped() is not False:
            raise _Breaks

    def peel(self) -> Trips:
        self._trip(self.sequence.start)
        return replace(self, sequence=self.sequence.rest())

    def build(self, initial: list[ir.Value], step: Step) -> list[ir.Value]:
        sequence = self.sequence

        def body(counter: Any, arguments: list[ir.Value]) -> list[ir.Value]:
            return step(arguments, lambda: self._trip(integer(counter, sequence.bounds)))

        start, stop = operands.dim(sequence.start), operands.dim(sequence.stop)
        return session.builder().for_loop(start, stop, sequence.step, initial, body)


@dataclass(frozen=True)
class _While:
    """The test runs before the loop and at the end of each trip, and its outcome is carried."""

    site: Site
    goes_on: Variable
    trip: Callable[[], object]
    most: None = None

    def is_entered(self) -> Any:
        return self.goes_on.get()

    def peel(self) -> Trips:
        self.trip()
        return self

    def build(self, initial: list[ir.Value], step: Step) -> list[ir.Value]:
        def trip() -> None:
            self.trip()
            if self.goes_on.get() is True:
                raise frames.refusal("this loop never ends")

        return session.builder().while_loop(
            initial, lambda arguments: arguments[0], lambda arguments: step(arguments, trip)
        )


def _roll(trips: Trips, live: Sequence[Place], dead: Sequence[Place], peeled: int = 0) -> None:
    trace = session.current()
    if trips.is_entered() is False:
        return
    try:
        results = Loop(trips, live, dead).run()
    except Irregular as problem:
        _note_detour()
        if peeled == MAX_PEELED:
            raise LocatedError(problem.location, problem.reason) from None
    else:
        # Its numbers are of more use to Python, as sizes or indices, than to the compiled code.
        if results and all(map(operands.is_python, results)) and not peeled:
            values = [number.peek() for number in results if isinstance(number, Number)]
            loops = trace.loops_behind(values)
            is_alone = loops is not None and all(_is_inside(site, trips.site) for site in loops)
            if is_alone and trace.can_unroll.get(trips.site):
                raise NeedsPython(_ONLY_PYTHON, [trips.site])
        return

    def with_first_trip() -> None:
        _roll(trips.peel(), live, dead, peeled + 1)

    branch(trips.is_entered(), with_first_trip, lambda: None, live, dead, trips.site)


def _is_inside(inner: Site, outer: Site) -> bool:
    return inner[-len(outer) :] == outer


def _note_detour() -> None:
    lessons = session.current().lessons
    if lessons is not None:
        lessons.is_repeatable = False


def _kept_as_loop(
    site: Site, assigned: Assigned, can_unroll: bool, roll: Callable[[], None]
) -> bool:
    trace = session.current()
    if can_unroll and site in trace.unrolled:
        return False
    trace.can_unroll[site] = can_unroll
    try:
        with frames.here(), trace.attempt([*assigned.live, *assigned.dead]):
            roll()
    except Exception as error:
        loops = error.loops - trace.unrolled if isinstance(error, NeedsPython) else None
        problem = frames.located(error)
        if not can_unroll or (loops and site not in loops):
            raise problem  # noqa: B904
        # Whatever went wrong, the unrolled loop is what Python would have run.
        trace.unrolled.add(site)
        _note_detour()
        return False
    return True


def _count_trip() -> None:
    trace = session.current()
    trace.unrolled_trips += 1
    if trace.unrolled_trips > MAX_UNROLLED_IN_ALL:
        raise frames.refusal(
            f"more than {MAX_UNROLLED_IN_ALL} trips of loops would be unrolled; loop over a range "
            "or an array, and keep Python lists out of the body"
        )


def for_loop(sequence: Iterable[Any], body: Callable[[Any], object], assigned: Assigned) -> None:
    trace, site = session.current(), frames.site()
    if isinstance(sequence, Counted):
        counted, count = sequence, sequence.count

        def roll() -> None:
            if site not in trace.breaking:
                try:
                    with trace.attempt([*assigned.live, *assigned.dead]):
                        _roll(_For(site, counted, body, assigned), assigned.live, assigned.dead)
                    return
                except _Breaks:
                    trace.breaking.add(site)
                    _note_detour()
            _roll_with_break(site, counted, body, assigned)

        try:
            if _kept_as_loop(site, assigned, count is not None and count <= MAX_UNROLLED, roll):
                return
        except LocatedError as error:
            needs_others = isinstance(error, NeedsPython) and site not in error.loops
            if count is None or count <= MAX_UNROLLED or needs_others:
                raise
            limit = f"{count} trips are above the limit of {MAX_UNROLLED} for unrolling"
            raise LocatedError(error.location, f"{error.reason} ({limit})") from None
    live = [*assigned.live, *filter(None, [assigned.stop])]
    dead = [place for place in assigned.dead if place not in live]
    for item in sequence:
        _count_trip()
        branch(assigned.has_stopped(), lambda: None, lambda: body(item), live, dead)  # noqa: B023
        if assigned.has_stopped() is True:
            return


def _roll_with_break(
    site: Site, sequence: Counted, body: Callable[[Any], object], assigned: Assigned
) -> None:
    trace = session.current()
    counter = trace.box("the counter", sequence.start)
    goes_on = trace.box("the condition", sequence.start < sequence.stop)

    def trip() -> None:
        position = counter.get()
        if isinstance(position, Number):
            position = Number(position.emit(), sequence.bounds)
        body(sequence.item(position))
        counter.set(position + sequence.step)
        goes_on.set((counter.get() < sequence.stop) & operands.negation(assigned.has_stopped()))

    _roll(_While(site, goes_on, trip), [goes_on, counter, *assigned.live], assigned.dead)


def while_loop(test: Callable[[], Any], body: Callable[[], object], assigned: Assigned) -> None:
    trace, site = session.current(), frames.site()
    goes_on = trace.box("the condition", operands.truth(test()))
    inner = Assigned([goes_on, *assigned.live], assigned.dead, assigned.stop)

    def retest() -> None:
        goes_on.set(operands.truth(test()))

    def trip() -> None:
        body()
        branch(assigned.has_stopped(), lambda: goes_on.set(False), retest, inner.live)

    def roll() -> None:
        _roll(_While(site, goes_on, trip), inner.live, inner.dead)

    if _kept_as_loop(site, inner, goes_on.get() is True, roll):
        return
    for _ in range(MAX_UNROLLED):
        if goes_on.get() is not True:
            break
        _count_trip()
        trip()
    _kept_as_loop(site, inner, False, roll)
