"""Products of 8-bit integers, against NumPy and PyTorch in wider types."""

import itertools
import re

import numpy as np
import pytest
import torch
from building import assert_close, build_model, build_program
from gpu_support import GPUS, ONE_OF_EACH_VENDOR

import tensorc as tc
from tensorc import pipeline
from tensorc.dialects import composites
from tensorc.dialects.context import mlir_context
from tensorc.dialects.interpreter import interpret
from tensorc.dialects.types import F32, I32
from tensorc.lowering.cpu.products import Product
from tensorc.lowering.targets import CPU_TARGETS
from tensorc.runtime import machine

RUNNABLE = [
    name for name, target in CPU_TARGETS.items() if machine.obstacle(target.variant) is None
]
MIXES = list(itertools.product(["uint8", "int8"], repeat=2))


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def full_range(dtype, *shape):
    limits = np.iinfo(dtype)
    generator = np.random.default_rng([limits.max, *shape])
    return generator.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def centred(b, x, zero=None):
    return b.cast(x, I32) if zero is None else b.sub(b.cast(x, I32), b.cast(zero, I32))


def multiplied(b, x, y, equation="mk,kn->mn"):
    return b.contract(centred(b, x), centred(b, y), equation)


def clipped(b, x):
    return b.apply("min", b.apply("max", x, -64), 64)


def wide(array):
    return array.astype(np.int64)


def kernels_of(body, *examples, **options):
    with mlir_context():
        module = build_model(body, *examples).module
        pipeline.run_stages(module, pipeline.Options(**options), "kernels")
        return str(module)


@pytest.fixture
def products(monkeypatch):
    """Those that the CPU back end plans."""
    found, plan = [], Product.__init__

    def recorded(self, *arguments):
        plan(self, *arguments)
        found.append((self.is_bytewise, self.is_prepacked))

    monkeypatch.setattr(Product, "__init__", recorded)
    return found


@pytest.mark.parametrize("target", [*RUNNABLE, *map(slow, GPUS)])
def test_no_sum_saturates(target):
    extremes = {"uint8": [0, 255], "int8": [-128, 127]}
    lefts = [np.repeat(np.array(extremes[x] * 4, x)[:, None], 64, 1) for x, _ in MIXES]
    rights = [np.repeat(np.array(extremes[y] * 16, y)[None], 64, 0) for _, y in MIXES]

    def body(b, weight, *xs):
        return [multiplied(b, x, weight(w)) for x, w in zip(xs, rights, strict=True)]

    results = build_program(body, *lefts, target=target)(*lefts)
    for found, x, w in zip(results, lefts, rights, strict=True):
        np.testing.assert_array_equal(found, wide(x) @ wide(w))
    assert results[MIXES.index(("uint8", "int8"))][1, 1] == 2072640


@pytest.mark.parametrize(
    ("shape", "mix", "target"),
    [
        ((13, 1541, 37), MIXES[1], "cpu"),
        *(
            slow(shape, mix, target)
            for shape, mix in zip(
                [(1, 801, 100), (7, 1, 9), (451, 71, 48), (29, 1554, 35), (40, 64, 3)],
                itertools.cycle(MIXES),
            )
            for target in (*RUNNABLE, *ONE_OF_EACH_VENDOR)
        ),
    ],
)
def test_weights_and_activations_in_either_order_of_axes(shape, mix, target):
    rows, depth, columns = shape
    x, w = full_range(mix[0], rows, depth), full_range(mix[1], depth, columns)

    def body(b, weight, x, y, x_transposed, y_transposed):
        turned = multiplied(b, x_transposed, y_transposed, "km,nk->mn")
        return [multiplied(b, x, weight(w)), multiplied(b, x, y), turned]

    for found in build_program(body, x, w, x.T, w.T, target=target)(x, w, x.T, w.T):
        np.testing.assert_array_equal(found, wide(x) @ wide(w))


@pytest.mark.parametrize(
    ("shape", "target"),
    [
        ((13, 1540, 37), "cpu"),
        *(
            slow(shape, target)
            for shape in [(7, 1, 9), (1, 64, 16), (300, 1539, 20), (9, 2312, 33), (8, 1554, 16)]
            for target in (*RUNNABLE, *ONE_OF_EACH_VENDOR)
        ),
    ],
)
def test_a_clipped_product_clips_and_does_not_saturate(shape, target):
    rows, depth, columns = shape
    x, w = full_range("uint8", rows, depth), full_range("int8", depth, columns)
    x[0], w[:, 0], w[:, 1] = 255, 127, -128

    def body(b, weight, x, y):
        def product(right, equation="mk,kn->mn"):
            return b.create("tc.clipped_contract", [x, right], equation=equation)

        turned = b.transpose(product(y, "mk,kn->nm"), [1, 0])
        return [product(weight(w)), product(y), turned, multiplied(b, x, clipped(b, weight(w)))]

    for found in build_program(body, x, w, target=target)(x, w):
        np.testing.assert_array_equal(found, wide(x) @ np.clip(wide(w), -64, 64))


