"""Each limit of docs/limits.md that has no test beside its feature: at it, and just past it."""

import functools
import itertools
import struct
from pathlib import Path

import numpy as np
import pytest
from onnx_support import parse

import tensorc as tc
from tensorc.dialects import limits, types
from tensorc.frontends import mlir
from tensorc.frontends.numpy import loops
from tensorc.frontends.onnx import ops_loops, reading, survey
from tensorc.llm import checkpoints
from tensorc.llm.architectures import config
from tensorc.llm.checkpoints import gguf_file
from tensorc.runtime import ArtifactError, Error, artifact, load, trees

pytestmark = pytest.mark.cpu_only

X = np.ones(2, np.float32)


def test_the_page_states_the_limits_of_the_code():
    page = (Path(__file__).parents[2] / "docs/limits.md").read_text()
    rows = dict(line.split(" | ")[:2] for line in page.splitlines() if " | " in line)
    stated = {
        "Rank": types.MAX_RANK,
        "Elements of a tensor": types.MAX_ELEMENTS,
        "Ops on tensors": limits.MAX_OPS,
        "Elements of a constant": limits.MAX_CONSTANT_ELEMENTS,
        "Nesting of arguments": trees.MAX_DEPTH,
        "Trips of one unrolled": loops.MAX_UNROLLED,
        "Trips of all unrolled": loops.MAX_UNROLLED_IN_ALL,
        "`.mlir`: bytes": mlir.MAX_BYTES,
        "`.mlir`: nesting": mlir.MAX_NESTING,
        "ONNX: bytes": reading.MAX_BYTES,
        "ONNX: nodes": survey.MAX_NODES,
        "ONNX: nesting": survey.MAX_DEPTH,
        "ONNX: trips": ops_loops.MAX_UNROLLED,
        "GGUF: bytes": gguf_file.MAX_HEADER_BYTES,
        "GGUF: entries": gguf_file.MAX_ENTRIES,
        "`.tcx` and safetensors": artifact.MAX_HEADER_BYTES,
        "Language models: layers": config.MAX_LAYERS,
        "Language models: any other": config.MAX_SIZE,
    }
    for start, limit in stated.items():
        [cell] = [cell for what, cell in rows.items() if what.startswith(f"| {start}")]
        assert cell in (f"{limit:,}", f"2^{np.log2(float(limit)):g}"), start


@pytest.fixture
def trace_text(tmp_path):
    def trace_text(text):
        (tmp_path / "m.mlir").write_text(text)
        return tc.trace(tmp_path / "m.mlir")

    return trace_text


def sparse(path, start, size):
    with path.open("wb") as file:
        file.write(start)
        file.truncate(size)
    return path


@pytest.mark.parametrize(
    ("fits", "past", "message"),
    [
        ([1] * 24, [1] * 25, "rank 25 is above the limit of 24"),
        ([2**28, 2**28], [2**28, 2**28 + 1], r"more than 2\*\*56 elements"),
    ],
)
def test_rank_and_elements(trace_text, fits, past, message):
    def from_mlir(shape):
        trace_text(f"func.func @f(%x: tensor<{'x'.join(map(str, shape))}xf32>) {{ return }}")

    def from_onnx(shape):
        tc.trace(parse(f"g (float{shape} x) => (y) {{ y = Neg(x) }}"))

    def from_numpy(shape):
        tc.trace(lambda x: np.broadcast_to(x[0], shape), X)

    for frontend in (from_mlir, from_onnx, from_numpy):
        frontend(fits)
        with pytest.raises(tc.CompileError, match=message):
            frontend(past)


def test_nesting_of_arguments():
    def nested(depth):
        return functools.reduce(lambda inner, _: [inner], range(depth), X)

    found = tc.compile(lambda x: x, nested(64))(nested(64))
    np.testing.assert_array_equal(functools.reduce(lambda outer, _: outer[0], range(64), found), X)
    with pytest.raises(Error, match="nested more than 64 deep"):
        tc.trace(lambda x: x, nested(65))


def test_nesting_of_regions(trace_text, tmp_path):
    def branches(depth):
        opening, closing = "%r = scf.if %c -> i64 {\n", "} else { scf.yield %x : i64 }\n"
        inner = opening * depth + "%r = arith.addi %x, %x : i64\n"
        inner += f"scf.yield %r : i64 {closing}" * depth
        return f"func.func @f(%c: i1, %x: i64) -> i64 {{ {inner} return %r : i64 }}"

    trace_text(branches(169))
    assert tc.compile(tmp_path / "m.mlir")(True, 4) == 8
    with pytest.raises(tc.CompileError, match="nested more than 170 deep"):
        trace_text(branches(170))


