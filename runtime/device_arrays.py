"""Arrays in a GPU's memory, and copies to and from it."""

import ctypes
import math
from types import SimpleNamespace
from typing import Any

import numpy as np
import numpy.typing as npt

from tensorc.runtime import dlpack
from tensorc.runtime.dlpack import View
from tensorc.runtime.errors import DeviceError
from tensorc.runtime.gpu import Direction, Gpu

Array = npt.NDArray[Any]


class DeviceArray:
    """A dense array on the GPU, which programs take, and other libraries too through DLPack.

    Made by calls and by `Program.to_device`, not directly.
    """

    __slots__ = ("_block", "_gpu", "_is_lent", "_kind", "_words")

    def __init__(self, gpu: Gpu, block: int, dtype: np.dtype[Any], shape: tuple[int, ...]) -> None:
        self._gpu, self._block = gpu, block
        # What a call compares and passes, ready made: a model may have hundreds of arguments.
        self._kind = (gpu, dtype, len(shape))
        self._words = (ctypes.c_int64.from_address(block).value, *shape)
        self._is_lent = False

    def __del__(self) -> None:
        self._gpu.library.tc_release_block(self._block)

    def __reduce__(self) -> Any:
        raise TypeError("a DeviceArray cannot be copied or pickled; use its numpy()")

    def __repr__(self) -> str:
        return f"DeviceArray({self.dtype}{list(self.shape)}, {self._gpu.platform})"

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._kind[1]

    @property
    def shape(self) -> tuple[int, ...]:
        return self._words[1:]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def numpy(self) -> Array:
        """A copy in host memory."""
        return download(self._gpu, self._view(), None)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("NumPy can have a DeviceArray only as a copy")
        return np.asarray(self.numpy(), dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.DEVICE_TYPES[self._gpu.platform], 0

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        device = self.__dlpack_device__()
        if dl_device is not None and tuple(dl_device) != device:
            if tuple(dl_device) != (dlpack.CPU, 0) or copy is False:
                raise BufferError(f"a DeviceArray is on the DLPack device {device}")
            return self.numpy().__dlpack__(max_version=max_version)
        # Our own work is complete, so `stream` has only other libraries' to wait for.
        view = self._view()
        lent = dense_copy(self._gpu, view, None) if copy else self
        lent._is_lent = True
        tensor = dlpack.describe(lent._words[0], device[0], self.dtype, self.shape)
        is_versioned = max_version is not None and max_version[0] >= 1
        flags = dlpack.IS_COPIED if copy else 0
        return self._gpu.library.tc_export(lent._block, ctypes.byref(tensor), is_versioned, flags)

    def _view(self) -> View:
        """Ready for any stream, even if another library is working on it."""
        if self._is_lent:
            self._gpu.wait()
        return View(self, self._words[0], self.dtype, self.shape)


def allocate(gpu: Gpu, dtype: np.dtype[Any], shape: tuple[int, ...]) -> DeviceArray:
    size = math.prod(shape) * dtype.itemsize
    block = gpu.create(gpu.library.tc_create_block, gpu.library.tc_release_block, size)
    return DeviceArray(gpu, block, dtype, shape)


def upload(gpu: Gpu, source: Array, stream: int | None) -> DeviceArray:
    made = allocate(gpu, source.dtype, source.shape)
    if not source.flags.c_contiguous:
        source = _filled(source)
    gpu.copy(Direction.TO_DEVICE, made._words[0], source.ctypes.data, source.nbytes, stream)
    return made


def download(gpu: Gpu, source: View, stream: int | None) -> Array:
    if source.strides is not None:
        return _filled(_mirror(gpu, source, stream)[0])
    made = _empty(source.shape, source.dtype)
    gpu.copy(Direction.TO_HOST, made.ctypes.data, source.address, made.nbytes, stream)
    return made


def dense_copy(gpu: Gpu, source: View, stream: int | None) -> DeviceArray:
    if source.strides is not None:
        return upload(gpu, download(gpu, source, stream), stream)
    made = allocate(gpu, source.dtype, source.shape)
    gpu.copy(Direction.WITHIN_DEVICE, made._words[0], source.address, made.nbytes, stream)
    return made


def assign(gpu: Gpu, to: View, source: Array | DeviceArray, stream: int | None) -> None:
    if to.strides is not None:
        elements, span, address = _mirror(gpu, to, stream)
        elements[...] = np.asarray(source)
        gpu.copy(Direction.TO_DEVICE, address, span.ctypes.data, span.nbytes, stream)
    elif isinstance(source, DeviceArray):
        gpu.copy(Direction.WITHIN_DEVICE, to.address, source._words[0], source.nbytes, stream)
    else:
        gpu.copy(Direction.TO_DEVICE, to.address, source.ctypes.data, source.nbytes, stream)


def overlap(first: View, second: View) -> bool:
    # NumPy works this out from the addresses, and reads nothing at them.
    return all(0 not in view.shape for view in (first, second)) and bool(
        np.shares_memory(_addresses(first), _addresses(second))
    )


def _addresses(view: View) -> Array:
    interface = {
        "version": 3,
        "shape": view.shape,
        "strides": view.strides,
        "typestr": f"|V{view.dtype.itemsize}",
        "data": (view.address, True),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def _mirror(gpu: Gpu, view: View, stream: int | None) -> tuple[Array, Array, int]:
    """A host copy of what a strided view spans: as its elements, as bytes, and its address."""
    assert view.strides is not None
    reaches = [(size - 1) * stride for size, stride in zip(view.shape, view.strides, strict=True)]
    before = -sum(reach for reach in reaches if reach < 0)
    span = _empty((sum(map(abs, reaches)) + view.dtype.itemsize,), np.dtype(np.uint8))
    gpu.copy(Direction.TO_HOST, span.ctypes.data, view.address - before, span.size, stream)
    elements = np.ndarray(view.shape, view.dtype, span, before, view.strides)
    return elements, span, view.address - before


def _filled(source: Array) -> Array:
    made = _empty(source.shape, source.dtype)
    made[...] = source
    return made


def _empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    try:
        return np.empty(shape, dtype)
    except MemoryError:
        raise DeviceError(f"there is no host memory for a copy of {dtype}{list(shape)}") from None
