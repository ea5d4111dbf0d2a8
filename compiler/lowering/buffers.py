"""Where each tensor of a host function lives.

A reshape shares its operand's buffer. An update, and a loop's carry, take over a buffer whose value
dies there; otherwise they start with a copy. Large carries change places by swapping slots.

Buffers of static size that are never swapped lie at fixed offsets in slot 0 of the arena. The
others take turns in further slots, which grow on demand. Both are shared out by liveness.
"""

import enum
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from mlir import ir

from tensorc.dialects import grids, model, traversal, types
from tensorc.dialects.declarations import Parameter, Role
from tensorc.dialects.diagnostics import LocatedError, blaming
from tensorc.dialects.dims import Dim
from tensorc.dialects.ops.externs import declaration_of
from tensorc.dialects.shapes import Shapes
from tensorc.dialects.types import TensorType
from tensorc.lowering.emitting import BUFFER_ALIGNMENT
from tensorc.lowering.kernels.irregular import scattered_argument
from tensorc.lowering.residence import device_values

STACK_BYTES = 64
"""Up to this size a buffer is a local variable, which LLVM can keep in registers."""
COPY_BYTES = 512
"""Up to this size a copy is faster than a swap."""


class Place(enum.Enum):
    ARGUMENT = "argument"
    STATE = "state argument"
    DATA = "weight"
    RESULT = "result"
    STACK = "stack"
    ARENA = "arena offset"
    SLOT = "slot"


@dataclass(eq=False)
class Buffer:
    type: TensorType
    start: int
    end: int
    place: Place | None = None
    """None while it is a temporary that has not been placed."""
    position: int = 0
    """Which argument, result or slot; or the offset."""
    is_swapped: bool = False
    on_device: bool = False
    """In a GPU's memory."""

    @property
    def byte_count(self) -> Dim:
        return self.type.size * self.type.dtype.itemsize

    def fits(self, limit: int) -> bool:
        return isinstance(self.byte_count, int) and self.byte_count <= limit

    def is_as_large_as(self, type: TensorType) -> bool:
        """Without a check: that of a later reshape runs only after the buffer is written."""
        return self.byte_count == type.size * type.dtype.itemsize


@dataclass(frozen=True)
class Move:
    source: Buffer
    target: Buffer
    swaps: bool


