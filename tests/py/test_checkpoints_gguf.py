"""GGUF files, as the `gguf` package writes them."""

import random

import gguf
import ml_dtypes
import numpy as np
import pytest
from checkpoint_support import (
    MODELS,
    add_byte_level,
    add_sentencepiece,
    convert,
    distance,
    logits_of,
    save_random_model,
    sentencepiece_vocabulary,
    some_tensors,
    texts,
    uncut_vocabulary,
    write_gguf,
)
from tokenizers import Tokenizer

import tensorc as tc
from tensorc.llm.checkpoints import CheckpointError, files, locate, read

Type = gguf.GGMLQuantizationType
KEYS = "model.layers.0.self_attn.k_proj.weight"
IDS = np.random.default_rng(0).integers(96, size=40).tolist()


def refusal(path):
    with pytest.raises(CheckpointError) as caught:
        read(locate(path))
    return str(caught.value)


@pytest.mark.parametrize("case", MODELS)
def test_transformers_gets_its_model_back(tmp_path, case):
    import torch
    import transformers

    original = save_random_model(case, tmp_path)
    convert.convert(tmp_path, tmp_path / "model.gguf", None)
    checkpoint = read(tmp_path / "model.gguf")
    assert ("lm_head.weight" in checkpoint.tensors) != original.config.tie_word_embeddings
    config = transformers.AutoConfig.for_model(**checkpoint.config | {"eos_token_id": None})
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    state = {name: torch.tensor(x) for name, x in checkpoint.tensors.items()}
    assert model.load_state_dict(state, strict=False).unexpected_keys == []
    assert distance(logits_of(model, IDS), logits_of(original, IDS)) < 1e-5


def test_rotary_layout(tmp_path):
    expected = logits_of(save_random_model("llama3 scaling, tied", tmp_path), IDS)
    convert.convert(tmp_path, tmp_path / "model.gguf", None)
    for name in ("model.safetensors", "model.gguf"):
        assert distance(tc.llm.load(tmp_path / name).logits(IDS), expected) < 1e-4


