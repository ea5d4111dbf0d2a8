"""Scatters that reduce, shared by the frontends. Indices are already checked."""

from collections.abc import Sequence

from tensorc.dialects import composites, types
from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.ops.reductions import identity
from tensorc.dialects.types import I64


def reduce_at(
    b: Builder,
    x: Value,
    parts: Value,
    indices: Sequence[Value],
    axis: int,
    reduction: str,
    include_self: bool = True,
) -> Value:
    """`composites.accumulate_at`, or with "mean" the average, which for integers is floored."""
    combiner, dtype = "add" if reduction == "mean" else reduction, b.dtype(x)
    if not include_self:
        x = b.scatter(x, b.constant(identity(combiner, dtype), dtype), indices, axis)
    result = composites.accumulate_at(b, x, parts, indices, axis, combiner)
    if reduction != "mean":
        return result
    # One count serves all the elements of a place.
    places = b.shape(x)[axis : axis + len(indices)]
    counts = b.scatter(b.full(places, include_self, I64), b.constant(1, I64), indices, 0, "add")
    counts = b.reshape(counts, (*places, *[1] * (b.rank(x) - axis - len(places))))
    counts = b.cast(b.apply("max", counts, 1), b.dtype(result))
    if types.is_float(dtype):
        return b.div(result, counts)
    return composites.floor_divide(b, result, counts)


def line_behind(b: Builder, index: Value, axis: int) -> Value | None:
    """The vector that `index` is expanded from, if it is. Whole slices can then move at once."""
    expansion, shape = b.producer(index, "tc.broadcast"), b.shape(index)
    if expansion is None:
        return None
    source = b.shape(expansion.inputs[0])
    line = tuple(size if n == axis else 1 for n, size in enumerate(shape))
    is_line = (1,) * (len(shape) - len(source)) + source == line
    return b.reshape(expansion.inputs[0], [shape[axis]]) if is_line else None
