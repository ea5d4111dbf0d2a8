"""tc-compile's flags, and which of them go together."""

import argparse
import math
import re
from collections.abc import Sequence

from tensorc import pipeline
from tensorc.llm.settings import DEFAULT_CONTEXT, WEIGHTS
from tensorc.tools import language_models, text
from tensorc.tools.inputs import parse_arguments

TOOL = "tc-compile"
PYTHON_SOURCE = re.compile(r"(.*\.py):([\w.]+)", re.DOTALL)
_DYNAMIC_AXIS = re.compile(r"(\w+):(-?[0-9]+)=(\w+)")
ASSEMBLY = ("ptx", "asm")
C_LIBRARY = "c-library"


def parse(argv: Sequence[str] | None) -> tuple[argparse.Namespace, dict[str, str]]:
    """The options, and the inputs by name. Bad usage ends the process, with status 2."""
    parser = _parser()
    options, inputs = parse_arguments(parser, argv)
    _check_usage_of_check(parser, options)
    _check_usage_of_explore(parser, options)
    runs = options.check or options.explore is not None
    if options.emit is None and options.output == text.STREAM and not runs:
        parser.error("name the file to write with -o OUT.tcx, or choose a text form with --emit")
    if options.emit == C_LIBRARY and options.output == text.STREAM:
        parser.error("name the library to write, as in -o libmodel.so")
    if options.emit not in (None, C_LIBRARY) and "," in options.target:
        parser.error("--emit writes the text for one target, so name only one")
    if options.emit == "ptx" and not options.target.startswith("cuda:"):
        parser.error("--emit ptx needs an NVIDIA target, as in --target cuda:sm_80")
    if options.source.endswith(".py"):
        parser.error(f"say what to compile, as in {options.source}:name")
    if not PYTHON_SOURCE.fullmatch(options.source) and (
        (inputs and not runs) or options.static or options.dynamic
    ):
        parser.error("only a source of the form file.py:name takes --input, --static or --dynamic")
    for name, value in options.static:
        if value and name in inputs:
            parser.error(f"input {name!r} is given twice")
    _check_usage_of_language_model(parser, options)
    return options, inputs


def _check_usage_of_check(parser: argparse.ArgumentParser, options: argparse.Namespace) -> None:
    if options.check and options.emit is not None:
        parser.error("--check runs a whole program, so it does not go with --emit")
    for name in ("seed", "rtol", "atol", "emulate"):
        value = getattr(options, name)
        is_used = options.check or (name == "seed" and options.explore is not None)
        if value is not None and not is_used:
            parser.error(f"--{name} is for --check")
        if value is not None and not 0 <= value < math.inf:
            parser.error(f"--{name} must be finite and not negative, got {value}")


def _check_usage_of_explore(parser: argparse.ArgumentParser, options: argparse.Namespace) -> None:
    if options.dump_ir == "":
        parser.error("name the folder to write into, as in --dump-ir stages")
    if options.explore is None:
        return
    if not options.explore.lower().endswith((".html", ".htm")):
        parser.error(f"--explore takes the page to write, as in report.html; got {options.explore}")
    if options.check or options.emit is not None:
        parser.error("--explore does not go with --emit or --check")
    if "," in options.target:
        parser.error("--explore shows the code for one target, so name only one")


def _check_usage_of_language_model(
    parser: argparse.ArgumentParser, options: argparse.Namespace
) -> None:
    if options.check and is_language_model(options.source):
        parser.error("--check runs a source in its own framework, and a checkpoint has none")
    if options.context is not None and not is_language_model(options.source):
        parser.error("--context is for language models")
    if options.context is not None and options.context < 1:
        parser.error(f"--context must be at least 1, got {options.context}")


def is_language_model(source: str) -> bool:
    return not PYTHON_SOURCE.fullmatch(source) and language_models.is_language_model(source)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=TOOL, description="Compile a model to one file.", allow_abbrev=False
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
        choices=[*pipeline.STAGE_NAMES, *ASSEMBLY, C_LIBRARY],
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
    parser.add_argument("--strict", action="store_true", help="keep float arithmetic as written")
    parser.add_argument("--tf32", action="store_true", help="let a GPU round float32 products")
    parser.add_argument("--remarks", action="store_true", help="say what became of each loop")
    inside = parser.add_argument_group("looking inside")
    inside.add_argument(
        "--explore",
        metavar="PAGE.html",
        help="write a page with the passes, kernels, assembly and memory; with --input, a profile",
    )
    inside.add_argument("--dump-ir", metavar="DIR", help="write the IR of each stage into a folder")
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
    examples = parser.add_argument_group("example inputs, for file.py:name, --check or --explore")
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
