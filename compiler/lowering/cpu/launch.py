"""The function that the host calls for a kernel, and the tasks that it runs.

The split into tasks depends on sizes alone, so results are the same for any number of threads.
"""

from collections.abc import Callable

from mlir import ir
from mlir.dialects import llvm

from tensorc.dialects import traversal
from tensorc.dialects.dims import Dim
from tensorc.dialects.num import Num
from tensorc.dialects.types import DType
from tensorc.lowering import abi, emitting
from tensorc.lowering.cpu.frame import CpuFrame
from tensorc.lowering.cpu.kernel import CpuKernel
from tensorc.lowering.emitting import Pointer, pointer_type, word, word_type
from tensorc.lowering.kernels.frame import Memory
from tensorc.lowering.kernels.reader import Reader, operand_types

TASK_WORK = 100_000
"""Roughly the scalar operations that make a task worth handing to another thread."""
STACK_SCRATCH_BYTES = 16 << 10

SHARED = -1
"""The key in `CpuReader.memory` of what `Launcher.share` reserved."""


class CpuReader(Reader):
    kernel: CpuKernel
    frame: CpuFrame


Task = Callable[[CpuReader, Dim], None]


class Launcher:
    reader_type = CpuReader

    def __init__(self, kernel: CpuKernel, name: str) -> None:
        self.kernel, self._name = kernel, name
        self._before = ir.InsertionPoint.current
        self._count = 0
        signature = [pointer_type(), *operand_types(kernel)]
        self._function = emitting.internal_function(name, signature, noalias=False)
        self._block = traversal.body(self._function)
        self._context, *self._operands = self._block.arguments
        self._shared_dtype: DType | None = None
        with ir.InsertionPoint(self._block):
            self._status = word(abi.Status.OK)

    def share(self, count: Dim, dtype: DType) -> None:
        """Reserve memory through which the tasks of one launch reach the next."""
        size, context = count * dtype.itemsize, Pointer(self._context)
        with ir.InsertionPoint(self._block):
            if isinstance(size, int) and size <= STACK_SCRATCH_BYTES:
                memory = Pointer.on_stack(size)
            else:
                slot = context.word(abi.Field.WORKSPACE)
                byte_count = self._reader(self._operands, None).frame.index(size)
                memory = Pointer(abi.call_device(context, abi.Device.RESERVE, slot, byte_count))
                self._status = memory.is_null().select(abi.Status.OUT_OF_MEMORY, self._status)
        self._operands.append(memory.value)
        self._shared_dtype = dtype

    def probe(self, body: Callable[[CpuReader], object]) -> list[Dim]:
        """The addresses that `body` touches. Its code is thrown away."""
        _, frame = self._define_task(lambda reader, _: body(reader), 1, keep=False)
        return frame.addresses

    def run(self, count: Dim, task: Task, work: int) -> None:
        """Run tasks 0 to count - 1. `work` estimates all of them together."""
        if isinstance(count, int) and work < 2 * TASK_WORK and count > 1:
            self.run(1, lambda reader, _: reader.frame.loop(count, lambda n: task(reader, n)), 0)
            return
        name, frame = self._define_task(task, count, keep=True)
        scratch = frame.scratch_bytes
        with ir.InsertionPoint(self._block):
            if count == 1 and isinstance(scratch, int) and scratch <= STACK_SCRATCH_BYTES:
                operands = [*self._operands, word(0).value, Pointer.on_stack(scratch).value]
                self._unless_failed(lambda: _call_directly(name, operands))
                return
            packed = Pointer.to_words(list(map(Num, self._operands)))
            with self._before:
                self._define_unpacker(name)
            entry = Pointer(llvm.mlir_addressof(pointer_type(), f"{name}.packed"))
            sizes = self._reader(self._operands, None).frame
            arguments = (entry, packed, sizes.index(count), sizes.index(scratch))
            context = Pointer(self._context)
            self._unless_failed(
                lambda: Num(abi.call_device(context, abi.Device.LAUNCH, *arguments))
            )

    def finish(self) -> None:
        traversal.finish_function(self._function, [self._status.value])

    def _unless_failed(self, step: Callable[[], Num]) -> None:
        is_well = self._status.equals(abi.Status.OK)
        [self._status] = emitting.if_then(is_well, [self._status], lambda: [step()])

    def _define_task(
        self, task: Callable[[CpuReader, Dim], object], count: Dim, keep: bool
    ) -> tuple[str, CpuFrame]:
        name = f"{self._name}.task{self._count}"
        argument_types = [
            *(operand.type for operand in self._operands),
            word_type(),
            pointer_type(),
        ]
        with self._before:
            function = emitting.internal_function(name, argument_types, noalias=True)
        *operands, number, scratch = traversal.body(function).arguments
        try:
            with ir.InsertionPoint(traversal.body(function)):
                reader = self._reader(operands, Pointer(scratch))
                task(reader, 0 if count == 1 else reader.frame.name(Num(number), count))
            traversal.finish_function(function, [])
        finally:
            if not keep:
                function.erase()
        self._count += keep
        return name, reader.frame

    def _define_unpacker(self, name: str) -> None:
        signature = [pointer_type(), word_type(), pointer_type()]
        block = emitting.addressable_function(f"{name}.packed", signature)
        with ir.InsertionPoint(block):
            packed, *rest = block.arguments
            words = [Pointer(packed).word(n).load(x.type) for n, x in enumerate(self._operands)]
            emitting.call(name, [*(loaded.value for loaded in words), *rest])
            llvm.return_()

    def _reader(self, operands: list[ir.Value], scratch: Pointer | None) -> CpuReader:
        pending = iter(operands)
        reader = self.reader_type(self.kernel, CpuFrame(self.kernel.target, scratch), pending)
        if self._shared_dtype is not None:
            reader.memory[SHARED] = Memory(Pointer(next(pending)), self._shared_dtype)
        return reader


def _call_directly(name: str, operands: list[ir.Value]) -> Num:
    emitting.call(name, operands)
    return word(abi.Status.OK)
