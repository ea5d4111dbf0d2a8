"""Decides which ops share a kernel. `fusion` then moves each group into a function.

Ops are visited from the results backwards. One joins the group that uses it if the back end can
compute it there, where it is read, without repeating work; otherwise it is stored, as the root of a
group of its own. Views are free, and are copied into every group that reads them.

A group has one result, and at most one of:
- a contraction, with element-wise ops, reshapes and transposes after it;
- any number of reductions over the same rows, with ops before, between and after them;
- one other reduction or a scan, with ops before and after it;
- a scatter or a sort, with ops before it.
"""

from collections import defaultdict
from dataclasses import dataclass, field, replace

from mlir import ir

from tensorc.dialects import dims, traversal, types
from tensorc.dialects.dims import Dim, Shape
from tensorc.dialects.nodes import Node
from tensorc.dialects.ops import OPS
from tensorc.dialects.ops.contractions import CONVOLUTIONS
from tensorc.dialects.records import Kind
from tensorc.dialects.shapes import Shapes

MAX_GROUP_SIZE = 80
MAX_SERIAL_ROW = 32768
"""A single row longer than this gets a kernel to itself, which threads can share."""

_ROOTS = ("tc.update", "tc.scatter", "tc.sort")
"""Ops that nothing follows in their kernel."""


@dataclass(frozen=True)
class Aligned:
    """Read in the root's own row-major order, up to `transposes`.

    With `rows`, both are seen as that many rows, and only the root's current row is read.
    """

    transposes: tuple[tuple[Shape, tuple[int, ...]], ...] = ()
    rows: Dim | None = None


@dataclass(frozen=True)
class Mapped:
    """Read through the ops of `path`; with `repeats`, each element many times."""

    path: tuple[ir.Operation, ...]
    repeats: bool


@dataclass(frozen=True)
class Stored:
    """Read from memory. With `strided`, at addresses that are linear in the indices."""

    strided: bool = False
    by_matrix: bool = False
    """Only the last two indices need be, so keys that several heads share are read in place."""
    dense: bool = False
    """The last axis must stay the last in memory."""


Access = Aligned | Mapped | Stored


@dataclass(eq=False)
class Group:
    root: ir.Operation
    members: list[ir.Operation] = field(default_factory=list)
    """In reverse program order, the root included."""
    anchor: ir.Operation | None = None
    rows: Dim | None = None


def find_groups(function: ir.Operation, shapes: Shapes) -> list[Group]:
    """The groups, in program order."""
    return _Grouper(function, shapes).groups[::-1]


