"""float32 matrix products with constant weights, against NumPy."""

from collections.abc import Iterator

import numpy as np

import tensorc as tc
from benchmarks.harness import Array, Engine, Row, Settings, compare

TARGETS = {(128, 768, 3072): 1.0, (1024, 1024, 1024): 1.0, (127, 769, 1001): 0.8}


def run(settings: Settings) -> Iterator[Row]:
    for (rows, inner, columns), target in TARGETS.items():
        case = f"{rows}x{inner}x{columns}"
        if settings.selects(case):
            ours, *peers = _engines(rows, inner, columns, settings.threads)
            yield compare(settings, case, ours, peers, target, 2 * rows * inner * columns)


def _engines(rows: int, inner: int, columns: int, threads: int) -> list[Engine]:
    generator = np.random.default_rng(0)
    x = generator.standard_normal((rows, inner), np.float32)
    weights = generator.standard_normal((inner, columns), np.float32)
    expected = [(x.astype(np.float64) @ weights.astype(np.float64)).astype(np.float32)]

    def product(x: Array) -> Array:
        return x @ weights

    program = tc.compile(product, x, threads=threads)
    out, by_columns = np.empty_like(expected[0]), np.asfortranarray(weights)
    return [
        Engine("tensorc", lambda: program(x), expected),
        Engine("NumPy", lambda: x @ weights, expected),
        Engine("NumPy, out=", lambda: np.matmul(x, weights, out=out), expected),
        # The weights are constant, so the peer may choose their layout too.
        Engine("NumPy, out=, F order", lambda: np.matmul(x, by_columns, out=out), expected),
    ]
