"""`if` on a traced condition: both sides are traced, and what either changes becomes a result."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from mlir import ir

from tensorc.dialects import traversal
from tensorc.dialects.shapes import depends_on_inside
from tensorc.dialects.types import F64, I64
from tensorc.frontends.numpy import forms, frames, mixing, operands, session, structures
from tensorc.frontends.numpy.frames import Site
from tensorc.frontends.numpy.places import (
    NOTHING,
    UNBOUND,
    Contents,
    Place,
    Provisional,
    Unavailable,
    Variable,
)
from tensorc.frontends.numpy.session import Scope
from tensorc.frontends.numpy.storage import Storage, emitted
from tensorc.frontends.numpy.structures import Path
from tensorc.frontends.numpy.tracers import Array, Form, Number, Scalar

Action = Callable[[], object]


@dataclass
class _Side:
    block: ir.Block
    scope: Scope
    ends: dict[Place, Any]

    def end(self, place: Place) -> Any:
        return self.ends[place] if place in self.ends else place.get()

    @contextlib.contextmanager
    def resumed(self) -> Iterator[None]:
        """Build at the end of this side, with the arrays as it left them."""
        self.scope.is_closed = False
        try:
            with session.current().region(self.ends), ir.InsertionPoint(self.block):
                for place, value in self.ends.items():
                    if isinstance(place, Storage):
                        place.set(value)
                yield
        finally:
            self.scope.is_closed = True


@dataclass(eq=False)
class _Result:
    """One result of the `scf.if`: a value from each side, where NOTHING is any value."""

    form: Form
    sources: tuple[Any, Any]
    tracer: Any = None

    @property
    def values(self) -> list[Any]:
        return [source for source in self.sources if source is not NOTHING]


class _Mismatch(Exception):
    pass


class _Raises(session.Signal):
    """One side always ends in the user's own `raise`."""

    def __init__(self, is_then: bool, error: Exception) -> None:
        self.is_then, self.error = is_then, error


def branch(
    condition: Any,
    then: Action,
    otherwise: Action,
    live: Sequence[Place] = (),
    dead: Sequence[Place] = (),
    loop: Site | None = None,
) -> None:
    """`live` and `dead` are the variables that the sides assign, by whether they are read later.

    With `loop`, the sides are that loop and no trip of it, and results take the loop's types.
    """
    condition = operands.truth(condition)
    if isinstance(condition, Number):
        trace = session.current()
        try:
            with frames.here(), trace.attempt():
                _Join(condition, [*live], [*dead], loop).run(then, otherwise)
            return
        except _Raises as raised:
            holds = operands.negation(condition) if raised.is_then else condition
            with frames.origin(raised.error):
                trace.b.require(holds.emit(), frames.summary(raised.error))
            condition = not raised.is_then
    (then if condition else otherwise)()


