"""tc-opt, tc-compile and tc-run, as a shell runs them."""

import io
import os
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import tensorc as tc
from tensorc import pipeline
from tensorc.runtime import load

NEGATE = """\
func.func @main(%x: tensor<?xf32> {tc.name = "x"}) -> tensor<?xf32> {
  %y = "tc.neg"(%x) : (tensor<?xf32>) -> tensor<?xf32>
  return %y : tensor<?xf32>
}
"""

MODELS = """\
import numpy as np
from neighbour import WEIGHTS

print("a banner")

def layer(x, scale, mode="plain"):
    y = x @ WEIGHTS * scale
    return np.maximum(y, 0) if mode == "relu" else y

def accumulate(x, step, n):
    for _ in range(n):
        x = x + step
    return x

def fails(x):
    raise ValueError("not today")
"""

WEIGHTS = np.arange(8 * 40, dtype=np.float32).reshape(8, 40) / 64 - 2


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The working folder. Its name has a space, as do many users'."""
    path = tmp_path / "my models"
    path.mkdir()
    monkeypatch.chdir(path)
    Path("negate.mlir").write_text(NEGATE)
    Path("models.py").write_text(MODELS)
    Path("neighbour.py").write_text("import numpy as np\nWEIGHTS = np.load('w.npy')\n")
    np.save("w.npy", WEIGHTS)
    np.save("v.npy", np.arange(3, dtype=np.float32))
    return path


@pytest.fixture(scope="module")
def negate(tmp_path_factory):
    path = tmp_path_factory.mktemp("artifact")
    (path / "negate.mlir").write_text(NEGATE)
    tool("tc-compile", path / "negate.mlir", "-o", path / "negate.tcx")
    return path / "negate.tcx"


def tool(name, *words, status=0, **streams):
    command = [Path(sys.executable).with_name(name), *words]
    streams.setdefault("stdout", subprocess.PIPE)
    if "input" not in streams:
        streams["stdin"] = subprocess.DEVNULL
    done = subprocess.run(command, stderr=subprocess.PIPE, text=True, check=False, **streams)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    assert "Exception ignored" not in done.stderr
    return done


def error_of(name, *words, status=1, **streams):
    return tool(name, *words, status=status, **streams).stderr


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("tc-opt negate.mlir --no-such-pass", "no-such-pass"),
        ("tc-opt negate.mlir --canonicalize=colour=red", "colour"),
        ("tc-opt negate.mlir --tensor-evolution=strict=maybe", "true or false"),
        ("tc-opt negate.mlir --pass-pipeline=func.func(cse", "brackets"),
        ("tc-opt negate.mlir --pass-pipeline=func.func(tc-cse)", "whole module"),
        ("tc-opt negate.mlir --until=never", "linalg"),
        ("tc-compile negate.mlir", "-o OUT.tcx"),
        ("tc-compile models.py -o m.tcx", "models.py:name"),
        ("tc-compile negate.mlir -o m.tcx --input x=v.npy", "file.py:name"),
        ("tc-run m.tcx --input v.npy", "NAME=VALUE"),
        ("tc-run m.tcx --input x=1 x=2", "twice"),
        ("tc-run m.tcx --threads 0", "threads"),
    ],
)
def test_bad_usage_is_status_2(command, message):
    assert message in error_of(*command.split(), status=2)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("tc-opt missing.mlir", "cannot read missing.mlir"),
        ("tc-opt w.npy", "not UTF-8"),
        ("tc-opt negate.mlir -o nowhere/out.mlir", "nowhere/out.mlir"),
        ("tc-compile missing.mlir -o m.tcx", "cannot read missing.mlir"),
        ("tc-compile negate.mlir -o negate.mlir", "it is the source"),
        ("tc-compile negate.mlir -o .", "not a regular file"),
        ("tc-compile negate.mlir -o m.tcx --target abacus", "unknown target"),
        ("tc-compile models.py:absent -o m.tcx", "defines no 'absent'"),
        ("tc-compile models.py:layer -o m.tcx --input x=v.npy", "scale"),
        ("tc-compile models.py:fails -o m.tcx --input x=i8[3]", "written like float32"),
        ("tc-compile models.py:fails -o m.tcx --input x=int8[3] --static x", "needs a value"),
        ("tc-compile models.py:fails -o m.tcx --input x=v.npy", "models.py:16"),
        ("tc-run missing.tcx", "cannot read missing.tcx"),
        ("tc-run w.npy", "not a usable .tcx file"),
    ],
)
def test_bad_input_is_status_1(command, message):
    assert message in error_of(*command.split())
    assert not Path("m.tcx").exists()


