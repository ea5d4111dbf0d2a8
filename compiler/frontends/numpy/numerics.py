"""Convolutions, polynomials, numerical calculus and the like, composed from other functions."""

import functools
import operator
from typing import Any

import numpy as np

from tensorc.dialects import types
from tensorc.dialects.types import BOOL, F64
from tensorc.frontends.numpy import frames, operands, session
from tensorc.frontends.numpy.dispatch import computes, implements, invoke
from tensorc.frontends.numpy.operands import as_array, at_axis, axis_argument
from tensorc.frontends.numpy.tracers import Array

MAX_TAPS = 256
"""Each element of one operand of a convolution becomes one op."""


def _along(a: Array, axis: int, start: Any, stop: Any) -> Any:
    return a[at_axis(axis, slice(start, stop))]


def _slide(a: Array, v: Array, mode: str, is_convolution: bool) -> Any:
    if mode not in ("full", "same", "valid") or (a.ndim, v.ndim) != (1, 1):
        raise ValueError("expected two vectors, and the mode 'full', 'same' or 'valid'")
    # A correlation is a convolution with `v` reversed, and either operand can be the taps.
    fixed = [x for x in (v, a) if isinstance(x.size, int) and x.size <= MAX_TAPS]
    if not fixed:
        raise frames.refusal(f"one operand needs a fixed size of at most {MAX_TAPS}")
    operands.require((a.size > 0) & (v.size > 0), "the operands cannot be empty")
    kernel = v if is_convolution else v[::-1]
    signal, taps = (a, kernel) if min(fixed, key=len) is v else (kernel, a)
    dtype, count = np.result_type(a.dtype, v.dtype), taps.size
    wide = types.accumulator(dtype)
    signal, taps = signal.astype(wide), taps[::-1].astype(wide)
    short, long = (invoke(extreme, a.size, v.size) for extreme in (min, max))
    # NumPy centres a correlation from the other end when `v` is the longer.
    centre = (short - 1 + (0 if is_convolution else invoke(min, long - a.size, 1))) // 2
    spans = {"same": (centre, long), "valid": (short - 1, long - short + 1)}
    start, size = map(operands.dim, spans.get(mode, (0, long + short - 1)))

    def window(x: Any, tap: int) -> Any:
        b = session.builder()
        padded = b.pad(x.emit(), [count - 1], [count - 1])
        return operands.new_array(b.narrow(padded, 0, start + tap, size))

    is_inside = np.ones_like(signal, BOOL)
    # The padding adds nothing, even beside an infinite tap.
    terms = (
        np.where(window(is_inside, n), window(signal, n) * taps[n], wide.type(0))
        for n in range(count)
    )
    total: Any = functools.reduce(operator.add, terms)
    return total.astype(dtype)


@implements(np.convolve)
def _convolve(a: Any, v: Any, mode: str = "full") -> Any:
    return _slide(as_array(a), as_array(v), mode, is_convolution=True)


@implements(np.correlate)
def _correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    return _slide(as_array(a), as_array(v), mode, is_convolution=False)


@implements(np.polyval)
def _polyval(p: Any, x: Any) -> Any:
    x = as_array(x)
    return functools.reduce(lambda y, c: y * x + c, as_array(p), invoke(np.zeros_like, x))


@implements(np.trapezoid)
def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    y = as_array(y)
    along = axis_argument(axis, y.ndim)
    if x is not None:
        x = as_array(x)
        trailing = [None] * (y.ndim - 1 - along)
        dx = np.diff(x)[(..., *trailing)] if x.ndim == 1 else np.diff(x, axis=axis)
    return (dx * (_along(y, along, 1, None) + _along(y, along, None, -1)) / 2.0).sum(along)


@implements(np.gradient)
def _gradient(f: Any, *varargs: Any, axis: Any = None) -> Any:
    f = as_array(f)
    f = f if f.dtype.kind == "f" else f.astype(F64)
    axes = operands.axes_argument(axis, f.ndim)
    spacings = [*(varargs or [1.0])] * (len(axes) if len(varargs) < 2 else 1)
    if len(spacings) != len(axes) or any(np.ndim(spacing) for spacing in spacings):
        raise frames.refusal("np.gradient takes one number as the spacing, or one for each axis")

    def slope(along: int, spacing: Any) -> Any:
        operands.require(f.shape[along] > 1, "np.gradient needs two elements along each axis")
        part = functools.partial(_along, f, along)
        first, last = (part(1, 2) - part(0, 1)) / spacing, (part(-1, None) - part(-2, -1)) / spacing
        inner = (part(2, None) - part(None, -2)) / (2.0 * spacing)
        return np.concatenate([first, inner, last], along).astype(f.dtype)

    slopes = tuple(map(slope, axes, spacings))
    return slopes[0] if len(slopes) == 1 else slopes


@implements(np.select)
def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    choices = [operands.operand(choice) for choice in (*choicelist, default)]
    dtype = operands.result_type(map(operands.form, choices))
    *others, found = (as_array(choice).astype(dtype) for choice in choices)
    for condition, choice in reversed(list(zip(condlist, others, strict=True))):
        if as_array(condition).dtype != BOOL:
            raise TypeError("the conditions of np.select must be boolean")
        found = invoke(np.where, condition, choice, found)
    return found


@computes(np.vander)
def _vander(x: Any, N: Any = None, increasing: bool = False) -> Any:
    x = as_array(x)
    if x.ndim != 1:
        raise ValueError("np.vander takes a vector")
    x = x.astype(np.promote_types(x.dtype, int))
    is_first = invoke(np.arange, x.size if N is None else N) == 0
    return np.where(is_first, 1, x[:, None]).cumprod(1)[:, :: 1 if increasing else -1]


@implements(np.sinc)
def _sinc(x: Any) -> Any:
    angle = np.multiply(np.pi, x)
    return np.where(angle == 0, 1, np.sin(angle) / angle)[()]


@implements(np.modf)
def _modf(x: Any) -> Any:
    x = as_array(x).astype(np.modf.resolve_dtypes((as_array(x).dtype, None, None))[0])
    return np.copysign(np.where(np.isinf(x), 0, x - np.trunc(x)), x), np.trunc(x)


implements(np.fix)(lambda x: np.trunc(x))
implements(np.isposinf)(lambda x: np.equal(x, np.inf))
implements(np.isneginf)(lambda x: np.equal(x, -np.inf))
