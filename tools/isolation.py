"""A tool's work in a child process, whose crash becomes a message and a reproducer."""

import ctypes
import mmap
import os
import resource
import signal
import sys
import traceback
from collections.abc import Callable
from typing import TypeAlias

from tensorc import reproducers
from tensorc.tools.process import INTERRUPTED, report, run

Announce: TypeAlias = Callable[[str], None]
"""Records what the tool is about to do, for the message that follows a crash."""

_PR_SET_PDEATHSIG = 1


def run_isolated(tool: str, work: Callable[[Announce], int | None]) -> int:
    """`run` in a child process, because MLIR aborts on some input that it does not expect."""
    activity = mmap.mmap(-1, mmap.PAGESIZE)

    def announce(text: str) -> None:
        activity[:] = os.fsencode(text)[: len(activity)].ljust(len(activity))

    announce("starting")
    with open(os.memfd_create("reproducer"), "w+b") as crash_file:
        child = os.fork()
        if child == 0:
            reproducers.survive_crashes_in(crash_file)
            os._exit(_run_child(tool, lambda: work(announce)))
        try:
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        except KeyboardInterrupt:
            # MLIR's own passes would not notice the interrupt until they returned.
            os.kill(child, signal.SIGKILL)
            return INTERRUPTED
        if status >= 0:
            return status
        doing = os.fsdecode(activity[:]).rstrip()
        report(tool, f"crashed while {doing} ({signal.strsignal(-status)})")
        # Someone else sends these two, as when memory runs out.
        is_bug = -status not in (signal.SIGKILL, signal.SIGTERM)
        if is_bug and (reproducer := reproducers.after_crash(crash_file)):
            print(reproducer.save(), file=sys.stderr)
    return 1


def _run_child(tool: str, work: Callable[[], int | None]) -> int:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    try:
        return run(tool, work)
    except SystemExit as request:
        return request.code if isinstance(request.code, int) else 1
    except BaseException:
        traceback.print_exc()
        return 1
