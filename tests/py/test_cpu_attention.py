"""Both of the CPU's attention generators: for many queries, and for a few."""

import numpy as np
import pytest
from attention_support import (
    BF16,
    F16,
    F32,
    F64,
    SCALE,
    assert_attends,
    at_any_length,
    attention,
    check,
    operands,
)
from building import build_program, normal

from tensorc.lowering.targets import CPU_TARGETS
from tensorc.runtime import machine

pytestmark = pytest.mark.cpu_only
WIDTHS = {x.vector_bytes: x.name for x in CPU_TARGETS.values() if not machine.obstacle(x.variant)}


@pytest.mark.parametrize(
    ("dtype", "sizes", "causal", "mask"),
    [
        (F32, (2, 203, 211, 21, 35), True, "bool"),
        (F16, (3, 16, 9, 32, 32), False, "additive"),
        (F64, (1, 5, 41, 7, 3), True, None),
        (BF16, (2, 3, 300, 32, 48), False, "bool"),
        (F32, (2, 8, 129, 16, 128), True, "additive"),
        (F64, (1, 1, 1, 8, 8), False, None),
    ],
)
def test_static_sizes(dtype, sizes, causal, mask):
    check("cpu", operands(dtype, *sizes, mask), causal)


@pytest.mark.parametrize("target", WIDTHS.values())
def test_any_length(target):
    program = at_any_length(target, F32, 16, 8, True, "additive")
    empty = [(2, 3, 0), (0, 3, 2), (2, 0, 3)]
    for sizes in [(3, 5, 5), (2, 1, 1), (1, 40, 1), (1, 301, 290), (2, 48, 97), *empty]:
        assert_attends(program, operands(F32, *sizes, 16, 8, "additive"), True)


def test_any_head_width():
    dynamic = {0: {2: "e"}, 1: {2: "e"}, 2: {2: "v"}}
    program = build_program(attention(False), *operands(F32, 2, 19, 40, 3, 4), dynamic=dynamic)
    for widths in [(1, 1), (64, 64), (65, 131), (0, 3), (8, 0)]:
        assert_attends(program, operands(F32, 2, 19, 40, *widths), False)


@pytest.mark.parametrize("target", WIDTHS.values())
def test_decoding_with_shared_heads_at_any_length(target):
    def body(b, _, q, k, v):
        shape = (2, 3, *b.shape(k)[1:])
        k, v = (b.broadcast(b.reshape(x, (2, 1, *shape[2:])), shape) for x in (k, v))
        k, v = (b.reshape(x, (6, *shape[2:])) for x in (k, v))
        return [b.create("tc.attention", [q, k, v], scale=SCALE, causal=False)]

    def inputs(keys):
        return normal(6, 1, 64, dtype=F16), *(
            normal(2, keys, 64, seed=n, dtype=F16) for n in (1, 2)
        )

    program = build_program(body, *inputs(5), dynamic={1: {1: "k"}, 2: {1: "k"}}, target=target)
    for keys in (0, 1, 17, 128, 129, 2001):
        q, k, v = inputs(keys)
        assert_attends(lambda *_: program(q, k, v), (q, k.repeat(3, 0), v.repeat(3, 0)), False)  # noqa: B023


@pytest.mark.parametrize("queries", [2, 20])
def test_values_that_are_not_finite(queries):
    inputs = operands(F32, 4, queries, 300, 16, 16, "additive")
    program = build_program(attention(False), *inputs)
    q, k, v, mask = inputs
    k[0, 250, 3], v[1, 7, 2], mask[2, 0, 140], mask[3, 0, :200] = np.nan, np.inf, np.inf, -np.inf
    q[3] *= 50
    assert_attends(program, inputs, False, tolerance=1e-4)
