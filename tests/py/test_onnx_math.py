"""What ONNX's node tests leave out: old opsets, dynamic sizes, edge values and bad indices."""

import numpy as np
import onnx
import pytest
from conformance import onnx_cases
from onnx.reference import ReferenceEvaluator
from onnx_support import by_ort

import tensorc as tc
from tensorc import onnx_backend
from tensorc.runtime import InputError

PREPARE = {
    "interpreter": onnx_cases.interpreted,
    "cpu": onnx_backend.prepare,
    "gpu": lambda model: onnx_backend.prepare(model, target="cuda:sm_80", emulate=True),
}
SLOW = pytest.mark.slow
everywhere = pytest.mark.parametrize(
    "where", ["interpreter", pytest.param("cpu", marks=SLOW), pytest.param("gpu", marks=SLOW)]
)
natively = pytest.mark.parametrize("where", ["cpu", pytest.param("gpu", marks=SLOW)])


def model_of(opset, inputs, nodes):
    """Every value is an output, unless its name starts with an underscore."""
    header = f'<ir_version: 10, opset_import: ["" : {opset}]>'
    model = onnx.parser.parse_model(f"{header} graph ({inputs}) => () {{ {nodes} }}")
    names = [name for node in model.graph.node for name in node.output if name[:1].isalpha()]
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    return model


def by_reference(model, feeds):
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(model).run(None, feeds)


def compare(where, model, oracle, cases, atol=1e-5):
    prepared = PREPARE[where](model)
    for feeds in cases:
        results = prepared.run(feeds)
        assert prepared.specialised == []
        expected = oracle(model, feeds)
        for output, found, wanted in zip(model.graph.output, results, expected, strict=True):
            shown = f"{output.name} of {[np.shape(x) for x in feeds.values()]}"
            np.testing.assert_allclose(found, wanted, 1e-4, atol, err_msg=shown, strict=True)


def drawn(model, limits=None, **sizes):
    """Inputs with these sizes for the symbols. An integer input is below its entry in `limits`."""
    rng, feeds = np.random.default_rng(0), {}
    for given in model.graph.input:
        declared = given.type.tensor_type
        shape = [
            sizes[dim.dim_param] if dim.dim_param else dim.dim_value for dim in declared.shape.dim
        ]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type)
        if dtype.kind == "f":
            feeds[given.name] = rng.standard_normal(shape).astype(dtype)
        else:
            feeds[given.name] = rng.integers(
                (limits or {}).get(given.name, 2), size=shape, dtype=dtype
            )
    return feeds


@everywhere
def test_opset_11_with_dynamic_sizes(where):
    model = model_of(
        11,
        "float[N, 4, L] x, float[4] c, float[M] y",
        """
        softmax = Softmax(x)
        log_softmax = LogSoftmax<axis = 0>(x)
        hardmax = Hardmax(x)
        sum = ReduceSum<axes = [0, -1], keepdims = 0>(x)
        norm = ReduceL2<axes = [2]>(x)
        everything = ReduceLogSumExp(x)
        position = ArgMin<axis = -1>(x)
        stretched = Add(x, y)
        _one = Constant<value = int64[1] {1}>()
        best, where = TopK(x, _one)
        worst, worst_where = TopK<largest = 0>(x, _one)
        _last = Constant<value = int64 {-1}>()
        last = Gather<axis = 2>(x, _last)
        running = CumSum<exclusive = 1, reverse = 1>(x, _last)
        _variance = Abs(c)
        batch = BatchNormalization(x, c, c, c, _variance)
        instance = InstanceNormalization<epsilon = 0.1>(x, c, c)
        unit = LpNormalization<axis = 0, p = 1>(x)
        kept = Dropout<ratio = 0.9>(x)
        """,
    )
    sizes = [(3, 17, 17), (1, 5, 1), (2, 1, 6)]
    compare(where, model, by_ort, [drawn(model, N=n, L=size, M=m) for n, size, m in sizes])


@everywhere
def test_norms_products_and_losses_with_dynamic_sizes(where):
    model = model_of(
        29,
        "float[N, 6, L] x, float[6] c, float[L] w, float[N, L, L] m, int64[N, L] labels,"
        "float[N, 6] rows, float[3, 6, 5] experts, int64[N, 2] picks, float[3, 5] bias",
        """
        layer, mean, spread = LayerNormalization<epsilon = 0.1>(x, w, w)
        rms = RMSNormalization(x, w)
        group = GroupNormalization<num_groups = 2>(x, c, c)
        centred = MeanVarianceNormalization<axes = [1]>(x)
        local = LRN<size = 4, alpha = 0.5>(x)
        product = MatMul(x, m)
        diagonal = Einsum<equation = "bii,bci->cb">(m, x)
        determinant = Det(m)
        gemm = Gemm<transA = 1, alpha = 0.5, beta = 2.0>(rows, rows, c)
        loss, logs = SoftmaxCrossEntropyLoss<ignore_index = 1>(x, labels, c)
        last = ArgMax<axis = 1, select_last_index = 1>(labels)
        grouped = GroupedMatMul(rows, experts, picks, bias)
        """,
    )
    limits = {"labels": 6, "picks": 3}
    cases = [drawn(model, limits, N=n, L=size) for n, size in [(7, 5), (1, 1)]]
    compare(where, model, by_reference, cases)


