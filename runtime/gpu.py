"""A GPU, through the support library that `support/gpu.h` describes."""

import ctypes
import enum
import functools
from collections.abc import Callable
from ctypes import c_char_p, c_int64, c_void_p
from typing import Any

from tensorc.runtime.errors import DeviceError
from tensorc.runtime.manifest import Variant
from tensorc.runtime.native import open_library

_NAME_BYTES = 256
_FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "tc_message": (c_char_p,),
    "tc_check_process": (c_int64,),
    "tc_wait_for_device": (c_int64,),
    "tc_copy": (c_int64, c_void_p, c_int64, c_void_p, c_void_p, c_int64),
    "tc_load_module": (c_int64, c_void_p, c_char_p, c_void_p, c_int64),
    "tc_load_foreign_kernels": (c_int64, c_void_p, c_void_p, c_void_p, c_int64),
    "tc_unload_module": (None, c_void_p),
    "tc_create_gpu_context": (c_int64, c_void_p, c_void_p, c_void_p, c_int64),
    "tc_destroy_gpu_context": (None, c_void_p),
    "tc_stream": (c_void_p, c_void_p),
    "tc_run": (c_int64, c_void_p, c_void_p, c_void_p, c_void_p),
    "tc_run_interruptibly": (c_int64, c_void_p, c_void_p, c_void_p, c_void_p),
    "tc_take_result": (c_void_p, c_void_p, c_void_p),
    "tc_create_block": (c_int64, c_void_p, c_int64),
    "tc_release_block": (None, c_void_p),
}
_FUNCTIONS_WITH_GIL: dict[str, tuple[Any, ...]] = {
    "tc_open_driver": (c_int64, c_char_p, c_char_p, c_char_p),
    "tc_export": (ctypes.py_object, c_void_p, c_void_p, c_int64, ctypes.c_uint64),
}


class Direction(enum.IntEnum):
    TO_DEVICE = 0
    TO_HOST = 1
    WITHIN_DEVICE = 2


class Gpu:
    """The first device of one driver. It lasts as long as the process."""

    def __init__(self, support: bytes, platform: str, driver: str | None) -> None:
        self.platform = platform
        self.driver = driver
        self.library = open_library(support)
        for name, types in _FUNCTIONS.items():
            setattr(self.library, name, ctypes.CFUNCTYPE(*types)((name, self.library)))
        for name, types in _FUNCTIONS_WITH_GIL.items():
            setattr(self.library, name, ctypes.PYFUNCTYPE(*types)((name, self.library)))

    def start(self) -> tuple[str, str]:
        """Open the driver unless it is open, and return the device's name and architecture."""
        name, architecture = (ctypes.create_string_buffer(_NAME_BYTES) for _ in range(2))
        path = self.driver.encode(errors="surrogateescape") if self.driver else None
        self.check(self.library.tc_open_driver(path, name, architecture))
        return name.value.decode(errors="replace"), architecture.value.decode(errors="replace")

    def check(self, status: int) -> None:
        if status:
            raise DeviceError(self.library.tc_message().decode(errors="replace"))

    def check_process(self) -> None:
        self.check(self.library.tc_check_process())

    def create(self, create: Callable[..., int], destroy: Callable[[int], None], *args: Any) -> int:
        handle = c_void_p()
        try:
            self.check(create(ctypes.byref(handle), *args))
        except DeviceError:
            if handle.value:
                destroy(handle.value)
            raise
        return handle.value or 0

    def copy(
        self, direction: Direction, to: int, source: int, size: int, stream: int | None
    ) -> None:
        """Copy after the earlier work of `stream`, or of the default stream, and wait."""
        self.check(self.library.tc_copy(stream, direction, to, source, size))

    def wait(self) -> None:
        """Wait for the work of every library in the process."""
        self.check(self.library.tc_wait_for_device())


_shared_gpu = functools.cache(Gpu)


def gpu_for(variant: Variant, support: bytes, driver: str | None) -> Gpu:
    """The GPU that runs `variant`, shared by programs with equal support libraries."""
    gpu = _shared_gpu(support, variant.platform, driver)
    try:
        name, architecture = gpu.start()
    except DeviceError as problem:
        raise DeviceError(f"this machine cannot run {variant.target}: {problem}") from None
    if not _runs(architecture, variant.target.partition(":")[2]):
        raise DeviceError(
            f"this machine cannot run {variant.target}: its GPU, {name}, is {architecture}"
        )
    return gpu


def _runs(architecture: str, chip: str) -> bool:
    """PTX runs on every later generation, and AMD's machine code only on its own chip."""
    if chip.startswith("sm_"):
        return int(architecture.removeprefix("sm_")) >= int(chip.removeprefix("sm_"))
    return architecture == chip
