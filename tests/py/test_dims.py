"""The symbolic integers, against Python's own on every value of the symbols."""

import itertools
import operator
import random

import numpy as np
import pytest

from tensorc.dialects import composites, dims
from tensorc.dialects.dims import Symbol

N = Symbol("n", lower=1)
J = Symbol("j", lower=0, upper=N.expr - 1)
K = Symbol("k")
POINTS = [
    {N: n, J: j, K: k} for n, k in itertools.product(range(1, 7), range(-7, 8)) for j in range(n)
]


def random_expression(choices, depth):
    """A Dim, and its value at each of POINTS."""
    if depth == 0:
        leaf = choices.choice([N, J, K, choices.randint(-6, 9)])
        if isinstance(leaf, int):
            return leaf, [leaf] * len(POINTS)
        return leaf.expr, [point[leaf] for point in POINTS]
    left, xs = random_expression(choices, depth - 1)
    name = choices.choice(["add", "sub", "mul", "floordiv", "mod", "min", "max"])
    if name in ("floordiv", "mod"):
        scale, power, shift = choices.choice([1, 2, 3, 4, 6]), *choices.choices([0, 1], k=2)
        right = scale * (N.expr if power else 1) + shift
        ys = [scale * point[N] ** power + shift for point in POINTS]
    else:
        right, ys = random_expression(choices, choices.randrange(depth))
    symbolic = {"min": dims.minimum, "max": dims.maximum}.get(name) or getattr(operator, name)
    concrete = {"min": min, "max": max}.get(name) or getattr(operator, name)
    return symbolic(left, right), list(map(concrete, xs, ys))


@pytest.mark.parametrize("batch", range(4))
def test_simplification_and_proofs_are_sound(batch):
    choices, proofs = random.Random(batch), 0
    for _ in range(100):
        dim, values = random_expression(choices, 3)
        for position in choices.sample(range(len(POINTS)), 25):
            assert dims.substitute(dim, POINTS[position]) == values[position], dim
            if values[position]:
                assert dims.substitute(dims.when_nonzero(dim), POINTS[position]) == values[position]
        for margin in (0, min(values) + 1):
            if dims.is_nonnegative(dim - margin):
                proofs += 1
                assert min(values) >= margin, dim
    assert proofs > 20


@pytest.mark.parametrize("step", [1, 3, -2])
def test_slices_of_slices_match_python(step):
    size = Symbol("size", lower=0)
    bounds = [None, 0, 1, 4, -1, -3, 2**63]
    for start, stop in itertools.product(bounds, bounds):
        outer = composites.slice_span(size.expr, 1, -1, 1)[1]
        first, count = composites.slice_span(outer, start, stop, step)
        for length in range(10):
            wanted = sorted(range(max(length - 2, 0))[start:stop:step])
            assert dims.substitute(count, {size: length}) == len(wanted)
            if wanted:
                assert dims.substitute(first, {size: length}) == wanted[0]
                assert dims.substitute(dims.when_nonzero(count), {size: length}) == len(wanted)


def test_digits_join_again():
    shape = (3, N.expr, 1, 8)
    assert dims.linearize(dims.delinearize(K.expr, shape), shape) == K.expr


def test_a_lane_stays_inside_its_row():
    vector, lane = Symbol("t", lower=0).expr, Symbol("v", 0, 7).expr
    assert (8 * vector + lane) // 32 == vector // 4
    assert (vector * N.expr + J.expr) // N.expr == vector


def test_digits_survive_negative_coefficients():
    tap, channel = Symbol("tap", 0, 8).expr, K.expr
    assert (9 * channel - 17 * tap) // 9 == channel - 2 * tap


def test_a_reshaped_index_is_numpys():
    rng = np.random.default_rng(0)
    for _ in range(300):
        factors = rng.choice([1, 2, 3, 5], 6)
        cuts = (np.sort(rng.integers(0, 7, rng.integers(0, 5))) for _ in range(2))
        shape, other = (tuple(int(x.prod()) for x in np.split(factors, cut)) for cut in cuts)
        index = tuple(int(rng.integers(size)) for size in shape)
        wanted = np.unravel_index(np.ravel_multi_index(index, shape), other)
        assert dims.reshaped(index, shape, other) == wanted


def test_a_reshape_passes_the_axes_that_it_keeps_through():
    length = Symbol("position", 0).expr + 1
    key = Symbol("key", 0, length - 1).expr
    assert dims.reshaped((7, key, 5), (9, length, 64), (3, 3, length, 64)) == (2, 1, key, 5)
