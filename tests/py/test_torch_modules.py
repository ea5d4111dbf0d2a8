"""Signatures, weights, in-place updates, control flow, exported programs and errors."""

import collections
import dataclasses
import inspect

import numpy as np
import pytest
import torch
from torch import nn
from torch._higher_order_ops.scan import scan
from torch_support import as_module, assert_runs_as_eager, assert_same, check, random

import tensorc as tc
from tensorc.runtime import InputError

Pair = collections.namedtuple("Pair", "first second")


def line_of(function, offset):
    return f"{__file__}:{inspect.getsourcelines(function)[1] + offset}:"


def test_inputs_and_results_keep_their_nesting():
    def forward(x, parts, *, mask, mode, flag):
        y = x * parts["a"] + parts["b"][0] if flag and mode == "mix" else x
        return {"y": y.masked_fill(mask, 0), "rest": [Pair(x, None), (3, "text", y, y)]}

    x = random(3)
    kwargs = {"mask": x > 0, "mode": "mix", "flag": True}
    program = check(forward, x, {"a": x + 1, "b": (x + 2,)}, kwargs=kwargs)
    with pytest.raises(InputError, match="flag was compiled in as True"):
        program(x, {"a": x, "b": (x,)}, **{**kwargs, "flag": False})


def test_examples_may_be_numpy_arrays_with_any_strides():
    module, x = nn.Linear(4, 2), random(4, 3).T
    assert_runs_as_eager(tc.compile(module, x.numpy()[::-1]), module, x)