def choose(condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """`then() if condition else otherwise()`."""
    condition = operands.truth(condition)
    if isinstance(condition, bool):
        return then() if condition else otherwise()
    box = session.current().box("the result", NOTHING)
    branch(condition, lambda: box.set(then()), lambda: box.set(otherwise()), [box])
    if isinstance(box.get(), Unavailable):
        raise frames.refusal(box.get().reason)
    return box.get()


class _Join:
    def __init__(
        self, condition: Number, live: list[Place], dead: list[Place], loop: Site | None
    ) -> None:
        self._trace = session.current()
        self._live, self._dead = live, dead
        self._loops = frozenset([] if loop is None else [loop])
        self._test = self._trace.b.to_scalar(condition.emit())
        # The result types are known only once both sides are traced.
        self._draft = ir.Operation.create("scf.if", [], [self._test], regions=2).operation
        self._sides: list[_Side] = []
        self._results: dict[Any, _Result] = {}

    def run(self, then: Action, otherwise: Action) -> None:
        for region, action in zip(self._draft.regions, (then, otherwise), strict=True):
            self._sides.append(self._trace_side(region.blocks.append(), action))
        first, second = self._sides
        ends = {
            place: (first.end(place), second.end(place))
            for place in first.ends | second.ends
            if place not in self._dead
        }
        makers = {place: self._plan(place, *pair) for place, pair in ends.items()}
        self._build()
        values = {place: make() for place, make in makers.items()}
        self._note_sharing()
        for place, value in (values | dict.fromkeys(self._dead, NOTHING)).items():
            self._trace.assign(place, value)

    def _trace_side(self, block: ir.Block, action: Action) -> _Side:
        with self._trace.region([*self._live, *self._dead]) as scope, ir.InsertionPoint(block):
            try:
                action()
            except Exception as error:
                if error is self._trace.raised:
                    raise _Raises(not self._sides, error) from None
                raise frames.located(error)  # noqa: B904
            return _Side(block, scope, {place: place.get() for place in scope.journal})

    def _plan(self, place: Place, left: Any, right: Any) -> Callable[[], Any]:
        """Ask for the results that `place` needs. Returns what makes its value from them."""
        for side in (left, right):
            if isinstance(side, Unavailable):
                return lambda: side
        if isinstance(place, Storage):
            result = self._results[place] = _Result(Form("array", place.dtype), (place, place))
            return lambda: result.tracer
        before = dict(self._results)
        try:
            if isinstance(place, Contents):
                if structures.keys(left) != structures.keys(right) or (
                    isinstance(left, frozenset) and left != right
                ):
                    raise self._trace.resizing_error(place)
                items = {(k,): self._merge(left[k], right[k]) for k in structures.keys(left) or ()}
                return lambda: structures.replaced(left, {k: make() for k, make in items.items()})
            return self._plan_variable(place.name, left, right)
        except _Mismatch as mismatch:
            self._results = before
            paths = "if the loop runs" if self._loops else "if the condition holds"
            reason = (
                f"{place.name} is {mismatch.args[0]} {paths} and {mismatch.args[1]} if not, which "
                "only run time knows; give it one shape and dtype on both paths"
            )
            if isinstance(place, Variable):
                return lambda: Unavailable(reason, self._loops)
            raise frames.refusal(reason) from None

    def _plan_variable(self, name: str, left: Any, right: Any) -> Callable[[], Any]:
        def split(value: Any) -> tuple[Any, Any]:
            if isinstance(value, Provisional):
                return value.value, value.is_assigned
            if value is NOTHING or value is UNBOUND:
                return NOTHING, NOTHING if value is NOTHING else False
            return value, True

        if left is right:
            return lambda: left
        value, assigned = (
            self._merge(*pair) for pair in zip(split(left), split(right), strict=True)
        )

        def make() -> Any:
            if isinstance(assigned(), bool):
                return value() if assigned() else UNBOUND
            return Provisional(name, value(), assigned())

        return make

    def _merge(self, left: Any, right: Any) -> Callable[[], Any]:
        if left is right:
            return lambda: left
        wanted: dict[Path, _Result] = {}
        base = right if left is NOTHING else left
        if left is NOTHING or right is NOTHING:
            for path, leaf in structures.leaves(base):
                if structures.is_inner(leaf):
                    pair = (NOTHING, leaf) if left is NOTHING else (leaf, NOTHING)
                    wanted[path] = self._result(leaf.form, pair)
        else:
            for path, first, second in structures.differences(left, right):
                wanted[path] = self._result(self._common_form(first, second), (first, second))

        def make() -> Any:
            chosen = structures.replaced(base, {path: r.tracer for path, r in wanted.items()})
            structures.note_choice(chosen, left, right, self._loops)
            for _, leaf in structures.leaves(chosen):
                if structures.is_inner(leaf):
                    # Both sides made the same view or size, so it depends on neither.
                    leaf.scope = self._trace.scope
            return chosen

        return make

    def _common_form(self, left: Any, right: Any) -> Form:
        first, second = operands.form_of(left), operands.form_of(right)
        form = None
        if first and second and self._loops and not forms.agree(first, second):
            is_whole = type(right) is float and right.is_integer()
            form = (
                first if forms.can_become(operands.form(0) if is_whole else second, first) else None
            )
        elif first and second:
            form = forms.common(left, right)
        # A number stands for a whole array only as the start of what a loop accumulates.
        numbers = [side for side in (left, right) if operands.is_python(side)]
        if form is not None and form.shape and numbers and not self._loops:
            if isinstance(numbers[0], Number) and numbers[0].uses is not None:
                numbers[0].was_stretched = True
            else:
                form = None
        if form is None:
            raise _Mismatch(structures.describe(left), structures.describe(right))
        return form

    def _result(self, form: Form, sources: tuple[Any, Any]) -> _Result:
        shapes = [form.shape, *(x.form.shape for x in sources if isinstance(x, Array))]
        if any(depends_on_inside(shape, self._draft) for shape in shapes):
            raise _Mismatch("an array whose shape is computed there", "another")
        return self._results.setdefault(tuple(map(id, sources)), _Result(form, sources))

    def _yielded(self, result: _Result, position: int) -> ir.Value:
        source, form = result.sources[position], result.form
        if isinstance(source, Storage):
            return emitted(source.read())
        if source is NOTHING:
            return self._trace.b.full(form.shape, 0, form.dtype)
        if isinstance(source, Number):
            updated = source.updated_in
            if updated is not None and updated.is_within(self._sides[1 - position].scope):
                source.updated_in = None
            source.note_use(lambda new: new[id(source)] == form)
            source.updated_in = updated
        mixing.require_held(mixing.met(form, [source]), form.dtype)
        value = forms.converted(source, form)
        mixing.require_unrounded(source, value)
        return value

    def _unrounded(self, source: Any) -> ir.Value:
        if isinstance(source, Number):
            return self._trace.b.cast(source.peek(), F64)
        return operands.tensor(0.0 if source is NOTHING else source, F64)

    def _build(self) -> None:
        b, results = self._trace.b, list(self._results.values())
        twinned = [x for x in results if mixing.can_stay_unrounded(x.form, x.values)]
        like: list[ir.Value] = []
        for position, side in enumerate(self._sides):
            with side.resumed():
                values = [self._yielded(result, position) for result in results]
                values += [self._unrounded(result.sources[position]) for result in twinned]
                like = like or values
                ir.Operation.create("scf.yield", [], list(map(b.conform, values, like)))
        op = ir.Operation.create("scf.if", [x.type for x in like], [self._test], regions=2)
        for block, region in zip(traversal.blocks(self._draft), op.regions, strict=True):
            block.append_to(region)
        self._draft.erase()
        for result, value in zip(results, op.results, strict=False):
            sources = result.values
            if isinstance(sources[0], Storage):
                result.tracer = value
                continue
            result.tracer = forms.wrapped(value, result.form, sources)
            if result.form == Form("python", I64):
                lows, highs = zip(*map(operands.bounds, sources), strict=True)
                result.tracer.bounds = (min(lows), max(highs))
            elif isinstance(result.tracer, Scalar) and self._loops:
                result.tracer.rivals = mixing.after_loop(*result.sources[::-1])
            elif isinstance(result.tracer, Scalar):
                result.tracer.rivals = mixing.met(result.form, sources)
        for result, value in zip(twinned, list(op.results)[len(results) :], strict=True):
            result.tracer.unrounded = value

    def _note_sharing(self) -> None:
        doubt = Unavailable(
            "a traced condition decides whether two names share memory, and one is written; "
            "copy the array first",
            self._loops,
        )
        arrays = [result for result in self._results.values() if isinstance(result.tracer, Array)]
        # All are found first, since two results are not rivals just for having a rival in common.
        pairs = [
            (result.tracer.storage, shared)
            for result in arrays
            for source in result.sources
            if isinstance(source, Array)
            for shared in source.storage.reach()
        ]
        for one, other in itertools.combinations(arrays, 2):
            if any(map(overlap, one.sources, other.sources)):
                pairs.append((one.tracer.storage, other.tracer.storage))
        for storage, shared in pairs:
            storage.may_share(shared, doubt)


def overlap(left: Any, right: Any) -> bool:
    are_arrays = isinstance(left, Array) and isinstance(right, Array)
    return are_arrays and left.storage in right.storage.reach()
