"""Against llama.cpp, on the same files. `make test-llama` builds it and runs these."""

import importlib
from pydoc_data.topics import topics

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
    texts,
    write_gguf,
)
from tokenizers import Tokenizer

import tensorc as tc
from tensorc.llm import checkpoints
from tensorc.llm.checkpoints.gguf_tokenizer import PRE_TOKENIZERS

pytestmark = pytest.mark.slow

PROSE = topics["execmodel"] + topics["naming"] + topics["compound"]
IDS = np.random.default_rng(0).integers(96, size=40).tolist()


@pytest.fixture(scope="module")
def peer():
    pytest.importorskip("llama_cpp", reason="`make test-llama` builds it")
    return importlib.import_module("benchmarks.llama.peer")


def their_logits(peer, path, ids):
    with peer.Model(path) as model, peer.Session(model, len(ids), 2, False) as session:
        return session.logits(ids)


def perplexity(logits, ids):
    losses = [
        np.log(np.exp(row - row.max()).sum(dtype=np.float64)) + row.max() - row[id_]
        for row, id_ in zip(logits[:-1], ids[1:], strict=True)
    ]
    return np.exp(np.mean(losses))


@pytest.mark.parametrize("kind", ["q8_0", "q4_0", "q4_k_m"])
def test_perplexity(peer, kind):
    from benchmarks.llama import files

    path = files.smollm2(kind)
    model = tc.llm.load(path)
    ids = model.encode(PROSE)[:2000]
    assert len(ids) == 2000
    ours, theirs = (
        perplexity(model.logits(ids), ids),
        perplexity(their_logits(peer, path, ids), ids),
    )
    print(f"{kind}: perplexity {ours:.3f}, and {theirs:.3f} in llama.cpp")
    assert theirs < 30
    assert ours == pytest.approx(theirs, rel=0.02)


@pytest.mark.parametrize("case", MODELS)
def test_all_three_read_a_file_alike(peer, tmp_path, case):
    """So the layout that the quick tests write is llama.cpp's. Its KV cache is float16."""
    expected, path = logits_of(save_random_model(case, tmp_path), IDS), tmp_path / "model.gguf"
    convert.convert(tmp_path, path, None)
    assert distance(their_logits(peer, path, IDS), expected) < 3e-3
    assert distance(tc.llm.load(path).logits(IDS), expected) < 1e-4


@pytest.mark.parametrize(
    ("case", "kind"),
    [
        ("llama", "f16"),
        ("llama", "q5_0"),
        ("llama", "q5_k_m"),
        ("qwen3", "q4_k_m"),
        ("gpt2", "q8_0"),
    ],
)
def test_quantised_files(peer, tmp_path, case, kind):
    """Rounding activations moves the logits by about 1%, and a wrong layout by about 100%."""
    save_random_model(
        case, tmp_path, hidden_size=256, **{"head_dim": 64} if case == "qwen3" else {}
    )
    convert.convert(tmp_path, tmp_path / "f32.gguf", None)
    peer.quantize(tmp_path / "f32.gguf", path := tmp_path / "model.gguf", kind)
    assert distance(tc.llm.load(path).logits(IDS), their_logits(peer, path, IDS)) < 0.05


@pytest.mark.parametrize("pre", [*PRE_TOKENIZERS, "sentencepiece"])
def test_each_pre_tokenizer(peer, tmp_path, pre):
    is_pieces = pre == "sentencepiece"
    change = add_sentencepiece if is_pieces else lambda writer: add_byte_level(writer, pre)
    path = write_gguf(tmp_path / "m.gguf", change)
    text = checkpoints.read(path).text
    tokenizer = Tokenizer.from_str(text.tokenizer_json)
    with peer.Model(path, vocabulary_only=True) as model:
        assert set(text.stop_ids) == model.stop_ids()
        for sample in texts(500, extra=["<|im_end|>", "<think>", "</s>"]):
            if pre in ("tekken", "pixtral", "gpt-4o", "llama4"):
                # These cut words at capitals, and llama.cpp knows the case of ASCII letters only.
                sample = "".join(x for x in sample if x.isascii() or x.lower() == x.upper())
            assert tokenizer.encode(sample).ids == model.tokenize(sample), ascii(sample)


@pytest.mark.parametrize(
    ("name", "pre"),
    [("HuggingFaceTB/SmolLM2-135M-Instruct", "smollm"), ("openai-community/gpt2", "gpt-2")],
)
def test_real_tokenizers(peer, tmp_path, name, pre):
    import transformers

    folder, path = checkpoints.locate(name).parent, tmp_path / "model.gguf"
    writer = convert.start(folder, path, pre)
    writer.add_tensor("token_embd.weight", np.zeros((1, 1), "f4"))
    convert.finish(writer)
    original = Tokenizer.from_file(str(folder / "tokenizer.json"))
    settings = transformers.AutoTokenizer.from_pretrained(folder)
    samples = [PROSE, *texts(500, extra=["<|im_end|>", "<|endoftext|>"])]
    expected = [original.encode(sample).ids for sample in samples]
    with peer.Model(path, vocabulary_only=True) as model:
        assert list(map(model.tokenize, samples)) == expected
    for source in (folder, path):
        text = checkpoints.read(source).text
        tokenizer = Tokenizer.from_str(text.tokenizer_json)
        assert [tokenizer.encode(sample).ids for sample in samples] == expected
        assert text.chat_template == settings.chat_template
        assert text.special_tokens["bos_token"] == settings.bos_token
        assert text.stop_ids[0] == settings.eos_token_id
