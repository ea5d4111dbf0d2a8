"""Finds and reads language models: safetensors, `.npz` and GGUF."""

from tensorc.llm.checkpoints.checkpoint import Checkpoint, CheckpointError

__all__ = ["Checkpoint", "CheckpointError"]
