"""An ONNX model as a listing, with a line for each node."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeAlias

from onnx import AttributeProto, GraphProto, NodeProto, ValueInfoProto, helper

from tensorc.explorer.highlighting import Line
from tensorc.frontends.onnx import survey
from tensorc.frontends.onnx.reading import Source, run_time_inputs

Listed: TypeAlias = tuple[Line, str | None]
"""With the name of the location that the frontend gives the line's node."""

_SHOWN = (AttributeProto.INT, AttributeProto.INTS, AttributeProto.FLOAT, AttributeProto.STRING)


def listing(path: Path) -> Iterator[Listed]:
    source = Source(path)
    return _graph(source.proto.graph, survey.printable(source.name), "")


def _graph(graph: GraphProto, place: str, indent: str) -> Iterator[Listed]:
    for info in run_time_inputs(graph):
        yield _declaration(f"{indent}input ", info), None
    for position, node in enumerate(graph.node):
        name = survey.describe(place, node, position)
        yield _node(indent, node), name
        for attribute in node.attribute:
            if attribute.type == AttributeProto.GRAPH:
                yield ["keyword", f"{indent}  {survey.printable(attribute.name)}:"], None
                yield from _graph(attribute.g, f"{name}, in {attribute.name}", f"{indent}    ")
    for info in graph.output:
        yield _declaration(f"{indent}output ", info), None


def _declaration(word: str, info: ValueInfoProto) -> Line:
    sizes = (x.dim_param or str(x.dim_value or "?") for x in info.type.tensor_type.shape.dim)
    return ["keyword", word, "variable", _names([info.name]), "type", f" [{_names(sizes)}]"]


def _node(indent: str, node: NodeProto) -> Line:
    attributes = "".join(
        f" {survey.printable(x.name)}={_value(x)}" for x in node.attribute if x.type in _SHOWN
    )
    name = f" '{survey.printable(node.name)}'" if node.name else ""
    return [
        *("function", indent + survey.printable(node.op_type), "string", name),
        *("", f" ({_names(node.input)}) -> ", "variable", _names(node.output)),
        *("number", attributes),
    ]


def _value(attribute: AttributeProto) -> str:
    value = helper.get_attribute_value(attribute)
    if isinstance(value, bytes):
        return survey.printable(value)
    return f"{value:g}" if isinstance(value, float) else str(value)


def _names(names: Iterable[str]) -> str:
    return ", ".join(map(survey.printable, names))
