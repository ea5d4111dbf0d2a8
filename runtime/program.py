"""A compiled program, fresh from the compiler or loaded from a file."""

import functools
import os
from collections.abc import Callable
from typing import Any

from tensorc.runtime import machine
from tensorc.runtime.artifact import Artifact
from tensorc.runtime.calls import Call, State
from tensorc.runtime.errors import InputError
from tensorc.runtime.manifest import Manifest
from tensorc.runtime.native import NativeCode


class Program:
    """Call it as its source would be called, from any number of threads.

    Made by `tensorc.compile` and `load`, not directly.
    """

    def __init__(self, artifact: Artifact, threads: int | None = None) -> None:
        self._artifact = artifact
        self._threads = checked_threads(threads)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._main(*args, **kwargs)

    def entry(self, name: str) -> Callable[..., Any]:
        """One of several entry points. Calling the program itself runs `main`, or the first."""
        if name not in self._calls:
            raise InputError(f"the program has no entry point {name!r}; it has {list(self._calls)}")
        return self._calls[name]

    @property
    def remarks(self) -> list[str]:
        """For each loop, what was folded, or why nothing was."""
        return list(self._manifest.remarks)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the program to one `.tcx` file, atomically."""
        self._artifact.save(path)

    @property
    def _manifest(self) -> Manifest:
        return self._artifact.manifest

    @functools.cached_property
    def _calls(self) -> dict[str, Call]:
        # Not before the first call, so that a program for another machine can still be saved.
        code = NativeCode(self._artifact, self._threads)
        state = State(self._manifest.entry_points)
        return {entry.name: Call(entry, code, state) for entry in self._manifest.entry_points}

    @functools.cached_property
    def _main(self) -> Call:
        return self._calls.get("main") or next(iter(self._calls.values()))


def checked_threads(threads: int | None) -> int:
    if threads is None:
        return machine.default_threads()
    if not isinstance(threads, int) or not 1 <= threads <= 1023:
        raise InputError(f"threads must be a whole number from 1 to 1023, got {threads!r}")
    return threads


def load(path: str | os.PathLike[str], threads: int | None = None) -> Program:
    """Open a `.tcx` file. It holds native code: trust it as you would a shared library."""
    program = Program(Artifact.open(path), threads)
    program.entry(program._manifest.entry_points[0].name)
    return program
