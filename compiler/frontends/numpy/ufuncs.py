"""Calls of NumPy's ufuncs. `ufunc.resolve_dtypes` decides every promotion."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from mlir import ir

from tensorc.dialects import model, types
from tensorc.dialects.builder import Value, broadcast_shapes
from tensorc.dialects.types import BOOL, I64, DType
from tensorc.frontends.numpy import frames, mixing, operands, session
from tensorc.frontends.numpy.dispatch import implements
from tensorc.frontends.numpy.tracers import COMPARISONS, Array, Form, Number, Scalar
from tensorc.frontends.numpy.ufunc_code import CODE, SPECIAL


def _loop_dtypes(
    ufunc: np.ufunc, forms: Sequence[Form], out: DType | None, dtype: Any, casting: Any
) -> tuple[DType, ...]:
    given = [operands.promotion_type(form) for form in forms]
    if all(form.kind == "python" for form in forms) and dtype is None:
        given = [operands.result_type(forms)] * len(forms)
    options: dict[str, Any] = {"casting": casting}
    if dtype is not None:
        options["signature"] = (*[None] * len(forms), np.dtype(dtype))
    return tuple(map(operands.as_dtype, ufunc.resolve_dtypes((*given, out), **options)))


def _compared_exactly(values: list[Any], dtypes: Sequence[DType]) -> list[Value] | None:
    """Comparisons take a Python int of any size, where arithmetic needs one that fits."""
    forms = list(map(operands.form, values))
    if not all(dtype.kind in "iu" for dtype in dtypes):
        return None
    low, high = operands.limits(dtypes[0])
    spans = [operands.bounds(x) for x in values if operands.is_python(x)]
    if all(low <= span[0] and span[1] <= high for span in spans):
        return None
    if any(type(x) is int and not -(2**63) <= x < 2**64 for x in values):
        beyond = [math.inf * (x > 0 or -1) if type(x) is int else x for x in values]
        return [operands.tensor(x, types.F64) for x in beyond]
    return [
        operands.tensor(x, np.dtype(np.uint64))
        if form.dtype == np.uint64 or (type(x) is int and x >= 2**63)
        else operands.tensor(x, I64)
        for x, form in zip(values, forms, strict=True)
    ]


def apply(
    ufunc: np.ufunc,
    *inputs: Any,
    out: Any = None,
    where: Any = True,
    dtype: Any = None,
    casting: str = "same_kind",
) -> Any:
    b = session.builder()
    if len(inputs) == ufunc.nin + 1 and out is None:
        inputs, out = inputs[:-1], inputs[-1]
    if isinstance(out, tuple):
        [out] = out
    out = None if out is None else operands.operand(out)
    if len(inputs) != ufunc.nin or not isinstance(out, Array | None):
        raise TypeError(f"{ufunc.__name__} takes {ufunc.nin} operands, and an array as out=")
    if where is not True and (out is None or operands.as_array(where).dtype != BOOL):
        raise frames.refusal(f"{ufunc.__name__} needs out= and a boolean mask to use where=")
    values = list(map(operands.operand, inputs))
    forms = list(map(operands.form, values))
    options = (None if out is None else out.dtype, dtype, casting)
    *dtypes, result_dtype = _loop_dtypes(ufunc, forms, *options)

    def is_unchanged(number: Number, new: Mapping[int, Form]) -> bool:
        changed = [new.get(id(x), form) for x, form in zip(values, forms, strict=True)]
        try:
            same = _loop_dtypes(ufunc, changed, *options) == (*dtypes, result_dtype)
        except TypeError:
            return False
        shapes = [form.shape for form in forms]
        shape = new[id(number)].shape
        same &= not shape or broadcast_shapes(*shapes)[-len(shape) :] == shape
        met = {found for x, found in zip(values, dtypes, strict=True) if x is number}
        is_float = new[id(number)] == Form("python", types.F64) and all(map(types.is_float, met))
        return same and (is_float or met == {new[id(number)].dtype})

    def converted(value: Any, target: DType) -> Value:
        if not isinstance(value, Number):
            return operands.tensor(value, target)
        value.note_use(functools.partial(is_unchanged, value))
        return operands.fitted(value.peek(), value.bounds, target)

    tensors = _compared_exactly(values, dtypes) if ufunc in COMPARISONS.values() else None
    tensors = tensors or list(map(converted, values, dtypes))
    code = CODE.get(ufunc.__name__) or SPECIAL[ufunc.__name__]
    value = b.cast(code(b, *tensors), result_dtype)
    rivals = mixing.after_ufunc(
        ufunc,
        values,
        (*dtypes, result_dtype),
        lambda others: _loop_dtypes(ufunc, others, *options),
        has_out=out is not None,
    )
    if out is None:
        found = operands.result(value)
        if isinstance(found, Scalar):
            found.rivals = rivals
        return found
    value = b.cast(value, out.dtype)
    if result_dtype != out.dtype and types.is_float(result_dtype):
        value.owner.attributes[model.IMPLIED_CAST] = ir.UnitAttr.get()
    if where is not True:
        value = b.select(operands.tensor(where), value, out.emit())
    out.write(b.broadcast(value, out.form.shape))
    return out


def register(ufunc: np.ufunc) -> None:
    implements(ufunc)(functools.partial(apply, ufunc))


def register_special(ufunc: np.ufunc) -> None:
    """Make a ufunc from outside NumPy traceable, if it is one that we know."""
    if ufunc.__name__ in SPECIAL:
        register(ufunc)


def _outer(ufunc: np.ufunc, x: Any, y: Any) -> Any:
    x, y = operands.as_array(x), operands.as_array(y)
    return apply(ufunc, x[(..., *[None] * y.ndim)], y)


for _name in CODE:
    register(getattr(np, _name))
    if getattr(np, _name).nin == 2 and _name != "matmul":
        implements(getattr(np, _name).outer)(functools.partial(_outer, getattr(np, _name)))


@implements(np.divmod)
def _divmod(x: Any, y: Any) -> Any:
    return np.floor_divide(x, y), np.remainder(x, y)
