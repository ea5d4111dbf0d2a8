"""Compiled language models on disk, so that a second start neither compiles nor reads a checkpoint.

An entry is named `WHAT-VERSION.tcx`. WHAT hashes the checkpoint's path, the settings, the machine
and where tensorc is installed. VERSION hashes the state of the checkpoint's files and tensorc's
code, and a new one replaces the old. As with `lowering/cache.py`, any fault only costs a compile.
"""

import contextlib
import hashlib
import os
import platform
import secrets
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

import tensorc
import tensorc.runtime
from tensorc.llm import checkpoints, compiler_process
from tensorc.llm.settings import Settings
from tensorc.lowering import cache
from tensorc.runtime import machine
from tensorc.runtime.artifact import Artifact
from tensorc.runtime.errors import ArtifactError, CompileError

MAX_BYTES = 20 << 30
"""The newest entry stays even if it is larger."""


def compiled(path: Path, settings: Settings, verify: Callable[[Artifact], None]) -> Artifact:
    """`verify` raises `ArtifactError` for an old entry that must not be used."""

    def produce(file: BinaryIO) -> None:
        compiler_process.compile_into(file, path, settings)

    if (root := cache.folder()) is not None:
        with (
            contextlib.suppress(OSError),
            cache.private_folder(root, f"models-{os.geteuid()}") as folder,
        ):
            what, name = _names(path, settings)
            return _read(folder, name, verify) or _add(folder, what, name, produce)
    try:
        with open(os.memfd_create("tensorc"), "wb") as file:
            produce(file)
            return _mapped(file)
    except OSError as problem:
        raise CompileError(f"cannot compile {path}: {problem.strerror}") from None


def _names(path: Path, settings: Settings) -> tuple[str, str]:
    # Only the folder is resolved: a file's neighbours count, and it may be a link into a store.
    place = path.resolve() if path.is_dir() else path.parent.resolve() / path.name
    cpu = platform.machine(), sorted(machine.cpu_features())
    what = _digest(place, settings, cpu, tensorc.__file__)
    states = []
    for file in checkpoints.files(path):
        status = file.stat()
        states.append((file.name, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return what, f"{what}-{_digest(states, _code_digest())}.tcx"


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


def _code_digest() -> str:
    digest = hashlib.sha256()
    for source in _sources():
        digest.update(source.read_bytes())
    return digest.hexdigest()


def _sources() -> Iterator[Path]:
    """An editable install keeps the two packages apart."""
    compiler, runtime = Path(tensorc.__file__).parent, Path(tensorc.runtime.__file__).parent
    for package in [compiler] if runtime.parent == compiler else [compiler, runtime]:
        for folder, inner, names in os.walk(package):
            inner[:] = sorted(set(inner) - {"__pycache__"})
            yield from (Path(folder, x) for x in sorted(names) if x.endswith((".py", ".c", ".h")))


def _read(folder: int, name: str, verify: Callable[[Artifact], None]) -> Artifact | None:
    with (
        contextlib.suppress(OSError, ArtifactError),
        open(name, "rb", opener=cache.opener(folder)) as file,
    ):
        artifact = _mapped(file)
        verify(artifact)
        with contextlib.suppress(OSError):
            _mark_use(file)
        return artifact
    return None


def _add(folder: int, what: str, name: str, produce: Callable[[BinaryIO], None]) -> Artifact:
    draft = f"{what}-draft-{secrets.token_hex(8)}"
    try:
        with open(draft, "xb", opener=cache.opener(folder)) as file:
            produce(file)
            os.fsync(file.fileno())
            # It was written in small pages. Read back, it gets huge ones, and decodes faster.
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            # Another writer may have finished first, and removed this draft.
            with contextlib.suppress(OSError):
                _mark_use(file)
                os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
                _trim(folder, what, name)
            return _mapped(file)
    finally:
        with contextlib.suppress(OSError):
            os.unlink(draft, dir_fd=folder)


def _mark_use(file: BinaryIO) -> None:
    os.utime(file.fileno(), ns=(time.time_ns(),) * 2)


def _mapped(file: BinaryIO) -> Artifact:
    return Artifact.open(f"/proc/self/fd/{file.fileno()}", "the compiled model")


def _trim(folder: int, what: str, newest: str) -> None:
    """Remove what `newest` replaces, drafts of killed writers too, and the least recently used."""
    room = MAX_BYTES - os.stat(newest, dir_fd=folder).st_size
    others = []
    for name in set(os.listdir(folder)) - {newest}:
        with contextlib.suppress(FileNotFoundError):
            status = os.stat(name, dir_fd=folder)
            others.append((status.st_mtime_ns, status.st_size, name))
    for _, size, name in sorted(others, reverse=True):
        is_replaced = name.startswith(what)
        room -= 0 if is_replaced else size
        if is_replaced or room < 0:
            with contextlib.suppress(OSError):
                os.unlink(name, dir_fd=folder)
