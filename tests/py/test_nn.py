"""`tensorc.nn` against PyTorch, eagerly and compiled."""

import copy
import pickle
import subprocess
import sys
import tracemalloc

import gguf
import ml_dtypes
import numpy as np
import pytest
import torch

import tensorc as tc
from tensorc import nn
from tensorc.nn import functional
from tensorc.runtime import InputError
from tensorc.runtime.arrays import as_array

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def to_torch(x):
    return torch.from_numpy(x) if isinstance(x, np.ndarray) else x


def pair(make):
    """`make(library)` in PyTorch, with random parameters, and in tensorc with the same."""
    torch.manual_seed(0)
    theirs, ours = make(torch.nn).eval().requires_grad_(False), make(nn)
    for parameter in theirs.parameters():
        parameter.normal_(0, 0.4)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    ours.load_state_dict(theirs.state_dict())
    return theirs, ours


def assert_close(found, wanted, tolerance=2e-5):
    if isinstance(wanted, tuple):
        for pair in zip(found, wanted, strict=True):
            assert_close(*pair, tolerance)
    elif wanted is None:
        assert found is None
    else:
        wanted = as_array(wanted, "wanted")
        assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
        np.testing.assert_allclose(np.float64(found), np.float64(wanted), tolerance, tolerance)


def agree(theirs, ours, *args, **kwargs):
    wanted = theirs(*map(to_torch, args), **{key: to_torch(x) for key, x in kwargs.items()})
    static = [key for key, x in kwargs.items() if not isinstance(x, np.ndarray)]
    assert_close(ours(*args, **kwargs), wanted)
    assert_close(tc.compile(ours, *args, kwargs=kwargs, static=static)(*args, **kwargs), wanted)


def test_layers_and_activations():
    def make(m):
        return m.Sequential(
            *(m.Embedding(11, 6), m.Linear(6, 9), m.GELU(), m.LayerNorm(9), m.SiLU(), m.Dropout()),
            *(m.Linear(9, 8, bias=False), m.GELU("tanh"), m.RMSNorm((3, 8)), m.LeakyReLU(0.2)),
            *(m.LayerNorm((3, 8), 0.1, bias=False), m.ReLU(inplace=True), m.Tanh(), m.Softmax(1)),
            *(m.RMSNorm(8, 0.3, False), m.Sigmoid(), m.Identity(), m.LogSoftmax(-1)),
        )

    agree(*pair(make), RNG.integers(0, 11, (2, 3)))


def test_convolutions():
    def make(m):
        return m.Sequential(
            m.Conv2d(3, 4, (2, 3), padding="same", dilation=(1, 2), padding_mode="reflect"),
            m.Conv2d(4, 6, 3, stride=(2, 1), padding=(1, 2), groups=2, bias=False),
            m.Conv2d(6, 2, 2, padding=1, padding_mode="circular"),
        )

    theirs, ours = pair(make)
    agree(theirs, ours, normal(2, 3, 7, 6))
    assert_close(ours(x := normal(3, 5, 5)), theirs(to_torch(x)))
    assert '"tc.conv"' in str(tc.trace(ours, x))


@pytest.mark.parametrize("batch_first", [False, True])
def test_multihead_attention(batch_first):
    widths = {"kdim": 5, "vdim": 7} if batch_first else {}
    theirs, ours = pair(lambda m: m.MultiheadAttention(8, 2, batch_first=batch_first, **widths))
    shapes = [(2, 3, 8), (2, 4, 5), (2, 4, 7)] if batch_first else [(3, 2, 8), (4, 2, 8), (4, 2, 8)]
    inputs = [normal(*shape) for shape in shapes]
    hidden = np.arange(4) > np.array([[1], [3]])
    mask = ~np.tri(3, 4, dtype=bool) if batch_first else np.arange(48).reshape(4, 3, 4) % 7 == 6
    mask[..., 0] = False
    agree(theirs, ours, *inputs, key_padding_mask=hidden, attn_mask=mask, need_weights=batch_first)


