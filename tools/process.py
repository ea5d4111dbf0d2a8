"""How a tool ends: status 0, 1 with a message for a bad model or input, 2 for bad usage."""

import io
import os
import signal
import sys
from collections.abc import Callable

from tensorc.runtime import Error

INTERRUPTED = 128 + signal.SIGINT


def run(tool: str, work: Callable[[], int | None]) -> int:
    """The exit status of `work`. Only a bug in tensorc gets past this as an exception."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = work()
        if sys.stdout is not None:
            sys.stdout.flush()
    except Error as problem:
        report(tool, problem)
    except OSError as problem:
        abandon_stdout()
        report(tool, f"{problem.filename or 'the output'}: {problem.strerror or problem}")
    except MemoryError:
        report(tool, "there is not enough memory")
    except KeyboardInterrupt:
        return INTERRUPTED
    else:
        return status or 0
    return 1


def labelled(tool: str, message: str, severity: str = "error") -> str:
    """`message` after the tool's name, unless it begins with a location of its own."""
    if f": {severity}: " in message.partition("\n")[0]:
        return message
    return f"{tool}: {severity}: {message.removeprefix(f'{severity}: ')}"


def report(tool: str, problem: object) -> None:
    notes = getattr(problem, "__notes__", ())
    print(labelled(tool, str(problem)), *notes, sep="\n", file=sys.stderr)


def abandon_stdout() -> None:
    """Keep the interpreter from failing a second time, when it flushes on its way out."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
