"""Models from ONNX's text format, and their comparison with ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
from building import optimized

from tensorc.dialects.context import mlir_context
from tensorc.dialects.interpreter import interpret


def parse(text, opset=18):
    return onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]> {text}'
    )


def _session(model, level):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source, options)


def by_runtime(model, *arrays):
    session = _session(model, "ORT_DISABLE_ALL")
    names = [given.name for given in session.get_inputs()]
    return session.run(None, dict(zip(names, map(np.asarray, arrays), strict=True)))


def by_ort(model, feeds):
    """By input name, and with the rewrites that ONNX Runtime makes by default."""
    return _session(model, "ORT_ENABLE_ALL").run(None, feeds)


def interpreted(source, *examples, **options):
    """Like `tc.compile`, with the interpreter running the optimised module."""
    traced = optimized(source, *examples, **options)

    def call(*args, **kwargs):
        with mlir_context():
            return interpret(traced, *args, **kwargs)

    return call


def compare(model, *calls, build=interpreted):
    program = build(model)
    for arrays in calls:
        results = program(*map(np.asarray, arrays))
        results = results if isinstance(results, tuple) else [results]
        for found, wanted in zip(results, by_runtime(model, *arrays), strict=True):
            shown = str([x if np.size(x) < 6 else np.shape(x) for x in arrays])
            np.testing.assert_allclose(found, wanted, 1e-5, 1e-6, err_msg=shown, strict=True)
    return program


def random(*shape):
    return np.random.default_rng(len(shape)).standard_normal(shape, np.float32)
