"""The GPU's maps, rows and columns on the emulator, at sizes that reach each of their paths."""

import numpy as np
import pytest
import torch
from building import assert_close, build_program, normal
from gpu_support import GPUS, ONE_OF_EACH_VENDOR

from tensorc.dialects import composites, types


def wide(array):
    return torch.from_numpy(array.astype(np.float64))


@pytest.mark.parametrize("target", GPUS)
def test_maps_with_tails_broadcasts_and_transposes(target):
    def body(b, weight, x, flat):
        rows, columns = b.shape(x)
        shifted = b.sub(b.narrow(x, 1, 1, columns - 1), b.narrow(x, 1, 0, columns - 1))
        turned = b.add(b.transpose(x, [1, 0]), b.reshape(x, (columns, rows)))
        return [b.mul(flat, flat), b.add(x, b.narrow(x, 0, 0, 1)), shifted, turned, b.flip(x, [1])]

    def check(program, x, flat):
        wanted = [flat * flat, x + x[:1], np.diff(x), x.T + x.reshape(x.T.shape), x[:, ::-1]]
        for pair in zip(program(x, flat), wanted, strict=True):
            np.testing.assert_array_equal(*pair, strict=True)

    for inputs in [(normal(37, 44), normal(1003, dtype=np.float16)), (normal(33, 17), normal(3))]:
        check(build_program(body, *inputs, target=target), *inputs)
    dynamic = {0: {0: "m", 1: "n"}, 1: {0: "k"}}
    program = build_program(body, normal(2, 3), normal(2), dynamic=dynamic, target=target)
    for rows, columns, length in [(1, 1, 0), (33, 17, 1), (40, 64, 1024), (5, 70, 100_003)]:
        check(program, normal(rows, columns), normal(length))


def _softmax_and_norm(b, _, x):
    return [composites.softmax(b, x, 1), composites.normalize(b, b.add(x, x), [1], 1e-5)]


def _check_softmax_and_norm(results, x):
    assert_close(results[0], wide(x).softmax(1).numpy())
    assert_close(results[1], torch.layer_norm(2 * wide(x), x.shape[1:]).numpy())


@pytest.mark.parametrize("target", GPUS)
def test_static_rows_for_each_size_of_team(target):
    inputs = [normal(*shape) for shape in [(70, 3), (9, 33), (5, 768), (1, 4099), (2, 40_004)]]

    def body(b, weight, *xs):
        return [y for x in xs for y in _softmax_and_norm(b, weight, x)]

    results = build_program(body, *inputs, target=target)(*inputs)
    for position, x in enumerate(inputs):
        _check_softmax_and_norm(results[2 * position :], x)


@pytest.mark.parametrize("target", GPUS)
def test_dynamic_rows(target):
    dynamic = {0: {0: "rows", 1: "length"}}
    program = build_program(_softmax_and_norm, normal(2, 3), dynamic=dynamic, target=target)
    for shape in [(1, 2), (5, 17), (7, 64), (3, 2052), (2, 9001), (0, 5)]:
        _check_softmax_and_norm(program(normal(*shape)), normal(*shape))


@pytest.mark.parametrize("target", GPUS)
@pytest.mark.parametrize("is_dynamic", [False, True])
def test_sums_along_any_axes(target, is_dynamic):
    choices = [(0,), (1,), (2,), (0, 2), (0, 1, 2)]

    def body(b, _, x):
        return [b.reduce("add", b.mul(x, x), axes) for axes in choices]

    shapes = [(3, 1301, 12), (2, 1, 50_001)]
    dynamic = {0: {0: "a", 1: "b", 2: "c"}} if is_dynamic else None
    program = None
    for shape in shapes + is_dynamic * [(1, 1, 1), (4, 0, 3), (40, 33, 8)]:
        x = np.random.default_rng(0).integers(-99, 99, shape, np.int32)
        if program is None or not is_dynamic:
            program = build_program(body, x, dynamic=dynamic, target=target)
        for found, axes in zip(program(x), choices, strict=True):
            np.testing.assert_array_equal(found, (x * x).sum(axes, np.int32), strict=True)


@pytest.mark.parametrize("target", ONE_OF_EACH_VENDOR)
def test_every_width_of_element_crosses_a_warp(target):
    dtypes = [np.bool_, np.int8, np.uint16, np.int64, np.float16, types.BF16, np.float64]
    numbers = np.random.default_rng(1).integers(0, 100, (67, 301))
    inputs = [(numbers if dtype != np.bool_ else numbers == 0).astype(dtype) for dtype in dtypes]

    def body(b, _, *xs):
        return [b.reduce("max", x, [axis]) for x in xs for axis in (0, 1)]

    wanted = [x.max(axis) for x in inputs for axis in (0, 1)]
    for pair in zip(build_program(body, *inputs, target=target)(*inputs), wanted, strict=True):
        np.testing.assert_array_equal(*pair, strict=True)


@pytest.mark.parametrize("target", ONE_OF_EACH_VENDOR)
def test_long_sums_keep_their_precision(target):
    x = np.full((3000, 1000), 0.1, np.float32)

    def body(b, _, x):
        return [b.reduce("add", x, [0, 1]), b.reduce("add", b.reshape(x, (750_000, 4)), [0])]

    total, columns = build_program(body, x, target=target)(x)
    np.testing.assert_allclose([total, *columns * 4], x.size * np.float64(x[0, 0]), rtol=3e-6)


@pytest.mark.parametrize("target", ONE_OF_EACH_VENDOR)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_remainders_are_exact_over_the_whole_range(target, dtype):
    unsigned = np.dtype(f"u{np.dtype(dtype).itemsize}")
    bits = np.random.default_rng(2).integers(0, np.iinfo(unsigned).max, (2, 4001), unsigned)
    bits[1, ::7] %= 9
    x, y = bits.view(dtype)
    [found] = build_program(lambda b, _, x, y: [b.apply("rem", x, y)], x, y, target=target)(x, y)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(found, np.fmod(x, y), strict=True)
