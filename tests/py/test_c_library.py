"""`tc-compile --emit c-library`, as C programs see it."""

import json
import platform
import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from c_library_support import STRICT, VALGRIND, build_caller, run, write_library
from safetensors.numpy import save_file

import tensorc as tc
from tensorc.c_library.weights import WeightLayout
from tensorc.runtime import ArtifactError, InputError

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "c"
CALLERS = Path(__file__).with_name("c_callers")
TC_COMPILE = Path(sys.executable).with_name("tc-compile")

# Valgrind has no AVX-512.
PLAIN_CPU = "cpu:x86-64-v3" if platform.machine() == "x86_64" else "cpu:aarch64"
pytestmark = pytest.mark.cpu_only

IN_PLACE = {
    "parameters": [
        {"name": name, "tree": {"kind": "array", "slot": slot}}
        for slot, name in enumerate(["x", "step"])
    ],
    "results": {"kind": "constant", "value": None},
    "updates": [[0, 0]],
}

STORE = """
!row = tensor<?xf32>
!log = tensor<4096xf32>
module attributes {tc.weights = "store.safetensors"} {
func.func @main(%x: !row {tc.name = "x"}) -> !row {
  %y = "tc.neg"(%x) : (!row) -> !row
  return %y : !row
}
func.func @ones(%n: index {tc.name = "n"}) -> !row {
  %one = arith.constant 1.0 : f32
  %empty = tensor.empty(%n) : !row
  %y = linalg.fill ins(%one : f32) outs(%empty : !row) -> !row
  return %y : !row
}
func.func @advance(%x: !row {tc.name = "x", tc.dims = ["n"]},
    %step: !row {tc.name = "step", tc.dims = ["n"]}) -> !row attributes {tc.signature = IN_PLACE} {
  %y = "tc.add"(%x, %step) : (!row, !row) -> !row
  return %y : !row
}
func.func @count(%log: !log {tc.state = "log", tc.initial = "start"})
    -> (!log {tc.state = "log"}) {
  %ones = arith.constant dense<1.0> : !log
  %new = "tc.add"(%log, %ones) : (!log, !log) -> !log
  return %new : !log
}
func.func @read(%log: !log {tc.state = "log"}) -> (!log, tensor<f32>) {
  %most = "tc.reduce"(%log) {combiner = "max", axes = [0]} : (!log) -> tensor<f32>
  return %log, %most : !log, tensor<f32>
}
}""".replace("IN_PLACE", json.dumps(json.dumps(IN_PLACE)))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The example's library, built by the commands that head its source, and that of STORE."""
    path = tmp_path_factory.mktemp("c") / "my models"
    shutil.copytree(EXAMPLE, path)
    run(TC_COMPILE, *example_commands()[0][1:], "--target", PLAIN_CPU, cwd=path)
    (path / "store.mlir").write_text(STORE)
    save_file({"start": np.arange(4096, dtype=np.float32)}, path / "store.safetensors")
    write_library(path / "libstore.so", path / "store.mlir", target=PLAIN_CPU)
    return path


def example_commands():
    lines = re.findall(r"^ \*   (.*)", (EXAMPLE / "main.c").read_text(), re.MULTILINE)
    return list(map(shlex.split, "\n".join(lines).replace("\\\n", "").splitlines()))


@pytest.fixture(scope="module")
def example(folder):
    run(*example_commands()[1], "-std=c99", *STRICT, cwd=folder)
    return folder / example_commands()[2][0]


def test_the_example_matches_python(example):
    classify = runpy.run_path(str(EXAMPLE / "model.py"))["classify"]
    x = np.zeros((2, 64), np.float32)
    program = tc.compile(classify, x, 1.0, dynamic={"x": {0: "batch"}}, target=PLAIN_CPU)
    printed = run(example).stdout
    for rows in (3, 200):
        x = ((np.arange(rows * 64) * rows % 37 - 18) / 8).astype(np.float32).reshape(rows, 64)
        lines = re.findall(rf"batch of {rows}, row \d+: class (\d+) with (.*)", printed)
        labels, confidences = np.array(lines, np.float32).T
        np.testing.assert_array_equal(labels, classify(x, 0.5)["label"])
        np.testing.assert_allclose(confidences, classify(x, 0.5)["confidence"], rtol=1e-5)
        np.testing.assert_array_equal(confidences, program(x, 0.5)["confidence"])