@pytest.mark.parametrize(
    "code", ["x = 1\ndef f(:\n", "x = 1\n1 / 0\n", "import sys\nsys.exit(0)\n"]
)
def test_a_file_that_cannot_be_imported_is_blamed_by_line(code):
    Path("broken.py").write_text(code)
    assert "broken.py:2: error" in error_of("tc-compile", "broken.py:f", "-o", "m.tcx")


def test_a_byte_order_mark_and_windows_line_ends_are_read(folder):
    broken = "// expected-error @+1 {{undeclared}}\nfunc.func @f() -> i32 { return %x : i32 }\n"
    text = "\ufeff" + f"{NEGATE}// -----\n{broken}".replace("\n", "\r\n")
    Path("windows.mlir").write_bytes(text.encode())
    flags = ["--split-input-file", "--verify-diagnostics"]
    assert "tc.neg" in tool("tc-opt", folder / "windows.mlir", *flags).stdout
    assert "tc.neg" in tool("tc-opt", *flags, input=text).stdout


def test_an_error_in_standard_input_quotes_its_line():
    message = error_of("tc-opt", input=NEGATE.replace("return %y", "return %z"))
    assert message.startswith("<stdin>:3:10: error:")
    assert "return %z" in message


@pytest.mark.parametrize(
    ("comment", "result", "message"),
    [
        ("// expected-error @+1 {{undeclared}}", "%x", "was not produced"),
        ("// expected-error @+2 {{undeclared}}", "%y", "unexpected error"),
        ("// expected-error @+1 {{other words}}", "%y", "unexpected error"),
        ("// expected-error @next {{undeclared}}", "%x", "write this as"),
        ("", "%y", "unexpected error"),
    ],
)
def test_verify_diagnostics_fails_on_a_mismatch(comment, result, message):
    text = f"{comment}\nfunc.func @f(%x: i32) -> i32 {{ return {result} : i32 }}\n"
    assert message in error_of("tc-opt", "--verify-diagnostics", input=text)


def test_a_failure_leaves_the_output_file_alone():
    Path("out.mlir").write_text("precious")
    error_of("tc-opt", "-o", "out.mlir", input="nonsense")
    assert Path("out.mlir").read_text() == "precious"


def test_an_abort_in_native_code_becomes_a_message():
    Path("aborts.py").write_text("import os\nos.abort()\n")
    assert "crashed while reading aborts.py:f" in error_of("tc-compile", "aborts.py:f", "--emit=tc")


def test_a_closed_pipe_is_reported(negate):
    commands = [
        ["tc-opt", "negate.mlir"],
        ["tc-compile", "negate.mlir", "--emit=tc"],
        ["tc-run", negate, "--input", "x=v.npy"],
    ]
    for command in commands:
        reader, writer = os.pipe()
        os.close(reader)
        with open(writer, "w") as closed:
            assert "Broken pipe" in error_of(*command, stdout=closed)


def test_a_python_function_with_dynamic_and_static_inputs():
    inputs = ["--input", "scale=1.5", "x=float32[batch,8]", "--static", "mode=relu"]
    tool("tc-compile", "models.py:layer", "-o", "my layer.tcx", *inputs)
    x = np.arange(5 * 8, dtype=np.float32).reshape(5, 8) - 20
    np.save("my x.npy", x)
    tool("tc-run", "my layer.tcx", "--input", "x=my x.npy", "--input", "scale=2", "--output", "out")
    expected = np.maximum(x @ WEIGHTS * 2, 0)
    np.testing.assert_array_equal(np.load("out")["output"], expected, strict=True)
    np.testing.assert_array_equal(load("my layer.tcx")(x, 2.0), expected)


