"""The values of a term at all trips at once, along a new first axis, and their sum.

A[i] * B[i]               is    A[:n] * B[:n]
sum of outer(u[i], v[i])  is    contract(u[:n], v[:n])
"""

import functools
from collections.abc import Mapping, Sequence

from tensorc.dialects import dims
from tensorc.dialects.dims import Dim
from tensorc.dialects.ops.contractions import LABELS, parse_equation
from tensorc.dialects.types import F64
from tensorc.passes.evolution import terms, trajectories
from tensorc.passes.evolution.bounds import Conditions
from tensorc.passes.evolution.terms import Declined, Loop, Term

MAX_FLOAT_ORDER = 3
"""Stacked chains are evaluated in float64, which loses about three bits for each order."""

_NO_SPARE_AXIS = ("tc.conv", "tc.attention", "tc.plain_attention", "tc.scatter")
_LEADING = {"starts": 0, "low": 0, "high": 0, "steps": 1, "window": 1, "strides": 1, "dilations": 1}
"""What an op that leaves the new axis alone has for it in each list."""


class Stacker:
    """`known` gives some terms their stacks beforehand."""

    def __init__(
        self, loop: Loop, count: Dim, conditions: Conditions, known: Mapping[Term, Term] = {}
    ) -> None:
        self._loop, self._count, self._conditions, self._known = loop, count, conditions, known
        self.stack = functools.cache(self._stack)
        self.successors: dict[Term, Term] = {}
        """The state of a linear system that each of these terms is the next value of."""

    def total(self, combiner: str, term: Term) -> Term:
        """`combiner` over all trips."""
        product = self._sum_of_product(term) if combiner == "add" else None
        return product or terms.op("tc.reduce", [self.stack(term)], combiner=combiner, axes=[0])

    def _sum_of_product(self, term: Term) -> Term | None:
        if term.exact or term.name not in ("tc.mul", "tc.contract"):
            return None
        if not all(map(self._loop.varies, term.args)):
            moving, scale = sorted(term.args, key=self._loop.varies, reverse=True)
            inner = None
            if term.name == "tc.mul" and self._loop.varies(term):
                inner = self._sum_of_product(moving)
            return inner and terms.rounded("tc.mul", inner, scale)
        if term.name == "tc.contract":
            left, right, result = parse_equation(term["equation"])
            factors = list(term.args)
        else:
            result = LABELS[: len(term.shape)]
            (x, left), (y, right) = (_unstretched(arg, result) for arg in term.args)
            if (
                set(left) <= set(right)
                or set(right) <= set(left)
                or len({*left, *right}) < len(result)
            ):
                return None
            factors = [x, y]
        trip = _spare_label(left + right + result)
        equation = f"{trip}{left},{trip}{right}->{result}"
        return terms.op("tc.contract", list(map(self.stack, factors)), equation=equation)

    def _stack(self, term: Term) -> Term:
        if term in self._known:
            return self._known[term]
        if not self._loop.varies(term):
            return terms.broadcast(term, (self._count, *term.shape))
        if term in self.successors:
            return trajectories.trajectory(self.successors[term], self._count, 1)
        match term.name:
            case "tc.from_index":
                return self._index(term["value"][0])
            case "rec" if term["combiner"] == "add":
                trips = terms.reshape(self._trips(), (self._count, *(1,) * len(term.shape)))
                values = polynomial(term.args, trips)
                return terms.checked(values, polynomial_peak(term.args, self._count))
            case "rec" | "fold":
                return self._running(term)
            case "linear" if "system" in term.params:
                return trajectories.trajectory(term, self._count)
            case "delay":
                return self._shifted(term.args[0], self.stack(term.args[1]))
            case "checked":
                return terms.checked(*map(self.stack, term.args))
            case "tc.slice" if any(map(self._loop.moves, term["starts"])):
                return self._moving_slice(term)
            case "tc.broadcast":
                return self._spread(term.args[0], term.shape)
            case "tc.contract":
                return self._contraction(term)
            case "tc.gather":
                return self._gather(term)
            case "tc.conv" if not self._loop.varies(term.args[1]):
                images, filters = term.args
                merged = (self._count * images.shape[0], *images.shape[1:])
                result = terms.rebuild(term, [terms.reshape(self.stack(images), merged), filters])
                return terms.reshape(result, (self._count, *term.shape))
        return self._same_op(term)

    def _same_op(self, term: Term) -> Term:
        """For ops that need only be told of one more axis."""
        moves = self._loop.moves_params(term)
        is_op = term.name.startswith("tc.") and term.name not in _NO_SPARE_AXIS
        if moves or not is_op or (term.name == "tc.pad" and self._loop.varies(term.args[1])):
            what = "a matrix recurrence" if term.name == "linear" else term.name
            raise Declined(f"{what} cannot be computed for all trips at once", term)
        changes: dict[str, object] = {}
        for name, value in term.params.items():
            if name in _LEADING:
                changes[name] = (_LEADING[name], *value)
            elif name in ("axes", "order"):
                changes[name] = (*[0][: name == "order"], *(axis + 1 for axis in value))
            elif name in ("axis", "shape"):
                changes[name] = value + 1 if name == "axis" else (self._count, *value)
        args = list(map(self.stack, term.args))
        if term.name == "tc.pad":
            args[1] = term.args[1]
        return terms.rebuild(term, args, **changes)

    def _spread(self, term: Term, shape: dims.Shape) -> Term:
        ones = (1,) * (len(shape) - len(term.shape))
        aligned = terms.reshape(self.stack(term), (self._count, *ones, *term.shape))
        return terms.broadcast(aligned, (self._count, *shape))

    def _trips(self) -> Term:
        return terms.op("tc.iota", [], shape=(self._count,))

    def _index(self, dim: Dim) -> Term:
        if not self._loop.moves(dim):
            return terms.index(dim)
        products = (
            terms.mul(terms.index(coefficient), *map(self._factor, monomial))
            for monomial, coefficient in dims.terms(dim).items()
        )
        return terms.add(*products)

    def _factor(self, atom: dims.Atom) -> Term:
        loop = self._loop
        if atom == loop.counter:
            offsets = terms.mul(terms.index(loop.step), self._trips())
            return terms.add(terms.index(loop.lower), offsets)
        if not isinstance(atom, dims.Compound) or not loop.moves(atom.expr):
            return terms.index(atom.expr)
        if atom.operator == "//" and not all(map(dims.is_nonnegative, (atom.left, atom.right - 1))):
            raise Declined(f"the index {atom} cannot be computed for all trips at once")
        name = "tc.div" if atom.operator == "//" else f"tc.{atom.operator}"
        return terms.rounded(name, self._index(atom.left), self._index(atom.right))

    def _running(self, term: Term) -> Term:
        """A scan in the loop's own order, which rounds as the loop does."""
        start, step = term.args[:2]
        if term.name == "rec":
            if term.is_float and (len(term.args) > 2 or step.exact):
                raise Declined("a float product cannot be computed for all trips at once")
            step = terms.rec("mul", term.args[1:], self._loop)
        steps = self._shifted(start, self.stack(step))
        return terms.op("tc.scan", [steps], combiner=term["combiner"], axis=0)

    def _shifted(self, first: Term, rest: Term) -> Term:
        self._conditions.require(self._count - 1)
        parts = [terms.reshape(first, (1, *first.shape)), terms.narrow(rest, 0, 0, self._count - 1)]
        return terms.op("tc.concat", parts, axis=0)

    def _moving_slice(self, term: Term) -> Term:
        [source], starts, steps = term.args, term["starts"], term["steps"]
        if self._loop.varies(source):
            raise Declined("a moving slice of a changing tensor is not analysed", term)
        axes = [axis for axis, start in enumerate(starts) if self._loop.moves(start)]
        span = range(axes[0], axes[-1] + 1)
        band = source
        for axis, size in enumerate(term.shape):
            if axis not in span:
                band = terms.narrow(band, axis, starts[axis], size, steps[axis])
        axis = axes[0]
        if len(span) == 1 and steps[axis] == 1:
            window = Window(self._loop, axis, starts[axis], term.shape[axis])
            if window.is_regular:
                return window.read(band, self._count)
        shape = (self._count, *term.shape[span.start : span.stop])
        indices = []
        for axis in span:
            ones = (1,) * (span.stop - axis - 1)
            offsets = terms.op("tc.iota", [], shape=(term.shape[axis],))
            offsets = terms.reshape(offsets, (term.shape[axis], *ones))
            first = self._spread(terms.index(starts[axis]), (1,) * len(span))
            positions = terms.add(first, terms.mul(terms.index(steps[axis]), offsets))
            indices.append(terms.broadcast(positions, shape))
        picked = terms.op("tc.gather", [band, *indices], axis=span.start)
        return terms.move_axis(picked, span.start, 0)

    def _contraction(self, term: Term) -> Term:
        *operands, result = parse_equation(term["equation"])
        trip = _spare_label(term["equation"])
        args = list(term.args)
        for position, arg in enumerate(term.args):
            if self._loop.varies(arg):
                args[position], operands[position] = self.stack(arg), trip + operands[position]
        return terms.rebuild(term, args, equation=f"{operands[0]},{operands[1]}->{trip}{result}")

    def _gather(self, term: Term) -> Term:
        source, *indices = term.args
        if not any(map(self._loop.varies, indices)):
            return terms.rebuild(term, [self.stack(source), *indices], axis=term["axis"] + 1)
        if self._loop.varies(source):
            raise Declined("a gather whose table and indices both change is not analysed", term)
        picked = terms.rebuild(term, [source, *map(self.stack, indices)])
        return terms.move_axis(picked, term["axis"], 0)


