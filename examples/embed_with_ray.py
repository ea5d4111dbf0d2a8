"""Embed each line of a text file with Ray Data, on a cluster that this starts on loopback.

    pip install ".[ray,onnx,llm]"
    python examples/embed_with_ray.py lines.txt vectors.npy --workers 2

The model is compiled once. Each worker maps the same file, so they share its weights.
"""

import argparse
import contextlib
import os
import secrets
import site
import tempfile
from pathlib import Path
from unittest import mock

# Ray reads these as it is imported. Despite its name, the first keeps Linux on loopback too.
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
# Ray would keep its own token in the home folder, which `local_cluster` replaces.
os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex(32)

import numpy as np
import ray
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import tensorc as tc
from tensorc.runtime import load

MODEL = "Xenova/all-MiniLM-L6-v2"
MAX_TOKENS = 256
BATCH_SIZE = 32


class Embedder:
    """Ray makes one for each worker, and if that dies, another that repeats its batches."""

    def __init__(self, artifact, tokenizer, threads=None):
        self.threads = threads or int(ray.get_runtime_context().get_assigned_resources()["CPU"])
        self.program = load(artifact, self.threads)
        self.tokenizer = Tokenizer.from_file(tokenizer)
        self.tokenizer.enable_truncation(MAX_TOKENS)
        self.tokenizer.enable_padding()

    def __call__(self, batch):
        tokens = self.tokenizer.encode_batch(list(batch["text"]))
        ids = np.array([line.ids for line in tokens])
        mask = np.array([line.attention_mask for line in tokens])
        hidden = self.program(input_ids=ids, attention_mask=mask, token_type_ids=0 * ids)
        pooled = (hidden * mask[..., None].astype(np.float32)).sum(axis=1)
        vectors = pooled / np.linalg.norm(pooled, axis=1, keepdims=True)
        return {"line": batch["line"], "vector": vectors}


@contextlib.contextmanager
def local_cluster(cpus):
    # Even with reporting off, Ray 2.61 asks three clouds' metadata services where it runs, unless
    # a file in the home folder tells it. So its processes get a home folder with that file.
    with tempfile.TemporaryDirectory() as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        with mock.patch.dict(os.environ, HOME=home, PYTHONUSERBASE=site.getuserbase()):
            ray.init(address="local", num_cpus=cpus, include_dashboard=False)
        try:
            yield
        finally:
            ray.shutdown()


def embed(lines, artifact, tokenizer, workers, cpus_per_worker, embedder=Embedder):
    """One unit vector for each line, in order."""
    rows = [{"line": number, "text": text} for number, text in enumerate(lines)]
    embedded = ray.data.from_items(rows, override_num_blocks=-(-len(rows) // BATCH_SIZE))
    embedded = embedded.map_batches(
        embedder,
        fn_constructor_args=(os.path.abspath(artifact), os.path.abspath(tokenizer)),
        batch_size=BATCH_SIZE,
        compute=ray.data.ActorPoolStrategy(size=workers),
        num_cpus=cpus_per_worker,
    )
    found = sorted(embedded.take_all(), key=lambda row: row["line"])
    return np.stack([row["vector"] for row in found])


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("lines", type=Path, help="a UTF-8 text file")
    parser.add_argument("vectors", type=Path, help="the .npy file to write")
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()
    with open(options.lines, encoding="utf-8-sig") as file:
        lines = [line.removesuffix("\n") for line in file]
    if not lines or options.workers < 1:
        parser.error("there must be at least one line and one worker")
    cpus_per_worker = max(len(os.sched_getaffinity(0)) // options.workers, 1)
    tokenizer = hf_hub_download(MODEL, "tokenizer.json")
    with tempfile.TemporaryDirectory() as folder:
        artifact = Path(folder, "model.tcx")
        tc.compile(hf_hub_download(MODEL, "onnx/model.onnx")).save(artifact)
        with local_cluster(options.workers * cpus_per_worker):
            vectors = embed(lines, artifact, tokenizer, options.workers, cpus_per_worker)
    np.save(options.vectors, vectors)
    print(f"{len(vectors)} vectors of {vectors.shape[1]} numbers in {options.vectors}")


if __name__ == "__main__":
    main()
