"""Where the tensors of one program live: in registers if they have one element, else in its arena.

What only an access uses is not stored, but computed there. If that takes a reduction, the access
must be a plain store, whose place in the array the kernel then takes for its result's.
"""

from mlir import ir

from tensorc.dialects import dims, grids, traversal, types
from tensorc.dialects.linalg_generic import Generic
from tensorc.dialects.shapes import Shapes
from tensorc.lowering.buffers import Buffer, BufferPlan, Place, updated_operand
from tensorc.lowering.emitting import BUFFER_ALIGNMENT


class ProgramPlan(BufferPlan):
    """`Buffer.on_device` means in memory."""

    def __init__(self, function: ir.Operation, shapes: Shapes) -> None:
        self.inlined: dict[ir.Value, ir.Operation] = {}
        """The call behind each value that is not stored."""
        for call in (op for op in traversal.walk(function) if _can_be_inlined(shapes, op)):
            self.inlined |= dict.fromkeys(_with_reshapes(call.result), call)
        super().__init__(function, shapes, on_gpu=True)
        self.slot_offsets: dict[int, int] = {}
        for slot, capacity in self._capacities().items():
            self.slot_offsets[slot] = self.arena_bytes
            self.arena_bytes += capacity + -capacity % BUFFER_ALIGNMENT
        self.mailbox = self.arena_bytes
        """The offset through which one thread's scalar reaches the others."""
        self.arena_bytes += BUFFER_ALIGNMENT

    def _device_values(self) -> set[ir.Value]:
        tensors = (x for x in traversal.values_in(self._function) if types.is_tensor(x.type))
        arrays = filter(grids.is_array, traversal.body(self._function).arguments)
        return {*arrays, *(x for x in tensors if self._shapes.type(x).size != 1)}

    def _reads(self, op: ir.Operation) -> list[ir.Value]:
        """With what the calls inlined into it read."""
        found = (self.inlined[x].operands if x in self.inlined else [x] for x in op.operands)
        return [value for values in found for value in values]

    def _plan_op(self, op: ir.Operation) -> None:
        if op.name in grids.ACCESSES:
            for value in self._reads(op):
                if types.is_tensor(value.type):
                    self._keep_alive(value, op)
            for result in filter(traversal.is_used, op.results):
                self.buffer[result] = self._new(result, op)
        elif op.name != "func.return" and not any(x in self.inlined for x in op.results):
            super()._plan_op(op)

    def _capacities(self) -> dict[int, int]:
        """Slots that swap their memory must each have room for the other's tenants."""
        found: dict[int, int] = {}
        for buffer in (x for x in self.temporaries if x.place is Place.SLOT):
            found[buffer.position] = max(found.get(buffer.position, 0), _byte_count(buffer))
        swaps = [move for moves in self.moves.values() for move in moves if move.swaps]
        for move in swaps * len(swaps):
            slots = move.source.position, move.target.position
            found |= dict.fromkeys(slots, max(found[slot] for slot in slots))
        return found


def _byte_count(buffer: Buffer) -> int:
    assert isinstance(buffer.byte_count, int)
    return buffer.byte_count


def _with_reshapes(value: ir.Value) -> list[ir.Value]:
    reshapes = (op.result for op in traversal.users(value) if op.name == "tc.reshape")
    return [value, *(found for reshaped in reshapes for found in _with_reshapes(reshaped))]


def _can_be_inlined(shapes: Shapes, op: ir.Operation) -> bool:
    if op.name != "func.call" or len(op.results) != 1:
        return False
    users = [user for value in _with_reshapes(op.result) for user in traversal.users(value)]
    users, kernel = [x for x in users if x.name != "tc.reshape"], traversal.callee(op)
    if not all(x.name in grids.ACCESSES for x in users) or updated_operand(kernel) is not None:
        return False
    if not any(Generic(x).folded for x in traversal.walk(kernel) if x.name == "linalg.generic"):
        return True
    return len(users) == 1 and users[0].block == op.block and _is_plain_store(shapes, users[0])


def _is_plain_store(shapes: Shapes, op: ir.Operation) -> bool:
    """Whether it has no mask, and its elements lie in the array as they would in a buffer."""
    if op.name != "tc.store_window":
        return False
    node, shape = shapes.node(op), shapes.shape(op.operands[1])
    steps = enumerate(zip(shape, node["strides"], strict=True))
    is_dense = all(size == 1 or x == dims.product(shape[n + 1 :]) for n, (size, x) in steps)
    return is_dense and not any(node["low"]) and node["high"] == shape
