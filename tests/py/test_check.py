"""`tc.check` on NumPy functions and .mlir files, with faults planted in each layer."""

import dataclasses
import itertools
import re
import time

import ml_dtypes
import numpy as np
import pytest
from checking_support import before_pass, blamed_line, mismatch, swap_op

import tensorc as tc
from tensorc import pipeline
from tensorc.checking.comparing import Tolerance
from tensorc.dialects import traversal
from tensorc.frontends.numpy import dispatch
from tensorc.runtime import InputError
from tensorc.tools import compile as tc_compile

X = np.random.default_rng(0).standard_normal((3, 17)).astype(np.float32)
W = np.random.default_rng(1).standard_normal((17, 32)).astype(np.float32) / 4
COS_FOR_SIN = swap_op("tc.sin", "tc.cos")


@pytest.fixture
def mistrace(monkeypatch):
    def plant(function, wrong):
        handler = dataclasses.replace(dispatch.HANDLERS[function], run=wrong)
        monkeypatch.setitem(dispatch.HANDLERS, function, handler)

    return plant


def layers(x):
    hidden = np.tanh(x @ W)
    waves = np.sin(hidden * 2)
    return {"mean": waves.mean(1), "hidden": hidden, "label": "waves"}


def looped(x, n):
    for step in range(n):
        x = np.tanh(x) + 0.5
        if step > 1:
            x = np.sin(x)
    return x


def in_place(x, y):
    x[1:] += np.sin(y[1:])


def differs(found, expected, **tolerance):
    return Tolerance(**tolerance).compare(found, expected).matters


@pytest.mark.parametrize(
    ("dtype", "close", "far"),
    [
        (np.float64, 1e-10, 1e-8),
        (np.float32, 1e-5, 1e-3),
        (np.float16, 4e-3, 0.1),
        (ml_dtypes.bfloat16, 0.02, 0.3),
    ],
)
def test_tolerances_follow_the_dtype(dtype, close, far):
    expected = X.astype(dtype)
    nudged = {by: (X * np.float64(1 + by)).astype(dtype) for by in (close, far)}
    assert not differs(nudged[close], expected)
    assert differs(nudged[far], expected)
    assert differs(nudged[close], expected, rtol=0)
    assert not differs(nudged[far], expected, rtol=2 * far)
    assert not differs(nudged[far], expected, rtol=0, atol=10 * far)


def test_special_values_and_integers_are_compared_exactly():
    values = [np.nan, np.inf, -np.inf, np.finfo(np.float64).max, -np.finfo(np.float64).max]
    for found, expected in itertools.product(values, repeat=2):
        assert differs(found, expected, atol=1e30) == (found is not expected)
    assert differs(2**62 + 1, 2**62, rtol=1, atol=10)
    assert differs(X, X.astype(np.float64))
    assert differs(X[:1], X[0])
    assert differs(None, "text")
    assert not differs(-0.0, 0.0, rtol=0)


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_masks_and_scale_hide_no_error(scale):
    expected = np.where(X > 0.3, X * np.float32(scale), np.finfo(np.float32).min)
    assert differs(np.where(X > 0.3, expected * np.float32(0.99), expected), expected)


def test_a_right_program_is_returned_and_inputs_are_left_alone():
    x = X.copy()
    program = tc.check(in_place, x, X)
    np.testing.assert_array_equal(x, X)
    program(x, X)
    np.testing.assert_allclose(x[1:], X[1:] + np.sin(X[1:]), rtol=1e-6)


def test_each_result_has_the_tolerance_of_the_floats_behind_it(mistrace):
    def function(x):
        return np.sin(x.astype(np.float16)).astype(np.float32), np.sin(x)

    mistrace(np.sin, lambda x: np.cos(x - np.pi / 2) * 1.002)
    message = mismatch(function, X)
    assert "the result[1]:" in message
    assert "the result[0]:" not in message


def test_a_frontend_mistake_is_named_with_its_line_and_size(mistrace):
    mistrace(np.sin, lambda x: np.cos(x - np.pi / 2) + 0.25)
    message = mismatch(layers, X, dynamic={0: {0: "rows"}})
    assert "np.sin is the first op that differs from NumPy" in message
    assert blamed_line(message) == "waves = np.sin(hidden * 2)"
    assert re.search(r"its result: 96 of 96 elements .* an error of 0.25 ", message)
    assert "the result['mean']:" in message
    assert "the result['hidden']" not in message
    tc.check(layers, X, atol=0.3)


