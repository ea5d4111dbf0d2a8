"""Turns terms into tc ops at the insertion point.

An exact float term is computed in wide arithmetic and rounded where the source's own ops, or the
loop's users, take over. Beside it goes its `size`: the same sum with every sign made positive, so
that `unit * size` bounds its error. Each rounding adds a verdict: true if the value is finite and
that bound is within an ulp of its largest element. A false verdict sends the caller to the loop.
"""

import functools
from collections.abc import Sequence

from mlir import ir

from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.types import F32, F64, float_limits
from tensorc.passes.evolution import linearity, powers, squaring, terms, trajectories, wide
from tensorc.passes.evolution.systems import Entry
from tensorc.passes.evolution.terms import Term
from tensorc.passes.evolution.wide import Number, Plain


class Emitter:
    """Serves one block, and the terms under `roots`."""

    def __init__(self, b: Builder, roots: Sequence[Term]) -> None:
        self._b = b
        needs_pairs = any(terms.is_wide(term) and term.dtype == F64 for term in terms.walk(*roots))
        self._floats = wide.for_floats(b, F64 if needs_pairs else F32)
        self._floor = 2.0**-1074 / self._floats.unit
        """A size that stands for the error of one underflow."""
        self.verdicts: list[Value] = []
        self.value = functools.cache(self._value)
        self._wide = functools.cache(self._compute)
        self._size = functools.cache(self._bound)
        self._binomials = functools.cache(lambda n: powers.Binomials(b, self.value(n)))
        self._matrix_power = functools.cache(self._raise)
        self._iterated = functools.cache(self._iterate)

    def _value(self, term: Term) -> Value:
        b = self._b
        if term.name == "given":
            return term["variable"].value
        if term.name == "tc.broadcast":
            return b.broadcast(self.value(term.args[0]), term.shape)
        if term.name == "checked":
            self._require_finite(self.value(term.args[1]))
            return self.value(term.args[0])
        if term.name == "trajectory":
            return self._trajectory(term)
        if terms.is_wide(term):
            return self._rounded(term)
        if not term.name.startswith("tc."):
            return self._wide(term)[0]
        with term.location or ir.Location.current:
            return b.create(term.name, list(map(self.value, term.args)), **term.params)

    def _rounded(self, term: Term) -> Value:
        b, limits = self._b, float_limits(term.dtype)
        value = b.cast(self._wide(term)[0], term.dtype)
        largest = self._require_finite(value)
        error = b.mul(powers.peak(b, self._size(term)), self._floats.unit)
        allowed = b.add(b.mul(largest, float(limits.eps)), float(limits.smallest_normal))
        self.verdicts.append(b.apply("le", error, allowed))
        return value

    def _trajectory(self, term: Term) -> Value:
        b, tables = self._b, [self._wide(table)[0] for table in term.args]
        value = trajectories.expand(b, term, tables)
        if term.is_float:
            errors = [b.mul(self._size(table), self._floats.unit) for table in term.args]
            self.verdicts += trajectories.verdicts(b, term, value, tables, errors)
        return value

    def _require_finite(self, value: Value) -> Value:
        largest = self._b.cast(powers.peak(self._b, value), F64)
        self.verdicts.append(self._b.apply("lt", largest, float("inf")))
        return largest

    def _numbers(self, term: Term) -> Plain:
        return self._floats if term.is_float else Plain(self._b, term.dtype)

    def _compute(self, term: Term) -> Number:
        numbers = self._numbers(term)
        match term.name:
            case "binomial":
                return self._binomial(term)
            case "power":
                entries = self._matrix_power(term.args, term["places"])
                return entries[term["entry"]]
            case "iterate":
                return self._iterated(term)[0]
        if not terms.is_wide(term):
            return numbers.lift(self.value(term))
        if term.name == "tc.cast":
            [source] = term.args
            return (
                self._wide(source) if source.is_float else numbers.from_integer(self.value(source))
            )
        operands = [self._wide(arg) for arg in term.args if arg.is_float]
        if term.name in ("tc.contract", "tc.conv", *linearity.SUMS):
            return numbers.sum(term.name, operands, **term.params)
        if term.is_elementwise and term.name != "tc.select":
            result: Number = getattr(numbers, term.name.removeprefix("tc."))(*operands)
            return result
        return numbers.move(operands, functools.partial(self._with_floats, term))

    def _with_floats(self, term: Term, *floats: Value) -> Value:
        """The op of `term`, on these in place of its float operands."""
        pending = iter(floats)
        inputs = [next(pending) if arg.is_float else self.value(arg) for arg in term.args]
        return self._b.create(term.name, inputs, **term.params)

    def _binomial(self, term: Term) -> Number:
        [count], order = term.args, term["order"]
        if not term.is_float:
            value = self.value(count) if order == 1 else self._binomials(count)(order)
            return (self._b.cast(value, term.dtype),)
        numbers = self._floats
        factor = numbers.from_integer(self._b.sub(self.value(count), order - 1))
        if order == 1:
            return factor
        lower = self._wide(terms.binomial(count, order - 1, term.dtype))
        return numbers.div(numbers.mul(lower, factor), numbers.constant(order))

    def _raise(self, args: tuple[Term, ...], places: tuple[Entry, ...]) -> dict[Entry, Number]:
        count, *coefficients = args
        matrix = dict(zip(places, coefficients, strict=True))
        changing = {
            row
            for (row, column), coefficient in matrix.items()
            if row != column or not terms.is_number(coefficient, 1)
        }
        constant = sorted({row for row, _ in places} - changing - {0})
        entries = {place: self._wide(coefficient) for place, coefficient in matrix.items()}
        return powers.sparse_power(self._numbers(args[1]), entries, constant, self.value(count))

    def _iterate(self, term: Term) -> tuple[Number, Value | None]:
        count, matrix, offset, start = term.args
        gain = None if terms.is_number(offset, 0) else self._wide(offset)
        numbers = self._numbers(term)
        return squaring.iterate(
            numbers, self._wide(matrix), gain, self._wide(start), self.value(count)
        )

    def _bound(self, term: Term) -> Value:
        b, loss = self._b, self._floats.loss
        own = b.apply("abs", self._wide(term)[0])
        if term.name == "power":
            growth = b.add(powers.growth(b, self.value(term.args[0])), 1)
            return b.add(b.mul(own, growth), self._floor)
        if term.name == "iterate":
            return b.add(self._iterated(term)[1], self._floor)
        sizes = [self._size(arg) for arg in term.args if arg.is_float and terms.is_wide(term)]
        if not sizes:
            return own
        match term.name:
            case "tc.add" | "tc.sub" if all(map(_has_no_error, term.args)):
                # One rounding at most, however much the two cancel.
                return own
            case "tc.add" | "tc.sub":
                return b.add(*sizes)
            case "tc.neg" | "tc.cast":
                return sizes[0]
            case "tc.mul":
                # Each error times the other factor, and the product of the two errors.
                x, y = (b.apply("abs", self._wide(arg)[0]) for arg in term.args)
                y = b.add(y, b.mul(sizes[1], self._floats.unit))
                return b.add(b.add(b.mul(sizes[0], y), b.mul(x, sizes[1])), self._floor)
            case "tc.div":
                divisor = b.apply("abs", self._wide(term.args[1])[0])
                return b.add(b.mul(b.div(sizes[0], divisor), b.div(sizes[1], divisor)), self._floor)
            case "tc.exp":
                return b.add(b.mul(own, b.add(sizes[0], loss)), self._floor)
            case "tc.log":
                relative = b.div(sizes[0], b.apply("abs", self._wide(term.args[0])[0]))
                return b.add(b.add(own, relative), loss)
        size = self._with_floats(term, *sizes)
        is_sum = term.name in (*linearity.PRODUCTS, *linearity.SUMS)
        return b.add(b.mul(size, loss), self._floor) if is_sum else size


def _has_no_error(term: Term) -> bool:
    return not terms.is_wide(term) or (term.name == "tc.neg" and _has_no_error(term.args[0]))