@pytest.mark.parametrize("kind", ["bool", "float", "causal"])
def test_grouped_attention(kind):
    q, k, v = normal(2, 4, 5, 8), normal(2, 2, 7, 8), normal(2, 2, 7, 3)
    visible = normal(5, 7) > 0
    visible[2] = False
    options = {
        "bool": {"attn_mask": visible},
        "float": {"attn_mask": normal(2, 1, 5, 7), "scale": 0.7},
        "causal": {"is_causal": True},
    }[kind]
    theirs, ours = (x.scaled_dot_product_attention for x in (torch.nn.functional, functional))
    agree(theirs, ours, q, k, v, enable_gqa=True, **options)


def test_half_precision_and_dynamic_sizes():
    theirs, ours = pair(lambda m: m.Sequential(m.Linear(8, 8), m.RMSNorm(8), m.SiLU()))
    theirs, ours = theirs.bfloat16(), ours.to(ml_dtypes.bfloat16)
    x = torch.randn(5, 8).bfloat16()
    program = tc.compile(ours, x[:1], dynamic={"input": {0: "rows"}})
    for found in (ours(as_array(x, "x")), program(x)):
        assert_close(found, theirs(x), 2e-2)


@pytest.mark.parametrize("stored", ["float16", "bfloat16", "q8_0", "q4_0"])
def test_parameters_stay_in_their_stored_form(stored):
    if stored.startswith("q"):
        kind = gguf.GGMLQuantizationType[stored.upper()]
        blocks = gguf.quantize(normal(40, 64), kind)
        weight, exact = nn.Quantized(blocks, stored), gguf.dequantize(blocks, kind)
        np.testing.assert_array_equal(weight[[3, 1]].T, exact[[3, 1]].T)
    else:
        weight = blocks = normal(40, 64).astype(stored)
        exact = weight.astype(np.float32)
    model = nn.Sequential(nn.Embedding(40, 64), nn.Linear(64, 40, bias=False))
    model[1].weight = model[0].weight
    model.load_state_dict({"1.weight": weight})
    ids = np.array([39, 0, 7])
    [(name, kept)] = tc.trace(model, ids).weights.items()
    assert name == "0.weight" and kept is blocks
    for run in (model, tc.compile(model, ids, strict=True)):
        assert_close(run(ids), exact[ids] @ exact.T, 1e-4)
        with pytest.raises(InputError, match="index -1 is out of range"):
            run(np.array([1, -1, 2]))


