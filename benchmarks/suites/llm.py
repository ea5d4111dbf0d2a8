"""SmolLM2-135M-Instruct against a native build of llama.cpp, on the same GGUF file and threads.

llama.cpp runs with flash attention on and off, and the faster counts. Its clock covers
`llama_decode` alone; ours covers `generate_ids`, which also picks the token. The engines take turns
at the same positions. The prompt repeats a sentence, so every timed token has one right answer.
"""

import contextlib
import itertools
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tensorc as tc
from benchmarks.bandwidth import Bandwidth
from benchmarks.harness import Row, Settings, WrongResult, check
from benchmarks.llama import files, peer, start
from tensorc.llm import checkpoints
from tensorc.nn import Quantized

DECODE_TARGET, BANDWIDTH_TARGET = 1.25, 0.9
"""Decoding must reach either: this ratio, or this share of the read bandwidth."""
PREFILL_TARGET = 1.5
SPARE_BYTES = 200 * 10**6
"""What generating may use beside the weights and the KV cache."""

PREFILL, SHORT_PROMPT, LONG_CONTEXT = 128, 64, 2000
ROUNDS, TOKENS_A_TURN, PREFILLS_A_TURN, STARTS = 5, 16, 2, 3
"""Each turn begins with one more call, which wakes the threads and does not count."""
SENTENCE = " The ferry leaves the harbour at dawn, and reaches the island before noon."


@dataclass(frozen=True)
class Format:
    weights: str | None
    cache_item_bytes: int
    tolerance: float
    """On the relative L2 distance of logits from llama.cpp's. It keeps its KV cache in float16,
    and both round activations for the narrower formats, each in its own way."""


FORMATS = {
    "f32": Format(None, 4, 0.005),
    # Only when asked do we round activations to bfloat16, as llama.cpp does.
    "bf16": Format("bf16", 2, 0.02),
    "q8_0": Format(None, 2, 0.08),
    "q4_0": Format(None, 2, 0.08),
}
_DECODE, _PREFILL, _LONG = "decode", f"prefill {PREFILL}", f"decode at {LONG_CONTEXT}"
_START, _MEMORY = "second start", "peak memory"

Steps = Iterator[tuple[float, int]]
"""The seconds that each step took, and the id that it gave."""


def run(settings: Settings) -> Iterator[Row]:
    bandwidth = None
    for kind in FORMATS:
        cases = _DECODE, _PREFILL, _LONG, _START, _MEMORY
        if cases := tuple(case for case in cases if settings.selects(f"{kind} {case}")):
            bandwidth = bandwidth or Bandwidth(settings.threads)
            with contextlib.ExitStack() as stack:
                yield from map(_Match(settings, kind, bandwidth, stack).measure, cases)


