"""Runs passes and stages on a module: checks each stage, reports steps and leaves reproducers."""

import contextlib
import time
from collections.abc import Iterable

from mlir import ir

from tensorc import reproducers, tracking
from tensorc.dialects import model as models
from tensorc.dialects import progress, traversal
from tensorc.dialects.diagnostics import CompileError, InvalidOp, from_mlir_error
from tensorc.dialects.verifier import verify
from tensorc.lowering import host, llvm
from tensorc.lowering.gpu.device import device_module
from tensorc.reproducers import Reproducer
from tensorc.stages import PASSES, STAGE_NAMES, STAGES, Options, Stage


def run_pass(name: str, module: ir.Module, options: Options) -> str | None:
    try:
        return PASSES[name].run(module, options)
    except InvalidOp as problem:
        raise CompileError(f"error: {problem}") from None


def run_stages(module: ir.Module, options: Options, until: str = "llvm") -> None:
    """Continue from wherever the module is, to the end of the stage `until`."""
    run_stages_from(module, options, next_stage(module), until)


def run_stages_from(module: ir.Module, options: Options, first: int, until: str) -> None:
    """`first` is a position in `STAGES`."""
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
    text, flags = text_with_locations(module), options.flags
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


def text_with_locations(module: ir.Module) -> str:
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


def next_stage(module: ir.Module) -> int:
    """A position in `STAGES`. Earlier passes may run again, so two marks tell enough."""
    if host.MANIFEST in module.operation.attributes:
        return STAGE_NAMES.index("llvm")
    return STAGE_NAMES.index("linalg") if models.kernels(module) else 0
