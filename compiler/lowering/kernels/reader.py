"""Computes any tensor of a kernel at a given index, from linalg's maps and bodies."""

import operator
from collections.abc import Callable, Iterator, Sequence

from mlir import ir

from tensorc.dialects import dims, nodes, num, traversal, types
from tensorc.dialects.diagnostics import InvalidOp
from tensorc.dialects.dims import Dim, Shape
from tensorc.dialects.linalg_generic import Generic
from tensorc.dialects.num import Num
from tensorc.lowering import elements
from tensorc.lowering.emitting import Pointer, pointer_type, word_type
from tensorc.lowering.kernels.folds import Fold
from tensorc.lowering.kernels.frame import Frame, Memory, Span
from tensorc.lowering.kernels.kernel import Kernel, Output

SUM_BLOCK = 64
"""A float sum starts again from zero after this many terms, at each of up to three levels."""

_SYMBOLIC: dict[str, Callable[[Dim, Dim], Dim]] = {
    "arith.addi": operator.add,
    "arith.subi": operator.sub,
    "arith.minsi": dims.minimum,
    "arith.maxsi": dims.maximum,
}

Scalars = dict[ir.Value, Num | Dim]
"""Values of type `index` stay symbolic, so that reads through them can be vector loads."""


def operand_types(kernel: Kernel) -> list[ir.Type]:
    """What the host passes: each scalar, each tensor and its dynamic sizes, and each result."""
    found = []
    for argument in kernel.arguments:
        if types.is_tensor(argument.type):
            dynamic = types.static_sizes(argument.type).count(None)
            found += [pointer_type(), *[word_type()] * dynamic]
        else:
            found.append(elements.register_type(kernel.shapes.dtype(argument)))
    return found + [pointer_type()] * len(kernel.outputs)