def test_text_keeps_finding_its_weights_from_stage_to_stage():
    for name in ("first", "second", "third"):
        os.mkdir(name)
    inputs = ["--input", "x=float32[3,8]", "scale=2", "--static", "scale"]
    tool("tc-compile", "models.py:layer", "--emit", "tc", "-o", "first/m.mlir", *inputs)
    tool("tc-opt", "first/m.mlir", "--until=optimized", "-o", "second/m.mlir")
    assert '"../first/m.safetensors"' in Path("second/m.mlir").read_text()
    piped = tool("tc-compile", "second/m.mlir", "--emit", "linalg").stdout
    tool("tc-opt", "--until", "llvm", "-o", "third/m.mlir", input=piped)
    tool("tc-compile", "third/m.mlir", "-o", "m.tcx")
    x = np.arange(24, dtype=np.float32).reshape(3, 8)
    np.testing.assert_array_equal(load("m.tcx")(x), x @ WEIGHTS * 2)


def test_emitted_weights_never_replace_a_checkpoint():
    command = ["tc-compile", "models.py:layer", "--emit=tc", "--input", "x=float32[8]", "scale=1.0"]
    Path("m.safetensors").write_text("a checkpoint")
    assert "would replace m.safetensors" in error_of(*command, "-o", "m.mlir")
    assert Path("m.safetensors").read_text() == "a checkpoint"
    for _ in range(2):
        tool(*command, "-o", "other.mlir")


@pytest.mark.parametrize("stage", pipeline.STAGE_NAMES)
def test_each_emitted_stage_compiles_to_the_same_program(stage):
    target = "cuda:sm_80" if stage == "gpu" else "cpu"
    tool("tc-compile", "negate.mlir", "--target", target, "--emit", stage, "-o", "stage.mlir")
    program = tc.compile("stage.mlir", target=target, emulate=stage == "gpu")
    assert program(np.arange(3, dtype=np.float32)).tolist() == [0, -1, -2]


def test_several_targets_make_one_file_but_no_text():
    targets = "--target=cpu:aarch64,cpu:x86-64"
    tool("tc-compile", "negate.mlir", targets, "-o", "both.tcx")
    program = load("both.tcx")
    assert [x.target for x in program._manifest.variants] == ["cpu:x86-64", "cpu:aarch64"]
    assert program(np.arange(3, dtype=np.float32)).tolist() == [0, -1, -2]
    assert "one target" in tool("tc-compile", "negate.mlir", targets, "--emit=asm", status=2).stderr


def test_assembly_is_for_the_target():
    assert "fneg" in tool("tc-compile", "negate.mlir", "--emit=asm", "--target=cpu:aarch64").stdout


def test_strict_keeps_a_float_loop_and_remarks_say_so():
    command = ["tc-compile", "models.py:accumulate", "--emit=optimized", "--remarks"]
    command += [
        "--input",
        "x=v.npy",
        "step=v.npy",
        "n=3",
        "--dynamic",
        "x:0=k",
        "--dynamic=step:0=k",
    ]
    folded, kept = tool(*command), tool(*command, "--strict")
    assert "tensor<?xf32>" in folded.stdout
    assert "a banner" not in folded.stdout
    assert "tc.mul" in folded.stdout
    assert "tc.mul" not in kept.stdout
    assert "strict" in kept.stderr


def test_nested_inputs_and_results_have_readable_names():
    def nested(batch, total):
        total += batch["ids"].sum()
        return {"file": batch["ids"] * 2, "parts": (batch["half"], None, [total + 1])}

    ids, half = np.arange(4), np.array([1.5, -3], ml_dtypes.bfloat16)
    tc.compile(nested, {"ids": ids, "half": half, "label": "a"}, np.zeros(1, int)).save("m.tcx")
    for name, array in {"ids": ids, "half": half, "total": np.array([10])}.items():
        np.save(name, array)
    inputs = ["batch.ids=ids.npy", "batch.half=half.npy", "total=total.npy"]
    tool("tc-run", "m.tcx", "--output", "out.npz", "--input", *inputs)
    assert {name: array.tolist() for name, array in np.load("out.npz").items()} == {
        "file": [0, 2, 4, 6],
        "parts.0": [1.5, -3],
        "parts.2.0": [17],
        "updated.total": [16],
    }


