"""tc-opt: run tensorc's passes and MLIR's own on a module, as mlir-opt does."""

import argparse
import ctypes
import linecache
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from mlir import _mlir_libs, ir

from tensorc import pipeline
from tensorc.dialects.context import mlir_context
from tensorc.dialects.diagnostics import (
    CompileError,
    LocatedError,
    describe_location,
    file_position,
)
from tensorc.dialects.verifier import verify
from tensorc.frontends import mlir
from tensorc.lowering.targets import find_target
from tensorc.passes.compression import WEIGHT_FORMATS
from tensorc.tools import expectations, isolation, process, steps, text
from tensorc.tools.expectations import Diagnostic

_TOOL = "tc-opt"
_SPLIT = "// -----"
_SPLIT_LINE = re.compile(rf"^[ \t]*{_SPLIT}[ \t]*$", re.MULTILINE)

_SWITCHES = {
    "--split-input-file": f"treat the parts between `{_SPLIT}` lines as separate modules",
    "--verify-diagnostics": "check diagnostics against `// expected-error {{text}}` comments",
    "--mlir-print-ir-after-all": "print the module to standard error after each pass",
    "--mlir-print-debuginfo": "print source locations",
    "--mlir-print-op-generic": "print every op in its generic form",
    "--strict": "keep float arithmetic as written",
    "--tf32": "let a GPU round float32 products",
    "--list-passes": "list MLIR's own passes and their options",
}
_OWN_FLAGS = {*_SWITCHES, "--help", "--target", "--weights"}
_STEP_FLAGS = ("pass-pipeline", "until")


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    own, step_flags = _separate(sys.argv[1:] if argv is None else argv)
    options = parser.parse_args(own)

    def work(announce: isolation.Announce) -> int:
        if options.list_passes:
            return _list_upstream_passes()
        find_target(options.target)
        settings = pipeline.Options(
            options.target, options.strict, options.tf32, weights=options.weights
        )
        with mlir_context():
            try:
                found = [step for flag in step_flags for step in steps.from_flag(*flag, settings)]
            except steps.UsageError as problem:
                parser.error(str(problem))
            return _Session(options, found, announce).run()

    return isolation.run_isolated(_TOOL, work)


