"""The PyTorch frontend: a module or an exported program, through `torch.export`, to the tc dialect.

Reading order: `exporting` and `sources` turn a source into graphs. `rewriting` frees each of writes
and of ops that have no converter, and `limits` refuses what is left. `entry` builds the function,
with `assumptions` as run-time checks. `graphs` converts node by node, through the table in `calls`.

For `torch.compile`, `dynamo` stands in for export, and `functional` for `entry`. `freezing` keeps a
program for each set of parameters.
"""

from pathlib import Path

import torch
from torch.export import ExportedProgram

from tensorc.dialects.diagnostics import CompileError
from tensorc.dialects.model import Model
from tensorc.frontends.examples import Request
from tensorc.frontends.torch import entry, exporting, sources

__all__ = ["trace"]


def trace(source: torch.nn.Module | ExportedProgram | Path, request: Request) -> Model:
    """Call inside `mlir_context`."""
    if isinstance(source, torch.nn.Module):
        return entry.build(exporting.from_module(source, request))
    if request.dynamic or request.static:
        raise CompileError(
            "an exported program keeps the dynamic sizes and constants that it was exported with; "
            "drop dynamic= and static=, or compile the module itself"
        )
    program = sources.load(source) if isinstance(source, Path) else source
    return entry.build(sources.from_program(program))
