"""The code of one program: its control flow, and the order of its kernels and accesses.

Every thread of a block has all the scalars, so all take the same branches, and fail together. They
wait for each other after each step that touches memory.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from mlir import ir
from mlir.dialects import cf

from tensorc.dialects import dims, grids, nodes, num, traversal, types
from tensorc.dialects.diagnostics import InvalidOp
from tensorc.dialects.dims import Dim, Shape
from tensorc.dialects.num import Num, integer
from tensorc.dialects.ops.grids import GRID_RANK, SCATTERED
from tensorc.dialects.ops.sources import MAX_SHOWN
from tensorc.dialects.shapes import Shapes
from tensorc.dialects.types import I64, TensorType
from tensorc.lowering import elements
from tensorc.lowering.buffers import Buffer, Move, Place
from tensorc.lowering.control import ControlFlow
from tensorc.lowering.emitting import Pointer, pointer_type, word, word_type
from tensorc.lowering.grids import faults
from tensorc.lowering.grids.plan import ProgramPlan
from tensorc.lowering.grids.reader import ProgramReader
from tensorc.lowering.grids.transfers import Source, Transfer
from tensorc.lowering.grids.workers import Box, Workers
from tensorc.lowering.kernels.frame import Memory
from tensorc.lowering.kernels.kernel import Kernel


def operand_types(function: ir.Operation) -> list[ir.Type]:
    """What the host passes: each scalar, and each array with its dynamic sizes."""
    found = []
    for argument in traversal.body(function).arguments:
        if grids.is_array(argument):
            found += [
                pointer_type(),
                *[word_type()] * types.static_sizes(argument.type).count(None),
            ]
        else:
            found.append(elements.register_type(types.dtype_of(argument.type)))
    return found


class ProgramLowering(ControlFlow):
    _plan: ProgramPlan

    def __init__(self, source: ir.Operation, checks: dict[str, int]) -> None:
        shapes = Shapes()
        super().__init__(source, shapes, ProgramPlan(source, shapes), checks)
        self.arena_bytes = self._plan.arena_bytes
        self.can_fail = any(op.name == "tc.assert" for op in traversal.walk(source))
        self._registers: dict[Buffer, Pointer] = {}
        self._arrays: dict[Buffer, Pointer] = {}
        self._sizes: dict[tuple[ir.Value, int], Num] = {}
        self._kernels: dict[str, Kernel] = {}

    def emit(
        self,
        function: ir.Operation,
        workers: Workers,
        operands: Iterator[ir.Value],
        number: Num,
        record: Pointer | None,
        leave: Callable[[], object],
    ) -> None:
        """Into `function`, for the program `number`. `leave` emits a return."""
        self._workers, self._frame, self._leave = workers, workers.frame, leave
        with self._emitting(function):
            self._prologue(operands, number)
            if record is not None:
                self._failure = self._new_block(*[word_type()] * (1 + MAX_SHOWN))
                with ir.InsertionPoint(self._failure):
                    check, *shown = map(Num, self._failure.arguments)
                    faults.offer(record, number, check, shown, self._frame.target)
                    leave()
            self._lower_block(traversal.body(self._source))

    def _prologue(self, operands: Iterator[ir.Value], number: Num) -> None:
        for buffer in dict.fromkeys([*self._plan.buffer.values(), *self._plan.temporaries]):
            if not buffer.on_device:
                self._registers[buffer] = Pointer.variable(
                    elements.register_type(buffer.type.dtype)
                )
        self._slots = {slot: Pointer.variable(word_type()) for slot in self._plan.slot_offsets}
        for slot, offset in self._plan.slot_offsets.items():
            self._slots[slot].store(word(offset))
        self._declare_variables()
        arguments = list(traversal.body(self._source).arguments)
        for argument in arguments:
            buffer, operand = self._plan.buffer[argument], next(operands)
            if not types.is_tensor(argument.type):
                self._scalars[argument] = Num(operand)
            elif not grids.is_array(argument):
                self._registers[buffer].store(Num(operand))
            else:
                self._arrays[buffer] = Pointer(operand)
                for axis, size in enumerate(types.static_sizes(argument.type)):
                    if size is None:
                        self._sizes[argument, axis] = Num(next(operands))
        self._define(arguments)
        # The first axis varies fastest. A grid has fewer than 2**31 programs.
        self._ids, rest = [], number.convert("arith.trunci", integer(32))
        for count in arguments[:GRID_RANK]:
            extent = self._scalars[count].convert("arith.trunci", integer(32))
            self._ids.append(rest.apply("arith.remui", extent).convert("arith.extui", word_type()))
            rest = rest.apply("arith.divui", extent)

    # What `ControlFlow` asks for

    def _symbol_value(self, symbol: dims.Symbol) -> Num:
        value, axis = symbol.origin
        return self._scalars[value] if axis is None else self._sizes[value, axis]

    def _scalar(self, value: ir.Value) -> Num:
        if value in self._scalars:
            return self._scalars[value]
        return self._in_register(self._plan.buffer[value])

    def _define(self, values: Sequence[ir.Value]) -> None:
        super()._define(values)
        for value in (x for x in values if types.is_tensor(x.type) and x in self._plan.buffer):
            if self._shapes.type(value) == TensorType((), I64):
                self._scalars[value] = self._scalar(value)

    def _fail_unless(self, holds: Num, report: Sequence[Num]) -> None:
        passed, padded = self._new_block(), [*report, *[word(0)] * (1 + MAX_SHOWN - len(report))]
        cf.CondBranchOp(holds.value, [], [x.value for x in padded], passed, self._failure)
        self._continue_in(passed)

    def _poll(self) -> None:
        """A program runs to its end."""

    def _move(self, move: Move) -> None:
        if move.swaps:
            slots = [self._slots[buffer.position] for buffer in (move.source, move.target)]
            offsets = [slot.load(word_type()) for slot in slots]
            for slot, offset in zip(slots, reversed(offsets), strict=True):
                slot.store(offset)
        elif not move.target.on_device:
            self._registers[move.target].store(self._in_register(move.source))
        else:
            frame, bits = self._frame, np.dtype(f"u{move.target.type.dtype.itemsize}")
            source, target = (Memory(self._pointer(x), bits) for x in (move.source, move.target))

            def copy(index: Shape) -> None:
                frame.store(target, index[0], frame.load(source, index[0]))

            self._workers.each(Box.whole((move.target.type.size,)), bits, copy, None)
            self._workers.wait()

    def _lower_op(self, op: ir.Operation) -> None:
        if len(op.regions) or op.name in ("tc.to_scalar", "tc.assert", "tensor.dim"):
            super()._lower_op(op)
        elif op.name.startswith(("arith.", "math.")):
            operands = [self._scalars[operand] for operand in op.operands]
            self._scalars[op.result] = elements.translate(op, operands, self._frame.target)
        elif op.name == "tc.program_id":
            self._scalars[op.result] = self._ids[op.attributes["axis"].value]
        elif op.name == "tc.constant":
            array = nodes.dense_array(op.attributes["value"])
            number = num.constant(array.item(), elements.register_type(array.dtype))
            self._registers[self._plan.buffer[op.result]].store(number)
        elif op.name == "func.return":
            self._leave()
        elif op.name in grids.ACCESSES:
            self._access(op)
        elif op.name == "func.call":
            if op.results[0] not in self._plan.inlined:
                self._call(op)
        elif op.name not in ("tc.reshape", "tc.empty"):
            raise InvalidOp(f"{op.name} cannot be part of a kernel")

    # Tensors

    def _in_register(self, buffer: Buffer) -> Num:
        return self._registers[buffer].load(elements.register_type(buffer.type.dtype))

    def _pointer(self, buffer: Buffer) -> Pointer:
        if buffer in self._arrays:
            return self._arrays[buffer]
        offset = word(buffer.position if buffer.on_device else self._plan.mailbox)
        if buffer.place is Place.SLOT:
            offset = self._slots[buffer.position].load(word_type())
        return self._workers.arena.offset(offset, integer(8))

    def _collect(self, results: Sequence[Buffer]) -> None:
        """End a step that wrote `results` to their `_pointer`."""
        self._workers.wait()
        for buffer in (x for x in results if not x.on_device):
            mailbox = Memory(self._pointer(buffer), buffer.type.dtype)
            self._registers[buffer].store(self._frame.load(mailbox, 0))
            self._workers.wait()

    def _operands(self, call: ir.Operation) -> list[Pointer | Num]:
        found: list[Pointer | Num] = []
        for value in call.operands:
            if not types.is_tensor(value.type) or not self._plan.buffer[value].on_device:
                found.append(self._scalar(value))
                continue
            found.append(self._pointer(self._plan.buffer[value]))
            found += self._dynamic_sizes(value)
        return found

    def _kernel(self, call: ir.Operation) -> Kernel:
        name = call.attributes["callee"].value
        if name not in self._kernels:
            self._kernels[name] = Kernel(traversal.callee(call))
        return self._kernels[name]

    def _computed(self, call: ir.Operation, shape: Shape) -> Source:
        """The result of a kernel with no reduction, seen as `shape`."""
        kernel = self._kernel(call)
        # Nothing is written to the result, whose place the arena takes.
        operands = [x.value for x in (*self._operands(call), self._workers.arena)]
        [output] = kernel.outputs

        def read(index: Shape) -> Num:
            own = kernel.shape(output.value)
            own_index = (
                index if own == shape else dims.delinearize(dims.linearize(index, shape), own)
            )
            with self._frame.scope():
                reader = ProgramReader(kernel, self._frame, iter(operands))
                return reader.read(output.value, own_index)

        return read

    def _elements(self, value: ir.Value) -> Source:
        shape = self._shapes.shape(value)
        if value in self._plan.inlined:
            return self._computed(self._plan.inlined[value], shape)
        buffer = self._plan.buffer[value]
        if not buffer.on_device:
            element = self._in_register(buffer)
            return lambda _: element
        memory = Memory(self._pointer(buffer), buffer.type.dtype)
        return lambda index: self._frame.load(memory, dims.linearize(index, shape))

    def _call(self, call: ir.Operation) -> None:
        results = [self._plan.buffer[result] for result in call.results]
        if len(results) > 1:
            raise InvalidOp("an op with several results cannot be part of a kernel")
        if results[0].on_device or self._kernel(call).reductions:
            kernel, operands = self._kernel(call).function, self._operands(call)
            with self._frame.scope():
                self._workers.compute(kernel, operands, list(map(self._pointer, results)))
            self._collect(results)
            return
        self._registers[results[0]].store(self._computed(call, ())(()))
        read = (self._plan.buffer.get(operand) for operand in call.operands)
        if any(x is not None and x.on_device and x not in self._arrays for x in read):
            self._workers.wait()

    def _access(self, op: ir.Operation) -> None:
        node = self._shapes.node(op)
        array, *sources = node.inputs
        shape, dtype = self._shapes.shape(sources[-1]), self._shapes.dtype(array)
        results = [self._plan.buffer[x] for x in op.results if x in self._plan.buffer]
        result = Memory(self._pointer(results[0]), dtype) if results else None
        memory = Memory(self._pointer(self._plan.buffer[array]), dtype)
        transfer = Transfer(self._workers, memory, shape, result)

        def named(dim: Dim, most: Dim | None = None) -> Dim:
            size = None if most is None else most + 1
            return dim if isinstance(dim, int) else self._frame.name(self._index(dim), size)

        with self._frame.scope():
            call = self._plan.inlined.get(sources[-1])
            if call is not None and (kernel := self._kernel(call)).reductions:
                place = self._frame.at(memory, named(node["starts"][0])).pointer
                self._workers.compute(kernel.function, self._operands(call), [place])
            elif op.name in SCATTERED:
                transfer.scattered(op.name, *map(self._elements, sources))
            else:
                box = Box(shape, *(tuple(map(named, node[end], shape)) for end in ("low", "high")))
                start, *strides = map(named, (*node["starts"], *node["strides"]))
                is_load, values = op.name == "tc.load_window", self._elements(sources[0])
                transfer.window(is_load, box, start, tuple(strides), values)
        self._collect(results)
