"""A GGUF model under Hugging Face's names: the inverse of llama.cpp's `convert_hf_to_gguf.py`."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from tensorc.llm.checkpoints.checkpoint import Array, Checkpoint
from tensorc.llm.checkpoints.gguf_file import GgufFile
from tensorc.llm.checkpoints.gguf_tokenizer import read_text
from tensorc.nn import Quantized

Tensor = Array | Quantized

_GPT2_NAMES = {
    "token_embd": "transformer.wte",
    "position_embd": "transformer.wpe",
    "blk.{}.attn_norm": "transformer.h.{}.ln_1",
    "blk.{}.attn_qkv": "transformer.h.{}.attn.c_attn",
    "blk.{}.attn_output": "transformer.h.{}.attn.c_proj",
    "blk.{}.ffn_norm": "transformer.h.{}.ln_2",
    "blk.{}.ffn_up": "transformer.h.{}.mlp.c_fc",
    "blk.{}.ffn_down": "transformer.h.{}.mlp.c_proj",
    "output_norm": "transformer.ln_f",
    "output": "lm_head",
}
_LLAMA_NAMES = {
    "token_embd": "model.embed_tokens",
    "blk.{}.attn_norm": "model.layers.{}.input_layernorm",
    "blk.{}.attn_q": "model.layers.{}.self_attn.q_proj",
    "blk.{}.attn_k": "model.layers.{}.self_attn.k_proj",
    "blk.{}.attn_v": "model.layers.{}.self_attn.v_proj",
    "blk.{}.attn_q_norm": "model.layers.{}.self_attn.q_norm",
    "blk.{}.attn_k_norm": "model.layers.{}.self_attn.k_norm",
    "blk.{}.attn_output": "model.layers.{}.self_attn.o_proj",
    "blk.{}.ffn_norm": "model.layers.{}.post_attention_layernorm",
    "blk.{}.ffn_gate": "model.layers.{}.mlp.gate_proj",
    "blk.{}.ffn_up": "model.layers.{}.mlp.up_proj",
    "blk.{}.ffn_down": "model.layers.{}.mlp.down_proj",
    "output_norm": "model.norm",
    "output": "lm_head",
}
_CLASSES = {
    "gpt2": "GPT2LMHeadModel",
    "llama": "LlamaForCausalLM",
    "qwen2": "Qwen2ForCausalLM",
    "qwen3": "Qwen3ForCausalLM",
}
_TENSOR_NAME = re.compile(r"(?:blk\.(\d+)\.)?(\w+)\.(weight|bias)")


def read_gguf(parts: tuple[Path, ...]) -> Checkpoint:
    file = GgufFile(parts)
    kind = file.need("general.architecture", str)
    if kind not in _CLASSES:
        raise file.error(f"unknown architecture {kind!r}; supported are {', '.join(_CLASSES)}")
    if file.get(f"{kind}.expert_count", int):
        raise file.error("it is a mixture of experts, which is not supported")
    if file.get(f"{kind}.attention.causal", bool) is False:
        raise file.error("its attention is not causal, so it does not generate text")
    stored = file.tensors()
    if "token_embd.weight" not in stored or len(stored["token_embd.weight"].shape) != 2:
        raise file.error("the matrix token_embd.weight is missing")
    text = read_text(file)
    end = file.get("tokenizer.ggml.eos_token_id", int)
    config: dict[str, Any] = {
        "model_type": kind,
        "architectures": [_CLASSES[kind]],
        "vocab_size": stored["token_embd.weight"].shape[0],
        "tie_word_embeddings": "output.weight" not in stored,
        "eos_token_id": list(text.stop_ids) if text else [] if end is None else [end],
    }
    if kind == "gpt2":
        config |= _gpt2_config(file)
        # Hugging Face's GPT-2 has its layers' matrices as [inputs, outputs].
        stored |= {name: x.T for name, x in stored.items() if name.startswith("blk.")}
    else:
        config |= _llama_config(file, kind, stored)
    if kind == "llama":
        stored |= {
            name: _split_rotary_pairs(file, name, tensor, config["head_dim"])
            for name, tensor in stored.items()
            if name.rpartition(".")[0].endswith((".attn_q", ".attn_k"))
        }
    names = _GPT2_NAMES if kind == "gpt2" else _LLAMA_NAMES
    tensors = {_rename(file, name, names): tensor for name, tensor in stored.items()}
    return Checkpoint(config, tensors, parts, text)


def _size(file: GgufFile, key: str, default: int | None = None) -> int:
    size = file.need(key, int) if default is None or file.has(key) else default
    if size <= 0:
        raise file.error(f"{key} is {size}")
    return size


def _gpt2_config(file: GgufFile) -> dict[str, Any]:
    return {
        "n_positions": _size(file, "gpt2.context_length"),
        "n_embd": _size(file, "gpt2.embedding_length"),
        "n_inner": _size(file, "gpt2.feed_forward_length"),
        "n_layer": _size(file, "gpt2.block_count"),
        "n_head": _size(file, "gpt2.attention.head_count"),
        "layer_norm_epsilon": file.need("gpt2.attention.layer_norm_epsilon", float),
        "activation_function": "gelu_new",
    }


def _llama_config(file: GgufFile, kind: str, stored: dict[str, Tensor]) -> dict[str, Any]:
    """Takes `rope_freqs.weight` out of `stored`, since for transformers it is a setting."""
    width = _size(file, f"{kind}.embedding_length")
    heads = _size(file, f"{kind}.attention.head_count")
    head_size = _size(file, f"{kind}.attention.key_length", width // heads)
    for key in (f"{kind}.attention.value_length", f"{kind}.rope.dimension_count"):
        if (size := _size(file, key, head_size)) != head_size:
            raise file.error(f"{key} is {size}, and only the keys' size, {head_size}, is supported")
    context = _size(file, f"{kind}.context_length")
    rope = _rope_parameters(file, kind)
    if (divisors := stored.pop("rope_freqs.weight", None)) is not None:
        rope = _with_divisors(file, rope, divisors, head_size, context)
    config = {
        "hidden_size": width,
        "intermediate_size": _size(file, f"{kind}.feed_forward_length"),
        "num_hidden_layers": _size(file, f"{kind}.block_count"),
        "num_attention_heads": heads,
        "num_key_value_heads": _size(file, f"{kind}.attention.head_count_kv", heads),
        "head_dim": head_size,
        "max_position_embeddings": context,
        "rms_norm_eps": file.need(f"{kind}.attention.layer_norm_rms_epsilon", float),
        "hidden_act": "silu",
        "rope_parameters": rope,
    }
    if kind != "qwen2":
        config["attention_bias"] = "blk.0.attn_q.bias" in stored
    if kind == "llama":
        config["mlp_bias"] = "blk.0.ffn_up.bias" in stored
    return config


def _rope_parameters(file: GgufFile, kind: str) -> dict[str, Any]:
    prefix = f"{kind}.rope.scaling."
    scaling = file.get(prefix + "type", str) or "linear"
    if scaling not in ("none", "linear"):
        raise file.error(f"rope scaling of type {scaling!r} is not supported")
    known = ("type", "factor", "original_context_length", "finetuned")
    for key in file.keys_under(prefix):
        if key.removeprefix(prefix) not in known:
            raise file.error(f"the setting {key} is not supported")
    rope = {"rope_type": "default", "rope_theta": file.get(f"{kind}.rope.freq_base", float) or 1e4}
    factor = file.get(prefix + "factor", float) or file.get(f"{kind}.rope.scale_linear", float) or 1
    if scaling == "linear" and factor != 1:
        rope |= {"rope_type": "linear", "factor": factor}
    return rope


def _with_divisors(
    file: GgufFile, rope: dict[str, Any], divisors: Tensor, head_size: int, context: int
) -> dict[str, Any]:
    """Of Llama 3's scaling, GGUF keeps only a divisor for each frequency.

    That is LongRoPE with one list for all lengths and no scale on the scores.
    """
    if isinstance(divisors, Quantized) or divisors.shape != (head_size // 2,):
        raise file.error(f"rope_freqs.weight should be {head_size // 2} floats")
    factors = (divisors.astype(np.float64) * rope.get("factor", 1)).tolist()
    return {
        "rope_type": "longrope",
        "rope_theta": rope["rope_theta"],
        "short_factor": factors,
        "long_factor": factors,
        "factor": 1.0,
        "attention_factor": 1.0,
        "original_max_position_embeddings": context,
    }


def _split_rotary_pairs(file: GgufFile, name: str, tensor: Tensor, head_size: int) -> Tensor:
    """GGUF's Llama rotates neighbouring rows of a head; Hugging Face's, rows half a head apart.

    Blocks never span rows, so quantised rows move as they are.
    """
    if not tensor.shape or tensor.shape[0] % head_size or head_size % 2:
        raise file.error(f"{name} has shape {tensor.shape}, which is not heads of {head_size}")
    order = np.arange(tensor.shape[0]).reshape(-1, head_size // 2, 2).swapaxes(1, 2).ravel()
    if isinstance(tensor, Quantized):
        return Quantized(tensor.blocks[order], tensor.format)
    return tensor[order]


def _rename(file: GgufFile, name: str, names: dict[str, str]) -> str:
    if match := _TENSOR_NAME.fullmatch(name):
        layer, stem, role = match.groups()
        if pattern := names.get(stem if layer is None else "blk.{}." + stem):
            return f"{pattern.format(layer)}.{role}"
    raise file.error(f"tensor {name!r} is no part of this architecture as tensorc has it")
