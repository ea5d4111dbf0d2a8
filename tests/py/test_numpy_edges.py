"""Inputs that tensor compilers tend to get wrong, through compiled NumPy functions."""

import numpy as np
import pytest
from edge_support import (
    LENGTHS,
    check_large_offsets,
    check_layouts,
    check_long_sums,
    on_each_vendor,
)
from numpy_support import assert_same, check, floats

import tensorc as tc
from tensorc.runtime import InputError

pytestmark = on_each_vendor

LENGTH = {0: {0: "n"}}
BOTH_LENGTHS = {0: {0: "n"}, 1: {0: "n"}}


def test_nan_wins_at_every_position():
    def f(x):
        return np.maximum(x, 0), np.minimum(0, x), np.clip(x, -1, 1), x.max(), x.min(), x.argmax()

    def with_nan(size, position):
        return (np.where(np.arange(size) == position, np.float32(np.nan), floats(size)),)

    calls = [with_nan(19, position) for position in range(19)]
    check(f, *calls, with_nan(33, 32), with_nan(100_003, 77_777), dynamic=LENGTH)
    check(lambda x, limit: (np.clip(x, limit, 1), np.clip(x, 0, limit)), (floats(17), np.nan))


def test_masked_rows_cancellation_and_overflow():
    def f(scores, rows, x, half):
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        normal = (rows - rows.mean(-1, keepdims=True)) / np.sqrt(rows.var(-1, keepdims=True) + 1e-5)
        gelu = 0.5 * x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x**3)))
        powers = half**0, half**0.25, half**0.5
        curves = gelu, np.tanh(x), np.log(np.exp(x))
        return weights / weights.sum(-1, keepdims=True), normal, curves, powers

    scores = np.array([[0, -np.inf], [-np.inf, -np.inf]], np.float32)
    rows = np.array([[50000, 50002, 50004, 50006], [7, 7, 7, 7]], np.float32)
    large, half = np.float32([-120, -25, 25, 95, 120]), np.float16([4096])
    calls = [(scores, rows, np.resize(large, n), np.resize(half, n)) for n in LENGTHS]
    check(f, *calls, dynamic={2: {0: "n"}, 3: {0: "n"}})


def test_attention_of_large_halves_and_of_sizes_of_one():
    def f(q, v):
        # NumPy's own float16 scores would overflow.
        scores = np.matmul(q, q.mT, dtype=np.float32) / 8
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        return (weights / weights.sum(-1, keepdims=True)).astype(v.dtype) @ v

    shapes = [(3, 5, 64), (1, 5, 64), (3, 1, 64)]
    calls = [(np.full(shape, 40, np.float16), floats(*shape, dtype=np.float16)) for shape in shapes]
    both = {0: "batch", 1: "length"}
    check(f, *calls, dynamic={0: both, 1: both})


def test_long_sums():
    check_long_sums(tc.compile(lambda x: x.sum(), floats(3), dynamic=LENGTH))


def test_large_offsets():
    check_large_offsets(
        lambda table, i: tc.compile(lambda table, i: (table[-1:], table[i]), table, i)
    )


