"""The memory that native code records one call in. `support/recorder.h` has the same layout."""

import contextlib
import time
from collections.abc import Iterator

import numpy as np

from tensorc.runtime.native import Context

MAX_EVENTS = 200_000
WHOLE_KERNEL = -1
"""The task of an event that spans all of them."""
DEVICE_TRACK = 0

_TOTALS = np.dtype([(name, "f8") for name in ("calls", "time", "thread_time", "flops", "bytes")])
_EVENT = np.dtype([(name, "i8") for name in ("site", "task", "track", "start", "duration")])
_WORDS, _COUNT = 7, 3


class Recorder:
    """Times are in nanoseconds."""

    def __init__(self, site_count: int) -> None:
        self.totals = np.zeros(site_count, _TOTALS)
        # Filled now, so that no kernel is charged with a page fault of ours.
        self._events = np.ones(MAX_EVENTS, _EVENT)
        self._words = np.zeros(_WORDS, np.uint64)
        self._words[:_COUNT] = self.totals.ctypes.data, self._events.ctypes.data, MAX_EVENTS
        self.start = self.duration = 0

    @contextlib.contextmanager
    def attached(self, context: int) -> Iterator[None]:
        fields = Context.from_address(context)
        try:
            fields.recorder = self._words.ctypes.data
            self.start = time.monotonic_ns()
            yield
            self.duration = time.monotonic_ns() - self.start
        finally:
            fields.recorder = None

    @property
    def event_count(self) -> int:
        """With those that found no room."""
        return int(self._words[_COUNT])

    @property
    def events(self) -> list[tuple[int, int, int, int, int]]:
        """Each has a site, a task, a track, a start and a duration."""
        return list(self._events[: self.event_count].tolist())
