"""GGUF files of a tiny random Llama. An edit changes a count, type, setting, size or offset."""

import os
import tempfile
from unittest import mock

import gguf
import numpy as np

import tensorc as tc
from mutations import damage
from tensorc.llm import compiler_process

WIDTH, HEADS = 32, 2
_TOKENS = ["<unk>", "<s>", "</s>", "a", "b", "ab", "▁", "▁a"]
_SHAPES = {
    "token_embd": (len(_TOKENS), WIDTH),
    "output_norm": (WIDTH,),
    **{f"blk.0.{name}_norm": (WIDTH,) for name in ("attn", "ffn")},
    **{f"blk.0.attn_{name}": (WIDTH // HEADS, WIDTH) for name in "kv"},
    **{f"blk.0.{name}": (WIDTH, WIDTH) for name in ("attn_q", "attn_output")},
    **{f"blk.0.ffn_{name}": (WIDTH, WIDTH) for name in ("gate", "up", "down")},
}


def _write(path, tokenizer, matrix_type):
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_custom_alignment(32)
    writer.add_block_count(1)
    writer.add_context_length(16)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(1)
    writer.add_rope_dimension_count(WIDTH // HEADS)
    writer.add_rope_freq_base(1e4)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model(tokenizer)
    writer.add_token_list(_TOKENS)
    writer.add_token_types([gguf.TokenType.CONTROL] * 3 + [gguf.TokenType.NORMAL] * 5)
    writer.add_eos_token_id(2)
    if tokenizer == "llama":
        writer.add_token_scores([-float(rank) for rank in range(len(_TOKENS))])
    else:
        writer.add_tokenizer_pre("gpt-2")
        writer.add_token_merges(["a b"])
    draw = np.random.default_rng(0)
    for name, shape in _SHAPES.items():
        kind = matrix_type if len(shape) == 2 else gguf.GGMLQuantizationType.F32
        data = gguf.quantize(draw.standard_normal(shape, np.float32) / 4, kind)
        writer.add_tensor(f"{name}.weight", data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_seeds(folder):
    kinds = gguf.GGMLQuantizationType
    return [
        _write(folder / "halves.gguf", "llama", kinds.F16),
        _write(folder / "blocks.gguf", "gpt2", kinds.Q8_0),
    ]


def header_bytes(seed):
    return int(gguf.GGUFReader(seed).data_offset)


def edit(content, draw):
    with tempfile.NamedTemporaryFile() as file:
        file.write(content)
        file.flush()
        # Each part of a field is a view of the file.
        reader = gguf.GGUFReader(file.name, "r+")
        fields = [*reader.fields.values(), *(tensor.field for tensor in reader.tensors)]
        parts = draw.choice(fields).parts
        part = draw.choice([parts[-1], draw.choice(parts)])
        position = draw.randrange(len(part))
        if part.dtype.kind == "f":
            part[position] = draw.choice(damage.FLOATS)
        else:
            new = draw.choice([damage.integer(int(part[position]), draw), draw.randrange(40)])
            part[position] = np.int64(new).astype(part.dtype)
        return reader.data.tobytes()


def _compile_here(request):
    return compiler_process._compile(request | {"file": os.dup(request["file"])})


def use(path, seed):
    # The compiler's own process would start cold, and would turn a crash into a `CompileError`.
    with mock.patch.object(compiler_process, "_compile_elsewhere", _compile_here):
        model = tc.llm.load(path, threads=1)
    model.logits([1, 3, 4])
    model.decode(model.encode("ab a"))
