"""The `.tcx` file: a safetensors file whose metadata holds the manifest.

The safetensors library neither aligns what it writes nor maps what it reads, so both are done here.
"""

import contextlib
import functools
import json
import math
import mmap
import os
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import numpy.typing as npt

from tensorc.runtime import checksums
from tensorc.runtime.errors import ArtifactError, DeviceError
from tensorc.runtime.manifest import Extern, Manifest, TensorSpec, Variant

FORMAT_VERSION = 1
ALIGNMENT = 64
MAX_HEADER_BYTES = 100_000_000
"""The limit of the safetensors format."""

_LENGTH_BYTES = 8
_HEADER_START = b'{"__metadata__": {"tensorc.format"'
_ATTACHMENTS = "attachments/"
_WEIGHT_CHECKSUMS = "checksums"
_SAFETENSORS_DTYPES = {
    "bool": "BOOL",
    "bfloat16": "BF16",
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    **{f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
}
DTYPE_NAMES = frozenset(_SAFETENSORS_DTYPES)

Bytes = npt.NDArray[np.uint8]


def code_name(variant: Variant) -> str:
    return f"code/{variant.target}"


def support_name(variant: Variant) -> str:
    return f"support/{variant.target}"


def device_name(variant: Variant) -> str:
    return f"device/{variant.target}"


def extern_name(kernel: Extern) -> str:
    return f"extern/{kernel.library}"


def library_names(variant: Variant) -> list[str]:
    names = [code_name(variant), support_name(variant)]
    if variant.platform == "cpu":
        return names
    return [*names, device_name(variant), *map(extern_name, variant.externs)]


def _weight_name(spec: TensorSpec) -> str:
    return f"weights/{spec.name}"


def _byte_count(spec: TensorSpec) -> int:
    return math.prod(spec.static_shape or ()) * spec.numpy_dtype.itemsize


def _bytes_of(array: npt.NDArray[Any], spec: TensorSpec) -> Bytes:
    return np.asarray(array, spec.numpy_dtype).ravel().view(np.uint8)


def is_artifact(path: str | os.PathLike[str]) -> bool:
    """Whether `path` is named as a `.tcx` file, or begins as one."""
    if Path(path).suffix == ".tcx":
        return True
    with contextlib.suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                file.seek(_LENGTH_BYTES)
                return file.read(len(_HEADER_START)) == _HEADER_START
    return False


@dataclass(frozen=True)
class Contents:
    """What a new artifact is made of. Weights are asked for one at a time."""

    manifest: Manifest
    libraries: Mapping[str, bytes]
    weight: Callable[[TensorSpec], npt.NDArray[Any]]
    attachments: Mapping[str, bytes] = field(default_factory=dict)

    def assemble(self) -> "Artifact":
        header, placed, size = self._plan()
        content = _anonymous_memory(size)
        content.write(header)
        for offset, data in placed:
            content[offset : offset + data.size] = data.data
        return Artifact(content, "the compiled program")

    def write(self, file: BinaryIO) -> None:
        """The same bytes, into an empty file, with only one weight in memory."""
        header, placed, _ = self._plan()
        file.write(header)
        for offset, data in placed:
            file.write(bytes(offset - file.tell()))
            file.write(data.data)

    def _plan(self) -> tuple[bytes, Iterator[tuple[int, Bytes]], int]:
        """The header, each tensor with its offset in the file, and the file's size."""
        text = self.manifest.to_json()
        metadata = {
            "tensorc.format": str(FORMAT_VERSION),
            "tensorc.manifest": text,
            "tensorc.checksum": checksums.of_code(text, self.libraries, self.attachments),
        }
        files = {_ATTACHMENTS + name: content for name, content in self.attachments.items()}
        files = {**self.libraries, **files}
        specs = {name: TensorSpec(name, "uint8", [len(x)]) for name, x in files.items()}
        specs |= {_weight_name(spec): spec for spec in self.manifest.weights}
        # Last, since a weight is known only as it is written.
        sums = TensorSpec("", "uint32", [len(self.manifest.weights)])
        table, size = _lay_out({**specs, _WEIGHT_CHECKSUMS: sums})
        header = json.dumps({"__metadata__": metadata, **table}).encode()
        header += b" " * (-(_LENGTH_BYTES + len(header)) % ALIGNMENT)
        if len(header) > MAX_HEADER_BYTES:
            raise ArtifactError(
                f"the program's header has {len(header):,} bytes, and the safetensors format "
                f"allows {MAX_HEADER_BYTES:,}"
            )
        header = len(header).to_bytes(_LENGTH_BYTES, "little") + header

        def offset_of(name: str) -> int:
            return len(header) + int(table[name]["data_offsets"][0])

        def placed() -> Iterator[tuple[int, Bytes]]:
            found = []
            for name, spec in specs.items():
                if name in files:
                    data = np.frombuffer(files[name], np.uint8)
                else:
                    data = _bytes_of(self.weight(spec), spec)
                    found.append(checksums.of_weight(data.data))
                yield offset_of(name), data
            yield offset_of(_WEIGHT_CHECKSUMS), _bytes_of(np.array(found), sums)

        return header, placed(), len(header) + size


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Write beside `path` and rename, so that a reader sees the old file or the new one."""
    final = Path(os.path.realpath(path))
    if final.exists() and not final.is_file():
        raise ArtifactError(f"cannot write {os.fspath(path)}: it is not a regular file")
    draft = final.parent / f".tcx-{os.urandom(8).hex()}"
    try:
        # A private file is private from its first moment. The umask must not narrow a shared one.
        mode = stat.S_IMODE(final.stat().st_mode) if final.exists() else None
        opener = functools.partial(os.open, mode=0o666 if mode is None else mode)
        with open(draft, "xb", opener=opener) as file:
            if mode is not None:
                with contextlib.suppress(OSError):
                    os.fchmod(file.fileno(), mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, final)
    except OSError as problem:
        raise ArtifactError(f"cannot write {os.fspath(path)}: {problem.strerror}") from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


class Artifact:
    """The bytes of one file, checked. Weights are views of them."""

    def __init__(self, content: mmap.mmap, origin: str, folder: str | None = None) -> None:
        self.folder = folder
        """Where the file is, unless it is only in memory."""
        self._content = np.frombuffer(content, np.uint8)
        self._memory, self._is_mapped_file = content, not self._content.flags.writeable
        self._origin = origin
        try:
            self._read_header()
        except (KeyError, TypeError, ValueError, AttributeError, RecursionError) as problem:
            raise self._damaged(f"its header is malformed ({problem!r})") from None

    @staticmethod
    def open(path: str | os.PathLike[str], origin: str | None = None) -> "Artifact":
        """`origin` is what messages call the file, if not `path`."""
        origin = origin or os.fspath(path)
        try:
            with open(path, "rb") as file:
                content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except (OSError, ValueError) as problem:
            reason = getattr(problem, "strerror", None) or problem
            raise ArtifactError(f"cannot read {origin}: {reason}") from None
        _prefer_huge_pages(content)
        return Artifact(content, origin, os.path.dirname(os.path.realpath(path)))

    @staticmethod
    def assemble(
        manifest: Manifest,
        libraries: Mapping[str, bytes],
        weight: Callable[[TensorSpec], npt.NDArray[Any]],
    ) -> "Artifact":
        return Contents(manifest, libraries, weight).assemble()

    @property
    def byte_count(self) -> int:
        return self._content.size

    def __reduce__(self) -> tuple[Any, ...]:
        """The whole file travels, since the other process may be on another machine."""
        return _unpickled, (self._content, self._origin, self.folder)

    def verify_weights(
        self,
        variants: Iterable[Variant],
        threads: int,
        checksum_of: checksums.Checksum = checksums.of_weight,
    ) -> None:
        """Read the weights of `variants` and the initial state, and compare their checksums."""
        names = [spec.name for spec in self.manifest.weights]
        stored = dict(zip(names, self._weight_checksums.tolist(), strict=True))
        specs = [
            *(x for variant in variants for x in variant.weights),
            *self.manifest.initial_state,
        ]
        weights = {spec.name: self._tensor(_weight_name(spec)).data for spec in specs}
        found = checksums.of_weights(list(weights.values()), threads, checksum_of)
        if self._is_mapped_file:
            # Some are never read again, such as a fallback's, and should not count as in use.
            with contextlib.suppress(OSError):
                self._memory.madvise(mmap.MADV_DONTNEED)
        for name, checksum in zip(weights, found, strict=True):
            if checksum != stored[name]:
                raise self._damaged(f"weight {name!r} does not match its checksum")

    def weights(self, variant: Variant) -> list[Bytes]:
        return [self._tensor(_weight_name(spec)) for spec in variant.weights]

    def initial_state(self) -> dict[str, npt.NDArray[Any]]:
        """Each persistent tensor as it is before the first call, read-only."""
        state = {
            spec.state: np.broadcast_to(np.zeros((), spec.numpy_dtype), spec.static_shape or ())
            for entry in self.manifest.entry_points
            for spec in (*entry.arguments, *entry.results)
            if spec.state is not None
        }
        for spec in self.manifest.initial_state:
            data = self._tensor(_weight_name(spec)).view(spec.numpy_dtype)
            state[str(spec.state)] = data.reshape(spec.static_shape or ())
        return state

    def save(self, path: str | os.PathLike[str]) -> None:
        with replacing(path) as file:
            file.write(self._content.data)

    def _read_header(self) -> None:
        length = int.from_bytes(self._content[:_LENGTH_BYTES].tobytes(), "little")
        self._start = _LENGTH_BYTES + length
        if length > MAX_HEADER_BYTES:
            raise self._damaged(
                "it does not begin as a safetensors file does, with a header of at most "
                f"{MAX_HEADER_BYTES:,} bytes"
            )
        if self._start > self._content.size:
            raise self._damaged("it is truncated inside its header")
        self._table = json.loads(self._content[_LENGTH_BYTES : self._start].tobytes())
        metadata = self._table.pop("__metadata__", None) or {}
        if "tensorc.format" not in metadata:
            raise self._damaged("it holds no tensorc manifest")
        if metadata["tensorc.format"] != str(FORMAT_VERSION):
            raise ArtifactError(
                f"{self._origin} has format version {metadata['tensorc.format']}, and this "
                f"tensorc reads version {FORMAT_VERSION}; upgrade tensorc"
            )
        self._check_layout()
        self.manifest = Manifest.from_json(metadata["tensorc.manifest"])
        names = [name for variant in self.manifest.variants for name in library_names(variant)]
        self.libraries = {name: self._tensor(name).tobytes() for name in names}
        self.attachments = {
            name.removeprefix(_ATTACHMENTS): self._tensor(name).data
            for name in self._table
            if name.startswith(_ATTACHMENTS)
        }
        text = metadata["tensorc.manifest"]
        checksum = checksums.of_code(text, self.libraries, self.attachments)
        if checksum != metadata["tensorc.checksum"]:
            covered = "manifest, code or attached data" if self.attachments else "manifest or code"
            raise self._damaged(f"its {covered} does not match its checksum")
        for spec in self.manifest.weights:
            data = self._tensor(_weight_name(spec))
            if data.size != _byte_count(spec) or (data.size and data.ctypes.data % ALIGNMENT):
                raise self._damaged(f"weight {spec.name!r} has the wrong size or alignment")
        sums = self._tensor(_WEIGHT_CHECKSUMS).view("<u4")
        self._weight_checksums = sums.reshape(len(self.manifest.weights))

    def _check_layout(self) -> None:
        position = 0
        for begin, end in sorted(entry["data_offsets"] for entry in self._table.values()):
            if begin != position or end < begin:
                raise self._damaged("its tensors overlap or leave gaps")
            position = end
        expected, found = self._start + position, self._content.size
        if found != expected:
            fault = "is truncated" if found < expected else "has trailing data"
            raise self._damaged(f"it {fault}: {found} bytes, expected {expected}")

    def _tensor(self, name: str) -> Bytes:
        begin, end = self._table[name]["data_offsets"]
        return self._content[self._start + begin : self._start + end]

    def _damaged(self, reason: str) -> ArtifactError:
        return ArtifactError(f"{self._origin} is not a usable .tcx file: {reason}")


def _unpickled(content: Bytes, origin: str, folder: str | None) -> Artifact:
    """A copy, which is aligned, has huge pages, and cannot be changed by whoever sent it."""
    memory = _anonymous_memory(content.size)
    memory.write(content.data)
    return Artifact(memory, origin, folder)


def _lay_out(specs: Mapping[str, TensorSpec]) -> tuple[dict[str, Any], int]:
    """The safetensors table. The format allows no gaps, so padding is a tensor too."""
    table: dict[str, Any] = {}
    position = 0

    def add(name: str, spec: TensorSpec) -> None:
        nonlocal position
        offsets = [position, position + _byte_count(spec)]
        dtype = _SAFETENSORS_DTYPES[spec.dtype]
        table[name] = {"dtype": dtype, "shape": spec.shape, "data_offsets": offsets}
        position = offsets[1]

    for name, spec in specs.items():
        if position % ALIGNMENT:
            add(f"padding/{len(table)}", TensorSpec("", "uint8", [-position % ALIGNMENT]))
        add(name, spec)
    return table, position


def _anonymous_memory(size: int) -> mmap.mmap:
    try:
        memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    except OSError:
        raise DeviceError(f"there is no memory for a program of {size} bytes") from None
    _prefer_huge_pages(memory)
    return memory


def _prefer_huge_pages(memory: mmap.mmap) -> None:
    """A file that is not cached yet is then read, and mapped, in such pages where Linux can."""
    with contextlib.suppress(OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
