"""The docs and the package against the code."""

import runpy
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_op_reference_is_current():
    script = runpy.run_path(ROOT / "scripts/op_reference.py")
    assert script["PAGE"].read_text() == script["updated_page"](), "run scripts/op_reference.py"


def test_the_list_of_supported_operations_is_current():
    script = runpy.run_path(str(ROOT / "scripts/frontend_reference.py"))
    is_current = script["PAGE"].read_text() == script["updated_page"]()
    assert is_current, "run scripts/frontend_reference.py"


def test_every_package_is_installed():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = (path.parent.relative_to(ROOT) for path in ROOT.glob("compiler/**/__init__.py"))
    assert {".".join(["tensorc", *folder.parts[1:]]) for folder in folders} <= set(listed)
