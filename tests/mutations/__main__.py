"""Damage valid files, and count how many gave a result, a clear error or a fault.

Each mutant is used in a process of its own, under a cap on memory and time. A valid program may
loop without end; it is "stopped" if Ctrl-C ends its call. The status is 1 if there was a fault.
"""

import argparse
import collections
import os
import sys
import tempfile
from pathlib import Path

from conformance.outcomes import CRASHED, REFUSED, WRONG

from mutations import KINDS

BUILD = Path(__file__).resolve().parents[2] / "build"


def parse(arguments):
    parser = argparse.ArgumentParser("python -m mutations", description=__doc__)
    add = parser.add_argument
    add("kinds", nargs="*", metavar="KIND", help=f"of {', '.join(KINDS)}; default: all")
    add("-n", dest="count", type=int, default=2000, help="mutants of each kind")
    add("--first", type=int, default=0, help="the number of the first, which seeds its mutation")
    add("-j", dest="jobs", type=int, default=min(os.cpu_count() or 1, 4), help="processes")
    add("-v", dest="verbose", action="store_true", help="show refusals, and faults in full")
    add("--timeout", type=float, default=60, help="seconds for one mutant")
    add("--faults", type=Path, default=BUILD / "mutations", help="folder for mutants that fail")
    options = parser.parse_args(arguments)
    if unknown := set(options.kinds) - set(KINDS):
        parser.error(f"no kind {min(unknown)}; there are {', '.join(KINDS)}")
    if options.jobs < 1 or options.count < 1:
        parser.error("-j and -n take a positive number")
    return options


def run_kind(kind, options):
    from mutations.cases import Cases
    from mutations.processes import run

    counts = collections.Counter()
    numbers = range(options.first, options.first + options.count)
    with tempfile.TemporaryDirectory() as folder:
        cases = Cases(kind, Path(folder))
        for number, outcome in run(cases, numbers, options.jobs, options.timeout):
            counts[outcome.status] += 1
            is_fault = outcome.status in (WRONG, CRASHED)
            if is_fault or (options.verbose and outcome.status == REFUSED):
                detail = outcome.detail if options.verbose else outcome.detail.partition("\n")[0]
                print(f"{outcome.status} {kind} {number}: {detail[:4000]}", flush=True)
            if is_fault:
                print("  kept as", cases.write(number, options.faults / f"{kind}-{number}"))
    return counts


def main(arguments=None):
    options = parse(arguments)
    sys.stdout.reconfigure(errors="backslashreplace")
    # Threads would not survive the forks, and their stacks count against the cap on memory.
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"):
        os.environ.setdefault(variable, "1")
    os.environ.setdefault("TENSORC_CACHE", str(BUILD / "cache"))
    from mutations.cases import STATUSES

    tallies = {kind: run_kind(kind, options) for kind in options.kinds or KINDS}
    rows = [["kind", "mutants", *STATUSES]]
    rows += [[kind, x.total(), *(x[status] for status in STATUSES)] for kind, x in tallies.items()]
    for name, *cells in rows:
        print(f"{name:10}" + "".join(f"{cell:>9}" for cell in cells))
    return int(any(counts[WRONG] or counts[CRASHED] for counts in tallies.values()))


if __name__ == "__main__":
    sys.exit(main())
