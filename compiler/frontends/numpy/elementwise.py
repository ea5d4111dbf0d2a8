"""Element-wise functions that are not ufuncs, and promote by rules of their own."""

import math
from typing import Any

import numpy as np

from tensorc.dialects import composites
from tensorc.dialects.types import BOOL, I64
from tensorc.frontends.numpy import frames, obstacles, operands, session
from tensorc.frontends.numpy.dispatch import implements
from tensorc.frontends.numpy.tracers import Form, Number


@implements(np.where)
def where(condition: Any, x: Any = None, y: Any = None) -> Any:
    if x is None or y is None:
        raise frames.refusal(f"np.where with one argument gives {obstacles.DATA_DEPENDENT}")
    b = session.builder()
    choices = [operands.operand(x), operands.operand(y)]
    dtype = operands.as_dtype(operands.result_type(map(operands.form, choices)))
    # Unlike a ufunc, np.where wraps a Python int that does not fit.
    strong = [operands.as_array(x) if operands.is_python(x) else x for x in choices]
    tensors = [operands.tensor(choice, dtype) for choice in strong]
    return operands.new_array(b.select(operands.tensor(condition, BOOL), *tensors))


@implements(np.clip)
def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    b = session.builder()
    a = operands.as_array(a)
    limits = {"max": min if a_min is None else a_min, "min": max if a_max is None else a_max}
    given = {name: operands.operand(x) for name, x in limits.items() if x is not None}
    # NumPy's loops for one limit and for two have different dtypes, as with bfloat16.
    examples = [operands.example(given[name]) if name in given else None for name in limits]
    dtype = operands.as_dtype(np.clip(operands.example(a), *examples).dtype)
    value = operands.tensor(a, dtype)
    for name, limit in given.items():
        if a.dtype.kind in "iu" and operands.form(limit) == Form("python", I64):
            # A Python int past the dtype's range is no limit at all.
            low, high = operands.limits(a.dtype)
            if operands.bounds(limit)[0] < low and name == "max":
                limit = _python_extreme("max", limit, low)
            if operands.bounds(limit)[1] > high and name == "min":
                limit = _python_extreme("min", limit, high)
        value = b.apply(name, value, operands.tensor(limit, dtype))
    return operands.result(value)


def _python_extreme(name: str, value: Any, limit: int) -> Any:
    if not isinstance(value, Number):
        return limit
    return Number(session.builder().apply(name, value.emit(), limit), value.bounds)


@implements(np.round, np.around)
def _round(a: Any, decimals: int = 0) -> Any:
    a, decimals = operands.as_array(a), int(decimals)
    if a.dtype.kind in "iu" and decimals >= 0:
        return operands.result(a.emit())
    if decimals == 0:
        return np.rint(a)
    scale = 10.0 ** abs(decimals)
    rounded = np.rint(a * scale) / scale if decimals > 0 else np.rint(a / scale) * scale
    return operands.result(operands.tensor(rounded, a.dtype))


@implements(np.nan_to_num)
def _nan_to_num(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    b = session.builder()
    x = operands.as_array(x)
    value = found = x.emit()
    if x.dtype.kind == "f":
        largest = np.finfo(x.dtype).max
        for mask, fill in (
            (composites.is_nan(b, value), nan),
            (b.apply("eq", value, math.inf), largest if posinf is None else posinf),
            (b.apply("eq", value, -math.inf), -largest if neginf is None else neginf),
        ):
            found = b.select(mask, operands.tensor(fill, x.dtype), found)
    return operands.result(found)


@implements(np.isclose)
def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    a, b = operands.operand(a), operands.operand(b) * 1.0
    close = (np.less_equal(abs(a - b), atol + rtol * abs(b)) & np.isfinite(b)) | np.equal(a, b)
    return close | (np.isnan(a) & np.isnan(b)) if equal_nan else close


@implements(np.allclose)
def _allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    return operands.truth(np.all(_isclose(a, b, rtol, atol, equal_nan)))
