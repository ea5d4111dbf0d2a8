"""Inputs that tensor compilers tend to get wrong, through compiled ONNX models."""

import numpy as np
import pytest
from edge_support import (
    LENGTHS,
    check_large_offsets,
    check_layouts,
    check_long_sums,
    nan_at_each_position,
    on_each_vendor,
)
from numpy_support import assert_same, floats
from onnx.reference import ReferenceEvaluator
from onnx_support import by_runtime, parse

import tensorc as tc
from tensorc.runtime import InputError

pytestmark = on_each_vendor


def by_reference(model, *arrays):
    evaluator = ReferenceEvaluator(model)
    with np.errstate(all="ignore"):
        return evaluator.run(None, dict(zip(evaluator.input_names, arrays, strict=True)))


def check(text, *calls, oracle=by_reference):
    model = parse(text, 23)
    program = tc.compile(model)
    for arrays in calls:
        assert_same(list(program(*arrays)), list(map(np.asarray, oracle(model, *arrays))))
    return program


def test_nan_cancellation_overflow_and_half_precision():
    text = """
    g (float[n] x, float[n] y, float16[n] half, float[19, 19] gaps, float[2, 4] rows, float[2, 2] s)
        => (float[n] high, float[n] low, float[n] relu, float[n] clipped, float[19, 1] peaks,
            float[n] gelu, float[n] tanh, float[n] back, float16[3, n] powers, float[2, 4] normal,
            float[2, 2] weights)
        <float zero = {0}, float one = {1}, int64[1] last = {1}, float[4] ones = {1, 1, 1, 1},
         float[3, 1] exponents = {0, 0.25, 0.5}> {
        high = Max(x, y)
        low = Min(x, y)
        relu = Relu(x)
        clipped = Clip(x, zero, one)
        peaks = ReduceMax(gaps, last)
        gelu = Gelu<approximate = "tanh">(x)
        tanh = Tanh(x)
        grown = Exp(x)
        back = Log(grown)
        narrow = Cast<to = 10>(exponents)
        powers = Pow(half, narrow)
        normal = LayerNormalization(rows, ones)
        weights = Softmax(s)
    }"""
    rows = np.float32([[50000, 50002, 50004, 50006], [7, 7, 7, 7]])
    fixed = nan_at_each_position(), rows, np.float32([[0, -np.inf], [-np.inf, -np.inf]])
    x = np.float32([-120, -25, 25, 95, 120, np.nan, 1])
    varying = x, x[::-1], np.float16(4096)
    check(text, *[(*(np.resize(values, n) for values in varying), *fixed) for n in LENGTHS])


def test_masks_and_attention_of_large_halves():
    text = """
    g (float[b, 1, n, 8] x, bool[n, n] mask, float16[b, 1, n, 64] q, float16[b, 1, n, 64] v)
        => (float[b, 1, n, 8] masked, float16[b, 1, n, 64] even) {
        masked = Attention(x, x, x, mask)
        even = Attention(q, q, v)
    }"""

    def inputs(batch, length):
        v = floats(batch, 1, length, 64, dtype=np.float16)
        return floats(batch, 1, length, 8), np.tri(length, k=-1, dtype=bool), np.full_like(v, 40), v

    check(text, inputs(3, 5), inputs(1, 5), inputs(3, 1))


def test_long_sums():
    model = parse("g (float[n] x) => (float y) { y = ReduceSum<keepdims = 0>(x) }")
    check_long_sums(tc.compile(model))


def test_large_offsets():
    text = """
    g (uint8[33000, 65536] table, int64[1] i) => (uint8[1, 65536] sliced, uint8[1, 65536] picked)
        <int64[1] start = {-1}, int64[1] end = {33000}> {
        sliced = Slice(table, start, end)
        picked = Gather(table, i)
    }"""
    check_large_offsets(lambda *_: tc.compile(parse(text)))


def test_division_casts_and_negative_steps():
    text = """
    g (int32[n] x, int32[n] y, float[n] small, int64[12] table)
        => (int32[n] quotient, int32[n] floored, int32[n] truncated, int64[n] at_truncated,
            int64[n] at_remainder, bool[n] is_whole, int32[n] flags, int64[4] evens, int64[3] odds)
        <int64[1] ten = {10}, int64[1] three = {3}, int64[1] by_two = {-2}, int64[1] eleven = {11},
         int64[1] zero = {0}, int64[1] by_four = {-4}> {
        quotient = Div(x, y)
        floored = Mod(x, y)
        truncated = Mod<fmod = 1>(x, y)
        at_truncated = Gather(table, truncated)
        at_remainder = Gather(table, floored)
        whole = Cast<to = 6>(small)
        is_whole = Cast<to = 9>(whole)
        is_set = Cast<to = 9>(x)
        flags = Cast<to = 6>(is_set)
        evens = Slice(table, ten, three, zero, by_two)
        odds = Slice(table, eleven, zero, zero, by_four)
    }"""
    varying = np.int32([-9, 9, -9, -7]), np.int32([4, -4, -4, 1]), np.float32([0.4, 3])
    calls = [[*(np.resize(values, n) for values in varying), np.arange(12)] for n in LENGTHS]
    program = check(text, *calls)
    x, y, *rest = calls[0]
    x[:2], y[:2] = (-(2**31), 5), (-1, 0)
    # The standard leaves these two open, so they are NumPy's.
    assert program(x, y, *rest)[0][:3].tolist() == [-(2**31), 0, 2]


def test_indices_and_sizes_of_one():
    text = """
    g (float[4] x, int64[2] read, int64[2] written, float[m] a, float[n] b)
        => (float[2] found, float[4] changed, float[?] total) {
        found = Gather(x, read)
        changed = ScatterElements(x, written, found)
        total = Add(a, b)
    }"""
    x, ends = floats(4), np.array([-1, -4])
    calls = [(x, ends, ends[::-1], floats(m), floats(n)) for m, n in [(1, 6), (6, 1), (6, 6)]]
    program = check(text, *calls)
    for pair in ([0, 4], [0, -5], [4, 0], [-5, 0]):
        with pytest.raises(InputError, match="out of range"):
            program(x, *(np.array([1, index]) for index in pair), x, x)


def test_strides_and_wrong_shapes():
    def reshaping(given, result, shape):
        constants = f"int64[{len(shape)}] shape = {{{str(shape)[1:-1]}}}, float one = {{1}}"
        nodes = "rows = Reshape(x, shape) y = Add(rows, one)"
        return tc.compile(parse(f"g ({given} x) => ({result} y) <{constants}> {{ {nodes} }}"))

    check_layouts(
        reshaping("float[n]", "float[4, ?]", [4, -1]), reshaping("float[4, 6]", "float[24]", [-1])
    )


def test_zero_trips_and_an_early_exit():
    text = """
    g (int64 limit, float[3] start) => (float[3] last, float[?, 3] all) <bool yes = {1}> {
        last, all = Loop(limit, yes, start) <body = step (int64 i, bool on, float[3] x)
            => (bool goes_on, float[3] doubled, float[3] row) <int64 one = {1}> {
            goes_on = Less(i, one)
            doubled = Add(x, x)
            row = Identity(doubled)
        }>
    }"""
    check(text, (np.array(5), floats(3)), (np.array(0), floats(3)), oracle=by_runtime)