def test_the_example_is_clean_under_valgrind(example):
    checked = run(*VALGRIND, example)
    assert (checked.stdout, checked.stderr) == (run(example).stdout, "")


@pytest.mark.parametrize("watcher", [[], VALGRIND], ids=["native", "valgrind"])
def test_memory_errors_updates_and_state(folder, watcher):
    run(*watcher, build_caller(CALLERS / "calls.c", folder, "store"))


def test_threads_forks_and_unloading_beside_another_library(folder):
    run(build_caller(CALLERS / "processes.c", folder, "model"), folder / "libstore.so", timeout=120)


def test_two_libraries_link_into_one_cpp_program(folder):
    caller = """
        #include "model.h"
        #include "store.h"
        #include "model.h"
        int main() {
          tc_model_instance *model;
          tc_store_instance *store;
          tc_error error;
          if (tc_model_create(&model, 1, &error) || tc_store_create(&store, 1, &error)) return 1;
          tc_store_outputs_read read = {};
          return tc_store_run_read(store, &read, &error) || read.output_1 != 4095;
        }"""
    run(build_caller(caller, folder, "model", "store", compiler="c++"))


def check_linkage(library, prefix):
    dynamic = run("readelf", "--wide", "--dynamic", library).stdout
    assert set(re.findall(r"NEEDED.*\[(.*)\]", dynamic)) == {"libc.so.6", "libm.so.6"}
    assert re.findall(r"SONAME.*\[(.*)\]", dynamic) == [library.name]
    symbols = run("readelf", "--wide", "--dyn-syms", library).stdout
    rows = re.findall(r"(GLOBAL|WEAK) +DEFAULT +(\w+) (\S+)", symbols)
    defined = {name.partition("@")[0] for _, section, name in rows if section != "UND"}
    assert f"{prefix}_create" in defined
    assert all(name.startswith(f"{prefix}_") for name in defined)
    needed = [name for binding, section, name in rows if (binding, section) == ("GLOBAL", "UND")]
    assert max(int(re.search(r"@GLIBC_2\.(\d+)", name)[1]) for name in needed) <= 28


def test_it_needs_only_an_old_libc_and_exports_only_its_own(folder):
    check_linkage(folder / "libstore.so", "tc_store")


def test_a_library_for_aarch64(tmp_path):
    weights = np.ones((8, 40), np.float32)
    path = tmp_path / "libarm.so.1"
    write_library(path, lambda x: x @ weights, np.ones((3, 8), np.float32), target="cpu:aarch64")
    check_linkage(path, "tc_arm")
    assert "AArch64" in run("readelf", "--file-header", path).stdout
    assert (tmp_path / "arm.h").exists()


def test_weights_are_mapped_from_the_file_and_survive_strip(folder, example, tmp_path):
    library = folder / "libmodel.so"
    layout = run("readelf", "--wide", "--segments", "--sections", library)
    assert layout.stderr == ""
    offset, size = re.findall(r"LOAD +(\w+) \w+ \w+ (\w+) \w+ R +0x", layout.stdout)[-1]
    assert int(size, 16) >= 4 * 256 * (64 + 10) and int(offset, 16) % 4096 == 0
    assert int(offset, 16) + int(size, 16) == library.stat().st_size
    run("strip", library, "-o", tmp_path / library.name)
    assert run(shutil.copy(example, tmp_path)).stdout == run(example).stdout


