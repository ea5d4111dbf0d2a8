"""The ONNX frontend: a file or a `ModelProto` to the tc dialect.

Reading order: `reading` opens the model, and `survey` refuses what cannot be converted. `entry`
builds the function. `graphs` converts node by node, through the table in `calls`, which the modules
`ops_*` fill. `contents` follows the arithmetic on shapes.
"""

import importlib
import pkgutil
from pathlib import Path

import numpy as np
from onnx import ModelProto

from tensorc.dialects.diagnostics import CompileError
from tensorc.dialects.model import Model
from tensorc.dialects.types import Array
from tensorc.frontends.examples import Request
from tensorc.frontends.onnx import entry
from tensorc.frontends.onnx.reading import Source, run_time_inputs
from tensorc.runtime.arrays import as_array
from tensorc.runtime.errors import InputError

__all__ = ["trace"]

for _module in pkgutil.iter_modules(__path__):
    if _module.name.startswith("ops_"):
        importlib.import_module(f"{__name__}.{_module.name}")


def trace(model: ModelProto | Path, request: Request) -> Model:
    """Call inside `mlir_context`."""
    source = Source(model)
    if request.dynamic:
        raise CompileError(f"{source.name} states its own dynamic sizes, so it takes no `dynamic`")
    static = [request.static] if isinstance(request.static, str) else request.static
    return entry.build(source, entry.Inputs(_examples(source, request), static))


def _examples(source: Source, request: Request) -> dict[str, Array]:
    names = [info.name for info in run_time_inputs(source.proto.graph)]
    if len(request.args) > len(names) or not request.kwargs.keys() <= set(
        names[len(request.args) :]
    ):
        raise CompileError(
            f"the examples do not fit the inputs of {source.name}, which are {names}"
        )
    given = {**dict(zip(names, request.args, strict=False)), **request.kwargs}
    try:
        return {name: np.asarray(as_array(value, name)) for name, value in given.items()}
    except InputError as problem:
        raise CompileError(str(problem)) from None
