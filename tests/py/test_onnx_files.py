"""Reading ONNX models: files, names, opsets, limits, errors and the backend adapter."""

import subprocess
import sys
from functools import partial

import numpy as np
import onnx
import pytest
from conformance import onnx_cases
from conformance.outcomes import PASSED, REFUSED, outcome_of
from onnx import TensorProto, helper, numpy_helper
from onnx_support import by_runtime, compare, interpreted, parse, random

import tensorc as tc
from tensorc import onnx_backend, pipeline
from tensorc.runtime import InputError, load
from tensorc.tools import compile as tc_compile


def linear():
    model = parse("g (float[n, 20] x) => (y) { y = MatMul(x, w) }")
    model.graph.initializer.append(numpy_helper.from_array(random(20, 30), "w"))
    return model


def save_apart(folder):
    folder.mkdir(exist_ok=True)
    path = folder / "a model.onnx"
    onnx.save(linear(), path, save_as_external_data=True, location="the weights.bin")
    return path


def test_the_tool_compiles_a_file_with_external_data(tmp_path):
    path, output = save_apart(tmp_path / "my models"), tmp_path / "model.tcx"
    assert not tc.trace(path).weights["w"].flags.owndata
    assert tc_compile.main([str(path), "-o", str(output)]) == 0
    x = random(3, 20)
    np.testing.assert_allclose(load(output)(x), x @ random(20, 30), atol=1e-5)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("location", "gone.bin", "gone.bin, but there is no such file"),
        ("location", "../other.bin", "../other.bin, outside the model's folder"),
        ("location", "{folder}/other.bin", "other.bin, outside the model's folder"),
        ("location", "link.bin", "link.bin, outside the model's folder"),
        ("offset", "8", "2400 bytes from offset 8 of the weights.bin, which has 2400"),
        ("offset", "soon", "'w' is damaged"),
        ("length", "100", "takes 2400 bytes"),
    ],
)
def test_bad_external_data(tmp_path, key, value, message):
    path = save_apart(tmp_path / "inner")
    (tmp_path / "other.bin").write_bytes(bytes(2400))
    (tmp_path / "inner/link.bin").symlink_to(tmp_path / "other.bin")
    model = onnx.load(path, load_external_data=False)
    [entry] = [x for x in model.graph.initializer[0].external_data if x.key == key]
    entry.value = value.format(folder=tmp_path)
    path.write_bytes(model.SerializeToString())
    with pytest.raises(tc.CompileError, match=message):
        tc.trace(path)
    with pytest.raises(tc.CompileError, match="pass the model's path"):
        tc.trace(model)


def test_a_model_and_its_data_may_both_be_links(tmp_path):
    for file in save_apart(tmp_path / "blobs").parent.iterdir():
        (tmp_path / file.name).symlink_to(file)
    np.testing.assert_array_equal(tc.trace(tmp_path / "a model.onnx").weights["w"], random(20, 30))


def test_a_constant_is_stored_once():
    model = functions(3, "h = local.F{0}(x) y = local.F{0}(h)")
    value = numpy_helper.from_array(random(300, 2))
    model.functions[-1].node[0].CopyFrom(helper.make_node("Add", ["x", "w"], ["y"]))
    model.functions[-1].node.append(helper.make_node("Constant", [], ["w"], value=value))
    assert len(tc.trace(model).weights) == 1


def test_damaged_files_are_refused_or_read(tmp_path):
    from test_onnx_control import early_exit
    from test_onnx_shapes import EXPORTED

    path, rng, refused = tmp_path / "model.onnx", np.random.default_rng(0), 0
    for model in (parse(EXPORTED), early_exit("n")):
        whole = model.SerializeToString()
        for trial in range(100):
            data = bytearray(whole if trial % 10 else whole[: rng.integers(len(whole))])
            if trial % 10:
                data[rng.integers(len(data))] = rng.integers(256 if trial % 2 else 12)
            path.write_bytes(data)
            try:
                tc.trace(path)
            except tc.CompileError as error:
                assert "model.onnx" in str(error)
                refused += 1
    assert refused > 100
    with pytest.raises(tc.CompileError, match="No such file"):
        tc.trace(tmp_path / "missing.onnx")


def test_initializers_among_the_inputs_are_weights():
    model = linear()
    model.graph.input.insert(0, helper.make_tensor_value_info("w", TensorProto.FLOAT, [20, 30]))
    assert list(tc.trace(model).weights) == ["w"]
    compare(model, [random(2, 20)])


def test_sparse_initializers():
    model = parse("g (float[2, 3] x) => (y) { y = Add(x, w) }")
    values = numpy_helper.from_array(np.float32([5, 7]), "w")
    indices = numpy_helper.from_array(np.array([1, 5]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [2, 3]))
    assert interpreted(model)(np.zeros((2, 3), np.float32)).tolist() == [[0, 5, 0], [0, 0, 7]]


