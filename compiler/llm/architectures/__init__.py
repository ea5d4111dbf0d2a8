"""Language models as `tensorc.nn` modules, with Hugging Face's settings and tensor names.

To add one, write a `Decoder` in a file of its own and list it in `ARCHITECTURES`.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import numpy.typing as npt

from tensorc import api
from tensorc.dialects.diagnostics import CompileError
from tensorc.dialects.model import Model
from tensorc.frontends.entries import Entry
from tensorc.llm.architectures.config import Config
from tensorc.llm.architectures.decoder import Decoder
from tensorc.llm.architectures.gpt2 import GPT2
from tensorc.llm.architectures.llama import Llama
from tensorc.llm.architectures.qwen2 import Qwen2
from tensorc.llm.architectures.qwen3 import Qwen3
from tensorc.runtime.errors import InputError

ARCHITECTURES: dict[str, type[Decoder]] = {
    "gpt2": GPT2,
    "llama": Llama,
    "qwen2": Qwen2,
    "qwen3": Qwen3,
}
"""By the `model_type` of config.json."""


def build(
    config: Mapping[str, Any], tensors: Mapping[str, Any], context: int, cache_dtype: npt.DTypeLike
) -> Decoder:
    """The model of a config.json, with a cache for `context` tokens. It copies no tensor."""
    settings = Config(config)
    architecture = settings.choice("model_type", ARCHITECTURES)
    settings.insist(quantization_config=None, is_causal=True, is_encoder_decoder=False)
    if context < 1:
        raise CompileError(f"the context holds at least one token, got {context}")
    try:
        decoder = architecture(settings, context, np.dtype(cache_dtype))
        decoder.load_checkpoint(tensors)
    except InputError as problem:
        raise CompileError(str(problem)) from None
    except (MemoryError, ValueError) as problem:
        raise CompileError(
            f"cannot build the model with a context of {context}: {problem}"
        ) from None
    return decoder


def trace(decoder: Decoder) -> Model:
    """The entry points `prefill`, `head` and `decode`, which share the weights and the cache."""
    ids, hidden = np.zeros(1, np.int64), np.zeros((1, decoder.hidden_size), np.float32)
    entries = {
        "prefill": Entry(decoder.prefill, ids, 0, dynamic={"ids": {0: "tokens"}}),
        "head": Entry(decoder.head, hidden, dynamic={"hidden": {0: "tokens"}}),
        "decode": Entry(decoder.decode, ids, 0),
    }
    return api.trace(entries)
