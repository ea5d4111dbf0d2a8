"""Notices that tensors may have changed, at a cost that is small beside that of reading them.

PyTorch counts in-place ops in a tensor's version, but not those through `.data` or NumPy. So memory
is also marked as copy-on-write, a mark that any access for writing clears. With no second owner,
nothing is ever copied. Memory that is not PyTorch's alone, such as a mapped file, cannot be marked,
and there the tensor's edges are compared: its first row, its first column and so on.
"""

import contextlib
import hashlib
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from tensorc.dialects.types import Array
from tensorc.frontends.torch.tensors import address, bits_of

_is_marked = torch._C._is_cow_tensor  # type: ignore[attr-defined]


@dataclass
class _Mark:
    is_latest: bool = True
    """Several watches may share memory, and one that marks it again must not fool the others."""


_MARKS: weakref.WeakKeyDictionary[torch.UntypedStorage, _Mark] = weakref.WeakKeyDictionary()


class Watch:
    """Over tensors on the CPU that are not empty, and that keep their shapes and strides."""

    def __init__(self, tensors: Sequence[torch.Tensor]) -> None:
        self._marks: dict[int, _Mark] = {}
        self._edges: list[Array] = []
        for position, tensor in enumerate(tensors):
            if mark := _mark(tensor):
                self._marks[position] = mark
            else:
                self._edges += _edges(tensor)
        self._stamps, self._sample = _stamps(tensors), self._read_edges()

    def is_quiet(self, tensors: Sequence[torch.Tensor]) -> bool:
        # The edges are read last, once their memory is known to be where it was.
        return (
            _stamps(tensors) == self._stamps
            and all(mark.is_latest and _is_marked(tensors[n]) for n, mark in self._marks.items())
            and self._read_edges() == self._sample
        )

    def _read_edges(self) -> bytes:
        return np.concatenate(self._edges).tobytes() if self._edges else b""


def digest(tensor: torch.Tensor) -> bytes:
    return hashlib.sha256(np.ascontiguousarray(bits_of(tensor)).data).digest()


def _stamps(tensors: Sequence[torch.Tensor]) -> list[tuple[int, int]]:
    return [(tensor._version, address(tensor)) for tensor in tensors]


def _mark(tensor: torch.Tensor) -> _Mark | None:
    storage = tensor.untyped_storage()
    # Lending its memory to NumPy fixes the size of a storage.
    if not storage.resizable():
        return None
    if not _is_marked(tensor):
        _MARKS.pop(storage, _Mark()).is_latest = False
        with contextlib.suppress(RuntimeError):
            torch._lazy_clone(tensor.detach())
    return _MARKS.setdefault(storage, _Mark()) if _is_marked(tensor) else None


def _edges(tensor: torch.Tensor) -> Iterator[Array]:
    bits = bits_of(tensor)
    for axis in range(bits.ndim):
        yield np.moveaxis(bits, axis, -1)[(0,) * (bits.ndim - 1)]
