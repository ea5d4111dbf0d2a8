"""Brings an exported program down to the ops that have converters, or says what stands in the way.

PyTorch's rewrite traces the whole graph again, so it runs only for a graph that needs it.
"""

import contextlib
import logging
import warnings
from collections.abc import Iterator
from typing import Any

import torch
from mlir import ir
from torch._decomp import get_decompositions
from torch._ops import OpOverload
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind
from torch.fx import GraphModule, Node

from tensorc.dialects.diagnostics import CompileError, LocatedError, describe_location
from tensorc.frontends.torch import calls, graphs, locations, mutation, tensors

_DECOMPOSED_CORE_OPS = ("upsample_nearest2d", "upsample_bilinear2d", "grid_sampler_2d")
"""Export keeps these whole, though PyTorch can decompose them."""

_HINTS = {
    "there is no scatter yet; build the result with where, cat or slice assignment": (
        "scatter",
        "index_add",
        "index_copy",
        "index_reduce",
        "put",
    ),
    "there is no sort yet; max, argmax and their kin are supported": (
        "sort",
        "topk",
        "kthvalue",
        "median",
        "unique",
    ),
    "its result's size depends on the data; keep the size and mask with where": (
        "nonzero",
        "masked_select",
    ),
    "compiled programs draw no random numbers; pass them as an input": (
        "rand",
        "bernoulli",
        "normal",
        "uniform",
        "multinomial",
    ),
}
_DEFAULT_HINT = "write it with other ops, or compute it outside the module"


@contextlib.contextmanager
def reporting(what: str, advice: str = "") -> Iterator[None]:
    """Turn a failure inside PyTorch into a `CompileError`, in place of its logs and warnings."""
    disabled = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except CompileError:
        raise
    except Exception as problem:
        summary = str(problem).strip().partition("\n")[0]
        reason = f"{what}: {type(problem).__name__}: {summary}"
        if type(problem).__name__ == "GuardOnDataDependentSymNode":
            reason = (
                f"{what}: Python needs a value here that is known only at run time; "
                "use torch.cond, torch.while_loop or torch.where"
            )
        raise LocatedError(locations.of_exception(problem), reason + advice) from problem
    finally:
        logging.disable(disabled)


def prepare(program: ExportedProgram) -> ExportedProgram:
    _refuse_training(program)
    writes = any(mutation.has_visible_writes(module.graph) for module in _modules(program))
    if writes or _unsupported(program):
        with reporting("PyTorch cannot rewrite the graph"):
            program = mutation.with_dropout_as_alias(program) if writes else program
            program = program.run_decompositions(_decompositions(writes))
    _refuse_unsupported(program)
    _refuse_changed_state(program)
    return program


def all_calls(program: ExportedProgram) -> list[Node]:
    """The calls in the graph and in its subgraphs."""
    nodes = [node for module in _modules(program) for node in module.graph.nodes]
    return [node for node in nodes if node.op == "call_function"]


def _modules(program: ExportedProgram) -> list[GraphModule]:
    return [module for module in program.graph_module.modules() if isinstance(module, GraphModule)]


def _decompositions(writes: bool) -> dict[Any, Any]:
    table = torch.export.default_decompositions().materialize()
    table |= get_decompositions([getattr(torch.ops.aten, name) for name in _DECOMPOSED_CORE_OPS])
    return {
        op: rule
        for op, rule in table.items()
        if not graphs.is_supported(op) or (writes and mutation.hides_aliases(op))
    }


def _unsupported(program: ExportedProgram) -> list[Node]:
    return [node for node in all_calls(program) if not graphs.is_supported(node.target)]


def _refuse_unsupported(program: ExportedProgram) -> None:
    lines = {}
    for node in _unsupported(program):
        name = str(node.target) if isinstance(node.target, OpOverload) else _name(node.target)
        hints = (hint for hint, words in _HINTS.items() if any(word in name for word in words))
        place = describe_location(locations.of_node(node))
        lines[place, name] = (
            f"{place}: error: {name} is not supported: {next(hints, _DEFAULT_HINT)}"
        )
    if lines:
        raise CompileError("\n".join(lines.values()))


def _name(target: Any) -> str:
    return str(getattr(target, "__name__", target))


def _refuse_training(program: ExportedProgram) -> None:
    for node in all_calls(program):
        if not isinstance(node.target, OpOverload) or node.target.namespace != "aten":
            continue
        given = calls.named_arguments(node)
        trains = given.get("train") or given.get("training") or given.get("use_input_stats")
        drops = given.get("dropout_p") or (trains and (given.get("p") or given.get("dropout")))
        if drops or (trains and given.get("running_mean") is not None):
            name = calls.op_name(node.target)
            reason = f"{name} is in training mode; call .eval() on the module first"
            raise LocatedError(locations.of_node(node), reason)


def _refuse_changed_state(program: ExportedProgram) -> None:
    results: Any = program.graph.output_node().args[0]
    for spec, node in zip(program.graph_signature.output_specs, results, strict=True):
        if spec.kind in (OutputKind.USER_OUTPUT, OutputKind.USER_INPUT_MUTATION):
            continue
        location = locations.of_node(node) if isinstance(node, Node) else ir.Location.current
        raise LocatedError(location, changed_state(str(spec.target or spec.kind.name)))


def changed_state(name: str) -> str:
    return (
        f"the module changes {tensors.own_name(name)}, but a program's weights are constant; "
        "call .eval() first, or pass the state as an input"
    )
