"""Tiled products and convolutions, on the emulator and in the vendors' machine code."""

import re
from unittest import mock

import ml_dtypes
import numpy as np
import pytest
import torch
from building import build_model, build_program, normal
from gpu_support import GPUS, ONE_OF_EACH_VENDOR, disassemble, spills

import tensorc as tc
from tensorc import pipeline
from tensorc.dialects import composites
from tensorc.dialects.context import mlir_context
from tensorc.lowering import toolchain

BF16 = ml_dtypes.bfloat16
ONE_OF_EACH_UNIT = ["cuda:sm_80", "rocm:gfx942", "rocm:gfx1100"]
ROUNDING = {"bfloat16": 2.0**-8, "float16": 2.0**-11, "float32": 0, "float64": 0}
SUMMING = {"float64": 1e-15}


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def operands(equation, dtype, **sizes):
    shapes = [[sizes[label] for label in side] for side in equation.split("->")[0].split(",")]
    if np.issubdtype(dtype, np.integer):
        limits, random = np.iinfo(dtype), np.random.default_rng(0)
        return [random.integers(limits.min, limits.max, shape, dtype) for shape in shapes]
    return [normal(*shape, seed=seed, dtype=dtype) for seed, shape in enumerate(shapes)]


def assert_product(found, equation, x, y, summing=None):
    """Each element is within the rounding of its dtype, and that of a sum of its terms."""
    assert found.dtype == x.dtype
    if np.issubdtype(x.dtype, np.integer):
        np.testing.assert_array_equal(found, np.einsum(equation, x, y))
        return
    x, y = x.astype(np.float64), y.astype(np.float64)
    wanted, terms = (
        np.einsum(equation, a, b, optimize=True) for a, b in ((x, y), (abs(x), abs(y)))
    )
    summing = summing or SUMMING.get(found.dtype.name, 5e-7)
    assert found.shape == wanted.shape
    allowed = (
        ROUNDING[found.dtype.name] * abs(wanted) + summing * terms + 1e-7 * (found.itemsize == 2)
    )
    assert (abs(found.astype(np.float64) - wanted) <= allowed).all(), equation


def check_products(target, cases, summing=None, **options):
    """All in one program. A case is an equation and its two operands."""
    inputs = [operand for _, pair in cases for operand in pair]

    def body(b, _, *xs):
        return [b.contract(*xs[2 * n : 2 * n + 2], case[0]) for n, case in enumerate(cases)]

    results = build_program(body, *inputs, target=target, **options)(*inputs)
    for found, (equation, pair) in zip(results, cases, strict=True):
        assert_product(found, equation, *pair, summing)


def case(equation, dtype, **sizes):
    return equation, operands(equation, dtype, **sizes)


def device_code(body, *examples, target, **options):
    with mlir_context():
        module = build_model(body, *examples).module
        return pipeline.assembly(module, pipeline.Options(target, **options))


def product(equation):
    return lambda b, _, x, y: [b.contract(x, y, equation)]


@pytest.mark.parametrize("target", GPUS)
def test_products_either_way_round_with_odd_sizes(target):
    cases = [
        case("mk,nk->mn", BF16, m=37, n=50, k=200),
        case("bkm,bkn->bmn", np.float16, b=2, m=24, n=40, k=75),
        case("mk,kn->mn", np.float32, m=19, n=35, k=67),
    ]
    check_products(target, cases)


@pytest.mark.parametrize("target", [*ONE_OF_EACH_VENDOR[:1], *map(slow, GPUS[1:])])
def test_doubles_and_wrapping_integers(target):
    cases = [
        case("km,nk->mn", np.float64, m=18, n=33, k=41),
        case("mk,nk->mn", np.uint8, m=17, n=21, k=48),
        case("mk,kn->mn", np.int64, m=9, n=34, k=23),
    ]
    check_products(target, cases)


@pytest.mark.parametrize(
    ("target", "dtype", "tile"),
    [
        ("cuda:sm_90", BF16, (128, 256, 32, 4)),
        slow("cuda:sm_80", np.float16, (128, 128, 64, 3)),
        slow("cuda:sm_80", np.float16, (256, 128, 16, 2)),
        slow("cuda:sm_80", np.float32, (128, 128, 16, 4)),
        slow("rocm:gfx942", BF16, (128, 256, 32, 2)),
        slow("rocm:gfx942", np.float32, (128, 128, 16, 3)),
        slow("rocm:gfx1100", np.float16, (128, 128, 32, 2)),
        slow("rocm:gfx1100", np.float32, (128, 128, 16, 2)),
    ],
)
def test_large_tiles(target, dtype, tile):
    check_products(target, [case("mk,kn->mn", dtype, m=131, n=264, k=168)], tile=tile)


