"""Nested tuples, lists and dicts, compared and rebuilt leaf by leaf."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from tensorc.frontends.numpy import frames, operands, session
from tensorc.frontends.numpy.frames import Site
from tensorc.frontends.numpy.tracers import Array, Number, Tracer
from tensorc.runtime.trees import MAX_DEPTH

Path: TypeAlias = tuple[Any, ...]

_COMPARED_BY_TEXT = (bool, int, float, complex, str, bytes, np.generic, np.dtype)


def keys(value: Any) -> list[Any] | None:
    """The keys or positions of a container; None for a leaf."""
    if type(value) is dict:
        return list(value)
    is_named_tuple = isinstance(value, tuple) and hasattr(value, "_fields")
    return list(range(len(value))) if type(value) in (tuple, list) or is_named_tuple else None


def leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    found = keys(value)
    if found is None:
        yield path, value
    elif len(path) > MAX_DEPTH:
        raise frames.refusal(f"a container is nested more than {MAX_DEPTH} deep")
    for key in found or ():
        yield from leaves(value[key], (*path, key))


def fetch(value: Any, path: Path) -> Any:
    for key in path:
        value = value[key]
    return operands.capture(value) if isinstance(value, np.ndarray) else value


def find(value: Any, path: Path) -> Any:
    """`fetch`, or None if `value` has no such path."""
    for key in path:
        value = value[key] if key in (keys(value) or ()) else None
    return value


def is_same(left: Any, right: Any) -> bool:
    """Whether no code could tell two leaves apart."""
    if left is right:
        return True
    if isinstance(left, np.ndarray) or isinstance(right, np.ndarray):
        return fetch(left, ()) is fetch(right, ())
    if type(left) is not type(right):
        return False
    if isinstance(left, Array):
        return left.storage is right.storage and left.layout == right.layout
    if isinstance(left, Number):
        return left.is_same(right)
    if isinstance(left, frozenset | range):
        return bool(left == right)
    return isinstance(left, _COMPARED_BY_TEXT) and repr(left) == repr(right)


def _matches(left: Any, right: Any) -> bool:
    found = keys(left)
    return found is not None and type(left) is type(right) and set(found) == set(keys(right) or ())


def differences(left: Any, right: Any, path: Path = ()) -> Iterator[tuple[Path, Any, Any]]:
    """The smallest parts in which two values differ."""
    if is_same(left, right):
        return
    if _matches(left, right) and len(path) <= MAX_DEPTH:
        for key in keys(left) or ():
            yield from differences(left[key], right[key], (*path, key))
    else:
        yield path, fetch(left, ()), fetch(right, ())


def _rebuilt(value: Any, items: Mapping[Any, Any]) -> Any:
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(items.values())
    container = dict(items) if isinstance(value, dict) else list(items.values())
    if session.is_tracing():
        session.current().note_birth(container)
    return container


def replaced(value: Any, changes: Mapping[Path, Any]) -> Any:
    """`value` with other leaves. Only the containers on the way to those are new."""
    if not changes or () in changes:
        return changes.get((), value)
    below: dict[Any, dict[Path, Any]] = {key: {} for key in keys(value) or ()}
    for path, leaf in changes.items():
        below[path[0]][path[1:]] = leaf
    return _rebuilt(value, {key: replaced(value[key], inner) for key, inner in below.items()})


def copied(value: Any) -> Any:
    """The same leaves, in new containers."""
    found = keys(value)
    return value if found is None else _rebuilt(value, {key: copied(value[key]) for key in found})


def note_choice(chosen: Any, left: Any, right: Any, loops: frozenset[Site] = frozenset()) -> None:
    """`chosen` stands for `left` or `right`. If outer names hold those, none may be mutated."""
    if left is right or not _matches(left, right):
        return
    trace = session.current()
    births = [trace.birthplace(side) for side in (left, right)]
    if not isinstance(left, tuple) and any(scope is None or scope.is_open for scope in births):
        for container in (chosen, left, right):
            trace.note_ambiguous(container, loops)
    for key in keys(left) or ():
        note_choice(chosen[key], left[key], right[key], loops)


def describe(value: Any) -> str:
    found = keys(value)
    if found is not None:
        return f"a {type(value).__name__} of {len(found)}"
    if isinstance(value, str) or value is None:
        return repr(value)
    return str(operands.form_of(value) or f"a {type(value).__name__}")


def is_inner(value: Any) -> bool:
    """Whether `value` was computed in a region that has ended."""
    return isinstance(value, Tracer) and not value.scope.is_open
