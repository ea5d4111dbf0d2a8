"""Bags of embeddings, and distances between rows."""

import math
from collections.abc import Sequence

from tensorc.dialects import composites, ordering
from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.composites import flat
from tensorc.dialects.diagnostics import InvalidOp
from tensorc.dialects.dims import Dim
from tensorc.dialects.types import BOOL, I64
from tensorc.frontends.torch.calls import Call, converts
from tensorc.frontends.torch.ops_ordering import triangle_indices
from tensorc.frontends.torch.ops_reductions import vector_norm

_SUM, _MEAN, _MAX = range(3)


def _bag_numbers(b: Builder, offsets: Value, count: Dim) -> Value:
    """For each of `count` indices, the last offset that is not past it."""
    offsets = b.cast(offsets, I64)
    ends = b.pad(offsets, [0], [1], b.from_dim(count))
    is_rising = b.apply("le", offsets, b.narrow(ends, 0, 1, b.shape(offsets)[0]))
    starts_at_0 = b.apply("eq", b.narrow(ends, 0, 0, 1), 0)
    message = "offsets must rise from 0 to at most the {} indices"
    b.require(b.apply("and", is_rising, starts_at_0), message, count)
    return b.sub(ordering.searchsorted(b, offsets, b.iota(count), right=True), 1)


@converts("embedding_bag", "_embedding_bag", "_embedding_bag_forward_only")
def _embedding_bag(
    c: Call,
    weight: Value,
    indices: Value,
    offsets: Value,
    mode: int,
    per_sample_weights: Value | None,
    include_last_offset: bool,
    padding_idx: int | None = None,
) -> Sequence[Value | None]:
    b, indices = c.b, flat(c.b, indices)
    if any(user.args[1] != 0 and user.users for user in c.node.users):
        raise InvalidOp("embedding_bag's other results serve only gradients; use the first")
    (count,), (rows, width) = b.shape(indices), b.shape(weight)
    bags = b.shape(offsets)[0] - include_last_offset
    numbers = _bag_numbers(b, offsets, count)
    if include_last_offset:
        message = "the last offset must be the number of indices, {}"
        b.require(b.apply("lt", numbers, b.from_dim(bags)), message, count)
    # Padding goes to a spare bag at the end. To the private ops, a negative row means none.
    if padding_idx is not None and (padding_idx >= 0 or "._embedding" not in str(c.node.target)):
        is_padding = b.apply("eq", b.cast(indices, I64), b.from_dim(padding_idx % rows))
        numbers = b.select(is_padding, b.from_dim(bags), numbers)
    parts = c.widened(composites.take(b, weight, [indices], wrap=False))
    if per_sample_weights is not None:
        parts = b.mul(parts, b.reshape(c.widened(per_sample_weights), [count, 1]))
    start, combiner = (-math.inf, "max") if mode == _MAX else (0, "add")
    result = b.scatter(b.full([bags + 1, width], start, c.wide), parts, [numbers], 0, combiner)
    if mode != _SUM:
        sizes = b.scatter(b.full([bags + 1, 1], 0, I64), b.constant(1, I64), [numbers], 0, "add")
        result = b.div(result, b.cast(sizes, c.wide)) if mode == _MEAN else result
        result = b.select(b.apply("eq", sizes, 0), 0, result)
    return b.narrow(result, 0, 0, bags), None, None, None


@converts("embedding_renorm")
def _embedding_renorm(
    c: Call, x: Value, indices: Value, max_norm: float, norm_type: float
) -> Value:
    b, rows = c.b, c.b.shape(x)[0]
    indices = composites.checked_index(b, flat(b, indices), rows)
    is_used = b.scatter(b.full([rows, 1], False, BOOL), b.constant(True), [indices], 0)
    norms = vector_norm(c, x, norm_type, 1, keepdim=True)
    scaled = b.mul(c.widened(x), b.div(max_norm, b.add(norms, 1e-7)))
    return b.select(b.apply("and", is_used, b.apply("lt", max_norm, norms)), c.tensor(scaled), x)


@converts("dist")
def _dist(c: Call, x: Value, other: Value, p: float) -> Value:
    return vector_norm(c, c.b.sub(c.widened(x), c.widened(other)), p, None, keepdim=False)


@converts("_cdist_forward")
def _cdist(c: Call, x1: Value, x2: Value, p: float, compute_mode: int | None) -> Value:
    b, first, second = c.b, c.b.shape(x1), c.b.shape(x2)
    rows = b.reshape(c.widened(x1), (*first[:-1], 1, first[-1]))
    columns = b.reshape(c.widened(x2), (*second[:-2], 1, *second[-2:]))
    return vector_norm(c, b.sub(rows, columns), p, -1, keepdim=False)


@converts("_pdist_forward", "pdist")
def _pdist(c: Call, x: Value, p: float) -> Value:
    b, rows = c.b, c.b.shape(x)[0]
    pairs = triangle_indices(c, rows, rows, 1, c.result.shape[0], upper=True)
    if b.shape(pairs)[1] == 0:
        return b.full([0], 0, c.dtype)
    first, second = (b.gather(c.widened(x), [flat(b, b.narrow(pairs, 0, n, 1))]) for n in (0, 1))
    return vector_norm(c, b.sub(first, second), p, -1, keepdim=False)
