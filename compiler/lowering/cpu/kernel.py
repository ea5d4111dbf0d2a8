"""A kernel, measured against a CPU."""

from mlir import ir

from tensorc.dialects import traversal, types
from tensorc.lowering.kernels.kernel import Kernel
from tensorc.lowering.targets import CpuTarget

_COSTLY = ("div", "rem", "exp", "log", "tanh", "erf", "sin", "cos", "pow", "sqrt")


class CpuKernel(Kernel):
    def __init__(self, function: ir.Operation, target: CpuTarget) -> None:
        super().__init__(function)
        self.target = target

    def vector_lanes(self) -> int:
        """How many of the kernel's widest elements fill a register."""
        values = [value for generic in self.generics.values() for value in generic.operands]
        tensors = [x for x in (*values, self.outputs[0].value) if self.shapes.rank(x)]
        dtypes = [self.shapes.dtype(value) for value in tensors] or [types.F64]
        return min(map(self.target.lanes, dtypes))

    def work_per_element(self) -> int:
        """Roughly the instructions that one element of one of the kernel's loops takes."""
        ops = [op for g in self.generics.values() for op in traversal.operations(g.body)[:-1]]
        return 2 + sum(12 if any(stem in op.name for stem in _COSTLY) else 1 for op in ops)
