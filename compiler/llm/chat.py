"""A conversation with a language model."""

import contextlib
from collections.abc import Callable, Generator, Sequence
from typing import Any, TypeAlias

from tensorc.llm.engine import Usage
from tensorc.llm.sampling import Sampler
from tensorc.llm.writer import DEFAULT_MAX_TOKENS, Stream, Writer, checked_text

Message: TypeAlias = dict[str, Any]


class Chat:
    """Made by `LanguageModel.chat`. Only what is new in each turn goes through the model."""

    def __init__(
        self, writer: Writer, render: Callable[[list[Message]], str], system: str | None
    ) -> None:
        self._writer = writer
        self._render = render
        self.messages: list[Message] = []
        """Each has a `role` and a `content`. They may be changed between turns."""
        if system is not None:
            self.messages.append({"role": "system", "content": checked_text(system)})

    def send(
        self,
        text: str,
        max_tokens: int = DEFAULT_MAX_TOKENS,
        temperature: float = 0,
        *,
        top_k: int | None = None,
        top_p: float = 1,
        seed: int | None = None,
        stop: str | Sequence[str] = (),
    ) -> Stream:
        """Add the user's turn, and stream the reply. `messages` gets as much of it as is read."""
        question = {"role": "user", "content": checked_text(text)}
        rendered = self._render([*self.messages, question])
        prompt = self._writer.encode(rendered, add_special_tokens=False)
        sampler, usage = Sampler(temperature, top_k, top_p, seed), Usage()
        pieces = self._writer.write(prompt, max_tokens, sampler, stop, usage, is_reply=True)
        answer = {"role": "assistant", "content": ""}
        self.messages += [question, answer]

        def recorded() -> Generator[str, None, None]:
            with contextlib.closing(pieces):
                for piece in pieces:
                    answer["content"] += piece
                    yield piece

        return Stream(recorded(), usage)
