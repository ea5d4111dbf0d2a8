"""tc-compile: compile a model file or a Python object to a `.tcx` file, a C library or text."""

import argparse
import contextlib
import functools
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from mlir import ir

from tensorc import api, c_library, pipeline, tracking
from tensorc.checking import Checker
from tensorc.checking.comparing import Tolerance
from tensorc.checking.splitting import Backend
from tensorc.dialects import progress
from tensorc.dialects.context import mlir_context
from tensorc.dialects.diagnostics import CompileError
from tensorc.dialects.model import WEIGHTS_FILE, Model, remarks
from tensorc.frontends.examples import Request
from tensorc.lowering.targets import find_targets
from tensorc.tools import (
    checks,
    compile_usage,
    explore,
    isolation,
    language_models,
    process,
    sources,
    text,
)
from tensorc.tools.compile_usage import ASSEMBLY, C_LIBRARY, PYTHON_SOURCE, TOOL, is_language_model


def main(argv: Sequence[str] | None = None) -> int:
    options, inputs = compile_usage.parse(argv)
    needs_the_ir = any(x is not None for x in (options.emit, options.explore, options.dump_ir))
    if is_language_model(options.source) and not needs_the_ir:
        # It is compiled in a process of its own already, and this one removes an unfinished file.
        return process.run(TOOL, lambda: _compile_language_model(options))
    return isolation.run_isolated(TOOL, functools.partial(_work, options, inputs))


def _work(
    options: argparse.Namespace, inputs: Mapping[str, str], announce: isolation.Announce
) -> None:
    find_targets(options.target)
    work = _check if options.check else _compile if options.explore is None else _explore
    with contextlib.ExitStack() as stack:
        if options.dump_ir is not None:
            stack.enter_context(tracking.dumped_to(Path(options.dump_ir)))
        work(options, inputs, announce)


def _settings(options: argparse.Namespace) -> pipeline.Options:
    return pipeline.Options(options.target, options.strict, options.tf32, weights=options.weights)


def _compile_language_model(options: argparse.Namespace) -> None:
    find_targets(options.target)
    _check_output(Path(options.source), options)
    language_models.save(options)


def _compile(
    options: argparse.Namespace, inputs: Mapping[str, str], announce: isolation.Announce
) -> None:
    path, _ = _source_of(options)
    _check_output(path, options)
    if options.emit == C_LIBRARY:
        c_library.check_request(options.target, Path(options.output))
        if path.suffix == ".tcx":
            raise CompileError(f"the code in {path} is already linked; name its source instead")

    announce(f"reading {options.source}")
    model, _ = _trace(options, inputs)

    announce(f"compiling {options.source}")
    settings = _settings(options)
    with mlir_context():
        if options.emit is None:
            with progress.shown():
                pipeline.build(model, settings).save(options.output)
        elif options.emit == C_LIBRARY:
            with progress.shown():
                c_library.write(model, settings, Path(options.output))
        elif options.emit in ASSEMBLY:
            text.write(pipeline.assembly(model.module, settings), options.output)
        else:
            pipeline.run_stages(model.module, settings, options.emit)
            _write_module(model, path, options.output)
        _print_remarks(remarks(model.module), options)


def _explore(
    options: argparse.Namespace, inputs: Mapping[str, str], announce: isolation.Announce
) -> None:
    path, _ = _source_of(options)
    _check_file(path, options.explore)
    if options.output != text.STREAM:
        _check_output(path, options)
        if Path(options.output).resolve() == Path(options.explore).resolve():
            raise CompileError(f"cannot write both the page and the program to {options.output}")
    explore.check_extra()

    announce(f"reading {options.source}")
    model, make_inputs = _trace(options, inputs)

    announce(f"exploring {options.source}")
    with mlir_context(), progress.shown():
        explore.write(model, _settings(options), path, options, inputs, make_inputs)
        _print_remarks(remarks(model.module), options)


