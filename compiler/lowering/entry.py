"""One entry point as a native function: checks, buffers and launches."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from mlir import ir
from mlir.dialects import cf, llvm

from tensorc.dialects import dims, grids, nodes, num, traversal, types
from tensorc.dialects.declarations import Parameter, Role
from tensorc.dialects.diagnostics import LocatedError
from tensorc.dialects.num import Num, integer
from tensorc.dialects.ops.externs import Binding, declaration_of
from tensorc.dialects.ops.grids import GRID_RANK
from tensorc.dialects.records import Needs
from tensorc.dialects.shapes import Shapes
from tensorc.dialects.types import F64, I64, Array, TensorType
from tensorc.lowering import abi, elements, emitting
from tensorc.lowering.abi import Device, Field, Status
from tensorc.lowering.buffers import COPY_BYTES, Buffer, BufferPlan, Move, Place
from tensorc.lowering.control import ControlFlow, escaped, located
from tensorc.lowering.emitting import Pointer, word, word_type
from tensorc.lowering.externs import Externs
from tensorc.lowering.launchers import Launchers
from tensorc.lowering.targets import GpuTarget, Target
from tensorc.runtime.manifest import EntryPoint, TensorSpec

_MAX_BYTES = 2.0**60
MAX_INLINED_LAUNCHES = 100
"""In one block. LLVM's time grows faster than the length of the function that it inlines into."""


@dataclass
class Tables:
    """What the entry points of one module share."""

    launchers: Launchers
    externs: Externs
    weights: dict[str, TensorSpec] = field(default_factory=dict)
    checks: dict[str, int] = field(default_factory=dict)
    constants: dict[bytes, str] = field(default_factory=dict)
    slot_count: int = 1


def _is_in_else_branch(op: ir.Operation) -> bool:
    return bool(op.parent.name == "scf.if" and op.block != traversal.body(op.parent))


