"""Several sources as the entry points of one model, sharing their weights and state.

What is shared is found by memory: two entry points that hold one buffer have one state, even where
one of them only reads it. A file's tensors have no memory in common, so its state goes by name.
"""

from collections.abc import Collection, Hashable, Mapping
from typing import Any

import numpy as np
from mlir import ir

from tensorc.dialects import model as models
from tensorc.dialects import persistence, traversal, types
from tensorc.dialects.diagnostics import CompileError
from tensorc.dialects.model import Model, State
from tensorc.dialects.types import Array
from tensorc.frontends.examples import DynamicAxes, Request

_SAMPLED = 64
"""Elements by which weights are sorted, before those that look alike are compared whole."""


class Entry:
    """One entry point of a program: a source and its example inputs, as `compile` takes them."""

    def __init__(
        self,
        source: Any,
        /,
        *example_inputs: Any,
        kwargs: Mapping[str, Any] | None = None,
        dynamic: DynamicAxes | None = None,
        static: Collection[str] = (),
    ) -> None:
        self._source = source
        self._request = Request(example_inputs, kwargs or {}, dynamic or {}, static)


def checked(entries: Mapping[Any, Any], request: Request) -> dict[str, tuple[Any, Request]]:
    if request.args or request.kwargs or request.dynamic or request.static:
        raise CompileError("give example inputs, `kwargs`, `dynamic` and `static` to each Entry")
    if not entries:
        raise CompileError("a program needs at least one entry point")
    for name, entry in entries.items():
        is_name = isinstance(name, str) and name.isascii() and name.isidentifier()
        if not is_name or name == models.RECIPES or name.startswith("tc_"):
            raise CompileError(
                f"{name!r} cannot name an entry point; use an ASCII identifier that is not "
                f"{models.RECIPES!r} and does not start with 'tc_'"
            )
        if not isinstance(entry, Entry) or isinstance(entry._source, Mapping):
            raise CompileError(f"the entry point {name!r} must be an Entry of one source")
    return {name: (entry._source, entry._request) for name, entry in entries.items()}


def merge(parts: Mapping[str, Model], files: Collection[str]) -> Model:
    """The parts are used up. `files` names those that were read from a file."""
    merger = _Merger(parts, files)
    for name, part in parts.items():
        merger.collect_state(name, part)
    for name, part in parts.items():
        merger.add(name, part)
    return merger.model