@pytest.mark.parametrize("target", ["cpu", *map(slow, [*RUNNABLE[1:], *ONE_OF_EACH_VENDOR])])
def test_zero_points_with_every_size_dynamic(target):
    def inputs(batch, m, k, n):
        zeros = full_range("uint8", batch, m, 1), full_range("int8", n)
        return full_range("uint8", batch, m, k), full_range("int8", k, n), *zeros

    def body(b, _, x, y, x_zero, y_zero):
        return [composites.matmul(b, centred(b, x, x_zero), centred(b, y, y_zero))]

    dynamic = {0: {0: "b", 1: "m", 2: "k"}, 1: {0: "k", 1: "n"}, 2: {0: "b", 1: "m"}, 3: {0: "n"}}
    program = build_program(body, *inputs(2, 3, 4, 5), dynamic=dynamic, target=target)
    for sizes in [(1, 1, 1, 1), (2, 7, 0, 5), (1, 0, 3, 5), (3, 17, 33, 19), (1, 50, 1539, 33)]:
        x, y, x_zero, y_zero = inputs(*sizes)
        [found] = program(x, y, x_zero, y_zero)
        np.testing.assert_array_equal(found, (wide(x) - x_zero) @ (wide(y) - y_zero))


@pytest.mark.parametrize(
    ("image", "filters", "stride", "groups", "target"),
    [
        ((2, 6, 9, 8), (40, 3, 3, 3), 2, 2, "cpu"),
        *(
            slow(*case, target)
            for case in [
                ((1, 259, 5, 5), (17, 259, 3, 3), 1, 1),
                ((1, 101, 5, 5), (17, 101, 5, 3), 1, 1),
                ((1, 40, 7, 7), (40, 1, 3, 3), 1, 40),
                ((3, 24, 6, 6), (32, 24, 1, 1), 1, 1),
            ]
            for target in (*RUNNABLE, *ONE_OF_EACH_VENDOR)
        ),
    ],
)
def test_convolution_pads_with_the_zero_point(image, filters, stride, groups, target):
    x, w = full_range("uint8", *image), full_range("int8", *filters)
    x_zero, w_zero = np.array(201, np.uint8), full_range("int8", filters[0], 1, 1, 1)

    def body(b, weight, x, x_zero, y):
        geometry = ([stride] * 2, [1, 1], [1, 1], [1, 1], groups)
        sides = (centred(b, side, weight(w_zero)) for side in (weight(w), y, clipped(b, weight(w))))
        return [composites.convolve(b, centred(b, x, x_zero), side, *geometry) for side in sides]

    assert "tc.widening_conv" in kernels_of(body, x, x_zero, w, target=target)
    results = build_program(body, x, x_zero, w, target=target)(x, x_zero, w)
    for found, side in zip(results, (w, w, np.clip(w, -64, 64)), strict=True):
        operands = torch.tensor(wide(x) - 201.0), torch.tensor(wide(side) - w_zero * 1.0)
        wanted = torch.nn.functional.conv2d(*operands, None, stride, 1, 1, groups).numpy()
        np.testing.assert_array_equal(found, wanted)


@pytest.mark.cpu_only
def test_weights_stay_eight_bits_wide_and_are_read_where_they_lie(products, tmp_path):
    x, w = full_range("uint8", 5, 1001), full_range("int8", 1001, 320)
    image, filters = full_range("int8", 1, 33, 6, 6), full_range("uint8", 64, 33, 3, 3)

    def body(b, weight, x, image):
        operands = centred(b, image), centred(b, weight(filters))
        geometry = [1, 1], [0, 0], [0, 0], [1, 1]
        products = [
            multiplied(b, x, y) for y in (weight(w[:, :128]), clipped(b, weight(w[:, 128:])))
        ]
        return [*products, composites.convolve(b, *operands, *geometry)]

    build_program(body, x, image).save(tmp_path / "bytes.tcx")
    assert products == [(True, True)] * 3
    assert (tmp_path / "bytes.tcx").stat().st_size < 1.3 * (w.nbytes + filters.nbytes)


def dequantized(b, x, zero, scale):
    return b.mul(b.cast(centred(b, x, zero), F32), scale)


def test_dequantized_operands_are_multiplied_as_integers():
    x, w = full_range("uint8", 2, 9, 75), full_range("int8", 21, 75)
    scales = np.linspace(0.001, 0.02, 21, dtype=np.float32)[:, None]

    def body(b, weight, x):
        left = dequantized(b, x, b.constant(np.uint8(7)), 0.25)
        right = b.transpose(dequantized(b, weight(w), None, weight(scales)), [1, 0])
        return [b.apply("max", composites.matmul(b, left, right), 0)]

    assert "tc.widening_contract" in kernels_of(body, x)
    assert "tc.widening_contract" not in kernels_of(body, x, strict=True)
    wanted = np.maximum((wide(x) - 7) * 0.25 @ (wide(w) * scales).T, 0)
    assert_close(build_program(body, x)(x)[0], wanted, 1e-6)


