"""Tiny checkpoints, tokenizers and texts, for the tests of reading them."""

import functools
import json
import random
import sys
from pathlib import Path

import gguf
import numpy as np
import safetensors.numpy
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

sys.path.insert(0, str(Path(__file__).parents[2]))

from benchmarks.llama import convert

CONFIG = {
    "model_type": "llama",
    "vocab_size": 8,
    "hidden_size": 256,
    "intermediate_size": 256,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
    "rms_norm_eps": 1e-5,
    "rope_theta": 1e4,
    "eos_token_id": 2,
}
LLAMA3 = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
LINEAR = {"rope_type": "linear", "rope_theta": 1e3, "factor": 2.0}
MODELS = {
    "llama": ("llama", {}),
    "llama3 scaling, tied": ("llama", {"rope_parameters": LLAMA3, "tie_word_embeddings": True}),
    "linear scaling, biases": (
        "llama",
        {"rope_parameters": LINEAR, "attention_bias": True, "mlp_bias": True},
    ),
    "qwen2": ("qwen2", {}),
    "qwen3": ("qwen3", {"head_dim": 32}),
    "gpt2": ("gpt2", {}),
}
_PIECES = [
    *(" ", " ", "  ", " " * 9, "\n", "\r\n", "\t", "\N{NO-BREAK SPACE}", "...", ",", "/", "_", "$"),
    *("the", "then", "Hello", "WORLD", "camelCase", "'s", "'LL", "'re", "12345", "7", "3.14", "²"),
    *("é", "ß", "Привет", "中文", "한국", "🙂", "—"),
]


def texts(count, seed=0, extra=()):
    """Runs of pieces that pre-tokenizers cut in different places."""
    draw, pieces = random.Random(seed), [*_PIECES, *extra]
    return ["".join(draw.choices(pieces, k=draw.randint(0, 12))) for _ in range(count)]


@functools.cache
def uncut_vocabulary():
    """Tokens and merges that were learnt across words, so that every cut changes the ids."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    trainer = trainers.BpeTrainer(
        vocab_size=1200, initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False
    )
    tokenizer.train_from_iterator(texts(1500, seed=1), trainer)
    model = json.loads(tokenizer.to_str())["model"]
    return sorted(model["vocab"], key=model["vocab"].get), list(map(tuple, model["merges"]))


@functools.cache
def sentencepiece_vocabulary():
    """Tokens in the order of their rank, their scores and their types."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    corpus = [text.replace("🙂", "").replace("\n", "") for text in texts(1500, seed=1)]
    tokenizer.train_from_iterator(corpus, trainers.BpeTrainer(vocab_size=400, show_progress=False))
    learnt = sorted(tokenizer.get_vocab(), key=lambda x: (len(x) == 1, tokenizer.token_to_id(x)))
    spaces = ["▁" * count for count in (2, 4, 3)]
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *spaces, *learnt]
    scores = [0.0] * 259 + [-1e9] * len(spaces) + [-float(rank) for rank in range(len(learnt))]
    kinds = gguf.TokenType
    types = [kinds.UNKNOWN, kinds.CONTROL, kinds.CONTROL, *[kinds.BYTE] * 256]
    return tokens, scores, types + [kinds.NORMAL] * (len(tokens) - len(types))


def add_byte_level(writer, pre):
    """Ends with the tokens <|endoftext|>, <|im_start|>, <|im_end|> and <think>."""
    tokens, merges = uncut_vocabulary()
    kinds = gguf.TokenType
    writer.add_tokenizer_model("gpt2")
    if pre is not None:
        writer.add_tokenizer_pre(pre)
    writer.add_token_list([*tokens, "<|endoftext|>", "<|im_start|>", "<|im_end|>", "<think>"])
    writer.add_token_types(
        [kinds.NORMAL] * len(tokens) + [kinds.CONTROL] * 3 + [kinds.USER_DEFINED]
    )
    writer.add_token_merges(list(map(" ".join, merges)))
    writer.add_eos_token_id(len(tokens))
    writer.add_bos_token_id(len(tokens) + 1)


def add_sentencepiece(writer):
    tokens, scores, types = sentencepiece_vocabulary()
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens)
    writer.add_token_scores(scores)
    writer.add_token_types(types)


def some_tensors(dtype=np.float32):
    draw = np.random.default_rng(0)
    shapes = {
        "model.embed_tokens.weight": (8, 256),
        "model.layers.0.self_attn.k_proj.weight": (128, 256),
        "model.norm.weight": (256,),
    }
    return {name: draw.standard_normal(shape).astype(dtype) for name, shape in shapes.items()}


def write_folder(folder, tensors=None, **settings):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(CONFIG | settings))
    safetensors.numpy.save_file(tensors or some_tensors(), folder / "model.safetensors")
    return folder


def shard(folder):
    """Replaces model.safetensors by a file for each tensor, and their index."""
    tensors = safetensors.numpy.load_file(folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    places = {x: f"model-{n:05}-of-{len(tensors):05}.safetensors" for n, x in enumerate(tensors, 1)}
    for name, file in places.items():
        safetensors.numpy.save_file({name: tensors[name]}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    return folder


def write_gguf(path, change=None, **options):
    """`change` gets the writer, and may add or replace settings and tensors."""
    source = write_folder(path.parent / ".source")
    writer = convert.start(source, path, None, **options)
    if change:
        change(writer)
    for name, tensor in convert.tensors(source).items():
        if not any(name in part for part in writer.tensors):
            writer.add_tensor(name, tensor)
    convert.finish(writer)
    return path


def save_random_model(case, folder, **sizes):
    """A whole model with 4 query heads and 2 key heads, as transformers makes and saves it."""
    import torch
    import transformers

    kind, settings = MODELS[case]
    common = {
        "vocab_size": 96,
        "hidden_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "max_position_embeddings": 64,
        "bos_token_id": 1,
        "eos_token_id": 2,
    }
    if kind != "gpt2":
        common |= {"num_key_value_heads": 2, "intermediate_size": 2 * sizes.get("hidden_size", 64)}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **common | settings | sizes)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    # As initialised, biases are 0, norms are 1, and attention is too even to show a wrong rotation.
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += torch.randn_like(parameter) * config.hidden_size**-0.5
    model.save_pretrained(folder)
    return model


def logits_of(model, ids):
    import torch

    with torch.no_grad():
        return model(torch.tensor([ids])).logits[0].numpy()


def distance(actual, expected):
    assert actual.shape == expected.shape
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)
