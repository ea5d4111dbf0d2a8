"""Small random models of the transformers library, as it builds them."""

import pytest
import torch
import transformers
from torch_support import padded_batch, random, relative_error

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


def test_resnet():
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1])
    model = build(transformers.AutoModelForImageClassification, config)
    images = random(2, 3, 33, 33)
    # A pass in training mode gives the batch norms statistics other than 0 and 1.
    model.train()(images)
    model.eval()
    assert relative_error(tc.compile(model, images)(images)["logits"], model(images).logits) < 1e-4
