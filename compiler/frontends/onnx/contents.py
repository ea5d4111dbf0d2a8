"""What is known at compile time of a tensor's elements, read off the tc ops that compute it.

ONNX computes shapes with ordinary ops on small integer tensors. Following those ops here, rather
than the nodes, gives every converter shape arithmetic and constant folding with no code of its own.
"""

import math
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np
from mlir import ir

from tensorc.dialects import dims, interpreter, traversal, types
from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.dims import Dim
from tensorc.dialects.model import INLINE_LIMIT
from tensorc.dialects.nodes import Node
from tensorc.dialects.ops import OPS
from tensorc.dialects.records import Kind
from tensorc.dialects.shapes import may_be_huge
from tensorc.dialects.types import BOOL, I32, I64, Array

MAX_FOLDED = 1 << 24
"""The most elements of a tensor that is computed here."""
MAX_SYMBOLS = 24
"""An expression with more occurrences of symbols is left to run time."""

_T = TypeVar("_T")


@dataclass(frozen=True)
class _Unread:
    """An element that only run time knows, at a row-major position."""

    tensor: Value
    position: int


_Element: TypeAlias = Dim | _Unread


class Contents:
    def __init__(self, b: Builder, weights: Mapping[str, Array]) -> None:
        self._b, self._weights = b, weights
        self.offered: dict[Value, Array] = {}
        """Arguments whose values may be compiled in, where a shape or an attribute needs them."""
        self.taken: set[Value] = set()
        """Those of them that were."""
        self._sources: dict[Value, frozenset[Value] | None] = {}
        self._arrays: dict[Value, Array] = {}
        self._elements: dict[Value, Array] = {}
        self._read: dict[_Unread, Dim] = {}

    def known(self, x: Value) -> Array | None:
        """The value of `x`, if it depends on no input."""
        return self._array(x) if self._sources_of(x) == frozenset() else None

    def needed(self, x: Value) -> Array | None:
        """The value of `x`, if need be at the price of compiling offered inputs in."""
        sources = self._sources_of(x)
        if sources is None:
            return None
        self.taken |= sources
        return self._array(x)

    def folded(self, x: Value) -> Array | None:
        """The value of a small tensor of integers, such as the static part of a shape."""
        if not _is_followed(x):
            return None
        elements = self._elements_of(x)
        if not all(isinstance(element, int) for element in elements.flat):
            return None
        return elements.astype(self._b.dtype(x))

    def sizes(self, x: Value) -> list[Dim]:
        """The elements of an integer tensor of a static shape. The unknown ones are read."""
        x = x if _is_followed(x) else self._b.cast(x, I64)
        elements = self._elements_of(x) if _is_followed(x) else _unread(x)
        return [self._dim(element) for element in elements.flat]

    def scalar(self, x: Value) -> Dim:
        """An int64 of rank 0 that decides no shape, so that no input is compiled in for it."""
        element = self._elements_of(x).item()
        return self._b.dim(x) if isinstance(element, _Unread) else element

    def forget(self, op: ir.Operation) -> None:
        """Call before erasing an op."""
        gone = set(traversal.values_in(op))
        for value in gone:
            for cache in (self._sources, self._arrays, self._elements):
                cache.pop(value, None)
        self._read = {key: dim for key, dim in self._read.items() if key.tensor not in gone}

    # Constants

    def _sources_of(self, x: Value) -> frozenset[Value] | None:
        """The offered inputs that `x` is computed from, or None if it takes more than those."""

        def derive(value: Value) -> frozenset[Value] | None:
            if not _is_foldable(value):
                return frozenset([value]) if value in self.offered else None
            found: frozenset[Value] = frozenset()
            for operand in value.owner.operands:
                sources = self._sources[operand]
                if sources is None:
                    return None
                found |= sources
            return found

        return _bottom_up(x, self._sources, _foldable_operands, derive)

    def _array(self, x: Value) -> Array:
        def derive(value: Value) -> Array:
            node = self._b.producer(value)
            if node is None:
                return self.offered[value]
            if node.name == "tc.weight":
                return self._weights[node["name"]]
            return np.asarray(interpreter.evaluate(node, [self._arrays[y] for y in node.inputs]))

        return _bottom_up(x, self._arrays, _foldable_operands, derive)

    # Sizes

    def _elements_of(self, x: Value) -> Array:
        """An array of objects: `_Element`s, with 0 and 1 for bools."""

        def operands(value: Value) -> list[Value]:
            node = self._b.producer(value)
            if node is None or self._sources_of(value) == frozenset():
                return []
            return node.inputs if all(map(_is_followed, node.inputs)) else []

        def derive(value: Value) -> Array:
            array, node = self.known(value), self._b.producer(value)
            if array is not None:
                return array.astype(I64).astype(object)
            if node is None or not all(map(_is_followed, node.inputs)):
                return _unread(value)
            found = _follow(node, [self._elements[y] for y in node.inputs])
            return _unread(value) if found is None else _settled(value, found)

        return _bottom_up(x, self._elements, operands, derive)

    def _dim(self, element: _Element) -> Dim:
        if not isinstance(element, _Unread):
            return element
        array = self.needed(element.tensor)
        if array is not None:
            return int(array.flat[element.position])
        if element not in self._read:
            b = self._b
            # There it is visible wherever the tensor is, so all readers share one symbol.
            with _after(element.tensor):
                flat = b.reshape(element.tensor, [b.type(element.tensor).size])
                single = b.reshape(b.narrow(flat, 0, element.position, 1), ())
                self._read[element] = b.dim(b.cast(single, I64))
        return self._read[element]


