"""Builds the entry point: the graph's inputs as arguments, and its outputs as results."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
from mlir import ir
from onnx import GraphProto, ValueInfoProto

from tensorc.dialects.builder import Builder, Value, mlir_type
from tensorc.dialects.diagnostics import InvalidOp, blaming
from tensorc.dialects.model import Argument, Model
from tensorc.dialects.types import Array, TensorType
from tensorc.frontends.onnx import graphs, schemas, survey, tensors
from tensorc.frontends.onnx.reading import Source, run_time_inputs
from tensorc.frontends.onnx.tensors import Item, Stored
from tensorc.runtime import trees
from tensorc.runtime.signature import Parameter, Signature

_NO_NAMES = ("", "?", "*", "-1", "None")
"""What exporters write for a size that is unknown, and so not one that two axes share."""


@dataclass
class Inputs:
    """What is known of a call beyond what the graph states."""

    examples: Mapping[str, Array] = field(default_factory=dict)
    static: Collection[str] = ()
    """The inputs, and the named sizes, whose examples are compiled in."""
    may_specialise: bool = False
    """Whether to compile in the example of any input that a shape or an attribute depends on."""
    specialised: list[str] = field(default_factory=list)
    """Receives the names of those. The program still takes them, and must be given the same."""


def build(source: Source, inputs: Inputs) -> Model:
    model, graph = Model(), source.proto.graph
    location = ir.Location.name(survey.printable(source.name))
    with location, blaming(location):
        survey.check(source)
        declared = run_time_inputs(graph)
        if len({info.name for info in declared}) < len(declared):
            raise InvalidOp("two inputs have one name")
        arguments = dict(_arguments(declared, inputs))

        def body(b: Builder, values: list[Value]) -> tuple[list[Value], Signature]:
            session = graphs.Session(source, model, b)
            given = dict(zip(arguments, values, strict=True))
            if inputs.may_specialise:
                session.contents.offered = {x: inputs.examples[name] for name, x in given.items()}
            names: dict[str, Item] = {}
            for info in declared:
                is_given = info.name in given
                names[info.name] = (
                    given[info.name] if is_given else Stored(inputs.examples[info.name])
                )
            scope = graphs.Scope(session, schemas.opsets_of(source.proto), "")
            outputs = scope.run(graph, names, location.name_str)
            inputs.specialised += [name for name, x in given.items() if x in session.contents.taken]
            results: list[Value] = []
            items = [_describe(session, item, results) for item in outputs]
            return results, Signature(
                _parameters(declared, list(given), inputs), _tree(graph, items)
            )

        model.define(list(arguments.values()), body)
    return model


def _arguments(declared: list[ValueInfoProto], inputs: Inputs) -> Iterator[tuple[str, Argument]]:
    fixed: dict[str, int] = {}
    for info in declared:
        sizes = info.type.tensor_type.shape.dim
        for size, found in zip(sizes, np.shape(inputs.examples.get(info.name, 0)), strict=False):
            if size.dim_param in inputs.static and fixed.setdefault(size.dim_param, found) != found:
                raise InvalidOp(f"the examples give {size.dim_param!r} two sizes")
    for name in set(inputs.static) - fixed.keys() - inputs.examples.keys():
        raise InvalidOp(
            f"static names {name!r}, but no example is such an input or has such a size"
        )
    for info in declared:
        try:
            argument = _argument(info, inputs.examples.get(info.name), fixed)
        except InvalidOp as problem:
            raise InvalidOp(f"input {info.name!r}: {problem}") from None
        if info.name not in inputs.static:
            yield info.name, argument


def _argument(info: ValueInfoProto, example: Array | None, fixed: Mapping[str, int]) -> Argument:
    if not info.type.HasField("tensor_type"):
        kind = (info.type.WhichOneof("value") or "unknown").removesuffix("_type")
        raise InvalidOp(f"a program's inputs are tensors, but its type is {kind}")
    name, declared = survey.printable(info.name), info.type.tensor_type
    dtype = tensors.dtype_of(declared.elem_type)
    shape: list[int | str] = []
    for axis, size in enumerate(declared.shape.dim):
        if size.HasField("dim_value") and size.dim_value >= 0:
            shape.append(size.dim_value)
        elif size.dim_param in _NO_NAMES:
            shape.append(f"{name}.shape[{axis}]")
        else:
            shape.append(fixed.get(size.dim_param, survey.printable(size.dim_param)))
    # This refuses a tensor that is past the limits.
    mlir_type(TensorType(tuple(size if isinstance(size, int) else 1 for size in shape), dtype))
    if example is None:
        if not declared.HasField("shape"):
            raise InvalidOp("the model does not give its rank; pass example inputs")
        return Argument(name, dtype, tuple(shape))
    if not declared.HasField("shape"):
        shape = list(example.shape)
    pairs = zip(shape, example.shape, strict=False)
    fits = len(shape) == example.ndim and all(isinstance(a, str) or a == b for a, b in pairs)
    if not fits or example.dtype != dtype:
        found = f"{example.dtype}{list(example.shape)}"
        raise InvalidOp(f"the model takes {dtype}[{', '.join(map(str, shape))}], got {found}")
    return Argument(name, dtype, tuple(shape))


def _parameters(
    declared: list[ValueInfoProto], given: list[str], inputs: Inputs
) -> list[Parameter]:
    slots = {name: slot for slot, name in enumerate(given)}
    parameters = []
    for info in declared:
        if info.name in slots:
            tree = {"kind": "array", "slot": slots[info.name]}
        else:
            tree = {"kind": "static", "fingerprint": trees.fingerprint(inputs.examples[info.name])}
        name = info.name if isinstance(info.name, str) else survey.printable(info.name)
        parameters.append(Parameter(name, tree))
    return parameters


def _describe(session: graphs.Session, item: Item, results: list[Value]) -> trees.Tree:
    """A sequence is returned as a list, and an empty optional as None."""
    if item is None:
        return {"kind": "constant", "value": None}
    if isinstance(item, list):
        return {"kind": "list", "items": [_describe(session, part, results) for part in item]}
    results.append(session.tensor(item))
    return {"kind": "array", "slot": len(results) - 1}


def _tree(graph: GraphProto, items: list[trees.Tree]) -> trees.Tree:
    fields = [survey.printable(output.name) for output in graph.output]
    return items[0] if len(items) == 1 else {"kind": "tuple", "items": items, "fields": fields}