class _Merger:
    def __init__(self, entries: Collection[str], files: Collection[str]) -> None:
        self.model = Model()
        self._symbols = set(entries)
        self._files = files
        self._states: dict[Hashable, State] = {}
        self._weights: dict[Hashable, list[str]] = {}

    def _identity(self, entry: str, name: str, array: Array) -> Hashable:
        return name if entry in self._files else _memory(array)

    def collect_state(self, entry: str, part: Model) -> None:
        for state in _states_of(entry, part):
            identity = self._identity(entry, state.name, state.initial)
            if identity not in self._states:
                self._refuse_overlap(entry, state.initial)
                name = _unused(state.name, f"{entry}.", {x.name for x in self._states.values()})
                self._states[identity] = State(name, state.initial)
            elif not _is_equal(self._states[identity].initial, state.initial):
                raise CompileError(f"state {state.name!r} differs between the entry points")

    def _refuse_overlap(self, entry: str, array: Array) -> None:
        for state in self._states.values():
            if np.shares_memory(state.initial, array):
                raise CompileError(
                    f"the entry point {entry!r} reads the memory of the state {state.name!r} "
                    "through another array, and would miss its updates; use one buffer for both"
                )

    def add(self, entry: str, part: Model) -> None:
        self._share_tensors(entry, part)
        self._add_code(entry, part)
        for remark in models.remarks(part.module):
            models.add_remark(self.model.module, remark)

    def _share_tensors(self, entry: str, part: Model) -> None:
        [function] = models.entry_points(part.module)
        for constant in part.constants:
            self._refuse_overlap(entry, constant)
        own = {
            x.name: self._states[self._identity(entry, x.name, x.initial)]
            for x in _states_of(entry, part)
        }
        persistence.rename_state(function, {key: self.model.declare(x) for key, x in own.items()})
        read: dict[str, State] = {}
        names: dict[str, str] = {}
        for name, op in persistence.weight_ops(function):
            array = _weight(entry, part, name)
            if state := self._states.get(self._identity(entry, name, array)):
                if not _is_equal(state.initial, array):
                    raise CompileError(f"{name!r} is a weight of {entry!r} and unlike that state")
                # Not its name, which another of the weights may be about to get.
                names[name] = f"state:{state.name}"
                read[names[name]] = state
            elif name not in names:
                self._refuse_overlap(entry, array)
                names[name] = self._store(entry, name, array)
            op.attributes["name"] = ir.StringAttr.get(names[name])
        if read:
            persistence.read_as_state(self.model, function, read)

    def _add_code(self, entry: str, part: Model) -> None:
        """The entry point, with the user's kernels and the libraries that it calls."""
        symbols: dict[str, str] = {}
        for function in traversal.functions(part.module):
            name = traversal.symbol_name(function)
            is_kernel = traversal.is_private(function)
            symbols[name] = _unused(name, f"{entry}_", self._symbols) if is_kernel else entry
            self._symbols.add(symbols[name])
            function.attributes["sym_name"] = ir.StringAttr.get(symbols[name])
        for op in traversal.walk(part.module.operation):
            if op.name == "func.call":
                callee = symbols[op.attributes["callee"].value]
                op.attributes["callee"] = ir.FlatSymbolRefAttr.get(callee)
            elif op.name == "tc.extern" and op.attributes["library"].value in part.weights:
                # A foreign kernel's code is named after its content.
                name = op.attributes["library"].value
                self.model.weights[name] = part.weights[name]
        for function in traversal.functions(part.module):
            function.clone(ip=ir.InsertionPoint(self.model.module.body))

    def _store(self, entry: str, name: str, array: Array) -> str:
        weights = self.model.weights
        sample = array.flat[np.linspace(0, array.size - 1, min(array.size, _SAMPLED), dtype=int)]
        alike = self._weights.setdefault((array.shape, array.dtype, sample.tobytes()), [])
        for other in alike:
            if _is_equal(weights[other], array):
                return other
        alike.append(_unused(name, f"{entry}.", weights))
        weights[alike[-1]] = array
        return alike[-1]


def _states_of(entry: str, part: Model) -> list[State]:
    function, *others = models.entry_points(part.module)
    if others:
        raise CompileError(f"the source of {entry!r} has several entry points itself")
    found = []
    for argument in traversal.body(function).arguments:
        name, initial = models.argument_state(argument), models.argument_initial(argument)
        if name is None:
            continue
        shape = types.static_shape(argument.type)
        if shape is None:
            raise CompileError(f"state {name!r} must be a static tensor")
        zeros = np.broadcast_to(np.zeros((), types.dtype_of(argument.type)), shape)
        start = zeros if initial is None else _weight(entry, part, initial)
        if (start.shape, start.dtype) != (zeros.shape, zeros.dtype):
            raise CompileError(f"the weight {initial!r} does not have the type of state {name!r}")
        found.append(part.state.get(name) or State(name, start))
    if unread := set(models.result_states(function)) - {None, *(x.name for x in found)}:
        raise CompileError(f"{entry!r} must also take the state {unread.pop()!r} as an argument")
    return found


def _weight(entry: str, part: Model, name: str) -> Array:
    if name not in part.weights:
        raise CompileError(f"weight {name!r} of the entry point {entry!r} has no data")
    return part.weights[name]


def _memory(array: Array) -> Hashable:
    return array.ctypes.data, array.dtype, array.shape, array.strides


def _is_equal(left: Array, right: Array) -> bool:
    if _memory(left) == _memory(right):
        return True
    bits = f"u{left.itemsize}"
    return left.dtype == right.dtype and np.array_equal(left.view(bits), right.view(bits))


def _unused(name: str, prefix: str, taken: Collection[str]) -> str:
    while name in taken:
        name = prefix + name
    return name
