"""The GPU kit's script on CPU programs, and its GPU programs on the emulator."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from test_extern_cuda import imitated_transpose

from tensorc import emulator
from tensorc.lowering import toolchain
from tensorc.runtime.artifact import Artifact, code_name

ROOT = Path(__file__).parents[2]
sys.path.insert(0, str(ROOT))

from benchmarks.gpu_kit import build, checking, table  # noqa: E402
from benchmarks.gpu_kit.case import Draw, Job, Outcome  # noqa: E402
from benchmarks.gpu_kit.cases import CASES  # noqa: E402

pytestmark = pytest.mark.cpu_only


def run_kit(folder, *options, **variables):
    """Where the compiler cannot be imported."""
    (blocked := folder.parent / "blocked").mkdir(exist_ok=True)
    for name in ("mlir", "ziglang"):
        (blocked / f"{name}.py").write_text("raise ImportError")
    command = [sys.executable, folder / "run.py", "--json", folder / "found.json", *options]
    variables = os.environ | {"PYTHONPATH": str(blocked)} | variables
    return subprocess.run(command, capture_output=True, text=True, env=variables, timeout=400)


def make_it_crash(path):
    artifact = Artifact.open(path)
    [entry], [variant] = artifact.manifest.entry_points, artifact.manifest.variants
    source = f"void {entry.symbol}(void) {{ __builtin_trap(); }}".encode()
    code = toolchain.compile_c({"a.c": source}, ["a.c"], variant.machine, ["-mcpu=baseline"])
    libraries = artifact.libraries | {code_name(variant): toolchain.link([code])}
    Artifact.assemble(artifact.manifest, libraries, None).save(path)


def test_failures_do_not_stop_the_rest(tmp_path):
    names = ["softmax f32", "row scans f32", "row sums f32", "gather f32", "DLPack in and out f32"]
    jobs, kit = [Job(name, "small") for name in names], tmp_path / "the kit"
    assert build.write_kit(kit, "cpu", jobs) == []
    softmax, scans, sums, *_ = (kit / "artifacts" / job.file_name for job in jobs)
    shutil.copy(softmax, scans)
    make_it_crash(softmax)
    sums.unlink()
    done = run_kit(kit, "--no-torch-compile")
    assert done.returncode == 1, done.stderr
    found = json.loads((kit / "found.json").read_text())
    for row, problem in zip(found, ["process died", "the error is", "cannot read"], strict=False):
        assert problem in row["problem"]
        assert f"FAILED {row['case']}" in done.stdout
    for row in found[3:]:
        assert row["problem"] is None
        assert min(row["device"], row["call"], row["peer"]) > 0
    assert done.stdout.endswith("2 of 5 programs passed.\n")


def test_the_table_judges_goals():
    matmul, model = Job("matmul bf16 4096x4096x4096"), Job("MiniLM shape f32")
    outcomes = {
        Job("softmax f32"): Outcome(None, 0, 2e-4, 3e-4, 9e-4, copy=1.5e-4, work=5 * 10**8),
        matmul: Outcome(None, 0, 2.5e-4, 9e-4, 2e-4, work=10**11),
        matmul._replace(tile=(64, 64, 32, 2)): Outcome(None, 0, 1e-3, 1e-3, 2e-4),
        model: Outcome(None, 0, 1e-4, 6e-4, 9e-4),
        model._replace(is_for_torch_compile=True): Outcome(peer=5e-4),
    }
    lines = [" ".join(line.split()) for line in table.render(outcomes, "full", True).splitlines()]
    assert lines[1].endswith("2500 GB/s 0.75 copy 0.80 MISSED")
    assert lines[2].endswith("400.0 TF/s 0.80 cuBLAS 0.60 met")
    assert lines[4].endswith("100.0 600.0 *900.0 *500.0 1.50 eager 2.00 MISSED")
    assert "1 of 3 goals" in lines[-1]


@pytest.mark.parametrize("wrong", [float("nan"), 1.1])
def test_one_wrong_element_fails(wrong):
    wanted = torch.ones(1_000_000, dtype=torch.float64)
    found = wanted.float()
    assert checking.compare(found, wanted, 1e-2) == 0
    found[777] = wrong
    with pytest.raises(checking.WrongResult):
        checking.compare(found, wanted, 1e-2)


@pytest.mark.slow
@pytest.mark.parametrize("job", list(build.jobs_for("cuda:sm_90", ["small"])), ids=str)
def test_small_cases_on_the_emulator(job):
    if CASES[job.case].foreign:
        pytest.skip("the emulator cannot read PTX or a cubin")
    case, program = CASES[job.case], build.compile_job(job, "cuda:sm_90", emulate=True)
    inputs = case.inputs(Draw("cpu", job.size))
    assert checking.check(case, job.size, program, inputs) <= case.tolerance


@pytest.mark.parametrize("kind", ["ptx", "cubin"])
def test_foreign_cases_with_their_kernel_imitated(kind):
    job, driver = Job(f"foreign {kind} kernel f32", "small"), emulator.stand_in("cuda:sm_90")
    case, program = CASES[job.case], build.compile_job(job, "cuda:sm_90", emulate=True)
    [image] = [x for name, x in program._artifact.libraries.items() if name.startswith("extern/")]
    with driver.imitating(image, {"scaled_transpose": (5, imitated_transpose(driver, []))}):
        inputs = case.inputs(Draw("cpu", job.size))
        assert checking.check(case, job.size, program, inputs) <= case.tolerance


@pytest.mark.slow
def test_a_kit_with_its_wheel_and_torch_compile(tmp_path):
    command = [sys.executable, "-m", "benchmarks.gpu_kit.build", tmp_path / "kit", "--target=cpu"]
    subprocess.run([*command, "--size=small", "--only=multiply-add"], cwd=ROOT, check=True)
    done = run_kit(tmp_path / "kit", PYTHONVERBOSE="1")
    assert done.returncode == 0, done.stdout
    assert ".whl/tensorc/runtime/" in done.stderr
    assert all(row["peer"] for row in json.loads((tmp_path / "kit/found.json").read_text()))
