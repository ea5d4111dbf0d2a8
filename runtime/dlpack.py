"""DLPack's tensors, for memory on a GPU, which NumPy does not read."""

import ctypes
from ctypes import POINTER, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorc.runtime.arrays import dtype_named

CPU = 1
DEVICE_TYPES = {"cuda": 2, "rocm": 10}
CUDA_MANAGED = 13
HOST_DEVICE_TYPES = (CPU, 3, 11)
"""With each vendor's pinned memory."""

READ_ONLY, IS_COPIED = 1, 2
NO_STREAM = -1

_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}
_CODES = {kind: code for code, kind in _KINDS.items()}


class Tensor(ctypes.Structure):
    """`DLTensor`."""

    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class Versioned(ctypes.Structure):
    """`DLManagedTensorVersioned`. The older `DLManagedTensor` begins with its tensor."""

    _fields_ = (
        ("major", c_uint32),
        ("minor", c_uint32),
        ("manager", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("tensor", Tensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@dataclass(frozen=True, slots=True)
class View:
    """Elements in a GPU's memory, which last as long as `owner`."""

    owner: object
    address: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None = None
    """In bytes. None is dense and row-major."""
    is_writable: bool = True


def describe(
    address: int, device_type: int, dtype: np.dtype[Any], shape: tuple[int, ...]
) -> Tensor:
    code = _CODES[dtype.name.rstrip("0123456789")]
    sizes = (c_int64 * len(shape))(*shape)
    return Tensor(address, device_type, 0, len(shape), code, 8 * dtype.itemsize, 1, sizes)


def borrow(value: Any, stream: int) -> View:
    """The memory of `value`, whose producer makes `stream` wait until it is ready."""
    if getattr(value, "requires_grad", False):
        value = value.detach()
    try:
        capsule = value.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:
        capsule = value.__dlpack__(stream=stream)
    # The capsule keeps its name, and so calls the producer's deleter when the view goes.
    name = _capsule_name(capsule)
    if name == b"dltensor":
        tensor, flags = Tensor.from_address(_capsule_pointer(capsule, name)), 0
    else:
        managed = Versioned.from_address(_capsule_pointer(capsule, b"dltensor_versioned"))
        if managed.major != 1:
            raise BufferError(f"it has DLPack version {managed.major}, not 1")
        tensor, flags = managed.tensor, managed.flags
    dtype, shape = _dtype(tensor), tuple(tensor.shape[: tensor.ndim])
    strides = None
    if tensor.strides and not _is_dense(shape, steps := tensor.strides[: tensor.ndim]):
        strides = tuple(step * dtype.itemsize for step in steps)
    address = (tensor.data or 0) + tensor.byte_offset
    return View(capsule, address, dtype, shape, strides, not flags & (READ_ONLY | IS_COPIED))


def _dtype(tensor: Tensor) -> np.dtype[Any]:
    kind = _KINDS.get(tensor.code)
    if kind is None or tensor.lanes != 1:
        raise BufferError(f"its elements are of DLPack type {tensor.code}, in {tensor.lanes} lanes")
    return dtype_named("bool" if (kind, tensor.bits) == ("bool", 8) else f"{kind}{tensor.bits}")


def _is_dense(shape: tuple[int, ...], strides: list[int]) -> bool:
    dense = 1
    for size, stride in zip(reversed(shape), reversed(strides), strict=True):
        if size != 1 and stride != dense:
            return 0 in shape
        dense *= size
    return True
