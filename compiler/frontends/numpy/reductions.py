"""Sums, extremes, means and variances. NumPy itself is asked for each result's dtype."""

import functools
import operator
from typing import Any

import numpy as np

from tensorc.dialects import composites, types
from tensorc.dialects.types import BOOL, F64, DType
from tensorc.frontends.numpy import frames, operands, session, statistics
from tensorc.frontends.numpy.branches import choose
from tensorc.frontends.numpy.dispatch import implements, invoke
from tensorc.frontends.numpy.operands import as_array, axes_argument, axis_argument
from tensorc.frontends.numpy.tracers import Array

_COMBINERS: dict[np.ufunc, str] = {
    np.add: "add",
    np.multiply: "mul",
    np.maximum: "max",
    np.minimum: "min",
    np.logical_or: "max",
    np.logical_and: "min",
}


def _dtype_of(function: Any, a: Array, dtype: Any) -> DType:
    return operands.as_dtype(function(np.ones(1, a.dtype), dtype=dtype).dtype)


def _axes(a: Array, axis: Any) -> tuple[int, ...]:
    # NumPy lets a reduction name the first or last axis of a single number.
    return () if not a.ndim and axis in (0, -1) else axes_argument(axis, a.ndim)


def _reduce(
    ufunc: np.ufunc,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    b, a, combiner = session.builder(), as_array(array), _COMBINERS[ufunc]
    axes, dtype = _axes(a, axis), _dtype_of(ufunc.reduce, a, dtype)
    if ufunc.identity is None and initial is None:
        if where is not True:
            raise ValueError(f"a {ufunc.__name__} needs initial= beside where=")
        for n in axes:
            operands.require(a.shape[n] > 0, f"an empty axis has no {ufunc.__name__}")
    value = operands.tensor(a, dtype)
    if where is not True:
        neutral = operands.tensor(initial if ufunc.identity is None else ufunc.identity, dtype)
        value = b.select(operands.mask_argument(where, a).emit(), value, neutral)
    value = b.reduce(combiner, value, axes, keepdims)
    if initial is not None:
        value = b.apply(combiner, value, operands.tensor(initial, dtype))
    return operands.result(value)


def _accumulate(ufunc: np.ufunc, array: Any, axis: Any = 0, dtype: Any = None) -> Any:
    a = as_array(array)
    value = operands.tensor(a, _dtype_of(ufunc.accumulate, a, dtype))
    scanned = session.builder().scan(_COMBINERS[ufunc], value, axis_argument(axis, a.ndim))
    return operands.new_array(scanned)


def _sum(
    ufunc: np.ufunc,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    return _reduce(ufunc, a, axis, dtype, keepdims=keepdims, initial=initial, where=where)


def _sum_past_nan(
    ufunc: np.ufunc, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False
) -> Any:
    a = as_array(a)
    return _reduce(ufunc, a, axis, dtype, keepdims=keepdims, where=a == a)


def _extreme(
    ufunc: np.ufunc,
    a: Any,
    axis: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    return _reduce(ufunc, a, axis, keepdims=keepdims, initial=initial, where=where)


def _running(ufunc: np.ufunc, a: Any, axis: Any = None, dtype: Any = None) -> Any:
    a = as_array(a)
    return _accumulate(ufunc, a.ravel() if axis is None or not a.ndim else a, axis or 0, dtype)


def _running_past_nan(ufunc: np.ufunc, a: Any, axis: Any = None, dtype: Any = None) -> Any:
    a = as_array(a)
    return _running(ufunc, np.where(np.isnan(a), a.dtype.type(ufunc.identity), a), axis, dtype)


def _cumulative(
    ufunc: np.ufunc, x: Any, *, axis: Any = None, dtype: Any = None, include_initial: bool = False
) -> Any:
    b, x = session.builder(), as_array(x)
    if axis is None and x.ndim > 1:
        raise ValueError("for an array of more than one dimension, axis is required")
    totals = _running(ufunc, x, axis, dtype)
    if not include_initial:
        return totals
    low = [int(n == axis_argument(axis or 0, totals.ndim)) for n in range(totals.ndim)]
    return operands.new_array(b.pad(totals.emit(), low, [0] * len(low), int(ufunc is np.multiply)))


for _ufunc in _COMBINERS:
    implements(_ufunc.reduce)(functools.partial(_reduce, _ufunc))
    implements(_ufunc.accumulate)(functools.partial(_accumulate, _ufunc))
implements(np.sum)(functools.partial(_sum, np.add))
implements(np.prod)(functools.partial(_sum, np.multiply))
implements(np.nansum)(functools.partial(_sum_past_nan, np.add))
implements(np.nanprod)(functools.partial(_sum_past_nan, np.multiply))
implements(np.max, np.amax)(functools.partial(_extreme, np.maximum))
implements(np.min, np.amin)(functools.partial(_extreme, np.minimum))
implements(np.any)(functools.partial(_extreme, np.logical_or))
implements(np.all)(functools.partial(_extreme, np.logical_and))
implements(np.cumsum)(functools.partial(_running, np.add))
implements(np.cumprod)(functools.partial(_running, np.multiply))
implements(np.nancumsum)(functools.partial(_running_past_nan, np.add))
implements(np.nancumprod)(functools.partial(_running_past_nan, np.multiply))
if hasattr(np, "cumulative_sum"):  # From NumPy 2.1.
    implements(np.cumulative_sum)(functools.partial(_cumulative, np.add))
    implements(np.cumulative_prod)(functools.partial(_cumulative, np.multiply))


def _position(combiner: str, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    b, a = session.builder(), as_array(a)
    axes = _axes(a, axis)
    flat, along = (a, axes[0]) if len(axes) == 1 else (a.ravel(), 0)
    found = composites.arg_extreme(b, combiner, flat.emit(), along)
    if keepdims:
        found = b.reshape(found, [1 if n in axes else size for n, size in enumerate(a.form.shape)])
    return operands.result(found)


implements(np.argmax)(functools.partial(_position, "max"))
implements(np.argmin)(functools.partial(_position, "min"))


def _floats(function: Any, a: Array, dtype: Any) -> Array:
    found = _dtype_of(function, a, dtype)
    if not types.is_float(found):
        raise frames.refusal(f"np.{function.__name__} needs a float dtype=, got {found}")
    return operands.new_array(operands.tensor(a, found))


@implements(np.mean)
def _mean(
    a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True
) -> Any:
    a = as_array(a)
    a, axes = _floats(np.mean, a, dtype), _axes(a, axis)
    if where is not True:
        return statistics.mean_where(a, operands.mask_argument(where, a), axes, keepdims)
    return operands.result(composites.mean(session.builder(), a.emit(), axes, keepdims))


@implements(np.average)
def _average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Any:
    a = as_array(a)
    if weights is None:
        return a.mean(axis, keepdims=keepdims)
    weights = as_array(weights)
    if weights.ndim != a.ndim:
        if weights.ndim != 1 or not isinstance(axis, int):
            raise frames.refusal("np.average takes weights of the array's shape, or of one axis")
        weights = weights[(..., *[None] * (a.ndim - 1 - axis_argument(axis, a.ndim)))]
    dtype = np.result_type(a.dtype, weights.dtype, *[F64] * (a.dtype.kind in "biu"))
    total = np.broadcast_to(weights, a.shape).sum(axis, dtype, keepdims=keepdims)
    operands.require(np.all(total != 0), "the weights of np.average sum to zero")
    return np.multiply(a, weights, dtype=dtype).sum(axis, keepdims=keepdims) / total


@implements(np.var)
def _var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: Any = 0,
    keepdims: bool = False,
    where: Any = True,
    correction: Any = None,
) -> Any:
    a = as_array(a)
    if correction is not None and ddof != 0:
        raise ValueError("ddof and correction cannot both be given")
    ddof = ddof if correction is None else correction
    a, axes = _floats(np.var, a, dtype), _axes(a, axis)
    if where is not True:
        return statistics.variance_where(a, operands.mask_argument(where, a), axes, keepdims, ddof)
    value = composites.variance(session.builder(), a.emit(), axes, keepdims, float(ddof))
    return operands.result(value)


@implements(np.std)
def _std(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: Any = 0,
    keepdims: bool = False,
    where: Any = True,
    correction: Any = None,
) -> Any:
    return np.sqrt(
        _var(a, axis, dtype, ddof=ddof, keepdims=keepdims, where=where, correction=correction)
    )


@implements(np.logaddexp.reduce)
def _log_sum_exp(array: Any, axis: Any = 0, *, keepdims: bool = False) -> Any:
    a = as_array(array)
    dtype = _dtype_of(np.logaddexp.reduce, a, None)
    wide = a.astype(types.accumulator(dtype))
    peak = wide.max(axis, keepdims=True, initial=-np.inf)
    peak = np.where(np.isinf(peak), 0, peak)
    total = np.log(np.exp(wide - peak).sum(axis, keepdims=True)) + peak
    return (total if keepdims else total.squeeze(_axes(a, axis))[()]).astype(dtype)


@implements(np.ptp)
def _ptp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    a = as_array(a)
    return a.max(axis, keepdims=keepdims) - a.min(axis, keepdims=keepdims)


@implements(np.count_nonzero)
def _count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return as_array(a).astype(BOOL).sum(axis, keepdims=keepdims)


@implements(np.array_equal)
def _array_equal(a1: Any, a2: Any) -> Any:
    a1, a2 = as_array(a1), as_array(a2)
    if a1.ndim != a2.ndim:
        return False
    is_alike = invoke(all, list(map(operator.eq, a1.shape, a2.shape)))
    return choose(is_alike, lambda: operands.truth(np.all(a1 == a2)), lambda: False)


@implements(np.trace)
def _trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Any:
    return invoke(np.diagonal, a, offset, axis1, axis2).sum(-1, dtype)