class Window:
    """`size` positions along `axis`, from a `start` that moves with the counter."""

    def __init__(self, loop: Loop, axis: int, start: Dim, size: Dim) -> None:
        self.axis, self.start, self.size = axis, start, size
        self.slope = loop.slope(start)
        self._loop = loop

    @property
    def is_regular(self) -> bool:
        """Whether the windows of all trips make up one strided slice, without overlap."""
        if self.size == 1:
            return isinstance(self.slope, int) and self.slope != 0
        return self.slope in (self.size, -self.size)

    def read(self, source: Term, count: Dim) -> Term:
        lowest, step, is_falling = self._extent(count)
        before, after = source.shape[: self.axis], source.shape[self.axis + 1 :]
        band = terms.narrow(source, self.axis, lowest, count * self.size, step)
        stack = terms.move_axis(
            terms.reshape(band, (*before, count, self.size, *after)), self.axis, 0
        )
        return terms.op("tc.flip", [stack], axes=[0]) if is_falling else stack

    def write(self, target: Term, stack: Term, starts: dims.Shape, steps: dims.Shape) -> Term:
        """`starts` and `steps` place each window on the other axes."""
        count, *shape = stack.shape
        lowest, step, is_falling = self._extent(count)
        if is_falling:
            stack = terms.op("tc.flip", [stack], axes=[0])
        shape[self.axis] *= count
        band = terms.reshape(terms.move_axis(stack, 0, self.axis), shape)
        starts = terms.with_item(starts, self.axis, lowest)
        steps = terms.with_item(steps, self.axis, step)
        return terms.op("tc.update", [target, band], starts=starts, steps=steps)

    def _extent(self, count: Dim) -> tuple[Dim, int, bool]:
        step = abs(self.slope) if self.size == 1 and isinstance(self.slope, int) else 1
        is_falling = self.slope != step * self.size
        return self._loop.at(self.start, count - 1 if is_falling else 0), step, is_falling


