"""Processes that run cases, so that a signal or a hang costs one case and not the run."""

import faulthandler
import multiprocessing
import queue
import signal
from concurrent.futures import ThreadPoolExecutor, as_completed

from conformance import suites
from conformance.outcomes import CRASHED, Outcome, outcome_of


def _serve(suite_name, connection):
    faulthandler.enable()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    suite = suites.load(suite_name)
    cases = suite.cases()
    connection.send((suite.GOAL, list(cases)))
    try:
        while True:
            connection.send(outcome_of(cases[connection.recv()]))
    except (EOFError, BrokenPipeError):
        return


class Worker:
    """A process that has loaded one suite. It starts on demand, and again after a crash."""

    def __init__(self, suite_name):
        self.suite_name = suite_name
        self.process = None

    def start(self):
        """Returns the suite's goal and the names of its cases."""
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(self.suite_name, theirs))
        self.process.start()
        theirs.close()
        try:
            return self.connection.recv()
        except EOFError:
            raise SystemExit(f"the suite {self.suite_name} does not load") from None

    def stop(self):
        process, self.process = self.process, None
        if process:
            # With its pipe closed, an idle worker leaves by itself and cleans up.
            self.connection.close()
            process.join(5)
            process.kill()
            process.join()

    def run(self, name, timeout):
        if self.process is None:
            self.start()
        process = self.process
        try:
            self.connection.send(name)
            if self.connection.poll(timeout):
                outcome = self.connection.recv()
            else:
                outcome = Outcome(CRASHED, f"no answer in {timeout:g} s")
        except (EOFError, ConnectionError):
            process.join()
            outcome = Outcome(CRASHED, f"the process ended with status {process.exitcode}")
        if outcome.status == CRASHED:
            self.stop()
        return outcome


def run_cases(workers, names, timeout):
    """Yields each name with its outcome, as they finish."""
    idle = queue.LifoQueue()
    for worker in reversed(workers):
        idle.put(worker)

    def run(name):
        worker = idle.get()
        try:
            return name, worker.run(name, timeout)
        finally:
            idle.put(worker)

    threads = ThreadPoolExecutor(len(workers))
    try:
        for finished in as_completed([threads.submit(run, name) for name in names]):
            yield finished.result()
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
