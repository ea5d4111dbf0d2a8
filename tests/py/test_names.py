"""A name that would end a script, a string and a comment stays text: in IR, trace and header."""

import json

import numpy as np
import onnx
import pytest
from c_library_support import STRICT, run, write_library
from onnx import helper

import tensorc as tc
from tensorc import pipeline
from tensorc.dialects.context import mlir_context
from tensorc.lowering import toolchain

pytestmark = pytest.mark.cpu_only

NAME = '</script><b>"*/'
IN_IR = r"</script><b>\22*/"
INPUT, OUTPUT, OTHER, WEIGHT, NODE, ROWS = (f"{NAME}{role}" for role in ["", *"ABCDE"])
X = np.arange(24, dtype=np.float32).reshape(3, 8)
W = np.arange(8, dtype=np.float32)


@pytest.fixture(scope="module")
def source():
    def typed(name):
        return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [ROWS, 8])

    nodes = [
        helper.make_node("Add", [INPUT, WEIGHT], [OUTPUT], NODE),
        helper.make_node("Neg", [INPUT], [OTHER]),
    ]
    weights = [onnx.numpy_helper.from_array(W, WEIGHT)]
    graph = helper.make_graph(nodes, NAME, [typed(INPUT)], [typed(OUTPUT), typed(OTHER)], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)])


def test_the_trace(source, tmp_path):
    """It shows source files too, so here that is also a file's name."""
    tc.trace(source).save(tmp_path / "m.mlir")
    text = (tmp_path / "m.mlir").read_text()
    located = text.replace(f"""loc("model: node '{IN_IR}D' (Add)")""", f'loc("{IN_IR}":7:1)')
    (tmp_path / "m.mlir").write_text(located)
    tc.compile(tmp_path / "m.mlir").profile(**{INPUT: X}).save(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert f"{NAME}:7" in [x["args"]["source"] for x in events if x.get("cat") == "kernel"]
    typed = [f"{name}: float32[{ROWS}, 8]" for name in (INPUT, OUTPUT, OTHER)]
    assert events[0]["args"] == {"inputs": typed[:1], "results": typed[1:]}


def test_each_stage_prints_the_names_and_reads_them_back(source, tmp_path):
    model = tc.trace(source)
    for stage in (name for name in pipeline.STAGE_NAMES if name != "gpu"):
        with mlir_context():
            pipeline.run_stages(model.module, pipeline.Options(), stage)
        path = tmp_path / f"{stage}.mlir"
        model.save(path)
        text = path.read_text()
        assert NAME not in text and f"node '{IN_IR}D' (Add)" in text
        program = tc.compile(path)
        [entry] = program._manifest.entry_points
        assert entry.arguments[0].shape == [ROWS, 8]
        assert entry.signature.results["fields"] == [OUTPUT, OTHER]
        assert [weight.name for weight in program._manifest.weights] == [WEIGHT]
        np.testing.assert_array_equal(program(**{INPUT: X}), [X + W, -X])


def test_the_header_has_the_names_only_in_comments(source, tmp_path):
    write_library(tmp_path / "libmodel.so", source)
    header = (tmp_path / "model.h").read_text()
    assert all(f"{name}: float32[{ROWS}, 8]" in header for name in (INPUT, OUTPUT, OTHER))
    (tmp_path / "caller.c").write_text('#include "model.h"\n')
    toolchain.zig(tmp_path, "cc", "-std=c99", *STRICT, "-c", "caller.c", "-o", "caller.o")
    code = run("cc", "-E", "caller.c", cwd=tmp_path).stdout
    assert "script_b" in code and "</script>" not in code and "*/" not in code
