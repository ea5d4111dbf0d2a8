"""Element types and tensor types, as NumPy and as MLIR spell them.

Signless MLIR integers are signed here; unsigned ones are `ui8` and so on; `i1` is bool.
"""

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import numpy.typing as npt
from mlir import ir

from tensorc.dialects import dims
from tensorc.dialects.diagnostics import InvalidOp
from tensorc.dialects.dims import Dim, Shape
from tensorc.runtime.arrays import dtype_named

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = npt.NDArray[Any]

MAX_RANK = 24
MAX_ELEMENTS = 2**56

BOOL: DType = np.dtype(np.bool_)
I8: DType = np.dtype(np.int8)
U8: DType = np.dtype(np.uint8)
I16: DType = np.dtype(np.int16)
I32: DType = np.dtype(np.int32)
I64: DType = np.dtype(np.int64)
F16: DType = np.dtype(np.float16)
F32: DType = np.dtype(np.float32)
F64: DType = np.dtype(np.float64)

NAMES: dict[str, str] = {
    "bool": "i1",
    **{f"int{bits}": f"i{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"ui{bits}" for bits in (8, 16, 32, 64)},
    "float16": "f16",
    "bfloat16": "bf16",
    "float32": "f32",
    "float64": "f64",
}
"""MLIR's spelling of each supported dtype, by its name."""
_NAMES_BY_SPELLING = {spelling: name for name, spelling in NAMES.items()}

# These two are made on first use, because ml_dtypes takes longer to import than a small program
# to compile. To test a dtype, use `is_bfloat16`, `is_half` or `is_supported`.
BF16: DType
SPELLINGS: dict[DType, str]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name == "BF16":
            return dtype_named("bfloat16")
        if name == "SPELLINGS":
            return {dtype_named(name): spelling for name, spelling in NAMES.items()}
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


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
        return _tensor_type(tuple(sizes), self.dtype)

    def __str__(self) -> str:
        return f"{_dtype_text(self.dtype)}[{', '.join(map(str, self.shape))}]"


@functools.lru_cache(maxsize=4096)
def _tensor_type(sizes: tuple[int, ...], dtype: DType) -> ir.Type:
    return ir.RankedTensorType.get(list(sizes), element_type(dtype))


@functools.cache
def _dtype_text(dtype: DType) -> str:
    """NumPy is slow at this, and type rules word their messages before they know of a failure."""
    return str(dtype)


def is_supported(dtype: DType) -> bool:
    return _dtype_text(dtype) in NAMES


def is_bfloat16(dtype: DType) -> bool:
    return _dtype_text(dtype) == "bfloat16"


def is_half(dtype: DType) -> bool:
    return _dtype_text(dtype) in ("float16", "bfloat16")


def float_limits(dtype: DType) -> Any:
    """`np.finfo`, for bfloat16 too."""
    if not is_bfloat16(dtype):
        return np.finfo(dtype)
    import ml_dtypes

    return ml_dtypes.finfo(dtype)


def kind(dtype: DType) -> str:
    """NumPy's kind letter (b, i, u or f), with bfloat16 among the floats."""
    return "f" if is_bfloat16(dtype) else dtype.kind


def is_float(dtype: DType) -> bool:
    return kind(dtype) == "f"


def accumulator(dtype: DType) -> DType:
    """The type in which values of `dtype` are summed."""
    return F32 if is_half(dtype) else dtype


@functools.cache
def element_type(dtype: DType) -> ir.Type:
    if not is_supported(dtype):
        raise InvalidOp(f"dtype {dtype} is not supported; use a float, an integer or bool")
    return ir.Type.parse(NAMES[_dtype_text(dtype)])


def signless_type(dtype: DType) -> ir.Type:
    """The type on which `arith` computes with values of `dtype`."""
    return element_type(np.dtype(f"i{dtype.itemsize}") if dtype.kind == "u" else dtype)


@functools.cache
def dtype_of(type: ir.Type) -> DType:
    """The dtype of a tensor type's elements, or of a scalar type. `index` is int64."""
    spelling = str(type.element_type if is_tensor(type) else type)
    if spelling == "index":
        return I64
    if spelling not in _NAMES_BY_SPELLING:
        raise InvalidOp(f"type {type} is not supported; use ranked tensors of floats or integers")
    return dtype_named(_NAMES_BY_SPELLING[spelling])


def is_tensor(type: ir.Type) -> bool:
    return isinstance(type, ir.RankedTensorType)


@functools.lru_cache(maxsize=4096)
def static_shape(type: ir.Type) -> tuple[int, ...] | None:
    """The shape of a type that has no `?`. A scalar's is empty."""
    if not is_tensor(type):
        return ()
    return tuple(type.shape) if type.has_static_shape else None


def static_sizes(type: ir.Type) -> list[int | None]:
    """A tensor type's sizes, with None for each `?`."""
    return [None if size < 0 else size for size in type.shape]


def format_shape(shape: Shape) -> str:
    return f"[{', '.join(map(str, shape))}]"