def _bottom_up(
    root: Value,
    answers: dict[Value, _T],
    operands: Callable[[Value], Iterable[Value]],
    derive: Callable[[Value], _T],
) -> _T:
    """Without recursion, because chains of ops are longer than Python's limit."""
    stack = [root]
    while stack:
        value = stack[-1]
        missing = [] if value in answers else [x for x in operands(value) if x not in answers]
        if missing:
            stack += missing
        elif stack.pop() not in answers:
            answers[value] = derive(value)
    return answers[root]


def _after(x: Value) -> ir.InsertionPoint:
    op = traversal.defining_op(x)
    return ir.InsertionPoint.at_block_begin(x.owner) if op is None else ir.InsertionPoint.after(op)


def _count(x: Value) -> float:
    is_static = types.is_tensor(x.type) and x.type.has_static_shape
    return int(math.prod(x.type.shape)) if is_static else math.inf


def _is_foldable(x: Value) -> bool:
    op = traversal.defining_op(x)
    if op is None or op.name not in OPS:
        return False
    return OPS[op.name].kind is Kind.DATA or _count(x) <= MAX_FOLDED


def _foldable_operands(x: Value) -> list[Value]:
    return list(x.owner.operands) if _is_foldable(x) else []


def _is_followed(x: Value) -> bool:
    return _count(x) <= INLINE_LIMIT and types.dtype_of(x.type) in (I64, I32, BOOL)


def _unread(x: Value) -> Array:
    elements = [_Unread(x, position) for position in range(int(_count(x)))]
    return np.array(elements, object).reshape(x.type.shape)


def _settled(x: Value, found: Array) -> Array:
    """`found`, with what is unknown, overflows or has grown too long left to run time."""
    dtype = types.dtype_of(x.type)
    limit = 2 if dtype == BOOL else 2 ** (8 * dtype.itemsize - 1)

    def is_kept(element: _Element | None) -> bool:
        if element is None or isinstance(element, _Unread):
            return element is not None
        is_short = sum(1 for _ in dims.symbols(element)) <= MAX_SYMBOLS
        is_small = all(len(m) <= 8 and -limit <= c < limit for m, c in dims.terms(element).items())
        return is_short and is_small and (dtype == I64 or not may_be_huge([element]))

    kept = [each if is_kept(each) else _Unread(x, n) for n, each in enumerate(found.flat)]
    return np.array(kept, object).reshape(x.type.shape)


