"""A module or an exported program, run by PyTorch eager."""

import contextlib
import functools
import itertools
import os
import traceback
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mlir import ir
from torch._ops import OpOverload
from torch.export import ExportedProgram
from torch.fx import Node
from torch.fx.node import map_arg
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from tensorc.checking.comparing import Tolerance, worst
from tensorc.checking.findings import Finding, Record
from tensorc.checking.oracles import Oracle
from tensorc.checking.outcomes import Call, leaves, mapped
from tensorc.checking.tapping import Tap, Taps
from tensorc.dialects import dims, types
from tensorc.dialects import model as models
from tensorc.dialects.types import Array
from tensorc.frontends.examples import Request
from tensorc.frontends.observing import Observer
from tensorc.frontends.torch import (
    calls,
    custom,
    objects,
    results,
    scalars,
    sources,
    state,
    tensors,
)
from tensorc.runtime import trees

_LIBRARIES = tuple(os.path.dirname(file) + os.sep for file in (torch.__file__, __file__))


class TorchOracle(Oracle):
    name = "PyTorch"

    def __init__(self, call: Call, source: torch.nn.Module | ExportedProgram | Path) -> None:
        super().__init__(_with_dicts_for_objects(call))
        self._examples = [list(call.request.args), dict(call.request.kwargs)]
        found = sources.load(source) if isinstance(source, Path) else source
        self._exported = found if isinstance(found, ExportedProgram) else None
        self._module = found.module() if isinstance(found, ExportedProgram) else found

    def run(self, args: list[Any], kwargs: dict[str, Any]) -> tuple[Any, Mapping[str, Any]]:
        plain = mapped(_to_torch, self._completed((args, kwargs)))
        args, kwargs = objects.like(self._examples, plain)
        outputs: list[Any] = []

        def collect(output: Any) -> trees.Tree:
            outputs.append(_to_numpy(output))
            return results.leaf_tree(output, len(outputs) - 1)

        with _preserving(self._module), torch.no_grad():
            tree = results.describe(self._module(*args, **kwargs), collect)
            held = state.attributes(self._module).items()
            left = {tensors.own_name(name): x for name, x in held if _is_dense(x)}
            return trees.unflatten(tree, outputs), mapped(_to_numpy, left)

    def _completed(self, call: Any) -> Any:
        """An exported program wants the constants that it was exported with repeated."""
        given, nesting = pytree.tree_flatten(call)
        if self._exported is None or not any(leaf is trees.OMITTED for leaf in given):
            return call
        pairs = zip(given, sources.user_inputs(self._exported), strict=True)
        filled = [node.meta.get("val") if x is trees.OMITTED else x for x, node in pairs]
        return pytree.tree_unflatten(filled, nesting)

    def observer(self, taps: Taps) -> Observer:
        return functools.partial(_observe, taps)

    def find_fault(self, tolerance: Tolerance) -> Finding | None:
        """The graph no longer holds an op that the user has decomposed."""
        mode = _Decompositions(tolerance)
        with mode:
            self.call.outcome(self.run)
        return mode.finding


def _with_dicts_for_objects(call: Call) -> Call:
    parameters = models.signature_of(call.function).parameters
    static = {parameter.name for parameter in parameters if parameter.tree["kind"] == "static"}

    def plain(name: str, value: Any) -> Any:
        return value if name in static else objects.as_dicts(value)

    names = itertools.chain((parameter.name for parameter in parameters), itertools.repeat(""))
    args = list(map(plain, names, call.request.args))
    kwargs = {name: plain(name, value) for name, value in call.request.kwargs.items()}
    return Call(call.model, Request(args, kwargs))


class _Decompositions(TorchDispatchMode):
    def __init__(self, tolerance: Tolerance) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._tolerance = tolerance
        self.finding: Finding | None = None

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self.finding is None and op in custom.DECOMPOSITIONS:
            found, expected = (_effects(x, args, kwargs) for x in (custom.DECOMPOSITIONS[op], op))
            record = Record()
            record.add(worst(map(self._tolerance.compare, found, expected)))
            if record.difference.matters:
                summary = f"the decomposition that is registered for {op} differs from the op"
                self.finding = Finding(_users_line(), summary, record.notes())
        return op(*args, **kwargs)


def _effects(function: Callable[..., Any], args: Any, kwargs: Any) -> list[Array]:
    args, kwargs = pytree.tree_map_only(torch.Tensor, torch.clone, (args, kwargs))
    seen = leaves((function(*args, **kwargs), args, kwargs))
    return [_to_numpy(x) for x in seen if _is_dense(x)]


def _users_line() -> ir.Location:
    for frame in reversed(traceback.extract_stack()):
        if not frame.filename.startswith(_LIBRARIES):
            return ir.Location.file(frame.filename, frame.lineno or 1, (frame.colno or 0) + 1)
    return ir.Location.unknown()


@contextlib.contextmanager
def _preserving(module: torch.nn.Module) -> Iterator[None]:
    """Undo what a call does to the module's attributes, and to the tensors and lists in them."""
    held = [value for part in module.modules() for value in vars(part).values()]
    containers = [(x, x.copy()) for x in held if type(x) in (list, dict)]
    stored = {id(x): x for x in pytree.tree_leaves(held) if _is_dense(x)}
    contents = [(x, x.detach().clone()) for x in stored.values()]
    try:
        with state.restoring(module), torch.random.fork_rng([]):
            yield
    finally:
        for container, items in containers:
            container.clear()
            container.extend(items) if isinstance(container, list) else container.update(items)
        for tensor, content in contents:
            if _to_numpy(tensor).tobytes() != _to_numpy(content).tobytes():
                tensor.data.copy_(content)


def _is_dense(value: object) -> bool:
    if not isinstance(value, torch.Tensor) or type(value.detach()) is not torch.Tensor:
        return False
    is_supported = str(value.dtype).removeprefix("torch.") in types.NAMES
    return is_supported and value.layout == torch.strided and value.device.type == "cpu"


def _to_numpy(value: Any) -> Array:
    return np.array(
        tensors.to_array(value, "a tensor") if isinstance(value, torch.Tensor) else value
    )


def _to_torch(value: Any) -> Any:
    """A tensor over the array's own memory, so that writes show."""
    if not isinstance(value, np.ndarray | np.generic):
        return value
    array = np.asarray(value, value.dtype.type)
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(tensors.torch_dtype(array.dtype))


def _observe(
    taps: Taps, convert: Callable[..., Any], call: calls.Call, values: dict[Node, Any]
) -> Any:
    result, node = convert(call, values), call.node
    # The elements of `torch.empty` may be anything.
    if not isinstance(node.target, OpOverload) or "empty" in str(node.target):
        return result
    operands = node.all_input_nodes
    if not all(map(_is_comparable, [*(values[x] for x in operands), *leaves(result)])):
        return result
    inputs = [scalars.to_tensor(call.b, values[x]) for x in operands]
    kept = [n for n, x in enumerate(leaves(result)) if isinstance(x, ir.Value)]

    def compute(arrays: list[Array]) -> list[Array]:
        real = {
            x: _to_torch(array) if isinstance(x.meta["val"], torch.Tensor) else array.item()
            for x, array in zip(operands, arrays, strict=True)
        }
        op: Any = node.target
        found = leaves(op(*map_arg(node.args, real.get), **map_arg(node.kwargs, real.get)))
        return [_to_numpy(found[n]) for n in kept]

    if kept:
        taps.add(Tap(str(node.target), inputs, [leaves(result)[n] for n in kept], compute))
    return result


def _is_comparable(value: object) -> bool:
    return isinstance(value, ir.Value | dims.Expr | int | float)
