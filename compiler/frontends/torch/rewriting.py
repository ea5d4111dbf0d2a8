"""Brings an exported program down to the ops that have converters, or says what stands in the way.

PyTorch's rewrite traces the whole graph again, so it runs only for a graph that needs it.
"""

import contextlib
import logging
import warnings
from collections.abc import Iterator
from typing import Any

import torch
from torch._decomp import get_decompositions
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node

from tensorc.dialects.diagnostics import CompileError, LocatedError
from tensorc.frontends.torch import graphs, limits, locations, mutation

_DECOMPOSED_CORE_OPS = ("upsample_nearest2d", "upsample_bilinear2d", "grid_sampler_2d")
"""Export keeps these whole, though PyTorch can decompose them."""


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
    writes = any(mutation.has_visible_writes(module.graph) for module in _modules(program))
    if writes or not all(graphs.is_supported(node.target) for node in all_calls(program)):
        with reporting("PyTorch cannot rewrite the graph"):
            program = mutation.with_dropout_as_alias(program) if writes else program
            program = program.run_decompositions(_decompositions(writes))
    limits.refuse_unsupported(all_calls(program))
    limits.refuse_changed_state(program)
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
