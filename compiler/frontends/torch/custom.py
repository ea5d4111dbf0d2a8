"""Users' own ops, made with `torch.library`, and the decompositions registered for them."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch._library.custom_ops import CustomOpDef
from torch._ops import OpOverload, OpOverloadPacket
from torch.fx import GraphModule, Node
from torch.utils import _pytree as pytree

from tensorc.dialects.diagnostics import CompileError

Decomposition = TypeVar("Decomposition", bound=Callable[..., Any])

DECOMPOSITIONS: dict[OpOverload[Any, Any], Callable[..., Any]] = {}

_BUILT_IN = ("aten", "prims", "tensorc")


def register_decomposition(op: Any) -> Callable[[Decomposition], Decomposition]:
    """A decorator for a function that computes the custom op `op` with other PyTorch ops.

    `op` is what `torch.library.custom_op` returned, or `torch.ops.library.name`, or one overload
    of that. The function takes the op's arguments. Eager goes on using the op's own kernel.
    """
    overloads = _overloads(op)
    if not overloads or not is_custom(overloads[0]):
        raise CompileError(
            f"register_decomposition takes a custom op, such as torch.ops.library.name; got {op!r}"
        )

    def register(function: Decomposition) -> Decomposition:
        for overload in overloads:
            DECOMPOSITIONS[overload] = _as_op(overload, function)
        return function

    return register


def is_custom(op: object) -> bool:
    return isinstance(op, OpOverload) and op.namespace not in _BUILT_IN


def _overloads(op: object) -> list[OpOverload[Any, Any]]:
    if isinstance(op, CustomOpDef):
        return [op._opoverload]
    if isinstance(op, OpOverloadPacket):
        return [getattr(op, name) for name in op.overloads()]  # type: ignore[no-untyped-call]
    return [op] if isinstance(op, OpOverload) else []


def _as_op(op: OpOverload[Any, Any], function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, with the op's defaults, and with fresh results where its schema promises them."""
    schema = op._schema
    returns_views = any(result.alias_info for result in schema.returns)

    def decomposition(*args: Any, **kwargs: Any) -> Any:
        positional = list(args)
        for argument in schema.arguments[len(args) :]:
            if argument.kwarg_only:
                kwargs.setdefault(argument.name, argument.default_value)
            else:
                positional.append(kwargs.pop(argument.name, argument.default_value))
        result = function(*positional, **kwargs)
        return result if returns_views else pytree.tree_map_only(torch.Tensor, torch.clone, result)

    return decomposition


def is_registered(node: Node) -> bool:
    return _has_decomposition(node.target)


def _has_decomposition(op: object) -> bool:
    return any(overload in DECOMPOSITIONS for overload in _overloads(op))


def expand(module: GraphModule) -> None:
    """Call decompositions in place of their ops, so that the next trace sees what they write."""
    for part in module.modules():
        if isinstance(part, GraphModule) and any(map(is_registered, part.graph.nodes)):
            for node in filter(is_registered, part.graph.nodes):
                node.target = _expanding(node.target)
            part.recompile()


class _Expanding(torch.overrides.TorchFunctionMode):
    """A mode, because a decomposition may call other custom ops."""

    def __torch_function__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if isinstance(op, OpOverloadPacket) and _has_decomposition(op):
            op = getattr(op, torch._C._jit_resolve_packet(op._qualified_op_name, *args, **kwargs))
        if not _has_decomposition(op):
            return op(*args, **kwargs)
        with self:
            return DECOMPOSITIONS[op](*args, **kwargs)


@functools.cache
def _expanding(target: Any) -> Callable[..., Any]:
    def expanded(*args: Any, **kwargs: Any) -> Any:
        with _Expanding():
            return target(*args, **kwargs)

    return expanded
