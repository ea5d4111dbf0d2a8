"""Qwen3: Llama with an RMS norm on each head of the queries and keys."""

from tensorc.llm.architectures.config import Config
from tensorc.llm.architectures.llama import Llama, Variant


class Qwen3(Llama):
    @staticmethod
    def variant(config: Config) -> Variant:
        config.insist(use_sliding_window=False)
        bias = config.flag("attention_bias", False)
        return Variant(bias, bias, norms_heads=True, default_head_dim=128)
