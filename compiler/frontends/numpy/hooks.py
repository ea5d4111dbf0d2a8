"""What rewritten code calls. On values that are not traced, each does what Python would."""

import contextlib
import operator
import sys
from collections.abc import Callable, Iterator
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from tensorc.dialects.diagnostics import CompileError
from tensorc.frontends.numpy import branches, calls, frames, iterables, loops, operands
from tensorc.frontends.numpy import session as sessions
from tensorc.frontends.numpy.branches import choose
from tensorc.frontends.numpy.calls import call
from tensorc.frontends.numpy.indexing import Selection
from tensorc.frontends.numpy.operands import negation, truth
from tensorc.frontends.numpy.places import NOTHING, Contents, Provisional, Unavailable, variables
from tensorc.frontends.numpy.session import NeedsPython
from tensorc.frontends.numpy.storage import Constant
from tensorc.frontends.numpy.tracers import Array, Number, Tracer

__all__ = ["NOTHING", "call", "choose", "negation", "truth"]

Thunk = Callable[[], Any]

_OURS = (CompileError, sessions.Signal)
_INERT = (int, float, str, tuple, type, type(None), ModuleType, FunctionType, MethodType, Tracer)


def enter(own: Thunk, nonlocals: Thunk, writes_globals: bool, options: Any) -> None:
    trace = sessions.current()
    for place in variables(own):
        trace.note_birth(place.owner)
    for place in variables(nonlocals):
        trace.touch(place)
    if writes_globals:
        trace.touch(Contents(own.__globals__))
    if options is not None:
        trace.note_birth(options)


def variable(value: Any) -> Any:
    if isinstance(value, _INERT):
        return value
    if isinstance(value, np.ndarray):
        return operands.capture(value)
    if isinstance(value, Provisional):
        operands.require(value.is_assigned, f"{value.name} is read before it is assigned")
        return value.value
    if isinstance(value, Unavailable):
        raise NeedsPython(value.reason, value.loops)
    if value is NOTHING:
        raise frames.refusal("this variable is read out of turn, after a traced loop or branch")
    trace = sessions.current()
    if trace.scope is not trace.root and not trace.is_local(value):
        if isinstance(value, Iterator):
            trace.side_effect("advancing an iterator")
        if calls.is_users_instance(value) and Contents.can_hold(value):
            # Its properties and operators run as they are, and may assign attributes.
            trace.touch(Contents(value))
    return value


def _references(value: Any) -> int:
    return sys.getrefcount(value)


_UNSHARED = _references([])


def load(value: Any) -> Any:
    """The value of an expression. If nothing else refers to it, the traced code has made it."""
    if sys.getrefcount(value) <= _UNSHARED and not isinstance(value, _INERT):
        if type(value) is np.ndarray and value.flags.owndata:
            with frames.here():
                return operands.new_array(Constant(value), value.flags.c_contiguous)
        sessions.current().note_birth(value)
    return variable(value)


def augmented(value: Any) -> Any:
    """The left side of `+=` or the like."""
    value = variable(value)
    if not isinstance(value, _INERT) and any(hasattr(value, f"__i{op}__") for op in ("add", "or")):
        sessions.current().before_mutation(value)
    return value


class _Target:
    """Stands for the object in `object.name = ...` and `object[key] = ...`."""

    __slots__ = ("owner",)

    def __init__(self, owner: Any) -> None:
        object.__setattr__(self, "owner", owner)

    def __getattribute__(self, name: str) -> Any:
        return augmented(getattr(_owner(self), name))

    def __setattr__(self, name: str, value: Any) -> None:
        call(setattr, _owner(self), name, value)

    def __delattr__(self, name: str) -> None:
        call(delattr, _owner(self), name)

    def __getitem__(self, key: Any) -> Any:
        owner = _owner(self)
        return Selection.of(owner, key) or augmented(owner[key])

    def __setitem__(self, key: Any, value: Any) -> None:
        owner = _owner(self)
        if isinstance(value, Selection):
            return
        if calls.is_users_instance(owner) and not isinstance(owner, list | dict):
            call(owner.__setitem__, key, value)
            return
        if not isinstance(owner, Tracer):
            sessions.current().before_mutation(owner)
        owner[key] = value

    def __delitem__(self, key: Any) -> None:
        sessions.current().before_mutation(_owner(self))
        del _owner(self)[key]


def _owner(target: _Target) -> Any:
    return object.__getattribute__(target, "owner")


store = _Target


