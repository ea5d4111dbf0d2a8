"""Resizing, an axis at a time.

A frontend says where in the input each output element lies, in its own framework's arithmetic. The
tables of indices and weights are then tensors: weights if the sizes are static, else small kernels.
"""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from mlir import ir

from tensorc.dialects import dims, types
from tensorc.dialects.builder import Builder, Operand, Value
from tensorc.dialects.dims import Dim, Shape
from tensorc.dialects.types import F64, I64, DType
from tensorc.dialects.windows import along, component, is_between

MAX_UNROLLED_TAPS = 4


@dataclass(frozen=True)
class Kernel:
    """An interpolation's weight at each distance from 0, which is zero from `radius` on."""

    radius: int
    weight: Callable[[Builder, Value], Value]


LINEAR = Kernel(1, lambda b, distance: b.apply("max", b.sub(1, distance), 0))


def cubic(a: float) -> Kernel:
    """Keys's kernel, whose slope at distance 1 is `a`."""

    def weight(b: Builder, d: Value) -> Value:
        near = b.add(b.mul(b.mul(b.sub(b.mul(d, a + 2), a + 3), d), d), 1)
        beyond = b.apply("min", b.sub(d, 2), 0)
        far = b.mul(b.mul(b.mul(beyond, beyond), b.sub(d, 1)), a)
        return b.select(b.apply("lt", d, 1), near, far)

    return Kernel(2, weight)


def _lanczos(b: Builder, distance: Value) -> Value:
    angle = b.mul(distance, math.pi)
    waves = b.mul(b.apply("sin", angle), b.apply("sin", b.div(angle, 3)))
    weight = b.select(b.apply("lt", distance, 1e-9), 1, b.div(b.mul(waves, 3), b.mul(angle, angle)))
    return b.select(b.apply("lt", distance, 3), weight, 0)


LANCZOS = Kernel(3, _lanczos)


def real(b: Builder, size: Dim, dtype: DType = F64) -> Value:
    return b.cast(b.from_dim(size), dtype)


def ratio(b: Builder, numerator: Dim, denominator: Dim, dtype: DType = F64) -> Operand:
    """A quotient in `dtype`, as a number if it is static. A denominator of 0 counts as 1."""
    denominator = dims.maximum(denominator, 1)
    if isinstance(numerator, int) and isinstance(denominator, int):
        return float(dtype.type(numerator / denominator))
    return b.div(real(b, numerator, dtype), real(b, denominator, dtype))


def cheapest_order(shape: Shape, sizes: Mapping[int, Dim]) -> list[int]:
    """The last axis is read an element at a time, so it goes when there are the fewest rows."""
    shrinking = [axis for axis in sorted(sizes) if dims.is_nonnegative(shape[axis] - sizes[axis])]
    return [*shrinking, *(axis for axis in sorted(sizes, reverse=True) if axis not in shrinking)]


def taps_around(
    b: Builder, centres: Value, kernel: Kernel, stretch: Operand = 1
) -> tuple[Value, Value]:
    """The whole positions under a kernel at each of `centres`, and their weights: [taps, ...]."""
    count: Dim
    reach: Operand
    if isinstance(stretch, ir.Value):
        stretch = b.apply("max", stretch, 1)
        reach = b.mul(stretch, kernel.radius)
        count = dims.maximum(b.dim(b.cast(b.apply("ceil", b.mul(reach, 2)), I64)), 1)
    else:
        stretch = max(stretch, 1)
        reach = stretch * kernel.radius
        count = math.ceil(2 * reach)
    steps = along(b, b.cast(b.iota(count), b.dtype(centres)), b.rank(centres))
    # Distances come from the fraction alone, which is exact however large the centre is.
    whole = b.apply("floor", centres)
    fraction = b.sub(centres, whole)
    if stretch == 1:
        offsets = b.add(steps, 1 - kernel.radius)
    else:
        offsets = b.add(steps, b.add(b.apply("floor", b.sub(fraction, reach)), 1))
    distances = b.div(b.apply("abs", b.sub(offsets, fraction)), stretch)
    return b.add(whole, offsets), kernel.weight(b, distances)


def interpolate(
    b: Builder,
    x: Value,
    axis: int,
    centres: Value,
    kernel: Kernel,
    stretch: Operand = 1,
    excludes_outside: bool = False,
) -> Value:
    """Float `x` at the fractional positions `centres` of `axis`.

    A `stretch` above 1 widens the kernel, against aliasing. Positions outside the axis repeat its
    ends, or else are left out.
    """
    assert types.is_float(b.dtype(x))
    positions, weights = taps_around(b, centres, kernel, stretch)
    index, later = b.cast(positions, I64), b.rank(x) - 1 - axis
    is_stretched = isinstance(stretch, ir.Value) or stretch > 1
    if excludes_outside:
        weights = b.select(is_between(b, index, 0, b.shape(x)[axis]), weights, 0)
    if excludes_outside or is_stretched:
        total = b.reduce("add", weights, [0])
        weights = b.div(weights, b.select(b.apply("eq", total, 0), 1, total))
    weights = b.cast(weights, b.dtype(x))

    def weighted(picks: Value, factors: Value) -> Value:
        factors = along(b, factors, later)
        terms = b.mul(b.gather(x, [picks], axis), factors)
        # The spare taps of a wide kernel must not spread an infinity.
        return b.select(b.apply("eq", factors, 0), 0, terms) if is_stretched else terms

    count = b.shape(index)[0]
    if not isinstance(count, int) or count > MAX_UNROLLED_TAPS:
        return b.reduce("add", weighted(index, weights), [axis])
    rows = ([component(b, table, 0, tap) for table in (index, weights)] for tap in range(count))
    return functools.reduce(b.add, (weighted(*row) for row in rows))
