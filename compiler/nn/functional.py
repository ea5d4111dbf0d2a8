"""The layers as functions, with the names and arguments of `torch.nn.functional`."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tensorc.nn import modes
from tensorc.nn.arguments import expect_floats, expect_shape, margins_of, pair_of

__all__ = [
    "apply_rotary_pos_emb",
    "causal_lower_right",
    "conv2d",
    "embedding",
    "gelu",
    "layer_norm",
    "leaky_relu",
    "linear",
    "log_softmax",
    "relu",
    "rms_norm",
    "scaled_dot_product_attention",
    "sigmoid",
    "silu",
    "softmax",
    "tanh",
]


def linear(input: Any, weight: Any, bias: Any = None) -> Any:
    expect_floats("linear", input, weight, bias)
    if weight.ndim != 2:
        raise ValueError(f"linear's weight is a matrix, got the shape {list(weight.shape)}")
    expect_shape("the last axis of linear's input", input.shape[-1:], weight.shape[1:])
    if bias is not None:
        expect_shape("linear's bias", bias.shape, weight.shape[:1])
    return modes.run("linear", input, weight, bias)


def embedding(input: Any, weight: Any) -> Any:
    """An id outside the table, a negative one too, raises `InputError`."""
    if getattr(input, "dtype", np.dtype(object)).kind not in "iu":
        found = getattr(input, "dtype", type(input).__name__)
        raise TypeError(f"embedding takes an array of integers, got {found}")
    return modes.run("embedding", input[...], weight)


def _normalize(
    name: str, x: Any, shape: Sequence[int], weight: Any, bias: Any, eps: float | None
) -> Any:
    expect_floats(name, x, weight, bias)
    expect_shape(f"the end of {name}'s input", x.shape[-len(shape) :], shape)
    for parameter in (weight, bias):
        if parameter is not None:
            expect_shape(f"a parameter of {name}", parameter.shape, shape)
    if eps is None:
        eps = float(np.finfo(np.float64 if x.itemsize == 8 else np.float32).eps)
    return modes.run("normalize", x, len(shape), float(eps), weight, bias, name == "layer_norm")


def layer_norm(
    input: Any,
    normalized_shape: Sequence[int],
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
) -> Any:
    return _normalize("layer_norm", input, normalized_shape, weight, bias, eps)


def rms_norm(
    input: Any, normalized_shape: Sequence[int], weight: Any = None, eps: float | None = None
) -> Any:
    return _normalize("rms_norm", input, normalized_shape, weight, None, eps)


def conv2d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: int | Sequence[int] = 1,
    padding: str | int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
) -> Any:
    expect_floats("conv2d", input, weight, bias)
    if input.ndim == 3:
        return conv2d(input[None], weight, bias, stride, padding, dilation, groups)[0]
    if (input.ndim, weight.ndim) != (4, 4) or groups < 1 or weight.shape[0] % groups:
        found = f"{list(input.shape)}, {list(weight.shape)} and {groups} groups"
        raise ValueError(f"conv2d takes [N, C, H, W] and [F, C / groups, h, w], got {found}")
    expect_shape("the channel axis of conv2d", input.shape[1:2], [weight.shape[1] * groups])
    if bias is not None:
        expect_shape("conv2d's bias", bias.shape, weight.shape[:1])
    strides, dilations = pair_of(stride, "stride", 1), pair_of(dilation, "dilation", 1)
    low, high = margins_of(padding, weight.shape[2:], strides, dilations)
    return modes.run("conv2d", input, weight, bias, strides, low, high, dilations, groups)


def scaled_dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """A bool mask is true where a key is visible. A query that sees no key gives zeros."""
    expect_floats("attention", query, key, value)
    if dropout_p:
        raise ValueError("there is no training, so dropout_p must be 0")
    if attn_mask is not None and attn_mask.dtype not in (bool, query.dtype, np.float32):
        raise TypeError(f"a mask is bool or {query.dtype}, got {attn_mask.dtype}")
    if min(x.ndim for x in (query, key, value)) < 2 + enable_gqa:
        raise ValueError(f"attention takes [..., {'heads, ' * enable_gqa}tokens, width]")
    for shared in (key, value) if enable_gqa else ():
        heads, groups = operator.index(query.shape[-3]), operator.index(shared.shape[-3])
        if not groups or heads % groups:
            raise ValueError(f"{heads} query heads cannot share {groups} key or value heads")
    scale = max(operator.index(query.shape[-1]), 1) ** -0.5 if scale is None else float(scale)
    options = bool(is_causal), scale, bool(enable_gqa)
    return modes.run("attention", query, key, value, attn_mask, *options)


def causal_lower_right(seq_len_q: int, seq_len_kv: int) -> Any:
    """The mask for queries that are the last of the keys, as after a `KVCache`."""
    return modes.run("causal_mask", seq_len_q, seq_len_kv)


def apply_rotary_pos_emb(q: Any, k: Any, cos: Any, sin: Any) -> tuple[Any, Any]:
    """Turn [..., heads, tokens, width] by the [..., tokens, width] of a `RotaryEmbedding`.

    Element i pairs with i + width / 2, as in transformers.
    """
    expect_floats("apply_rotary_pos_emb", q, k)
    expect_floats("apply_rotary_pos_emb", cos, sin)
    if operator.index(cos.shape[-1]) % 2:
        raise ValueError(f"a rotary embedding needs an even width, got {cos.shape[-1]}")
    for x in (q, k, sin):
        expect_shape("the end of a rotated array", x.shape[-2:], cos.shape[-2:])
    if cos.ndim > 2:
        cos, sin = cos[..., None, :, :], sin[..., None, :, :]
    if cos.itemsize > 4 or q.itemsize > 4:
        cos, sin = cos.astype(q.dtype), sin.astype(q.dtype)
    return modes.run("rotate", q, cos, sin), modes.run("rotate", k, cos, sin)


def softmax(input: Any, dim: int) -> Any:
    expect_floats("softmax", input)
    return modes.run("softmax", input, normalize_axis_index(dim, input.ndim), False)


def log_softmax(input: Any, dim: int) -> Any:
    expect_floats("log_softmax", input)
    return modes.run("softmax", input, normalize_axis_index(dim, input.ndim), True)


def gelu(input: Any, approximate: str = "none") -> Any:
    expect_floats("gelu", input)
    if approximate not in ("none", "tanh"):
        raise ValueError(f"approximate is 'none' or 'tanh', got {approximate!r}")
    return modes.run("gelu", input, approximate == "tanh")


def silu(input: Any) -> Any:
    expect_floats("silu", input)
    return modes.run("silu", input)


def sigmoid(input: Any) -> Any:
    expect_floats("sigmoid", input)
    return modes.run("sigmoid", input)


def tanh(input: Any) -> Any:
    expect_floats("tanh", input)
    return np.tanh(input)


def relu(input: Any) -> Any:
    return np.maximum(input, input.dtype.type(0))


def leaky_relu(input: Any, negative_slope: float = 0.01) -> Any:
    expect_floats("leaky_relu", input)
    wide = input.astype(np.float32) if input.itemsize < 4 else input
    return np.where(wide > 0, wide, wide * float(negative_slope)).astype(input.dtype)
