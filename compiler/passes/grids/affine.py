"""Reads the offsets of an access as a polynomial in its axes, and its mask as inequalities.

    offsets = base + sum(strides[k] * i[k])          exact modulo 2**64
    mask    = all of some Orders, and of some bools of rank 0

It never edits IR.
"""

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from mlir import ir

from tensorc.dialects import dims
from tensorc.dialects.dims import Dim, Shape, Symbol
from tensorc.dialects.nodes import Node
from tensorc.dialects.shapes import MAX_TERMS, Shapes
from tensorc.dialects.types import I64, Array

MAX_DEPTH = 100
"""Of the ops that compute offsets or a mask. Past it they count as unknown."""
_MAX_COEFFICIENT = 2**62

_RING: dict[str, Callable[..., Dim]] = {
    "tc.add": operator.add,
    "tc.sub": operator.sub,
    "tc.mul": operator.mul,
    "tc.neg": operator.neg,
}


@dataclass(frozen=True)
class Affine:
    base: Dim
    strides: Shape


@dataclass(frozen=True)
class Order:
    """`right - left >= least`. The sides are those at index 0, and the slopes are constant."""

    left: Dim
    right: Dim
    least: int
    slopes: tuple[int, ...]

    def margin(self, shape: tuple[int, ...]) -> Dim:
        """Not negative if this holds for every element."""
        worst = sum(
            min(slope, 0) * (size - 1) for slope, size in zip(self.slopes, shape, strict=True)
        )
        return self.right - self.left - self.least + worst


Clause: TypeAlias = Order | ir.Value


