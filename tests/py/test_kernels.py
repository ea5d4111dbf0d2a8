"""Each generator at sizes that reach its tiles, blocks, tails and threads."""

import numpy as np
import pytest
import torch
from building import assert_close, build_model, build_program, normal

from tensorc import pipeline
from tensorc.dialects import composites, types
from tensorc.dialects.context import mlir_context
from tensorc.lowering import llvm
from tensorc.lowering.targets import CPU_TARGETS
from tensorc.runtime import DeviceError, Program, machine

RUNNABLE = [
    name for name, target in CPU_TARGETS.items() if machine.obstacle(target.variant) is None
]


def wide(*arrays):
    return [torch.from_numpy(array.astype(np.float64)) for array in arrays]


@pytest.mark.cpu_only
@pytest.mark.parametrize("target", RUNNABLE)
@pytest.mark.parametrize(
    "shape", [(1, 800, 100), (127, 769, 101), (300, 5, 16), (7, 1, 9), (451, 70, 48)]
)
def test_matmul_with_weights_and_with_activations(shape, target):
    rows, depth, columns = shape
    x, w, bias = normal(rows, depth), normal(depth, columns), normal(columns)

    def body(b, weight, x, y, y_transposed):
        packed = b.apply("max", b.add(composites.matmul(b, x, weight(w)), weight(bias)), 0)
        return [packed, composites.matmul(b, x, y), b.contract(x, y_transposed, "mk,nk->mn")]

    packed, plain, transposed = build_program(body, x, w, w.T, target=target)(x, w, w.T)
    product = x.astype(np.float64) @ w
    assert_close(packed, np.maximum(product + bias, 0))
    assert_close(plain, product)
    assert_close(transposed, product)


@pytest.mark.cpu_only
@pytest.mark.parametrize("target", RUNNABLE)
@pytest.mark.parametrize("dynamic", [None, {0: {0: "k"}, 1: {0: "k"}}, {0: {1: "m"}}])
@pytest.mark.parametrize("shape", [(9001, 151, 70), (5, 8, 200)])
def test_a_transposed_left_side_with_any_depth(shape, dynamic, target):
    depth, rows, columns = shape
    x, y = normal(depth, rows), normal(depth, columns)
    program = build_program(
        lambda b, _, x, y: [b.contract(x, y, "km,kn->mn")], x, y, dynamic=dynamic, target=target
    )
    assert_close(program(x, y)[0], x.T.astype(np.float64) @ y)


@pytest.mark.cpu_only
def test_a_tied_embedding_is_stored_once(tmp_path):
    table, ids = normal(1001, 200), np.array([0, 1000, 17])

    def body(b, weight, ids):
        tied = weight(table)
        return [composites.matmul(b, composites.take(b, tied, [ids]), b.transpose(tied, [1, 0]))]

    program = build_program(body, ids)
    assert_close(program(ids)[0], table[ids].astype(np.float64) @ table.T)
    program.save(tmp_path / "tied.tcx")
    assert (tmp_path / "tied.tcx").stat().st_size < 1.2 * table.nbytes


def test_matmul_with_every_size_dynamic():
    dynamic = {0: {0: "b", 1: "m", 2: "k"}, 1: {0: "b", 1: "k", 2: "n"}}
    examples = normal(2, 3, 4), normal(2, 4, 5)
    program = build_program(
        lambda b, _, x, y: [composites.matmul(b, x, y)], *examples, dynamic=dynamic
    )
    for batch, m, k, n in [
        (1, 1, 1, 1),
        (3, 17, 33, 5),
        (2, 149, 801, 131),
        (2, 5, 0, 3),
        (0, 1, 2, 3),
    ]:
        x, y = normal(batch, m, k), normal(batch, k, n)
        assert_close(program(x, y)[0], x.astype(np.float64) @ y)


