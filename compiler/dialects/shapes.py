"""The symbolic shape of every tensor, and the symbolic value of every index, read off the IR.

A `?` in a type is resolved through the producing op's type rule. Loops and branches keep the shapes
of what they carry. A symbol's `origin` is `(value, axis)` for a size that only run time knows, or
`(value, None)` for an opaque scalar: an index, or an int64 tensor of rank 0.
"""

import math
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from mlir import ir

from tensorc.dialects import dims, nodes, types
from tensorc.dialects.diagnostics import InvalidOp
from tensorc.dialects.dims import Dim, Shape, Symbol
from tensorc.dialects.nodes import Node
from tensorc.dialects.ops import OPS
from tensorc.dialects.records import Needs, each_result
from tensorc.dialects.traversal import (
    argument_attribute,
    body,
    callee,
    defining_op,
    is_defined_in,
    terminator,
    values_in,
)
from tensorc.dialects.types import Array, DType, TensorType

DIM_NAMES = "tc.dims"
"""An argument attribute: a name for each axis. Dynamic axes with one name have one size."""
IS_SIZE = "tc.size"
"""An argument attribute: this index is never negative."""
KERNEL = "tc.kernel"
"""A function attribute: this private function is one kernel."""

MAX_TERMS = 32
"""An index expression with more terms than this is treated as an opaque value."""
MAX_NESTED_SYMBOLS = 12
"""So is one with more inside its divisions and clamps: each slice of a slice would double them."""

_ARITHMETIC: dict[str, Callable[..., Dim]] = {
    "arith.addi": operator.add,
    "arith.subi": operator.sub,
    "arith.muli": operator.mul,
    "arith.minsi": dims.minimum,
    "arith.maxsi": dims.maximum,
    "tc.add": operator.add,
    "tc.sub": operator.sub,
    "tc.mul": operator.mul,
    "tc.min": dims.minimum,
    "tc.max": dims.maximum,
    "tc.neg": operator.neg,
    "tc.to_scalar": lambda dim: dim,
}