def test_division_casts_and_integer_products():
    def f(x, y, small, u, v):
        table = np.arange(8) * 10
        picks = table[x[:3] // y[:3]], table[x[0] % y[0]]
        chains = small.astype(np.int32).astype(bool), x.astype(bool).astype(np.int32)
        return x // y, x % y, picks, chains, u.astype(np.int32) @ v, u @ v

    x, y = np.int32([-9, 9, -9, -(2**31), 5]), np.int32([4, -4, -4, -1, 0])
    others = np.float32([0.4]), np.full(64, 255, np.uint8), np.full(64, 127, np.int8)
    calls = [(np.resize(x, n), np.resize(y, n), *others) for n in LENGTHS]
    check(f, *calls, dynamic=BOTH_LENGTHS)


def test_indices_are_checked_before_any_write():
    def f(x, y, i, picks):
        x[i] = -1
        y[picks] = -2
        return x[10:3:-2], x[11:0:-4], y[i], x[picks]

    def inputs(i, pick):
        return np.arange(12), np.arange(4), i, np.array([0, pick])

    check(f, inputs(-1, -4), inputs(-4, -1))
    program = tc.compile(f, *inputs(0, 0))
    for bad in (inputs(4, 0), inputs(-5, 0), inputs(0, 4), inputs(0, -5)):
        with pytest.raises(InputError, match="out of range"):
            program(*bad)
        assert_same(bad[:2], inputs(0, 0)[:2])


def test_dynamic_sizes_broadcast_at_run_time():
    calls = [(floats(n), floats(m, seed=1)) for n, m in ((6, 6), (1, 6), (6, 1), (0, 1))]
    dynamic = {0: {0: "n"}, 1: {0: "m"}}
    check(lambda x, y: (x + y, (x * y).shape), *calls, dynamic=dynamic)
    program = tc.compile(lambda x, y: x + y, *calls[0], dynamic=dynamic)
    for bad in ((floats(2), floats(3)), (floats(2, 2), floats(2))):
        with pytest.raises(InputError):
            program(*bad)


def test_inputs_of_any_layout_are_read_and_updated():
    def f(a, b):
        b[...] = a
        b[0] *= 2
        return a.reshape(-1) + 1

    program = tc.compile(f, floats(4, 4), floats(4, 4))
    base = floats(8, 8)
    for a in (base[:4, :4].T, base[::-2, ::2], np.broadcast_to(base[0, :4], (4, 4))):
        ours, theirs = base.copy(), base.copy()
        assert_same(program(a, ours[::2, ::-2].T), f(a, theirs[::2, ::-2].T))
        assert_same(ours, theirs)


def test_a_copy_is_not_changed_with_its_source():
    def f(a, b):
        b[...] = a
        a *= 2
        return b

    check(
        f,
        *[(floats(n), floats(n, seed=1)) for n in LENGTHS],
        dynamic=BOTH_LENGTHS,
    )


def test_strides_and_wrong_shapes():
    check_layouts(
        tc.compile(lambda x: x.reshape(4, -1) + 1, floats(8), dynamic=LENGTH),
        tc.compile(lambda x: x.reshape(-1) + 1, floats(4, 6)),
    )


def test_a_scan_of_no_rows():
    def f(xs, start):
        return tc.scan(lambda carry, x: (carry + x, carry * x), start, xs)

    program = tc.compile(f, floats(2, 3), floats(3), dynamic=LENGTH)
    assert_same(program(floats(2, 3), floats(3)), f(floats(2, 3), floats(3)))
    assert_same(program(floats(0, 3), floats(3)), (floats(3), floats(0, 3)))


def test_an_exit_before_the_limit():
    def f(x, limit):
        steps, out = 0, np.zeros((limit, 3), np.float32)
        while steps < limit and x.sum() < 10:
            x = x * 2
            out[steps] = x
            steps += 1
        return x, out[:steps]

    check(f, *[(np.ones(3, np.float32), limit) for limit in (5, 1, 0)])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_one_exponent_of_a_half_is_a_square_root(dtype):
    def f(x, one, number, several):
        roots = x**one, x**number, x ** np.array([0.5], dtype)
        return roots, x**several, x[:1] ** one, np.float_power(x, 0.5)

    x = np.array([-np.inf, -0.0, 4, -1, np.inf], dtype)
    check(f, *[(x, np.full(1, y, dtype), y, np.full(5, y, dtype)) for y in (0.5, 1.5)])


def test_take_checks_no_index_of_an_array_with_no_rows():
    def f(x, picks, k):
        return np.take(x, picks, 1), np.take(x, k, 1)

    outside, inside = np.array([0, 7]), np.array([0, -1])
    calls = [(floats(2, 3), inside, 1), (floats(0, 3), outside, 7), (floats(0, 0), outside, 7)]
    dynamic = {0: {0: "rows", 1: "columns"}}
    check(f, *calls, dynamic=dynamic)
    check(f, calls[1])
    check(f, calls[2])
    program = tc.compile(f, *calls[0], dynamic=dynamic)
    for picks, k in [(outside, 1), (inside, 7)]:
        with pytest.raises(InputError, match="index 7 is out of range"):
            program(floats(2, 3), picks, k)
