"""`torch.compile(backend="tensorc")`, and decompositions of users' own ops."""

import copy

import pytest
import torch
import transformers
from torch import nn
from torch_support import as_module, assert_close, check, padded_batch, random, tensors_in

import tensorc as tc
from tensorc import pipeline
from tensorc.frontends.torch import freezing
from tensorc.runtime import Error, InputError

slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def builds(monkeypatch):
    """The names of the weights of each program that was built."""
    torch.compiler.reset()
    found, build_program = [], pipeline.build_program

    def recorded(model, *arguments):
        found.append(list(model.weights))
        return build_program(model, *arguments)

    monkeypatch.setattr(pipeline, "build_program", recorded)
    return found


def compiled(function, dynamic=None, **options):
    return torch.compile(function, backend="tensorc", dynamic=dynamic, options=options)


def assert_agrees(ours, function, make_inputs):
    """In values, strides and shared memory, among the results and the inputs afterwards."""
    both = []
    for run in (ours, function):
        inputs = make_inputs()
        both.append((run(*inputs), inputs))
    torch.testing.assert_close(*both, atol=1e-5, rtol=1e-5, check_stride=True)
    ours, theirs = (list(tensors_in(each).values()) for each in both)
    for first in range(len(ours)):
        for second in range(first):
            shared = [
                x[first].untyped_storage() is x[second].untyped_storage() for x in (ours, theirs)
            ]
            assert shared[0] == shared[1], (first, second)


def test_graph_breaks_and_dynamic_shapes(builds):
    layer = nn.Linear(6, 5)

    def forward(x):
        y = layer(x).relu()
        if y.sum() > 0:
            return y.reshape(-1).cumsum(0) * x.shape[0], x.shape[0] * 2
        return y

    ours = compiled(forward, dynamic=True, threads=1, strict=True)
    for rows in (3, 9, 2):
        assert_agrees(ours, forward, lambda: [random(rows, 6)])  # noqa: B023
    assert list(map(len, builds)) == [2, 0]


@slow
@pytest.mark.parametrize("dynamic", [False, True])
def test_aliases_strides_and_writes_are_eagers(dynamic):
    def forward(x, y, turned):
        x[1:].mul_(2)
        first, second = (x + y).chunk(2, 1)
        whole = turned.exp()
        # This is a copy, so `y` stays as it is.
        y.contiguous().add_(1)
        torch._dynamo.graph_break()
        first += 1
        return first, second, x[1], x.T, y[:, 1:], whole, whole.T.view(-1), (x * 3)[1:, ::2]

    def inputs(rows=3):
        return [random(rows, 4), random(rows + 2, 8)[2:, ::2], random(5, rows).T]

    ours = compiled(forward, dynamic)
    assert_agrees(ours, forward, inputs)
    if dynamic:
        assert_agrees(ours, forward, lambda: inputs(7))


@slow
def test_inputs_that_share_memory():
    def forward(x, y):
        x.add_(1)
        return x * y

    def side_by_side():
        return random(8).chunk(2)

    ours = compiled(forward)
    for inputs in (lambda: [random(4), random(4) * 2], lambda: [random(4)] * 2, side_by_side):
        assert_agrees(ours, forward, inputs)
    memory = random(6)
    with pytest.raises(InputError, match="shares memory"):
        ours(memory[:4], memory[2:])


@slow
@pytest.mark.parametrize("dynamic", [None, True])
def test_python_numbers_constants_and_half_precision(dynamic):
    def forward(x, count, scale):
        shifted = x[:count] * scale + torch.tensor([1.0, 2.0, 3.0])
        return shifted, (x.bfloat16() * 2).T, torch.arange(count), x.sum() > count

    ours = compiled(forward, dynamic)
    for case in [(2, 0.5), (3, 0.25), (4, 3.0), (1, 3.0)]:
        assert_agrees(ours, forward, lambda: [random(5, 3), *case])  # noqa: B023


def replace(layer):
    layer.weight = nn.Parameter(random(20, 30))


def replace_data(layer):
    layer.weight.data = random(20, 30)


