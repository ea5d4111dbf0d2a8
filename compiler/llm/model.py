"""A compiled language model."""

import functools
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from tensorc.llm.chat import Chat
from tensorc.llm.engine import Engine, Usage
from tensorc.llm.extras import naming_the_extra
from tensorc.llm.sampling import Floats, Sampler
from tensorc.llm.settings import TOKENIZER_FILE, Description, whole_number
from tensorc.llm.writer import DEFAULT_MAX_TOKENS, Stream, Writer
from tensorc.runtime.artifact import Artifact
from tensorc.runtime.errors import InputError
from tensorc.runtime.program import Program


class LanguageModel:
    """Made by `load`. Any number of threads and generations may use it at once."""

    def __init__(
        self,
        artifact: Artifact,
        description: Description,
        threads: int | None,
        driver: str | None = None,
    ) -> None:
        self._artifact = artifact
        self._description = description
        self._threads, self._driver = threads, driver
        [head] = [entry for entry in artifact.manifest.entry_points if entry.name == "head"]
        vocabulary = int(head.results[0].shape[-1])
        new_program = functools.partial(Program, artifact, threads, driver)
        self._engine = Engine(new_program, vocabulary, description.context)

    def __reduce__(self) -> tuple[Any, ...]:
        """Without its KV caches."""
        if self._driver is not None:
            raise TypeError("cannot pickle an emulated model: its driver is in this process")
        return LanguageModel, (self._artifact, self._description, self._threads)

    @property
    def context(self) -> int:
        """The most tokens that the model can read, the prompt and its own together."""
        return self._engine.context

    def logits(self, token_ids: Iterable[int]) -> Floats:
        """For each position, the logits of the token after it: float32 [length, vocabulary]."""
        return self._engine.logits(self._engine.checked_ids(token_ids))

    def generate_ids(
        self,
        token_ids: Iterable[int],
        max_tokens: int,
        temperature: float = 0,
        *,
        stop_at_eos: bool = True,
        top_k: int | None = None,
        top_p: float = 1,
        seed: int | None = None,
    ) -> Iterator[int]:
        """The new ids, each computed when it is asked for. A stop token is the last of them."""
        return self._engine.generate(
            self._engine.checked_ids(token_ids),
            whole_number("max_tokens", max_tokens, 0),
            Sampler(temperature, top_k, top_p, seed),
            frozenset(self._description.stop_ids if stop_at_eos else ()),
            Usage(),
        )

    def generate(
        self,
        prompt: str,
        max_tokens: int = DEFAULT_MAX_TOKENS,
        temperature: float = 0,
        *,
        top_k: int | None = None,
        top_p: float = 1,
        seed: int | None = None,
        stop: str | Sequence[str] = (),
    ) -> Stream:
        """The text that continues `prompt`, in pieces. No chat template is applied."""
        start = self._description.special_tokens.get("bos_token", "")
        ids = self.encode(prompt) or self.encode(start)
        sampler, usage = Sampler(temperature, top_k, top_p, seed), Usage()
        return Stream(self._writer.write(ids, max_tokens, sampler, stop, usage), usage)

    def chat(self, system: str | None = None) -> Chat:
        """A new conversation, in the model's chat template."""
        writer, source = self._writer, self._description.chat_template
        if source is None:
            raise InputError("the model has no chat template, so it can only continue a prompt")
        with naming_the_extra():
            from tensorc.llm.templates import ChatTemplate
        return Chat(writer, ChatTemplate(source, self._description.special_tokens).render, system)

    def encode(self, text: str) -> list[int]:
        """The ids of a prompt, after the start token if the model uses one."""
        return self._writer.encode(text)

    def decode(self, token_ids: Iterable[int]) -> str:
        """The text of the ids, without special tokens."""
        return self._writer.decode(self._engine.checked_ids(token_ids))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one `.tcx` file, atomically, that `load` opens with no compiler installed."""
        self._artifact.save(path)

    @functools.cached_property
    def _writer(self) -> Writer:
        if TOKENIZER_FILE not in self._artifact.attachments:
            raise InputError("the checkpoint had no tokenizer, so the model takes only token ids")
        tokenizer = bytes(self._artifact.attachments[TOKENIZER_FILE])
        return Writer(self._engine, tokenizer, self._description.stop_ids)
