"""The one way to create tc ops, shared by frontends and passes.

Ops go to MLIR's current insertion point and take its current location. Methods skip what would do
nothing, such as a reshape to the same shape. Element-wise methods broadcast as NumPy does and take
Python numbers, but never promote: that is each frontend's own rule. Sizes that a type rule cannot
prove right are left for `tc-insert-checks`.
"""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from mlir import ir
from mlir.dialects import tensor

from tensorc.dialects import dims, limits, nodes, num, types
from tensorc.dialects.diagnostics import InvalidOp, LocatedError, blaming
from tensorc.dialects.dims import Dim, Shape
from tensorc.dialects.num import Num
from tensorc.dialects.ops import OPS
from tensorc.dialects.records import Condition, Needs, Param, each_result
from tensorc.dialects.shapes import Shapes
from tensorc.dialects.traversal import blocks
from tensorc.dialects.types import I64, DType, TensorType

Value: TypeAlias = ir.Value
Operand: TypeAlias = ir.Value | float


class Builder(Shapes):
    _created: list[ir.Operation] | None = None

    def __init__(self, is_limited: bool = False) -> None:
        """A frontend's builder is limited: it refuses to create more than `limits.MAX_OPS`."""
        super().__init__()
        self._is_limited, self._op_count = is_limited, 0

    def create(self, name: str, inputs: Sequence[Value], /, **params: Any) -> Value:
        """The op `name`, exactly as asked. Returns its result, or None if it has none."""
        results = self.create_all(name, inputs, **params)
        return results[0] if results else None

    def create_all(self, name: str, inputs: Sequence[Value], /, **params: Any) -> list[Value]:
        """`create`, for an op with any number of results."""
        record = OPS[name]
        for key, kind in record.params.items():
            if kind in (Param.INTS, Param.DIMS):
                params[key] = tuple(n if isinstance(n, dims.Expr) else int(n) for n in params[key])
        with blaming(ir.Location.current):
            self._op_count += self._is_limited
            limits.check_op_count(self._op_count)
            result = record.infer(Needs(), *map(self.type, inputs), **params)
            attributes, sizes = nodes.encode(record, params, self.index)
            result_types = list(map(mlir_type, each_result(result)))
            if record.has_mixed_lists:
                attributes |= nodes.segments(len(inputs), len(sizes), len(result_types))
        op = ir.Operation.create(name, result_types, [*inputs, *sizes], attributes)
        if self._created is not None:
            self._created.append(op.operation)
        return [op.results[position] for position in range(len(result_types))]

    @contextlib.contextmanager
    def recording(self) -> Iterator[list[ir.Operation]]:
        """A list that receives the tc ops created meanwhile."""
        self._created = []
        try:
            yield self._created
        finally:
            self._created = None

    def erase(self, op: ir.Operation) -> None:
        self.forget(op)
        op.erase()

    # Between tensors and the host's integers

    def index(self, dim: Dim) -> Value:
        """`dim` as an SSA index."""
        return num.evaluate(dim, ir.IndexType.get(), self._symbol_value).value

    def _symbol_value(self, symbol: dims.Symbol) -> Num:
        value, axis = symbol.origin
        if axis is not None:
            return Num(tensor.dim(value, self.index(axis)))
        return Num(self.to_scalar(value))

    def to_scalar(self, x: Value) -> Value:
        """A bool or int64 of rank 0 as an `i1` or `index`. A scalar stays as it is."""
        return self.create("tc.to_scalar", [x]) if types.is_tensor(x.type) else x

    def from_dim(self, dim: Dim) -> Value:
        """`dim` as an int64 tensor of rank 0. `self.dim` is the inverse."""
        if isinstance(dim, int):
            return self.constant(dim, I64)
        return self.create("tc.from_index", [], value=(dim,))

    def require(self, holds: Value, message: str, *shown: Dim) -> None:
        """Fail the call unless every element of `holds` is true."""
        if self.rank(holds):
            holds = self.reduce("min", holds, range(self.rank(holds)))
        self.create("tc.assert", [holds], message=message, shown=shown)

    def require_sizes(self, condition: Condition) -> None:
        value = Num(self.index(condition.value))
        holds = value.equals(0) if condition.is_equality else value >= 0
        self.require(holds.value, condition.message, *condition.shown)

    def require_nonnegative(self, value: Dim, message: str, *shown: Dim) -> None:
        if not dims.is_nonnegative(value):
            self.require_sizes(Condition(value, False, message, shown))

    def require_equal(self, left: Dim, right: Dim, message: str) -> None:
        if left != right:
            self.require_sizes(Condition(left - right, True, message, (left, right)))

    # Sources

    def constant(self, value: Any, dtype: DType | None = None) -> Value:
        """A tensor written into the IR. `Model.tensor` keeps large ones out of it."""
        with np.errstate(over="ignore"):
            array = np.asarray(value, dtype)
        if types.is_bfloat16(array.dtype) and array.size > 1:
            return self.cast(self.constant(array, types.F32), types.BF16)
        return self.create("tc.constant", [], value=array)

    def full(self, shape: Iterable[Dim], value: float, dtype: DType) -> Value:
        return self.broadcast(self.constant(value, dtype), shape)

    def empty(self, shape: Iterable[Dim], dtype: DType) -> Value:
        return self.create("tc.empty", [], shape=shape, dtype=dtype)

    def iota(self, size: Dim) -> Value:
        return self.create("tc.iota", [], shape=(size,))

    # Element-wise

    def apply(self, name: str, *operands: Operand) -> Value:
        """The element-wise op `tc.<name>`. At least one operand is a tensor."""
        return self.create(f"tc.{name}", self.broadcast_together(self._tensors(operands)))

    def add(self, x: Operand, y: Operand) -> Value:
        return self.apply("add", x, y)

    def sub(self, x: Operand, y: Operand) -> Value:
        return self.apply("sub", x, y)

    def mul(self, x: Operand, y: Operand) -> Value:
        return self.apply("mul", x, y)

    def div(self, x: Operand, y: Operand) -> Value:
        return self.apply("div", x, y)

    def select(self, mask: Value, x: Operand, y: Operand) -> Value:
        return self.create("tc.select", self.broadcast_together([mask, *self._tensors([x, y])]))

    def cast(self, x: Value, dtype: DType) -> Value:
        return x if self.dtype(x) == dtype else self.create("tc.cast", [x], dtype=dtype)

    def bitcast(self, x: Value, dtype: DType) -> Value:
        return x if self.dtype(x) == dtype else self.create("tc.bitcast", [x], dtype=dtype)

    def _tensors(self, operands: Sequence[Operand]) -> list[Value]:
        dtype = next(self.dtype(x) for x in operands if isinstance(x, ir.Value))
        return [x if isinstance(x, ir.Value) else self.constant(x, dtype) for x in operands]

    # Movement

    def broadcast(self, x: Value, shape: Iterable[Dim]) -> Value:
        shape = tuple(shape)
        return x if self.shape(x) == shape else self.create("tc.broadcast", [x], shape=shape)

    def broadcast_together(self, tensors: Sequence[Value]) -> list[Value]:
        shape = broadcast_shapes(*map(self.shape, tensors))
        return [self.broadcast(x, shape) for x in tensors]

    def reshape(self, x: Value, shape: Iterable[Dim]) -> Value:
        shape = tuple(shape)
        return x if self.shape(x) == shape else self.create("tc.reshape", [x], shape=shape)

    def transpose(self, x: Value, order: Iterable[int]) -> Value:
        order = tuple(order)
        if order == tuple(range(self.rank(x))):
            return x
        return self.create("tc.transpose", [x], order=order)

    def flip(self, x: Value, axes: Iterable[int]) -> Value:
        axes = sorted(axes)
        return self.create("tc.flip", [x], axes=axes) if axes else x

    def slice(
        self, x: Value, starts: Sequence[Dim], shape: Iterable[Dim], steps: Sequence[int] = ()
    ) -> Value:
        shape, steps = tuple(shape), steps or [1] * len(starts)
        if shape == self.shape(x) and not any(starts) and set(steps) <= {1}:
            return x
        return self.create("tc.slice", [x], starts=starts, shape=shape, steps=steps)

    def narrow(self, x: Value, axis: int, start: Dim, count: Dim, step: int = 1) -> Value:
        """A slice along one axis."""
        shape = list(self.shape(x))
        starts: list[Dim] = [0] * len(shape)
        steps = [1] * len(shape)
        starts[axis], shape[axis], steps[axis] = start, count, step
        return self.slice(x, starts, shape, steps)

    def update(
        self, x: Value, part: Value, starts: Sequence[Dim], steps: Sequence[int] = ()
    ) -> Value:
        return self.create("tc.update", [x, part], starts=starts, steps=steps or [1] * len(starts))

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        if len(parts) == 1:
            return parts[0]
        # IRDL gives all of a variadic list one type, so the op takes two and we build a tree.
        half = len(parts) // 2
        halves = [self.concat(parts[:half], axis), self.concat(parts[half:], axis)]
        return self.create("tc.concat", halves, axis=axis)

    def pad(self, x: Value, low: Sequence[Dim], high: Sequence[Dim], fill: Operand = 0) -> Value:
        if not any(low) and not any(high):
            return x
        return self.create("tc.pad", self._tensors([x, fill]), low=low, high=high)

    def gather(self, x: Value, indices: Sequence[Value], axis: int = 0) -> Value:
        """Unchecked: `composites.take` is the form that raises and wraps negative indices."""
        return self.create("tc.gather", [x, *self.broadcast_together(indices)], axis=axis)

    def scatter(
        self, x: Value, parts: Value, indices: Sequence[Value], axis: int, combiner: str = "assign"
    ) -> Value:
        """Unchecked, like `gather`. `parts` are broadcast to the shape that it would give."""
        indices, shape = self.broadcast_together(indices), self.shape(x)
        picked = (*shape[:axis], *self.shape(indices[0]), *shape[axis + len(indices) :])
        operands = [x, self.broadcast(parts, picked), *indices]
        return self.create("tc.scatter", operands, combiner=combiner, axis=axis)

    def sort(self, x: Value, axis: int, descending: bool = False) -> Value:
        """The positions that put `x` in order. `composites.take_along` gives the elements."""
        return self.create("tc.sort", [x], axis=axis, descending=descending)

    # Reductions

    def reduce(self, combiner: str, x: Value, axes: Iterable[int], keepdims: bool = False) -> Value:
        axes = sorted(axes)
        result = self.create("tc.reduce", [x], combiner=combiner, axes=axes) if axes else x
        if not keepdims:
            return result
        return self.reshape(result, [1 if n in axes else s for n, s in enumerate(self.shape(x))])

    def scan(self, combiner: str, x: Value, axis: int) -> Value:
        return self.create("tc.scan", [x], combiner=combiner, axis=axis)

    def contract(self, x: Value, y: Value, equation: str) -> Value:
        return self.create("tc.contract", [x, y], equation=equation)

    # Control flow. What a loop or branch carries keeps its dtype and shape.

    def for_loop(
        self,
        start: Dim,
        stop: Dim,
        step: Dim,
        initial: Sequence[Value],
        body: Callable[[Dim, list[Value]], Sequence[Value]],
    ) -> list[Value]:
        """`for i in range(start, stop, step)`, with a positive step."""
        bounds = [self.index(bound) for bound in (start, stop, step)]
        carried = [value.type for value in initial]
        op = ir.Operation.create("scf.for", carried, [*bounds, *initial], regions=1)
        block = op.regions[0].blocks.append(ir.IndexType.get(), *carried)
        with ir.InsertionPoint(block):
            counter, *arguments = block.arguments
            self._yield(body(self.dim(counter), arguments), initial)
        return list(op.results)

    def while_loop(
        self,
        initial: Sequence[Value],
        condition: Callable[[list[Value]], Value],
        body: Callable[[list[Value]], Sequence[Value]],
    ) -> list[Value]:
        carried = [value.type for value in initial]
        op = ir.Operation.create("scf.while", carried, list(initial), regions=2)
        test, step = (region.blocks.append(*carried) for region in op.regions)
        with ir.InsertionPoint(test):
            goes_on = self.to_scalar(condition(list(test.arguments)))
            ir.Operation.create("scf.condition", [], [goes_on, *test.arguments])
        with ir.InsertionPoint(step):
            self._yield(body(list(step.arguments)), initial)
        return list(op.results)

    def if_else(
        self,
        condition: Value,
        then: Callable[[], Sequence[Value]],
        otherwise: Callable[[], Sequence[Value]],
    ) -> list[Value]:
        test = self.to_scalar(condition)
        # The result types are known only once the first branch is built.
        draft = ir.Operation.create("scf.if", [], [test], regions=2)
        with ir.InsertionPoint(draft.regions[0].blocks.append()):
            results = list(then())
            self._yield(results, results)
        with ir.InsertionPoint(draft.regions[1].blocks.append()):
            self._yield(otherwise(), results)
        op = ir.Operation.create("scf.if", [value.type for value in results], [test], regions=2)
        for block, region in zip(blocks(draft), op.regions, strict=True):
            block.append_to(region)
        draft.erase()
        return list(op.results)

    def conform(self, x: Value, like: Value) -> Value:
        """`x` with the very type of `like`. Their shapes must be equal, if only at run time."""
        wanted, found = self.type(like), self.type(x)
        if x.type == like.type and wanted == found:
            return x
        with blaming(ir.Location.current):
            needs = Needs()
            needs.that(found.dtype == wanted.dtype, f"expected {wanted}, got {found}")
            needs.same_shape(wanted.shape, found.shape, "a carried value must keep its shape")
        for condition in needs.conditions:
            self.require_sizes(condition)
        result = self.create("tc.reshape", [x], shape=wanted.shape)
        result.set_type(like.type)
        return result

    def _yield(self, values: Sequence[Value], like: Sequence[Value]) -> None:
        conformed = [self.conform(*pair) for pair in zip(values, like, strict=True)]
        ir.Operation.create("scf.yield", [], conformed)


