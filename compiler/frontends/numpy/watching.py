"""Runs code that cannot be rewritten, such as a function made by `exec`.

Its stores are not seen, so the Python state that it can reach is journalled beforehand, and the
real arrays that it can reach are read-only meanwhile.
"""

import contextlib
from collections.abc import Iterator, Sequence
from types import MethodType, ModuleType
from typing import Any

import numpy as np

from tensorc.frontends.numpy import frames, session, source
from tensorc.frontends.numpy.places import Contents, Place, variables
from tensorc.frontends.numpy.tracers import Tracer

MAX_DEPTH = 4
"""How many references away from the function its side effects are looked for."""

_CONSUMED = (Iterator, np.random.Generator, np.random.RandomState)


def _state(value: Any) -> tuple[list[Place], list[Any]]:
    """The places that `value` holds, and the objects that it refers to."""
    if frames.is_users_function(value):
        codes = (value.__code__, *source.nested_code(value.__code__))
        used = [value.__globals__.get(name) for code in codes for name in code.co_names]
        used += [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
        cells = variables(value)
        return [Contents(value.__globals__), *cells], used + [cell.get() for cell in cells]
    if isinstance(value, MethodType):
        return [], [value.__func__, value.__self__]
    if isinstance(value, Tracer | ModuleType | np.ufunc) or not Contents.can_hold(value):
        return [], list(value) if isinstance(value, tuple) else []
    items = Contents(value).get()
    return [Contents(value)], list(items.values() if isinstance(items, dict) else items)


def _reachable(roots: Sequence[Any]) -> tuple[list[Place], list[Any]]:
    places: list[Place] = []
    found: dict[int, Any] = {}
    for _ in range(MAX_DEPTH + 1):
        new = {id(value): value for value in roots if id(value) not in found}
        found |= new
        states = list(map(_state, new.values()))
        places += [place for held, _ in states for place in held]
        roots = [value for _, used in states for value in used]
    return places, list(found.values())


def _lockable(objects: Sequence[Any]) -> list[np.ndarray[Any, Any]]:
    """The arrays that NumPy lets us make writable again, in the order in which it does."""
    arrays = [x for x in objects if isinstance(x, np.ndarray) and x.flags.writeable]
    views = [x for x in arrays if isinstance(x.base, np.ndarray)]
    return [x for x in arrays if x.flags.owndata] + [
        x for x in views if np.asarray(x.base).flags.owndata and np.asarray(x.base).flags.writeable
    ]


@contextlib.contextmanager
def watching(roots: Sequence[Any]) -> Iterator[None]:
    """For a call that can reach `roots`. With none, the callee is rewritten and needs no watch."""
    trace = session.current()
    places, objects = _reachable(roots)
    outer = trace.watched
    known = {id(thing) for thing in (*objects, *(place.owner for place in places))}
    if outer is not None:
        # What the calling code could not reach when it began, it has made since.
        for place in places:
            if id(place.owner) not in outer[1]:
                trace.note_birth(place.owner, outer[0])
        known |= outer[1]
    for place in places:
        trace.touch(place)
    for thing in objects:
        if isinstance(thing, _CONSUMED) and not trace.is_local(thing):
            trace.side_effect(f"using a {type(thing).__name__}")
    locked = _lockable(objects)
    for array in locked:
        array.flags.writeable = False
    trace.watched = (trace.scope, known) if roots else None
    try:
        yield
    finally:
        trace.watched = outer
        for array in locked:
            array.flags.writeable = True
