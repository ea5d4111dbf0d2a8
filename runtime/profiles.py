"""Where the time of one call went: a table of kernels, and a trace for Perfetto."""

import json
import os
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tensorc.runtime import recorder as recorders
from tensorc.runtime import trees
from tensorc.runtime.manifest import EntryPoint, Site
from tensorc.runtime.recorder import Recorder

_HEADINGS = ("ms", "share", "calls", "GFLOP/s", "GB/s", "roofline", "threads")
_TEXT_HEADINGS = ("kernel", "source", "op")


class Roofline(NamedTuple):
    flops_per_second: float
    """In float32."""
    bytes_per_second: float
    threads: int


@dataclass(frozen=True)
class KernelProfile:
    """All launches of one kernel from one source line."""

    name: str
    op: str
    source: str
    calls: int
    seconds: float
    flops: float
    bytes: float
    threads: float | None
    """How many were at work, on average. None on a GPU."""
    roofline: float | None
    """The least time that the machine's peak and bandwidth allow, as a share of `seconds`."""


class Profile:
    """Made by `Program.profile`. It prints as a table."""

    def __init__(
        self,
        result: Any,
        entry: EntryPoint,
        sites: Sequence[Site],
        recorder: Recorder,
        roofline: Roofline | None,
    ) -> None:
        self.result = result
        self.seconds = recorder.duration / 1e9
        kernels = [
            _kernel_profile(site, totals, roofline)
            for site, totals in zip(sites, recorder.totals.tolist(), strict=True)
        ]
        self.kernels = sorted((k for k in kernels if k.calls), key=lambda k: -k.seconds)
        self.roofline = roofline
        self._entry, self._sites, self._recorder = entry, sites, recorder
        self._caller = threading.get_ident()

    def __repr__(self) -> str:
        rest = max(self.seconds - sum(kernel.seconds for kernel in self.kernels), 0)
        blanks = [""] * (len(_HEADINGS) - 2)
        rows = [
            [*_HEADINGS, *_TEXT_HEADINGS],
            *map(self._row, self.kernels),
            [*self._time(rest), *blanks, "host", "", "control flow, copies and tiny kernels"],
            [*self._time(self.seconds), *blanks, "total", "", ""],
        ]
        return "\n".join([*_aligned(rows), *self._notes()])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the trace in Chrome's JSON format, which Perfetto opens."""
        trace = {"traceEvents": list(self._trace()), "otherData": {"notes": self._notes()}}
        with open(path, "w", encoding="ascii") as file:
            file.write(json.dumps(trace))

    def _time(self, seconds: float) -> list[str]:
        return [f"{seconds * 1e3:.3f}", f"{_ratio(seconds, self.seconds):.1%}"]

    def _row(self, kernel: KernelProfile) -> list[str]:
        return [
            *self._time(kernel.seconds),
            str(kernel.calls),
            f"{_ratio(kernel.flops, kernel.seconds) / 1e9:.1f}",
            f"{_ratio(kernel.bytes, kernel.seconds) / 1e9:.1f}",
            "unknown" if kernel.roofline is None else f"{kernel.roofline:.0%}",
            "" if kernel.threads is None else f"{kernel.threads:.1f}",
            *map(printable, (kernel.name, os.path.basename(kernel.source), kernel.op)),
        ]

    def _notes(self) -> list[str]:
        notes = ["The roofline of this device is unknown."]
        if self.roofline is not None:
            flops, bandwidth, threads = self.roofline
            notes = [
                f"Roofline, measured on {threads} thread{'s' * (threads > 1)}: "
                f"{flops / 1e9:.0f} GFLOP/s in float32, {bandwidth / 1e9:.1f} GB/s from memory."
            ]
        if (count := self._recorder.event_count) > recorders.MAX_EVENTS:
            notes.append(
                f"The trace holds the first {recorders.MAX_EVENTS:,} of {count:,} events. "
                "The table counts them all."
            )
        return notes

    def _trace(self) -> Iterator[dict[str, Any]]:
        def span(name: str, track: int, start: int, duration: int) -> dict[str, Any]:
            place = {"pid": 1, "tid": tracks.setdefault(track, len(tracks) + 1)}
            return {"ph": "X", "name": name, **place, "ts": start / 1e3, "dur": duration / 1e3}

        tracks: dict[int, int] = {}
        is_cut = self._recorder.event_count > recorders.MAX_EVENTS
        call = "call (its later events are left out)" if is_cut else "call"
        yield span(call, self._caller, 0, self._recorder.duration) | {"args": _tensors(self._entry)}
        # Of spans that start together, viewers want the outer one first.
        for number, task, track, start, duration in sorted(
            self._recorder.events, key=lambda event: (event[3], -event[4])
        ):
            site, is_task = self._sites[number], task != recorders.WHOLE_KERNEL
            yield span(site.kernel, track, start - self._recorder.start, duration) | {
                "cat": "task" if is_task else "kernel",
                "args": {"task": task} if is_task else {"op": site.op, "source": site.source},
            }
        names = {self._caller: "caller", recorders.DEVICE_TRACK: "device"}
        for track, number in tracks.items():
            name = {"name": names.get(track, f"worker {number - 1}")}
            yield {"ph": "M", "name": "thread_name", "pid": 1, "tid": number, "args": name}


def _tensors(entry: EntryPoint) -> dict[str, list[str]]:
    results = trees.result_leaves(entry.signature.results)
    return {
        "inputs": [f"{spec.name}: {spec}" for spec in entry.arguments if spec.state is None],
        "results": [f"{name}: {entry.results[x['slot']]}" for name, x in results if "slot" in x],
    }


def _kernel_profile(site: Site, totals: Sequence[float], roof: Roofline | None) -> KernelProfile:
    calls, time, thread_time, flops, byte_count = totals
    seconds, share = time / 1e9, None
    if roof is not None:
        computing = flops * (2 if site.is_double else 1) / roof.flops_per_second
        share = _ratio(max(computing, byte_count / roof.bytes_per_second), seconds)
    threads = thread_time / time if thread_time else None
    return KernelProfile(
        site.kernel, site.op, site.source, int(calls), seconds, flops, byte_count, threads, share
    )


def _ratio(part: float, whole: float) -> float:
    return part / whole if whole else 0.0


def printable(text: str) -> str:
    return "".join(x if x.isprintable() else ascii(x)[1:-1] for x in text)


def _aligned(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = [
            cell.rjust(width) if column < len(_HEADINGS) else cell.ljust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        ]
        yield "  ".join(cells).rstrip()
