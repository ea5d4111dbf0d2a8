"""`tensorc.compile` and `tensorc.trace`."""

import os
import sys
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from tensorc import pipeline
from tensorc.dialects import progress
from tensorc.dialects.context import mlir_context
from tensorc.dialects.diagnostics import CompileError
from tensorc.dialects.model import Model
from tensorc.frontends import entries, mlir
from tensorc.frontends.examples import DynamicAxes, Request
from tensorc.lowering.targets import find_targets
from tensorc.runtime.program import Program, checked_threads


def trace(
    source: Any,
    /,
    *example_inputs: Any,
    kwargs: Mapping[str, Any] | None = None,
    dynamic: DynamicAxes | None = None,
    static: Collection[str] = (),
) -> Model:
    """`source` in the tc dialect. `str` of the result is its text, and `save(path)` writes it."""
    request = Request(example_inputs, kwargs or {}, dynamic or {}, static)
    with mlir_context():
        if isinstance(source, Mapping) and not callable(source):
            return _trace_entries(entries.checked(source, request))
        return _trace_one(source, request)


def _trace_one(source: Any, request: Request) -> Model:
    if isinstance(source, str | os.PathLike):
        return _read(Path(source), request)
    if is_from_onnx(source):
        return _trace_onnx(source, request)
    if is_from_torch(source):
        return _trace_torch(source, request)
    if not callable(source):
        raise CompileError(
            f"cannot compile a {type(source).__name__}; pass a NumPy function, a module, an "
            "ExportedProgram, an onnx.ModelProto, the path of a .onnx, .mlir or .pt2 file, or a "
            "dict of Entry"
        )
    from tensorc.frontends import numpy as numpy_frontend

    return numpy_frontend.trace(source, request)


def _trace_entries(sources: Mapping[str, tuple[Any, Request]]) -> Model:
    parts = {name: _trace_one(*pair) for name, pair in sources.items()}
    files = [name for name, pair in sources.items() if isinstance(pair[0], str | os.PathLike)]
    for name in files:
        # This inlines a file's private functions, and refuses one of a later stage.
        pipeline.run_stages(parts[name].module, pipeline.Options(), "tc")
    return entries.merge(parts, files)


def compile(
    source: Any,
    /,
    *example_inputs: Any,
    kwargs: Mapping[str, Any] | None = None,
    target: str = "cpu",
    dynamic: DynamicAxes | None = None,
    static: Collection[str] = (),
    strict: bool = False,
    threads: int | None = None,
    emulate: bool = False,
    tf32: bool = False,
    weights: str | None = None,
) -> Program:
    """Compile `source` for inputs like the examples.

    A dict from names to `Entry`s gives one program with those entry points.

    kwargs: example keyword inputs.
    target: "cpu" for this machine, or a name such as "cpu:x86-64-v3" or "cuda:sm_80". With
        several CPUs, as in "cpu:x86-64-v3,cpu:x86-64", the fastest that can run is used.
    dynamic: input position or name -> axis -> the name of a size that may vary between calls.
    static: the parameters whose values are compiled in.
    strict: keep loops over floats, direct convolutions, dequantised products and written-out
        attention, whose faster forms round differently.
    threads: how many a call uses; by default, as many as this process may run.
    emulate: run a GPU target's kernels on the host, slowly and with checks, for testing.
    tf32: let a GPU's matrix units round the operands of float32 products to 10 bits of fraction.
    weights: "q8_0", "q4_0", "bf16" or "f32" rounds the constant matrices of products to that
        format. Unless `strict`, what multiplies them may be rounded too, to 8 bits or bfloat16.
    """
    find_targets(target)
    checked_threads(threads)
    options = pipeline.Options(target, strict, tf32, weights=weights)
    with progress.shown():
        model = trace(source, *example_inputs, kwargs=kwargs, dynamic=dynamic, static=static)
        with mlir_context():
            return pipeline.build_program(model, options, threads, emulate)


def _read(path: Path, request: Request) -> Model:
    if path.suffix == ".pt2":
        return _trace_torch(path, request)
    if path.suffix == ".onnx":
        return _trace_onnx(path, request)
    if path.suffix != ".mlir":
        raise CompileError(f"cannot compile {path}: tensorc reads .onnx, .mlir and .pt2 files")
    if request.dynamic or request.static:
        raise CompileError(f"{path} states its own sizes, so it takes no `dynamic` or `static`")
    return mlir.read(path)


def is_from_onnx(source: object) -> bool:
    onnx = sys.modules.get("onnx")
    return onnx is not None and isinstance(source, onnx.ModelProto)


def _trace_onnx(source: Any, request: Request) -> Model:
    try:
        from tensorc.frontends import onnx as onnx_frontend
    except ModuleNotFoundError as missing:
        raise CompileError(f"{missing}; install tensorc with its extra `onnx`") from None
    return onnx_frontend.trace(source, request)


def is_from_torch(source: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(source, torch.nn.Module | torch.export.ExportedProgram)


def _trace_torch(source: Any, request: Request) -> Model:
    try:
        from tensorc.frontends import torch as torch_frontend
    except ModuleNotFoundError as missing:
        raise CompileError(f"{missing}; install tensorc with its extra `torch`") from None
    return torch_frontend.trace(source, request)
