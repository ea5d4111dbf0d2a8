"""From LLVM IR and C to native code, with the clang and lld inside the `ziglang` package.

They run as subprocesses, because LLVM aborts on code that it cannot select.
"""

import functools
import importlib.resources
import itertools
import os
import subprocess
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ziglang

from tensorc.dialects import progress
from tensorc.dialects.diagnostics import CompileError
from tensorc.lowering import cache, parts
from tensorc.lowering.targets import CpuTarget, GpuTarget, Target
from tensorc.runtime.machine import default_threads

_ZIG = Path(ziglang.__file__).parent / "zig"
_OLDEST_GLIBC = "2.28"
_PTX_PREAMBLE = (b".version ", b".target ", b".address_size ", b".extern .shared ")


def assembly(llvm_ir: str, target: Target) -> str:
    return compile_ir(llvm_ir, [*_flags(target), "-S"]).decode()


def shared_library(llvm_ir: str, target: CpuTarget) -> bytes:
    return link(object_files(llvm_ir, target))


def object_files(llvm_ir: str, target: CpuTarget) -> list[bytes]:
    return _compile_parts(llvm_ir, target, "-c")


def device_image(llvm_ir: str, target: GpuTarget) -> bytes:
    """What the driver loads: PTX, or an AMD code object."""
    if target.is_nvidia:
        return _join_ptx(_compile_parts(llvm_ir, target, "-S"))
    # Each part brings a note that lists its kernels, and ROCm merges them.
    return link(_compile_parts(llvm_ir, target, "-c"), ["--no-undefined"])


def _compile_parts(llvm_ir: str, target: Target, mode: str) -> list[bytes]:
    modules = parts.split(llvm_ir)
    compile_one = functools.partial(compile_ir, flags=[*_flags(target), mode])
    with ThreadPoolExecutor(default_threads()) as pool:
        outputs = pool.map(compile_one, modules)
        return list(progress.counted(f"native code for {target.name}", outputs, len(modules)))


def _join_ptx(modules: Sequence[bytes]) -> bytes:
    """Kernels call nothing, so their modules have only a preamble in common."""
    lines, seen = [], set()
    for line in b"".join(modules).splitlines(keepends=True):
        if line not in seen:
            lines.append(line)
        if line.startswith(_PTX_PREAMBLE):
            seen.add(line)
    return b"".join(lines)


def _flags(target: Target) -> list[str]:
    # Kernels come vectorised and unrolled as their schedules want.
    as_written = ["-fno-vectorize", "-fno-slp-vectorize"]
    if isinstance(target, CpuTarget):
        machine = [f"--target={target.machine}-linux-gnu", f"-march={target.architecture}"]
        return [*machine, *target.extensions, "-O2", "-fPIC", *as_written]
    if target.is_nvidia:
        machine = ["--target=nvptx64-nvidia-cuda", f"-march={target.chip}", "--cuda-feature=+ptx80"]
    else:
        machine = ["--target=amdgcn-amd-amdhsa", f"-mcpu={target.chip}", "-fPIC"]
        machine += ["-mcode-object-version=5"]
    return [*machine, "-O3", "-nogpulib", *as_written]


def compile_ir(llvm_ir: str, flags: Sequence[str]) -> bytes:
    arguments = ["clang", "-x", "ir", "-Wno-override-module", *flags, "program.ll"]
    return _output(arguments, {"program.ll": llvm_ir.encode()})


def compile_c(
    files: Mapping[str, bytes], sources: Iterable[str], machine: str, flags: Sequence[str]
) -> bytes:
    """One object from `sources`, which are among `files`. `flags` must name a `-mcpu`."""
    common = ["-O2", "-g0", "-fPIC", "-fno-stack-protector"]
    triple = f"{machine}-linux-gnu.{_OLDEST_GLIBC}"
    return _output(["cc", "-target", triple, *common, *flags, "-c", *sources], files)


def package_files(package: str, folder: str) -> dict[str, bytes]:
    found = (importlib.resources.files(package) / folder).iterdir()
    return {file.name: file.read_bytes() for file in found if file.name.endswith((".c", ".h"))}


def link(objects: Sequence[bytes], flags: Sequence[str] = ("-Bsymbolic", "-znow")) -> bytes:
    """A shared library. `objects` may include the libraries that it needs."""
    files = {f"{number}.o": code for number, code in enumerate(objects)}
    return _output(["ld.lld", "-shared", *flags, *files], files)


def system_libraries(machine: str) -> list[bytes]:
    """Stand-ins for libc and libm to link with: the oldest glibc's symbols, with their versions."""
    triple = f"{machine}-linux-gnu.{_OLDEST_GLIBC}"

    @functools.cache
    def stand_ins() -> dict[str, bytes]:
        # zig writes them into its cache on the way to linking anything with libc.
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (folder / "empty.c").touch()
            bare = ["-fno-compiler-rt", "-fno-ubsan-rt", "-OReleaseFast"]
            zig(folder, "build-lib", "-dynamic", "-lc", *bare, "-target", triple, "empty.c")
            return {path.name: path.read_bytes() for path in folder.rglob("lib?.so.6")}

    def library(name: str) -> bytes:
        key = [_version(), triple.encode(), name.encode()]
        return cache.cached(key, lambda: stand_ins()[name])

    return [library("libc.so.6"), library("libm.so.6")]


def _output(arguments: Sequence[str], files: Mapping[str, bytes]) -> bytes:
    """What zig makes of `files`. It must read no others but its own, since this is cached."""

    def produce() -> bytes:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            for file, content in files.items():
                (folder / file).write_bytes(content)
            zig(folder, *arguments, "-o", "output.o")
            return (folder / "output.o").read_bytes()

    named = ((name.encode(), files[name]) for name in sorted(files))
    command = os.fsencode("\0".join(arguments))
    return cache.cached([_version(), command, *itertools.chain(*named)], produce)


@functools.cache
def _version() -> bytes:
    """Any other zig has another size or time, and asking it would cost a process."""
    status = _ZIG.stat()
    return f"{status.st_size} {status.st_mtime_ns}".encode()


def zig(folder: Path, *arguments: str) -> None:
    # Its caches would otherwise go to the home directory, which may be read-only. It sees no other
    # variables, because CPATH and its kin would change the output.
    places = dict.fromkeys(["ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"], str(folder / "cache"))
    places["TMPDIR"] = str(folder)
    done = subprocess.run(
        [_ZIG, *arguments], cwd=folder, env=places, capture_output=True, check=False
    )
    if done.returncode:
        output = done.stderr.decode(errors="replace")[:4000]
        if "<inline asm>" in output:
            raise CompileError(f"a kernel's inline assembly is wrong:\n{output}")
        raise RuntimeError(f"{arguments[0]} failed, which is a bug in tensorc:\n{output}")
