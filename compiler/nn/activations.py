"""Layers without parameters."""

from typing import Any

from tensorc.nn import functional
from tensorc.nn.module import Module


class Identity(Module):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def forward(self, input: Any) -> Any:
        return input


class Dropout(Identity):
    """There is no training, so it drops nothing."""

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        self.p = p


class _Activation(Module):
    def __init__(self, inplace: bool = False) -> None:
        self.inplace = inplace

    def _give(self, input: Any, result: Any) -> Any:
        if not self.inplace:
            return result
        input[...] = result
        return input


class ReLU(_Activation):
    def forward(self, input: Any) -> Any:
        return self._give(input, functional.relu(input))


class SiLU(_Activation):
    def forward(self, input: Any) -> Any:
        return self._give(input, functional.silu(input))


class LeakyReLU(_Activation):
    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.negative_slope = negative_slope

    def forward(self, input: Any) -> Any:
        return self._give(input, functional.leaky_relu(input, self.negative_slope))


class GELU(Module):
    def __init__(self, approximate: str = "none") -> None:
        self.approximate = approximate

    def forward(self, input: Any) -> Any:
        return functional.gelu(input, self.approximate)


class Sigmoid(Module):
    def forward(self, input: Any) -> Any:
        return functional.sigmoid(input)


class Tanh(Module):
    def forward(self, input: Any) -> Any:
        return functional.tanh(input)


class Softmax(Module):
    def __init__(self, dim: int) -> None:
        self.dim = dim

    def forward(self, input: Any) -> Any:
        return functional.softmax(input, self.dim)


class LogSoftmax(Softmax):
    def forward(self, input: Any) -> Any:
        return functional.log_softmax(input, self.dim)
