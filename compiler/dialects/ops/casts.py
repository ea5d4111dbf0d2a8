"""Conversions between dtypes."""

from typing import Any

import numpy as np

from tensorc.dialects import types
from tensorc.dialects.num import Num, integer
from tensorc.dialects.records import Kind, Needs, Param, define
from tensorc.dialects.structured import Linalg
from tensorc.dialects.types import BOOL, F32, Array, DType, TensorType


def _conversion_bits(target: DType) -> int:
    """The width of the signed conversion through which x86 takes a float to `target`."""
    return 64 if target.itemsize == 8 or target == np.uint32 else 32


def emit_cast(x: Num, source: DType, target: DType) -> Num:
    element = types.signless_type(target)
    if source == target:
        return x
    if target == BOOL:
        return x.differs(0)
    if not types.is_float(source):
        signed = source.kind == "i"
        if types.is_float(target):
            wide = types.accumulator(target)
            x = x.convert("arith.sitofp" if signed else "arith.uitofp", types.element_type(wide))
            return emit_cast(x, wide, target)
        if element.width < x.bits:
            return x.convert("arith.trunci", element)
        return x.convert("arith.extsi" if signed else "arith.extui", element)
    if source.itemsize == 2:
        return emit_cast(x.convert("arith.extf", types.element_type(F32)), F32, target)
    if types.is_float(target):
        return x.convert("arith.truncf" if element.width < x.bits else "arith.extf", element)
    # LLVM leaves a value out of range undefined, which could defeat a later bounds check.
    bits = _conversion_bits(target)
    limit = 1 << (bits - 1)
    result = (abs(x) < limit).select(x.convert("arith.fptosi", integer(bits)), -limit)
    if target == np.uint64:
        high = (x >= limit) & (x < 2 * limit)
        result = high.select(x.convert("arith.fptoui", element), result)
    return result.convert("arith.trunci", element)


def _cast(x: Array, dtype: DType) -> Any:
    x = x.astype(types.accumulator(x.dtype), copy=False)
    if not types.is_float(x.dtype) or dtype.kind not in "iu":
        return x.astype(dtype)
    bits = _conversion_bits(dtype)
    limit = 2.0 ** (bits - 1)
    result = np.where(np.abs(x) < limit, x, -limit).astype(f"int{bits}").astype(dtype)
    if dtype == np.uint64:
        return np.where((x >= limit) & (x < 2 * limit), x.astype(dtype), result)
    return result


def _lower_cast(linalg: Linalg, result: TensorType, x: Any, dtype: DType) -> Any:
    source = types.dtype_of(x.type)
    return linalg.map(result, [x], lambda element: emit_cast(element, source, dtype))


define(
    name="tc.cast",
    summary="Converts as NumPy's `astype` does on x86-64. Integers wrap; floats round.",
    kind=Kind.ELEMENTWISE,
    operands=("x",),
    params={"dtype": Param.DTYPE},
    infer=lambda needs, x, dtype: TensorType(x.shape, dtype),
    reference=_cast,
    lower=_lower_cast,
)


def _infer_bitcast(needs: Needs, x: TensorType, dtype: DType) -> TensorType:
    fits = x.dtype.itemsize == dtype.itemsize and BOOL not in (x.dtype, dtype)
    needs.that(fits, f"bitcast needs numbers of one width, got {x.dtype} and {dtype}")
    return TensorType(x.shape, dtype)


define(
    name="tc.bitcast",
    summary="The same bits as another dtype of the same width.",
    kind=Kind.ELEMENTWISE,
    operands=("x",),
    params={"dtype": Param.DTYPE},
    infer=_infer_bitcast,
    reference=lambda x, dtype: x.view(dtype),
    lower=lambda linalg, result, x, dtype: linalg.map(
        result, [x], lambda element: element.bitcast(types.signless_type(dtype))
    ),
)
