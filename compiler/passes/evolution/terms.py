"""The algebra of tensor evolution: immutable terms, and constructors that keep one spelling.

    Term = given(value)                  an IR value from outside the loop
         | carry | unknown               a carry not solved yet; a value that cannot be analysed
         | tc.<op>(Term...)              rounded as the source rounds it, or `exact`, over the reals
         | trip                          the number of trips made so far
         | checked(value, witness)       `value`, which holds only if `witness` is finite
         | binomial(count) | power(count, coefficients) | iterate(count, matrix, offset, start)
         | trajectory(tables...)         a state of a linear system, stacked over the trips
         | Sequence
    Sequence, a value for each trip k of one loop:
           rec(c0, +, c1, ...)           the sum of c[j] * C(k, j)
         | rec(c0, *, c1, ...)           the product of c[j] ** C(k, j)
         | fold(start, step)             start, combined with step at every earlier trip
         | delay(start, value)           start at trip 0, then value at the trip before
         | fill(start, content)          start, with a window written at every earlier trip
         | linear(value)                 one state of a linear system; `value` is its closed form

Terms are interned, so equal terms are one object, and they form an acyclic graph. Floats are never
assumed finite: only the zeros and ones that the algebra itself made are simplified away.

After Absar, Narang and Baskaran, "Tensor Evolution" (arXiv 2502.03402), which carries the chains
of recurrences of LLVM's scalar evolution over to tensors.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from mlir import ir

from tensorc.dialects import dims, types
from tensorc.dialects.builder import broadcast_shapes
from tensorc.dialects.diagnostics import InvalidOp, LocatedError
from tensorc.dialects.dims import Dim, Shape, Symbol
from tensorc.dialects.ops import OPS
from tensorc.dialects.records import Kind, Needs
from tensorc.dialects.types import I64, DType, TensorType

MAX_DEPTH = 150
"""The analysis gives up on a term that nests deeper than this."""


class Declined(Exception):
    """Why a rule does not apply, in words for the user."""

    def __init__(self, reason: str, culprit: Term | None = None) -> None:
        super().__init__(reason)
        self.location = None if culprit is None else culprit.location


@dataclass(frozen=True, eq=False)
class Term:
    name: str
    args: tuple[Term, ...]
    params: Mapping[str, Any]
    type: TensorType
    exact: bool
    free: frozenset[object]
    """The symbols, carries and unknowns that the value depends on."""
    depth: int
    location: ir.Location | None

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def is_float(self) -> bool:
        return types.is_float(self.dtype)

    @property
    def is_elementwise(self) -> bool:
        return self.name in OPS and OPS[self.name].kind is Kind.ELEMENTWISE

    def __getitem__(self, param: str) -> Any:
        return self.params[param]


@dataclass(frozen=True, eq=False)
class Variable:
    """The identity of a given value, a carry or an unknown."""

    label: str
    value: ir.Value | None = None


@dataclass(frozen=True)
class Loop:
    """The counter takes the values `lower + k * step`, for k from 0 to `trips - 1`."""

    counter: Symbol
    lower: Dim
    step: Dim
    trips: Dim

    def at(self, dim: Dim, trip: Dim) -> Dim:
        return dims.substitute(dim, {self.counter: self.lower + self.step * trip})

    def moves(self, dim: Dim) -> bool:
        return self.counter in dims.symbols(dim)

    def varies(self, term: Term) -> bool:
        return self.counter in term.free

    def moves_params(self, term: Term) -> bool:
        """Whether a start or a width of the op itself depends on the counter."""
        return self.counter in _dependencies(
            x for x in term.params.values() if isinstance(x, tuple)
        )

    def slope(self, dim: Dim) -> Dim | None:
        """What each trip adds to `dim`, if that is always the same."""
        trip = Symbol("k", lower=0)
        split = dims.split_linear(self.at(dim, trip.expr), trip)
        return None if split is None else split[0]


_interned: weakref.WeakValueDictionary[Any, Term] = weakref.WeakValueDictionary()


def make(
    name: str,
    args: Iterable[Term],
    type: TensorType,
    params: Mapping[str, Any] | None = None,
    exact: bool = False,
    location: ir.Location | None = None,
) -> Term:
    args, params = tuple(args), params or {}
    exact = exact and types.is_float(type.dtype)
    key = (name, args, type, exact, *((key, _hashable(params[key])) for key in sorted(params)))
    if (known := _interned.get(key)) is not None:
        return known
    depth = 1 + max((arg.depth for arg in args), default=0)
    if depth > MAX_DEPTH:
        raise Declined(f"an expression nests deeper than the limit of {MAX_DEPTH}")
    free = frozenset(_dependencies([*params.values(), type.shape])).union(*(a.free for a in args))
    term = _interned[key] = Term(name, args, params, type, exact, free, depth, location)
    return term


def _hashable(value: Any) -> Any:
    return (value.dtype, value.shape, value.tobytes()) if isinstance(value, np.ndarray) else value


def _dependencies(values: Iterable[Any]) -> Iterator[object]:
    for value in values:
        if isinstance(value, tuple):
            yield from _dependencies(value)
        elif isinstance(value, dims.Expr):
            yield from dims.symbols(value)
        elif isinstance(value, Loop):
            yield value.counter
        elif isinstance(value, Variable) and value.value is None:
            yield value


def given(label: str, value: ir.Value, type: TensorType) -> Term:
    return make("given", [], type, {"variable": Variable(label, value)})


def carry(label: str, type: TensorType, loop: Loop) -> Term:
    return make("carry", [], type, {"variable": Variable(label), "loop": loop})


def unknown(reason: str, type: TensorType, loop: Loop, location: ir.Location) -> Term:
    params = {"variable": Variable(reason), "loop": loop}
    return make("unknown", [], type, params, location=location)


def trip(loop: Loop) -> Term:
    """The number of trips made so far."""
    return make("trip", [], TensorType((), I64), {"loop": loop})


def checked(value: Term, witness: Term) -> Term:
    """`value`, which stands for the loop's result only if `witness` is finite."""
    return make("checked", [value, witness], value.type) if witness.is_float else value


