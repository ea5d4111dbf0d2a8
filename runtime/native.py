"""A program's code in this process, and the contexts that its calls run in."""

import _ctypes
import ctypes
import functools
import itertools
import math
import os
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import numpy.typing as npt

from tensorc.runtime import artifact as artifacts
from tensorc.runtime import checksums, interrupts, machine
from tensorc.runtime.arrays import address_of
from tensorc.runtime.artifact import Artifact
from tensorc.runtime.errors import DeviceError, InputError
from tensorc.runtime.manifest import EntryPoint, Variant

CHECK_FAILED, _OUT_OF_MEMORY, CANCELLED = 1, 2, 3
_OUT_OF_MEMORY_MESSAGE = "there is not enough memory for this call"
LARGE_RESULT_BYTES = 128 << 10
"""From here on, the support library recycles the memory of results."""
_COPIED_RESULT_BYTES = 32 << 10
"""Copying fewer is quicker than wrapping them."""
_ROOFLINE_BYTES = 256 << 20


class Context(ctypes.Structure):
    """`tc_context` in abi.h."""

    _fields_ = (
        ("device", ctypes.c_void_p),
        ("weights", ctypes.c_void_p),
        ("slots", ctypes.c_void_p),
        ("cancelled", ctypes.c_int64),
        ("failed_check", ctypes.c_int64),
        ("shown", ctypes.c_int64 * 4),
        ("threads", ctypes.c_int64),
        ("slot_count", ctypes.c_int64),
        ("scratch", ctypes.c_int64 * 2),
        ("workspace", ctypes.c_int64 * 2),
        ("recorder", ctypes.c_void_p),
    )


def failed_check(variant: Variant, context: int) -> str:
    fields = Context.from_address(context)
    # Messages are format strings in which users' text has its braces doubled.
    return variant.checks[int(fields.failed_check)].format(*fields.shown)


_library_numbers = itertools.count()


def open_library(code: bytes) -> ctypes.CDLL:
    """Load a shared library from memory."""
    # The loader would answer a path that it has seen with the library that it found there then,
    # and descriptors are reused. So each load spells the path in its own way.
    spelling = "".join("./" if bit == "1" else "/" for bit in f"{next(_library_numbers):b}")
    try:
        with open(os.memfd_create("tensorc"), "wb") as file:
            file.write(code)
            file.flush()
            return ctypes.CDLL(f"/proc/self/fd/{spelling}{file.fileno()}")
    except OSError as problem:
        raise DeviceError(f"cannot load the program's code: {problem}") from None


@functools.cache
def _support_library(code: bytes) -> ctypes.CDLL:
    """Never unloaded, and shared by programs with equal copies, so that there is one pool."""
    library = open_library(code)
    library.tc_create_context.restype = ctypes.c_void_p
    library.tc_create_context.argtypes = [ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64]
    library.tc_call_interruptibly.restype = ctypes.c_int64
    library.tc_call_interruptibly.argtypes = [ctypes.c_void_p] * 3
    for release in (library.tc_destroy_context, library.tc_release):
        release.restype, release.argtypes = None, [ctypes.c_void_p]
    return library


def fastest_checksum(artifact: Artifact, variant: Variant) -> checksums.Checksum:
    """For the weights of a variant that runs on this machine."""
    if variant.platform != "cpu" or "pclmulqdq" not in machine.cpu_features():
        return checksums.of_weight
    support = _support_library(artifact.libraries[artifacts.support_name(variant)])
    prototype = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p)
    return functools.partial(checksums.of_weight_by_folding, prototype(("tc_fold_crc", support)))


@functools.cache
def _roofline(support: ctypes.CDLL, vector_bytes: int, threads: int) -> tuple[float, float] | None:
    rates = (ctypes.c_double * 2)()
    sizes = map(ctypes.c_int64, (vector_bytes, threads, _ROOFLINE_BYTES))
    return None if support.tc_measure_roofline(*sizes, rates) else (rates[0], rates[1])


