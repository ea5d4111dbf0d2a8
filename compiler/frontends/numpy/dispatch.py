"""The table from NumPy's functions to their tracing forms, and the one way to call through it.

A call whose operands are all known runs in NumPy itself, whatever the function.
"""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from tensorc.dialects import dims, types
from tensorc.frontends.containers import leaves, mapped
from tensorc.frontends.numpy import frames, masking, operands, session, tracers
from tensorc.frontends.numpy.session import NeedsPython
from tensorc.frontends.numpy.storage import Constant, static
from tensorc.frontends.observing import observed

_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Handler:
    run: Callable[..., Any]
    folds: bool
    """False for a function that makes views or writes, and so must run even on known arrays."""
    keeps_order: bool
    """Whether NumPy's result is in C order whenever the operands are."""


HANDLERS: dict[Any, Handler] = {}


def implements(
    *functions: Any, folds: bool = True, keeps_order: bool = True
) -> Callable[[_Function], _Function]:
    """Register a handler. It names the arguments that it supports, and any other is an error."""

    def register(run: _Function) -> _Function:
        HANDLERS.update(dict.fromkeys(functions, Handler(run, folds, keeps_order)))
        return run

    return register


computes = functools.partial(implements, keeps_order=False)
"""For a function whose result NumPy may lay out in any order."""
viewing = functools.partial(computes, folds=False)
"""The same, for one that may give a view."""


def handler_of(function: Any) -> Handler | None:
    # It goes by its name, so that ml_dtypes is imported only for those who use it.
    is_bfloat16 = isinstance(function, type) and function.__name__ == "bfloat16"
    try:
        return HANDLERS.get("bfloat16" if is_bfloat16 else function)
    except TypeError:
        return None


def name_of(function: Any) -> str:
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", repr(function))
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc):
        return f"{name_of(owner)}.{function.__name__}"
    module = getattr(function, "__module__", None) or "builtins"
    return str(name if module == "builtins" else f"{module}.{name}".replace("numpy.", "np.", 1))


