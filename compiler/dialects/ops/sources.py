"""Ops that make tensors from nothing, and those between tensors and the host's scalars."""

from typing import Any

import numpy as np

from tensorc.dialects.diagnostics import InvalidOp
from tensorc.dialects.dims import Dim, Shape
from tensorc.dialects.num import Num, integer
from tensorc.dialects.records import Kind, Needs, Param, define
from tensorc.dialects.structured import Linalg
from tensorc.dialects.types import BOOL, I64, Array, DType, TensorType

MAX_SHOWN = 4
"""How many values a failed `tc.assert` can report."""

define(
    name="tc.constant",
    summary="A small tensor written in the IR.",
    kind=Kind.DATA,
    operands=(),
    params={"value": Param.ARRAY},
    infer=lambda needs, value: TensorType(value.shape, value.dtype),
    reference=lambda value: value,
)


def _infer_shaped(needs: Needs, shape: Shape, dtype: DType, **_: object) -> TensorType:
    needs.sizes(shape)
    return TensorType(shape, dtype)


def _missing_weight(name: str, **_: object) -> Any:
    raise InvalidOp(f"weight {name!r} has no data")


define(
    name="tc.weight",
    summary="A tensor stored outside the IR, or derived from such tensors by the recipe `name`.",
    kind=Kind.DATA,
    operands=(),
    params={"name": Param.TEXT, "shape": Param.INTS, "dtype": Param.DTYPE},
    infer=_infer_shaped,
    reference=_missing_weight,
)

define(
    name="tc.empty",
    summary="A tensor whose elements are all overwritten before they are read.",
    kind=Kind.HOST,
    operands=(),
    params={"shape": Param.DIMS, "dtype": Param.DTYPE},
    infer=_infer_shaped,
    reference=np.zeros,
    lower=lambda linalg, result, shape, dtype: linalg.empty(result),
)


def _infer_iota(needs: Needs, shape: Shape) -> TensorType:
    needs.that(len(shape) == 1, "iota has one axis")
    return _infer_shaped(needs, shape, I64)


def _as_i64(index: Num) -> Num:
    return index.convert("arith.index_cast", integer(64))


define(
    name="tc.iota",
    summary="0, 1, 2, ... as int64.",
    kind=Kind.GENERATOR,
    operands=(),
    params={"shape": Param.DIMS},
    infer=_infer_iota,
    reference=lambda shape: np.arange(shape[0]),
    lower=lambda linalg, result, shape: linalg.map(result, [], lambda: _as_i64(linalg.position(0))),
)


def _infer_from_index(needs: Needs, value: Shape) -> TensorType:
    needs.that(len(value) == 1, "from_index takes one value")
    return TensorType((), I64)


def _lower_from_index(linalg: Linalg, result: TensorType, value: tuple[Dim]) -> Any:
    index = linalg.index(value[0])
    return linalg.map(result, [], lambda: _as_i64(index))


define(
    name="tc.from_index",
    summary="An `index` as an int64 tensor of rank 0.",
    kind=Kind.GENERATOR,
    operands=(),
    params={"value": Param.DIMS},
    infer=_infer_from_index,
    reference=lambda value: np.int64(value[0]),
    lower=_lower_from_index,
)


def _infer_to_scalar(needs: Needs, x: TensorType) -> str:
    needs.that(x.rank == 0 and x.dtype in (I64, BOOL), f"expected one int64 or bool, got {x}")
    return "index" if x.dtype == I64 else "i1"


define(
    name="tc.to_scalar",
    summary="A tensor of rank 0 as the host sees it: int64 as `index`, bool as `i1`.",
    kind=Kind.HOST,
    operands=("x",),
    infer=_infer_to_scalar,
    reference=lambda x: x.item(),
)


def _infer_assert(needs: Needs, holds: TensorType, message: str, shown: Shape) -> None:
    needs.that(holds == TensorType((), BOOL), f"assert needs one bool, got {holds}")
    needs.that(len(shown) <= MAX_SHOWN, f"assert shows at most {MAX_SHOWN} values")


def _check(holds: Array, message: str, shown: tuple[int, ...]) -> None:
    if not holds:
        for value in shown:
            message = message.replace("{}", str(value), 1)
        raise InvalidOp(message)


define(
    name="tc.assert",
    summary="Ends the call with `InputError` unless `holds`, a bool of rank 0 or an `i1`. "
    "Each `{}` in `message` shows the next of `shown`.",
    kind=Kind.HOST,
    operands=("holds",),
    params={"message": Param.TEXT, "shown": Param.DIMS},
    infer=_infer_assert,
    reference=_check,
    has_effect=True,
    has_result=False,
)
