"""MLIR text, at any stage of the pipeline, with the weights that it names."""

import re
from pathlib import Path

import safetensors
import safetensors.numpy
from mlir import ir

from tensorc.dialects import traversal
from tensorc.dialects.diagnostics import CompileError, LocatedError
from tensorc.dialects.model import WEIGHTS_FILE, Model
from tensorc.dialects.verifier import verify

MAX_NESTING = 100
"""MLIR's parser recurses, and would overflow the stack on brackets nested thousands deep."""

_TOKENS = re.compile(r'"(?:[^"\\\n]|\\.)*"|//.*|->|[(\[{<]|[)\]}>]')


def parse(text: str, source_name: str) -> Model:
    """Parse and verify, without reading any weights."""
    _check_nesting(text, source_name)
    try:
        module = ir.Module.parse(text)
    except ir.MLIRError as error:
        first = error.error_diagnostics[0]
        raise LocatedError(_named(first.location, source_name), first.message) from None
    for op in traversal.walk(module.operation):
        op.location = _named(op.location, source_name)
    verify(module)
    return Model(module)


def read(path: Path) -> Model:
    """The module in a file, and the weights beside it."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as problem:
        reason = getattr(problem, "strerror", None) or "it is not UTF-8 text"
        raise CompileError(f"cannot read {path}: {reason}") from None
    model = parse(text, str(path))
    beside = model.module.operation.attributes.get(WEIGHTS_FILE)
    if isinstance(beside, ir.StringAttr):
        weights = path.parent / beside.value
        try:
            model.weights = safetensors.numpy.load_file(weights)
        except (OSError, safetensors.SafetensorError) as problem:
            raise CompileError(f"cannot read {weights}, the weights of {path}: {problem}") from None
    return model


def _named(location: ir.Location, source_name: str) -> ir.Location:
    """The bindings parse text under the name "-" only."""
    if location.is_a_file() and location.filename == "-":
        return ir.Location.file(source_name, location.start_line, location.start_col)
    return location


def _check_nesting(text: str, source_name: str) -> None:
    depth = 0
    for token in _TOKENS.finditer(text):
        if token[0] in "([{<":
            depth += 1
        elif token[0] in ")]}>":
            depth = max(depth - 1, 0)
        if depth > MAX_NESTING:
            line = text.count("\n", 0, token.start()) + 1
            raise CompileError(
                f"{source_name}:{line}: error: brackets are nested more than {MAX_NESTING} deep"
            )
