"""What a graph may not do, and what to tell its author."""

from collections.abc import Sequence
from typing import Any

import torch
from mlir import ir
from torch._ops import OpOverload
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind
from torch.fx import Node

from tensorc.dialects.diagnostics import CompileError, LocatedError, describe_location
from tensorc.frontends.torch import calls, graphs, locations, tensors

_ONE_MASK = "a mask alone takes one value; use torch.where, masked_scatter or integer indices"
_BY_SORT = "write it with sort or topk"
_DATA_SIZED = "the size of its result depends on the data; keep the size and use torch.where"
_NO_RANDOM = "compiled programs draw no random numbers; pass them as an input"
_OTHERWISE = "write it with other ops, or compute it outside the module"

_HINTS = {
    **dict.fromkeys(["kthvalue", "median"], _BY_SORT),
    **dict.fromkeys(["nonzero", "masked_select", "unique"], _DATA_SIZED),
    **dict.fromkeys(["rand", "bernoulli", "normal", "uniform", "multinomial"], _NO_RANDOM),
}
"""By a word in the op's name."""


def refuse_unsupported(nodes: Sequence[Node]) -> None:
    lines = [
        f"{describe_location(locations.of_node(node))}: error: {obstacle}"
        for node in nodes
        if (obstacle := _obstacle(node))
    ]
    if lines:
        raise CompileError("\n".join(dict.fromkeys(lines)))


def _obstacle(node: Node) -> str | None:
    op: Any = node.target
    name = str(op if isinstance(op, OpOverload) else getattr(op, "__name__", op))
    if not graphs.is_supported(op):
        hint = next((hint for word, hint in _HINTS.items() if word in name), _OTHERWISE)
        return f"{name} is not supported: {hint}"
    given = calls.named_arguments(node) if isinstance(op, OpOverload) else {}
    if not isinstance(given.get("indices"), Sequence):
        return None
    indices = {n: x.meta["val"] for n, x in enumerate(given["indices"]) if x is not None}
    masks = [axis for axis, index in indices.items() if index.dtype in (torch.bool, torch.uint8)]
    if not masks:
        return None
    if "values" not in given:
        return f"{name} by a mask is not supported: {_DATA_SIZED}"
    if len(indices) == len(masks) == 1:
        untouched = given["x"].meta["val"].ndim - masks[0] - indices[masks[0]].ndim
        shape = given["values"].meta["val"].shape
        if all(isinstance(n, int) and n == 1 for n in shape[: max(len(shape) - untouched, 0)]):
            return None
    return f"{name} is not supported in this form: {_ONE_MASK}"


def refuse_modes(nodes: Sequence[Node]) -> None:
    """The refusals that a decomposition would hide."""
    for node in nodes:
        if not isinstance(node.target, OpOverload) or node.target.namespace != "aten":
            continue
        name, given = calls.op_name(node.target), calls.named_arguments(node)
        trains = given.get("train") or given.get("training") or given.get("use_input_stats")
        drops = given.get("dropout_p") or (trains and (given.get("p") or given.get("dropout")))
        if drops or (trains and given.get("running_mean") is not None):
            reason = f"{name} is in training mode; call .eval() on the module first"
            raise LocatedError(locations.of_node(node), reason)
        # Eager blends integers in fixed point, which the decomposition does not reproduce.
        blends = "upsample" in name and "nearest" not in name
        if blends and not node.meta["val"].is_floating_point():
            reason = f"{name} of integers is not supported; cast the image to a float"
            raise LocatedError(locations.of_node(node), reason)


def refuse_changed_state(program: ExportedProgram) -> None:
    results: Any = program.graph.output_node().args[0]
    for spec, node in zip(program.graph_signature.output_specs, results, strict=True):
        if spec.kind not in (OutputKind.USER_OUTPUT, OutputKind.USER_INPUT_MUTATION):
            raise changed_state(str(spec.target or spec.kind.name), node)


def changed_state(target: str, node: object) -> CompileError:
    return LocatedError(
        locations.of_node(node) if isinstance(node, Node) else ir.Location.current,
        f"the module changes {tensors.own_name(target)}, but a program's weights are constant; "
        "call .eval() first, or pass the state as an input",
    )