@everywhere
def test_indexing_with_dynamic_sizes(where):
    model = model_of(
        29,
        "float[N, L] x, int32[N, K] at, float[N, K] new, int64[N, K, 1] tuples, int64[N] starts",
        """
        elements = GatherElements<axis = 1>(x, at)
        batched = GatherND<batch_dims = 1>(x, tuples)
        mean = ScatterElements<axis = 1, reduction = "mean">(x, at, new)
        ring = TensorScatter<axis = 1, mode = "circular">(x, new, starts)
        reversed = ReverseSequence<batch_axis = 0, time_axis = 1>(x, starts)
        _width = Shape<start = 1>(x)
        _depth = Squeeze(_width)
        _values = Constant<value = float[2] {-1, 3}>()
        hot = OneHot<axis = 1>(at, _depth, _values)
        """,
    )
    cases = [
        drawn(model, {"at": size, "tuples": size, "starts": size + 1}, N=n, L=size, K=k)
        for n, size, k in [(3, 19, 7), (1, 1, 1)]
    ]
    compare(where, model, by_reference, cases)


@everywhere
@pytest.mark.parametrize("options", ["is_causal = 1", "softcap = 1.5, left_window_size = 2"])
def test_attention_over_a_growing_cache(where, options):
    model = model_of(
        25,
        "float[B, S, 32] q, float[B, S, 16] k, bool[B, 1, S, T] mask, float[B, 2, P, 8] past,"
        "float[16, 4] angles, int64[B, S] positions",
        f"""
        turned = RotaryEmbedding<num_heads = 4, interleaved = 1>(q, angles, angles, positions)
        y, keys, values = Attention<q_num_heads = 4, kv_num_heads = 2, {options}>(
            turned, k, k, mask, past, past)
        fresh = Attention<q_num_heads = 4, kv_num_heads = 2, {options}>(q, k, k)
        """,
    )
    cases = [
        drawn(model, {"positions": 16}, B=batch, S=new, P=past, T=masked)
        for batch, new, past, masked in [(3, 5, 0, 5), (1, 1, 18, 19), (2, 3, 4, 5)]
    ]
    compare(where, model, by_reference, cases)


@pytest.mark.parametrize(
    ("where", "length"),
    [
        *(("interpreter", length) for length in (400, 131, 3 * 67 * 5, 2**14, "L")),
        *(pytest.param(*pair, marks=SLOW) for pair in [("cpu", 131), ("cpu", "L"), ("gpu", 400)]),
    ],
)
def test_fourier_transforms_of_any_length(where, length):
    model = model_of(
        20,
        f"float[N, {length}, 2] z, float[N, {length}, 1] x",
        """
        forward = DFT(z)
        inverse = DFT<inverse = 1>(z)
        half = DFT<onesided = 1>(x)
        _length = Shape<start = 1, end = 2>(x)
        _scalar = Squeeze(_length)
        again = DFT<onesided = 1, inverse = 1>(z, _scalar)
        """,
    )
    lengths = [1, 18, 301] if length == "L" else [length]
    cases = [drawn(model, N=2, L=size) for size in lengths]
    compare(where, model, by_reference, cases, atol=2e-6 * max(lengths) ** 0.5)


@everywhere
def test_grouped_attention_of_one_token(where):
    model = model_of(
        24,
        "float[B, 6, 1, 8] q, float[B, 2, T, 8] k, float[B, 6, 1, T] bias, int64[B] lengths",
        "y = Attention<is_causal = 1>(q, k, k, bias, , , lengths)",
    )
    cases = [drawn(model, {"lengths": keys + 1}, B=3, T=keys) for keys in (1, 19)]
    compare(where, model, by_reference, cases)


