"""tc-compile: compile a model file or a Python object to a `.tcx` file, a C library or text."""

import argparse
import contextlib
import functools
import math
import os
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from mlir import ir

from tensorc import api, c_library, pipeline
from tensorc.checking import Checker
from tensorc.checking.comparing import Tolerance
from tensorc.checking.splitting import Backend
from tensorc.dialects import progress
from tensorc.dialects.context import mlir_context
from tensorc.dialects.diagnostics import CompileError
from tensorc.dialects.model import WEIGHTS_FILE, Model, remarks
from tensorc.frontends.examples import Request
from tensorc.llm.settings import DEFAULT_CONTEXT, WEIGHTS
from tensorc.lowering.targets import find_targets
from tensorc.tools import checks, language_models, process, sources, text
from tensorc.tools.inputs import parse_arguments

_PYTHON_SOURCE = re.compile(r"(.*\.py):([\w.]+)", re.DOTALL)
_DYNAMIC_AXIS = re.compile(r"(\w+):(-?[0-9]+)=(\w+)")
_ASSEMBLY = ("ptx", "asm")
_C_LIBRARY = "c-library"


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    options, inputs = parse_arguments(parser, argv)
    _check_usage_of_check(parser, options)
    if options.emit is None and options.output == text.STREAM and not options.check:
        parser.error("name the file to write with -o OUT.tcx, or choose a text form with --emit")
    if options.emit == _C_LIBRARY and options.output == text.STREAM:
        parser.error("name the library to write, as in -o libmodel.so")
    if options.emit not in (None, _C_LIBRARY) and "," in options.target:
        parser.error("--emit writes the text for one target, so name only one")
    if options.emit == "ptx" and not options.target.startswith("cuda:"):
        parser.error("--emit ptx needs an NVIDIA target, as in --target cuda:sm_80")
    if options.source.endswith(".py"):
        parser.error(f"say what to compile, as in {options.source}:name")
    if not _PYTHON_SOURCE.fullmatch(options.source) and (
        (inputs and not options.check) or options.static or options.dynamic
    ):
        parser.error("only a source of the form file.py:name takes --input, --static or --dynamic")
    for name, value in options.static:
        if value and name in inputs:
            parser.error(f"input {name!r} is given twice")
    _check_usage_of_language_model(parser, options)
    if _is_language_model(options.source) and options.emit is None:
        # It is compiled in a process of its own already, and this one removes an unfinished file.
        return process.run(parser.prog, lambda: _compile_language_model(options))
    work = _check if options.check else _compile
    return process.run_isolated(parser.prog, lambda announce: work(options, inputs, announce))


def _check_usage_of_check(parser: argparse.ArgumentParser, options: argparse.Namespace) -> None:
    if options.check and options.emit is not None:
        parser.error("--check runs a whole program, so it does not go with --emit")
    for name in ("seed", "rtol", "atol", "emulate"):
        value = getattr(options, name)
        if value is not None and not options.check:
            parser.error(f"--{name} is for --check")
        if value is not None and not 0 <= value < math.inf:
            parser.error(f"--{name} must be finite and not negative, got {value}")


def _check_usage_of_language_model(
    parser: argparse.ArgumentParser, options: argparse.Namespace
) -> None:
    if options.check and _is_language_model(options.source):
        parser.error("--check runs a source in its own framework, and a checkpoint has none")
    if options.context is not None and not _is_language_model(options.source):
        parser.error("--context is for language models")
    if options.context is not None and options.context < 1:
        parser.error(f"--context must be at least 1, got {options.context}")


def _is_language_model(source: str) -> bool:
    return not _PYTHON_SOURCE.fullmatch(source) and language_models.is_language_model(source)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tc-compile", description="Compile a model to one file.", allow_abbrev=False
    )
    parser.add_argument(
        "source",
        metavar="SOURCE",
        help="model.onnx, model.mlir, model.pt2, file.py:name, or a language model: a hub id, "
        "a folder, a .gguf or .safetensors file",
    )
    parser.add_argument("-o", "--output", default=text.STREAM, metavar="OUT")
    parser.add_argument(
        "--target",
        default="cpu",
        help="such as cuda:sm_80, or several CPUs: cpu:x86-64-v3,cpu:x86-64; default: cpu",
    )
    parser.add_argument(
        "--emit",
        choices=[*pipeline.STAGE_NAMES, *_ASSEMBLY, _C_LIBRARY],
        help="write the text of a stage instead, by default to standard output; "
        "or a shared library and its header, for C",
    )
    parser.add_argument("--weights", choices=WEIGHTS, help="store the weights of products as this")
    parser.add_argument(
        "--context",
        type=int,
        metavar="N",
        help=f"a language model's most tokens; default: its own limit, up to {DEFAULT_CONTEXT}",
    )
    parser.add_argument("--strict", action="store_true", help="keep float loops; no Winograd")
    parser.add_argument("--tf32", action="store_true", help="let a GPU round float32 products")
    parser.add_argument("--remarks", action="store_true", help="say what became of each loop")
    checking = parser.add_argument_group("comparing with the source")
    checking.add_argument(
        "--check", action="store_true", help="fail, naming the op, unless the results agree"
    )
    checking.add_argument("--seed", type=int, help="for the inputs that no file gives; default: 0")
    checking.add_argument("--rtol", type=float, help="default: by dtype, 1e-4 for float32")
    checking.add_argument("--atol", type=float, help="default: rtol times a typical element")
    checking.add_argument(
        "--emulate", action="store_true", default=None, help="run a GPU's kernels on the host"
    )
    examples = parser.add_argument_group("example inputs, for file.py:name or --check")
    examples.add_argument(
        "--input",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a .npy file, a number, or a type such as 'float32[batch=2,8]'; named sizes may vary",
    )
    examples.add_argument(
        "--dynamic",
        action="append",
        default=[],
        type=_dynamic_axis,
        metavar="NAME:AXIS=SIZE",
        help="let an axis of an input vary, as in x:0=batch",
    )
    examples.add_argument(
        "--static",
        action="append",
        default=[],
        type=lambda word: word.partition("=")[::2],
        metavar="NAME[=VALUE]",
        help="compile a value in: a Python literal, a word, a .npy file, or else that of --input",
    )
    return parser


