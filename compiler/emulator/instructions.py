"""Which function in native/ models each NVVM and ROCDL op."""

import enum
import re
from collections.abc import Callable
from typing import NamedTuple

from mlir import ir

from tensorc.dialects import traversal
from tensorc.dialects.diagnostics import CompileError
from tensorc.lowering.targets import GpuTarget


class Model(NamedTuple):
    function: str
    variant: int = 0


class NotModelledError(CompileError):
    def __init__(self, op: ir.Operation, reason: str = "") -> None:
        text = str(op).partition("\n")[0].strip()
        super().__init__(f"the emulator does not model {op.name}{reason and ' '}{reason}: {text}")


Special = enum.IntEnum("Special", "THREAD BLOCK THREADS BLOCKS LANE WARP_SIZE ZERO ONE", start=0)
_ELEMENTS = ("f16", "bf16", "tf32", "f32")
_SHUFFLES = ("bfly", "up", "down", "idx")
_TF32_ROUNDINGS = ("rna", "rn", "rz")

# Hints to the instruction scheduler, which change no value.
HINTS = frozenset(
    {"rocdl.sched.barrier", "rocdl.sched.group.barrier", "rocdl.iglp.opt", "rocdl.s.setprio"}
)


def _special_registers() -> dict[str, Model]:
    axes = {
        Special.THREAD: ("nvvm.read.ptx.sreg.tid", "rocdl.workitem.id", Special.ZERO),
        Special.BLOCK: ("nvvm.read.ptx.sreg.ctaid", "rocdl.workgroup.id", Special.ZERO),
        Special.THREADS: ("nvvm.read.ptx.sreg.ntid", "rocdl.workgroup.dim", Special.ONE),
        Special.BLOCKS: ("nvvm.read.ptx.sreg.nctaid", "rocdl.grid.dim", Special.ONE),
    }
    found = {
        "nvvm.read.ptx.sreg.laneid": Special.LANE,
        "nvvm.read.ptx.sreg.warpsize": Special.WARP_SIZE,
        "rocdl.wavefrontsize": Special.WARP_SIZE,
    }
    for along_x, (*stems, across) in axes.items():
        for stem in stems:
            found |= {f"{stem}.x": along_x, f"{stem}.y": across, f"{stem}.z": across}
    return {name: Model("tc_special_register", special) for name, special in found.items()}


_PLAIN = {
    **_special_registers(),
    "nvvm.barrier0": Model("tc_barrier"),
    "rocdl.barrier": Model("tc_barrier"),
    "nvvm.bar.warp.sync": Model("tc_warp_barrier", 1),
    "rocdl.ds_bpermute": Model("tc_permute"),
    "rocdl.mbcnt.lo": Model("tc_count_lower_lanes", 0),
    "rocdl.mbcnt.hi": Model("tc_count_lower_lanes", 32),
    "nvvm.cp.async.commit.group": Model("tc_commit_copies"),
}

_INTRINSICS = {
    "llvm.amdgcn.wave.barrier": Model("tc_warp_barrier", 0),
    "llvm.amdgcn.exp2": Model("tc_flushing_exp2"),
    "llvm.amdgcn.exp2.f32": Model("tc_flushing_exp2"),
    "llvm.nvvm.ex2.approx.ftz": Model("tc_flushing_exp2"),
    "llvm.nvvm.ex2.approx.ftz.f32": Model("tc_flushing_exp2"),
}

_MATRIX_UNITS = {
    "rocdl.mfma.f32.16x16x16f16": ("mfma", "tc_mfma_16", "f16"),
    "rocdl.mfma.f32.16x16x16bf16.1k": ("mfma", "tc_mfma_16", "bf16"),
    "rocdl.mfma.f32.16x16x4f32": ("mfma", "tc_mfma_16", "f32"),
    "rocdl.mfma.f32.32x32x8f16": ("mfma", "tc_mfma_32", "f16"),
    "rocdl.mfma.f32.32x32x8bf16.1k": ("mfma", "tc_mfma_32", "bf16"),
    "rocdl.mfma.f32.32x32x2f32": ("mfma", "tc_mfma_32", "f32"),
    "rocdl.wmma.f32.16x16x16.f16": ("wmma", "tc_wmma", "f16"),
    "rocdl.wmma.f32.16x16x16.bf16": ("wmma", "tc_wmma", "bf16"),
}


def needs_model(op: ir.Operation) -> bool:
    """Whether the op cannot be left to the host's back end."""
    if op.name == "llvm.call_intrinsic":
        return bool(op.attributes["intrin"].value.startswith(("llvm.nvvm.", "llvm.amdgcn.")))
    return op.name in ("llvm.inline_asm", "llvm.alloca") or not op.name.startswith("llvm.")