def sequence(name: str, args: Sequence[Term], loop: Loop, **params: Any) -> Term:
    return make(name, args, args[0].type, {"loop": loop, **params})


def rec(combiner: str, coefficients: Sequence[Term], loop: Loop) -> Term:
    start, *steps = coefficients
    while steps and is_number(steps[-1], int(combiner == "mul")):
        steps.pop()
    steps = [broadcast(step, start.shape) for step in steps]
    return sequence("rec", [start, *steps], loop, combiner=combiner) if steps else start


def op(
    name: str,
    args: Sequence[Term],
    /,
    exact: bool = False,
    location: ir.Location | None = None,
    **params: Any,
) -> Term:
    """The tc op `name`. One that would change nothing is skipped."""
    params = {key: tuple(x) if isinstance(x, list) else x for key, x in params.items()}
    try:
        type = OPS[name].infer(Needs(), *(arg.type for arg in args), **params)
    except InvalidOp as problem:
        raise Declined(str(problem)) from None
    assert isinstance(type, TensorType)
    if (simpler := _simplify_view(name, args, params, type)) is not None:
        return simpler
    if OPS[name].kind is Kind.VIEW:
        # Moving elements rounds nothing, so a view is as exact as what it shows.
        exact = args[0].exact
        if not compact(args[0]).shape and name != "tc.broadcast" and args[0].shape:
            return broadcast(compact(args[0]), type.shape)
    return make(name, args, type, params, exact, location)


def _simplify_view(
    name: str, args: Sequence[Term], params: Mapping[str, Any], type: TensorType
) -> Term | None:
    if name == "tc.update":
        return args[1] if args[1].type == type and not any(params["starts"]) else None
    if name not in ("tc.reshape", "tc.broadcast", "tc.cast", "tc.slice", "tc.transpose"):
        return None
    [source] = args
    if name == "tc.transpose":
        moved = [axis for axis in params["order"] if source.shape[axis] != 1]
        if moved == sorted(moved):
            return reshape(source, type.shape)
    elif type == source.type and not any(params.get("starts", ())):
        return source
    if source.name != name or name == "tc.cast":
        return None
    if name == "tc.transpose":
        return op(name, source.args, order=[source["order"][axis] for axis in params["order"]])
    if name == "tc.slice":
        axes = list(
            zip(source["starts"], source["steps"], params["starts"], params["steps"], strict=True)
        )
        starts = [base + stride * start for base, stride, start, _ in axes]
        steps = [stride * step for _, stride, _, step in axes]
        return op(name, source.args, starts=starts, shape=type.shape, steps=steps)
    return op(name, source.args, **params)


def rebuild(term: Term, args: Sequence[Term], **changes: Any) -> Term:
    """`term` over other arguments, and with other values for some parameters."""
    params = {**term.params, **changes}
    if tuple(args) == term.args and not changes:
        return term
    if term.name not in OPS:
        return make(term.name, args, term.type, params, term.exact, term.location)
    if term.is_elementwise and term.exact:
        return exactly(term.name, *args, **params)
    return op(term.name, args, term.exact, term.location, **params)


