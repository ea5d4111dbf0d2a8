"""Models in float32, against the faster of ONNX Runtime and OpenVINO."""

import copy
import statistics
from collections.abc import Iterator

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

import tensorc as tc
from benchmarks import peers, pretrained
from benchmarks.harness import Array, Engine, Row, Settings, arrays_in, compare

TARGET_FOR_EACH = 1.0
TARGET_FOR_THE_MEAN = 1.2


def run(settings: Settings) -> Iterator[Row]:
    rows = []
    for case in filter(settings.selects, pretrained.CASES):
        rows.append(_measure(settings, case))
        yield rows[-1]
    if len(rows) == len(pretrained.CASES):
        ours = statistics.geometric_mean(row.seconds for row in rows)
        theirs = statistics.geometric_mean(row.peer_seconds for row in rows)
        yield Row("geometric mean", ours, "the faster for each", theirs, TARGET_FOR_THE_MEAN)


def _measure(settings: Settings, case: str) -> Row:
    model, x = pretrained.load(case, settings.threads)
    program, array = tc.compile(model, x, threads=settings.threads), x.numpy()
    with torch.inference_mode():
        expected = arrays_in(model(x))
    path = peers.onnx_file(case, model, x)
    runtime, vino = (load(path, settings.threads) for load in (peers.onnx_runtime, peers.openvino))
    ours = Engine("tensorc", lambda: program(array), expected)
    judged = [
        Engine("ONNX Runtime", lambda: runtime(array), expected),
        Engine("OpenVINO", lambda: vino(array), expected),
    ]
    shown = _in_pytorch(model, x, expected)
    return compare(settings, case, ours, judged, TARGET_FOR_EACH, _flops(model, x), shown)


def _in_pytorch(model: torch.nn.Module, x: torch.Tensor, expected: list[Array]) -> list[Engine]:
    """Convolutions are faster with channels last, and `torch.compile` with frozen weights."""
    if x.ndim == 4:
        model = copy.deepcopy(model).to(memory_format=torch.channels_last)
        x = x.to(memory_format=torch.channels_last)
    torch.compiler.reset()
    compiled = torch.compile(model)
    with torch.no_grad(), torch._inductor.config.patch(freezing=True):
        compiled(x)
    eager, compiled = torch.inference_mode()(model.__call__), torch.no_grad()(compiled.__call__)
    return [
        Engine("eager", lambda: eager(x), expected),
        Engine("torch.compile", lambda: compiled(x), expected),
    ]


def _flops(model: torch.nn.Module, x: torch.Tensor) -> int:
    """Those of the products and convolutions, with attention's written out in full."""
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        model(x)
    return int(counter.get_total_flops())
