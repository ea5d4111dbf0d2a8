"""A node's subgraphs, and a place to convert one before it is known where its ops belong."""

import contextlib
from collections.abc import Iterator, Sequence

from mlir import ir
from onnx import GraphProto

from tensorc.dialects import dims, traversal
from tensorc.dialects.diagnostics import InvalidOp
from tensorc.frontends.onnx import loops
from tensorc.frontends.onnx.calls import Call
from tensorc.frontends.onnx.tensors import Item


def graph_of(c: Call, name: str, input_count: int) -> GraphProto:
    graph = c.attributes[name].proto.g
    stored = {tensor.name for tensor in graph.initializer}
    others = [info for info in graph.input[input_count:] if info.name not in stored]
    if len(graph.input) < input_count or others:
        raise InvalidOp(f"{name} must have {input_count} inputs, got {len(graph.input)}")
    return graph


def run(c: Call, name: str, inputs: Sequence[Item] = ()) -> list[Item]:
    """The outputs of the graph in the attribute `name`."""
    graph = graph_of(c, name, len(inputs))
    names = {info.name: item for info, item in zip(graph.input, inputs, strict=False)}
    place = f"{ir.Location.current.name_str}, in {name}"
    return c.attributes[name].scope.run(graph, names, place, c.scope.depth)


class Draft:
    """Ops that are built aside, and then kept or dropped."""

    def __init__(self, c: Call) -> None:
        self._session = c.scope.session
        self._holder = ir.Operation.create("scf.execute_region", regions=1).operation
        self._block = self._holder.regions[0].blocks.append()

    @contextlib.contextmanager
    def building(self) -> Iterator[None]:
        with ir.InsertionPoint(self._block):
            yield

    def decides(self, shape: dims.Shape) -> bool:
        """Whether a size depends on a value that is computed in the draft."""
        return loops.depends_on_inside(shape, self._holder)

    def keep(self) -> None:
        """Move the ops to the insertion point."""
        for op in traversal.operations(self._block):
            ir.InsertionPoint.current.insert(op.detach_from_parent())
        self._holder.erase()

    def drop(self) -> None:
        self._session.contents.forget(self._holder)
        self._session.b.erase(self._holder)