class BufferPlan:
    def __init__(self, function: ir.Operation, shapes: Shapes, on_gpu: bool = False) -> None:
        self.buffer: dict[ir.Value, Buffer] = {}
        self.moves: dict[ir.Operation, list[Move]] = defaultdict(list)
        """To be made in order, before the op."""
        self.temporaries: list[Buffer] = []
        self.updates: set[ir.Operation] = set()
        """The calls whose result's buffer already holds what they update."""
        self.passed: dict[ir.Operation, dict[Parameter, Buffer]] = {}
        """What each foreign function gets a pointer to."""
        self.arrays: dict[ir.Operation, dict[int, Buffer]] = {}
        """And each launch of a grid, by the operand's position."""
        self._function, self._shapes = function, shapes
        self._on_gpu = on_gpu
        self._on_device = self._device_values() if on_gpu else set()
        self._spans: dict[ir.Operation, tuple[int, int]] = {}
        self._original: dict[ir.Value, ir.Value] = {}
        self._users: dict[ir.Value, list[ir.Operation]] = defaultdict(list)
        self._lodgers: dict[Buffer, Buffer] = {}
        """Buffers that have no place of their own, and those whose place they use."""
        self._number(function, 0)
        self._place_arguments()
        self._plan_block(traversal.body(function))
        self.temporaries = [buffer for buffer in self.temporaries if buffer not in self._lodgers]
        self.arena_bytes = _assign_offsets(self.temporaries)
        self.slot_count = _assign_slots(self.temporaries)
        for lodger, home in reversed(self._lodgers.items()):
            lodger.place, lodger.position = home.place, home.position

    def _device_values(self) -> set[ir.Value]:
        return device_values(self._function)

    def _reads(self, op: ir.Operation) -> list[ir.Value]:
        return list(op.operands)

    def _number(self, op: ir.Operation, first: int) -> int:
        if op.name == "tc.reshape":
            self._original[op.result] = self._resolve(op.operands[0])
        elif op.name != "tensor.dim":
            for operand in self._reads(op):
                self._users[self._resolve(operand)].append(op)
        last = first
        for block in traversal.blocks(op):
            for child in traversal.operations(block):
                last = self._number(child, last + 1)
        self._spans[op] = (first, last)
        return last

    def _resolve(self, value: ir.Value) -> ir.Value:
        return self._original.get(value, value)

    def _place_arguments(self) -> None:
        replaced = set(model.result_states(self._function)) - {None}
        for argument in traversal.body(self._function).arguments:
            is_given_up = traversal.argument_attribute(argument, grids.IN_PLACE) is not None
            is_ours = is_given_up or model.argument_state(argument) in replaced
            place = Place.STATE if is_ours else Place.ARGUMENT
            self.buffer[argument] = self._placed(argument, place, argument.arg_number)

    def _placed(self, value: ir.Value, place: Place, position: int = 0) -> Buffer:
        on_device = value in self._on_device
        return Buffer(self._shapes.type(value), 0, 0, place, position, on_device=on_device)

    def _new(self, value: ir.Value, op: ir.Operation, receiver: ir.Value | None = None) -> Buffer:
        """One of the size of `value`, in the memory that it or its `receiver` belongs in."""
        on_device = (value if receiver is None else receiver) in self._on_device
        type = self._shapes.type(value)
        if self._on_gpu and not on_device:
            # One element, even where a reshape has given it a dynamic shape.
            type = TensorType((1,) * type.rank, type.dtype)
        buffer = Buffer(type, *self._spans[op], on_device=on_device)
        self.temporaries.append(buffer)
        return buffer

    def _plan_block(self, block: ir.Block) -> None:
        for op in traversal.operations(block):
            with blaming(op.location):
                self._plan_op(op)

    def _plan_op(self, op: ir.Operation) -> None:
        for operand in traversal.tensors(op.operands):
            self._keep_alive(operand, op)
        match op.name:
            case "tc.reshape":
                self.buffer[op.result] = self.buffer[op.operands[0]]
            case "tc.weight" | "tc.constant":
                self.buffer[op.result] = self._placed(op.result, Place.DATA)
            case "func.call" if grids.is_launch(op):
                self._plan_launch(op)
            case "func.call" if (position := updated_operand(traversal.callee(op))) is not None:
                self.buffer[op.result] = self._take_over(op.operands[position], op, op.result)
                self.updates.add(op)
            case "tc.extern":
                self._plan_extern(op)
            case "scf.for" | "scf.while":
                self._plan_loop(op)
            case "scf.if":
                homes = [self._new(x, op) for x in traversal.tensors(op.results)]
                for block in traversal.blocks(op):
                    self._plan_block(block)
                    self._yield_from_branch(traversal.terminator(block), homes)
                self._bind(op.results, homes)
            case "func.return":
                self._plan_return(op)
            case _:
                for result in traversal.tensors(op.results):
                    self.buffer[result] = self._new(result, op)

    def _plan_extern(self, op: ir.Operation) -> None:
        declared = declaration_of(op)
        inputs = dict(zip(declared.operands, op.operands, strict=False))
        passed = self.passed[op] = {}
        for x, result in zip(declared.results, op.results, strict=True):
            found = self._take_over(inputs[x], op, result) if x in inputs else self._new(result, op)
            passed[x] = self.buffer[result] = found
        for x in (x for x in declared.having(Role.INPUT) if x.is_pointer):
            passed[x] = self._within_reach(inputs[x], op)

    def _plan_launch(self, op: ir.Operation) -> None:
        arrays = self.arrays[op] = {}
        for position, result in zip(grids.written(traversal.callee(op)), op.results, strict=True):
            arrays[position] = self._take_over(op.operands[position], op, result)
            self.buffer[result] = arrays[position]
        for position, value in enumerate(op.operands):
            if grids.is_array(value) and position not in arrays:
                arrays[position] = self._within_reach(value, op)

    def _within_reach(self, value: ir.Value, op: ir.Operation) -> Buffer:
        """A buffer that holds `value`, in the memory that kernels read."""
        source = self.buffer[value]
        if source.on_device or not self._on_gpu:
            return source
        self.temporaries.append(Buffer(source.type, *self._spans[op], on_device=True))
        self.moves[op].append(Move(source, self.temporaries[-1], swaps=False))
        return self.temporaries[-1]

    def _bind(self, values: Sequence[ir.Value], buffers: Sequence[Buffer]) -> None:
        self.buffer.update(zip(traversal.tensors(values), buffers, strict=True))

    def _yield_from_branch(self, end: ir.Operation, homes: list[Buffer]) -> None:
        """What a branch makes only to yield it is computed in its new home to begin with."""
        targets = list(homes)
        for position, value in enumerate(traversal.tensors(end.operands)):
            buffer = self.buffer[value]
            is_local = buffer.place is None and buffer.start > self._spans[end.parent][0]
            is_plain = not buffer.is_swapped and not homes[position].fits(COPY_BYTES)
            is_exact = buffer.is_as_large_as(homes[position].type)
            if is_local and is_plain and is_exact and self._dies_at(value, end):
                self._lodgers[buffer] = homes[position]
                targets[position] = buffer
        self._move_all(end, targets)

    def _plan_loop(self, op: ir.Operation) -> None:
        blocks = traversal.blocks(op)
        carries = zip(
            traversal.tensors(op.operands), traversal.tensors(blocks[0].arguments), strict=True
        )
        homes = results = [self._take_over(value, op, carry) for value, carry in carries]
        self._bind(blocks[0].arguments, homes)
        self._plan_block(blocks[0])
        if op.name == "scf.while":
            condition = traversal.terminator(blocks[0])
            results = []
            for value, result in zip(
                traversal.tensors(condition.operands), traversal.tensors(op.results), strict=True
            ):
                stays = self.buffer[value] in homes and self.buffer[value] not in results
                results.append(self.buffer[value] if stays else self._new(value, op, result))
            self._move_all(condition, results)
            self._bind(blocks[1].arguments, results)
            self._plan_block(blocks[1])
        self._move_all(traversal.terminator(blocks[-1]), homes)
        self._bind(op.results, results)

    def _plan_return(self, op: ir.Operation) -> None:
        states = {
            model.argument_state(argument): self.buffer[argument]
            for argument in traversal.body(self._function).arguments
        }
        targets = []
        for position, state in enumerate(model.result_states(self._function)):
            value = op.operands[position]
            if not types.is_tensor(value.type):
                continue
            buffer, type = self.buffer[value], self._shapes.type(value)
            on_device = self._on_gpu and type.rank > 0
            is_free = buffer.place is None and not buffer.is_swapped
            is_movable = is_free and buffer.on_device == on_device
            if state is not None and state in states:
                buffer = states[state]
            elif state is None and is_movable and buffer.is_as_large_as(type):
                # Computed straight into the caller's memory.
                buffer.place, buffer.position = Place.RESULT, position
            else:
                buffer = Buffer(type, 0, 0, Place.RESULT, position, on_device=on_device)
            targets.append(buffer)
        self._move_all(op, targets)

    def _take_over(self, value: ir.Value, op: ir.Operation, receiver: ir.Value) -> Buffer:
        """A buffer that holds `value` and that `op` may overwrite."""
        buffer = self.buffer[value]
        is_near = buffer.on_device == (receiver in self._on_device)
        if is_near and buffer.place in (None, Place.STATE) and self._dies_at(value, op):
            return buffer
        copy = self._new(value, op, receiver)
        self.moves[op].append(Move(buffer, copy, swaps=False))
        return copy

    def _move_all(self, op: ir.Operation, targets: Sequence[Buffer]) -> None:
        """Move each of a terminator's tensors to its target, as if all at once."""
        pairs = zip(traversal.tensors(op.operands), targets, strict=True)
        pending = [(value, target) for value, target in pairs if self.buffer[value] is not target]
        overwritten = {target for _, target in pending}
        later = []
        for value, target in pending:
            source, is_free = self.buffer[value], self._dies_at(value, op)
            if source in overwritten:
                spare = self._new(value, op)
                self.moves[op].append(_move(source, spare, is_free))
                source, is_free = spare, True
            later.append(_move(source, target, is_free))
        self.moves[op] += later

    def _enclosing(self, op: ir.Operation, value: ir.Value) -> Iterator[ir.Operation]:
        """The loops and branches around `op` that `value` comes from outside of."""
        producer = traversal.defining_op(value)
        home = value.owner if producer is None else producer.block
        while op.block != home:
            op = op.parent
            yield op

    def _keep_alive(self, value: ir.Value, op: ir.Operation) -> None:
        loops = [x for x in self._enclosing(op, self._resolve(value)) if x.name in traversal.LOOPS]
        buffer = self.buffer[value]
        buffer.end = max(buffer.end, self._spans[loops[-1] if loops else op][1])

    def _dies_at(self, value: ir.Value, op: ir.Operation) -> bool:
        value = self._resolve(value)
        around = list(self._enclosing(op, value))
        if any(parent.name in traversal.LOOPS for parent in around):
            return False
        # Uses in the other side of a branch that `op` is in never follow it.
        unreachable = [
            (self._spans[traversal.terminator(traversal.body(branch))][1], self._spans[branch][1])
            for branch, inner in zip(around, [op, *around], strict=False)
            if inner.block == traversal.body(branch)
        ]
        here = self._spans[op][0]
        positions = [self._spans[user][0] for user in self._users[value]]
        later = [p for p in positions if p >= here and not any(a < p <= b for a, b in unreachable)]
        return later == [here]


