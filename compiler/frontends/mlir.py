"""MLIR text, at any stage of the pipeline, with the weights that it names."""

import functools
import re
from pathlib import Path

import safetensors
import safetensors.numpy
from mlir import ir

from tensorc.dialects import limits, traversal, types
from tensorc.dialects.builder import mlir_type
from tensorc.dialects.context import dialect_definition
from tensorc.dialects.diagnostics import CompileError, InvalidOp, LocatedError, blaming
from tensorc.dialects.model import WEIGHTS_FILE, Model
from tensorc.dialects.types import Array, TensorType
from tensorc.dialects.verifier import verify
from tensorc.frontends import trial_parse

MAX_BYTES = 2**28
MAX_NESTING = 170
"""Parser and passes recurse. This is above what tracing can reach, so what is saved reads back."""

_TOKENS = re.compile(r'"(?:[^"\\\n]++|\\.)*+"|//.*|->|[(\[{<]|[)\]}>]')
_ESCAPE = re.compile(rb"\\([0-9A-Fa-f]{2})|\\.")
_ON_TENSORS = ("tc.", "linalg.", "tensor.")


def parse(text: str, source_name: str) -> Model:
    """Parse and verify, without reading any weights."""
    _check_tokens(text, source_name)
    if fault := trial_parse.fatal_fault(text, _dialect_text()):
        raise CompileError(f"{source_name}: error: MLIR's parser stops on this text; {fault}")
    try:
        module = ir.Module.parse(text)
    except ir.MLIRError as error:
        first = error.error_diagnostics[0]
        raise LocatedError(_named(first.location, source_name), first.message) from None
    ops = list(traversal.walk(module.operation))
    with blaming(ir.Location.name(source_name)):
        limits.check_op_count(sum(op.name.startswith(_ON_TENSORS) for op in ops))
    for op in (module.operation, *ops):
        op.location = _named(op.location, source_name)
        with blaming(op.location):
            for values in (op.results, *(block.arguments for block in traversal.blocks(op))):
                for type in values.types:
                    _check_type(type)
    verify(module)
    return Model(module)


def read(path: Path) -> Model:
    """The module in a file, and the weights beside it."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise CompileError(f"cannot read {path}: it is above the limit of {MAX_BYTES:,} bytes")
        text = content.decode("utf-8-sig")
    except (OSError, UnicodeDecodeError) as problem:
        reason = getattr(problem, "strerror", None) or "it is not UTF-8 text"
        raise CompileError(f"cannot read {path}: {reason}") from None
    model = parse(text, str(path))
    if (beside := model.module.operation.attributes.get(WEIGHTS_FILE)) is not None:
        model.weights = _read_weights(path.parent / beside.value, path)
    return model


def _read_weights(path: Path, module: Path) -> dict[str, Array]:
    try:
        if not path.is_file():
            raise FileNotFoundError("there is no such file")
        return safetensors.numpy.load_file(path)
    # The last two are how the library says that NumPy lacks a tensor's dtype.
    except (OSError, safetensors.SafetensorError, TypeError, AttributeError) as problem:
        raise CompileError(f"cannot read {path}, the weights of {module}: {problem}") from None


@functools.cache
def _dialect_text() -> str:
    return str(dialect_definition())


def _named(location: ir.Location, source_name: str) -> ir.Location:
    """The bindings parse text under the name "-" only."""
    if location.is_a_file() and location.filename == "-":
        return ir.Location.file(source_name, location.start_line, location.start_col)
    return location


@functools.lru_cache(maxsize=4096)
def _check_type(type: ir.Type) -> None:
    """No type rule sees the arguments of a function, or the results of upstream's ops."""
    if types.is_tensor(type):
        if type.encoding is not None:
            raise InvalidOp(f"{type} has an encoding, which is not supported")
        sizes = tuple(1 if size is None else size for size in types.static_sizes(type))
        mlir_type(TensorType(sizes, types.dtype_of(type)))


def _check_tokens(text: str, source_name: str) -> None:
    depth = 0
    for token in _TOKENS.finditer(text):
        depth = max(depth + (token[0] in "([{<") - (token[0] in ")]}>"), 0)
        if depth > MAX_NESTING:
            reason = f"brackets are nested more than {MAX_NESTING} deep"
        elif token[0].startswith('"') and "\\" in token[0] and not _is_utf8(token[0]):
            reason = "the escapes in this string are not UTF-8"
        else:
            continue
        line = text.count("\n", 0, token.start()) + 1
        raise CompileError(f"{source_name}:{line}: error: {reason}")


def _is_utf8(literal: str) -> bool:
    """MLIR's strings are bytes, and the bindings fail, or abort, on those that are no text."""
    try:
        _ESCAPE.sub(lambda x: bytes([int(x[1] or "20", 16)]), literal.encode()).decode()
    except UnicodeDecodeError:
        return False
    return True
