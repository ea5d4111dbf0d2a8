"""The table of the passes, in the stages that they form, and the options that they take."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

from mlir import ir

from tensorc.dialects import model as models
from tensorc.dialects import types
from tensorc.dialects.diagnostics import CompileError
from tensorc.dialects.types import I8, U8, DType
from tensorc.lowering import buffer_listing, host, linalg, llvm
from tensorc.lowering.math import expand_math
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
    split_depth,
    weights,
    winograd,
)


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


class Stage:
    def __init__(self, name: str, dialects: tuple[str, ...], *members: Pass) -> None:
        """`dialects` are those that may remain after it, outside recipes."""
        self.name, self.dialects, self.members = name, dialects, members
        self.passes = tuple(member.name for member in members)


def _on_entry_points(name: str, summary: str, run: Callable[[ir.Operation], None]) -> Pass:
    def run_on_each(module: ir.Module, _: Options) -> None:
        for function in models.entry_points(module):
            run(function)

    return Pass(name, summary, run_on_each)


def _on_module(name: str, summary: str, run: Callable[[ir.Module], str | None]) -> Pass:
    return Pass(name, summary, lambda module, _: run(module))


def _evolve(module: ir.Module, options: Options) -> None:
    evolution.evolve(module, options.strict)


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


def _pack_weights(module: ir.Module, options: Options) -> None:
    packing.pack_weights(module, options.machine.panel_width, options.machine.depth_group)


def _list_buffers(module: ir.Module, options: Options) -> str:
    return buffer_listing.describe(module, options.is_gpu)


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


def _find_attention(module: ir.Module, options: Options) -> None:
    for function in [] if options.strict else models.entry_points(module):
        attention.find_attention(function)


def _use_winograd(module: ir.Module, options: Options) -> None:
    if not options.is_gpu and not options.strict:
        winograd.use_winograd(module)


def _prepare_grids(module: ir.Module, options: Options) -> None:
    languages = {"cuda": "ptx", "rocm": "amdgcn"}
    grids.prepare_for_fusion(module, languages.get(options.machine.variant.platform))


_ON_TENSORS = ("builtin", "func", "scf", "arith", "math", "tensor", "linalg", "tc")
_ON_POINTERS = ("func", "scf", "cf", "arith", "math", "vector", "llvm")
_HOIST = _on_entry_points("tc-hoist", "move invariant ops out of loops", hoisting.hoist_invariants)

STAGES = [
    Stage(
        "tc",
        _ON_TENSORS,
        _on_module(
            "tc-import", "inline calls; accept linalg and tensor ops", importing.import_upstream
        ),
    ),
    Stage(
        "optimized",
        _ON_TENSORS,
        _on_entry_points(
            "tc-insert-checks", "check unproved sizes at run time", checks.insert_checks
        ),
        _on_entry_points("tc-simplify", "local rewrites and constant folding", simplify.simplify),
        _on_module("tc-reroll-loops", "turn repeated ops back into loops", evolution.reroll),
        _HOIST,
        Pass("tensor-evolution", "replace recurrences by their closed forms", _evolve),
        _on_module(
            "tc-evolve-offsets", "make windows of users' kernels' accesses", grids.evolve_offsets
        ),
        Pass("tc-find-attention", "fuse written-out attention", _find_attention),
        _on_entry_points("tc-sink-transposes", "cancel layout changes", layouts.sink_transposes),
        _HOIST,
    ),
    Stage(
        "kernels",
        _ON_TENSORS,
        Pass("tc-integer-products", "multiply 8-bit integers as they are", _use_integer_products),
        Pass("tc-compress-weights", "keep or make weights block-quantised", _compress_weights),
        Pass("tc-narrow-products", "read widened halves as halves", _narrow_products),
        Pass("tc-winograd", "on a CPU, convolve with half the products", _use_winograd),
        _on_module("tc-fold-weights", "derive weights at compile time", weights.fold_weights),
        Pass("tc-pack-weights", "lay contractions' weights out in panels", _pack_weights),
        _on_entry_points("tc-split-depth", "share long products out", split_depth.split_depth),
        Pass("tc-fill-borders", "on a CPU, write only the borders of large pads", _fill_borders),
        Pass("tc-prepare-grids", "let users' kernels' loads fuse", _prepare_grids),
        _on_entry_points("tc-expand", "rewrite concat and pad as updates", expansion.expand),
        _on_module("tc-fuse", "group ops into kernels", fusion.fuse),
    ),
    Stage(
        "linalg",
        # A user's inline assembly is in the LLVM dialect from here on.
        (*_ON_TENSORS, "llvm"),
        _on_module("tc-lower-to-linalg", "lower kernels to linalg", linalg.lower_to_linalg),
    ),
    Stage(
        "vector",
        _ON_POINTERS,
        Pass("tc-lower-to-cpu", "generate vector kernels and the host function", _lower_to_cpu),
    ),
    Stage(
        "gpu",
        (*_ON_POINTERS, "gpu", "nvvm", "rocdl", "amdgpu"),
        Pass("tc-lower-to-gpu", "generate gpu kernels and the host function", _lower_to_gpu),
    ),
    Stage(
        "llvm",
        ("llvm", "gpu", "nvvm", "rocdl"),
        _on_module("tc-expand-math", "replace math functions by arithmetic", expand_math),
        _on_module("tc-lower-to-llvm", "convert to the LLVM dialect, and NVVM or ROCDL", _to_llvm),
    ),
]
STAGE_NAMES = [stage.name for stage in STAGES]

_ONLY_BY_NAME = [
    _on_entry_points("tc-cse", "merge equal ops", cleanup.eliminate_common_subexpressions),
    _on_entry_points("tc-dce", "remove unused ops and carries", cleanup.eliminate_dead_code),
    _on_module("print-tensor-evolution", "print each loop's recurrences", evolution.describe),
    Pass("print-buffer-plan", "print where each tensor lives", _list_buffers),
]
PASSES = {member.name: member for stage in STAGES for member in stage.members}
PASSES |= {member.name: member for member in _ONLY_BY_NAME}
