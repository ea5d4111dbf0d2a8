"""The package as users install it, in new environments outside the checkout."""

import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from building import assert_close
from generation_support import chat_ids, greedy, save_tiny_chat_model, tool

import tensorc as tc

ROOT = Path(__file__).parents[2]

pytestmark = pytest.mark.slow


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def environment(folder, *requirements):
    run(sys.executable, "-m", "venv", folder / "env")
    python = folder / "env/bin/python"
    run(python, "-m", "pip", "install", *requirements)
    return python


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run("git", "clone", ROOT, folder / "clone")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", folder, folder / "clone")
    [built] = folder.glob("*.whl")
    return built


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_from_an_install(tmp_path, wheel, source):
    python = environment(tmp_path, wheel if source == "wheel" else f"git+{ROOT.as_uri()}")
    shutil.copy(ROOT / "examples/demo.py", tmp_path)
    # Nothing on the path, so no system compiler either.
    output = run(python, "demo.py", cwd=tmp_path, env={"PATH": str(python.parent)})
    assert output.count("matches NumPy") == 2
    assert "--tc-fuse" in run(python.parent / "tc-opt", "--help", cwd=tmp_path)


def test_a_saved_model_needs_only_the_runtime(tmp_path, wheel):
    model = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    ids = torch.arange(1000, 1128)[None]
    tc.compile(model, ids).save(tmp_path / "minilm.tcx")
    np.save(tmp_path / "ids.npy", ids.numpy())
    python = environment(tmp_path, "numpy", "safetensors", "ml_dtypes")
    run(python, "-m", "pip", "install", "--no-deps", wheel)
    arguments = ["minilm.tcx", "--input", "input_ids=ids.npy", "--output", "out.npz"]
    run(python.parent / "tc-run", *arguments, cwd=tmp_path)
    with torch.no_grad():
        wanted = model(ids).last_hidden_state.numpy()
    assert_close(np.load(tmp_path / "out.npz")["last_hidden_state"], wanted, 1e-4)


def test_a_saved_language_model_needs_no_compiler(tmp_path, wheel):
    model, tokenizer = save_tiny_chat_model(tmp_path / "checkpoint")
    tool("tc-compile", tmp_path / "checkpoint", "-o", tmp_path / "chat.tcx")
    python = environment(tmp_path, "numpy", "ml_dtypes")
    run(python, "-m", "pip", "install", "--no-deps", wheel)
    generate = python.parent / "tc-generate"
    for source in ("chat.tcx", "checkpoint", "owner/name"):
        done = subprocess.run(
            [generate, source, "Why?"], cwd=tmp_path, capture_output=True, text=True, check=False
        )
        assert done.returncode == 1 and "tensorc[llm]" in done.stderr, done.stderr
    extra = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    needed = [entry for entry in extra["llm"] if entry.startswith(("tokenizers", "jinja2"))]
    run(python, "-m", "pip", "install", *needed)
    new = greedy(model, chat_ids(tokenizer, [{"role": "user", "content": "Why?"}]), 16)
    output = run(generate, "chat.tcx", "Why?", "--max-tokens=16", cwd=tmp_path)
    assert output == tokenizer.decode(new, skip_special_tokens=True) + "\n"
