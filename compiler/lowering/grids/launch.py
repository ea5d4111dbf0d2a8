"""The function that the host calls for a grid: `name(context, operands...) -> status`.

The host has checked the grid's sizes.
"""

import functools

from mlir import ir
from mlir.dialects import gpu, llvm
from mlir.passmanager import PassManager

from tensorc.dialects import grids, traversal, types
from tensorc.dialects.diagnostics import LocatedError
from tensorc.dialects.num import Num
from tensorc.dialects.ops.grids import GRID_RANK
from tensorc.lowering import abi, emitting
from tensorc.lowering.abi import Device, Field, Status
from tensorc.lowering.emitting import Pointer, pointer_type, word, word_type
from tensorc.lowering.gpu import launch as gpu_launch
from tensorc.lowering.gpu.device import DeviceModule
from tensorc.lowering.gpu.frame import GLOBAL_SPACE, GpuFrame
from tensorc.lowering.gpu.kernel import power_of_two
from tensorc.lowering.grids import faults
from tensorc.lowering.grids.block import Block
from tensorc.lowering.grids.program import ProgramLowering, operand_types
from tensorc.lowering.grids.thread import Thread
from tensorc.lowering.targets import CpuTarget, GpuTarget, Target

MAX_TASKS = 1024
"""Of a CPU's pool. A larger grid gives each several programs."""
FEWEST_THREADS, MOST_THREADS = 64, 256