def _parser() -> argparse.ArgumentParser:
    width = max(map(len, pipeline.PASSES))
    listing = [f"  --{name:{width}}  {found.summary}" for name, found in pipeline.PASSES.items()]
    stages = [f"  {stage.name:10} {' '.join(stage.passes)}" for stage in pipeline.STAGES]
    parser = argparse.ArgumentParser(
        prog=_TOOL,
        usage="%(prog)s [IN.mlir] [--PASS[='OPTION=VALUE ...'] ...] [options] [-o OUT]",
        description="Run passes on a module, in the order given.",
        epilog="\n".join(["passes, beside MLIR's own:", *listing, "", "stages:", *stages]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("input", nargs="?", default=text.STREAM, help="default: standard input")
    parser.add_argument("-o", dest="output", default=text.STREAM, help="default: standard output")
    parser.add_argument("--pass-pipeline", metavar="TEXT", help="such as 'tc-cse,func.func(cse)'")
    parser.add_argument("--until", metavar="STAGE", help="run the pipeline to the end of a stage")
    parser.add_argument("--target", default="cpu", help="such as cpu:x86-64-v3; default: cpu")
    parser.add_argument("--weights", choices=WEIGHT_FORMATS, help="the format of products' weights")
    for flag, summary in _SWITCHES.items():
        parser.add_argument(flag, action="store_true", help=summary)
    return parser


def _separate(argv: Sequence[str]) -> tuple[list[str], list[tuple[str, str]]]:
    """The words for argparse, and the (name, value) flags that name steps, in their order."""
    own, step_flags = [], []
    words = iter(argv)
    for word in words:
        name, has_value, value = word.lstrip("-").partition("=")
        if word == "--":
            own += [word, *words]
        elif not word.startswith("-") or name in ("", "o", "h"):
            own.append(word)
        elif f"--{name}" in _OWN_FLAGS:
            # mlir-opt takes one dash as well as two.
            own.append(f"--{word.lstrip('-')}")
        elif name in _STEP_FLAGS and not has_value:
            following = next(words, None)
            if following is None:
                own.append(f"--{name}")
            else:
                step_flags.append((name, following))
        else:
            step_flags.append((name, value))
    return own, step_flags


def _list_upstream_passes() -> int:
    """The bindings have no call for this, but their library exports the one that mlir-opt uses."""
    try:
        library = ctypes.CDLL(str(Path(_mlir_libs.__file__).with_name("libMLIRPythonCAPI.so")))
        print_registered_passes = library["_ZN4mlir21printRegisteredPassesEv"]
    except (OSError, AttributeError):
        raise CompileError("this build of MLIR's bindings cannot list its passes") from None
    ir.Context()
    print_registered_passes()
    # LLVM flushes its output stream only when the C library runs its exit handlers.
    return int(ctypes.CDLL(None).exit(0))


@dataclass(frozen=True)
class _Session:
    options: argparse.Namespace
    steps: list[steps.Step]
    announce: isolation.Announce

    @property
    def _name(self) -> str:
        return "<stdin>" if self.options.input == text.STREAM else str(self.options.input)

    def run(self) -> int:
        outputs, failed = [], False
        for source in self._parts(self._read()):
            diagnostics: list[Diagnostic] = []
            outputs.append(self._process(source, diagnostics))
            if self.options.verify_diagnostics:
                messages = expectations.mismatches(source, self._name, diagnostics)
                failed |= bool(messages)
            else:
                messages = [diagnostic.text for diagnostic in diagnostics]
                failed |= any(diagnostic.severity == "error" for diagnostic in diagnostics)
            for message in messages:
                print(message, file=sys.stderr)
        # A failure leaves an older output file alone.
        if not failed or self.options.output == text.STREAM:
            text.write(f"{_SPLIT}\n".join(outputs), self.options.output)
        return int(failed)

    def _read(self) -> str:
        path = self.options.input
        try:
            with open(0 if path == text.STREAM else path, encoding="utf-8-sig") as file:
                source = file.read()
        except (OSError, UnicodeDecodeError) as problem:
            reason = getattr(problem, "strerror", None) or "it is not UTF-8 text"
            raise CompileError(f"cannot read {self._name}: {reason}") from None
        # Errors quote their line, and a pipe cannot be read a second time.
        linecache.cache[self._name] = (len(source), None, source.split("\n"), self._name)
        return source

    def _parts(self, source: str) -> Iterator[str]:
        """Each part is padded with the lines before it, so that locations stay true."""
        lines_before = 0
        for part in _SPLIT_LINE.split(source) if self.options.split_input_file else [source]:
            yield "\n" * lines_before + part
            lines_before += part.count("\n")

    def _process(self, source: str, diagnostics: list[Diagnostic]) -> str:
        """What one module prints. Its errors, warnings and remarks go to `diagnostics`."""

        def record(found: ir.Diagnostic) -> bool:
            diagnostics.extend(self._from_mlir(found))
            return True

        printed: list[str] = []
        try:
            with ir.Context.current.attach_diagnostic_handler(record):
                self._transform(source, printed)
        except ir.MLIRError as error:
            found = [each for info in error.error_diagnostics for each in self._from_mlir(info)]
            diagnostics += found or [_unlocated(str(error))]
        except LocatedError as error:
            diagnostics.append(self._located("error", error.location, error.reason))
        except CompileError as error:
            diagnostics.append(_unlocated(str(error)))
        return "".join(part.rstrip("\n") + "\n" for part in printed)

    def _transform(self, source: str, printed: list[str]) -> None:
        self.announce(f"reading {self._name}")
        module = mlir.parse(source, self._name).module
        for step in self.steps:
            self.announce(f"running {step.name} on {self._name}")
            analysis = step.run(module)
            if analysis:
                printed.append(analysis)
            if self.options.mlir_print_ir_after_all:
                header = f"// -----// IR Dump After {step.name} //----- //"
                print(header, self._assembly(module), sep="\n", file=sys.stderr)
            verify(module)
        text.repoint_weights(module, self.options.input, self.options.output)
        printed.append(self._assembly(module))

    def _assembly(self, module: ir.Module) -> str:
        return str(
            module.operation.get_asm(
                enable_debug_info=self.options.mlir_print_debuginfo,
                print_generic_op_form=self.options.mlir_print_op_generic,
            )
        )

    def _from_mlir(self, found: ir.Diagnostic | ir.DiagnosticInfo) -> Iterator[Diagnostic]:
        for each in (found, *found.notes):
            # This note prints the whole op, which may be the whole module.
            if not each.message.startswith("see current operation"):
                yield self._located(each.severity.name.lower(), each.location, each.message)

    def _located(self, severity: str, location: ir.Location, message: str) -> Diagnostic:
        position = file_position(location)
        if position and position[0] == text.STREAM:
            # The parser's own name for its input, which modules and block arguments keep.
            position = (self._name, max(position[1], 1), max(position[2], 1))
            location = ir.Location.file(*position)
        if position is None and not location.is_a_name():
            return _unlocated(message, severity)
        line = position[1] if position and position[0] == self._name else None
        if severity == "error":
            return Diagnostic(severity, message, line, str(LocatedError(location, message)))
        shown = f"{describe_location(location)}: {severity}: {message}"
        return Diagnostic(severity, message, line, shown)


def _unlocated(message: str, severity: str = "error") -> Diagnostic:
    return Diagnostic(severity, message, None, process.labelled(_TOOL, message, severity))


if __name__ == "__main__":
    sys.exit(main())
