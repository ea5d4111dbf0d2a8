"""Put a grid function in the form that fusion and the back ends need.

Before:  %x = tc.load_window %array ...;  %c = tc.constant;  %y = tc.assembly %portable ...
After:   %x = tc.window %array ...;       %c is an argument;  %y is %portable, or one vendor's code

A `tc.window` is a view, so its users read the array themselves. That is right if nothing writes
the array, and pays if they read along its lines, and do not come back as a product does.
"""

from mlir import ir

from tensorc.dialects import grids, traversal
from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.nodes import Node
from tensorc.dialects.ops import OPS
from tensorc.dialects.records import Kind
from tensorc.passes import expansion


def prepare_for_fusion(module: ir.Module, language: str | None) -> None:
    """`language` is the parameter of `tc.assembly` that the target takes."""
    for function in grids.functions(module):
        b = Builder()
        for op in list(traversal.walk(function)):
            if op.name == "tc.load_window":
                _read_in_place(b, b.node(op), grids.written(function))
            elif op.name == "tc.assembly":
                _choose_code(b, op, language)
        expansion.expand(function)
        _pass_data(module, function)


def _read_in_place(b: Builder, load: Node, written: list[int]) -> None:
    array, shape = load.inputs[0], b.shape(load.result)
    is_whole = not any(load["low"]) and load["high"] == shape
    strides = [stride for stride, size in zip(load["strides"], shape, strict=True) if size != 1]
    is_along_lines = not strides or strides[-1] in (0, 1)
    is_constant = array.arg_number not in written
    if is_whole and is_along_lines and is_constant and not _is_multiplied(load.result):
        with ir.InsertionPoint(load.op), load.op.location:
            place = {name: load[name] for name in ("starts", "strides")}
            view = b.create("tc.window", [array], shape=shape, **place)
        load.result.replace_all_uses_with(view)
        b.erase(load.op)


def _is_multiplied(value: Value) -> bool:
    users = [(op, OPS[op.name].kind) for op in traversal.users(value) if op.name in OPS]
    return any(
        kind is Kind.CONTRACTION
        or ((kind is Kind.VIEW or op.name == "tc.cast") and _is_multiplied(op.result))
        for op, kind in users
    )


def _choose_code(b: Builder, op: ir.Operation, language: str | None) -> None:
    for other in {"ptx", "amdgcn"} - {language}:
        op.attributes[other] = ir.StringAttr.get("")
    if language is None or not op.attributes[language].value:
        op.result.replace_all_uses_with(op.operands[0])
        b.erase(op)


def _pass_data(module: ir.Module, function: ir.Operation) -> None:
    """The host function knows how to get constants and weights to any device."""
    b, calls = Builder(), grids.launches(module, function)
    stored = [op for op in traversal.walk(function) if op.name in ("tc.constant", "tc.weight")]
    data = [op for op in stored if op.name == "tc.weight" or b.type(op.result).size != 1]
    if not data:
        return
    for call in calls:
        with ir.InsertionPoint(call), call.location:
            operands = [*call.operands, *(traversal.clone(op, {}).result for op in data)]
            callee = {"callee": call.attributes["callee"]}
            longer = ir.Operation.create("func.call", call.results.types, operands, callee)
        for old, new in zip(call.results, longer.results, strict=True):
            old.replace_all_uses_with(new)
        call.erase()
    block = traversal.body(function)
    for op in data:
        op.result.replace_all_uses_with(block.add_argument(op.result.type, op.location))
        op.erase()
    if "arg_attrs" in function.attributes:
        each = [*function.attributes["arg_attrs"], *[ir.DictAttr.get({})] * len(data)]
        function.attributes["arg_attrs"] = ir.ArrayAttr.get(each)
    traversal.set_result_types(function, [x.type for x in traversal.terminator(block).operands])
