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
        generate_with(Launcher(CpuKernel(function, target), name))


def generate_with(launcher: Launcher) -> None:
    is_empty = launcher.kernel.has_empty_reduction
    if is_empty or not any(generate(launcher) for generate in _SPECIALISED):
        maps.generate(launcher)
    launcher.finish()
