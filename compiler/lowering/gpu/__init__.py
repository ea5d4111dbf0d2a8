"""The GPU back end: linalg kernels to the gpu dialect, for NVIDIA and AMD alike."""

from collections.abc import Collection

from mlir import ir

from tensorc.dialects.diagnostics import blaming
from tensorc.lowering.gpu import attention, columns, contraction, maps, rows, scans, scatters, sorts
from tensorc.lowering.gpu.device import DeviceModule
from tensorc.lowering.gpu.kernel import GpuKernel
from tensorc.lowering.gpu.launch import Launcher
from tensorc.lowering.targets import GpuTarget

_SPECIALISED = (
    scans.generate,
    scatters.generate,
    sorts.generate,
    attention.generate,
    contraction.generate,
    rows.generate,
    columns.generate,
)


def generate_kernel(
    function: ir.Operation,
    name: str,
    target: GpuTarget,
    device: DeviceModule,
    on_host: Collection[int],
) -> None:
    """Emit `name(context, operands..., results...) -> status` at the insertion point."""
    with blaming(function.location):
        kernel = GpuKernel(function, target, on_host)
        launcher = Launcher(kernel, name, device)
        is_empty = kernel.has_empty_reduction or 0 in kernel.shape(kernel.outputs[0].value)
        if is_empty or not any(generate(launcher) for generate in _SPECIALISED):
            maps.generate(launcher)
        launcher.finish()