def _follow(node: Node, operands: list[Array]) -> Array | None:
    """The op on symbolic elements. None stands for an element, or a result, that is unknown."""
    if node.name == "tc.from_index":
        return np.array(node["value"][0], object)
    if len(node.op.operands) > len(node.inputs):
        return None
    if node.record.kind is Kind.VIEW or node.name in ("tc.concat", "tc.update"):
        return np.asarray(node.record.reference(*operands, **node.params), object)
    if node.name in ("tc.gather", "tc.scatter"):
        count = 1 if node.name == "tc.gather" else 2
        is_plain = node.params.get("combiner", "assign") == "assign"
        if not is_plain or not all(isinstance(n, int) for x in operands[count:] for n in x.flat):
            return None
        # Positions are moved in place of the elements, which the op's meaning may not hold.
        pool = np.concatenate([x.reshape(-1) for x in operands[:count]])
        places = np.split(np.arange(pool.size), [operands[0].size])
        moved = [place.reshape(x.shape) for place, x in zip(places, operands[:count], strict=False)]
        indices = [x.astype(I64) for x in operands[count:]]
        return np.asarray(pool[node.record.reference(*moved, *indices, **node.params)], object)
    if node.name == "tc.select":
        return np.asarray(np.frompyfunc(_select, 3, 1)(*operands), object)
    is_bool = bool(node.inputs) and types.dtype_of(node.inputs[0].type) == BOOL
    name = node["combiner"] if node.name == "tc.reduce" else node.name.removeprefix("tc.")
    if name == "cast":
        name = "truth" if node["dtype"] == BOOL else "same"
    rule = (_ON_BOOLS if is_bool else _ON_INTEGERS).get(name)
    if rule is None or not operands[0].size:
        return None

    def apply(*elements: Any) -> Dim | None:
        if any(x is None or isinstance(x, _Unread) for x in elements):
            return None
        # What may have wrapped has not the order that we would prove.
        is_large = any(not isinstance(x, int) and may_be_huge([x]) for x in elements)
        return None if is_large and name not in _WRAPPING else rule(*elements)

    if node.name != "tc.reduce":
        return np.asarray(np.frompyfunc(apply, len(operands), 1)(*operands), object)
    result = operands[0]
    for axis in reversed(node["axes"]):
        result = np.asarray(np.frompyfunc(apply, 2, 1).reduce(result, axis), object)
    return result


def _select(mask: _Element, x: _Element, y: _Element) -> _Element | None:
    if isinstance(mask, int) or x == y:
        return x if mask else y
    if isinstance(mask, _Unread) or isinstance(x, _Unread) or isinstance(y, _Unread):
        return None
    return y + mask * (x - y)


def _less(x: Dim, y: Dim) -> Dim | None:
    if any(isinstance(n, int) and abs(n) > types.MAX_ELEMENTS for n in (x, y)):
        proved = dims.is_nonnegative(y - x - 1), dims.is_nonnegative(x - y)
        return int(proved[0]) if any(proved) else None
    return dims.clamp(y - x, 0, 1)


def _differs(x: Dim, y: Dim) -> Dim | None:
    below, above = _less(x, y), _less(y, x)
    return None if below is None or above is None else below + above


def _negated(truth: Dim | None) -> Dim | None:
    return None if truth is None else 1 - truth


def _quotient(x: Dim, y: Dim) -> Dim | None:
    """Towards zero, where that is known to be the floor or its mirror image."""
    sign = next((s for s in (1, -1) if dims.is_nonnegative(s * x)), None)
    if sign is None or not dims.is_nonnegative(y):
        return None
    return sign * (sign * x // y) * dims.minimum(y, 1) if y != 0 else 0


def _remainder(x: Dim, y: Dim) -> Dim | None:
    quotient = _quotient(x, y)
    return None if quotient is None else (x - y * quotient) * dims.minimum(y, 1)


def _masked(x: Dim, y: Dim) -> Dim | None:
    """How a remainder by a power of two is written."""
    return x % (y + 1) if isinstance(y, int) and y >= 0 and not y & (y + 1) else None


_WRAPPING = ("same", "add", "sub", "mul", "neg")
_COMPARISONS: dict[str, Callable[..., Dim | None]] = {
    "same": lambda x: x,
    "truth": lambda x: _differs(x, 0),
    "lt": _less,
    "le": lambda x, y: _negated(_less(y, x)),
    "ne": _differs,
    "eq": lambda x, y: _negated(_differs(x, y)),
    "min": dims.minimum,
    "max": dims.maximum,
}
_ON_BOOLS: dict[str, Callable[..., Dim | None]] = {
    **_COMPARISONS,
    "and": dims.minimum,
    "or": dims.maximum,
    "xor": _differs,
    "not": _negated,
}
_ON_INTEGERS: dict[str, Callable[..., Dim | None]] = {
    **_COMPARISONS,
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "abs": lambda x: dims.maximum(x, -x),
    "div": _quotient,
    "rem": _remainder,
    "and": _masked,
}
