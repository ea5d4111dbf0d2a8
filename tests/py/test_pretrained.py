"""Pretrained models, as transformers loads them, against eager. The first run downloads them."""

import pytest
import torch
import transformers
from torch_support import padded_batch, random, relative_error

import tensorc as tc
from tensorc.runtime import InputError, load

pytestmark = pytest.mark.slow

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
GPT2 = "openai-community/gpt2"
RESNET = "microsoft/resnet-50"


def assert_close(actual, expected):
    assert list(actual) == list(expected)
    for key, value in expected.items():
        if isinstance(value, torch.Tensor):
            assert relative_error(actual[key], value) < 1e-4, key
            continue
        for ours, theirs in zip(actual[key]["layers"], value.layers, strict=True):
            assert relative_error(ours["keys"], theirs.keys) < 1e-4
            assert relative_error(ours["values"], theirs.values) < 1e-4


@pytest.mark.parametrize(
    ("name", "auto_class"),
    [
        (MINILM, "AutoModel"),
        (GPT2, "AutoModel"),
        (GPT2, "AutoModelForCausalLM"),
        (RESNET, "AutoModel"),
        (RESNET, "AutoModelForImageClassification"),
    ],
)
def test_matches_eager(name, auto_class):
    model = getattr(transformers, auto_class).from_pretrained(name)
    x = random(1, 3, 224, 224) if name == RESNET else padded_batch(1, 128, 30000)[0]
    program = tc.compile(model, torch.zeros_like(x))
    assert_close(program(x.numpy()), model(x))


def test_minilm_compiled_once_serves_every_size(tmp_path):
    model = transformers.AutoModel.from_pretrained(MINILM)
    ids, mask = padded_batch(1, 128, 30000)
    tokens = {0: "batch", 1: "seq"}
    dynamic = {0: tokens, "attention_mask": tokens}
    compiled = tc.compile(model, ids, kwargs={"attention_mask": mask}, dynamic=dynamic)
    compiled.save(tmp_path / "minilm.tcx")
    program = load(tmp_path / "minilm.tcx")
    for size in [(1, 1), (3, 17), (8, 128)]:
        ids, mask = padded_batch(*size, 30000)
        actual = program(ids.numpy(), attention_mask=mask.numpy())
        assert_close(actual, model(ids, attention_mask=mask))
    ids, mask = padded_batch(1, 513, 30000)
    with pytest.raises(InputError, match="seq = 513"):
        program(ids.numpy(), attention_mask=mask.numpy())