@pytest.mark.parametrize("dtype", [types.F16, types.BF16], ids=str)
def test_half_precision_accumulates_in_float32(dtype):
    x, w = np.ones((9, 4096), dtype), np.ones((4096, 20), dtype)

    def body(b, weight, x):
        return [composites.matmul(b, x, weight(w)), b.reduce("add", x, [1])]

    for found in build_program(body, x)(x):
        assert found.dtype == dtype
        assert np.all(found.astype(np.float32) == 4096)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.uint64, np.bool_, np.float64])
def test_matmul_of_other_dtypes(dtype):
    numbers = np.random.default_rng(0)
    x, w = (numbers.integers(0, 200, shape).astype(dtype) for shape in [(13, 70), (70, 67)])
    if dtype == np.bool_:
        x = numbers.random(x.shape) < 0.01
    program = build_program(lambda b, weight, x: [composites.matmul(b, x, weight(w))], x)
    np.testing.assert_array_equal(program(x)[0], x @ w, strict=True)


@pytest.mark.parametrize(
    ("image", "filters", "stride", "dilation", "groups"),
    [
        ((1, 3, 33, 29), (64, 3, 7, 7), 2, 1, 1),
        ((2, 160, 9, 9), (40, 160, 3, 3), 1, 1, 1),
        ((1, 32, 15, 14), (24, 8, 3, 2), 1, 2, 4),
        ((1, 37, 12, 12), (37, 1, 3, 3), 2, 1, 37),
    ],
)
def test_convolution(image, filters, stride, dilation, groups):
    x, w = normal(*image), normal(*filters)

    def body(b, weight, x):
        geometry = [stride] * 2, [1, 2], [1, 2], [dilation] * 2
        return [composites.convolve(b, x, weight(w), *geometry, groups)]

    wanted = torch.conv2d(*wide(x, w), None, stride, (1, 2), dilation, groups)
    assert_close(build_program(body, x)(x)[0], wanted.numpy())


@pytest.mark.cpu_only
@pytest.mark.parametrize(("height", "stride"), [(16, 1), (14, 2)])
def test_winograd_keeps_what_is_not_finite_in_its_place(height, stride, default_target):
    w = normal(72, 65, 3, 3)

    def body(b, weight, x):
        return [composites.convolve(b, x, weight(w), [1, stride], [1, 1], [1, 1], [1, 1])]

    x = normal(2, 65, height, 19)
    program = build_program(body, x, dynamic={0: {0: "batch"}})
    # There is no profile under qemu, so there it is enough that the kernel exists.
    is_emulated = default_target != "cpu"
    kernels = program._manifest.variants[0].sites if is_emulated else program.profile(x).kernels
    assert any("x6x72" in kernel.op for kernel in kernels)
    assert program(x[:0])[0].shape[0] == 0
    for odd_value in (0, np.inf, np.nan, 3e37):
        x[1, 7, 5, 4] = odd_value
        wanted = torch.conv2d(*wide(x, w), None, (1, stride), 1).numpy()
        [found], is_finite = program(x), np.isfinite(wanted)
        np.testing.assert_array_equal(found[~is_finite], wanted[~is_finite])
        is_small = np.abs(wanted) < 1e20
        assert_close(found[is_small], wanted[is_small], 2e-6)


@pytest.mark.parametrize("causal", [False, True])
def test_attention_at_any_length(causal):
    def inputs(batch, queries, keys):
        mask = np.random.default_rng(0).random((batch, 3, queries, keys)) < 0.8
        mask[:, 0, 0] = False
        q, k = normal(batch, 3, queries, 20), normal(batch, 3, keys, 20, seed=1)
        return q, k, normal(batch, 3, keys, 35), mask

    def body(b, _, *operands):
        return [b.create("tc.attention", operands, scale=0.3, causal=causal)]

    keys = {0: "b", 2: "k"}
    dynamic = {0: {0: "b", 2: "q"}, 1: keys, 2: keys, 3: {0: "b", 2: "q", 3: "k"}}
    program = build_program(body, *inputs(2, 3, 4), dynamic=dynamic)
    for sizes in [(3, 5, 5), (1, 1, 7), (3, 2, 1), (2, 151, 403)]:
        q, k, v, mask = inputs(*sizes)
        visible = torch.from_numpy(mask & np.tri(*sizes[1:], dtype=bool) if causal else mask)
        wanted = torch.nn.functional.scaled_dot_product_attention(
            *wide(q, k, v), visible, scale=0.3
        )
        [found] = program(q, k, v, mask)
        assert_close(found, wanted.numpy())
        assert not found[:, 0, 0].any()


