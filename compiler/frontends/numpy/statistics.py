"""Quantiles, covariances, and statistics that leave some elements out."""

import functools
import math
from typing import Any

import numpy as np

from tensorc.dialects import types
from tensorc.dialects.types import F64, I64
from tensorc.frontends.numpy import frames, operands
from tensorc.frontends.numpy.dispatch import computes, implements, invoke
from tensorc.frontends.numpy.operands import as_array, axes_argument
from tensorc.frontends.numpy.tracers import Array


def _averaged(terms: Any, mask: Any, axis: Any, keepdims: bool, ddof: Any = 0) -> Any:
    count = np.maximum(mask.sum(axis, keepdims=keepdims) - ddof, 0)
    return np.where(mask, terms, 0).sum(axis, keepdims=keepdims) / count.astype(terms.dtype)


def mean_where(a: Array, mask: Any, axis: Any, keepdims: bool) -> Any:
    """`a` holds floats, and `mask` has its shape."""
    return _averaged(a.astype(types.accumulator(a.dtype)), mask, axis, keepdims).astype(a.dtype)


def variance_where(a: Array, mask: Any, axis: Any, keepdims: bool, ddof: Any) -> Any:
    wide = a.astype(types.accumulator(a.dtype))
    deviations = wide - _averaged(wide, mask, axis, keepdims=True)
    return _averaged(deviations * deviations, mask, axis, keepdims, ddof).astype(a.dtype)


