"""Decides whether a graph's in-place ops can be read as ordinary ones.

Export routes later uses of a tensor to the op that wrote to it. So a write is harmless unless
something else still reads the same memory: an earlier view, or the caller. Only then is the graph
functionalised, which means tracing it a second time.
"""

from typing import Any

import torch
from torch import _C
from torch._ops import OpOverload
from torch.fx import Graph, GraphModule, Node

from tensorc.frontends.torch import calls
from tensorc.frontends.torch.ops_layers import DROPOUTS

_ALWAYS_FRESH = {
    *("linalg_det", "det", "linalg_slogdet", "slogdet", "logdet", "linalg_inv", "inverse"),
    *("linalg_solve", "linalg_solve_ex", "linalg_cholesky", "linalg_lu_factor", "bilinear"),
    "rrelu",
    *("linear", "matmul", "conv1d", "conv2d", "conv3d", "scaled_dot_product_attention"),
    *("conv_transpose1d", "conv_transpose2d", "conv_transpose3d", "softmax", "log_softmax"),
    *("batch_norm", "layer_norm", "group_norm", "instance_norm", "rms_norm", "relu6"),
    *("max_pool1d", "max_pool2d", "max_pool3d", "adaptive_avg_pool2d", "where"),
}
"""Composite ops that never return an operand. Others may, with no sign of it in their schema."""


def has_visible_writes(graph: Graph) -> bool:
    position = {node: n for n, node in enumerate(graph.nodes)}
    sharing: dict[Node, set[Node]] = {}
    for node in graph.nodes:
        if updates_statistics(node):
            return True
        for target in _written(node):
            is_first = isinstance(target, Node) and target is node.args[0]
            if not is_first or any(
                alias.op == "placeholder"
                or any(position[user] > position[node] for user in alias.users)
                for alias in sharing[target]
            ):
                return True
        group = {node}.union(*(sharing[source] for source in _may_alias(node)))
        sharing.update(dict.fromkeys(group, group))
    return False


def updates_statistics(node: Node) -> bool:
    """Whether `node` is a norm that writes to its running statistics, which its schema hides."""
    given = calls.named_arguments(node) if isinstance(node.target, OpOverload) else {}
    trains = given.get("training") or given.get("use_input_stats")
    return bool(trains) and given.get("running_mean") is not None


def _written(node: Node) -> list[Any]:
    if not isinstance(node.target, OpOverload) or not node.target._schema.is_mutable:
        return []
    if calls.op_name(node.target) == "detach":
        return []
    given = calls.named_arguments(node).values()
    targets = [
        value
        for argument, value in zip(node.target._schema.arguments, given, strict=True)
        if argument.alias_info and argument.alias_info.is_write
    ]
    return [target for target in targets if target is not None]


def hides_aliases(op: Any) -> bool:
    """Whether `op` may return an operand, or a view of one, though its schema does not say so."""
    if calls.op_name(op) in _ALWAYS_FRESH or any(x.alias_info for x in op._schema.returns):
        return False
    return bool(op.has_kernel_for_dispatch_key(_C.DispatchKey.CompositeImplicitAutograd))


def make_dropout_an_alias(root: GraphModule) -> None:
    """An idle dropout returns its input, but functionalisation would take it for a copy."""
    for module in root.modules():
        if not isinstance(module, GraphModule):
            continue
        for node in module.graph.nodes:
            if isinstance(node.target, OpOverload) and calls.op_name(node.target) in DROPOUTS:
                node.target, node.args, node.kwargs = (
                    torch.ops.aten.alias.default,
                    node.args[:1],
                    {},
                )
        module.recompile()


def _may_alias(node: Node) -> list[Node]:
    op = node.target
    if not isinstance(op, OpOverload) or op.namespace != "aten" or hides_aliases(op):
        return node.all_input_nodes
    return node.all_input_nodes[:1] if any(x.alias_info for x in op._schema.returns) else []
