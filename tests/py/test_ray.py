"""The Ray example, against one process and ONNX Runtime. `make test-ray` runs these."""

import collections
import os
import runpy
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download

import tensorc as tc

pytestmark = pytest.mark.ray

EXAMPLE = Path(__file__).parents[2] / "examples" / "embed_with_ray.py"
WORDS = ["the", "compiler", "folds", "a", "loop", "über", "tensors", "quickly", "and", "42"]
LINES = [" ".join(np.random.default_rng(n).choice(WORDS, n % 23)) for n in range(500)]


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(str(EXAMPLE))


@pytest.fixture(scope="module")
def files(example, tmp_path_factory):
    artifact = tmp_path_factory.mktemp("ray") / "my model.tcx"
    tc.compile(hf_hub_download(example["MODEL"], "onnx/model.onnx")).save(artifact)
    return artifact, hf_hub_download(example["MODEL"], "tokenizer.json")


@pytest.fixture(scope="module")
def ray(example):
    with example["local_cluster"](2):
        yield example["ray"]


def embed_here(embedder):
    return embedder({"line": range(len(LINES)), "text": LINES})["vector"]


@pytest.fixture(scope="module")
def in_one_process(example, files):
    return embed_here(example["Embedder"](*files, threads=1))


def test_one_process_agrees_with_onnx_runtime(example, files, in_one_process):
    session = onnxruntime.InferenceSession(hf_hub_download(example["MODEL"], "onnx/model.onnx"))
    oracle = example["Embedder"](*files, threads=1)
    oracle.program = lambda **inputs: session.run(None, inputs)[0]
    np.testing.assert_allclose(in_one_process, embed_here(oracle), atol=1e-5)


def test_the_script_gives_the_rows_of_one_process(tmp_path, in_one_process):
    (tmp_path / "my lines.txt").write_text("\n".join(LINES) + "\n", "utf-8-sig", newline="\r\n")
    command = [sys.executable, EXAMPLE, "my lines.txt", "vectors.npy", "--workers", "2"]
    subprocess.run(command, cwd=tmp_path, check=True, timeout=600)
    np.testing.assert_allclose(np.load(tmp_path / "vectors.npy"), in_one_process, atol=1e-5)


def test_the_cluster_is_on_loopback(ray):
    assert [node["NodeManagerAddress"] for node in ray.nodes()] in (["127.0.0.1"], ["::1"])


@pytest.mark.usefixtures("ray")
@pytest.mark.parametrize(("workers", "cpus"), [(2, 1), (1, 2)])
def test_a_killed_worker_loses_no_rows(example, files, in_one_process, tmp_path, workers, cpus):
    loads, killed, middle = tmp_path / "loads", tmp_path / "killed", len(LINES) // 2

    class Doomed(example["Embedder"]):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            with open(loads, "a") as log:
                print(os.getpid(), self.program._threads, file=log)

        def __call__(self, batch):
            if middle in batch["line"] and not killed.exists():
                killed.write_text(str(os.getpid()))
                os.kill(os.getpid(), signal.SIGKILL)
            return super().__call__(batch)

    vectors = example["embed"](LINES, *files, workers, cpus, Doomed)
    np.testing.assert_allclose(vectors, in_one_process, atol=1e-5)
    processes, threads = zip(*map(str.split, loads.read_text().splitlines()), strict=True)
    assert killed.read_text() in processes
    assert set(collections.Counter(processes).values()) == {1}
    assert len(processes) <= workers + 1
    assert set(threads) == {str(cpus)}


def test_a_program_travels_to_a_task(ray):
    weights = np.arange(1200.0).reshape(30, 40) / 1e4
    x = np.ones((5, 30))
    program = tc.compile(lambda x: np.tanh(x @ weights), x, threads=1)
    found = ray.get(ray.remote(lambda program, x: program(x)).remote(ray.put(program), x))
    np.testing.assert_allclose(found, np.tanh(x @ weights), rtol=1e-12)
