"""What a language model is compiled with, and what its artifact says about it."""

import dataclasses
import json
import operator
from dataclasses import dataclass
from typing import Any

from tensorc.runtime.artifact import Artifact
from tensorc.runtime.errors import ArtifactError, InputError

WEIGHTS = ("f32", "bf16", "q8_0", "q4_0")
DEFAULT_CONTEXT = 4096
"""Or the model's own limit, if that is lower. The KV cache for some models' limits fills memory."""

DESCRIPTION_FILE = "llm.json"
TOKENIZER_FILE = "tokenizer.json"


@dataclass(frozen=True)
class Settings:
    weights: str | None = None
    target: str = "cpu"
    context: int | None = None
    strict: bool = False
    tf32: bool = False


@dataclass(frozen=True)
class Description:
    config: dict[str, Any]
    weights: str | None
    context: int
    stop_ids: list[int]
    chat_template: str | None
    special_tokens: dict[str, str]

    def to_json(self) -> bytes:
        return json.dumps(dataclasses.asdict(self)).encode()

    @staticmethod
    def of(artifact: Artifact, origin: str) -> "Description":
        if DESCRIPTION_FILE not in artifact.attachments:
            raise ArtifactError(f"{origin} is a program, but no language model; tc-run runs it")
        found = json.loads(bytes(artifact.attachments[DESCRIPTION_FILE]))
        return Description(*(found[field.name] for field in dataclasses.fields(Description)))


def whole_number(name: str, value: Any, least: int) -> int:
    try:
        if not isinstance(value, bool) and operator.index(value) >= least:
            return operator.index(value)
    except TypeError:
        pass
    raise InputError(f"{name} must be a whole number, at least {least}; got {value!r}")
