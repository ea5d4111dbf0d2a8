"""Reductions and running totals."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

from tensorc.dialects import composites, elementary, ordering
from tensorc.dialects.builder import Value
from tensorc.dialects.composites import flat
from tensorc.dialects.types import BOOL, F32, F64, I64
from tensorc.frontends.torch.calls import Call, converts

Axes: TypeAlias = int | Sequence[int] | None


@converts("sum")
def _sum(c: Call, x: Value, dim: Axes = None, keepdim: bool = False) -> Value:
    return c.b.reduce("add", c.widened(x), c.axes(x, dim), keepdim)


@converts("prod")
def _prod(c: Call, x: Value, dim: Axes = None, keepdim: bool = False) -> Value:
    return c.b.reduce("mul", c.widened(x), c.axes(x, dim), keepdim)


@converts("mean")
def _mean(c: Call, x: Value, dim: Axes = None, keepdim: bool = False) -> Value:
    return composites.mean(c.b, c.tensor(x, c.wide), c.axes(x, dim), keepdim)


def _truths(name: str, combiner: str) -> None:
    @converts(name)
    def convert(c: Call, x: Value, dim: Axes = None, keepdim: bool = False) -> Value:
        axes = [] if dim in ([], ()) else c.axes(x, dim)
        return c.b.reduce(combiner, c.tensor(x, BOOL), axes, keepdim)


def _extremes(combiner: str) -> None:
    @converts(f"a{combiner}", f"{combiner}.default")
    def value(c: Call, x: Value, dim: Axes = None, keepdim: bool = False) -> Value:
        for axis in c.axes(x, dim):
            c.b.require_nonnegative(c.b.shape(x)[axis] - 1, f"{combiner} of an empty axis")
        return c.b.reduce(combiner, x, c.axes(x, dim), keepdim)

    @converts(f"arg{combiner}")
    def position(c: Call, x: Value, dim: int | None, keepdim: bool) -> Value:
        b, shape, axes = c.b, c.b.shape(x), c.axes(x, dim)
        if not shape:
            return b.constant(0, I64)
        rows, axis = (flat(b, x), 0) if dim is None else (x, axes[0])
        found = composites.arg_extreme(b, combiner, rows, axis)
        kept = [1 if n in axes else size for n, size in enumerate(shape)]
        return b.reshape(found, kept) if keepdim else found

    @converts(f"cum{combiner}")
    def running(c: Call, x: Value, dim: int) -> tuple[Value, Value]:
        b, axis = c.b, c.axis(x, dim)
        if not b.rank(x):
            return x, b.constant(0, I64)
        values = b.scan(combiner, x, axis)
        hit = b.apply("or", b.apply("eq", x, values), composites.is_nan(b, x))
        return values, b.scan("max", b.select(hit, composites.positions(b, x, axis), 0), axis)

    @converts(f"{combiner}.dim")
    def both(c: Call, x: Value, dim: int, keepdim: bool) -> tuple[Value, Value]:
        return value(c, x, dim, keepdim), position(c, x, dim, keepdim)


def _running(name: str, combiner: str) -> None:
    @converts(name)
    def convert(c: Call, x: Value, dim: int) -> Value:
        # PyTorch keeps a running float32 total in float64.
        x = c.tensor(c.tensor(x), F64 if c.dtype == F32 else c.dtype)
        return c.b.scan(combiner, x, c.axis(x, dim)) if c.b.rank(x) else x


def _spread(name: str, is_root: bool, with_mean: bool) -> None:
    @converts(name)
    def convert(
        c: Call,
        x: Value,
        dim: Axes = None,
        keepdim: bool = False,
        unbiased: bool = True,
        correction: float | None = None,
    ) -> Any:
        b, axes, x = c.b, c.axes(x, dim), c.widened(x)
        lost = int(unbiased) if correction is None else correction
        result = composites.variance(b, x, axes, keepdim, lost)
        result = b.apply("sqrt", result) if is_root else result
        return (result, composites.mean(b, x, axes, keepdim)) if with_mean else result


@converts("logsumexp")
def _logsumexp(c: Call, x: Value, dim: Axes, keepdim: bool) -> Value:
    b, axes, x = c.b, c.axes(x, dim), c.widened(x)
    peak = b.reduce("max", x, axes, keepdims=True)
    peak = b.select(b.apply("eq", b.apply("abs", peak), math.inf), 0, peak)
    total = b.reduce("add", b.apply("exp", b.sub(x, peak)), axes, keepdim)
    return b.add(b.apply("log", total), b.reshape(peak, b.shape(total)))


@converts("logcumsumexp", "_logcumsumexp")
def _logcumsumexp(c: Call, x: Value, dim: int) -> Value:
    if not c.b.rank(x):
        return x
    combine = elementary.FUNCTIONS["logaddexp"]
    return ordering.scan_by_doubling(c.b, c.widened(x), c.axis(x, dim), combine)


@converts("linalg_vector_norm")
def vector_norm(c: Call, x: Value, ord: float, dim: Axes, keepdim: bool) -> Value:
    b, axes = c.b, c.axes(x, dim)
    x = b.apply("abs", c.widened(x))
    if math.isinf(ord):
        return b.reduce("max" if ord > 0 else "min", x, axes, keepdim)
    if ord == 0:
        return b.reduce("add", b.cast(b.apply("ne", x, 0), c.wide), axes, keepdim)
    total = b.reduce("add", elementary.power(b, x, ord), axes, keepdim)
    return elementary.power(b, total, 1 / ord)


_truths("any", "max")
_truths("all", "min")
_extremes("max")
_extremes("min")
_running("cumsum", "add")
_running("cumprod", "mul")
_spread("var", is_root=False, with_mean=False)
_spread("std", is_root=True, with_mean=False)
_spread("var_mean", is_root=False, with_mean=True)
_spread("std_mean", is_root=True, with_mean=True)
