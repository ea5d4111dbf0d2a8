"""The sources of the cases that launch a `@tc.kernel`. Only building a kit imports this."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import tensorc as tc
from examples.kernels import attention, matmul, merkle, softmax
from tensorc import language as tl

from . import hashing

BLOCK = 1024


def _merkle_tree(leaves: Any) -> Any:
    constants = hashing.FULL, hashing.PARTIAL, hashing.DIAGONAL
    poseidon = merkle.Poseidon(hashing.MODULUS, hashing.DEGREE, *constants)
    return merkle.merkle_tree(leaves.astype(np.uint32), poseidon).astype(np.int64)


def _count_bits(x: Any) -> Any:
    return sum((x >> bit) & 1 for bit in tuple(range(32)))


@tc.kernel
def _histogram_kernel(x: Any, counts: Any) -> None:
    offsets = tl.program_id(0) * BLOCK + np.arange(BLOCK)
    words = tl.load(x, offsets, offsets < x.size).astype(np.uint32)
    bits = tl.assembly(
        _count_bits, words, ptx="popc.b32 $0, $1;", amdgcn="v_bcnt_u32_b32 $0, $1, 0"
    )
    tl.atomic_add(counts, bits, 1, offsets < x.size)


def _histogram(x: Any) -> Any:
    counts = np.zeros(33, np.int64)
    _histogram_kernel[-(-x.size // BLOCK)](x, counts)
    return counts


SOURCES: dict[str, Callable[..., Any]] = {
    "softmax": softmax.softmax,
    "matmul": lambda a, b: matmul.matmul(a, b, matmul.GPU_TILE),
    "attention": functools.partial(attention.attention, causal=True, tile=attention.GPU_TILE),
    "Merkle tree": _merkle_tree,
    "assembly and atomics": _histogram,
}