class GridLauncher:
    def __init__(self, source: ir.Operation, name: str, checks: dict[str, int]) -> None:
        self._source, self._name = source, name
        self._program = ProgramLowering(source, checks)
        self._types = operand_types(source)
        self._before = ir.InsertionPoint.current

    def emit(self, target: Target, device: DeviceModule | None, site: int) -> None:
        signature = [pointer_type(), *self._types]
        function = emitting.internal_function(self._name, signature, noalias=False)
        context, *operands = traversal.body(function).arguments
        self._context, self._operands = Pointer(context), list(map(Num, operands))

        def tell(what: Device, *arguments: Num) -> None:
            abi.call_device(self._context, what, *arguments)

        with ir.InsertionPoint(traversal.body(function)):
            is_recording = self._context.word(Field.RECORDER).load(word_type()).differs(0)
            amounts = word(site), word(0), word(0)
            emitting.if_then(is_recording, [], lambda: tell(Device.BEGIN_KERNEL, *amounts))
            if isinstance(target, GpuTarget):
                assert device is not None
                status = self._launch_blocks(target, device)
            else:
                status = self._launch_tasks(target)
            emitting.if_then(is_recording, [], lambda: tell(Device.END_KERNEL))
        traversal.finish_function(function, [status.value])

    # On a CPU

    def _launch_tasks(self, target: CpuTarget) -> Num:
        count = _program_count(self._operands)
        per_task = (count + (MAX_TASKS - 1)).apply("arith.divui", MAX_TASKS).apply("arith.maxui", 1)
        tasks = (count + per_task - 1).apply("arith.divui", per_task)
        record = Pointer.on_stack(8 * faults.WORDS)
        for position in range(faults.WORDS):
            record.word(position).store(word(faults.CLEAR))
        passed = [*self._operands, Num(record.value), per_task]
        packed = Pointer.to_words(passed)
        with self._before:
            scratch_bytes = self._define_program(target)
            self._define_task([value.value.type for value in passed])
        task = Pointer(llvm.mlir_addressof(pointer_type(), f"{self._name}.task"))
        arguments = task, packed, tasks, word(scratch_bytes)
        status = Num(abi.call_device(self._context, Device.LAUNCH, *arguments))
        found = faults.status_of(self._context, lambda n: record.word(n).load(word_type()))
        return status.equals(Status.OK).select(found, status)

    def _define_program(self, target: CpuTarget) -> int:
        """Gives the bytes of scratch that it needs."""
        signature = [*self._types, pointer_type(), word_type(), pointer_type()]
        function = emitting.internal_function(f"{self._name}.program", signature, noalias=False)
        *operands, record, number, scratch = traversal.body(function).arguments
        thread = Thread(target, function, Pointer(scratch), self._program.arena_bytes)
        leave = functools.partial(ir.Operation.create, "func.return")
        reported = Pointer(record) if self._program.can_fail else None
        self._program.emit(function, thread, iter(operands), Num(number), reported, leave)
        return thread.scratch_bytes

    def _define_task(self, passed: list[ir.Type]) -> None:
        signature = [pointer_type(), word_type(), pointer_type()]
        block = emitting.addressable_function(f"{self._name}.task", signature)
        packed, task, scratch = block.arguments
        with ir.InsertionPoint(block):
            *operands, per_task = (Pointer(packed).word(n).load(x) for n, x in enumerate(passed))

            def run(number: Num, _: list[Num]) -> list[Num]:
                values = [x.value for x in (*operands, number)]
                emitting.call(f"{self._name}.program", [*values, scratch])
                return []

            first = Num(task) * per_task
            end = (first + per_task).apply("arith.minsi", _program_count(operands))
            emitting.for_range(first, end, [], run)
            llvm.return_()

    # On a GPU

    def _launch_blocks(self, target: GpuTarget, device: DeviceModule) -> Num:
        tensors = [x.type for x in traversal.values_in(self._source) if types.is_tensor(x.type)]
        sizes = [types.TensorType(types.static_shape(x) or (), types.U8).size for x in tensors]
        largest = max((size for size in sizes if isinstance(size, int)), default=1)
        threads = max(power_of_two(largest, MOST_THREADS), FEWEST_THREADS)
        function, shared_bytes = self._define_kernel(target, device, threads)
        number, count = device.register(function, self._name), _program_count(self._operands)
        geometry = [word(number), count, word(threads), word(shared_bytes)]
        operands = list(map(gpu_launch.to_word, self._operands))
        if not self._program.can_fail:
            return self._launch(geometry, operands)
        slot = self._context.word(Field.SCRATCH)
        record = Pointer(
            abi.call_device(self._context, Device.RESERVE, slot, word(8 * faults.WORDS))
        )
        clearing = device.register(_define_clearing(target, device), f"{self._name}.clear")
        downloaded, failure = Pointer.on_stack(8), Pointer.on_stack(8)

        def read(position: int) -> Num:
            # A failure stays, so the last download reports any before it.
            place = record.word(position)
            downloaded.store(word(faults.CLEAR))
            failure.store(
                Num(abi.call_device(self._context, Device.DOWNLOAD, downloaded, place, word(8)))
            )
            return downloaded.load(word_type())

        def launch() -> list[Num]:
            self._launch(list(map(word, (clearing, 1, FEWEST_THREADS, 0))), [Num(record.value)])
            self._launch(geometry, [*operands, Num(record.value)])
            found, status = faults.status_of(self._context, read), failure.load(word_type())
            return [status.equals(Status.OK).select(found, status)]

        return emitting.if_then(~record.is_null(), [word(Status.OUT_OF_MEMORY)], launch)[0]

    def _launch(self, geometry: list[Num], operands: list[Num]) -> Num:
        words = [*geometry, word(len(operands)), *operands]
        with ir.InsertionPoint.at_block_begin(self._context.value.owner):
            grid = Pointer.on_stack(8 * len(words))
        for position, value in enumerate(words):
            grid.word(position).store(value)
        return Num(abi.call_device(self._context, Device.LAUNCH_GRID, grid))

    def _define_kernel(
        self, target: GpuTarget, device: DeviceModule, threads: int
    ) -> tuple[ir.Operation, int]:
        """And its bytes of shared memory."""
        passed = [*self._types, *[pointer_type()] * self._program.can_fail]
        if len(passed) > gpu_launch.MAX_ARGUMENTS:
            reason = f"a GPU kernel takes at most {gpu_launch.MAX_ARGUMENTS} arrays and numbers"
            raise LocatedError(self._source.location, reason)
        parameters = [
            pointer_type(GLOBAL_SPACE) if x == pointer_type() else word_type() for x in passed
        ]
        function = device.create_kernel(parameters, threads)
        # Other threads write these, and `noalias` would let loads of them cross a barrier.
        hints = list(function.attributes["arg_attrs"])
        for position in self._written_parameters() + [len(passed) - 1] * self._program.can_fail:
            hints[position] = ir.DictAttr.get({})
        function.attributes["arg_attrs"] = ir.ArrayAttr.get(hints)
        with ir.InsertionPoint(traversal.body(function)):
            frame = GpuFrame(target, is_hopeful=False)
            operands = list(map(gpu_launch.from_word, traversal.body(function).arguments, passed))
            number = frame.index(gpu_launch.position_of(frame, gpu.BlockIdOp, grids.MAX_PROGRAMS))
            thread = gpu_launch.position_of(frame, gpu.ThreadIdOp, threads)
            block = Block(frame, threads, thread, self._program.arena_bytes)
        record = Pointer(operands[-1]) if self._program.can_fail else None
        self._program.emit(
            function, block, iter(operands), number, record, lambda: gpu.ReturnOp([])
        )
        if frame.shared_bytes > target.shared_bytes:
            raise LocatedError(
                self._source.location,
                f"this kernel's tensors take {frame.shared_bytes} bytes of shared memory, and "
                f"{target.name} has {target.shared_bytes}; make its blocks smaller",
            )
        PassManager.parse("gpu.func(mem2reg)").run(function)
        return function, frame.shared_bytes

    def _written_parameters(self) -> list[int]:
        arguments = list(traversal.body(self._source).arguments)
        arrays = [x.arg_number for x in arguments if grids.is_array(x)]
        pointers = [n for n, type in enumerate(self._types) if type == pointer_type()]
        return [pointers[arrays.index(position)] for position in grids.written(self._source)]


def _program_count(operands: list[Num]) -> Num:
    return functools.reduce(Num.__mul__, operands[:GRID_RANK])


def _define_clearing(target: GpuTarget, device: DeviceModule) -> ir.Operation:
    function = device.create_kernel([pointer_type(GLOBAL_SPACE)], FEWEST_THREADS)
    [record] = map(Pointer, traversal.body(function).arguments)
    with ir.InsertionPoint(traversal.body(function)):
        frame = GpuFrame(target, is_hopeful=False)
        frame.if_below(
            gpu_launch.position_of(frame, gpu.ThreadIdOp, FEWEST_THREADS),
            faults.WORDS,
            lambda n: record.offset(frame.index(n), word_type()).store(word(faults.CLEAR)),
        )
        gpu.ReturnOp([])
    return function
