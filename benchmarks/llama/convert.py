"""Writes a model that transformers saved as a float32 GGUF file, laid out as llama.cpp reads it.

It shares nothing with tensorc's reader: names come from the `gguf` package's own table.
"""

import json
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401  (gives NumPy, and so safetensors, bfloat16)
import numpy as np
import safetensors.numpy

from benchmarks.harness import Array

_ARCHITECTURES = {name: member for member, name in gguf.MODEL_ARCH_NAMES.items()}


def convert(folder: Path, path: Path, pre_tokenizer: str | None) -> None:
    """`pre_tokenizer` is llama.cpp's name for it, or None to leave the tokenizer out."""
    writer = start(folder, path, pre_tokenizer)
    for name, tensor in tensors(folder).items():
        writer.add_tensor(name, tensor)
    finish(writer)


def start(folder: Path, path: Path, pre_tokenizer: str | None, **options: Any) -> gguf.GGUFWriter:
    """A writer that holds all but the tensors."""
    config = _config(folder)
    writer = gguf.GGUFWriter(path, config["model_type"], **options)
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    writer.add_vocab_size(config["vocab_size"])
    (_add_gpt2_settings if config["model_type"] == "gpt2" else _add_llama_settings)(writer, config)
    if pre_tokenizer is None:
        writer.add_tokenizer_model("none")
    else:
        _add_tokenizer(writer, folder, pre_tokenizer, config["vocab_size"])
    return writer


def finish(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def tensors(folder: Path) -> dict[str, Array]:
    config = _config(folder)
    kind = config["model_type"]
    layers = config["n_layer" if kind == "gpt2" else "num_hidden_layers"]
    names = gguf.get_tensor_name_map(_ARCHITECTURES[kind], layers)
    converted = {}
    for name, stored in safetensors.numpy.load_file(folder / "model.safetensors").items():
        if name.endswith((".attn.bias", ".attn.masked_bias")):
            continue
        tensor = stored.astype(np.float32)
        if kind == "gpt2" and ".c_" in name:
            tensor = np.ascontiguousarray(tensor.T)
        if kind == "llama" and (".q_proj." in name or ".k_proj." in name):
            # Rows that rotate together, half a head apart, become neighbours.
            halves = tensor.reshape(-1, 2, _head_size(config) // 2, *tensor.shape[1:])
            tensor = np.stack([halves[:, 0], halves[:, 1]], axis=2).reshape(tensor.shape)
        converted[names.get_name(name, (".weight", ".bias")) or name] = tensor
    if _rope(config).get("rope_type") == "llama3":
        converted["rope_freqs.weight"] = _llama3_divisors(_rope(config), _head_size(config))
    return converted


def _config(folder: Path) -> dict[str, Any]:
    return dict(json.loads((folder / "config.json").read_bytes()))


def _head_size(config: dict[str, Any]) -> int:
    return int(config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"])


def _rope(config: dict[str, Any]) -> dict[str, Any]:
    older = {"rope_theta": config.get("rope_theta"), **(config.get("rope_scaling") or {})}
    return config.get("rope_parameters") or older


def _add_gpt2_settings(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_block_count(config["n_layer"])
    writer.add_context_length(config["n_positions"])
    writer.add_embedding_length(config["n_embd"])
    writer.add_feed_forward_length(config.get("n_inner") or 4 * config["n_embd"])
    writer.add_head_count(config["n_head"])
    writer.add_layer_norm_eps(config["layer_norm_epsilon"])


def _add_llama_settings(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_key_length(_head_size(config))
    writer.add_value_length(_head_size(config))
    writer.add_rope_dimension_count(_head_size(config))
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    rope = _rope(config)
    writer.add_rope_freq_base(rope["rope_theta"])
    if rope.get("rope_type") == "linear":
        writer.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
        writer.add_rope_scaling_factor(rope["factor"])


def _llama3_divisors(rope: dict[str, Any], head_size: int) -> Array:
    """Slow frequencies are divided by the factor, fast ones kept, and those between blended."""
    frequencies = rope["rope_theta"] ** -(np.arange(0, head_size, 2) / head_size)
    turns = rope["original_max_position_embeddings"] * frequencies / (2 * np.pi)
    kept = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
    return np.asarray(1 / (kept + (1 - kept) / rope["factor"]), np.float32)


def _add_tokenizer(writer: gguf.GGUFWriter, folder: Path, pre_tokenizer: str, size: int) -> None:
    saved = json.loads((folder / "tokenizer.json").read_bytes())
    entries = {id_: (f"[PAD{id_}]", gguf.TokenType.UNUSED) for id_ in range(size)}
    entries |= {id_: (x, gguf.TokenType.NORMAL) for x, id_ in saved["model"]["vocab"].items()}
    for added in saved["added_tokens"]:
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        entries[added["id"]] = added["content"], kind
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre_tokenizer)
    writer.add_token_list([token for token, _ in entries.values()])
    writer.add_token_types([kind for _, kind in entries.values()])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)
