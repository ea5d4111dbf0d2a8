"""What a deployed program costs beside its kernels, against ONNX Runtime.

The start is timed from the launch of a fresh process, with the model's file in the page cache.
ONNX Runtime gets the better of the exported model and one that it has optimized beforehand.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnxruntime
import torch

import tensorc as tc
from benchmarks import first_result, peers, pretrained
from benchmarks.harness import Array, Engine, Row, Settings, arrays_in, check, compare
from tensorc.runtime import load

MODELS = ["minilm 1x128", "resnet-50 1x3x224x224"]
ROUNDS = 5
IDLE_SHARE = 0.001
"""Of one core: what still counts as no CPU, since the measuring thread itself must wake."""
SAME_TIME = 0.95


class Double(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + x


def run(settings: Settings) -> Iterator[Row]:
    if settings.selects(case := "tiny call"):
        yield _tiny_call(settings, case)
    for case in filter(settings.selects, MODELS):
        with tempfile.TemporaryDirectory() as folder:
            yield from _deployed(settings, case, Path(folder))


def _tiny_call(settings: Settings, case: str) -> Row:
    model, x = Double().eval(), torch.arange(16.0)
    program, array = tc.compile(model, x, threads=settings.threads), x.numpy()
    runtime = peers.onnx_runtime(peers.onnx_file(case, model, x), settings.threads)
    ours = Engine("tensorc", lambda: program(array), [array + array])
    theirs = Engine("ONNX Runtime", lambda: runtime(array), ours.expected)
    return compare(settings, case, ours, [theirs], 1.0)


def _deployed(settings: Settings, case: str, folder: Path) -> Iterator[Row]:
    model, x = pretrained.load(case, settings.threads)
    with torch.inference_mode():
        expected = arrays_in(model(x))
    fresh, array = tc.compile(model, x, threads=settings.threads), x.numpy()
    fresh.save(folder / "model.tcx")
    np.save(folder / "x.npy", array)
    exported = peers.onnx_file(case, model, x)
    files = [folder / "model.tcx", exported, _preoptimized(exported, folder)]
    medians = _serve_in_turns(settings, files, folder, expected)
    starts, peaks, idles = (dict(zip(first_result.ENGINES, x, strict=True)) for x in medians)

    name = case.split()[0]
    yield _against_the_best(f"{name} first result", starts, "s")
    yield _against_the_best(f"{name} peak memory", peaks, "B")
    limit = f"{IDLE_SHARE:.1%} of a core", IDLE_SHARE * first_result.IDLE_SECONDS
    yield Row(f"{name} idle CPU", idles.pop("tensorc"), *limit, 1.0, others=idles)
    loaded = load(folder / "model.tcx", settings.threads)
    ours = Engine("loaded", lambda: loaded(array), expected)
    in_memory = Engine("just compiled", lambda: fresh(array), expected)
    yield compare(settings, f"{name} from its file", ours, [in_memory], SAME_TIME)


def _preoptimized(exported: Path, folder: Path) -> Path:
    options, path = onnxruntime.SessionOptions(), folder / "optimized.onnx"
    options.optimized_model_filepath = str(path)
    key = "session.optimized_model_external_initializers_file_name"
    options.add_session_config_entry(key, "optimized.data")
    # It would warn that the result suits only this machine.
    options.log_severity_level = 3
    onnxruntime.InferenceSession(exported, options, ["CPUExecutionProvider"])
    return path


def _serve_in_turns(
    settings: Settings, files: Sequence[Path], folder: Path, expected: Sequence[Array]
) -> Array:
    """The medians, by figure and engine. One more round comes first, to fill the caches."""
    # An installed package has its bytecode, and a checkout must be allowed to write its own.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}

    def serve(engine: str, file: Path) -> list[float]:
        arguments = [engine, file, settings.threads, folder / "x.npy", folder / "y.npy"]
        command = [sys.executable, "-m", first_result.__name__, *map(str, arguments)]
        start = time.monotonic()
        printed = subprocess.check_output(command, cwd=Path(__file__).parents[2], env=environment)
        check(f"{file.name}, {engine}", [np.load(folder / "y.npy")], expected)
        ready, peak, idle = map(float, printed.split())
        return [ready - start, peak, idle]

    count = 1 + (settings.rounds or ROUNDS)
    rounds = [list(map(serve, first_result.ENGINES, files)) for _ in range(count)]
    return np.asarray(np.median(rounds[1:], axis=0)).T


def _against_the_best(case: str, figures: dict[str, float], unit: str) -> Row:
    others = dict(figures)
    ours = others.pop("tensorc")
    best = min(others, key=others.__getitem__)
    return Row(case, ours, best, others.pop(best), 1.0, others=others, unit=unit)
