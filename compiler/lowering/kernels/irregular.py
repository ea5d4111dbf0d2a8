"""Recognises the definitions of scan, scatter and sort, as `dialects/ops/irregular.py` writes them.

Only the exact forms count. Any other is left to the general generator, which is right but slow.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

from mlir import ir

from tensorc.dialects import num, traversal, types
from tensorc.dialects.dims import Dim, Shape
from tensorc.dialects.linalg_generic import Generic
from tensorc.dialects.num import Num
from tensorc.dialects.ops.irregular import ALONG, HERE, POSITION, TERM
from tensorc.lowering import elements
from tensorc.lowering.kernels.folds import COMBINERS, Fold
from tensorc.lowering.kernels.kernel import Kernel, Output
from tensorc.lowering.kernels.reader import Reader

_RESHAPES = ("tc.reshape", "tensor.reshape", "tensor.cast")
_DEPTH = 4
_EQ, _LT, _LE = (("arith.cmpi", code) for code in (0, 2, 3))
_POSITION, _TERM = (("linalg.index", loop) for loop in (POSITION, TERM))
_AT_POSITION, _AT_TERM = (("arith.index_cast", loop) for loop in (_POSITION, _TERM))


def _tree(generic: Generic, value: ir.Value, depth: int = _DEPTH) -> Any:
    """A value of the body as (name, *operands), with each argument as its number."""
    op = traversal.defining_op(value)
    if op is None:
        return value.arg_number if value.owner == generic.body else None
    if op.name == "builtin.unrealized_conversion_cast":
        return _tree(generic, op.operands[0], depth)
    if op.name == "linalg.index":
        return op.name, op.attributes["dim"].value
    if op.name == "arith.constant":
        return op.name, op.attributes["value"].value
    name = (op.name, op.attributes["predicate"].value) if op.name == "arith.cmpi" else op.name
    return (name, *(_tree(generic, x, depth - 1) for x in op.operands)) if depth else None


def _body(generic: Generic, *accesses: list[int]) -> Any:
    """The tree of a reduction along `TERM`, if it reads its inputs by these loops."""
    found = [generic.loops_of(position) for position in range(len(generic.operands))]
    is_alike = found == [*accesses, HERE] and generic.folded == [TERM] and len(generic.starts) == 1
    return _tree(generic, generic.yielded[0]) if is_alike else None


class Scan(Fold):
    """Its input has the shape of its result: rows of terms along the middle of three axes."""

    @staticmethod
    def find(kernel: Kernel) -> Scan | None:
        if len(kernel.reductions) != 1 or len(kernel.outputs) != 1:
            return None
        [generic] = kernel.reductions
        match _body(generic, ALONG):
            case ("arith.select", test, (combiner, 1, 0), 1) if combiner in COMBINERS:
                result = generic.op.result
                is_square = kernel.shape(generic.inputs[0]) == kernel.shape(result)
                if test == (_LE, _TERM, _POSITION) and is_square and kernel.reaches_output(result):
                    return Scan(generic, combiner, generic.body.arguments[0], ())
        return None

    def identity(self, lanes: int | None) -> Num:
        # A sum of negative zeros is a negative zero.
        zero = super().identity(lanes)
        return zero.like(-0.0) if self.loses_precision else zero

    def read(self, reader: Reader, index: Shape) -> Num:
        return reader.read(self.generic.inputs[0], index).spread(reader.frame.width)

    def write(self, reader: Reader, index: Shape, total: Num) -> None:
        reader.write_total(self, [*index, 0], total)


@dataclasses.dataclass(frozen=True)
class Scatter:
    """Each of `parts[outer, pick, inner]` goes to `target[outer, places[pick], inner]`."""

    generic: Generic
    combiner: str | None
    """None assigns."""

    @staticmethod
    def of(op: ir.Operation) -> Scatter | None:
        generic = Generic(op) if op.name == "linalg.generic" else None
        if generic is None:
            return None
        match _body(generic, ALONG, [TERM]):
            case ("arith.select", test, new, 2) if test == (_EQ, 1, _AT_POSITION):
                combiner = next((name for name in COMBINERS if new == (name, 2, 0)), None)
                if (combiner or new == 0) and types.dtype_of(generic.inputs[1].type) == types.I64:
                    return Scatter(generic, combiner)
        return None

    @staticmethod
    def find(kernel: Kernel) -> Scatter | None:
        op = traversal.defining_op(kernel.outputs[0].value)
        return Scatter.of(op) if op is not None and _is_only_result(kernel) else None

    @property
    def parts(self) -> ir.Value:
        return self.generic.inputs[0]

    @property
    def target(self) -> ir.Value:
        return self.generic.starts[0]

    @property
    def dtype(self) -> types.DType:
        return types.dtype_of(self.target.type)

    @property
    def is_in_place(self) -> bool:
        """Whether the result's memory holds `target` when the kernel starts."""
        return scattered_argument(self.generic.op) is not None

    def copy(self, kernel: Kernel) -> Output:
        """What must be written first, if it is not in place."""
        return dataclasses.replace(kernel.outputs[0], value=self.target)

    def place(self, reader: Reader, pick: Dim) -> Num:
        """Or the number of places, for a part that goes nowhere."""
        count = reader.frame.index(reader.kernel.shape(self.target)[1])
        place = reader.read(self.generic.inputs[1], (pick,))
        return place.apply("llvm.freeze").apply("arith.minui", count)

    def at_place(self, reader: Reader, place: Num, body: Callable[[Dim], None]) -> None:
        frame, count = reader.frame, reader.kernel.shape(self.target)[1]
        frame.when_positive(count - frame.name(place), lambda: body(frame.name(place, count)))

    def combine(self, total: Num, part: Num) -> Num:
        if self.combiner is None:
            return part
        return elements.combine(self.combiner, *num.unify([total, part]))

    def put(self, reader: Reader, index: Shape, part: Num) -> None:
        memory, address = reader.memory[0], reader.kernel.outputs[0].address(index)
        if self.combiner is not None:
            part = self.combine(reader.frame.load(memory, address), part)
        reader.frame.store(memory, address, part)


