"""Times tensorc beside its peers, checks every output, and compares the ratios with the targets."""

import argparse
import importlib
import pkgutil
import sys

from threadpoolctl import threadpool_limits

from benchmarks import machine, report, suites
from benchmarks.harness import Settings, WrongResult
from tensorc.runtime.machine import default_threads


def main() -> int:
    known = [module.name for module in pkgutil.iter_modules(suites.__path__)]
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(known)}; or all")
    parser.add_argument("--threads", type=_positive, default=default_threads())
    parser.add_argument("--rounds", type=_positive, help="turns for each engine")
    parser.add_argument(
        "--only", default="", metavar="TEXT", help="the cases with TEXT in the name"
    )
    options = parser.parse_args()
    for name in set(options.names) - set(known):
        parser.error(f"there is no suite {name!r}; there are {', '.join(known)}")
    settings = Settings(options.threads, options.rounds, options.only)

    peak = machine.fma_peak(settings.threads)
    print(machine.describe(settings.threads, peak), flush=True)
    rows = []
    for name in options.names or known:
        suite = importlib.import_module(f"{suites.__name__}.{name}")
        print(report.heading(name), flush=True)
        try:
            with threadpool_limits(settings.threads):
                for row in suite.run(settings):
                    rows.append(row)
                    print(report.line(row, peak), flush=True)
        except WrongResult as problem:
            print(f"error: {problem}", file=sys.stderr)
            return 1
    print(report.summary(rows))
    return 0


def _positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


if __name__ == "__main__":
    sys.exit(main())
