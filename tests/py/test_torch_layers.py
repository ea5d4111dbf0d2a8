"""PyTorch's windows, resampling and recurrent layers, against eager."""

import functools
import random as stdlib_random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch_support import as_module, assert_runs_as_eager, assert_same, check, random, to_numpy

import tensorc as tc
from tensorc.runtime import InputError

IMAGE = {0: {0: "batch", 2: "height", 3: "width"}}


def test_the_last_window_and_half_pixel_rows():
    def layers(x):
        return (
            F.max_pool1d(x, 2, 2, 1, ceil_mode=True),
            F.avg_pool1d(x, 2, 2, 1, ceil_mode=True),
            F.interpolate(x, scale_factor=2),
            F.interpolate(x, scale_factor=1.5, mode="linear"),
        )

    others = [(random(1, 1, length),) for length in (17, 33, 1001)]
    program = check(layers, random(1, 1, 5), also=others, dynamic={0: {2: "length"}})
    assert program(np.zeros((1, 1, 5), np.float32))[0].shape == (1, 1, 3)
    ramp = program(np.float32([[[0, 1, 2]]]))[3]
    np.testing.assert_allclose(ramp[0, 0], [0, 0.5, 7 / 6, 11 / 6], 1e-6)


def test_transposed_convolution_spreads_an_infinity_no_further_than_its_taps():
    def layers(x, odd, even):
        return F.conv_transpose2d(x, odd, stride=2), F.conv_transpose2d(x, even, stride=2)

    x = random(1, 2, 4, 4)
    x[0, 0, 1, 2] = torch.inf
    weights = random(2, 3, 3, 3), random(2, 3, 4, 4)
    expected = layers(x.double(), *(weight.double() for weight in weights))
    assert expected[0].isinf().sum() == 27
    program = tc.compile(as_module(layers), x, *weights)
    assert_same(program(*to_numpy((x, *weights))), tuple(y.float() for y in expected))


@pytest.mark.slow
@pytest.mark.parametrize("taps", [3, 4])
def test_half_transposed_convolution_is_rounded_once(taps):
    """Eager may round each tap's product to float16 before it sums them, so float64 judges."""
    x, weight = random(2, 64, 7, 7).half(), random(64, 8, taps, taps).half()

    def layer(x, weight):
        return F.conv_transpose2d(x, weight, stride=2, padding=1)

    actual = tc.compile(as_module(layer), x, weight)(*to_numpy((x, weight)))
    np.testing.assert_allclose(actual, layer(x.double(), weight.double()), 2**-11, 1e-4)


@pytest.mark.slow
def test_dynamic_images():
    def layers(x, weight):
        peaks, places = F.max_pool2d(x, 3, 2, 1, return_indices=True)
        columns = F.unfold(x, (3, 2), padding=1, stride=2)
        return (
            F.conv_transpose2d(x, weight, stride=2, padding=1, output_padding=1, groups=2),
            F.max_unpool2d(peaks, places, 3, 2, 1, x.shape[2:]),
            F.fold(columns, x.shape[2:], (3, 2), padding=1, stride=2),
            F.adaptive_max_pool2d(x, (3, 2), return_indices=True),
            F.interpolate(x, scale_factor=1.7, mode="bicubic"),
            F.interpolate(x, (4, 3), mode="bilinear", antialias=True),
            F.interpolate(peaks, x.shape[2:], mode="nearest"),
            F.grid_sample(x, F.affine_grid(x[:, :2, 0, :3], x.shape, False), align_corners=False),
        )

    weight = random(4, 3, 3, 3)
    others = [(random(1, 4, 17, 4), weight)]
    check(layers, random(2, 4, 9, 12), weight, also=others, dynamic=IMAGE)


def test_maxima_lie_at_the_first_of_equals_or_the_last_nan():
    def layers(x):
        return F.max_pool2d(x, 3, 2, 1, return_indices=True), F.adaptive_max_pool2d(x, (2, 3), True)

    x = random(1, 3, 5, 7).round()
    x[0, 0], x[0, 1, 1:3, 2] = -torch.inf, torch.nan
    check(layers, x)


@pytest.mark.slow
def test_unpooling_checks_its_indices():
    module = as_module(lambda x, places: F.max_unpool1d(x, places, 2))
    x, places = random(1, 2, 2), torch.tensor([[[0, 3], [1, 2]]])
    with pytest.raises(InputError, match="index 4 is out of range"):
        check(module, x, places)(*to_numpy((x, places + 1)))


