"""Matrix products, normalisation, attention and dropout."""

from collections.abc import Sequence

import numpy as np

from tensorc.dialects import composites, dims, experts
from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.diagnostics import InvalidOp
from tensorc.dialects.dims import Dim
from tensorc.dialects.ops.contractions import LABELS
from tensorc.dialects.types import BOOL, F32, I64
from tensorc.frontends.torch.calls import Call, Operand, converts

DROPOUTS = ("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")

converts("matmul", "linalg_matmul")(lambda c, x, other: composites.matmul(c.b, x, other))
converts("mm", "bmm")(lambda c, x, mat2: composites.matmul(c.b, x, mat2))
converts("mv")(lambda c, x, vec: composites.matmul(c.b, x, vec))
converts("dot")(lambda c, x, tensor: composites.matmul(c.b, x, tensor))


@converts("linear")
def _linear(c: Call, x: Value, weight: Value, bias: Value | None) -> Value:
    b = c.b
    rows, columns = LABELS[26 : 25 + b.rank(x)], "n" * (b.rank(weight) - 1)
    equation = f"{rows}k,{columns}k->{rows}{columns}"
    if bias is None:
        return b.contract(x, weight, equation)
    return b.add(b.contract(c.widened(x), c.widened(weight), equation), c.widened(bias))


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


def _last_axes(b: Builder, x: Value, count: int) -> range:
    return range(b.rank(x) - count, b.rank(x))


@converts("layer_norm")
def _layer_norm(
    c: Call,
    x: Value,
    normalized_shape: Sequence[Dim],
    weight: Value | None,
    bias: Value | None,
    eps: float,
) -> Value:
    axes = _last_axes(c.b, x, len(normalized_shape))
    return composites.normalize(c.b, x, axes, eps, weight, bias)


def _statistics(b: Builder, x: Value, axes: Sequence[int], eps: float) -> list[Value]:
    """The mean and the reciprocal deviation, which the native_ forms also return."""
    x = composites.widen(b, x)
    variance = composites.variance(b, x, axes, keepdims=True)
    return [composites.mean(b, x, axes, True), b.div(1, b.apply("sqrt", b.add(variance, eps)))]


@converts("native_layer_norm")
def _native_layer_norm(
    c: Call,
    x: Value,
    normalized_shape: Sequence[Dim],
    weight: Value | None,
    bias: Value | None,
    eps: float,
) -> list[Value]:
    statistics = _statistics(c.b, x, _last_axes(c.b, x, len(normalized_shape)), eps)
    return [_layer_norm(c, x, normalized_shape, weight, bias, eps), *statistics]


@converts("rms_norm")
def _rms_norm(
    c: Call, x: Value, normalized_shape: Sequence[Dim], weight: Value | None, eps: float | None
) -> Value:
    axes = _last_axes(c.b, x, len(normalized_shape))
    eps = float(np.finfo(c.wide).eps) if eps is None else eps
    return composites.normalize(c.b, x, axes, eps, weight, centre=False)


def per_channel(c: Call, vector: Value, x: Value) -> Value:
    """`vector` in the type to compute in, shaped to broadcast along axis 1 of `x`."""
    return c.b.reshape(c.tensor(vector, c.wide), (*c.b.shape(vector), *[1] * (c.b.rank(x) - 2)))


def _affine(c: Call, x: Value, weight: Value | None, bias: Value | None) -> Value:
    x = x if weight is None else c.b.mul(x, per_channel(c, weight, x))
    return x if bias is None else c.b.add(x, per_channel(c, bias, x))


