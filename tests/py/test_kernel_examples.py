"""The programs of examples/kernels. Each NVIDIA kernel goes through ptxas, and each AMD one lld."""

import sys
from pathlib import Path

import numpy as np
import pytest
from gpu_support import GPUS, ONE_OF_EACH_VENDOR

import tensorc as tc

sys.path.insert(0, str(Path(__file__).parents[2]))

from examples.kernels import attention, matmul, merkle, softmax

OTHERS = [*sorted(set(GPUS) - set(ONE_OF_EACH_VENDOR)), "cpu:x86-64"]
TARGETS = ["cpu", *ONE_OF_EACH_VENDOR, *(pytest.param(x, marks=pytest.mark.slow) for x in OTHERS)]
pytestmark = [pytest.mark.cpu_only, pytest.mark.parametrize("target", TARGETS)]


def on(target, kernel):
    return kernel.on(target, emulate=target in GPUS)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def test_softmax(target):
    for columns in (512, 300, 1):
        x, out = normal(5, columns) * 30, np.empty((5, columns), np.float32)
        on(target, softmax.softmax_kernel)[5](x, out, BLOCK=512)
        np.testing.assert_allclose(out, softmax.reference(x), rtol=1e-5, atol=1e-30)


def test_matmul(target):
    tile = matmul.GPU_TILE if target in GPUS else matmul.CPU_TILE
    for m, n, k in (tile, (tile[0] + 3, tile[1] + 1, 2 * tile[2] + 5), (1, 2, 3), (3, 2, 0)):
        a, b, out = normal(m, k), normal(k, n), np.full((m, n), np.nan, np.float32)
        on(target, matmul.matmul_kernel)[matmul.grid_for(out, tile)](a, b, out, *tile)
        np.testing.assert_allclose(out, a.astype(float) @ b, atol=1e-4)


@pytest.mark.parametrize("causal", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_attention(target, causal):
    tile = attention.GPU_TILE if target in GPUS else attention.CPU_TILE
    operands = list(normal(3, 2, 2 * tile[1] + 7, 24))
    program = tc.compile(
        lambda q, k, v: attention.attention(q, k, v, causal, tile),
        *operands,
        target=target,
        emulate=target in GPUS,
    )
    wanted = attention.reference(*(x.astype(float) for x in operands), causal)
    np.testing.assert_allclose(program(*operands), wanted, atol=1e-5)


@pytest.mark.parametrize(
    "modulus", [merkle.BABY_BEAR, pytest.param(merkle.KOALA_BEAR, marks=pytest.mark.slow)]
)
def test_merkle_tree(target, modulus):
    poseidon = merkle.Poseidon.draw(modulus)
    leaves = np.random.default_rng(2).integers(0, modulus, (2 * merkle.BLOCK, 8), np.uint32)
    leaves[0], leaves[1] = 0, modulus - 1
    options = {"target": target, "emulate": target in GPUS}
    program = tc.compile(lambda x: merkle.merkle_tree(x, poseidon), leaves, **options)
    np.testing.assert_array_equal(program(leaves), merkle.reference(leaves, poseidon))
