"""The metadata and tensors of a GGUF file, or of all its parts, under GGUF's own names."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

import gguf
import ml_dtypes
import numpy as np

from tensorc.dialects.blocks import FORMATS
from tensorc.llm.checkpoints.checkpoint import Array, CheckpointError
from tensorc.nn import Quantized

MAX_HEADER_BYTES = 100_000_000
MAX_ENTRIES = 2**22
"""Settings, items of their arrays, and tensors. A large vocabulary takes about a million."""

_FLOATS: dict[str, Any] = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}

T = TypeVar("T")


class _Reader(gguf.GGUFReader):
    """The library reads past the end as if it were empty, so a damaged length would never end."""

    _entries = 0
    _is_in_header = True

    def _get(self, offset: int, dtype: Any, count: int = 1, override_order: Any = None) -> Array:
        # A plain array is also several times quicker to make than a slice of a memmap.
        if self.byte_order != "I":
            raise ValueError("it is big-endian")
        end = int(offset) + int(count) * np.dtype(dtype).itemsize
        if end > len(self.data):
            raise ValueError(f"it ends after {len(self.data)} bytes, before all that it lists")
        if self._is_in_header and end > MAX_HEADER_BYTES:
            raise ValueError(f"its header is above the limit of {MAX_HEADER_BYTES:,} bytes")
        return np.frombuffer(self.data, dtype, int(count), offset)

    def _get_field_parts(self, orig_offs: int, raw_type: int) -> Any:
        if int(raw_type) == gguf.GGUFValueType.ARRAY:
            item_type, length = self._get(orig_offs, "u4")[0], self._get(orig_offs + 4, "u8")[0]
            if item_type == gguf.GGUFValueType.ARRAY:
                raise ValueError("an array is nested")
            self._admit(length)
        return super()._get_field_parts(orig_offs, int(raw_type))

    def _build_fields(self, offs: int, count: int) -> int:
        self._admit(count)
        return super()._build_fields(offs, count)

    def _build_tensor_info(self, offs: int, count: int) -> Any:
        self._admit(count)
        found = super()._build_tensor_info(offs, count)
        self._is_in_header = False
        return found

    def _admit(self, entries: int) -> None:
        self._entries += int(entries)
        if self._entries > MAX_ENTRIES:
            raise ValueError(f"its header lists more than the limit of {MAX_ENTRIES:,} entries")


class GgufFile:
    def __init__(self, parts: Sequence[Path]) -> None:
        self.path = parts[0]
        readers = list(map(_open, parts))
        self._fields = readers[0].fields
        self._stored = [tensor for reader in readers for tensor in reader.tensors]
        # llama.cpp writes a count of 0 into a file that it has merged.
        if (count := self.get("split.count", int) or 1) != len(parts):
            raise self.error(
                f"its model has {count} parts, and its name says {len(parts)}; "
                f"parts are named NAME-00001-of-{count:05}.gguf and so on"
            )
        names = {tensor.name for tensor in self._stored}
        total = self.get("split.tensors.count", int) if count > 1 else None
        if len(names) != len(self._stored) or total not in (None, len(names)):
            raise self.error("its parts do not belong together")

    def error(self, reason: str) -> CheckpointError:
        return CheckpointError(f"{self.path}: {reason}")

    def has(self, key: str) -> bool:
        return key in self._fields

    def keys_under(self, prefix: str) -> list[str]:
        return [key for key in self._fields if key.startswith(prefix)]

    def get(self, key: str, kind: type[T]) -> T | None:
        value = self._contents(key)
        if kind is float and type(value) is int:
            value = float(value)
        if value is not None and type(value) is not kind:
            found = type(value).__name__
            raise self.error(f"{key} should be of type {kind.__name__}, and is of type {found}")
        return value

    def need(self, key: str, kind: type[T]) -> T:
        if (value := self.get(key, kind)) is None:
            raise self.error(f"it has no {key}")
        return value

    def get_list(self, key: str, *kinds: type[T]) -> list[T] | None:
        items = self.get(key, list)
        if items and not isinstance(items[0], kinds):
            raise self.error(f"{key} should be a list of {kinds[0].__name__}")
        return items

    def tensors(self) -> dict[str, Array | Quantized]:
        types = {tensor.name: tensor.tensor_type.name.lower() for tensor in self._stored}
        supported = [*_FLOATS, *FORMATS]
        if examples := {x: name for name, x in reversed(types.items()) if x not in supported}:
            found = ", ".join(f"{x.upper()} (as in {name})" for x, name in sorted(examples.items()))
            raise self.error(
                f"unsupported block types: {found}. Supported are {', '.join(supported).upper()}, "
                "so take a Q8_0, Q4_K_M, Q6_K or Q4_0 file"
            )
        return {
            tensor.name: tensor.data.view(_FLOATS[kind])
            if (kind := types[tensor.name]) in _FLOATS
            else Quantized(tensor.data, kind)
            for tensor in self._stored
        }

    def _contents(self, key: str) -> Any:
        try:
            return self._fields[key].contents() if key in self._fields else None
        except UnicodeDecodeError:
            raise self.error(f"{key} is not UTF-8") from None


def _open(path: Path) -> gguf.GGUFReader:
    try:
        with np.errstate(over="raise"):
            reader = _Reader(path)
    except (ValueError, KeyError, IndexError, TypeError, ArithmeticError) as problem:
        raise CheckpointError(f"{path} is truncated, damaged or not GGUF: {problem}") from None
    in_order = sorted(reader.tensors, key=lambda tensor: tensor.data_offset)
    for first, second in itertools.pairwise(in_order):
        if first.data_offset + first.n_bytes > second.data_offset:
            raise CheckpointError(f"{path} is damaged: {first.name} overlaps {second.name}")
    return reader
