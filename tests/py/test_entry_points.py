"""Several entry points in one program, with shared weights and state."""

import numpy as np
import pytest
import torch

import tensorc as tc
from tensorc import language as tl
from tensorc import nn
from tensorc.runtime import load

X = np.arange(3, dtype=np.float32)


class Total(nn.Module):
    def __init__(self, start=0):
        self.total = nn.Buffer(np.full(3, start, np.float32))

    def forward(self, x):
        self.total += x

    def scaled(self, factor):
        return self.total * factor

    def clear(self):
        self.total[...] = 0


@pytest.mark.every_target
def test_state_is_shared_by_buffer_and_not_by_name():
    first, second = Total(5), Total(5)
    whole = nn.ModuleList([first, second])
    program = tc.compile(
        {
            "scaled": tc.Entry(first.scaled, 1.0),
            "add": tc.Entry(first, X),
            "add_other": tc.Entry(second, X),
            "both": tc.Entry(lambda: whole[0].total - whole[1].total),
            "clear": tc.Entry(second.clear),
        }
    )
    for name in ("add", "add", "add_other"):
        assert program.entry(name)(X) is None
    np.testing.assert_array_equal(program(2.0), 2 * (5 + 2 * X))
    np.testing.assert_array_equal(program.entry("both")(), X)
    program.entry("clear")()
    np.testing.assert_array_equal(program.entry("both")(), 5 + 2 * X)
    assert program.read_state().keys() == {"total", "add_other.total"}
    program.reset_state()
    np.testing.assert_array_equal(program(1.0), [5, 5, 5])


def test_weights_are_stored_once_and_others_of_their_name_are_kept(tmp_path):
    table = np.random.default_rng(0).standard_normal((256, 256), np.float32)
    same, other = table.copy(), table.copy()
    other[100, 7] += 1
    x = table[:5]
    entries = {
        "a": tc.Entry(lambda x: x @ table, x, dynamic={0: {0: "rows"}}),
        "b": tc.Entry(lambda x, sign: sign * (x @ same), x, -1, static=["sign"]),
        "c": tc.Entry(lambda x: x @ other, kwargs={"x": x}),
    }
    tc.trace(entries).save(tmp_path / "m.mlir")
    tc.compile(tmp_path / "m.mlir").save(tmp_path / "m.tcx")
    assert (tmp_path / "m.tcx").stat().st_size < 2.9 * table.nbytes
    program = load(tmp_path / "m.tcx")
    np.testing.assert_allclose(program.entry("a")(table), table @ table, atol=1e-3)
    np.testing.assert_allclose(program.entry("b")(x), -x @ table, atol=1e-3)
    np.testing.assert_allclose(program.entry("c")(x=x), x @ other, atol=1e-3)


class Memory(torch.nn.Module):
    def __init__(self, is_buffer=True):
        super().__init__()
        self.layer = torch.nn.Linear(3, 3).requires_grad_(False)
        self.seen = torch.nn.Buffer(torch.ones(3)) if is_buffer else torch.ones(3)

    def forward(self, x):
        self.seen = self.seen + self.layer(x)
        return self.seen * 1


class Reader(torch.nn.Module):
    def __init__(self, memory):
        super().__init__()
        self.memory = memory

    def forward(self, x):
        return self.memory.layer(self.memory.seen) * x


class Writer(Reader):
    def forward(self, x):
        return self.memory.seen.add_(self.memory.layer(x)) * 1


def test_pytorch_modules_share_with_each_other_beside_numpy():
    x, memory = torch.from_numpy(X), Memory()
    reader = Reader(memory)
    entries = {"read": tc.Entry(reader, x), "write": tc.Entry(memory, x)}
    assert len(tc.trace(entries).weights) == 3, "a weight, a bias and the state's start"
    program = tc.compile(entries | {"double": tc.Entry(lambda x: 2 * x, X)})
    for _ in range(2):
        np.testing.assert_allclose(program.entry("write")(x), memory(x), atol=1e-5)
        np.testing.assert_allclose(program.entry("read")(x), reader(x), atol=1e-5)
    np.testing.assert_array_equal(program.entry("double")(X), 2 * X)


@pytest.mark.slow
def test_exported_programs_share_their_module_s_buffers():
    x, memory = torch.from_numpy(X), Memory()
    reader = Reader(memory)
    sources = {"write": Writer(memory), "read": reader}
    program = tc.compile({k: tc.Entry(torch.export.export(m, (x,))) for k, m in sources.items()})
    program(x)
    memory(x)
    np.testing.assert_allclose(program.entry("read")(x), reader(x), atol=1e-5)


def test_files_share_state_by_name(tmp_path):
    total = Total(1)
    tc.trace(total, X).save(tmp_path / "add.mlir")
    tc.trace(total.scaled, 1.0).save(tmp_path / "scaled.mlir")
    entries = {name: tc.Entry(tmp_path / f"{name}.mlir") for name in ("add", "scaled")}
    program = tc.compile(entries)
    program(X)
    np.testing.assert_array_equal(program.entry("scaled")(2.0), 2 * (1 + X))
    tc.trace(Total(2).clear).save(tmp_path / "clear.mlir")
    with pytest.raises(tc.CompileError, match="state 'total' differs"):
        tc.trace(entries | {"clear": tc.Entry(tmp_path / "clear.mlir")})


def test_state_cannot_be_read_as_a_constant():
    total, memory = Total(), Memory(is_buffer=False)
    part, x = total.total[1:], torch.ones(3)
    for writer, reader in [
        (tc.Entry(total, X), tc.Entry(lambda: part * 2)),
        (tc.Entry(memory, x), tc.Entry(Reader(memory), x)),
    ]:
        with pytest.raises(tc.CompileError, match=r"'read' reads the memory of the state"):
            tc.trace({"read": reader, "write": writer})


@pytest.mark.parametrize(
    ("source", "inputs", "message"),
    [
        ({}, (), "at least one entry point"),
        ({"f": np.tanh}, (), "'f' must be an Entry"),
        ({"a b": tc.Entry(np.tanh, X)}, (), "cannot name an entry point"),
        ({"recipes": tc.Entry(np.tanh, X)}, (), "cannot name an entry point"),
        ({"f": tc.Entry(np.tanh)}, (X,), "to each Entry"),
    ],
)
def test_mistakes_are_named(source, inputs, message):
    with pytest.raises(tc.CompileError, match=message):
        tc.compile(source, *inputs)


def test_check_takes_one_source():
    with pytest.raises(tc.CompileError, match="check each entry point"):
        tc.check({"f": tc.Entry(Total(), X)})


def test_each_entry_point_keeps_its_own_kernels():
    def adding(amount):
        @tc.kernel
        def add(x):
            tl.store(x, np.arange(3), tl.load(x, np.arange(3)) + amount())

        def run(x):
            x = x.copy()
            add[1](x)
            return x

        return tc.Entry(run, X)

    program = tc.compile({"one": adding(lambda: 1), "two": adding(lambda: 2)})
    np.testing.assert_array_equal([program.entry(x)(X) for x in ("one", "two")], [X + 1, X + 2])
    total = Total()
    with pytest.raises(tc.CompileError, match="a kernel cannot reach a module's total"):
        tc.trace({"reads": adding(lambda: total.total)})
