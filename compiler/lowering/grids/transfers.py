"""Loads, stores and atomics: elements on their way between an array and a program's tensors.

Nothing is checked here. The checks come before, as `tc.assert`.
"""

import functools
from collections.abc import Callable, Sequence

from mlir import ir
from mlir.dialects import llvm

from tensorc.dialects import dims, types
from tensorc.dialects.dims import Dim, Shape
from tensorc.dialects.num import Num
from tensorc.lowering import elements, emitting
from tensorc.lowering.atomics import atomically
from tensorc.lowering.emitting import Pointer
from tensorc.lowering.grids.workers import Box, Workers
from tensorc.lowering.kernels.frame import Memory
from tensorc.lowering.targets import GpuTarget

UNORDERED = "tc.unordered"
"""An attribute of an atomic: the launch's results may depend on the order of its threads."""

Source = Callable[[Shape], Num]
"""Gives an operand's element at an index."""


class Transfer:
    """One access. `result` is None if it has none, or none that is used."""

    def __init__(
        self, workers: Workers, array: Memory, shape: Shape, result: Memory | None
    ) -> None:
        self._workers, self._frame = workers, workers.frame
        self._array, self._shape, self._result = array, shape, result

    def _give(self, index: Shape, value: Num) -> None:
        if self._result is not None:
            self._frame.store(self._result, dims.linearize(index, self._shape), value)

    def window(self, is_load: bool, box: Box, start: Dim, strides: Shape, values: Source) -> None:
        frame, array = self._frame, self._array

        def move(strides: Sequence[Dim]) -> None:
            def address(index: Shape) -> Dim:
                return start + sum(x * stride for x, stride in zip(index, strides, strict=True))

            def load(index: Shape) -> None:
                self._give(index, frame.load(array, address(index)))

            def fill(index: Shape) -> None:
                self._give(index, values(index))

            def store(index: Shape) -> None:
                frame.store(array, address(index), values(index))

            if is_load:
                self._workers.each_of_load(box, array.dtype, strides, load, fill)
            else:
                self._workers.each(box, array.dtype, store, None)

        *outer, last = strides
        if isinstance(last, int) or isinstance(frame.target, GpuTarget):
            move(strides)
            return
        # A stride that is an argument is most often 1, which whole vectors need to know.
        is_one = frame.index(last).equals(1)
        for condition, known in ((is_one, [*outer, 1]), (~is_one, strides)):
            with frame.scope():
                emitting.if_then(condition, [], functools.partial(move, known))

    def scattered(self, name: str, offsets: Source, mask: Source, values: Source) -> None:
        frame, dtype = self._frame, self._array.dtype
        act = {"tc.load": self._load, "tc.store": self._store, "tc.atomic_add": self._add}[name]

        def visit(index: Shape) -> None:
            offset, is_kept, value = (x(index).spread(frame.width) for x in (offsets, mask, values))
            pointer = self._array.pointer.offset(offset, elements.memory_type(dtype))
            self._give(index, act(pointer, is_kept, value))

        lanes = None if name == "tc.atomic_add" else types.I64
        self._workers.each(Box.whole(self._shape), lanes, visit, None)

    def _load(self, pointer: Pointer, mask: Num, other: Num) -> Num:
        dtype = self._array.dtype
        element = elements.memory_type(dtype)

        def widened(stored: Num) -> Num:
            return elements.from_memory(stored, dtype, self._frame.target)

        if mask.lanes:
            return mask.select(widened(pointer.load_masked(element, mask)), other)
        return emitting.if_then(mask, [other], lambda: [widened(pointer.load(element))])[0]

    def _store(self, pointer: Pointer, mask: Num, value: Num) -> Num:
        stored = elements.to_memory(value, self._array.dtype, self._frame.target)
        if mask.lanes:
            pointer.store_masked(stored, mask)
        else:
            emitting.if_then(mask, [], lambda: pointer.store(stored))
        return value

    def _add(self, pointer: Pointer, mask: Num, value: Num) -> Num:
        def add() -> list[Num]:
            operation = llvm.AtomicBinOp.fadd if value.is_float else llvm.AtomicBinOp.add
            op = atomically(operation, pointer, value, self._frame.target)
            if value.is_float or self._result is not None:
                op.attributes[UNORDERED] = ir.UnitAttr.get()
            return [Num(op.result)]

        return emitting.if_then(mask, [value.like(0)], add)[0]