@observed
def invoke(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    session.current()
    with frames.here():
        given = list(leaves((args, kwargs)))
        selection = next((x for x in given if isinstance(x, masking.Masked)), None)
        if selection is not None and function is not operator.setitem:
            return masking.invoke(selection, function, args, kwargs)
        handler = handler_of(function)
        if handler is not None and not handler.folds:
            return _run(function, handler, args, kwargs)
        if not any(map(operands.is_traced, given)):
            out = kwargs.get("out") if handler else None
            if not any(isinstance(item, np.ndarray) for item in leaves(out)):
                return fold(function, args, kwargs)
        if handler is None:
            return _stand_in(function, args, kwargs)
        return _run(function, handler, args, kwargs)


@functools.cache
def _signature(function: Any) -> inspect.Signature | None:
    try:
        return inspect.signature(function)
    except (ValueError, TypeError):
        return None


def _is_default(function: Any, name: str, value: Any) -> bool:
    if name == "device":
        return value in (None, "cpu")
    signature = _signature(function)
    if signature is None or name not in signature.parameters:
        return name == "out" and value is None
    default = signature.parameters[name].default
    return value is default or (isinstance(value, str) and value == default)


def _run(function: Any, handler: Handler, args: Any, kwargs: dict[str, Any]) -> Any:
    signature = _signature(handler.run)
    assert signature is not None
    out = None
    for name in [name for name in kwargs if name not in signature.parameters]:
        value = kwargs.pop(name)
        if name == "out":
            out = value[0] if isinstance(value, tuple) else value
        elif not _is_default(function, name, value):
            raise frames.refusal(f"{name_of(function)} is not supported with {name}=")
    try:
        signature.bind(*args, **kwargs)
    except TypeError as problem:
        supported = ", ".join(signature.parameters)
        raise frames.refusal(f"{name_of(function)} takes ({supported}) here: {problem}") from None
    arrays = _arrays((args, kwargs)) if handler.keeps_order else []
    found = handler.run(*args, **kwargs)
    if out is not None:
        return _store(function, found, operands.operand(out))
    is_new = isinstance(found, tracers.Array) and not found.layout.steps
    if is_new and handler.keeps_order and all(x.storage is not found.storage for x in arrays):
        is_unshared = not found.storage.rivals and not found.storage.is_captured
        found.storage.is_c_order |= is_unshared and all(x.is_row_major for x in arrays)
    return found


def _arrays(values: Any) -> list[tracers.Array]:
    found = (x for x in leaves(values) if isinstance(x, tracers.Array | np.ndarray))
    return list(map(operands.operand, found))


def _store(function: Any, found: Any, out: Any) -> Any:
    given = operands.form(found)
    if not isinstance(out, tracers.Array) or (out.dtype, out.ndim) != (
        given.dtype,
        len(given.shape),
    ):
        raise frames.refusal(f"{name_of(function)} needs out= to be an array of type {given}")
    out.write(session.builder().conform(operands.tensor(found), out.emit()))
    return out


def fold(function: Any, args: Any, kwargs: Any) -> Any:
    """Call the real `function` on operands that are all known."""
    arrays = {id(x): x for x in _arrays((args, kwargs))}
    real = {key: array.known() for key, array in arrays.items()}

    def unwrapped(value: Any) -> Any:
        value = operands.capture(value) if isinstance(value, np.ndarray) else value
        return real.get(id(value), value)

    def call() -> Any:
        if not arrays:
            return function(*args, **kwargs)
        return function(*mapped(unwrapped, args), **mapped(unwrapped, kwargs))

    try:
        found = call()
    except ValueError as problem:
        if "read-only" not in str(problem):
            raise
        # The function writes to an operand, as `fill_diagonal` does.
        before, real = real, {key: np.array(array) for key, array in real.items()}
        found = call()
        for key, array in arrays.items():
            if real[key].tobytes() != before[key].tobytes():
                array.write(Constant(real[key]))

    def wrapped(value: Any) -> Any:
        if type(value) is not np.ndarray:
            return value
        for key, array in arrays.items():
            if value is real[key]:
                return array
        is_c_order = value.flags.c_contiguous and all(x.is_row_major for x in arrays.values())
        fresh = operands.new_array(Constant(value), is_c_order)
        for key, array in arrays.items():
            if np.may_share_memory(value, real[key]):
                array.note_possible_view(fresh, name_of(function))
        return fresh

    has_arrays = any(type(value) is np.ndarray for value in leaves(found))
    return mapped(wrapped, found) if has_arrays else found


def _stand_in(function: Any, args: Any, kwargs: Any) -> Any:
    """Note an unsupported function, and go on with a result of its type to find the others."""
    trace = session.current()
    name = name_of(function)
    traced = filter(operands.is_traced, leaves((args, kwargs)))
    loops = trace.loops_behind([value.emit() for value in traced])
    if loops and not loops <= trace.unrolled:
        raise NeedsPython(f"{name} is supported only on known values", loops)
    trace.unsupported.setdefault(name, frames.here())

    def example(value: Any) -> Any:
        if not operands.is_traced(value):
            return np.array(value) if isinstance(value, tracers.Array | np.ndarray) else value
        sizes = [
            dims.substitute(size, {s: trace.example_sizes.get(s, 1) for s in dims.symbols(size)})
            for size in value.form.shape
        ]
        array = np.ones(static(sizes), value.form.dtype)
        if array.ndim > 1:
            # Linear algebra refuses a singular matrix.
            array *= np.eye(*array.shape[-2:], dtype=array.dtype)
        if value.form.kind == "python":
            return array.item()
        return array if value.form.kind == "array" else array[()]

    def traced_like(value: Any) -> Any:
        if not isinstance(value, np.ndarray | np.generic):
            return value
        dtype = value.dtype if types.is_supported(value.dtype) else types.F64
        return operands.result(trace.b.empty(value.shape, dtype))

    return mapped(traced_like, function(*mapped(example, args), **mapped(example, kwargs)))
