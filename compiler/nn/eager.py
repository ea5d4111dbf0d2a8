"""The operations of `functional` on real arrays. `traced` has a twin of each, by the same name.

Arguments have been checked. Halves are widened inside, and rounded once.
"""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
from numpy.lib.stride_tricks import sliding_window_view

from tensorc.runtime.errors import InputError

Array: TypeAlias = npt.NDArray[Any]

BAD_ID = "index {} is out of range for an axis of size {}"
CACHE_FULL = "{} tokens at position {} do not fit a cache of {}"


def is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.name in ("float16", "bfloat16", "float32", "float64")


def _wide(x: Array) -> Array:
    return np.asarray(x, np.float32 if x.itemsize < 4 else None)


def linear(x: Array, weight: Array, bias: Array | None) -> Any:
    product = _wide(x) @ _wide(weight).T
    return (product if bias is None else product + _wide(bias)).astype(x.dtype)


def embedding(ids: Array, weight: Array) -> Any:
    for culprit in ids[(ids < 0) | (ids >= len(weight))]:
        raise InputError(BAD_ID.format(culprit, len(weight)))
    return weight.take(ids, 0)


def normalize(
    x: Array, rank: int, eps: float, weight: Array | None, bias: Array | None, centre: bool
) -> Any:
    y, axes = _wide(x), tuple(range(-rank, 0))
    y = y - y.mean(axes, keepdims=True) if centre else y
    y = y * (1 / np.sqrt((y * y).mean(axes, keepdims=True) + eps))
    y = y if weight is None else y * _wide(weight)
    return (y if bias is None else y + _wide(bias)).astype(x.dtype)


def conv2d(
    x: Array,
    weight: Array,
    bias: Array | None,
    strides: Sequence[int],
    low: Sequence[int],
    high: Sequence[int],
    dilations: Sequence[int],
    groups: int,
) -> Any:
    features, channels, *taps = weight.shape
    padded = np.pad(_wide(x), [(0, 0), (0, 0), *zip(low, high, strict=True)])
    spans = tuple((count - 1) * step + 1 for count, step in zip(taps, dilations, strict=True))
    windows = sliding_window_view(padded, (1, 1, *spans))[..., 0, 0, :, :]
    windows = windows[:, :, :: strides[0], :: strides[1], :: dilations[0], :: dilations[1]]
    windows = windows.reshape(len(x), groups, channels, *windows.shape[2:])
    filters = _wide(weight).reshape(groups, features // groups, channels, *taps)
    y = np.einsum("ngchwij,gfcij->ngfhw", windows, filters, optimize=True)
    y = y.reshape(len(x), features, *y.shape[3:])
    return (y if bias is None else y + _wide(bias)[:, None, None]).astype(x.dtype)


def attention(
    q: Array, k: Array, v: Array, mask: Array | None, causal: bool, scale: float, grouped: bool
) -> Any:
    if grouped:
        k, v = (x.repeat(q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    scores = _wide(q) @ _wide(k).mT * scale
    if mask is not None:
        scores += np.where(mask, 0, -np.inf) if mask.dtype == bool else _wide(mask)
    if causal:
        scores = np.where(np.tri(*scores.shape[-2:], dtype=np.bool_), scores, -np.inf)
    is_blind = (scores == -np.inf).all(-1, keepdims=True)
    weights = np.where(is_blind, 0, softmax(np.where(is_blind, 0, scores), -1, False))
    return (weights @ _wide(v)).astype(q.dtype)


def causal_mask(queries: int, keys: int) -> Any:
    return np.tri(queries, keys, keys - queries, dtype=np.bool_)


def cache_windows(cache: Array, position: int, count: int) -> Any:
    """Views of the rows to write, and of all rows up to their end."""
    if not 0 <= position <= cache.shape[-2] - count:
        raise InputError(CACHE_FULL.format(count, position, cache.shape[-2]))
    return cache[..., position : position + count, :], cache[..., : position + count, :]


def rotate(x: Array, cos: Array, sin: Array) -> Any:
    first, second = np.split(_wide(x), 2, -1)
    turned = np.concatenate([-second, first], -1)
    return (_wide(x) * _wide(cos) + turned * _wide(sin)).astype(x.dtype)


def softmax(x: Array, axis: int, log: bool) -> Any:
    with np.errstate(invalid="ignore"):
        shifted = _wide(x) - _wide(x).max(axis, keepdims=True, initial=-np.inf)
    total = np.exp(shifted).sum(axis, keepdims=True)
    return (shifted - np.log(total) if log else np.exp(shifted) / total).astype(x.dtype)


def sigmoid(x: Array) -> Any:
    with np.errstate(over="ignore"):
        return (1 / (1 + np.exp(-_wide(x)))).astype(x.dtype)


def silu(x: Array) -> Any:
    return (_wide(x) * sigmoid(_wide(x))).astype(x.dtype)


def gelu(x: Array, approximate: bool) -> Any:
    y = _wide(x)
    if approximate:
        curve = np.tanh((y + y * y * y * 0.044715) * math.sqrt(2 / math.pi))
    else:
        curve = np.vectorize(math.erf, otypes=[y.dtype])(y * math.sqrt(0.5))
    return (y * 0.5 * (curve + 1)).astype(x.dtype)