def polynomial(coefficients: Sequence[Term], trips: Term) -> Term:
    """The sum of `coefficients[j] * C(trips, j)`, in arithmetic cheap enough for every trip."""
    dtype = coefficients[0].dtype
    if not coefficients[0].is_float:
        binomials = (terms.binomial(trips, n, dtype) for n in range(len(coefficients)))
        return terms.add(*map(terms.mul, binomials, coefficients))
    if len(coefficients) > MAX_FLOAT_ORDER + 1:
        raise Declined(f"a float chain above order {MAX_FLOAT_ORDER} is needed at every trip")
    trips, *wide = (terms.op("tc.cast", [x], dtype=F64) for x in (trips, *coefficients))
    total = wide[-1]
    for order in reversed(range(len(wide) - 1)):
        factor = trips
        if order:
            factor = terms.rounded("tc.sub", trips, terms.number(order, F64))
            factor = terms.rounded("tc.mul", factor, terms.number(1 / (order + 1), F64))
        total = terms.rounded("tc.add", wide[order], terms.rounded("tc.mul", factor, total))
    return terms.op("tc.cast", [total], dtype=dtype)


def polynomial_peak(coefficients: Sequence[Term], count: Dim) -> Term:
    """If this is finite, nothing overflows in `polynomial` up to `count` trips."""
    sizes = [terms.op("tc.abs", [x]) for x in coefficients]
    return polynomial(sizes, terms.index(count + len(sizes)))


def _unstretched(term: Term, labels: str) -> tuple[Term, str]:
    """`term` without the axes along which it is broadcast, and the labels of the others."""
    source = terms.compact(term)
    offset = len(labels) - len(source.shape)
    kept = [axis for axis, size in enumerate(source.shape, offset) if size != 1]
    source = terms.reshape(source, [source.shape[axis - offset] for axis in kept])
    source = terms.broadcast(source, [term.shape[axis] for axis in kept])
    return source, "".join(labels[axis] for axis in kept)


def _spare_label(used: str) -> str:
    return next(label for label in reversed(LABELS) if label not in used)
