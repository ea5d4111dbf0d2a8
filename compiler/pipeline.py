"""The passes by name, and the stages that they form. All of it runs inside `mlir_context`."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

from mlir import ir

from tensorc.dialects import model as models
from tensorc.dialects import traversal
from tensorc.dialects.diagnostics import CompileError, InvalidOp
from tensorc.dialects.interpreter import Interpreter
from tensorc.dialects.types import Array
from tensorc.dialects.verifier import verify
from tensorc.lowering import buffers, host, linalg, llvm, toolchain
from tensorc.lowering.gpu.device import device_module
from tensorc.lowering.math import expand_math
from tensorc.lowering.support_library import support_library
from tensorc.lowering.targets import GpuTarget, Target, find_target
from tensorc.passes import (
    checks,
    cleanup,
    evolution,
    expansion,
    fusion,
    hoisting,
    importing,
    layouts,
    packing,
    simplify,
    splitting,
    weights,
)
from tensorc.runtime import artifact as artifacts
from tensorc.runtime.artifact import Artifact
from tensorc.runtime.manifest import TensorSpec
from tensorc.runtime.program import Program


@dataclass(frozen=True)
class Options:
    target: str = "cpu"
    strict: bool = False
    """Keep loops over floats, whose closed forms round differently."""
    tf32: bool = False
    """Let a GPU's matrix units round the operands of float32 products."""
    tile: tuple[int, ...] | None = None
    """See `GpuTarget.tile`."""

    @property
    def machine(self) -> Target:
        target = find_target(self.target)
        if isinstance(target, GpuTarget):
            return dataclasses.replace(target, tf32=self.tf32, tile=self.tile)
        return target

    @property
    def is_gpu(self) -> bool:
        return isinstance(self.machine, GpuTarget)


@dataclass(frozen=True)
class Pass:
    name: str
    summary: str
    run: Callable[[ir.Module, Options], str | None]
    """An analysis returns what it prints, and leaves the module alone."""


def _on_entry_points(name: str, summary: str, run: Callable[[ir.Operation], None]) -> Pass:
    def run_on_each(module: ir.Module, _: Options) -> None:
        for function in models.entry_points(module):
            run(function)

    return Pass(name, summary, run_on_each)


def _on_module(name: str, summary: str, run: Callable[[ir.Module], str | None]) -> Pass:
    return Pass(name, summary, lambda module, _: run(module))


def _lower_to_cpu(module: ir.Module, options: Options) -> None:
    if options.is_gpu:
        raise CompileError(f"{options.target} is a GPU; lower for it with tc-lower-to-gpu")
    host.lower_to_native(module, options.machine)


def _lower_to_gpu(module: ir.Module, options: Options) -> None:
    if not options.is_gpu:
        raise CompileError(f"name a GPU target, such as cuda:sm_80; got {options.target}")
    weights.store_constants(module)
    host.lower_to_native(module, options.machine)


def _to_llvm(module: ir.Module) -> None:
    is_generated = host.MANIFEST in module.operation.attributes
    llvm.lower_to_llvm(module, host.target_of(module) if is_generated else None)


_PASSES = [
    _on_module(
        "tc-import", "inline calls; accept linalg and tensor ops", importing.import_upstream
    ),
    _on_entry_points("tc-insert-checks", "check unproved sizes at run time", checks.insert_checks),
    _on_entry_points("tc-simplify", "local rewrites and constant folding", simplify.simplify),
    _on_entry_points("tc-cse", "merge equal ops", cleanup.eliminate_common_subexpressions),
    _on_entry_points("tc-dce", "remove unused ops and carries", cleanup.eliminate_dead_code),
    _on_entry_points("tc-hoist", "move invariant ops out of loops", hoisting.hoist_invariants),
    _on_module("tc-reroll-loops", "turn repeated ops back into loops", evolution.reroll),
    Pass(
        "tensor-evolution",
        "replace recurrences by their closed forms",
        lambda module, options: evolution.evolve(module, options.strict),
    ),
    _on_module("print-tensor-evolution", "print each loop's recurrences", evolution.describe),
    _on_entry_points("tc-sink-transposes", "cancel layout changes", layouts.sink_transposes),
    _on_entry_points("tc-split-depth", "share long products out", splitting.split_depth),
    _on_module("tc-fold-weights", "derive weights at compile time", weights.fold_weights),
    Pass(
        "tc-pack-weights",
        "lay contractions' weights out in panels",
        lambda module, options: packing.pack_weights(module, options.machine.panel_width),
    ),
    _on_entry_points("tc-expand", "rewrite concat and pad as updates", expansion.expand),
    _on_module("tc-fuse", "group ops into kernels", fusion.fuse),
    _on_module("tc-lower-to-linalg", "lower kernels to linalg", linalg.lower_to_linalg),
    Pass(
        "print-buffer-plan",
        "print where each tensor lives",
        lambda module, options: buffers.describe(module, options.is_gpu),
    ),
    Pass("tc-lower-to-cpu", "generate vector kernels and the host function", _lower_to_cpu),
    Pass("tc-lower-to-gpu", "generate gpu kernels and the host function", _lower_to_gpu),
    _on_module("tc-expand-math", "replace math functions by arithmetic", expand_math),
    _on_module("tc-lower-to-llvm", "convert to the LLVM dialect, and NVVM or ROCDL", _to_llvm),
]
PASSES = {found.name: found for found in _PASSES}