def test_ops_in_text(trace_text):
    ops = '"tc.neg"(%x) : (!t) -> !t\n' * 200_001
    with pytest.raises(tc.CompileError, match="limit of 200,000 ops"):
        trace_text(f"!t = tensor<f32>\nfunc.func @f(%x: !t) {{ {ops} return }}")


def test_ops_that_a_frontend_builds(monkeypatch, tmp_path):
    """With a lower limit, since the real one takes half a minute to reach."""
    import torch

    def negated(x, times):
        return functools.reduce(lambda y, _: -y, times, x)

    class Long(torch.nn.Module):
        def forward(self, x):
            return negated(x, range(41))

    calls = [f"call @f{n + 1}() : () -> ()\n" * 2 for n in range(40)] + [""]
    functions = [f"func.func private @f{n}() {{ {x} return }}" for n, x in enumerate(calls)]
    (tmp_path / "calls.mlir").write_text("\n".join(functions).replace("private", "", 1))
    nodes = " ".join(f"x{n + 1} = Neg(x{n})" for n in range(41))
    monkeypatch.setattr(limits, "MAX_OPS", 40)
    tc.trace(lambda x: negated(x, range(36)), X)
    for source in [
        (lambda x: negated(x, itertools.count()), X),
        (Long(), torch.ones(2)),
        (parse(f"g (float[2] x0) => (x41) {{ {nodes} }}"),),
        (tmp_path / "calls.mlir",),
    ]:
        with pytest.raises(tc.CompileError, match="limit of 40 ops"):
            tc.compile(*source)


@pytest.mark.parametrize(
    "op", ["arith.constant {} :", '"tc.constant"() {{value = {} : !t}} : () ->']
)
def test_constants(tmp_path, op):
    def compile_constant(count, literal):
        text = f"!t = tensor<{count}xi8>\nfunc.func @f() -> !t {{ %c = {op.format(literal)} !t\n"
        (tmp_path / "m.mlir").write_text(text + "return %c : !t }")
        return tc.compile(tmp_path / "m.mlir")

    values = np.arange(2**20 + 1).astype(np.int8)
    program = compile_constant(2**20, f'dense<"0x{values[1:].tobytes().hex()}">')
    np.testing.assert_array_equal(program(), values[1:])
    with pytest.raises(tc.CompileError, match="above the limit of 1,048,576") as refusal:
        compile_constant(2**20 + 1, f'dense<"0x{values.tobytes().hex()}">')
    assert len(str(refusal.value)) < 1000
    if op.startswith("arith"):
        np.testing.assert_array_equal(compile_constant(2**21, "dense<7>")(), np.full(2**21, 7))
    else:
        with pytest.raises(tc.CompileError, match="above the limit of 1,048,576"):
            compile_constant(2**50, "dense<7>")


@pytest.mark.parametrize(("name", "limit"), [("m.mlir", 2**28), ("m.onnx", 2**31 - 1)])
def test_bytes_of_a_file(tmp_path, name, limit):
    with pytest.raises(tc.CompileError, match=f"above the limit of {limit:,} bytes"):
        tc.trace(sparse(tmp_path / name, b"", limit + 1))


def test_the_header_of_an_artifact(tmp_path):
    with pytest.raises(ArtifactError, match="at most 100,000,000 bytes"):
        load(sparse(tmp_path / "m.tcx", struct.pack("<Q", 10**8 + 1), 2 * 10**8))


@pytest.mark.parametrize(
    ("tensors", "settings", "rest", "message"),
    [
        (2**22 + 1, 0, b"", "4,194,304 entries"),
        (0, 2**22 + 1, b"", "4,194,304 entries"),
        (0, 1, struct.pack("<QcIIQ", 1, b"k", 9, 0, 2**22), "4,194,304 entries"),
        (0, 1, struct.pack("<Q", 10**8 - 31), "100,000,000 bytes"),
    ],
    ids=["tensors", "settings", "an array", "a name"],
)
def test_the_header_of_a_gguf_file(tmp_path, tensors, settings, rest, message):
    start = b"GGUF" + struct.pack("<IQQ", 3, tensors, settings) + rest
    with pytest.raises(checkpoints.CheckpointError, match=f"limit of {message}"):
        checkpoints.read(sparse(tmp_path / "m.gguf", start, 2 * 10**8))
