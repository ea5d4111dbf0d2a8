"""`np.pad`. Axes are padded in turn, so a corner comes from the borders of the axes before it."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorc.dialects import padding, types
from tensorc.frontends.numpy import frames, operands, session
from tensorc.frontends.numpy.dispatch import implements, invoke
from tensorc.frontends.numpy.operands import as_array, at_axis, axis_argument
from tensorc.frontends.numpy.tracers import Array

_STATISTICS = {"maximum": np.max, "minimum": np.min, "mean": np.mean, "median": np.median}
_OPTIONS = {
    **dict.fromkeys([*padding.MODES, "empty"]),
    **dict.fromkeys(_STATISTICS, "stat_length"),
    **dict.fromkeys(["reflect", "symmetric"], "reflect_type"),
    "constant": "constant_values",
    "linear_ramp": "end_values",
}
"""The one keyword that each mode takes."""

Border = Callable[[Array, int, Any, Any], Any]
"""What lies before an array along an axis, from the array, the axis, a width and an option."""


def _pairs(value: Any, rank: int) -> list[list[Any]]:
    """An argument of `np.pad`, as a (before, after) pair for each axis."""
    shape = as_array(value).shape
    rows = [[value]] if not shape else [value] if len(shape) == 1 else list(value)
    pairs = [[*row] * (2 if len(row) == 1 else 1) for row in rows]
    pairs *= rank if len(pairs) == 1 else 1
    if len(pairs) != rank or any(len(pair) != 2 for pair in pairs):
        raise ValueError(f"np.pad needs a pair of values for each of {rank} axes")
    return pairs


def _widths(pad_width: Any, rank: int) -> list[list[Any]]:
    if isinstance(pad_width, dict):
        given = {axis_argument(axis, rank): _pairs(pad_width[axis], 1)[0] for axis in pad_width}
        pad_width = [given.get(axis, [0, 0]) for axis in range(rank)]
    widths = _pairs(pad_width, rank)
    for width in itertools.chain(*widths):
        operands.require(width >= 0, "the widths of np.pad cannot be negative")
    return widths


def _statistic(function: Any) -> Border:
    def border(x: Array, axis: int, width: Any, length: Any) -> Any:
        if length is not None:
            operands.require(length >= 0, "the stat_length of np.pad cannot be negative")
            x = x[at_axis(axis, slice(length))]
        found = invoke(function, x, axis, keepdims=True)
        if x.dtype.kind in "iu" and found.dtype.kind == "f":
            found = invoke(np.rint, found)
        return found.astype(x.dtype)

    return border


def _ramp(x: Array, axis: int, width: Any, end: Any) -> Any:
    if not types.is_float(x.dtype):
        # NumPy takes the floor of a rounded product, so a last bit would decide the result.
        raise frames.refusal("np.pad is supported with mode='linear_ramp' only on floats")
    edge = x[at_axis(axis, 0)].astype(types.F64)
    ramp = invoke(np.linspace, end, edge, width, endpoint=False, dtype=x.dtype)
    return invoke(np.moveaxis, ramp, 0, axis)


def _with_borders(x: Array, widths: list[list[Any]], border: Border, option: Any) -> Any:
    options = [[None, None]] * x.ndim if option is None else _pairs(option, x.ndim)
    for axis, ((low, high), (first, last)) in enumerate(zip(widths, options, strict=True)):
        reverse = at_axis(axis, slice(None, None, -1))
        parts = [x]
        for place, source, width, given in ((0, x, low, first), (2, x[reverse], high, last)):
            if operands.dim(width) == 0:
                continue
            shape = (*x.shape[:axis], width, *x.shape[axis + 1 :])
            part = invoke(np.broadcast_to, border(source, axis, width, given), shape)
            parts.insert(place, part[reverse] if place else part)
        x = invoke(np.concatenate, parts, axis)
    return x


def _with_constants(x: Array, widths: list[list[Any]], fills: Any) -> Any:
    b, value, none = session.builder(), x.emit(), [0] * x.ndim
    lows, highs = ([operands.dim(pair[side]) for pair in widths] for side in (0, 1))
    if not as_array(fills).ndim:
        fill = operands.tensor(as_array(fills), x.dtype)
        return operands.new_array(padding.pad(b, value, lows, highs, fill))
    for axis, pair in enumerate(_pairs(fills, x.ndim)):
        before, after = (operands.tensor(as_array(fill), x.dtype) for fill in pair)
        value = padding.pad(b, value, [*none[:axis], lows[axis], *none[axis + 1 :]], none, before)
        value = padding.pad(b, value, none, [*none[:axis], highs[axis], *none[axis + 1 :]], after)
    return operands.new_array(value)


@implements(np.pad)
def _pad(
    array: Any,
    pad_width: Any,
    mode: Any = "constant",
    *,
    constant_values: Any = None,
    stat_length: Any = None,
    end_values: Any = None,
    reflect_type: Any = None,
) -> Any:
    if not isinstance(mode, str) or mode not in _OPTIONS:
        raise frames.refusal(f"np.pad is not supported with mode={mode!r}")
    given = {"constant_values": constant_values, "stat_length": stat_length}
    given |= {"end_values": end_values, "reflect_type": reflect_type}
    option = given.pop(_OPTIONS[mode] or "", None)
    for name, value in given.items():
        if value is not None:
            raise ValueError(f"np.pad takes no {name} with mode={mode!r}")
    x = as_array(array)
    widths = _widths(pad_width, x.ndim)
    if mode in ("constant", "empty") or not x.ndim:
        is_filled = mode == "constant" and option is not None
        return _with_constants(x, widths, option if is_filled else 0)
    for size, (low, high) in zip(x.shape, widths, strict=True):
        message = f"np.pad cannot extend an empty axis with mode={mode!r}"
        operands.require((size > 0) | (low + high == 0), message)
    if mode in _STATISTICS:
        return _with_borders(x, widths, _statistic(_STATISTICS[mode]), option)
    if mode == "linear_ramp":
        return _with_borders(x, widths, _ramp, 0 if option is None else option)
    if option == "odd":
        raise frames.refusal("np.pad is not supported with reflect_type='odd'")
    lows, highs = ([operands.dim(pair[side]) for pair in widths] for side in (0, 1))
    return operands.new_array(padding.extend(session.builder(), x.emit(), lows, highs, mode))
