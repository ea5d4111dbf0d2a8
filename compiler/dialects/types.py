"""Element types and tensor types, as NumPy and as MLIR spell them.

Signless MLIR integers are signed here; unsigned ones are `ui8` and so on; `i1` is bool.
"""

import functools
from dataclasses import dataclass
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
import numpy.typing as npt
from mlir import ir

from tensorc.dialects import dims
from tensorc.dialects.diagnostics import InvalidOp
from tensorc.dialects.dims import Dim, Shape

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = npt.NDArray[Any]

MAX_RANK = 24
MAX_ELEMENTS = 2**56

BOOL: DType = np.dtype(np.bool_)
I32: DType = np.dtype(np.int32)
I64: DType = np.dtype(np.int64)
F16: DType = np.dtype(np.float16)
BF16: DType = np.dtype(ml_dtypes.bfloat16)
F32: DType = np.dtype(np.float32)
F64: DType = np.dtype(np.float64)

SPELLINGS: dict[DType, str] = {
    BOOL: "i1",
    **{np.dtype(f"int{bits}"): f"i{bits}" for bits in (8, 16, 32, 64)},
    **{np.dtype(f"uint{bits}"): f"ui{bits}" for bits in (8, 16, 32, 64)},
    F16: "f16",
    BF16: "bf16",
    F32: "f32",
    F64: "f64",
}
_DTYPES = {spelling: dtype for dtype, spelling in SPELLINGS.items()}


@dataclass(frozen=True)
class TensorType:
    shape: Shape
    dtype: DType

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return dims.product(self.shape)

    def to_mlir(self) -> ir.Type:
        dynamic = ir.ShapedType.get_dynamic_size()
        sizes = [size if isinstance(size, int) else dynamic for size in self.shape]
        return ir.RankedTensorType.get(sizes, element_type(self.dtype))

    def __str__(self) -> str:
        return f"{_dtype_text(self.dtype)}[{', '.join(map(str, self.shape))}]"


@functools.cache
def _dtype_text(dtype: DType) -> str:
    """NumPy is slow at this, and type rules word their messages before they know of a failure."""
    return str(dtype)


def kind(dtype: DType) -> str:
    """NumPy's kind letter (b, i, u or f), with bfloat16 among the floats."""
    return "f" if dtype == BF16 else dtype.kind


def is_float(dtype: DType) -> bool:
    return kind(dtype) == "f"


def accumulator(dtype: DType) -> DType:
    """The type in which values of `dtype` are summed."""
    return F32 if dtype in (F16, BF16) else dtype


@functools.cache
def element_type(dtype: DType) -> ir.Type:
    if dtype not in SPELLINGS:
        raise InvalidOp(f"dtype {dtype} is not supported; use a float, an integer or bool")
    return ir.Type.parse(SPELLINGS[dtype])


def signless_type(dtype: DType) -> ir.Type:
    """The type on which `arith` computes with values of `dtype`."""
    return element_type(np.dtype(f"i{dtype.itemsize}") if dtype.kind == "u" else dtype)


@functools.cache
def dtype_of(type: ir.Type) -> DType:
    """The dtype of a tensor type's elements, or of a scalar type. `index` is int64."""
    spelling = str(type.element_type if is_tensor(type) else type)
    if spelling == "index":
        return I64
    if spelling not in _DTYPES:
        raise InvalidOp(f"type {type} is not supported; use ranked tensors of floats or integers")
    return _DTYPES[spelling]


def is_tensor(type: ir.Type) -> bool:
    return isinstance(type, ir.RankedTensorType)


def static_sizes(type: ir.Type) -> list[int | None]:
    """A tensor type's sizes, with None for each `?`."""
    return [None if size < 0 else size for size in type.shape]


def format_shape(shape: Shape) -> str:
    return f"[{', '.join(map(str, shape))}]"
