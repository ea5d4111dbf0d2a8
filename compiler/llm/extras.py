"""Says what to install when a package that language models need is missing."""

import contextlib
from collections.abc import Iterator

from tensorc.runtime.errors import CompileError, Error

_EXTRA = ("gguf", "huggingface_hub", "jinja2", "tokenizers")
_COMPILER = ("mlir", "safetensors", "ziglang")


@contextlib.contextmanager
def naming_the_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as missing:
        package = (missing.name or "").partition(".")[0]
        advice = "install tensorc with its extra `llm`: pip install 'tensorc[llm]'"
        if package in _EXTRA:
            raise Error(f"{missing}; {advice}") from None
        if package in _COMPILER:
            raise CompileError(f"{missing}; open a .tcx file, or to compile, {advice}") from None
        raise
