"""What all the architectures have in common."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np

from tensorc import nn
from tensorc.llm.architectures.config import Config
from tensorc.nn import functional

ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "silu": nn.SiLU,
    "swish": nn.SiLU,
    "relu": nn.ReLU,
    "gelu": nn.GELU,
    "gelu_new": functools.partial(nn.GELU, "tanh"),
    "gelu_pytorch_tanh": functools.partial(nn.GELU, "tanh"),
}

_NOT_WEIGHTS = (".attn.bias", ".attn.masked_bias", ".rotary_emb.inv_freq")
"""Masks and tables that older versions of transformers saved, and that it now computes."""
_HEAD = "lm_head.weight"


class Decoder(nn.Module):
    """A subclass is made from `(config, context, cache_dtype)`, and defines `prefill`."""

    base: ClassVar[str]
    """The member that holds all but `lm_head`. Some checkpoints leave its name out."""
    embedding: ClassVar[str]
    """The key of the table that `lm_head` may be tied to."""

    def __init__(self, config: Config, context: int, cache_dtype: np.dtype[Any]) -> None:
        self.context = context
        self.vocab_size = config.size("vocab_size")

    def add_head(self, table: nn.Embedding, is_tied: bool) -> None:
        self.hidden_size = table.embedding_dim
        self.lm_head = nn.Linear(self.hidden_size, self.vocab_size, bias=False)
        if is_tied:
            self.lm_head.weight = table.weight

    def load_checkpoint(self, tensors: Mapping[str, Any]) -> None:
        prefix = "" if any(key.startswith(f"{self.base}.") for key in tensors) else f"{self.base}."
        named = {
            key if key == _HEAD else prefix + key: tensors[key]
            for key in tensors
            if not key.endswith(_NOT_WEIGHTS)
        }
        # As in transformers, a head that differs is used even if the config ties it.
        if _HEAD in named and self.embedding in named:
            if not _is_same(named[_HEAD], named[self.embedding]):
                self.lm_head.weight = nn.Parameter.empty((self.vocab_size, self.hidden_size))
            else:
                named[_HEAD] = named[self.embedding]
        self.load_state_dict(named)

    def prefill(self, ids: Any, position: int) -> Any:
        """The final hidden state of each token. It writes the cache from `position` on."""
        raise NotImplementedError

    def head(self, hidden: Any) -> Any:
        return self.lm_head(hidden)

    def decode(self, ids: Any, position: int) -> Any:
        return self.head(self.prefill(ids, position))

    forward = decode


def _is_same(left: Any, right: Any) -> bool:
    """Row by row, so that tables that differ are hardly read."""
    if isinstance(left, nn.Quantized) or isinstance(right, nn.Quantized):
        return left is right
    is_alike = (left.shape, left.dtype) == (right.shape, right.dtype) and left.ndim == 2
    return is_alike and all(a.tobytes() == b.tobytes() for a, b in zip(left, right, strict=True))


def split_heads(x: Any, head_dim: int) -> Any:
    """[tokens, heads * head_dim] as [heads, tokens, head_dim]."""
    return x.reshape(x.shape[0], x.shape[1] // head_dim, head_dim).transpose(1, 0, 2)


def attend(
    q: Any, k: Any, v: Any, cache: nn.KVCache, position: int, scale: float | None = None
) -> Any:
    """Causal attention to the cache and the new tokens, as [tokens, heads * head_dim]."""
    heads, tokens, head_dim = q.shape
    keys, values = cache(k, v, position)
    mask = functional.causal_lower_right(tokens, keys.shape[1])
    mixed = functional.scaled_dot_product_attention(
        q.astype(keys.dtype), keys, values, mask, scale=scale, enable_gqa=True
    )
    return mixed.astype(q.dtype).transpose(1, 0, 2).reshape(tokens, heads * head_dim)