def test_half_precision_attention_does_not_overflow():
    q, v = np.full((1, 2, 5, 64), 40, np.float16), normal(1, 2, 5, 64, dtype=np.float16)

    def body(b, _, q, v):
        return [b.create("tc.attention", [q, q, v], scale=0.125, causal=False)]

    means = v.astype(np.float64).mean(2, keepdims=True)
    assert_close(build_program(body, q, v)(q, v)[0], np.broadcast_to(means, v.shape), 1e-3)


def test_row_reductions_at_any_length():
    def body(b, _, x):
        return [composites.softmax(b, x, 1), composites.normalize(b, b.add(x, x), [1], 1e-5)]

    program = build_program(body, normal(2, 3), dynamic={0: {0: "rows", 1: "length"}})
    for shape in [(1, 2), (5, 17), (700, 33), (3, 100_003)]:
        [x] = wide(normal(*shape))
        softmax, norm = program(normal(*shape))
        assert_close(softmax, x.softmax(1).numpy())
        assert_close(norm, torch.layer_norm(2 * x, shape[1:]).numpy())


@pytest.mark.every_target
def test_layer_norm_does_not_cancel():
    x = np.array([[50000, 50002, 50004, 50006], [7, 7, 7, 7]], np.float32)
    [found] = build_program(lambda b, _, x: [composites.normalize(b, x, [1], 1e-5)], x)(x)
    assert_close(found, torch.layer_norm(*wide(x), [4]).numpy())


@pytest.mark.every_target
@pytest.mark.parametrize("length", [19, 70])
def test_extremes_find_a_nan_at_each_position(length):
    x = np.where(np.eye(length), np.nan, normal(length, length)).astype(np.float32)

    def body(b, _, x):
        return [b.reduce(combiner, x, [axis]) for combiner in ("max", "min") for axis in (0, 1)]

    assert np.isnan(build_program(body, x)(x)).all()


