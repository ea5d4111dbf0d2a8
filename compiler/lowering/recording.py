"""Tells the profiler when a kernel starts and ends, and how much work it has."""

from mlir import ir

from tensorc.dialects import traversal
from tensorc.dialects.diagnostics import file_position
from tensorc.dialects.num import Num
from tensorc.lowering import abi, emitting
from tensorc.lowering.cpu.frame import CpuFrame
from tensorc.lowering.emitting import Pointer, pointer_type, word_type
from tensorc.lowering.kernels.kernel import Kernel
from tensorc.lowering.kernels.reader import Reader, operand_types
from tensorc.lowering.kernels.work import Work
from tensorc.lowering.targets import GpuTarget, Target
from tensorc.runtime.manifest import Site

# In operations plus bytes. A smaller kernel takes about as long as reading the clock, or in a loop,
# gains from being inlined among its neighbours.
_LEAST_WORK = 1_000
_LEAST_WORK_IN_LOOPS = 150_000


class Recording:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._work: dict[ir.Operation, Work] = {}
        self._wrapped: set[str] = set()
        self.sites: dict[Site, int] = {}

    def site(self, call: ir.Operation, kernel: ir.Operation, on_device: bool) -> int | None:
        """The row of the profile that `call` counts in, unless it is too small for one."""
        if isinstance(self._target, GpuTarget) and not on_device:
            return None
        if kernel not in self._work:
            self._work[kernel] = Work(Kernel(kernel))
        work = self._work[kernel]
        amount = work.flops + work.bytes
        least = _LEAST_WORK_IN_LOOPS if _is_in_loop(call) else _LEAST_WORK
        if not on_device and isinstance(amount, int) and amount < least:
            return None
        site = Site(traversal.symbol_name(kernel), work.summary, source_line(call), work.is_double)
        return self.number(site)

    def number(self, site: Site) -> int:
        return self.sites.setdefault(site, len(self.sites))

    def wrapper(self, launcher: str, kernel: ir.Operation) -> str:
        """A function that takes what `launcher` does, and then a site."""
        name = f"{launcher}.recorded"
        if name not in self._wrapped:
            self._wrapped.add(name)
            self._emit(name, launcher, self._work[kernel])
        return name

    def _emit(self, name: str, launcher: str, work: Work) -> None:
        signature = [pointer_type(), *operand_types(work.kernel), word_type()]
        function = emitting.internal_function(name, signature, noalias=False)
        context, *operands, site = traversal.body(function).arguments

        def amounts() -> list[Num]:
            frame = Reader(work.kernel, CpuFrame(self._target.host), iter(operands)).frame
            return [Num(site), frame.index(work.flops), frame.index(work.bytes)]

        with ir.InsertionPoint(traversal.body(function)), abi.recorded(Pointer(context), amounts):
            status = emitting.call(launcher, [context, *operands], [word_type()]).result
        traversal.finish_function(function, [status])


def source_line(op: ir.Operation) -> str:
    position = file_position(op.location)
    return f"{position[0]}:{position[1]}" if position else ""


def _is_in_loop(op: ir.Operation) -> bool:
    while op.name not in ("func.func", "scf.for", "scf.while"):
        op = op.parent
    return bool(op.name != "func.func")
