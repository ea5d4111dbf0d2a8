"""Watching the pipeline: a call after each pass, and a folder of the stages' text."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from mlir import ir

from tensorc.dialects.diagnostics import CompileError


@dataclass(frozen=True)
class Step:
    """A pass that has just run."""

    name: str
    stage: str
    target: str
    module: ir.Module
    """The next pass changes it, so an observer takes what it needs at once."""
    seconds: float
    ends_stage: bool


Observer = Callable[[Step], None]

_observers = contextvars.ContextVar[tuple[Observer, ...]]("observers", default=())


@contextlib.contextmanager
def observed(observer: Observer) -> Iterator[None]:
    token = _observers.set((*_observers.get(), observer))
    try:
        yield
    finally:
        _observers.reset(token)


def report(step: Step) -> None:
    for observer in _observers.get():
        observer(step)


def dumped_to(folder: Path) -> contextlib.AbstractContextManager[None]:
    return observed(_Dump(folder).add)


class _Dump:
    """Writes each file as soon as it can, so that a crash leaves the earlier ones."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._numbers: dict[str, int] = {}
        self._finished: set[tuple[str, str]] = set()
        self._timings = ["seconds\ttarget\tstage\tpass"]
        self._write_timings()

    def add(self, step: Step) -> None:
        # A check that fails goes on to compile parts of the program, which are not asked for.
        if (step.stage, step.target) in self._finished:
            return
        self._timings.append(f"{step.seconds:.4f}\t{step.target}\t{step.stage}\t{step.name}")
        self._write_timings()
        if step.ends_stage:
            self._finished.add((step.stage, step.target))
            number = self._numbers.setdefault(step.stage, len(self._numbers) + 1)
            name = f"{number}-{step.stage}.{step.target.replace(':', '-')}.mlir"
            self._write(name, step.module.operation.get_asm(enable_debug_info=True))

    def _write_timings(self) -> None:
        self._write("timings.tsv", "\n".join(self._timings))

    def _write(self, name: str, text: str) -> None:
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            (self._folder / name).write_text(text.rstrip("\n") + "\n", encoding="utf-8")
        except OSError as problem:
            raise CompileError(f"cannot write into {self._folder}: {problem.strerror}") from None