@pytest.mark.slow
def test_a_frontend_mistake_in_a_late_trip(mistrace):
    mistrace(np.tanh, lambda x: np.where(x > 0, 1 - 2 / (np.exp(2 * x) + 1), 7 * x))

    def sinking(x, n):
        total = np.zeros_like(x)
        for step in range(n):
            total += np.tanh(x - step)
        return total

    message = mismatch(sinking, np.full(3, 2.5), 6)
    assert blamed_line(message) == "total += np.tanh(x - step)"
    assert "np.tanh is the first" in message
    assert "in run 4 of 6" in message


def test_a_wrong_update_of_an_input(mistrace):
    mistrace(np.sin, lambda x: x)
    message = mismatch(in_place, X, X)
    assert "np.sin is the first" in message
    assert "the updated input x:" in message


def test_a_write_that_overlaps_its_operand_is_not_blamed(mistrace):
    def shifting(x):
        x[1:] += x[:-1]
        x[:, 1:] = x[:, :-1]
        return np.flip(x, 1) * 2

    mistrace(np.flip, lambda m, axis=None: m[::-1])
    assert "np.flip is the first" in mismatch(shifting, X)


def test_a_wrong_view_and_a_wrong_dtype(mistrace):
    mistrace(np.flip, lambda m, axis=None: m[::-1])
    mistrace(np.sum, lambda a: np.add.reduce(a, None, np.float64))
    assert "np.flip is the first" in mismatch(lambda x: np.flip(x, 1) + 1, X)
    assert "it is float64[], not float32[]" in mismatch(lambda x: np.sum(x) * 2, X)


def test_an_op_that_differs_harmlessly_is_not_blamed(mistrace):
    def guarded(x):
        return np.sin(np.where(x > 0, np.sqrt(x), 0))

    mistrace(np.sqrt, lambda x: np.exp(np.log(abs(x)) / 2))
    tc.check(guarded, X)
    mistrace(np.sin, np.cos)
    assert "np.sin is the first" in mismatch(guarded, X)


def test_amplified_rounding_is_called_that(mistrace):
    def chaotic(x):
        y = np.square(x)
        return np.sin(y * 1e6)

    mistrace(np.square, lambda x: x * x * 1.000001)
    message = mismatch(chaotic, X)
    assert blamed_line(message) == "y = np.square(x)"
    assert "within rounding, which later ops amplify" in message


def test_a_source_that_changes_between_calls():
    assert "the same on each call?" in mismatch(lambda x: x + time.perf_counter_ns() % 10**9, X)


@pytest.mark.slow
def test_a_fault_in_a_pass(monkeypatch):
    before_pass(monkeypatch, "tc-sink-transposes", COS_FOR_SIN)
    message = mismatch(layers, X, dynamic={0: {0: "rows"}})
    assert "tc.sin is the first op whose compiled code differs" in message
    assert blamed_line(message) == "waves = np.sin(hidden * 2)"
    assert "in the pass tc-sink-transposes" in message


@pytest.mark.parametrize("target", ["cpu", pytest.param("cuda:sm_80", marks=pytest.mark.slow)])
def test_a_fault_that_shows_only_under_fusion(monkeypatch, target):
    def follows_tanh(op):
        producer = traversal.defining_op(op.operands[0])
        return producer is not None and producer.name == "tc.tanh"

    def function(x):
        first = np.tanh(np.sin(x))
        second = np.sin(first)
        return second + 1

    before_pass(monkeypatch, "tc-lower-to-linalg", swap_op("tc.sin", "tc.cos", follows_tanh))
    message = mismatch(function, X, target=target, emulate=target != "cpu")
    assert blamed_line(message) == "second = np.sin(first)"
    assert f"in the code for {target}" in message


def test_a_fault_in_a_branch_in_a_loop(monkeypatch):
    before_pass(monkeypatch, "tc-lower-to-linalg", COS_FOR_SIN)
    tc.check(looped, X, 2)
    message = mismatch(looped, X, 5, dynamic={0: {1: "n"}})
    assert blamed_line(message) == "x = np.sin(x)"
    assert "in run 1 of 3" in message


@pytest.mark.slow
def test_a_fault_in_the_loop_itself(monkeypatch):
    def skip_every_trip(module):
        for op in traversal.walk(module.operation):
            if op.name == "scf.for":
                op.operands[1] = op.operands[0]

    before_pass(monkeypatch, "tensor-evolution", skip_every_trip)
    message = mismatch(looped, X, 5)
    assert blamed_line(message) == "for step in range(n):"
    assert "in the pass tensor-evolution; strict=True" in message


