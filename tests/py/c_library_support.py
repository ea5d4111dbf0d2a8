"""Builds C libraries, and the C programs that call them."""

import shutil
import subprocess
from pathlib import Path

import pytest

import tensorc as tc
from tensorc import c_library, pipeline
from tensorc.dialects.context import mlir_context

STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]
VALGRIND = [
    "valgrind",
    "--quiet",
    "--error-exitcode=99",
    "--leak-check=full",
    "--show-leak-kinds=all",
    "--errors-for-leak-kinds=all",
    "--fair-sched=yes",
]


def need(*programs):
    for program in programs:
        if shutil.which(program) is None:
            pytest.skip(f"{program} is not installed")


def run(*command, status=0, **options):
    need(command[0])
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == status, done.stderr
    return done


def write_library(path, source, *examples, target="cpu", **options):
    model = tc.trace(source, *examples, **options)
    with mlir_context():
        c_library.write(model, pipeline.Options(target), path)
    return path


def build_caller(source, folder, *libraries, compiler="cc"):
    """`source` is a path or a text. `folder` has the libraries and their headers."""
    if isinstance(source, str):
        text, source = source, folder / "caller.c"
        source.write_text(text)
    program = folder / source.stem
    found = ["-I", Path(__file__).with_name("c_callers"), "-I", folder, "-L", folder]
    linked = [*(f"-l{name}" for name in libraries), "-Wl,-rpath,$ORIGIN", "-pthread", "-ldl"]
    run(compiler, "-Wall", "-Werror", *found, source, *linked, "-o", program)
    return program
