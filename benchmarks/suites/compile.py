"""The time from a loaded model to its first result, against `torch.compile`.

Each measurement runs this module in a fresh process with empty caches. The clock starts once the
model is loaded, so it counts the import of each compiler.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import torch

from benchmarks import pretrained
from benchmarks.harness import Row, Settings, WrongResult, arrays_in, check

TARGET = 2.0
ROUNDS = 1

_WRONG_RESULT = 3


def run(settings: Settings) -> Iterator[Row]:
    for case in filter(settings.selects, pretrained.MODELS):
        rounds = [
            [_in_fresh_process(engine, case, settings) for engine in ("tensorc", "torch.compile")]
            for _ in range(settings.rounds or ROUNDS)
        ]
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        yield Row(case, ours, "torch.compile", theirs, TARGET)


def _in_fresh_process(engine: str, case: str, settings: Settings) -> float:
    with tempfile.TemporaryDirectory() as folder:
        # Inductor keeps its precompiled headers under TMPDIR, wherever its cache is.
        caches = dict.fromkeys(["TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "TMPDIR"], folder)
        done = subprocess.run(
            [sys.executable, "-m", __name__, engine, case, str(settings.threads)],
            cwd=Path(__file__).parents[2],
            env=os.environ | caches | {"TENSORC_CACHE": "off"},
            capture_output=True,
            text=True,
            check=False,
        )
    if done.returncode == _WRONG_RESULT:
        raise WrongResult(done.stdout.strip())
    if done.returncode:
        raise RuntimeError(f"{engine} failed on {case}:\n{done.stderr}")
    return float(done.stdout.split()[-1])


def _time_first_result(engine: str, case: str, threads: int) -> float:
    model, x = pretrained.load(case, threads)
    start = time.perf_counter()
    if engine == "tensorc":
        import tensorc as tc

        result = tc.compile(model, x, threads=threads)(x.numpy())
    else:
        with torch.inference_mode():
            result = torch.compile(model)(x)
    seconds = time.perf_counter() - start
    with torch.inference_mode():
        check(f"{case}, {engine}", arrays_in(result), arrays_in(model(x)))
    return seconds


if __name__ == "__main__":
    try:
        print(_time_first_result(sys.argv[1], sys.argv[2], int(sys.argv[3])))
    except WrongResult as problem:
        print(problem)
        sys.exit(_WRONG_RESULT)
