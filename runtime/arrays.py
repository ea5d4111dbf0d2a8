"""Callers' tensors as NumPy arrays, without a copy."""

import ctypes
import sys
from typing import Any

import numpy as np
import numpy.typing as npt

from tensorc.runtime.errors import InputError

_POINTER_AT = ctypes.c_size_t.from_address
_OBJECT_HEAD = object.__basicsize__


def _address_by_layout(array: npt.NDArray[Any]) -> int:
    """As `PyArray_DATA` in NumPy's C interface finds it: first after the object's head."""
    return _POINTER_AT(id(array) + _OBJECT_HEAD).value


def _address_by_asking(array: npt.NDArray[Any]) -> int:
    return array.ctypes.data


def _knows_layout() -> bool:
    view = np.empty(2)[1:]
    return sys.implementation.name == "cpython" and _address_by_layout(view) == view.ctypes.data


# Asking takes longer than all the rest of a tiny call.
address_of = _address_by_layout if _knows_layout() else _address_by_asking


def dtype_named(name: str) -> np.dtype[Any]:
    if name == "bfloat16":
        # Only when needed: ml_dtypes 0.7 takes several times as long as NumPy to import.
        import ml_dtypes

        bfloat16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
        return bfloat16
    return np.dtype(name)


def is_array(value: object) -> bool:
    return isinstance(value, np.generic) or hasattr(value, "__dlpack__")


def refuse_lazy_negation(value: Any, name: str) -> None:
    """PyTorch may keep a tensor's sign as a flag, which DLPack drops."""
    if hasattr(value, "is_neg") and value.is_neg():
        raise InputError(f"input {name} is a negated view; pass its resolve_neg()")


def as_array(value: Any, name: str) -> npt.NDArray[Any]:
    if type(value) is np.ndarray:
        return value
    # Naming `np.ma` imports it.
    if isinstance(value, np.ndarray) and isinstance(value, np.ma.MaskedArray):
        raise InputError(f"input {name} is a masked array; pass its data and its mask apart")
    if isinstance(value, np.ndarray | np.generic):
        return np.asarray(value)
    if not is_array(value):
        raise InputError(f"input {name} must be an array, got {type(value).__name__}")
    if hasattr(value, "detach"):
        refuse_lazy_negation(value, name)
        value = value.detach()
        if str(value.dtype) == "torch.bfloat16":
            # NumPy's DLPack reader has no bfloat16, so the bits cross as another 16-bit type.
            bits = value.view(value.new_empty(0).short().dtype)
            return as_array(bits, name).view(dtype_named("bfloat16"))
    try:
        return np.from_dlpack(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as problem:
        raise InputError(f"input {name} cannot be read on the CPU: {problem}") from None
