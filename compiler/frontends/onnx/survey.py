"""A look over a whole model before any of it is converted: order, limits and unsupported ops."""

import collections
from collections.abc import Iterator, Mapping, Sequence

from onnx import AttributeProto, GraphProto, NodeProto

from tensorc.dialects.diagnostics import CompileError, InvalidOp
from tensorc.frontends.onnx import schemas
from tensorc.frontends.onnx.calls import CONVERTERS
from tensorc.frontends.onnx.reading import Source
from tensorc.frontends.onnx.refusals import REFUSALS

MAX_DEPTH = 32
MAX_NODES = 200_000
TOO_DEEP = f"graphs and functions are nested more than {MAX_DEPTH} deep, or a function calls itself"
TOO_LARGE = f"the model has more than {MAX_NODES:,} nodes, with its functions written out"

_SHOWN_NODES = 3


def printable(name: str | bytes) -> str:
    """Protobuf gives bytes for a string that is not UTF-8."""
    text = name.decode(errors="replace") if isinstance(name, bytes) else name
    return text if text.isprintable() else ascii(text)[1:-1]


def describe(place: str, node: NodeProto, position: int) -> str:
    return f"{place}: node {_label(node, position)} ({printable(node.op_type)})"


def _label(node: NodeProto, position: int) -> str:
    return f"'{printable(node.name)}'" if node.name else str(position)


def has_converter(domain: str, op_type: str, opset: int) -> bool:
    """An op of ONNX's own must also exist in the model's opset."""
    is_defined = bool(domain) or schemas.find(domain, op_type, opset) is not None
    return (domain, op_type) in CONVERTERS and is_defined


def _subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        if attribute.type == AttributeProto.GRAPH:
            yield attribute.g


def _reads(node: NodeProto) -> list[str]:
    """A node's inputs, and the names from outside that its subgraphs use."""
    names = list(node.input)
    for graph in _subgraphs(node):
        own = {x.name for x in (*graph.input, *graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        used = [name for inner in graph.node for name in _reads(inner)]
        names += [name for name in (*used, *(x.name for x in graph.output)) if name not in own]
    return names


def needed(nodes: Sequence[NodeProto], outputs: Sequence[str]) -> list[tuple[int, NodeProto]]:
    """The nodes that `outputs` depend on, with their positions, each after those that it reads."""
    producers: dict[str, int] = {}
    for position, node in enumerate(nodes):
        for name in filter(None, node.output):
            if producers.setdefault(name, position) != position:
                raise InvalidOp(f"two nodes give {name!r}")
    reads: dict[int, list[int]] = {}
    pending = [producers[name] for name in outputs if name in producers]
    while pending:
        position = pending.pop()
        if position not in reads:
            reads[position] = [producers[x] for x in _reads(nodes[position]) if x in producers]
            pending += reads[position]
    # The file's own order is kept where it is valid, since it tends to keep few tensors alive.
    ordered: dict[int, None] = {}
    entered: set[int] = set()
    stack = sorted(reads, reverse=True)
    while stack:
        position = stack[-1]
        missing = [other for other in reads[position] if other not in ordered]
        if missing and position in entered:
            raise InvalidOp(
                f"the graph has a cycle through node {_label(nodes[position], position)}"
            )
        entered.add(position)
        if missing:
            stack += missing
        else:
            ordered[stack.pop()] = None
    return [(position, nodes[position]) for position in ordered]


def check(source: Source) -> None:
    """Refuse a model that is past the limits, or list all of its unsupported ops."""
    survey = _Survey(source)
    graph = source.proto.graph
    outputs = [output.name for output in graph.output]
    survey.count(graph.node, outputs, schemas.opsets_of(source.proto), "", 1)
    if not survey.unsupported:
        return
    lines = [f"{source.name}: error: these ops are not supported:"]
    for op, labels in survey.unsupported.items():
        more = f" and {len(labels) - _SHOWN_NODES} more" if len(labels) > _SHOWN_NODES else ""
        lines.append(f"  {op}: {', '.join(labels[:_SHOWN_NODES])}{more}")
    lines.append("Export the model with standard ops, or define these as functions in the model.")
    raise CompileError("\n".join(lines))


class _Survey:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._function_sizes: dict[tuple[str, str, str], int] = {}
        self.unsupported: dict[str, list[str]] = collections.defaultdict(list)

    def count(
        self,
        nodes: Sequence[NodeProto],
        outputs: Sequence[str],
        opsets: Mapping[str, int],
        place: str,
        depth: int,
    ) -> int:
        if depth > MAX_DEPTH:
            raise InvalidOp(TOO_DEEP)
        if len(nodes) > MAX_NODES:
            raise InvalidOp(TOO_LARGE)
        total = 0
        for position, node in needed(nodes, outputs):
            label = f"node {_label(node, position)}{place}"
            total += 1 + self._count_inside(node, opsets, label, depth + 1)
            if total > MAX_NODES:
                raise InvalidOp(TOO_LARGE)
        return total

    def _count_inside(
        self, node: NodeProto, opsets: Mapping[str, int], label: str, depth: int
    ) -> int:
        total = 0
        for graph in _subgraphs(node):
            outputs = [output.name for output in graph.output]
            total += self.count(graph.node, outputs, opsets, f" in {label}", depth)
        function = self._source.function_of(node)
        if function is None:
            self._check_op(node, opsets, label)
            return total
        key = function.domain, function.name, function.overload
        if key not in self._function_sizes:
            own = {**opsets, **schemas.opsets_of(function)}
            place = f" of the function {printable(function.name)}"
            size = self.count(function.node, function.output, own, place, depth)
            self._function_sizes[key] = size
        return total + self._function_sizes[key]

    def _check_op(self, node: NodeProto, opsets: Mapping[str, int], label: str) -> None:
        domain = schemas.domain_of(node.domain)
        opset = opsets.get(domain, 0)
        schema = schemas.find(domain, node.op_type, opset)
        if not domain and node.op_type in REFUSALS:
            self.unsupported[f"{node.op_type} ({REFUSALS[node.op_type]})"].append(label)
            return
        if has_converter(domain, node.op_type, opset) or schemas.has_function(schema):
            return
        op = printable(node.op_type)
        if domain:
            op = f"{printable(domain)}.{op}"
        elif schema is None:
            op += f" (no op of opset {opset})"
        self.unsupported[op].append(label)
