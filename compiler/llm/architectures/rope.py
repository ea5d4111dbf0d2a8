"""The rotary embedding of a config, with its scaling, in transformers' float32 arithmetic."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tensorc import nn
from tensorc.llm.architectures.config import Config, is_positive

_ORIGINAL_LENGTH = "original_max_position_embeddings"


def rotary_embedding(config: Config, head_dim: int) -> nn.RotaryEmbedding:
    rope = _parameters(config)
    rope.insist(partial_rotary_factor=1)
    config.insist(rope_interleaved=False)
    scaled = rope.choice("rope_type", _SCALINGS, "default")
    embedding = nn.RotaryEmbedding(head_dim, rope.number("rope_theta", 10000.0))
    embedding.inv_freq = scaled(embedding.inv_freq, rope)
    return embedding


def _parameters(config: Config) -> Config:
    """Before transformers 5 they were `rope_theta` and `rope_scaling`, with `type` at first."""
    outer = config.settings
    name = "rope_scaling" if outer.get("rope_scaling") else "rope_parameters"
    given = outer.get(name, {})
    if not isinstance(given, Mapping) or any(isinstance(x, Mapping) for x in given.values()):
        config.refuse(name, "tensorc implements one set of parameters for all layers")
    defaults = {key: outer.get(key) for key in ("rope_theta", "partial_rotary_factor")}
    defaults |= {
        "rope_type": given.get("type"),
        _ORIGINAL_LENGTH: outer.get("max_position_embeddings"),
    }
    overrides = {key: outer[key] for key in outer.keys() & {_ORIGINAL_LENGTH}}
    return Config({**defaults, **given, **overrides}, f"{name}.")


def _llama3(frequencies: Any, rope: Config) -> Any:
    """Slow waves are stretched, fast ones are kept, and those between are blended."""
    factor, length = rope.number("factor"), rope.size(_ORIGINAL_LENGTH)
    low, high = rope.number("low_freq_factor"), rope.number("high_freq_factor")
    if high < low:
        rope.refuse("high_freq_factor", "it cannot be below low_freq_factor")
    # PyTorch divides a number by a tensor through the reciprocal.
    wavelengths = 1 / frequencies * (2 * math.pi)
    kept = (1 / wavelengths * length - low) / (high - low or 1)
    blended = (1 - kept) * frequencies / factor + kept * frequencies
    bands = [wavelengths > length / low, wavelengths < length / high]
    return np.select(bands, [frequencies / factor, frequencies], blended)


def _longrope(frequencies: Any, rope: Config) -> Any:
    """Only with one divisor for each frequency at all lengths, which is how GGUF stores llama3."""
    divisors = rope.settings.get("short_factor")
    fits = isinstance(divisors, list) and len(divisors) == len(frequencies)
    if not fits or not all(map(is_positive, divisors or ())):
        rope.refuse("short_factor", f"it must list {len(frequencies)} positive numbers")
    if rope.settings.get("long_factor") != divisors:
        rope.refuse("long_factor", "tensorc implements longrope only if it equals short_factor")
    if rope.settings.get("attention_factor") != 1:
        rope.refuse("attention_factor", "tensorc implements longrope only if it is 1")
    return frequencies / np.array(divisors, np.float32)


_SCALINGS: dict[str, Callable[[Any, Config], Any]] = {
    "default": lambda frequencies, rope: frequencies,
    "linear": lambda frequencies, rope: frequencies / rope.number("factor"),
    "llama3": _llama3,
    "longrope": _longrope,
}
