"""ONNX's windows, resampling and recurrent layers, beyond its node tests.

The oracle is ONNX's reference, or ONNX Runtime for what that leaves out or gets wrong.
"""

import itertools
import random

import numpy as np
import pytest
from building import normal
from conformance import onnx_cases
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx_support import by_ort

import tensorc as tc
from tensorc import onnx_backend
from tensorc.runtime import InputError

BOTH_WAYS = [onnx_cases.interpreted, pytest.param(onnx_backend.prepare, marks=pytest.mark.slow)]


def node(op_type, *inputs, outputs=1, **attributes):
    """An input is the name of one of the model's, an array for an initializer, or None."""
    return op_type, inputs, outputs, attributes


def model_of(nodes, feeds, dynamic=(), opset=22):
    """`dynamic` has the shapes of the inputs with symbolic sizes."""
    protos, initializers, results = [], [], []
    for n, (op_type, inputs, count, attributes) in enumerate(nodes):
        names = [
            x if isinstance(x, str) else f"{n}.{k}" * (x is not None) for k, x in enumerate(inputs)
        ]
        for name, x in zip(names, inputs, strict=True):
            if name and not isinstance(x, str):
                initializers.append(numpy_helper.from_array(np.asarray(x), name))
        outputs = [f"{op_type}{n}.{k}" for k in range(count)]
        protos.append(helper.make_node(op_type, names, outputs, **attributes))
        results += map(helper.make_empty_tensor_value_info, outputs)
    declared = [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(x.dtype), dict(dynamic).get(name, x.shape)
        )
        for name, x in feeds.items()
    ]
    graph = helper.make_graph(protos, "layers", declared, results, initializers)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def reference(model, feeds):
    return ReferenceEvaluator(model).run(None, feeds)


def check(nodes, *all_feeds, oracle=reference, prepare=onnx_backend.prepare, **options):
    model = model_of(nodes, all_feeds[0], **options)
    prepared = prepare(model)
    for feeds in all_feeds:
        triples = zip(model.graph.output, prepared.run(feeds), oracle(model, feeds), strict=True)
        for output, found, wanted in triples:
            tolerance = 2e-3 if wanted.dtype == np.float16 else 2e-5
            np.testing.assert_allclose(
                found, wanted, tolerance, tolerance, err_msg=output.name, strict=True
            )
    assert not prepared.specialised


def images(*sizes):
    return [{"x": normal(batch, 4, height, width)} for batch, height, width in sizes]


IMAGE = {"x": ["n", 4, "h", "w"]}


def scales(*values):
    return np.float32([1, 1, *values])


def test_the_last_window_and_half_pixel_rows():
    nodes = [
        node("MaxPool", "five", kernel_shape=[2], strides=[2], pads=[1, 1], ceil_mode=1),
        node("Resize", "tens", None, np.float32([2]), nearest_mode="floor"),
        node("Resize", "ramp", None, np.float32([1.5]), mode="linear"),
    ]
    feeds = {
        "five": normal(1, 1, 5),
        "tens": np.float32([10, 20, 30]),
        "ramp": np.float32([0, 1, 2]),
    }
    pooled, nearest, linear = onnx_backend.prepare(model_of(nodes, feeds)).run(feeds)
    assert pooled.shape == (1, 1, 3)
    assert nearest.tolist() == [10, 10, 10, 20, 20, 30]
    np.testing.assert_allclose(linear, [0, 0.5, 7 / 6, 11 / 6], 1e-6)
    longer = [
        {name: normal(*x.shape[:-1], n) for name, x in feeds.items()} for n in (17, 33, 100_003)
    ]
    dynamic = {"five": [1, 1, "a"], "tens": ["b"], "ramp": ["c"]}
    check(nodes[1:], *longer, dynamic=dynamic)
    check(nodes[:1], *longer, dynamic=dynamic, oracle=by_ort)


