"""The passes by name, and the stages that they form. All of it runs inside `mlir_context`."""

import contextlib
import dataclasses
import functools
import itertools
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from mlir import ir

from tensorc import reproducers, tracking
from tensorc.dialects import model as models
from tensorc.dialects import progress, traversal, types
from tensorc.dialects.diagnostics import CompileError, InvalidOp, from_mlir_error
from tensorc.dialects.interpreter import Interpreter
from tensorc.dialects.types import I8, U8, Array, DType
from tensorc.dialects.verifier import verify
from tensorc.lowering import buffers, externs, host, linalg, llvm, toolchain
from tensorc.lowering.gpu.device import device_module
from tensorc.lowering.math import expand_math
from tensorc.lowering.support_library import support_library
from tensorc.lowering.targets import GpuTarget, Target, find_targets
from tensorc.passes import (
    attention,
    borders,
    checks,
    cleanup,
    compression,
    evolution,
    expansion,
    fusion,
    grids,
    hoisting,
    importing,
    layouts,
    narrowing,
    packing,
    quantized,
    simplify,
    splitting,
    weights,
    winograd,
)
from tensorc.reproducers import Reproducer
from tensorc.runtime import artifact as artifacts
from tensorc.runtime.artifact import Artifact
from tensorc.runtime.manifest import Manifest, TensorSpec, Variant
from tensorc.runtime.program import Program


@dataclass(frozen=True)
class Options:
    target: str = "cpu"
    """`build` takes several CPUs, with commas between them."""
    strict: bool = False
    """Keep the float loops, convolutions and products whose faster forms round differently."""
    tf32: bool = False
    """Let a GPU's matrix units round the operands of float32 products."""
    tile: tuple[int, ...] | None = None
    """See `GpuTarget.tile`."""
    weights: str | None = None
    """The format that the constant matrices of products are rounded to."""

    def __post_init__(self) -> None:
        if self.weights is not None and self.weights not in compression.WEIGHT_FORMATS:
            formats = ", ".join(compression.WEIGHT_FORMATS)
            raise CompileError(f"weights must be one of {formats}, got {self.weights!r}")

    @property
    def machine(self) -> Target:
        target, *others = find_targets(self.target)
        if others:
            raise CompileError(f"a module is lowered for one target, so choose from {self.target}")
        if isinstance(target, GpuTarget):
            return dataclasses.replace(target, tf32=self.tf32, tile=self.tile)
        return target

    @property
    def is_gpu(self) -> bool:
        return isinstance(self.machine, GpuTarget)

    @property
    def flags(self) -> list[str]:
        """As `tc-opt` and `tc-compile` take them, for one target."""
        flags = [f"--target={self.machine.name}"]
        flags += ["--strict"] * self.strict + ["--tf32"] * self.tf32
        return [*flags, f"--weights={self.weights}"] if self.weights else flags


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


def _narrow_products(module: ir.Module, options: Options) -> None:
    for function in models.entry_points(module):
        narrowing.narrow_products(function, lambda half: _multiplies(options.machine, half))


def _multiplies(target: Target, half: DType) -> bool:
    return isinstance(target, GpuTarget) or target.depth_group(half, half) > 1


def _compress_weights(module: ir.Module, options: Options) -> None:
    target = options.machine
    if isinstance(target, GpuTarget):
        run, exact_bits = target.vector_bytes, 0
    else:
        exact_bits = 0 if options.strict else target.exact_bits
        run = 4 if exact_bits else 1
    rounds = options.weights == "bf16" and not options.strict and _multiplies(target, types.BF16)
    machine = compression.Machine(target.panel_width(types.F32), run, exact_bits, rounds)
    compression.compress_weights(module, machine, options.weights)


def _use_integer_products(module: ir.Module, options: Options) -> None:
    clipping_pays = options.machine.depth_group(U8, I8, True) > options.machine.depth_group(U8, I8)
    for function in models.entry_points(module):
        quantized.use_integer_products(function, options.strict, clipping_pays)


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


def _fill_borders(module: ir.Module, options: Options) -> None:
    for function in [] if options.is_gpu else models.entry_points(module):
        borders.fill_borders(function)


def _use_winograd(module: ir.Module, options: Options) -> None:
    if not options.is_gpu and not options.strict:
        winograd.use_winograd(module)