def _grouped(b: Builder, x: Value, groups: int) -> Value:
    batch, channels, *places = b.shape(x)
    return b.reshape(x, (batch, groups, channels // groups * dims.product(places)))


@converts("group_norm")
def _group_norm(
    c: Call, x: Value, num_groups: int, weight: Value | None, bias: Value | None, eps: float
) -> Value:
    b = c.b
    normal = composites.normalize(b, _grouped(b, c.widened(x), num_groups), [2], eps)
    return _affine(c, b.reshape(normal, b.shape(x)), weight, bias)


@converts("native_group_norm")
def _native_group_norm(
    c: Call,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    N: Dim,
    C: Dim,
    HxW: Dim,
    group: int,
    eps: float,
) -> list[Value]:
    statistics = _statistics(c.b, _grouped(c.b, x, group), [2], eps)
    normal = _group_norm(c, x, group, weight, bias, eps)
    return [normal, *(c.b.reshape(value, (N, group)) for value in statistics)]


@converts("batch_norm")
def _batch_norm(
    c: Call,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    running_mean: Value | None,
    running_var: Value | None,
    eps: float,
    training: bool = False,
) -> Value:
    b, x = c.b, c.widened(x)
    if running_mean is None or running_var is None:
        normal = composites.normalize(b, x, [0, *range(2, b.rank(x))], eps)
        return _affine(c, normal, weight, bias)
    # The scale and the shift come from weights alone, so they fold.
    scale = b.div(1, b.apply("sqrt", b.add(c.tensor(running_var, c.wide), eps)))
    scale = scale if weight is None else b.mul(scale, c.tensor(weight, c.wide))
    offset = b.mul(c.tensor(running_mean, c.wide), scale)
    return _affine(c, x, scale, b.sub(0 if bias is None else c.tensor(bias, c.wide), offset))


@converts("_native_batch_norm_legit_no_training")
def _batch_norm_inference(
    c: Call,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    running_mean: Value,
    running_var: Value,
    eps: float,
) -> list[Value]:
    saved = c.b.full([0], 0, F32)
    return [_batch_norm(c, x, weight, bias, running_mean, running_var, eps), saved, saved]


@converts("_native_batch_norm_legit.no_stats")
def _batch_norm_by_batch(
    c: Call, x: Value, weight: Value | None, bias: Value | None, training: bool, eps: float
) -> list[Value]:
    b = c.b
    statistics = _statistics(b, x, [0, *range(2, b.rank(x))], eps)
    normal = _batch_norm(c, x, weight, bias, None, None, eps)
    return [normal, *(b.reshape(value, b.shape(x)[1:2]) for value in statistics)]


@converts("native_batch_norm", "_native_batch_norm_legit.default")
def _native_batch_norm(
    c: Call,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    running_mean: Value | None,
    running_var: Value | None,
    training: bool,
    eps: float,
) -> list[Value]:
    if running_mean is None or running_var is None:
        return _batch_norm_by_batch(c, x, weight, bias, training, eps)
    if training:
        raise InvalidOp("this batch norm updates its statistics; call .eval() on the module first")
    return _batch_norm_inference(c, x, weight, bias, running_mean, running_var, eps)


@converts("instance_norm")
def _instance_norm(
    c: Call,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    running_mean: Value | None,
    running_var: Value | None,
    use_input_stats: bool,
    eps: float,
) -> Value:
    if not use_input_stats:
        return _batch_norm(c, x, weight, bias, running_mean, running_var, eps)
    normal = composites.normalize(c.b, c.widened(x), range(2, c.b.rank(x)), eps)
    return _affine(c, normal, weight, bias)


@converts("scaled_dot_product_attention")
def _attention(
    c: Call,
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Value | None,
    dropout_p: float,
    is_causal: bool,
    scale: Operand | None,
    enable_gqa: bool,
) -> Value:
    b = c.b
    operands = [query, key, value]
    width = b.shape(query)[-1]
    if scale is None and isinstance(width, int):
        scale = max(width, 1) ** -0.5
    elif scale is None:
        scale = b.div(1, b.apply("sqrt", c.widened(width)))
    if not isinstance(scale, int | float):
        operands = [b.mul(c.widened(query), c.tensor(scale, c.wide)), *map(c.widened, operands[1:])]
        scale = 1.0
    q, k, v = operands
    return composites.attend(b, q, k, v, attn_mask, is_causal, float(scale), enable_gqa)


@converts(*DROPOUTS)
def _dropout(c: Call, x: Value, p: float, train: bool) -> Value:
    """One that would drop anything has been refused already."""
    return x


@converts("native_dropout")
def _native_dropout(c: Call, x: Value, p: float, train: bool | None) -> list[Value]:
    return [x, c.b.full(c.b.shape(x), True, BOOL)]
