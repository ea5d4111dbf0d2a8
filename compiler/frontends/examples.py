"""Example inputs: which of their leaves become arguments, with what dtypes and dynamic sizes."""

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tensorc.dialects import types
from tensorc.dialects.diagnostics import CompileError
from tensorc.dialects.model import Argument
from tensorc.runtime import trees
from tensorc.runtime.arrays import as_array, is_array
from tensorc.runtime.errors import InputError
from tensorc.runtime.signature import Parameter

DynamicAxes = Mapping[int | str, Mapping[int, str]]

_PYTHON_SCALARS = {bool: types.BOOL, int: types.I64, float: types.F64}


@dataclass(frozen=True)
class Request:
    """What the user passed to `trace` beside the source."""

    args: Sequence[Any] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    dynamic: DynamicAxes = field(default_factory=dict)
    static: Collection[str] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.dynamic, Mapping):
            raise CompileError(f"dynamic reads like {{0: {{0: 'batch'}}}}, got {self.dynamic!r}")
        if not isinstance(self.static, Collection):
            raise CompileError(f"static is a list of parameter names, got {self.static!r}")

    @property
    def static_names(self) -> list[str]:
        return [self.static] if isinstance(self.static, str) else list(self.static)


@dataclass(frozen=True)
class Leaf:
    argument: Argument
    example: Any
    """As the user gave it."""
    is_python_scalar: bool


class Examples:
    """A request, bound to the parameters of the function that it is for."""

    def __init__(self, function: Callable[..., Any], request: Request) -> None:
        self.leaves: list[Leaf] = []
        self.parameters: list[Parameter] = []
        self._request = request
        self._values = _name_inputs(function, request)
        self._sizes: dict[str, int] = {}
        self._axes = {self._input_name(key): axes for key, axes in request.dynamic.items()}
        static = request.static_names
        known = self._values.keys() | inspect.signature(function).parameters.keys()
        for name in set(static) - known:
            raise CompileError(f"static names {name!r}; the inputs are {list(self._values)}")
        for position, (name, value) in enumerate(self._values.items()):
            try:
                tree = _static(value) if name in static else self._describe(name, value)
            except InputError as problem:
                raise CompileError(str(problem)) from None
            self.parameters.append(Parameter(name, tree, position < len(request.args)))

    @property
    def arguments(self) -> list[Argument]:
        return [leaf.argument for leaf in self.leaves]

    def substitute(self, values: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
        """The example call's (args, kwargs), with `values` in place of the leaves."""
        filled = [_fill(p.tree, self._values[p.name], values) for p in self.parameters]
        count = len(self._request.args)
        return filled[:count], dict(zip(self._request.kwargs, filled[count:], strict=True))

    def _input_name(self, key: int | str) -> str:
        names = list(self._values)
        if isinstance(key, int) and 0 <= key < len(names):
            return names[key]
        if key not in names:
            raise CompileError(f"dynamic names the input {key!r}; the inputs are {names}")
        return str(key)

    def _describe(self, name: str, value: object) -> trees.Tree:
        def leaf(value: Any, path: str) -> trees.Tree:
            is_scalar = type(value) in _PYTHON_SCALARS
            if not is_scalar and not is_array(value):
                return _static(value)
            if is_scalar:
                argument = Argument(path, _PYTHON_SCALARS[type(value)], ())
            else:
                array = as_array(value, path)
                shape = self._shape(path, array.shape, self._axes.get(name, {}))
                argument = Argument(path, np.dtype(array.dtype.type), shape)
            self.leaves.append(Leaf(argument, value, is_scalar))
            return {"kind": "python" if is_scalar else "array", "slot": len(self.leaves) - 1}

        return trees.describe(value, leaf, name)

    def _shape(
        self, path: str, example: tuple[int, ...], axes: Mapping[int, str]
    ) -> tuple[int | str, ...]:
        shape: list[int | str] = list(example)
        if not isinstance(axes, Mapping):
            raise CompileError(f"dynamic needs a dict from axis to name for {path}, got {axes!r}")
        for axis, symbol in axes.items():
            if not isinstance(axis, int) or not -len(shape) <= axis < len(shape):
                raise CompileError(f"dynamic names axis {axis!r} of {path}, of rank {len(shape)}")
            if not isinstance(symbol, str) or not symbol or not symbol.isprintable():
                raise CompileError(f"a dynamic size needs a name, got {symbol!r} for {path}")
            if self._sizes.setdefault(symbol, example[axis]) != example[axis]:
                sizes = f"{self._sizes[symbol]} and {example[axis]}"
                raise CompileError(f"the examples give {symbol!r} two sizes, {sizes}")
            shape[axis] = symbol
        return tuple(shape)


def _static(value: object) -> trees.Tree:
    return {"kind": "static", "fingerprint": trees.fingerprint(value)}


def _name_inputs(function: Callable[..., Any], request: Request) -> dict[str, Any]:
    try:
        signature = inspect.signature(function)
    except ValueError as problem:
        raise CompileError(f"{problem}; call it from a function of your own") from None
    try:
        signature.bind(*request.args, **request.kwargs)
    except TypeError as problem:
        raise CompileError(f"the example inputs do not fit {signature}: {problem}") from None

    def names() -> Iterator[str]:
        for parameter in signature.parameters.values():
            if parameter.kind is parameter.VAR_POSITIONAL:
                yield from (f"{parameter.name}{n}" for n in range(len(request.args)))
            yield parameter.name

    named = {**dict(zip(names(), request.args, strict=False)), **request.kwargs}
    if len(named) < len(request.args) + len(request.kwargs):
        raise CompileError(f"two inputs of {signature} get one name; rename a parameter")
    return named


def _fill(tree: trees.Tree, example: Any, values: Sequence[Any]) -> Any:
    if "slot" in tree:
        return values[tree["slot"]]
    if tree["kind"] == "static":
        return example
    if tree["kind"] == "dict":
        pairs = zip(tree["keys"], tree["items"], strict=True)
        return {key: _fill(item, example[key], values) for key, item in pairs}
    items = [_fill(item, part, values) for item, part in zip(tree["items"], example, strict=True)]
    return type(example)(*items) if "fields" in tree else type(example)(items)
