"""Whoever runs one program: a thread of a CPU, or the threads of a GPU's block."""

import abc
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mlir import ir

from tensorc.dialects.dims import Dim, Shape
from tensorc.dialects.num import Num
from tensorc.dialects.types import DType
from tensorc.lowering.emitting import Pointer
from tensorc.lowering.kernels.frame import Frame

Visit = Callable[[Shape], None]
"""Emits the work for one index, or on a CPU for a vector of them."""


@dataclass(frozen=True)
class Box:
    """The indices into `shape` from `low` up to `high`."""

    shape: Shape
    low: Shape
    high: Shape

    @staticmethod
    def whole(shape: Shape) -> "Box":
        return Box(shape, (0,) * len(shape), shape)


class Workers(abc.ABC):
    frame: Frame
    arena: Pointer

    @abc.abstractmethod
    def each(self, box: Box, dtype: DType | None, inside: Visit, outside: Visit | None) -> None:
        """Visit each index once. Vectors, if any, suit `dtype`; with None there are none."""

    def each_of_load(
        self, box: Box, dtype: DType, strides: Sequence[Dim], inside: Visit, outside: Visit
    ) -> None:
        """`each`, in an order that suits an array read at these strides."""
        self.each(box, dtype, inside, outside)

    @abc.abstractmethod
    def compute(
        self, kernel: ir.Operation, operands: Sequence[Pointer | Num], results: Sequence[Pointer]
    ) -> None:
        """A fused kernel. A tensor of one element comes as a `Num`."""

    @abc.abstractmethod
    def wait(self) -> None:
        """Until all of them have come here, and see what the others wrote."""
