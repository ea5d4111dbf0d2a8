"""Generation as text: the tokenizer on either side of the engine."""

import contextlib
from collections.abc import Generator, Iterable, Sequence

from tensorc.llm import streaming
from tensorc.llm.engine import Engine, Usage
from tensorc.llm.extras import naming_the_extra
from tensorc.llm.sampling import Sampler
from tensorc.llm.settings import whole_number
from tensorc.runtime.errors import ArtifactError, InputError

DEFAULT_MAX_TOKENS = 512


class Stream:
    """An iterator of pieces of text. `close` ends it early, and frees its KV cache."""

    def __init__(self, pieces: Generator[str, None, None], usage: Usage) -> None:
        self._pieces = pieces
        self._usage = usage

    def __iter__(self) -> "Stream":
        return self

    def __next__(self) -> str:
        return next(self._pieces)

    def close(self) -> None:
        self._pieces.close()


class Writer:
    def __init__(self, engine: Engine, tokenizer_json: bytes, stop_ids: Iterable[int]) -> None:
        with naming_the_extra():
            import tokenizers
        try:
            self._tokenizer = tokenizers.Tokenizer.from_buffer(tokenizer_json)
        except ValueError as problem:
            reason = f"tokenizers {tokenizers.__version__} cannot read the model's tokenizer"
            raise ArtifactError(f"{reason}: {problem}") from None
        self._engine = engine
        self._stop_ids = frozenset(stop_ids)

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        encoding = self._tokenizer.encode(checked_text(text), add_special_tokens=add_special_tokens)
        return list(encoding.ids)

    def decode(self, ids: list[int]) -> str:
        return str(self._tokenizer.decode(ids, skip_special_tokens=True))

    def write(
        self,
        prompt: list[int],
        max_tokens: int,
        sampler: Sampler,
        stop: str | Sequence[str],
        usage: Usage,
        is_reply: bool = False,
    ) -> Generator[str, None, None]:
        """A reply is a text of its own, and reuses the cache. Other text continues the prompt."""
        stops = [stop] if isinstance(stop, str) else stop
        if not isinstance(stops, Sequence) or not all(map(checked_text, stops)):
            raise InputError(f"stop takes a string or a list of them, none empty; got {stop!r}")
        # Special tokens never reach the text, so those among the stops are looked for as ids.
        named = [x for x in map(self._tokenizer.token_to_id, stops) if x is not None]
        special = self._tokenizer.get_added_tokens_decoder() if named else {}
        stop_ids = self._stop_ids | {x for x in named if x in special and special[x].special}
        max_tokens = whole_number("max_tokens", max_tokens, 0)
        prompt = self._engine.checked_ids(prompt)
        ids = self._engine.generate(prompt, max_tokens, sampler, stop_ids, usage, reuse=is_reply)

        def pieces() -> Generator[str, None, None]:
            with contextlib.closing(ids):
                visible = (token for token in ids if token not in stop_ids)
                yield from streaming.decoded(self.decode, visible, () if is_reply else prompt)

        return streaming.until(stops, pieces()) if stops else pieces()


def checked_text(text: object) -> str:
    if not isinstance(text, str):
        raise InputError(f"expected text, got {type(text).__name__}")
    try:
        text.encode()
    except UnicodeEncodeError as problem:
        raise InputError(f"the text is not valid Unicode, at position {problem.start}") from None
    return text
