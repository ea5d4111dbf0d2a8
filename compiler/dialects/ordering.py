"""Binary search, the positions of true elements, and running totals that `tc.scan` lacks."""

from collections.abc import Callable

from tensorc.dialects import composites, dims, types
from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.dims import Dim
from tensorc.dialects.types import I64


def _bit_length(b: Builder, size: Dim) -> Dim:
    if isinstance(size, int):
        return size.bit_length()
    remains = b.apply("shr", b.from_dim(size), b.iota(types.MAX_ELEMENTS.bit_length()))
    return b.dim(b.reduce("add", b.cast(b.apply("lt", 0, remains), I64), [0]))


def bisect(b: Builder, rows: Value, values: Value, is_past: Callable[[Value], Value]) -> Value:
    """For each of `values`, how many elements of a row it lies past.

    `rows` is a vector, or has the shape of `values` but for the last axis. `is_past` is given one
    element for each value.
    """
    size, last = b.shape(rows)[-1], b.rank(rows) - 1
    low, high = b.full(b.shape(values), 0, I64), b.broadcast(b.from_dim(size), b.shape(values))
    if size == 0 or 0 in b.shape(values):
        return low

    def halve(_: Dim, carried: list[Value]) -> list[Value]:
        low, high = carried
        middle = b.apply("shr", b.add(low, high), 1)
        probe = composites.take_along(b, rows, middle, last) if last else b.gather(rows, [middle])
        rises = b.apply("and", is_past(probe), b.apply("lt", low, high))
        return [b.select(rises, b.add(middle, 1), low), b.select(rises, high, middle)]

    return b.for_loop(0, _bit_length(b, size), 1, [low, high], halve)[0]


def searchsorted(b: Builder, rows: Value, values: Value, right: bool = False) -> Value:
    """NumPy's, in which NaN is above every number."""

    def is_below(x: Value, y: Value) -> Value:
        only_y = b.apply("and", b.apply("eq", x, x), composites.is_nan(b, y))
        return b.apply("or", b.apply("lt", x, y), only_y)

    if right:
        return bisect(b, rows, values, lambda probe: b.apply("not", is_below(values, probe)))
    return bisect(b, rows, values, lambda probe: is_below(probe, values))


def true_positions(b: Builder, mask: Value, count: Dim) -> Value:
    """The flat positions of the first `count` true elements of a mask, or -1 past the last."""
    size = b.type(mask).size
    mask = b.reshape(mask, [size])
    ranks = b.sub(b.scan("add", b.cast(mask, I64), 0), 1)
    # The false elements, and any true ones past the count, land in a spare place at the end.
    places = b.select(mask, ranks, b.from_dim(count))
    return b.narrow(b.scatter(b.full([count + 1], -1, I64), b.iota(size), [places], 0), 0, 0, count)


def scan_by_doubling(
    b: Builder, x: Value, axis: int, combine: Callable[[Builder, Value, Value], Value]
) -> Value:
    """The running total by any associative `combine`, in one pass for each bit of the length."""
    size = b.shape(x)[axis]
    if 0 in b.shape(x):
        return x

    def double(trip: Dim, carried: list[Value]) -> list[Value]:
        (totals,), reach = carried, b.apply("shl", 1, b.from_dim(trip))
        earlier = b.gather(totals, [b.sub(b.iota(size), reach)], axis)
        has_earlier = b.apply("le", reach, composites.positions(b, x, axis))
        return [b.select(has_earlier, combine(b, earlier, totals), totals)]

    return b.for_loop(0, _bit_length(b, dims.maximum(size - 1, 0)), 1, [x], double)[0]
