"""Which Python frames are the user's, and the source locations that they give."""

import functools
import importlib.util
import os
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FrameType, FunctionType
from typing import TypeAlias, TypeGuard

import numpy as np
from mlir import ir

from tensorc.dialects.diagnostics import CompileError, InvalidOp, LocatedError
from tensorc.runtime import errors

Site: TypeAlias = tuple[tuple[int, int], ...]
"""A place in the user's program, with the calls that led there."""

_LIBRARIES = tuple(
    f"{folder}{os.sep}"
    for folder in (
        Path(__file__).parents[2],
        Path(errors.__file__).parent,
        Path(np.__file__).parent,
        *getattr(importlib.util.find_spec("ml_dtypes"), "submodule_search_locations", ()),
    )
)
_MODELS = f"{Path(__file__).parents[2] / 'llm' / 'architectures'}{os.sep}"
"""These are written as a user would write them, and errors and profiles point at their lines."""
_STANDARD = (sysconfig.get_paths()["stdlib"] + os.sep, "<frozen ")


@functools.cache
def is_users(filename: str) -> bool:
    """Whether a file belongs to none of tensorc, NumPy and the standard library."""
    if filename.startswith(_LIBRARIES):
        return filename.startswith(_MODELS)
    return not filename.startswith(_STANDARD) or "-packages" in filename


def is_users_function(function: object) -> TypeGuard[FunctionType]:
    return isinstance(function, FunctionType) and is_users(function.__code__.co_filename)


def _is_users_frame(frame: FrameType) -> bool:
    filename = frame.f_code.co_filename
    # The methods that `dataclass` writes have no file but that of their class's module.
    return is_users(
        frame.f_globals.get("__file__", filename) if filename == "<string>" else filename
    )


def _user_frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if _is_users_frame(frame):
            yield frame
        frame = frame.f_back


def site() -> Site:
    return tuple((id(frame.f_code), frame.f_lasti) for frame in _user_frames())


@functools.lru_cache(maxsize=256)
def _positions(code: CodeType) -> list[tuple[int | None, ...]]:
    return list(code.co_positions())


def _location(code: CodeType, instruction: int) -> ir.Location:
    line, _, column, _ = _positions(code)[instruction // 2]
    return ir.Location.file(code.co_filename, line or code.co_firstlineno, (column or 0) + 1)


def here() -> ir.Location:
    """The expression that the user's code is evaluating. Ops built `with` it point there."""
    for frame in _user_frames():
        return _location(frame.f_code, frame.f_lasti)
    return ir.Location.unknown()


def origin(error: BaseException) -> ir.Location:
    """The last of the user's expressions that `error` passed through."""
    location = here()
    entry = error.__traceback__
    while entry is not None:
        if _is_users_frame(entry.tb_frame):
            location = _location(entry.tb_frame.f_code, entry.tb_lasti)
        entry = entry.tb_next
    return location


def summary(error: BaseException) -> str:
    return traceback.format_exception_only(error)[-1].strip()


def located(error: Exception) -> CompileError:
    """`error` as a compile error, which the user's own `except` clauses let pass."""
    if isinstance(error, CompileError):
        return error
    # NumPy replaces an error from `__float__` by one of its own.
    if isinstance(error.__cause__, CompileError):
        return error.__cause__
    reason = str(error) if isinstance(error, InvalidOp) else summary(error)
    if isinstance(error, RecursionError):
        reason = "recursion does not end while tracing; use a loop where a traced value ends it"
    found = LocatedError(origin(error), reason)
    found.__cause__ = error
    return found


def refusal(reason: str) -> LocatedError:
    return LocatedError(here(), reason)