@pytest.mark.parametrize("prepare", BOTH_WAYS)
def test_windows_of_dynamic_images(prepare):
    nodes = [
        node("Conv", "x", normal(6, 2, 3, 2), group=2, strides=[2, 3], auto_pad="SAME_LOWER"),
        node("ConvTranspose", "x", normal(4, 3, 4, 4), normal(3), strides=[2, 2], pads=[1] * 4),
        node("ConvTranspose", "x", normal(4, 3, 3, 3), strides=[2, 2], auto_pad="SAME_UPPER"),
        node("MaxPool", "x", outputs=2, kernel_shape=[3, 2], strides=[2, 2], ceil_mode=1),
        node("AveragePool", "x", kernel_shape=[3, 3], strides=[2, 1], auto_pad="SAME_UPPER"),
        node("Pad", "x", np.int64([0, 0, 2, -1, 0, 0, 1, 1]), mode="reflect"),
    ]
    check(nodes, *images((2, 9, 17), (1, 4, 3)), dynamic=IMAGE, oracle=by_ort, prepare=prepare)


@pytest.mark.parametrize("prepare", BOTH_WAYS)
def test_resizing_dynamic_images(prepare):
    fit = {"axes": [2, 3], "keep_aspect_ratio_policy": "not_larger"}
    crop = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 7.0}
    nodes = [
        node("Resize", "x", None, scales(0.7, 2.3), mode="cubic", exclude_outside=1),
        node("Resize", "x", None, None, np.int64([3, 5]), axes=[2, 3], mode="linear", antialias=1),
        node("Resize", "x", None, None, np.int64([12, 20]), mode="linear", **fit),
        node(
            "Resize",
            "x",
            np.float32([0.25, -0.5, 1, 0.75]),
            None,
            np.int64([4, 6]),
            axes=[2, 3],
            **crop,
        ),
    ]
    check(nodes, *images((2, 10, 33), (1, 17, 4), (1, 2, 1)), dynamic=IMAGE, prepare=prepare)


@pytest.mark.parametrize("prepare", BOTH_WAYS)
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_regions_grids_and_deformed_windows(dtype, prepare):
    def feeds(count, height, width):
        corners = np.sort(np.abs(normal(count, 2, 2)) * 14 - 3, axis=1).reshape(count, 4)
        which = np.arange(count) % 2
        given = {"x": normal(2, 4, height, width), "boxes": corners, "grid": normal(2, count, 3, 2)}
        given |= {"rois": np.c_[which, corners], "offsets": normal(2, 24, height - 2, width - 1)}
        given |= {"filters": normal(6, 2, 3, 2)}
        return {name: x.astype(dtype) for name, x in given.items()} | {"which": which}

    def widened(_, given):
        wide = {name: x.astype(np.float32) if x.dtype == dtype else x for name, x in given.items()}
        return [x.astype(dtype) for x in by_ort(model_of(nodes, wide, opset=20), wide)]

    bins = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5}
    nodes = [
        node("RoiAlign", "x", "boxes", "which", **bins),
        node("RoiAlign", "x", "boxes", "which", mode="max", sampling_ratio=2, **bins),
        node("MaxRoiPool", "x", "rois", pooled_shape=[3, 2], spatial_scale=0.75),
        node("GridSample", "x", "grid", mode="cubic", padding_mode="reflection"),
        node("DeformConv", "x", "filters", "offsets", group=2, offset_group=2),
    ]
    dynamic = {"x": [2, 4, "h", "w"], "boxes": ["r", 4], "which": ["r"], "rois": ["r", 5]}
    dynamic |= {"grid": [2, "r", 3, 2], "offsets": [2, 24, "p", "q"]}
    given = feeds(9, 11, 8), feeds(1, 3, 2)
    check(nodes, *given, dynamic=dynamic, oracle=widened, prepare=prepare)


def recurrent(op_type, gates, *more, directions=2, **attributes):
    weights = (normal(directions, gates * 5, 3), normal(directions, gates * 5, 5) / 2)
    inputs = ("x", *weights, normal(directions, gates * 10), "lengths", "h", *more)
    attributes |= {"hidden_size": 5, "outputs": 2 + (op_type == "LSTM")}
    return node(
        op_type, *inputs, direction=["reverse", "bidirectional"][directions - 1], **attributes
    )