def random_calls(draw, rank):
    def each(*choices):
        return [draw.choice(choices) for _ in range(rank)]

    def call(name, *args, **kwargs):
        return lambda x: getattr(F, name)(x, *args, **kwargs)

    taps, strides, groups = each(1, 2, 3, 4), each(1, 2, 3), draw.choice([1, 2])
    window = {"stride": strides, "padding": [draw.randint(0, n // 2) for n in taps]}
    extra, dilation = [draw.randrange(n) for n in strides], each(1, 1, 2)
    options = {"output_padding": extra, "groups": groups, "dilation": dilation}
    yield call(f"conv_transpose{rank}d", random(2, 3, *taps), **window, **options)
    window["ceil_mode"] = draw.random() < 0.5
    yield call(f"max_pool{rank}d", taps, **window, return_indices=True)
    yield call(f"avg_pool{rank}d", taps, **window, count_include_pad=draw.random() < 0.5)
    yield call(f"adaptive_max_pool{rank}d", each(1, 3, 4, 11), return_indices=True)
    yield call(
        "pad", each(-1, 0, 3) + each(0, 2), draw.choice(["reflect", "replicate", "circular"])
    )
    blends = [["linear"], ["bilinear", "bicubic"], ["trilinear"]][rank - 1]
    for mode in ["nearest", "nearest-exact", *blends]:
        factors = each(0.3, 0.5, 1.0, 1.05, 1.7, 2.0, 2.1)
        options = draw.choice([{"size": each(1, 3, 7, 14, 20)}, {"scale_factor": factors}])
        if mode in blends:
            options |= {"align_corners": draw.random() < 0.5}
            options |= {"antialias": rank == 2 and draw.random() < 0.5}
        # Eager's antialiasing repeats the first row of a result that is one column wide.
        if options.get("antialias"):
            options |= {"size": each(2, 3, 14), "scale_factor": None}
        yield call("interpolate", mode=mode, **options)
    if rank > 1:
        grid = random(2, *each(1, 3), rank, seed=draw.randrange(99)) * 1.5
        mode = draw.choice(["nearest", "bilinear", "bicubic"][: 5 - rank])
        padding = draw.choice(["zeros", "border", "reflection"])
        yield call("grid_sample", grid, mode, padding, draw.random() < 0.5)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(9))
def test_random_arguments(seed):
    draw, rank = stdlib_random.Random(seed), seed % 3 + 1
    calls = list(random_calls(draw, rank))
    check(
        lambda x: [call(x) for call in calls],
        random(2, 2, *(draw.randint(5, 9) for _ in range(rank))),
    )


def test_an_lstm_is_one_loop_for_any_length_and_batch():
    torch.manual_seed(0)
    layer, dynamic = nn.LSTM(3, 8, batch_first=True), {0: {0: "batch", 1: "steps"}}
    others = [(random(1, 1, 3),), (random(5, 40, 3),)]
    program = check(layer, random(2, 7, 3), also=others, dynamic=dynamic)
    assert len(program.remarks) == 1


LAYERS = {
    "lstm": functools.partial(nn.LSTM, proj_size=4),
    "gru": nn.GRU,
    "relu": functools.partial(nn.RNN, nonlinearity="relu", bias=False),
    "tanh": functools.partial(nn.RNN, batch_first=True, dropout=0.5),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", LAYERS)
def test_stacked_layers_in_both_directions(name):
    torch.manual_seed(0)
    layer = LAYERS[name](3, 6, num_layers=2, bidirectional=True).eval()

    def inputs(steps, batch):
        x = random(batch, steps, 3) if layer.batch_first else random(steps, batch, 3)
        hidden = random(4, batch, 6)
        return x, (random(4, batch, 4), hidden) if name == "lstm" else hidden

    check(layer, *inputs(5, 2), also=[inputs(1, 2)], dynamic={0: {int(layer.batch_first): "steps"}})


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The tensor attributes")
def test_exported_unbatched_and_half_layers():
    torch.manual_seed(0)
    layer, x = nn.GRU(3, 5), random(4, 3)
    assert_runs_as_eager(tc.compile(torch.export.export(layer, (x,))), layer, x)
    check(nn.LSTM(3, 5).half(), x.half())


@pytest.mark.slow
def test_a_layer_that_drops_out_is_refused():
    with pytest.raises(tc.CompileError, match=r"call \.eval\(\)"):
        tc.compile(nn.GRU(3, 5, 2, dropout=0.5), random(4, 1, 3))


@pytest.mark.slow
def test_recurrent_layers_among_ops_that_are_decomposed():
    class Tagger(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer, self.cell = nn.GRU(3, 5), nn.LSTMCell(5, 4)

        def forward(self, x):
            outputs, last = self.layer(x)
            outputs[0] = 0
            return outputs, self.cell(last[0])

    torch.manual_seed(0)
    check(Tagger(), random(4, 2, 3), also=[(random(9, 2, 3),)], dynamic={0: {0: "steps"}})


@pytest.mark.slow
def test_a_scaled_size_is_truncated_as_eager_does_it():
    def layers(x):
        return [F.interpolate(x, scale_factor=scale) for scale in (0.7, 1.7, 1 / 3, 2**0.5)]

    others = [(random(1, 1, length),) for length in (10, 89, 90, 170)]
    check(layers, random(1, 1, 12), also=others, dynamic={0: {2: "length"}})


@pytest.mark.slow
def test_dynamic_sizes_keep_the_users_lines():
    def layers(x):
        return F.max_pool1d(x, 2).nonzero()

    line = layers.__code__.co_firstlineno + 1
    with pytest.raises(tc.CompileError, match=f"test_torch_layers.py:{line}:"):
        tc.compile(as_module(layers), random(1, 1, 6), dynamic={0: {2: "length"}})


@pytest.mark.slow
def test_a_packed_sequence_is_refused():
    module = as_module(lambda x: module.layer(nn.utils.rnn.pack_padded_sequence(x, [3, 2]))[1])
    module.layer = nn.GRU(3, 4)
    with pytest.raises(tc.CompileError, match="pass it padded"):
        tc.compile(module, random(3, 2, 3))
