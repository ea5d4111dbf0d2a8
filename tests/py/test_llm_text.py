"""Sampling, streaming and chat templates, each without a model."""

import collections
import itertools
import random

import numpy as np
import pytest
import tokenizers
import torch
import transformers
from generation_support import byte_tokenizer

from tensorc.llm import streaming
from tensorc.llm.sampling import Sampler
from tensorc.llm.templates import ChatTemplate
from tensorc.runtime import Error, InputError


def distribution(logits, temperature, top_k, top_p):
    scores = transformers.TemperatureLogitsWarper(temperature)(None, torch.tensor(logits)[None])
    if top_k:
        scores = transformers.TopKLogitsWarper(top_k)(None, scores)
    return transformers.TopPLogitsWarper(top_p)(None, scores)[0].double().softmax(0).numpy()


@pytest.mark.parametrize(
    ("size", "temperature", "top_k", "top_p"),
    [
        (7, 1.0, None, 1.0),
        (7, 2.0, 100, 0.8),
        (1500, 0.7, None, 1.0),
        (1500, 1.5, 9, 1.0),
        (1500, 1.0, None, 0.6),
        (1500, 3.0, None, 0.02),
        (1500, 1.3, 200, 0.5),
    ],
)
def test_draws_follow_transformers_distribution(size, temperature, top_k, top_p):
    logits = np.random.default_rng(size).normal(0, 3, size).astype(np.float32)
    logits[-1] = logits.max() - 0.25
    wanted = distribution(logits, temperature, top_k, top_p)
    sample, draws = Sampler(temperature, top_k, top_p, seed=0), 3000
    before = logits.copy()
    counts = np.bincount([sample(logits) for _ in range(draws)], minlength=size)
    np.testing.assert_array_equal(logits, before)
    assert not counts[wanted == 0].any()
    assert counts[wanted > 0.005].all()
    assert np.all(np.abs(counts - draws * wanted) <= 2 + 4.5 * np.sqrt(draws * wanted))


def test_every_block_of_a_large_vocabulary_can_be_drawn():
    likely = [0, 511, 512, 262_143, 262_144, 299_999]
    logits = np.full(300_000, -np.inf, np.float32)
    logits[likely] = 1e4
    sample = Sampler(1.0, seed=1)
    assert sorted(collections.Counter(sample(logits) for _ in range(60))) == likely


def test_a_seed_repeats_its_draws():
    logits = np.zeros(1000, np.float32)
    first, again, other, free = (
        [sample(logits) for _ in range(20)]
        for sample in [Sampler(1.0, seed=seed) for seed in (5, np.int64(5), 6, None)]
    )
    assert first == again and first != other and first != free


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("settings", [(0,), (1e-300,), (5.0, 1), (5.0, None, 1e-300)])
def test_the_limits_are_greedy(settings):
    logits = np.random.default_rng(0).normal(0, 30, 5000).astype(np.float32)
    assert {Sampler(*settings, seed=seed)(logits) for seed in range(20)} == {logits.argmax()}


@pytest.mark.parametrize("temperature", [0, 1])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_logits_that_are_not_finite_are_an_error(temperature, value):
    with pytest.raises(Error, match=f"logit of {value}"):
        Sampler(temperature)(np.array([1, value, 2], np.float32))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("temperature", value) for value in (-1, np.nan, np.inf, "hot")),
        *(("top_p", value) for value in (0, 1.5, np.nan, None)),
        *(("top_k", value) for value in (-1, 2.5, True)),
        ("seed", "x"),
    ],
)
def test_bad_sampling_is_refused(name, value):
    with pytest.raises(InputError, match=name):
        Sampler(**{name: value})


def fallback_tokenizer():
    """As Llama 2's: a space is a mark that the text's start drops, and the rest falls to bytes."""
    pieces = [f"<0x{byte:02X}>" for byte in range(256)] + ["▁", "a", "b", "▁a"]
    vocabulary = {piece: n for n, piece in enumerate(pieces)}
    model = tokenizers.models.BPE(vocabulary, [("▁", "a")], byte_fallback=True)
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(prepend_scheme="first")
    d = tokenizers.decoders
    tokenizer.decoder = d.Sequence(
        [d.Replace("▁", " "), d.ByteFallback(), d.Fuse(), d.Strip(" ", 1)]
    )
    return tokenizer