def mlir_type(result: TensorType | str) -> ir.Type:
    """The MLIR form of what a type rule returned, if it is within the limits."""
    if isinstance(result, str):
        return ir.Type.parse(result)
    if result.rank > types.MAX_RANK:
        raise InvalidOp(f"rank {result.rank} is above the limit of {types.MAX_RANK}")
    known = [size for size in result.shape if isinstance(size, int) and size]
    if not dims.is_nonnegative(types.MAX_ELEMENTS - dims.product(known)):
        raise InvalidOp(f"{result} has more than 2**56 elements")
    return result.to_mlir()


def broadcast_shapes(*shapes: Shape) -> Shape:
    """NumPy's rule. Between two dynamic sizes, run time decides which one is stretched."""
    result: list[Dim] = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            current = result[axis]
            if size in (1, current):
                continue
            if isinstance(current, int) and isinstance(size, int) and current != 1:
                listed = " and ".join(map(types.format_shape, shapes))
                raise LocatedError(ir.Location.current, f"cannot broadcast {listed} together")
            if current == 1 or isinstance(size, int):
                result[axis] = size
            elif not isinstance(current, int):
                result[axis] = _stretched(current, size)
    return tuple(result)


def _stretched(left: Dim, right: Dim) -> Dim:
    """The larger of two dynamic sizes, or 0 if either is."""
    larger, smaller = dims.maximum(left, right), dims.minimum(left, right)
    # As with n and min(n, 512): where the smaller is 0, the larger is too.
    if dims.is_nonnegative(smaller - dims.minimum(larger, 1)):
        return larger
    return larger * dims.minimum(smaller, 1)
