"""tc-compile's sources that are language models."""

import argparse
import sys
from pathlib import Path

from tensorc.dialects.model import Model
from tensorc.llm import checkpoints, compiler_process
from tensorc.llm.checkpoints import layout
from tensorc.llm.extras import naming_the_extra
from tensorc.llm.settings import Settings
from tensorc.runtime import artifact as artifacts
from tensorc.runtime.errors import CompileError


def is_language_model(source: str) -> bool:
    """A hub id or a checkpoint. A mistyped file name is not looked for on the hub."""
    path = Path(source)
    if path.is_dir() or path.name == "config.json" or source.endswith(layout.WEIGHTS):
        return True
    is_other_model = path.suffix.lower() in (".onnx", ".mlir", ".pt2")
    return not is_other_model and (not path.suffix or "/" in source)


def save(options: argparse.Namespace) -> None:
    path = _locate(options)
    with artifacts.replacing(options.output) as file:
        compiler_process.compile_into(file, path, _settings(options))
    if options.remarks:
        for remark in artifacts.Artifact.open(options.output).manifest.remarks:
            print(remark, file=sys.stderr)


def trace(options: argparse.Namespace) -> Model:
    from tensorc.llm import compiling

    path = _locate(options)
    with naming_the_extra():
        return compiling.trace(path, _settings(options))


def _locate(options: argparse.Namespace) -> Path:
    with naming_the_extra():
        path = checkpoints.locate(options.source)
    output = Path(options.output)
    if output.exists() and any(map(output.samefile, checkpoints.files(path))):
        raise CompileError(f"cannot write {output}: it is part of the source")
    return path


def _settings(options: argparse.Namespace) -> Settings:
    return Settings(options.weights, options.target, options.context, options.strict, options.tf32)
