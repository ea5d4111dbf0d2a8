"""A process that serves one request and then idles: ENGINE MODEL THREADS INPUT.npy OUTPUT.npy.

It imports only what a user's would. It prints when the result was ready, its peak memory until
then, and the CPU time that it used while idle.
"""

import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

SETTLE_SECONDS = 0.3
IDLE_SECONDS = 1.0


def _tensorc(path: str, threads: int) -> Callable[[Any], Any]:
    from tensorc.runtime import load

    return load(path, threads)


def _onnx_runtime(path: str, threads: int, is_optimized: bool) -> Callable[[Any], Any]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    if is_optimized:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda x: session.run(None, {"x": x})[0]


ENGINES: dict[str, Callable[[str, int], Callable[[Any], Any]]] = {
    "tensorc": _tensorc,
    "ONNX Runtime": lambda path, threads: _onnx_runtime(path, threads, False),
    "ORT, preoptimized": lambda path, threads: _onnx_runtime(path, threads, True),
}


def peak_bytes() -> int:
    """Mapped weights count. `ru_maxrss` would also count the parent, as it was at the fork."""
    with open("/proc/self/status", encoding="utf-8") as lines:
        return next(1024 * int(line.split()[1]) for line in lines if line.startswith("VmHWM"))


def main(engine: str, model: str, threads: str, source: str, target: str) -> None:
    serve = ENGINES[engine](model, int(threads))
    result = serve(np.load(source))
    ready, peak = time.monotonic(), peak_bytes()
    time.sleep(SETTLE_SECONDS)
    before = time.process_time()
    time.sleep(IDLE_SECONDS)
    print(ready, peak, time.process_time() - before)
    np.save(target, result)


if __name__ == "__main__":
    main(*sys.argv[1:])
