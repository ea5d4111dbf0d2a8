"""The layers as functions, with the names and arguments of `torch.nn.functional`."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tensorc.nn import modes
from tensorc.nn.eager import is_float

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


def _floats(name: str, *arrays: Any) -> None:
    dtypes = [getattr(x, "dtype", type(x).__name__) for x in arrays if x is not None]
    if len(set(dtypes)) > 1 or not isinstance(dtypes[0], np.dtype) or not is_float(dtypes[0]):
        found = ", ".join(map(str, dtypes))
        raise TypeError(f"{name} takes NumPy arrays of one float dtype, got {found}")


def _expect_shape(what: str, shape: Sequence[Any], wanted: Sequence[Any]) -> None:
    """Exactly, so a size that would broadcast is an error too. Dynamic ones are checked later."""
    pairs = list(zip(shape, wanted, strict=False))
    if len(shape) != len(wanted) or any(type(a) is type(b) is int and a != b for a, b in pairs):
        raise ValueError(f"{what} needs the shape {list(wanted)}, got {list(shape)}")
    for found, size in pairs:
        if not type(found) is type(size) is int:
            modes.tracer().require_equal(found, size, f"{what} has a size of {{}}, not {{}}")


def _pair(value: int | Sequence[int], name: str, least: int) -> tuple[int, ...]:
    sizes = tuple(map(operator.index, value if isinstance(value, Sequence) else [value]))
    if len(sizes) not in (1, 2) or min(sizes) < least:
        raise ValueError(f"{name} is one or two integers of at least {least}, got {value!r}")
    return sizes * (2 // len(sizes))


def linear(input: Any, weight: Any, bias: Any = None) -> Any:
    _floats("linear", input, weight, bias)
    if weight.ndim != 2:
        raise ValueError(f"linear's weight is a matrix, got the shape {list(weight.shape)}")
    _expect_shape("the last axis of linear's input", input.shape[-1:], weight.shape[1:])
    if bias is not None:
        _expect_shape("linear's bias", bias.shape, weight.shape[:1])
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
    _floats(name, x, weight, bias)
    _expect_shape(f"the end of {name}'s input", x.shape[-len(shape) :], shape)
    for parameter in (weight, bias):
        if parameter is not None:
            _expect_shape(f"a parameter of {name}", parameter.shape, shape)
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


def _margins(
    padding: str | int | Sequence[int],
    taps: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
) -> tuple[Sequence[int], Sequence[int]]:
    """The padding before and after each axis."""
    if not isinstance(padding, str):
        return _pair(padding, "padding", 0), _pair(padding, "padding", 0)
    if padding not in ("same", "valid") or (padding == "same" and set(strides) != {1}):
        raise ValueError(f"padding is a size, 'valid', or 'same' with stride 1; got {padding!r}")
    totals = [(n - 1) * step * (padding == "same") for n, step in zip(taps, dilations, strict=True)]
    return [total // 2 for total in totals], [total - total // 2 for total in totals]


def conv2d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: int | Sequence[int] = 1,
    padding: str | int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
) -> Any:
    _floats("conv2d", input, weight, bias)
    if input.ndim == 3:
        return conv2d(input[None], weight, bias, stride, padding, dilation, groups)[0]
    if (input.ndim, weight.ndim) != (4, 4) or groups < 1 or weight.shape[0] % groups:
        found = f"{list(input.shape)}, {list(weight.shape)} and {groups} groups"
        raise ValueError(f"conv2d takes [N, C, H, W] and [F, C / groups, h, w], got {found}")
    _expect_shape("the channel axis of conv2d", input.shape[1:2], [weight.shape[1] * groups])
    if bias is not None:
        _expect_shape("conv2d's bias", bias.shape, weight.shape[:1])
    strides, dilations = _pair(stride, "stride", 1), _pair(dilation, "dilation", 1)
    low, high = _margins(padding, weight.shape[2:], strides, dilations)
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
    _floats("attention", query, key, value)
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
    _floats("apply_rotary_pos_emb", q, k)
    _floats("apply_rotary_pos_emb", cos, sin)
    if operator.index(cos.shape[-1]) % 2:
        raise ValueError(f"a rotary embedding needs an even width, got {cos.shape[-1]}")
    for x in (q, k, sin):
        _expect_shape("the end of a rotated array", x.shape[-2:], cos.shape[-2:])
    if cos.ndim > 2:
        cos, sin = cos[..., None, :, :], sin[..., None, :, :]
    if cos.itemsize > 4 or q.itemsize > 4:
        cos, sin = cos.astype(q.dtype), sin.astype(q.dtype)
    return modes.run("rotate", q, cos, sin), modes.run("rotate", k, cos, sin)


def softmax(input: Any, dim: int) -> Any:
    _floats("softmax", input)
    return modes.run("softmax", input, normalize_axis_index(dim, input.ndim), False)


def log_softmax(input: Any, dim: int) -> Any:
    _floats("log_softmax", input)
    return modes.run("softmax", input, normalize_axis_index(dim, input.ndim), True)


def gelu(input: Any, approximate: str = "none") -> Any:
    _floats("gelu", input)
    if approximate not in ("none", "tanh"):
        raise ValueError(f"approximate is 'none' or 'tanh', got {approximate!r}")
    return modes.run("gelu", input, approximate == "tanh")


def silu(input: Any) -> Any:
    _floats("silu", input)
    return modes.run("silu", input)


def sigmoid(input: Any) -> Any:
    _floats("sigmoid", input)
    return modes.run("sigmoid", input)


def tanh(input: Any) -> Any:
    _floats("tanh", input)
    return np.tanh(input)


def relu(input: Any) -> Any:
    return np.maximum(input, input.dtype.type(0))


def leaky_relu(input: Any, negative_slope: float = 0.01) -> Any:
    _floats("leaky_relu", input)
    wide = input.astype(np.float32) if input.itemsize < 4 else input
    return np.where(wide > 0, wide, wide * float(negative_slope)).astype(input.dtype)
