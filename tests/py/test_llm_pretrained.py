"""Pretrained language models against transformers."""

import functools
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers
from building import assert_close
from generation_support import chat_ids, greedy, logits_of

import tensorc as tc
from tensorc.lowering import cache

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GPT2 = "openai-community/gpt2"
LONG_TEXT = (Path(__file__).parents[2] / "docs/architecture.md").read_text()

pytestmark = pytest.mark.slow


@functools.cache
def compiled(name):
    return tc.llm.load(name, "f32")


def oracle(name):
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    return model.eval(), transformers.AutoTokenizer.from_pretrained(name)


@pytest.mark.parametrize("name", [SMOL, GPT2])
def test_logits_and_greedy_ids_match(name):
    model, (wanted, tokenizer) = compiled(name), oracle(name)
    assert model.encode(LONG_TEXT) == tokenizer.encode(LONG_TEXT)
    for ids in (model.encode("The sky is blue because"), model.encode(LONG_TEXT)[:1000]):
        # GPT-2 has 1,024 positions.
        count = min(64, model.context - len(ids))
        assert_close(model.logits(ids), logits_of(wanted, ids), 1e-4)
        found = list(model.generate_ids(ids, count, stop_at_eos=False))
        assert found == greedy(wanted, ids, count, stop_at_eos=False)


def test_a_chat_matches():
    chat, (wanted, tokenizer) = compiled(SMOL).chat(), oracle(SMOL)
    for text in ("Say 'good morning' in Japanese.", "Why is the sky blue?"):
        ids = chat_ids(tokenizer, [*chat.messages, {"role": "user", "content": text}])
        reply = tokenizer.decode(greedy(wanted, ids, 24), skip_special_tokens=True)
        assert "".join(chat.send(text, 24)) == reply.rstrip("\ufffd")


PEAK = """
import re, sys, tensorc as tc
model = tc.llm.load(sys.argv[1], "q8_0", context=1100)
list(model.generate(model.decode(model.encode(sys.stdin.read())[:1000]), 32, 0.8, top_p=0.9))
model.save(sys.argv[2])
print(re.search(r"VmHWM:\\s*(\\d+) kB", open("/proc/self/status").read())[1])
"""


def test_the_first_start_stays_within_weights_and_cache_and_200_mb(tmp_path, monkeypatch):
    monkeypatch.setenv(cache.VARIABLE, str(tmp_path))
    run = [sys.executable, "-c", PEAK, SMOL, tmp_path / "m.tcx"]
    done = subprocess.run(run, input=LONG_TEXT, stdout=subprocess.PIPE, text=True, check=True)
    config = transformers.AutoConfig.from_pretrained(SMOL)
    halves = 2 * config.num_hidden_layers * config.num_key_value_heads * config.head_dim * 1100
    weights = 135e6 * 34 / 32
    assert (tmp_path / "m.tcx").stat().st_size < 1.1 * weights
    assert int(done.stdout) * 1024 < weights + 2 * halves + 200e6
