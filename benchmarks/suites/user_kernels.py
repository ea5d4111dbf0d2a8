"""The kernels of examples/kernels: against what tensorc makes of plain NumPy, and against Numba."""

import functools
from collections.abc import Callable, Iterator

import numba
import numpy as np

import tensorc as tc
from benchmarks import merkle_in_numba
from benchmarks.harness import Array, Engine, Row, Settings, WrongResult, compare
from examples.kernels import matmul, merkle, softmax

OF_THE_COMPILER, OF_NUMBA = 0.7, 2
SOFTMAX_SHAPES = ((1024, 1024), (1024, 1000), (4096, 4096))
MATMUL_SIDES = (1024, 1000)
"""Sizes that fill their blocks, and sizes that need the masks."""
LEAVES, CHECKED_LEAVES = 2**18, 2**8


def run(settings: Settings) -> Iterator[Row]:
    for rows, columns in SOFTMAX_SHAPES:
        if settings.selects(case := f"softmax {rows}x{columns}"):
            yield _softmax(settings, case, rows, columns)
    for side in MATMUL_SIDES:
        if settings.selects(case := f"matmul {side}x{side}x{side}"):
            yield _matmul(settings, case, side)
    if settings.selects(case := f"Merkle tree of {LEAVES:,}"):
        yield _merkle(settings, case)


def _filling(out: Array, launch: Callable[[], object]) -> Callable[[], Array]:
    def call() -> Array:
        launch()
        return out

    return call


def _softmax(settings: Settings, case: str, rows: int, columns: int) -> Row:
    x = np.random.default_rng(0).standard_normal((rows, columns), np.float32)
    expected, out = [softmax.reference(x.astype(np.float64)).astype(np.float32)], np.zeros_like(x)
    kernel = softmax.softmax_kernel.on(threads=settings.threads)
    launch = functools.partial(kernel[rows], x, out, BLOCK=softmax.block_for(columns))
    program = tc.compile(softmax.reference, x, threads=settings.threads)
    peer = Engine("tc.compile", lambda: program(x), expected)
    ours = Engine("tc.kernel", _filling(out, launch), expected)
    return compare(settings, case, ours, [peer], OF_THE_COMPILER)


def _matmul(settings: Settings, case: str, side: int) -> Row:
    a, b = np.random.default_rng(0).standard_normal((2, side, side), np.float32)
    expected, out = [(a.astype(np.float64) @ b).astype(np.float32)], np.zeros_like(a)
    kernel, tile = matmul.matmul_kernel.on(threads=settings.threads), matmul.CPU_TILE
    launch = functools.partial(kernel[matmul.grid_for(out, tile)], a, b, out, *tile)
    program = tc.compile(lambda a, b: a @ b, a, b, threads=settings.threads)
    peer = Engine("tc.compile", lambda: program(a, b), expected)
    ours = Engine("tc.kernel", _filling(out, launch), expected)
    return compare(settings, case, ours, [peer], OF_THE_COMPILER, 2 * side**3)


def _merkle(settings: Settings, case: str) -> Row:
    numba.set_num_threads(settings.threads)
    poseidon = merkle.Poseidon.draw(merkle.BABY_BEAR)
    leaves = np.random.default_rng(1).integers(0, poseidon.modulus, (LEAVES, 8), np.uint32)
    kernel = merkle.compress_kernel.on(threads=settings.threads)
    levels = {f"Numba, {name}": level for name, level in merkle_in_numba.levels(poseidon).items()}
    levels["tc.kernel"] = lambda tree, count: merkle.compress(tree, count, poseidon, kernel)

    def engine(level: merkle_in_numba.Level, leaves: Array) -> Callable[[], Array]:
        tree = np.concatenate([np.zeros_like(leaves), leaves])
        counts = [1 << bit for bit in reversed(range(len(leaves).bit_length() - 1))]
        return _filling(tree, lambda: [level(tree, count) for count in counts])

    # Python's integers check a small tree, and the plainest Numba then stands in for them.
    plain, few = levels["Numba, by node"], leaves[:CHECKED_LEAVES]
    if not np.array_equal(engine(plain, few)(), merkle.reference(few, poseidon)):
        raise WrongResult(f"{case}: Numba differs from Python's integers")
    expected = [engine(plain, leaves)()]
    *peers, ours = (Engine(name, engine(x, leaves), expected) for name, x in levels.items())
    return compare(settings, case, ours, peers, OF_NUMBA)
