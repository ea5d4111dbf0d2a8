"""The models that suites share, as transformers loads them. The first use downloads."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import transformers


@dataclass(frozen=True)
class Case:
    build: Callable[[], torch.nn.Module]
    shape: tuple[int, ...]
    """Of the input, which is token ids if it has two axes."""


def _hub(name: str) -> Callable[[], torch.nn.Module]:
    return lambda: transformers.AutoModel.from_pretrained(name, dtype=torch.float32)


def _random_mobilenet() -> torch.nn.Module:
    model = transformers.MobileNetV2Model(transformers.MobileNetV2Config())
    # With its initial statistics the activations would shrink into subnormals.
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = None
    with torch.no_grad():
        model.train()(torch.randn(2, 3, 224, 224))
    return model


_MINILM = _hub("sentence-transformers/all-MiniLM-L6-v2")
_IMAGE = (1, 3, 224, 224)
CASES = {
    "minilm 1x16": Case(_MINILM, (1, 16)),
    "minilm 1x128": Case(_MINILM, (1, 128)),
    "minilm 8x128": Case(_MINILM, (8, 128)),
    "gpt2 1x128": Case(_hub("openai-community/gpt2"), (1, 128)),
    "resnet-50 1x3x224x224": Case(_hub("microsoft/resnet-50"), _IMAGE),
    "vit-base 1x3x224x224": Case(_hub("google/vit-base-patch16-224"), _IMAGE),
    "whisper-tiny encoder": Case(lambda: _hub("openai/whisper-tiny")().encoder, (1, 80, 3000)),
    "mobilenet-v2 1x3x224x224": Case(_random_mobilenet, _IMAGE),
}
MODELS = ["minilm 1x128", "gpt2 1x128", "resnet-50 1x3x224x224"]
"""The cases for suites that would take too long on all."""


class LastHiddenState(torch.nn.Module):
    """One input and one output, so that every engine computes and returns the same."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.model(x).last_hidden_state


def load(case: str, threads: int) -> tuple[torch.nn.Module, torch.Tensor]:
    """The model, and an input for it."""
    torch.set_num_threads(threads)
    torch.manual_seed(0)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model, shape = CASES[case].build(), CASES[case].shape
    model.config.use_cache = False
    x = torch.randint(model.config.vocab_size, shape) if len(shape) == 2 else torch.randn(shape)
    return LastHiddenState(model).eval(), x
