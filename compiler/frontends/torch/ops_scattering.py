"""Writes through integer tensors and masks."""

from collections.abc import Sequence

from tensorc.dialects import composites, dims, scattering
from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.composites import flat, with_an_axis
from tensorc.dialects.diagnostics import InvalidOp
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


@converts("index_reduce")
def _index_reduce(
    c: Call, x: Value, dim: int, index: Value, source: Value, reduce: str, include_self: bool = True
) -> Value:
    b, axis = c.b, c.axis(x, dim)
    target, source, index = (with_an_axis(b, value) for value in (x, c.tensor(source), index))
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
    b, axis, target = c.b, c.axis(x, dim), with_an_axis(c.b, x)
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
    target, index = with_an_axis(b, x), with_an_axis(b, index)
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
    """A write through one mask. `limits` has refused a mask beside other indices."""
    b, shape, end = c.b, c.b.shape(x), axis + c.b.rank(mask)
    mask, after = c.tensor(mask, BOOL), shape[end:]
    for given, size in zip(b.shape(mask), shape[axis:end], strict=True):
        b.require_equal(given, size, "a mask of size {} cannot index an axis of size {}")
    rank = axis + 1 + len(after)
    values = b.reshape(values, ((1,) * rank + b.shape(values))[-rank:])
    sizes = b.shape(values)
    # Without any value, there must still be one to read where the mask is false.
    spare = [dims.maximum(1 - size, 0) if n == axis else 0 for n, size in enumerate(sizes)]
    values = b.pad(values, [0] * rank, spare)
    if sizes[axis] in (0, 1):
        values = b.reshape(values, (*sizes[:axis], *[1] * b.rank(mask), *sizes[axis + 1 :]))
    else:
        # Where the mask is false, or there turns out to be one value, the gather clamps.
        ranks = b.sub(b.scan("add", b.cast(flat(b, mask), I64), 0), 1)
        values = b.gather(values, [b.reshape(ranks, b.shape(mask))], axis)
    if sizes[axis] != 1:
        count, given = b.reduce("add", b.cast(flat(b, mask), I64), [0]), b.from_dim(sizes[axis])
        fits = b.apply("or", b.apply("eq", given, count), b.apply("eq", given, 1))
        b.require(fits, "a mask selects {} places for {} values", b.dim(count), sizes[axis])
    mask, values = b.reshape(mask, (*b.shape(mask), *[1] * len(after))), b.broadcast(values, shape)
    return b.select(mask, b.add(x, values) if accumulate else values, x)


@converts("put")
def _put(c: Call, x: Value, index: Value, source: Value, accumulate: bool) -> Value:
    b = c.b
    b.require_equal(b.type(index).size, b.type(source).size, "{} indices cannot place {} elements")
    result = _index_put(c, flat(b, x), [flat(b, index)], flat(b, source), accumulate)
    return b.reshape(result, b.shape(x))


@converts("masked_scatter")
def _masked_scatter(c: Call, x: Value, mask: Value, source: Value) -> Value:
    b, size = c.b, c.b.type(source).size
    x, mask = b.broadcast_together([x, mask])
    ones = b.cast(flat(b, mask), I64)
    count = b.dim(b.reduce("add", ones, [0]))
    b.require_nonnegative(size - count, "a mask takes {} elements from a source of {}", count, size)
    # With one in front, an empty source too has an element to read where the mask is false.
    taken = b.gather(b.pad(flat(b, source), [1], [0]), [b.scan("add", ones, 0)])
    return b.select(mask, b.reshape(taken, b.shape(x)), x)
