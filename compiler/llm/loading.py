"""`tensorc.llm.load`."""

import os

from tensorc.llm import checkpoints, compiled_cache
from tensorc.llm.extras import naming_the_extra
from tensorc.llm.model import LanguageModel
from tensorc.llm.settings import WEIGHTS, Description, Settings, whole_number
from tensorc.runtime.artifact import Artifact, is_artifact
from tensorc.runtime.errors import CompileError, InputError
from tensorc.runtime.program import checked_threads, verify_used_weights


def load(
    source: str | os.PathLike[str],
    weights: str | None = None,
    target: str = "cpu",
    threads: int | None = None,
    *,
    context: int | None = None,
    emulate: bool = False,
    verify_weights: bool = True,
) -> LanguageModel:
    """Open a language model, and compile it unless an earlier start has.

    source: a Hugging Face id, a folder, a GGUF or safetensors file, or a saved `.tcx` file.
    weights: "f32", "bf16", "q8_0" or "q4_0"; by default they stay as the checkpoint has them.
    target, threads, emulate: as for `tensorc.compile`.
    context: the most tokens that it can read; by default the model's limit, or at most 4096.
    verify_weights: as for `tensorc.runtime.load`, for a `.tcx` file or a cached compile.
    """
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"source must be a hub id or a path, got {type(source).__name__}")
    if weights is not None and weights not in WEIGHTS:
        raise CompileError(f"weights must be None or one of {', '.join(WEIGHTS)}; got {weights!r}")
    if not isinstance(target, str):
        raise CompileError(f"target must be a string such as 'cpu', got {target!r}")
    checked_threads(threads)
    context = None if context is None else whole_number("context", context, 1)
    settings, origin = Settings(weights, target, context), os.fspath(source)

    def verify(artifact: Artifact) -> None:
        if verify_weights:
            verify_used_weights(artifact, threads)

    if is_artifact(source):
        artifact = Artifact.open(source)
        description = Description.of(artifact, origin)
        if differing := "emulate" if emulate else _difference(artifact, description, settings):
            raise InputError(
                f"{origin} is already compiled; for {differing}, start from its checkpoint"
            )
        verify(artifact)
        return LanguageModel(artifact, description, threads)
    with naming_the_extra():
        path = checkpoints.locate(source)
        if emulate:
            from tensorc.llm import compiling

            artifact, driver = compiling.emulated(path, settings)
        else:
            artifact, driver = compiled_cache.compiled(path, settings, verify), None
    return LanguageModel(artifact, Description.of(artifact, origin), threads, driver)


def _difference(artifact: Artifact, description: Description, settings: Settings) -> str | None:
    """A setting that was asked for, and that the file was not compiled with."""
    if settings.weights not in (None, description.weights):
        return f"{settings.weights} weights"
    if settings.context not in (None, description.context):
        return f"a context other than {description.context}"
    targets = [variant.target for variant in artifact.manifest.variants]
    if settings.target != "cpu" and sorted(settings.target.split(",")) != sorted(targets):
        return f"a target other than {','.join(targets)}"
    return None
