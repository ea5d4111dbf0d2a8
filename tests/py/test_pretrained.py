"""Pretrained models, as transformers loads them, against eager. The first run downloads them."""

import collections
import itertools

import pytest
import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn
from torch_support import assert_close, padded_batch, random, relative_error

import tensorc as tc
from tensorc.runtime import InputError, load

pytestmark = pytest.mark.slow

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
GPT2 = "openai-community/gpt2"
RESNET = "microsoft/resnet-50"
VIT = "google/vit-base-patch16-224"
TOKENS = {0: "batch", 1: "seq"}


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
    dynamic = {0: TOKENS, "attention_mask": TOKENS}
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


@pytest.mark.parametrize("name", ["google-bert/bert-base-uncased", "FacebookAI/roberta-base"])
def test_text_encoders_on_padded_batches(name):
    model = transformers.AutoModel.from_pretrained(name)

    def inputs(batch, length):
        ids, mask = padded_batch(batch, length, 30000)
        return {
            "input_ids": ids.where(mask == 1, model.config.pad_token_id),
            "attention_mask": mask,
        }

    example = inputs(1, 8)
    program = tc.compile(model, kwargs=example, dynamic=dict.fromkeys(example, TOKENS))
    for size in [(1, 1), (3, 37)]:
        assert_close(program(**inputs(*size)), model(**inputs(*size)))


def test_vit():
    model = transformers.AutoModelForImageClassification.from_pretrained(VIT)
    images = random(1, 3, 224, 224)
    program = tc.compile(model, kwargs={"pixel_values": torch.zeros_like(images)})
    assert_close(program(pixel_values=images), model(pixel_values=images))


def test_whisper_encoder_and_decoder():
    model = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")

    def inputs(length):
        ids, _ = padded_batch(1, length, 50000)
        return {"input_features": random(1, 80, 3000) / 2, "decoder_input_ids": ids}

    program = tc.compile(model, kwargs=inputs(4), dynamic={"decoder_input_ids": {1: "seq"}})
    for length in (1, 11):
        assert_close(program(**inputs(length)), model(**inputs(length)))


def test_flan_t5():
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained("google/flan-t5-small")

    def inputs(batch, length, answered):
        ids, mask = padded_batch(batch, length, 32000)
        answer, _ = padded_batch(batch, answered, 32000)
        return {"input_ids": ids * mask, "attention_mask": mask, "decoder_input_ids": answer}

    dynamic = dict.fromkeys(["input_ids", "attention_mask"], TOKENS)
    dynamic["decoder_input_ids"] = {0: "batch", 1: "answered"}
    program = tc.compile(model, kwargs=inputs(2, 8, 3), dynamic=dynamic)
    for size in [(1, 5, 1), (3, 37, 9)]:
        assert_close(program(**inputs(*size)), model(**inputs(*size)))


class Residual(nn.Module):
    def __init__(self, before, after):
        super().__init__()
        stride = after // before
        self.conv1 = nn.Conv2d(before, after, 3, stride, 1, bias=False)
        self.conv2 = nn.Conv2d(after, after, 3, 1, 1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(after), nn.BatchNorm2d(after)
        shortcut = [nn.Conv2d(before, after, 1, stride, bias=False), nn.BatchNorm2d(after)]
        self.downsample = nn.Sequential(*shortcut if stride > 1 else [])

    def forward(self, x):
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        y += self.downsample(x)
        return y.relu_()


def test_resnet18():
    layers = {
        "conv1": nn.Conv2d(3, 64, 7, 2, 3, bias=False),
        "bn1": nn.BatchNorm2d(64),
        "relu": nn.ReLU(inplace=True),
        "pool": nn.MaxPool2d(3, 2, 1),
    }
    for n, (before, after) in enumerate(itertools.pairwise([64, 64, 128, 256, 512]), 1):
        layers[f"layer{n}"] = nn.Sequential(Residual(before, after), Residual(after, after))
    layers |= {"mean": nn.AdaptiveAvgPool2d(1), "flatten": nn.Flatten(), "fc": nn.Linear(512, 1000)}
    model = nn.Sequential(collections.OrderedDict(layers)).eval()
    model.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    program = tc.compile(model, torch.zeros(1, 3, 224, 224), dynamic={0: {0: "batch"}})
    for batch in (1, 2):
        images = random(batch, 3, 224, 224)
        assert relative_error(program(images), model(images)) < 1e-4
