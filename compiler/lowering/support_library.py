"""The C code in `support/`, which an artifact carries beside the program's own."""

import functools
import importlib.resources
import tempfile
from pathlib import Path

from tensorc.lowering import toolchain
from tensorc.runtime.manifest import Variant

_OLDEST_GLIBC = "2.28"
_GPU_SOURCES = ("driver.c", "blocks.c", "queue.c", "gpu.c", "dlpack.c")
_SOURCES = {
    "cpu": ("cpu.c", "memory.c", "pool.c"),
    "cuda": (*_GPU_SOURCES, "cuda.c"),
    "rocm": (*_GPU_SOURCES, "hip.c"),
}


def support_library(variant: Variant) -> bytes:
    """The device table and what is behind it. Equal for all programs, which then share one."""
    return _build(variant.platform, variant.machine)


@functools.cache
def _build(platform: str, machine: str) -> bytes:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for source in (importlib.resources.files("tensorc.lowering") / "support").iterdir():
            (folder / source.name).write_bytes(source.read_bytes())
        triple = f"{machine}-linux-gnu.{_OLDEST_GLIBC}"
        flags = ["-target", triple, "-mcpu=baseline", "-O2", "-g0", "-fPIC", "-fno-stack-protector"]
        toolchain.zig(folder, "cc", *flags, "-c", *_SOURCES[platform], "-o", "support.o")
        return toolchain.link(folder, folder / "support.o")