class Shapes:
    """Answers are cached by value, so call `forget` before erasing an op."""

    def __init__(self) -> None:
        self._known: dict[tuple[ir.Value, bool], Any] = {}
        self._named: dict[tuple[ir.Block, str], Dim] = {}

    def shape(self, value: ir.Value) -> Shape:
        shape: Shape | None = types.static_shape(value.type)
        return self._resolve(value, is_shape=True) if shape is None else shape

    def dim(self, value: ir.Value) -> Dim:
        """The value of an index, or of an int64 tensor of rank 0."""
        dim: Dim = self._resolve(value, is_shape=False)
        return dim

    def mixed(self, statics: Iterable[int], values: Iterable[ir.Value]) -> Shape:
        """Upstream's form of a list of sizes: integers, with a marker for each of `values`."""
        pending, dynamic = iter(values), ir.ShapedType.get_dynamic_size()
        return tuple(self.dim(next(pending)) if n == dynamic else n for n in statics)

    def dtype(self, value: ir.Value) -> DType:
        return types.dtype_of(value.type)

    def rank(self, value: ir.Value) -> int:
        return len(self.shape(value))

    def type(self, value: ir.Value) -> TensorType:
        type = value.type
        shape = types.static_shape(type)
        return TensorType(self.shape(value) if shape is None else shape, types.dtype_of(type))

    def node(self, op: ir.Operation) -> Node:
        return nodes.decode(op, self.dim)

    def producer(self, value: ir.Value, *names: str) -> Node | None:
        """The tc op that defines `value`, if it is one of `names` or none are given."""
        op = defining_op(value)
        return self.node(op) if op is not None and op.name in (names or OPS) else None

    def constant_value(self, value: ir.Value) -> Array | None:
        node = self.producer(value, "tc.constant")
        return None if node is None else node["value"]

    def splat(self, value: ir.Value) -> Array | None:
        """The one constant in every element of `value`, as an array of rank 0."""
        node = self.producer(value, "tc.broadcast")
        array = self.constant_value(node.inputs[0] if node else value)
        return array.reshape(()) if array is not None and array.size == 1 else None

    def infer(self, node: Node, needs: Needs) -> list[TensorType | str]:
        """The type of each result."""
        found = each_result(node.record.infer(needs, *map(self.type, node.inputs), **node.params))
        if len(found) != len(node.op.results):
            raise InvalidOp(f"{node.name} has {len(found)} results here")
        return found

    def forget(self, op: ir.Operation) -> None:
        for value in values_in(op):
            self._known.pop((value, True), None)
            self._known.pop((value, False), None)

    def _resolve(self, value: ir.Value, is_shape: bool) -> Any:
        if (value, is_shape) in self._known:
            return self._known[value, is_shape]
        # An explicit stack, because chains of ops are longer than Python's recursion limit.
        stack = [(value, is_shape)]
        while stack:
            query = stack[-1]
            missing = [other for other in _sources(*query) if other not in self._known]
            if missing:
                stack += missing
                continue
            if query not in self._known:
                derive = self._derive_shape if query[1] else self._derive_dim
                self._known[query] = derive(query[0])
            stack.pop()
        return self._known[value, is_shape]

    def _derive_shape(self, value: ir.Value) -> Shape:
        if (shape := types.static_shape(value.type)) is not None:
            return shape
        sizes, found = types.static_sizes(value.type), self._dynamic_shape(value)
        return tuple(dim if size is None else size for size, dim in zip(sizes, found, strict=True))

    def _dynamic_shape(self, value: ir.Value) -> Shape:
        op = defining_op(value)
        source = _same_shape_as(value)
        if source is not None:
            shape = self.shape(source)
            if op is not None and depends_on_inside(shape, op):
                raise InvalidOp("the shape of a result depends on a value computed inside it")
            return shape
        if op is None:
            return self._argument_shape(value)
        if op.name in OPS:
            result = self.infer(self.node(op), Needs())[value.result_number]
            if not isinstance(result, TensorType) or result.rank != value.type.rank:
                raise InvalidOp(f"{op.name} gives {result}, not {value.type}")
            return result.shape
        if op.name == "func.call":
            return self._call_shape(op, value.result_number)
        if op.name == "tensor.reshape":
            return tuple(map(self.dim, op.operands[1].owner.operands))
        return self.mixed(value.type.shape, _size_operands(op))

    def _call_shape(self, call: ir.Operation, position: int) -> Shape:
        actual: dict[dims.Atom, Dim] = {}
        shape = self.shape(terminator(body(callee(call))).operands[position])
        for symbol in (symbol for size in shape for symbol in dims.symbols(size)):
            argument, axis = symbol.origin
            if defining_op(argument) is not None:
                raise InvalidOp("the shape of a result depends on a value computed inside it")
            operand = call.operands[argument.arg_number]
            actual[symbol] = self.dim(operand) if axis is None else self.shape(operand)[axis]
        return tuple(dims.substitute(size, actual) for size in shape)

    def _argument_shape(self, argument: ir.Value) -> Shape:
        names = [name.value for name in argument_attribute(argument, DIM_NAMES) or []]
        shape = []
        for axis, size in enumerate(types.static_sizes(argument.type)):
            name = names[axis] if axis < len(names) else ""
            name = name or f"arg{argument.arg_number}.shape[{axis}]"
            symbol = Symbol(name, lower=0, origin=(argument, axis)).expr
            key = (argument.owner, name)
            shape.append(self._named.setdefault(key, symbol) if size is None else size)
        return tuple(shape)

    def _derive_dim(self, value: ir.Value) -> Dim:
        op = defining_op(value)
        if op is None:
            return self._argument_dim(value)
        dim = self._understood(op)
        # A kernel restates the host's sizes, and its caller must be able to read them back.
        is_restated = KERNEL in op.parent.attributes
        if dim is not None and (is_restated or (_is_shallow(dim) and not _scales_huge_clamp(dim))):
            return dim
        is_size = dim is not None and dims.is_nonnegative(dim) and not may_be_huge([dim])
        return Symbol("n", 0 if is_size else None, origin=(value, None)).expr

    def _understood(self, op: ir.Operation) -> Dim | None:
        if op.name in _ARITHMETIC:
            operands = list(map(self.dim, op.operands))
            # The operands may have wrapped, and then their order is not the one we would prove.
            if op.name in ("tc.min", "tc.max") and may_be_huge(operands):
                return None
            return _ARITHMETIC[op.name](*operands)
        if op.name == "arith.constant":
            return int(op.attributes["value"].value)
        if op.name == "tc.constant":
            return int(self.node(op)["value"])
        if op.name == "tc.from_index":
            dim: Dim = self.node(op)["value"][0]
            return dim
        if op.name == "tensor.dim":
            shape, axis = self.shape(op.operands[0]), self.dim(op.operands[1])
            if not isinstance(axis, int) or not 0 <= axis < len(shape):
                raise InvalidOp(f"tensor.dim needs a constant axis below {len(shape)}")
            return shape[axis]
        if op.name == "arith.floordivsi":
            numerator, divisor = map(self.dim, op.operands)
            guard = defining_op(op.operands[1])
            if guard is not None and guard.name == "arith.maxsi":
                # The form in which `num.evaluate` writes a division by a size.
                size, floor = map(self.dim, guard.operands)
                if floor == 1 and dims.is_nonnegative(size):
                    return numerator // size
            return numerator // divisor if dims.is_nonnegative(divisor - 1) else None
        return None

    def _argument_dim(self, argument: ir.Value) -> Dim:
        owner = argument.owner.owner
        origin = (argument, None)
        if owner.operation.name == "scf.for" and argument.arg_number == 0:
            lower, upper = self.dim(owner.operands[0]), self.dim(owner.operands[1])
            return Symbol("i", lower, upper - 1, origin).expr
        is_size = argument_attribute(argument, IS_SIZE) is not None
        return Symbol(f"arg{argument.arg_number}", 0 if is_size else None, origin=origin).expr


