"""Move each group of ops into a kernel, a private function, and call it.

Before:  %y = tc.max (tc.add (tc.contract %x, %w), %bias), %zero
After:   %y = call @contract_0(%x, %w, %bias)

`grouping` chooses the groups. Equal kernels become one function. A kernel gets each symbol in its
sizes as an index argument, and restates the shapes of its dynamic operands in terms of those.
"""

from mlir import ir

from tensorc.dialects import dims, grids, model, traversal, types
from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.dims import Dim, Symbol
from tensorc.dialects.nodes import Node
from tensorc.dialects.ops import OPS
from tensorc.dialects.records import Kind, Param
from tensorc.dialects.shapes import IS_SIZE, KERNEL
from tensorc.passes.cleanup import eliminate_common_subexpressions, eliminate_dead_code
from tensorc.passes.grouping import Group, find_groups

_START = object()
"""In place of an axis, in the origin of a symbol that stands for where a region starts."""


def fuse(module: ir.Module) -> None:
    by_text: dict[str, str] = {}
    taken = {traversal.symbol_name(function) for function in traversal.functions(module)}
    for function in (*model.entry_points(module), *grids.functions(module)):
        b = Builder()
        replacements: list[tuple[Value, Value]] = []
        for group in find_groups(function, b):
            outline = _Outline(b, group)
            with ir.InsertionPoint(function), group.root.location:
                kernel = outline.build()
            text = kernel.get_asm(use_local_scope=True, assume_verified=True)
            if text in by_text:
                kernel.erase()
            else:
                name = f"{_stem(group)}_{len(by_text)}"
                while name in taken:
                    name += "_"
                by_text[text] = name
                kernel.attributes["sym_name"] = ir.StringAttr.get(name)
            replacements += zip(group.root.results, outline.call(by_text[text]), strict=True)
        for old, new in replacements:
            old.replace_all_uses_with(new)
        eliminate_dead_code(function)
        eliminate_common_subexpressions(function)


def _stem(group: Group) -> str:
    if group.anchor is None and group.root.name in OPS:
        return "map" if group.rows is None else "rows"
    return str((group.anchor or group.root).name.split(".")[1])


def _in_order_of_need(group: Group) -> list[ir.Operation]:
    """Each op after its operands. Program order would tell layers apart that share a constant."""
    members = set(group.members)
    ordered: dict[ir.Operation, None] = {}

    def add(op: ir.Operation | None) -> None:
        if op is not None and op in members and op not in ordered:
            for operand in op.operands:
                add(traversal.defining_op(operand))
            ordered[op] = None

    for value in traversal.captured_values(group.root):
        add(traversal.defining_op(value))
    add(group.root)
    return list(ordered)


class _Outline:
    def __init__(self, host: Builder, group: Group) -> None:
        self._host, self._root = host, group.root
        self._ops = _in_order_of_need(group)
        self._nodes = {op: self._with_free_starts(op) for op in self._ops if op.name in OPS}
        inside = {result for op in self._ops for result in op.results}
        reads = [value for op in self._ops for value in self._inputs_of(op) if value not in inside]
        self._constants = [value for value in dict.fromkeys(reads) if _is_number(value)]
        self._inputs = [value for value in dict.fromkeys(reads) if not _is_number(value)]
        sizes = [
            size for value in (*self._inputs, *self._root.results) for size in host.shape(value)
        ]
        self._sizes = set(sizes)
        sizes += [dim for node in self._nodes.values() for dim in _dims_of(node)]
        self._symbols = list(dict.fromkeys(s for size in sizes for s in dims.symbols(size)))

    def _inputs_of(self, op: ir.Operation) -> list[Value]:
        if op in self._nodes:
            return self._nodes[op].inputs
        return [*op.operands, *traversal.captured_values(op)]

    def _with_free_starts(self, op: ir.Operation) -> Node:
        """Each start becomes one symbol, so that x[1], x[2] and x[i + 1] share a kernel."""
        node = self._host.node(op)
        if "starts" in node.params:
            node.params["starts"] = [
                start if start == 0 else Symbol("start", origin=(start, _START)).expr
                for start in node["starts"]
            ]
        return node

    def build(self) -> ir.Operation:
        attributes: list[dict[str, ir.Attribute]] = [{} for _ in self._inputs]
        for symbol in self._symbols:
            is_size = symbol.expr in self._sizes or dims.is_nonnegative(symbol.expr)
            attributes.append({IS_SIZE: ir.UnitAttr.get()} if is_size else {})
        argument_types = [value.type for value in self._inputs]
        argument_types += [ir.IndexType.get()] * len(self._symbols)
        kernel = traversal.create_function("kernel", argument_types, attributes, private=True)
        kernel.attributes[KERNEL] = ir.UnitAttr.get()
        with ir.InsertionPoint(traversal.body(kernel)):
            results = self._copy_ops(list(traversal.body(kernel).arguments))
        traversal.finish_function(kernel, results)
        return kernel

    def _copy_ops(self, arguments: list[Value]) -> list[Value]:
        b = Builder()
        indices = map(b.dim, arguments[len(self._inputs) :])
        symbols: dict[dims.Atom, Dim] = dict(zip(self._symbols, indices, strict=True))

        def inner(sizes: dims.Shape) -> list[Dim]:
            return [dims.substitute(size, symbols) for size in sizes]

        def as_typed(value: Value, like: Value) -> Value:
            if value.type != like.type:
                value = b.create("tc.reshape", [value], shape=inner(self._host.shape(like)))
                value.set_type(like.type)
            return value

        mapping: dict[Value, Value] = {}
        for value in self._constants:
            traversal.clone(value.owner.operation, mapping)
        for value, argument in zip(self._inputs, arguments, strict=False):
            mapping[value] = b.reshape(argument, inner(self._host.shape(value)))
        for op in self._ops:
            node = self._nodes.get(op)
            with op.location:
                if node is None:
                    mapping |= {x: as_typed(mapping[x], x) for x in self._inputs_of(op)}
                    traversal.clone(op, mapping)
                    continue
                params = node.params | {name: inner(node[name]) for name in _dim_params(node)}
                inputs = [mapping[value] for value in node.inputs]
                mapping[op.result] = b.create(node.name, inputs, **params)
        return [as_typed(mapping[result], result) for result in self._root.results]

    def call(self, name: str) -> list[Value]:
        with ir.InsertionPoint(self._root), self._location():
            sizes = [
                symbol.origin[0] if symbol.origin[1] is _START else symbol.expr
                for symbol in self._symbols
            ]
            operands = [*self._inputs, *map(self._host.index, sizes)]
            result_types = [result.type for result in self._root.results]
            callee = {"callee": ir.FlatSymbolRefAttr.get(name)}
            return list(ir.Operation.create("func.call", result_types, operands, callee).results)

    def _location(self) -> ir.Location:
        """That of the op that does the most work."""
        heavy = (Kind.CONTRACTION, Kind.REDUCTION)
        ops = [op for op, node in self._nodes.items() if node.record.kind in heavy]
        return (ops or [self._root])[0].location


def _is_number(value: Value) -> bool:
    op = traversal.defining_op(value)
    return op is not None and op.name == "arith.constant" and not types.is_tensor(value.type)


def _dim_params(node: Node) -> list[str]:
    return [name for name, kind in node.record.params.items() if kind is Param.DIMS]


def _dims_of(node: Node) -> list[Dim]:
    return [dim for name in _dim_params(node) for dim in node[name]]
