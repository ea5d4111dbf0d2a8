"""Layer, RMS, group, batch and instance normalisation."""

from collections.abc import Sequence

import numpy as np

from tensorc.dialects import composites, dims
from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.diagnostics import InvalidOp
from tensorc.dialects.dims import Dim
from tensorc.dialects.types import F32
from tensorc.frontends.torch.calls import Call, converts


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
