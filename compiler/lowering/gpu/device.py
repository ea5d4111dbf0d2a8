"""The `gpu.module` of a program: its kernels, and their way to NVVM or ROCDL."""

import re
from collections.abc import Sequence

from mlir import ir
from mlir.dialects import gpu, llvm
from mlir.passmanager import PassManager

from tensorc.dialects import traversal
from tensorc.lowering.gpu.frame import declare_shared_memory
from tensorc.lowering.targets import GpuTarget

_LONGEST_NAME = 80
_NATIVE_MATH = {
    f"llvm.intr.{name}"
    for name in ("ceil", "copysign", "exp2", "fabs", "floor", "fma", "round", "roundeven", "sqrt")
}


class DeviceModule:
    def __init__(self, module: ir.Module) -> None:
        """Adds one at the insertion point."""
        module.operation.attributes["gpu.container_module"] = ir.UnitAttr.get()
        self._block = gpu.GPUModuleOp("device").bodyRegion.blocks.append()
        self.names: list[str] = []
        with ir.InsertionPoint(self._block):
            declare_shared_memory()

    def create_kernel(self, parameters: Sequence[ir.Type], threads: int) -> ir.Operation:
        """An empty one. No pointer reaches memory that another one writes."""
        hint = {"llvm.noalias": ir.UnitAttr.get()}
        hints = [hint if isinstance(type, llvm.PointerType) else {} for type in parameters]
        attributes = {
            "sym_name": ir.StringAttr.get("unnamed"),
            "function_type": ir.TypeAttr.get(ir.FunctionType.get(list(parameters), [])),
            "gpu.kernel": ir.UnitAttr.get(),
            "known_block_size": ir.DenseI32ArrayAttr.get([threads, 1, 1]),
            "arg_attrs": ir.ArrayAttr.get(list(map(ir.DictAttr.get, hints))),
        }
        point = ir.InsertionPoint(self._block)
        function = ir.Operation.create("gpu.func", attributes=attributes, regions=1, ip=point)
        function.regions[0].blocks.append(*parameters)
        return function.operation

    def register(self, function: ir.Operation, stem: str) -> int:
        """Name a kernel as PTX allows, and give its number."""
        plain = re.sub("[^A-Za-z0-9]+", "_", stem)[:_LONGEST_NAME]
        self.names.append(f"{plain}_{len(self.names)}")
        function.attributes["sym_name"] = ir.StringAttr.get(self.names[-1])
        return len(self.names) - 1


def device_module(module: ir.Module) -> ir.Operation | None:
    return next((op for op in traversal.operations(module.body) if op.name == "gpu.module"), None)


def lower_to_vendor(device: ir.Operation, target: GpuTarget) -> None:
    to_vendor = (
        ["convert-gpu-to-nvvm", "convert-nvvm-to-llvm"]
        if target.is_nvidia
        else [f"convert-gpu-to-rocdl{{chipset={target.chip}}}"]
    )
    _run(device, "cse", "arith-expand", "convert-math-to-llvm", "convert-arith-to-llvm")
    _hide_native_math(device)
    _run(device, "convert-scf-to-cf", "convert-vector-to-llvm", *to_vendor, "convert-ub-to-llvm")
    _run(device, "reconcile-unrealized-casts")


def _run(device: ir.Operation, *passes: str) -> None:
    PassManager.parse(f"gpu.module({','.join(passes)})").run(device)


def _hide_native_math(device: ir.Operation) -> None:
    """In MLIR 22 the vendors' passes want a library for these, though both back ends have them."""
    for op in [op for op in traversal.walk(device) if op.name in _NATIVE_MATH]:
        name = op.name.replace("llvm.intr.", "llvm.")
        with ir.InsertionPoint(op), op.location:
            call = llvm.CallIntrinsicOp(op.result.type, name, list(op.operands), [], [])
        op.result.replace_all_uses_with(call.result)
        op.erase()
