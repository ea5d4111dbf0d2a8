"""The CPU back end: linalg kernels to scf and vector."""

from mlir import ir

from tensorc.dialects.diagnostics import blaming
from tensorc.lowering.cpu import (
    attention,
    blocks,
    columns,
    contraction,
    decoding,
    maps,
    rows,
    scans,
    scatters,
    sorts,
)
from tensorc.lowering.cpu.kernel import CpuKernel
from tensorc.lowering.cpu.launch import Launcher
from tensorc.lowering.targets import CpuTarget

_SPECIALISED = (
    scans.generate,
    scatters.generate,
    sorts.generate,
    decoding.generate,
    attention.generate,
    blocks.generate,
    contraction.generate,
    rows.generate,
    columns.generate,
)


def generate_kernel(function: ir.Operation, name: str, target: CpuTarget) -> None:
    """Emit `name(context, operands..., results...) -> status` at the insertion point."""
    with blaming(function.location):
        kernel = CpuKernel(function, target)
        launcher = Launcher(kernel, name)
        if kernel.has_empty_reduction or not any(generate(launcher) for generate in _SPECIALISED):
            maps.generate(launcher)
        launcher.finish()
