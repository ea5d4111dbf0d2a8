"""Pretrained models in float32, against PyTorch eager."""

import copy
from collections.abc import Iterator

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

import tensorc as tc
from benchmarks import pretrained
from benchmarks.harness import Engine, Row, Settings, arrays_in, compare

TARGET = 1.2


def run(settings: Settings) -> Iterator[Row]:
    for case in filter(settings.selects, pretrained.MODELS):
        yield _measure(settings, case)


def _measure(settings: Settings, case: str) -> Row:
    model, x = pretrained.load(case, settings.threads)
    program, array = tc.compile(model, x, threads=settings.threads), x.numpy()
    eager = torch.inference_mode()(model.__call__)
    expected = arrays_in(eager(x))
    peers = [Engine("eager", lambda: eager(x), expected)]
    if x.ndim == 4:
        layout = torch.channels_last
        converted = copy.deepcopy(model).to(memory_format=layout)  # type: ignore[call-overload]
        call, image = torch.inference_mode()(converted.__call__), x.to(memory_format=layout)
        peers.append(Engine("eager, channels_last", lambda: call(image), expected))
    ours = Engine("tensorc", lambda: program(array), expected)
    return compare(settings, case, ours, peers, TARGET, _flops(model, x))


def _flops(model: torch.nn.Module, x: torch.Tensor) -> int:
    """Those of the products and convolutions, with attention's written out in full."""
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        model(x)
    return int(counter.get_total_flops())
