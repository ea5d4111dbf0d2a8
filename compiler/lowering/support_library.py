"""The C code in `support/`, which an artifact carries beside the program's own."""

import functools

from tensorc.lowering import toolchain
from tensorc.runtime.manifest import Variant

_GPU_SOURCES = ("driver.c", "blocks.c", "queue.c", "gpu.c", "gpu_profile.c", "dlpack.c")
_SOURCES = {
    "cpu": ("cpu.c", "memory.c", "pool.c", "profile.c", "checksum.c"),
    "cuda": (*_GPU_SOURCES, "cuda.c"),
    "rocm": (*_GPU_SOURCES, "hip.c"),
}


def support_library(variant: Variant) -> bytes:
    """The device table and what is behind it. Equal for all programs, which then share one."""
    return _build(variant.platform, variant.machine)


@functools.cache
def _build(platform: str, machine: str) -> bytes:
    return toolchain.link([support_object(platform, machine)])


def support_object(platform: str, machine: str) -> bytes:
    files = toolchain.package_files("tensorc.lowering", "support")
    return toolchain.compile_c(
        files, [*_SOURCES[platform], "interrupts.c"], machine, ["-mcpu=baseline"]
    )
