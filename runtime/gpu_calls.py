"""One entry point of a GPU program as a Python callable."""

import array
import contextlib
import copy
import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorc.runtime import calls, device_arrays, dlpack, trees
from tensorc.runtime.arrays import as_array, is_array, refuse_lazy_negation
from tensorc.runtime.calls import Array
from tensorc.runtime.device_arrays import DeviceArray
from tensorc.runtime.dlpack import View
from tensorc.runtime.errors import DeviceError, InputError
from tensorc.runtime.gpu import Gpu
from tensorc.runtime.gpu_code import Context, GpuCode
from tensorc.runtime.manifest import EntryPoint, TensorSpec
from tensorc.runtime.recorder import Recorder

_ALIGNMENT = 16


class GpuCall:
    def __init__(self, entry: EntryPoint, code: GpuCode) -> None:
        self.entry = entry
        self._code = code
        self._gpu = code.gpu
        self._function = code.function(entry.symbol)
        self._start = code.run
        # Arguments of rank 0 are in host memory, so no DeviceArray is passed for them as it is.
        self._kinds = [
            (code.gpu, spec.numpy_dtype, len(spec.shape)) if spec.shape else None
            for spec in entry.arguments
        ]
        self._results = [(spec, spec.numpy_dtype) for spec in entry.results]
        self._is_stateful = entry.is_stateful
        self._is_flat = entry.is_flat
        self._returned = set(trees.slots_of(entry.signature.results))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(args, kwargs, None)

    def call(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        return self._call(args, kwargs, None)

    def timed(self, /, *args: Any, **kwargs: Any) -> tuple[Any, float]:
        """The result, and the seconds between device events before and after the program's work."""
        timer = ctypes.c_float()
        return self._call(args, kwargs, timer), timer.value / 1000

    def recorded_in(self, recorder: Recorder) -> "GpuCall":
        def start(
            context: Context, function: int, tensors: int, timer: ctypes.c_float | None
        ) -> None:
            with recorder.attached(context.address):
                self._start(context, function, tensors, timer)

        recorded = copy.copy(self)
        recorded._start = start
        return recorded

    def _call(
        self, args: Sequence[Any], kwargs: dict[str, Any], timer: ctypes.c_float | None
    ) -> Any:
        count, signature = len(self._kinds), self.entry.signature
        is_bound = self._is_flat and not kwargs and len(args) == count
        leaves = args if is_bound else signature.bind(args, kwargs, count)
        context: Context | None = None
        try:
            context = self._code.borrow_context()
            return trees.unflatten(signature.results, self._call_in(context, leaves, timer))
        except DeviceError:
            if context:
                self._code.discard(context)
                context = None
            raise
        finally:
            if context:
                self._code.give_back(context)

    def _call_in(
        self, context: Context, leaves: Sequence[Any], timer: ctypes.c_float | None
    ) -> list[Any]:
        words: list[int] = []
        views: dict[int, View] = {}
        passed = []
        stays_on_device = False
        for slot, (leaf, kind) in enumerate(zip(leaves, self._kinds, strict=True)):
            if type(leaf) is DeviceArray and leaf._kind == kind and not leaf._is_lent:
                stays_on_device = True
                words += leaf._words
                continue
            spec = self.entry.arguments[slot]
            if spec.state:
                ready = self._code.state.tensors[spec.state]
            elif view := view_on_device(self._gpu, leaf, spec.name, context.stream):
                views[slot] = view
                ready = self._from_device(view, spec, context.stream)
            else:
                ready = self._from_host(leaf, spec, context.stream)
            passed.append(ready)
            words += _words(ready)
        updated = self._updated_inputs(leaves, views) if self.entry.signature.updates else []
        results = self._run(context, words, timer)
        for destination, slot in updated:
            if isinstance(destination, View):
                device_arrays.assign(self._gpu, destination, results[slot], context.stream)
            else:
                destination[...] = self._on_host(results[slot], context.stream)
        if not (stays_on_device or views):
            for slot in self._returned:
                results[slot] = self._on_host(results[slot], context.stream)
        return results

    def _from_host(self, leaf: Any, spec: TensorSpec, stream: int) -> Array | DeviceArray:
        found = calls.convert(leaf, spec)
        return device_arrays.upload(self._gpu, found, stream) if spec.shape else found.copy()

    def _from_device(self, view: View, spec: TensorSpec, stream: int) -> Array | DeviceArray | View:
        calls.check_type(view.dtype, view.shape, spec)
        if not spec.shape:
            return device_arrays.download(self._gpu, view, stream)
        if view.strides is None and view.address and view.address % _ALIGNMENT == 0:
            return view
        return device_arrays.dense_copy(self._gpu, view, stream)

    def _on_host(self, result: Array | DeviceArray, stream: int) -> Array:
        if isinstance(result, DeviceArray):
            return device_arrays.download(self._gpu, result._view(), stream)
        return result

    def _run(self, context: Context, words: list[int], timer: ctypes.c_float | None) -> list[Any]:
        results: list[Any] = []
        unsized = []
        for spec, dtype in self._results:
            if spec.shape and not spec.state:
                unsized.append((len(results), len(words)))
                results.append(None)
                words += [0] * (1 + len(spec.shape))
            else:
                state = self._code.state.tensors
                results.append(state[spec.state] if spec.state else np.empty((), dtype))
                words += _words(results[-1])
        tensors = array.array("q", words)
        if self._is_stateful:
            # A forked child fails here, and not at a lock that one of its parent's threads held.
            self._gpu.check_process()
        with self._code.state.lock if self._is_stateful else contextlib.nullcontext():
            self._start(context, self._function, tensors.buffer_info()[0], timer)
        for slot, word in unsized:
            spec, dtype = self._results[slot]
            sizes = tuple(tensors[word + 1 : word + 1 + len(spec.shape)])
            results[slot] = self._code.adopt(context, tensors[word], dtype, sizes)
        return results

    def _updated_inputs(
        self, leaves: Sequence[Any], views: dict[int, View]
    ) -> list[tuple[Array | View, int]]:
        """The inputs that the source changes in place, each with the slot of its new content."""
        specs = self.entry.arguments
        memory: dict[int, Array | View] = dict(views)
        for slot, leaf in enumerate(leaves):
            if slot not in memory and is_array(leaf) and not isinstance(leaf, np.generic):
                is_ours = isinstance(leaf, DeviceArray)
                memory[slot] = leaf._view() if is_ours else as_array(leaf, specs[slot].name)
        updated = []
        for argument, result in self.entry.signature.updates:
            destination = memory.get(argument)
            if destination is None or not _is_writable(destination):
                raise calls.not_writable(specs[argument])
            for slot, other in memory.items():
                if slot != argument and _overlap(destination, other):
                    raise calls.shares_memory(specs[argument], specs[slot])
            updated.append((destination, result))
        return updated


def view_on_device(gpu: Gpu, value: Any, name: str, stream: int) -> View | None:
    """The memory of `value`, ready for `stream`, unless it is no array on a device."""
    if isinstance(value, DeviceArray):
        if (value._gpu.platform, value._gpu.driver) != (gpu.platform, gpu.driver):
            raise InputError(f"input {name} belongs to another GPU's driver; pass its numpy()")
        return value._view()
    if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack_device__"):
        return None
    refuse_lazy_negation(value, name)
    try:
        kind, number = map(int, value.__dlpack_device__())
        if kind in dlpack.HOST_DEVICE_TYPES:
            return None
        own = dlpack.DEVICE_TYPES[gpu.platform]
        is_managed = gpu.platform == "cuda" and kind == dlpack.CUDA_MANAGED
        if (kind, number) != (own, 0) and not is_managed:
            raise InputError(
                f"input {name} is on device {number} of DLPack type {kind}, and the program runs "
                f"on {gpu.platform} device 0; move it there, or to the CPU"
            )
        if gpu.driver is not None:
            # The system's driver would crash on a stream that is not its own.
            view = dlpack.borrow(value, dlpack.NO_STREAM)
            if 0 in view.shape:
                return view
            _check_is_reachable(gpu, view, name)
        return dlpack.borrow(value, stream)
    except (BufferError, RuntimeError, TypeError, ValueError) as problem:
        raise InputError(f"input {name} cannot be read on the GPU: {problem}") from None


def _check_is_reachable(gpu: Gpu, view: View, name: str) -> None:
    try:
        device_arrays.download(gpu, View(view, view.address, view.dtype, ()), None)
    except DeviceError as problem:
        raise InputError(f"input {name} belongs to another GPU's driver: {problem}") from None


def to_device(code: GpuCode, value: Any) -> DeviceArray:
    context = code.borrow_context()
    try:
        if view := view_on_device(code.gpu, value, "for to_device", context.stream):
            return device_arrays.dense_copy(code.gpu, view, context.stream)
        return device_arrays.upload(code.gpu, calls.native_array(value), context.stream)
    finally:
        code.give_back(context)


def _words(tensor: Array | DeviceArray | View) -> tuple[int, ...]:
    if isinstance(tensor, DeviceArray):
        return tensor._words
    return (tensor.address, *tensor.shape) if isinstance(tensor, View) else (tensor.ctypes.data,)


def _is_writable(memory: Array | View) -> bool:
    return memory.is_writable if isinstance(memory, View) else memory.flags.writeable


def _overlap(first: Array | View, second: Array | View) -> bool:
    if isinstance(first, View):
        return isinstance(second, View) and device_arrays.overlap(first, second)
    return not isinstance(second, View) and np.shares_memory(first, second)
