"""The docs and the package against the code."""

import re
import runpy
import tomllib
from pathlib import Path

import numpy as np
import pytest

import tensorc as tc

ROOT = Path(__file__).parents[2]


def code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_op_reference_is_current():
    script = runpy.run_path(ROOT / "scripts/op_reference.py")
    assert script["PAGE"].read_text() == script["updated_page"](), "run scripts/op_reference.py"


def test_the_list_of_supported_operations_is_current():
    script = runpy.run_path(str(ROOT / "scripts/frontend_reference.py"))
    is_current = script["PAGE"].read_text() == script["updated_page"]()
    assert is_current, "run scripts/frontend_reference.py"


def test_the_dialect_example_runs(tmp_path):
    (tmp_path / "example.mlir").write_text(code_blocks("docs/dialect.md", "mlir")[0])
    x = np.arange(24, dtype=np.float32).reshape(3, 8)
    np.testing.assert_array_equal(tc.compile(tmp_path / "example.mlir")(x), x.sum(1, keepdims=True))


def test_the_readme_example_runs(tmp_path):
    (tmp_path / "example.py").write_text(code_blocks("README.md", "python")[0])
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path)
        names = runpy.run_path("example.py")
    inputs = names["a"], names["x"], names["y"], 50
    np.testing.assert_array_equal(names["program"](*inputs), names["f"](*inputs))


def test_every_package_is_installed():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = (path.parent.relative_to(ROOT) for path in ROOT.glob("compiler/**/__init__.py"))
    assert {".".join(["tensorc", *folder.parts[1:]]) for folder in folders} <= set(listed)
