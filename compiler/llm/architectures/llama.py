"""Llama: RMS norms, rotary positions, grouped-query attention and a gated MLP."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorc import nn
from tensorc.llm.architectures.config import MAX_LAYERS, Config
from tensorc.llm.architectures.decoder import ACTIVATIONS, Decoder, attend, split_heads
from tensorc.llm.architectures.rope import rotary_embedding
from tensorc.nn import functional


@dataclass(frozen=True)
class Variant:
    """What the members of the family differ in."""

    qkv_bias: bool = False
    output_bias: bool = False
    mlp_bias: bool = False
    norms_heads: bool = False
    default_head_dim: int | None = None


class Attention(nn.Module):
    def __init__(self, config: Config, variant: Variant, context: int, dtype: Any) -> None:
        width, heads = config.size("hidden_size"), config.size("num_attention_heads")
        shared = config.size("num_key_value_heads", heads)
        if heads % shared:
            config.refuse("num_key_value_heads", f"it must divide the {heads} attention heads")
        self.head_dim = config.size("head_dim", variant.default_head_dim or width // heads)
        self.q_proj = nn.Linear(width, heads * self.head_dim, variant.qkv_bias)
        self.k_proj = nn.Linear(width, shared * self.head_dim, variant.qkv_bias)
        self.v_proj = nn.Linear(width, shared * self.head_dim, variant.qkv_bias)
        self.o_proj = nn.Linear(heads * self.head_dim, width, variant.output_bias)
        self.q_norm = _norm(config, self.head_dim) if variant.norms_heads else nn.Identity()
        self.k_norm = _norm(config, self.head_dim) if variant.norms_heads else nn.Identity()
        self.cache = nn.KVCache(shared, context, self.head_dim, dtype=dtype)

    def forward(self, x: Any, position: int, cos: Any, sin: Any) -> Any:
        q = self.q_norm(split_heads(self.q_proj(x), self.head_dim))
        k = self.k_norm(split_heads(self.k_proj(x), self.head_dim))
        v = split_heads(self.v_proj(x), self.head_dim)
        q, k = functional.apply_rotary_pos_emb(q, k, cos, sin)
        return self.o_proj(attend(q, k, v, self.cache, position))


class MLP(nn.Module):
    def __init__(self, config: Config, bias: bool) -> None:
        width, inner = config.size("hidden_size"), config.size("intermediate_size")
        self.gate_proj = nn.Linear(width, inner, bias)
        self.up_proj = nn.Linear(width, inner, bias)
        self.down_proj = nn.Linear(inner, width, bias)
        self.act_fn = config.choice("hidden_act", ACTIVATIONS, "silu")()

    def forward(self, x: Any) -> Any:
        return self.down_proj(self.act_fn(self.gate_proj(x)) * self.up_proj(x))


class Layer(nn.Module):
    def __init__(self, config: Config, variant: Variant, context: int, dtype: Any) -> None:
        self.self_attn = Attention(config, variant, context, dtype)
        self.mlp = MLP(config, variant.mlp_bias)
        self.input_layernorm = _norm(config, config.size("hidden_size"))
        self.post_attention_layernorm = _norm(config, config.size("hidden_size"))

    def forward(self, x: Any, position: int, cos: Any, sin: Any) -> Any:
        x = x + self.self_attn(self.input_layernorm(x), position, cos, sin)
        return x + self.mlp(self.post_attention_layernorm(x))


class Llama(Decoder):
    base, embedding = "model", "model.embed_tokens.weight"

    def __init__(self, config: Config, context: int, cache_dtype: np.dtype[Any]) -> None:
        super().__init__(config, context, cache_dtype)
        width, count = config.size("hidden_size"), config.size("num_hidden_layers", most=MAX_LAYERS)
        variant, self.model = self.variant(config), nn.Module()
        config.insist(layer_types=["full_attention"] * count)
        self.model.embed_tokens = nn.Embedding(self.vocab_size, width)
        self.model.layers = nn.ModuleList(
            Layer(config, variant, context, cache_dtype) for _ in range(count)
        )
        self.model.norm = _norm(config, width)
        self.model.rotary_emb = rotary_embedding(config, self.model.layers[0].self_attn.head_dim)
        self.add_head(self.model.embed_tokens, config.flag("tie_word_embeddings", False))

    @staticmethod
    def variant(config: Config) -> Variant:
        config.insist(sliding_window=None)
        bias = config.flag("attention_bias", False)
        return Variant(bias, bias, config.flag("mlp_bias", False))

    def prefill(self, ids: Any, position: int) -> Any:
        x = self.model.embed_tokens(ids)
        cos, sin = self.model.rotary_emb(np.arange(len(ids)) + position)
        for layer in self.model.layers:
            x = layer(x, position, cos, sin)
        return self.model.norm(x)


def _norm(config: Config, width: int) -> nn.RMSNorm:
    return nn.RMSNorm(width, config.number("rms_norm_eps", 1e-6))
