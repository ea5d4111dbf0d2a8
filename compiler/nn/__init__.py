"""Layers with the names of PyTorch's, which run on NumPy arrays and which `compile` traces."""

from tensorc.nn import functional
from tensorc.nn.activations import (
    GELU,
    Dropout,
    Identity,
    LeakyReLU,
    LogSoftmax,
    ReLU,
    Sigmoid,
    SiLU,
    Softmax,
    Tanh,
)
from tensorc.nn.attention import KVCache, MultiheadAttention, RotaryEmbedding
from tensorc.nn.layers import Conv2d, Embedding, LayerNorm, Linear, RMSNorm
from tensorc.nn.module import Module, ModuleList, Sequential
from tensorc.nn.tensors import Buffer, Parameter, Quantized

__all__ = [
    "GELU",
    "Buffer",
    "Conv2d",
    "Dropout",
    "Embedding",
    "Identity",
    "KVCache",
    "LayerNorm",
    "LeakyReLU",
    "Linear",
    "LogSoftmax",
    "Module",
    "ModuleList",
    "MultiheadAttention",
    "Parameter",
    "Quantized",
    "RMSNorm",
    "ReLU",
    "RotaryEmbedding",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "Tanh",
    "functional",
]
