"""Sorts, order statistics, searches and counts."""

import math
from collections.abc import Sequence

from tensorc.dialects import composites, dims, ordering, selection, types
from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.composites import flat, with_an_axis
from tensorc.dialects.diagnostics import InvalidOp
from tensorc.dialects.dims import Dim
from tensorc.dialects.types import BOOL, I64
from tensorc.frontends.torch.calls import Call, Operand, converts


@converts("argsort")
def _argsort(c: Call, x: Value, dim: int, descending: bool, stable: bool = True) -> Value:
    return c.b.reshape(c.b.sort(with_an_axis(c.b, x), c.axis(x, dim), descending), c.b.shape(x))


def _with_values(c: Call, x: Value, dim: int, order: Value) -> tuple[Value, Value]:
    return composites.take_along(c.b, x, order, c.axis(x, dim)) if c.b.rank(x) else x, order


@converts("sort")
def _sort(c: Call, x: Value, dim: int, descending: bool, stable: bool = True) -> Sequence[Value]:
    return _with_values(c, x, dim, _argsort(c, x, dim, descending))


@converts("topk")
def _topk(c: Call, x: Value, k: Dim, dim: int, largest: bool, sorted: bool) -> Sequence[Value]:
    b, axis = c.b, c.axis(x, dim)
    if not b.rank(x):
        return _sort(c, x, dim, largest)
    size = b.shape(x)[axis]
    b.require_nonnegative(size - k, "topk cannot take {} elements of {}", k, size)
    return _with_values(c, x, dim, selection.top_positions(b, x, axis, k, largest))


def _order(c: Call, x: Value, dim: int) -> tuple[Value, int, Value]:
    """`x` with at least one axis, that of `dim`, and the order along it."""
    b, axis, x = c.b, c.axis(x, dim), with_an_axis(c.b, x)
    b.require_nonnegative(b.shape(x)[axis] - 1, "an empty axis has no element to choose")
    return x, axis, b.sort(x, axis)


def _chosen(c: Call, x: Value, axis: int, order: Value, rank: Value) -> list[Value]:
    """The elements that have `rank` in the order, and their positions."""
    b = c.b
    kept = [1 if n == axis else size for n, size in enumerate(b.shape(x))]
    positions = composites.take_along(b, order, b.broadcast(rank, kept), axis)
    values = composites.take_along(b, x, positions, axis)
    shape = kept if c.result.ndim == len(kept) else kept[:axis] + kept[axis + 1 :]
    return [b.reshape(values, shape), b.reshape(positions, shape)]


@converts("kthvalue")
def _kthvalue(c: Call, x: Value, k: Dim, dim: int, keepdim: bool) -> list[Value]:
    x, axis, order = _order(c, x, dim)
    size = c.b.shape(x)[axis]
    c.b.require_nonnegative(dims.minimum(k - 1, size - k), "no element {} among {}", k, size)
    return _chosen(c, x, axis, order, c.b.from_dim(k - 1))


def _median(name: str, skips_nan: bool) -> None:
    @converts(f"{name}.dim")
    def along(c: Call, x: Value, dim: int, keepdim: bool = False) -> list[Value]:
        b, (x, axis, order) = c.b, _order(c, x, dim)
        numbers = b.reduce("add", b.cast(b.apply("eq", x, x), I64), [axis], keepdims=True)
        rank = b.div(b.apply("max", b.sub(numbers, 1), 0), 2)
        if not skips_nan:
            rank = b.select(b.apply("lt", numbers, b.from_dim(b.shape(x)[axis])), numbers, rank)
        return _chosen(c, x, axis, order, rank)

    @converts(f"{name}.default")
    def whole(c: Call, x: Value) -> Value:
        b, x = c.b, flat(c.b, x)
        if types.is_float(c.dtype):
            # The median of nothing is NaN.
            x = b.pad(x, [0], [dims.maximum(1 - b.shape(x)[0], 0)], math.nan)
        return along(c, x, 0)[0]


_median("median", skips_nan=False)
_median("nanmedian", skips_nan=True)


@converts("mode")
def _mode(c: Call, x: Value, dim: int, keepdim: bool) -> list[Value]:
    """The least of the most frequent values, at its last position."""
    b, (x, axis, order) = c.b, _order(c, x, dim)
    values, ranks = composites.take_along(b, x, order, axis), composites.positions(b, x, axis)
    before = b.gather(values, [b.sub(b.iota(b.shape(x)[axis]), 1)], axis)
    starts = b.scan("max", b.select(b.apply("ne", values, before), ranks, 0), axis)
    longest = composites.arg_extreme(b, "max", b.sub(ranks, starts), axis)
    shape = b.shape(longest)
    return _chosen(c, x, axis, order, b.reshape(longest, (*shape[:axis], 1, *shape[axis:])))


