"""What a `for` can run over as a traced loop: ranges, arrays, and enumerate, zip and reversed."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tensorc.frontends.numpy import arithmetic, operands
from tensorc.frontends.numpy.dispatch import implements
from tensorc.frontends.numpy.tracers import INT64, Array, Bounds, Number


@dataclass(frozen=True)
class Counted:
    """`item(i) for i in range(start, stop, step)`. The step is positive; the ends may be traced."""

    start: Any
    stop: Any
    step: int = 1
    item: Callable[[Any], Any] = lambda counter: counter

    @property
    def count(self) -> int | None:
        if isinstance(self.start, Number) or isinstance(self.stop, Number):
            return None
        return int(max(-((self.start - self.stop) // self.step), 0))

    @property
    def bounds(self) -> Bounds:
        low = operands.bounds(self.start)[0]
        return low, max(low, operands.bounds(self.stop)[1] - 1)

    def rest(self) -> Counted:
        return replace(self, start=self.start + self.step)

    def from_zero(self) -> Counted:
        """The same items, counted 0, 1, 2... The stop is negative for some empty sequences."""
        if isinstance(self.start, int) and (self.start, self.step) == (0, 1):
            return self
        stop = (self.stop - self.start - 1) // self.step + 1
        return Counted(
            0, stop, 1, lambda k: self.item(_along(self.start, self.step, k, self.bounds))
        )

    def __iter__(self) -> Iterator[Any]:
        return map(self.item, range(self.start, self.stop, self.step))

    def length(self) -> Any:
        return arithmetic.extreme("max", self.from_zero().stop, 0)


def _along(start: Any, step: Any, count: Any, bounds: Bounds) -> Any:
    """`start + step * count`, which the caller knows to lie within `bounds`."""
    position = operands.dim(start) + operands.dim(step) * operands.dim(count)
    return position if isinstance(position, int) else Number(position, bounds)


class Range:
    """What the user's code holds for a `range` whose ends or step are traced.

    It has a length and can be looped over. Any other use needs the real range.
    """

    def __init__(self, start: Any, stop: Any, step: Any = 1) -> None:
        self.start, self.stop, self.step = start, stop, step
        self.items = _counted_range(start, stop, step)

    def _real(self) -> range:
        return range(self.start, self.stop, self.step)

    def __iter__(self) -> Iterator[int]:
        return iter(self._real())

    def __len__(self) -> int:
        return len(self._real())

    def __getitem__(self, key: Any) -> Any:
        return self._real()[key]

    def __eq__(self, other: object) -> bool:
        return self._real() == other

    def __hash__(self) -> int:
        return hash(self._real())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self._real(), dtype)


@implements(range, folds=False)
def _range(*args: Any) -> Any:
    if not 1 <= len(args) <= 3 or not any(map(operands.is_traced, args)):
        return range(*args)
    ends = list(map(operands.python_int, args))
    return Range(*(ends if len(ends) > 1 else [0, *ends]))


def _counted_range(start: Any, stop: Any, step: Any) -> Counted:
    if isinstance(step, int) and step > 0:
        return Counted(start, stop, step)
    operands.require(step != 0, "the step of range() must not be zero")
    (low, high), ends = operands.bounds(start), operands.bounds(stop)
    if isinstance(step, int):
        count, bounds = (start - stop - 1) // -step + 1, (min(ends[0] + 1, high), high)
    else:
        count, bounds = -((start - stop) // step), (min(low, ends[0]), max(high, ends[1]))
    return Counted(0, count, 1, lambda k: _along(start, step, k, bounds))


def counted(value: Any) -> Counted | None:
    if isinstance(value, Range):
        return value.items
    if isinstance(value, range):
        ends = (value.start, value.stop, value.step)
        return _counted_range(*ends) if all(abs(end) <= INT64[1] for end in ends) else None
    value = operands.capture(value) if isinstance(value, np.ndarray) else value
    if isinstance(value, Array) and value.ndim:
        return Counted(0, value.shape[0], 1, value.__getitem__)
    return value if isinstance(value, Counted) else None


def _enumerate(items: Counted, start: Any = 0) -> Counted:
    first = operands.python_int(start)
    return replace(items, item=lambda k: (first + k, items.item(k)))


def _zip(*parts: Counted, strict: bool = False) -> Counted:
    for part in parts[1:] if strict else ():
        operands.require(part.length() == parts[0].length(), "zip() got unequal lengths")
    stop = functools.reduce(functools.partial(arithmetic.extreme, "min"), (p.stop for p in parts))
    return Counted(0, stop, 1, lambda k: tuple(part.item(k) for part in parts))


def _reversed(items: Counted) -> Counted:
    return replace(items, item=lambda k: items.item(_along(items.stop, -1, k + 1, items.bounds)))


_COMBINERS: dict[type, Callable[..., Counted]] = {
    enumerate: _enumerate,
    zip: _zip,
    reversed: _reversed,
}


def combined(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Counted | None:
    """A call of enumerate, zip or reversed in the head of a `for`, if it can be counted."""
    if not isinstance(function, type) or function not in _COMBINERS or not args:
        return None
    size = len(args) if function is zip else 1
    parts = [part.from_zero() for part in filter(None, map(counted, args[:size]))]
    return _COMBINERS[function](*parts, *args[size:], **kwargs) if len(parts) == size else None
