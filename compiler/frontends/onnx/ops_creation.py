"""Ops that make a tensor from attributes and sizes."""

import numpy as np

from tensorc.dialects import composites, dims, types
from tensorc.dialects.builder import Value
from tensorc.dialects.diagnostics import InvalidOp
from tensorc.dialects.dims import Dim
from tensorc.dialects.types import F32, F64, I64
from tensorc.frontends.onnx.calls import Call, converts
from tensorc.frontends.onnx.tensors import Stored

_PLAIN_VALUES = {"value_float": F32, "value_floats": F32, "value_int": I64, "value_ints": I64}
_ZERO_DELTA = "the delta of a Range cannot be 0"


@converts("Constant")
def _constant(c: Call) -> Stored:
    if len(c.attributes) != 1:
        raise InvalidOp(f"the op needs one attribute, got {len(c.attributes)}")
    [name] = c.attributes
    if name.startswith("value_string"):
        raise InvalidOp("tensors of strings are not supported")
    return Stored(np.asarray(c[name], _PLAIN_VALUES.get(name)))


@converts("ConstantOfShape")
def _constant_of_shape(c: Call) -> Value:
    value = c.get("value", np.zeros(1, F32))
    if value.size != 1:
        raise InvalidOp(f"the value must have one element, got {value.size}")
    return c.b.broadcast(c.array(value.reshape(())), c.sizes(0))


@converts("EyeLike")
def _eye_like(c: Call) -> Value:
    b, shape = c.b, c.shape(0)
    if len(shape) != 2:
        raise InvalidOp(f"the op needs a matrix, got the shape {types.format_shape(shape)}")
    diagonal = b.sub(b.iota(shape[1]), b.reshape(b.iota(shape[0]), (shape[0], 1)))
    dtype = c.input_dtype(0) if c.get("dtype") is None else c.dtype(c["dtype"])
    return b.cast(b.apply("eq", diagonal, c["k"]), dtype)


@converts("Range")
def _range(c: Call) -> Value:
    b, dtype = c.b, c.input_dtype(0)
    start, limit, delta = (composites.widen(b, b.reshape(x, ())) for x in c.tensors())
    step = c.known(2)
    if step is not None and step.item() == 0:
        raise InvalidOp(_ZERO_DELTA)
    if step is None or types.is_float(dtype):
        count = _count(c, start, limit, delta)
    else:
        [first], [end], stride = c.sizes(0), c.sizes(1), int(step.item())
        span = end - first if stride > 0 else first - end
        count = dims.ceil_divide(dims.maximum(span, 0), abs(stride))
    values = b.add(start, b.mul(b.cast(b.iota(count), b.dtype(start)), delta))
    return b.cast(values, dtype)


def _count(c: Call, start: Value, limit: Value, delta: Value) -> Dim:
    b = c.b
    b.require(b.apply("ne", delta, 0), _ZERO_DELTA)
    if types.is_float(b.dtype(start)):
        count = b.apply("ceil", b.div(b.cast(b.sub(limit, start), F64), b.cast(delta, F64)))
        b.require(b.apply("lt", count, types.MAX_ELEMENTS), "a Range has no end, or is too long")
        count = b.cast(b.apply("max", count, 0), I64)
    else:
        start, limit, delta = (b.cast(x, I64) for x in (start, limit, delta))
        count = b.apply("neg", composites.floor_divide(b, b.sub(start, limit), delta))
    return dims.maximum(c.scope.session.contents.sizes(count)[0], 0)
