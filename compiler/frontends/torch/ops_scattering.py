"""Writes through integer tensors, and sorts."""

from collections.abc import Sequence

from tensorc.dialects import composites, scattering
from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.diagnostics import InvalidOp
from tensorc.dialects.dims import Dim
from tensorc.dialects.types import BOOL, I64
from tensorc.frontends.torch.calls import Call, Operand, converts

_COMBINERS = {
    **dict.fromkeys(["add", "sum"], "add"),
    **dict.fromkeys(["multiply", "prod"], "mul"),
    "amax": "max",
    "amin": "min",
    "mean": "mean",
    "assign": "assign",
}


def _reduce_into(
    b: Builder,
    x: Value,
    parts: Value,
    indices: Sequence[Value],
    axis: int,
    reduce: str,
    include_self: bool = True,
) -> Value:
    if reduce not in _COMBINERS:
        raise InvalidOp(f"reduce is sum, prod, mean, amax or amin, got {reduce!r}")
    return scattering.reduce_at(b, x, parts, indices, axis, _COMBINERS[reduce], include_self)


def _with_an_axis(b: Builder, x: Value) -> Value:
    return b.reshape(x, b.shape(x) or [1])


@converts("index_reduce")
def _index_reduce(
    c: Call, x: Value, dim: int, index: Value, source: Value, reduce: str, include_self: bool = True
) -> Value:
    b, axis = c.b, c.axis(x, dim)
    target, source, index = (_with_an_axis(b, value) for value in (x, c.tensor(source), index))
    b.require_equal(b.shape(index)[0], b.shape(source)[axis], "{} indices cannot place {} slices")
    index = composites.checked_index(b, index, b.shape(target)[axis], wrap=False)
    return b.reshape(
        _reduce_into(b, target, source, [index], axis, reduce, include_self), b.shape(x)
    )


@converts("index_add")
def _index_add(c: Call, x: Value, dim: int, index: Value, source: Value, alpha: Operand) -> Value:
    return _index_reduce(c, x, dim, index, c.b.mul(c.widened(source), c.widened(alpha)), "sum")


@converts("index_copy")
def _index_copy(c: Call, x: Value, dim: int, index: Value, source: Value) -> Value:
    return _index_reduce(c, x, dim, index, source, "assign")


@converts("index_fill")
def _index_fill(c: Call, x: Value, dim: int, index: Value, value: Operand) -> Value:
    b, axis, target = c.b, c.axis(x, dim), _with_an_axis(c.b, x)
    index = composites.checked_index(b, index, b.shape(target)[axis])
    return b.reshape(b.scatter(target, c.tensor(value), [index], axis), b.shape(x))


@converts("scatter", "scatter_reduce")
def _scatter(
    c: Call,
    x: Value,
    dim: int,
    index: Value,
    src: Value | None = None,
    value: Operand = 0,
    reduce: str = "assign",
    include_self: bool = True,
) -> Value:
    b, axis = c.b, c.axis(x, dim)
    if 0 in b.shape(index):
        return x
    target, index = _with_an_axis(b, x), _with_an_axis(b, index)
    shape, parts = b.shape(index), c.tensor(value if src is None else src)
    limits = [(n, size) for n, size in enumerate(b.shape(target)) if n != axis]
    for n, size in limits + ([] if src is None else list(enumerate(b.shape(parts) or [1]))):
        message = "scatter's index has size {} where the tensor has {}"
        b.require_nonnegative(size - shape[n], message, shape[n], size)
    if b.rank(parts):
        parts = b.slice(parts, [0] * len(shape), shape)
    is_whole = all(shape[n] == size for n, size in limits)
    line = scattering.line_behind(b, index, axis) if is_whole else None
    size = b.shape(target)[axis]
    index = composites.checked_index(b, index if line is None else line, size, wrap=False)
    indices, first = (composites.along_axis(b, index, axis), 0) if line is None else ([index], axis)
    return b.reshape(
        _reduce_into(b, target, parts, indices, first, reduce, include_self), b.shape(x)
    )


