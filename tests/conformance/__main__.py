"""Run the suites, and print how many cases passed, were refused, were wrong or crashed.

The status is 1 if a case is wrong or crashes, or if a suite that ran whole misses its goal.
"""

import argparse
import collections
import json
import os
import re
import sys
from pathlib import Path
from typing import NamedTuple

from conformance import suites
from conformance.outcomes import CRASHED, PASSED, REFUSED, STATUSES, WRONG
from conformance.workers import Worker, run_cases

BUILD = Path(__file__).resolve().parents[2] / "build"


class Tally(NamedTuple):
    suite: str
    counts: collections.Counter
    goal: int | None  # None when only some of the cases were asked for

    @property
    def is_good(self):
        faults = self.counts[WRONG] + self.counts[CRASHED]
        return not faults and self.counts[PASSED] >= (self.goal or 0)


def parse(arguments):
    parser = argparse.ArgumentParser("python -m conformance", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(suites.names())}; default: all")
    add("-k", dest="pattern", type=re.compile, help="only the names that match this regex")
    add("--again", action="store_true", help="only what has not passed in the results file")
    add("-j", dest="jobs", type=int, default=min(os.cpu_count() or 1, 4), help="processes")
    add("-v", dest="verbose", action="store_true", help="show refusals, and faults in full")
    add("--timeout", type=float, default=300, help="seconds for one case")
    add("--results", type=Path, default=BUILD / "conformance", help="folder for SUITE.jsonl")
    options = parser.parse_args(arguments)
    if unknown := set(options.suites) - set(suites.names()):
        parser.error(f"no suite {min(unknown)}; there are {', '.join(suites.names())}")
    if options.jobs < 1:
        parser.error("-j takes a positive number")
    return options


def recorded_statuses(path):
    """The latest status of each case. A run that was killed may have left half a line."""
    lines = path.read_text().splitlines() if path.exists() else []
    records = (json.loads(line) for line in lines if line.endswith('"}'))
    return {record["name"]: record["status"] for record in records}


def show(suite, name, outcome, verbose):
    if outcome.status == PASSED or (outcome.status == REFUSED and not verbose):
        return
    detail = outcome.detail if verbose else " ".join(outcome.detail.split())[:200]
    print(f"{outcome.status} {suite} {name}: {detail}", flush=True)


def run_suite(suite, options):
    path = options.results / f"{suite}.jsonl"
    workers = [Worker(suite) for _ in range(options.jobs)]
    try:
        goal, names = workers[0].start()
        if options.pattern:
            goal, names = None, list(filter(options.pattern.search, names))
        statuses = recorded_statuses(path) if options.again else {}
        pending = [name for name in names if statuses.get(name) != PASSED]
        with path.open("a" if options.again or options.pattern else "w") as results:
            for name, outcome in run_cases(workers, pending, options.timeout):
                statuses[name] = outcome.status
                print(json.dumps({"name": name, **outcome._asdict()}), file=results, flush=True)
                show(suite, name, outcome, options.verbose)
    finally:
        for worker in workers:
            worker.stop()
    return Tally(suite, collections.Counter(statuses[name] for name in names), goal)


def table(tallies):
    rows = [["suite", "cases", *STATUSES, "goal", ""]]
    for tally in tallies:
        counts = [tally.counts.total(), *(tally.counts[status] for status in STATUSES)]
        rows.append([tally.suite, *counts, tally.goal or "-", "ok" if tally.is_good else "FAILED"])
    lines = (f"{row[0]:12}" + "".join(f"{cell:>9}" for cell in row[1:]) for row in rows)
    return "\n".join(line.rstrip() for line in lines)


def main(arguments=None):
    options = parse(arguments)
    # Cases run side by side already, and the oracles' idle threads would spin against each other.
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ.setdefault(variable, "1")
    os.environ.setdefault("TENSORC_CACHE", str(BUILD / "cache"))
    options.results.mkdir(parents=True, exist_ok=True)
    tallies = [run_suite(suite, options) for suite in options.suites or suites.names()]
    print(table(tallies))
    if not any(tally.counts for tally in tallies):
        print("no case was selected", file=sys.stderr)
        return 1
    return 0 if all(tally.is_good for tally in tallies) else 1


if __name__ == "__main__":
    sys.exit(main())
