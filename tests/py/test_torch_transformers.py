"""Small random models of the transformers library, as it builds them."""

import inspect

import pytest
import torch
import transformers
from torch_support import assert_close, padded_batch, random, relative_error

import tensorc as tc
from tensorc.runtime import InputError

TOKENS = {0: "batch", 1: "seq"}
SIZES = {
    "vocab_size": 50,
    "hidden_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "max_position_embeddings": 40,
}


def build(auto_class, config):
    torch.manual_seed(0)
    return auto_class.from_config(config).eval()


def test_bert_at_every_size():
    model = build(transformers.AutoModel, transformers.BertConfig(**SIZES, intermediate_size=48))
    ids, mask = padded_batch(1, 1, 50)
    dynamic = {0: TOKENS, "attention_mask": TOKENS}
    program = tc.compile(model, ids, kwargs={"attention_mask": mask}, dynamic=dynamic)
    for size in [(1, 1), (3, 17), (2, 1), (8, 40)]:
        ids, mask = padded_batch(*size, 50)
        actual, expected = program(ids, attention_mask=mask), model(ids, attention_mask=mask)
        assert list(actual) == list(expected)
        assert all(relative_error(actual[key], expected[key]) < 1e-4 for key in expected)
    ids, mask = padded_batch(1, 41, 50)
    with pytest.raises(InputError, match="seq = 41"):
        program(ids, attention_mask=mask)


@pytest.mark.parametrize(
    "config",
    [
        transformers.GPT2Config(**SIZES),
        transformers.LlamaConfig(**SIZES, intermediate_size=48, num_key_value_heads=2),
    ],
    ids=["gpt2", "llama"],
)
def test_language_models_and_their_caches(config):
    model = build(transformers.AutoModelForCausalLM, config)
    ids, _ = padded_batch(2, 9, 50)
    actual, expected = tc.compile(model, ids)(ids), model(ids)
    assert list(actual) == list(expected)
    logits, cache = actual.values()
    assert relative_error(logits, expected.logits) < 1e-4
    assert relative_error(cache["layers"][0]["keys"], expected[1].layers[0].keys) < 1e-4


@pytest.mark.slow
@torch.no_grad()
def test_a_cache_goes_from_one_call_to_the_next():
    config = transformers.LlamaConfig(**SIZES, intermediate_size=48, num_key_value_heads=2)
    model = build(transformers.AutoModelForCausalLM, config)
    ids, _ = padded_batch(2, 9, 50)
    # The cache has had several names.
    _, (name, theirs) = model(ids[:, :5]).items()
    dynamic = {name: {2: "past"}}
    step = tc.compile(model, ids[:, :1], kwargs={name: theirs}, dynamic=dynamic)
    ours = tc.compile(model, ids[:, :5])(ids[:, :5])[name]
    for token in ids[:, 5:].split(1, 1):
        actual = step(token, **{name: ours})
        assert_close(actual, model(token, **{name: theirs}))
        ours = actual[name]
    with pytest.raises(InputError, match=r"must be a dict with the keys \['layers'\]"):
        step(token, **{name: theirs})


@pytest.mark.slow
@torch.no_grad()
def test_an_encoders_output_is_the_decoders_input():
    config = transformers.T5Config(vocab_size=50, d_model=32, d_kv=8, d_ff=48, num_layers=1)
    model = build(transformers.AutoModelForSeq2SeqLM, config)
    ids, _ = padded_batch(2, 9, 50)
    inputs = {"encoder_outputs": model.encoder(ids), "decoder_input_ids": ids[:, :3]}
    program = tc.compile(model, kwargs={**inputs, "return_dict": False, "use_cache": False})
    inputs["encoder_outputs"] = model.encoder(ids.flip(1))
    assert_close(program(**inputs), model(**inputs, return_dict=False, use_cache=False))


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "limit"), [(torch.float16, 2e-3), (torch.bfloat16, 1.6e-2)])
@torch.no_grad()
def test_half_precision(dtype, limit):
    config = transformers.LlamaConfig(**SIZES, intermediate_size=48, num_key_value_heads=2)
    model = build(transformers.AutoModelForCausalLM, config).to(dtype)
    ids, mask = padded_batch(2, 9, 50)
    actual = tc.compile(model, ids, kwargs={"attention_mask": mask})(ids, attention_mask=mask)
    assert f"torch.{actual['logits'].dtype}" == str(dtype)
    assert_close(actual, model(ids, attention_mask=mask), limit)


