"""`tc.check` on PyTorch modules and ONNX models."""

import sys
import types

import numpy as np
import onnx
import onnx.parser
import pytest
import torch
from checking_support import before_pass, blamed_line, mismatch, swap_op

import tensorc as tc
from tensorc.frontends.onnx import calls as onnx_calls
from tensorc.frontends.torch import calls as torch_calls
from tensorc.tools import compile as tc_compile

X = np.random.default_rng(0).standard_normal((3, 8)).astype(np.float32)


class Counting(torch.nn.Module):
    """Changes a buffer and an input."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.linear = torch.nn.Linear(8, 40)
        self.register_buffer("total", torch.ones(40))

    def forward(self, x, scale=1.0):
        hidden = torch.relu(self.linear(x)) * scale
        self.total += torch.sin(hidden).sum(0)
        x.mul_(2)
        return {"hidden": hidden, "size": x.shape[0]}


@pytest.fixture
def torch_cos_for_sin(monkeypatch):
    find = torch_calls.find_converter
    swapped = {torch.ops.aten.sin.default: torch.ops.aten.cos.default}
    monkeypatch.setattr(torch_calls, "find_converter", lambda op: find(swapped.get(op, op)))


def test_a_module_and_its_inputs_are_left_alone():
    module, x = Counting(), torch.tensor(X)
    program = tc.check(module, x, kwargs={"scale": 0.5}, dynamic={0: {0: "rows"}})
    np.testing.assert_array_equal(x, X)
    np.testing.assert_array_equal(module.total, 1)
    np.testing.assert_array_equal(program.read_state()["total"], 1)


@pytest.mark.usefixtures("torch_cos_for_sin")
def test_a_mistake_that_reaches_only_the_state():
    message = mismatch(Counting(), X)
    assert "aten.sin.default is the first op that differs from PyTorch" in message
    assert blamed_line(message) == "self.total += torch.sin(hidden).sum(0)"
    assert "the state total:" in message
    assert "the result" not in message


@pytest.mark.slow
def test_a_back_end_fault_in_a_module(monkeypatch):
    before_pass(monkeypatch, "tc-lower-to-linalg", swap_op("tc.sin", "tc.cos"))
    assert blamed_line(mismatch(Counting(), X)) == "self.total += torch.sin(hidden).sum(0)"


@pytest.mark.slow
def test_an_object_among_the_inputs_is_left_alone():
    class Remembering(torch.nn.Module):
        def forward(self, x, cache):
            cache.count += 1
            cache.rows = torch.cat([cache.rows, x])
            return cache

    cache = types.SimpleNamespace(rows=torch.ones(2, 8), count=torch.tensor(0), name="cache")
    tc.check(Remembering(), X, kwargs={"cache": cache})
    assert (cache.rows.shape, cache.count) == ((2, 8), 0)


def test_a_wrong_decomposition():
    @torch.library.custom_op("checked::cube", mutates_args=())
    def cube(x: torch.Tensor) -> torch.Tensor:
        return x**3

    class Cubing(torch.nn.Module):
        def forward(self, x):
            return cube(x + 1).sum(1)

    cube.register_fake(torch.empty_like)
    tc.register_decomposition(cube)(lambda x: x * x)
    message = mismatch(Cubing(), X)
    assert "the decomposition that is registered for checked.cube" in message
    assert blamed_line(message) == "return cube(x + 1).sum(1)"


@pytest.mark.slow
def test_a_pt2_file_on_the_command_line(tmp_path, capfd, request):
    class Nested(torch.nn.Module):
        def forward(self, mode, pair, *, bias):
            return torch.sin(pair[0].to(torch.bfloat16)) * pair[1] + bias * len(mode)

    x = torch.tensor(X)
    exported = torch.export.export(Nested(), ("fast", (x, x + 1)), {"bias": x[0].clone()})
    torch.export.save(exported, tmp_path / "model.pt2")
    assert tc_compile.main([str(tmp_path / "model.pt2"), "--check"]) == 0
    assert "agrees with PyTorch" in capfd.readouterr().out
    request.getfixturevalue("torch_cos_for_sin")
    assert tc_compile.main([str(tmp_path / "model.pt2"), "--check"]) == 1
    assert "aten.sin.default is the first op" in capfd.readouterr().err


LOOPING = """
<ir_version: 9, opset_import: ["": 18, "own": 1]>
looping (float[rows, 8] x, int64 n) => (float[rows, 8] y, int64[2] shape) {
    [start] a = Tanh(x)
    shape = Shape(a)
    going = Constant<value = bool {1}>()
    [repeat] y = Loop(n, going, a) <body = step (int64 i, bool on, float[rows, 8] v)
                                             => (bool still, float[rows, 8] w) {
        still = Identity(on)
        [wave] u = Sin(v)
        [call] w = own.Leak<slope = 0.25>(u)
    }>
}
<domain: "own", opset_import: ["": 18]>
Leak <slope> (p) => (q) {
    [leak] q = LeakyRelu<alpha: float = @slope>(p)
}
"""


@pytest.mark.parametrize("has_runtime", [True, False])
@pytest.mark.parametrize(("op", "node"), [("Sin", "wave"), ("LeakyRelu", "leak")])
def test_a_mistake_in_an_onnx_node(monkeypatch, has_runtime, op, node):
    if not has_runtime:
        monkeypatch.setitem(sys.modules, "onnxruntime", None)
    model = onnx.parser.parse_model(LOOPING)
    tc.check(model, X, np.array(3))
    monkeypatch.setitem(onnx_calls.CONVERTERS, ("", op), lambda c: c.b.apply("neg", c.tensor(0)))
    message = mismatch(model, X, np.array(3))
    oracle = "ONNX Runtime" if has_runtime else "ONNX's reference evaluator"
    assert (
        f"node '{node}' ({op}): error: {op} is the first op that differs from {oracle}" in message
    )
    assert "in run 1 of 3" in message


@pytest.mark.slow
def test_an_onnx_file_on_the_command_line(tmp_path, monkeypatch, capfd):
    onnx.save(onnx.parser.parse_model(LOOPING), tmp_path / "model.onnx")
    words = [str(tmp_path / "model.onnx"), "--check", "--input", "n=2"]
    assert tc_compile.main(words) == 0
    before_pass(monkeypatch, "tc-lower-to-linalg", swap_op("tc.sin", "tc.cos"))
    assert tc_compile.main(words) == 1
    assert "node 'wave' (Sin): error: tc.sin is the first op" in capfd.readouterr().err
