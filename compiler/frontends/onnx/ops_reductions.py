"""Reductions, running totals, softmax and top-k."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from tensorc.dialects import composites, dims, selection, types
from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.types import I64
from tensorc.frontends.onnx import arguments
from tensorc.frontends.onnx.calls import Call, converts
from tensorc.frontends.onnx.ops_elementwise import as_float

Axes = Sequence[int]


def _sum(b: Builder, x: Value, axes: Axes) -> Value:
    return b.reduce("add", x, axes, keepdims=True)


def _mean(b: Builder, x: Value, axes: Axes) -> Value:
    is_narrow_integer = b.dtype(x).kind in "iu" and b.dtype(x).itemsize < 8
    return composites.mean(b, b.cast(x, I64) if is_narrow_integer else x, axes, keepdims=True)


def _sum_of_squares(b: Builder, x: Value, axes: Axes) -> Value:
    x = composites.widen(b, x)
    return _sum(b, b.mul(x, x), axes)


def safe_scale(b: Builder, x: Value, axes: Axes) -> Value:
    """A power of two for each row of `x`, by which its squares neither overflow nor vanish."""
    peak = b.reduce("max", b.apply("abs", x), axes, keepdims=True)
    exponents = int(np.finfo(b.dtype(x)).maxexp)
    limit, step = 2.0 ** (exponents * 3 // 10), 2.0 ** (exponents * 7 // 10)
    scale = b.select(b.apply("lt", peak, 1 / limit), b.constant(step, b.dtype(x)), 1)
    return b.select(b.apply("lt", limit, peak), 1 / step, scale)


def _euclidean(b: Builder, x: Value, axes: Axes) -> Value:
    x = as_float(b, x)
    scale = safe_scale(b, x, axes)
    return b.div(b.apply("sqrt", _sum_of_squares(b, b.mul(x, scale), axes)), scale)


def _log_sum_exp(b: Builder, x: Value, axes: Axes) -> Value:
    x = as_float(b, x)
    peak = b.reduce("max", x, axes, keepdims=True)
    shift = b.select(b.apply("lt", b.apply("abs", peak), math.inf), peak, 0)
    return b.add(_log_of_exponentials(b, b.sub(x, shift), axes), shift)


_REDUCTIONS: dict[str, Callable[[Builder, Value, Axes], Value]] = {
    "ReduceSum": _sum,
    "ReduceProd": lambda b, x, axes: b.reduce("mul", x, axes, keepdims=True),
    "ReduceMax": lambda b, x, axes: b.reduce("max", x, axes, keepdims=True),
    "ReduceMin": lambda b, x, axes: b.reduce("min", x, axes, keepdims=True),
    "ReduceMean": _mean,
    "ReduceL1": lambda b, x, axes: _sum(b, b.apply("abs", x), axes),
    "ReduceL2": _euclidean,
    "ReduceSumSquare": _sum_of_squares,
    "ReduceLogSum": lambda b, x, axes: b.apply("log", _sum(b, as_float(b, x), axes)),
    "ReduceLogSumExp": _log_sum_exp,
}


@converts(*_REDUCTIONS)
def _reduce(c: Call) -> Value:
    b, x = c.b, c.tensor(0)
    given = c.get("axes", [])
    if c.has(1) and b.type(c.tensor(1)).size != 0:
        given = c.ints(1)
    if not given and not c.get("noop_with_empty_axes"):
        given = range(b.rank(x))
    axes = sorted({c.axis(axis, b.rank(x)) for axis in given})
    result = b.cast(_REDUCTIONS[c.op_type](b, x, axes), b.dtype(x))
    if c["keepdims"]:
        return result
    return b.reshape(result, [size for axis, size in enumerate(b.shape(x)) if axis not in axes])


@converts("ArgMax", "ArgMin")
def _arg_extreme(c: Call) -> Value:
    b, x, combiner = c.b, c.tensor(0), c.op_type.removeprefix("Arg").lower()
    axis = c.axis(c["axis"], b.rank(x))
    if c.get("select_last_index"):
        from_end = composites.arg_extreme(b, combiner, b.flip(x, [axis]), axis)
        position = b.sub(b.from_dim(b.shape(x)[axis] - 1), from_end)
    else:
        position = composites.arg_extreme(b, combiner, x, axis)
    kept = (*b.shape(x)[:axis], 1, *b.shape(x)[axis + 1 :])
    return b.reshape(position, kept) if c["keepdims"] else position


@converts("CumSum", "CumProd")
def _cumulative(c: Call) -> Value:
    b, x = c.b, c.tensor(0)
    axis = c.axis(arguments.one_int(c, 1, "axis"), b.rank(x))
    combiner, start = ("add", 0) if c.op_type == "CumSum" else ("mul", 1)
    flipped = [axis] if c["reverse"] else []
    terms = b.flip(x, flipped)
    if c["exclusive"]:
        low = [int(n == axis) for n in range(b.rank(x))]
        terms = b.narrow(b.pad(terms, low, [0] * len(low), start), axis, 0, b.shape(x)[axis])
    return b.flip(b.scan(combiner, terms, axis), flipped)


def _hardmax(b: Builder, x: Value, axis: int) -> Value:
    extreme = b.reduce("max", x, [axis], keepdims=True)
    hit = b.apply("or", b.apply("eq", x, extreme), composites.is_nan(b, x))
    positions = composites.positions(b, x, axis)
    first = b.reduce("min", b.select(hit, positions, types.MAX_ELEMENTS), [axis], keepdims=True)
    return b.cast(b.apply("eq", positions, first), b.dtype(x))


def _log_of_exponentials(b: Builder, x: Value, axes: Axes) -> Value:
    """`log(sum(exp(x)))`. One `exp(0)` stays out of the sum, so a tiny result keeps its digits."""
    is_zero = b.apply("eq", x, 0)
    others = _sum(b, b.select(is_zero, 0, b.apply("exp", x)), axes)
    ones = _sum(b, b.cast(is_zero, b.dtype(x)), axes)
    near_zero = b.apply("log1p", b.add(others, b.sub(ones, 1)))
    return b.select(b.apply("eq", ones, 0), b.apply("log", others), near_zero)


def log_softmax(b: Builder, x: Value, axis: int) -> Value:
    wide = composites.widen(b, x)
    shifted = b.sub(wide, b.reduce("max", wide, [axis], keepdims=True))
    return b.cast(b.sub(shifted, _log_of_exponentials(b, shifted, [axis])), b.dtype(x))


@converts("Log")
def _log(c: Call) -> Value:
    """A log-softmax that is written out, as by inlining its function, is as exact as the op."""
    b, x = c.b, c.tensor(0)
    source = x
    while reshape := b.producer(source, "tc.reshape"):
        source = reshape.inputs[0]
    total = b.producer(source, "tc.reduce")
    terms = total and total["combiner"] == "add" and b.producer(total.inputs[0], "tc.exp")
    if not total or not terms:
        return b.apply("log", x)
    result = _log_of_exponentials(b, composites.widen(b, terms.inputs[0]), total["axes"])
    return b.reshape(b.cast(result, b.dtype(x)), b.shape(x))


_SOFTMAXES: dict[str, Callable[[Builder, Value, int], Value]] = {
    "Softmax": composites.softmax,
    "LogSoftmax": log_softmax,
    "Hardmax": _hardmax,
}


@converts(*_SOFTMAXES)
def _softmax(c: Call) -> Value:
    b, x = c.b, c.tensor(0)
    shape, axis = b.shape(x), c.axis(c["axis"], b.rank(x))
    if c.opset < 13:
        # These versions take all the axes from `axis` on as one.
        x = b.reshape(x, (*shape[:axis], dims.product(shape[axis:])))
    return b.reshape(_SOFTMAXES[c.op_type](b, x, axis), shape)


@converts("TopK")
def _top_k(c: Call) -> list[Value]:
    b, x, count = c.b, c.tensor(0), arguments.one_size(c, 1, "K")
    axis = c.axis(c["axis"], b.rank(x))
    size, message = b.shape(x)[axis], "TopK cannot take {} elements of {}"
    c.require_nonnegative(dims.minimum(count, size - count), message, count, size)
    order = selection.top_positions(b, x, axis, count, bool(c["largest"]))
    return [composites.take_along(b, x, order, axis), order]
