"""IR for `rows = rows @ matrix + offset`, many times over, by squaring the matrix.

The last squarings would cost more than applying the matrix a few times, so they are left out. A map
that contracts stops sooner still: it reaches its fixed point, and forgets earlier rounding errors,
so only its last applications are wide. A Markov chain stops when its distribution has settled.

For floats, a probe estimates the error: each step's rounding errors, given arbitrary signs, go
through the steps after it. Taking magnitudes at every step would overstate them exponentially.
"""

import functools
from dataclasses import dataclass, replace

from tensorc.dialects import dims, types
from tensorc.dialects.builder import Value
from tensorc.dialects.types import F64, I64
from tensorc.passes.evolution import powers, settling
from tensorc.passes.evolution.wide import Number, Plain

_PRODUCT = "ik,kj->ij"
_CONVERGED = 2.0**-68
"""A distance from the fixed point, relative to its size, that does not show even in the smaller
of two coupled tensors."""
_MAX_NORM = 0.75
_FORGOTTEN = 2.0**-24
"""How much the wide applications shrink the rounding errors of the rough ones."""
_WORTH_A_STEP = 0.2
"""While a step shrinks the spread of the ratios this much, steps settle sooner than squarings."""


def tail_length(shape: dims.Shape) -> int:
    """Up to how many applications to rows of `shape` are left as they are, not halved again."""
    rows, width = shape
    ratio = width // (3 * rows) if rows else 0
    return min(max(ratio, 2), 48) if isinstance(ratio, int) else 2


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
        shortcut = _shortcut(numbers, state)
        return b.apply("lt", tail, shortcut.steps if shortcut else state.left)

    def advance(values: list[Value]) -> list[Value]:
        state = _halve(numbers, start.like(values))
        return (_settle(numbers, state) if is_float and not offset else state).flat()

    state = start.like(b.while_loop(start.flat(), goes_on, advance))
    if shortcut := _shortcut(numbers, state):
        state = _take(numbers, state, shortcut)

    def finish(_: dims.Dim, values: list[Value]) -> list[Value]:
        rows, errors = tuple(values[: numbers.parts]), tuple(values[numbers.parts :])
        return _step(numbers, replace(state, rows=rows, errors=errors))

    values = b.for_loop(0, b.dim(state.left), 1, [*state.rows, *state.errors], finish)
    result = tuple(values[: numbers.parts])
    if not is_float:
        return result, None
    probe, last = values[numbers.parts :]
    growth = b.add(b.mul(powers.growth(b, count), 1 / tail), 1)
    size = b.mul(b.add(b.apply("abs", probe), last), b.mul(growth, state.loss[0]))
    size = b.mul(size, numbers.loss)
    return result, (b.add(size, b.div(shortcut.error, numbers.unit)) if shortcut else size)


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


def _settle(numbers: Plain, state: _State) -> _State:
    """`state` after steps that bring its rows nearer to settling, and with none left if they do."""
    b, parts, tolerance = numbers.b, numbers.parts, settling.tolerance(numbers)

    def step(values: list[Value]) -> list[Value]:
        _, left, spread, *rest = values
        rows, errors = tuple(rest[parts : 2 * parts]), tuple(rest[2 * parts :])
        stepped = _step(numbers, replace(state, rows=rows, errors=errors))
        ratio, narrower = settling.growth_of_rows(numbers, rows, tuple(stepped[:parts]))
        left = b.sub(left, 1)
        is_open = b.apply("lt", tolerance, settling.drift(numbers, narrower, left))
        is_quick = b.apply("lt", narrower, b.mul(spread, _WORTH_A_STEP))
        return [b.apply("and", is_open, is_quick), left, narrower, *ratio, *stepped]

    is_nonnegative = b.apply("le", 0, b.reduce("min", state.matrix[0], [0, 1]))
    begins = b.apply("and", is_nonnegative, b.apply("lt", 0, state.left))
    ones = numbers.padded(numbers.constant(1), (b.shape(state.rows[0])[0], 1))
    initial = [begins, state.left, b.constant(float("inf"), F64), *ones, *state.rows, *state.errors]
    _, left, spread, *rest = b.while_loop(initial, lambda values: values[0], step)
    ratio, rows, errors = tuple(rest[:parts]), tuple(rest[parts : 2 * parts]), rest[2 * parts :]
    drift = settling.drift(numbers, spread, left)

    def jump() -> list[Value]:
        factor = powers.sparse_power(numbers, {(0, 0): ratio}, [], left)[0, 0]
        result = numbers.mul(rows, factor)
        # The error of a power that underflows is not relative to it.
        scale = b.add(factor[0], 2.0**-1074 / numbers.unit)
        return [b.constant(0, I64), *result, *(b.mul(error, scale) for error in errors)]

    left, *rest = b.if_else(b.apply("le", drift, tolerance), jump, lambda: [left, *rows, *errors])
    return replace(state, left=left, rows=tuple(rest[:parts]), errors=tuple(rest[parts:]))


@dataclass(frozen=True)
class _Shortcut:
    """`rough` applications in plain float64 and then `steps` wide ones end within `error` of the
    result. Unless the map contracts, these are none, all that are left, and zero."""

    rough: Value
    steps: Value
    error: Value
    norm: Value


def _shortcut(numbers: Plain, state: _State) -> _Shortcut | None:
    if not state.errors or not state.offset:
        return None
    b = numbers.b
    norm = b.reduce("max", b.reduce("add", b.apply("abs", state.matrix[0]), [0]), [0])
    # The fixed point is no larger than `limit`, and the rows no further from it than `distance`.
    limit = b.div(powers.peak(b, state.offset[0]), 1 - _MAX_NORM)
    distance = b.add(powers.peak(b, state.rows[0]), limit)

    def steps_to_shrink(factor: Value) -> Value:
        count = b.div(b.apply("log", factor), b.apply("log", norm))
        return b.apply("max", b.apply("ceil", count), 1)

    total = steps_to_shrink(b.mul(b.div(limit, distance), _CONVERGED))
    steps = steps_to_shrink(b.constant(_FORGOTTEN, F64))
    is_shorter = b.apply("lt", total, b.cast(b.apply("min", state.left, 2**20), F64))
    applies = b.apply("and", b.apply("le", norm, _MAX_NORM), is_shorter)
    terms_in_a_sum = b.cast(b.from_dim(b.shape(state.rows[0])[1] + 2), F64)
    rounding = b.mul(terms_in_a_sum, 2.0**-53 * _FORGOTTEN / (1 - _MAX_NORM))
    return _Shortcut(
        b.select(applies, b.cast(b.sub(total, steps), I64), 0),
        b.select(applies, b.cast(steps, I64), state.left),
        b.select(applies, b.mul(limit, b.add(rounding, 4 * _CONVERGED)), 0),
        norm,
    )


def _take(numbers: Plain, state: _State, shortcut: _Shortcut) -> _State:
    """The state after the rough applications."""
    b, parts = numbers.b, numbers.parts

    def rough(_: dims.Dim, values: list[Value]) -> list[Value]:
        rows = b.add(b.contract(values[0], state.matrix[0], _PRODUCT), state.offset[0])
        probe = b.mul(values[parts], shortcut.norm)
        return [*numbers.padded((rows,), b.shape(rows)), probe]

    values = b.for_loop(0, b.dim(shortcut.rough), 1, [*state.rows, state.errors[0]], rough)
    errors = (values[parts], state.errors[1])
    return replace(state, left=shortcut.steps, rows=tuple(values[:parts]), errors=errors)
