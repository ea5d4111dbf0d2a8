"""The passes by name, and the stages that they form. All of it runs inside `mlir_context`."""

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
from tensorc.lowering.math import expand_math
from tensorc.lowering.targets import Target, find_target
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


@dataclass(frozen=True)
class Options:
    target: str = "cpu"
    strict: bool = False
    """Keep loops over floats, whose closed forms round differently."""

    @property
    def machine(self) -> Target:
        return find_target(self.target)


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
    _on_entry_points("tc-expand", "rewrite concat, pad and scan as updates", expansion.expand),
    _on_module("tc-fuse", "group ops into kernels", fusion.fuse),
    _on_module("tc-lower-to-linalg", "lower kernels to linalg", linalg.lower_to_linalg),
    _on_module("print-buffer-plan", "print where each tensor lives", buffers.describe),
    Pass(
        "tc-lower-to-cpu",
        "generate vector kernels and the host function",
        lambda module, options: host.lower_to_cpu(module, options.machine),
    ),
    _on_module("tc-expand-math", "replace math functions by arithmetic", expand_math),
    _on_module("tc-lower-to-llvm", "convert to the LLVM dialect", llvm.lower_to_llvm),
]
PASSES = {found.name: found for found in _PASSES}


@dataclass(frozen=True)
class Stage:
    name: str
    passes: tuple[str, ...]
    dialects: tuple[str, ...]
    """Those that may remain after it, outside recipes."""


_ON_TENSORS = ("builtin", "func", "scf", "arith", "math", "tensor", "linalg", "tc")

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
    Stage("vector", ("tc-lower-to-cpu",), ("func", "scf", "cf", "arith", "math", "vector", "llvm")),
    Stage("llvm", ("tc-expand-math", "tc-lower-to-llvm"), ("llvm",)),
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
    if first > last + 1:
        raise CompileError(f"the module is already past the stage {until!r}")
    for stage in STAGES[first : last + 1]:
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
    run_stages(module, options)
    [variant] = host.manifest_of(module).variants
    return toolchain.assembly(llvm.llvm_ir(module), find_target(variant.target))


def build(model: models.Model, options: Options) -> Artifact:
    run_stages(model.module, options)
    manifest = host.manifest_of(model.module)
    [variant] = manifest.variants
    if options.target not in ("cpu", variant.target):
        raise CompileError(f"the module was lowered for {variant.target}, not {options.target}")
    code = toolchain.shared_library(llvm.llvm_ir(model.module), find_target(variant.target))
    libraries = {
        artifacts.code_name(variant): code,
        artifacts.support_name(variant): toolchain.support_library(variant.machine),
    }
    interpreter = Interpreter(model.module, model.weights)

    def weight(spec: TensorSpec) -> Array:
        return interpreter.weight(spec.name, spec.static_shape or (), spec.numpy_dtype)

    return Artifact.assemble(manifest, libraries, weight)
