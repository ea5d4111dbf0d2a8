"""The function that the host calls for a kernel, and the `gpu.func`s that it launches."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import gpu, llvm

from tensorc.dialects import traversal, types
from tensorc.dialects.diagnostics import InvalidOp
from tensorc.dialects.dims import Dim, Symbol
from tensorc.dialects.num import Num, integer
from tensorc.dialects.types import DType
from tensorc.lowering import abi, elements, emitting
from tensorc.lowering.emitting import BUFFER_ALIGNMENT, Pointer, pointer_type, word, word_type
from tensorc.lowering.gpu.device import DeviceModule
from tensorc.lowering.gpu.frame import GLOBAL_SPACE, GpuFrame
from tensorc.lowering.gpu.kernel import GpuKernel
from tensorc.lowering.kernels.frame import Memory
from tensorc.lowering.kernels.reader import Reader, operand_types

MAX_BLOCKS = 2**31 - 1
MAX_ARGUMENTS = 512
"""As in `support/driver.h`."""


class GpuReader(Reader):
    kernel: GpuKernel
    frame: GpuFrame
    trip: Dim
    """In a launch that repeats, how many came before it."""

    def bind_size(self, on_host: ir.Value, operand: ir.Value) -> None:
        self._arguments[on_host, 0] = Num(operand)

    def _bind_tensor(self, argument: ir.Value, operand: ir.Value) -> None:
        if argument not in self.kernel.by_value:
            super()._bind_tensor(argument, operand)
            return
        stored, dtype = Num(operand), self.kernel.shapes.dtype(argument)
        self.held[argument] = lambda _: elements.from_memory(stored, dtype, self.kernel.target)


Body = Callable[[GpuReader, Dim, Dim], object]
"""Emits what one thread does, given its block and its number in that block."""
Repeats = Callable[[GpuFrame], Dim]
"""Emits, on the host, how many times a kernel is launched."""


@dataclass(frozen=True)
class _Defined:
    function: ir.Operation
    frame: GpuFrame


class Launcher:
    def __init__(self, kernel: GpuKernel, name: str, device: DeviceModule) -> None:
        self.kernel, self._name, self._device = kernel, name, device
        signature = [pointer_type(), *operand_types(kernel)]
        self._function = emitting.internal_function(name, signature, noalias=False)
        self._block = traversal.body(self._function)
        context, *operands = self._block.arguments
        self._context = Pointer(context)
        self._workspaces: list[tuple[Dim, DType]] = []
        self._worked_out: list[ir.Value] = []
        self._reservation: ir.Value | None = None
        with ir.InsertionPoint(self._block):
            self._status = word(abi.Status.OK)
            self._operands = list(self._with_values(iter(operands)))
            self._sizes = GpuReader(kernel, GpuFrame(kernel.target, False), iter(self._operands))

    def workspace(self, count: Dim, dtype: DType) -> int:
        """Device memory through which a launch reaches the next, by its key in `Reader.memory`."""
        self._workspaces.append((count, dtype))
        return -len(self._workspaces)

    def worked_out(self, size: Dim, least: int, most: int) -> Dim:
        """One symbol for a size that the host computes, to spare each thread its divisions."""
        if isinstance(size, int):
            return size
        with ir.InsertionPoint(self._block):
            value = self._sizes.frame.index(size)
        self._worked_out.append(value.value)
        self._sizes.bind_size(value.value, value.value)
        return Symbol("size", least, most, (value.value, 0)).expr

    def probe(self, body: Callable[[GpuReader], object]) -> list[Dim]:
        """The addresses that `body` touches. Its code is thrown away."""
        defined = self._define(1, 1, lambda reader, *_: body(reader), is_hopeful=False)
        defined.function.erase()
        return defined.frame.addresses

    def run(
        self, blocks: Dim, threads: int, body: Body, when: Dim = 1, repeats: Repeats | None = None
    ) -> None:
        """Launch `body`, if `when` is positive. Past one warp, `threads` must be whole warps.

        `body` is emitted a second time if the first made use of `GpuFrame.hopes`.
        """
        if blocks == 0 or (isinstance(when, int) and when <= 0):
            return
        has_trips = repeats is not None
        fast = self._define(blocks, threads, body, is_hopeful=True, has_trips=has_trips)
        with ir.InsertionPoint(self._block):
            choice = self._register(fast)
        if fast.frame.hopes:
            careful = self._define(blocks, threads, body, is_hopeful=False, has_trips=has_trips)
            with ir.InsertionPoint(self._block):
                holds = self._all_hold(fast.frame)
                choice = list(map(holds.select, choice, self._register(careful)))
        with ir.InsertionPoint(self._block):
            index = self._sizes.frame.index
            count = (index(when) > 0).select(index(blocks), 0)
            self._launch([choice[0], count, word(threads), choice[1]], repeats)

    def run_one(self, blocks: Dim, threads: int, body: Body, when: Dim, is_hopeful: bool) -> Dim:
        """Like `run`, with no second kernel: if the result is positive, a hope failed instead."""
        defined = self._define(blocks, threads, body, is_hopeful)
        misfit = sum(size % divisor for size, divisor in defined.frame.hopes)
        with ir.InsertionPoint(self._block):
            index, (number, shared_bytes) = self._sizes.frame.index, self._register(defined)
            count = ((index(when) > 0) & index(misfit).equals(0)).select(index(blocks), 0)
            self._launch([number, count, word(threads), shared_bytes], None)
        return misfit

    def finish(self) -> None:
        traversal.finish_function(self._function, [self._status.value])

    # On the host

    def _with_values(self, operands: Iterator[ir.Value]) -> Iterator[ir.Value]:
        """The operands, with the element of each host tensor in place of its pointer."""
        for argument in self.kernel.arguments:
            operand = next(operands)
            if argument in self.kernel.by_value:
                stored = elements.memory_type(self.kernel.shapes.dtype(argument))
                operand = Pointer(operand).load(stored).value
            yield operand
            if types.is_tensor(argument.type):
                yield from (next(operands) for n in types.static_sizes(argument.type) if n is None)
        yield from operands

    def _register(self, defined: _Defined) -> list[Num]:
        """Its number and its shared bytes."""
        assert defined.frame.shared_bytes <= self.kernel.target.shared_bytes
        number = self._device.register(defined.function, self._name)
        return [word(number), word(defined.frame.shared_bytes)]

    def _all_hold(self, hopeful: GpuFrame) -> Num:
        remainders = word(0)
        for size, divisor in hopeful.hopes:
            remainders |= self._sizes.frame.index(size) & (divisor - 1)
        return remainders.equals(0)

    def _reserve_workspaces(self) -> list[ir.Value]:
        if not self._workspaces:
            return []
        ends: list[Dim] = [0]
        for count, dtype in self._workspaces:
            lines = (count * dtype.itemsize + BUFFER_ALIGNMENT - 1) // BUFFER_ALIGNMENT
            ends.append(ends[-1] + lines * BUFFER_ALIGNMENT)
        if self._reservation is None:
            slot = self._context.word(abi.Field.SCRATCH)
            self._reservation = abi.call_device(self._context, abi.Device.RESERVE, slot, word(0))
            is_refused = Pointer(self._reservation).is_null()
            self._status = is_refused.select(abi.Status.OUT_OF_MEMORY, self._status)
        # One reservation serves all launches, also those that ask for more after it is emitted.
        base, index = Pointer(self._reservation), self._sizes.frame.index
        call = base.value.owner
        with ir.InsertionPoint(call):
            call.operands[len(call.operands) - 1] = index(ends[-1]).value
        return [base.offset(index(start), integer(8)).value for start in ends[:-1]]

    def _launch(self, geometry: Sequence[Num], repeats: Repeats | None) -> None:
        passed = (*self._operands, *self._reserve_workspaces(), *self._worked_out)
        arguments = [to_word(Num(x)) for x in passed]
        arguments += [] if repeats is None else [word(0)]
        words = [*geometry, word(len(arguments)), *arguments]
        grid = Pointer.to_words(words)

        def launch() -> list[Num]:
            return [Num(abi.call_device(self._context, abi.Device.LAUNCH_GRID, grid))]

        def launch_unless_failed(trip: Dim, statuses: list[Num]) -> list[Num]:
            if repeats is not None:
                grid.word(len(words) - 1).store(host.index(trip))
            return emitting.if_then(statuses[0].equals(abi.Status.OK), statuses, launch)

        host = self._sizes.frame
        [self._status] = host.fold(
            1 if repeats is None else repeats(host), [self._status], launch_unless_failed
        )

    # On the device

    def _define(
        self, blocks: Dim, threads: int, body: Body, is_hopeful: bool, has_trips: bool = False
    ) -> _Defined:
        passed = [operand.type for operand in self._operands]
        passed += [pointer_type()] * len(self._workspaces)
        passed += [word_type()] * (len(self._worked_out) + has_trips)
        if len(passed) > MAX_ARGUMENTS:
            raise InvalidOp(
                f"a GPU kernel takes at most {MAX_ARGUMENTS} tensors and dynamic sizes, and this "
                f"one needs {len(passed)}; make some sizes static, or stack the inputs"
            )
        parameters = [
            pointer_type(GLOBAL_SPACE) if type == pointer_type() else word_type() for type in passed
        ]
        function = self._device.create_kernel(parameters, threads)
        try:
            with ir.InsertionPoint(traversal.body(function)):
                frame = GpuFrame(self.kernel.target, is_hopeful)
                operands = iter(list(map(from_word, traversal.body(function).arguments, passed)))
                reader = GpuReader(self.kernel, frame, operands)
                for position, (_, dtype) in enumerate(self._workspaces):
                    reader.memory[-1 - position] = Memory(Pointer(next(operands)), dtype)
                for size in self._worked_out:
                    reader.bind_size(size, next(operands))
                reader.trip = frame.name(Num(next(operands))) if has_trips else 0
                block = position_of(frame, gpu.BlockIdOp, blocks)
                body(reader, block, position_of(frame, gpu.ThreadIdOp, threads))
                gpu.ReturnOp([])
        except BaseException:
            function.erase()
            raise
        return _Defined(function, frame)


def position_of(frame: GpuFrame, op: Callable[..., ir.Operation], count: Dim) -> Dim:
    if count == 1:
        return 0
    # With a bound, LLVM can do the divisions of an index in 32 bits.
    bound = min(count, MAX_BLOCKS) if isinstance(count, int) else MAX_BLOCKS
    position = Num(op(gpu.Dimension.x, upper_bound=bound).result)
    return frame.name(position.convert("arith.index_castui", word_type()), count)


def to_word(value: Num) -> Num:
    if isinstance(value.element, llvm.PointerType):
        return value
    return value.bitcast(integer(value.bits)).convert("arith.extui", word_type())


def from_word(parameter: ir.Value, type: ir.Type) -> ir.Value:
    if type == pointer_type():
        return parameter
    return Num(parameter).convert("arith.trunci", integer(type.width)).bitcast(type).value
