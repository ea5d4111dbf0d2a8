"""`np.add.at` and its kin: updates through indices, in which an index may repeat."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from tensorc.dialects import composites, types
from tensorc.dialects.builder import Value
from tensorc.dialects.dims import Dim
from tensorc.dialects.types import DType
from tensorc.frontends.numpy import operands, session, ufuncs
from tensorc.frontends.numpy.dispatch import implements
from tensorc.frontends.numpy.indexing import resolve, scattered
from tensorc.frontends.numpy.tracers import Array

_COMBINERS: dict[np.ufunc, str] = {
    np.add: "add",
    np.subtract: "add",
    np.multiply: "mul",
    np.maximum: "max",
    np.minimum: "min",
}


def _at(ufunc: np.ufunc, a: Any, indices: Any, operand: Any) -> None:
    b, index = session.builder(), resolve(operands.as_array(a), indices)
    if not index.picks:
        ufuncs.apply(ufunc, index.view, operand, out=index.view, casting="unsafe")
        return
    operand = operands.as_array(operand)
    target, picks, parts = scattered(index, operand, operand.dtype)
    dtype = _combining_dtype(ufunc, target.dtype, operand)
    if dtype is None:
        target.write(_one_at_a_time(ufunc, target.emit(), parts, picks, index.position))
        return
    x, parts = b.cast(target.emit(), dtype), b.cast(parts, dtype)
    parts = b.apply("neg", parts) if ufunc is np.subtract else parts
    combined = composites.accumulate_at(b, x, parts, picks, index.position, _COMBINERS[ufunc])
    target.write(b.cast(combined, target.dtype))


def _combining_dtype(ufunc: np.ufunc, dtype: DType, operand: Array) -> DType | None:
    """NumPy computes each step in a common type, and casts it back. One in which we need not."""
    common = ufunc.resolve_dtypes((dtype, operand.dtype, None))[2]
    wraps_alike = common.kind in "iu" and dtype.kind in "iu" and _COMBINERS[ufunc] in ("add", "mul")
    if common == dtype or wraps_alike:
        return dtype
    if not types.is_float(dtype):
        return None
    with np.errstate(over="ignore"):
        fits = operand.is_known and (operand.known().astype(dtype) == operand.known()).all()
    return dtype if fits else common


def _one_at_a_time(ufunc: np.ufunc, x: Value, parts: Value, picks: list[Value], axis: int) -> Value:
    b = session.builder()
    count, after = b.type(picks[0]).size, axis + b.rank(picks[0])
    parts = b.reshape(parts, (*b.shape(parts)[:axis], count, *b.shape(parts)[after:]))

    def step(n: Dim, carried: list[Value]) -> list[Value]:
        place = [b.narrow(b.reshape(pick, [count]), 0, n, 1) for pick in picks]
        pair = b.gather(carried[0], place, axis), b.narrow(parts, axis, n, 1)
        new = operands.tensor(ufuncs.apply(ufunc, *map(operands.result, pair)), b.dtype(x))
        return [b.scatter(carried[0], new, place, axis)]

    return b.for_loop(0, count, 1, [x], step)[0]


for _ufunc in _COMBINERS:
    implements(_ufunc.at, folds=False)(functools.partial(_at, _ufunc))
