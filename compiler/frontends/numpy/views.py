"""Views of a `Storage`, each a chain of steps from there.

Reading runs the steps forwards. Writing runs them backwards and replaces the storage's contents, so
that every other view sees the change.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from tensorc.dialects import dims
from tensorc.dialects.dims import Dim, Shape
from tensorc.dialects.ops import OPS
from tensorc.frontends.numpy import session
from tensorc.frontends.numpy.storage import Constant, Content, Storage, emitted, is_static

MAX_PATCHED = 2**16
"""A constant with this many elements is no longer copied to write a part of it while tracing."""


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
