"""Inputs that tensor compilers tend to get wrong, through compiled PyTorch modules."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from edge_support import (
    LENGTHS,
    check_large_offsets,
    check_layouts,
    check_long_sums,
    nan_at_each_position,
    on_each_vendor,
)
from torch._higher_order_ops import scan, while_loop
from torch_support import as_module, assert_same, check, random

import tensorc as tc
from tensorc.runtime import InputError

pytestmark = on_each_vendor

LENGTH = {0: "n"}


def repeated(values, length, dtype=np.float32):
    return torch.from_numpy(np.resize(np.array(values, dtype), length))


def test_nan_overflow_and_half_precision():
    def forward(x, half, rows):
        y = x.flip(0)
        extremes = x.maximum(y), x.minimum(y), x.relu(), x.clamp(-1, 1), x.clamp(y), x.max()
        curves = F.gelu(x, approximate="tanh"), x.tanh(), x.exp().log()
        return extremes, curves, rows.amax(1), rows.amin(1), half**0, half**0.25, half**0.5

    rows, values = torch.from_numpy(nan_at_each_position()), [-120, -25, 25, 95, 120, np.nan, 1]
    first, *others = [(repeated(values, n), repeated(4096, n, np.float16), rows) for n in LENGTHS]
    check(forward, *first, also=others, dynamic={0: LENGTH, 1: LENGTH})


def test_masks_and_attention_of_large_halves():
    def forward(x, mask, q, v):
        attend = F.scaled_dot_product_attention
        return (
            attend(x, x, x, mask),
            torch.where(mask, x[..., :1], -np.inf).softmax(-1),
            attend(q, q, v),
        )

    def inputs(batch, length):
        mask = torch.ones(batch, length, length, dtype=torch.bool).tril(-1)
        v = random(batch, length, 64, dtype=torch.float16)
        return random(batch, length, 8), mask, torch.full_like(v, 40), v

    both = {0: "batch", 1: "length"}
    dynamic = {0: both, 1: both | {2: "length"}, 2: both, 3: both}
    check(forward, *inputs(3, 5), also=[inputs(1, 5), inputs(3, 1)], dynamic=dynamic)


def test_cancellation():
    rows = np.float32([[50000, 50002, 50004, 50006], [7, 7, 7, 7]])
    found = tc.compile(torch.nn.LayerNorm(4), rows)(rows)
    np.testing.assert_allclose(found, F.layer_norm(torch.tensor(rows).double(), (4,)), atol=1e-5)


def test_long_sums():
    check_long_sums(tc.compile(as_module(lambda x: x.sum()), random(3), dynamic={0: LENGTH}))


def test_large_offsets():
    module = as_module(lambda table, i: (table[-1:].clone(), table[i]))
    check_large_offsets(lambda *inputs: tc.compile(module, *map(torch.from_numpy, inputs)))


def test_division_casts_and_mutation():
    def forward(x, y, a, b):
        table = torch.arange(12) * 10
        b.copy_(a)
        a.mul_(2)
        chains = a.int().bool(), x.bool().int()
        return x // y, x % y, table[x[:3] // y[:3]], table[x[:3] % y[:3]], chains, b

    def inputs(n):
        pair = repeated([-9, 9, -9, -7], n, np.int32), repeated([4, -4, -4, 1], n, np.int32)
        return *pair, repeated([0.2, 3], n), repeated(0, n)

    first, *others = map(inputs, LENGTHS)
    program = check(forward, *first, also=others, dynamic=dict.fromkeys(range(4), LENGTH))
    x, y, *rest = (tensor.numpy() for tensor in first)
    x[-1], y[-1] = -(2**31), -1
    assert program(x, y, *rest)[0][-1] == -(2**31)
    y[-1] = 0
    with pytest.raises(InputError, match="division by zero"):
        program(x, y, *rest)


def test_indices_are_checked_before_any_write():
    def forward(x, read, written):
        found = x[read]
        x[written] = -1
        return found

    program = check(forward, torch.arange(4), torch.tensor([-1, -4]), torch.tensor([-4, -1]))
    for pair in ([0, 4], [0, -5], [4, 0], [-5, 0]):
        x = np.arange(4)
        with pytest.raises(InputError, match="out of range"):
            program(x, *(np.array([1, index]) for index in pair))
        assert x.tolist() == [0, 1, 2, 3]


def test_strides_and_wrong_shapes():
    to_four_rows, flattened = (as_module(lambda x, n=n: x.reshape(n) + 1) for n in [(4, -1), -1])
    check_layouts(
        tc.compile(to_four_rows, random(8), dynamic={0: LENGTH}),
        tc.compile(flattened, random(4, 6)),
    )


def test_zero_trips_and_an_early_exit():
    def forward(xs, start, limit):
        steps, doubled = while_loop(
            lambda n, x: (n < limit) & (x.sum() < 10),
            lambda n, x: (n + 1, x * 2),
            (torch.zeros_like(limit), start),
        )
        return steps, doubled, *scan(lambda carry, x: (carry + x, carry * x), start, xs)

    start = torch.ones(3)
    program = check(forward, random(2, 3), start, torch.tensor(5), dynamic={0: LENGTH})
    found = program(np.zeros((0, 3), np.float32), start.numpy(), np.array(0))
    assert_same(found, (torch.tensor(0), start, start, torch.zeros(0, 3)))