def test_python_numbers_are_run_time_inputs():
    def forward(x, count, scale, axis):
        return (x * scale + count // 2).sum(axis), x.int() * count, count * scale

    x = random(2, 3)
    check(forward, x, 3, 0.5, 1, static=["axis"], also=[(x, -7, 2.25, 1)])


def test_a_branch_on_a_python_number_suggests_static():
    def forward(x, n):
        return x if n > 2 else -x

    with pytest.raises(tc.CompileError, match="static=: n") as caught:
        tc.trace(as_module(forward), random(2), 3)
    assert line_of(forward, 1) in str(caught.value)


def test_other_objects_become_dicts_of_their_tensors():
    @dataclasses.dataclass(slots=True)
    class Layer:
        keys: torch.Tensor
        ready: bool = True

    class Store:
        def __init__(self, x):
            self.layers, self.device, self.me = [Layer(x + 1), Layer(x * 2)], x.device, self

    x = random(3)
    result = tc.compile(as_module(lambda x: Store(x)), x)(x)
    assert_same(result, {"layers": [{"keys": x + 1}, {"keys": x * 2}]})


def test_objects_among_the_inputs_are_dicts_of_their_tensors():
    @dataclasses.dataclass
    class Batch:
        x: torch.Tensor
        scale: float

    def counting(batch):
        batch.scale += 1
        return batch.x

    example = Batch(random(3), 2.0)
    program = tc.compile(as_module(lambda batch: batch.x * batch.scale), example)
    assert_same(program({"x": example.x + 1}), (example.x + 1) * 2)
    with pytest.raises(tc.CompileError, match=r"changes batch\.scale"):
        tc.trace(as_module(counting), example)
    assert example.scale == 2.0


def test_weights_keep_their_names_and_their_memory():
    module = nn.Sequential(nn.Embedding(5, 4), nn.BatchNorm1d(4), nn.Linear(4, 5, bias=False))
    module[2].weight = module[0].weight
    ids = torch.tensor([1, 4])
    weights = tc.trace(module.eval(), ids).weights
    assert set(weights) == {"0.weight", "1.weight", "1.bias", "1.running_mean", "1.running_var"}
    for name, array in weights.items():
        assert np.shares_memory(array, module.state_dict()[name].numpy())
    check(module, ids)


def test_ops_carry_the_users_line(tmp_path):
    layer = nn.Linear(2, 2)

    def forward(x):
        return layer(x)

    module = as_module(forward)
    module.layer = layer
    tc.trace(module, random(2)).save(tmp_path / "model.mlir")
    assert (
        f'"{__file__}":{inspect.getsourcelines(forward)[1] + 1}:9'
        in (tmp_path / "model.mlir").read_text()
    )


def test_writes_through_views():
    def forward(x):
        y = x * 1
        early, row = y.view(-1), y[1]
        y.add_(1)
        row.mul_(3)
        y[:, ::2] = x[:, :2]
        y.T[1].zero_()
        y.diagonal().neg_()
        y.split(1)[2].fill_(7)
        torch.add(y, x, out=y)
        return y, early, row

    check(forward, random(3, 4))


@pytest.mark.parametrize(
    "alias",
    [
        lambda y: y[0],
        lambda y: y.float(),
        lambda y: y.detach(),
        lambda y: torch.einsum("ij->ji", y),
        lambda y: nn.functional.dropout(y[:], training=False),
        lambda y: torch.broadcast_tensors(y + 1, y[:])[1],
    ],
)
def test_a_write_to_any_alias_is_seen(alias):
    def forward(x):
        y = x + 1
        alias(y).mul_(2)
        return y

    check(forward, random(2, 3))


def test_inputs_updated_in_place():
    def forward(a, b):
        b.copy_(a)
        a.mul_(2)
        with torch.no_grad():
            a[0] += 1
        return a + b

    check(forward, random(5), random(5, seed=1))


def test_harmless_writes_skip_the_second_trace(monkeypatch):
    def forward(x):
        y = nn.functional.linear(x, x)
        y += x
        return y.relu_()

    monkeypatch.delattr(torch.export.ExportedProgram, "run_decompositions")
    check(forward, random(3, 3))


@pytest.mark.parametrize("module", [nn.Dropout(), nn.TransformerEncoderLayer(4, 2, 8)])
def test_dropout_in_training_mode_is_refused(module):
    with pytest.raises(tc.CompileError, match=r"\.eval\(\)"):
        tc.trace(module, random(3, 4))


def test_native_dropout_drops_unless_it_is_told_not_to():
    check(lambda x: torch.native_dropout(x, 0.5, False), random(3, 4))
    for train in (None, True):
        with pytest.raises(tc.CompileError, match="training mode"):
            check(lambda x: torch.native_dropout(x, 0.5, train), random(3, 4))  # noqa: B023


def test_control_flow():
    def forward(x):
        chosen = torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x * x.shape[0], (x,))
        trips, grown = torch.while_loop(
            lambda n, y: y.abs().sum() < 50, lambda n, y: (n + 1, y * 2 + x), (0, x.clone())
        )
        last, rows = scan(lambda total, row: (total + row, total * row), torch.ones(3), x)
        with torch.enable_grad(), torch.autocast("cpu", enabled=False):
            return chosen + 1, trips, grown, last, rows

    x = random(4, 3).abs()
    program = tc.compile(as_module(forward), x, dynamic={0: {0: "rows"}})
    for y in (x, -x[:1], x * 100):
        trips, grown = 0, y
        while grown.abs().sum() < 50:
            trips, grown = trips + 1, grown * 2 + y
        totals = torch.cat([torch.ones(1, 3), y]).cumsum(0)
        chosen = y.sin() if y.sum() > 0 else y * len(y)
        assert_same(program(y), (chosen + 1, trips, grown, totals[-1], totals[:-1] * y))


def test_a_scan_of_no_rows():
    def forward(first, x):
        return scan(lambda total, row: (total + row, total * row), first, x)

    first = random(3)
    program = tc.compile(as_module(forward), first, random(4, 3), dynamic={1: {0: "rows"}})
    assert_same(program(first, random(0, 3)), (first, random(0, 3)))


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 3)

    def forward(self, x, doubled, *, mode):
        return {mode: self.layer(x).relu_() + doubled.sum()}


@pytest.mark.parametrize("saved", [False, True])
def test_exported_programs_keep_their_dynamic_sizes(saved, tmp_path):
    module, rows = Scaled(), torch.export.Dim("rows", max=9)
    shapes = {"x": {0: rows}, "doubled": {0: 2 * rows}, "mode": None}
    examples = random(3, 4), random(6)
    source = torch.export.export(module, examples, {"mode": "y"}, dynamic_shapes=shapes)
    if saved:
        torch.export.save(source, tmp_path / "model.pt2")
        source = tmp_path / "model.pt2"
    program = tc.compile(source)
    for size in (1, 9):
        assert_runs_as_eager(program, module, random(size, 4), random(2 * size), mode="y")
    with pytest.raises(InputError, match="<= 9, got 10"):
        program(random(10, 4), random(20))
    with pytest.raises(InputError, match=r"doubled.shape\[0\] = 8"):
        program(random(3, 4), random(8))


