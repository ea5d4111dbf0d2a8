"""How fast the machine reads memory, which bounds decoding: each token reads every weight once."""

import contextlib
import ctypes
import itertools
import mmap
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks import machine
from benchmarks.harness import WrongResult

_MIN_BYTES = 2**30
_CACHE_MULTIPLE = 8
_HUGE_PAGE = 2**21
_LINE = 64
_PATTERNS = list(itertools.product((1, 2, 4, 8), (0, 32)))
"""Runs that a thread reads side by side, and how many lines ahead it prefetches."""


class Bandwidth:
    """`sample` it between the turns of the engines, so that all see the machine in one state."""

    def __init__(self, threads: int) -> None:
        self._sum_lines = machine.build_loop("bandwidth.c").sum_lines
        self._sum_lines.argtypes = [ctypes.c_void_p, *[ctypes.c_long] * 3]
        self._sum_lines.restype = ctypes.c_ulong
        wanted = max(_MIN_BYTES, _CACHE_MULTIPLE * _last_cache_bytes())
        share = -(-wanted // (threads * _HUGE_PAGE)) * _HUGE_PAGE
        memory = mmap.mmap(-1, threads * share, flags=mmap.MAP_PRIVATE)
        with contextlib.suppress(OSError):
            memory.madvise(mmap.MADV_HUGEPAGE)
        self._shares = np.frombuffer(memory, np.uint64).reshape(threads, -1)
        # No two pages are equal, so that a hypervisor cannot keep them as one.
        for number, page in enumerate(self._shares.reshape(-1, _HUGE_PAGE // 8)):
            page[:] = np.arange(number * page.size, (number + 1) * page.size)
        self._sums = self._shares.sum(axis=1).tolist()
        self._seconds: dict[tuple[int, int], list[float]] = {}

    def sample(self) -> None:
        with ThreadPoolExecutor(len(self._shares)) as pool:
            for pattern in _PATTERNS:
                start = time.perf_counter()
                reads = [
                    pool.submit(self._sum_lines, share.ctypes.data, share.nbytes // _LINE, *pattern)
                    for share in self._shares
                ]
                sums = [read.result() for read in reads]
                self._seconds.setdefault(pattern, []).append(time.perf_counter() - start)
                if sums != self._sums:
                    raise WrongResult(f"the bandwidth loop {pattern} did not read every byte")

    def take(self) -> float:
        """Bytes a second: the best pattern's median, over the samples since the last call."""
        seconds = min(map(statistics.median, self._seconds.values()))
        self._seconds.clear()
        return self._shares.nbytes / seconds


def _last_cache_bytes() -> int:
    """Of all the copies of the third level."""
    caches = {
        (cache / "shared_cpu_list").read_text(): 1024 * int((cache / "size").read_text()[:-2])
        for cache in Path("/sys/devices/system/cpu").glob("cpu[0-9]*/cache/index3")
        if (cache / "size").exists()
    }
    return sum(caches.values())