def _dynamic_axis(word: str) -> tuple[str, int, str]:
    found = _DYNAMIC_AXIS.fullmatch(word)
    if found is None:
        raise argparse.ArgumentTypeError(f"write it like x:0=batch, got {word!r}")
    return found[1], int(found[2]), found[3]


def _settings(options: argparse.Namespace) -> pipeline.Options:
    return pipeline.Options(options.target, options.strict, options.tf32, weights=options.weights)


def _compile_language_model(options: argparse.Namespace) -> None:
    find_targets(options.target)
    _check_output(Path(options.source), options)
    language_models.save(options)


def _compile(
    options: argparse.Namespace, inputs: Mapping[str, str], announce: process.Announce
) -> None:
    find_targets(options.target)
    python = _PYTHON_SOURCE.fullmatch(options.source)
    path = Path(python[1] if python else options.source)
    _check_output(path, options)
    if options.emit == _C_LIBRARY:
        c_library.check_request(options.target, Path(options.output))
        if path.suffix == ".tcx":
            raise CompileError(f"the code in {path} is already linked; name its source instead")

    announce(f"reading {options.source}")
    # What the user's code prints must not end up in the emitted text.
    with contextlib.redirect_stdout(sys.stderr):
        if python:
            model = _trace_python(path, python[2], options, inputs)
        elif _is_language_model(options.source):
            model = language_models.trace(options)
        else:
            model = api.trace(path)

    announce(f"compiling {options.source}")
    settings = _settings(options)
    with mlir_context():
        if options.emit is None:
            with progress.shown():
                pipeline.build(model, settings).save(options.output)
        elif options.emit == _C_LIBRARY:
            with progress.shown():
                c_library.write(model, settings, Path(options.output))
        elif options.emit in _ASSEMBLY:
            text.write(pipeline.assembly(model.module, settings), options.output)
        else:
            pipeline.run_stages(model.module, settings, options.emit)
            _write_module(model, path, options.output)
        if options.remarks:
            for remark in remarks(model.module):
                print(remark, file=sys.stderr)


def _check(
    options: argparse.Namespace, inputs: Mapping[str, str], announce: process.Announce
) -> None:
    find_targets(options.target)
    python = _PYTHON_SOURCE.fullmatch(options.source)
    path = Path(python[1] if python else options.source)
    if options.output != text.STREAM:
        _check_output(path, options)
    settings = _settings(options)
    backend = Backend(settings, emulate=bool(options.emulate))
    tolerance = Tolerance(options.rtol, options.atol, options.tf32)

    announce(f"checking {options.source}")
    with contextlib.redirect_stdout(sys.stderr), sources.blaming(path), progress.shown():
        make_inputs: checks.Inputs
        if python:
            source = sources.load_python(path, python[2])
            described = source, inputs, dict(options.static), options.dynamic
            checker = Checker(source, sources.request(*described), backend)
            make_inputs = functools.partial(sources.request, *described)
        else:
            checker = Checker(path, Request(), backend)
            make_inputs = functools.partial(checks.inputs_of_file, checker.model, inputs)
        verdict = checks.compare(checker, make_inputs, options.seed or 0, tolerance)
    if options.output != text.STREAM:
        checker.program.save(options.output)
    for remark in checker.program.remarks if options.remarks else ():
        print(remark, file=sys.stderr)
    print(verdict)


def _check_output(source: Path, options: argparse.Namespace) -> None:
    """Refuse before the work is done, not after."""
    output = Path(options.output)
    is_text = options.emit not in (None, _C_LIBRARY)
    if is_text and text.is_stream(options.output) and not output.is_dir():
        return
    if text.is_stream(options.output) or not options.output:
        raise CompileError(f"cannot write {output}: it is not a regular file")
    if not output.parent.is_dir():
        raise CompileError(f"cannot write {output}: there is no folder {output.parent}")
    if output.exists() and source.exists() and output.samefile(source):
        raise CompileError(f"cannot write {output}: it is the source")


def _trace_python(
    path: Path, name: str, options: argparse.Namespace, inputs: Mapping[str, str]
) -> Model:
    source = sources.load_python(path, name)
    request = sources.request(source, inputs, dict(options.static), options.dynamic)
    with sources.blaming(path):
        return api.trace(
            source,
            *request.args,
            kwargs=request.kwargs,
            dynamic=request.dynamic,
            static=request.static,
        )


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
