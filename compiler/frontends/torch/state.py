"""The tensors of a module that `forward` changes, which become the program's persistent state.

Export reports a write in place as an extra output. It forgets an assignment, such as
`self.total = self.total + x`, so the module's attributes are compared before and after the trace.
"""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node
from torch.fx.experimental import proxy_tensor
from torch.fx.experimental.symbolic_shapes import optimization_hint

from tensorc.dialects.diagnostics import CompileError, InvalidOp
from tensorc.frontends.torch import tensors
from tensorc.frontends.torch.sources import Variant

_WRITES = (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION)


@contextlib.contextmanager
def restoring(module: torch.nn.Module) -> Iterator[None]:
    """Undo assignments to attributes, where export would leave its fake tensors behind."""
    tables: list[dict[str, Any]] = []
    for part in module.modules():
        tables += [vars(part), part._parameters, part._buffers]
    copies = list(map(dict, tables))
    try:
        yield
    finally:
        for table, content in zip(tables, copies, strict=True):
            table.clear()
            table.update(content)


class TracingData(torch.overrides.TorchFunctionMode):
    """Export loses track of `x.data`, through which running averages are often updated."""

    def __init__(self) -> None:
        super().__init__()
        self._aliases: list[tuple[torch.Tensor, torch.Tensor]] = []

    def __torch_function__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(op, "__self__", None) is not torch._C.TensorBase.data:
            return op(*args, **kwargs or {})
        if op.__name__ == "__get__":
            self._aliases.append((args[0], args[0].detach()))
            return self._aliases[-1][1]
        # `x.data += y` ends by assigning the alias that it has just written to.
        if not any(tensor is args[0] and alias is args[1] for tensor, alias in self._aliases):
            raise InvalidOp("forward assigns to a tensor's .data; use copy_ instead")
        return None


def attributes(module: torch.nn.Module) -> dict[str, Any]:
    """The tensors and numbers in `module`, under the names that export gives them."""
    return {
        f"{path}.{name}": value
        for path, part in module.named_modules(prefix=tensors.WRAPPED, remove_duplicate=False)
        for name, value in {**vars(part), **part._parameters, **part._buffers}.items()
        if isinstance(value, torch.Tensor | int | float)
    }


def assigned(before: dict[str, Any], after: dict[str, Any]) -> dict[str, torch.Tensor | None]:
    """The attributes that changed, each with its new tensor if both old and new are tensors."""
    changes: dict[str, torch.Tensor | None] = {}
    for name, old in before.items():
        new = after.get(name)
        if not isinstance(old, torch.Tensor):
            if new is not old and (type(new) is not type(old) or new != old):
                changes[name] = None
        elif new is not old:
            changes[name] = new if isinstance(new, torch.Tensor) else None
            # Export gives tied tensors one input, so the graph does not say which was read.
            for other, tied in before.items():
                if tied is old and after.get(other) is not new:
                    raise CompileError(
                        f"forward assigns to {tensors.own_name(name)}, which is also "
                        f"{tensors.own_name(other)}; make one of them a clone"
                    )
    return changes


def remembered(
    before: dict[str, Any], after: dict[str, Any], inputs: Sequence[torch.Tensor]
) -> dict[str, torch.Tensor]:
    """Stand-ins for attributes that had no tensor, and now hold one computed from the inputs.

    Call while exporting.
    """
    new = {n: x for n, x in after.items() if n not in before and isinstance(x, torch.Tensor)}
    mode = proxy_tensor.get_proxy_mode()
    if not new or mode is None:
        return {}

    def node_of(tensor: torch.Tensor) -> Any:
        return proxy_tensor.get_proxy_slot(tensor, mode.tracer, None, lambda x: x.proxy.node)

    reached = set(map(node_of, inputs))
    for node in mode.tracer.graph.nodes:
        is_size = isinstance(node.meta.get("val"), torch.SymInt)
        if not is_size and not reached.isdisjoint(node.all_input_nodes):
            reached.add(node)
    with torch.utils._python_dispatch._disable_current_modes(), torch._C.DisableTorchFunction():
        return {
            name: torch.empty([optimization_hint(size) for size in x.shape], dtype=x.dtype)
            for name, x in new.items()
            if node_of(x) in reached
        }


def plant(module: torch.nn.Module, planted: dict[str, torch.Tensor]) -> None:
    for target, tensor in planted.items():
        owner, _, name = tensors.own_name(target).rpartition(".")
        setattr(module.get_submodule(owner), name, tensor)