@pytest.mark.slow
@torch.no_grad()
def test_a_saved_export_keeps_its_keywords_and_its_outputs(tmp_path):
    model = build(transformers.AutoModel, transformers.BertConfig(**SIZES, intermediate_size=48))

    def inputs(*size):
        return dict(zip(["input_ids", "attention_mask"], padded_batch(*size, 50), strict=True))

    axes = {0: torch.export.Dim("batch"), 1: torch.export.Dim("seq", max=40)}
    shapes = dict.fromkeys(inputs(2, 6), axes)
    exported = torch.export.export(model, (), inputs(2, 6), dynamic_shapes=shapes)
    torch.export.save(exported, tmp_path / "bert.pt2")
    assert_close(tc.compile(tmp_path / "bert.pt2")(**inputs(3, 11)), model(**inputs(3, 11)))


TEXT = {**SIZES, "intermediate_size": 48, "pad_token_id": 0}
IMAGES = {"image_size": 32, "patch_size": 8}
ARCHITECTURES = {
    "qwen2": {**TEXT, "num_key_value_heads": 2},
    "mistral": {**TEXT, "num_key_value_heads": 2, "sliding_window": 4},
    "mixtral": {**TEXT, "num_key_value_heads": 2, "experts_implementation": "batched_mm"},
    "deberta-v2": {**TEXT, "relative_attention": True, "pos_att_type": ["p2c", "c2p"]},
    "mpnet": TEXT,
    "clip": {"text_config": {**TEXT, "eos_token_id": 49}, "vision_config": {**TEXT, **IMAGES}},
    "convnext": {"hidden_sizes": [8, 16], "depths": [1, 1], "num_stages": 2},
    "swin": {**IMAGES, "embed_dim": 8, "depths": [2], "num_heads": [2], "window_size": 2},
    "wav2vec2": {**TEXT, "conv_dim": [8, 8], "conv_stride": [5, 2], "conv_kernel": [10, 3]},
}


@pytest.mark.slow
@pytest.mark.parametrize("name", ARCHITECTURES)
@torch.no_grad()
def test_architectures(name):
    config = transformers.AutoConfig.for_model(name, **ARCHITECTURES[name])
    model = build(transformers.AutoModel, config)
    taken = inspect.signature(model.forward).parameters

    def inputs(batch, length):
        if "input_values" in taken:
            return {"input_values": random(batch, 80 + 40 * length)}
        ids, mask = padded_batch(batch, length, 50)
        text = {"input_ids": ids, "attention_mask": mask} if "input_ids" in taken else {}
        return text | (
            {"pixel_values": random(batch, 3, 32, 32)} if "pixel_values" in taken else {}
        )

    example = inputs(2, 6)
    dynamic = {key: {0: "batch"} if key == "pixel_values" else TOKENS for key in example}
    program = tc.compile(model, kwargs=example, dynamic=dynamic)
    for size in [(3, 11), (1, 1)]:
        assert_close(program(**inputs(*size)), model(**inputs(*size)))


def test_resnet():
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1])
    model = build(transformers.AutoModelForImageClassification, config)
    images = random(2, 3, 33, 33)
    # A pass in training mode gives the batch norms statistics other than 0 and 1.
    model.train()(images)
    model.eval()
    assert relative_error(tc.compile(model, images)(images)["logits"], model(images).logits) < 1e-4