class Reader:
    def __init__(self, kernel: Kernel, frame: Frame, operands: Iterator[ir.Value]) -> None:
        """Takes from `operands` the values that `operand_types` lists."""
        self.kernel, self.frame = kernel, frame
        self.memory: dict[ir.Value | int, Memory] = {}
        """Each tensor argument, and each result by its position."""
        self.held: dict[ir.Value, Callable[[Shape], Num]] = {}
        """Tensors that a generator supplies in its own way."""
        self._arguments: dict[tuple[ir.Value, int | None], Num] = {}
        for argument in kernel.arguments:
            if not types.is_tensor(argument.type):
                self._arguments[argument, None] = Num(next(operands))
                continue
            self._bind_tensor(argument, next(operands))
            for axis, size in enumerate(types.static_sizes(argument.type)):
                if size is None:
                    self._arguments[argument, axis] = Num(next(operands))
        for output in kernel.outputs:
            dtype = kernel.shapes.dtype(output.value)
            self.memory[output.position] = Memory(Pointer(next(operands)), dtype)
        frame.outside = self._symbol_value

    def _bind_tensor(self, argument: ir.Value, operand: ir.Value) -> None:
        self.memory[argument] = Memory(Pointer(operand), self.kernel.shapes.dtype(argument))

    def write(self, output: Output, index: Shape) -> None:
        element = self.read(output.value, index)
        self.frame.store(self.memory[output.position], output.address(index), element)

    def write_total(self, fold: Fold, loops: Sequence[Dim], total: Num) -> None:
        """Write the element of the output that depends on this one of a reduction's result."""
        result = fold.generic.op.result
        element = self.finish(fold, loops, total)
        self.held[result] = lambda _: element
        kept = tuple(loops[loop] for loop in fold.generic.result_loops())
        index = self.kernel.follow_to_output(result, kept)
        assert index is not None
        self.write(self.kernel.outputs[0], index)

    def read(self, value: ir.Value, index: Shape) -> Num:
        while value not in self.held and (found := self.kernel.through_view(value, index)):
            value, index = found
        key = (value, index)
        if key not in self.frame.known:
            is_held = value in self.held
            self.frame.known[key] = self.held[value](index) if is_held else self.compute(*key)
        return self.frame.known[key]

    def compute(self, value: ir.Value, index: Shape) -> Num:
        op = traversal.defining_op(value)
        element = elements.register_type(self.kernel.shapes.dtype(value))
        if op is None:
            address = dims.linearize(index, self.kernel.shape(value))
            return self.frame.load(self.memory[value], address)
        if op.name == "tensor.empty":
            return num.constant(0, element)
        if op.name == "arith.constant":
            return num.constant(nodes.dense_array(op.attributes["value"]).item(0), element)
        if op not in self.kernel.generics:
            raise InvalidOp(f"{op.name} cannot be part of a kernel")
        generic, loops = self.kernel.generics[op], self.kernel.loops_at(value, index)
        if generic.folded:
            return self._reduce(generic, loops)[int(value.result_number)]
        return self.evaluate(generic, loops, [generic.yielded[value.result_number]])[0]

    # Bodies

    def evaluate(
        self,
        generic: Generic,
        loops: Sequence[Dim],
        wanted: Sequence[ir.Value],
        totals: Sequence[Num] = (),
    ) -> list[Num]:
        """Values of a body at one point of its loops, emitting only what they need."""
        needed, ops = set(wanted), []
        for op in reversed(traversal.operations(generic.body)[:-1]):
            if op.result in needed:
                needed.update(op.operands)
                ops.append(op)
        scalars: Scalars = {}
        for position, argument in enumerate(generic.body.arguments):
            operand = generic.operands[position]
            if argument not in needed:
                continue
            if totals and position >= len(generic.inputs):
                scalars[argument] = totals[position - len(generic.inputs)]
            elif types.is_tensor(operand.type):
                scalars[argument] = self.read(operand, generic.index(position, loops))
            else:
                scalars[argument] = self._scalar(operand, scalars)
        for op in reversed(ops):
            is_position = op.name == "linalg.index"
            scalars[op.result] = (
                loops[op.attributes["dim"].value] if is_position else self._apply(op, scalars)
            )
        return [self._number(self._scalar(value, scalars)) for value in wanted]

    def _apply(self, op: ir.Operation, scalars: Scalars) -> Num | Dim:
        if op.name == "tensor.extract":
            source, *digits = op.operands
            pairs = zip(digits, self.kernel.shape(source), strict=True)
            return self.read(
                source, tuple(self._clamped(self._scalar(x, scalars), n) for x, n in pairs)
            )
        operands = [self._scalar(operand, scalars) for operand in op.operands]
        symbolic = [operand for operand in operands if not isinstance(operand, Num)]
        if op.name in _SYMBOLIC and len(symbolic) == 2:
            return _SYMBOLIC[op.name](*symbolic)
        return elements.translate(op, list(map(self._number, operands)), self.frame.target)

    def _clamped(self, digit: Num | Dim, size: Dim) -> Dim:
        if not isinstance(digit, Num) and dims.is_within(digit, size):
            return digit
        frozen = self._number(digit).apply("llvm.freeze")
        last = self.frame.index(size - 1)
        return self.frame.name(frozen.apply("arith.minsi", last).apply("arith.maxsi", 0), size)

    def _scalar(self, value: ir.Value, scalars: Scalars) -> Num | Dim:
        """A value of the body, or one from the kernel around it."""
        if value in scalars:
            return scalars[value]
        if isinstance(value.type, ir.IndexType):
            return self.kernel.shapes.dim(value)
        return self._kernel_scalar(value)

    def _kernel_scalar(self, value: ir.Value) -> Num:
        op = traversal.defining_op(value)
        return self._arguments[value, None] if op is None else self._number(self._apply(op, {}))

    def _symbol_value(self, symbol: dims.Symbol) -> Num:
        value, axis = symbol.origin
        return self._kernel_scalar(value) if axis is None else self._arguments[value, axis]

    def _number(self, scalar: Num | Dim) -> Num:
        if isinstance(scalar, Num):
            return scalar
        return (
            num.constant(scalar, word_type())
            if isinstance(scalar, int)
            else self.frame.index(scalar)
        )

    # Reductions, with a lane for each element of the result

    def start(self, generic: Generic, loops: Sequence[Dim], result: int = 0) -> Num:
        position = len(generic.inputs) + result
        return self.read(generic.operands[position], generic.index(position, loops))

    def accumulate(self, fold: Fold, loops: Sequence[Dim], total: Num) -> Num:
        if fold.factors:
            left, right = self.evaluate(fold.generic, loops, fold.factors)
            return left.multiply_add(right, total)
        return fold.combine(total, self.evaluate(fold.generic, loops, [fold.term])[0])

    def finish(self, fold: Fold, loops: Sequence[Dim], total: Num) -> Num:
        start = self.start(fold.generic, loops)
        # `total` began from the identity too, but LLVM would keep a second addition of zero.
        if not fold.is_identity(start):
            total = fold.combine(start, total)
        return elements.rounded(total, fold.dtype, self.frame.target)

    def fold_in_blocks(
        self,
        fold: Fold,
        size: Dim,
        lanes: int | None,
        step: Callable[[Dim, Num], Num],
        span: Span | None = None,
    ) -> Num:
        """Fold `step` over range(size). Rounding error grows with the depth, not the length."""
        levels = 0
        while fold.loses_precision and levels < 3:
            if dims.is_nonnegative(2 * SUM_BLOCK ** (levels + 1) - size):
                break
            levels += 1

        def over(first: Dim, end: Dim, level: int) -> Num:
            zero = [fold.identity(lanes)]
            if level == 0:
                return self.frame.fold(size, zero, lambda n, xs: [step(n, xs[0])], (first, end))[0]
            length = SUM_BLOCK**level

            def block(number: Dim, totals: list[Num]) -> list[Num]:
                begin = self.frame.name(first + number * length)
                stop = self.frame.name(dims.minimum(begin + length, end))
                return [fold.combine(totals[0], over(begin, stop, level - 1))]

            return self.frame.fold(dims.ceil_divide(end - first, length), zero, block)[0]

        return over(*(span or (0, size)), levels)

    def _reduce(self, generic: Generic, point: list[Dim]) -> list[Num]:
        extents, lanes = self.kernel.extents(generic), self.frame.width
        fold = self.kernel.folds[generic.op]

        def at(loops: list[Dim], loop: int, position: Dim) -> list[Dim]:
            return [*loops[:loop], position, *loops[loop + 1 :]]

        def in_order(loops: list[Dim], depth: int, totals: list[Num]) -> list[Num]:
            if depth == len(generic.folded):
                return [
                    x.spread(lanes) for x in self.evaluate(generic, loops, generic.yielded, totals)
                ]
            loop = generic.folded[depth]
            return self.frame.fold(
                extents[loop], totals, lambda n, xs: in_order(at(loops, loop, n), depth + 1, xs)
            )

        def in_blocks(fold: Fold, loops: list[Dim], depth: int) -> Num:
            loop = generic.folded[depth]

            def step(position: Dim, total: Num) -> Num:
                if loop == generic.folded[-1]:
                    return self.accumulate(fold, at(loops, loop, position), total)
                return fold.combine(total, in_blocks(fold, at(loops, loop, position), depth + 1))

            return self.fold_in_blocks(fold, extents[loop], lanes, step)

        def in_one_chain(fold: Fold, loops: list[Dim], depth: int, total: Num) -> Num:
            if depth == len(generic.folded):
                return self.accumulate(fold, loops, total)
            loop = generic.folded[depth]

            def step(position: Dim, totals: list[Num]) -> list[Num]:
                return [in_one_chain(fold, at(loops, loop, position), depth + 1, totals[0])]

            return self.frame.fold(extents[loop], [total], step)[0]

        count = dims.product(extents[loop] for loop in generic.folded)
        if fold is not None and dims.is_nonnegative(SUM_BLOCK - count):
            return [self.finish(fold, point, in_one_chain(fold, point, 0, fold.identity(lanes)))]
        if fold is not None:
            return [self.finish(fold, point, in_blocks(fold, point, 0))]
        starts = [self.start(generic, point, n).spread(lanes) for n in range(len(generic.starts))]
        return in_order(point, 0, starts)