def write_one_element(layer):
    layer.weight.data[7, 11] += 5


def write_through_numpy(layer):
    layer.weight.detach().numpy()[7, 11] += 5


@pytest.mark.parametrize(
    "change",
    [
        write_one_element,
        pytest.param(write_through_numpy, marks=slow),
        pytest.param(replace, marks=slow),
        pytest.param(replace_data, marks=slow),
        pytest.param(lambda layer: layer.weight.mul_(2), marks=slow),
        pytest.param(
            lambda layer: layer.load_state_dict(nn.Linear(30, 20).state_dict()), marks=slow
        ),
    ],
)
@torch.no_grad()
def test_weights_are_never_stale(change, builds):
    layer, x = nn.Linear(30, 20), random(2, 30)
    ours = compiled(layer)
    for _ in range(2):
        torch.testing.assert_close(ours(x), layer(x))
        layer.weight.data_ptr()
    assert len(builds) == 1
    change(layer)
    torch.testing.assert_close(ours(x), layer(x))
    assert list(map(len, builds)) == [2, 2]


@slow
@torch.no_grad()
def test_weights_in_memory_that_pytorch_does_not_own():
    memory, x = random(20, 30).numpy().copy(), random(2, 30)
    layer = nn.Linear(30, 20)
    layer.weight = nn.Parameter(torch.from_numpy(memory))
    ours = compiled(layer)
    for part in (memory[:0], memory[7], memory[:, 11]):
        part += 1
        torch.testing.assert_close(ours(x), layer(x))


@slow
@torch.no_grad()
def test_a_weight_that_keeps_changing_becomes_an_input(builds):
    layer, x = nn.Linear(30, 20), random(2, 30)
    ours = compiled(layer)
    for _ in range(6):
        layer.bias += 1
        torch.testing.assert_close(ours(x), layer(x))
    assert list(map(len, builds)) == [2, 2, 1]


@slow
@torch.no_grad()
def test_instances_and_graphs_that_share(builds, monkeypatch):
    monkeypatch.setattr(freezing, "MAX_INSTANCES", 2)
    layers, x = [nn.Linear(30, 20) for _ in range(4)], random(2, 30)
    ours = compiled(lambda layer, x: layer(x))
    for layer in layers * 2:
        torch.testing.assert_close(ours(layer, x), layer(x))
    assert list(map(len, builds)) == [2, 2, 0]
    other, layer = compiled(lambda layer, x: layer(x) * 2), layers[0]
    for _ in range(2):
        torch.testing.assert_close(other(layer, x), layer(x) * 2)
        torch.testing.assert_close(ours(layer, x), layer(x))
        write_one_element(layer)


@slow
def test_buffers_are_updated_in_the_module():
    module = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4))
    eager, ours = copy.deepcopy(module), compiled(module)
    for step, training in enumerate([False, True, True, False]):
        x = random(2, 3, 6, 6, seed=step).contiguous(memory_format=torch.channels_last)
        module.train(training)
        torch.testing.assert_close(ours(x), eager.train(training)(x), check_stride=True)
        torch.testing.assert_close(module.state_dict(), eager.state_dict())


@slow
@pytest.mark.parametrize("norm_first", [False, True])
@torch.no_grad()
def test_transformer_layers_on_their_fast_path(norm_first):
    activation = "gelu" if norm_first else "relu"
    layer = nn.TransformerEncoderLayer(
        16, 2, 24, activation=activation, batch_first=True, norm_first=norm_first
    ).eval()
    for seed, parameter in enumerate(layer.parameters()):
        parameter += random(*parameter.shape, seed=seed) / 8

    def forward(x, padding, later):
        return (
            layer(x),
            layer(x, src_key_padding_mask=padding),
            layer(x, later, padding),
            layer.self_attn(x, x, x, attn_mask=later, average_attn_weights=norm_first),
            layer.self_attn(x, x, x, key_padding_mask=padding, need_weights=False),
        )

    inputs = random(3, 5, 16), padded_batch(3, 5, 2)[1] == 0, torch.ones(5, 5).triu(1) == 1
    assert_agrees(compiled(forward), forward, lambda: inputs)


