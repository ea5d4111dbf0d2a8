"""Brings an exported program down to the ops that have converters, or says what stands in the way.

PyTorch's rewrite traces the whole graph again, so it runs only for a graph that needs it.
"""

import contextlib
import copy
import logging
import warnings
from collections.abc import Iterator
from typing import Any

import torch
from torch._decomp import get_decompositions
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node

from tensorc.dialects.diagnostics import CompileError, LocatedError
from tensorc.frontends.torch import custom, graphs, limits, locations, mutation, tensors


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
    limits.refuse_modes(all_calls(program))
    expands = any(map(custom.is_registered, all_calls(program)))
    writes = any(mutation.has_visible_writes(module.graph) for module in _modules(program))
    if writes or not all(graphs.is_supported(node.target) for node in all_calls(program)):
        with reporting("PyTorch cannot rewrite the graph", _advice(program) if writes else ""):
            if writes or expands:
                program = copy.copy(program)
                program._graph_module = copy.deepcopy(program.graph_module)
                mutation.make_dropout_an_alias(program.graph_module)
                custom.expand(program.graph_module)
            program = program.run_decompositions(
                decompositions(all_calls(program), writes or expands)
            )
    limits.refuse_unsupported(all_calls(program))
    return program


def _advice(program: ExportedProgram) -> str:
    """Functionalisation fails obscurely on a write to a tensor that another one overlaps."""
    owners: dict[int, str] = {}
    for name, tensor in program.named_buffers():
        if tensor.layout == torch.strided and tensor.numel():
            first = owners.setdefault(tensor.untyped_storage().data_ptr(), name)
            if first != name:
                pair = " and ".join(map(tensors.own_name, (first, name)))
                return f". {pair} share memory; if forward writes to one, make it a clone"
    return ""


def all_calls(program: ExportedProgram) -> list[Node]:
    """The calls in the graph and in its subgraphs."""
    nodes = [node for module in _modules(program) for node in module.graph.nodes]
    return [node for node in nodes if node.op == "call_function"]


def _modules(program: ExportedProgram) -> list[GraphModule]:
    return [module for module in program.graph_module.modules() if isinstance(module, GraphModule)]


def decompositions(nodes: list[Node], writes: bool) -> dict[Any, Any]:
    table = torch.export.default_decompositions().materialize()
    # The converters of norms leave running statistics alone.
    opened = {node.target for node in nodes if mutation.updates_statistics(node)}
    if opened:
        opened.add(torch.ops.aten.batch_norm.default)
        table |= get_decompositions([torch.ops.aten._native_batch_norm_legit_functional])
    table |= custom.DECOMPOSITIONS
    return {
        op: rule
        for op, rule in table.items()
        if op in opened or not graphs.is_supported(op) or (writes and mutation.hides_aliases(op))
    }
