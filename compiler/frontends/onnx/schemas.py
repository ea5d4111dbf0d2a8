"""What a schema says of a node: whether it is well formed, and the function that defines it."""

import functools
from collections.abc import Mapping
from typing import Any

import onnx
from onnx import AttributeProto, FunctionProto, NodeProto, TypeProto, helper
from onnx.defs import OpSchema

from tensorc.dialects.diagnostics import InvalidOp
from tensorc.dialects.types import DType
from tensorc.frontends.onnx import tensors
from tensorc.frontends.onnx.calls import Call
from tensorc.frontends.onnx.tensors import Item, Stored


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else name


def opsets_of(owner: onnx.ModelProto | FunctionProto) -> dict[str, int]:
    return {domain_of(entry.domain): entry.version for entry in owner.opset_import}


@functools.lru_cache(maxsize=4096)
def find(domain: str, op_type: str, opset: int) -> OpSchema | None:
    try:
        return onnx.defs.get_schema(op_type, opset, domain)
    except (onnx.defs.SchemaError, TypeError):
        return None


# The package's stubs leave out what schemas say of functions, hence `Any` here and below.
def has_function(schema: Any) -> bool:
    return schema is not None and (schema.has_function or schema.has_context_dependent_function)


def check(c: Call, schema: OpSchema) -> None:
    counts = (
        ("inputs", c.input_count, schema.min_input, schema.max_input),
        ("outputs", c.output_count, schema.min_output, schema.max_output),
    )
    for what, count, least, most in counts:
        if not least <= count <= most:
            bound = f"at least {least}" if count < least else f"at most {most}"
            raise InvalidOp(f"in opset {c.opset} the op has {bound} {what}, got {count}")
    _check_attributes(c, schema.attributes)
    formals = schema.inputs
    bound_types: dict[str, DType] = {}
    for position, item in enumerate(c.inputs):
        formal = formals[min(position, len(formals) - 1)]
        if item is None and not _may_be_absent(formal):
            raise InvalidOp(f"the input {formal.name} is missing")
        if item is None or isinstance(item, list):
            continue
        dtype = c.input_dtype(position)
        name = tensors.type_name(tensors.code_of(dtype))
        if not {f"tensor({name})", f"optional(tensor({name}))"} & formal.types:
            raise InvalidOp(f"in opset {c.opset} the input {formal.name} cannot be a {name} tensor")
        if formal.is_homogeneous and bound_types.setdefault(formal.type_str, dtype) != dtype:
            raise InvalidOp(
                f"the input {formal.name} must be {bound_types[formal.type_str]} like the one "
                f"before it, got {dtype}; insert a Cast"
            )


def _may_be_absent(formal: OpSchema.FormalParameter) -> bool:
    is_omissible = formal.option == OpSchema.FormalParameterOption.Optional
    return is_omissible or any(name.startswith("optional") for name in formal.types)


def _check_attributes(c: Call, declared: Mapping[str, OpSchema.Attribute]) -> None:
    for name, attribute in c.attributes.items():
        if name not in declared:
            raise InvalidOp(f"in opset {c.opset} the op has no attribute {name}")
        found, wanted = attribute.proto.type, declared[name].type.value  # type: ignore[attr-defined]
        if found != wanted:
            names = [AttributeProto.AttributeType.Name(kind).lower() for kind in (wanted, found)]
            raise InvalidOp(f"the attribute {name} must be of type {names[0]}, got {names[1]}")
    for name, formal in declared.items():
        if formal.required and name not in c.attributes:
            raise InvalidOp(f"the attribute {name} is missing")


def function_of(c: Call) -> FunctionProto:
    """The body that the schema gives this node, which may depend on its attributes and types."""
    schema: Any = c.schema
    if not has_function(schema):
        raise InvalidOp("the op is not supported")
    dependent = schema.context_dependent_function_opset_versions
    versions = [*dependent, *schema.function_opset_versions]
    version = max((n for n in versions if n <= c.opset), default=min(versions))
    function = FunctionProto()
    if version not in dependent:
        function.ParseFromString(schema.get_function_with_opset_version(version))
        return function
    node = NodeProto(op_type=c.op_type, input=c.node.input, output=c.node.output)
    for position, item in enumerate(c.inputs):
        node.input[position] = "" if item is None else node.input[position]
    for name, attribute in c.attributes.items():
        node.attribute.append(attribute.proto)
        node.attribute[-1].name = name
    input_types = [_type_of(c, item).SerializeToString() for item in c.inputs]
    build = schema.get_context_dependent_function_with_opset_version
    try:
        function.ParseFromString(build(version, node.SerializeToString(), input_types))
    except (ValueError, RuntimeError, onnx.shape_inference.InferenceError) as problem:
        raise InvalidOp(f"ONNX does not define the op for these inputs: {problem}") from None
    if not function.node:
        raise InvalidOp("ONNX does not define the op for these inputs and attributes")
    return function


def _type_of(c: Call, item: Item) -> TypeProto:
    if item is None:
        return TypeProto()
    if isinstance(item, list):
        return helper.make_sequence_type_proto(_type_of(c, item[0] if item else None))
    if isinstance(item, Stored):
        return helper.make_tensor_type_proto(tensors.code_of(item.array.dtype), item.array.shape)
    sizes = [size if isinstance(size, int) else None for size in c.b.shape(item)]
    return helper.make_tensor_type_proto(tensors.code_of(c.b.dtype(item)), sizes)
