"""Medians of device and host time, taken the same way for tensorc and for torch."""

import functools
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from tensorc.runtime import Program

from .checking import to_program

WARM_UPS = 4
SAMPLES = range(5, 200)
SECONDS = 0.3
HOLD_CYCLES = 2_000_000
"""About a millisecond, in which the host queues all of a call's work."""
CACHE_SWEEP_BYTES = 256 << 20
COPY_BYTES = 256 << 20


def _median(sample: Callable[[], float]) -> float:
    for _ in range(WARM_UPS):
        sample()
    samples: list[float] = []
    end = time.perf_counter() + SECONDS
    while len(samples) < SAMPLES.start or (
        len(samples) < SAMPLES.stop and time.perf_counter() < end
    ):
        samples.append(sample())
    return statistics.median(samples)


def on_host(call: Callable[[], object], waits_for_torch: bool = False) -> float:
    """Until the result is ready."""

    def sample() -> float:
        start = time.perf_counter()
        call()
        if waits_for_torch:
            torch.cuda.synchronize()
        return time.perf_counter() - start

    return _median(sample)


@functools.cache
def _sweep() -> Tensor:
    return torch.zeros(CACHE_SWEEP_BYTES // 4, device="cuda")


def _hold() -> None:
    """Empty the cache, and keep torch's stream busy so that launching is not timed."""
    _sweep().sum()
    torch.cuda._sleep(HOLD_CYCLES)


def of_torch(call: Callable[[], object], device: str, is_whole_call: bool = False) -> float:
    if device == "cpu" or is_whole_call:
        return on_host(call, waits_for_torch=device == "cuda")
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))

    def sample() -> float:
        _hold()
        start.record()
        call()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1000

    return _median(sample)


def of_program(program: Program, inputs: Sequence[Any]) -> tuple[float, float]:
    """The time on the device, and that of a whole call."""
    ours = to_program(program, inputs)
    whole_call = on_host(lambda: program(*ours))
    if not inputs[0].is_cuda:
        return whole_call, whole_call
    timed = program.entry("main").timed

    def sample() -> float:
        _hold()
        # Through DLPack, one tensor of torch's makes our stream wait for the hold too.
        return float(timed(inputs[0], *ours[1:])[1])

    return _median(sample), whole_call


@functools.cache
def copy_bandwidth(device: str) -> float:
    """Bytes read and written in a second."""
    source = torch.randn(COPY_BYTES // 4, device=device)
    target = torch.empty_like(source)
    return 2 * COPY_BYTES / of_torch(lambda: target.copy_(source), device)
