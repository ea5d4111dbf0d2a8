"""Descriptions of the machines that code is generated for. Schedules are computed from these."""

import platform
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, TypeAlias

from tensorc.dialects import types
from tensorc.dialects.diagnostics import CompileError
from tensorc.dialects.types import I8, U8, DType
from tensorc.runtime import machine
from tensorc.runtime.manifest import Variant


@dataclass(frozen=True)
class CpuTarget:
    name: str
    machine: str
    architecture: str
    """clang's `-march`."""
    features: tuple[str, ...]
    """What clang may use, under Linux's names."""
    vector_bytes: int
    register_tile: tuple[int, int]
    """A contraction's accumulators: rows, and vectors in each row."""
    pair_product: str | None = None
    """LLVM's name for an instruction that multiplies int16s and adds neighbours, as int32s."""
    byte_pair_product: str | None = None
    """The same for uint8s by int8s, as int16s. It saturates unless the int8s are small."""
    byte_dot: str | None = None
    """The same for four uint8s by int8s, added to an int32. It is exact."""
    bfloat16_dot: str | None = None
    """The same for two bfloat16s, added to a float32."""
    extensions: tuple[str, ...] = ()
    """clang's flags for the features beyond `architecture`."""
    converts_halves: bool = True
    l1_bytes: int = 32 << 10
    l2_bytes: int = 512 << 10
    streams: int = 8
    """How many pages of weights to read side by side. With one, the code prefetches for itself."""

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

    def depth_group(self, left: DType, right: DType, is_clipped: bool = False) -> int:
        """How many steps of a product's depth one lane takes at once, given its operands."""
        if (left, right) == (U8, I8) and self.exact_bits >= 8 - is_clipped:
            return 4
        if {left, right} <= {U8, I8}:
            return 1 if self.pair_product is None else 2
        return 2 if self.bfloat16_dot and left == right and types.is_bfloat16(left) else 1

    @property
    def exact_bits(self) -> int:
        """The widest unsigned numbers of which four are multiplied by int8s at once; or 0."""
        return 8 if self.byte_dot else 7 if self.byte_pair_product else 0

    @property
    def blocked_rows(self) -> int:
        """Of a tile that has an integer and a float total for each element."""
        return self.register_tile[0] // 2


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

    def depth_group(self, left: DType, right: DType, is_clipped: bool = False) -> int:
        return 1


Target: TypeAlias = CpuTarget | GpuTarget

_V2 = ("cx16", "lahf_lm", "popcnt", "pni", "sse4_1", "sse4_2", "ssse3")
_V3 = (*_V2, "avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "abm", "movbe", "xsave")
_V4 = (*_V3, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")
_SSE2_PAIRS = "llvm.x86.sse2.pmadd.wd"
_V3_PAIRS = ("llvm.x86.avx2.pmadd.wd", "llvm.x86.avx2.pmadd.ub.sw")
_V4_PAIRS = ("llvm.x86.avx512.pmaddw.d.512", "llvm.x86.avx512.pmaddubs.w.512")

_AVX2 = CpuTarget("cpu:x86-64-v3", "x86_64", "x86-64-v3", _V3, 32, (6, 2), *_V3_PAIRS)
_AVX512 = CpuTarget("cpu:x86-64-v4", "x86_64", "x86-64-v4", _V4, 64, (12, 2), *_V4_PAIRS)


def _extended(base: CpuTarget, name: str, feature: str, **instructions: Any) -> CpuTarget:
    features = (*base.features, feature)
    flags = (*base.extensions, f"-m{feature.replace('_', '')}")
    return replace(base, name=name, features=features, extensions=flags, **instructions)


_AVX2_VNNI = _extended(
    _AVX2, "cpu:x86-64-v3-vnni", "avx_vnni", byte_dot="llvm.x86.avx512.vpdpbusd.256"
)
_AVX512_VNNI = _extended(
    _AVX512, "cpu:x86-64-v4-vnni", "avx512_vnni", byte_dot="llvm.x86.avx512.vpdpbusd.512"
)
_AVX512_BF16 = _extended(
    _AVX512_VNNI,
    "cpu:x86-64-v4-bf16",
    "avx512_bf16",
    bfloat16_dot="llvm.x86.avx512bf16.dpbf16ps.512",
    streams=1,
)

# Fastest first. Targets whose tiles are equally wide share their packed float32 weights.
CPU_TARGETS = {
    target.name: target
    for target in (
        _AVX512_BF16,
        _AVX512_VNNI,
        _AVX512,
        _AVX2_VNNI,
        _AVX2,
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
