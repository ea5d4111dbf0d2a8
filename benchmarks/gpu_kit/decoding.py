"""A Llama's step for one token, in `tensorc.nn` with its cache as state, and in torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tensorc import nn

from .case import Draw

HEAD_SIZE = 64
GROUP = 4
"""Query heads for each head of keys."""
EPSILON = 1e-6
_PER_LAYER = 9


@dataclass(frozen=True)
class Shape:
    layers: int
    width: int
    vocabulary: int
    context: int
    position: int

    @property
    def key_heads(self) -> int:
        return self.width // HEAD_SIZE // GROUP


FULL = Shape(layers=12, width=1024, vocabulary=32000, context=1024, position=511)
SMALL = Shape(layers=2, width=256, vocabulary=131, context=19, position=4)


def inputs(draw: Draw, dtype: torch.dtype) -> list[Any]:
    """The token, the embedding, the last norm, each layer's weights, and the position."""
    shape = draw.pick(FULL, SMALL)
    width, inner = shape.width, 2 * shape.width

    def norm() -> Tensor:
        return 1 + draw.normal(dtype, width, scale=0.1)

    found = [draw.indices(shape.vocabulary, 1), draw.weight(dtype, shape.vocabulary, width), norm()]
    for _ in range(shape.layers):
        found += [norm(), *(draw.weight(dtype, width // n, width) for n in (1, GROUP, GROUP, 1))]
        found += [norm(), *(draw.weight(dtype, inner, width) for _ in range(2))]
        found.append(draw.weight(dtype, width, inner))
    return [*found, shape.position]


def _shape_of(words: Any) -> Shape:
    return FULL if words.shape[1] == FULL.width else SMALL


def _layers(weights: Sequence[Any]) -> list[Sequence[Any]]:
    return [weights[n : n + _PER_LAYER] for n in range(0, len(weights), _PER_LAYER)]


class Step(nn.Module):
    """It has the caches of both shapes, and only those that a trace writes become state."""

    def __init__(self, dtype: type[np.generic]) -> None:
        self.rotary = nn.RotaryEmbedding(HEAD_SIZE)
        self.full, self.small = (
            nn.ModuleList(
                nn.KVCache(x.key_heads, x.context, HEAD_SIZE, dtype=dtype) for _ in range(x.layers)
            )
            for x in (FULL, SMALL)
        )

    def forward(self, token: Any, words: Any, last_norm: Any, *rest: Any) -> Any:
        f, position = nn.functional, rest[-1]
        caches = self.full if _shape_of(words) is FULL else self.small
        cos, sin = self.rotary(np.arange(1) + position)
        x = f.embedding(token, words)
        for cache, weights in zip(caches, _layers(rest[:-1]), strict=True):
            norm, *projections, output, second_norm, gate, up, down = weights
            y = f.rms_norm(x, norm.shape, norm, EPSILON)
            q, k, v = (f.linear(y, w).reshape(-1, 1, HEAD_SIZE) for w in projections)
            q, k = f.apply_rotary_pos_emb(q, k, cos, sin)
            mixed = f.scaled_dot_product_attention(q, *cache(k, v, position), enable_gqa=True)
            x = x + f.linear(mixed.reshape(1, -1), output)
            y = f.rms_norm(x, norm.shape, second_norm, EPSILON)
            x = x + f.linear(f.silu(f.linear(y, gate)) * f.linear(y, up), down)
        return f.linear(f.rms_norm(x, last_norm.shape, last_norm, EPSILON), words)


class StepInTorch:
    """It keeps a cache and tables of angles for each type and shape that it meets."""

    def __init__(self) -> None:
        self._kept: dict[Any, tuple[Tensor, Tensor, Tensor]] = {}

    def _tables(self, words: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        shape = _shape_of(words)
        key = shape, words.dtype, words.device
        if key not in self._kept:
            frequencies = 1 / 10000 ** (torch.arange(0, HEAD_SIZE, 2) / HEAD_SIZE)
            angles = torch.arange(shape.context)[:, None] * frequencies.repeat(2)
            cache = words.new_zeros(shape.layers, 2, 1, shape.key_heads, shape.context, HEAD_SIZE)
            self._kept[key] = cache, angles.cos().to(words), angles.sin().to(words)
        return self._kept[key]

    def __call__(self, token: Tensor, words: Tensor, last_norm: Tensor, *rest: Any) -> Tensor:
        f, position = functional, rest[-1]
        caches, cos, sin = self._tables(words)

        def rotated(x: Tensor) -> Tensor:
            first, second = x.chunk(2, -1)
            return x * cos[position] + torch.cat([-second, first], -1) * sin[position]

        x = f.embedding(token, words)
        for cache, weights in zip(caches, _layers(rest[:-1]), strict=True):
            norm, *projections, output, second_norm, gate, up, down = weights
            y = f.rms_norm(x, norm.shape, norm, EPSILON)
            q, k, v = (f.linear(y, w).view(1, -1, 1, HEAD_SIZE) for w in projections)
            keys, values = cache[..., : position + 1, :]
            keys[:, :, position:], values[:, :, position:] = rotated(k), v
            mixed = f.scaled_dot_product_attention(rotated(q), keys, values, enable_gqa=True)
            x = x + f.linear(mixed.reshape(1, -1), output)
            y = f.rms_norm(x, norm.shape, second_norm, EPSILON)
            x = x + f.linear(f.silu(f.linear(y, gate)) * f.linear(y, up), down)
        return f.linear(f.rms_norm(x, last_norm.shape, last_norm, EPSILON), words)
