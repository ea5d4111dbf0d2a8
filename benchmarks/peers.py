"""ONNX Runtime and OpenVINO, each set up for the lowest latency in float32."""

import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from benchmarks.harness import Array

EXPORTS = Path(__file__).parents[1] / "build" / "onnx"


def onnx_file(case: str, model: torch.nn.Module, example: torch.Tensor) -> Path:
    """The model as PyTorch exports it, kept until `make clean`."""
    folder = EXPORTS / re.sub(r"\W+", "-", f"{case} {torch.__version__}")
    if not folder.exists():
        draft = folder.with_suffix(".draft")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        torch.onnx.export(model, (example,), draft / "model.onnx", input_names=["x"], verbose=False)
        draft.rename(folder)
    return folder / "model.onnx"


def onnx_session(path: Path, threads: int) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def onnx_runtime(path: Path, threads: int) -> Callable[[Array], object]:
    session = onnx_session(path, threads)
    return lambda x: session.run(None, {"x": x})


def openvino(path: Path, threads: int) -> Callable[[Array], object]:
    import openvino

    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": threads,
    }
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    return lambda x: request.infer([x], share_inputs=True, share_outputs=True)[0]