def test_names_are_only_text(tmp_path):
    first, second, size = 'input:0 "é"\\', "class", "2*n {} %s\n"
    inputs = [helper.make_tensor_value_info(x, TensorProto.FLOAT, [size]) for x in (first, second)]
    nodes = [helper.make_node("Sub", [first, second], ["difference"], name='a "node"\n{0}')]
    nodes.append(helper.make_node("Mul", [first, "@w/0"], ["/out.1"]))
    outputs = [helper.make_empty_tensor_value_info(x) for x in ("difference", "/out.1", second)]
    weight = numpy_helper.from_array(np.float32([[2], [3]]), "@w/0")
    model = helper.make_model(helper.make_graph(nodes, "g", inputs, outputs, [weight]))
    tc.trace(model).save(tmp_path / "model.mlir")
    program = tc.compile(tmp_path / "model.mlir")
    x, y = np.float32([5, 7]), np.float32([1, 2])
    for results in (program(x, y), program(**{second: y, first: x})):
        assert [r.tolist() for r in results] == [[4, 5], [[10, 14], [15, 21]], [1, 2]]
        assert results.difference is results[0]
    with pytest.raises(InputError, match="is missing"):
        program(x)


def test_examples_give_a_rank_and_static_values():
    model = parse("g (float[] x, int64[1] axes) => (y) { y = Unsqueeze(x, axes) }")
    model.graph.input[0].type.tensor_type.ClearField("shape")
    with pytest.raises(tc.CompileError, match="does not give its rank"):
        tc.trace(model)
    x, axes = random(2, 3), np.array([1])
    with pytest.raises(tc.CompileError, match="the input axes must be known at compile time"):
        tc.trace(model, x, axes)
    program = interpreted(model, x, axes, static=["axes"])
    assert program(x).shape == (2, 1, 3)
    with pytest.raises(InputError, match="was compiled in"):
        program(x, axes + 1)


def test_all_unsupported_ops_are_listed_at_once():
    model = parse("""g (float[2] x, bool c) => (z) {
        [first] a = local.Magic(x)
        [unused] nothing = local.Idle(x)
        z = If<then_branch = t () => (p) { [inner] p = local.Spell(a) },
               else_branch = e () => (q) { [early] q = Gelu(a) }>(c)
    }""")
    with pytest.raises(tc.CompileError) as caught:
        tc.trace(model)
    listed = ["local.Magic: node 'first'", "local.Spell: node 'inner' in node 2", "opset 18"]
    assert all(text in str(caught.value) for text in listed) and "Idle" not in str(caught.value)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("[sum] y = Add(x, i)", r"node 'sum' \(Add\): error: the input B must be float32"),
        ("y = Gemm(x, , x)", "the input B is missing"),
        ("y = Add(x)", "at least 2 inputs"),
        ("y = Relu<alpha = 1.0>(x)", "no attribute alpha"),
        ("y = Concat<axis = 1.0>(x, x)", "axis must be of type int"),
        ("y = Concat<axis = 2>(x, x)", "axis 2 is out of range"),
        ("y = Sin(i)", "cannot be a int64 tensor"),
        ("y = Neg(nowhere)", "no input, initializer or node gives 'nowhere'"),
        ("y = Neg(z) z = Neg(y)", "cycle"),
        ("y = Neg(x) y = Abs(x)", "two nodes give 'y'"),
        ("y = Cast<to = 8>(x)", "string is not supported"),
    ],
)
def test_malformed_graphs(nodes, message):
    with pytest.raises(tc.CompileError, match=message):
        tc.trace(parse(f"g (float[2] x, int64[2] i) => (y) {{ {nodes} }}"))


def test_an_input_past_the_limit_of_elements():
    with pytest.raises(tc.CompileError, match=r"input 'x'.*more than 2\*\*56 elements"):
        tc.trace(parse(f"g (float[{2**62}, 4] x) => (y) {{ y = Size(x) }}"))


def test_nodes_may_come_in_any_order():
    program = interpreted(parse("g (float[2] x) => (z) { z = Add(y, y) y = Neg(x) }"))
    assert program(np.float32([1, 2])).tolist() == [-2, -4]


@pytest.mark.parametrize(
    ("opset", "nodes"),
    [
        (9, "y = Slice<starts = [1], ends = [3], axes = [2]>(x)"),
        (7, "y = Clip<min = -0.5, max = 0.25>(x)"),
        (10, 'y = Pad<pads = [0, 0, 1, 2, 0, 0, 2, 1], mode = "reflect">(x)'),
        (9, "y, i = TopK<k = 2>(x)"),
        (8, "y = Softmax<axis = 2>(x)"),
        (7, 'y = Upsample<scales = [1.0, 1.0, 2.0, 3.0], mode = "linear">(x)'),
        (9, 'y = Upsample<mode = "nearest">(x, up)'),
        (9, 'y = Upsample<mode = "linear">(x, up)'),
        (10, 'y = Resize<mode = "linear">(x, up)'),
        (10, 'y = Resize<mode = "nearest">(x, up)'),
        (10, 'y = Resize<mode = "linear">(x, down)'),
    ],
)
def test_old_opsets_keep_their_meaning(opset, nodes):
    scales = "float[4] up = {1, 1, 2.5, 3}, float[4] down = {1, 1, 0.6, 0.75}"
    model = parse(f"g (float[1, 2, 4, 5] x) => (y) <{scales}> {{ {nodes} }}", opset)
    compare(model, [random(1, 2, 4, 5)])