def test_a_torch_module_and_its_exported_file():
    Path("net.py").write_text(
        textwrap.dedent("""
        import numpy
        import torch

        torch.manual_seed(0)
        net = torch.nn.Linear(3, 2)
        torch.export.save(torch.export.export(net, (torch.ones(3),)), "net.pt2")
        numpy.save("expected.npy", net(torch.arange(3.0)).detach().numpy())
        """)
    )
    tool("tc-compile", "net.py:net", "--input", "input=float32[3]", "-o", "module.tcx")
    tool("tc-compile", "net.pt2", "-o", "exported.tcx")
    for name in ("module.tcx", "exported.tcx"):
        tool("tc-run", name, "--input", "input=v.npy", "--output", "out.npz")
        np.testing.assert_allclose(np.load("out.npz")["output"], np.load("expected.npy"), atol=1e-6)


def test_run_prints_a_summary_and_a_benchmark(negate):
    assert (
        tool("tc-run", negate, "--input=x=v.npy").stdout == "output: float32[3] = -0.0 -1.0 -2.0\n"
    )
    np.save("long.npy", np.arange(1, 10, dtype=np.float32))
    printed = tool("tc-run", negate, "--input", "x=long.npy", "--benchmark", "--threads=1").stdout
    assert printed.startswith("output: float32[9] min -9, mean -5, max -1\n")
    assert "calls: median" in printed


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ("y=v.npy", "there is no input 'y', input 'x' is missing; the program takes x: float32["),
        ("x=w.npy", "got float32[8, 40]"),
        ("x=3", "must be an array"),
        ("x=missing.npy", "cannot read missing.npy"),
        ("x=models.py", "not a .npy file"),
        ("x=cut.npy", "not a .npy file"),
        ("x=pickled.npy", "not a .npy file"),
    ],
)
def test_run_explains_a_bad_input(negate, inputs, message):
    Path("cut.npy").write_bytes(Path("v.npy").read_bytes()[:-2])
    np.save("pickled.npy", np.array([{}], object))
    assert message in error_of("tc-run", negate, "--input", inputs)


def test_run_reads_and_writes_pipes(negate):
    command = [Path(sys.executable).with_name("tc-run"), negate, "--input", "x=/dev/stdin"]
    piped = subprocess.check_output(
        [*command, "-o", "/dev/stdout"], input=Path("v.npy").read_bytes()
    )
    assert np.load(io.BytesIO(piped))["output"].tolist() == [0, -1, -2]


def test_run_loads_nothing_of_the_compiler(negate):
    code = f"""
        import sys
        from tensorc.tools.run import main
        assert main([{str(negate)!r}, "--input", "x=v.npy"]) == 0
        print(*sys.modules)
    """
    loaded = tool(Path(sys.executable).name, "-c", textwrap.dedent(code)).stdout.split()
    assert not {"mlir", "torch", "ziglang"} & set(loaded)
    ours = {name.split(".")[1] for name in loaded if name.startswith("tensorc.")}
    assert ours == {"runtime", "tools"}


def test_info_describes_a_file_that_cannot_run_here():
    other = "cpu:x86-64" if os.uname().machine == "aarch64" else "cpu:aarch64"
    inputs = ["--input", "x=float32[batch,8]", "scale=1.0", "--static", "mode=relu"]
    tool("tc-compile", "models.py:layer", *inputs, "--target", other, "-o", "m.tcx")
    lines = tool("tc-run", "m.tcx", "--info").stdout.splitlines()
    assert lines[0] == f"format 1, {os.path.getsize('m.tcx') / 1e3:.1f} kB, all checksums match"
    assert lines[1:6] == [
        "entry point main",
        "  input x: float32[batch, 8]",
        "  input scale: float64[]",
        "  compiled in mode: 'relu'",
        "  result output: float32[batch, 40]",
    ]
    assert lines[6].startswith(f"target {other}: cannot run here")
    assert lines[9].startswith("  weights: 1, ")


