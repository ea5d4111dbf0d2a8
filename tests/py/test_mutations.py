"""A sample of `make test-mutations`, its runner, and the kinds of fault that it has found."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import mutations
import numpy as np
import pytest
from mutations import cases, processes

import tensorc as tc
from tensorc import pipeline
from tensorc.runtime import ArtifactError, DeviceError

pytestmark = pytest.mark.cpu_only

SAMPLES = {"artifact": 60, "mlir": 14, "onnx": 12, "gguf": 3}


@pytest.mark.parametrize("kind", mutations.KINDS)
def test_a_sample(kind, tmp_path):
    command = [sys.executable, "-m", "mutations", kind, f"-n{SAMPLES[kind]}", "-j1"]
    folder = Path(mutations.__file__).parents[1]
    done = subprocess.run([*command, "--faults", tmp_path], cwd=folder, capture_output=True)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()
    name, total, _, refused, *_ = done.stdout.decode().splitlines()[-1].split()
    assert (name, int(total)) == (kind, SAMPLES[kind]) and int(refused)


class EndsInEveryWay:
    """A kind of file, whose seeds are named for what their mutants do."""

    @staticmethod
    def refuses():
        raise ArtifactError("damaged")

    ENDINGS = (
        (lambda: None, "passed"),
        (refuses, "refused"),
        (lambda: {}["key"], "crashed"),
        (lambda: bytearray(processes.MEMORY_BYTES * 2), "crashed"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "crashed"),
        (lambda: time.sleep(1000), "crashed"),
    )

    def write_seeds(self, folder):
        for number in range(len(self.ENDINGS)):
            (folder / f"{number}.bin").write_bytes(b"content")
        return sorted(folder.iterdir())

    def header_bytes(self, seed):
        return 1

    def edit(self, content, draw):
        return content * 2

    def use(self, path, seed):
        if path.read_bytes() != seed.read_bytes():
            self.ENDINGS[int(path.stem)][0]()


@pytest.mark.slow
def test_every_ending_is_told_apart(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "mutations.mock_files", EndsInEveryWay())
    wanted = {number: status for number, (_, status) in enumerate(EndsInEveryWay.ENDINGS)}
    outcomes = processes.run(cases.Cases("mock", tmp_path), wanted, 2, 5)
    assert {number: outcome.status for number, outcome in outcomes} == wanted


def module(body="", attributes="", function="", argument="tensor<4xf32>"):
    return f"""module attributes {{{attributes}}} {{
      func.func @main(%x: {argument}) -> {argument} attributes {{{function}}} {{
        {body}
        return %x : {argument}
      }}
    }}"""


def signed(**changes):
    parameters = [{"name": "x", "tree": ARRAY, "positional": True}]
    signature = {"parameters": parameters, "results": ARRAY, "updates": []} | changes
    return module(function=f"tc.signature = {json.dumps(json.dumps(signature))}")


ARRAY = {"kind": "array", "slot": 0}
FAULTS = {
    "an assertion in the parser": (
        module("%c = arith.constant dense<1.5> : tensor<4x9223372036854775807xf32>"),
        "parser stops on this text.*overflow",
    ),
    "a name that is not UTF-8": (module(function=r'tc.name = "\C3"'), ":2: .*not UTF-8"),
    "a location that is not UTF-8": (module(r'%c = arith.constant 1 loc("\FF":1:1)'), "not UTF-8"),
    "a location that is no file": (module(r'"tc.neg"() : () -> () loc("\00":1:1)'), "expects"),
    "remarks": (module(attributes="tc.remarks = 3"), "tc.remarks is a list of strings"),
    "one remark": (module(attributes="tc.remarks = [3]"), "tc.remarks is a list of strings"),
    "the weights' name": (module(attributes="tc.weights = 3"), "tc.weights is a string"),
    "the weights' file": (module(attributes=r'tc.weights = "\00"'), "no such file"),
    "a size without its operand": (
        module('%y = "tc.iota"() {shape = ["?"]} : () -> tensor<?xi64>'),
        "needs the attribute shape",
    ),
    "a public kernel": (module(function="tc.kernel"), "tc.kernel is private"),
    "a check in a kernel": (
        "func.func private @k(%c: i1) attributes {tc.kernel} {\n"
        '"tc.assert"(%c) {message = "", shown = []} : (i1) -> ()\n return }',
        "tc.assert belongs in an entry point",
    ),
    "a kernel without a body": ("func.func private @k() attributes {tc.kernel}", "one block"),
    "a recipe that is no function": (
        "module { module @recipes { %c = arith.constant 1 } }",
        "a recipe is",
    ),
    "an integer wider than 64 bits": (
        module(f'%y = "tc.iota"() {{shape = [{2**70} : i128]}} : () -> tensor<?xi64>'),
        "needs the attribute shape",
    ),
    "a kernel that is a grid too": (
        "func.func private @k() attributes {tc.kernel, tc.grid} { return }",
        "not both",
    ),
    "an encoding": (module(argument='tensor<4xf32, "csr">'), "has an encoding"),
    "no kind": (signed(results={"slot": 0}), "needs a kind"),
    "no slot": (signed(results={"kind": "array"}), "has slot"),
    "too few keys": (signed(results={"kind": "dict", "keys": [], "items": [ARRAY]}), "its keys"),
    "an array as a number": (signed(results=ARRAY | {"kind": "python"}), "no Python number"),
    "a slot that is a float": (signed(updates=[[0.0, 0]]), "slots are not"),
    "a name that is a list": (signed(parameters=[{"name": [], "tree": ARRAY}]), "needs a name"),
}


@pytest.mark.parametrize(("text", "message"), FAULTS.values(), ids=FAULTS)
def test_mlir_text_is_refused(tmp_path, text, message):
    (tmp_path / "m.mlir").write_text(text)
    with pytest.raises(tc.CompileError, match=message):
        tc.compile(tmp_path / "m.mlir")


def test_escapes_that_are_utf8_are_read(tmp_path):
    text = module().replace("%x: tensor<4xf32>", r'%x: tensor<4xf32> {tc.name = "\C3\A9\\FF"}')
    (tmp_path / "m.mlir").write_text(text)
    x = np.arange(4, dtype=np.float32)
    np.testing.assert_array_equal(tc.compile(tmp_path / "m.mlir")(**{"é\\FF": x}), x)


def test_a_failed_allocation_in_the_compiler(monkeypatch):
    monkeypatch.setattr(pipeline, "lower", lambda *_: np.zeros(2**60, np.int8))
    with pytest.raises(DeviceError, match="no memory to compile"):
        tc.compile(lambda x: -x, np.ones(1))