def _unload(support: ctypes.CDLL, code: ctypes.CDLL, idle: list[int]) -> None:
    for context in idle:
        support.tc_destroy_context(context)
    _ctypes.dlclose(code._handle)


class NativeCode:
    def __init__(self, artifact: Artifact, variant: Variant, threads: int) -> None:
        self._artifact = artifact
        self.variant, self.threads = variant, threads
        self._support = _support_library(artifact.libraries[artifacts.support_name(variant)])
        self._code = open_library(artifact.libraries[artifacts.code_name(variant)])
        if variant.externs:
            from tensorc.runtime import externs

            externs.link(self._code, variant, artifact.folder)
        self._weights = np.array(list(map(address_of, artifact.weights(variant))), np.uintp)
        # This one keeps the GIL, which could take far longer to get back than the copy does.
        prototype = ctypes.PYFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)
        self._move_result = prototype(("tc_move_result", self._support))
        self._idle: list[int] = []
        # At exit, a daemon thread may still be inside the code.
        finalizer = weakref.finalize(self, _unload, self._support, self._code, self._idle)
        finalizer.atexit = False

    def function(self, entry: EntryPoint) -> Callable[[int, int], int]:
        """An entry point, from a context and its tensors to a status."""
        plain, interruptible = self._code[entry.symbol], self._support.tc_call_interruptibly
        plain.restype, plain.argtypes = ctypes.c_int64, [ctypes.c_void_p, ctypes.c_void_p]
        # Any kernel worth stopping has a site. Watching for Ctrl-C adds half to a tiny call.
        if not entry.has_loops and not self.variant.sites:
            return plain
        address = ctypes.cast(plain, ctypes.c_void_p).value

        def function(context: int, tensors: int) -> Any:
            if interrupts.ends_calls():
                return interruptible(address, context, tensors)
            return plain(context, tensors)

        return function

    def call(self, function: Callable[[int, int], int], tensors: int) -> None:
        """Run with the GIL released, in a context that no other call is using."""
        try:
            context = self._idle.pop()
        except IndexError:
            context = self._new_context()
        try:
            status = function(context, tensors)
            if status:
                raise self._error(status, context)
        finally:
            self._idle.append(context)

    def adopt(self, address: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> npt.NDArray[Any]:
        """An array in place of memory which a call allocated."""
        size = math.prod(shape) * dtype.itemsize
        if size < _COPIED_RESULT_BYTES:
            copy = np.empty(shape, dtype)
            self._move_result(address_of(copy), address, size)
            return copy
        memory = _Allocation(address, size, self._support.tc_release)
        return np.asarray(memory).view(dtype).reshape(shape)

    def release(self, address: int) -> None:
        self._support.tc_release(address)

    def measure_roofline(self) -> tuple[float, float] | None:
        """float32 operations and bytes from memory, each a second. None if memory is short."""
        features = self.variant.features
        vector_bytes = 64 if "avx512f" in features else 32 if "avx2" in features else 16
        return _roofline(self._support, vector_bytes, self.threads)

    def _new_context(self) -> int:
        slots = self.variant.slot_count
        context = self._support.tc_create_context(self._weights.ctypes.data, slots, self.threads)
        if not context:
            raise DeviceError(_OUT_OF_MEMORY_MESSAGE)
        return int(context)

    def _error(self, status: int, context: int) -> BaseException:
        if status == CHECK_FAILED:
            return InputError(failed_check(self.variant, context))
        if status == _OUT_OF_MEMORY:
            return DeviceError(_OUT_OF_MEMORY_MESSAGE)
        # Python has raised its own by now, unless some library has replaced its handler in C.
        return KeyboardInterrupt()


class _Allocation:
    def __init__(self, address: int, size: int, release: Callable[[int], None]) -> None:
        self._address, self._release = address, release
        self.__array_interface__ = {
            "version": 3,
            "shape": (size,),
            "typestr": "|u1",
            "data": (address, False),
        }

    def __del__(self) -> None:
        self._release(self._address)
