"""Attention, its cache of keys and values, and rotary positions."""

from typing import Any

import numpy as np
import numpy.typing as npt

from tensorc.nn import functional, modes
from tensorc.nn.arguments import expect_shape
from tensorc.nn.layers import Linear
from tensorc.nn.module import Module
from tensorc.nn.tensors import Buffer, Parameter


class KVCache(Module):
    """Keys and values of up to `max_length` tokens: [batch_size,] heads, tokens, head_dim."""

    def __init__(
        self,
        num_heads: int,
        max_length: int,
        head_dim: int,
        batch_size: int | None = None,
        *,
        dtype: npt.DTypeLike | None = None,
    ) -> None:
        shape = (*([] if batch_size is None else [batch_size]), num_heads, max_length, head_dim)
        self.keys: Any = Buffer(np.zeros(shape, dtype or np.float32), persistent=False)
        self.values: Any = Buffer(np.zeros(shape, dtype or np.float32), persistent=False)

    def forward(self, key: Any, value: Any, position: int) -> tuple[Any, Any]:
        """Write tokens from `position` on. Returns views of the cache up to the last of them."""
        *outer, _, width = self.keys.shape
        count = key.shape[-2]
        for new in (key, value):
            expect_shape("a cache's new part", new.shape, (*outer, count, width))
        new_keys, keys = modes.run("cache_windows", self.keys, position, count)
        new_values, values = modes.run("cache_windows", self.values, position, count)
        new_keys[...], new_values[...] = key, value
        return keys, values


class RotaryEmbedding(Module):
    """The cosines and sines for `apply_rotary_pos_emb`. To scale them, replace `inv_freq`.

    An angle's rounding grows with its position, so each step rounds as in transformers.
    """

    def __init__(self, dim: int, base: float = 10000.0) -> None:
        if dim <= 0 or dim % 2:
            raise ValueError(f"a rotary embedding needs an even width, got {dim}")
        exponents = np.arange(0, dim, 2, dtype=np.float32) / np.float32(dim)
        powers = float(np.float32(base)) ** exponents.astype(np.float64)
        self.inv_freq: Any = 1 / powers.astype(np.float32)

    def forward(self, position_ids: Any) -> tuple[Any, Any]:
        """float32 [..., dim] for integers [...]."""
        frequencies = np.tile(np.asarray(self.inv_freq, np.float32), 2)
        angles = position_ids.astype(np.float32)[..., None] * frequencies
        return np.cos(angles), np.sin(angles)


class MultiheadAttention(Module):
    """As in PyTorch, a bool mask is true where a key is hidden."""

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        *,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        dtype: npt.DTypeLike | None = None,
    ) -> None:
        if num_heads < 1 or embed_dim % num_heads:
            raise ValueError(f"{num_heads} heads must divide embed_dim, {embed_dim}")
        self.embed_dim, self.num_heads, self.batch_first = embed_dim, num_heads, batch_first
        self.head_dim = embed_dim // num_heads
        widths = {"q": embed_dim, "k": kdim or embed_dim, "v": vdim or embed_dim}
        self.in_proj_weight: Any = None
        if set(widths.values()) == {embed_dim}:
            self.in_proj_weight = Parameter.empty((3 * embed_dim, embed_dim), dtype)
        else:
            for letter, width in widths.items():
                setattr(self, f"{letter}_proj_weight", Parameter.empty((embed_dim, width), dtype))
        self.in_proj_bias: Any = Parameter.empty((3 * embed_dim,), dtype) if bias else None
        self.out_proj = Linear(embed_dim, embed_dim, bias, dtype=dtype)

    def forward(
        self,
        query: Any,
        key: Any,
        value: Any,
        key_padding_mask: Any = None,
        need_weights: bool = True,
        attn_mask: Any = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Any, Any]:
        if {query.ndim, key.ndim, value.ndim} not in ({2}, {3}):
            raise ValueError("the query, key and value all have rank 2, or all have rank 3")
        is_swapped = query.ndim == 3 and not self.batch_first
        inputs = [x.swapaxes(0, 1) if is_swapped else x for x in (query, key, value)]
        q, k, v = (self._heads(part, x) for part, x in enumerate(inputs))
        # With a mask, `is_causal` is only a hint that the mask is the causal one.
        causal = is_causal and attn_mask is None
        bias = self._bias(q, k, attn_mask, key_padding_mask)
        mixed = functional.scaled_dot_product_attention(q, k, v, bias, is_causal=causal)
        result = self.out_proj(mixed.swapaxes(-3, -2).reshape(inputs[0].shape))
        result = result.swapaxes(0, 1) if is_swapped else result
        if not need_weights:
            return result, None
        if causal:
            raise ValueError("with need_weights, is_causal needs its attn_mask")
        scores = q * q.dtype.type(self.head_dim**-0.5) @ k.mT
        weights = functional.softmax(
            (scores if bias is None else scores + bias).astype(q.dtype), -1
        )
        return result, weights.mean(-3) if average_attn_weights else weights

    def _heads(self, part: int, x: Any) -> Any:
        rows = slice(part * self.embed_dim, (part + 1) * self.embed_dim)
        joined, bias = self.in_proj_weight, self.in_proj_bias
        weight = getattr(self, f"{'qkv'[part]}_proj_weight") if joined is None else joined[rows]
        y = functional.linear(x, weight, None if bias is None else bias[rows])
        return y.reshape(*y.shape[:-1], self.num_heads, self.head_dim).swapaxes(-3, -2)

    def _bias(self, q: Any, k: Any, attn_mask: Any, padding: Any) -> Any:
        """What the masks add to the scores."""
        masks, pairs = [], (q.shape[-2], k.shape[-2])
        if attn_mask is not None:
            expect_shape("the end of attn_mask", attn_mask.shape[-2:], pairs)
            masks.append(
                attn_mask.reshape(*q.shape[:-2], *pairs) if attn_mask.ndim > 2 else attn_mask
            )
        if padding is not None:
            expect_shape("key_padding_mask", padding.shape, (*q.shape[:-3], pairs[1]))
            masks.append(padding[..., None, None, :])
        if any(mask.dtype not in (bool, q.dtype) for mask in masks):
            raise TypeError(f"a mask is bool or {q.dtype}")
        terms = [np.where(x, -np.inf, 0).astype(q.dtype) if x.dtype == bool else x for x in masks]
        return sum(terms[1:], terms[0]) if terms else None