class _Match:
    """Both engines, on one file."""

    def __init__(
        self, settings: Settings, kind: str, bandwidth: Bandwidth, stack: contextlib.ExitStack
    ) -> None:
        self._settings, self._kind, self._bandwidth = settings, kind, bandwidth
        self._rounds = settings.rounds or ROUNDS
        self._decoded = self._rounds * (1 + TOKENS_A_TURN)
        self._context = -(-(LONG_CONTEXT + self._decoded) // 256) * 256
        self._format, self._path = FORMATS[kind], files.smollm2(kind)
        self._weight_bytes, cached_items = _sizes(self._path)
        self._cache_bytes_a_token = cached_items * self._format.cache_item_bytes

        threads, context = settings.threads, self._context
        self._ours = tc.llm.load(self._path, self._format.weights, threads=threads, context=context)
        model = stack.enter_context(peer.Model(self._path))
        self._theirs = {
            name: stack.enter_context(peer.Session(model, context, threads, is_flash))
            for name, is_flash in (("llama.cpp", False), ("llama.cpp, flash", True))
        }
        self._text = list(itertools.islice(itertools.cycle(model.tokenize(SENTENCE)), context))
        prompt = self._text[:SHORT_PROMPT]
        expected = [self._theirs["llama.cpp"].logits(prompt)]
        check(f"{kind} logits", [self._ours.logits(prompt)], expected, self._format.tolerance)

    def measure(self, case: str) -> Row:
        measures: dict[str, Callable[[str], Row]] = {
            _DECODE: lambda name: self._decode(name, SHORT_PROMPT, DECODE_TARGET),
            _PREFILL: self._prefill,
            _LONG: lambda name: self._decode(name, LONG_CONTEXT - self._decoded // 2, None),
            _START: self._second_start,
            _MEMORY: self._peak_memory,
        }
        return measures[case](f"{self._kind} {case}")

    def _decode(self, case: str, prompt: int, target: float | None) -> Row:
        ours = self._ours.generate_ids(self._text[:prompt], 1 + self._decoded, stop_at_eos=False)
        steps = {"tensorc": _timed(lambda: next(ours))}
        steps |= {name: self._their_decoding(x, prompt) for name, x in self._theirs.items()}
        turns = {
            name: _checked(case, name, x, iter(self._text[prompt:])) for name, x in steps.items()
        }
        for prefill in turns.values():
            next(prefill)
        seconds = self._in_turns(turns, TOKENS_A_TURN, self._bandwidth.sample)
        best, others = _fastest_peer(seconds)
        limit = self._bandwidth.take()
        position = prompt + self._decoded // 2
        share = (
            (self._weight_bytes + position * self._cache_bytes_a_token) / seconds["tensorc"] / limit
        )
        note = f"{_rates(1, seconds, best)}; we read at {share:.0%} of {limit / 1e9:.1f} GB/s"
        return Row(
            case,
            seconds["tensorc"],
            best,
            seconds[best],
            target,
            others=others,
            is_at_limit=share >= BANDWIDTH_TARGET,
            note=note,
        )

    def _their_decoding(self, session: peer.Session, prompt: int) -> Steps:
        session.clear()
        yield _feed(session, self._text[:prompt])
        for id_ in self._text[prompt:]:
            yield _feed(session, [id_])

    def _prefill(self, case: str) -> Row:
        prompt = self._text[:PREFILL]

        def theirs(session: peer.Session) -> Steps:
            while True:
                session.clear()
                yield _feed(session, prompt)

        steps = {"tensorc": _timed(lambda: list(self._ours.generate_ids(prompt, 1)).pop())}
        steps |= {name: theirs(session) for name, session in self._theirs.items()}
        answers = itertools.repeat(self._text[PREFILL])
        turns = {name: _checked(case, name, x, answers) for name, x in steps.items()}
        seconds = self._in_turns(turns, PREFILLS_A_TURN)
        best, others = _fastest_peer(seconds)
        note = _rates(PREFILL, seconds, best)
        figures = seconds["tensorc"], best, seconds[best]
        return Row(case, *figures, PREFILL_TARGET, others=others, note=note)

    def _in_turns(
        self,
        engines: Mapping[str, Iterator[float]],
        count: int,
        after_round: Callable[[], None] | None = None,
    ) -> dict[str, float]:
        samples: dict[str, list[float]] = {name: [] for name in engines}
        names = list(engines)
        for round_ in range(self._rounds):
            first = round_ % len(names)
            for name in names[first:] + names[:first]:
                time.sleep(self._settings.pause_seconds)
                samples[name] += itertools.islice(engines[name], 1, 1 + count)
            if after_round:
                time.sleep(self._settings.pause_seconds)
                after_round()
        return {name: statistics.median(times) for name, times in samples.items()}

    def _second_start(self, case: str) -> Row:
        """From the launch of Python to the first token. A first round fills the page cache."""
        rounds = [
            [self._start(case, engine, SHORT_PROMPT, 1)["seconds"] for engine in start.ENGINES]
            for _ in range(1 + min(self._rounds, STARTS))
        ]
        ours, theirs = map(statistics.median, zip(*rounds[1:], strict=True))
        return Row(case, ours, "llama.cpp from Python", theirs)

    def _peak_memory(self, case: str) -> Row:
        """With the tokenizer, and a prompt that nearly fills the context."""
        peak = self._start(case, "tensorc", self._context - TOKENS_A_TURN, TOKENS_A_TURN)["peak"]
        limit = self._weight_bytes + self._context * self._cache_bytes_a_token + SPARE_BYTES
        return Row(case, peak, "weights + KV + 200 MB", limit, 1.0, unit="B")

    def _start(self, case: str, engine: str, prompt: int, tokens: int) -> dict[str, Any]:
        options = [self._format.weights or "", self._settings.threads, self._context, tokens]
        arguments = [engine, self._path, *options, self._ours.decode(self._text[:prompt])]
        command = [sys.executable, "-m", start.__name__, *map(str, arguments)]
        # An installed package has its bytecode, and a checkout must be allowed to write its own.
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
        launch = time.monotonic()
        printed = subprocess.check_output(command, cwd=Path(__file__).parents[2], env=environment)
        result: dict[str, Any] = json.loads(printed)
        if result["compiled"]:
            raise WrongResult(f"{case}: a second start compiled; is TENSORC_CACHE off?")
        if result["ids"] != self._text[prompt : prompt + tokens]:
            raise WrongResult(f"{case}, {engine}: it generated the wrong tokens")
        return result | {"seconds": result["ready"] - launch}


def _sizes(path: Path) -> tuple[int, int]:
    """The bytes of the weights, and the numbers that a token adds to the KV cache.

    The embedding is tied to the output layer, so decoding reads all of the weights.
    """
    checkpoint = checkpoints.read(path)
    stored = (x.blocks if isinstance(x, Quantized) else x for x in checkpoint.tensors.values())
    config = checkpoint.config
    keys = config["num_hidden_layers"] * config["num_key_value_heads"] * config["head_dim"]
    return sum(tensor.nbytes for tensor in stored), 2 * keys


def _timed(step: Callable[[], int]) -> Steps:
    while True:
        begin = time.perf_counter()
        id_ = step()
        yield time.perf_counter() - begin, id_


def _feed(session: peer.Session, ids: list[int]) -> tuple[float, int]:
    begin = time.perf_counter()
    session.feed(ids)
    return time.perf_counter() - begin, int(session.last_logits().argmax())


def _checked(case: str, engine: str, steps: Steps, answers: Iterator[int]) -> Iterator[float]:
    for (seconds, id_), answer in zip(steps, answers, strict=False):
        if id_ != answer:
            raise WrongResult(f"{case}, {engine}: it generated token {id_}, not {answer}")
        yield seconds


def _fastest_peer(seconds: Mapping[str, float]) -> tuple[str, dict[str, float]]:
    """Its name, and the times of the rest."""
    peers = {name: time_ for name, time_ in seconds.items() if name != "tensorc"}
    best = min(peers, key=peers.__getitem__)
    return best, {name: time_ for name, time_ in peers.items() if name != best}


def _rates(tokens: int, seconds: Mapping[str, float], best: str) -> str:
    return f"{tokens / seconds['tensorc']:.0f} tokens/s against {tokens / seconds[best]:.0f}"
