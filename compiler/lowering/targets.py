"""Descriptions of the machines that code is generated for. Schedules are computed from these."""

from dataclasses import dataclass

from tensorc.dialects import types
from tensorc.dialects.diagnostics import CompileError
from tensorc.dialects.types import DType
from tensorc.runtime import machine
from tensorc.runtime.manifest import Variant


@dataclass(frozen=True)
class Target:
    name: str
    machine: str
    architecture: str
    """clang's `-march`."""
    features: tuple[str, ...]
    """What `architecture` lets clang use, under Linux's names."""
    vector_bytes: int
    register_tile: tuple[int, int]
    """A contraction's accumulators: rows, and vectors in each row."""
    converts_halves: bool = True
    l1_bytes: int = 32 << 10
    l2_bytes: int = 512 << 10

    @property
    def variant(self) -> Variant:
        return Variant(self.name, self.machine, list(self.features))

    def lanes(self, dtype: DType) -> int:
        return self.vector_bytes // types.accumulator(dtype).itemsize

    def panel_width(self, dtype: DType) -> int:
        return self.register_tile[1] * self.lanes(dtype)


_V2 = ("cx16", "lahf_lm", "popcnt", "pni", "sse4_1", "sse4_2", "ssse3")
_V3 = (*_V2, "avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "abm", "movbe", "xsave")
_V4 = (*_V3, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")

# Fastest first.
TARGETS = {
    target.name: target
    for target in (
        Target("cpu:x86-64-v4", "x86_64", "x86-64-v4", _V4, 64, (12, 2)),
        Target("cpu:x86-64-v3", "x86_64", "x86-64-v3", _V3, 32, (6, 2)),
        Target("cpu:x86-64", "x86_64", "x86-64", (), 16, (4, 2), converts_halves=False),
        Target("cpu:aarch64", "aarch64", "armv8-a", ("fp", "asimd"), 16, (6, 4)),
    )
}


def find_target(name: str) -> Target:
    """The target of that name; "cpu" is the fastest that this machine runs."""
    if name in TARGETS:
        return TARGETS[name]
    if name == "cpu":
        for target in TARGETS.values():
            if machine.obstacle(target.variant) is None:
                return target
        raise CompileError("tensorc runs on Linux on x86-64 or aarch64; name a target instead")
    raise CompileError(f"unknown target {name!r}; the targets are cpu, {', '.join(TARGETS)}")
