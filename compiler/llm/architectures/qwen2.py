"""Qwen2 and Qwen2.5: Llama with a bias on queries, keys and values."""

from tensorc.llm.architectures.config import Config
from tensorc.llm.architectures.llama import Llama, Variant


class Qwen2(Llama):
    @staticmethod
    def variant(config: Config) -> Variant:
        # Without this flag, `sliding_window` has no effect.
        config.insist(use_sliding_window=False)
        return Variant(qkv_bias=True)
