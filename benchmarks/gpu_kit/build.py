"""Writes the GPU kit: prebuilt programs, the wheel, and the script that checks and times them."""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

import tensorc as tc
from tensorc import pipeline
from tensorc.dialects.context import mlir_context
from tensorc.lowering.targets import find_target
from tensorc.runtime import Error, Program

from . import foreign, kernels
from .case import Draw, Job, Size
from .cases import CASES

SOURCES = Path(__file__).parent
ROOT = SOURCES.parents[1]
MAX_BYTES = 50 << 20
_IGNORED = shutil.ignore_patterns("__pycache__")


class _Module(torch.nn.Module):
    def __init__(self, function: Callable[..., torch.Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.function(*inputs)


def jobs_for(target: str, sizes: Sequence[Size], only: str = "") -> Iterator[Job]:
    """Other tiles are chosen for NVIDIA's GPUs."""
    for size in sizes:
        for case in CASES.values():
            if case.foreign and not target.startswith("cuda"):
                continue
            tiles = case.tiles if target.startswith("cuda") else ()
            if only in case.name:
                yield from (Job(case.name, size, tile) for tile in (None, *tiles))


def compile_job(job: Job, target: str, emulate: bool = False) -> Program:
    case = CASES[job.case]
    examples: list[Any] = case.inputs(Draw("meta", job.size))
    numpy_source = foreign.source(case.foreign, target) if case.foreign else case.numpy_source
    numpy_source = kernels.SOURCES[case.kernel] if case.kernel else numpy_source
    if numpy_source:
        examples = [x.numpy() if isinstance(x, torch.Tensor) else x for x in examples]
    model = tc.trace(numpy_source or _Module(case.function), *examples, dynamic=case.dynamic)
    options = pipeline.Options(target, tf32=case.tf32, tile=job.tile)
    with mlir_context():
        program = pipeline.build_program(model, options, emulate=emulate)
    if case.folds and not any("loop folded" in remark for remark in program.remarks):
        raise Error(f"the loop was not folded: {program.remarks}")
    return program


def write_kit(folder: Path, target: str, jobs: Sequence[Job]) -> list[Job]:
    """All but the wheel. Returns the jobs that did not compile, which fail when the kit is run."""
    if (folder / "kit.json").exists():
        shutil.rmtree(folder)
    (folder / "artifacts").mkdir(parents=True)
    (folder / "kit.json").write_text(json.dumps({"target": target, "jobs": jobs}))
    shutil.copytree(SOURCES, folder / "gpu_kit", ignore=_IGNORED)
    (folder / "gpu_kit/build.py").unlink()
    (folder / "gpu_kit/run.py").rename(folder / "run.py")
    failed = []
    for job in jobs:
        print(job, flush=True)
        try:
            compile_job(job, target).save(folder / "artifacts" / job.file_name)
        except Error as problem:
            print(f"error: {job}: {problem}", file=sys.stderr)
            failed.append(job)
    return failed


def write_wheel(folder: Path) -> None:
    """From a copy, since setuptools would leave files in the checkout and use them again."""
    with tempfile.TemporaryDirectory() as name:
        for package in ("compiler", "runtime", "tools"):
            shutil.copytree(ROOT / package, Path(name) / package, ignore=_IGNORED)
        for file in ("pyproject.toml", "README.md"):
            shutil.copy(ROOT / file, name)
        command = [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", str(folder), name]
        subprocess.run(command, check=True)


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu_kit.build", description=__doc__)
    parser.add_argument("folder", type=Path, help="new, empty, or an earlier kit")
    parser.add_argument("--target", default="cuda:sm_90", help="default: cuda:sm_90")
    parser.add_argument("--size", choices=("small", "full"), help="default: both")
    parser.add_argument("--only", default="", metavar="TEXT", help="cases with TEXT in the name")
    options = parser.parse_args()
    folder = options.folder
    if folder.exists() and not (folder / "kit.json").exists() and not _is_empty_folder(folder):
        parser.error(f"{folder} exists and is not a kit")
    try:
        target = find_target(options.target).name
    except Error as problem:
        parser.error(str(problem))
    sizes: list[Size] = [options.size] if options.size else ["small", "full"]
    if not (jobs := list(jobs_for(target, sizes, options.only))):
        parser.error(f"no case has {options.only!r} in its name")
    failed = write_kit(folder, target, jobs)
    write_wheel(folder)
    size = sum(file.stat().st_size for file in folder.rglob("*"))
    print(f"{folder}: {len(jobs) - len(failed)} of {len(jobs)} programs, {size / 2**20:.1f} MiB")
    if size > MAX_BYTES:
        print(f"error: a kit must be under {MAX_BYTES >> 20} MiB", file=sys.stderr)
    return int(bool(failed) or size > MAX_BYTES)


def _is_empty_folder(path: Path) -> bool:
    return path.is_dir() and not any(path.iterdir())


if __name__ == "__main__":
    sys.exit(main())
