"""`torch.compile(model, backend="tensorc")`, for inference.

Dynamo cuts the model into graphs, and guards what each assumes of its inputs. AOTAutograd frees a
graph of writes and aliases, and replays those around each call. What is left becomes a program.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import torch
from torch.fx import GraphModule

from tensorc import pipeline
from tensorc.dialects import progress
from tensorc.dialects.context import mlir_context
from tensorc.dialects.diagnostics import CompileError
from tensorc.frontends.torch import dynamo, gradients
from tensorc.frontends.torch.dynamo import Run
from tensorc.frontends.torch.freezing import Programs
from tensorc.frontends.torch.functional import FunctionalGraph
from tensorc.lowering.targets import find_targets
from tensorc.runtime.program import checked_threads

__all__ = ["compile_graph"]


@dataclass(frozen=True)
class _Options:
    """As for `tensorc.compile`, but for `freeze`."""

    target: str = "cpu"
    threads: int | None = None
    strict: bool = False
    tf32: bool = False
    emulate: bool = False
    freeze: bool = True
    """Compile parameters and buffers in, rather than pass them on each call."""


def compile_graph(
    module: GraphModule,
    example_inputs: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """PyTorch calls this with each graph. Native code is built when the graph first runs."""
    chosen = _checked(options or {}, mode)

    def compile_functional(traced: GraphModule, constant: list[int]) -> Run:
        graph = FunctionalGraph(traced)

        def build(frozen: Mapping[int, torch.Tensor]) -> Run:
            settings = pipeline.Options(chosen.target, chosen.strict, chosen.tf32)
            with progress.shown(), mlir_context():
                model, bind = graph.convert(frozen)
                return bind(pipeline.build_program(model, settings, chosen.threads, chosen.emulate))

        return Programs(build, list(filter(graph.can_freeze, constant)) if chosen.freeze else [])

    compiled = dynamo.functionalize(module, example_inputs, compile_functional)
    return gradients.refusing_backward(compiled, module)


def _checked(options: Mapping[str, Any], mode: str | None) -> _Options:
    known = [field.name for field in fields(_Options)]
    unknown = [f"option {name!r}" for name in options if name not in known]
    if unknown or mode:
        found = unknown[0] if unknown else f"mode {mode!r}"
        raise CompileError(f"the backend tensorc has no {found}; its options are {known}")
    chosen = _Options(**options)
    find_targets(chosen.target)
    checked_threads(chosen.threads)
    return chosen
