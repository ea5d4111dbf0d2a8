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
from tensorc.frontends.torch import custom, fast_paths, graphs, limits, locations, mutation, tensors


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
    writes = any(mutation.has_visible_writes(x.graph) for x in _modules(program.graph_module))
    if writes or not all(graphs.is_supported(node.target) for node in all_calls(program)):
        with reporting("PyTorch cannot rewrite the graph", _advice(program) if writes else ""):
            if writes or expands:
                program = copy.copy(program)
                program._graph_module = copy.deepcopy(program.graph_module)
                mutation.make_dropout_an_alias(program.graph_module)
                custom.expand(program.graph_module)
            statistics = any(map(mutation.updates_statistics, all_calls(program)))
            program = program.run_decompositions(decompositions(writes or expands, statistics))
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
    return calls_in(program.graph_module)


def calls_in(root: GraphModule) -> list[Node]:
    """The calls in the graph and in its subgraphs."""
    nodes = [node for module in _modules(root) for node in module.graph.nodes]
    return [node for node in nodes if node.op == "call_function"]


def _modules(root: GraphModule) -> list[GraphModule]:
    return [module for module in root.modules() if isinstance(module, GraphModule)]


def decompositions(writes: bool, statistics: bool) -> dict[Any, Any]:
    """For a graph that may write to tensors, or update the running statistics of norms."""
    table = torch.export.default_decompositions().materialize()
    # The converters of norms leave running statistics alone.
    aten = torch.ops.aten
    opened = [aten.batch_norm.default, aten.instance_norm.default] if statistics else []
    table |= get_decompositions([aten._native_batch_norm_legit_functional])
    table |= fast_paths.DECOMPOSITIONS | custom.DECOMPOSITIONS
    return {
        op: rule
        for op, rule in table.items()
        if op in opened or not graphs.is_supported(op) or (writes and mutation.hides_aliases(op))
    }