def sequences(steps, batch, directions=2):
    lengths = (steps - np.arange(batch) % steps).astype(np.int32)
    return {"x": normal(steps, batch, 3), "lengths": lengths, "h": normal(directions, batch, 5)}


def test_an_lstm_is_a_loop_over_sequences_of_any_length():
    nodes = [recurrent("LSTM", 4, "h", normal(1, 15), directions=1, clip=1.5)]
    dynamic = {"x": ["t", "n", 3], "lengths": ["n"], "h": [1, "n", 5]}
    check(nodes, sequences(6, 3, 1), sequences(1, 1, 1), dynamic=dynamic, oracle=by_ort)
    feeds = sequences(6, 3, 1)
    with pytest.raises(InputError, match="sequence_lens must lie between 0 and"):
        prepared = onnx_backend.prepare(model_of(nodes, feeds, dynamic))
        prepared.run(feeds | {"lengths": np.int32([1, 7, 2])})


@pytest.mark.parametrize("prepare", BOTH_WAYS)
def test_recurrent_options(prepare):
    shaped = {"activation_alpha": [0.3, 0.8, 0.5, 0.25], "activation_beta": [0.4, 1.5, 0.125]}
    nodes = [
        recurrent("RNN", 1, activations=["Softsign", "Relu"], clip=2.0),
        recurrent("RNN", 1, activations=["Softplus", "Elu"], activation_alpha=[0.7]),
        recurrent("GRU", 3, linear_before_reset=1, clip=0.5),
        recurrent(
            "GRU", 3, activations=["HardSigmoid", "ScaledTanh", "LeakyRelu", "Affine"], **shaped
        ),
        recurrent("LSTM", 4, None, normal(2, 15), input_forget=1),
    ]
    check(nodes, sequences(3, 4), oracle=by_ort, prepare=prepare)


def random_window(draw, rank):
    taps = [draw.randint(1, 4) for _ in range(rank)]
    return {
        "kernel_shape": taps,
        "strides": [draw.randint(1, 4) for _ in taps],
        "dilations": [draw.choice([1, 1, 2]) for _ in taps],
        "pads": [draw.randrange(n) for n in taps * 2],
    }


def random_nodes(draw):
    """Each with its oracle."""
    window, groups = random_window(draw, 2), draw.choice([1, 2, 4])
    taps, ceil_mode = window["kernel_shape"], draw.randrange(2)
    extra = [draw.randrange(stride) for stride in window["strides"]]
    filters = normal(4, 3, *taps)
    yield node("ConvTranspose", "x", filters, group=groups, output_padding=extra, **window), by_ort
    order = {"storage_order": draw.randrange(2)}
    yield node("MaxPool", "x", outputs=2, ceil_mode=ceil_mode, **order, **window), by_ort
    yield node("AveragePool", "x", ceil_mode=ceil_mode, **window), by_ort
    yield node("LpPool", "x", p=draw.randint(1, 3), ceil_mode=ceil_mode, **window), by_ort
    widths = np.int64([draw.randint(-2, 2) for _ in range(4)])
    mode = draw.choice(["constant", "edge", "reflect", "wrap"])
    yield node("Pad", "x", widths, np.float32(3), np.int64([-1, 2]), mode=mode), reference

    mode = draw.choice(["nearest", "linear", "cubic"])
    transforms = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners"]
    options = {
        "coordinate_transformation_mode": draw.choice([*transforms, "asymmetric"]),
        "nearest_mode": draw.choice(["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]),
        "antialias": mode != "nearest" and draw.randrange(2),
        "exclude_outside": mode != "nearest" and draw.randrange(2),
        "keep_aspect_ratio_policy": draw.choice(["stretch", "not_larger", "not_smaller"]),
    }
    factors = np.float32([draw.choice([0.25, 0.6, 1, 1.05, 1.5, 2, 3.3]) for _ in range(2)])
    target = draw.choice([(factors,), (None, np.int64([draw.randint(1, 20) for _ in range(2)]))])
    yield node("Resize", "x", None, *target, axes=[3, 2], mode=mode, **options), reference
    options = {"padding_mode": draw.choice(["zeros", "border", "reflection"])}
    grid = normal(2, 1, 3, 2, seed=draw.randrange(99)) * 1.5
    yield node("GridSample", "x", grid, mode=mode, align_corners=ceil_mode, **options), reference


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(4, 40))]
)
def test_random_attributes(seed):
    draw = random.Random(seed)
    feeds = images(*((2, draw.randint(7, 13), draw.randint(7, 13)) for _ in range(2)))
    for (layer, oracle), dynamic in itertools.product(random_nodes(draw), [(), IMAGE]):
        given = feeds if dynamic else feeds[:1]
        check([layer], *given, oracle=oracle, prepare=onnx_cases.interpreted, dynamic=dynamic)


