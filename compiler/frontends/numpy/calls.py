"""A call made by traced code: to NumPy, to the user's own code, or to something foreign."""

from __future__ import annotations

import functools
import importlib
import operator
import weakref
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from tensorc.frontends import containers
from tensorc.frontends.numpy import (
    dispatch,
    frames,
    operands,
    rewriting,
    session,
    source,
    syntax,
    ufuncs,
)
from tensorc.frontends.numpy.places import Contents, variables
from tensorc.frontends.numpy.tracers import BINARY_OPERATORS, COMPARISONS, UNARY_OPERATORS, Tracer
from tensorc.frontends.numpy.watching import watching

# Their functions change nothing but the containers and objects passed to them.
_TAME_MODULES = {
    *("builtins", "math", "cmath", "operator", "itertools", "functools", "collections", "copy"),
    *("dataclasses", "typing", "types", "heapq", "bisect", "fractions", "contextlib", "tensorc"),
}
_WITH_EFFECTS = {"print", "input", "open", "breakpoint", "exec", "seterr", "tofile", "dump"}
_WITH_EFFECTS |= {"save", "savez", "savez_compressed", "savetxt"}
_IMMUTABLE = (str, bytes, int, float, tuple, frozenset, range, slice, type, np.generic, np.dtype)
_MUTATORS = {"append", "extend", "insert", "remove", "pop", "popitem", "clear", "sort", "reverse"}
_MUTATORS |= {
    "appendleft",
    "popleft",
    "update",
    "setdefault",
    "add",
    "discard",
    "setattr",
    "delattr",
    "setitem",
}

_OPERATORS = [
    getattr(operator, f"__{name}__")
    for name in (
        *(*BINARY_OPERATORS, *COMPARISONS, *UNARY_OPERATORS, "getitem", "setitem"),
        *(f"i{name}" for name in BINARY_OPERATORS),
    )
]
"""Their handlers serve the tracers' methods. Python chooses whose method an operator calls."""

_rewritten: dict[int, CodeType | None] = {}


def is_users_instance(value: Any) -> bool:
    cls: type = type(value)
    return _is_users_class(cls)


@functools.lru_cache(maxsize=1024)
def _is_users_class(cls: type) -> bool:
    members = (member for base in cls.__mro__ for member in vars(base).values())
    return any(frames.is_users_function(getattr(member, "fget", member)) for member in members)


def _converted(function: FunctionType) -> FunctionType | None:
    original = function.__code__
    if id(original) not in _rewritten:
        found = source.find(function)
        _rewritten[id(original)] = rewriting.rewrite(found, original) if found else None
        weakref.finalize(original, _rewritten.pop, id(original))
    code = _rewritten[id(original)]
    if code is None:
        return None
    cells = {variable.name: variable.owner for variable in variables(function)}
    cells[syntax.HOOKS] = CellType(importlib.import_module(f"{__package__}.hooks"))
    closure = tuple(cells[name] for name in code.co_freevars)
    twin = FunctionType(code, function.__globals__, None, function.__defaults__, closure)
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if frames.is_users_function(function):
        converted = _converted(function)
        with watching([] if converted else [function, *args, *kwargs.values()]):
            return (converted or function)(*args, **kwargs)
    if isinstance(function, functools.partial):
        return call(function.func, *function.args, *args, **(function.keywords | kwargs))
    if isinstance(function, MethodType) and frames.is_users_function(function.__func__):
        return call(function.__func__, function.__self__, *args, **kwargs)
    if _is_our_method(function):
        return function(*args, **kwargs)
    if isinstance(function, BuiltinFunctionType) and function in _OPERATORS:
        given = (operands.capture(x) if isinstance(x, np.ndarray) else x for x in args)
        return _call_foreign(function, tuple(given), kwargs)
    if isinstance(function, np.ufunc):
        ufuncs.register_special(function)
    if isinstance(function, np.ufunc) or dispatch.handler_of(function):
        return dispatch.invoke(function, *args, **kwargs)
    if is_users_instance(function) and callable(function):
        return call(function.__call__, *args, **kwargs)
    is_plain_class = type(function).__call__ is type.__call__ and isinstance(function, type)
    if is_plain_class and function.__new__ is object.__new__ and _is_users_class(function):
        instance = object.__new__(function)
        session.current().note_birth(instance)
        call(instance.__init__, *args, **kwargs)
        return instance
    return _call_foreign(function, args, kwargs)


