"""Lets `tensorc.check` watch a frontend convert each of the source's ops."""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, TypeAlias, TypeVar

Observer: TypeAlias = Callable[..., Any]
"""Takes the converting function and then its arguments. It calls that, and returns its result."""

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

_observer: contextvars.ContextVar[Observer | None] = contextvars.ContextVar("observer")


def observed(convert: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Marks the one function through which a frontend converts every op."""

    @functools.wraps(convert)
    def run(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        observer = _observer.get(None)
        return convert(*args, **kwargs) if observer is None else observer(convert, *args, **kwargs)

    return run


@contextlib.contextmanager
def observing(observer: Observer | None) -> Iterator[None]:
    token = _observer.set(observer)
    try:
        yield
    finally:
        _observer.reset(token)