@everywhere
@pytest.mark.parametrize("length", [1027, "L"])
def test_top_k_of_a_long_axis_is_the_start_of_a_stable_sort(where, length):
    model = model_of(
        11,
        f"float[4, {length}, 2] x",
        """
        _k = Constant<value = int64[1] {3}>()
        _largest, high = TopK<axis = 1>(x, _k)
        _smallest, low = TopK<axis = 1, largest = 0>(x, _k)
        """,
    )

    def oracle(model, feeds):
        ranks = np.unique(feeds["x"], return_inverse=True)[1].reshape(feeds["x"].shape)
        return [np.argsort(sign * ranks, 1, kind="stable")[:, :3] for sign in (-1, 1)]

    cases = [drawn(model, L=size) for size in ([3, 64, 301] if length == "L" else [length])]
    for feeds in cases:
        x = feeds["x"]
        x[0, -1], x[1] = [9, -9], x[1].round()
        x[2, 1::50], x[3, :-2], x[3, x.shape[1] // 2] = np.nan, np.nan, np.inf
    compare(where, model, oracle, cases)


@everywhere
def test_spectrogram_of_a_dynamic_signal(where):
    model = model_of(
        17,
        "float[N, L, 1] x",
        """
        _size = Constant<value = int64 {160}>()
        _step = Constant<value = int64 {48}>()
        _window = HannWindow(_size)
        frames = STFT(x, _step, _window)
        """,
    )
    cases = [drawn(model, N=2, L=size) for size in (160, 500)]
    compare(where, model, by_reference, cases, atol=3e-5)


@natively
def test_special_values(where):
    model = model_of(
        28,
        "float[N] x, float[N, 2] pairs, int32[N] i, int32[N] j",
        """
        relu = Relu(x)
        sign = Sign(x)
        softplus = Softplus(x)
        _one = Constant<value = float {1}>()
        clipped = Clip(x, _one, _one)
        _halves = Constant<value = float {0.5}>()
        _root = Pow(x, _halves)
        is_nan = IsNaN(_root)
        _axis = Constant<value = int64[1] {1}>()
        norm = ReduceL2(pairs, _axis)
        total = ReduceLogSumExp(pairs, _axis)
        unit = LpNormalization(pairs)
        remainder = Mod(i, j)
        """,
    )
    x = np.array([np.nan, np.inf, -0.0, 3e38, -2e38, 1e-30, 100, -120], np.float32)
    i = np.array([-9, 9, -9, 5, -(2**31), 0, 7, 7], np.int32)
    j = np.array([4, -4, -4, 0, -1, 3, 7, -7], np.int32)
    feeds = {"x": x, "pairs": np.stack([x, x / 4], 1), "i": i, "j": j}
    compare(where, model, by_reference, [feeds], atol=1e-7)
    norm = PREPARE["interpreter"](model).run(feeds).norm
    np.testing.assert_allclose(norm[:, 0], np.hypot(x, x / 4), 1e-6)


def test_powers_and_quotients_at_their_edges():
    model = model_of(
        15,
        "int32[N] i, int64[N] n, int32[N] j, float[N] x",
        """
        power = Pow(i, n)
        quotient = Div(i, j)
        odd = Pow(x, n)
        _half = Constant<value = float {0.5}>()
        root = Pow(x, _half)
        """,
    )
    i, j = np.int32([2, -1, 1, -9, 3]), np.int32([2, 2, -2, 4, -2])
    n, x = np.int64([-1, -3, 2**24 + 1, 3, 0]), np.float32([4, -np.inf, -1, 0, np.nan])
    results = onnx_cases.interpreted(model).run([i, n, j, x])
    np.testing.assert_array_equal(results.power, [0, -1, 1, -729, 1])
    np.testing.assert_array_equal(results.quotient, [1, 0, 0, -2, -1])
    np.testing.assert_array_equal(results.odd, [0.25, 0, -1, 0, 1])
    np.testing.assert_array_equal(results.root, [2, np.inf, np.nan, 0, np.nan])


@everywhere
def test_a_log_of_summed_exponentials_at_any_magnitude(where):
    model = model_of(
        11, "float[N, 2] x", "_e = Exp(x) _sum = ReduceSum<axes = [1]>(_e) y = Log(_sum)"
    )
    x = np.float32([[0, -20], [-60, -61], [0, 0], [3, 0], [-np.inf, -np.inf], [np.nan, 0]])

    def oracle(model, feeds):
        with np.errstate(invalid="ignore"):
            return [np.logaddexp(x[:, :1], x[:, 1:])]

    compare(where, model, oracle, [{"x": x}], atol=0)


@natively
def test_every_run_time_index_is_checked(where):
    model = model_of(
        29,
        "float[1, L] x, float[1, 1] one, float[L, 1, 1] stack, int64[1, 1] gathered,"
        "int64[1, 1] element, int64[1, 1, 1] tuple, int64[1, 1] scattered, int64[1] label,"
        "int64[1] start, int64[1] length, int64[1, 1] group",
        """
        a = Gather<axis = 1>(x, gathered)
        b = GatherElements<axis = 1>(x, element)
        c = GatherND<batch_dims = 1>(x, tuple)
        d = ScatterElements<axis = 1>(x, scattered, one)
        e = NegativeLogLikelihoodLoss(x, label)
        f = TensorScatter<axis = 1>(x, one, start)
        g = ReverseSequence<batch_axis = 0, time_axis = 1>(x, length)
        h = GroupedMatMul(one, stack, group)
        """,
    )
    prepared, feeds = PREPARE[where](model), drawn(model, L=4)
    wraps = ["gathered", "element", "tuple", "scattered"]
    bad = {name: [4, -5, -(2**63)] for name in wraps}
    bad |= {name: [4, -1, 2**63 - 1] for name in ("label", "start", "group")} | {"length": [5, -1]}
    for name, values in bad.items():
        for value in values:
            with pytest.raises(InputError, match=r"out of range|must be from 0 to 4"):
                prepared.run({**feeds, name: np.full_like(feeds[name], value)})
    feeds |= {name: np.full_like(feeds[name], -4) for name in wraps}
    for found, wanted in zip(prepared.run(feeds), by_reference(model, feeds), strict=True):
        np.testing.assert_allclose(found, wanted, 1e-6)
    assert prepared.specialised == []


@everywhere
def test_a_dynamic_size_may_be_zero(where):
    model = model_of(
        22,
        "float[N, L] x, int64[N, L] at",
        """
        _axis = Constant<value = int64[1] {1}>()
        softmax = Softmax(x)
        logs = LogSoftmax(x)
        hardmax = Hardmax(x)
        peak = ReduceMax(x, _axis)
        norm = ReduceL2(x, _axis)
        total = ReduceLogSumExp(x, _axis)
        _scalar = Squeeze(_axis)
        running = CumSum<exclusive = 1>(x, _scalar)
        gram = Gemm<transB = 1>(x, x)
        picked = Gather<axis = 1>(x, at)
        placed = ScatterElements<axis = 1, reduction = "add">(x, at, x)
        """,
    )
    compare(where, model, by_reference, [drawn(model, N=2, L=0), drawn(model, N=0, L=3)])


@everywhere
def test_stateful_layers_with_dynamic_sizes(where):
    model = model_of(
        29,
        "float[B, T, 8] x, float[B, T, 2] gate, float[B, 3, T] signal, float[3, 1, 4] taps",
        """
        _rate = Sigmoid(gate)
        _decay = Log(_rate)
        y, state = LinearAttention<q_num_heads = 2, kv_num_heads = 2>(x, x, x, , _decay, _rate)
        filtered, history = CausalConvWithState<activation = "silu">(signal, taps)
        running = LogCumSumExp<axis = 1>(x)
        """,
    )
    compare(where, model, by_reference, [drawn(model, B=2, T=steps) for steps in (1, 6)])


def test_weights_may_be_cast_from_narrow_types():
    model = model_of(21, "float[3] x", "_w = CastLike(stored, x) y = Mul(x, _w)")
    stored = onnx.helper.make_tensor("stored", onnx.TensorProto.INT4, [3], [-8, 0, 7])
    model.graph.initializer.append(stored)
    compare("interpreter", model, by_reference, [drawn(model)])


def test_selections_by_constants_have_a_fixed_shape():
    model = model_of(
        13,
        "float[N, 3] x",
        """
        _mask = Constant<value = bool[3] {1, 0, 1}>()
        places = NonZero(_mask)
        kept = Compress<axis = 1>(x, _mask)
        """,
    )
    compare("interpreter", model, by_ort, [drawn(model, N=2)])


@pytest.mark.parametrize(
    ("nodes", "reason"),
    [
        ("y = Unique(x)", "depends on the data"),
        ("y = Bernoulli(x)", "is random"),
        ('y = Gelu<approximate = "fast">(x)', "one of none, tanh"),
        ('y = Einsum<equation = "ii">(x)', "one size, got 2 and 3"),
        ("_k = Constant<value = int64[1] {4}>() y, i = TopK(x, _k)", "4 elements of 3"),
        ("_i = Constant<value = int64 {2}>() y = Gather(x, _i)", "index 2 is out of range"),
        ("y = InstanceNormalization(x, x, x)", "6 parameters for 3 channels"),
    ],
)
def test_refusals_say_why(nodes, reason):
    model = model_of(22, "float[2, 3] x", nodes)
    with pytest.raises(tc.CompileError, match=reason):
        onnx_backend.prepare(model).run(drawn(model))
