"""From LLVM IR to native code, with the clang and lld inside the `ziglang` package.

They run as subprocesses, because LLVM aborts on code that it cannot select.
"""

import os
import subprocess
import tempfile
from pathlib import Path

import ziglang

from tensorc.lowering.targets import CpuTarget, GpuTarget, Target

_ZIG = Path(ziglang.__file__).parent / "zig"


def assembly(llvm_ir: str, target: Target) -> str:
    with tempfile.TemporaryDirectory() as folder:
        return _compile(llvm_ir, target, Path(folder), "-S").read_text(encoding="utf-8")


def shared_library(llvm_ir: str, target: CpuTarget) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        return link(Path(folder), _compile(llvm_ir, target, Path(folder), "-c"))


def device_image(llvm_ir: str, target: GpuTarget) -> bytes:
    """What the driver loads: PTX, or an AMD code object."""
    if target.is_nvidia:
        return assembly(llvm_ir, target).encode()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        code = _compile(llvm_ir, target, folder, "-c")
        zig(folder, "ld.lld", "-shared", "--no-undefined", code.name, "-o", "kernels.hsaco")
        return (folder / "kernels.hsaco").read_bytes()


def _compile(llvm_ir: str, target: Target, folder: Path, mode: str) -> Path:
    (folder / "program.ll").write_text(llvm_ir, encoding="utf-8")
    flags = [*_flags(target), "-Wno-override-module", mode]
    zig(folder, "clang", "-x", "ir", *flags, "program.ll", "-o", "program.out")
    return folder / "program.out"


def _flags(target: Target) -> list[str]:
    # Kernels come vectorised and unrolled as their schedules want.
    as_written = ["-fno-vectorize", "-fno-slp-vectorize"]
    if isinstance(target, CpuTarget):
        machine = [f"--target={target.machine}-linux-gnu", f"-march={target.architecture}"]
        return [*machine, "-O2", "-fPIC", *as_written]
    if target.is_nvidia:
        machine = ["--target=nvptx64-nvidia-cuda", f"-march={target.chip}", "--cuda-feature=+ptx80"]
    else:
        machine = ["--target=amdgcn-amd-amdhsa", f"-mcpu={target.chip}", "-fPIC"]
        machine += ["-mcode-object-version=5"]
    return [*machine, "-O3", "-nogpulib", *as_written]


def link(folder: Path, *objects: Path) -> bytes:
    names = [path.name for path in objects]
    zig(folder, "ld.lld", "-shared", "-Bsymbolic", "-znow", *names, "-o", "library.so")
    return (folder / "library.so").read_bytes()


def zig(folder: Path, *arguments: str) -> None:
    # Its caches would otherwise go to the home directory, which may be read-only.
    caches = dict.fromkeys(["ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"], str(folder / "cache"))
    done = subprocess.run(
        [_ZIG, *arguments], cwd=folder, env=os.environ | caches, capture_output=True, check=False
    )
    if done.returncode:
        output = done.stderr.decode(errors="replace")[:4000]
        raise RuntimeError(f"{arguments[0]} failed, which is a bug in tensorc:\n{output}")