def _prepare_grids(module: ir.Module, options: Options) -> None:
    languages = {"cuda": "ptx", "rocm": "amdgcn"}
    grids.prepare_for_fusion(module, languages.get(options.machine.variant.platform))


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
    _on_module(
        "tc-evolve-offsets", "make windows of users' kernels' accesses", grids.evolve_offsets
    ),
    _on_entry_points("tc-find-attention", "fuse written-out attention", attention.find_attention),
    _on_entry_points("tc-sink-transposes", "cancel layout changes", layouts.sink_transposes),
    _on_entry_points("tc-split-depth", "share long products out", splitting.split_depth),
    Pass("tc-compress-weights", "keep or make weights block-quantised", _compress_weights),
    Pass("tc-narrow-products", "read widened halves as halves", _narrow_products),
    Pass("tc-winograd", "on a CPU, convolve with half the products", _use_winograd),
    Pass("tc-integer-products", "multiply 8-bit integers as they are", _use_integer_products),
    _on_module("tc-fold-weights", "derive weights at compile time", weights.fold_weights),
    Pass(
        "tc-pack-weights",
        "lay contractions' weights out in panels",
        lambda module, options: packing.pack_weights(
            module, options.machine.panel_width, options.machine.depth_group
        ),
    ),
    Pass("tc-fill-borders", "on a CPU, write only the borders of large pads", _fill_borders),
    _on_entry_points("tc-expand", "rewrite concat and pad as updates", expansion.expand),
    Pass("tc-prepare-grids", "let users' kernels' loads fuse", _prepare_grids),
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
            "tc-evolve-offsets",
            "tc-find-attention",
            "tc-sink-transposes",
            "tc-hoist",
        ),
        _ON_TENSORS,
    ),
    Stage(
        "kernels",
        (
            "tc-integer-products",
            "tc-compress-weights",
            "tc-narrow-products",
            "tc-winograd",
            "tc-fold-weights",
            "tc-pack-weights",
            "tc-split-depth",
            "tc-fill-borders",
            "tc-prepare-grids",
            "tc-expand",
            "tc-fuse",
        ),
        _ON_TENSORS,
    ),
    # A user's inline assembly is in the LLVM dialect from here on.
    Stage("linalg", ("tc-lower-to-linalg",), (*_ON_TENSORS, "llvm")),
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
    _run_stages(module, options, _next_stage(module), until)


def _run_stages(module: ir.Module, options: Options, first: int, until: str) -> None:
    last = STAGE_NAMES.index(until)
    # The two stages of generated code are alternatives.
    if first > last + 1 + (until == "vector" and device_module(module) is None):
        raise CompileError(f"the module is already past the stage {until!r}")
    skipped = "vector" if options.is_gpu else "gpu"
    if until == skipped and first <= last:
        raise CompileError(f"the target {options.target} has no stage {until!r}")
    stages = [stage for stage in STAGES[first : last + 1] if stage.name != skipped]
    if not stages:
        return
    text, flags = _text(module), options.flags
    started: list[str] = []

    def reproducer(passes: Iterable[str]) -> Reproducer:
        return Reproducer(text, "tc-opt", [*flags, f"--pass-pipeline={','.join(passes)}"])

    try:
        with (
            reproducers.left_by_crashes(reproducer(x for stage in stages for x in stage.passes)),
            reproducers.left_by_bugs(lambda: reproducer(started)),
        ):
            for stage in stages:
                _run_stage(module, options, stage, started)
    except ir.MLIRError as error:
        problem = from_mlir_error(error)
        problem.__notes__ = error.__notes__
        raise problem from None


def _run_stage(module: ir.Module, options: Options, stage: Stage, started: list[str]) -> None:
    target = options.machine.name
    for count, name in enumerate(stage.passes, start=1):
        progress.step(f"{name} for {options.target}")
        started.append(name)
        start = time.perf_counter()
        run_pass(name, module, options)
        seconds, is_last = time.perf_counter() - start, count == len(stage.passes)
        tracking.report(tracking.Step(name, stage.name, target, module, seconds, is_last))
    _check_stage(module, stage)


def _text(module: ir.Module) -> str:
    return str(module.operation.get_asm(enable_debug_info=True, assume_verified=True))


def _check_stage(module: ir.Module, stage: Stage) -> None:
    # Recipes are made in the stage "kernels", and only carried through the later ones.
    is_final = STAGES.index(stage) > STAGE_NAMES.index("kernels")
    with llvm.without_recipes(module) if is_final else contextlib.nullcontext():
        if "tc" in stage.dialects:
            verify(module)
        else:
            module.operation.verify()
    with llvm.without_recipes(module):
        names = {op.name for op in traversal.walk(module.operation)}
    if extra := {name.split(".")[0] for name in names} - set(stage.dialects):
        listed = ", ".join(sorted(extra))
        raise CompileError(f"ops of {listed} remain after the stage {stage.name!r}")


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
    first = _next_stage(module)
    if first == 0:
        # Up to here, no pass looks at which CPU it is.
        _run_stages(module, each[0], first, "optimized")
        first = STAGE_NAMES.index("kernels")
    modules = [module, *(models.copy_module(module) for _ in each[1:])]
    for own, own_options in zip(modules, each, strict=True):
        _run_stages(own, own_options, first, "llvm")
    return modules


def _native_reproducer(module: ir.Module) -> Reproducer:
    """`tc-opt` stops before clang."""
    copy = models.copy_module(module)
    if models.WEIGHTS_FILE in copy.operation.attributes:
        del copy.operation.attributes[models.WEIGHTS_FILE]
    return Reproducer(_text(copy), "tc-compile", ["--emit=asm"])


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