@dataclass(frozen=True)
class Stage:
    name: str
    passes: tuple[str, ...]
    dialects: tuple[str, ...]
    """Those that may remain after it, outside recipes."""


_ON_TENSORS = ("builtin", "func", "scf", "arith", "math", "tensor", "linalg", "tc")
_ON_POINTERS = ("func", "scf", "cf", "arith", "math", "vector", "llvm")

STAGES = [
    Stage("tc", ("tc-import",), _ON_TENSORS),
    Stage(
        "optimized",
        (
            "tc-insert-checks",
            "tc-simplify",
            "tc-reroll-loops",
            "tc-hoist",
            "tensor-evolution",
            "tc-sink-transposes",
            "tc-hoist",
        ),
        _ON_TENSORS,
    ),
    Stage(
        "kernels",
        ("tc-fold-weights", "tc-pack-weights", "tc-split-depth", "tc-expand", "tc-fuse"),
        _ON_TENSORS,
    ),
    Stage("linalg", ("tc-lower-to-linalg",), _ON_TENSORS),
    Stage("vector", ("tc-lower-to-cpu",), _ON_POINTERS),
    Stage("gpu", ("tc-lower-to-gpu",), (*_ON_POINTERS, "gpu", "nvvm", "rocdl", "amdgpu")),
    Stage("llvm", ("tc-expand-math", "tc-lower-to-llvm"), ("llvm", "gpu", "nvvm", "rocdl")),
]
STAGE_NAMES = [stage.name for stage in STAGES]


def run_pass(name: str, module: ir.Module, options: Options) -> str | None:
    try:
        return PASSES[name].run(module, options)
    except InvalidOp as problem:
        raise CompileError(f"error: {problem}") from None


def run_stages(module: ir.Module, options: Options, until: str = "llvm") -> None:
    """Continue from wherever the module is, to the end of the stage `until`."""
    first, last = _next_stage(module), STAGE_NAMES.index(until)
    # The two stages of generated code are alternatives.
    if first > last + 1 + (until == "vector" and device_module(module) is None):
        raise CompileError(f"the module is already past the stage {until!r}")
    skipped = "vector" if options.is_gpu else "gpu"
    if until == skipped and first <= last:
        raise CompileError(f"the target {options.target} has no stage {until!r}")
    for stage in STAGES[first : last + 1]:
        if stage.name == skipped:
            continue
        for name in stage.passes:
            run_pass(name, module, options)
        verify(module)
        with llvm.without_recipes(module):
            left = {op.name.split(".")[0] for op in traversal.walk(module.operation)}
        if not left <= set(stage.dialects):
            extra = ", ".join(sorted(left - set(stage.dialects)))
            raise CompileError(f"ops of {extra} remain after the stage {stage.name!r}")


def _next_stage(module: ir.Module) -> int:
    """Earlier passes do no harm when they run again, so two marks tell enough."""
    if host.MANIFEST in module.operation.attributes:
        return STAGE_NAMES.index("llvm")
    return STAGE_NAMES.index("linalg") if models.kernels(module) else 0


def assembly(module: ir.Module, options: Options) -> str:
    """Of the kernels, on a GPU."""
    run_stages(module, options)
    target = host.target_of(module)
    text = llvm.device_llvm_ir(module) if isinstance(target, GpuTarget) else llvm.llvm_ir(module)
    return toolchain.assembly(text, target)


def build(model: models.Model, options: Options) -> Artifact:
    run_stages(model.module, options)
    manifest, target = host.manifest_of(model.module), host.target_of(model.module)
    [variant] = manifest.variants
    if options.target not in ("cpu", variant.target):
        raise CompileError(f"the module was lowered for {variant.target}, not {options.target}")
    host_code = toolchain.shared_library(llvm.llvm_ir(model.module), target.host)
    libraries = {
        artifacts.code_name(variant): host_code,
        artifacts.support_name(variant): support_library(variant),
    }
    if isinstance(target, GpuTarget):
        image = toolchain.device_image(llvm.device_llvm_ir(model.module), target)
        libraries[artifacts.device_name(variant)] = image
    interpreter = Interpreter(model.module, model.weights)

    def weight(spec: TensorSpec) -> Array:
        return interpreter.weight(spec.name, spec.static_shape or (), spec.numpy_dtype)

    return Artifact.assemble(manifest, libraries, weight)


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