def test_a_caller_runs_with_new_weights_but_not_with_other_structures(example, tmp_path):
    def replace_library(dtype):
        def classify(x, temperature):
            return {"label": np.zeros(x.shape[0], np.int64) + 7, "confidence": x[:, 0]}

        x = np.zeros((2, 64), dtype)
        write_library(tmp_path / "libmodel.so", classify, x, 1.0, dynamic={"x": {0: "rows"}})

    caller = shutil.copy(example, tmp_path)
    replace_library(np.float32)
    assert run(caller).stdout.count("class 7") == 203
    replace_library(np.float64)
    assert "not found (required by" in run(caller, status=1).stderr


def test_the_versions_of_symbols_never_change(folder):
    symbols = run("readelf", "--wide", "--dyn-syms", folder / "libmodel.so").stdout.split()
    assert {"tc_model_create@@TC_1", "tc_model_run@@TC_1_3cb6e4629144335d"} <= set(symbols)


def test_every_dtype_as_a_tensor_and_as_a_value(tmp_path):
    integers = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
    dtypes = [*map(np.dtype, ["bool", *integers, "float16", "float32", "float64"])]
    dtypes.append(np.dtype(ml_dtypes.bfloat16))
    given = {x.name: np.array([0, 1, 100]).astype(x) for x in dtypes}

    def source(rows, firsts, calls):
        calls += 1
        reversed_rows = {name: row[::-1] for name, row in rows.items()}
        return {"rows": reversed_rows, "sums": {x: rows[x][2] + firsts[x] for x in rows}}

    def in_c(values):
        return ", ".join(map(str, values.view(np.uint16) if values.itemsize == 2 else values * 1))

    firsts = {name: row[1] for name, row in given.items()}
    write_library(tmp_path / "liball.so", source, given, firsts, np.zeros((), np.int32))
    expected = source(given, firsts, 0)
    before, after = [], []
    for name, row in given.items():
        before += [
            f"__typeof__(*in.rows_{name}.data) row_{name}[] = {{{in_c(row)}}};",
            f"in.rows_{name}.data = row_{name}, in.rows_{name}.shape[0] = 3;",
            f"in.firsts_{name} = row_{name}[1];",
        ]
        after += [
            f"CHECK(sizeof out.sums_{name} == {row.itemsize});",
            f"CHECK(out.sums_{name} == {in_c(np.array([expected['sums'][name]]))});",
            f"CHECK(out.rows_{name}.data[0] == {in_c(expected['rows'][name][:1])});",
        ]
    caller = f"""
        #include "check.h"
        #include "all.h"
        int main(void) {{
          tc_all_instance *model;
          int32_t calls = 41;
          tc_all_inputs in = {{.calls = &calls}};
          tc_all_outputs out = {{0}};
          {" ".join(before)}
          CHECK(!tc_all_create(&model, 1, NULL) && !tc_all_run(model, &in, &out, NULL));
          CHECK(calls == 42);
          {" ".join(after)}
        }}"""
    run(build_caller(caller, tmp_path, "all"))


def test_failed_checks_read_as_in_python(tmp_path):
    def pick(table, other, at):
        (row,) = table.values()
        return (row + other)[at], np.arange(at + 4)

    table = {"100%s {n}\\": np.ones(4, np.float32)}
    examples = table, np.ones(4, np.float32), 0
    write_library(tmp_path / "libpick.so", pick, *examples)
    caller = """
        #include "check.h"
        #include "pick.h"
        int main(void) {
          tc_pick_instance *model;
          tc_error error;
          float x[] = {1, 0, 3, 0};
          tc_pick_inputs in[] = {{{x, {3}}, {x, {4}}, 0}, {{x, {4}}, {x, {4}}, -5}};
          tc_pick_outputs out = {0};
          CHECK(!tc_pick_create(&model, 1, NULL));
          for (int n = 0; n < 2; n++) {
            CHECK(tc_pick_run(model, &in[n], &out, &error) == TC_INPUT_ERROR);
            puts(error.message);
          }
          in[1].at = -2;
          CHECK(!out.output_1.data && !tc_pick_run(model, &in[1], &out, NULL));
          CHECK(out.output_0 == 6 && out.output_1.shape[0] == 2 && out.output_1.data[1] == 1);
        }"""
    program, messages = tc.compile(pick, *examples), []
    for size, at in (3, 0), (4, -5):
        with pytest.raises(InputError) as raised:
            program({name: row[:size] for name, row in table.items()}, examples[1], at)
        messages.append(str(raised.value))
    assert "100%s {n}" in messages[0]
    assert run(build_caller(caller, tmp_path, "pick")).stdout.splitlines() == messages


