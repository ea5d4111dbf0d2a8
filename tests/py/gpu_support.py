"""The vendors' view of generated kernels: assembled, disassembled, and their spills."""

import importlib.metadata
import re
import subprocess
import tempfile
from pathlib import Path

from building import build_model

from tensorc import pipeline
from tensorc.dialects.context import mlir_context
from tensorc.lowering.targets import GPU_TARGETS

GPUS = list(GPU_TARGETS)
ONE_OF_EACH_VENDOR = ["cuda:sm_80", "rocm:gfx942"]


def _run(package, tool, *arguments):
    [program] = [path for path in importlib.metadata.files(package) if path.name == tool]
    done = subprocess.run([program.locate(), *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def ptxas(ptx, target, disassemble=False):
    """Its report on each kernel's registers, and then the machine code if that is asked for."""
    with tempfile.TemporaryDirectory() as folder:
        source, binary = Path(folder) / "kernels.ptx", Path(folder) / "kernels.cubin"
        source.write_text(ptx)
        chip = GPU_TARGETS[target].chip
        report = _run("nvidia-cuda-nvcc", "ptxas", "-v", f"-arch={chip}", source, "-o", binary)
        if disassemble:
            report += _run("nvidia-cuda-nvdisasm", "nvdisasm", "-c", binary)
        return report


def disassemble(body, *examples, target, dynamic=None, **options):
    """SASS or AMDGCN for `building.build_model`'s arguments, with what `spills` reads."""
    with mlir_context():
        module = build_model(body, *examples, dynamic=dynamic).module
        text = pipeline.assembly(module, pipeline.Options(target, **options))
    return ptxas(text, target, disassemble=True) if GPU_TARGETS[target].is_nvidia else text


def spills(disassembly):
    """The sum of all that kernels keep in memory for want of registers."""
    nvidia = r"(\d+) bytes (?:stack frame|spill)"
    amd = r"\.(?:[sv]gpr_spill_count|private_segment_fixed_size): +(\d+)"
    counts = re.findall(nvidia, disassembly) + re.findall(amd, disassembly)
    assert counts, "the disassembly says nothing of spills"
    return sum(map(int, counts))
