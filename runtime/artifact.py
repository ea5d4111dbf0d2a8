"""The `.tcx` file: a safetensors file whose metadata holds the manifest.

The safetensors library neither aligns what it writes nor maps what it reads, so both are done here.
"""

import contextlib
import hashlib
import json
import math
import mmap
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from tensorc.runtime.errors import ArtifactError, DeviceError
from tensorc.runtime.manifest import Manifest, TensorSpec, Variant

FORMAT_VERSION = 1
ALIGNMENT = 64
MAX_HEADER_BYTES = 100_000_000
"""The limit of the safetensors format."""

_LENGTH_BYTES = 8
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


def _library_names(variant: Variant) -> list[str]:
    names = [code_name(variant), support_name(variant)]
    return names if variant.platform == "cpu" else [*names, device_name(variant)]


def _weight_name(spec: TensorSpec) -> str:
    return f"weights/{spec.name}"


def _byte_count(spec: TensorSpec) -> int:
    return math.prod(spec.static_shape or ()) * spec.numpy_dtype.itemsize


def _checksum(manifest: str, libraries: Mapping[str, bytes]) -> str:
    digest = hashlib.sha256(manifest.encode())
    for name in sorted(libraries):
        digest.update(libraries[name])
    return digest.hexdigest()


class Artifact:
    """The bytes of one file, checked. Weights are views of them."""

    def __init__(self, content: mmap.mmap, origin: str) -> None:
        self._content = np.frombuffer(content, np.uint8)
        self._origin = origin
        try:
            self._read_header()
        except (KeyError, TypeError, ValueError, AttributeError, RecursionError) as problem:
            raise self._damaged(f"its header is malformed ({problem!r})") from None

    @staticmethod
    def open(path: str | os.PathLike[str]) -> "Artifact":
        try:
            with open(path, "rb") as file:
                content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except (OSError, ValueError) as problem:
            reason = getattr(problem, "strerror", None) or problem
            raise ArtifactError(f"cannot read {os.fspath(path)}: {reason}") from None
        _prefer_huge_pages(content)
        return Artifact(content, os.fspath(path))

    @staticmethod
    def assemble(
        manifest: Manifest,
        libraries: Mapping[str, bytes],
        weight: Callable[[TensorSpec], npt.NDArray[Any]],
    ) -> "Artifact":
        """Lay a new artifact out in memory, asking for one weight at a time."""
        text = manifest.to_json()
        metadata = {
            "tensorc.format": str(FORMAT_VERSION),
            "tensorc.manifest": text,
            "tensorc.checksum": _checksum(text, libraries),
        }
        specs = {name: TensorSpec(name, "uint8", [len(code)]) for name, code in libraries.items()}
        specs |= {_weight_name(spec): spec for spec in manifest.weights}
        table, size = _lay_out(specs)
        header = json.dumps({"__metadata__": metadata, **table}).encode()
        header += b" " * (-(_LENGTH_BYTES + len(header)) % ALIGNMENT)
        start = _LENGTH_BYTES + len(header)
        content = _anonymous_memory(start + size)
        content.write(len(header).to_bytes(_LENGTH_BYTES, "little") + header)
        for name, spec in specs.items():
            offset = start + table[name]["data_offsets"][0]
            array = np.frombuffer(libraries[name], np.uint8) if name in libraries else weight(spec)
            np.ndarray(array.shape, spec.numpy_dtype, content, offset)[...] = array
        return Artifact(content, "the compiled program")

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
        """Write beside `path` and rename, so that a reader sees the old file or the new one."""
        final = Path(os.path.realpath(path))
        if final.exists() and not final.is_file():
            raise ArtifactError(f"cannot write {os.fspath(path)}: it is not a regular file")
        draft = final.parent / f".tcx-{os.urandom(8).hex()}"
        try:
            with open(draft, "xb") as file:
                file.write(self._content.data)
                file.flush()
                os.fsync(file.fileno())
            os.replace(draft, final)
        except OSError as problem:
            raise ArtifactError(f"cannot write {os.fspath(path)}: {problem.strerror}") from None
        finally:
            with contextlib.suppress(OSError):
                draft.unlink()

    def _read_header(self) -> None:
        length = int.from_bytes(self._content[:_LENGTH_BYTES].tobytes(), "little")
        self._start = _LENGTH_BYTES + length
        if length > MAX_HEADER_BYTES:
            raise self._damaged("it does not begin as a safetensors file does")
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
        names = [name for variant in self.manifest.variants for name in _library_names(variant)]
        self.libraries = {name: self._tensor(name).tobytes() for name in names}
        if _checksum(metadata["tensorc.manifest"], self.libraries) != metadata["tensorc.checksum"]:
            raise self._damaged("its manifest or code does not match its checksum")
        for spec in self.manifest.weights:
            data = self._tensor(_weight_name(spec))
            if data.size != _byte_count(spec) or (data.size and data.ctypes.data % ALIGNMENT):
                raise self._damaged(f"weight {spec.name!r} has the wrong size or alignment")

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
