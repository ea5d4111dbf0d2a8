"""Runs a compiled decoder on token ids, and keeps track of what each KV cache holds."""

import contextlib
import threading
import time
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tensorc.llm.sampling import Floats, Sampler
from tensorc.runtime.errors import InputError
from tensorc.runtime.program import Program

CHUNK = 256
"""The tokens of one call in a prompt. It bounds the memory for activations."""


@dataclass
class Usage:
    """What a generation has done so far."""

    prompt_tokens: int = 0
    """Without those that the cache held already."""
    prompt_seconds: float = 0
    new_tokens: int = 0
    decode_seconds: float = 0
    """For all but the first new token, which the prompt gives."""
    is_cut_short: bool = False


class KvCache:
    """An instance of the program, and the ids whose keys and values its state holds.

    `ids` grows only after a call has returned, so it stays true if one fails or is interrupted.
    """

    def __init__(self, program: Program) -> None:
        self.head = program.entry("head")
        self._prefill = program.entry("prefill")
        self._decode = program.entry("decode")
        self._one_id = np.zeros(1, np.int64)
        self.ids: list[int] = []

    def common_length(self, ids: Sequence[int]) -> int:
        pairs = enumerate(zip(self.ids, ids, strict=False))
        return next((n for n, (held, new) in pairs if held != new), min(len(self.ids), len(ids)))

    def prefill(self, ids: Sequence[int]) -> Iterator[Floats]:
        """Append `ids`, giving each chunk's hidden states."""
        for start in range(0, len(ids), CHUNK):
            chunk = ids[start : start + CHUNK]
            hidden = self._prefill(np.array(chunk, np.int64), len(self.ids))
            self.ids += chunk
            yield hidden

    def decode(self, token: int) -> Floats:
        """Append one id, giving the logits of the next."""
        self._one_id[0] = token
        logits: Floats = self._decode(self._one_id, len(self.ids))[0]
        self.ids.append(token)
        return logits

    def next_logits(self, ids: Sequence[int]) -> Floats:
        """Append `ids`, giving the logits of the next. Only the last goes through the head."""
        if len(ids) == 1:
            return self.decode(ids[0])
        for hidden in self.prefill(ids):
            last = hidden[-1:]
        logits: Floats = self.head(last)[0]
        return logits


class Engine:
    """A generation has a cache to itself until it ends, so that several can be under way."""

    def __init__(self, new_program: Callable[[], Program], vocabulary: int, context: int) -> None:
        self._new_program = new_program
        self._vocabulary = vocabulary
        self.context = context
        self._idle: list[KvCache] = []
        self._choosing = threading.Lock()

    def checked_ids(self, token_ids: Iterable[int]) -> list[int]:
        try:
            is_listed = isinstance(token_ids, Iterator | Sequence)
            ids = np.asarray(list(token_ids) if is_listed else token_ids)
        except (TypeError, ValueError) as problem:
            raise InputError(f"token ids must be a flat sequence of integers: {problem}") from None
        if isinstance(token_ids, str | bytes):
            raise InputError("token ids must be integers, not text; `encode` gives them")
        if ids.ndim != 1 or (ids.size and ids.dtype.kind not in "iu"):
            found = f"{ids.dtype.name}{list(ids.shape)}"
            raise InputError(f"token ids must be a flat sequence of integers, got {found}")
        listed: list[int] = ids.tolist()
        for token in (min(listed, default=0), max(listed, default=0)):
            if not 0 <= token < self._vocabulary:
                raise InputError(f"token id {token} is not in the vocabulary of {self._vocabulary}")
        return listed

    def logits(self, ids: list[int]) -> Floats:
        self._check_length(ids)
        logits = np.empty((len(ids), self._vocabulary), np.float32)
        with self._borrowed(()) as cache:
            for hidden in cache.prefill(ids):
                logits[len(cache.ids) - len(hidden) : len(cache.ids)] = cache.head(hidden)
        return logits

    def generate(
        self,
        ids: list[int],
        max_tokens: int,
        sample: Sampler,
        stop_ids: Collection[int],
        usage: Usage,
        reuse: bool = False,
    ) -> Generator[int, None, None]:
        """New ids, up to and including a stop id. A bad prompt is refused before the first.

        `reuse` skips the part of the prompt that a cache holds. That part may have been computed
        by other kernels, which round differently, so the result then depends on earlier calls.
        """
        if not ids:
            raise InputError("the prompt is empty: a model needs at least one token to continue")
        self._check_length(ids)

        def tokens() -> Generator[int, None, None]:
            with self._borrowed(ids[:-1] if reuse else ()) as cache:
                pending = ids[len(cache.ids) :]
                for count in range(max_tokens):
                    if len(ids) + count > self.context:
                        raise self._too_long(f"a prompt of {len(ids)} tokens and {count} new ones")
                    start = time.perf_counter()
                    token = sample(cache.next_logits(pending))
                    seconds = time.perf_counter() - start
                    if count:
                        usage.decode_seconds += seconds
                    else:
                        usage.prompt_tokens, usage.prompt_seconds = len(pending), seconds
                    usage.new_tokens += 1
                    yield token
                    if token in stop_ids:
                        return
                    pending = [token]
                usage.is_cut_short = True

        return tokens()

    def _check_length(self, ids: Sequence[int]) -> None:
        if len(ids) > self.context:
            raise self._too_long(f"{len(ids)} tokens")

    def _too_long(self, what: str) -> InputError:
        return InputError(
            f"{what} exceed the context length of {self.context}; use less text, or compile with "
            "a larger `context` (--context) if the model allows one"
        )

    @contextlib.contextmanager
    def _borrowed(self, prefix: Sequence[int]) -> Iterator[KvCache]:
        """The idle cache that holds the most of `prefix`, cut back to that; or a new one."""
        with self._choosing:
            cache = max(self._idle, key=lambda idle: idle.common_length(prefix), default=None)
            if cache is not None:
                self._idle.remove(cache)
        cache = cache or KvCache(self._new_program())
        try:
            del cache.ids[cache.common_length(prefix) :]
            yield cache
        finally:
            # Without the lock: the collector may close a dropped generator while that is held.
            self._idle.append(cache)
