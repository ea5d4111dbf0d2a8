"""Runs a function on tracers, and turns what it returns and mutates into an entry point."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
from mlir import ir

from tensorc.dialects import dims, persistence, traversal, types
from tensorc.dialects.builder import Builder
from tensorc.dialects.diagnostics import LocatedError, describe_location
from tensorc.dialects.model import Model, State, entry_points, mark_results
from tensorc.frontends.examples import Examples, Leaf, Request
from tensorc.frontends.numpy import calls, frames, holdings, obstacles, operands, structures
from tensorc.frontends.numpy.frames import Site
from tensorc.frontends.numpy.places import Contents
from tensorc.frontends.numpy.session import NeedsPython, Session
from tensorc.frontends.numpy.storage import Storage
from tensorc.frontends.numpy.tracers import INT64, Array, Number, Scalar, Tracer
from tensorc.runtime import trees
from tensorc.runtime.errors import InputError
from tensorc.runtime.signature import Signature

_Result = TypeVar("_Result")


def trace(function: Callable[..., Any], request: Request) -> Model:
    """The model that computes `function`, for inputs like those of `request`."""
    examples = Examples(function, request)
    return with_unrolling(lambda unrolled: _Trace(function, examples, unrolled).run())


def with_unrolling(attempt: Callable[[set[Site]], _Result]) -> _Result:
    """`attempt` traces afresh, and unrolls the loops that it is given."""
    unrolled: set[Site] = set()
    while True:
        try:
            return attempt(unrolled)
        except NeedsPython as need:
            # Python needs what a loop computed, so that loop is unrolled in the next trace.
            if need.loops <= unrolled:
                raise LocatedError(need.location, need.reason) from None
            unrolled |= need.loops


class _Trace:
    def __init__(
        self, function: Callable[..., Any], examples: Examples, unrolled: set[Site]
    ) -> None:
        self._function, self._examples, self._unrolled = function, examples, unrolled
        self._model = Model()
        self._state: list[State] = []

    def run(self) -> Model:
        with definition_of(self._function):
            self._model.define(self._examples.arguments, self._body)
        if self._state:
            [function] = entry_points(self._model.module)
            persistence.read_as_state(self._model, function, {x.name: x for x in self._state})
            mark_results(function, [state.name for state in self._state])
            for state in self._state:
                self._model.weights.pop(state.name, None)
        return self._model

    def _body(self, b: Builder, arguments: list[ir.Value]) -> tuple[list[ir.Value], Signature]:
        trace = Session(b, self._model, self._unrolled)
        with running(trace):
            found = self._call(trace, arguments)
        erase_leftovers(trace, found[0])
        return found

    def _call(self, trace: Session, arguments: list[ir.Value]) -> tuple[list[ir.Value], Signature]:
        leaves = self._examples.leaves
        inputs = [_input(trace, *pair) for pair in zip(leaves, arguments, strict=True)]
        args, kwargs = self._examples.substitute(inputs)
        returned = calls.call(self._function, *args, **kwargs)
        results: list[ir.Value] = []
        try:
            tree = trees.describe(returned, lambda x, path: _result(x, path, results), "the result")
        except InputError as problem:
            raise LocatedError(ir.Location.current, str(problem)) from None
        updates = []
        for slot, (tracer, argument) in enumerate(zip(inputs, arguments, strict=True)):
            if isinstance(tracer, Array) and tracer.emit() != argument:
                updates.append((slot, len(results)))
                results.append(trace.b.conform(tracer.emit(), argument))
        check_nothing_escapes(trace)
        for state, content in holdings.changed(trace):
            self._state.append(state)
            results.append(content)
        self._model.constants += [array for array, _ in trace.captured.values()]
        return results, Signature(self._examples.parameters, tree, updates)


def definition_of(function: Callable[..., Any]) -> ir.Location:
    function = getattr(function, "func", function)
    function = getattr(function, "forward", function)
    code = getattr(function, "__code__", None)
    code = code or getattr(type(function).__call__, "__code__", None)
    return ir.Location.file(code.co_filename, code.co_firstlineno, 1) if code else frames.here()


@contextlib.contextmanager
def running(trace: Session) -> Iterator[None]:
    """Around the user's code: its errors get their place, and Python's objects their content."""
    with trace.activated(), np.errstate(all="ignore"):
        try:
            yield
        except Exception as error:
            _report_unsupported(trace)
            raise frames.located(error)  # noqa: B904
        finally:
            for place, value in trace.root.journal.items():
                if not isinstance(place, Storage):
                    place.set(value)
    _report_unsupported(trace)


def erase_leftovers(trace: Session, results: Sequence[ir.Value]) -> None:
    """The constants of abandoned traces, and scalars that only the tracer looked at."""
    ops = list(traversal.walk(ir.InsertionPoint.current.block.owner.operation))
    constants, returned = set(ops[: ops.index(trace.anchor)]), set(results)
    used = set()
    for op in reversed(ops):
        is_leftover = op in constants or (
            len(op.results) == 1 and not len(op.regions) and _is_scalar_work(op)
        )
        if is_leftover and not traversal.is_used(op.result) and op.result not in returned:
            op.erase()
        elif op.name == "tc.weight":
            used.add(op.attributes["name"].value)
        elif op.name == "tc.extern":
            used.add(op.attributes["library"].value)
    for name in trace.model.weights.keys() - used:
        del trace.model.weights[name]


def _is_scalar_work(op: ir.Operation) -> bool:
    """Such an op implies no check of sizes, which erasing it would lose."""
    if op.name in ("tc.extern", "func.call"):
        return False
    values = [op.result, *op.operands] if op.name != "tensor.dim" else []
    return not any(types.is_tensor(value.type) and value.type.rank for value in values)


def _input(trace: Session, leaf: Leaf, argument: ir.Value) -> Tracer:
    if leaf.is_python_scalar:
        return Number(argument)
    if isinstance(leaf.example, np.generic):
        return Scalar(argument)
    array = Array(Storage(argument, f"the input {leaf.argument.name}"))
    array.storage.is_input = array.storage.is_c_order = True
    for size, example in zip(array.form.shape, leaf.example.shape, strict=True):
        trace.example_sizes |= dict.fromkeys(dims.symbols(size), int(example))
    return array


def _result(value: Any, path: str, results: list[ir.Value]) -> trees.Tree:
    if value is None or type(value) in (bool, str):
        return {"kind": "constant", "value": value}
    if type(value) is int and not INT64[0] <= value <= INT64[1]:
        return {"kind": "constant", "value": value}
    form = operands.form_of(value)
    if form is None:
        raise LocatedError(
            ir.Location.current,
            f"{path} is a {type(value).__name__}; return arrays, numbers, strings or None, or "
            "tuples, lists and dicts of those",
        )
    results.append(operands.tensor(value))
    is_scalar = isinstance(value, Array) and value.may_be_scalar
    return {"kind": "scalar" if is_scalar else form.kind, "slot": len(results) - 1}


def check_nothing_escapes(trace: Session) -> None:
    """A compiled program cannot change Python objects, so its function must not need to."""
    for place, before in trace.root.journal.items():
        if isinstance(place, Storage):
            continue
        for path, old, new in structures.differences(before, place.get()):
            # A constant that is only cached there is lost, and no call can tell.
            is_state = operands.form_of(old) and operands.form_of(new)
            if is_state or any(operands.is_traced(leaf) for _, leaf in structures.leaves(new)):
                is_item = isinstance(place, Contents) and path
                where = f"{path[0]!r} of {place.name}" if is_item else place.name
                raise LocatedError(
                    trace.changed_at.get(place, ir.Location.current),
                    f"the function assigns {where}, which outlives the call, and a compiled "
                    "program keeps no Python state; return the value, or write into an input array",
                )


def _report_unsupported(trace: Session) -> None:
    if trace.unsupported:
        places = trace.unsupported.items()
        listed = ", ".join(f"{name} ({describe_location(where)})" for name, where in places)
        reasons = filter(None, map(obstacles.explained, trace.unsupported))
        advice = ". ".join(
            ["compute them outside the function, or from supported functions", *reasons]
        )
        first = next(iter(trace.unsupported.values()))
        raise LocatedError(first, f"not supported on traced values: {listed}; {advice}") from None
