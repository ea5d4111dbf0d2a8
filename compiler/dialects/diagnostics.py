"""Compile errors, and the source locations that they point at."""

import contextlib
import linecache
import os
from collections.abc import Iterator

from mlir import ir

from tensorc.runtime.errors import CompileError as CompileError

_LONGEST_QUOTED = 2000
"""A line of IR can hold megabytes of a constant."""


class LocatedError(CompileError):
    """A compile error about one op or source line."""

    def __init__(self, location: ir.Location, reason: str) -> None:
        text = f"{describe_location(location)}: error: {reason}"
        position = file_position(location)
        source = _source_line(*position[:2]) if position else ""
        if position and 0 < len(source) <= _LONGEST_QUOTED:
            text += f"\n{source}\n{' ' * min(position[2] - 1, len(source))}^"
        super().__init__(text)
        self.location, self.reason = location, reason

    def __reduce__(self) -> tuple[type[CompileError], tuple[str]]:
        return CompileError, (str(self),)


def _source_line(file: str, line: int) -> str:
    """A location in a `.mlir` file can name anything, a pipe or a device too."""
    is_readable = os.path.isfile(file) or file in linecache.cache
    return linecache.getline(file, line).rstrip() if is_readable else ""


class InvalidOp(Exception):
    """A type rule's complaint. Whoever knows the location turns it into a `LocatedError`."""


@contextlib.contextmanager
def blaming(location: ir.Location) -> Iterator[None]:
    try:
        yield
    except InvalidOp as problem:
        raise LocatedError(location, str(problem)) from None


def file_position(location: ir.Location) -> tuple[str, int, int] | None:
    """The innermost (file, line, column) in a location. Lines and columns count from 1."""
    if location.is_a_file():
        return location.filename, location.start_line, location.start_col
    if location.is_a_name():
        return file_position(location.child_loc)
    if location.is_a_callsite():
        return file_position(location.callee)
    if location.is_a_fused():
        return next(filter(None, map(file_position, location.locations)), None)
    return None


def describe_location(location: ir.Location) -> str:
    position = file_position(location)
    if position:
        return ":".join(map(str, position))
    return str(location.name_str) if location.is_a_name() else "<unknown>"


def from_mlir_error(error: ir.MLIRError) -> CompileError:
    for diagnostic in error.error_diagnostics:
        return LocatedError(diagnostic.location, diagnostic.message)
    return CompileError(str(error))
