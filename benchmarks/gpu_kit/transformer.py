"""Transformers of MiniLM's and GPT-2's shapes, as functions of token ids and their weights."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from .case import Draw


@dataclass(frozen=True)
class Transformer:
    layers: int
    width: int
    head_size: int
    vocabulary: int
    is_decoder: bool
    """As GPT-2: causal, with norms first, the tanh GELU, and logits. Otherwise as BERT."""
    tokens: int = 128

    def inputs(self, draw: Draw, dtype: torch.dtype) -> list[Tensor]:
        small = replace(self, layers=2, width=2 * self.head_size, vocabulary=131, tokens=19)
        shape = draw.pick(self, small)
        width = shape.width

        def linear(columns: int, depth: int) -> list[Tensor]:
            return [draw.weight(dtype, columns, depth), draw.normal(dtype, columns, scale=0.1)]

        def norm() -> list[Tensor]:
            return [1 + draw.normal(dtype, width, scale=0.1), draw.normal(dtype, width, scale=0.1)]

        found = [draw.indices(shape.vocabulary, 1, shape.tokens)]
        found += [draw.weight(dtype, rows, width) for rows in (shape.vocabulary, shape.tokens)]
        found += norm()
        for _ in range(shape.layers):
            found += [*norm(), *linear(3 * width, width), *linear(width, width)]
            found += [*norm(), *linear(4 * width, width), *linear(width, 4 * width)]
        return found

    def __call__(self, ids: Tensor, words: Tensor, positions: Tensor, *rest: Tensor) -> Tensor:
        outer_norm, *pairs = [rest[n : n + 2] for n in range(0, len(rest), 2)]
        x = functional.embedding(ids, words) + positions
        if not self.is_decoder:
            x = _norm(x, outer_norm)
        for n in range(0, len(pairs), 3):
            norm, first, second = pairs[n : n + 3]
            mix = self._attend if n % 6 == 0 else self._activate
            inner = functional.linear(_norm(x, norm) if self.is_decoder else x, *first)
            x = x + functional.linear(mix(inner), *second)
            if not self.is_decoder:
                x = _norm(x, norm)
        return functional.linear(_norm(x, outer_norm), words) if self.is_decoder else x

    def _attend(self, joined: Tensor) -> Tensor:
        q, k, v = joined.unflatten(-1, (3, -1, self.head_size)).permute(2, 0, 3, 1, 4).unbind()
        heads = functional.scaled_dot_product_attention(q, k, v, is_causal=self.is_decoder)
        return heads.transpose(1, 2).flatten(2)

    def _activate(self, x: Tensor) -> Tensor:
        return functional.gelu(x, approximate="tanh" if self.is_decoder else "none")


def _norm(x: Tensor, parameters: tuple[Tensor, ...]) -> Tensor:
    return functional.layer_norm(x, x.shape[-1:], *parameters)


MINILM = Transformer(layers=6, width=384, head_size=32, vocabulary=30522, is_decoder=False)
GPT2 = Transformer(layers=12, width=768, head_size=64, vocabulary=50257, is_decoder=True)
