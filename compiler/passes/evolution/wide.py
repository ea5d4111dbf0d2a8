"""Arithmetic for closed forms, wider than the loop's own so that one rounding is all that shows.

Integers wrap as they are. Floats up to float32 are computed in float64. float64 is computed as an
unevaluated sum of two float64, after Dekker and Knuth; its sums of products split each operand so
that the product of the leading parts is exact, after Ozaki and others.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from tensorc.dialects import dims
from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.ops.contractions import parse_equation
from tensorc.dialects.types import F64, DType

Number: TypeAlias = tuple[Value, ...]
"""Parts that add up to the number, the largest first."""


class Plain:
    """One part, in `dtype`."""

    parts = 1
    unit = 2.0**-51
    """A bound on the relative error of a few operations."""
    loss = 1.0
    """How many units a sum of products, an exponential or a logarithm may be off."""

    def __init__(self, b: Builder, dtype: DType) -> None:
        self.b, self.dtype = b, dtype

    def lift(self, value: Value) -> Number:
        return (self.b.cast(value, self.dtype),)

    def from_integer(self, value: Value) -> Number:
        return self.lift(value)

    def constant(self, value: float) -> Number:
        return (self.b.constant(value, self.dtype),)

    def padded(self, x: Number, shape: dims.Shape) -> Number:
        """`x` with all its parts, each of `shape`, as a loop carries it."""
        x += self.constant(0) * (self.parts - len(x))
        return tuple(self.b.broadcast(part, shape) for part in x)

    def neg(self, x: Number) -> Number:
        return tuple(self.b.apply("neg", part) for part in x)

    def add(self, x: Number, y: Number) -> Number:
        return (self.b.add(x[0], y[0]),)

    def sub(self, x: Number, y: Number) -> Number:
        return (self.b.sub(x[0], y[0]),)

    def mul(self, x: Number, y: Number) -> Number:
        return (self.b.mul(x[0], y[0]),)

    def div(self, x: Number, y: Number) -> Number:
        return (self.b.div(x[0], y[0]),)

    def exp(self, x: Number) -> Number:
        return (self.b.apply("exp", x[0]),)

    def log(self, x: Number) -> Number:
        return (self.b.apply("log", x[0]),)

    def sum(self, name: str, operands: Sequence[Number], **params: Any) -> Number:
        """A reduction, a scan, a contraction or a convolution."""
        return (self.b.create(name, [x[0] for x in operands], **params),)

    def move(self, operands: Sequence[Number], build: Callable[..., Value]) -> Number:
        """`build`, which only moves elements, on each part."""
        count = max(map(len, operands))
        full = [self.padded(x, self.b.shape(x[0])) for x in operands]
        return tuple(build(*(x[part] for x in full)) for part in range(count))


class Compensated(Plain):
    """Up to two parts, in float64."""

    parts = 2
    unit = 2.0**-100
    loss = 2.0**26

    def from_integer(self, value: Value) -> Number:
        low = self.b.apply("and", value, 2**32 - 1)
        return self.add(self.lift(self.b.sub(value, low)), self.lift(low))

    def add(self, x: Number, y: Number) -> Number:
        b = self.b
        total = b.add(x[0], y[0])
        from_y = b.sub(total, x[0])
        error = b.add(b.sub(x[0], b.sub(total, from_y)), b.sub(y[0], from_y))
        return self._join(total, error, *x[1:], *y[1:])

    def sub(self, x: Number, y: Number) -> Number:
        return self.add(x, self.neg(y))

    def mul(self, x: Number, y: Number) -> Number:
        b = self.b
        crossed = [b.mul(x[0], low) for low in y[1:]] + [b.mul(low, y[0]) for low in x[1:]]
        product = b.mul(x[0], y[0])
        high, low = self._join(product, b.apply("mul_error", x[0], y[0]), *crossed)
        # Adding the error would turn -0.0 into 0.0.
        return b.apply("copysign", high, product), low

    def div(self, x: Number, y: Number) -> Number:
        quotient = self.b.div(x[0], y[0])
        remainder = self.sub(x, self.mul((quotient,), y))
        return self.add((quotient,), (self.b.div(remainder[0], y[0]),))

    def _join(self, high: Value, low: Value, *smaller: Value) -> Number:
        if not smaller:
            return high, low
        for part in smaller:
            low = self.b.add(low, part)
        total = self.b.add(high, low)
        return total, self.b.sub(low, self.b.sub(total, high))

    def exp(self, x: Number) -> Number:
        """A Taylor series at `x / 2**16`, squared 16 times."""
        b, shape = self.b, self.b.shape(x[0])
        # Past 800 the result is zero or infinite, and the series would not converge.
        is_far = b.apply("lt", 800, b.apply("abs", x[0]))
        near = (b.select(is_far, b.apply("copysign", 800, x[0]), x[0]),)
        near += tuple(b.select(is_far, 0, low) for low in x[1:])
        small = tuple(b.mul(part, 2.0**-16) for part in near)

        def series(step: dims.Dim, total: list[Value]) -> Number:
            term = self.div(self.mul(tuple(total), small), self.lift(b.from_dim(12 - step)))
            return self.add(self.constant(1), term)

        result = b.for_loop(0, 12, 1, self.padded(self.constant(1), shape), series)
        return tuple(b.for_loop(0, 16, 1, result, lambda _, y: self.mul(tuple(y), tuple(y))))

    def log(self, x: Number) -> Number:
        """One step of Newton's method from the plain logarithm."""
        guess = super().log(x)
        ratio = self.div(x, self.exp(guess))
        return self.add(guess, self.sub(ratio, self.constant(1)))

    def sum(self, name: str, operands: Sequence[Number], **params: Any) -> Number:
        b = self.b
        summed = _summed_axes(b, name, [x[0] for x in operands], params)
        length = dims.product(b.shape(operands[-1][0])[axis] for axis in summed[-1])
        # A length that only run time knows is taken as 2**13; longer sums lose a few bits.
        spare = math.ceil(math.log2(max(length, 1))) if isinstance(length, int) else 13
        bits = (52 - spare) // len(operands)
        splits = [self._split(x, axes, bits) for x, axes in zip(operands, summed, strict=True)]

        def apply(*values: Value) -> Value:
            return b.create(name, values, **params)

        if len(operands) == 1:
            return self.add((apply(splits[0][0]),), (apply(splits[0][1]),))
        (x_high, x_rest), (y_high, y_rest) = splits
        rest = b.add(apply(x_high, y_rest), apply(x_rest, operands[1][0]))
        return self.add((apply(x_high, y_high),), (rest,))

    def _split(self, x: Number, axes: Sequence[int], bits: int) -> tuple[Value, Value]:
        """`x` on a grid of `bits` bits below its largest element along `axes`, and the rest."""
        b = self.b
        peak = b.reduce("max", b.apply("abs", x[0]), axes, keepdims=True)
        shifter = b.mul(peak, 2.0 ** (54 - bits))
        high = b.sub(b.add(x[0], shifter), shifter)
        rest = b.sub(x[0], high)
        return high, (b.add(rest, x[1]) if x[1:] else rest)


def _summed_axes(
    b: Builder, name: str, operands: Sequence[Value], params: dict[str, Any]
) -> list[Sequence[int]]:
    """For each operand, axes that include those whose elements meet in one sum."""
    if name == "tc.contract":
        *sides, result = parse_equation(params["equation"])
        return [[n for n, label in enumerate(side) if label not in result] for side in sides]
    if name == "tc.conv":
        return [range(1, b.rank(operands[0])), range(b.rank(operands[1]) - 2)]
    if name == "tc.reduce_window":
        return [[axis for axis, extent in enumerate(params["window"]) if extent != 1]]
    return [params["axes"] if name == "tc.reduce" else [params["axis"]]]


def for_floats(b: Builder, widest: DType) -> Plain:
    return Compensated(b, F64) if widest == F64 else Plain(b, F64)
