"""A tc op's operands and parameters, to and from their MLIR form."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from mlir import ir

from tensorc.dialects import limits, num, types
from tensorc.dialects.diagnostics import InvalidOp
from tensorc.dialects.dims import Dim
from tensorc.dialects.ops import OPS
from tensorc.dialects.records import MOST_MIXED_OPERANDS, MOST_MIXED_RESULTS, OpDef, Param
from tensorc.dialects.types import BOOL, Array

_DYNAMIC = "?"


@dataclass(frozen=True)
class Node:
    """A view of one tc op. It does not follow later changes to the op's operands."""

    op: ir.Operation
    record: OpDef
    inputs: list[ir.Value]
    params: dict[str, Any]

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def result(self) -> ir.Value:
        return self.op.result

    def __getitem__(self, param: str) -> Any:
        return self.params[param]


def decode(op: ir.Operation, dim_of: Callable[[ir.Value], Dim]) -> Node:
    record = OPS[op.name]
    operands = list(op.operands)
    sizes = [value for value in operands if isinstance(value.type, ir.IndexType)]
    inputs = operands[: len(operands) - len(sizes)]
    pending = iter(sizes)
    params = {}
    for name, kind in record.params.items():
        try:
            params[name] = _decode(kind, op.attributes[name], lambda: dim_of(next(pending)))
        except (KeyError, ValueError, TypeError, StopIteration):
            raise InvalidOp(f"{op.name} needs the attribute {name}: {kind.value}") from None
    if next(pending, None) is not None:
        raise InvalidOp(f"{op.name} has more index operands than '?' in its attributes")
    return Node(op, record, inputs, params)


def encode(
    record: OpDef, params: Mapping[str, Any], index_of: Callable[[Dim], ir.Value]
) -> tuple[dict[str, ir.Attribute], list[ir.Value]]:
    """The attributes and the trailing index operands that hold `params`."""
    attributes = {name: _encode(kind, params[name]) for name, kind in record.params.items()}
    lists = [params[name] for name, kind in record.params.items() if kind is Param.DIMS]
    sizes = [index_of(dim) for dims in lists for dim in dims if not isinstance(dim, int)]
    return attributes, sizes


def segments(inputs: int, sizes: int, results: int) -> dict[str, ir.Attribute]:
    """The attributes that tell IRDL how long an op's mixed lists are."""
    if inputs > MOST_MIXED_OPERANDS or results > MOST_MIXED_RESULTS:
        raise InvalidOp(
            f"an op reads at most {MOST_MIXED_OPERANDS} arrays and numbers and writes at most "
            f"{MOST_MIXED_RESULTS}, got {inputs} and {results}"
        )
    operands = [int(n < inputs) for n in range(MOST_MIXED_OPERANDS)]
    written = [int(n < results) for n in range(MOST_MIXED_RESULTS)]
    return {
        "operandSegmentSizes": ir.DenseI32ArrayAttr.get([*operands, sizes]),
        "resultSegmentSizes": ir.DenseI32ArrayAttr.get(written),
    }


def _encode(kind: Param, value: Any) -> ir.Attribute:
    match kind:
        case Param.INT:
            return num.i64_attribute(value)
        case Param.INTS | Param.DIMS:
            return ir.ArrayAttr.get([_encode_dim(dim) for dim in value])
        case Param.FLOAT:
            return ir.FloatAttr.get_f64(value)
        case Param.BOOL:
            return ir.BoolAttr.get(value)
        case Param.TEXT:
            return ir.StringAttr.get(value)
        case Param.DTYPE:
            return ir.TypeAttr.get(types.element_type(value))
        case Param.ARRAY:
            return dense_attribute(value)


def _encode_dim(dim: Dim) -> ir.Attribute:
    if not isinstance(dim, int):
        return ir.StringAttr.get(_DYNAMIC)
    if not -(2**63) <= dim < 2**63:
        raise InvalidOp(f"{dim} does not fit in int64")
    return num.i64_attribute(dim)


def _decode(kind: Param, attribute: ir.Attribute, next_size: Callable[[], Dim]) -> Any:
    if kind is Param.ARRAY:
        return dense_array(attribute)
    value = _decode_immutable(kind, attribute)
    if kind is Param.DIMS and None in value:
        # A generator would turn the `StopIteration` for a missing operand into another error.
        sizes = [next_size() if size is None else size for size in value]
        return tuple(sizes)
    return value


@functools.lru_cache(maxsize=4096)
def _decode_immutable(kind: Param, attribute: ir.Attribute) -> Any:
    """MLIR keeps one copy of each attribute, and most ops repeat a few. None stands for a `?`."""
    match kind:
        case Param.INT:
            return _integer(attribute)
        case Param.INTS:
            return tuple(map(_integer, ir.ArrayAttr(attribute)))
        case Param.DIMS:
            return tuple(
                None if isinstance(item, ir.StringAttr) else _integer(item)
                for item in ir.ArrayAttr(attribute)
            )
        case Param.FLOAT:
            return ir.FloatAttr(attribute).value
        case Param.BOOL:
            return ir.BoolAttr(attribute).value
        case Param.TEXT:
            return ir.StringAttr(attribute).value
        case Param.DTYPE:
            return types.dtype_of(ir.TypeAttr(attribute).value)


def _integer(attribute: ir.Attribute) -> int:
    integer = ir.IntegerAttr(attribute)
    if isinstance(integer.type, ir.IntegerType) and integer.type.width > 64:
        raise ValueError("the bindings abort on an integer that does not fit in 64 bits")
    return int(integer.value)


def dense_attribute(array: Array) -> ir.Attribute:
    type = types.TensorType(array.shape, array.dtype).to_mlir()
    if array.dtype == BOOL and array.size:
        return ir.DenseElementsAttr.get([ir.BoolAttr.get(bool(x)) for x in array.flat], type=type)
    raw = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    return ir.DenseElementsAttr.get(raw, type=type)


def dense_array(attribute: ir.Attribute) -> Array:
    dense = ir.DenseElementsAttr(attribute)
    shape, dtype = tuple(dense.type.shape), types.dtype_of(dense.type)
    if 0 in shape:
        return np.zeros(shape, dtype)
    limits.check_constant(math.prod(shape))
    if dense.is_splat and (dtype == BOOL or types.is_bfloat16(dtype)):
        return np.broadcast_to(np.array(dense.get_splat_value().value, dtype), shape)
    if types.is_bfloat16(dtype):
        # The bindings of MLIR 22 can read a bfloat16 attribute only if it is a splat.
        raise InvalidOp("write a bfloat16 constant as float32 and cast it")
    if dtype == BOOL:
        return np.array(list(dense.maybe_downcast()), dtype).reshape(shape)
    return np.asarray(dense).view(dtype).reshape(shape)