def test_a_module_takes_no_memory_until_it_is_loaded():
    tracemalloc.start()
    layer = nn.Sequential(nn.Linear(50_000, 50_000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100_000
    with pytest.raises(InputError, match="weight has no value"):
        layer(normal(50_000))
    with pytest.raises(tc.CompileError, match=r"0\.weight has no value"):
        tc.trace(layer, normal(50_000))


def test_a_wrong_state_dict_is_named_and_changes_nothing():
    model = nn.Sequential(nn.LayerNorm(3), nn.Linear(3, 2))
    given = {"0.weight": normal(3), "0.bias": np.arange(3), "1.weight": normal(3, 2), "x": 0}
    parts = r"0.bias has dtype int64.*1.weight has shape \[3, 2\].*missing: 1.bias; unexpected: x"
    with pytest.raises(InputError, match=parts):
        model.load_state_dict(given)
    np.testing.assert_array_equal(model[0].weight, 1)
    keys = model.load_state_dict({"0.weight": given["0.weight"], "x": 0}, strict=False)
    assert keys == (["0.bias", "1.weight", "1.bias"], ["x"])
    for twin in (model, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(twin[0].weight, given["0.weight"])


def running(m):
    """One text for both libraries."""
    zeros = torch.zeros if m is torch.nn else lambda size: np.zeros(size, np.float32)

    class Running(m.Module):
        def __init__(self):
            super().__init__()
            self.layers = m.ModuleList([m.Linear(3, 3) for _ in range(2)])
            self.register_buffer("total", zeros(3) + 1)
            self.register_buffer("previous", zeros(3))
            self.register_buffer("fixed", zeros(3) + 2, persistent=False)

        def forward(self, x, trips):
            before, self.previous = self.previous, x * self.fixed
            for _ in range(trips):
                for n in range(len(self.layers)):
                    x = self.layers[n](x)
                if x[0] > 0:
                    self.total += x
                else:
                    self.total = self.total * 0.5
                self.total[1:] -= 1
            return before + self.total

    return Running()


def test_buffers_that_change_become_state():
    theirs, ours = pair(running)
    program = tc.check(ours, normal(3), 2)
    np.testing.assert_array_equal(ours.total, 1)
    for trips in (3, 0, 1, 4):
        wanted = theirs(to_torch(x := normal(3)), trips)
        assert_close(program(x, trips), wanted)
        assert_close(ours(x, trips), wanted)
    assert program.read_state().keys() == {"total", "previous"}
    assert_close(program.read_state()["total"], theirs.total)


def test_a_cache_is_written_in_place_and_bounded():
    def step(q, k, v, position):
        keys, values = cache(k, v, position)
        mask = functional.causal_lower_right(q.shape[-2], keys.shape[-2])
        return functional.scaled_dot_product_attention(q, keys, values, mask)

    cache, whole = nn.KVCache(2, 9, 4, batch_size=3), normal(3, 3, 2, 9, 4)
    wanted = torch.nn.functional.scaled_dot_product_attention(*to_torch(whole), is_causal=True)
    program = tc.compile(step, *whole, 0, dynamic={n: {2: "tokens"} for n in range(3)})
    for run in (program, step):
        for start, stop in [(0, 4), (4, 4), (4, 5), (5, 9), (2, 6)]:
            assert_close(run(*whole[..., start:stop, :], start), wanted[:, :, start:stop])
        for position in (-1, 8, 2**63 - 1):
            with pytest.raises(InputError, match=f"2 tokens at position {position} do not fit"):
                run(*whole[..., :2, :], position)


def test_a_check_names_the_layer_that_differs(monkeypatch):
    from tensorc.nn import traced

    def model(x, position):
        keys, _ = cache(functional.gelu(x), x, position)
        return functional.silu(keys)

    cache = nn.KVCache(1, 5, 4)
    monkeypatch.setitem(traced._TWINS, "silu", traced._TWINS["sigmoid"])
    with pytest.raises(tc.MismatchError, match=r"test_nn.py:\d+.*silu"):
        tc.check(model, normal(1, 2, 4), 1)
    assert not cache.keys.any()


class Faulty(nn.Module):
    def __init__(self):
        self.layer, self.calls = nn.LayerNorm(3), 0
        self.a, self.b = nn.Buffer(normal(3)), nn.Buffer(normal(3))
        self.view = self.a[1:]

    def grows(self, x):
        self.a = np.concatenate([self.a, x])

    def ties(self, x):
        self.a = self.b = x * 2

    def reads_a_view(self, x):
        self.a += x
        return self.view * 2

    def counts(self, x):
        self.calls += 1

    def trains(self, x):
        self.layer.weight[0] = x[0]

    def builds(self, x):
        return nn.Linear(3, 3)(x)

    def broadcasts(self, x):
        return self.layer(x[:1])

    def mixes(self, x):
        return self.layer(x.astype(np.float64))


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("grows", r"the buffer a is float32\[3\] and would become float32\[6\]"),
        ("ties", "the buffer a changes, and shares memory with b"),
        ("reads_a_view", "shares memory with an array that is not a buffer"),
        ("counts", "keeps no Python state"),
        ("trains", "writes to an array that the function did not create"),
        ("builds", "build and load modules beforehand"),
        ("broadcasts", r"needs the shape \[3\], got \[1\]"),
        ("mixes", "one float dtype, got float64, float32"),
    ],
)
def test_what_cannot_be_compiled_is_refused_at_its_line(method, message):
    with pytest.raises(tc.CompileError, match=rf"test_nn.py:\d+.*{message}"):
        tc.trace(getattr(Faulty(), method), normal(3))


def test_running_eagerly_loads_no_compiler():
    code = "import sys, numpy; from tensorc import nn; nn.LayerNorm(2)(numpy.ones(2, 'f'));"
    code += "assert not {'mlir', 'torch'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