@pytest.mark.parametrize("kind", ["Q8_0", "Q4_0", "Q5_0", "Q4_K", "Q5_K", "Q6_K"])
def test_blocks_stay_as_they_are(tmp_path, kind):
    size, byte_count = gguf.GGML_QUANT_SIZES[Type[kind]]
    blocks = np.random.default_rng(0).integers(
        256, size=(128, 256 // size * byte_count), dtype="u1"
    )

    def change(writer):
        for name in ("blk.0.attn_k.weight", "blk.0.attn_v.weight"):
            writer.add_tensor(name, blocks, raw_dtype=Type[kind])

    tensors = read(write_gguf(tmp_path / "m.gguf", change)).tensors
    keys, values = tensors[KEYS], tensors[KEYS.replace("k_proj", "v_proj")]
    assert (keys.shape, keys.format) == (values.shape, values.format) == ((128, 256), kind.lower())
    assert not values.blocks.flags.writeable
    np.testing.assert_array_equal(values.blocks, blocks)
    heads = [rows for head in (blocks[:64], blocks[64:]) for rows in (head[0::2], head[1::2])]
    np.testing.assert_array_equal(keys.blocks, np.concatenate(heads))


@pytest.mark.parametrize(("kind", "dtype"), [("F16", np.float16), ("BF16", ml_dtypes.bfloat16)])
def test_half_precision(tmp_path, kind, dtype):
    values = some_tensors()["model.embed_tokens.weight"]

    def change(writer):
        stored = gguf.quantize(values, Type[kind])
        writer.add_tensor("token_embd.weight", stored, raw_dtype=Type[kind])

    found = read(write_gguf(tmp_path / "m.gguf", change)).tensors["model.embed_tokens.weight"]
    np.testing.assert_array_equal(found, values.astype(dtype), strict=True)


def test_split_files(tmp_path):
    write_gguf(tmp_path / "m.gguf", split_max_tensors=1)
    parts = tuple(tmp_path / f"m-0000{n}-of-00003.gguf" for n in (1, 2, 3))
    assert locate(tmp_path) == locate(parts[2]) == parts[0]
    checkpoint = read(parts[1])
    assert checkpoint.files == files(tmp_path) == parts
    for name, tensor in some_tensors().items():
        np.testing.assert_array_equal(checkpoint.tensors[name], tensor)
    parts[2].write_bytes(parts[1].read_bytes())
    assert "its parts do not belong together" in refusal(tmp_path)
    parts[1].unlink()
    assert f"lacks 1 of the model's 3 shards: {parts[1].name}" in refusal(tmp_path)
    assert "its model has 3 parts" in refusal(parts[0].rename(tmp_path / "renamed.gguf"))


def test_a_file_is_known_by_its_content(tmp_path):
    assert (
        read(locate(write_gguf(tmp_path / "sha256-12ab"))).tensors.keys() == some_tensors().keys()
    )


def add_blocks(kind):
    blocks = np.zeros((8, gguf.GGML_QUANT_SIZES[kind][1]), "u1")
    return lambda writer: writer.add_tensor("output.weight", blocks, raw_dtype=kind)


def with_tokenizer(change):
    return lambda writer: (add_byte_level(writer, "qwen2"), change(writer))


REFUSED = {
    "unknown architecture 'mamba'": lambda w: w.add_string("general.architecture", "mamba"),
    "unsupported block types: IQ4_XS (as in output.weight)": add_blocks(Type.IQ4_XS),
    "unsupported block types: Q5_1": add_blocks(Type.Q5_1),
    "mixture of experts": lambda w: w.add_expert_count(8),
    "not causal": lambda w: w.add_causal_attention(False),
    "it has no llama.block_count": lambda w: w.kv_data[0].pop("llama.block_count"),
    "head_count is 0": lambda w: w.add_head_count(0),
    "head_count_kv should be of type int": lambda w: w.add_head_count_kv([2, 1]),
    "dimension_count is 32": lambda w: w.add_rope_dimension_count(32),
    "type 'yarn'": lambda w: w.add_rope_scaling_type(gguf.RopeScalingType.YARN),
    "rope.scaling.attn_factor is not supported": lambda w: w.add_rope_scaling_attn_factors(2),
    "should be 32 floats": lambda w: w.add_tensor("rope_freqs.weight", np.ones(4, "f4")),
    "not heads of 64": lambda w: w.add_tensor("blk.0.attn_q.bias", np.ones(65, "f4")),
    "tensor 'blk.0.odd.weight'": lambda w: w.add_tensor("blk.0.odd.weight", np.ones(4, "f4")),
    "unknown tokenizer 'bert'": lambda w: w.add_tokenizer_model("bert"),
    "unknown pre-tokenizer 'novel'": lambda w: add_byte_level(w, "novel"),
    "does not name its pre-tokenizer": lambda w: add_byte_level(w, None),
    "the merge 'a zz'": with_tokenizer(lambda w: w.add_token_merges(["a zz"])),
    "lacks their types": with_tokenizer(lambda w: w.add_token_types([1])),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_is_not_supported_is_named(tmp_path, message):
    assert message in refusal(write_gguf(tmp_path / "m.gguf", REFUSED[message]))


def test_big_endian(tmp_path):
    assert "big-endian" in refusal(write_gguf(tmp_path / "m.gguf", endianess=gguf.GGUFEndian.BIG))


def test_damage_gives_an_error_or_a_checkpoint(tmp_path):
    def change(writer):
        writer.add_tokenizer_model("llama")
        writer.add_token_list(["<unk>", "<s>", "</s>", "a", "b", "ab"])
        writer.add_token_types([2, 3, 3, 1, 1, 1])
        writer.add_token_scores([0.0, 0.0, 0.0, -1.0, -2.0, 0.0])

    path = write_gguf(tmp_path / "m.gguf", change)
    content, header = path.read_bytes(), gguf.GGUFReader(path).data_offset
    for length in (*range(0, header, 37), len(content) // 2, len(content) - 1):
        path.write_bytes(content[:length])
        assert "truncated" in refusal(path)
    draw, refused = random.Random(0), 0
    for _ in range(400):
        damaged = bytearray(content)
        damaged[draw.randrange(header)] = draw.choice([0, 1, 9, 255, draw.randrange(256)])
        path.write_bytes(damaged)
        try:
            read(path)
        except CheckpointError:
            refused += 1
    assert refused > 150


def text_of(tmp_path, change):
    text = read(write_gguf(tmp_path / "m.gguf", change)).text
    return text, Tokenizer.from_str(text.tokenizer_json)


@pytest.mark.parametrize(("pre", "name"), [("gpt-2", "GPT2Tokenizer"), ("qwen2", "Qwen2Tokenizer")])
def test_byte_level_ids_are_those_of_transformers(tmp_path, pre, name):
    import transformers

    tokens, merges = uncut_vocabulary()
    vocabulary = {token: id_ for id_, token in enumerate([*tokens, "<|endoftext|>"])}
    oracle = getattr(transformers, name)(vocab=vocabulary, merges=merges)
    _, tokenizer = text_of(tmp_path, lambda writer: add_byte_level(writer, pre))
    for text in texts(300, extra=["<|endoftext|>"]):
        assert tokenizer.encode(text).ids == oracle.encode(text)
        assert tokenizer.decode(oracle.encode(text), skip_special_tokens=False) == text


@pytest.mark.parametrize("pre", ["tekken", "gpt-4o"])
def test_words_are_cut_at_capitals_in_any_script(tmp_path, pre):
    _, tokenizer = text_of(tmp_path, lambda writer: add_byte_level(writer, pre))
    expected = ["then", "Привет", "Écoleß", "HTTP"]
    text = "".join(expected)
    words = [text[slice(*span)] for _, span in tokenizer.pre_tokenizer.pre_tokenize_str(text)]
    assert words == expected


def test_sentencepiece_ids_are_those_of_transformers(tmp_path):
    import transformers
    from transformers.tokenization_utils_base import generate_merges

    tokens, scores, _ = sentencepiece_vocabulary()
    vocabulary = {token: id_ for id_, token in enumerate(tokens)}
    merges = generate_merges(vocabulary, dict(zip(tokens, scores, strict=True)))
    oracle = transformers.LlamaTokenizer(vocab=vocabulary, merges=merges, add_bos_token=True)
    text, tokenizer = text_of(tmp_path, add_sentencepiece)
    assert text.stop_ids == (2,)
    for sample in texts(300):
        # Unlike SentencePiece, transformers adds no space to a text that begins with one.
        assert tokenizer.encode(sample.lstrip(" ")).ids == oracle.encode(sample.lstrip(" "))
        assert tokenizer.decode(tokenizer.encode(sample).ids) == sample


@pytest.mark.parametrize(
    ("pre", "stated", "adds_bos"),
    [("llama-bpe", None, 1), ("llama-bpe", False, 0), ("qwen2", None, 0), ("qwen2", True, 1)],
)
def test_special_tokens(tmp_path, pre, stated, adds_bos):
    def change(writer):
        add_byte_level(writer, pre)
        writer.add_chat_template("{{ bos_token }}é")
        writer.add_bool("tokenizer.ggml.normalizer.nfc", True)
        if stated is not None:
            writer.add_add_bos_token(stated)

    text, tokenizer = text_of(tmp_path, change)
    eos, bos, end, think = len(uncut_vocabulary()[0]) + np.arange(4)
    assert text.chat_template == "{{ bos_token }}é"
    assert text.special_tokens == {"bos_token": "<|im_start|>", "eos_token": "<|endoftext|>"}
    assert text.stop_ids == (eos, end)
    assert tokenizer.encode("<think><|im_end|>").ids == [bos] * adds_bos + [think, end]
    assert tokenizer.decode([bos, think, end]) == "<think>"
    assert tokenizer.encode("e\N{COMBINING ACUTE ACCENT}").ids == tokenizer.encode("é").ids
