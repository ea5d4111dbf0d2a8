"""What a graph may not do, and what to tell its author."""

from collections.abc import Sequence
from typing import Any

import torch
from torch._ops import HigherOrderOperator, OpOverload
from torch.fx import Node

from tensorc.dialects.diagnostics import CompileError, LocatedError, describe_location
from tensorc.frontends.torch import calls, custom, graphs, locations, ops_complex
from tensorc.frontends.torch.scalars import NO_COMPLEX

_ONE_MASK = "a mask must be the only tensor index; combine masks with &, or use torch.where"
_DATA_SIZED = (
    "the size of its result depends on the data; "
    "keep the size and mask instead, as in torch.where(mask, x, 0)"
)
_NO_RANDOM = "compiled programs draw no random numbers; pass them as an input"
_NO_GRADIENTS = "compiled programs are for inference; compute gradients outside the module"
_NO_STORAGE = "it reads or changes a tensor's storage; use shapes, reshape and slices"
_OTHERWISE = "write it with other ops, or compute it outside the module"

_HINTS = {
    **dict.fromkeys(["unique", "bincount"], _DATA_SIZED),
    **dict.fromkeys(["cauchy", "exponential", "geometric", "normal", "uniform"], _NO_RANDOM),
    **dict.fromkeys(["stride", "storage_offset", "is_contiguous", "resize"], _NO_STORAGE),
    "backward": _NO_GRADIENTS,
}
"""By a word in the op's name, where its tags do not tell."""


def reason_against(op: Any) -> str | None:
    """Why an op without a converter has none, unless it is only that none has been written."""
    tags = getattr(op, "tags", ())
    if torch.Tag.nondeterministic_seeded in tags:
        return _NO_RANDOM
    if torch.Tag.dynamic_output_shape in tags:
        return _DATA_SIZED
    is_aten = getattr(op, "namespace", None) == "aten"
    return next((hint for word, hint in _HINTS.items() if is_aten and word in str(op)), None)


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
    if getattr(op, "__name__", "").startswith("auto_functionalized"):
        op = node.args[0]
    if custom.is_custom(op):
        return f"{op} is a custom op; write it with other ops under tensorc.register_decomposition"
    name = str(op if isinstance(op, OpOverload) else getattr(op, "__name__", op))
    if not graphs.is_supported(op):
        return f"{name} is not supported: {reason_against(op) or _OTHERWISE}"
    found = calls.find_converter(op) if isinstance(op, OpOverload) else None
    if found is None:
        is_nested = isinstance(op, HigherOrderOperator) and "wrap" not in name
        return f"{name}: {NO_COMPLEX}" if is_nested and ops_complex.involves(node) else None
    if ops_complex.adapt(node, found[0]) is None:
        return f"{name}: {NO_COMPLEX}"
    given = calls.named_arguments(node)
    if op is torch.ops.aten.repeat_interleave.Tensor and given["output_size"] is None:
        return f"{name} needs output_size: without it, {_DATA_SIZED}"
    if not isinstance(given.get("indices"), Sequence):
        return None
    indices = {n: x.meta["val"] for n, x in enumerate(given["indices"]) if x is not None}
    masks = [axis for axis, index in indices.items() if index.dtype in (torch.bool, torch.uint8)]
    if not masks:
        return None
    if "values" not in given:
        return f"{name} by a mask is not supported: {_DATA_SIZED}"
    return None if len(indices) == 1 else f"{name} is not supported in this form: {_ONE_MASK}"


def refuse_modes(nodes: Sequence[Node]) -> None:
    """The refusals that a decomposition would hide."""
    for node in nodes:
        if not isinstance(node.target, OpOverload) or node.target.namespace != "aten":
            continue
        name, given = calls.op_name(node.target), calls.named_arguments(node)
        # To `native_dropout`, None means True.
        trains = given.get("train", False) in (True, None) or given.get("training")
        drops = given.get("dropout_p") or (trains and (given.get("p") or given.get("dropout")))
        if drops:
            reason = f"{name} is in training mode; call .eval() on the module first"
            raise LocatedError(locations.of_node(node), reason)
        # Eager blends integers in fixed point, which the decomposition does not reproduce.
        blends = "upsample" in name and "nearest" not in name
        if blends and not node.meta["val"].is_floating_point():
            reason = f"{name} of integers is not supported; cast the image to a float"
            raise LocatedError(locations.of_node(node), reason)
