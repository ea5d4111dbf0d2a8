"""Scans, scatters and sorts against NumPy. Most data are small integers, so any order is exact."""

import re

import numpy as np
import pytest
from building import build_model, build_program, normal
from gpu_support import GPUS, ONE_OF_EACH_VENDOR, disassemble
from numpy.testing import assert_allclose, assert_array_equal
from numpy_support import integers

from tensorc.dialects import composites, types
from tensorc.dialects.context import mlir_context
from tensorc.dialects.interpreter import interpret
from tensorc.runtime import InputError

UFUNCS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
LONG = 100_003
NAN, INF = np.nan, np.inf


def check(cases):
    """Each case is a function of the builder and its inputs, the inputs, and NumPy's result."""
    inputs = [x for _, arrays, _ in cases for x in arrays]

    def body(b, _, *values):
        pending = iter(values)
        return [build(b, *(next(pending) for _ in arrays)) for build, arrays, _ in cases]

    with mlir_context():
        interpreted = interpret(build_model(body, *inputs), *inputs)
    for results in (build_program(body, *inputs)(*inputs), interpreted):
        for number, (found, (_, _, wanted)) in enumerate(zip(results, cases, strict=True)):
            assert_same(found, wanted, f"case {number}")


def assert_same(found, wanted, message=""):
    assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape), message
    wide = types.accumulator(wanted.dtype)
    assert_array_equal(found.astype(wide), wanted.astype(wide), message)


def terms(combiner, *shape, dtype):
    """Float products stay exact and finite."""
    x = integers(*shape)
    return (np.where(x < 0, -1, 1) if combiner == "mul" else x).astype(dtype)


def with_nan(x, position):
    x.reshape(-1)[position] = NAN
    return x


def scan(combiner, x, axis):
    with np.errstate(all="ignore"):
        wanted = UFUNCS[combiner].accumulate(x, axis, types.accumulator(x.dtype)).astype(x.dtype)
    return lambda b, x: b.scan(combiner, x, axis), [x], wanted


def scattered(combiner, x, parts, indices, axis):
    wanted, key = x.copy(), (*[slice(None)] * axis, *indices)
    if combiner == "assign":
        wanted[key] = parts
    else:
        with np.errstate(all="ignore"):
            UFUNCS[combiner].at(wanted, key, parts)
    return wanted


def scatter(combiner, x, parts, indices, axis=0):
    def build(b, x, parts, *indices):
        return b.scatter(x, parts, indices, axis, combiner)

    return build, [x, parts, *indices], scattered(combiner, x, parts, indices, axis)


def random_scatter(combiner, shape, axis, count, dtype):
    parts = terms(combiner, *shape[:axis], count, *shape[axis + 1 :], dtype=dtype)
    index = integers(count, low=0, high=shape[axis])
    return scatter(combiner, integers(*shape, dtype=dtype), parts, [index], axis)


def sort(x, axis, descending=False):
    wide = x.astype(types.accumulator(x.dtype))
    ranks = np.unique(wide, return_inverse=True)[1].reshape(x.shape)
    wanted = np.argsort(-ranks if descending else wide, axis, kind="stable")
    return lambda b, x: b.sort(x, axis, descending), [x], wanted


@pytest.mark.every_target
def test_scans():
    # Pieces of these would overflow, though no running product does.
    swings = np.tile(np.float32([2.0**-100, 2.0**100, 2.0**100, 2.0**-100]), 300)[:-1]
    fused = integers(33, 17, dtype=np.int8)
    check(
        [
            scan("add", integers(LONG, dtype=np.float64), 0),
            scan("max", with_nan(normal(3, 1025), 1500), 1),
            scan("min", integers(2, 1700, 33, dtype=np.uint16, low=0, high=60_000), 1),
            scan("add", np.ones((4100, 3), np.float16), 0),
            scan("mul", swings, 0),
            (
                lambda b, x: b.sub(b.scan("add", b.mul(x, x), 1), x),
                [fused],
                np.cumsum(fused * fused, 1, np.int8) - fused,
            ),
        ]
    )


@pytest.mark.every_target
def test_scans_of_dynamic_sizes():
    def body(b, _, x):
        return [b.scan("add", x, 0), b.scan("add", x, 1)]

    program = build_program(body, normal(3, 5), dynamic={0: {0: "rows", 1: "columns"}})
    for shape in [(0, 5), (5, 0), (1, 1), (33, 17), (300, 4), (2, 9003), (1, 8192)]:
        x = integers(*shape, dtype=np.float32)
        for axis, found in enumerate(program(x)):
            assert_same(found, x.cumsum(axis))
    assert all(np.signbit(found).all() for found in program(np.full((2, 9003), -0.0, np.float32)))


@pytest.mark.every_target
def test_scatters():
    rows, columns = integers(2, 3, 11, low=0, high=3)
    check(
        [
            random_scatter("assign", (17, 33), 0, 5, types.BF16),
            random_scatter("assign", (3, 33), 1, 1001, np.int8),
            random_scatter("add", (17,), 0, LONG, np.int64),
            scatter("max", normal(3, 3), with_nan(normal(3, 11), 7), [rows, columns]),
            # The products of chunks would overflow.
            scatter("mul", np.float32([0]), np.full(600, 9, np.float32), [np.zeros(600, int)]),
        ]
    )


