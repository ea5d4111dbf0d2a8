"""Checks that IRDL cannot express: each op's type rule, over symbolic sizes."""

from mlir import ir

from tensorc.dialects import traversal, types
from tensorc.dialects.builder import mlir_type
from tensorc.dialects.diagnostics import InvalidOp, blaming
from tensorc.dialects.grids import GRID
from tensorc.dialects.model import (
    ARGUMENT_NAME,
    INITIAL,
    REMARKS,
    STATE,
    WEIGHTS_FILE,
    recipe_module,
)
from tensorc.dialects.nodes import Node
from tensorc.dialects.ops import OPS
from tensorc.dialects.records import Needs
from tensorc.dialects.shapes import DIM_NAMES, IS_SIZE, KERNEL, Shapes
from tensorc.dialects.types import TensorType


def verify(module: ir.Module) -> None:
    """Raise `CompileError` at the first op that is wrong."""
    module.operation.verify()
    with blaming(module.operation.location):
        _verify_module_attributes(module.operation.attributes)
    for function in traversal.functions(module):
        with blaming(function.location):
            _verify_attributes(function)
    if (holder := recipe_module(module)) is not None:
        for recipe in traversal.operations(traversal.body(holder)):
            with blaming(recipe.location):
                _verify_recipe(recipe)
    shapes = Shapes()
    for op in traversal.walk(module.operation):
        if op.name in OPS:
            with blaming(op.location):
                _verify_op(shapes, shapes.node(op))


def _verify_module_attributes(attributes: ir.OpAttributeMap) -> None:
    if WEIGHTS_FILE in attributes and not isinstance(attributes[WEIGHTS_FILE], ir.StringAttr):
        raise InvalidOp(f"{WEIGHTS_FILE} is a string")
    if REMARKS in attributes and not _lists_strings(attributes[REMARKS]):
        raise InvalidOp(f"{REMARKS} is a list of strings")


def _lists_strings(found: ir.Attribute) -> bool:
    return isinstance(found, ir.ArrayAttr) and all(isinstance(x, ir.StringAttr) for x in found)


def _is_defined(function: ir.Operation) -> bool:
    return function.name == "func.func" and len(traversal.blocks(function)) == 1


def _verify_recipe(recipe: ir.Operation) -> None:
    type = recipe.attributes["function_type"].value if _is_defined(recipe) else None
    if type is None or (len(type.inputs), len(type.results)) != (0, 1):
        raise InvalidOp("a recipe is a function of one block, with no arguments and one result")


def _verify_attributes(function: ir.Operation) -> None:
    if KERNEL in function.attributes and not (
        traversal.is_private(function) and _is_defined(function)
    ):
        raise InvalidOp(f"a function with {KERNEL} is private, and has a body of one block")
    if KERNEL in function.attributes and GRID in function.attributes:
        raise InvalidOp(f"a function has {KERNEL} or {GRID}, not both")
    for key in ("arg_attrs", "res_attrs"):
        for attributes in function.attributes.get(key) or []:
            texts = [attributes[name] for name in (ARGUMENT_NAME, STATE) if name in attributes]
            names_axes = DIM_NAMES not in attributes or _lists_strings(attributes[DIM_NAMES])
            if not names_axes or not all(isinstance(text, ir.StringAttr) for text in texts):
                raise InvalidOp(f"{ARGUMENT_NAME} and {STATE} are strings; {DIM_NAMES} lists some")
            if INITIAL in attributes:
                is_state = key == "arg_attrs" and STATE in attributes
                if not is_state or not isinstance(attributes[INITIAL], ir.StringAttr):
                    raise InvalidOp(f"{INITIAL} names a weight, on an argument with {STATE}")
            if IS_SIZE in attributes and not traversal.is_private(function):
                raise InvalidOp(f"only a kernel may take {IS_SIZE} on trust; use tc.assert")


def _verify_op(shapes: Shapes, node: Node) -> None:
    is_computed = node.record.lower or node.record.expand or node.name == "tc.constant"
    if not is_computed and KERNEL in node.op.parent.attributes:
        raise InvalidOp(f"{node.name} belongs in an entry point, not in a kernel")
    for operand in node.inputs:
        if not types.is_tensor(operand.type) and node.name != "tc.assert":
            raise InvalidOp(f"{node.name} takes ranked tensors, got {operand.type}")
    if len(node.inputs) < sum(not name.startswith("*") for name in node.record.operands):
        raise InvalidOp(f"{node.name} takes the tensors {', '.join(node.record.operands)}")
    for position, inferred in enumerate(shapes.infer(node, Needs())):
        declared = node.op.results[position].type
        if not _agrees(declared, inferred):
            raise InvalidOp(f"{node.name} gives {mlir_type(inferred)} here, not {declared}")


def _agrees(declared: ir.Type, inferred: TensorType | str) -> bool:
    """A `?` may hide a known size. A static size that is only claimed is checked at run time."""
    if declared == mlir_type(inferred):
        return True
    if isinstance(inferred, str) or not types.is_tensor(declared):
        return False
    sizes = types.static_sizes(declared)
    return (types.dtype_of(declared), len(sizes)) == (inferred.dtype, inferred.rank) and all(
        size in (None, found) or not isinstance(found, int)
        for size, found in zip(sizes, inferred.shape, strict=True)
    )
