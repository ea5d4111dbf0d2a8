"""Small questions about the structure of MLIR, and small edits to it."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence

from mlir import ir

from tensorc.dialects import types

LOOPS = ("scf.for", "scf.while")


def defining_op(value: ir.Value) -> ir.Operation | None:
    owner = value.owner
    return None if isinstance(owner, ir.Block) else owner.operation


def operations(block: ir.Block) -> list[ir.Operation]:
    """A snapshot of a block's ops, safe to iterate over while editing."""
    found = block.operations
    return [op.operation for op in itertools.islice(found, len(found))]


def blocks(op: ir.Operation) -> list[ir.Block]:
    regions = op.regions
    # Most ops have none, and the bindings take twenty times as long to iterate as to count.
    return [block for region in regions for block in region.blocks] if len(regions) else []


def body(op: ir.Operation) -> ir.Block:
    return op.regions[0].blocks[0]


def terminator(block: ir.Block) -> ir.Operation:
    return block.operations[len(block.operations) - 1].operation


def walk(op: ir.Operation) -> Iterator[ir.Operation]:
    """The ops nested in `op`, each before its own children."""
    for block in blocks(op):
        for child in operations(block):
            yield child
            if len(child.regions):
                yield from walk(child)


def functions(module: ir.Module) -> list[ir.Operation]:
    return [op for op in operations(module.body) if op.name == "func.func"]


def symbol_name(op: ir.Operation) -> str:
    return str(op.attributes["sym_name"].value)


def callee(call: ir.Operation) -> ir.Operation:
    module = call
    while module.name != "builtin.module":
        module = module.parent
    return ir.SymbolTable(module)[call.attributes["callee"].value].operation


def is_private(function: ir.Operation) -> bool:
    visibility = function.attributes.get("sym_visibility")
    return visibility is not None and visibility.value == "private"


def tensors(values: Iterable[ir.Value]) -> list[ir.Value]:
    return [value for value in values if types.is_tensor(value.type)]


def users(value: ir.Value) -> list[ir.Operation]:
    return [use.owner.operation for use in value.uses]


def is_used(value: ir.Value) -> bool:
    return next(iter(value.uses), None) is not None


def values_in(op: ir.Operation) -> Iterator[ir.Value]:
    """Every value that `op` or anything inside it defines."""
    for inner in (op, *walk(op)):
        yield from inner.results
        for block in blocks(inner):
            yield from block.arguments


def is_defined_in(value: ir.Value, op: ir.Operation) -> bool:
    """Whether `value` is defined inside one of `op`'s regions."""
    producer = defining_op(value)
    parent = value.owner.owner.operation if producer is None else producer.parent
    while parent is not None and parent != op:
        parent = parent.parent
    return parent is not None


def captured_values(op: ir.Operation) -> list[ir.Value]:
    """The values from outside `op` that its regions use."""
    inside = set(values_in(op))
    used = (value for inner in walk(op) for value in inner.operands)
    return list(dict.fromkeys(value for value in used if value not in inside))


def argument_attribute(argument: ir.Value, name: str) -> ir.Attribute | None:
    attributes = argument.owner.owner.attributes.get("arg_attrs")
    if attributes is None or name not in attributes[argument.arg_number]:
        return None
    return attributes[argument.arg_number][name]


def set_argument_attribute(argument: ir.Value, name: str, value: ir.Attribute) -> None:
    """Of a function that has attributes for its arguments."""
    function = argument.owner.owner
    each = [{x.name: x.attr for x in found} for found in function.attributes["arg_attrs"]]
    each[argument.arg_number][name] = value
    function.attributes["arg_attrs"] = ir.ArrayAttr.get(list(map(ir.DictAttr.get, each)))


def clone(op: ir.Operation, mapping: dict[ir.Value, ir.Value]) -> ir.Operation:
    """Copy `op` to the insertion point, reading through `mapping` and adding its results."""
    copy = op.clone(ip=ir.InsertionPoint.current).operation
    for inner in (copy, *walk(copy)):
        for position, operand in enumerate(list(inner.operands)):
            if operand in mapping:
                inner.operands[position] = mapping[operand]
    mapping.update(zip(op.results, copy.results, strict=True))
    return copy


def create_function(
    name: str,
    argument_types: Sequence[ir.Type],
    argument_attributes: Sequence[Mapping[str, ir.Attribute]] = (),
    private: bool = False,
) -> ir.Operation:
    """An empty function at the insertion point. `finish_function` gives it its results."""
    attributes = {
        "sym_name": ir.StringAttr.get(name),
        "function_type": ir.TypeAttr.get(ir.FunctionType.get(list(argument_types), [])),
    }
    if private:
        attributes["sym_visibility"] = ir.StringAttr.get("private")
    if any(argument_attributes):
        each = [ir.DictAttr.get(dict(found)) for found in argument_attributes]
        attributes["arg_attrs"] = ir.ArrayAttr.get(each)
    function = ir.Operation.create("func.func", attributes=attributes, regions=1).operation
    function.regions[0].blocks.append(*argument_types)
    return function


def finish_function(function: ir.Operation, results: Sequence[ir.Value]) -> None:
    ir.Operation.create("func.return", [], list(results), ip=ir.InsertionPoint(body(function)))
    set_result_types(function, [result.type for result in results])


def set_result_types(function: ir.Operation, result_types: Sequence[ir.Type]) -> None:
    type = ir.FunctionType.get(list(body(function).arguments.types), list(result_types))
    function.attributes["function_type"] = ir.TypeAttr.get(type)
