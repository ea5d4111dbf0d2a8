"""Checks tensorc's prebuilt programs against float64, times them beside torch, prints a table."""

import argparse
import dataclasses
import json
import multiprocessing
import shutil
import subprocess
import sys
import time
from collections import deque
from collections.abc import Sequence
from pathlib import Path

import torch

from . import table, worker
from .case import Job, Outcome
from .cases import CASES

JOB_SECONDS = 120
SANITIZER_TOOLS = ("memcheck", "racecheck", "initcheck", "synccheck")


def main(folder: Path) -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--only", default="", metavar="TEXT", help="cases with TEXT in the name")
    parser.add_argument("--size", choices=("small", "full"), help="default: both")
    parser.add_argument("--check-only", action="store_true", help="time nothing")
    parser.add_argument("--no-torch-compile", action="store_true", help="leave that peer out")
    parser.add_argument("--torch-on-cpu", action="store_true", help="implies --check-only")
    parser.add_argument("--sanitize", choices=SANITIZER_TOOLS, help="run under compute-sanitizer")
    parser.add_argument("--seconds", type=float, default=450, help="stop after so many (450)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write every number there too")
    options = parser.parse_args()
    if options.sanitize:
        return _sanitize(parser, options, folder)
    deadline = time.monotonic() + options.seconds

    contents = json.loads((folder / "kit.json").read_text())
    device = "cpu" if contents["target"].startswith("cpu") or options.torch_on_cpu else "cuda"
    if device == "cuda" and not torch.cuda.is_available():
        parser.exit(1, f"error: this kit is for {contents['target']}, and torch finds no GPU\n")
    jobs = [Job(case, size, tile and tuple(tile)) for case, size, tile, _ in contents["jobs"]]
    jobs = [job for job in jobs if options.only in job.case and options.size in (None, job.size)]
    if not jobs:
        parser.error("the kit has no such case")
    timed_size = "full" if any(job.size == "full" for job in jobs) else "small"
    is_timed = not (options.check_only or options.torch_on_cpu)
    if is_timed and not options.no_torch_compile:
        jobs += _torch_compile_jobs([job for job in jobs if job.size == timed_size])

    settings = worker.Settings(folder / "artifacts", device, timed_size if is_timed else None)
    outcomes = _supervise(settings, jobs, deadline)
    machine = torch.cuda.get_device_name() if device == "cuda" else "the CPU"
    print(f"\n{contents['target']}, beside torch {torch.__version__} on {machine}\n")
    print(table.render(outcomes, timed_size, has_goals=(device, timed_size) == ("cuda", "full")))
    if options.json:
        rows = [job._asdict() | dataclasses.asdict(found) for job, found in outcomes.items()]
        options.json.write_text(json.dumps(rows, indent=1))
    return int(any(x.problem for job, x in outcomes.items() if not job.is_for_torch_compile))


def _torch_compile_jobs(jobs: Sequence[Job]) -> list[Job]:
    """They come last, since time may run out."""
    suited = [job for job in jobs if not job.tile and not CASES[job.case].numpy_source]
    return [job._replace(is_for_torch_compile=True) for job in suited]


def _supervise(settings: worker.Settings, jobs: list[Job], deadline: float) -> dict[Job, Outcome]:
    outcomes = {job: Outcome("not run, for lack of time") for job in jobs}
    left = deque(jobs)
    processes = multiprocessing.get_context("spawn")
    while left and time.monotonic() < deadline:
        results, sender = processes.Pipe(duplex=False)
        process = processes.Process(target=worker.work, args=(settings, list(left), sender))
        process.start()
        sender.close()
        goes_on = True
        while left and goes_on:
            job = left.popleft()
            print(job, file=sys.stderr, flush=True)
            patience = max(0, min(JOB_SECONDS, deadline - time.monotonic()))
            try:
                is_done = results.poll(patience)
                unfinished = Outcome(f"not finished after {patience:.0f} s"), False
                outcomes[job], goes_on = results.recv() if is_done else unfinished
            except EOFError:
                process.join(10)
                outcomes[job] = Outcome(f"the process died with status {process.exitcode}")
                goes_on = False
        # An orderly end lets a sanitizer report.
        process.join(10 if goes_on else 1)
        process.kill()
        process.join(10)
    return outcomes


def _sanitize(parser: argparse.ArgumentParser, options: argparse.Namespace, folder: Path) -> int:
    """Torch stays off the GPU, so that every report is about a kernel of ours."""
    tool = shutil.which("compute-sanitizer") or shutil.which(
        "compute-sanitizer", path="/usr/local/cuda/bin"
    )
    if tool is None:
        parser.exit(1, "error: compute-sanitizer is not on the path\n")
    command = [tool, "--tool", options.sanitize, "--target-processes", "all"]
    command += ["--error-exitcode", "1", sys.executable, str(folder / "run.py"), "--torch-on-cpu"]
    command += [f"--only={options.only}", f"--size={options.size or 'small'}"]
    command += [f"--seconds={options.seconds}"]
    if options.json:
        command += [f"--json={options.json}"]
    return subprocess.run(command, check=False).returncode
