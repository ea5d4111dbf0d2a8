"""SmolLM2-135M-Instruct as GGUF files under build/, quantised by llama.cpp.

`python -m benchmarks.llama.files` makes them all. They take 1.2 GB.
"""

import os
import tempfile
from pathlib import Path

from benchmarks.llama import convert, peer
from tensorc.llm import checkpoints

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
KINDS = ("f32", "bf16", "q8_0", "q4_0", "q4_k_m")
FOLDER = Path(__file__).parents[2] / "build" / "gguf"


def smollm2(kind: str) -> Path:
    path = FOLDER / f"smollm2-135m-instruct-{kind}.gguf"
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
            draft = Path(scratch) / path.name
            if kind == "f32":
                convert.convert(checkpoints.locate(MODEL).parent, draft, "smollm")
            else:
                peer.quantize(smollm2("f32"), draft, kind)
            os.replace(draft, path)
    return path


if __name__ == "__main__":
    for name in KINDS:
        print(smollm2(name))
