"""One line on a terminal that says what a long compile is doing."""

import contextlib
import contextvars
import os
import sys
import time
from collections.abc import Iterable, Iterator
from typing import TextIO, TypeVar

QUIET_SECONDS = 2.0
"""A compile that ends sooner shows nothing."""
REDRAW_SECONDS = 0.1

_Item = TypeVar("_Item")


class _Line:
    def __init__(self, terminal: TextIO) -> None:
        self._terminal = terminal
        self._start = time.monotonic()
        self._drawn = self._activity = ""
        self._drawn_at = self._start

    def show(self, activity: str, count: str) -> None:
        now = time.monotonic()
        is_too_soon = activity == self._activity and now - self._drawn_at < REDRAW_SECONDS
        if now - self._start >= QUIET_SECONDS and not is_too_soon:
            self._activity, self._drawn_at = activity, now
            self.draw(f"tensorc: {now - self._start:.0f} s, {activity}{count}")

    def draw(self, text: str) -> None:
        # A terminal that has gone away must not end the compile.
        with contextlib.suppress(OSError, ValueError):
            # A carriage return cannot go back over a line that has wrapped.
            text = text[: (os.get_terminal_size(self._terminal.fileno()).columns or 80) - 1]
            if text != self._drawn:
                self._terminal.write(f"{text.ljust(len(self._drawn))}\r")
                self._terminal.flush()
                self._drawn = text


_line: contextvars.ContextVar[_Line | None] = contextvars.ContextVar("progress", default=None)


@contextlib.contextmanager
def shown() -> Iterator[None]:
    """Show the steps inside this on standard error, if that is a terminal, and erase them after."""
    if not _is_terminal(sys.stderr):
        yield
        return
    line = _Line(sys.stderr)
    token = _line.set(line)
    try:
        yield
    finally:
        _line.reset(token)
        line.draw("")


def step(activity: str, done: int = 0, total: int = 1) -> None:
    if line := _line.get():
        line.show(activity, f" ({done} of {total})" if total > 1 else "")


def counted(activity: str, items: Iterable[_Item], total: int) -> Iterator[_Item]:
    step(activity, 0, total)
    for done, item in enumerate(items, start=1):
        yield item
        step(activity, done, total)


def _is_terminal(stream: TextIO) -> bool:
    """Programs replace standard error by None and by all kinds of objects, or close it."""
    try:
        return stream.isatty()
    except (AttributeError, ValueError):
        return False
