"""Functions that look values up in a sorted array, and those that count them into bins."""

from typing import Any

import numpy as np

from tensorc.dialects import ordering
from tensorc.dialects.types import F64, I64
from tensorc.frontends.numpy import frames, operands, session
from tensorc.frontends.numpy.dispatch import computes, implements, invoke
from tensorc.frontends.numpy.operands import as_array

MAX_COMPARED = 64
"""`np.isin` compares with each of this many elements, and sorts more."""


def _vector(a: Any, what: str) -> Any:
    vector = as_array(a)
    if vector.ndim != 1:
        raise ValueError(f"{what} must be a vector, not {vector.form}")
    return vector


@computes(np.searchsorted, np.ndarray.searchsorted)
def _searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Any:
    if side not in ("left", "right"):
        raise ValueError(f"side is 'left' or 'right', not {side!r}")
    a, v = _vector(a, "the array to search"), as_array(v)
    dtype = np.promote_types(a.dtype, v.dtype)
    table, values = (operands.tensor(x, dtype) for x in (a if sorter is None else a[sorter], v))
    return operands.result(ordering.searchsorted(session.builder(), table, values, side == "right"))


@computes(np.digitize)
def _digitize(x: Any, bins: Any, right: bool = False) -> Any:
    bins = _vector(bins, "the bins")
    rises, falls = (bins[:-1] <= bins[1:]).all(), (bins[:-1] >= bins[1:]).all()
    operands.require(rises | falls, "the bins of np.digitize must rise or fall throughout")
    found = _searchsorted(
        np.where(as_array(rises), bins, bins[::-1]), x, "left" if right else "right"
    )
    return np.where(rises, found, bins.size - found)[()]


@computes(np.isin)
def _isin(
    element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False
) -> Any:
    element, tests = as_array(element), as_array(test_elements).ravel()
    # No dtype holds both uint64 and a signed type, but comparisons between them are exact.
    is_mixed = {element.dtype.kind, tests.dtype.kind} == {"i", "u"}
    is_mixed &= np.promote_types(element.dtype, tests.dtype) == F64
    if is_mixed or (isinstance(tests.size, int) and tests.size <= MAX_COMPARED):
        found = (element[..., None] == tests).any(-1)
    else:
        tests = np.sort(tests)
        first, end = (_searchsorted(tests, element, side) for side in ("left", "right"))
        found = (first < end) & (element == element)
    return as_array(~found if invert else found)


@computes(np.interp)
def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    x = as_array(x).astype(F64)
    xp, fp = (_vector(a, "each list of points").astype(F64) for a in (xp, fp))
    is_valid = (xp.size == fp.size) & (xp.size > 0)
    operands.require(is_valid, "np.interp needs xp and fp of one length, and not empty")
    before = np.maximum(_searchsorted(xp, x, "right") - 1, 0)
    after = np.minimum(before + 1, xp.size - 1)
    x0, x1, y0, y1 = (points[as_array(n)] for points in (xp, fp) for n in (before, after))
    slope = (y1 - y0) / (x1 - x0)
    found = slope * (x - x0) + y0
    # Beside an infinite point, NumPy tries from the other end.
    found = np.where(found == found, found, slope * (x - x1) + y1)
    found = np.where((x == x0) | (before == after) | ((found != found) & (y0 == y1)), y0, found)
    found = np.where(x < xp[0], fp[0] if left is None else left, found)
    found = np.where(x > xp[-1], fp[-1] if right is None else right, found)
    return np.where((x != x) & (xp.size > 1), x, found)[()]


def _counted(bins: Any, length: Any, weights: Any) -> Any:
    totals = invoke(np.zeros, length, I64 if weights is None else weights.dtype)
    if weights is not None:
        operands.require(weights.size == bins.size, "there must be a weight for each element")
    np.add.at(totals, bins, 1 if weights is None else weights)
    return totals


@implements(np.bincount)
def _bincount(x: Any, weights: Any = None, minlength: Any = 0) -> Any:
    x = _vector(x, "what np.bincount counts")
    if not np.can_cast(x.dtype, I64, "same_kind"):
        raise TypeError(f"np.bincount counts integers, not {x.dtype}")
    if operands.is_traced(x) and not operands.is_traced(minlength) and minlength == 0:
        x.python_value("np.bincount", "its shape depends on the data, so give it as minlength=")
    x = x.astype(I64)
    length = minlength
    if x.is_known:
        length = invoke(max, int(x.known().max(initial=-1)) + 1, length)
    is_counted = np.all((x >= 0) & (x < length))
    operands.require(is_counted, "np.bincount takes values from 0 to minlength - 1")
    return _counted(x, length, None if weights is None else as_array(weights).astype(F64))


@computes(np.histogram)
def _histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    a = as_array(a).ravel()
    if isinstance(bins, str) or not as_array(bins).ndim:
        if range is None or isinstance(bins, str):
            raise frames.refusal("np.histogram needs range= and a count of bins, or their edges")
        ends = [as_array(end).python_value("range=").item() for end in range]
        like = np.zeros(0, a.dtype)
        given = None if weights is None else np.zeros(0, as_array(weights).dtype)
        bins = np.histogram_bin_edges(like, int(bins), (ends[0], ends[1]), given)
    edges = _vector(bins, "the edges").copy()
    operands.require((edges[:-1] <= edges[1:]).all(), "the edges of np.histogram must rise")
    # The last bin holds its upper edge. What is outside goes to an extra bin at each end.
    places = _searchsorted(edges, a, "right") - (a == edges[-1])
    weights = None if weights is None else as_array(weights).ravel()
    wide = None if weights is None else weights.astype(np.result_type(weights.dtype, I64))
    totals = _counted(places, edges.size + 1, wide)[1:-1]
    totals = totals.astype(I64 if weights is None else weights.dtype)
    return totals / np.diff(edges).astype(F64) / totals.sum() if density else totals, edges