def test_a_gradient_is_refused_and_not_dropped():
    layer = nn.Linear(6, 5)

    def forward(x, total):
        total += layer(x)
        with torch.no_grad():
            plain = layer(x)
        return layer(x), plain, x + 1

    total = torch.zeros(2, 5)
    results = compiled(forward)(random(2, 6), total)
    assert [x.requires_grad for x in results] == [True, False, False]
    assert torch.is_grad_enabled()
    for tensor in (results[0].relu_(), total):
        with pytest.raises(Error, match="is for inference"):
            tensor.sum().backward()


def test_bad_options_and_unsupported_ops():
    with pytest.raises(Exception, match=r"no option 'thread'; its options are \['target'"):
        compiled(lambda x: x + 1, thread=2)(random(3))
    with pytest.raises(Exception, match=r"test_torch_backend.py:\d+.* draw no random numbers"):
        compiled(lambda x: x + torch.rand(3))(random(3))


@slow
@pytest.mark.parametrize("options", [{"freeze": False}, {"target": "cuda:sm_80", "emulate": True}])
def test_options(options, builds):
    with torch.inference_mode():
        layer, x = nn.Linear(30, 20), random(2, 30)
        torch.testing.assert_close(compiled(layer, **options)(x), layer(x))
    layer, x = nn.Linear(30, 20), random(2, 30)
    torch.testing.assert_close(compiled(layer, **options)(x), layer(x))
    assert list(map(len, builds)) == [0, 2 if options.get("freeze", True) else 0]


@slow
@torch.no_grad()
def test_a_language_model_generates(builds):
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1, "vocab_size": 50}
    config = transformers.LlamaConfig(**sizes, num_attention_heads=4, num_key_value_heads=2)
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    ids, mask = padded_batch(2, 7, 50)
    request = {"attention_mask": mask.flip(1), "max_new_tokens": 6, "pad_token_id": 0}
    request |= {"output_logits": True, "return_dict_in_generate": True}
    expected = model.generate(ids, **request)
    model.forward = compiled(model.forward)
    assert_close(model.generate(ids, **request), expected)
    assert 1 <= len(builds) <= 3


@torch.library.custom_op("tensorc_tests::scaled", mutates_args=())
def scaled(x: torch.Tensor, factor: float = 2.0) -> torch.Tensor:
    return torch.from_numpy(x.numpy() * factor)


@torch.library.custom_op("tensorc_tests::accumulate", mutates_args=["total"])
def accumulate(x: torch.Tensor, total: torch.Tensor) -> None:
    total.numpy()[...] += 3 * x.numpy()


@torch.library.custom_op("tensorc_tests::opaque", mutates_args=())
def opaque(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


scaled.register_fake(lambda x, factor=2.0: torch.empty_like(x))
opaque.register_fake(lambda x: torch.empty_like(x))


@tc.register_decomposition(scaled)
def _(x, factor):
    return x if factor == 1 else x.clone().mul_(factor)


@tc.register_decomposition(torch.ops.tensorc_tests.accumulate)
def _(x, total):
    total += scaled(x, 3.0)


def uses_custom_ops(x, total):
    same = torch.ops.tensorc_tests.scaled(x, factor=1.0)
    accumulate(scaled(x), same)
    accumulate(same, total)
    return same


def test_registered_decompositions():
    check(uses_custom_ops, random(5), random(5, seed=1))
    assert_agrees(compiled(uses_custom_ops), uses_custom_ops, lambda: [random(5), random(5) * 2])


def test_a_custom_op_without_a_decomposition():
    message = "opaque.default is a custom op.*tensorc.register_decomposition"
    with pytest.raises(tc.CompileError, match=message):
        tc.trace(as_module(lambda x: opaque(x)), random(3))
    with pytest.raises(Exception, match=message):
        compiled(lambda x: opaque(x))(random(3))
    with pytest.raises(tc.CompileError, match="takes a custom op"):
        tc.register_decomposition(torch.sin)