@converts("searchsorted")
def _searchsorted(
    c: Call,
    sorted_sequence: Value,
    x: Operand,
    out_int32: bool,
    right: bool,
    side: str | None = None,
    sorter: Value | None = None,
) -> Value:
    b = c.b
    rows, values = c.promoted(sorted_sequence, x)
    if sorter is not None:
        sorter = composites.checked_index(b, sorter, b.shape(rows)[-1], wrap=False)
        rows = composites.take_along(b, rows, sorter, b.rank(rows) - 1)
    # Unlike NumPy, PyTorch goes past whatever it cannot compare.
    stops = "lt" if right or side == "right" else "le"
    return ordering.bisect(b, rows, values, lambda at: b.apply("not", b.apply(stops, values, at)))


@converts("bucketize")
def _bucketize(c: Call, x: Operand, boundaries: Value, out_int32: bool, right: bool) -> Value:
    return _searchsorted(c, boundaries, x, out_int32, right)


@converts("repeat_interleave.Tensor")
def _repeated_positions(c: Call, repeats: Value, output_size: Dim) -> Value:
    """`limits` has refused a call without `output_size`."""
    b, repeats = c.b, c.b.cast(repeats, I64)
    b.require(b.apply("le", 0, repeats), "repeats cannot be negative")
    total = b.dim(b.reduce("add", repeats, [0]))
    b.require_equal(total, output_size, "the repeats add up to {}, but output_size is {}")
    return ordering.searchsorted(b, b.scan("add", repeats, 0), b.iota(output_size), right=True)


def _coordinates(b: Builder, mask: Value, count: Dim, axis: int, fill: int = -1) -> Value:
    """Those of the first `count` true elements, with one coordinate after another along `axis`."""
    shape = b.shape(mask)
    positions = b.reshape(
        ordering.true_positions(b, mask, count), [count, 1] if axis else [1, count]
    )
    digits = [
        b.apply("rem", b.div(positions, b.from_dim(dims.product(shape[n + 1 :]))), b.from_dim(size))
        for n, size in enumerate(shape)
    ]
    return b.select(b.apply("lt", positions, 0), fill, b.concat(digits, axis))


@converts("nonzero_static")
def _nonzero_static(c: Call, x: Value, size: Dim, fill_value: int) -> Value:
    if not c.b.rank(x):
        return c.b.full([size, 0], 0, I64)
    return _coordinates(c.b, c.tensor(x, BOOL), size, 1, fill_value)


def triangle_indices(c: Call, row: Dim, col: Dim, offset: int, count: object, upper: bool) -> Value:
    b, known = c.b, c.symbols.dim(count)
    if known is None:
        raise InvalidOp("the indices of a triangle need static sizes; use a mask from torch.triu")
    gaps = b.sub(b.iota(col), b.reshape(b.iota(row), [row, 1]))
    mask = b.apply("le", offset, gaps) if upper else b.apply("le", gaps, offset)
    return _coordinates(b, mask, known, 0)


@converts("tril_indices")
def _tril_indices(c: Call, row: Dim, col: Dim, offset: int) -> Value:
    return triangle_indices(c, row, col, offset, c.result.shape[1], upper=False)


@converts("triu_indices")
def _triu_indices(c: Call, row: Dim, col: Dim, offset: int) -> Value:
    return triangle_indices(c, row, col, offset, c.result.shape[1], upper=True)


def _histogram_range(c: Call, x: Value, low: Operand, high: Operand) -> Sequence[Value]:
    """An empty range stands for that of the data, and is widened if that is empty too."""
    b, ends = c.b, [c.tensor(low), c.tensor(high)]
    has_data = b.apply("lt", 0, b.from_dim(b.shape(x)[0]))
    is_open = b.apply("and", b.apply("eq", *ends), has_data)
    found = [b.reduce(extreme, x, [0]) for extreme in ("min", "max")]
    first, last = (b.select(is_open, *pair) for pair in zip(found, ends, strict=True))
    margin = b.cast(b.apply("eq", first, last), c.dtype)
    first, last = b.sub(first, margin), b.add(last, margin)
    is_finite = b.apply("and", b.apply("lt", -math.inf, first), b.apply("lt", last, math.inf))
    is_sound = b.apply("and", is_finite, b.apply("lt", first, last))
    b.require(is_sound, "a histogram needs a finite range, with its minimum below its maximum")
    return first, last


@converts("histc")
def _histc(c: Call, x: Value, bins: int, min: Operand, max: Operand) -> Value:
    b, x = c.b, flat(c.b, x)
    if not types.is_float(c.dtype):
        raise InvalidOp("histc needs floats, as in PyTorch on a CPU; cast its input")
    first, last = _histogram_range(c, x, min, max)
    places = b.cast(b.div(b.mul(b.sub(x, first), bins), b.sub(last, first)), I64)
    is_inside = b.apply("and", b.apply("le", first, x), b.apply("le", x, last))
    return b.scatter(b.full([bins], 0, I64), b.cast(is_inside, I64), [places], 0, "add")
