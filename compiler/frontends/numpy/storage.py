"""The memory behind traced arrays.

A `Storage` holds the current contents of one allocation, as an SSA value or as a constant.

Where only run time knows whether two arrays share memory, each gets a storage and they are rivals:
a write to one makes the other unavailable.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, TypeAlias, cast

import numpy as np
from mlir import ir

from tensorc.dialects.diagnostics import blaming
from tensorc.dialects.dims import Dim, Shape
from tensorc.dialects.model import INLINE_LIMIT
from tensorc.dialects.types import Array, DType, element_type
from tensorc.frontends.numpy import frames, session
from tensorc.frontends.numpy.places import Place, Unavailable
from tensorc.frontends.numpy.session import NeedsPython


class Constant:
    """Contents known while tracing. They enter the IR once, and only if an op reads them."""

    def __init__(self, array: Array, is_captured: bool = False) -> None:
        self.array = array.view()
        self.array.flags.writeable = False
        self._is_captured = is_captured
        self._value: ir.Value | None = None

    def emit(self) -> ir.Value:
        if self._value is None:
            with ir.InsertionPoint(session.current().anchor), blaming(ir.Location.current):
                self._value = self._build()
        return self._value

    def _build(self) -> ir.Value:
        trace = session.current()
        array = self.array.astype(self.array.dtype.newbyteorder("="), copy=False)
        element_type(array.dtype)
        if array.size > 1 and not self._is_captured:
            bits = array.view(f"u{array.itemsize}")
            if not any(array.strides) or bits.min() == bits.max():
                return trace.b.full(array.shape, array.flat[0], array.dtype)
            if array.ndim == 1 and array.size > INLINE_LIMIT:
                counting = np.arange(array.size).astype(array.dtype)
                if np.array_equal(bits, counting.view(bits.dtype)):
                    return trace.b.cast(trace.b.iota(array.size), array.dtype)
        return trace.model.tensor(trace.b, array)


Content: TypeAlias = ir.Value | Constant


def emitted(content: Content) -> ir.Value:
    return content.emit() if isinstance(content, Constant) else content


class Storage(Place):
    def __init__(self, content: Content, name: str = "an array") -> None:
        trace = session.current()
        self.owner = self
        self.content: Content | Unavailable = content
        self.scope = trace.scope
        self.shape: Shape
        self.dtype: DType
        if isinstance(content, Constant):
            self.shape, self.dtype = content.array.shape, content.array.dtype
            if not self.dtype.isnative:
                self.dtype = self.dtype.newbyteorder("=")
        else:
            self.shape, self.dtype = trace.b.shape(content), trace.b.dtype(content)
        self.is_c_order = len(self.shape) < 2
        """Whether NumPy would certainly have laid this memory out row by row."""
        self.is_input = self.is_captured = False
        self.rivals: dict[Storage, Unavailable] = {}
        self.last_read = 0
        self.writes: list[int] = []
        trace.note_birth(self)
        self.rename(name)

    def rename(self, name: str) -> None:
        self.name, self._key = name, (str(ir.Location.current), name)
        session.current().latest[self._key] = self

    @property
    def key(self) -> Hashable:
        return self._key

    def get(self) -> Any:
        return self.content

    def set(self, value: Any) -> None:
        self.content = value

    def read(self) -> Content:
        if isinstance(self.content, Unavailable):
            raise NeedsPython(self.content.reason, self.content.loops)
        self.last_read = next(session.current().clock)
        return self.content

    def write(self, content: Content | Unavailable) -> None:
        for rival, doubt in self.rivals.items():
            rival.spoil(doubt)
        self._change(content)

    def spoil(self, doubt: Unavailable) -> None:
        """Record that a write elsewhere may or may not have changed this memory."""
        if self.is_input or self.is_captured:
            raise NeedsPython(f"this write may change {self.name}: {doubt.reason}", doubt.loops)
        if self.scope.is_open:
            self._change(doubt)

    def _change(self, content: Content | Unavailable) -> None:
        if self.is_captured:
            raise frames.refusal(
                "this writes to an array that the function did not create or receive; pass that "
                "array as an input, or write to a copy"
                + " (without source text, make arrays from an input, as np.zeros_like(x) does)"
                * session.current().is_without_source
            )
        trace = session.current()
        self.writes.append(next(trace.clock))
        trace.assign(self, content)

    def reach(self) -> frozenset[Storage]:
        """Every storage that may be this memory."""
        return frozenset([self, *self.rivals])

    def may_share(self, other: Storage, doubt: Unavailable) -> None:
        if other is not self and other.scope.is_open:
            self.rivals[other] = other.rivals[self] = doubt


def is_static(*shapes: Sequence[Dim]) -> bool:
    return all(isinstance(size, int) for shape in shapes for size in shape)


def static(shape: Sequence[Dim]) -> tuple[int, ...]:
    """A shape that `is_static`, as NumPy takes it."""
    return cast(tuple[int, ...], tuple(shape))
