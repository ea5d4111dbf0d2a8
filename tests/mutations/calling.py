"""Calls a program with small inputs of the types that it states."""

import contextlib
import math
import os
import signal
import threading

import numpy as np

MOST_ELEMENTS = 2**20
"""A larger input is replaced by an empty one, which the program must refuse."""
PATIENCE_SECONDS = 3


def _input(spec):
    shape = [3 if isinstance(size, str) else size for size in spec.shape]
    if math.prod(filter(None, shape)) > MOST_ELEMENTS:
        shape = [0]
    values = np.random.default_rng(0).uniform(1, 3, shape)
    return np.asarray(values).astype(spec.numpy_dtype)


@contextlib.contextmanager
def _interrupted_after(seconds):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(seconds, os.kill, [os.getpid(), signal.SIGINT])
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()
        signal.signal(signal.SIGINT, before)


def call(program):
    """Each entry point's result. A call that goes on and on gets Ctrl-C."""
    results = []
    for entry in program._manifest.entry_points:
        inputs = [_input(spec) for spec in entry.arguments if spec.state is None]
        with _interrupted_after(PATIENCE_SECONDS):
            results.append(program.entry(entry.name)(*inputs))
    return results
