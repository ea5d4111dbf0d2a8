"""Matrix products."""

from tensorc.dialects import composites, experts
from tensorc.dialects.builder import Value
from tensorc.dialects.diagnostics import InvalidOp
from tensorc.dialects.ops.contractions import LABELS
from tensorc.dialects.types import I64
from tensorc.frontends.torch.calls import Call, Operand, converts

converts("matmul", "linalg_matmul")(lambda c, x, other: composites.matmul(c.b, x, other))
converts("mm", "bmm")(lambda c, x, mat2: composites.matmul(c.b, x, mat2))
converts("mv")(lambda c, x, vec: composites.matmul(c.b, x, vec))
converts("dot")(lambda c, x, tensor: composites.matmul(c.b, x, tensor))


@converts("linear")
def _linear(c: Call, x: Value, weight: Value, bias: Value | None) -> Value:
    return composites.linear(c.b, x, weight, None if bias is None else c.tensor(bias))


@converts("addmm")
def _addmm(c: Call, x: Value, mat1: Value, mat2: Value, beta: Operand, alpha: Operand) -> Value:
    b = c.b
    product = composites.matmul(b, c.widened(mat1), c.widened(mat2))
    product = product if alpha == 1 else b.mul(product, c.widened(alpha))
    if beta == 0:
        # PyTorch then does not read `x`, so its NaNs do not spread.
        return product
    return b.add(product, c.widened(x) if beta == 1 else b.mul(c.widened(x), c.widened(beta)))


@converts("baddbmm")
def _baddbmm(c: Call, x: Value, batch1: Value, batch2: Value, beta: float, alpha: float) -> Value:
    return _addmm(c, x, batch1, batch2, beta, alpha)


@converts("addmv")
def _addmv(c: Call, x: Value, mat: Value, vec: Value, beta: Operand, alpha: Operand) -> Value:
    return _addmm(c, x, mat, vec, beta, alpha)


@converts("_grouped_mm")
def _grouped_mm(
    c: Call, x: Value, mat2: Value, offs: Value | None, bias: Value | None, out_dtype: object
) -> Value:
    """Each run of rows times its own matrix, as in a mixture of experts. Later rows are zero."""
    b = c.b
    if bias is not None or b.rank(mat2) != 3 or b.rank(x) != (3 if offs is None else 2):
        raise InvalidOp("grouped_mm takes groups of rows, a stack of matrices and no bias")
    if offs is None:
        return composites.matmul(b, c.tensor(x), c.tensor(mat2))
    ends, rows, groups = b.cast(offs, I64), b.shape(x)[0], b.shape(mat2)[0]
    b.require_equal(b.shape(ends)[0], groups, "there are {} offsets for {} groups")
    bounds = b.pad(ends, [1], [0])
    counts = b.sub(ends, b.narrow(bounds, 0, 0, groups))
    used = b.reshape(b.narrow(bounds, 0, groups, 1), ())
    b.require(b.apply("le", 0, counts), "the offsets of groups cannot fall")
    b.require(b.apply("le", used, b.from_dim(rows)), "the groups need more than {} rows", rows)
    products = experts.products_by_run(b, c.widened(x), mat2, counts)
    return b.select(b.apply("lt", composites.positions(b, x, 0), used), products, 0)


@converts("bilinear")
def _bilinear(c: Call, input1: Value, input2: Value, weight: Value, bias: Value | None) -> Value:
    b, rows = c.b, LABELS[26 : 25 + c.b.rank(input1)]
    half = b.contract(c.widened(input1), c.widened(weight), f"{rows}i,nij->{rows}nj")
    result = b.contract(half, c.widened(input2), f"{rows}nj,{rows}j->{rows}n")
    return result if bias is None else b.add(result, c.widened(bias))