class _Manager:
    """A context manager of the user's, which cannot suppress what the tracer raises."""

    def __init__(self, manager: Any) -> None:
        trace = sessions.current()
        if not trace.is_local(manager):
            trace.side_effect(f"entering a {type(manager).__name__}")
        self._manager = manager

    def __enter__(self) -> Any:
        return self._manager.__enter__()

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> bool:
        return self._manager.__exit__(kind, error, traceback) and not isinstance(error, _OURS)


entering = _Manager


def subject(value: Any) -> Any:
    return value.python_value("a match statement") if isinstance(value, Tracer) else value


def if_(condition: Any, then: Thunk, otherwise: Thunk, live: Thunk, dead: Thunk) -> None:
    branches.branch(condition, then, otherwise, variables(live), variables(dead))


def _assigned(live: Thunk, dead: Thunk, stop: Thunk) -> loops.Assigned:
    return loops.Assigned(variables(live), variables(dead), *variables(stop))


def iterable(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return iterables.combined(function, args, kwargs) or call(function, *args, **kwargs)


def for_(sequence: Any, body: Callable[[Any], None], *names: Thunk) -> None:
    loops.for_loop(iterables.counted(sequence) or sequence, body, _assigned(*names))


def while_(test: Thunk, body: Thunk, *names: Thunk) -> None:
    loops.while_loop(test, body, _assigned(*names))


def _when(value: Any, outcome: bool) -> Any:
    """`value`, given its truth."""
    return outcome if isinstance(value, Number) and value.form.dtype == bool else value


def and_(left: Any, right: Thunk) -> Any:
    return choose(left, right, lambda: _when(left, False))


def or_(left: Any, right: Thunk) -> Any:
    return choose(left, lambda: _when(left, True), right)


def _is(left: Any, right: Any) -> Any:
    if left is right:
        return True
    if operands.is_python(left) and operands.is_python(right):
        forms = [operands.form(left), operands.form(right)]
        if forms[0] == forms[1] and (isinstance(left, Number) or isinstance(right, Number)):
            return left == right
    if branches.overlap(left, right) and left.storage is not right.storage:
        raise frames.refusal("only run time knows whether these are the same array")
    return False


def _has_traced_items(*values: Any) -> bool:
    sequences = [value for value in values if type(value) in (tuple, list)]
    return any(operands.is_traced(item) for sequence in sequences for item in sequence)


def _equals(left: Any, right: Any) -> Any:
    if type(left) is not type(right) or not _has_traced_items(left, right):
        return left == right
    pairs = zip(left, right, strict=False)
    return len(left) == len(right) and call(all, [a is b or _equals(a, b) for a, b in pairs])


def _differs(left: Any, right: Any) -> Any:
    is_sequence = type(left) is type(right) and _has_traced_items(left, right)
    return negation(_equals(left, right)) if is_sequence else left != right


def _contains(item: Any, container: Any) -> Any:
    if isinstance(container, Array):
        return truth(np.any(container == item))
    if type(container) in (tuple, list) and _has_traced_items(container, [item]):
        return call(any, [other is item or _equals(other, item) for other in container])
    return item in container


_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "Eq": _equals,
    "NotEq": _differs,
    "Lt": operator.lt,
    "LtE": operator.le,
    "Gt": operator.gt,
    "GtE": operator.ge,
    "Is": _is,
    "IsNot": lambda left, right: negation(_is(left, right)),
    "In": _contains,
    "NotIn": lambda item, container: negation(_contains(item, container)),
}


def compare(left: Any, link: tuple[str, Thunk], *links: tuple[str, Thunk]) -> Any:
    right = link[1]()
    outcome = _COMPARISONS[link[0]](left, right)
    return and_(outcome, lambda: compare(right, *links)) if links else outcome


@contextlib.contextmanager
def _describing() -> Iterator[None]:
    trace = sessions.current()
    before, trace.is_describing = trace.is_describing, True
    try:
        yield
    finally:
        trace.is_describing = before


def assert_(condition: Any, message: Thunk) -> None:
    condition = truth(condition)
    if condition is not True:
        with _describing():
            text = str(message())
        if condition is False:
            raise raising(lambda: AssertionError(text))
        operands.require(condition, f"AssertionError: {text}")


def raising(exception: Thunk) -> Any:
    with _describing():
        error = exception()
        error = error() if isinstance(error, type) else error
    sessions.current().raised = error
    return error


def handling() -> None:
    """An `except` clause of the user's must not swallow what the tracer raises."""
    error = sys.exc_info()[1]
    if isinstance(error, _OURS):
        raise error
