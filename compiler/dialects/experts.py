"""The product at the heart of a mixture of experts, where each row has a matrix of its own."""

from tensorc.dialects import composites
from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.dims import Dim


def products_by_run(
    b: Builder, x: Value, weights: Value, counts: Value, is_transposed: bool = False
) -> Value:
    """The first `counts[0]` rows of `x` times `weights[0]`, the next times `weights[1]`, ..."""
    ends = b.scan("add", counts, 0)

    def item(stack: Value, position: Dim) -> Value:
        return b.reshape(b.narrow(stack, 0, position, 1), b.shape(stack)[1:])

    def multiply_run(group: Dim, carried: list[Value]) -> list[Value]:
        count = b.dim(item(counts, group))
        start = b.dim(item(ends, group)) - count
        matrix = composites.widen(b, item(weights, group))
        equation = "mk,nk->mn" if is_transposed else "mk,kn->mn"
        product = b.contract(b.narrow(x, 0, start, count), matrix, equation)
        return [b.update(carried[0], product, [start, 0])]

    result = b.empty((b.shape(x)[0], b.shape(weights)[1 if is_transposed else 2]), b.dtype(x))
    return b.for_loop(0, b.shape(weights)[0], 1, [result], multiply_run)[0]
