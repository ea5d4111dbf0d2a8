"""A disk cache of what clang and lld produce, keyed by content.

It never fails a compile: whatever cannot be read, trusted or written is a miss.
"""

import contextlib
import hashlib
import os
import secrets
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

VARIABLE = "TENSORC_CACHE"
"""Names another folder, or is `off`."""
MAX_BYTES = 256 << 20
SHARDS = 16
"""Sub-folders, each with an equal share of `MAX_BYTES`, so that a write lists few entries."""

_BLOCK_BYTES = 4096
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def cached(determinants: Iterable[bytes], produce: Callable[[], bytes]) -> bytes:
    """What `produce` returns, which must depend on `determinants` alone."""
    root = folder()
    if root is None:
        return produce()
    key = _digest(determinants).hex()
    with contextlib.suppress(OSError), _open_shard(root, key) as shard:
        if (content := _read(shard, key)) is not None:
            return content
    content = produce()
    with contextlib.suppress(OSError), _open_shard(root, key) as shard:
        _write(shard, key, content)
    return content


def folder() -> Path | None:
    chosen = os.environ.get(VARIABLE)
    if chosen:
        return None if chosen == "off" else Path(chosen)
    # The XDG specification says to ignore a relative path. "~" stays if there is no home.
    for base in (os.environ.get("XDG_CACHE_HOME", ""), os.path.expanduser("~/.cache")):
        if os.path.isabs(base):
            return Path(base, "tensorc")
    return None


def _digest(parts: Iterable[bytes]) -> bytes:
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).digest()


def _open_shard(root: Path, key: str) -> contextlib.AbstractContextManager[int]:
    return private_folder(root, f"code-{os.geteuid()}-{int(key, 16) % SHARDS:x}")


@contextlib.contextmanager
def private_folder(root: Path, name: str) -> Iterator[int]:
    """A descriptor, so that the folder that was checked is the one that is used."""
    user = os.geteuid()
    path = root / name
    root.mkdir(0o700, parents=True, exist_ok=True)
    path.mkdir(0o700, exist_ok=True)
    shard = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        status = os.fstat(shard)
        if status.st_uid != user or status.st_mode & 0o077:
            raise PermissionError(f"others could put code in {path}")
        yield shard
    finally:
        os.close(shard)


def _read(shard: int, key: str) -> bytes | None:
    with open(key, "rb", opener=opener(shard)) as file:
        checksum, content = file.read(_CHECKSUM_BYTES), file.read()
    if checksum != _digest([key.encode(), content]):
        return None
    # Access times are often not kept, so the time of modification stands for the last use.
    with contextlib.suppress(OSError):
        os.utime(key, dir_fd=shard)
    return content


def _write(shard: int, key: str, content: bytes) -> None:
    entry = _digest([key.encode(), content]) + content
    room = MAX_BYTES // SHARDS - _on_disk(len(entry))
    if room < 0:
        return
    _trim(shard, room)
    draft = f"draft-{secrets.token_hex(8)}"
    try:
        with open(draft, "xb", opener=opener(shard)) as file:
            file.write(entry)
        os.replace(draft, key, src_dir_fd=shard, dst_dir_fd=shard)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(draft, dir_fd=shard)
        raise


def _trim(shard: int, room: int) -> None:
    """Keep the most recently used files that fit. The drafts of killed writers age out too."""
    files = []
    for name in os.listdir(shard):
        with contextlib.suppress(FileNotFoundError):
            status = os.stat(name, dir_fd=shard)
            files.append((status.st_mtime_ns, _on_disk(status.st_size), name))
    for _, size, name in sorted(files, reverse=True):
        room -= size
        if room < 0:
            with contextlib.suppress(OSError):
                os.unlink(name, dir_fd=shard)


def _on_disk(size: int) -> int:
    return size + -size % _BLOCK_BYTES


def opener(shard: int) -> Callable[[str, int], int]:
    return lambda name, flags: os.open(name, flags, 0o600, dir_fd=shard)