def test_blocks_in_bands_cover_the_result():
    cases = [case("bmk,bnk->bmn", np.float16, b=2, m=16 * 11 - 3, n=40, k=16)]
    check_products("cuda:sm_80", cases, tile=(16, 16, 16, 2))


def test_tf32_rounds_to_nearest_and_only_on_request():
    cases = [
        case(equation, np.float32, m=20, n=36, k=44) for equation in ("mk,nk->mn", "km,kn->mn")
    ]
    check_products("cuda:sm_80", cases, summing=2.0**-11, tf32=True)
    x, y = np.full((16, 32), 1 + 0.75 * 2.0**-10, np.float32), np.eye(32, dtype=np.float32)
    for tf32, wanted in ((True, 1 + 2.0**-10), (False, x[0, 0])):
        [found] = build_program(product("mk,nk->mn"), x, y, target="cuda:sm_80", tf32=tf32)(x, y)
        np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize("target", ONE_OF_EACH_VENDOR)
def test_nothing_leaks_in_from_past_the_depth(target):
    x, y = operands("mk,nk->mn", np.float16, m=17, n=20, k=48)
    x[:, 40:] = y[:, 40:] = np.nan
    x[3, 39], y[5, 39] = np.inf, -np.inf

    def body(b, _, x, y):
        return [b.contract(b.narrow(x, 1, 0, 40), b.narrow(y, 1, 0, 40), "mk,nk->mn")]

    [found] = build_program(body, x, y, target=target)(x, y)
    wanted = np.einsum("mk,nk->mn", x[:, :40].astype(np.float64), y[:, :40].astype(np.float64))
    assert not np.isnan(wanted).any()
    np.testing.assert_allclose(found, wanted, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("target", [GPUS[0], *map(slow, ONE_OF_EACH_UNIT[1:])])
def test_views_are_read_in_place(target):
    x, y = normal(40, 72, dtype=np.float16), normal(64, 48, dtype=np.float16)

    def body(b, _, x, y):
        shifted = b.narrow(x, 1, 3, 64)
        stepped = b.create("tc.flip", [b.narrow(y, 1, 2, 40)], axes=[0, 1])
        return [b.contract(shifted, stepped, "mk,kn->nm")]

    [found] = build_program(body, x, y, target=target)(x, y)
    assert_product(found, "mk,kn->nm", x[:, 3:67], y[:, 2:42][::-1, ::-1])


WIDENING = """
func.func @main(%x: tensor<20x72x{0}>, %y: tensor<72x40x{0}>, %start: tensor<20x40x{1}>)
    -> tensor<20x40x{1}> {{
  %sum = linalg.matmul ins(%x, %y : tensor<20x72x{0}>, tensor<72x40x{0}>)
                       outs(%start : tensor<20x40x{1}>) -> tensor<20x40x{1}>
  return %sum : tensor<20x40x{1}>
}}
"""


@pytest.mark.parametrize(
    ("names", "narrow", "wide"),
    [(("f16", "f32"), np.float16, np.float32), (("i8", "i32"), np.int8, np.int32)],
)
def test_linalg_products_that_widen(tmp_path, names, narrow, wide):
    (tmp_path / "widening.mlir").write_text(WIDENING.format(*names))
    program = tc.compile(tmp_path / "widening.mlir", target="cuda:sm_80", emulate=True)
    x, y = operands("mk,kn->mn", narrow, m=20, n=40, k=72)
    start = np.arange(800, dtype=wide).reshape(20, 40)
    wanted = x.astype(np.float64) @ y.astype(np.float64) + start
    np.testing.assert_allclose(program(x, y, start), wanted, rtol=0, atol=2e-4)


@pytest.mark.parametrize("target", [GPUS[1], *map(slow, ONE_OF_EACH_UNIT[1:])])
def test_epilogues_fuse(target):
    x, w, bias, skip = normal(2, 9, 40), normal(40, 48), normal(48), normal(2, 9, 48)

    def body(b, weight, x, skip):
        y = b.add(composites.matmul(b, x, weight(w)), weight(bias))
        y = b.cast(b.add(b.apply("tanh", y), skip), np.dtype(np.float16))
        return [b.transpose(b.reshape(y, (2, 9, 3, 16)), [0, 2, 1, 3])]

    [found] = build_program(body, x, skip, target=target)(x, skip)
    wanted = np.tanh(x.astype(np.float64) @ w + bias) + skip
    wanted = wanted.reshape(2, 9, 3, 16).transpose(0, 2, 1, 3)
    np.testing.assert_allclose(found, wanted, rtol=2.0**-11, atol=1e-5)
    code = device_code(body, x, skip, target=target)
    assert len(re.findall(r"\.entry|\.amdhsa_kernel", code)) == 1


HALF_LAYERS = {
    "linear": lambda: (torch.nn.Linear(40, 24), (2, 9, 40)),
    "one row": lambda: (torch.nn.Linear(40, 24), (1, 40)),
    "convolution": lambda: (torch.nn.Conv2d(8, 12, 3, padding=1), (1, 8, 5, 6)),
    "transposed": lambda: (torch.nn.ConvTranspose2d(8, 12, 3, stride=2), (1, 8, 3, 4)),
    "depthwise": lambda: (torch.nn.Conv2d(32, 32, 3, groups=32), (1, 32, 5, 6)),
}


@pytest.mark.parametrize(
    ("name", "is_tiled"),
    [
        ("linear", True),
        ("convolution", True),
        slow("transposed", True),
        slow("one row", False),
        slow("depthwise", False),
    ],
)
def test_half_layers_with_a_bias_read_halves_and_round_once(name, is_tiled):
    torch.manual_seed(0)
    layer, shape = HALF_LAYERS[name]()
    layer, x = layer.to(torch.bfloat16).eval(), torch.randn(shape).to(torch.bfloat16)
    with mock.patch.object(toolchain, "device_image", wraps=toolchain.device_image) as assemble:
        program = tc.compile(layer, x, target="cuda:sm_80", emulate=True)
    assert ("llvm.nvvm.mma" in str(assemble.call_args)) == is_tiled
    wanted = layer.double()(x.double()).detach().numpy()
    np.testing.assert_allclose(program(x).astype(np.float64), wanted, rtol=2.0**-8, atol=1e-6)


CONVOLUTIONS = [
    ((2, 8, 9, 11), (20, 8, 3, 3), {"stride": (2, 1), "padding": (1, 1)}, np.float16),
    ((1, 6, 13, 12), (34, 3, 3, 4), {"dilation": (2, 1), "groups": 2}, np.float32),
]


def convolve(b, x, filters, stride=(1, 1), padding=(0, 0), dilation=(1, 1), groups=1):
    return composites.convolve(b, x, filters, stride, padding, padding, dilation, groups)


def assert_convolution(found, x, filters, options):
    x, filters = (torch.from_numpy(array.astype(np.float64)) for array in (x, filters))
    wanted = torch.conv2d(x, filters, **options).numpy()
    np.testing.assert_allclose(found, wanted, rtol=ROUNDING[found.dtype.name], atol=2e-5)


@pytest.mark.parametrize("target", [*ONE_OF_EACH_VENDOR, slow(GPUS[1]), slow(GPUS[3])])
def test_convolutions(target):
    images = [normal(*shape, dtype=dtype) for shape, _, _, dtype in CONVOLUTIONS]
    filters = [normal(*shape, dtype=dtype) for _, shape, _, dtype in CONVOLUTIONS]
    options = [each for _, _, each, _ in CONVOLUTIONS]

    def body(b, weight, *xs):
        return [convolve(b, x, weight(filters[n]), **options[n]) for n, x in enumerate(xs)]

    results = build_program(body, *images, target=target)(*images)
    for arguments in zip(results, images, filters, options, strict=True):
        assert_convolution(*arguments)


@pytest.mark.slow
@pytest.mark.parametrize("target", ONE_OF_EACH_VENDOR)
def test_convolution_of_dynamic_images(target):
    shape, filter_shape, options, dtype = CONVOLUTIONS[0]
    filters = normal(*filter_shape, dtype=dtype)
    program = build_program(
        lambda b, weight, x: [convolve(b, x, weight(filters), **options)],
        normal(*shape, dtype=dtype),
        dynamic={0: {0: "n", 2: "h", 3: "w"}},
        target=target,
    )
    for n, h, w in ((1, 1, 1), (2, 9, 11), (3, 40, 37), (0, 4, 4)):
        x = normal(n, 8, h, w, dtype=dtype)
        assert_convolution(program(x)[0], x, filters, options)


@pytest.mark.parametrize(
    ("target", "dtype", "equation"),
    [
        ("cuda:sm_80", np.float16, "mk,kn->mn"),
        *(slow(target, np.float32, "mk,nk->mn") for target in ONE_OF_EACH_UNIT),
        *(slow(target, BF16, "km,kn->mn") for target in ONE_OF_EACH_UNIT),
    ],
)
def test_dynamic_sizes(target, dtype, equation):
    dynamic = {n: dict(enumerate(side)) for n, side in enumerate(equation[:5].split(","))}
    examples = operands(equation, dtype, m=5, n=6, k=7)
    program = build_program(product(equation), *examples, dynamic=dynamic, target=target)
    aligned = [(8, 16, 24), (16, 8, 6000), (200, 208, 136), (8, 8, 0), (0, 8, 8)]
    for m, n, k in [*aligned, (1, 1, 1), (67, 35, 131), (3, 5, 4099), (3, 3, 0)]:
        x, y = operands(equation, dtype, m=m, n=n, k=k)
        assert_product(program(x, y)[0], equation, x, y)


@pytest.mark.parametrize("target", ONE_OF_EACH_VENDOR)
def test_long_depths_keep_their_precision(target):
    """So many tiles that the depth stays in one block, and so few that it is cut into pieces."""
    for rows, depth, tile in ((16, 4000, (16, 32, 16, 2)), (8, 70_000, None)):
        x, w = np.full((rows, depth), 0.1, np.float32), np.ones((32, depth), np.float32)
        program = build_program(
            lambda b, weight, x, w=w: [b.contract(x, weight(w), "mk,nk->mn")],
            x,
            target=target,
            tile=tile,
        )
        np.testing.assert_allclose(program(x)[0], depth * np.float64(x[0, 0]), rtol=3e-6)


@pytest.mark.parametrize(
    ("tile", "complaint"),
    [
        ((128, 128, 32), "rows, columns, depth and stages"),
        ((128, 128, 32, 1), "2 or more"),
        ((96, 128, 32, 2), "powers of two"),
        ((128, 128, 8, 2), "at least"),
        ((256, 256, 32, 2), "registers"),
        ((128, 128, 64, 4), "131072 bytes of shared memory"),
    ],
)
def test_impossible_tiles_are_refused(tile, complaint):
    x = np.zeros((64, 64), BF16)
    with pytest.raises(tc.CompileError, match=complaint):
        device_code(product("mk,nk->mn"), x, x, target="cuda:sm_80", tile=tile)


@pytest.mark.parametrize(
    ("target", "instruction"),
    list(zip(GPUS, ["HMMA", "HMMA", "v_mfma", "v_wmma"], strict=True)),
)
def test_halves_use_matrix_units_and_spill_nothing(target, instruction):
    x = np.zeros((4096, 4096), BF16)
    code = disassemble(product("mk,kn->mn"), x, x, target=target)
    assert instruction in code
    assert spills(code) == 0
    if instruction == "HMMA":
        main_loop = next(block for block in re.split(r"\.L_x_\d+:", code) if "HMMA" in block)
        main_loop = main_loop[: main_loop.index("BRA")]
        assert "LDGSTS" in main_loop and "LDSM" in main_loop
        assert main_loop.count(";") < 2.5 * main_loop.count("HMMA")


@pytest.mark.slow
@pytest.mark.parametrize("target", GPUS)
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_dynamic_products_spill_nothing(target, dtype):
    x, y = operands("mk,nk->mn", dtype, m=5, n=6, k=7)
    dynamic = {0: {0: "m", 1: "k"}, 1: {0: "n", 1: "k"}}
    assert spills(disassemble(product("mk,nk->mn"), x, y, dynamic=dynamic, target=target)) == 0


@pytest.mark.parametrize("rows", [1, 2, 8])
def test_few_rows_read_a_weight_in_whole_vectors(rows):
    x, w = np.zeros((rows, 1000), BF16), np.zeros((1000, 4099), BF16)
    code = device_code(
        lambda b, weight, x: [composites.matmul(b, x, weight(w))], x, target="cuda:sm_90"
    )
    reads = re.findall(r"(?:ld\.global|cp\.async\.c[ag]).*", code)
    assert reads
    assert all(re.search(r"v4\.[bf]32|v2\.b64|\], 16", read) for read in reads)


@pytest.mark.slow
@pytest.mark.parametrize("target", GPUS)
@pytest.mark.parametrize("seed", range(4))
def test_random_products(target, seed):
    random = np.random.default_rng([seed, GPUS.index(target)])
    dtypes = [BF16, np.float16, np.float32, np.float64, np.int8, np.int16, np.uint32]
    cases = []
    for _ in range(5):
        left, right = ("".join(random.permutation(list(side))) for side in ("bmpkj", "bnqkj"))
        sizes = {label: int(random.integers(1, 12) * random.choice([1, 2, 8])) for label in "mnk"}
        sizes |= {label: int(random.integers(1, 4)) for label in "bjpq"}
        equation = f"{left},{right}->{''.join(random.permutation(list('bmpnq')))}"
        cases.append(case(equation, dtypes[random.integers(len(dtypes))], **sizes))
    check_products(target, cases)
