"""Parts that compile side by side, several variants in one artifact, and progress."""

import math
import os
import platform
import pty
import re
import subprocess
import sys

import numpy as np
import pytest
import safetensors
from building import assert_close, normal
from gpu_support import ONE_OF_EACH_VENDOR

import tensorc as tc
from tensorc import pipeline
from tensorc.dialects import progress
from tensorc.dialects.context import mlir_context
from tensorc.lowering import parts, toolchain
from tensorc.lowering.targets import CPU_TARGETS
from tensorc.runtime import DeviceError, InputError, load, machine

pytestmark = pytest.mark.cpu_only
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="chooses among x86 variants")

X, IDS = normal(100, 48), np.arange(100) % 7
W, TABLE, SMALL = normal(48, 64), normal(7, 64), normal(64)
EVERY_CPU = ", ".join(sorted(CPU_TARGETS))


def layers(x, ids):
    y = np.tanh(x @ W + TABLE[ids]) * SMALL
    return y - y.max(1, keepdims=True)


def saved_bytes(program, folder):
    program.save(folder / "program.tcx")
    return (folder / "program.tcx").read_bytes()


@pytest.fixture
def cuts(monkeypatch):
    """Makes small programs split too, and lists the parts of each."""
    found, split = [], parts.split
    monkeypatch.setattr(parts, "PART_LINES", 100)
    monkeypatch.setattr(parts, "split", lambda text: found.append(split(text)) or found[-1])
    return found


def test_the_artifact_is_the_same_for_any_number_of_cpus(cuts, monkeypatch, tmp_path):
    monkeypatch.setenv("TENSORC_CACHE", "off")
    contents = []
    for cpus in (1, 5):
        monkeypatch.setattr(toolchain, "default_threads", lambda cpus=cpus: cpus)
        program = tc.compile(layers, X, IDS)
        assert_close(program(X, IDS), layers(X, IDS))
        contents.append(saved_bytes(program, tmp_path))
    assert len(cuts[0]) > 1
    assert contents[0] == contents[1]


def test_small_kernels_stay_with_the_loop_that_calls_them(cuts):
    def recurrence(x, n):
        h = (x @ W)[0, :8]
        for _ in range(n):
            h = np.tanh(h + 1)
        return h, x @ W

    program = tc.compile(recurrence, X, 3)
    assert_close(program(X, 3)[0], recurrence(X, 3)[0])
    [modules] = cuts
    [host] = [module for module in modules if "@tc_entry_0(" in module]
    elsewhere = re.findall(r"declare hidden \w+ (@\S+)\(", host)
    assert elsewhere
    assert not [name for name in elsewhere if re.search(rf"call \w+ {re.escape(name)}\(", host)]


@pytest.mark.parametrize("name", ["plain", r"a @b \22(\0A}\0A"])
def test_long_kernels_leave_the_host_if_their_names_allow(name, cuts, monkeypatch, tmp_path):
    monkeypatch.setattr(parts, "LONGEST_INLINED", 0)
    monkeypatch.setattr(parts, "PART_LINES", 10)
    (tmp_path / "named.mlir").write_text(
        f"""
        func.func private @"{name}"(%x: tensor<9xf32>) -> tensor<9xf32> attributes {{tc.kernel}} {{
          %y = "tc.neg"(%x) : (tensor<9xf32>) -> tensor<9xf32>
          return %y : tensor<9xf32>
        }}
        func.func @main(%x: tensor<9xf32>) -> tensor<9xf32> {{
          %y = call @"{name}"(%x) : (tensor<9xf32>) -> tensor<9xf32>
          return %y : tensor<9xf32>
        }}"""
    )
    x = normal(9)
    np.testing.assert_array_equal(tc.compile(tmp_path / "named.mlir")(x), -x)
    assert (len(cuts[0]) > 1) == (name == "plain")


@pytest.mark.parametrize("target", ONE_OF_EACH_VENDOR)
def test_a_gpu_image_has_the_kernels_of_all_parts(cuts, target):
    """conftest.py has NVIDIA's assembler read the joined PTX."""
    program = tc.compile(lambda x: (np.exp(x).sum(0), np.tanh(x), x.max(1)), X, target=target)
    [variant] = program._manifest.variants
    image = program._artifact.libraries[f"device/{target}"]
    form = ".entry {}(" if target.startswith("cuda") else "{}.kd\0"
    assert len(cuts[-1]) > 1
    assert all(form.format(name).encode() in image for name in variant.kernels)


@pytest.fixture(scope="module")
def universal(tmp_path_factory):
    path = tmp_path_factory.mktemp("variants") / "universal.tcx"
    tc.compile(layers, X, IDS, target=EVERY_CPU, dynamic={0: {0: "n"}, 1: {0: "n"}}).save(path)
    return path


def pretend(monkeypatch, target):
    monkeypatch.setattr(machine, "cpu_features", lambda: frozenset(CPU_TARGETS[target].features))


