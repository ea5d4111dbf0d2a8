"""Descriptions of the machines that code is generated for. Schedules are computed from these."""

import platform
from dataclasses import dataclass
from typing import ClassVar, Literal, TypeAlias

from tensorc.dialects import types
from tensorc.dialects.diagnostics import CompileError
from tensorc.dialects.types import DType
from tensorc.runtime import machine
from tensorc.runtime.manifest import Variant


@dataclass(frozen=True)
class CpuTarget:
    name: str
    machine: str
    architecture: str
    """clang's `-march`."""
    features: tuple[str, ...]
    """What `architecture` lets clang use, under Linux's names."""
    vector_bytes: int
    register_tile: tuple[int, int]
    """A contraction's accumulators: rows, and vectors in each row."""
    pair_product: str | None = None
    """LLVM's name for an instruction that multiplies int16s and adds neighbours, as int32s."""
    byte_pair_product: str | None = None
    """The same for uint8s by int8s, as int16s. It saturates unless the int8s are small."""
    converts_halves: bool = True
    l1_bytes: int = 32 << 10
    l2_bytes: int = 512 << 10

    converts_bfloat16: ClassVar[bool] = False

    @property
    def host(self) -> "CpuTarget":
        return self

    @property
    def variant(self) -> Variant:
        return Variant(self.name, self.machine, list(self.features))

    def lanes(self, dtype: DType) -> int:
        return self.vector_bytes // types.accumulator(dtype).itemsize

    def panel_width(self, dtype: DType) -> int:
        return self.register_tile[1] * self.lanes(dtype)

    def byte_group(self, is_clipped: bool) -> int:
        """How many steps of an 8-bit product's depth one lane takes at once."""
        if is_clipped and self.byte_pair_product is not None:
            return 4
        return 1 if self.pair_product is None else 2


@dataclass(frozen=True)
class GpuTarget:
    name: str
    warp_size: int
    shared_bytes: int
    """The most that a block may have, on this chip and on the later ones that run its code."""
    processors: int
    """Multiprocessors or compute units in a typical card, which a launch should fill."""
    matrix_unit: Literal["mma", "mfma", "wmma"]
    tf32: bool = False
    """Whether float32 products may round their operands to 10 bits of fraction."""
    tile: tuple[int, ...] | None = None
    """Rows, columns, depth and stages for products and attention, to compare schedules with."""

    converts_halves: ClassVar[bool] = True
    vector_bytes: ClassVar[int] = 16
    """The widest access of one thread. Every buffer is aligned to it."""

    @property
    def platform(self) -> str:
        return self.variant.platform

    @property
    def chip(self) -> str:
        return self.name.partition(":")[2]

    @property
    def is_nvidia(self) -> bool:
        return self.platform == "cuda"

    @property
    def converts_bfloat16(self) -> bool:
        return self.is_nvidia

    @property
    def host(self) -> CpuTarget:
        """What the host function is compiled for: any processor of this machine's kind."""
        return CPU_TARGETS["cpu:aarch64" if platform.machine() == "aarch64" else "cpu:x86-64"]

    @property
    def variant(self) -> Variant:
        return Variant(self.name, self.host.machine, list(self.host.features))

    def panel_width(self, dtype: DType) -> int:
        """Panels of one column put a weight's depth last, as matrix units and dot products want."""
        return 1

    def byte_group(self, is_clipped: bool) -> int:
        return 1


Target: TypeAlias = CpuTarget | GpuTarget

_V2 = ("cx16", "lahf_lm", "popcnt", "pni", "sse4_1", "sse4_2", "ssse3")
_V3 = (*_V2, "avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "abm", "movbe", "xsave")
_V4 = (*_V3, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")
_SSE2_PAIRS = "llvm.x86.sse2.pmadd.wd"
_V3_PAIRS = ("llvm.x86.avx2.pmadd.wd", "llvm.x86.avx2.pmadd.ub.sw")
_V4_PAIRS = ("llvm.x86.avx512.pmaddw.d.512", "llvm.x86.avx512.pmaddubs.w.512")

# Fastest first. Targets whose tiles are equally wide share their packed weights in an artifact.
CPU_TARGETS = {
    target.name: target
    for target in (
        CpuTarget("cpu:x86-64-v4", "x86_64", "x86-64-v4", _V4, 64, (12, 2), *_V4_PAIRS),
        CpuTarget("cpu:x86-64-v3", "x86_64", "x86-64-v3", _V3, 32, (6, 2), *_V3_PAIRS),
        CpuTarget(
            "cpu:x86-64", "x86_64", "x86-64", (), 16, (2, 4), _SSE2_PAIRS, converts_halves=False
        ),
        CpuTarget("cpu:aarch64", "aarch64", "armv8-a", ("fp", "asimd"), 16, (6, 4)),
    )
}

# sm_86, sm_89 and sm_120 run this PTX too, and grant a block 99 KiB.
GPU_TARGETS = {
    target.name: target
    for target in (
        GpuTarget("cuda:sm_80", 32, 99 << 10, 108, "mma"),
        GpuTarget("cuda:sm_90", 32, 99 << 10, 132, "mma"),
        GpuTarget("rocm:gfx942", 64, 64 << 10, 304, "mfma"),
        GpuTarget("rocm:gfx1100", 32, 64 << 10, 96, "wmma"),
    )
}

TARGETS: dict[str, Target] = {**CPU_TARGETS, **GPU_TARGETS}


def find_target(name: str) -> Target:
    """The target of that name; "cpu" is the fastest that this machine runs."""
    if name in TARGETS:
        return TARGETS[name]
    if name == "cpu":
        for target in CPU_TARGETS.values():
            if machine.obstacle(target.variant) is None:
                return target
        raise CompileError("tensorc runs on Linux on x86-64 or aarch64; name a target instead")
    raise CompileError(f"unknown target {name!r}; the targets are cpu, {', '.join(TARGETS)}")


def find_targets(names: str) -> list[Target]:
    """One target, or several CPUs with commas between them. The fastest comes first."""
    if not isinstance(names, str):
        raise CompileError(f"target must be a string such as 'cpu:x86-64-v3,cpu:x86-64': {names!r}")
    found = {find_target(name.strip()) for name in names.split(",")}
    if len(found) > 1 and any(isinstance(target, GpuTarget) for target in found):
        raise CompileError(f"only CPU targets can share a program; compile for each of {names}")
    return [target for target in TARGETS.values() if target in found]
