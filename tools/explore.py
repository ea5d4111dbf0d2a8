"""`tc-compile --explore`: compile under the explorer's eyes, profile, and write the page."""

import argparse
import functools
import importlib
import sys
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from tensorc import pipeline, tracking
from tensorc.dialects import progress
from tensorc.dialects.model import Model, copy_module
from tensorc.runtime import DeviceError, InputError
from tensorc.runtime.artifact import replacing
from tensorc.runtime.errors import CompileError
from tensorc.runtime.profiles import Profile
from tensorc.runtime.program import Program
from tensorc.tools import checks, process, text
from tensorc.tools.compile_usage import TOOL

_NO_INPUTS = "No inputs were given. Add --input NAME=VALUE to run the program once and profile it."


def check_extra() -> None:
    try:
        importlib.import_module("tensorc.explorer.report")
    except ModuleNotFoundError as missing:
        raise CompileError(f"{missing}; install tensorc with its extra `explore`") from None


def write(
    model: Model,
    settings: pipeline.Options,
    source: Path,
    options: argparse.Namespace,
    inputs: Mapping[str, str],
    make_inputs: checks.Inputs | None,
) -> None:
    """Inside `mlir_context`. A program that cannot run still gets its page."""
    from tensorc.explorer.report import Report

    report = Report(options.source, source, model.module, settings)
    if inputs and make_inputs is None:
        as_read = Model(copy_module(model.module))
        make_inputs = functools.partial(checks.inputs_of_file, as_read, inputs)
        # A misspelt name is refused before the work is done.
        make_inputs(lambda _: None)

    program = None
    with tracking.observed(report.observe):
        if inputs or options.output != text.STREAM:
            program = Program(pipeline.build(model, settings))
        else:
            pipeline.lower(model, settings)
    if program is not None and options.output != text.STREAM:
        program.save(options.output)

    profile: Profile | str = _NO_INPUTS
    problem = None
    if inputs and program is not None and make_inputs is not None:
        progress.step("profiling")
        try:
            profile = _profile(program, make_inputs, options.seed or 0)
        except (DeviceError, InputError) as found:
            profile, problem = f"The program did not run: {found}", found

    page = report.page(model.module, profile)
    with replacing(options.explore) as file:
        file.write(page.encode())
    if isinstance(problem, InputError):
        raise InputError(f"{problem}; {options.explore} is written without a profile")
    if problem is not None:
        message = f"{options.explore} has no profile: {problem}"
        print(process.labelled(TOOL, message, "warning"), file=sys.stderr)


def _profile(program: Program, make_inputs: checks.Inputs, seed: int) -> Profile:
    """Each call gets inputs and state of its own, since it may write to them."""
    random = np.random.default_rng(seed)
    fill = functools.partial(checks.randomise, random, min(checks.INTEGER_LIMITS))
    warming = make_inputs(fill)
    program(*warming.args, **warming.kwargs)
    program.reset_state()
    request = make_inputs(fill)
    return program.profile(*request.args, **request.kwargs)
