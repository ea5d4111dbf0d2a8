"""Reads loop structure off addresses: which axes are contiguous, and which can be one loop."""

from collections.abc import Sequence

from tensorc.dialects import dims
from tensorc.dialects.dims import Dim, Shape, Symbol
from tensorc.lowering.emitting import word


class Axes:
    """A symbol for each axis of a shape, to probe with."""

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self._symbols = [Symbol("axis", 0, size - 1) for size in shape]
        self._spanned = [axis for axis, size in enumerate(shape) if size != 1]
        self.index = tuple(
            symbol.expr if axis in self._spanned else 0 for axis, symbol in enumerate(self._symbols)
        )

    def bound(self) -> Shape:
        """`index`, with values that throwaway code can be emitted from."""
        for symbol in self._symbols:
            symbol.origin = word(0)
        return self.index

    def stride(self, address: Dim, axis: int) -> Dim | None:
        found = dims.split_linear(address, self._symbols[axis])
        return None if found is None else found[0]

    def last_stride(self, address: Dim) -> Dim | None:
        return self.stride(address, self._spanned[-1]) if self._spanned else 0

    def transposed_axis(self, start: int, addresses: Sequence[Dim], least: int) -> int | None:
        """One before `start` along which an operand is contiguous that is not so along the last."""
        scattered = [x for x in addresses if self.last_stride(x) not in (0, 1, None)]
        long = [n for n in range(start) if not dims.is_nonnegative(least - 1 - self.shape[n])]
        return next((n for n in long if any(self.stride(x, n) == 1 for x in scattered)), None)

    def inner_start(self, addresses: Sequence[Dim]) -> int:
        """The first of the trailing axes that every address runs through at one stride."""
        for outer, inner in zip(self._spanned[-2::-1], self._spanned[::-1], strict=False):
            for address in addresses:
                step = self.stride(address, inner)
                if step is None or self.stride(address, outer) != step * self.shape[inner]:
                    return outer + 1
        return 0


def split(shape: Shape, start: int) -> tuple[Dim, Dim]:
    """How many positions the axes before `start` have, and how many those from it on."""
    return dims.product(shape[:start]), dims.product(shape[start:])


def join(shape: Shape, start: int, outer: Dim, inner: Dim) -> Shape:
    return dims.delinearize(outer, shape[:start]) + dims.delinearize(inner, shape[start:])


def in_row(shape: Shape, rows: Dim, row: Dim, position: Dim) -> Shape:
    """An index into `shape`, seen as so many rows."""
    for start in range(len(shape) + 1):
        if dims.product(shape[:start]) == rows:
            return join(shape, start, row, position)
    return dims.delinearize(row * (dims.product(shape) // rows) + position, shape)


def share_of(number: Dim, length: Dim, total: Dim) -> tuple[Dim, Dim]:
    """The span of block `number`, when `total` is cut into blocks of `length`."""
    return number * length, dims.minimum((number + 1) * length, total)