@pytest.mark.slow
def test_the_search_compiles_few_programs(monkeypatch):
    def long(x):
        for step in [*range(60)]:
            x = np.sin(x) if step == 41 else x * 0.99 + np.float32(step / 100)
        return x

    compiles, build_program = [], pipeline.build_program
    before_pass(monkeypatch, "tc-lower-to-linalg", COS_FOR_SIN)
    monkeypatch.setattr(
        pipeline, "build_program", lambda *x: compiles.append(0) or build_program(*x)
    )
    assert "tc.sin is the first" in mismatch(long, X)
    assert len(compiles) <= 11


@pytest.mark.slow
def test_a_mlir_file_is_held_against_the_interpreter(monkeypatch, tmp_path):
    tc.trace(layers, X).save(tmp_path / "layers.mlir")
    tc.check(tmp_path / "layers.mlir", X)
    with pytest.raises(InputError, match="float32"):
        tc.check(tmp_path / "layers.mlir", X.astype(np.float64))
    before_pass(monkeypatch, "tc-lower-to-linalg", COS_FOR_SIN)
    assert blamed_line(mismatch(tmp_path / "layers.mlir", X)) == "waves = np.sin(hidden * 2)"


def test_bad_requests():
    for bad in (-1, np.nan, np.inf, "1e-3"):
        with pytest.raises(InputError, match="rtol must be"):
            tc.check(np.negative, X, rtol=bad)
    with pytest.raises(InputError, match="NumPy fails on these inputs: AttributeError"):
        tc.check(lambda x: x.storage and x, X)


MODEL = """\
import numpy as np

TABLE = np.arange(8, dtype=np.float32).reshape(2, 4)

def waves(x, ids):
    return np.sin(x + TABLE[ids])
"""


@pytest.fixture
def command(tmp_path, monkeypatch, capfd):
    """Runs tc-compile, whose child process inherits what has been planted."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.py").write_text(MODEL)

    def run(*words):
        try:
            status = tc_compile.main(words)
        except SystemExit as usage:
            status = usage.code
        return status, *capfd.readouterr()

    return run


def test_the_command_writes_only_a_program_that_agrees(command, monkeypatch, tmp_path):
    source = ("model.py:waves", "--input", "x=float32[n=7,4]", "ids=int64[n]")
    status, out, _ = command(*source, "--check", "-o", "right.tcx")
    assert (status, out.partition(";")[0]) == (0, "the program agrees with NumPy")
    assert (tmp_path / "right.tcx").exists()

    before_pass(monkeypatch, "tc-lower-to-linalg", COS_FOR_SIN)
    status, _, message = command(*source, "--check", "-o", "wrong.tcx")
    assert (status, blamed_line(message)) == (1, "return np.sin(x + TABLE[ids])")
    assert "Traceback" not in message
    assert not (tmp_path / "wrong.tcx").exists()


@pytest.mark.slow
def test_the_command_takes_inputs_from_a_seed_or_from_files(command, monkeypatch):
    source = ("model.py:waves", "--input", "x=float32[n=7,4]", "ids=int64[n]")
    assert command(*source, "--emit", "tc", "-o", "model.mlir")[0] == 0
    before_pass(monkeypatch, "tc-lower-to-linalg", COS_FOR_SIN)
    message = command(*source, "--check")[2]
    assert command(*source, "--check")[2] == message
    assert command(*source, "--check", "--seed", "1")[2] != message
    assert command(*source, "--check", "--atol", "2")[0] == 0

    np.save("x.npy", np.zeros((5, 4), np.float32))
    status, _, message = command("model.mlir", "--check", "--input", "x=x.npy")
    assert (status, "of 20 elements" in message) == (1, True)


@pytest.mark.slow
def test_the_command_refuses_bad_usage(command):
    assert (
        command("model.py:waves", "--input", "x=1.0", "ids=0", "--emit=tc", "-o", "m.mlir")[0] == 0
    )
    for words in (["--check", "--emit=tc"], ["--seed=1", "-o", "x"], ["--check", "--rtol=-1"]):
        assert command("m.mlir", *words)[0] == 2
    assert "has no input 'y'" in command("m.mlir", "--check", "--input", "y=1")[2]
    assert "not a value of int64" in command("m.mlir", "--check", "--input", "ids=0.5")[2]
    assert "not a value of int64" in command("m.mlir", "--check", "--input", f"ids={10**30}")[2]
    assert command("m.mlir", "--emit=kernels", "-o", "late.mlir")[0] == 0
    assert "only the stages tc and optimized" in command("late.mlir", "--check")[2]