class EntryLowering(ControlFlow):
    def __init__(
        self, source: ir.Operation, entry: EntryPoint, tables: Tables, target: Target
    ) -> None:
        shapes = Shapes()
        plan = BufferPlan(source, shapes, isinstance(target, GpuTarget))
        super().__init__(source, shapes, plan, tables.checks)
        self._entry, self._tables, self._target = entry, tables, target.host
        self._pointers: dict[Buffer, Pointer] = {}
        calls = (op for op in traversal.walk(source) if op.name == "func.call")
        self._launch_counts = Counter(call.block for call in calls)
        ranks = [len(spec.shape) for spec in (*entry.arguments, *entry.results)]
        self._records = [sum(ranks[:n]) + n for n in range(len(ranks))]
        """Where each tensor's pointer stands among the call's words."""
        tables.slot_count = max(tables.slot_count, self._plan.slot_count)

    def emit(self) -> None:
        function = traversal.create_function(self._entry.symbol, [emitting.pointer_type()] * 2)
        traversal.set_result_types(function, [word_type()])
        self._context, self._tensors = map(Pointer, traversal.body(function).arguments)
        with self._emitting(function):
            self._prologue()
            self._lower_block(traversal.body(self._source))

    def _return_if(self, condition: Num, status: Num, stores: Sequence[Num] = ()) -> None:
        failed, passed = self._branch(condition)
        with ir.InsertionPoint(failed):
            for position, value in enumerate(stores):
                self._context.word(Field.FAILED_CHECK + position).store(value)
            ir.Operation.create("func.return", [], [status.value])
        self._continue_in(passed)

    def _fail_unless(self, holds: Num, report: Sequence[Num]) -> None:
        self._return_if(~holds, word(Status.CHECK_FAILED), report)

    # Values

    def _symbol_value(self, symbol: dims.Symbol) -> Num:
        value, axis = symbol.origin
        return self._scalars[value] if axis is None else self._sizes[value.arg_number][axis]

    def _load(self, pointer: Pointer, dtype: types.DType) -> Num:
        return elements.from_memory(pointer.load(elements.memory_type(dtype)), dtype, self._target)

    def _fetch(self, value: ir.Value) -> Num:
        """The one element of a tensor. From a GPU, that waits for all earlier kernels."""
        buffer, dtype = self._plan.buffer[value], self._shapes.dtype(value)
        if not buffer.on_device:
            return self._load(self._pointer(buffer), dtype)
        self._download(self._downloaded, self._pointer(buffer), dtype)
        return self._load(self._downloaded, dtype)

    def _download(self, target: Pointer, source: Pointer, dtype: types.DType) -> None:
        size = word(dtype.itemsize)
        status = Num(abi.call_device(self._context, Device.DOWNLOAD, target, source, size))
        self._return_if(status.differs(Status.OK), status)

    def _define(self, values: Sequence[ir.Value]) -> None:
        """Read what sizes may depend on now, before its buffer is used again."""
        super()._define(values)
        for value in values:
            if types.is_tensor(value.type) and self._shapes.type(value) == TensorType((), I64):
                is_read = any(user.name == "tc.to_scalar" for user in traversal.users(value))
                if is_read or not self._plan.buffer[value].on_device:
                    self._scalars[value] = self._fetch(value)

    # Buffers

    def _slot(self, position: int) -> Pointer:
        return self._slots.word(position * abi.SLOT_WORDS)

    def _result_record(self, position: int) -> Pointer:
        return self._tensors.word(self._records[len(self._entry.arguments) + position])

    def _pointer(self, buffer: Buffer) -> Pointer:
        match buffer.place:
            case Place.ARENA:
                return self._arena.offset(buffer.position, integer(8))
            case Place.SLOT:
                return self._slot(buffer.position).load_pointer()
            case Place.RESULT:
                return self._result_record(buffer.position).load_pointer()
        return self._pointers[buffer]

    def _byte_count(self, type: TensorType) -> Num:
        """-1, which no allocation grants, where the product would overflow."""
        exact = self._index(type.size * type.dtype.itemsize)
        if isinstance(type.size, int):
            return exact
        rough = num.constant(type.dtype.itemsize, types.element_type(F64))
        for size in type.shape:
            rough *= self._index(size).convert("arith.uitofp", rough.element)
        return (rough < _MAX_BYTES).select(exact, -1)

    def _obtain(self, function: Device, *arguments: Pointer | Num) -> Pointer:
        memory = Pointer(abi.call_device(self._context, function, *arguments))
        self._return_if(memory.is_null(), word(Status.OUT_OF_MEMORY))
        return memory

    def _prepare(self, buffer: Buffer) -> Pointer:
        """Give `buffer` its memory, before it is written."""
        if buffer.place is Place.SLOT:
            size = self._byte_count(buffer.type)
            return self._obtain(Device.RESERVE, self._slot(buffer.position), size)
        if buffer.place is Place.RESULT:
            record = self._result_record(buffer.position)
            absent, done = self._branch(record.load_pointer().is_null())
            self._continue_in(absent)
            record.store(self._obtain(Device.ALLOCATE, self._byte_count(buffer.type)))
            cf.BranchOp([], done)
            self._continue_in(done)
        return self._pointer(buffer)

    def _move(self, move: Move) -> None:
        if move.swaps:
            slots = [self._slot(buffer.position) for buffer in (move.source, move.target)]
            contents = [slot.load(word_type(), abi.SLOT_WORDS) for slot in slots]
            for slot, content in zip(slots, reversed(contents), strict=True):
                slot.store(content)
            return
        target, source = self._prepare(move.target), self._pointer(move.source)
        size, dtype = self._index(move.target.byte_count), move.target.type.dtype
        if move.source.on_device and not move.target.on_device:
            self._download(target, source, dtype)
        elif move.target.on_device and not move.source.on_device:
            abi.call_device(self._context, Device.UPLOAD, target, source, word(dtype.itemsize))
        elif move.target.fits(COPY_BYTES) and not move.target.on_device:
            llvm.intr_memcpy(target.value, source.value, size.value, False)
        else:
            abi.call_device(self._context, Device.COPY, target, source, size)

    # Ops

    def _prologue(self) -> None:
        self._list_weights()
        for buffer in self._plan.temporaries:
            if buffer.place is Place.STACK:
                assert isinstance(buffer.byte_count, int)
                self._pointers[buffer] = Pointer.on_stack(buffer.byte_count)
        self._declare_variables()
        if any(buffer.on_device for buffer in self._plan.buffer.values()):
            self._downloaded = Pointer.on_stack(8)
        self._slots = self._context.word(Field.SLOTS).load_pointer()
        self._weights = self._context.word(Field.WEIGHTS).load_pointer()
        self._sizes: list[list[Num]] = []
        arguments = list(traversal.body(self._source).arguments)
        for argument, spec in zip(arguments, self._entry.arguments, strict=True):
            self._read_argument(argument, spec)
        self._define(arguments)
        if self._plan.arena_bytes:
            self._arena = self._obtain(Device.RESERVE, self._slot(0), word(self._plan.arena_bytes))

    def _read_argument(self, argument: ir.Value, spec: TensorSpec) -> None:
        record = self._tensors.word(self._records[argument.arg_number])
        pointer = self._pointers[self._plan.buffer[argument]] = record.load_pointer()
        if not types.is_tensor(argument.type):
            self._scalars[argument] = self._load(pointer, spec.numpy_dtype)
        shape = self._shapes.shape(argument)
        self._sizes.append([record.word(1 + axis).load(word_type()) for axis in range(len(shape))])
        for axis, (size, found) in enumerate(zip(shape, self._sizes[-1], strict=True)):
            if all(symbol.origin != (argument, axis) for symbol in dims.symbols(size)):
                wanted = self._index(size)
                message = escaped(f"input {spec.name} must be {spec}, but axis {axis} has size ")
                reason = "" if isinstance(size, int) else f" where {escaped(str(size))} is {{}}"
                self._check(found.equals(wanted), message + "{}" + reason, [found, wanted])

    def _lower_op(self, op: ir.Operation) -> None:
        match op.name:
            case "func.call" if op in self._plan.arrays:
                self._launch_grid(op)
            case "func.call":
                self._launch(op)
            case "func.return":
                self._finish(op)
            case "tc.reshape":
                pass
            case "tc.empty":
                self._prepare(self._plan.buffer[op.result])
            case "tc.weight":
                self._pointers[self._plan.buffer[op.result]] = self._weight(op)
            case "tc.constant":
                array = nodes.dense_array(op.attributes["value"])
                self._pointers[self._plan.buffer[op.result]] = self._constant(array)
            case "tc.extern":
                self._call_extern(op)
            case _ if op.name.startswith(("arith.", "math.")):
                operands = [self._scalars[operand] for operand in op.operands]
                self._scalars[op.result] = elements.translate(op, operands, self._target)
            case _:
                super()._lower_op(op)

    def _scalar(self, value: ir.Value) -> Num:
        return self._scalars[value] if value in self._scalars else self._fetch(value)

    def _list_weights(self) -> None:
        """Those of `else` branches go last: a fallback's then share no page with those in use."""
        weights = [op for op in traversal.walk(self._source) if op.name == "tc.weight"]
        for op in sorted(weights, key=_is_in_else_branch):
            node = self._shapes.node(op)
            spec = TensorSpec(node["name"], node["dtype"].name, list(node["shape"]))
            if self._tables.weights.setdefault(spec.name, spec) != spec:
                raise LocatedError(op.location, f"weight {spec.name!r} is used with two types")
        self._weight_positions = {name: n for n, name in enumerate(self._tables.weights)}

    def _weight(self, op: ir.Operation) -> Pointer:
        position = self._weight_positions[op.attributes["name"].value]
        return self._weights.word(position).load_pointer()

    def _constant(self, array: Array) -> Pointer:
        content, known = array.tobytes() or b"\0", self._tables.constants
        if content not in known:
            known[content] = f"constant.{len(known)}"
            with ir.InsertionPoint(self._region.owner):
                emitting.read_only_bytes(known[content], content)
        return Pointer(llvm.mlir_addressof(emitting.pointer_type(), known[content]))

    def _call_extern(self, op: ir.Operation) -> None:
        node, declared = self._shapes.node(op), declaration_of(op)
        operands, passed = list(map(self._shapes.type, node.inputs)), self._plan.passed[op]
        binding = Binding(Needs(), declared, operands, node["sizes"])
        values: dict[Parameter, Pointer | Num] = {}
        for x, buffer in passed.items():
            values[x] = (self._pointer if x in declared.operands else self._prepare)(buffer)
        for x, value in zip(declared.operands, node.inputs, strict=True):
            if not x.is_pointer:
                values[x] = self._scalar(value)
        for x in declared.parameters:
            if x.name in binding.integers:
                values[x] = self._index(binding.integers[x.name])
        launch = list(map(self._index, binding.launch))
        byte_count = self._index(sum(buffer.byte_count for buffer in passed.values()))
        status = self._tables.externs.call(op, self._context, values, launch, byte_count)
        self._return_if(status.differs(Status.OK), status)
        for x, result in zip(declared.results, op.results, strict=True):
            if x.role is Role.STATUS:
                widening = "arith.extsi" if x.dtype.kind == "i" else "arith.extui"
                code = self._fetch(result).convert(widening, word_type())
                self._check(code.equals(0), located(op, declared.failure(x)), [code])

    def _launch(self, call: ir.Operation) -> None:
        find = self._pointer if call in self._plan.updates else self._prepare
        outputs = [find(self._plan.buffer[result]) for result in call.results]
        operands = [self._context.value]
        for value in call.operands:
            if not types.is_tensor(value.type):
                operands.append(self._scalars[value].value)
                continue
            operands.append(self._pointer(self._plan.buffer[value]).value)
            operands += [size.value for size in self._dynamic_sizes(value)]
        operands += [output.value for output in outputs]
        launcher, site = self._tables.launchers.callee(call, self._plan.buffer)
        launch = emitting.call(launcher, [*operands, *site], [word_type()])
        if self._launch_counts[call.block] > MAX_INLINED_LAUNCHES:
            launch.attributes["no_inline"] = ir.UnitAttr.get()
        status = Num(launch.result)
        self._return_if(status.differs(Status.OK), status)

    def _launch_grid(self, call: ir.Operation) -> None:
        count = word(1)
        counts = [self._scalars[size] for size in list(call.operands)[:GRID_RANK]]
        for size in counts:
            count *= size
            fits = size.compare("ule", grids.MAX_PROGRAMS) & (count <= grids.MAX_PROGRAMS)
            message = "a grid has from 0 to 2**31 - 1 programs, got {} x {} x {}"
            self._check(fits, located(call, message), counts)
        operands = [self._context.value]
        for position, value in enumerate(call.operands):
            if not grids.is_array(value):
                operands.append(self._scalar(value).value)
                continue
            operands.append(self._pointer(self._plan.arrays[call][position]).value)
            for size in self._dynamic_sizes(value):
                message = "a kernel takes arrays of at most 2**40 elements, got {}"
                self._check(size <= grids.MAX_ARRAY, located(call, message), [size])
                operands.append(size.value)
        launcher = self._tables.launchers.grid(call, self._tables.checks)
        status = Num(emitting.call(launcher, operands, [word_type()]).result)
        self._return_if(status.differs(Status.OK), status)

    def _finish(self, op: ir.Operation) -> None:
        for position, value in enumerate(op.operands):
            type = self._shapes.type(value)
            if not types.is_tensor(value.type):
                pointer = self._prepare(Buffer(type, 0, 0, Place.RESULT, position))
                pointer.store(elements.to_memory(self._scalars[value], type.dtype, self._target))
            for axis, size in enumerate(type.shape):
                self._result_record(position).word(1 + axis).store(self._index(size))
        ir.Operation.create("func.return", [], [word(Status.OK).value])

    def _poll(self) -> None:
        flag = self._context.word(Field.CANCELLED).load(word_type(), volatile=True)
        self._return_if(flag.differs(0), word(Status.CANCELLED))
