"""From LLVM IR to a shared library, with the clang and lld inside the `ziglang` package.

They run as subprocesses, because LLVM aborts on code that it cannot select.
"""

import functools
import importlib.resources
import os
import subprocess
import tempfile
from pathlib import Path

import ziglang

from tensorc.lowering.targets import Target

_ZIG = Path(ziglang.__file__).parent / "zig"
_OLDEST_GLIBC = "2.28"


def assembly(llvm_ir: str, target: Target) -> str:
    with tempfile.TemporaryDirectory() as folder:
        return _compile(llvm_ir, target, Path(folder), "-S").read_text(encoding="utf-8")


def shared_library(llvm_ir: str, target: Target) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        return _link(Path(folder), _compile(llvm_ir, target, Path(folder), "-c"))


@functools.cache
def support_library(machine: str) -> bytes:
    """The thread pool and the device table. Equal for all programs, which then share one."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for source in (importlib.resources.files("tensorc.lowering") / "support").iterdir():
            (folder / source.name).write_bytes(source.read_bytes())
        sources = sorted(path.name for path in folder.glob("*.c"))
        triple = f"{machine}-linux-gnu.{_OLDEST_GLIBC}"
        flags = ["-target", triple, "-mcpu=baseline", "-O2", "-g0", "-fPIC", "-fno-stack-protector"]
        _zig(folder, "cc", *flags, "-c", *sources, "-o", "support.o")
        return _link(folder, folder / "support.o")


def _compile(llvm_ir: str, target: Target, folder: Path, mode: str) -> Path:
    (folder / "program.ll").write_text(llvm_ir, encoding="utf-8")
    machine = [f"--target={target.machine}-linux-gnu", f"-march={target.architecture}"]
    # Kernels come vectorised and unrolled as their schedules want.
    tuning = ["-O2", "-fno-vectorize", "-fno-slp-vectorize", "-fPIC", "-Wno-override-module"]
    _zig(folder, "clang", "-x", "ir", *machine, *tuning, mode, "program.ll", "-o", "program.out")
    return folder / "program.out"


def _link(folder: Path, objects: Path) -> bytes:
    _zig(folder, "ld.lld", "-shared", "-Bsymbolic", "-znow", objects.name, "-o", "library.so")
    return (folder / "library.so").read_bytes()


def _zig(folder: Path, *arguments: str) -> None:
    # Its caches would otherwise go to the home directory, which may be read-only.
    caches = dict.fromkeys(["ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"], str(folder / "cache"))
    done = subprocess.run(
        [_ZIG, *arguments], cwd=folder, env=os.environ | caches, capture_output=True, check=False
    )
    if done.returncode:
        output = done.stderr.decode(errors="replace")[:4000]
        raise RuntimeError(f"{arguments[0]} failed, which is a bug in tensorc:\n{output}")
