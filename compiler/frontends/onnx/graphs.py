"""Converts a graph node by node. Functions are inlined, and subgraphs see the names around them."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from mlir import ir
from onnx import FunctionProto, GraphProto, NodeProto

from tensorc.dialects import types
from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.diagnostics import InvalidOp, blaming
from tensorc.dialects.model import INLINE_LIMIT, Model
from tensorc.frontends.observing import observed
from tensorc.frontends.onnx import schemas, survey, tensors
from tensorc.frontends.onnx.calls import CONVERTERS, Attribute, Call
from tensorc.frontends.onnx.contents import Contents
from tensorc.frontends.onnx.reading import Source
from tensorc.frontends.onnx.tensors import Item, Stored


class Session:
    """What all the graphs of one model share while it is converted."""

    def __init__(self, source: Source, model: Model, b: Builder) -> None:
        self.source, self.storage, self.b = source, source.storage, b
        self.contents = Contents(b, model.weights)
        self.converted = 0
        self._model = model
        self._weight_names: dict[int, str] = {}

    def tensor(self, item: Item) -> Value:
        if item is None or isinstance(item, list):
            found = "nothing" if item is None else "a sequence"
            raise InvalidOp(f"expected a tensor, got {found}")
        if not isinstance(item, Stored):
            return item
        array = item.array
        tensors.dtype_of(tensors.code_of(array.dtype))
        is_learned = item.is_initializer and types.is_float(array.dtype) and array.size > 1
        if array.size <= INLINE_LIMIT and not is_learned:
            return self.b.constant(array)
        # Names repeat between subgraphs, and each array is to be stored once.
        weight = self._model.weight(self.b, array, self._weight_names.get(id(array), item.name))
        self._weight_names[id(array)] = weight.owner.attributes["name"].value
        return weight


@dataclass(frozen=True)
class Scope:
    session: Session
    opsets: Mapping[str, int]
    place: str
    """The file and the nodes around this graph, for messages."""
    names: ChainMap[str, Item] = field(default_factory=ChainMap)
    attributes: Mapping[str, Attribute] = field(default_factory=dict)
    """Those of the function that this is the body of."""
    depth: int = 0

    def run(
        self, graph: GraphProto, inputs: Mapping[str, Item], place: str, depth: int = 0
    ) -> list[Item]:
        """The outputs of a graph that is written in this scope, and used at `depth`."""
        storage = self.session.storage
        names: dict[str, Item] = {}
        for tensor in graph.initializer:
            names[tensor.name] = Stored(storage.array(tensor), _weight_name(tensor.name), True)
        for sparse in graph.sparse_initializer:
            name = sparse.values.name
            names[name] = Stored(storage.dense(sparse), _weight_name(name), True)
        inner = self.names.new_child({**names, **inputs})
        scope = replace(self, names=inner, place=place, depth=depth + 1)
        return scope._convert_all(graph.node, [output.name for output in graph.output])

    def expand(self, c: Call) -> list[Item]:
        assert c.schema is not None
        defaults = [x.default_value for x in c.schema.attributes.values() if x.default_value.type]
        return self._inline(schemas.function_of(c), c, {x.name: x for x in defaults})

    def _inline(self, function: FunctionProto, c: Call, defaults: Mapping[str, Any]) -> list[Item]:
        if c.input_count > len(function.input) and any(
            x is not None for x in c.inputs[len(function.input) :]
        ):
            raise InvalidOp(f"the function has {len(function.input)} inputs, got {c.input_count}")
        names = dict.fromkeys(function.input) | dict(zip(function.input, c.inputs, strict=False))
        attributes = {name: Attribute(proto, self) for name, proto in defaults.items()}
        scope = Scope(
            self.session,
            {**self.opsets, **schemas.opsets_of(function)},
            ir.Location.current.name_str,
            ChainMap(names),
            attributes | dict(c.attributes),
            self.depth + 1,
        )
        wanted = [name if c.wants(n) else "" for n, name in enumerate(function.output)]
        return scope._convert_all(function.node, wanted)

    def _convert_all(self, nodes: Sequence[NodeProto], outputs: Sequence[str]) -> list[Item]:
        if self.depth > survey.MAX_DEPTH:
            raise InvalidOp(survey.TOO_DEEP)
        for position, node in survey.needed(nodes, outputs):
            location = ir.Location.name(survey.describe(self.place, node, position))
            with location, blaming(location):
                self._convert(node)
        return [self._read(name) for name in outputs]

    def _read(self, name: str) -> Item:
        if name and name not in self.names:
            raise InvalidOp(f"no input, initializer or node gives {name!r}")
        return self.names[name] if name else None

    @observed
    def _convert(self, node: NodeProto) -> None:
        session, domain = self.session, schemas.domain_of(node.domain)
        session.converted += 1
        if session.converted > survey.MAX_NODES:
            raise InvalidOp(survey.TOO_LARGE)
        function = session.source.function_of(node)
        opset = self.opsets.get(domain, 0)
        schema = None if function else schemas.find(domain, node.op_type, opset)
        inputs = [self._read(name) for name in node.input]
        c = Call(self, node, schema, opset, inputs, self.attributes_of(node))
        if schema is not None:
            schemas.check(c, schema)
        if function is not None:
            results = self._inline(function, c, {x.name: x for x in function.attribute_proto})
        elif survey.has_converter(domain, node.op_type, opset):
            results = CONVERTERS[domain, node.op_type](c)
        elif schema is None:
            raise InvalidOp("the op is not supported")
        else:
            results = self.expand(c)
        results = results if isinstance(results, list | tuple) else [results]
        for position, name in enumerate(node.output):
            if name and position >= len(results):
                raise InvalidOp(f"the op has no output {position}, named {name!r} here")
            if name:
                self.names[name] = self._folded(results[position])

    def attributes_of(self, node: NodeProto) -> dict[str, Attribute]:
        found = {}
        for proto in node.attribute:
            if not proto.ref_attr_name:
                found[proto.name] = Attribute(proto, self)
            elif proto.ref_attr_name in self.attributes:
                found[proto.name] = self.attributes[proto.ref_attr_name]
        return found

    def _folded(self, item: Item) -> Item:
        array = self.session.contents.folded(item) if isinstance(item, ir.Value) else None
        return item if array is None else Stored(array)


def _weight_name(name: str | bytes) -> str:
    """Weights' names become keys in files, of which safetensors keeps one for itself."""
    text = survey.printable(name)
    return "weight" if text in ("", "__metadata__") else text