@pytest.mark.parametrize("target", CPU_TARGETS)
def test_each_machine_gets_its_fastest_variant(universal, target, monkeypatch):
    if reason := machine.obstacle(CPU_TARGETS[target].variant):
        pytest.skip(reason)
    pretend(monkeypatch, target)
    program = load(universal)
    assert program.target == target
    assert_close(program(X[:33], IDS[:33]), layers(X[:33], IDS[:33]))
    with pytest.raises(InputError, match="out of"):
        program(X, IDS + 1)


def test_variants_are_listed_fastest_first_and_share_weights(universal):
    variants = load(universal)._manifest.variants
    assert [variant.target for variant in variants] == list(CPU_TARGETS)
    with safetensors.safe_open(universal, "np") as file:
        stored = [file.get_tensor(name) for name in file.keys() if name.startswith("weights/")]  # noqa: SIM118
    widths = {target.panel_width(W.dtype) for target in CPU_TARGETS.values()}
    assert len(widths) == 2
    assert sum(weight.nbytes for weight in stored) == TABLE.nbytes + len(widths) * W.nbytes


@on_x86
def test_a_machine_that_runs_no_variant_is_told_of_each(monkeypatch, tmp_path):
    tc.compile(np.negative, X, target="cpu:x86-64-v4,cpu:aarch64").save(tmp_path / "other.tcx")
    pretend(monkeypatch, "cpu:x86-64-v3")
    with pytest.raises(DeviceError, match=r"x86-64-v4 needs .*avx512f.*aarch64 needs Linux on"):
        load(tmp_path / "other.tcx")


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("cpu,cuda:sm_80", "only CPU targets"),
        ("cpu:x86-64,", "unknown target ''"),
        ("cpu:x86-64,x86-64-v3", "unknown target 'x86-64-v3'"),
        (["cpu"], "must be a string"),
    ],
)
def test_bad_lists_of_targets(target, message):
    with pytest.raises(tc.CompileError, match=message):
        tc.compile(np.negative, X, target=target)


@pytest.mark.parametrize(
    ("target", "fma"), [("cpu:x86-64-v4", "vfmadd.*zmm"), ("cpu:aarch64", "fmla")]
)
def test_the_tiles_of_other_cpus_stay_in_registers(target, fma):
    with mlir_context():
        module = tc.trace(lambda x: x @ W, X[:24]).module
        text = pipeline.assembly(module, pipeline.Options(target))
    blocks = re.split(r"^\.LBB", text, flags=re.MULTILINE)
    tile = max(blocks, key=lambda block: len(re.findall(fma, block)))
    loop = tile[: tile.index(".LBB" + tile.partition(":")[0])]
    assert len(re.findall(fma, loop)) >= math.prod(CPU_TARGETS[target].register_tile)
    assert not re.search("Spill|Reload", loop)


@pytest.fixture
def terminal(monkeypatch):
    """Compiles with standard error on a terminal, and returns what was written to it."""

    def run(function):
        screen, device = pty.openpty()
        with open(device, "w") as stream, monkeypatch.context() as patch:
            patch.setattr(sys, "stderr", stream)
            tc.compile(function, X)
            print("end", file=stream)
        text = b""
        while not text.endswith(b"end\r\n"):
            text += os.read(screen, 4096)
        os.close(screen)
        return text.decode().removesuffix("end\r\n")

    return run


def test_a_long_compile_shows_progress_and_erases_it(terminal, monkeypatch):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    *lines, erased, after = terminal(lambda x: x + X).split("\r")
    assert all(re.fullmatch(r"tensorc: \d+ s, .*", line) for line in lines)
    for activity in ("tc-fuse", "native code", "weights"):
        assert any(activity in line for line in lines)
    assert (erased, after) == (" " * len(lines[-1].rstrip()), "")


def test_a_short_compile_shows_nothing(terminal, monkeypatch):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 1000)
    assert terminal(np.negative) == ""


def test_nothing_is_shown_without_a_terminal(monkeypatch, capfd):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    tc.compile(np.negative, X)
    assert capfd.readouterr() == ("", "")
    monkeypatch.setattr(sys, "stderr", None)
    np.testing.assert_array_equal(tc.compile(np.negative, X)(X), -X)


def test_ml_dtypes_is_imported_only_for_bfloat16():
    """Its import takes longer than a small compile."""
    code = """
import sys, numpy as np, tensorc as tc
x = np.ones(3, np.float16)
assert tc.compile(lambda x: np.float32(x.sum()) * 2, x)(x) == 6
assert "ml_dtypes" not in sys.modules
import ml_dtypes
assert tc.compile(lambda x: ml_dtypes.bfloat16(x.sum()), x)(x).dtype == ml_dtypes.bfloat16
"""
    subprocess.run([sys.executable, "-c", code], check=True)