def test_a_position_a_hair_below_a_whole_number():
    """Row 3 is at 2 - 2e-16, where ONNX's reference takes its neighbours from one row too far."""
    options = {"mode": "cubic", "coordinate_transformation_mode": "half_pixel_symmetric"}
    nodes = [node("Resize", "x", None, scales(1.5, 1.5), **options)]
    check(nodes, *images((1, 9, 11)), oracle=by_ort, prepare=onnx_cases.interpreted)


def test_an_average_with_padding_counts_what_the_last_window_overhangs():
    options = {"kernel_shape": [3], "strides": [2], "ceil_mode": 1, "count_include_pad": 1}
    feeds = {"x": normal(1, 2, 6)}
    check([node("AveragePool", "x", **options)], feeds, prepare=onnx_cases.interpreted)


def test_resized_integers_round_and_saturate():
    x = np.random.default_rng(0).choice(np.uint8([0, 3, 255]), (1, 1, 5, 6))
    nodes = [node("Resize", "x", None, scales(1.7, 2.2), mode=m) for m in ("nearest", "cubic")]
    check(nodes, {"x": x}, prepare=onnx_cases.interpreted)


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (node("Conv", "x", normal(2, 4, 3, 3), strides=[1]), "strides needs 2 values"),
        (node("Conv", "x", normal(2, 4, 3, 3), kernel_shape=[2, 2]), "kernel_shape says 2"),
        (node("Conv", "x", normal(2, 4, 3, 3), group=0), "group must be positive"),
        (node("MaxPool", "x", kernel_shape=[2, 2], strides=[0, 1]), "must be positive"),
        (node("MaxPool", "x", kernel_shape=[9, 9]), "a window of 9 does not fit"),
        (node("Resize", "x"), "either scales or sizes"),
        (node("Resize", "x", None, scales(np.nan, 1)), "positive scales"),
        (node("Pad", "x", np.int64([1, 1])), "needs 8 pads"),
        (node("GridSample", "x", normal(3, 2, 2, 2)), "3 grids for 1 images"),
        (node("RNN", normal(2, 1, 3), normal(1, 4, 3), normal(1, 4, 5)), "where it needs 5"),
    ],
)
def test_bad_nodes_are_refused(layer, message):
    [feeds] = images((1, 5, 5))
    with pytest.raises(tc.CompileError, match=message):
        onnx_backend.prepare(model_of([layer], feeds)).run(feeds)


@pytest.mark.slow
def test_indices_that_are_data_are_checked():
    feeds = {"x": normal(1, 1, 2, 2), "at": np.int64([[[[0, 3], [9, 15]]]]), "which": np.int64([0])}
    feeds["box"] = np.float32([[0, 0, 1, 1]])
    nodes = [
        node("MaxUnpool", "x", "at", kernel_shape=[2, 2], strides=[2, 2]),
        node("RoiAlign", "x", "box", "which"),
    ]
    prepared = onnx_backend.prepare(model_of(nodes, feeds))
    for change, message in [
        ({"at": feeds["at"] + 1}, "index 16 is out of range"),
        ({"which": np.int64([1])}, "index 1 is out of range"),
        ({"box": np.float32([[0, 0, np.inf, 1]])}, "a region must be finite"),
    ]:
        with pytest.raises(InputError, match=message):
            prepared.run(feeds | change)
