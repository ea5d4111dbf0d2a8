"""The CPU back end: linalg kernels to scf and vector.

A kernel's linalg ops are never stored one by one. `reader` computes any of them at the index where
it is needed, so a generator only decides the loops, and which few values to hold on to.
"""

from mlir import ir

from tensorc.dialects.diagnostics import blaming
from tensorc.lowering.cpu import attention, contraction, maps, rows
from tensorc.lowering.cpu.kernel import Kernel
from tensorc.lowering.cpu.launch import Launcher
from tensorc.lowering.targets import Target

_SPECIALISED = (attention.generate, contraction.generate, rows.generate)


def generate_kernel(function: ir.Operation, name: str, target: Target) -> None:
    """Emit `name(context, operands..., results...) -> status` at the insertion point."""
    with blaming(function.location):
        kernel = Kernel(function, target)
        launcher = Launcher(kernel, name)
        is_empty = any(0 in kernel.extents(generic) for generic in kernel.reductions)
        if is_empty or not any(generate(launcher) for generate in _SPECIALISED):
            maps.generate(launcher)
        launcher.finish()
