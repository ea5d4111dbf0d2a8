"""Attention, with what only a GPU's generator asks of it."""

from mlir import ir

from tensorc.dialects import nodes
from tensorc.lowering.gpu.kernel import GpuKernel, dividing
from tensorc.lowering.kernels.attention import AttentionForm
from tensorc.lowering.kernels.nests import Axes


class Attention(AttentionForm):
    kernel: GpuKernel

    def __init__(self, kernel: GpuKernel) -> None:
        super().__init__(kernel)
        most = kernel.target.vector_bytes // self.dtype.itemsize
        self.lanes = dividing(most, self.width) if isinstance(self.width, int) else 1
        """Of the vectors that a row of values, or of the result, is cut into."""
        self.scale = self._sole_factor(self._scores.owner.operation)
        """What turns the products into scores, if nothing more is done to them."""

    def _sole_factor(self, marked: ir.Operation) -> float | None:
        value, factor = self.kernel.generics[marked].inputs
        if value != self._products:
            return None
        index = Axes(self.kernel.shape(factor)).index
        while found := self.kernel.through_view(factor, index):
            factor, index = found
        return float(nodes.dense_array(factor.owner.attributes["value"]).item(0))
