"""Modules as text on their way out of a tool. "-" stands for a standard stream."""

import os
from pathlib import Path

from mlir import ir

from tensorc.dialects.model import WEIGHTS_FILE

STREAM = "-"


def is_stream(path: str) -> bool:
    """Whether `path` is something like a pipe, beside which no other file can lie."""
    return path == STREAM or (os.path.exists(path) and not os.path.isfile(path))


def repoint_weights(module: ir.Module, source: str, output: str) -> None:
    """Name the weights of a module read from `source` so that they are found from `output`."""
    named = module.operation.attributes.get(WEIGHTS_FILE)
    if not isinstance(named, ir.StringAttr):
        return
    weights = (Path.cwd() if is_stream(source) else Path(source).parent) / named.value
    if not os.path.exists(weights):
        return
    # Only the folders are resolved: a weights file may be a link into a cache.
    path = os.fspath(weights.parent.resolve() / weights.name)
    if not is_stream(output):
        path = os.path.relpath(path, Path(output).parent.resolve())
    module.operation.attributes[WEIGHTS_FILE] = ir.StringAttr.get(path)


def write(text: str, output: str) -> None:
    if output == STREAM:
        print(text, end="")
    else:
        Path(output).write_text(text, encoding="utf-8")
