"""The stand-in driver libraries: one for each target, each with one device."""

import contextlib
import ctypes
import functools
import gc
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from mlir import ir

from tensorc.emulator.translation import translate
from tensorc.lowering import toolchain
from tensorc.lowering.targets import CPU_TARGETS, GPU_TARGETS, GpuTarget, find_target

# In the order of `Kind` in native/driver.h, from -1.
_COUNTED = ("allocations", "streams", "events", "graphs", "execs", "modules")
_UNKNOWN_ERROR = 999
_IMITATION = ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_uint), ctypes.POINTER(ctypes.c_uint64))

Imitation = Callable[[list[int], list[int]], None]
"""Takes a launch's grid, block and shared bytes as seven numbers, and a word for each parameter."""


class _KernelRecord(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("threads", ctypes.c_int64),
        ("parameter_count", ctypes.c_int64),
        ("imitation", _IMITATION),
    )


@dataclass
class InjectedFailure:
    happened: bool = False
    """Known once the `with` block has ended."""


class StandIn:
    """A driver library in this process, and what tests may ask of it."""

    def __init__(self, target: GpuTarget) -> None:
        self._target = target
        # Kernels name this library, and so get the instance of it that is loaded already.
        soname = f"-soname=libtensorc-stand-in-{target.chip}.so"
        self._code = toolchain.link([_driver_object()], ["-Bsymbolic", "-znow", soname])
        # The file stays open, so that its path stays good.
        file = os.memfd_create("tensorc-stand-in")
        self.path = f"/proc/self/fd/{file}"
        Path(self.path).write_bytes(self._code)
        self._library = ctypes.CDLL(self.path)
        self._library.tc_stand_in_calls.restype = ctypes.c_int64
        self._library.tc_stand_in_live.restype = ctypes.c_int64
        self._library.tc_stand_in_describe(
            target.is_nvidia, target.warp_size, target.shared_bytes, target.processors
        )
        self._library.tc_stand_in_view.restype = ctypes.c_void_p
        self._imitations: list[_KernelRecord] = []
        self._report(target.name)

    def register(self, device_module: ir.Operation, image: bytes) -> None:
        """Make the module's kernels the code that a load of `image` gets."""
        llvm_ir, kernels = translate(device_module, self._target)
        code = toolchain.compile_ir(llvm_ir, [*_host_flags(), "-O1", "-fPIC", "-c"])
        library = toolchain.link([code, self._code])
        if self._target.is_nvidia:
            image = image.rstrip(b"\0") + b"\0"
        records = [_KernelRecord(name.encode(), *counts) for name, *counts in kernels]
        self._register(image, library, records)

    @contextlib.contextmanager
    def imitating(
        self, image: bytes, kernels: Mapping[str, tuple[int, Imitation]]
    ) -> Iterator[None]:
        """Run Python for the kernels of a foreign image, each given with its parameter count."""

        def callback(count: int, run: Imitation) -> object:
            return _IMITATION(lambda geometry, words: run(geometry[:7], words[:count]))

        records = [_KernelRecord(x.encode(), 0, n, callback(n, f)) for x, (n, f) in kernels.items()]
        self._imitations += records
        self._register(image, b"", records)
        # An imitation runs under the driver's lock, for which a finaliser would wait for ever.
        gc.disable()
        try:
            yield
        finally:
            gc.enable()

    def view(self, address: int, byte_count: int) -> memoryview:
        """Device memory, for an imitation to read and write."""
        found = self._library.tc_stand_in_view(*map(ctypes.c_uint64, (address, byte_count)))
        if not found:
            raise ValueError(f"no allocation has {byte_count} bytes at {address:#x}")
        return memoryview((ctypes.c_uint8 * byte_count).from_address(found))

    def _register(self, image: bytes, library: bytes, kernels: list[_KernelRecord]) -> None:
        records = (_KernelRecord * len(kernels))(*kernels)
        size = ctypes.c_size_t
        self._library.tc_stand_in_register(
            image, size(len(image)), library, size(len(library)), records, size(len(records))
        )
        # A new program starts afresh, unless that would hide a fault that nobody has been told of.
        self._library.tc_stand_in_recover(False)

    def recover(self) -> None:
        """Forget a kernel's fault, which every call reports until then."""
        self._library.tc_stand_in_recover(True)

    def calls(self, function: str | None = None) -> int:
        """How often a driver function has been called, or all of them."""
        return int(self._library.tc_stand_in_calls(self._exported(function)))

    def live(self) -> dict[str, int]:
        count = self._library.tc_stand_in_live
        return {name: count(kind) for kind, name in enumerate(_COUNTED, start=-1)}

    @contextlib.contextmanager
    def failing(
        self, function: str | None = None, status: int = _UNKNOWN_ERROR, after: int = 0
    ) -> Iterator[InjectedFailure]:
        """Let `after` calls of a driver function, or of any, succeed, and fail the next one."""
        inject, failure = self._library.tc_stand_in_inject, InjectedFailure()
        inject(self._exported(function), ctypes.c_int64(after), status)
        try:
            yield failure
        finally:
            failure.happened = bool(inject(b"", ctypes.c_int64(0), 0))

    @contextlib.contextmanager
    def reporting(self, device: str | None) -> Iterator[None]:
        """Claim to be another chip, such as "cuda:sm_75", or to have no device."""
        self._report(device)
        try:
            yield
        finally:
            self._report(self._target.name)

    def _report(self, device: str | None) -> None:
        self._library.tc_stand_in_report(device and device.rpartition(":")[2].encode())

    def _exported(self, function: str | None) -> bytes:
        if function is not None and not hasattr(self._library, function):
            raise ValueError(f"the stand-in driver has no function {function!r}")
        return (function or "").encode()


_stand_ins: dict[str, StandIn] = {}
_lock = threading.Lock()


def stand_in(target: str) -> StandIn:
    with _lock:
        if target not in _stand_ins:
            _stand_ins[target] = StandIn(GPU_TARGETS[target])
        return _stand_ins[target]


def stand_in_driver(device_module: ir.Operation, image: bytes, target: GpuTarget) -> str:
    """The path of a driver library that runs `image`, by running its module on the host."""
    driver = stand_in(target.name)
    driver.register(device_module, image)
    return driver.path


def _host_flags() -> list[str]:
    host = CPU_TARGETS[find_target("cpu").name]
    return [f"--target={host.machine}-linux-gnu", f"-march={host.architecture}"]


@functools.cache
def _driver_object() -> bytes:
    files = toolchain.package_files("tensorc.emulator", "native")
    sources = sorted(name for name in files if name.endswith(".c"))
    host = find_target("cpu").host
    # Not -mcpu=native: machines that share a home folder share the cache.
    processor = host.architecture.replace("-", "_") if host.machine == "x86_64" else "baseline"
    flags = [f"-mcpu={processor}", "-fvisibility=hidden"]
    return toolchain.compile_c(files, sources, host.machine, flags)
