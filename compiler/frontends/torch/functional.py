"""A graph from `torch.compile` as a model, with a plan for calling it on PyTorch's tensors."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch
from mlir import ir
from torch.fx import GraphModule, Node

from tensorc.dialects import types
from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.context import mlir_context
from tensorc.dialects.diagnostics import InvalidOp, blaming
from tensorc.dialects.dims import Dim
from tensorc.dialects.model import Argument, Model
from tensorc.frontends.torch import (
    assumptions,
    graphs,
    layouts,
    limits,
    rewriting,
    scalars,
    tensors,
)
from tensorc.frontends.torch.dynamo import Run
from tensorc.frontends.torch.layouts import (
    Block,
    Layout,
    Output,
    Plan,
    Slot,
    inverse,
    is_tensor,
    memory_order,
)
from tensorc.frontends.torch.symbols import expression, is_dynamic
from tensorc.runtime.arrays import as_array
from tensorc.runtime.program import Program
from tensorc.runtime.signature import Parameter, Signature

_LOCATION = "torch.compile"


class FunctionalGraph:
    """`module` is changed, to return the tensors that own its results' memory."""

    def __init__(self, module: GraphModule) -> None:
        self.module = module
        self.inputs = module.graph.find_nodes(op="placeholder")
        self.outputs: list[Any] = list(module.graph.output_node().args[0])  # type: ignore[arg-type]
        self.owners = layouts.owners([x for x in self.outputs if is_tensor(x)])
        returned = [self.owners.get(x, x) for x in self.outputs if isinstance(x, Node)]
        self.computed = [node for node in dict.fromkeys(returned) if node.op != "placeholder"]
        module.graph.output_node().args = (self.computed,)
        with mlir_context(), ir.Location.name(_LOCATION):
            limits.refuse_modes(rewriting.calls_in(module))
            limits.refuse_unsupported(rewriting.calls_in(module))

    def can_freeze(self, position: int) -> bool:
        node = self.inputs[position]
        if not node.users or not is_tensor(node):
            return False
        example = node.meta["val"]
        is_static = all(isinstance(size, int) for size in (*example.shape, *example.stride()))
        return is_static and example.numel() > 0

    def convert(self, frozen: Mapping[int, torch.Tensor]) -> tuple[Model, Callable[[Program], Run]]:
        """The model with these inputs as weights, and what wraps its program for PyTorch."""
        with ir.Location.name(_LOCATION) as location, blaming(location):
            conversion = _Conversion(self, frozen)
        return conversion.model, functools.partial(layouts.caller, conversion.plan)