def transform(term: Term, replace: Callable[[Term], Term | None]) -> Term:
    """Rebuild `term`, taking what `replace` offers for a node in place of looking inside it."""

    @functools.cache
    def visit(node: Term) -> Term:
        return replace(node) or rebuild(node, [visit(arg) for arg in node.args])

    return visit(term)


def walk(*roots: Term) -> list[Term]:
    """Every term under `roots` once, each after its arguments."""
    seen: dict[Term, None] = {}

    def visit(node: Term) -> None:
        if node not in seen:
            for arg in node.args:
                visit(arg)
            seen[node] = None

    for root in roots:
        visit(root)
    return list(seen)


# Numbers and views


def number(value: float, dtype: DType, shape: Shape = ()) -> Term:
    array = np.asarray(value if types.is_float(dtype) else np.uint64(int(value) % 2**64))
    return broadcast(op("tc.constant", [], True, value=array.astype(dtype)), shape)


def index(dim: Dim) -> Term:
    return number(dim, I64) if isinstance(dim, int) else op("tc.from_index", [], value=(dim,))


def zeros_like(term: Term) -> Term:
    return number(0, term.dtype, term.shape)


def constant_of(term: Term) -> Any:
    """The one number in every element of `term`, or None."""
    term = compact(term)
    return term["value"].item() if term.name == "tc.constant" and not term.shape else None


def is_number(term: Term, value: int) -> bool:
    """Whether `term` is `value` and may be simplified as such."""
    return constant_of(term) == value and (compact(term).exact or not term.is_float)


def is_wide(term: Term) -> bool:
    """Whether `term` is a float that its dtype may not hold exactly."""
    return term.exact and constant_of(term) is None


def compact(term: Term) -> Term:
    """`term` before it was broadcast."""
    return term.args[0] if term.name == "tc.broadcast" else term


def broadcast(term: Term, shape: Iterable[Dim]) -> Term:
    return op("tc.broadcast", [term], shape=tuple(shape))


def reshape(term: Term, shape: Iterable[Dim]) -> Term:
    return op("tc.reshape", [term], shape=tuple(shape))


def narrow(term: Term, axis: int, start: Dim, count: Dim, step: int = 1) -> Term:
    rank = len(term.shape)
    return op(
        "tc.slice",
        [term],
        starts=with_item((0,) * rank, axis, start),
        shape=with_item(term.shape, axis, count),
        steps=with_item((1,) * rank, axis, step),
    )


def move_axis(term: Term, source: int, target: int) -> Term:
    order = [axis for axis in range(len(term.shape)) if axis != source]
    order.insert(target, source)
    return op("tc.transpose", [term], order=order)


def with_item(items: Shape, position: int, item: Dim) -> Shape:
    return (*items[:position], item, *items[position + 1 :])


def common_shape(terms: Iterable[Term]) -> Shape:
    try:
        return broadcast_shapes(*(term.shape for term in terms))
    except LocatedError as problem:
        raise Declined(problem.reason) from None


# Arithmetic


def rounded(name: str, *args: Term, **params: Any) -> Term:
    """An element-wise op in the arguments' own precision. They are broadcast."""
    shape = common_shape(args)
    return op(name, [broadcast(arg, shape) for arg in args], **params)


def exactly(name: str, *args: Term, **params: Any) -> Term:
    """An element-wise op over the reals, or the wrapping integers, done before any broadcast."""
    shape = common_shape(args)
    args = tuple(map(compact, args))
    simple = _simplify(name, args)
    if simple is None:
        least = common_shape(args)
        simple = op(name, [broadcast(arg, least) for arg in args], True, **params)
    return broadcast(simple, shape)


def _simplify(name: str, args: Sequence[Term]) -> Term | None:
    first, last = args[0], args[-1]
    if name in ("tc.add", "tc.sub") and is_number(last, 0):
        return first
    if name in ("tc.add", "tc.sub") and is_number(first, 0):
        return last if name == "tc.add" else exactly("tc.neg", last)
    if name in ("tc.mul", "tc.div") and (is_number(last, 1) or is_number(first, 0)):
        return first
    if name == "tc.mul" and (is_number(first, 1) or is_number(last, 0)):
        return last
    if name == "tc.neg" and is_number(first, 0):
        return first
    return None


def add(*terms: Term) -> Term:
    return functools.reduce(lambda x, y: exactly("tc.add", x, y), terms)


def mul(*terms: Term) -> Term:
    return functools.reduce(lambda x, y: exactly("tc.mul", x, y), terms)


def binomial(count: Term, order: int, dtype: DType) -> Term:
    """C(count, order), with the int64 `count` read as unsigned."""
    if order == 0:
        return number(1, dtype, count.shape)
    return make("binomial", [count], TensorType(count.shape, dtype), {"order": order}, True)
