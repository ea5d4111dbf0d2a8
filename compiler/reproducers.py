"""What a bug in tensorc leaves behind: a module, and the command that fails on it again."""

import contextlib
import contextvars
import json
import shlex
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import IO

from tensorc.runtime.errors import Error


@dataclass(frozen=True)
class Reproducer:
    module: str
    tool: str
    flags: list[str]

    def save(self) -> str:
        """Write it to a new folder, and say so."""
        try:
            path = Path(tempfile.mkdtemp(prefix="tensorc-bug-")) / "reproducer.mlir"
            command = shlex.join([self.tool, str(path), *self.flags])
            path.write_text(self.module, encoding="utf-8")
        except OSError as problem:
            return f"This is a bug in tensorc. A reproducer could not be written: {problem}"
        return f"This is a bug in tensorc. This command repeats it:\n  {command}"


@contextlib.contextmanager
def left_by_bugs(make: Callable[[], Reproducer]) -> Iterator[None]:
    """An exception that tensorc does not raise on purpose goes on, with a reproducer in a note."""
    try:
        yield
    except (Error, MemoryError, OSError):
        raise
    except Exception as bug:
        bug.add_note(make().save())
        raise


_crash_file = contextvars.ContextVar[IO[bytes] | None]("crash file", default=None)


def survive_crashes_in(file: IO[bytes]) -> None:
    """From now on, `file` has the reproducer of the work at hand, for another process to read."""
    _crash_file.set(file)


@contextlib.contextmanager
def left_by_crashes(reproducer: Reproducer) -> Iterator[None]:
    file = _crash_file.get()
    if file is None:
        yield
        return
    file.write(json.dumps(astuple(reproducer)).encode())
    file.flush()
    try:
        yield
    finally:
        file.seek(0)
        file.truncate()


def after_crash(file: IO[bytes]) -> Reproducer | None:
    file.seek(0)
    try:
        return Reproducer(*json.load(file))
    except ValueError:
        return None
