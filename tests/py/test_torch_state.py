"""Tensors that `forward` changes persist between a program's calls."""

import copy

import pytest
import torch
from gpu_support import ONE_OF_EACH_VENDOR
from torch import nn
from torch_support import assert_runs_as_eager, assert_same, random

import tensorc as tc
from tensorc.runtime import InputError, load


def holding(forward, **buffers):
    module = type("Holder", (nn.Module,), {"forward": forward})()
    for name, tensor in buffers.items():
        module.register_buffer(name, tensor)
    return module


class Decoder(nn.Module):
    """A counter, a cache that starts as zeros, an assigned buffer and an assigned attribute."""

    def __init__(self):
        super().__init__()
        self.register_buffer("length", torch.tensor(1))
        self.register_buffer("cache", torch.zeros(8, 70), persistent=False)
        self.register_buffer("mean", random(70))
        self.previous = random(70, seed=1)

    def forward(self, x):
        self.cache.index_copy_(0, self.length + torch.arange(x.shape[0]), x)
        self.length += x.shape[0]
        old = self.mean
        self.mean, self.previous = self.mean * 0.9 + self.previous, x[-1].clone()
        self.unread = x
        return (x @ self.cache.T).softmax(-1) @ self.cache, old, self.length.clone()


def assert_follows(program, module, *inputs):
    """`module` is copied, so that it stays at its starting state."""
    module = copy.deepcopy(module)
    for x in inputs:
        assert_runs_as_eager(program, module, x)
    for name, content in program.read_state().items():
        owner, _, attribute = name.rpartition(".")
        assert_same(content, getattr(module.get_submodule(owner), attribute), name)


STEPS = [random(3, 70) / 4, random(1, 70) / 4, random(2, 70) / 4]


def test_state_persists_is_reset_and_is_saved_as_it_started(tmp_path):
    module = Decoder()
    program = tc.compile(module, STEPS[0], dynamic={0: {0: "tokens"}})
    assert set(program.read_state()) == {"length", "cache", "mean", "previous"}
    assert_same(module.length.numpy(), torch.tensor(1))
    assert_follows(program, module, *STEPS)
    with pytest.raises(InputError, match="out of range"):
        program(STEPS[0])
    program.save(tmp_path / "decoder.tcx")
    assert_follows(load(tmp_path / "decoder.tcx"), module, *STEPS)
    program.reset_state()
    assert_follows(program, module, *STEPS)


@pytest.mark.slow
@pytest.mark.parametrize("target", ONE_OF_EACH_VENDOR)
def test_state_on_a_gpu(target):
    module = Decoder()
    program = tc.compile(module, STEPS[0], dynamic={0: {0: "tokens"}}, target=target, emulate=True)
    assert_follows(program, module, *STEPS)
    program.reset_state()
    assert_follows(program, module, *STEPS)


@pytest.mark.slow
def test_running_statistics():
    norms = [nn.BatchNorm1d(4), nn.InstanceNorm1d(4, track_running_stats=True)]
    module = nn.Sequential(*norms, nn.BatchNorm1d(4).eval())
    batches = [random(size, 4, 5) * 2 + 1 for size in (3, 2, 6)]
    assert_follows(tc.compile(module, batches[0], dynamic={0: {0: "batch"}}), module, *batches)


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["pt2", "mlir"])
def test_state_in_files(suffix, tmp_path):
    def forward(self, x):
        self.total[1:] += x
        self.sign.neg_()
        return self.total.sum(), 1 / self.sign

    module = holding(forward, total=random(4).bfloat16(), sign=torch.tensor(-0.0))
    x, path = random(3).bfloat16(), tmp_path / f"model.{suffix}"
    if suffix == "pt2":
        torch.export.save(torch.export.export(module, (x,)), path)
    else:
        tc.trace(module, x).save(path)
    assert_follows(tc.compile(path), module, x, x, x)


@pytest.mark.slow
def test_state_that_only_one_size_changes():
    def forward(self, x):
        if x.shape[0] > 1:
            self.seen += x.sum()
        return x * self.seen

    module = holding(forward, seen=torch.ones(1))
    program = tc.compile(module, random(2), dynamic={0: {0: "n"}})
    assert_follows(program, module, random(3), random(1), random(2))


@pytest.mark.slow
def test_writes_through_data():
    def forward(self, x):
        self.a.data.mul_(0.5).add_(x.data)
        self.b.data += self.a.data
        return self.a * self.b

    module = holding(forward, a=random(3), b=random(3, seed=1))
    assert_follows(tc.compile(module, random(3)), module, *random(3, 3))


def starts_as_none(self, x):
    self.c = x * 2 if self.c is None else torch.cat([self.c, x])
    return self.c.sum()


@pytest.mark.slow
def test_a_table_that_is_built_on_the_first_call_is_no_state():
    def forward(self, x):
        if self.table is None:
            self.table = torch.arange(10.0)
        self.latest = x * 2
        return x + self.table[: x.shape[0]]

    module = holding(forward, table=None)
    program = tc.compile(module, random(3), dynamic={0: {0: "n"}})
    assert_follows(program, module, random(3), random(5))
    assert module.table is None and not program.read_state()


def assigns_data(self, x):
    self.a.data = self.a + x
    return self.a * 2


def grows(self, x):
    self.a = torch.cat([self.a, x])
    return self.a.sum()


def counts_in_python(self, x):
    self.a[self.position] = x[0]
    self.position += 1
    return self.a.sum()


def writes_under_a_view(self, x):
    self.a += x
    return self.b * 2


def assigns_an_alias(self, x):
    self.a += x
    old, self.b = self.b, self.a
    return old * 2


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (grows, r"changes a from torch.float32\[3\] to torch.float32\[6\]"),
        (counts_in_python, "changes position to a Python value"),
        (writes_under_a_view, "a and b share memory"),
        (starts_as_none, "sets c on its first call and reads it on the next"),
        (assigns_data, "use copy_"),
        (assigns_an_alias, "makes b share memory with a"),
    ],
)
def test_state_that_a_program_cannot_keep(forward, message):
    a = random(3)
    module = holding(forward, a=a, b=a[1:] if forward is writes_under_a_view else a + 1, c=None)
    module.position = 0
    with pytest.raises(tc.CompileError, match=message):
        tc.trace(module, random(3))
