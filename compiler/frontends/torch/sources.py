"""What there is to convert, and how an exported program or a .pt2 file provides it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from mlir import ir
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node
from torch.utils import _pytree as pytree

from tensorc.dialects.diagnostics import CompileError, blaming
from tensorc.dialects.model import Argument
from tensorc.dialects.types import I64
from tensorc.frontends.torch import results, rewriting, tensors
from tensorc.frontends.torch.assumptions import Guard
from tensorc.frontends.torch.symbols import expression, is_dynamic
from tensorc.runtime import trees
from tensorc.runtime.errors import InputError
from tensorc.runtime.signature import Parameter


@dataclass(frozen=True)
class Variant:
    """One graph, ready to convert."""

    program: ExportedProgram
    guards: list[Guard]
    slots: list[int | None]
    """For each of the graph's user inputs, the argument that feeds it; None if it is a constant."""
    results: trees.Tree
    """Its slots count the graph's user outputs."""
    assigned: Mapping[str, int | None] = field(default_factory=dict)
    """Attributes that `forward` assigns to, with the user output that each gets, if a tensor."""


@dataclass(frozen=True)
class Source:
    arguments: list[Argument]
    parameters: list[Parameter]
    general: Variant
    location: ir.Location
    special: Mapping[frozenset[str], Variant] = field(default_factory=dict)
    """Graphs with some sizes fixed at 1. A call takes the last one that fits it."""


def user_inputs(program: ExportedProgram) -> list[Node]:
    nodes = program.graph.find_nodes(op="placeholder")
    specs = zip(nodes, program.graph_signature.input_specs, strict=True)
    return [node for node, spec in specs if spec.kind == InputKind.USER_INPUT]


def user_outputs(program: ExportedProgram) -> list[Any]:
    """An example of each output: a fake tensor, a symbolic number or a constant."""
    nodes: Any = program.graph.output_node().args[0]
    specs = zip(nodes, program.graph_signature.output_specs, strict=True)
    outputs = [node for node, spec in specs if spec.kind == OutputKind.USER_OUTPUT]
    return [node.meta.get("val") if isinstance(node, Node) else node for node in outputs]


def make_variant(
    program: ExportedProgram, sizes: Mapping[str, str], slots: list[int | None], tree: trees.Tree
) -> Variant:
    """`sizes` maps the names that guards use to those of the arguments' dynamic sizes."""
    prepared = rewriting.prepare(program)
    codes = dict.fromkeys([*program._guards_code, *prepared._guards_code])
    return Variant(prepared, [Guard(code, sizes) for code in codes], slots, tree)


def load(path: Path) -> ExportedProgram:
    failure = rewriting.reporting("cannot be read as a .pt2 file")
    with ir.Location.name(str(path)), failure, path.open("rb") as file:
        return torch.export.load(file)


@dataclass(frozen=True)
class _Position:
    """Stands for the n-th of a graph's flat inputs or outputs."""

    index: int


def _nest(spec: Any, count: int) -> Any:
    with rewriting.reporting("cannot rebuild the nesting of the program's inputs and outputs"):
        return pytree.tree_unflatten([_Position(n) for n in range(count)], spec)


def from_program(program: ExportedProgram) -> Source:
    with ir.Location.name("exported program") as location, blaming(location):
        inputs = _Inputs(program)
        outputs = user_outputs(program)
        tree = results.describe(
            _nest(program.call_spec.out_spec, len(outputs)),
            lambda leaf: results.leaf_tree(outputs[leaf.index], leaf.index),
            is_leaf=lambda value: isinstance(value, _Position),
        )
        variant = make_variant(program, inputs.sizes, inputs.slots, tree)
    return Source(inputs.arguments, inputs.parameters, variant, location)


class _Inputs:
    """The arguments and parameters that an exported program's own signature asks for."""

    def __init__(self, program: ExportedProgram) -> None:
        self._examples = [node.meta.get("val") for node in user_inputs(program)]
        self._names: dict[Any, str] = {}
        self.arguments: list[Argument] = []
        self.slots: list[int | None] = [None] * len(self._examples)
        self.sizes: dict[str, str] = {}
        args, kwargs = _nest(program.call_spec.in_spec, len(self._examples))
        signature = program.module_call_graph[0].signature
        names = (signature and signature.forward_arg_names) or [f"arg{n}" for n in range(len(args))]
        named = {**dict(zip(names[: len(args)], args, strict=True)), **kwargs}
        try:
            self.parameters = [
                Parameter(name, trees.describe(value, self._describe, name), position < len(args))
                for position, (name, value) in enumerate(named.items())
            ]
        except InputError as problem:
            raise CompileError(str(problem)) from None
        self._name_sizes(named)

    def _describe(self, leaf: Any, path: str) -> trees.Tree:
        if not isinstance(leaf, _Position):
            raise CompileError(
                f"input {path} is a {type(leaf).__name__}; "
                "export a module that takes tensors, tuples, lists and dicts"
            )
        example = self._examples[leaf.index]
        if isinstance(example, torch.Tensor):
            sizes = enumerate(example.shape)
            shape = tuple(self._size(size, f"{path}.shape[{axis}]") for axis, size in sizes)
            argument = Argument(path, tensors.dtype_of(example.dtype), shape)
        elif isinstance(example, torch.SymInt):
            argument = Argument(path, I64, ())
        else:
            return {"kind": "static", "fingerprint": trees.fingerprint(example)}
        self.slots[leaf.index] = slot = len(self.arguments)
        self.arguments.append(argument)
        return {"kind": "array" if isinstance(example, torch.Tensor) else "python", "slot": slot}

    def _name_sizes(self, named: dict[str, Any]) -> None:
        for (first, *rest), leaf in pytree.tree_flatten_with_path(named)[0]:
            slot = self.slots[leaf.index]
            if slot is None:
                continue
            name, inner = first.key, pytree.keystr(tuple(rest))  # type: ignore[attr-defined]
            stem, _, number = name.rpartition("_")
            # Guards name an input as export's tracer saw it: flattened, as given, or in *args.
            spellings = [f"L['flat_args'][{leaf.index}]", f"L[{name!r}]{inner}"]
            spellings += [f"L[{stem!r}][{number}]{inner}", f"L['kwargs'][{name!r}]{inner}"]
            argument = self.arguments[slot]
            for spelling in spellings:
                if isinstance(self._examples[leaf.index], torch.SymInt):
                    self.sizes[spelling] = argument.name
                for axis, size in enumerate(argument.shape):
                    self.sizes[f"{spelling}.size()[{axis}]"] = str(size)

    def _size(self, size: Any, name: str) -> int | str:
        """A dynamic size is named after the first axis that has it."""
        expr = expression(size)
        return self._names.setdefault(expr, name) if is_dynamic(expr) else int(expr)
