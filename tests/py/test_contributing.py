"""The recipes of CONTRIBUTING.md, applied to a copy of the package."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
MODULE = """
func.func @main(%x: tensor<20x20xf32>) -> tensor<20xf32> {
  %diagonal = "tc.diagonal"(%x) : (tensor<20x20xf32>) -> tensor<20xf32>
  %negated = "tc.neg"(%diagonal) : (tensor<20xf32>) -> tensor<20xf32>
  %size = "tc.abs"(%negated) : (tensor<20xf32>) -> tensor<20xf32>
  return %size : tensor<20xf32>
}
"""
RUN = """
import sys
import numpy as np
import tensorc as tc

program = tc.compile("module.mlir", target=sys.argv[1], emulate=sys.argv[1].startswith("cuda"))
np.save("result.npy", program(np.load("x.npy")))
"""


def patched(text, diff):
    """Each line of the diff that is not added stands once in `text`, with additions after it."""
    for context, added in re.findall(r"(?m)^ (.*\n)((?:\+.*\n)+)", diff):
        assert text.count(f"\n{context}") == 1, context
        text = text.replace(f"\n{context}", f"\n{context}" + re.sub(r"(?m)^\+", "", added))
    return text


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    """Runs Python beside the copy, which it then imports in place of the installed package."""
    folder = tmp_path_factory.mktemp("extended")
    shutil.copytree(ROOT / "compiler", folder / "tensorc")
    for name in ("runtime", "tools"):
        shutil.copytree(ROOT / name, folder / "tensorc" / name)
    page = (ROOT / "CONTRIBUTING.md").read_text(encoding="utf-8")
    for kind, name, code in re.findall(r"(?s)```(python|diff)\n# compiler/(\S+)\n(.*?)```", page):
        path = folder / "tensorc" / name
        text = path.read_text(encoding="utf-8") if path.exists() else ""
        path.write_text(patched(text, code) if kind == "diff" else text + code, encoding="utf-8")
    (folder / "module.mlir").write_text(MODULE)

    def python(*arguments):
        command = [sys.executable, *arguments]
        return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True)

    return folder, python


@pytest.mark.parametrize("flag", ["--tc-drop-signs", "--until=optimized"])
def test_the_pass_runs_alone_and_in_its_stage(extended, flag):
    _, python = extended
    tool = "import sys; from tensorc.tools.opt import main; sys.exit(main())"
    text = python("-c", tool, "module.mlir", flag, "--tc-dce").stdout
    assert re.findall(r'"tc\.(\w+)"', text) == ["diagonal", "abs"]


@pytest.mark.parametrize("target", ["cpu:x86-64-v2,cpu:aarch64", "cuda:sm_89"])
def test_the_op_runs_on_the_new_targets(extended, target):
    folder, python = extended
    x = np.random.default_rng(0).standard_normal((20, 20), np.float32)
    np.save(folder / "x.npy", x)
    (folder / "result.npy").unlink(missing_ok=True)
    python("-c", RUN, target)
    np.testing.assert_array_equal(np.load(folder / "result.npy"), np.abs(x.diagonal()))
