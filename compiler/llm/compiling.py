"""From a checkpoint to an artifact. Unlike the modules that run a model, this loads MLIR."""

from pathlib import Path
from typing import BinaryIO

import numpy as np

from tensorc import pipeline
from tensorc.dialects import progress
from tensorc.dialects.context import mlir_context
from tensorc.dialects.model import Model
from tensorc.llm import architectures, checkpoints
from tensorc.llm.settings import (
    DEFAULT_CONTEXT,
    DESCRIPTION_FILE,
    TOKENIZER_FILE,
    Description,
    Settings,
)
from tensorc.lowering.targets import find_targets
from tensorc.nn import Quantized
from tensorc.runtime.artifact import Artifact
from tensorc.runtime.errors import CompileError


def trace(path: Path, settings: Settings) -> Model:
    """The decoder's entry points, with the tokenizer and the description attached."""
    find_targets(settings.target)
    progress.step("reading the checkpoint")
    checkpoint = checkpoints.read(path)
    config, text = dict(checkpoint.config), checkpoint.text
    context = _context(checkpoint, settings.context)
    is_quantized = any(isinstance(tensor, Quantized) for tensor in checkpoint.tensors.values())
    is_exact = settings.weights == "f32" or (settings.weights is None and not is_quantized)
    cache_dtype = np.dtype(np.float32 if is_exact else np.float16)
    decoder = architectures.build(config, checkpoint.tensors, context, cache_dtype)
    progress.step("tracing")
    with mlir_context():
        model = architectures.trace(decoder)
    description = Description(
        config,
        settings.weights,
        context,
        stop_ids=list(text.stop_ids if text else config["eos_token_id"]),
        chat_template=text.chat_template if text else None,
        special_tokens=dict(text.special_tokens) if text else {},
    )
    model.attachments[DESCRIPTION_FILE] = description.to_json()
    if text:
        model.attachments[TOKENIZER_FILE] = text.tokenizer_json.encode()
    return model


def write(path: Path, settings: Settings, file: BinaryIO) -> None:
    with progress.shown():
        model = trace(path, settings)
        with mlir_context():
            pipeline.contents(model, _options(settings)).write(file)


def emulated(path: Path, settings: Settings) -> tuple[Artifact, str | None]:
    """With the driver that runs it. That holds kernels for this process only, so none is cached."""
    with progress.shown():
        model = trace(path, settings)
        with mlir_context():
            program = pipeline.build_program(model, _options(settings), emulate=True)
    return program._artifact, program._driver


def _options(settings: Settings) -> pipeline.Options:
    return pipeline.Options(
        settings.target, settings.strict, settings.tf32, weights=settings.weights
    )


def _context(checkpoint: checkpoints.Checkpoint, wanted: int | None) -> int:
    limit = checkpoint.config.get("max_position_embeddings", checkpoint.config.get("n_positions"))
    if not isinstance(limit, int):
        return wanted or DEFAULT_CONTEXT
    if wanted is not None and wanted > limit:
        raise CompileError(f"the model's context length is at most {limit}, got {wanted}")
    return wanted or min(limit, DEFAULT_CONTEXT)