def _move(source: Buffer, target: Buffer, source_is_free: bool) -> Move:
    is_alike = source.place is target.place is None and source.on_device == target.on_device
    swaps = source_is_free and is_alike and not source.fits(COPY_BYTES)
    if swaps:
        source.is_swapped = target.is_swapped = True
    return Move(source, target, swaps)


def updated_operand(kernel: ir.Operation) -> int | None:
    """The argument whose buffer a kernel's result shares, if it is an update or a scatter."""
    value = traversal.terminator(traversal.body(kernel)).operands[0]
    is_update = False
    while (op := traversal.defining_op(value)) is not None:
        if op.name in ("tc.update", "tensor.insert_slice") and not is_update:
            value, is_update = op.operands[op.name == "tensor.insert_slice"], True
        elif op.name in ("tc.reshape", "tensor.reshape", "tensor.cast"):
            value = op.operands[0]
        elif is_update:
            raise LocatedError(op.location, "a kernel may update only one of its arguments")
        else:
            target = scattered_argument(op)
            return None if target is None else int(target.arg_number)
    return int(value.arg_number) if is_update else None


def _assign_offsets(buffers: list[Buffer]) -> int:
    """First fit, in program order, which hands out the memory that is most likely in cache."""
    live: list[tuple[int, int, Buffer]] = []
    total = 0
    for buffer in sorted(buffers, key=lambda buffer: buffer.start):
        size = buffer.byte_count
        if buffer.place is not None or buffer.is_swapped or not isinstance(size, int):
            continue
        if size <= STACK_BYTES and not buffer.on_device:
            buffer.place = Place.STACK
            continue
        size = max(size + -size % BUFFER_ALIGNMENT, BUFFER_ALIGNMENT)
        live = [entry for entry in live if entry[2].end >= buffer.start]
        offset = 0
        for begin, end, _ in sorted(live, key=lambda entry: entry[0]):
            if begin - offset >= size:
                break
            offset = end
        buffer.place, buffer.position = Place.ARENA, offset
        live.append((offset, offset + size, buffer))
        total = max(total, offset + size)
    return total


def _assign_slots(buffers: list[Buffer]) -> int:
    tenants: list[Buffer] = []
    for buffer in sorted(buffers, key=lambda buffer: buffer.start):
        if buffer.place is None:
            free = [n for n, tenant in enumerate(tenants) if tenant.end < buffer.start]
            alike = [n for n in free if tenants[n].byte_count == buffer.byte_count]
            slot = (alike or free or [len(tenants)])[0]
            tenants[slot : slot + 1] = [buffer]
            buffer.place, buffer.position = Place.SLOT, slot + 1
    return len(tenants) + 1