@implements(np.nanmean)
def _nanmean(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    a = as_array(a)
    if not types.is_float(a.dtype):
        return a.mean(axis, keepdims=keepdims)
    return mean_where(a, a == a, axis, keepdims)


@implements(np.nanvar)
def _nanvar(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Any:
    a = as_array(a)
    if not types.is_float(a.dtype):
        return a.var(axis, ddof=ddof, keepdims=keepdims)
    is_enough = (a == a).sum(axis, keepdims=keepdims) > ddof
    return _or_nan(variance_where(a, a == a, axis, keepdims, ddof), is_enough)


@implements(np.nanstd)
def _nanstd(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Any:
    return np.sqrt(_nanvar(a, axis, ddof=ddof, keepdims=keepdims))


def _or_nan(found: Any, is_number: Any) -> Any:
    return np.where(is_number, found, found.dtype.type(np.nan))[()]


def _without_nan(name: str, a: Array) -> Any:
    return np.where(a == a, a, a.dtype.type(np.inf if name == "min" else -np.inf))


def _nan_extreme(name: str, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    a = as_array(a)
    if not types.is_float(a.dtype):
        return getattr(a, name)(axis, keepdims=keepdims)
    found = getattr(_without_nan(name, a), name)(axis, keepdims=keepdims)
    return _or_nan(found, (a == a).any(axis, keepdims=keepdims))


def _nan_position(name: str, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    a = as_array(a)
    if types.is_float(a.dtype):
        operands.require((a == a).any(axis).all(), f"np.nanarg{name} met a slice of only NaN")
        a = _without_nan(name, a)
    return getattr(a, f"arg{name}")(axis, keepdims=keepdims)


for _name in ("max", "min"):
    implements(getattr(np, f"nan{_name}"))(functools.partial(_nan_extreme, _name))
    implements(getattr(np, f"nanarg{_name}"))(functools.partial(_nan_position, _name))


class _Ranked:
    """The elements along some axes, in order, with NaN last."""

    def __init__(self, a: Array, axis: Any, keepdims: bool, skips_nan: bool) -> None:
        axes = axes_argument(axis, a.ndim)
        kept = [n for n in range(a.ndim) if n not in axes]
        length = math.prod(a.shape[n] for n in axes)
        rows = a.transpose([*kept, *axes]).reshape([*(a.shape[n] for n in kept), length])
        # The extra element is what an empty row gives.
        widths = [*[(0, 0)] * len(kept), (0, 1)]
        self._rows = np.pad(np.sort(rows), widths)
        self._shape = [a.shape[n] for n in kept]
        if keepdims:
            self._shape = [1 if n in axes else size for n, size in enumerate(a.shape)]
        self.count = invoke(np.array, length)
        self._is_number: Any = self.count > 0
        if types.is_float(a.dtype) and skips_nan:
            self.count = (rows == rows).sum(-1, keepdims=True)
            self._is_number = self.count > 0
        elif types.is_float(a.dtype):
            self._is_number = (rows == rows).all(-1, keepdims=True) & self._is_number

    def at(self, positions: Any) -> Any:
        """The last axis of `positions` lists some for each row."""
        positions = np.maximum(np.minimum(as_array(positions), self.count - 1), 0).astype(I64)
        listed = invoke(np.array, positions, ndmin=self._rows.ndim)
        return np.take_along_axis(self._rows, listed, -1)

    def finished(self, found: Any, first_axes: Any = ()) -> Any:
        found = _or_nan(found, self._is_number) if types.is_float(found.dtype) else found
        return np.moveaxis(found, -1, 0).reshape([*first_axes, *self._shape]).copy()[()]


def _median(skips_nan: bool, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    a = as_array(a)
    ranked = _Ranked(a, axis, keepdims, skips_nan)
    dtype = a.dtype if types.is_float(a.dtype) else F64
    middle = (ranked.at((ranked.count - n) // 2) for n in (1, 0))
    low, high = (x.astype(types.accumulator(dtype)) for x in middle)
    return ranked.finished(np.where(ranked.count % 2, low, (low + high) / 2).astype(dtype))


_ROUNDINGS = {"lower": np.floor, "higher": np.ceil, "nearest": np.rint}


def _quantile(
    whole: int,
    skips_nan: bool,
    a: Any,
    q: Any,
    axis: Any = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
) -> Any:
    if method not in ("linear", "midpoint", *_ROUNDINGS):
        raise frames.refusal(f"quantiles are not supported with method={method!r}")
    a, q = as_array(a), operands.operand(q)
    function = getattr(np, "nan" * skips_nan + ("quantile" if whole == 1 else "percentile"))
    dtype = function(operands.example(a), operands.example(q), method=method).dtype
    q = as_array(q)
    operands.require(np.all((q >= 0) & (q <= whole)), f"quantiles must be from 0 to {whole}")
    if not (skips_nan and types.is_float(dtype)):
        length = math.prod(a.shape[n] for n in axes_argument(axis, a.ndim))
        operands.require(length > 0, "an empty axis has no quantile")
    ranked = _Ranked(a, axis, keepdims, skips_nan)
    fractions = q.ravel() / whole
    positions = fractions * (ranked.count - 1).astype(np.promote_types(fractions.dtype, types.F32))
    if method in _ROUNDINGS:
        return ranked.finished(ranked.at(_ROUNDINGS[method](positions)), q.shape)
    below = np.floor(positions)
    weights = positions - below if method == "linear" else (positions != below) * 0.5
    low, high = (ranked.at(below + n) for n in (0, 1))
    if not types.is_float(dtype):
        return ranked.finished(low, q.shape)
    # From the nearer end, as NumPy does it, so that the ends are exact.
    wide = types.accumulator(dtype)
    up, down = ((high - low) * part.astype(wide) for part in (weights, 1 - weights))
    return ranked.finished(np.where(weights < 0.5, low + up, high - down).astype(dtype), q.shape)


for _prefix in ("", "nan"):
    computes(getattr(np, f"{_prefix}median"))(functools.partial(_median, bool(_prefix)))
    for _name, _whole in (("quantile", 1), ("percentile", 100)):
        computes(getattr(np, _prefix + _name))(functools.partial(_quantile, _whole, bool(_prefix)))


@computes(np.cov)
def _cov(m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: Any = None) -> Any:
    given = [as_array(x) for x in (m, y) if x is not None]
    if any(x.ndim not in (1, 2) for x in given):
        raise ValueError("np.cov takes vectors or matrices")
    rows = np.concatenate([x[None] if x.ndim == 1 else x if rowvar else x.T for x in given])
    centred = rows - rows.mean(1, F64, keepdims=True)
    freedom = invoke(max, rows.shape[1] - (int(not bias) if ddof is None else ddof), 0)
    found = centred @ centred.T / freedom
    if not isinstance(found.shape[0], int):
        operands.require(found.shape[0] != 1, "np.cov of a dynamic size needs several variables")
    return found.reshape(()) if found.form.shape == (1, 1) else found


@computes(np.corrcoef)
def _corrcoef(x: Any, y: Any = None, rowvar: bool = True) -> Any:
    covariance = _cov(x, y, rowvar)
    if not covariance.ndim:
        return covariance / covariance
    deviations = np.sqrt(np.diagonal(covariance))
    return np.clip(covariance / deviations[:, None] / deviations, -1, 1)