def model_of(op: ir.Operation, target: GpuTarget) -> Model:
    name = op.attributes["intrin"].value if op.name == "llvm.call_intrinsic" else op.name
    if name.startswith(("rocdl.", "llvm.amdgcn.") if target.is_nvidia else ("nvvm.", "llvm.nvvm.")):
        raise NotModelledError(op, f"on {target.name}")
    if op.name in _PLAIN:
        return _PLAIN[op.name]
    if op.name in _MATRIX_UNITS:
        return _amd_product(op, target)
    if op.name in _CONFIGURED:
        return _CONFIGURED[op.name](op)
    raise NotModelledError(op)


def _keyword(op: ir.Operation, name: str, default: str = "") -> str:
    """The case of an enumeration, which the bindings only print."""
    return re.findall(r"\w+", str(op.attributes[name]))[-1] if name in op.attributes else default


def _numbers(op: ir.Operation, name: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"= (\d+)", str(op.attributes[name]))))


def integer_constant(value: ir.Value) -> int | None:
    """The value of a constant integer, or of a splat of one."""
    op = traversal.defining_op(value)
    if op is None or op.name != "llvm.mlir.constant":
        return None
    attribute = op.attributes["value"]
    if isinstance(attribute, ir.DenseElementsAttr) and attribute.is_splat:
        attribute = attribute.get_splat_value()
    return int(attribute.value) if isinstance(attribute, ir.IntegerAttr) else None


def _amd_product(op: ir.Operation, target: GpuTarget) -> Model:
    unit, function, element = _MATRIX_UNITS[op.name]
    if unit != target.matrix_unit:
        raise NotModelledError(op, f"on {target.name}")
    if any(integer_constant(modifier) != 0 for modifier in list(op.operands)[3:]):
        raise NotModelledError(op, "with cbsz, abid or blgp")
    if unit == "wmma" and [value.type.shape for value in op.operands] != [[16], [16], [8]]:
        raise NotModelledError(op, "but as RDNA 3 has it in waves of 32")
    return Model(function, _ELEMENTS.index(element))


def _mma(op: ir.Operation) -> Model:
    a, b = (_keyword(op, f"multiplicand{side}PtxType", "f16") for side in "AB")
    shapes = {"f16": (16, 8, 16), "bf16": (16, 8, 16), "tf32": (16, 8, 8)}
    if (
        a != b
        or _numbers(op, "shape") != shapes.get(a)
        or (_keyword(op, "layoutA"), _keyword(op, "layoutB")) != ("row", "col")
        or str(op.operands[len(op.operands) - 1].type) != "f32"
        or str(op.result.type) != "!llvm.struct<(f32, f32, f32, f32)>"
    ):
        raise NotModelledError(op, "but as m16n8k16 on halves or m16n8k8 on tf32, into float32")
    return Model("tc_mma", _ELEMENTS.index(a))


def _load_matrices(op: ir.Operation) -> Model:
    if _numbers(op, "shape") != (8, 8) or _keyword(op, "eltType") != "b16":
        raise NotModelledError(op, "but as m8n8.b16")
    count = op.attributes["num"].value
    return Model("tc_load_matrices", -count if _keyword(op, "layout") == "col" else count)


def _copy_async(op: ir.Operation) -> Model:
    size = op.attributes["size"].value
    return Model("tc_copy_async", -size if len(op.operands) == 3 else size)


def _round_to_tf32(op: ir.Operation) -> Model:
    rounding = _keyword(op, "rnd")
    relu = op.attributes.get("relu")
    if (
        rounding not in _TF32_ROUNDINGS
        or _keyword(op, "sat", "none") != "none"
        or (relu and relu.value)
    ):
        raise NotModelledError(op, "but with plain rounding")
    return Model("tc_round_to_tf32", _TF32_ROUNDINGS.index(rounding))


def _swizzle(op: ir.Operation) -> Model:
    masks = integer_constant(op.operands[1])
    if masks is None or masks >> 15:
        raise NotModelledError(op, "but with constant bit masks")
    return Model("tc_swizzle", masks)


def _block_barrier(op: ir.Operation) -> Model:
    if len(op.operands) or len(op.results):
        raise NotModelledError(op, "but for the whole block")
    return Model("tc_barrier")


def _named_intrinsic(op: ir.Operation) -> Model:
    name = op.attributes["intrin"].value
    if name not in _INTRINSICS or any(str(value.type) != "f32" for value in op.operands):
        raise NotModelledError(op)
    return _INTRINSICS[name]


_CONFIGURED: dict[str, Callable[[ir.Operation], Model]] = {
    "nvvm.barrier": _block_barrier,
    "nvvm.shfl.sync": lambda op: Model("tc_shuffle", _SHUFFLES.index(_keyword(op, "kind"))),
    "nvvm.mma.sync": _mma,
    "nvvm.ldmatrix": _load_matrices,
    "nvvm.cp.async.shared.global": _copy_async,
    "nvvm.cp.async.wait.group": lambda op: Model("tc_wait_for_copies", op.attributes["n"].value),
    "nvvm.convert.float.to.tf32": _round_to_tf32,
    "rocdl.ds_swizzle": _swizzle,
    "llvm.call_intrinsic": _named_intrinsic,
}
