"""What `tc-compile --explore` puts in its page, and `--dump-ir` in its folder."""

import itertools
import random
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from explorer_support import (
    NET,
    NET_INPUTS,
    Report,
    explore,
    explore_net,
    line_of,
    save_onnx,
    tc_compile,
    texts,
)

import tensorc as tc
from tensorc.explorer import highlighting, layout
from tensorc.runtime import load
from tensorc.tools import compile_usage

EXAMPLES = Path(__file__).parents[2] / "examples"

GATHER = """\
func.func @main(%x: tensor<8x64xf32> {tc.name = "x"}, %i: tensor<4xi64> {tc.name = "i"})
    -> tensor<4x64xf32> {
  %y = "tc.gather"(%x, %i) {axis = 0} : (tensor<8x64xf32>, tensor<4xi64>) -> tensor<4x64xf32>
  %z = "tc.exp"(%y) : (tensor<4x64xf32>) -> tensor<4x64xf32>
  return %z : tensor<4x64xf32>
}
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("explorer")
    explore_net(folder, "--target", "cpu", "-o", "net.tcx", "--dump-ir", "stages")
    return folder


@pytest.fixture(scope="module")
def report(folder):
    return Report(folder / "page.html")


def test_the_program_that_is_written_beside_the_page_is_right(folder):
    x, step = np.random.default_rng(1).standard_normal((2, 32, 64), np.float32) / 8
    expected = runpy.run_path(folder / "net.py")["net"](x, step, 3)
    np.testing.assert_allclose(load(folder / "net.tcx")(x, step, 3), expected, 1e-4, 1e-4)


def test_exploring_leaves_the_program_as_it_would_be(folder):
    assert tc_compile(folder, "net.py:net", *NET_INPUTS, "-o", "plain.tcx").returncode == 0
    assert (folder / "plain.tcx").read_bytes() == (folder / "net.tcx").read_bytes()


def test_each_use_of_a_shared_kernel_has_its_own_lines(report):
    assert report.source() == NET.splitlines()
    [first], [second] = report.calls_at(line_of("@ W1")), report.calls_at(line_of("@ W2"))
    assert first["name"] == second["name"]
    assert report.calls_at(line_of("tanh(h")) == [first]
    assert report.calls_at(line_of("tanh(g")) == [second]
    assert not report.calls_at(line_of("import numpy"))


def test_each_diff_leads_from_one_listing_to_the_next(report):
    def unnumbered(lines):
        return [re.sub(r"[%^#][\w.$#-]+", "", line) for line in lines]

    changing = [found for found in report.index["passes"] if "part" in found]
    assert {"tensor-evolution", "tc-fuse"} <= {found["name"] for found in changing}
    assert "tc-winograd" in {x["name"] for x in report.index["passes"] if x not in changing}
    for earlier, later in itertools.pairwise(changing):
        old, new = (texts(report.part(found["part"])) for found in (earlier, later))
        rebuilt = []
        for tag, a, b, c, d in report.part(later["diff"]):
            rebuilt += old[a:b] if tag == "equal" else new[c:d]
        assert unnumbered(rebuilt) == unnumbered(new)
        assert len(old) + later["added"] - later["removed"] == len(new)


def test_renumbered_values_are_no_change(report):
    [found] = [x for x in report.index["passes"] if x["name"] == "tc-pack-weights"]
    assert found["removed"] == 2  # the weights
    assert found["added"] > 2


def test_the_memory_plan_is_that_of_tc_opt_and_shares_nothing_that_is_alive(folder, report):
    [stage] = folder.glob("stages/*-linalg.*")
    command = [sys.executable, "-m", "tensorc.tools.opt", stage, "--print-buffer-plan"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    memory = report.index["entries"][0]["memory"]
    assert f"{memory['arenaBytes']} static bytes, {memory['slots']} slots" in printed
    fixed = [x for x in memory["buffers"] if x["place"] == "arena"]
    assert len(fixed) > 2
    for a, b in itertools.combinations(fixed, 2):
        is_near = -a["bytes"] < a["position"] - b["position"] < b["bytes"]
        assert not (is_near and a["start"] < b["end"] and b["start"] < a["end"])


def test_the_profile_counts_the_work_of_a_product(report):
    [row] = [x for x in report.index["profile"]["rows"] if [0, line_of("@ W2")] in x["places"]]
    assert row["calls"] == 1 and row["seconds"] > 0
    assert row["flops"] == 32 * 64 * (2 * 64 + 2)


@pytest.mark.parametrize(
    ("target", "multiplication"),
    [("cpu:aarch64", "fmla"), ("cuda:sm_80", "fma.rn.f32"), ("rocm:gfx942", "fma")],
)
def test_a_kernel_has_its_own_assembly(tmp_path, target, multiplication):
    save_onnx(tmp_path / "model.onnx", "x")
    report = Report(explore(tmp_path, "model.onnx", "--target", target))
    lines = {text.split()[0]: n for n, text in enumerate(report.source(), start=1)}
    [product], [scan] = report.calls_at(lines["MatMul"]), report.calls_at(lines["CumSum"])
    assert report.calls_at(lines["HardSwish"]) == [scan]
    assert multiplication in report.code(product["name"])
    assert scan["name"] in report.code(scan["name"])
    assert product["name"] not in report.code(scan["name"])
    assert "--input" in report.index["profile"]


def test_a_users_kernel_is_found_from_its_body(tmp_path):
    source = EXAMPLES / "kernels/softmax.py"
    report = Report(explore(tmp_path, f"{source}:softmax", "--input", "x=float32[16,100]"))
    [line] = [n for n, x in enumerate(report.source(), start=1) if "np.exp(row" in x]
    [call] = report.calls_at(line)
    assert call["name"] in report.code(call["name"])
    assert "tc.grid" in report.code(call["name"], "tc")


def test_inputs_that_the_program_refuses_still_leave_the_page(tmp_path):
    (tmp_path / "g.mlir").write_text(GATHER)
    done = tc_compile(tmp_path, "g.mlir", "--input", "i=int64[5]", "--explore", "page.html")
    assert done.returncode == 1 and "page.html is written without a profile" in done.stderr
    report = Report(tmp_path / "page.html")
    assert "did not run" in report.index["profile"]
    assert report.source() == GATHER.splitlines()
    assert len(report.calls_at(4)) == 1


def test_a_location_brings_no_file_but_python_into_the_page(tmp_path):
    (tmp_path / "notes.txt").write_text("private\n")
    located = GATHER.replace("xf32>\n  return", 'xf32> loc("notes.txt":1:1)\n  return')
    (tmp_path / "g.mlir").write_text(located)
    report = Report(explore(tmp_path, "g.mlir"))
    assert [found["name"] for found in report.index["documents"]] == ["g.mlir"]


def test_a_fused_stage_is_explored_and_a_generated_one_refused(folder, tmp_path):
    [fused], [generated] = folder.glob("stages/*-kernels.*"), folder.glob("stages/*-llvm.*")
    report = Report(explore(tmp_path, fused))
    [document] = [n for n, x in enumerate(report.index["documents"]) if x["name"].endswith(".py")]
    [call] = report.calls_at(line_of("@ W2"), document)
    assert "tc.tanh" in report.code(call["name"], "tc")
    done = tc_compile(tmp_path, generated, "--explore", "other.html")
    assert done.returncode == 1 and "already generated" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--explore", "nowhere/page.html"], "there is no folder"),
        (["--explore", "a.html", "-o", "./a.html"], "both the page and the program"),
        (["--explore", "page.html", "--input", "y=1"], "has no input 'y'"),
        (["--emit", "tc", "--dump-ir", "g.mlir"], "cannot write into g.mlir"),
    ],
)
def test_a_bad_request_writes_nothing(tmp_path, arguments, message):
    (tmp_path / "g.mlir").write_text(GATHER)
    done = tc_compile(tmp_path, "g.mlir", *arguments)
    assert done.returncode == 1 and message in done.stderr and "Traceback" not in done.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == [GATHER]


@pytest.mark.parametrize(
    "flag", ["--check", "--emit=tc", "--target=cpu:x86-64,cpu", "--explore=x.npy"]
)
def test_flags_that_do_not_go_with_explore(flag, capsys):
    with pytest.raises(SystemExit, match="2"):
        compile_usage.parse(["model.onnx", "--explore", "page.html", flag])
    assert "error: --explore" in capsys.readouterr().err


def test_a_missing_extra_is_named(tmp_path):
    script = (
        "import sys; sys.modules['fast_sugiyama'] = None; from tensorc.tools.compile import main; "
        "sys.exit(main(['g.mlir', '--explore', 'page.html']))"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert done.returncode == 1 and b"its extra `explore`" in done.stderr


@pytest.mark.parametrize(("flag", "last"), [("--emit=kernels", "kernels"), ("--check", "llvm")])
def test_stages_are_dumped_whatever_else_is_asked(tmp_path, flag, last):
    (tmp_path / "g.mlir").write_text(GATHER)
    assert tc_compile(tmp_path, "g.mlir", flag, "--dump-ir", "stages").returncode == 0
    newest = max(tmp_path.glob("stages/*.mlir"))
    assert f"-{last}." in newest.name
    x, i = np.linspace(0, 1, 512, dtype=np.float32).reshape(8, 64), np.array([7, 0, 3, 3])
    np.testing.assert_allclose(tc.compile(newest)(x, i), np.exp(x[i]), 1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_nodes_keep_apart_and_edges_join_them(seed):
    choose = random.Random(seed)
    for count in range(1, 50):
        readers = [b for b in range(1, count) for _ in range(choose.randrange(3))]
        edges = list(dict.fromkeys((choose.randrange(max(b - 9, 0), b), b) for b in readers))
        graph = layout.arranged([{"kind": "kernel"}] * count, edges)
        points = [node["at"] for node in graph["nodes"]]
        for (x, y), (other_x, other_y) in itertools.combinations(points, 2):
            assert abs(x - other_x) >= layout.COLUMN - 1 or abs(y - other_y) >= layout.ROW
        for edge in graph["edges"]:
            route = edge["route"]
            assert (route[0], route[-1]) == (points[edge["from"]], points[edge["to"]])
            assert all(a[1] < b[1] for a, b in itertools.pairwise(route))


@pytest.mark.parametrize("language", ["mlir", "python", "gas", "ptx", "amdgpu"])
def test_highlighting_keeps_the_text_and_its_lines(language):
    lines = ["", "  %0 = é \x0c\t", '"unclosed </b>', "", "'''", " ", "/* x", ""]
    assert texts(highlighting.highlight("\n".join(lines) + "\n", language)) == lines
