"""An entry point as a graph: its inputs, calls of kernels, control flow and results."""

from collections.abc import Iterable, Sequence

from mlir import ir

from tensorc.dialects import model, traversal, types
from tensorc.dialects.shapes import Shapes
from tensorc.explorer import layout
from tensorc.explorer.origins import Origins
from tensorc.explorer.page import Json
from tensorc.explorer.sources import Sources

_CONTROL_FLOW = ("scf.for", "scf.while", "scf.if")


class Graph:
    def __init__(self, function: ir.Operation, sources: Sources, origins: Origins) -> None:
        self.node_of: dict[ir.Operation, int] = {}
        self._name = traversal.symbol_name(function)
        self._sources, self._origins, self._shapes = sources, origins, Shapes()
        self._nodes: list[Json] = []
        self._edges: list[tuple[int, int]] = []
        self._makers: dict[ir.Value, list[int]] = {}
        """The nodes that a value comes from, through the host's reshapes and arithmetic."""
        self._weights: dict[ir.Value, str] = {}
        self._openers: list[int] = []
        """The first nodes of the loops and branches around the current op."""
        block = traversal.body(function)
        for x in filter(traversal.is_used, block.arguments):
            kind = "input" if model.argument_state(x) is None else "state"
            self._makers[x] = [self._add(kind, model.argument_name(x), [], [x])]
        self._add_block(block)
        returned = traversal.terminator(block).operands
        for n, (x, state) in enumerate(zip(returned, model.result_states(function), strict=True)):
            self._add("result" if state is None else "state", state or f"result {n}", [x], [x])

    def to_json(self) -> Json:
        return {"name": self._name} | layout.arranged(self._nodes, self._edges)

    def _add(
        self,
        kind: str,
        name: str,
        reads: Sequence[ir.Value],
        gives: Sequence[ir.Value],
        locations: Iterable[ir.Location] = (),
    ) -> int:
        number = len(self._nodes)
        makers = self._makers_of(reads)
        if self._openers and max(makers, default=-1) < self._openers[-1]:
            makers.append(self._openers[-1])
        self._edges += [(maker, number) for maker in makers]
        self._nodes.append(
            {
                "kind": kind,
                "name": name,
                "type": ", ".join(map(self._type, gives)),
                "weights": [self._weights[x] for x in reads if x in self._weights],
                "places": self._sources.places(locations),
                "depth": len(self._openers),
            }
        )
        return number

    def _type(self, value: ir.Value) -> str:
        return str(self._shapes.type(value) if types.is_tensor(value.type) else value.type)

    def _makers_of(self, values: Iterable[ir.Value]) -> list[int]:
        return list(dict.fromkeys(node for x in values for node in self._makers.get(x, ())))

    def _add_block(self, block: ir.Block) -> None:
        for op in traversal.operations(block):
            reads, gives = list(op.operands), list(op.results)
            if op.name == "func.call":
                name, locations = (
                    op.attributes["callee"].value,
                    self._origins.of_call(self._name, op),
                )
                self.node_of[op] = self._add("kernel", name, reads, gives, locations)
            elif op.name == "tc.extern":
                self.node_of[op] = self._add("extern", "foreign call", reads, gives, [op.location])
            elif op.name in _CONTROL_FLOW:
                self._add_control_flow(op)
            elif op.name == "tc.weight":
                self._weights[op.result] = op.attributes["name"].value
            elif op.name == "tc.reshape" and reads[0] in self._weights:
                self._weights[op.result] = self._weights[reads[0]]
            if op in self.node_of:
                self._makers |= {x: [self.node_of[op]] for x in gives}
            elif op.name != "tensor.dim":
                # A size is not data: its edges would reach every kernel of a dynamic program.
                self._makers |= dict.fromkeys(gives, self._makers_of(reads))

    def _add_control_flow(self, op: ir.Operation) -> None:
        """One node opens it, all that is inside hangs from that, and another takes the yields."""
        name = op.name.removeprefix("scf.")
        first = self._add("control", name, list(op.operands), [], [op.location])
        yielded: list[ir.Value] = []
        self._openers.append(first)
        for block in traversal.blocks(op):
            self._makers |= {x: [first] for x in block.arguments}
            self._add_block(block)
            yielded += traversal.terminator(block).operands
        last = self._add("control", f"end {name}", yielded, list(op.results), [op.location])
        self._openers.pop()
        self._nodes[last]["depth"] -= 1
        self.node_of[op] = last
