"""tensorc against itself: two threads against one, and dynamic sizes against static ones."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch

import tensorc as tc
from benchmarks import pretrained
from benchmarks.harness import Engine, Row, Settings, arrays_in, compare
from tensorc.runtime import Program, load

TWO_THREADS_TARGET = 1.8
DYNAMIC_TARGET = 1 / 1.1


def run(settings: Settings) -> Iterator[Row]:
    for case in ("resnet-50 1x3x224x224", "gpt2 1x128"):
        if settings.selects(f"threads {case}"):
            yield _two_threads(settings, case)
    dynamic = None
    for case in ("minilm 1x16", "minilm 1x128", "minilm 8x128"):
        if settings.selects(f"dynamic {case}"):
            model, x = pretrained.load(case, settings.threads)
            sizes = {0: {0: "batch", 1: "length"}}
            dynamic = dynamic or tc.compile(model, x, dynamic=sizes, threads=settings.threads)
            static = tc.compile(model, x, threads=settings.threads)
            ours, peer = _engines(model, x, {"dynamic": dynamic, "static sizes": static})
            yield compare(settings, f"dynamic {case}", ours, [peer], DYNAMIC_TARGET)


def _two_threads(settings: Settings, case: str) -> Row:
    model, x = pretrained.load(case, 2)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.tcx"
        tc.compile(model, x).save(path)
        two, one = _engines(model, x, {"two threads": load(path, 2), "one thread": load(path, 1)})
        return compare(settings, case, two, [one], TWO_THREADS_TARGET)


def _engines(model: torch.nn.Module, x: torch.Tensor, programs: dict[str, Program]) -> list[Engine]:
    with torch.inference_mode():
        expected, array = arrays_in(model(x)), x.numpy()
    return [
        Engine(name, lambda program=program: program(array), expected)
        for name, program in programs.items()
    ]
