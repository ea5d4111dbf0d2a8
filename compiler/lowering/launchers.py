"""The native function behind each call of a kernel, generated when it is first needed."""

from collections.abc import Mapping

from mlir import ir

from tensorc.dialects import model, traversal, types
from tensorc.lowering import cpu, gpu
from tensorc.lowering.buffers import Buffer
from tensorc.lowering.emitting import word
from tensorc.lowering.gpu.device import DeviceModule
from tensorc.lowering.grids.launch import GridLauncher
from tensorc.lowering.recording import Recording, source_line
from tensorc.lowering.targets import GpuTarget, Target
from tensorc.runtime.manifest import Site


class Launchers:
    def __init__(self, module: ir.Module, target: Target) -> None:
        self._target = target
        self._kernels = {traversal.symbol_name(kernel): kernel for kernel in model.kernels(module)}
        self._names: dict[tuple[str, bool, tuple[int, ...]], str] = {}
        self._recording = Recording(target)
        self._point = ir.InsertionPoint(model.entry_points(module)[0])
        with self._point:
            self._device = DeviceModule(module) if isinstance(target, GpuTarget) else None

    @property
    def device_kernels(self) -> list[str]:
        return [] if self._device is None else self._device.names

    @property
    def sites(self) -> list[Site]:
        return list(self._recording.sites)

    def site_number(self, site: Site) -> int:
        return self._recording.number(site)

    def callee(
        self, call: ir.Operation, buffers: Mapping[ir.Value, Buffer]
    ) -> tuple[str, list[ir.Value]]:
        """The function to call, and what it takes after the kernel's operands."""
        name, kernel = self._name_for(call, buffers), self._kernels[call.attributes["callee"].value]
        on_device = any(buffers[result].on_device for result in call.results)
        site = self._recording.site(call, kernel, on_device)
        if site is None:
            return name, []
        with self._point:
            name = self._recording.wrapper(name, kernel)
        return name, [word(site).value]

    def grid(self, call: ir.Operation, checks: dict[str, int]) -> str:
        """The function that launches a user's kernel. All its launches are one row of a profile."""
        symbol, source = call.attributes["callee"].value, traversal.callee(call)
        key = symbol, True, ()
        if key not in self._names:
            name = self._names[key] = f"k{len(self._names)}.{symbol}"
            site = self.site_number(Site(symbol, "grid", source_line(source), False))
            with self._point, source.location:
                GridLauncher(source, name, checks).emit(self._target, self._device, site)
        return self._names[key]

    def _name_for(self, call: ir.Operation, buffers: Mapping[ir.Value, Buffer]) -> str:
        """On a GPU, a kernel has a function for each way in which its operands are placed."""
        symbol = call.attributes["callee"].value
        on_device = any(buffers[result].on_device for result in call.results)
        on_host = tuple(
            position
            for position, operand in enumerate(call.operands)
            if on_device and types.is_tensor(operand.type) and not buffers[operand].on_device
        )
        key = symbol, on_device, on_host
        if key not in self._names:
            # The number keeps names apart from each other's suffixes, and from libc's.
            name = self._names[key] = f"k{len(self._names)}.{symbol}"
            kernel = self._kernels[symbol]
            with self._point, kernel.location:
                if on_device:
                    assert isinstance(self._target, GpuTarget) and self._device is not None
                    gpu.generate_kernel(kernel, name, self._target, self._device, on_host)
                else:
                    cpu.generate_kernel(kernel, name, self._target.host)
        return self._names[key]
