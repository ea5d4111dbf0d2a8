"""Where each weight lies in a library's last segment, and writing them there."""

import math
from collections.abc import Callable, Sequence
from typing import BinaryIO

import numpy as np

from tensorc.dialects.types import Array
from tensorc.runtime.artifact import ALIGNMENT
from tensorc.runtime.manifest import TensorSpec


def byte_count(spec: TensorSpec) -> int:
    return math.prod(spec.static_shape or ()) * spec.numpy_dtype.itemsize


class WeightLayout:
    def __init__(self, specs: Sequence[TensorSpec]) -> None:
        self._specs = specs
        self.offsets: dict[str, int] = {}
        end = 0
        for spec in specs:
            self.offsets[spec.name] = end
            end += byte_count(spec) + -byte_count(spec) % ALIGNMENT
        self.size = end + ALIGNMENT
        """With room after the last, so that an empty weight too has an address in the segment."""

    def write(self, file: BinaryIO, weight: Callable[[TensorSpec], Array]) -> None:
        """One is in memory at a time."""
        for spec in self._specs:
            file.write(np.asarray(weight(spec), spec.numpy_dtype).ravel().view(np.uint8).data)
            file.write(bytes(-byte_count(spec) % ALIGNMENT))
        file.write(bytes(ALIGNMENT))
