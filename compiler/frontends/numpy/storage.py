"""The memory behind traced arrays, and the views of it.

A `Storage` holds the current contents of one allocation, as an SSA value or as a constant. A view
is a chain of steps from there. Reading runs the steps forwards; writing runs them backwards and
replaces the contents, so that every other view sees the change.

Where only run time knows whether two arrays share memory, each gets a storage and they are rivals:
a write to one makes the other unavailable.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, cast

import numpy as np
from mlir import ir

from tensorc.dialects import dims
from tensorc.dialects.diagnostics import blaming
from tensorc.dialects.dims import Dim, Shape
from tensorc.dialects.model import INLINE_LIMIT
from tensorc.dialects.ops import OPS
from tensorc.dialects.types import Array, DType, element_type
from tensorc.frontends.numpy import frames, session
from tensorc.frontends.numpy.places import Place, Unavailable
from tensorc.frontends.numpy.session import NeedsPython

MAX_PATCHED = 2**16
"""A constant with this many elements is no longer copied to write a part of it while tracing."""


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


@dataclass(frozen=True)
class Window:
    """A region of the source. Axes that are not `kept` have size 1, and are dropped."""

    starts: Shape
    sizes: Shape
    steps: tuple[int, ...]
    kept: tuple[int, ...]

    def then(self, inner: Window) -> Window:
        starts, sizes, steps = list(self.starts), list(self.sizes), list(self.steps)
        for n, axis in enumerate(self.kept):
            starts[axis] += inner.starts[n] * steps[axis]
            sizes[axis] = inner.sizes[n]
            steps[axis] *= inner.steps[n]
        kept = tuple(self.kept[n] for n in inner.kept)
        return Window(tuple(starts), tuple(sizes), tuple(steps), kept)


@dataclass(frozen=True)
class Rearrangement:
    """The op `name` with one parameter, and the value of it that undoes the op."""

    name: str
    parameter: str
    forwards: Shape
    backwards: Shape | None


Step: TypeAlias = Window | Rearrangement


def _apply(name: str, *operands: Content, **params: Shape) -> Content:
    arrays = [operand.array for operand in operands if isinstance(operand, Constant)]
    if len(arrays) == len(operands) and is_static(*params.values()):
        return Constant(np.asarray(OPS[name].reference(*arrays, **params)))
    method = getattr(session.builder(), name.removeprefix("tc."))
    return method(*map(emitted, operands), **params)


def _read(step: Step, source: Content) -> Content:
    if isinstance(step, Rearrangement):
        return _apply(step.name, source, **{step.parameter: step.forwards})
    part = _apply("tc.slice", source, starts=step.starts, shape=step.sizes, steps=step.steps)
    return _apply("tc.reshape", part, shape=tuple(step.sizes[axis] for axis in step.kept))


def is_static(*shapes: Sequence[Dim]) -> bool:
    return all(isinstance(size, int) for shape in shapes for size in shape)


def static(shape: Sequence[Dim]) -> tuple[int, ...]:
    """A shape that `is_static`, as NumPy takes it."""
    return cast(tuple[int, ...], tuple(shape))


def row_major_strides(shape: Shape) -> Shape:
    return tuple(dims.product(shape[axis + 1 :]) for axis in range(len(shape)))


@dataclass(frozen=True)
class View:
    shape: Shape
    strides: Shape
    """In elements, supposing that the storage is in C order."""
    steps: tuple[Step, ...] = ()
    is_writable: bool = True

    @staticmethod
    def whole(shape: Shape) -> View:
        return View(shape, row_major_strides(shape))

    @property
    def is_static(self) -> bool:
        return all(
            is_static(step.starts, step.sizes)
            if isinstance(step, Window)
            else is_static(step.forwards)
            for step in self.steps
        )

    @property
    def is_contiguous(self) -> bool:
        triples = zip(self.shape, self.strides, row_major_strides(self.shape), strict=True)
        return all(size == 1 or found == dense for size, found, dense in triples)

    @property
    def keeps_axis_order(self) -> bool:
        names = {step.name for step in self.steps if isinstance(step, Rearrangement)}
        return not names & {"tc.transpose", "tc.broadcast"} or self.is_contiguous

    def read(self, content: Content) -> Content:
        for step in self.steps:
            content = _read(step, content)
        return content

    def write(self, storage: Storage, part: Content) -> None:
        windows = [n for n, step in enumerate(self.steps) if isinstance(step, Window)]
        sources = [storage.read()] if windows else []
        is_known = isinstance(part, Constant) and self.is_static
        if windows and not (is_known and dims.is_within(dims.product(storage.shape), MAX_PATCHED)):
            sources = [emitted(sources[0])]
        for step in self.steps[: max(windows, default=0)]:
            sources.append(_read(step, sources[-1]))
        for n, step in reversed(list(enumerate(self.steps))):
            if isinstance(step, Window):
                part = _apply("tc.reshape", part, shape=step.sizes)
                part = _apply("tc.update", sources[n], part, starts=step.starts, steps=step.steps)
            else:
                assert step.backwards is not None
                part = _apply(step.name, part, **{step.parameter: step.backwards})
        storage.write(part)

    def window(self, window: Window) -> View:
        shape = tuple(window.sizes[axis] for axis in window.kept)
        if shape == self.shape == window.sizes and not any(window.starts):
            return self
        strides = tuple(self.strides[axis] * window.steps[axis] for axis in window.kept)
        steps, last = self.steps, self.steps[-1] if self.steps else None
        # One window for `x[i][j]`, so that writing an element does not rewrite its row.
        if isinstance(last, Window):
            steps, window = steps[:-1], last.then(window)
        return View(shape, strides, (*steps, window), self.is_writable)

    def read_only(self) -> View:
        return replace(self, is_writable=False)

    def flipped(self, axes: Sequence[int]) -> View:
        if not axes:
            return self
        strides = tuple(-n if axis in axes else n for axis, n in enumerate(self.strides))
        step = Rearrangement("tc.flip", "axes", tuple(axes), tuple(axes))
        return replace(self, strides=strides, steps=(*self.steps, step))

    def transposed(self, order: Sequence[int]) -> View:
        if list(order) == sorted(order):
            return self
        inverse = tuple(list(order).index(axis) for axis in range(len(order)))
        step = Rearrangement("tc.transpose", "order", tuple(order), inverse)
        shape, strides = (tuple(sizes[n] for n in order) for sizes in (self.shape, self.strides))
        return View(shape, strides, (*self.steps, step), self.is_writable)

    def stretched(self, shape: Shape) -> View:
        pairs = zip(self.shape, self.strides, strict=True)
        strides = [0] * (len(shape) - len(self.shape)) + [0 if n == 1 else s for n, s in pairs]
        step = Rearrangement("tc.broadcast", "shape", shape, None)
        return View(shape, tuple(strides), (*self.steps, step), is_writable=False)

    def reshaped(self, shape: Shape) -> View | None:
        """None unless strides can express the new shape, which is when NumPy makes no copy."""
        if shape == self.shape:
            return self
        strides = self._restride(shape)
        if strides is None:
            return None
        step = Rearrangement("tc.reshape", "shape", shape, self.shape)
        return View(shape, strides, (*self.steps, step), self.is_writable)

    def _restride(self, shape: Shape) -> Shape | None:
        runs: list[tuple[Dim, Dim]] = []
        for size, stride in zip(self.shape, self.strides, strict=True):
            if runs and size != 1 and runs[-1][1] == stride * size:
                runs[-1] = (runs[-1][0] * size, stride)
            elif size != 1:
                runs.append((size, stride))
        if len(runs) < 2 or 0 in self.shape:
            unit = runs[0][1] if runs else 1
            return tuple(unit * stride for stride in row_major_strides(shape))
        strides: list[Dim] = []
        covered: Dim = 1
        for size in reversed(shape):
            strides.insert(0, runs[-1][1] * covered if runs else 1)
            covered *= size
            if runs and covered == runs[-1][0]:
                runs.pop()
                covered = 1
        return None if runs else tuple(strides)
