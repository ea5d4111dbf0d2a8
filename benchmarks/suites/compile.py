"""Cold compiles: their time against `torch.compile`, their growth with a model, and their memory.

Each measurement runs this module in a fresh process with empty caches. Against `torch.compile` the
clock starts once the model is loaded and stops at the first result, so it counts the import of each
compiler. Growth leaves the import out, since a fixed cost would flatter it.
"""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
import transformers

import tensorc as tc
from benchmarks import pretrained
from benchmarks.harness import Row, Settings, WrongResult, arrays_in, check

TARGET = 4.0
ROUNDS = 1
FEW_LAYERS, GROWTH = 6, 10
SPARE_BYTES = 10**9
"""What a compile may use beside twice the weights."""

_SAMPLE_SECONDS = 0.05
_WRONG_RESULT = 3


def run(settings: Settings) -> Iterator[Row]:
    for case in filter(settings.selects, pretrained.MODELS):
        ours, theirs = _medians(settings, case, "tensorc", "torch.compile")
        yield Row(case, ours, "torch.compile", theirs, TARGET)
    if settings.selects(case := f"bert, {FEW_LAYERS * GROWTH} layers"):
        few, many = _medians(settings, case, "growth")
        yield Row(case, many, f"{GROWTH} x {FEW_LAYERS} layers", GROWTH * few, 1.0)
    for model in pretrained.MODELS:
        if settings.selects(case := f"{model.split()[0]} peak memory"):
            peak, weights = _medians(settings, model, "memory")
            yield Row(case, peak, "2 x weights + 1 GB", 2 * weights + SPARE_BYTES, 1.0, unit="B")


def _medians(settings: Settings, case: str, *measures: str) -> list[float]:
    rounds = [
        [number for measure in measures for number in _in_fresh_process(measure, case, settings)]
        for _ in range(settings.rounds or ROUNDS)
    ]
    return list(map(statistics.median, zip(*rounds, strict=True)))


def _in_fresh_process(measure: str, case: str, settings: Settings) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        # Inductor keeps its precompiled headers under TMPDIR, wherever its cache is.
        caches = dict.fromkeys(["TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "TMPDIR"], folder)
        done = subprocess.run(
            [sys.executable, "-m", __name__, measure, case, str(settings.threads)],
            cwd=Path(__file__).parents[2],
            env=os.environ | caches | {"TENSORC_CACHE": "off"},
            capture_output=True,
            text=True,
            check=False,
        )
    if done.returncode == _WRONG_RESULT:
        raise WrongResult(done.stdout.strip())
    if done.returncode:
        raise RuntimeError(f"{measure} failed on {case}:\n{done.stderr}")
    return list(json.loads(done.stdout.splitlines()[-1]))


def _check(label: str, result: object, model: torch.nn.Module, x: torch.Tensor) -> None:
    with torch.inference_mode():
        check(label, arrays_in(result), arrays_in(model(x)))


def _time_ours(case: str, threads: int) -> list[float]:
    model, x = pretrained.load(case, threads)
    start = time.perf_counter()
    result = tc.compile(model, x, threads=threads)(x.numpy())
    seconds = time.perf_counter() - start
    _check(f"{case}, tensorc", result, model, x)
    return [seconds]


def _time_theirs(case: str, threads: int) -> list[float]:
    model, x = pretrained.load(case, threads)
    start = time.perf_counter()
    with torch.inference_mode():
        result = torch.compile(model)(x)
    seconds = time.perf_counter() - start
    _check(f"{case}, torch.compile", result, model, x)
    return [seconds]


def _time_growth(case: str, threads: int) -> list[float]:
    """MiniLM's layers, with random weights. One layer comes first, to pay for the imports."""
    torch.manual_seed(0)
    times = []
    for layers in (1, FEW_LAYERS, FEW_LAYERS * GROWTH):
        config = transformers.BertConfig(
            vocab_size=1000, hidden_size=384, intermediate_size=1536, num_hidden_layers=layers
        )
        model = pretrained.LastHiddenState(transformers.BertModel(config)).eval()
        x = torch.randint(config.vocab_size, (1, 128))
        start = time.perf_counter()
        program = tc.compile(model, x, threads=threads)
        times.append(time.perf_counter() - start)
        _check(case, program(x.numpy()), model, x)
    return times[1:]


def _measure_memory(case: str, threads: int) -> list[float]:
    """The peak of the whole process, with torch and the model, plus the peak of its clangs."""
    model, x = pretrained.load(case, threads)
    is_over = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        tools = pool.submit(_watch_tools, is_over)
        try:
            program = tc.compile(model, x, threads=threads)
        finally:
            is_over.set()
    peak = _peak_bytes(_status(Path("/proc/self"))) + tools.result()
    _check(case, program(x.numpy()), model, x)
    return [peak, sum(tensor.nbytes for tensor in (*model.parameters(), *model.buffers()))]


def _watch_tools(is_over: threading.Event) -> int:
    peak = 0
    while not is_over.wait(_SAMPLE_SECONDS):
        processes = map(_status, Path("/proc").glob("[0-9]*"))
        ours = (x for x in processes if (x.get("PPid"), x.get("Name")) == (str(os.getpid()), "zig"))
        peak = max(peak, sum(map(_peak_bytes, ours)))
    return peak


def _status(process: Path) -> dict[str, str]:
    """Empty if the process has ended."""
    with contextlib.suppress(OSError):
        lines = (process / "status").read_text(errors="replace").splitlines()
        return {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}
    return {}


def _peak_bytes(status: dict[str, str]) -> int:
    return 1024 * int(status.get("VmHWM", "0 kB").split()[0])


_MEASURES: dict[str, Callable[[str, int], list[float]]] = {
    "tensorc": _time_ours,
    "torch.compile": _time_theirs,
    "growth": _time_growth,
    "memory": _measure_memory,
}

if __name__ == "__main__":
    try:
        print(json.dumps(_MEASURES[sys.argv[1]](sys.argv[2], int(sys.argv[3]))))
    except WrongResult as problem:
        print(problem)
        sys.exit(_WRONG_RESULT)