def test_a_damaged_weight_stops_tc_run_unless_it_is_told_not_to_look():
    tc.compile(lambda x: x[0] * WEIGHTS, np.ones(3, np.float32)).save("m.tcx")
    content = Path("m.tcx").read_bytes()
    Path("m.tcx").write_bytes(content.replace(WEIGHTS[0].tobytes(), WEIGHTS[1].tobytes()))
    for flags in (["--info"], ["--input", "x=v.npy"]):
        assert "does not match its checksum" in error_of("tc-run", "m.tcx", *flags)
    assert "not verified" in tool("tc-run", "m.tcx", "--info", "--no-verify-weights").stdout
    tool("tc-run", "m.tcx", "--input", "x=v.npy", "--no-verify-weights")


def test_each_dumped_stage_is_what_emit_gives_and_can_be_continued():
    source = ["negate.mlir", "--target", "cpu:x86-64"]
    tool("tc-compile", *source, "--dump-ir", "my dump", "-o", "m.tcx")
    stages = [name for name in pipeline.STAGE_NAMES if name != "gpu"]
    names = [f"{n}-{stage}.cpu-x86-64.mlir" for n, stage in enumerate(stages, start=1)]
    assert sorted(os.listdir("my dump")) == [*names, "timings.tsv"]
    emitted = tool("tc-compile", *source, "--emit", "kernels").stdout
    assert tool("tc-opt", Path("my dump", names[2])).stdout == emitted
    x = np.arange(5, dtype=np.float32)
    for name in names:
        np.testing.assert_array_equal(tc.compile(Path("my dump", name))(x), -x)
    rows = [line.split("\t") for line in Path("my dump/timings.tsv").read_text().splitlines()]
    passes = [x for stage in pipeline.STAGES if stage.name != "gpu" for x in stage.passes]
    assert [row[3] for row in rows[1:]] == passes


PLANTED = """\
import os
from tensorc.lowering import toolchain
from tensorc.passes import fusion

def bug(*_, **__):
    {}

{} = bug
"""


@pytest.mark.parametrize(
    ("place", "fault", "repeater", "symptom"),
    [
        ("fusion.fuse", "raise KeyError('planted')", "tc-opt", "KeyError: 'planted'"),
        ("fusion.fuse", "os.abort()", "tc-opt", "(Aborted)"),
        ("toolchain.compile_ir", "raise RuntimeError('planted')", "tc-compile", "planted"),
    ],
)
def test_a_bug_leaves_a_command_that_repeats_it(
    folder, monkeypatch, place, fault, repeater, symptom
):
    def run(name, *words):
        command = [Path(sys.executable).with_name(name), *words]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    Path("planted").mkdir()
    Path("planted/sitecustomize.py").write_text(PLANTED.format(fault, place))
    monkeypatch.setenv("TMPDIR", str(folder))
    with monkeypatch.context() as patch:
        patch.setenv("PYTHONPATH", str(folder / "planted"))
        source = ["models.py:layer", "--input", "x=float32[2,8]", "scale=1.0"]
        first = run("tc-compile", *source, "--weights=bf16", "--strict", "-o", "m.tcx")
        command = shlex.split(first.stderr.splitlines()[-1])
        again = run(*command)
    assert command[0] == repeater
    assert repeater != "tc-opt" or {"--weights=bf16", "--strict"} < set(command)
    for done in (first, again):
        assert done.returncode == 1
        assert symptom in done.stderr
    assert run(*command).returncode == 0


def test_a_mistake_of_the_user_leaves_no_reproducer(folder, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(folder))
    error_of("tc-compile", "negate.mlir", "--emit=gpu")
    assert not list(folder.glob("tensorc-bug-*"))
