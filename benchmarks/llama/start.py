"""A process that opens a model and generates: ENGINE FILE WEIGHTS THREADS CONTEXT TOKENS PROMPT.

It imports only what a user's would. It prints, as JSON, when the first token was ready, its peak
memory, whether it started a compiler, and the ids.
"""

import json
import resource
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.first_result import peak_bytes


def _tensorc(path: Path, weights: str, threads: int, context: int, prompt: str) -> Iterator[int]:
    import tensorc.llm

    model = tensorc.llm.load(path, weights or None, threads=threads, context=context)
    ids = model.encode(prompt)
    yield from model.generate_ids(ids, context - len(ids), stop_at_eos=False)


def _llama_cpp(path: Path, weights: str, threads: int, context: int, prompt: str) -> Iterator[int]:
    from benchmarks.llama import peer

    model = peer.Model(path)
    session, ids = peer.Session(model, context, threads, True), model.tokenize(prompt)
    while True:
        session.feed(ids)
        ids = [int(session.last_logits().argmax())]
        yield ids[0]


ENGINES = {"tensorc": _tensorc, "llama.cpp": _llama_cpp}


def main(
    engine: str, file: str, weights: str, threads: str, context: str, tokens: str, prompt: str
) -> None:
    # A launcher that replaced itself with Python may have had children of its own.
    children = resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt
    stream = ENGINES[engine](Path(file), weights, int(threads), int(context), prompt)
    ids = [next(stream)]
    ready = time.monotonic()
    ids += [next(stream) for _ in range(int(tokens) - 1)]
    had_child = resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt > children
    compiled = engine == "tensorc" and (had_child or "mlir" in sys.modules)
    print(json.dumps({"ready": ready, "peak": peak_bytes(), "compiled": compiled, "ids": ids}))


if __name__ == "__main__":
    main(*sys.argv[1:])