@converts("scatter_add")
def _scatter_add(c: Call, x: Value, dim: int, index: Value, src: Value) -> Value:
    return _scatter(c, x, dim, index, src, reduce="sum")


@converts("index_put", "_unsafe_index_put")
def _index_put(
    c: Call, x: Value, indices: Sequence[Value | None], values: Value, accumulate: bool
) -> Value:
    b, values = c.b, c.tensor(values)
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    first, order = min(given), list(range(b.rank(x)))
    if b.dtype(given[first]).kind in "bu":
        return _put_through_mask(c, x, given[first], first, values, accumulate)
    picks = [composites.checked_index(b, index, b.shape(x)[n]) for n, index in given.items()]
    if max(given) - first >= len(given):
        # As in NumPy, indexed axes that are not neighbours move to the front.
        first, order = 0, sorted(order, key=lambda axis: axis not in given)
    rank = b.rank(x) - len(picks) + max(map(b.rank, picks))
    values = b.reshape(values, b.shape(values)[max(b.rank(values) - rank, 0) :])
    reduce = "sum" if accumulate else "assign"
    result = _reduce_into(b, b.transpose(x, order), values, picks, first, reduce)
    return b.transpose(result, map(order.index, range(len(order))))


def _put_through_mask(
    c: Call, x: Value, mask: Value, axis: int, values: Value, accumulate: bool
) -> Value:
    """One value through one mask. `limits` has refused the other forms."""
    b, shape = c.b, c.b.shape(values)
    untouched = b.rank(x) - axis - b.rank(mask)
    mask = b.reshape(c.tensor(mask, BOOL), (*b.shape(mask), *[1] * untouched))
    values = b.reshape(values, shape[max(len(shape) - untouched, 0) :])
    return b.select(mask, b.add(x, values) if accumulate else values, x)


def _flat(b: Builder, x: Value) -> Value:
    return b.reshape(x, [b.type(x).size])


@converts("put")
def _put(c: Call, x: Value, index: Value, source: Value, accumulate: bool) -> Value:
    b = c.b
    b.require_equal(b.type(index).size, b.type(source).size, "{} indices cannot place {} elements")
    result = _index_put(c, _flat(b, x), [_flat(b, index)], _flat(b, source), accumulate)
    return b.reshape(result, b.shape(x))


@converts("masked_scatter")
def _masked_scatter(c: Call, x: Value, mask: Value, source: Value) -> Value:
    b, size = c.b, c.b.type(source).size
    x, mask = b.broadcast_together([x, mask])
    ones = b.cast(_flat(b, mask), I64)
    count = b.dim(b.reduce("add", ones, [0]))
    b.require_nonnegative(size - count, "a mask takes {} elements from a source of {}", count, size)
    # With one in front, an empty source too has an element to read where the mask is false.
    taken = b.gather(b.pad(_flat(b, source), [1], [0]), [b.scan("add", ones, 0)])
    return b.select(mask, b.reshape(taken, b.shape(x)), x)


@converts("argsort")
def _argsort(c: Call, x: Value, dim: int, descending: bool, stable: bool = True) -> Value:
    return c.b.reshape(c.b.sort(_with_an_axis(c.b, x), c.axis(x, dim), descending), c.b.shape(x))


def _with_values(c: Call, x: Value, dim: int, order: Value) -> tuple[Value, Value]:
    return composites.take_along(c.b, x, order, c.axis(x, dim)) if c.b.rank(x) else x, order


@converts("sort")
def _sort(c: Call, x: Value, dim: int, descending: bool, stable: bool = True) -> Sequence[Value]:
    return _with_values(c, x, dim, _argsort(c, x, dim, descending))


@converts("topk")
def _topk(c: Call, x: Value, k: Dim, dim: int, largest: bool, sorted: bool) -> Sequence[Value]:
    b, axis, order = c.b, c.axis(x, dim), _argsort(c, x, dim, largest)
    if b.rank(x):
        size = b.shape(x)[axis]
        b.require_nonnegative(size - k, "topk cannot take {} elements of {}", k, size)
        order = b.narrow(order, axis, 0, k)
    return _with_values(c, x, dim, order)
