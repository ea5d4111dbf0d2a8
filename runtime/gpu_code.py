"""A program's kernels, weights and state on a GPU, and the contexts that its calls run in."""

import _ctypes
import ctypes
import weakref
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tensorc.runtime import artifact as artifacts
from tensorc.runtime import device_arrays, interrupts, native
from tensorc.runtime.artifact import Artifact
from tensorc.runtime.device_arrays import DeviceArray
from tensorc.runtime.errors import InputError
from tensorc.runtime.gpu import Gpu, gpu_for
from tensorc.runtime.manifest import Variant
from tensorc.runtime.state import Array, State


class Context(NamedTuple):
    address: int
    stream: int


def _unload(gpu: Gpu, module: int, code: ctypes.CDLL, idle: list[Context]) -> None:
    for context in idle:
        gpu.library.tc_destroy_gpu_context(context.address)
    gpu.library.tc_unload_module(module)
    _ctypes.dlclose(code._handle)


class DeviceState(State):
    """State in the GPU's memory, but for that of rank 0."""

    def __init__(self, gpu: Gpu, initial: Mapping[str, Array]) -> None:
        self._gpu = gpu
        super().__init__(initial)

    def _make(self, content: Array) -> Any:
        return device_arrays.upload(self._gpu, content, None) if content.ndim else content.copy()

    def _assign(self, tensor: Any, content: Array) -> None:
        if isinstance(tensor, DeviceArray):
            device_arrays.assign(self._gpu, tensor._view(), np.ascontiguousarray(content), None)
        else:
            tensor[...] = content


class GpuCode:
    def __init__(self, artifact: Artifact, variant: Variant, driver: str | None) -> None:
        self.variant = variant
        libraries = artifact.libraries
        self.gpu = gpu = gpu_for(variant, libraries[artifacts.support_name(variant)], driver)
        self._code = native.open_library(libraries[artifacts.code_name(variant)])
        # Like all bytes, the image ends in the NUL that PTX needs.
        self._image = libraries[artifacts.device_name(variant)]
        names = [name.encode() for name in variant.kernels]
        self._names = (ctypes.c_char_p * len(names))(*names)
        load, unload = gpu.library.tc_load_module, gpu.library.tc_unload_module
        self._module = gpu.create(load, unload, self._image, self._names, len(names))
        self._idle: list[Context] = []
        # At exit, a daemon thread may still be inside the code.
        finalizer = weakref.finalize(self, _unload, gpu, self._module, self._code, self._idle)
        finalizer.atexit = False
        if variant.externs:
            self._load_foreign_kernels(libraries)
        self._weights = [device_arrays.upload(gpu, x, None) for x in artifact.weights(variant)]
        self._weight_table = np.array([weight._words[0] for weight in self._weights], np.uintp)
        self.state = DeviceState(gpu, artifact.initial_state())

    def _load_foreign_kernels(self, libraries: Mapping[str, bytes]) -> None:
        externs = self.variant.externs
        texts = ctypes.c_char_p * len(externs)
        self._foreign_images = texts(*(libraries[artifacts.extern_name(x)] for x in externs))
        self._foreign_names = texts(*(x.symbol.encode() for x in externs))
        load = self.gpu.library.tc_load_foreign_kernels
        self.gpu.check(load(self._module, self._foreign_images, self._foreign_names, len(externs)))

    def function(self, symbol: str) -> int:
        return ctypes.cast(self._code[symbol], ctypes.c_void_p).value or 0

    def borrow_context(self) -> Context:
        """One that no other call is using. It must be given back or discarded."""
        try:
            return self._idle.pop()
        except IndexError:
            library = self.gpu.library
            create, destroy = library.tc_create_gpu_context, library.tc_destroy_gpu_context
            weights, slots = self._weight_table.ctypes.data, self.variant.slot_count
            address = self.gpu.create(create, destroy, self._module, weights, slots)
            return Context(address, library.tc_stream(address))

    def give_back(self, context: Context) -> None:
        self._idle.append(context)

    def discard(self, context: Context) -> None:
        self.gpu.library.tc_destroy_gpu_context(context.address)

    def run(
        self, context: Context, function: int, tensors: int, timer: ctypes.c_float | None
    ) -> None:
        """Run to the end with the GIL released. `timer` gets the device's milliseconds."""
        milliseconds = None if timer is None else ctypes.byref(timer)
        library = self.gpu.library
        run = library.tc_run_interruptibly if interrupts.ends_calls() else library.tc_run
        status = run(context.address, function, tensors, milliseconds)
        if status == native.CANCELLED:
            raise KeyboardInterrupt
        if status == native.CHECK_FAILED:
            raise InputError(native.failed_check(self.variant, context.address))
        self.gpu.check(status)

    def adopt(
        self, context: Context, address: int, dtype: np.dtype[Any], shape: tuple[int, ...]
    ) -> DeviceArray:
        """An array that owns memory which the last call allocated."""
        block = self.gpu.library.tc_take_result(context.address, address)
        assert block, "the host function returned memory that it did not allocate"
        return DeviceArray(self.gpu, block, dtype, shape)
