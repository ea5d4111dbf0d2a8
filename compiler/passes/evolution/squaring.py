"""IR for `rows = rows @ matrix + offset`, many times over, by squaring the matrix.

The last squarings would cost more than applying the matrix a few times, so they are left out. A map
that contracts stops sooner still, once those few applications reach its fixed point.

For floats, a probe estimates the error: each step's rounding errors, given arbitrary signs, go
through the steps after it. Taking magnitudes at every step would overstate them exponentially.
"""

import functools
from dataclasses import dataclass, replace

from tensorc.dialects import dims, types
from tensorc.dialects.builder import Value
from tensorc.dialects.types import F64
from tensorc.passes.evolution import powers
from tensorc.passes.evolution.wide import Number, Plain

_PRODUCT = "ik,kj->ij"


def tail_length(shape: dims.Shape) -> int:
    """How many applications to rows of `shape` cost about as much as one squaring."""
    rows, width = shape
    ratio = width // (4 * rows) if rows else 0
    return min(max(ratio, 2), 32) if isinstance(ratio, int) else 2


@dataclass(frozen=True)
class _State:
    """`left` applications of `matrix` and `offset` to `rows` give the result."""

    left: Value
    matrix: Number
    offset: Number
    rows: Number
    errors: tuple[Value, ...]
    """For floats: the probe, and the size of the last step's sums."""
    loss: tuple[Value, ...]
    """For floats: the worst cancellation in a squaring."""

    def flat(self) -> list[Value]:
        return [self.left, *self.matrix, *self.offset, *self.rows, *self.errors, *self.loss]

    def like(self, values: list[Value]) -> "_State":
        rest = iter(values[1:])
        fields = (self.matrix, self.offset, self.rows, self.errors, self.loss)
        return _State(values[0], *(tuple(next(rest) for _ in field) for field in fields))


def iterate(
    numbers: Plain, matrix: Number, offset: Number | None, rows: Number, count: Value
) -> tuple[Number, Value | None]:
    """The result, and for floats its size, as `emitter` means it."""
    b, shape = numbers.b, numbers.b.shape(rows[0])
    is_float, tail = types.is_float(numbers.dtype), tail_length(shape)
    start = _State(
        count,
        numbers.padded(matrix, b.shape(matrix[0])),
        numbers.padded(offset, shape) if offset else (),
        numbers.padded(rows, shape),
        (b.full(shape, 0, F64), b.apply("abs", rows[0])) if is_float else (),
        (b.constant(1, F64),) if is_float else (),
    )

    def goes_on(values: list[Value]) -> Value:
        state = start.like(values)
        is_long = b.apply("lt", tail, state.left)
        if not is_float or not offset:
            return is_long
        negligible = b.mul(powers.peak(b, state.offset[0]), 1 / powers.MAX_GROWTH)
        has_converged = b.apply("le", _distance(numbers, state, tail), negligible)
        return b.apply("and", is_long, b.apply("not", has_converged))

    squared = b.while_loop(start.flat(), goes_on, lambda x: _halve(numbers, start.like(x)).flat())
    state = start.like(squared)

    def finish(_: dims.Dim, values: list[Value]) -> list[Value]:
        rows, errors = tuple(values[: numbers.parts]), tuple(values[numbers.parts :])
        return _step(numbers, replace(state, rows=rows, errors=errors))

    steps = b.dim(b.apply("min", state.left, tail))
    values = b.for_loop(0, steps, 1, [*state.rows, *state.errors], finish)
    result = tuple(values[: numbers.parts])
    if not is_float:
        return result, None
    probe, last = values[numbers.parts :]
    growth = b.add(b.mul(powers.growth(b, count), 1 / tail), 1)
    size = b.mul(b.add(b.apply("abs", probe), last), b.mul(growth, state.loss[0]))
    if offset:
        stopped_early = b.apply("lt", tail, state.left)
        size = b.add(size, b.select(stopped_early, _distance(numbers, state, tail), 0))
    return result, b.mul(size, numbers.loss)


def _apply(numbers: Plain, x: Number, matrix: Number, offset: Number) -> Number:
    product = numbers.sum("tc.contract", [x, matrix], equation=_PRODUCT)
    return numbers.add(product, offset) if offset else product


def _step(numbers: Plain, state: _State) -> list[Value]:
    """The rows and their errors after one more application."""
    b = numbers.b
    rows = _apply(numbers, state.rows, state.matrix, state.offset)
    if not state.errors:
        return list(rows)
    x, matrix, *offset = (
        b.apply("abs", n[0]) for n in (state.rows, state.matrix, state.offset) if n
    )
    size = functools.reduce(b.add, offset, b.contract(x, matrix, _PRODUCT))
    wave = b.apply("sin", b.mul(b.cast(b.add(b.iota(b.shape(x)[1]), 1), F64), 2.4))
    noise = b.mul(size, b.add(wave, b.apply("copysign", 1, wave)))
    return [*rows, b.add(b.contract(state.errors[0], state.matrix[0], _PRODUCT), noise), size]


def _halve(numbers: Plain, state: _State) -> _State:
    b, matrix, offset = numbers.b, state.matrix, state.offset
    is_odd, unchanged = powers.is_odd(b, state.left), [*state.rows, *state.errors]
    values = tuple(b.if_else(is_odd, lambda: _step(numbers, state), lambda: unchanged))
    squared, loss = _apply(numbers, matrix, matrix, ()), state.loss
    if loss:
        before, after = powers.peak(b, matrix[0]), powers.peak(b, squared[0])
        loss = (b.apply("max", loss[0], b.div(b.mul(before, before), b.apply("max", after, 1))),)
    doubled = _apply(numbers, offset, matrix, offset) if offset else ()
    rows, errors = values[: numbers.parts], values[numbers.parts :]
    return _State(b.apply("shr", state.left, 1), squared, doubled, rows, errors, loss)


def _distance(numbers: Plain, state: _State, tail: int) -> Value:
    """How far the rows can still move after `tail` more applications, in units of one product's
    relative error. Infinite unless the matrix contracts by half."""
    b = numbers.b
    norm = b.reduce("max", b.reduce("add", b.apply("abs", state.matrix[0]), [0]), [0])
    reach = b.add(powers.peak(b, state.rows[0]), b.mul(powers.peak(b, state.offset[0]), 2))
    distance = b.mul(b.mul(b.apply("pow", norm, tail), reach), 2 / (numbers.unit * numbers.loss))
    return b.select(b.apply("le", norm, 0.5), distance, float("inf"))