def _is_our_method(function: Any) -> bool:
    """Also one that a class of the user's inherits, as from `nn.Module`."""
    method = function.__func__ if isinstance(function, MethodType) else type(function).__call__
    is_library = isinstance(method, FunctionType) and not frames.is_users_function(method)
    return is_library and method.__module__.startswith("tensorc.")


def _call_foreign(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    trace = session.current()
    name = getattr(function, "__name__", "")
    owner = None if isinstance(function, type) else getattr(function, "__self__", None)
    is_method = owner is not None and not isinstance(owner, ModuleType)
    holder = type(owner) if is_method else getattr(function, "__objclass__", function)
    module = getattr(holder, "__module__", None) or type(function).__module__
    package = module.partition(".")[0].lstrip("_")
    if isinstance(owner, Tracer) or package == "tensorc":
        return function(*args, **kwargs)
    if module.startswith("numpy.random") or package == "random":
        _check_seeded(function, owner if is_method else None, [*args, *kwargs.values()])
    is_tame = package in (*_TAME_MODULES, "numpy", "ml_dtypes") or isinstance(function, type)
    if is_method and not isinstance(owner, (*_IMMUTABLE, np.ufunc)):
        if isinstance(owner, list | dict | set) or name in _MUTATORS:
            _may_change(owner, name)
        elif not trace.is_local(owner):
            trace.side_effect(f"calling {type(owner).__name__}.{name}")
    elif not (is_tame or is_method) or name in _WITH_EFFECTS:
        trace.side_effect(f"calling {dispatch.name_of(function)}")
    if package in ("numpy", "ml_dtypes"):
        return dispatch.invoke(function, *args, **kwargs)
    if name in ("setattr", "delattr", "__setattr__") and args:
        if isinstance(args[0], Tracer):
            raise frames.refusal("an attribute of a traced value cannot be set; use reshape")
        trace.before_mutation(args[0])
    for argument in args:
        if isinstance(argument, list | dict | set) and not is_method:
            _may_change(argument, name)
    if name in ("map", "filter", "reduce", "starmap") and args:
        args = (functools.partial(call, args[0]), *args[1:]) if args[0] else args
    if frames.is_users_function(kwargs.get("key")):
        kwargs["key"] = functools.partial(call, kwargs["key"])
    if name == "print":
        return _print(*args, **kwargs)
    wrapped = getattr(function, "__wrapped__", None)
    with watching([wrapped] if frames.is_users_function(wrapped) else []):
        if is_tame or any(map(operands.is_traced, containers.leaves((args, kwargs)))):
            return function(*args, **kwargs)
        with frames.here():
            return dispatch.fold(function, args, kwargs)


def _may_change(container: Any, name: str) -> None:
    trace = session.current()
    if name.strip("_") in _MUTATORS:
        trace.before_mutation(container)
    else:
        trace.touch(Contents(container))


def _print(*args: Any, **kwargs: Any) -> None:
    print(*(repr(arg) if operands.is_traced(arg) else arg for arg in args), **kwargs)


def _check_seeded(function: Any, owner: Any, arguments: list[Any]) -> None:
    """Numbers drawn while tracing are compiled in, which is right only if every call draws them."""
    trace = session.current()
    if owner is not None and trace.birthplace(owner) is not None:
        return
    is_maker = isinstance(function, type) or function is np.random.default_rng
    if not is_maker or not any(argument is not None for argument in arguments):
        raise frames.refusal(
            "random numbers would be drawn once, while tracing; pass them in as an input, or "
            "draw them from np.random.default_rng(seed) made inside the function"
        )
