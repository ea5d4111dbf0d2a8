"""An ONNX model, run by ONNX Runtime where that is installed and can, else by onnx's evaluator.

The evaluator is much slower, and gets some older opsets wrong.
"""

import contextlib
import functools
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from mlir import ir
from onnx import AttributeProto, ModelProto, NodeProto, helper
from onnx.inliner import inline_local_functions
from onnx.reference import ReferenceEvaluator

from tensorc.checking.oracles import Oracle
from tensorc.checking.outcomes import Call
from tensorc.checking.tapping import Tap, Taps
from tensorc.dialects.types import Array
from tensorc.frontends.observing import Observer
from tensorc.frontends.onnx import graphs, reading, tensors
from tensorc.frontends.onnx.tensors import Stored

Evaluator = Callable[[Mapping[str, Array]], list[Any]]

_FATAL_ONLY = 4
"""A level of ONNX Runtime's log."""


class OnnxOracle(Oracle):
    name = "ONNX Runtime"

    def __init__(self, call: Call, source: ModelProto | Path) -> None:
        super().__init__(call)
        self._source = source
        self._load: Callable[[ModelProto | Path], Evaluator] = _in_runtime

    def run(self, args: list[Any], kwargs: dict[str, Any]) -> tuple[Any, Mapping[str, Any]]:
        source = self._source
        proto = onnx.load(source, load_external_data=False) if isinstance(source, Path) else source
        names = [info.name for info in reading.run_time_inputs(proto.graph)]
        given = {**dict(zip(names, args, strict=False)), **kwargs}
        feeds = {name: np.asarray(value) for name, value in given.items()}
        outputs = None
        with contextlib.suppress(Exception):
            outputs = _in_runtime(source)(feeds)
        if outputs is None:
            self.name, self._load = "ONNX's reference evaluator", _in_evaluator
            outputs = _in_evaluator(source)(feeds)
        return outputs[0] if len(outputs) == 1 else tuple(outputs), {}

    def observer(self, taps: Taps) -> Observer:
        return functools.partial(self._observe, taps)

    def _observe(
        self, taps: Taps, convert: Callable[..., None], scope: graphs.Scope, node: NodeProto
    ) -> None:
        convert(scope, node)
        alone = _with_own_attributes(scope, node)
        given = {name: scope.names[name] for name in node.input if name}
        made = {name: scope.names[name] for name in node.output if name}
        # The nodes inside a subgraph or a function have taps of their own.
        has_nodes = any(x.HasField("g") for x in alone.attribute)
        if has_nodes or scope.session.source.function_of(node):
            return
        if not all(isinstance(x, ir.Value | Stored) for x in (*given.values(), *made.values())):
            return
        known = {name: x.array for name, x in given.items() if isinstance(x, Stored)}
        inputs = {name: x for name, x in given.items() if name not in known}
        evaluators: list[Evaluator] = []

        def compute(arrays: list[Array]) -> list[Any]:
            feeds = {**known, **dict(zip(inputs, arrays, strict=True))}
            if not evaluators:
                evaluators.append(self._load(_model_of(scope, alone, feeds)))
            return evaluators[0](feeds)

        outputs = [x.array if isinstance(x, Stored) else x for x in made.values()]
        taps.add(Tap(node.op_type, list(inputs.values()), outputs, compute))


def _with_own_attributes(scope: graphs.Scope, node: NodeProto) -> NodeProto:
    """Inside a function, an attribute may only refer to one of the caller's."""
    copy = NodeProto(op_type=node.op_type, domain=node.domain, input=node.input, output=node.output)
    for name, found in scope.attributes_of(node).items():
        attribute: AttributeProto = copy.attribute.add()
        attribute.CopyFrom(found.proto)
        attribute.name = name
    return copy


def _model_of(scope: graphs.Scope, node: NodeProto, feeds: Mapping[str, Array]) -> ModelProto:
    inputs = [
        helper.make_tensor_value_info(name, tensors.code_of(x.dtype), [None] * x.ndim)
        for name, x in feeds.items()
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    return helper.make_model(
        helper.make_graph([node], "node", inputs, outputs),
        opset_imports=[helper.make_opsetid(*opset) for opset in scope.opsets.items()],
        ir_version=scope.session.source.proto.ir_version,
    )


def _in_runtime(model: ModelProto | Path) -> Evaluator:
    # Its uploader starts as it is imported, so `disable_telemetry_events` would come too late.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = _FATAL_ONLY
    # A search opens a session for each node, and each would start threads of its own.
    options.intra_op_num_threads = 1
    content = os.fspath(model) if isinstance(model, Path) else model.SerializeToString()
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    return lambda feeds: list(session.run(None, feeds))


def _in_evaluator(model: ModelProto | Path) -> Evaluator:
    proto = onnx.load(model) if isinstance(model, Path) else model
    # The evaluator of onnx 1.24 fails to hand a function's attributes on to some ops.
    evaluator = ReferenceEvaluator(inline_local_functions(proto) if proto.functions else proto)

    def run(feeds: Mapping[str, Array]) -> list[Any]:
        with np.errstate(all="ignore"):
            return list(evaluator.run(None, dict(feeds)))

    return run
