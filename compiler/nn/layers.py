"""Layers with parameters. Only the norms start with values; the others need a state dict."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from tensorc.nn import functional
from tensorc.nn.arguments import margins_of, pair_of
from tensorc.nn.module import Module
from tensorc.nn.tensors import Parameter

_PADDING_MODES = {"zeros": None, "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


class Linear(Module):
    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        *,
        dtype: npt.DTypeLike | None = None,
    ) -> None:
        self.in_features, self.out_features = in_features, out_features
        self.weight: Any = Parameter.empty((out_features, in_features), dtype)
        self.bias: Any = Parameter.empty((out_features,), dtype) if bias else None

    def forward(self, input: Any) -> Any:
        return functional.linear(input, self.weight, self.bias)


class Embedding(Module):
    """`padding_idx` matters only to training."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        dtype: npt.DTypeLike | None = None,
    ) -> None:
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.padding_idx = padding_idx
        self.weight: Any = Parameter.empty((num_embeddings, embedding_dim), dtype)

    def forward(self, input: Any) -> Any:
        return functional.embedding(input, self.weight)


def _sizes(shape: int | Sequence[int]) -> tuple[int, ...]:
    return tuple(map(int, np.atleast_1d(shape)))


def _filled(shape: Sequence[int], value: float, dtype: npt.DTypeLike | None) -> Parameter:
    return Parameter(np.full(shape, value, dtype or np.float32))


class LayerNorm(Module):
    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        *,
        dtype: npt.DTypeLike | None = None,
    ) -> None:
        shape = _sizes(normalized_shape)
        self.normalized_shape, self.eps = shape, eps
        self.weight: Any = _filled(shape, 1, dtype) if elementwise_affine else None
        self.bias: Any = _filled(shape, 0, dtype) if elementwise_affine and bias else None

    def forward(self, input: Any) -> Any:
        return functional.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(Module):
    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        *,
        dtype: npt.DTypeLike | None = None,
    ) -> None:
        self.normalized_shape, self.eps = _sizes(normalized_shape), eps
        self.weight: Any = _filled(self.normalized_shape, 1, dtype) if elementwise_affine else None

    def forward(self, x: Any) -> Any:
        return functional.rms_norm(x, self.normalized_shape, self.weight, self.eps)


class Conv2d(Module):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | Sequence[int],
        stride: int | Sequence[int] = 1,
        padding: str | int | Sequence[int] = 0,
        dilation: int | Sequence[int] = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        *,
        dtype: npt.DTypeLike | None = None,
    ) -> None:
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(f"{groups} groups must divide {in_channels} and {out_channels}")
        if padding_mode not in _PADDING_MODES:
            raise ValueError(f"padding_mode is one of {list(_PADDING_MODES)}, got {padding_mode!r}")
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size = pair_of(kernel_size, "kernel_size", 1)
        self.stride = pair_of(stride, "stride", 1)
        self.dilation = pair_of(dilation, "dilation", 1)
        self.padding, self.padding_mode = padding, padding_mode
        self._margins = margins_of(padding, self.kernel_size, self.stride, self.dilation)
        shape = (out_channels, in_channels // groups, *self.kernel_size)
        self.weight: Any = Parameter.empty(shape, dtype)
        self.bias: Any = Parameter.empty((out_channels,), dtype) if bias else None

    def forward(self, input: Any) -> Any:
        padding = self.padding
        mode: Any = _PADDING_MODES[self.padding_mode]
        if mode is not None:
            widths = [*[(0, 0)] * (input.ndim - 2), *zip(*self._margins, strict=True)]
            input, padding = np.pad(input, widths, mode), 0
        geometry = self.stride, padding, self.dilation, self.groups
        return functional.conv2d(input, self.weight, self.bias, *geometry)