class _Grouper:
    def __init__(self, function: ir.Operation, shapes: Shapes) -> None:
        self.groups: list[Group] = []
        self._shapes = shapes
        self._reads: dict[ir.Value, dict[tuple[Group, Access], None]] = defaultdict(dict)
        self._stored: set[ir.Value] = set()
        ops = [op for op in traversal.walk(function) if op.parent.name != "linalg.generic"]
        self._position = {op: position for position, op in enumerate(ops)}
        self._updates: dict[ir.Value, list[int]] = defaultdict(list)
        self._bases: dict[ir.Value, ir.Value] = {}
        for position, op in enumerate(ops):
            if op.name in OPS and OPS[op.name].kind is Kind.VIEW:
                self._bases[op.result] = self._base(op.operands[0])
            # A single number is written into its kernels, so no update reaches their copies.
            elif op.name in ("tc.update", "tc.scatter") and not self._is_number(op.operands[0]):
                self._updates[self._base(op.operands[0])].append(position)
        for op in reversed(ops):
            self._visit(op)

    def _base(self, value: ir.Value) -> ir.Value:
        return self._bases.get(value, value)

    def _is_number(self, value: ir.Value) -> bool:
        return self._shapes.splat(self._base(value)) is not None

    def _visit(self, op: ir.Operation) -> None:
        if op.name == "linalg.generic":
            group = self._new_group(op)
            for value in (*op.operands, *traversal.captured_values(op)):
                self._read(value, group, Stored())
        elif op.name not in OPS or (OPS[op.name].kind is Kind.HOST and op.name != "tc.empty"):
            self._stored.update(op.operands)
        elif op.result in self._stored or op.result in self._reads:
            node = self._shapes.node(op)
            if node.record.kind is Kind.DATA or node.name == "tc.empty":
                self._visit_source(node)
            elif node.record.kind in (Kind.VIEW, Kind.GENERATOR):
                self._visit_free(node)
            else:
                self._visit_computed(node)

    def _visit_source(self, node: Node) -> None:
        """A single number is written into its kernels. Other data is passed to them."""
        is_number = node.name == "tc.constant" and node["value"].size == 1
        for group in dict.fromkeys(group for group, _ in self._reads[node.result]):
            if is_number or node.name == "tc.empty":
                group.members.append(node.op)

    def _visit_free(self, node: Node) -> None:
        reads = list(self._reads[node.result])
        refused = {group for group, access in reads if not self._can_inline(node, group, access)}
        if refused or node.result in self._stored:
            if node.name == "tc.reshape":
                # The host gives the same memory another shape.
                self._stored.add(node.inputs[0])
            else:
                self._read_operands(node, self._new_group(node.op), Aligned())
            if node.name not in ("tc.broadcast", "tc.iota", "tc.from_index"):
                return
        reads = [(group, access) for group, access in reads if group not in refused]
        for group in dict.fromkeys(group for group, _ in reads):
            group.members.append(node.op)
        for group, access in reads:
            self._read_operands(node, group, access)

    def _can_inline(self, node: Node, group: Group, access: Access) -> bool:
        if self._is_full(group) and self._shapes.splat(node.result) is None:
            return False
        if isinstance(access, Stored) and access.strided and node.name == "tc.reshape":
            is_of_batch = access.by_matrix and self._keeps_matrices(node)
            if not (is_of_batch or _only_splits(self._shapes.shape(node.inputs[0]), node["shape"])):
                return False
        moves_last = node.name == "tc.transpose" and node["order"][-1] < len(node["order"]) - 1
        if isinstance(access, Stored) and access.dense and moves_last:
            return False
        return not self._is_overwritten(node, group)

    def _keeps_matrices(self, view: Node) -> bool:
        """Whether the last two axes of a view come from the last two of its operand."""
        source = self._shapes.shape(view.inputs[0])
        if view.name == "tc.transpose":
            return all(axis >= len(source) - 2 for axis in view["order"][-2:])
        return view.name != "tc.reshape" or source[-2:] == view["shape"][-2:]

    def _is_full(self, group: Group) -> bool:
        return len(group.members) >= MAX_GROUP_SIZE

    def _is_overwritten(self, node: Node, group: Group) -> bool:
        """Reading an operand after its update would force the update to copy all of it."""
        first, last = self._position[node.op], self._position[group.root]
        updates = (self._updates.get(self._base(operand), ()) for operand in node.inputs)
        return any(first < position <= last for positions in updates for position in positions)

    def _visit_computed(self, node: Node) -> None:
        reads = list(self._reads[node.result])
        group, access = reads[0] if reads else (None, None)
        for other_group, other in reads[1:]:
            access = _merge(access, other) if other_group is group else None
        joins = (
            group is not None
            and access is not None
            and node.result not in self._stored
            and node.op.block == group.root.block
            and not self._is_full(group)
            and not self._is_overwritten(node, group)
            and self._can_compute(node, group, access)
        )
        if joins:
            assert group is not None and access is not None
            group.members.append(node.op)
            self._read_operands(node, group, access)
        else:
            self._read_operands(node, self._new_group(node.op), Aligned())

    def _can_compute(self, node: Node, group: Group, access: Access) -> bool:
        size = self._shapes.type(node.result).size
        if node.record.kind is Kind.ELEMENTWISE or node.name == "tc.gather":
            if isinstance(access, Mapped):
                return not access.repeats or size == 1 or self._only_widens(node)
            return isinstance(access, Aligned)
        if not isinstance(access, Aligned) or group.anchor is not None or node.name in _ROOTS:
            return False
        if self._reduces_rows(node):
            return not access.transposes and {access.rows, group.rows} <= {None, size}
        is_alone = access.rows is None and group.rows is None
        return is_alone and (node.record.kind is Kind.CONTRACTION or not access.transposes)

    def _only_widens(self, node: Node) -> bool:
        """Doing that at each read costs less than a kernel of its own."""
        source = self._shapes.dtype(node.inputs[0])
        return node.name == "tc.cast" and source != node["dtype"] == types.accumulator(source)

    def _reduces_rows(self, node: Node) -> bool:
        if node.name != "tc.reduce":
            return False
        source = self._shapes.type(node.inputs[0])
        order = [axis in node["axes"] for axis, size in enumerate(source.shape) if size != 1]
        is_one_row = self._shapes.type(node.result).size == 1
        is_short = dims.is_nonnegative(MAX_SERIAL_ROW - source.size)
        return order == sorted(order) and (is_short or not is_one_row)

    def _new_group(self, op: ir.Operation) -> Group:
        self.groups.append(Group(op, [op]))
        return self.groups[-1]

    def _read(self, value: ir.Value, group: Group, access: Access) -> None:
        if types.is_tensor(value.type):
            self._reads[value][group, access] = None

    def _read_operands(self, node: Node, group: Group, access: Access) -> None:
        kind = node.record.kind
        if node.name == "tc.update":
            self._stored.add(node.inputs[0])
            self._read(node.inputs[1], group, access)
            return
        if node.name == "tc.scatter":
            self._read_scattered(node, group)
            return
        accesses: list[Access]
        if kind is Kind.VIEW:
            accesses = [self._through_view(node, access)]
        elif node.name == "tc.gather":
            spreads = self._shapes.type(node.inputs[1]).size != self._shapes.type(node.result).size
            accesses = [Stored(), *[_through(access, node.op, spreads)] * len(node.inputs[1:])]
        elif self._reduces_rows(node):
            group.rows = self._shapes.type(node.result).size
            accesses = [Aligned(rows=group.rows)]
        elif kind is Kind.REDUCTION or node.name in ("tc.scan", "tc.sort"):
            group.anchor = node.op
            accesses = [Mapped((node.op,), repeats=node.name == "tc.reduce_window")]
        elif kind is Kind.CONTRACTION:
            group.anchor = node.op
            by_matrix = node.name in ("tc.attention", "tc.plain_attention")
            accesses = [Stored(not self._is_weight(value), by_matrix) for value in node.inputs]
            is_bytewise = node.name in CONVOLUTIONS and self._shapes.dtype(node.result) == types.I32
            is_conv = node.name == "tc.conv" or is_bytewise
            if is_conv and set(self._shapes.shape(node.inputs[1])[:-3]) != {1}:
                # Every tap reads the image again, so one copy with its channels last pays.
                accesses[0] = Stored(strided=True, dense=True)
        else:
            accesses = [access] * len(node.inputs)
        for operand, operand_access in zip(node.inputs, accesses, strict=True):
            self._read(operand, group, operand_access)

    def _read_scattered(self, node: Node, group: Group) -> None:
        target, parts, *indices = node.inputs
        group.anchor = node.op
        self._stored.add(target)
        self._read(parts, group, Mapped((node.op,), repeats=False))
        for index in indices:
            spreads = self._shapes.type(index).size != self._shapes.type(parts).size
            self._read(index, group, Mapped((node.op,), spreads))

    def _is_weight(self, value: ir.Value) -> bool:
        return self._shapes.producer(self._base(value), "tc.weight") is not None

    def _through_view(self, node: Node, access: Access) -> Access:
        if isinstance(access, Stored):
            return replace(access, by_matrix=access.by_matrix and self._keeps_matrices(node))
        if node.name == "tc.reshape":
            return access
        source = self._shapes.type(node.inputs[0])
        if isinstance(access, Aligned):
            if node.name == "tc.transpose" and access.rows is None:
                return Aligned((*access.transposes, (source.shape, node["order"])))
            fills_rows = node.name == "tc.broadcast" and _stretches_only_the_end(
                source.shape, node["shape"]
            )
            if fills_rows and not access.transposes and access.rows in (None, source.size):
                return Aligned(rows=source.size)
        return _through(access, node.op, repeats=node.name == "tc.broadcast")


def _through(access: Access, op: ir.Operation, repeats: bool) -> Mapped:
    if isinstance(access, Mapped):
        return Mapped((*access.path, op), repeats or access.repeats)
    is_per_row = isinstance(access, Aligned) and access.rows is not None
    return Mapped((op, access), repeats or is_per_row)


def _merge(first: Access | None, second: Access) -> Access | None:
    """One access that stands for both, if there is one."""
    if isinstance(first, Aligned) and isinstance(second, Aligned):
        if first == Aligned() and not second.transposes:
            return second
        if second == Aligned() and not first.transposes:
            return first
    return first if first == second else None


def _only_splits(source: Shape, result: Shape) -> bool:
    """Whether a reshape leaves each boundary between the source's axes in place."""
    boundaries = {dims.product(result[axis:]) for axis in range(len(result) + 1)}
    return all(dims.product(source[axis:]) in boundaries for axis in range(len(source)))


def _stretches_only_the_end(source: Shape, result: Shape) -> bool:
    padded = (1,) * (len(result) - len(source)) + source
    kept = max((axis + 1 for axis, size in enumerate(padded) if size != 1), default=0)
    return padded[:kept] == result[:kept]
