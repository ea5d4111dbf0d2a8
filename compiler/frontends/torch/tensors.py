"""PyTorch's dtypes and tensors as NumPy's, and back."""

from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from tensorc.dialects import types
from tensorc.dialects.diagnostics import InvalidOp
from tensorc.dialects.types import Array, DType
from tensorc.runtime.arrays import dtype_named

_NAMES: dict[torch.dtype, str] = {getattr(torch, name): name for name in types.NAMES}

WRAPPED = "tensorc_wrapped"
"""The attribute that holds the user's module while it is exported."""


def own_name(target: str) -> str:
    """A tensor's name in the state dict of the user's module."""
    return target.removeprefix(f"{WRAPPED}.")


def dtype_of(dtype: torch.dtype) -> DType:
    if dtype not in _NAMES:
        raise InvalidOp(f"dtype {dtype} is not supported; use a float, an integer or bool")
    return dtype_named(_NAMES[dtype])


def torch_dtype(dtype: DType) -> torch.dtype:
    found: torch.dtype = getattr(torch, dtype.name)
    return found


def to_array(tensor: torch.Tensor, name: str) -> Array:
    """An array over the tensor's own memory."""
    dtype = dtype_of(tensor.dtype)
    is_plain = type(tensor.detach()) is torch.Tensor and tensor.layout == torch.strided
    if not is_plain or tensor.device.type != "cpu":
        found = f"a {type(tensor).__name__} with layout {tensor.layout} on {tensor.device}"
        raise InvalidOp(f"{name} is {found}; use a dense tensor on the CPU")
    tensor = tensor.detach().resolve_neg()
    if types.is_bfloat16(dtype):
        return tensor.view(torch.int16).numpy().view(dtype)
    return tensor.numpy()


def from_array(array: Any) -> torch.Tensor:
    """A tensor over the memory of a program's result, be that on the host or on a GPU."""
    if not isinstance(array, np.ndarray):
        return torch.utils.dlpack.from_dlpack(array)
    if types.is_bfloat16(array.dtype):
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def address(tensor: Any) -> int:
    """Unlike `data_ptr()`, this asks for no right to write."""
    found: int = tensor.const_data_ptr()
    return found


def bits_of(tensor: torch.Tensor) -> Array:
    """The elements as unsigned integers, read-only. It does not keep the tensor alive."""
    size = tensor.element_size()
    interface = {
        "version": 3,
        "shape": tuple(tensor.shape),
        "strides": tuple(stride * size for stride in tensor.stride()),
        "typestr": f"<u{size}",
        "data": (address(tensor), True),
    }
    return np.atleast_1d(np.asarray(SimpleNamespace(__array_interface__=interface)))


def memory(tensor: torch.Tensor) -> object:
    """Equal for tensors that are tied to each other."""
    if tensor.layout != torch.strided or not tensor.numel():
        return id(tensor)
    return tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


def placeholder(shape: list[int], dtype: DType) -> torch.Tensor:
    """A contiguous stand-in for an input. Export reads no values, so its pages stay untouched."""
    if not types.is_supported(dtype):
        raise InvalidOp(f"an input has dtype {dtype}; use a float, an integer or bool")
    return torch.from_numpy(np.zeros(shape, f"i{dtype.itemsize}")).view(torch_dtype(dtype))