def scattered_argument(op: ir.Operation) -> ir.Value | None:
    """The argument that `op` scatters into, if the kernel does not also read it."""
    if op.name != "tc.scatter" and Scatter.of(op) is None:
        return None
    value = op.operands[0 if op.name == "tc.scatter" else len(op.operands) - 1]
    while sum(use.owner.operation.name != "tensor.dim" for use in value.uses) == 1:
        source = traversal.defining_op(value)
        if source is None or source.name not in _RESHAPES:
            return value if source is None else None
        value = source.operands[0]
    return None


def sort_keys(kernel: Kernel) -> ir.Value | None:
    """The signed integers that the kernel puts in order, along the middle of three axes."""
    order = kernel.generics.get(traversal.defining_op(kernel.outputs[0].value))
    finds = ("arith.select", (_EQ, 0, _AT_POSITION), _AT_TERM, 1)
    if order is None or not _is_only_result(kernel) or _body(order, ALONG) != finds:
        return None
    ranks = kernel.generics.get(traversal.defining_op(order.inputs[0]))
    is_earlier = ("arith.select", (_LT, _TERM, _POSITION), (_LE, 0, 1), (_LT, 0, 1))
    counts = ("arith.addi", 2, ("arith.extui", is_earlier))
    if ranks is None or _body(ranks, ALONG, HERE) != counts:
        return None
    keys, same_keys, start = ranks.operands
    zeros = kernel.generics.get(traversal.defining_op(start))
    if zeros is None or zeros.folded or _tree(zeros, zeros.yielded[0]) != ("arith.constant", 0):
        return None
    dtypes = [kernel.shapes.dtype(x) for x in (keys, start, order.op.result)]
    is_typed = dtypes[0] in (types.I32, types.I64) and dtypes[1:] == [types.I64] * 2
    is_square = kernel.shape(keys) == kernel.shape(order.op.result)
    return keys if keys == same_keys and is_typed and is_square else None


def kind_of(kernel: Kernel) -> str | None:
    """Then each of its reductions stands for one step for each element of its first input."""
    found = {"scan": Scan.find(kernel), "scatter": Scatter.find(kernel), "sort": sort_keys(kernel)}
    return next((name for name, form in found.items() if form is not None), None)


def position_dtype(count: Dim) -> types.DType:
    """One that holds the numbers up to `count`, and some padding."""
    return types.I32 if isinstance(count, int) and count <= 1 << 30 else types.I64


def _is_only_result(kernel: Kernel) -> bool:
    """And all of it, not a region."""
    value = traversal.terminator(traversal.body(kernel.function)).operands[0]
    while (op := traversal.defining_op(value)) is not None and op.name in _RESHAPES:
        value = op.operands[0]
    return len(kernel.outputs) == 1 and value == kernel.outputs[0].value