@pytest.mark.cpu_only
@pytest.mark.parametrize("dynamic", [None, {0: {0: "n"}}])
def test_long_sums_keep_their_precision(dynamic):
    def body(b, _, x):
        columns = b.reshape(x, (b.shape(x)[0] // 16, 16))
        return [b.reduce("add", x, [0]), b.reduce("add", columns, [0]), b.contract(x, x, "k,k->")]

    for x in (np.ones(2**25, np.float32), np.full(10_000_000, 0.1, np.float32)):
        total, columns, dot = build_program(body, x, dynamic=dynamic)(x)
        exact = x.size * np.float64(x[0])
        np.testing.assert_allclose([total, *columns * 16, dot / x[0]], exact, rtol=3e-6)


def test_offsets_past_two_gigabytes():
    table = np.zeros((33000, 65536), np.uint8)
    table[-1] = np.arange(65536) % 251
    picks = np.array([-1])

    def body(b, _, table, picks):
        return [composites.take(b, table, [picks]), b.narrow(table, 0, 32999, 1)]

    for found in build_program(body, table, picks)(table, picks):
        np.testing.assert_array_equal(found, table[-1:])


@pytest.mark.cpu_only
def test_any_thread_count_gives_the_same_bits():
    x, w = normal(301, 900), normal(900, 333)

    def body(b, weight, x):
        y = composites.softmax(b, composites.matmul(b, x, weight(w)), 1)
        return [y, b.reduce("add", x, [0, 1]), b.reduce("add", x, [0])]

    results = [build_program(body, x, threads=threads)(x) for threads in (1, 2, 7)]
    assert len({b"".join(array.tobytes() for array in result) for result in results}) == 1


@pytest.mark.cpu_only
@pytest.mark.parametrize("target", [name for name in CPU_TARGETS if name not in RUNNABLE])
def test_other_cpus_compile_and_refuse_to_run_here(target, default_target):
    if default_target == "cpu:aarch64":
        pytest.skip("every CPU is replaced by one that qemu runs")

    x, w = normal(40, 50), normal(50, 70)

    def body(b, weight, x):
        return [composites.softmax(b, composites.gelu(b, composites.matmul(b, x, weight(w))), 1)]

    with pytest.raises(DeviceError, match=target):
        build_program(body, x, target=target)(x)


@pytest.mark.cpu_only
def test_a_long_run_of_kernels_is_not_inlined():
    def body(b, weight, x):
        for _ in range(120):
            x = b.sub(x, b.flip(b.reduce("min", x, [0], keepdims=True), [1]))
            x = b.transpose(x, [1, 0])
        return [x]

    x = wanted = np.arange(12, dtype=np.int32).reshape(3, 4) ** 3 % 11
    for _ in range(120):
        wanted = (wanted - wanted.min(0)[::-1]).T
    with mlir_context():
        model = build_model(body, x)
        for name in ("tc-fuse", "tc-lower-to-linalg", "tc-lower-to-cpu"):
            pipeline.run_pass(name, model.module, pipeline.Options())
        program = Program(pipeline.build(model, pipeline.Options()))
        assert "noinline" in llvm.llvm_ir(model.module)
    np.testing.assert_array_equal(program(x)[0], wanted)


@pytest.mark.cpu_only
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16, np.int8])
@pytest.mark.parametrize("dynamic", [None, {0: {1: "m", 2: "n"}, 1: {1: "n", 2: "m"}}])
def test_a_transposed_operand_in_patches(dtype, dynamic):
    def inputs(m, n):
        return [(normal(*shape) * 20).astype(dtype) for shape in [(3, m, n), (3, n, m)]]

    def body(b, _, x, y):
        return [b.add(x, b.transpose(y, [0, 2, 1])), b.transpose(x, [2, 0, 1])]

    program = build_program(body, *inputs(141, 77), dynamic=dynamic)
    for sizes in [(141, 77), *([(1, 1), (64, 128), (5, 200), (0, 9)] if dynamic else [])]:
        x, y = inputs(*sizes)
        for pair in zip(program(x, y), [x + y.swapaxes(1, 2), x.transpose(2, 0, 1)], strict=True):
            np.testing.assert_array_equal(*pair, strict=True)


@pytest.mark.parametrize("dynamic", [None, {0: {0: "b", 1: "m", 2: "n"}, 1: {0: "m"}}])
def test_long_reductions_down_columns(dynamic):
    def body(b, _, x, row):
        return [b.reduce("max", x, [1]), b.apply("tanh", b.contract(row, x, "m,bmn->bn"))]

    program = build_program(body, normal(2, 523, 4099), normal(523), dynamic=dynamic)
    for shape in [(2, 523, 4099), *([(1, 1, 1), (3, 9000, 17)] if dynamic else [])]:
        x, row = normal(*shape), normal(shape[1]) / 100
        peaks, products = program(x, row)
        np.testing.assert_array_equal(peaks, x.max(1))
        assert_close(products, np.tanh(row.astype(np.float64) @ x))


def test_a_pad_large_enough_to_fill_only_its_borders():
    x, low, high = normal(3, 301, 299), [1, 1, 2], [0, 1, 3]
    [found] = build_program(lambda b, _, x: [b.pad(b.add(x, x), low, high, 7)], x)(x)
    wanted = np.pad(x + x, list(zip(low, high, strict=True)), constant_values=7)
    np.testing.assert_array_equal(found, wanted)