@pytest.mark.parametrize("make", [byte_tokenizer, fallback_tokenizer])
def test_pieces_are_whole_characters_and_join_to_the_text(make):
    tokenizer, rng = make(), random.Random(0)
    for _ in range(200):
        text = "b" + "".join(rng.choices("aab  \né語🙂", k=12))
        cut = rng.randrange(len(text))
        ids, start = tokenizer.encode(text).ids, len(tokenizer.encode(text[:cut]).ids)
        preceding = tokenizer.decode(ids[:start])
        pieces = list(streaming.decoded(tokenizer.decode, ids[start:], ids[:start]))
        assert preceding + "".join(pieces) == text
        assert all(0 < len(piece) <= 2 for piece in pieces)


@pytest.mark.parametrize("make", [byte_tokenizer, fallback_tokenizer])
def test_an_unfinished_character_is_dropped_and_a_stray_byte_is_marked(make):
    tokenizer = make()
    ids = tokenizer.encode("bé🙂").ids
    assert "".join(streaming.decoded(tokenizer.decode, ids[:-1])) == "bé"
    text = "".join(streaming.decoded(tokenizer.decode, [*ids[:-1], tokenizer.token_to_id("a")]))
    assert text.startswith("bé\ufffd") and text.endswith("\ufffda")


def test_stop_strings_end_the_text_however_it_is_cut():
    rng = random.Random(0)
    for _ in range(1000):
        text = "".join(rng.choices("abc", k=14))
        stops = ["".join(rng.choices("abc", k=rng.randint(2, 5))) for _ in range(2)]
        end = next((n for n in range(15) if text[:n].endswith(tuple(stops))), None)
        length = max((len(x) for x in stops if text[:end].endswith(x)), default=0)
        cuts = itertools.pairwise([0, *sorted(rng.sample(range(1, 14), 6)), 14])
        pieces = list(streaming.until(stops, (text[a:b] for a, b in cuts)))
        assert "".join(pieces) == (text if end is None else text[: end - length])
        assert all(pieces)


def test_only_what_may_start_a_stop_string_is_held_back():
    pieces = (piece for piece in ["one E", "N", "ough EN", "D never"])
    assert list(streaming.until(["END"], pieces)) == ["one ", "ENough "]


TEMPLATES = [
    """{{ bos_token }}
    {% set seen = namespace(users=0) %}
    {% for message in messages %}
        {% if message.role == 'system' %}{% continue %}{% endif %}
        {% if message['role'] == 'user' %}{% set seen.users = seen.users + 1 %}{% endif %}
  [{{ message.role | upper }} {{ seen.users }}] {{ message.content | trim }}{{ eos_token }}
    {% endfor %}
    {% if add_generation_prompt %}>{% endif %}\n""",
    "{{ messages | tojson }}{{ messages[1] | tojson(indent=2, sort_keys=true) }}",
    "{% for m in messages %}{% generation %}{% set x = 1 %}{{ m.content }}\r\n"
    "{% endgeneration %}{{ x }}{% endfor %}",
    "{{ tools is none }} {{ documents is none }} {{ absent }}{{ pad_token is defined }}",
    "{{ strftime_now('%Y') }} {{ messages[-1].content.split('<')[0].strip() }}",
]
MESSAGES = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": " <b>é & {{ 1 + 1 }}\n"},
    {"role": "assistant", "content": "2"},
    {"role": "user", "content": "語 < 3"},
]


@pytest.mark.parametrize("source", TEMPLATES)
def test_templates_render_as_in_transformers(source):
    special = {"bos_token": "<|start|>", "eos_token": "<|end|>"}
    oracle = transformers.PreTrainedTokenizerFast(tokenizer_object=byte_tokenizer(), **special)
    wanted = oracle.apply_chat_template(
        MESSAGES, chat_template=source, tokenize=False, add_generation_prompt=True
    )
    assert ChatTemplate(source, special).render(MESSAGES) == wanted


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("{{ raise_exception('roles must alternate') }}", "roles must alternate"),
        ("{{ messages.__class__.__name__ }}", "unsafe"),
        ("{{ messages.clear() }}", "unsafe"),
        ("{{ 1 + messages }}", "unsupported operand"),
        ("{% for %}", "malformed"),
    ],
)
def test_a_failing_template_is_an_input_error(source, message):
    with pytest.raises(InputError, match=message):
        ChatTemplate(source, {}).render(list(MESSAGES))
