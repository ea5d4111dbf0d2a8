"""Where eager would record a backward pass, records one that raises: no gradient goes missing."""

from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch.fx import GraphModule, Node

from tensorc.runtime.errors import Error


class _NoBackward(torch.autograd.Function):
    """`anchor` requires grad, and so the result does."""

    @staticmethod
    def forward(context: Any, tensor: Any, anchor: torch.Tensor) -> Any:
        # A tensor in a tuple is hidden from autograd, which would else return a guarded view.
        if isinstance(tensor, tuple):
            return tensor[0]
        context.mark_dirty(tensor)
        return tensor

    @staticmethod
    def backward(context: Any, *gradients: Any) -> NoReturn:
        raise Error(
            "backward reached a result of torch.compile's backend tensorc, which is for inference "
            "and has no gradients; train with another backend, or detach() that result"
        )


_refuse: Callable[..., Any] = _NoBackward.apply


def refusing_backward(compiled: Callable[..., Any], module: GraphModule) -> Callable[..., Any]:
    """`compiled` stands for Dynamo's `module`, whose fake tensors say what requires grad."""
    outputs: Any = module.graph.output_node().args[0]
    results = [n for n, node in enumerate(outputs) if _fact(node, "requires_grad")]
    placeholders = module.graph.find_nodes(op="placeholder")
    inputs = [n for n, node in enumerate(placeholders) if _fact(node, "grad_fn")]
    if not results and not inputs:
        return compiled
    anchor = torch.empty(0, requires_grad=True)

    def run(*arguments: Any) -> list[Any]:
        versions = [arguments[n]._version for n in inputs]
        returned = list(compiled(*arguments))
        with torch.enable_grad():
            for n, version in zip(inputs, versions, strict=True):
                if arguments[n]._version != version:
                    _refuse(arguments[n], anchor)
            for n in results:
                if not any(returned[n] is argument for argument in arguments):
                    returned[n] = _refuse((returned[n].detach(),), anchor)
        return returned

    return run


def _fact(node: object, name: str) -> bool:
    """Of a tensor as it is at the end of the graph."""
    return isinstance(node, Node) and bool(getattr(node.meta.get("example_value"), name, None))
