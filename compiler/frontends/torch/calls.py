"""The table of converters, and what each one is given.

A converter takes a `Call` and then the op's arguments, under the names that the op's schema gives
them, with `x` for `self` and `input`. It serves every overload whose arguments it can take, and
the in-place forms too. Its result is cast to the dtype that PyTorch inferred, so one that computes
in `Call.wide` rounds once.
"""

import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import torch
from mlir import ir
from torch._ops import OpOverload
from torch.fx import Node

from tensorc.dialects import types
from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.dims import Dim
from tensorc.dialects.records import Needs
from tensorc.dialects.types import BOOL, F64, I64, DType
from tensorc.frontends.torch import scalars, tensors
from tensorc.frontends.torch.scalars import Number
from tensorc.frontends.torch.symbols import Symbols

Operand: TypeAlias = Value | Number
Converter = TypeVar("Converter", bound=Callable[..., Any])

_CONVERTERS: dict[str, list[Callable[..., Any]]] = {}

_RENAMED = {"self": "x", "input": "x"}
_WITHOUT_EFFECT = {
    *("layout", "device", "pin_memory", "non_blocking", "memory_format", "copy", "implicit"),
    *("cudnn_enable", "cudnn_enabled", "momentum", "sparse", "sparse_grad", "scale_grad_by_freq"),
    "dtype",
}
"""Arguments that a converter may leave out. A `dtype` shows in the result's."""


@dataclass(frozen=True)
class Call:
    b: Builder
    node: Node
    symbols: Symbols

    @property
    def result(self) -> Any:
        """The fake tensor that stands for the first result."""
        example = self.node.meta["val"]
        return example[0] if isinstance(example, tuple | list) else example

    @property
    def dtype(self) -> DType:
        """That of the result, or of each part of a complex one."""
        return tensors.dtype_of(self.result.dtype.to_real())

    @property
    def wide(self) -> DType:
        """The type to compute in."""
        return types.accumulator(self.dtype)

    def tensor(self, x: Operand, dtype: DType | None = None) -> Value:
        """`x` in `dtype`, by default the result's."""
        return scalars.to_tensor(self.b, x, dtype or self.dtype)

    def widened(self, x: Operand) -> Value:
        """`x` in the type to compute in. A number does not pass through half precision."""
        return self.tensor(self.tensor(x) if isinstance(x, ir.Value) else x, self.wide)

    def promoted(self, x: Operand, y: Operand) -> tuple[Value, Value]:
        """Both operands in the dtype that PyTorch would combine them in."""
        dtype = tensors.dtype_of(torch.result_type(self._stand_in(x), self._stand_in(y)))
        return self.tensor(x, dtype), self.tensor(y, dtype)

    def _stand_in(self, x: Operand) -> Any:
        if not isinstance(x, ir.Value):
            return {BOOL: True, I64: 1, F64: 1.0}[scalars.python_dtype(self.b, x)]
        shape = (0,) if self.b.rank(x) else ()
        return torch.empty(shape, dtype=tensors.torch_dtype(self.b.dtype(x)))

    def axis(self, x: Value, dim: int) -> int:
        return dim % max(self.b.rank(x), 1)

    def axes(self, x: Value, dim: int | Iterable[int] | None) -> list[int]:
        """The axes that a reduction's `dim` names: all of them, if it names none."""
        rank = self.b.rank(x)
        named = [dim] if isinstance(dim, int) else list(dim or range(rank))
        return sorted(axis % rank for axis in named) if rank else []

    def inferred_size(self, ours: Dim, theirs: Any) -> Dim:
        """Export's spelling of the size `ours`, which its guards often make simpler."""
        self.symbols.learn(theirs, ours)
        size = self.symbols.dim(theirs)
        if size is None or size == ours:
            return ours
        needs = Needs()
        needs.same_size(size, ours, "a size must be the one that torch.export inferred")
        for condition in needs.conditions:
            self.b.require_sizes(condition)
        return size


def converts(*names: str) -> Callable[[Converter], Converter]:
    """Register a converter for ATen ops, each named as "add" or, for one overload, "view.dtype"."""

    def register(converter: Converter) -> Converter:
        for name in names:
            _CONVERTERS.setdefault(name, []).append(converter)
        return converter

    return register


def op_name(op: OpOverload[Any, Any]) -> str:
    """The name of the op, or of its out-of-place form."""
    name: str = op._schema.name.partition("::")[2]
    if name.startswith("__i") and op._schema.is_mutable:
        return "__" + name.removeprefix("__i")
    return name if name.endswith("__") else name.removesuffix("_")


def argument_names(op: OpOverload[Any, Any]) -> list[str]:
    return [_RENAMED.get(argument.name, argument.name) for argument in op._schema.arguments]


def named_arguments(node: Node) -> dict[str, Any]:
    """An ATen call's arguments by name, with the defaults filled in."""
    assert isinstance(node.target, OpOverload)
    named = {}
    for position, argument in enumerate(node.target._schema.arguments):
        given = node.kwargs.get(argument.name, argument.default_value)
        value = node.args[position] if position < len(node.args) else given
        named[_RENAMED.get(argument.name, argument.name)] = value
    return named


@functools.cache
def find_converter(op: OpOverload[Any, Any]) -> tuple[Callable[..., Any], Sequence[str]] | None:
    """The converter for `op`, and the names of the arguments that it takes."""
    if op.namespace not in ("aten", "tensorc"):
        return None
    name, given = op_name(op), set(argument_names(op))
    for converter in _CONVERTERS.get(f"{name}.{op._overloadname}", _CONVERTERS.get(name, [])):
        _, *parameters = inspect.signature(converter).parameters.values()
        taken = {parameter.name for parameter in parameters}
        needed = {p.name for p in parameters if p.default is p.empty}
        if needed <= given <= taken | _WITHOUT_EFFECT:
            return converter, sorted(given & taken)
    return None
