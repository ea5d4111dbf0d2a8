"""What a name in a graph stands for, and ONNX's tensors and element types as NumPy's."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from mlir import ir
from onnx import TensorProto, helper

from tensorc.dialects import types
from tensorc.dialects.diagnostics import InvalidOp
from tensorc.dialects.types import Array, DType


@dataclass(frozen=True, eq=False)
class Stored:
    """A tensor that is known at compile time. It enters the IR only where it is read."""

    array: Array
    name: str = "constant"
    is_initializer: bool = False


Item: TypeAlias = "ir.Value | Stored | list[Item] | None"
"""A tensor, a sequence, or nothing: an omitted input or an empty optional."""


def type_name(code: int) -> str:
    """As the specification writes it, in `tensor(float)`."""
    known = code in TensorProto.DataType.values()
    return TensorProto.DataType.Name(code).lower() if known else f"number {code}"


def stored_dtype(code: int) -> DType:
    """The dtype of any tensor in a file, which may be one that the dialect lacks."""
    try:
        return np.dtype(helper.tensor_dtype_to_np_dtype(code))
    except KeyError:
        raise InvalidOp(f"the element type {type_name(code)} is not known") from None


def dtype_of(code: int) -> DType:
    dtype = stored_dtype(code)
    if not types.is_supported(dtype):
        raise InvalidOp(
            f"the element type {type_name(code)} is not supported; "
            "use bool, an integer of 8 to 64 bits, or a float of 16 to 64 bits"
        )
    return dtype


def code_of(dtype: DType) -> int:
    return int(helper.np_dtype_to_tensor_dtype(dtype))
