"""What every format is read into."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy.typing as npt

from tensorc.llm.text_config import TextConfig
from tensorc.runtime.errors import Error

if TYPE_CHECKING:
    from tensorc.nn import Quantized

Array = npt.NDArray[Any]


class CheckpointError(Error):
    """A model's files cannot be found, downloaded or read."""


@dataclass(frozen=True)
class Checkpoint:
    config: Mapping[str, Any]
    """As in a Hugging Face `config.json`, whatever the format."""
    tensors: "Mapping[str, Array | Quantized]"
    """With Hugging Face's names and layouts. Mapped from the files where possible."""
    files: tuple[Path, ...]
    text: TextConfig | None
    """None if the checkpoint has no tokenizer."""
