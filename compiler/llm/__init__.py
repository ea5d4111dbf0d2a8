"""Language models, from a checkpoint to text. Running a saved one needs nothing of the compiler."""

from tensorc.llm.chat import Chat
from tensorc.llm.checkpoints import CheckpointError
from tensorc.llm.loading import load
from tensorc.llm.model import LanguageModel

__all__ = ["Chat", "CheckpointError", "LanguageModel", "load"]
