"""Ops that combine many elements with add, mul, max or min."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from mlir import ir
from numpy.lib.stride_tricks import sliding_window_view

from tensorc.dialects import types
from tensorc.dialects.dims import Shape
from tensorc.dialects.num import Num
from tensorc.dialects.ops.casts import emit_cast
from tensorc.dialects.ops.elementwise import emit_scalar
from tensorc.dialects.records import Kind, Needs, Param, define
from tensorc.dialects.structured import Access, Linalg, loop
from tensorc.dialects.types import BOOL, Array, DType, TensorType

Ints = tuple[int, ...]

UFUNCS: dict[str, Any] = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def identity(combiner: str, dtype: DType) -> float:
    if combiner in ("add", "mul"):
        return int(combiner == "mul")
    if types.is_float(dtype):
        return -np.inf if combiner == "max" else np.inf
    if dtype == BOOL:
        return int(combiner == "min")
    return int(np.iinfo(dtype).min if combiner == "max" else np.iinfo(dtype).max)


def lower_fold(
    linalg: Linalg,
    result: TensorType,
    combiner: str,
    reads: Sequence[tuple[ir.Value, Access]],
    window: Shape = (),
    limit: int | None = None,
) -> ir.Value:
    """Fold the product of `reads` over every loop past the result's own, in the wide type.

    With a `limit`, the last factor is a signed integer, which is clipped to that magnitude.
    """
    dtype, wide = result.dtype, types.accumulator(result.dtype)
    sources = [types.dtype_of(operand.type) for operand, _ in reads]

    def step(total: Num, *elements: Num) -> Num:
        if limit is not None:
            clipped = elements[-1].apply("arith.maxsi", -limit).apply("arith.minsi", limit)
            elements = (*elements[:-1], clipped)
        first, *others = (emit_cast(*pair, wide) for pair in zip(elements, sources, strict=True))
        for other in others:
            first = emit_scalar("mul", wide, first, other)
        return emit_scalar(combiner, wide, total, first)

    totals = TensorType(result.shape, wide)
    folded = linalg.fold(totals, identity(combiner, wide), reads, step, window)
    if wide == dtype:
        return folded
    return linalg.map(result, [folded], lambda total: emit_cast(total, wide, dtype))


def check_combiner(needs: Needs, combiner: str) -> None:
    needs.that(combiner in UFUNCS, f"the combiner is one of {list(UFUNCS)}, got {combiner!r}")


def _infer_reduce(needs: Needs, x: TensorType, combiner: str, axes: Ints) -> TensorType:
    check_combiner(needs, combiner)
    needs.axes(axes, x.rank)
    return TensorType(tuple(n for axis, n in enumerate(x.shape) if axis not in axes), x.dtype)


def _reduce(x: Array, combiner: str, axes: Ints) -> Any:
    # NumPy's sums are pairwise along one axis only; float64 keeps the others as accurate.
    wide = types.F64 if types.is_float(x.dtype) and combiner == "add" else x.dtype
    wide = types.accumulator(wide)
    return UFUNCS[combiner].reduce(x, axes, wide, initial=identity(combiner, wide))


def _lower_reduce(
    linalg: Linalg, result: TensorType, x: ir.Value, combiner: str, axes: Ints
) -> ir.Value:
    order = sorted(range(result.rank + len(axes)), key=lambda axis: axis in axes)
    access = [loop(order.index(axis)) for axis in range(len(order))]
    return lower_fold(linalg, result, combiner, [(x, access)])


define(
    name="tc.reduce",
    summary="Removes `axes` by `combiner`: add, mul, max or min. An empty axis gives its identity.",
    kind=Kind.REDUCTION,
    operands=("x",),
    params={"combiner": Param.TEXT, "axes": Param.INTS},
    infer=_infer_reduce,
    reference=_reduce,
    lower=_lower_reduce,
)


def window_counts(
    needs: Needs, sizes: Shape, window: Shape, strides: Ints, dilations: Ints
) -> Shape:
    """How many places a window has along each axis."""
    complete = len(sizes) == len(window) == len(strides) == len(dilations)
    needs.that(complete, f"a window over {len(sizes)} axes needs as many strides and dilations")
    needs.that(all(n > 0 for n in strides + dilations), "strides and dilations must be positive")
    counts = []
    for size, extent, stride, dilation in zip(sizes, window, strides, dilations, strict=True):
        span = (extent - 1) * dilation + 1
        if (span, stride) != (1, 1):
            needs.nonnegative(extent - 1, "a window cannot be empty")
            needs.nonnegative(size - span, "a window of {} does not fit a size of {}", span, size)
        counts.append((size - span) // stride + 1)
    return tuple(counts)


def windows(x: Array, axes: Ints, window: Ints, strides: Ints, dilations: Ints) -> Array:
    """A view of `x` with one more trailing axis for each of `axes`, which runs over the window."""
    for axis, extent, stride, dilation in zip(axes, window, strides, dilations, strict=True):
        if extent == 1:
            x = x[..., None]
        else:
            x = sliding_window_view(x, (extent - 1) * dilation + 1, axis)[..., ::dilation]
        x = x[(*[slice(None)] * axis, slice(None, None, stride))]
    return x


def _infer_window(
    needs: Needs, x: TensorType, combiner: str, window: Ints, strides: Ints, dilations: Ints
) -> TensorType:
    check_combiner(needs, combiner)
    return TensorType(window_counts(needs, x.shape, window, strides, dilations), x.dtype)


def _reduce_window(x: Array, combiner: str, window: Ints, strides: Ints, dilations: Ints) -> Any:
    view = windows(x, tuple(range(x.ndim)), window, strides, dilations)
    return _reduce(view, combiner, tuple(range(x.ndim, view.ndim)))


def _lower_window(
    linalg: Linalg,
    result: TensorType,
    x: ir.Value,
    combiner: str,
    window: Ints,
    strides: Ints,
    dilations: Ints,
) -> ir.Value:
    access = [
        loop(axis) * strides[axis] + loop(result.rank + axis) * dilations[axis]
        for axis in range(result.rank)
    ]
    return lower_fold(linalg, result, combiner, [(x, access)], window)


define(
    name="tc.reduce_window",
    summary="`combiner` over each place of a sliding window, given for every axis. No padding.",
    kind=Kind.REDUCTION,
    operands=("x",),
    params={
        "combiner": Param.TEXT,
        "window": Param.INTS,
        "strides": Param.INTS,
        "dilations": Param.INTS,
    },
    infer=_infer_window,
    reference=_reduce_window,
    lower=_lower_window,
)
