"""Atomic updates of memory, which are ordered with nothing else."""

from mlir import ir
from mlir.dialects import llvm

from tensorc.dialects.num import Num
from tensorc.lowering.emitting import Pointer
from tensorc.lowering.targets import GpuTarget, Target


def atomically(operation: int, pointer: Pointer, value: Num, target: Target) -> ir.Operation:
    scope = None
    if isinstance(target, GpuTarget):
        scope = "device" if target.is_nvidia else "agent"
    order = llvm.AtomicOrdering.monotonic
    return llvm.AtomicRMWOp(operation, pointer.value, value.value, order, syncscope=scope).operation
