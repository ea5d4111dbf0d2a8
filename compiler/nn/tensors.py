"""What a module holds: parameters, in the form that they are stored in, and buffers."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import numpy.typing as npt

from tensorc.nn.eager import Array, is_float
from tensorc.runtime.arrays import as_array
from tensorc.runtime.errors import InputError

NOT_LOADED = "{} has no value; call load_state_dict first"


class Quantized:
    """A float32 tensor that is stored as GGUF's blocks: uint8, with whole blocks on the last axis.

    `np.asarray` decodes it.
    """

    dtype = np.dtype(np.float32)

    def __init__(self, blocks: Array, format: str) -> None:
        from tensorc.dialects.blocks import FORMATS

        if format not in FORMATS:
            raise InputError(f"the format is one of {', '.join(FORMATS)}, got {format!r}")
        blocks, layout = np.asarray(blocks), FORMATS[format]
        if blocks.dtype != np.uint8 or not blocks.ndim or blocks.shape[-1] % layout.bytes:
            raise InputError(
                f"{format} is uint8 with whole blocks of {layout.bytes} bytes on the last axis, "
                f"got {blocks.dtype}{list(blocks.shape)}"
            )
        self.blocks, self.format = blocks, format
        self.shape = (*blocks.shape[:-1], blocks.shape[-1] // layout.bytes * layout.size)
        self._is_transposed = False

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def T(self) -> Quantized:
        """With its axes reversed, over the same blocks."""
        other = copy.copy(self)
        other.shape, other._is_transposed = self.shape[::-1], not self._is_transposed
        return other

    def __len__(self) -> int:
        return int(self.shape[0])

    def __getitem__(self, rows: Any) -> Quantized:
        cuts_blocks = self._is_transposed or self.ndim < 2
        if cuts_blocks or isinstance(rows, tuple) or np.ndim(rows) > 1:
            raise IndexError("a quantised tensor is indexed on its first axis, across its blocks")
        return Quantized(self.blocks[rows], self.format)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        from tensorc.dialects.ops import OPS

        if copy is False:
            raise ValueError("decoding a quantised tensor makes a copy")
        with np.errstate(all="ignore"):
            values = OPS["tc.dequantize"].reference(self.blocks, format=self.format)
        return np.asarray(values.T if self._is_transposed else values, dtype)

    def __repr__(self) -> str:
        return f"<{self.format}{list(self.shape)}>"


def stored_form(value: Any, name: str) -> Array | Quantized:
    """Without a copy, unless the byte order is foreign."""
    if isinstance(value, Quantized):
        return value
    array = as_array(value, name)
    return array.astype(array.dtype.newbyteorder("="), copy=False)


class Parameter:
    """A weight. It reads as an array of its `dtype`, whatever form its `data` is stored in."""

    def __init__(self, data: Any) -> None:
        self.data: Any = stored_form(data, "of Parameter")
        self.shape: tuple[int, ...] = self.data.shape
        self.dtype: np.dtype[Any] = self.data.dtype

    @classmethod
    def empty(cls, shape: Sequence[int], dtype: npt.DTypeLike | None = None) -> Self:
        """One that takes no memory, and has no value until a state dict gives it one."""
        parameter = cls(np.broadcast_to(np.zeros((), dtype or np.float32), shape))
        parameter.data = None
        return parameter

    def _read(self) -> Any:
        """What the module's attribute gives outside a trace."""
        if self.data is None:
            return self
        if isinstance(self.data, np.ndarray) and self.data.dtype == self.dtype:
            return self.data
        # A write to this copy would be lost.
        converted = np.asarray(self.data, self.dtype)
        converted.flags.writeable = False
        return converted

    def _misfit(self, value: Array | Quantized) -> str | None:
        """Why `value` cannot become this tensor's data."""
        if value.shape != self.shape:
            return f"has shape {list(value.shape)}, not {list(self.shape)}"
        if is_float(self.dtype):
            fits = is_float(value.dtype)
        else:
            fits = np.can_cast(value.dtype, self.dtype)
        return None if fits else f"has dtype {value.dtype}, which cannot be read as {self.dtype}"

    def _load(self, value: Array | Quantized) -> None:
        self.data = value

    def _convert(self, dtype: np.dtype[Any]) -> None:
        self.dtype = dtype

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if self.data is None:
            raise InputError(NOT_LOADED.format(repr(self)))
        return np.array(self._read(), dtype, copy=copy)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.dtype}{list(self.shape)}>"


class Buffer(Parameter):
    """An array that `forward` may update, which then persists between a program's calls."""

    def __init__(self, data: Any, *, persistent: bool = True) -> None:
        super().__init__(data)
        self.data = np.asarray(self.data)
        self.persistent = persistent
        """Whether it is in the state dict."""

    def _load(self, value: Array | Quantized) -> None:
        self.data = np.array(value, self.dtype, order="C")

    def _convert(self, dtype: np.dtype[Any]) -> None:
        self.dtype = dtype
        self.data = None if self.data is None else self.data.astype(dtype, copy=False)

    def _assign(self, value: Any) -> None:
        self.data = np.asarray(value)
        self.shape, self.dtype = self.data.shape, self.data.dtype
