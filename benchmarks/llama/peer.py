"""llama.cpp through its C interface, with none of the Python layer's sampling or copying."""

import ctypes
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import llama_cpp as c
import numpy as np

from benchmarks.harness import Array

# The bindings show each of llama.cpp's messages unless this is above all their levels.
logging.getLogger("llama-cpp-python").setLevel(logging.CRITICAL + 1)
c.llama_backend_init()

_BATCH = 512
"""What llama.cpp computes at once by default."""


def quantize(source: Path, target: Path, kind: str) -> None:
    """What `llama-quantize SOURCE TARGET KIND` does."""
    options = c.llama_model_quantize_default_params()
    options.ftype = getattr(c, f"LLAMA_FTYPE_MOSTLY_{kind.upper()}")
    if c.llama_model_quantize(os.fsencode(source), os.fsencode(target), ctypes.byref(options)):
        raise RuntimeError(f"llama.cpp could not quantise {source} to {kind}")


class Model:
    def __init__(self, path: Path, vocabulary_only: bool = False) -> None:
        options = c.llama_model_default_params()
        options.vocab_only = vocabulary_only
        self.handle = c.llama_model_load_from_file(os.fsencode(path), options)
        if not self.handle:
            raise RuntimeError(f"llama.cpp could not load {path}")
        self._vocabulary = c.llama_model_get_vocab(self.handle)
        self.vocabulary_size = c.llama_vocab_n_tokens(self._vocabulary)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        c.llama_model_free(self.handle)

    def tokenize(self, text: str) -> list[int]:
        """With the BOS token if the model wants one, and with special tokens recognised."""
        data = text.encode()
        ids = (c.llama_token * (3 * len(data) + 8))()
        count = c.llama_tokenize(self._vocabulary, data, len(data), ids, len(ids), True, True)
        return list(ids[:count])

    def stop_ids(self) -> set[int]:
        ids = range(self.vocabulary_size)
        return {id_ for id_ in ids if c.llama_vocab_is_eog(self._vocabulary, id_)}


class Session:
    """One sequence, and its KV cache."""

    def __init__(self, model: Model, context: int, threads: int, flash_attention: bool) -> None:
        options = c.llama_context_default_params()
        options.n_ctx = context
        options.n_threads = options.n_threads_batch = threads
        options.flash_attn_type = (
            c.LLAMA_FLASH_ATTN_TYPE_ENABLED if flash_attention else c.LLAMA_FLASH_ATTN_TYPE_DISABLED
        )
        self._context = c.llama_init_from_model(model.handle, options)
        if not self._context:
            raise RuntimeError("llama.cpp could not make a context")
        self._width = model.vocabulary_size

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        c.llama_free(self._context)

    def clear(self) -> None:
        c.llama_memory_clear(c.llama_get_memory(self._context), False)

    def feed(self, ids: Sequence[int]) -> None:
        """Appends at most 2,048 ids, and computes the logits of the last one only."""
        tokens = (c.llama_token * len(ids))(*ids)
        self._decode(c.llama_batch_get_one(tokens, len(ids)))

    def last_logits(self) -> Array:
        """A view, until the next call."""
        return np.ctypeslib.as_array(c.llama_get_logits_ith(self._context, -1), (self._width,))

    def logits(self, ids: Sequence[int]) -> Array:
        """For every position of a new sequence."""
        self.clear()
        logits = np.empty((len(ids), self._width), np.float32)
        for start in range(0, len(ids), _BATCH):
            part = ids[start : start + _BATCH]
            tokens = (c.llama_token * len(part))(*part)
            batch = c.llama_batch_get_one(tokens, len(part))
            batch.logits = (ctypes.c_int8 * len(part))(*[1] * len(part))
            self._decode(batch)
            rows = np.ctypeslib.as_array(
                c.llama_get_logits(self._context), (len(part), self._width)
            )
            logits[start : start + len(part)] = rows
        return logits

    def _decode(self, batch: c.llama_batch) -> None:
        if status := c.llama_decode(self._context, batch):
            raise RuntimeError(f"llama_decode returned {status}")
        c.llama_synchronize(self._context)
