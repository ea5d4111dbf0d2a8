"""How a model's text becomes ids and back, as plain data that an artifact can carry."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class TextConfig:
    tokenizer_json: str
    """For `tokenizers.Tokenizer.from_str`. Its post-processor adds the BOS token if the model wants
    one, and it neither pads nor truncates. A chat template writes its own BOS token."""
    chat_template: str | None
    """Jinja source."""
    special_tokens: Mapping[str, str]
    """Variables of the template, such as `bos_token` and `eos_token`."""
    stop_ids: tuple[int, ...]