def depends_on_inside(sizes: Iterable[Dim], op: ir.Operation) -> bool:
    """Whether one of `sizes` comes from a value in `op`'s regions, and so is unknown before it."""
    origins = (symbol.origin[0] for size in sizes for symbol in dims.symbols(size))
    return any(is_defined_in(origin, op) for origin in origins)


def may_be_huge(sizes: Iterable[Dim]) -> bool:
    """Whether scalars that only run time knows can take a product past `MAX_ELEMENTS`."""
    return math.prod(max(1, *map(abs, _interval(size))) for size in sizes) > types.MAX_ELEMENTS


def _scales_huge_clamp(dim: Dim) -> bool:
    """Whether `dim` is like 3 * max(n, 0), which we would prove not negative though it wraps."""
    return any(
        isinstance(atom, dims.Compound) and atom.operator != "//" and may_be_huge([atom.expr])
        for monomial, coefficient in dims.terms(dim).items()
        if abs(coefficient) > 1 or len(monomial) > 1
        for atom in monomial
    )


def _interval(dim: Dim) -> tuple[int, int]:
    """Bounds of `dim`, in which the sizes of real tensors count as small."""
    least = greatest = 0
    for monomial, coefficient in dims.terms(dim).items():
        corners = [coefficient]
        for atom in monomial:
            corners = [corner * end for corner in corners for end in _atom_interval(atom)]
        least, greatest = least + min(corners), greatest + max(corners)
    return least, greatest


def _atom_interval(atom: dims.Atom) -> tuple[int, int]:
    if isinstance(atom, Symbol):
        if atom.origin[1] is not None:
            return 0, 1
        least = -(2**63) if atom.lower is None else _interval(atom.lower)[0]
        return least, 2**63 if atom.upper is None else _interval(atom.upper)[1]
    assert isinstance(atom, dims.Compound)
    left, right = _interval(atom.left), _interval(atom.right)
    if atom.operator == "//":
        return min(left[0], 0), max(left[1], 0)
    pick = min if atom.operator == "min" else max
    return pick(left[0], right[0]), pick(left[1], right[1])


def _is_shallow(dim: Dim) -> bool:
    monomials = dims.terms(dim).items()
    small = all(len(monomial) <= 8 and abs(scale) < 2**63 for monomial, scale in monomials)
    compounds = [atom for atom in dims.atoms(dim) if isinstance(atom, dims.Compound)]
    nested = sum(1 for atom in compounds for _ in dims.symbols(atom.expr))
    is_short = len(monomials) <= MAX_TERMS and nested <= MAX_NESTED_SYMBOLS
    return small and is_short and all(atom.key[0] <= 6 for atom in compounds)


def _same_shape_as(value: ir.Value) -> ir.Value | None:
    """The value whose shape `value` has by construction."""
    op = defining_op(value)
    is_result = op is not None
    position = value.result_number if is_result else value.arg_number
    op = op if is_result else value.owner.owner.operation
    assert op is not None
    match op.name:
        case "scf.for":
            return op.operands[position + (3 if is_result else 2)]
        case "scf.while":
            if not is_result and value.owner == op.regions[0].blocks[0]:
                return op.operands[position]
            return terminator(op.regions[0].blocks[0]).operands[position + 1]
        case "scf.if":
            return terminator(op.regions[0].blocks[0]).operands[position]
        case "linalg.generic":
            return op.operands[len(op.operands) - len(op.results) + position]
        case "tensor.insert_slice":
            return op.operands[1]
        case "tensor.cast":
            return op.operands[0]
    return None


def _size_operands(op: ir.Operation) -> list[ir.Value]:
    """The index operands that fill the `?` of an op's result, in order."""
    if op.name == "tensor.empty":
        return list(op.operands)
    if op.name == "tensor.extract_slice":
        return list(op.opview.sizes)
    raise InvalidOp(f"cannot tell the dynamic sizes of {op.name}; give it a static result type")


def _sources(value: ir.Value, is_shape: bool) -> Iterator[tuple[ir.Value, bool]]:
    """The queries whose answers the answer for `value` is built from."""
    op = defining_op(value)
    if not is_shape:
        if op is not None and op.name in _ARITHMETIC:
            yield from ((operand, False) for operand in op.operands)
    elif types.is_tensor(value.type) and not value.type.has_static_shape:
        source = _same_shape_as(value)
        if source is not None:
            yield source, True
        elif op is not None:
            for operand in op.operands:
                yield operand, not isinstance(operand.type, ir.IndexType)
