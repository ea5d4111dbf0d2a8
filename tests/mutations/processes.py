"""Workers that fork this warm process for each mutant, and cap the memory of the fork."""

import faulthandler
import multiprocessing
import resource
import threading
from pathlib import Path

from conformance.workers import Worker, run_cases

MEMORY_BYTES = 2 << 30
"""Of address space, beyond what the warm process has."""

_forking = threading.Lock()
"""Or a fork would inherit another's pipe, and keep it open."""


def _serve(cases, folder, connection):
    faulthandler.enable()
    pages = int(Path("/proc/self/statm").read_text().split()[0])
    cap = pages * resource.getpagesize() + MEMORY_BYTES
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    connection.send(cases.outcome(connection.recv(), folder))


class Forking(Worker):
    def __init__(self, cases, folder):
        super().__init__(cases.kind)
        self.cases, self.folder = cases, folder

    def start(self):
        context = multiprocessing.get_context("fork")
        with _forking:
            self.connection, theirs = context.Pipe()
            self.process = context.Process(target=_serve, args=(self.cases, self.folder, theirs))
            self.process.start()
            theirs.close()

    def run(self, name, timeout):
        try:
            return super().run(name, timeout)
        finally:
            self.stop()


def run(cases, numbers, jobs, timeout):
    """Yields each number with its outcome, as they finish."""
    workers = [Forking(cases, cases.folder / f"worker-{n}") for n in range(jobs)]
    try:
        yield from run_cases(workers, numbers, timeout)
    finally:
        for worker in workers:
            worker.stop()