@dataclass(frozen=True)
class Stored:
    """A graph's input that the module holds."""

    target: str
    node: Node
    kind: InputKind
    tensor: torch.Tensor

    @property
    def name(self) -> str:
        return tensors.own_name(self.target)

    @property
    def memory(self) -> object:
        return tensors.memory(self.tensor)


def stored_inputs(program: ExportedProgram) -> Iterator[Stored]:
    nodes = program.graph.find_nodes(op="placeholder")
    for node, spec in zip(nodes, program.graph_signature.input_specs, strict=True):
        tensor = program.state_dict.get(str(spec.target), program.constants.get(str(spec.target)))
        if spec.kind == InputKind.USER_INPUT:
            continue
        if isinstance(tensor, torch.Tensor):
            yield Stored(str(spec.target), node, spec.kind, tensor)
        elif node.users:
            raise InvalidOp(f"the graph takes a {spec.kind.name.lower()}, which is not supported")


@dataclass(frozen=True)
class _Change:
    stored: Stored
    position: int
    """Of the graph's output that holds the new content."""
    example: torch.Tensor
    is_assignment: bool


class State:
    """What any of a module's graphs changes. Tensors are told apart by `tensors.memory`."""

    def __init__(self, variants: Sequence[Variant]) -> None:
        inputs = [found for variant in variants for found in stored_inputs(variant.program)]
        self._read = {found.target: found for found in inputs if found.node.users}
        changes = [change for variant in variants for change in self._changes(variant)]
        self.stored = {change.stored.memory: change.stored for change in changes}
        for change in changes:
            _check_type(change)
        for variant in variants:
            self._check_python_values(variant)
            if not all(change.is_assignment for change in changes):
                self._check_aliases(variant)

    def outputs(self, variant: Variant) -> dict[object, int]:
        """For each tensor that the graph changes, the output that holds its new content."""
        return {change.stored.memory: change.position for change in self._changes(variant)}

    def _changes(self, variant: Variant) -> Iterator[_Change]:
        specs = variant.program.graph_signature.output_specs
        results: Any = variant.program.graph.output_node().args[0]
        stored = {found.target: found for found in stored_inputs(variant.program)}
        for n, spec in enumerate(specs):
            if spec.kind in _WRITES:
                yield _Change(stored[str(spec.target)], n, results[n].meta["val"], False)
        # An assignment matters only if a later call reads it. It outlasts any write in place.
        returned = [n for n, spec in enumerate(specs) if spec.kind == OutputKind.USER_OUTPUT]
        for target, output in variant.assigned.items():
            if output is not None and target in self._read:
                n = returned[output]
                yield _Change(self._read[target], n, results[n].meta["val"], True)

    def _check_python_values(self, variant: Variant) -> None:
        """A position that is counted in Python would stay at its first value."""
        for target, output in variant.assigned.items():
            if output is None and (self.stored or target in self._read):
                raise InvalidOp(
                    f"forward changes {tensors.own_name(target)} to a Python value, which a "
                    "program would not do on each call; keep it in a buffer"
                )

    def _check_aliases(self, variant: Variant) -> None:
        """After `self.a = self.b`, a write to one would have to reach the other."""
        changes = list(self._changes(variant))
        inputs = [found for found in stored_inputs(variant.program) if found.target in self._read]
        final = {found.memory: (found.name, found.node.meta["val"]) for found in inputs}
        final |= {change.stored.memory: (change.stored.name, change.example) for change in changes}
        for change in changes:
            for memory, (name, example) in final.items():
                is_shared = example.untyped_storage() is change.example.untyped_storage()
                if change.is_assignment and is_shared and memory != change.stored.memory:
                    raise InvalidOp(
                        f"forward makes {change.stored.name} share memory with {name}, and writes "
                        "to its state in place; assign a clone"
                    )


def _check_type(change: _Change) -> None:
    old, new = change.stored.tensor, change.example
    is_static = all(isinstance(size, int) for size in new.shape)
    if not is_static or (new.shape, new.dtype) != (old.shape, old.dtype):
        raise InvalidOp(
            f"forward changes {change.stored.name} from {old.dtype}{list(old.shape)} to "
            f"{new.dtype}{list(new.shape)}, but state keeps its type; write into a buffer of the "
            "full size, or pass the tensor as an input"
        )
