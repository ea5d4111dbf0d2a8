"""GPT-2: layer norms, learned positions, and one projection for queries, keys and values."""

from typing import Any

import numpy as np

from tensorc import nn
from tensorc.dialects.diagnostics import CompileError
from tensorc.llm.architectures.config import MAX_LAYERS, Config
from tensorc.llm.architectures.decoder import ACTIVATIONS, Decoder, attend, split_heads


class Conv1D(nn.Module):
    """A linear layer whose weight is [in, out]."""

    def __init__(self, in_features: int, out_features: int) -> None:
        self.weight: Any = nn.Parameter.empty((in_features, out_features))
        self.bias: Any = nn.Parameter.empty((out_features,))

    def forward(self, x: Any) -> Any:
        return x @ self.weight + self.bias


class Attention(nn.Module):
    def __init__(self, config: Config, layer: int, context: int, dtype: Any) -> None:
        width, heads = config.size("n_embd"), config.size("n_head")
        if width % heads:
            config.refuse("n_head", f"it must divide n_embd, {width}")
        self.head_dim = width // heads
        self.scale = self.head_dim**-0.5 if config.flag("scale_attn_weights", True) else 1.0
        if config.flag("scale_attn_by_inverse_layer_idx", False):
            self.scale /= layer + 1
        self.c_attn = Conv1D(width, 3 * width)
        self.c_proj = Conv1D(width, width)
        self.cache = nn.KVCache(heads, context, self.head_dim, dtype=dtype)

    def forward(self, x: Any, position: int) -> Any:
        q, k, v = np.split(split_heads(self.c_attn(x), self.head_dim), 3)
        return self.c_proj(attend(q, k, v, self.cache, position, self.scale))


class Block(nn.Module):
    def __init__(self, config: Config, layer: int, context: int, dtype: Any) -> None:
        width = config.size("n_embd")
        inner = config.size("n_inner", 4 * width)
        act = config.choice("activation_function", ACTIVATIONS, "gelu_new")()
        self.ln_1 = _norm(config)
        self.attn = Attention(config, layer, context, dtype)
        self.ln_2 = _norm(config)
        self.mlp = nn.Sequential(
            {"c_fc": Conv1D(width, inner), "act": act, "c_proj": Conv1D(inner, width)}
        )

    def forward(self, x: Any, position: int) -> Any:
        x = x + self.attn(self.ln_1(x), position)
        return x + self.mlp(self.ln_2(x))


class GPT2(Decoder):
    base, embedding = "transformer", "transformer.wte.weight"

    def __init__(self, config: Config, context: int, cache_dtype: np.dtype[Any]) -> None:
        super().__init__(config, context, cache_dtype)
        config.insist(add_cross_attention=False)
        width, positions = config.size("n_embd"), config.size("n_positions", 1024)
        if context > positions:
            raise CompileError(f"the model has {positions} positions, so no context of {context}")
        layers = range(config.size("n_layer", most=MAX_LAYERS))
        self.transformer = nn.Module()
        self.transformer.wte = nn.Embedding(self.vocab_size, width)
        self.transformer.wpe = nn.Embedding(positions, width)
        self.transformer.h = nn.ModuleList(Block(config, n, context, cache_dtype) for n in layers)
        self.transformer.ln_f = _norm(config)
        self.add_head(self.transformer.wte, config.flag("tie_word_embeddings", True))

    def prefill(self, ids: Any, position: int) -> Any:
        model = self.transformer
        x = model.wte(ids) + model.wpe(np.arange(len(ids)) + position)
        for block in model.h:
            x = block(x, position)
        return model.ln_f(x)


def _norm(config: Config) -> nn.LayerNorm:
    return nn.LayerNorm(config.size("n_embd"), config.number("layer_norm_epsilon", 1e-5))