def test_an_opset_from_the_future_is_refused():
    with pytest.raises(tc.CompileError, match="uses opset 999"):
        tc.trace(parse("g (float[2] x) => (y) { y = Neg(x) }", 999))


def test_a_chain_longer_than_the_recursion_limit():
    count = sys.getrecursionlimit() + 100
    nodes = " ".join(f"v{n + 1} = Neg(v{n})" for n in reversed(range(count)))
    model = parse(f"g (int64[1] v0) => (y) {{ y = ConstantOfShape(v{count}) {nodes} }}")
    assert interpreted(model)(np.array([3])).shape == (3,)


def functions(count, body):
    header = '<domain: "local", opset_import: ["" : 18, "local" : 1]>'
    defined = [f"{header} F{n} (x) => (y) {{ {body.format(n + 1)} }}" for n in range(count)]
    last = f"{header} F{count} (x) => (y) {{ y = Neg(x) }}"
    return parse(f"g (float[2] x) => (y) {{ y = local.F0(x) }} {' '.join(defined)} {last}")


@pytest.mark.parametrize(
    ("count", "body", "message"),
    [
        (1, "y = local.F0(x)", "calls itself"),
        (2000, "y = local.F{0}(x)", "nested more than 32 deep"),
        (30, "h = local.F{0}(x) y = local.F{0}(h)", "more than 200,000 nodes"),
    ],
)
def test_limits(count, body, message):
    with pytest.raises(tc.CompileError, match=message):
        tc.trace(functions(count, body))


@pytest.mark.parametrize("absent", ["onnx", "torch"])
def test_only_onnx_is_needed(tmp_path, absent):
    code = f"import sys; sys.modules[{absent!r}] = None; import tensorc; tensorc.trace(sys.argv[1])"
    command = [sys.executable, "-c", code, save_apart(tmp_path)]
    run = subprocess.run(command, capture_output=True, text=True)
    assert "its extra `onnx`" in run.stderr if absent == "onnx" else run.returncode == 0


def test_the_adapter_specialises_only_on_shapes_and_attributes(monkeypatch):
    model = parse("""g (float[n, 3] x, int64[2] shape, int64[1] axes, int64[2] picks, float top)
        => (y, z) {
        a = Reshape(x, shape)
        b = Gather(a, picks)
        y = Clip(b, , top)
        z = ReduceSum(x, axes)
    }""")
    built, build_program = [], pipeline.build_program
    monkeypatch.setattr(pipeline, "build_program", lambda *x: built.append(1) or build_program(*x))
    prepared = onnx_backend.prepare(model)
    calls = [(2, [3, -1], [0, 2], 0.5, 1), (4, [3, -1], [-1, 1], 0, 1), (2, [2, 3], [1, 1], 9, 2)]
    for rows, shape, picks, top, compiles in calls:
        arrays = [random(rows, 3), shape, [1], picks, np.float32(top)]
        results = prepared.run(arrays)
        assert (prepared.specialised, len(built)) == (["shape", "axes"], compiles)
        for name, wanted in zip("yz", by_runtime(model, *arrays), strict=True):
            np.testing.assert_allclose(results[name], wanted, 1e-6, strict=True)


def test_the_adapter_runs_one_node():
    node = helper.make_node("Transpose", ["x"], ["y"])
    [y] = onnx_backend.run_node(node, [random(2, 3)])
    np.testing.assert_array_equal(y, random(2, 3).T, strict=True)


@pytest.mark.parametrize(
    ("prepare", "stride"), [(onnx_cases.interpreted, 11), (onnx_backend.prepare, 199)]
)
def test_a_slice_of_the_node_tests(prepare, stride):
    cases = onnx_cases.load()[::stride]
    found = {case.name: outcome_of(partial(onnx_cases.check, case, prepare)) for case in cases}
    assert not {name: x for name, x in found.items() if x.status not in (PASSED, REFUSED)}
    assert sum(x.status == PASSED for x in found.values()) >= 0.85 * len(cases)


@pytest.mark.slow
def test_minilm_with_its_dynamic_axes():
    from huggingface_hub import hf_hub_download

    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    program, rng = tc.compile(path), np.random.default_rng(0)
    for batch, length in [(1, 1), (3, 17), (8, 128), (1, 512)]:
        ids = rng.integers(30000, size=(batch, length))
        mask = (np.arange(length) <= rng.integers(length, size=(batch, 1))).astype(np.int64)
        [wanted] = by_runtime(path, ids, mask, ids % 2)
        error = program(ids, attention_mask=mask, token_type_ids=ids % 2) - wanted
        assert np.linalg.norm(error) < 1e-4 * np.linalg.norm(wanted)
    with pytest.raises(InputError, match="512"):
        program(*[np.ones((1, 513), np.int64)] * 3)