class _Conversion:
    def __init__(self, graph: FunctionalGraph, frozen: Mapping[int, torch.Tensor]) -> None:
        self._graph, self._frozen = graph, frozen
        self._arguments: dict[int, Argument] = {}
        self._results: list[Value] = []
        self._sizes: dict[Dim, Slot] = {}
        self.model, self.plan = Model(), Plan([], {}, [])
        examples = dict(enumerate(node.meta.get("val") for node in graph.inputs))
        for n, example in examples.items():
            if isinstance(example, torch.Tensor) and n not in frozen and graph.inputs[n].users:
                order = memory_order(example)
                shape = tuple(_size(example.shape[axis]) for axis in order)
                dtype = tensors.dtype_of(example.dtype)
                self._arguments[n] = Argument(graph.inputs[n].name, dtype, shape)
                self.plan.passed.append((n, None if order == sorted(order) else order))
        known = {size for argument in self._arguments.values() for size in argument.shape}
        for n, example in examples.items():
            size = _size(example) if isinstance(example, torch.SymInt) else 0
            if isinstance(size, str) and size not in known:
                self._arguments[n] = Argument(size, types.I64, ())
                self.plan.passed.append((n, None))
                known.add(size)
        self.model.define(list(self._arguments.values()), self._body)

    def _body(self, b: Builder, arguments: list[Value]) -> tuple[list[Value], Signature]:
        graph = self._graph
        values: dict[int, Value] = {}
        sizes: list[tuple[Any, Dim]] = []
        for (n, order), value in zip(self.plan.passed, arguments, strict=True):
            example = graph.inputs[n].meta["val"]
            if isinstance(example, torch.Tensor):
                values[n] = b.transpose(value, inverse(order)) if order else value
                sizes += zip(example.shape, b.shape(values[n]), strict=True)
            else:
                sizes.append((example, b.dim(value)))
        self._b, self._symbols = b, assumptions.bind_sizes(sizes)
        inputs = [self._input(n, values.get(n)) for n in range(len(graph.inputs))]
        computed = graphs.convert(b, self._symbols, graph.module, *inputs)
        for node, value in zip(graph.computed, computed, strict=True):
            if is_tensor(node):
                value = b.transpose(value, memory_order(node.meta["val"]))
            self._results.append(scalars.to_tensor(b, value))
        self._lay_out()
        parameters = [
            Parameter(argument.name, {"kind": "array", "slot": slot})
            for slot, argument in enumerate(self._arguments.values())
        ]
        kinds = ["array" if n in self.plan.blocks else "python" for n in range(len(self._results))]
        items = [{"kind": kind, "slot": slot} for slot, kind in enumerate(kinds)]
        return self._results, Signature(parameters, {"kind": "list", "items": items})

    def _input(self, position: int, value: Value | None) -> Any:
        node = self._graph.inputs[position]
        example = node.meta.get("val")
        if not node.users:
            return None
        if position in self._frozen:
            array = as_array(self._frozen[position], node.name)
            return self.model.weight(self._b, array, node.name)
        if value is not None:
            pairs = zip(map(self._symbols.dim, example.shape), self._b.shape(value), strict=True)
            return self._b.reshape(value, [own if size is None else size for size, own in pairs])
        size = self._symbols.dim(example) if isinstance(example, int | torch.SymInt) else None
        if size is None:
            raise InvalidOp(f"the graph takes a {type(example).__name__}, which is not supported")
        return size

    def _lay_out(self) -> None:
        graph = self._graph
        for slot, node in enumerate(graph.computed):
            if is_tensor(node):
                example = node.meta["val"]
                axes = inverse(memory_order(example))
                is_plain = axes == sorted(axes) and layouts.is_plain(example)
                self.plan.blocks[slot] = Block(
                    axes, self._layout(example), example.device, is_plain
                )
        for node in graph.outputs:
            if not isinstance(node, Node):
                self.plan.outputs.append(Output(constant=node))
                continue
            owner, view = graph.owners.get(node, node), None
            if owner is not node:
                view = self._layout(node.meta["val"], owner.meta["val"].storage_offset())
                if view is None:
                    raise InvalidOp("a result is a view whose size depends on data; clone it")
            if owner.op == "placeholder":
                self.plan.outputs.append(Output(input=graph.inputs.index(owner), view=view))
            else:
                self.plan.outputs.append(Output(result=graph.computed.index(owner), view=view))

    def _layout(self, example: torch.Tensor, origin: Any = 0) -> Layout | None:
        parts = [*example.shape, *example.stride(), example.storage_offset() - origin]
        sizes = [size for size in map(self._symbols.dim, parts) if size is not None]
        if len(sizes) < len(parts):
            return None
        *numbers, offset = map(self._number, sizes)
        return Layout(numbers[: example.ndim], numbers[example.ndim :], offset)

    def _number(self, size: Dim) -> int | Slot:
        """The program works a dynamic size out, and returns it."""
        if isinstance(size, int):
            return size
        if size not in self._sizes:
            self._sizes[size] = Slot(len(self._results))
            self._results.append(self._b.from_dim(size))
        return self._sizes[size]


def _size(size: Any) -> int | str:
    expr = expression(size)
    return str(expr) if is_dynamic(expr) else int(expr)
