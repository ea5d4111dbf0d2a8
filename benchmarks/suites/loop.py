"""A loop with a closed form: against NumPy, and at a million times the trips against itself."""

from collections.abc import Iterator

import numpy as np

import tensorc as tc
from benchmarks.harness import Array, Engine, Row, Settings, compare

FEW, MANY = 1_000, 1_000_000_000
SAME_TIME = 0.9
"""The lowest ratio that counts as equal times, given the noise in a call of microseconds."""


def accumulate(a: Array, x: Array, y: Array, n: int) -> Array:
    for _ in range(n):
        x = x + a
        y = y + x[1]
    return y


def run(settings: Settings) -> Iterator[Row]:
    generator = np.random.default_rng(0)
    a, x, y = (generator.integers(-100, 100, shape) for shape in [(4, 256), (4, 256), (256,)])
    program = tc.compile(accumulate, a, x, y, FEW, threads=settings.threads)

    def compiled(n: int) -> Engine:
        # NumPy cannot run the longer loop, so the oracle sums the series in Python's integers.
        exact = y.astype(object) + n * x[1].astype(object) + n * (n + 1) // 2 * a[1].astype(object)
        wrapped = (exact % 2**64).astype(np.uint64).view(np.int64)
        return Engine(f"tensorc, n = {n:,}", lambda: program(a, x, y, n), [wrapped])

    few = compiled(FEW)
    numpy = Engine("NumPy", lambda: accumulate(a, x, y, FEW), few.expected)
    for n, peer, target in [(FEW, numpy, None), (MANY, few, SAME_TIME)]:
        if settings.selects(case := f"n = {n:,}"):
            yield compare(settings, case, compiled(n), [peer], target)