def _check(
    options: argparse.Namespace, inputs: Mapping[str, str], announce: isolation.Announce
) -> None:
    path, name = _source_of(options)
    if options.output != text.STREAM:
        _check_output(path, options)
    settings = _settings(options)
    backend = Backend(settings, emulate=bool(options.emulate))
    tolerance = Tolerance(options.rtol, options.atol, options.tf32)

    announce(f"checking {options.source}")
    with contextlib.redirect_stdout(sys.stderr), sources.blaming(path), progress.shown():
        make_inputs: checks.Inputs
        if name is not None:
            source = sources.load_python(path, name)
            described = source, inputs, dict(options.static), options.dynamic
            checker = Checker(source, sources.request(*described), backend)
            make_inputs = functools.partial(sources.request, *described)
        else:
            checker = Checker(path, Request(), backend)
            make_inputs = functools.partial(checks.inputs_of_file, checker.model, inputs)
        verdict = checks.compare(checker, make_inputs, options.seed or 0, tolerance)
    if options.output != text.STREAM:
        checker.program.save(options.output)
    _print_remarks(checker.program.remarks, options)
    print(verdict)


def _source_of(options: argparse.Namespace) -> tuple[Path, str | None]:
    """The file, and for a Python file the name in it."""
    python = PYTHON_SOURCE.fullmatch(options.source)
    return (Path(python[1]), python[2]) if python else (Path(options.source), None)


def _print_remarks(found: Sequence[str], options: argparse.Namespace) -> None:
    for remark in found if options.remarks else ():
        print(remark, file=sys.stderr)


def _check_output(source: Path, options: argparse.Namespace) -> None:
    is_text = options.emit not in (None, C_LIBRARY)
    if not (is_text and text.is_stream(options.output) and not Path(options.output).is_dir()):
        _check_file(source, options.output)


def _check_file(source: Path, name: str) -> None:
    """Refuse before the work is done, not after."""
    output = Path(name)
    if text.is_stream(name) or not name:
        raise CompileError(f"cannot write {output}: it is not a regular file")
    if not output.parent.is_dir():
        raise CompileError(f"cannot write {output}: there is no folder {output.parent}")
    if output.exists() and source.exists() and output.samefile(source):
        raise CompileError(f"cannot write {output}: it is the source")


def _trace(
    options: argparse.Namespace, inputs: Mapping[str, str]
) -> tuple[Model, checks.Inputs | None]:
    """The model, and for a Python source what makes the inputs to call it with."""
    path, name = _source_of(options)
    # What the user's code prints must not end up in the emitted text.
    with contextlib.redirect_stdout(sys.stderr):
        if is_language_model(options.source):
            return language_models.trace(options), None
        if name is None:
            return api.trace(path), None
        source = sources.load_python(path, name)
        described = source, inputs, dict(options.static), options.dynamic
        request = sources.request(*described)
        with sources.blaming(path):
            model = api.trace(
                source,
                *request.args,
                kwargs=request.kwargs,
                dynamic=request.dynamic,
                static=request.static,
            )
        return model, functools.partial(sources.request, *described)


def _write_module(model: Model, source: Path, output: str) -> None:
    """A module that was read keeps its weights file; any other gets a new one beside it."""
    is_read = source.suffix == ".mlir"
    if is_read:
        text.repoint_weights(model.module, os.fspath(source), output)
    if is_read or text.is_stream(output):
        keep_locations = not text.is_stream(output)
        assembly = model.module.operation.get_asm(enable_debug_info=keep_locations)
        text.write(assembly.rstrip("\n") + "\n", output)
        return
    if model.weights:
        _check_weights_file(Path(output))
    model.save(output)


def _check_weights_file(output: Path) -> None:
    """Replace only weights that an earlier run wrote, never a checkpoint of the same name."""
    beside = output.with_suffix(".safetensors")
    mark = f"{WEIGHTS_FILE} = {ir.StringAttr.get(beside.name)}".encode()
    is_ours = output.exists() and mark in output.read_bytes()
    if beside == output or (beside.exists() and not is_ours):
        raise CompileError(f"the weights of {output} would replace {beside}; choose another name")


if __name__ == "__main__":
    sys.exit(main())
