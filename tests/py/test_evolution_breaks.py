"""Loops that are left by `break` or `return`."""

import itertools

import numpy as np
import pytest
from evolution_support import Evolved, random


def at_the_top(x, a, start, n):
    i = start
    while True:
        if i >= n:
            break
        x = x * a + a
        i += 1
    return x, i


def in_the_middle(x, a, start, n):
    i = start
    while True:
        x = x + a
        i += 3
        if i > n:
            break
        x = x * a
    return x, i


def counting_down(x, a, start, n):
    while True:
        x = x + a
        n -= 2
        if not start < n:
            return x, n


def two_ways_out(x, a, start, n):
    for i in range(start, 30):
        x = x + a
        if n <= 2 * i:
            break
        x = x * a
    return x, a


def with_a_condition_too(x, a, start, n):
    i = start
    while i < 20:
        if i + 1 > n:
            break
        x, a, i = a, x + a, i + 1
    return x, i


@pytest.mark.parametrize(
    "function", [at_the_top, in_the_middle, counting_down, two_ways_out, with_a_condition_too]
)
def test_a_counted_break_folds(function):
    x, a = random((2, 5), np.int32)
    evolved = Evolved(function, x, a, 0, 3)
    assert evolved.is_folded, evolved.remarks
    for start, n in itertools.product((-4, 0, 1, 19), (-9, 0, 1, 2, 3, 4, 37, 100)):
        evolved.check(x, a, start, n)


@pytest.mark.parametrize("function", [two_ways_out, with_a_condition_too])
def test_bounds_that_the_count_cannot_take_run_the_loop(function):
    x, a = random((2, 5), np.int32)
    evolved = Evolved(function, x, a, 0, 3, may_fall_back=True)
    for start, n in itertools.product((0, 30, 2**61), (-(2**63), 5, 2**63 - 1)):
        evolved.check(x, a, start, n)


def test_a_break_on_equality():
    def until(x, a, n):
        i = 0
        while True:
            x, i = x + a, i + 1
            if i == n:
                break
        return x

    x, a = random((2, 5), np.int64)
    evolved = Evolved(until, x, a, 3)
    for n in (1, 2, 37, 10**15):
        np.testing.assert_array_equal(evolved(x, a, n), x + n * a)


def test_an_equality_that_the_counter_has_passed_runs_the_loop():
    def search(x, wanted):
        for i in range(20):
            if i == wanted:
                break
            x = x + x
        return x

    x = random(5, np.int64)
    evolved = Evolved(search, x, 3, may_fall_back=True)
    for wanted in (-1, 0, 7, 19, 20, 50):
        evolved.check(x, wanted)


def test_a_break_on_data_stays():
    def halve(x):
        while True:
            x = x / 2
            if x.max() < 1:
                break
        return x

    x = random(5, np.float64, scale=1e6)
    evolved = Evolved(halve, x)
    assert "loop stays: its condition is no comparison of an int64 counter" in evolved.remarks[0]
    evolved.check(x)
