"""A model from its file or from memory, in an opset that the converters are written for."""

from pathlib import Path

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, ValueInfoProto

from tensorc.dialects.diagnostics import CompileError
from tensorc.frontends.onnx import schemas
from tensorc.frontends.onnx.storage import Storage

OLDEST_OPSET = 11
MAX_BYTES = 2**31 - 1
"""The limit of a protobuf message."""


class Source:
    def __init__(self, model: ModelProto | Path) -> None:
        is_file = isinstance(model, Path)
        self.name = model.name if isinstance(model, Path) else "model"
        self.storage = Storage(model if isinstance(model, Path) else None)
        proto = _parse(model) if isinstance(model, Path) else model
        where = str(model) if is_file else "the model"
        if not proto.HasField("graph") or not proto.opset_import:
            raise CompileError(
                f"cannot read {where}: it has no graph or no opset; is it cut short?"
            )
        if not proto.graph.output:
            raise CompileError(f"cannot compile {where}: its graph has no outputs")
        self.proto = _in_known_opset(proto, where)
        self._functions = {(x.domain, x.name, x.overload): x for x in proto.functions}

    def function_of(self, node: NodeProto) -> FunctionProto | None:
        """The model's own function that `node` calls."""
        return self._functions.get((node.domain, node.op_type, node.overload))


def run_time_inputs(graph: GraphProto) -> list[ValueInfoProto]:
    """Older exporters list the initializers among the inputs."""
    stored = {x.name for x in graph.initializer} | {x.values.name for x in graph.sparse_initializer}
    return [info for info in graph.input if info.name not in stored]


def _parse(path: Path) -> ModelProto:
    try:
        if path.exists() and not path.is_file():
            raise CompileError(f"cannot read {path}: it is not a file")
        if path.stat().st_size > MAX_BYTES:
            raise CompileError(
                f"cannot read {path}: it is above the limit of {MAX_BYTES:,} bytes; "
                "save the model with its weights as external data"
            )
        return onnx.load_model_from_string(path.read_bytes())
    except OSError as problem:
        raise CompileError(f"cannot read {path}: {problem.strerror}") from None
    except DecodeError:
        raise CompileError(f"cannot read {path}: it is damaged, or not an ONNX model") from None


def _in_known_opset(model: ModelProto, where: str) -> ModelProto:
    newest = onnx.defs.onnx_opset_version()
    opset = schemas.opsets_of(model).get("", newest)
    for found in (opset, *(schemas.opsets_of(x).get("", opset) for x in model.functions)):
        if found > newest:
            raise CompileError(
                f"cannot compile {where}: it uses opset {found}, and the package onnx "
                f"{onnx.__version__} knows those up to {newest}; upgrade it"
            )
    if opset >= OLDEST_OPSET or _means_the_same_later(model, opset):
        return model
    try:
        converted = onnx.version_converter.convert_version(model, OLDEST_OPSET)
        if _ranks(converted) != _ranks(model):
            raise ValueError("it would change the rank of an input")
        return converted
    except Exception as problem:
        # The converter is C++, and what it throws arrives as any of several types.
        raise CompileError(
            f"cannot compile {where}: it uses opset {opset}, and onnx cannot convert it to "
            f"{OLDEST_OPSET} ({str(problem).strip()}); export it again with a newer opset"
        ) from None


def _ranks(model: ModelProto) -> list[int]:
    return [len(x.type.tensor_type.shape.dim) for x in run_time_inputs(model.graph)]


def _means_the_same_later(model: ModelProto, opset: int) -> bool:
    for op_type in {node.op_type for node in model.graph.node}:
        old, new = (schemas.find("", op_type, version) for version in (opset, OLDEST_OPSET))
        if old is None or new is None or old.since_version != new.since_version:
            return False
    return True
