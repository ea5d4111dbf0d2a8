"""Compile errors, and the source locations that they point at."""

import contextlib
import linecache
from collections.abc import Iterator

from mlir import ir

from tensorc.runtime.errors import CompileError as CompileError


class LocatedError(CompileError):
    """A compile error about one op or source line."""

    def __init__(self, location: ir.Location, reason: str) -> None:
        text = f"{describe_location(location)}: error: {reason}"
        position = file_position(location)
        source = linecache.getline(*position[:2]).rstrip() if position else ""
        if position and source:
            text += f"\n{source}\n{' ' * (position[2] - 1)}^"
        super().__init__(text)
        self.location, self.reason = location, reason

    def __reduce__(self) -> tuple[type[CompileError], tuple[str]]:
        return CompileError, (str(self),)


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
