"""The machine under the figures: what it is, and how much arithmetic it can do."""

import ctypes
import importlib.metadata
import os
import platform
import re
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ziglang

_STEPS = 20_000_000
_TRIALS = 7


def fma_peak(threads: int) -> float:
    """Float32 FLOP/s on `threads` threads, as the best of several trials."""
    library = build_loop("peak.c")
    library.flops_per_step.restype = ctypes.c_long
    library.multiply_add.argtypes = [ctypes.c_long, ctypes.c_float, ctypes.c_float]
    times = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(_TRIALS):
            start = time.perf_counter()
            # ctypes releases the GIL, so these run at once.
            list(pool.map(lambda _: library.multiply_add(_STEPS, 0.5, 1.0), range(threads)))
            times.append(time.perf_counter() - start)
    return float(threads * _STEPS * library.flops_per_step() / min(times))


def build_loop(name: str) -> ctypes.CDLL:
    """A C file of this folder, compiled for this CPU."""
    zig, source = Path(ziglang.__file__).parent / "zig", Path(__file__).with_name(name)
    # For Intel's CPUs clang would split 512-bit vectors in two, and then run out of registers.
    x86 = ["-march=native", "-mprefer-vector-width=512"]
    native = x86 if platform.machine() == "x86_64" else ["-mcpu=native"]
    flags = ["-O2", *native, "-ffp-contract=fast", "-fPIC", "-fno-stack-protector"]
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([zig, "clang", *flags, "-c", source, "-o", "loop.o"], cwd=folder, check=True)
        subprocess.run(
            [zig, "ld.lld", "-shared", "loop.o", "-o", "loop.so"], cwd=folder, check=True
        )
        return ctypes.CDLL(str(Path(folder) / "loop.so"))


def describe(threads: int, peak: float) -> str:
    details = Path("/proc/cpuinfo").read_text(encoding="utf-8")
    name = re.search(r"^model name\s*: (.+)$", details, re.MULTILINE)
    vectors = next((isa for isa in ("avx512f", "avx2", "asimd") if isa in details.split()), "sse2")
    versions = [f"Python {platform.python_version()}"]
    versions += [f"{peer} {importlib.metadata.version(peer)}" for peer in ("numpy", "torch")]
    return (
        f"{name[1] if name else platform.machine()} ({vectors}), "
        f"{threads} of {len(os.sched_getaffinity(0))} CPUs, "
        f"float32 FMA peak {peak / 1e9:.1f} GFLOP/s; {', '.join(versions)}"
    )
