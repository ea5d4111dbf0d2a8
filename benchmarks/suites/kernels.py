"""Single memory-bound kernels, in and out of the cache, against `torch.compile` and `jax.jit`."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from torch.nn import functional

import tensorc as tc
from benchmarks.harness import Engine, Row, Settings, compare

TARGET = 1.0
SIDES = (512, 4096)
"""A square of float32: 1 MiB, and 64 MiB."""


def _stencil(x: Any, _: Any) -> Any:
    return (x[1:-1, 1:-1] + x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:]) * 0.2


def _transposed_add(x: Any, y: Any) -> Any:
    return x + y.T


def _column_sum(x: Any, _: Any) -> Any:
    return x.sum(0)


def _jax_layer_norm(x: Any, y: Any) -> Any:
    return jax.nn.standardize(x, epsilon=1e-5) * y[0] + y[1]


def _jax_rms_norm(x: Any, y: Any) -> Any:
    return x * jax.lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + 1e-5) * y[0]


Function = Callable[[Any, Any], Any]
KERNELS: dict[str, tuple[Function, Function]] = {
    "softmax": (lambda x, _: x.softmax(-1), lambda x, _: jax.nn.softmax(x)),
    "layer norm": (lambda x, y: functional.layer_norm(x, x.shape[1:], y[0], y[1]), _jax_layer_norm),
    "rms norm": (lambda x, y: functional.rms_norm(x, x.shape[1:], y[0], 1e-5), _jax_rms_norm),
    "gelu": (lambda x, _: functional.gelu(x), lambda x, _: jax.nn.gelu(x, approximate=False)),
    "transposed add": (_transposed_add, _transposed_add),
    "column sum": (_column_sum, _column_sum),
    "stencil": (_stencil, _stencil),
}
"""Each in PyTorch, which is also what tensorc compiles, and in JAX."""


class _Module(torch.nn.Module):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return self.function(x, y)


def run(settings: Settings) -> Iterator[Row]:
    torch.set_num_threads(settings.threads)
    for name, (in_torch, in_jax) in KERNELS.items():
        for side in SIDES:
            if settings.selects(case := f"{name} {side}x{side}"):
                yield _measure(settings, case, side, in_torch, in_jax)


def _measure(settings: Settings, case: str, side: int, in_torch: Function, in_jax: Function) -> Row:
    torch.manual_seed(0)
    tensors = torch.randn(side, side), torch.randn(side, side)
    arrays = [tensor.numpy() for tensor in tensors]
    expected = [in_torch(*(x.double() for x in tensors)).numpy().astype(np.float32)]
    program = tc.compile(_Module(in_torch), *tensors, threads=settings.threads)
    torch.compiler.reset()
    compiled = torch.compile(in_torch, dynamic=False)
    jitted, on_device = jax.jit(in_jax), [jnp.asarray(array) for array in arrays]
    peers = [
        Engine("torch.compile", lambda: compiled(*tensors), expected),
        Engine("jax.jit", lambda: jitted(*on_device).block_until_ready(), expected),
    ]
    ours = Engine("tensorc", lambda: program(*arrays), expected)
    return compare(settings, case, ours, peers, TARGET)
