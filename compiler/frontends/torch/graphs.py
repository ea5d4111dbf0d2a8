"""Converts one FX graph, node by node."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import torch
from mlir import ir
from torch._ops import HigherOrderOperator, OpOverload
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from tensorc.dialects import dims
from tensorc.dialects.builder import Builder
from tensorc.dialects.diagnostics import InvalidOp, blaming
from tensorc.frontends.observing import observed
from tensorc.frontends.torch import (  # noqa: F401 - importing ops_* fills the table of converters
    calls,
    control_flow,
    locations,
    ops_activations,
    ops_complex,
    ops_creation,
    ops_embeddings,
    ops_indexing,
    ops_layers,
    ops_matrices,
    ops_movement,
    ops_norms,
    ops_ordering,
    ops_pointwise,
    ops_products,
    ops_recurrent,
    ops_reductions,
    ops_resampling,
    ops_scattering,
    ops_special,
    ops_strided,
    ops_windows,
    scalars,
    tensors,
)
from tensorc.frontends.torch.calls import Call
from tensorc.frontends.torch.symbols import Symbols

_NO_OPS = (torch._C._set_grad_enabled,)


def is_supported(target: Any) -> bool:
    if isinstance(target, OpOverload):
        return calls.find_converter(target) is not None
    if isinstance(target, HigherOrderOperator):
        return target.__name__ in control_flow.CONVERTERS
    return (
        target in (operator.getitem, torch.sym_sum, torch.sym_ite, *_NO_OPS)
        or target in scalars.FUNCTIONS
    )


def convert(b: Builder, outer: Symbols, module: GraphModule, *inputs: Any) -> list[Any]:
    """The graph's results, as a flat list."""
    symbols = Symbols(outer)
    values: dict[Node, Any] = {}
    for node, value in zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True):
        values[node] = value
        if isinstance(value, int | dims.Expr) and isinstance(node.meta.get("val"), torch.SymInt):
            symbols.learn(node.meta["val"], value)
    for node in module.graph.nodes:
        if node.op == "get_attr":
            inner = operator.attrgetter(node.target)(module)
            if isinstance(inner, torch.Tensor):
                values[node] = b.constant(tensors.to_array(inner, node.name))
            else:
                values[node] = functools.partial(convert, b, symbols, inner)
        elif node.op == "call_function":
            with locations.of_node(node) as location, blaming(location):
                values[node] = _convert_node(Call(b, node, symbols), values)
    results = map_arg(module.graph.output_node().args[0], values.__getitem__)
    return list(results) if isinstance(results, Sequence) else [results]


@observed
def _convert_node(call: Call, values: dict[Node, Any]) -> Any:
    return _settle(call, _convert_call(call, values), call.node.meta.get("val"))


def _convert_call(call: Call, values: dict[Node, Any]) -> Any:
    target: Any = call.node.target
    if isinstance(target, OpOverload):
        found = calls.find_converter(target)
        assert found is not None
        converter, names = found
        adapted, given = ops_complex.adapt(call.node, converter), calls.named_arguments(call.node)
        assert adapted is not None
        return adapted(call, **{name: map_arg(given[name], values.get) for name in names})
    args: Any = map_arg(call.node.args, values.get)
    if isinstance(target, HigherOrderOperator):
        return control_flow.CONVERTERS[target.__name__](call, *args)
    if target is operator.getitem:
        return args[0][args[1]]
    if target is torch.sym_sum:
        add = functools.partial(scalars.apply, call.b, operator.add)
        return functools.reduce(add, args[0] if len(args) == 1 else args)
    if target is torch.sym_ite:
        return call.b.select(*(scalars.to_tensor(call.b, x) for x in args))
    if target in _NO_OPS:
        return None
    if target is round and len(args) > 1:
        raise InvalidOp("round(x, digits) of a run-time number is not supported")
    return scalars.apply(call.b, target, *args)


def _settle(call: Call, result: Any, example: Any) -> Any:
    """`result` with the dtype and the sizes that PyTorch inferred."""
    b = call.b
    if isinstance(result, tuple | list):
        examples = example if isinstance(example, tuple | list) else [example] * len(result)
        return [_settle(call, *pair) for pair in zip(result, examples, strict=True)]
    if isinstance(result, scalars.Complex):
        real, imag = (_settle(call, part, example) for part in (result.real, result.imag))
        return scalars.Complex(real, imag) if example.is_complex() else real
    if not isinstance(result, ir.Value):
        if isinstance(example, torch.SymInt):
            call.symbols.learn(example, result)
        return result
    if isinstance(example, torch.SymInt | torch.SymFloat | torch.SymBool | int | float):
        return _settle(call, scalars.from_tensor(b, result), example)
    if not isinstance(example, torch.Tensor):
        return result
    if b.rank(result) != example.ndim:
        raise InvalidOp(f"{call.node.target} gave {b.type(result)}, not rank {example.ndim}")
    shape = list(map(call.inferred_size, b.shape(result), example.shape))
    return b.cast(b.reshape(result, shape), tensors.dtype_of(example.dtype.to_real()))
