"""What a generator needs to know of a kernel: its linalg ops, its views and its outputs."""

from dataclasses import dataclass

from mlir import ir

from tensorc.dialects import dims, traversal, types
from tensorc.dialects.diagnostics import InvalidOp
from tensorc.dialects.dims import Dim, Shape
from tensorc.dialects.linalg_generic import Generic
from tensorc.dialects.shapes import Shapes
from tensorc.lowering.kernels.folds import Fold
from tensorc.lowering.kernels.nests import Axes

_RESHAPES = ("tensor.reshape", "tensor.cast")
ASSUMED_SIZE = 256
"""What a dynamic size counts as in estimates of work."""


@dataclass(frozen=True)
class Output:
    """`value` is written to a region of the kernel's result `position`, of shape `whole`."""

    position: int
    value: ir.Value
    whole: Shape
    starts: Shape
    steps: Shape

    def address(self, index: Shape) -> Dim:
        return dims.linearize(_in_region(index, self.starts, self.steps), self.whole)


class Kernel:
    def __init__(self, function: ir.Operation) -> None:
        self.function = function
        self.shapes = Shapes()
        block = traversal.body(function)
        self.arguments = list(block.arguments)
        ops = traversal.operations(block)
        for op in ops:
            if op.name.startswith("tc."):
                raise InvalidOp(f"{op.name} is still in a kernel; run tc-lower-to-linalg first")
        self.generics = {op: Generic(op) for op in ops if op.name == "linalg.generic"}
        self.reductions = [generic for generic in self.generics.values() if generic.folded]
        self.folds = {generic.op: Fold.of(generic) for generic in self.reductions}
        self.outputs = [self._output(*result) for result in enumerate(ops[-1].operands)]

    def shape(self, value: ir.Value) -> Shape:
        return self.shapes.shape(value)

    def extents(self, generic: Generic) -> Shape:
        return generic.extents(self.shapes)

    def tensors(self) -> list[ir.Value]:
        """The arguments that are tensors, and the shapes that the kernel restates for them."""
        found = traversal.tensors(self.arguments)
        users = [op for x in found for op in traversal.users(x)]
        return found + [op.result for op in users if op.name in _RESHAPES]

    @property
    def has_empty_reduction(self) -> bool:
        return any(0 in self.extents(generic) for generic in self.reductions)

    def _output(self, position: int, result: ir.Value) -> Output:
        value = result
        while (op := traversal.defining_op(value)) is not None and op.name in _RESHAPES:
            value = op.operands[0]
        if op is not None and op.name == "tensor.insert_slice":
            return Output(position, op.operands[0], self.shape(value), *self._region(op))
        shape = self.shape(value)
        return Output(position, value, shape, (0,) * len(shape), (1,) * len(shape))

    def _region(self, op: ir.Operation) -> tuple[Shape, Shape]:
        view = op.opview
        starts = self.shapes.mixed(view.static_offsets, view.offsets)
        return starts, self.shapes.mixed(view.static_strides, view.strides)

    def through_view(self, value: ir.Value, index: Shape) -> tuple[ir.Value, Shape] | None:
        """Where `value` has its element from, if it only rearranges another tensor."""
        op = traversal.defining_op(value)
        if op is None:
            return None
        if op.name in _RESHAPES:
            source = op.operands[0]
            return source, dims.reshaped(index, self.shape(value), self.shape(source))
        if op.name == "tensor.extract_slice":
            return op.operands[0], _in_region(index, *self._region(op))
        generic = self.generics.get(op)
        position = None if generic is None else _copied_operand(generic, value.result_number)
        if generic is None or position is None:
            return None
        return generic.operands[position], generic.index(position, self.loops_at(value, index))

    def locate(self, value: ir.Value, index: Shape) -> tuple[ir.Value, Dim] | None:
        """The argument and the address that hold an element, if it is not computed."""
        while found := self.through_view(value, index):
            value, index = found
        if traversal.defining_op(value) is not None:
            return None
        return value, dims.linearize(index, self.shape(value))

    def loops_at(self, value: ir.Value, index: Shape) -> list[Dim]:
        """The loop indices that give one element of a generic's result; folded ones are 0."""
        generic = self.generics[value.owner.operation]
        loops: list[Dim] = [0] * generic.loop_count
        for loop, digit in zip(generic.result_loops(value.result_number), index, strict=True):
            loops[loop] = digit
        return loops

    def reaches_output(self, value: ir.Value) -> bool:
        return self.follow_to_output(value, Axes(self.shape(value)).index) is not None

    def follow_to_output(self, value: ir.Value, index: Shape) -> Shape | None:
        """The element of the output that an element of `value` ends up in, if there is just one."""
        while value != self.outputs[0].value:
            use = next((u for u in value.uses if u.owner.operation.name != "tensor.dim"), None)
            op = None if use is None else use.owner.operation
            if op is None or use is None or (op.name not in _RESHAPES and op not in self.generics):
                return None
            if op.name in _RESHAPES:
                index = dims.reshaped(index, self.shape(value), self.shape(op.result))
            else:
                generic = self.generics[op]
                loops = dict(zip(generic.loops_of(use.operand_number), index, strict=True))
                if generic.folded or loops.keys() != set(generic.kept):
                    return None
                index = tuple(loops[loop] for loop in generic.result_loops())
            value = op.results[0]
        return index


def estimate(size: Dim) -> int:
    guess = dims.substitute(size, dict.fromkeys(dims.symbols(size), ASSUMED_SIZE))
    assert isinstance(guess, int)
    return max(guess, 1)


def _in_region(index: Shape, starts: Shape, steps: Shape) -> Shape:
    return tuple(a + digit * step for a, digit, step in zip(starts, index, steps, strict=True))


def _copied_operand(generic: Generic, result: int) -> int | None:
    """The operand that a generic yields unchanged."""
    value = generic.yielded[result]
    while (op := traversal.defining_op(value)) and op.name == "builtin.unrealized_conversion_cast":
        value = op.operands[0]
    is_copy = op is None and value.owner == generic.body and not generic.folded
    if not is_copy or not types.is_tensor(generic.operands[value.arg_number].type):
        return None
    return int(value.arg_number)
