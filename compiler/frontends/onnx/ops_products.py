"""Matrix products, Einstein sums and determinants."""

from tensorc.dialects import composites, einsum, experts, matrices, types
from tensorc.dialects.builder import Value
from tensorc.dialects.diagnostics import InvalidOp
from tensorc.dialects.ops.contractions import LABELS
from tensorc.dialects.types import F64, I64
from tensorc.frontends.onnx import arguments
from tensorc.frontends.onnx.calls import Call, converts

converts("MatMul")(lambda c: composites.matmul(c.b, *c.tensors()))


@converts("Gemm")
def _gemm(c: Call) -> Value:
    b, x, y = c.b, c.tensor(0), arguments.ranked(c, 1, "B", 2)
    if not b.rank(x):
        raise InvalidOp(f"A needs rank 1 or more, got {b.type(x)}")
    dtype, rows = b.dtype(x), LABELS[26 : 25 + b.rank(x)]
    left = f"{rows[:-1]}k{rows[-1:]}" if c["transA"] else f"{rows}k"
    equation = f"{left},{'nk' if c['transB'] else 'kn'}->{rows}n"
    alpha, beta = c["alpha"], c["beta"] if c.has(2) else 0
    if alpha == 1 and beta == 0:
        return b.contract(x, y, equation)
    product = b.contract(composites.widen(b, x), composites.widen(b, y), equation)
    is_exact = types.is_float(dtype) or (alpha == 1 and beta == 1)
    wide = b.dtype(product) if is_exact else F64

    def scaled(term: Value, factor: float) -> Value:
        return b.cast(term, wide) if factor == 1 else b.mul(b.cast(term, wide), factor)

    result = scaled(product, alpha)
    if beta != 0:
        result = b.add(result, b.broadcast(scaled(c.tensor(2), beta), b.shape(result)))
    return b.cast(result, dtype)


@converts("Einsum")
def _einsum(c: Call) -> Value:
    b, operands = c.b, c.tensors()
    if len(operands) > 2:
        operands = [composites.widen(b, x) for x in operands]
    try:
        labels, result = einsum.parse(c["equation"], list(map(b.rank, operands)))
        return b.cast(einsum.einsum(b, operands, labels, result), c.input_dtype(0))
    except ValueError as problem:
        raise InvalidOp(str(problem)) from None


@converts("Det")
def _det(c: Call) -> Value:
    b, x = c.b, c.tensor(0)
    if b.rank(x) < 2:
        raise InvalidOp(f"a determinant needs matrices, got {b.type(x)}")
    return b.cast(matrices.determinant(b, composites.widen(b, x)), b.dtype(x))


@converts("GroupedMatMul")
def _grouped_matmul(c: Call) -> Value:
    """Rows are sorted by their group, so that each matrix is read once, in one product."""
    b = c.b
    x, weights = arguments.ranked(c, 0, "input", 2), arguments.ranked(c, 1, "weights", 3)
    choices = arguments.ranked(c, 2, "group_indices", 2)
    (rows, picks), group_count = b.shape(choices), b.shape(weights)[0]
    c.require_equal(b.shape(x)[0], rows, "{} rows cannot take the group indices of {}")
    groups = composites.checked_index(b, b.reshape(choices, [rows * picks]), group_count, False)
    order = b.sort(groups, 0)
    repeated = b.gather(x, [b.div(order, b.from_dim(picks))])
    counts = b.scatter(b.full([group_count], 0, I64), b.constant(1, I64), [groups], 0, "add")
    products = experts.products_by_run(
        b, composites.widen(b, repeated), weights, counts, c["transB"]
    )
    places = b.scatter(b.full([rows * picks], 0, I64), b.iota(rows * picks), [order], 0)
    result = b.gather(products, [places])
    if c.has(3):
        bias = composites.widen(b, arguments.ranked(c, 3, "bias", 2))
        c.require_equal(b.shape(bias)[0], group_count, "there are {} biases for {} groups")
        result = b.create("tc.add", [result, b.gather(bias, [groups])])
    return b.cast(b.reshape(result, (rows, picks, b.shape(result)[1])), b.dtype(x))