class Access:
    """A `tc.load`, `tc.store` or `tc.atomic_add`. `offsets` and `mask` are None if unknown."""

    def __init__(self, shapes: Shapes, op: ir.Operation) -> None:
        self.op, self._shapes = op, shapes
        self.array, offsets, mask, _ = op.operands
        self.shape: tuple[int, ...] = tuple(offsets.type.shape)
        self._axes = [Symbol("axis", 0, size - 1) for size in self.shape]
        self._element = functools.cache(self._element_at)
        self._clauses = functools.cache(self._clauses_at)
        index = tuple(x.expr if x.upper else 0 for x in self._axes)
        is_empty = 0 in self.shape
        self.offsets = None if is_empty else self._affine(self._element(offsets, index, 0))
        found = None if is_empty else self._clauses(mask, index, 0)
        self.mask = None if found is None else [x for x in found if not self._always_holds(x)]

    @property
    def is_box(self) -> bool:
        """Whether the offsets are affine, and the mask keeps an interval along each axis."""
        orders = (x for x in self.mask or () if isinstance(x, Order))
        is_known = self.offsets is not None and self.mask is not None
        return is_known and all(sum(map(bool, order.slopes)) <= 1 for order in orders)

    def _always_holds(self, clause: Clause) -> bool:
        return isinstance(clause, Order) and dims.is_nonnegative(clause.margin(self.shape))

    def _affine(self, dim: Dim | None) -> Affine | None:
        strides = []
        for axis in self._axes:
            found = None if dim is None else dims.split_linear(dim, axis)
            if found is None or not set(self._axes).isdisjoint(dims.symbols(found[0])):
                return None
            strides.append(found[0])
            dim = found[1]
        if dim is None:
            return None
        scales = (abs(scale) for part in (dim, *strides) for scale in dims.terms(part).values())
        return Affine(dim, tuple(strides)) if max(scales, default=0) < _MAX_COEFFICIENT else None

    def _through_view(self, node: Node, index: Shape) -> Shape | None:
        source = self._shapes.shape(node.inputs[0]) if node.inputs else ()
        match node.name:
            case "tc.broadcast":
                pairs = zip(source, index[len(index) - len(source) :], strict=True)
                return tuple(0 if size == 1 else digit for size, digit in pairs)
            case "tc.reshape":
                return dims.delinearize(dims.linearize(index, node["shape"]), source)
            case "tc.transpose":
                return tuple(index[node["order"].index(axis)] for axis in range(len(index)))
            case "tc.flip":
                flipped = {axis: source[axis] - 1 - index[axis] for axis in node["axes"]}
                return tuple(flipped.get(axis, digit) for axis, digit in enumerate(index))
            case "tc.slice":
                parts = zip(node["starts"], node["steps"], index, strict=True)
                return tuple(start + step * digit for start, step, digit in parts)
        return None

    def _element_at(self, value: ir.Value, index: Shape, depth: int) -> Dim | None:
        """Of an int64 tensor."""
        if not index:
            return self._shapes.dim(value)
        node = self._shapes.producer(value)
        if node is None or depth == MAX_DEPTH:
            return None
        if node.name == "tc.iota":
            return index[0]
        if node.name == "tc.constant":
            return _fitted(node["value"], index)
        if (inner := self._through_view(node, index)) is not None:
            return self._element(node.inputs[0], inner, depth + 1)
        if node.name not in (*_RING, "tc.shl"):
            return None
        found = [self._element(x, index, depth + 1) for x in node.inputs]
        known = [x for x in found if x is not None and len(dims.terms(x)) <= MAX_TERMS]
        if len(known) < len(found):
            return None
        if node.name in _RING:
            return _RING[node.name](*known)
        x, count = known
        return x * (1 << count) if isinstance(count, int) and 0 <= count < 62 else None

    def _clauses_at(self, value: ir.Value, index: Shape, depth: int) -> list[Clause] | None:
        """Of a bool tensor."""
        node = self._shapes.producer(value)
        found = None if node is None or depth == MAX_DEPTH else self._read_mask(node, index, depth)
        return [value] if found is None and not index else found

    def _read_mask(self, node: Node, index: Shape, depth: int) -> list[Clause] | None:
        if node.name == "tc.constant":
            return self._of_constant(node["value"], index)
        if (inner := self._through_view(node, index)) is not None:
            return self._clauses(node.inputs[0], inner, depth + 1)
        if node.name in ("tc.and", "tc.mul", "tc.min"):
            left, right = (self._clauses(x, index, depth + 1) for x in node.inputs)
            return None if left is None or right is None else list(dict.fromkeys(left + right))
        negated = self._shapes.producer(node.inputs[0]) if node.name == "tc.not" else None
        test = negated or node
        if test.name not in ("tc.lt", "tc.le") or self._shapes.dtype(test.inputs[0]) != I64:
            return None
        sides = [self._element(x, index, depth + 1) for x in test.inputs]
        least = int((test.name == "tc.lt") == (negated is None))
        order = self._order(*(sides[::-1] if negated else sides), least=least)
        return None if order is None else [order]

    def _order(self, *sides: Dim | None, least: int) -> Order | None:
        left, right = map(self._affine, sides)
        if left is None or right is None:
            return None
        slopes = list(map(operator.sub, right.strides, left.strides))
        if not all(isinstance(slope, int) and abs(slope) < 2**31 for slope in slopes):
            return None
        return Order(left.base, right.base, least, tuple(slopes))

    def _of_constant(self, mask: Array, index: Shape) -> list[Clause] | None:
        if not mask.any():
            return [Order(0, 0, 1, (0,) * len(self.shape))]
        spans = [(int(x.min()), int(x.max()) + 1) for x in (mask.nonzero() if index else ())]
        if not mask[tuple(slice(*span) for span in spans)].all():
            return None
        orders = [
            order
            for digit, (low, high) in zip(index, spans, strict=True)
            for order in (self._order(low, digit, least=0), self._order(digit, high, least=1))
        ]
        return None if None in orders else [order for order in orders if order is not None]


def _fitted(constant: Array, index: Shape) -> Dim | None:
    """The element of a constant that is affine in its indices, as `np.arange` makes them."""
    first = int(constant.flat[0])
    steps = (np.diff(constant, axis=axis) for axis in range(constant.ndim))
    strides = [np.unique(step).tolist() or [0] for step in steps]
    if any(len(found) > 1 for found in strides):
        return None
    element: Dim = first + sum(x[0] * digit for x, digit in zip(strides, index, strict=True))
    return element