def test_a_failed_write_leaves_the_old_files(folder, tmp_path, monkeypatch):
    def fill_the_disk(*_):
        raise OSError(28, "No space left on device")

    old = {name: (folder / name).read_bytes() for name in ("libmodel.so", "model.h")}
    for name, content in old.items():
        (tmp_path / name).write_bytes(content)
    monkeypatch.setattr(WeightLayout, "write", fill_the_disk)
    with pytest.raises(ArtifactError, match=r"libmodel\.so: No space"):
        write_library(tmp_path / "libmodel.so", lambda x: -x, np.ones(3))
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == old


@pytest.mark.parametrize(
    ("name", "target", "message"),
    [
        ("libm.so", "cuda:sm_80", "is for CPUs"),
        ("libm.so", "cpu:x86-64,cpu:aarch64", "make one for each"),
        ("model.dll", "cpu", "like libmodel.so"),
        ("libmine.so", "cpu", r"would replace .*mine\.h"),
    ],
)
def test_what_is_refused(tmp_path, name, target, message):
    (tmp_path / "mine.h").write_text("int mine(void);\n")
    with pytest.raises(tc.CompileError, match=message):
        write_library(tmp_path / name, lambda x: -x, np.ones(3), target=target)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["int mine(void);\n"]


def test_a_foreign_function_is_refused(tmp_path):
    root = tc.extern("libm.so.6", "float cbrtf(float x)")
    with pytest.raises(tc.CompileError, match=r"cannot call cbrtf in libm\.so\.6"):
        write_library(tmp_path / "libroot.so", lambda x: root(x), np.float32(8))
    assert not list(tmp_path.iterdir())


def test_the_tool_wants_a_source_and_a_file_to_write(folder):
    refused = run(TC_COMPILE, "store.mlir", "--emit", "c-library", cwd=folder, status=2)
    assert "-o libmodel.so" in refused.stderr
    refused = run(TC_COMPILE, "m.tcx", "--emit", "c-library", "-o", "m.so", cwd=folder, status=1)
    assert "already linked" in refused.stderr


@pytest.mark.slow
def test_weights_beyond_four_gibibytes(tmp_path):
    tables = [np.zeros((33_000, 65_536), np.uint8) for _ in range(2)]
    for number, table in enumerate(tables):
        table[-1, -1], table[0, 0] = 10 + number, 20 + number
    library = tmp_path / "liblarge.so"
    write_library(library, lambda at: (tables[0][at], tables[1][at]), np.zeros(2, np.int64))
    caller = """
        #include "check.h"
        #include "large.h"
        int main(void) {
          tc_large_instance *model;
          int64_t rows[] = {0, 32999};
          tc_large_inputs in = {{rows, {2}}};
          tc_large_outputs out = {0};
          CHECK(!tc_large_create(&model, 1, NULL) && !tc_large_run(model, &in, &out, NULL));
          CHECK(out.output_0.data[0] == 20 && out.output_0.data[2 * 65536 - 1] == 10);
          CHECK(out.output_1.data[0] == 21 && out.output_1.data[2 * 65536 - 1] == 11);
        }"""
    try:
        assert library.stat().st_size > 1 << 32
        run(build_caller(caller, tmp_path, "large"))
    finally:
        library.unlink()
