"""The process that runs jobs. A fault on a GPU spoils it, and the supervisor starts another."""

import traceback
from collections.abc import Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch

from tensorc.runtime import ArtifactError, load

from . import checking, timing
from .case import Case, Draw, Job, Outcome
from .cases import CASES


@dataclass(frozen=True)
class Settings:
    artifacts: Path
    device: str
    """Where torch works."""
    timed_size: str | None


def work(settings: Settings, jobs: Sequence[Job], results: Connection) -> None:
    """Send for each job its outcome, and whether this process goes on."""
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    for job in jobs:
        outcome, goes_on = Outcome(), True
        try:
            _run(settings, job, outcome)
        except (checking.WrongResult, ArtifactError) as problem:
            outcome.problem = str(problem)
        except Exception as problem:
            traceback.print_exc()
            outcome.problem, goes_on = f"{type(problem).__name__}: {problem}", False
        results.send((outcome, goes_on))
        if not goes_on:
            return
        torch.cuda.empty_cache()


def _run(settings: Settings, job: Job, outcome: Outcome) -> None:
    case, device = CASES[job.case], settings.device
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = case.tf32
    inputs = case.inputs(Draw(device, job.size))
    if job.is_for_torch_compile:
        outcome.peer = _time_torch_compile(case, inputs, device)
        return
    program = load(settings.artifacts / job.file_name)
    outcome.error = checking.check(case, job.size, program, inputs)
    if job.size != settings.timed_size:
        return
    outcome.device, outcome.call = timing.of_program(program, inputs)
    outcome.peer = timing.of_torch(lambda: case.function(*inputs), device, case.times_whole_calls)
    if case.work:
        outcome.work = case.work(*inputs, case.function(*inputs))
        if case.goal.peer == "copy":
            outcome.copy = outcome.work / timing.copy_bandwidth(device)


def _time_torch_compile(case: Case, inputs: list[Any], device: str) -> float:
    """Whole calls get its CUDA graphs, which read the inputs in place, as they do a module's."""
    torch.compiler.reset()
    uses_graphs = case.times_whole_calls and device == "cuda"
    for tensor in inputs if uses_graphs else ():
        torch._dynamo.mark_static_address(tensor)
    mode = "reduce-overhead" if uses_graphs else None
    compiled = torch.compile(lambda *values: case.function(*values), mode=mode, dynamic=False)
    return timing.of_torch(lambda: compiled(*inputs), device, case.times_whole_calls)
