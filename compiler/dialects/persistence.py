"""Turn weights that an entry point reads into the state that it is given."""

from collections.abc import Mapping

from mlir import ir

from tensorc.dialects import model as models
from tensorc.dialects import traversal
from tensorc.dialects.builder import mlir_type
from tensorc.dialects.model import Model, State
from tensorc.dialects.types import TensorType


def weight_ops(function: ir.Operation) -> list[tuple[str, ir.Operation]]:
    ops = (op for op in traversal.walk(function) if op.name == "tc.weight")
    return [(op.attributes["name"].value, op) for op in ops]


def read_as_state(model: Model, function: ir.Operation, states: Mapping[str, State]) -> None:
    """`function` gets an argument for each of `states`, in place of the weight named by its key."""
    block = traversal.body(function)
    attributes = list(
        function.attributes.get("arg_attrs") or [ir.DictAttr.get({})] * len(block.arguments)
    )
    arguments: dict[str, ir.Value] = {}
    for state in states.values():
        if state.name not in arguments:
            type = mlir_type(TensorType(state.initial.shape, state.initial.dtype))
            arguments[state.name] = block.add_argument(type, function.location)
            attributes.append(ir.DictAttr.get(model.declare(state)))
    for name, op in weight_ops(function):
        if name in states:
            op.result.replace_all_uses_with(arguments[states[name].name])
            op.erase()
    function.attributes["arg_attrs"] = ir.ArrayAttr.get(attributes)
    traversal.set_result_types(function, [x.type for x in traversal.terminator(block).operands])


def rename_state(function: ir.Operation, renamed: Mapping[str, Mapping[str, ir.Attribute]]) -> None:
    """Each value is what `Model.declare` gave for the state that replaces the one of its key."""
    if not renamed:
        return
    each = zip(traversal.body(function).arguments, function.attributes["arg_attrs"], strict=True)
    arguments = [
        old if (name := models.argument_state(x)) is None else ir.DictAttr.get(dict(renamed[name]))
        for x, old in each
    ]
    function.attributes["arg_attrs"] = ir.ArrayAttr.get(arguments)
    results = models.result_states(function)
    models.mark_results(function, [name and renamed[name][models.STATE].value for name in results])