def random_operand(generator, labels, sizes):
    """Integers with a zero point and a scale, stored in another order, and what they stand for."""
    dtype, order = generator.choice(["uint8", "int8"]), generator.permutation(len(labels))
    shape = [sizes[labels[axis]] for axis in np.argsort(order)]
    zero_shape, scale_shape = ([n if generator.random() < 0.25 else 1 for n in shape] for _ in "zs")
    x, zero = full_range(dtype, *shape), full_range(dtype, *zero_shape)
    scale = generator.uniform(0.5, 2, scale_shape).astype(np.float32)
    return (x, zero, scale), order, ((wide(x) - zero) * scale).transpose(order)


def test_the_rewrite_keeps_the_value_of_random_products():
    generator, rewritten = np.random.default_rng(6), 0
    for equation in ["mk,kn->mn", "bmk,bkn->nbm", "amk,nk->man", "mjk,kjn->mn", "k,kn->n"] * 8:
        sizes = dict(zip("abjkmn", generator.integers(1, 5, 6).tolist(), strict=True))
        labels = re.split(",|->", equation)[:2]
        arrays, orders, meanings = zip(
            *(random_operand(generator, x, sizes) for x in labels), strict=True
        )

        def body(b, _, *inputs, orders=orders, equation=equation):
            sides = dequantized(b, *inputs[:3]), dequantized(b, *inputs[3:])
            left, right = (b.transpose(x, y.tolist()) for x, y in zip(sides, orders, strict=True))
            return [b.contract(left, right, equation)]

        with mlir_context():
            model = build_model(body, *arrays[0], *arrays[1])
            pipeline.run_pass("tc-integer-products", model.module, pipeline.Options())
            rewritten += "tc.widening_contract" in str(model.module)
            [found] = interpret(model, *arrays[0], *arrays[1])
        assert_close(found, np.einsum(equation, *meanings))
    assert 10 <= rewritten < 40


def test_a_zero_point_whose_length_may_be_one():
    x, w, zero = full_range("uint8", 5, 20), full_range("int8", 20, 16), full_range("uint8", 5, 1)

    def body(b, weight, x, zero):
        left = b.sub(centred(b, x), b.broadcast(b.cast(zero, I32), b.shape(x)))
        return [b.contract(left, centred(b, weight(w), b.constant(np.int8(3))), "mk,kn->mn")]

    program = build_program(body, x, zero, dynamic={0: {0: "m"}, 1: {0: "p"}})
    for given in (zero, zero[:1]):
        np.testing.assert_array_equal(program(x, given)[0], (wide(x) - given) @ (wide(w) - 3))


def test_a_scale_along_the_depth_or_a_sum_past_int32_stays_in_floats():
    x, w = np.full((2, 40000), 255, np.uint8), np.full((40000, 4), 255, np.uint8)
    y, scales = full_range("int8", 8, 8), np.arange(8, dtype=np.float32)

    def body(b, _, x, w, y, scales):
        long = b.contract(b.cast(x, F32), b.cast(w, F32), "mk,kn->mn")
        return [long, b.contract(dequantized(b, y, None, scales), b.cast(y, F32), "mk,kn->mn")]

    long, scaled = build_program(body, x, w, y, scales)(x, w, y, scales)
    assert_close(long, wide(x) @ wide(w))
    assert_close(scaled, wide(y) * scales @ wide(y))


@pytest.mark.cpu_only
def test_numpy_reaches_the_integer_product(products):
    x, w = full_range("uint8", 9, 50), full_range("int8", 50, 32)
    program = tc.compile(lambda x: (x.astype(np.int32) - 128) @ w, x)
    np.testing.assert_array_equal(program(x), (wide(x) - 128) @ wide(w))
    assert products == [(True, True)]


@pytest.mark.cpu_only
@pytest.mark.parametrize("target", CPU_TARGETS)
@pytest.mark.parametrize("is_clipped", [False, True])
def test_a_tile_stays_in_registers(target, is_clipped):
    x, w = full_range("uint8", 24, 512), full_range("int8", 512, 64)

    def body(b, weight, x):
        return [multiplied(b, x, clipped(b, weight(w)) if is_clipped else weight(w))]

    with mlir_context():
        text = pipeline.assembly(build_model(body, x).module, pipeline.Options(target))
    assert ("pmaddubsw" in text) == (is_clipped and CPU_TARGETS[target].exact_bits == 7)
    assert ("vpdpbusd" in text) == (CPU_TARGETS[target].exact_bits == 8)
    blocks = re.split(r"\n\.LBB|\n\s+(?:j\w+|b\.\w+|cbn?z)\s", text)
    counts = [len(re.findall(r"pmaddwd|smlal|vpdpbusd", block)) for block in blocks]
    rows, vectors = CPU_TARGETS[target].register_tile
    assert max(counts) >= (rows - is_clipped) * vectors
    assert not re.search("Spill|Reload", blocks[np.argmax(counts)])