@pytest.mark.every_target
def test_scatters_of_dynamic_sizes_check_their_indices():
    def body(b, _, x, parts, index):
        index = [composites.checked_index(b, index, b.shape(x)[0])]
        return [b.scatter(x, parts, index, 0), b.scatter(x, parts, index, 0, "add")]

    def arguments(size, index):
        x, parts = (integers(n, 3, dtype=np.float32) for n in (size, len(index)))
        return x, parts, np.array(index, np.int64)

    dynamic = {0: {0: "size"}, 1: {0: "count"}, 2: {0: "count"}}
    program = build_program(body, *arguments(4, [0, 1]), dynamic=dynamic)
    many = integers(2500, low=-17, high=17)
    for size, index in [(4, [-1, -4]), (4, []), (0, []), (17, many), (33, [7] * 1025)]:
        x, parts, index = arguments(size, index)
        for combiner, found in zip(["assign", "add"], program(x, parts, index), strict=True):
            assert_same(found, scattered(combiner, x, parts, [index], 0))
    for size, index in [(4, 4), (4, -5), (0, 0)]:
        with pytest.raises(InputError, match=f"index {index} is out of range"):
            program(*arguments(size, [index]))


@pytest.mark.every_target
def test_sorts():
    special = np.float32([NAN, -NAN, INF, -INF, 0.0, -0.0, 1e-45, -1e-45, 1, -1])
    check(
        [
            sort(special[integers(33, 17, low=0, high=10)], 1),
            sort(special[integers(300, 3, low=0, high=10)].astype(np.float64), 0, descending=True),
            sort(integers(2, 2500, dtype=np.uint32, low=-500, high=500), 1),
        ]
    )


@pytest.mark.every_target
def test_sorts_of_dynamic_sizes():
    dynamic = {0: {0: "rows", 1: "columns"}}
    program = build_program(lambda b, _, x: [b.sort(x, 1)], normal(3, 5), dynamic=dynamic)
    for shape in [(0, 5), (5, 0), (1, 1), (33, 17), (3, 65), (2, 193), (1, 1024), (1, 4097)]:
        x = normal(*shape).round(1)
        assert_same(program(x)[0], np.argsort(x, 1, kind="stable"))


@pytest.mark.parametrize("target", GPUS)
def test_atomics_are_single_instructions(target):
    """A loop of compare-and-swap could take quadratic time on equal indices."""

    def body(b, _, x):
        return [b.scatter(x, x, [x], 0), b.scatter(x, x, [x], 0, "min")]

    code = disassemble(body, integers(33), target=target)
    assert len(re.findall(r"\bRED|global_atomic", code)) == 2
    assert not re.search(r"cmpswap|\.CAS", code)


def test_a_scatter_clamps_and_may_read_what_it_overwrites():
    x, wild = np.array([3, 0, 1, 2]), np.array([-(2**63), 2**63 - 1])

    def permute(b, x):
        x = b.add(x, 4)
        return b.scatter(x, x, [b.sub(x, 4)], 0)

    def reverse(b, x):
        x = b.apply("neg", x)
        return b.scatter(x, b.flip(x, [0]), [b.iota(4)], 0)

    def clamp(b, x, wild):
        return b.scatter(x, b.constant(9, types.I64), [wild], 0)

    check(
        [
            (permute, [x], np.array([4, 5, 6, 7])),
            (reverse, [x], -x[::-1]),
            (clamp, [x, wild], np.array([9, 0, 1, 9])),
        ]
    )


@pytest.mark.cpu_only
def test_the_cpu_rounds_as_numpy_does_on_any_number_of_threads():
    x, index = normal(301, 1003), integers(301, low=0, high=17)

    def body(b, _, x, index):
        return [b.scan("add", x, 0), b.scan("add", x, 1), b.scatter(x, x, [index], 0, "add")]

    wanted = [x.cumsum(0), x.cumsum(1), scattered("add", x, x, [index], 0)]
    for threads in (1, 3):
        found = build_program(body, x, index, threads=threads)(x, index)
        for pair in zip(found, wanted, strict=True):
            assert_same(*pair)


@pytest.mark.slow
@pytest.mark.every_target
def test_long_rows_of_floats():
    def body(b, _, x, index):
        return [b.scan("add", x, 0), b.scatter(x, x, [index], 0, "add"), b.sort(x, 0)]

    x, index = np.abs(normal(LONG)), np.full(LONG, 5)
    totals, sums, order = build_program(body, x, index)(x, index)
    assert_allclose(totals, x.cumsum(dtype=np.float64), 1e-4)
    assert_allclose(sums, scattered("add", x.astype(np.float64), x, [index], 0), 1e-4)
    assert_same(order, np.argsort(x, kind="stable"))


@pytest.mark.slow
@pytest.mark.every_target
def test_shapes_that_fill_a_gpu():
    check(
        [
            scan("add", integers(5000, 133, dtype=np.int8), 1),
            random_scatter("add", (3, 80_001), 0, 17, np.float32),
            scatter(
                "assign",
                np.zeros(2**24 + 1, np.int8),
                integers(600, dtype=np.int8),
                [np.full(600, 5)],
            ),
        ]
    )


@pytest.mark.slow
@pytest.mark.parametrize("default_target", ["cpu", *ONE_OF_EACH_VENDOR], indirect=True)
@pytest.mark.parametrize("dtype", types.SPELLINGS, ids=str)
def test_every_combiner(dtype):
    cases = [sort(integers(3, 333, dtype=dtype), 1), sort(integers(33, 3, dtype=dtype), 0, True)]
    cases.append(random_scatter("assign", (33, 3), 0, 300, dtype))
    for combiner in UFUNCS:
        cases.append(scan(combiner, terms(combiner, 2, 2101, dtype=dtype), 1))
        cases.append(scan(combiner, terms(combiner, 17, 65, dtype=dtype), 0))
        cases.append(random_scatter(combiner, (33, 3), 0, 300, dtype))
    check(cases)
