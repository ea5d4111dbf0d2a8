import dataclasses
import os
from pathlib import Path

import pytest

# Tests run in parallel already, and the oracles' idle threads would spin against each other.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(variable, "1")

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["TENSORC_CACHE"] = str(Path(__file__).resolve().parents[2] / "build" / "cache")


def pytest_addoption(parser):
    parser.addoption(
        "--emulate",
        metavar="TARGET",
        help="compile for this GPU or for cpu:aarch64, not for this CPU, and emulate it",
    )


def pytest_configure(config):
    if config.getoption("emulate") == "cpu:aarch64":
        import qemu

        if reason := qemu.obstacle():
            raise pytest.UsageError(reason)
        qemu.install()


def pytest_generate_tests(metafunc):
    from gpu_support import GPUS

    is_marked = metafunc.definition.get_closest_marker("every_target")
    if is_marked and not metafunc.config.getoption("emulate"):
        metafunc.parametrize("default_target", ["cpu", *GPUS], indirect=True)


@pytest.fixture(autouse=True)
def default_target(request, monkeypatch):
    """What the target "cpu" stands for in this test."""
    from tensorc import pipeline

    name = getattr(request, "param", None) or request.config.getoption("emulate") or "cpu"
    is_gpu = not name.startswith("cpu")
    if is_gpu and request.node.get_closest_marker("cpu_only"):
        pytest.skip("for the CPU only")
    build_program = pipeline.build_program

    def redirected(model, options, threads=None, emulate=False):
        # Under qemu, the CPUs that a test names are replaced too.
        is_replaced = options.target == "cpu" or (not is_gpu and options.target.startswith("cpu"))
        if is_replaced and name != "cpu":
            options, emulate = dataclasses.replace(options, target=name), is_gpu
        return build_program(model, options, threads, emulate)

    monkeypatch.setattr(pipeline, "build_program", redirected)
    return name


@pytest.fixture(autouse=True)
def assemble_all_ptx(monkeypatch):
    """The emulator does not read PTX, so NVIDIA's assembler is shown every kernel."""
    from gpu_support import ptxas

    from tensorc.lowering import toolchain

    device_image = toolchain.device_image

    def assembled(llvm_ir, target):
        image = device_image(llvm_ir, target)
        if target.is_nvidia:
            ptxas(image.decode(), target.name)
        return image

    monkeypatch.setattr(toolchain, "device_image", assembled)
