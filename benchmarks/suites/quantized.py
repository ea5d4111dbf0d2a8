"""A model with 8-bit weights and activations, against our own float32 of the same model.

Both are ONNX files, compiled once with their dynamic axes. Each engine gives sentence embeddings.
A last bit can move an activation by a whole step, so quantised ones are checked more loosely.
"""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import tensorc as tc
from benchmarks import peers
from benchmarks.harness import Array, Engine, Row, Settings, arrays_in, compare

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
CASES = {"minilm int8 1x16": (1, 16), "minilm int8 1x128": (1, 128), "minilm int8 8x128": (8, 128)}
TARGET = 1.0
QUANTIZED_TOLERANCE = 0.1
"""The distance between unit vectors whose cosine similarity is 0.995."""
SENTENCES = [
    "The ferry leaves the harbour at dawn, and reaches the island before the shops open.",
    "A compiler turns a trained model into native code that needs no framework to run.",
    "She planted tomatoes, beans and a row of sunflowers along the south wall of the garden.",
    "Prices rose less than expected last quarter, so the bank left its interest rate alone.",
    "Blue light is scattered more than red, which is why a clear sky has the colour it has.",
    "The orchestra rehearsed the slow movement twice, because the horns kept coming in early.",
    "Let the dough rest for an hour in a warm place, then fold it over and shape the loaves.",
    "After three days of rain the river had covered the footpath and half of the meadow.",
]

Model = Callable[[dict[str, Array]], object]


def run(settings: Settings) -> Iterator[Row]:
    cases = list(filter(settings.selects, CASES))
    if not cases:
        return
    files = [_download(f"onnx/{name}.onnx") for name in ("model_quantized", "model")]
    ours = [_compiled(file, settings.threads) for file in files]
    theirs = [_in_onnx_runtime(file, settings.threads) for file in files]
    for case in cases:
        yield _measure(settings, case, ours, theirs)


def _measure(settings: Settings, case: str, ours: list[Model], theirs: list[Model]) -> Row:
    """Both lists have the quantised model first."""
    inputs = _tokenized(*CASES[case])
    quantized, exact = ([_embed(model, inputs)] for model in theirs)
    int8 = Engine("tensorc", lambda: _embed(ours[0], inputs), quantized, QUANTIZED_TOLERANCE)
    float32 = Engine("our float32", lambda: _embed(ours[1], inputs), exact)
    runtime = Engine("ONNX Runtime int8", lambda: _embed(theirs[0], inputs), quantized)
    return compare(settings, case, int8, [float32], TARGET, shown=[runtime])


def _download(name: str) -> Path:
    return Path(hf_hub_download(REPOSITORY, name))


def _compiled(file: Path, threads: int) -> Model:
    program = tc.compile(file, threads=threads)
    return lambda inputs: program(**inputs)


def _in_onnx_runtime(file: Path, threads: int) -> Model:
    session = peers.onnx_session(file, threads)
    return lambda inputs: session.run(None, inputs)


def _tokenized(batch: int, length: int) -> dict[str, Array]:
    """Each row starts at another sentence, and goes on until it is full."""
    tokenizer = Tokenizer.from_file(str(_download("tokenizer.json")))
    tokenizer.no_padding()
    tokenizer.enable_truncation(length)
    texts = [" ".join((SENTENCES * 3)[row:]) for row in range(batch)]
    ids = np.array([tokenizer.encode(text).ids for text in texts])
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": ids * 0}


def _embed(model: Model, inputs: dict[str, Array]) -> Array:
    [hidden] = arrays_in(model(inputs))
    return np.asarray(hidden.mean(axis=1))