@pytest.mark.parametrize("strict", [False, True])
def test_a_saved_program_keeps_its_guards(strict, tmp_path):
    class Branching(nn.Module):
        def forward(self, *xs):
            return xs[0] + 1 if xs[0].shape[0] % 3 == 1 else xs[0]

    shapes = (({0: torch.export.Dim.AUTO},),)
    source = torch.export.export(Branching(), (random(4),), dynamic_shapes=shapes, strict=strict)
    torch.export.save(source, tmp_path / "model.pt2")
    program = tc.compile(tmp_path / "model.pt2")
    assert_runs_as_eager(program, Branching(), random(7))
    with pytest.raises(InputError, match="% 3"):
        program(random(5))
    with pytest.raises(InputError, match=">= 2"):
        program(random(1))


def test_an_input_of_an_unsupported_dtype_is_a_compile_error():
    with pytest.raises(tc.CompileError, match="complex128"):
        tc.trace(nn.Identity(), np.zeros(2, complex))


def test_inference_mode_changes_nothing():
    @torch.inference_mode()
    def forward(x):
        y = x + 1
        y[0].mul_(2)
        return y

    check(forward, random(2, 3))
    with torch.inference_mode():
        check(nn.Linear(3, 2), random(2, 3))


def test_a_damaged_file_is_a_compile_error(tmp_path):
    (tmp_path / "model.pt2").write_bytes(b"not an archive")
    with pytest.raises(tc.CompileError, match=r"model\.pt2.*cannot be read"):
        tc.trace(tmp_path / "model.pt2")


def test_unsupported_ops_are_listed_together():
    def forward(x, i):
        gamma = x.igamma(x)
        airy = torch.special.airy_ai(x)
        picked = x[i >= 0].sum()
        return gamma + airy + picked + torch.rand(3)

    with pytest.raises(tc.CompileError) as caught:
        tc.trace(as_module(forward), random(3), torch.arange(3))
    lines = str(caught.value).splitlines()
    for offset, (line, op) in enumerate(
        zip(lines, ["igamma", "special_airy", "index", "rand"], strict=True), 1
    ):
        assert line.startswith(line_of(forward, offset)) and f"aten.{op}" in line


def branches_on_data(x):
    return x if x.sum() > 0 else -x


def multiplies_wrongly(x):
    return x @ x[:2]


def assigns_by_two_masks(x):
    return x.outer(x).index_put((x == x, x == x), x)


def indexes_by_mask(x):
    return x[x > 0]


def blends_bytes(x):
    return nn.functional.interpolate(x.byte().view(1, 1, 1, 3), (2, 5), mode="bilinear")


def goes_complex(x):
    return (x * 1j).log()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (branches_on_data, "torch.cond"),
        (multiplies_wrongly, "torch.export failed"),
        (assigns_by_two_masks, "only tensor index"),
        (indexes_by_mask, "depends on the data"),
        (blends_bytes, "of integers"),
        (goes_complex, "complex"),
    ],
)
def test_errors_name_the_line(function, message, capfd):
    with pytest.raises(tc.CompileError, match=message) as caught:
        tc.trace(as_module(function), random(3))
    assert str(caught.value).startswith(line_of(function, 1))
    assert capfd.readouterr() == ("", "")


def test_python_ints_do_not_wrap():
    class Scaled(torch.nn.Module):
        def forward(self, x, n):
            return x * (n * n + 1)

    x = torch.ones(3, dtype=torch.float64)
    program = tc.compile(Scaled(), x, 3)
    np.testing.assert_array_equal(program(x, -(2**31)), Scaled()(x, -(2**31)))
    with pytest.raises(InputError, match="left the range of int64"):
        program(x, 2**32)
