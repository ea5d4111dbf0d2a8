"""From a model to an artifact or a program. All of it runs inside `mlir_context`.

`stages` is the table of the passes, and `pass_manager` runs them. Their callers find both here.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from mlir import ir

from tensorc import reproducers
from tensorc.dialects import model as models
from tensorc.dialects import progress
from tensorc.dialects.diagnostics import CompileError
from tensorc.dialects.interpreter import Interpreter
from tensorc.dialects.types import Array
from tensorc.lowering import externs, host, llvm, toolchain
from tensorc.lowering.gpu.device import device_module
from tensorc.lowering.support_library import support_library
from tensorc.lowering.targets import GpuTarget, find_targets
from tensorc.pass_manager import (
    next_stage,
    run_pass,
    run_stages,
    run_stages_from,
    text_with_locations,
)
from tensorc.reproducers import Reproducer
from tensorc.runtime import artifact as artifacts
from tensorc.runtime.artifact import Artifact
from tensorc.runtime.manifest import Manifest, TensorSpec, Variant
from tensorc.runtime.program import Program
from tensorc.stages import PASSES, STAGE_NAMES, STAGES, Options

__all__ = [
    "PASSES",
    "STAGES",
    "STAGE_NAMES",
    "Lowered",
    "Options",
    "assembly",
    "build",
    "build_program",
    "contents",
    "lower",
    "run_pass",
    "run_stages",
]


def assembly(module: ir.Module, options: Options) -> str:
    """Of the kernels, on a GPU."""
    run_stages(module, options)
    target = host.target_of(module)
    text = llvm.device_llvm_ir(module) if isinstance(target, GpuTarget) else llvm.llvm_ir(module)
    return toolchain.assembly(text, target)


@dataclass(frozen=True)
class Lowered:
    """A program at the end of the stages."""

    manifest: Manifest
    modules: list[ir.Module]
    """One for each variant."""
    weight: Callable[[TensorSpec], Array]
    """Computes one of the manifest's weights."""


def lower(model: models.Model, options: Options) -> Lowered:
    modules = _lower_variants(model.module, options)
    manifests = [host.manifest_of(module) for module in modules]
    sources: dict[str, Interpreter] = {}
    for module, own in zip(modules, manifests, strict=True):
        interpreter = Interpreter(module, model.weights)
        sources |= {spec.name: interpreter for spec in own.weights}
    manifest = dataclasses.replace(manifests[0], variants=[x.variants[0] for x in manifests])
    written = itertools.count()

    def weight(spec: TensorSpec) -> Array:
        progress.step("weights", next(written), len(sources))
        return sources[spec.name].weight(spec.name, spec.static_shape or (), spec.numpy_dtype)

    return Lowered(manifest, modules, weight)


def build(model: models.Model, options: Options) -> Artifact:
    return contents(model, options).assemble()


def contents(model: models.Model, options: Options) -> artifacts.Contents:
    """The code. Weights are computed as it is written, which must be inside `mlir_context` too."""
    with ThreadPoolExecutor(1) as background:
        # These take clang a while, during which Python has the passes to run.
        for wanted in find_targets(options.target):
            background.submit(support_library, wanted.variant)
        lowered = lower(model, options)
    libraries: dict[str, bytes] = {}
    for module, variant in zip(lowered.modules, lowered.manifest.variants, strict=True):
        with reproducers.left_by_bugs(functools.partial(_native_reproducer, module)):
            libraries |= _libraries(module, variant)
        libraries |= externs.device_images(variant, model.weights)
    return artifacts.Contents(lowered.manifest, libraries, lowered.weight, model.attachments)


def _lower_variants(module: ir.Module, options: Options) -> list[ir.Module]:
    """`module` itself for the fastest target, and a copy for each of the others."""
    each = [dataclasses.replace(options, target=x.name) for x in find_targets(options.target)]
    if host.MANIFEST in module.operation.attributes:
        lowered = host.target_of(module).name
        if options.target != "cpu" and [own.target for own in each] != [lowered]:
            raise CompileError(f"the module was lowered for {lowered}, not {options.target}")
    first = next_stage(module)
    if first == 0:
        # Up to here, no pass looks at which CPU it is.
        run_stages_from(module, each[0], first, "optimized")
        first = STAGE_NAMES.index("kernels")
    modules = [module, *(models.copy_module(module) for _ in each[1:])]
    for own, own_options in zip(modules, each, strict=True):
        run_stages_from(own, own_options, first, "llvm")
    return modules


def _native_reproducer(module: ir.Module) -> Reproducer:
    """`tc-opt` stops before clang."""
    copy = models.copy_module(module)
    if models.WEIGHTS_FILE in copy.operation.attributes:
        del copy.operation.attributes[models.WEIGHTS_FILE]
    return Reproducer(text_with_locations(copy), "tc-compile", ["--emit=asm"])


def _libraries(module: ir.Module, variant: Variant) -> dict[str, bytes]:
    target = host.target_of(module)
    libraries = {
        artifacts.code_name(variant): toolchain.shared_library(llvm.llvm_ir(module), target.host),
        artifacts.support_name(variant): support_library(variant),
    }
    if isinstance(target, GpuTarget):
        image = toolchain.device_image(llvm.device_llvm_ir(module), target)
        libraries[artifacts.device_name(variant)] = image
    return libraries


def build_program(
    model: models.Model, options: Options, threads: int | None = None, emulate: bool = False
) -> Program:
    artifact = build(model, options)
    if not emulate:
        return Program(artifact, threads)
    from tensorc import emulator

    target, device = host.target_of(model.module), device_module(model.module)
    if not isinstance(target, GpuTarget) or device is None:
        raise CompileError(f"emulate=True needs a GPU target, got {target.name}")
    image = artifact.libraries[artifacts.device_name(target.variant)]
    return Program(artifact, threads, emulator.stand_in_driver(device, image, target))
