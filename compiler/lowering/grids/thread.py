"""A program on a CPU: one thread runs it, and its fused kernels are the usual generators'."""

from collections.abc import Sequence

from mlir import ir

from tensorc.dialects import dims, traversal, types
from tensorc.dialects.diagnostics import blaming
from tensorc.dialects.dims import Dim
from tensorc.dialects.num import Num, integer
from tensorc.dialects.types import DType
from tensorc.lowering import cpu, elements, emitting
from tensorc.lowering.cpu.frame import CpuFrame
from tensorc.lowering.cpu.kernel import CpuKernel
from tensorc.lowering.cpu.launch import CpuReader, Launcher, Task
from tensorc.lowering.emitting import BUFFER_ALIGNMENT, Pointer, word, word_type
from tensorc.lowering.grids.reader import ProgramReader
from tensorc.lowering.grids.workers import Box, Visit, Workers
from tensorc.lowering.targets import CpuTarget

LONG_CHAIN = 16
"""Instructions for one element."""
SQUARE_SIDE = 8


class _Reader(ProgramReader, CpuReader):
    pass


class _CachedKernel(CpuKernel):
    """Its operands are in the cache, so it waits for its own chains of arithmetic."""

    def vector_lanes(self) -> int:
        if self.reductions or self.work_per_element() < LONG_CHAIN:
            return super().vector_lanes()
        stored = [x for x in (*self.tensors(), self.outputs[0].value) if self.shapes.rank(x)]
        dtypes = [self.shapes.dtype(x) for x in stored] or [types.F64]
        # A target with 32 registers has room for four chains side by side.
        has_room = self.target.register_tile[0] * self.target.register_tile[1] > 16
        return min(map(self.target.lanes, dtypes)) * (2 if has_room else 1)


class _SerialLauncher(Launcher):
    """Runs a kernel's tasks one after another. In place of a context it takes its scratch."""

    reader_type = _Reader
    scratch_bytes = _shared_bytes = 0

    def share(self, count: Dim, dtype: DType) -> None:
        assert isinstance(count, int)
        size = count * dtype.itemsize
        self.scratch_bytes = self._shared_bytes = size + -size % BUFFER_ALIGNMENT
        self._operands.append(self._context)
        self._shared_dtype = dtype

    def run(self, count: Dim, task: Task, work: int) -> None:
        def run_all(reader: CpuReader, _: Dim) -> None:
            reader.frame.loop(count, lambda number: task(reader, number))

        name, frame = self._define_task(run_all, 1, keep=True)
        assert isinstance(frame.scratch_bytes, int)
        self.scratch_bytes = max(self.scratch_bytes, self._shared_bytes + frame.scratch_bytes)
        with ir.InsertionPoint(self._block):
            scratch = Pointer(self._context).offset(self._shared_bytes, integer(8))
            emitting.call(name, [*self._operands, word(0).value, scratch.value])


class Thread(Workers):
    frame: CpuFrame

    def __init__(
        self, target: CpuTarget, function: ir.Operation, arena: Pointer, size: int
    ) -> None:
        """`function` is the program's, and `size` that of its buffers."""
        self.frame, self.arena = CpuFrame(target), arena
        self.scratch_bytes = self._size = size
        self._function = function
        self._names: dict[ir.Operation, str] = {}

    def wait(self) -> None:
        """There is no one to wait for."""

    def each(self, box: Box, dtype: DType | None, inside: Visit, outside: Visit | None) -> None:
        frame, shape = self.frame, box.shape
        if not shape:
            inside(())
            return
        axis = max((n for n, size in enumerate(shape) if size != 1), default=0)
        others = (*shape[:axis], 1, *shape[axis + 1 :])
        width = 1 if dtype is None else 2 * frame.target.lanes(dtype)

        def visit_line(number: Dim) -> None:
            index = list(map(frame.name, dims.delinearize(number, others), others))
            is_inside: Dim = 1
            for n in (n for n in range(len(shape)) if n != axis):
                margin = dims.minimum(index[n] + 1 - box.low[n], box.high[n] - index[n])
                is_inside = dims.clamp(margin, 0, is_inside)
            first, end = (
                frame.name(x[axis] * is_inside, shape[axis] + 1) for x in (box.low, box.high)
            )

            def sweep(start: Dim, stop: Dim, visit: Visit) -> None:
                def at(position: Dim) -> None:
                    visit((*index[:axis], start + position, *index[axis + 1 :]))

                frame.sweep(frame.name(stop - start, shape[axis] + 1), width, at)

            sweep(first, end, inside)
            if outside is not None:
                sweep(0, first, outside)
                sweep(end, shape[axis], outside)

        frame.loop(dims.product(others), visit_line)

    def each_of_load(
        self, box: Box, dtype: DType, strides: Sequence[Dim], inside: Visit, outside: Visit
    ) -> None:
        frame, shape = self.frame, box.shape
        width = min(frame.target.lanes(dtype), 4 * SQUARE_SIDE)
        side = min(width, SQUARE_SIDE)
        is_transposed = len(shape) == 2 and strides[0] == 1 and strides[1] not in (0, 1)
        if not is_transposed or shape[0] % side != 0 or shape[1] % width != 0:
            self.each(box, dtype, inside, outside)
            return

        def visit_rows(group: Dim) -> None:
            def visit_square(column: Dim) -> None:
                frame.rows_together(group * side, side, shape[0], lambda row: inside((row, column)))

            frame.sweep(shape[1], width, visit_square)

        dropped = sum(shape) - sum(box.high) + sum(box.low)
        frame.when_positive(1 - dropped, lambda: frame.loop(shape[0] // side, visit_rows))
        frame.when_positive(dropped, lambda: self.each(box, dtype, inside, outside))

    def compute(
        self, kernel: ir.Operation, operands: Sequence[Pointer | Num], results: Sequence[Pointer]
    ) -> None:
        if kernel not in self._names:
            self._names[kernel] = self._generate(kernel)
        passed, pending = [], iter(operands)
        for argument in traversal.body(kernel).arguments:
            operand = next(pending)
            if types.is_tensor(argument.type):
                is_in_memory = isinstance(operand, Pointer)
                operand = operand if is_in_memory else self._spilled(operand, argument)
                sizes = [next(pending) for n in types.static_sizes(argument.type) if n is None]
                passed += [operand, *sizes]
            else:
                passed.append(operand)
        values = [self.arena.offset(self._size, integer(8)), *passed, *results]
        call = emitting.call(self._names[kernel], [x.value for x in values], [word_type()])
        # LLVM would unroll neighbouring kernels into one, and spill what passes between them.
        call.attributes["no_inline"] = ir.UnitAttr.get()

    def _spilled(self, value: Num | Pointer, argument: ir.Value) -> Pointer:
        with ir.InsertionPoint.at_block_begin(traversal.body(self._function)):
            place = Pointer.on_stack(8)
        dtype = types.dtype_of(argument.type)
        place.store(elements.to_memory(Num(value.value), dtype, self.frame.target))
        return place

    def _generate(self, kernel: ir.Operation) -> str:
        name = f"{traversal.symbol_name(self._function)}.{traversal.symbol_name(kernel)}"
        with ir.InsertionPoint(self._function), kernel.location, blaming(kernel.location):
            launcher = _SerialLauncher(_CachedKernel(kernel, self.frame.target), name)
            cpu.generate_with(launcher)
        self.scratch_bytes = max(self.scratch_bytes, self._size + launcher.scratch_bytes)
        return name
