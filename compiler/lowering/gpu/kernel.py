"""A kernel, measured against a GPU."""

from collections.abc import Collection

from mlir import ir

from tensorc.dialects import traversal
from tensorc.dialects.dims import Dim, Shape
from tensorc.lowering.kernels.kernel import Kernel, estimate
from tensorc.lowering.targets import GpuTarget

RESIDENT_THREADS = 1024
"""On each processor: enough to hide the latency of memory."""


class GpuKernel(Kernel):
    def __init__(self, function: ir.Operation, target: GpuTarget, on_host: Collection[int]) -> None:
        """`on_host` has the positions of the tensors, of one element, that come by value."""
        super().__init__(function)
        self.target = target
        self.by_value = {self.arguments[position] for position in on_host}

    @property
    def wanted_threads(self) -> int:
        return self.target.processors * RESIDENT_THREADS

    def locate(self, value: ir.Value, index: Shape) -> tuple[ir.Value, Dim] | None:
        found = super().locate(value, index)
        return None if found is None or found[0] in self.by_value else found

    def vector_lanes(self) -> int:
        """How many elements of the tensor that moves the most bytes make one widest access."""
        tensors = traversal.tensors(self.arguments)
        tensors += [output.value for output in self.outputs]
        heaviest = max(
            map(self.shapes.type, tensors), key=lambda x: estimate(x.size) * x.dtype.itemsize
        )
        return self.target.vector_bytes // heaviest.dtype.itemsize


def dividing(lanes: int, length: Dim) -> int:
    """The most of `lanes`, a power of two, with which each row of `length` starts aligned."""
    return min(lanes, length & -length) if isinstance(length, int) and length else lanes


def power_of_two(least: int, most: int) -> int:
    """The first that reaches `least`, or else `most`."""
    return min(1 << max(least - 1, 0).bit_length(), most)
