"""From scf, vector and arith to the LLVM dialect, by upstream's passes, and on to LLVM IR.

Before:  scf.for ... { arith.addf %x, %y : vector<8xf32> }
After:   llvm.br ^loop ...  llvm.fadd %x, %y : vector<8xf32>  ...  llvm.cond_br
"""

import contextlib
from collections.abc import Iterator

from mlir import ir
from mlir.dialects import llvm
from mlir.passmanager import PassManager

from tensorc.dialects import model
from tensorc.lowering.gpu.device import device_module, lower_to_vendor
from tensorc.lowering.targets import GpuTarget, Target

_PASSES = [
    "cse",
    "arith-expand",
    "convert-scf-to-cf",
    "convert-vector-to-llvm",
    "convert-math-to-llvm",
    "convert-func-to-llvm",
    "convert-arith-to-llvm",
    "convert-cf-to-llvm",
    "convert-ub-to-llvm",
    "reconcile-unrealized-casts",
]


def lower_to_llvm(module: ir.Module, target: Target | None) -> None:
    device = device_module(module)
    if device is not None and isinstance(target, GpuTarget):
        lower_to_vendor(device, target)
    with without_recipes(module), _without(module, device):
        passes = PassManager.parse(f"builtin.module({','.join(_PASSES)})")
        # The caller verifies the result. A check after each pass costs as much as the passes.
        passes.enable_verifier(False)
        module.operation.verify()
        passes.run(module.operation)


def llvm_ir(module: ir.Module) -> str:
    """Of the host's code."""
    with without_recipes(module), _without(module, device_module(module)):
        return str(llvm.translate_module_to_llvmir(module.operation))


def device_llvm_ir(module: ir.Module) -> str:
    return str(llvm.translate_module_to_llvmir(device_module(module)))


def without_recipes(module: ir.Module) -> contextlib.AbstractContextManager[None]:
    """Recipes stay in the tc dialect to the end, so upstream must not see them."""
    return _without(module, model.recipe_module(module))


@contextlib.contextmanager
def _without(module: ir.Module, nested: ir.Operation | None) -> Iterator[None]:
    if nested is not None:
        nested.detach_from_parent()
    try:
        yield
    finally:
        if nested is not None:
            ir.InsertionPoint.at_block_begin(module.body).insert(nested)
