"""Scans, scatters and sorts.

linalg has none of them, so each is lowered to its definition: a reduction in which every element of
the result looks at a whole axis. Back ends know these forms, and do not take quadratic time.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from mlir import ir

from tensorc.dialects import dims, num, types
from tensorc.dialects.dims import Shape
from tensorc.dialects.num import Num, integer
from tensorc.dialects.ops.casts import emit_cast
from tensorc.dialects.ops.elementwise import emit_scalar
from tensorc.dialects.ops.movement import infer_gather
from tensorc.dialects.ops.reductions import UFUNCS, check_combiner, identity
from tensorc.dialects.records import Kind, Needs, Param, define
from tensorc.dialects.structured import Linalg, loop
from tensorc.dialects.types import I32, I64, Array, DType, TensorType

# Each op sees its tensors with three axes. A fourth loop runs along the middle one of an operand.
OUTER, POSITION, INNER, TERM = range(4)
HERE, ALONG = [OUTER, POSITION, INNER], [OUTER, TERM, INNER]


def _around(shape: Shape, first: int, end: int) -> Shape:
    return tuple(map(dims.product, (shape[:first], shape[first:end], shape[end:])))


def _reshaped(linalg: Linalg, x: ir.Value, shape: Shape) -> ir.Value:
    if linalg.shape(x) == shape:
        return x
    return linalg.reshape(x, TensorType(shape, types.dtype_of(x.type)))


def _converted(linalg: Linalg, x: ir.Value, dtype: DType) -> ir.Value:
    source = types.dtype_of(x.type)
    if source == dtype:
        return x
    return linalg.map(
        TensorType(linalg.shape(x), dtype), [x], lambda y: emit_cast(y, source, dtype)
    )


def _filled(linalg: Linalg, shape: Shape, number: float, dtype: DType) -> ir.Value:
    element = types.signless_type(dtype)
    return linalg.map(TensorType(shape, dtype), [], lambda: num.constant(number, element))


def _read(x: ir.Value, loops: Sequence[int]) -> tuple[ir.Value, list[ir.AffineExpr]]:
    return x, list(map(loop, loops))


def _loop_number(linalg: Linalg, which: int) -> Num:
    return linalg.position(which).convert("arith.index_cast", integer(64))


def _infer_scan(needs: Needs, x: TensorType, combiner: str, axis: int) -> TensorType:
    check_combiner(needs, combiner)
    needs.axes((axis,), x.rank)
    return x


def _lower_scan(
    linalg: Linalg, result: TensorType, x: ir.Value, combiner: str, axis: int
) -> ir.Value:
    shape, wide = _around(result.shape, axis, axis + 1), types.accumulator(result.dtype)
    terms = _converted(linalg, _reshaped(linalg, x, shape), wide)

    def step(total: Num, term: Num) -> Num:
        is_reached = linalg.position(TERM) <= linalg.position(POSITION)
        return is_reached.select(emit_scalar(combiner, wide, total, term), total)

    start = _filled(linalg, shape, -0.0 if combiner == "add" else identity(combiner, wide), wide)
    totals = linalg.fold_into(start, [_read(terms, ALONG)], step)
    return _reshaped(linalg, _converted(linalg, totals, result.dtype), result.shape)


define(
    name="tc.scan",
    summary="The running `combiner` along `axis`, each element included: `cumsum` and its kin.",
    kind=Kind.IRREGULAR,
    operands=("x",),
    params={"combiner": Param.TEXT, "axis": Param.INT},
    infer=_infer_scan,
    reference=lambda x, combiner, axis: UFUNCS[combiner].accumulate(
        x, axis, types.accumulator(x.dtype)
    ),
    lower=_lower_scan,
)


def _infer_scatter(
    needs: Needs, x: TensorType, parts: TensorType, *indices: TensorType, combiner: str, axis: int
) -> TensorType:
    known = ["assign", *UFUNCS]
    needs.that(combiner in known, f"the combiner is one of {known}, got {combiner!r}")
    needs.that(x.dtype == parts.dtype, f"scatter needs one dtype, got {x} and {parts}")
    picked = infer_gather(needs, x, *indices, axis=axis)
    needs.same_shape(picked.shape, parts.shape, "scatter needs parts as gather would give them")
    return x


def _scatter(x: Array, parts: Array, *indices: Array, combiner: str, axis: int) -> Array:
    result, end = x.copy(), axis + len(indices)
    if not parts.size:
        return result
    places = np.ravel_multi_index([index.ravel() for index in indices], x.shape[axis:end], "clip")
    target: Any = result.reshape(_around(x.shape, axis, end))
    parts = parts.reshape(len(target), len(places), -1)
    if combiner == "assign":
        # NumPy does not promise that the last of equal indices wins.
        unique, from_end = np.unique(places[::-1], return_index=True)
        target[:, unique] = parts[:, ~from_end]
    else:
        UFUNCS[combiner].at(target, (slice(None), places), parts)
    return result


def _lower_scatter(
    linalg: Linalg,
    result: TensorType,
    x: ir.Value,
    parts: ir.Value,
    *indices: ir.Value,
    combiner: str,
    axis: int,
) -> ir.Value:
    end, picks = axis + len(indices), linalg.shape(indices[0])
    outer, _, inner = shape = _around(result.shape, axis, end)
    count = dims.product(picks)

    def place_of(*digits: Num) -> Num:
        place = None
        for digit, size in zip(digits, result.shape[axis:end], strict=True):
            limit = linalg.index(size).convert("arith.index_cast", digit.element)
            digit = digit.apply("arith.minsi", limit - 1).apply("arith.maxsi", 0)
            place = digit if place is None else place * limit + digit
        assert place is not None
        return place

    def step(total: Num, part: Num, place: Num) -> Num:
        new = part if combiner == "assign" else emit_scalar(combiner, result.dtype, total, part)
        return place.equals(_loop_number(linalg, POSITION)).select(new, total)

    places = _reshaped(linalg, linalg.map(TensorType(picks, I64), indices, place_of), (count,))
    reads = [_read(_reshaped(linalg, parts, (outer, count, inner)), ALONG), _read(places, [TERM])]
    scattered = linalg.fold_into(_reshaped(linalg, x, shape), reads, step)
    return _reshaped(linalg, scattered, result.shape)


define(
    name="tc.scatter",
    summary="`x` with `parts` put where `tc.gather` would read them, by `combiner`: assign, add, "
    "mul, max or min. Of equal indices, the last in row-major order is assigned. Indices are "
    "clamped, as for `tc.gather`. In place when `x` is dead.",
    kind=Kind.IRREGULAR,
    operands=("x", "parts", "*indices"),
    params={"combiner": Param.TEXT, "axis": Param.INT},
    infer=_infer_scatter,
    reference=_scatter,
    lower=_lower_scatter,
)


def _infer_sort(needs: Needs, x: TensorType, axis: int, descending: bool) -> TensorType:
    needs.axes((axis,), x.rank)
    return TensorType(x.shape, I64)


def _sort(x: Array, axis: int, descending: bool) -> Any:
    x = x.astype(types.accumulator(x.dtype), copy=False)
    if not descending:
        return np.argsort(x, axis, kind="stable")
    backwards = np.argsort(np.flip(x, axis), axis, kind="stable")
    return x.shape[axis] - 1 - np.flip(backwards, axis)


def _sort_key(x: Num, dtype: DType, key: DType) -> Num:
    """A signed integer that is ordered as `x` is."""
    highest = int(np.iinfo(key).max)
    if not types.is_float(dtype):
        fills_key = dtype.kind == "u" and dtype.itemsize == key.itemsize
        return x ^ ~highest if fills_key else emit_cast(x, dtype, key)
    x = emit_cast(x, dtype, types.accumulator(dtype))
    bits = x.bitcast(types.signless_type(key))
    magnitude = bits & highest
    return x.is_nan().select(highest, (bits < 0).select(-magnitude, magnitude))


def _lower_sort(
    linalg: Linalg, result: TensorType, x: ir.Value, axis: int, descending: bool
) -> ir.Value:
    shape, dtype = _around(result.shape, axis, axis + 1), types.dtype_of(x.type)
    key_type = TensorType(shape, I64 if dtype.itemsize == 8 else I32)

    def key_of(element: Num) -> Num:
        key = _sort_key(element, dtype, key_type.dtype)
        return ~key if descending else key

    def count_earlier(rank: Num, other: Num, own: Num) -> Num:
        wins_ties = linalg.position(TERM) < linalg.position(POSITION)
        is_earlier = wins_ties.select(other <= own, other < own)
        return rank + is_earlier.convert("arith.extui", rank.element)

    def find_rank(found: Num, rank: Num) -> Num:
        return rank.equals(_loop_number(linalg, POSITION)).select(_loop_number(linalg, TERM), found)

    keys = linalg.map(key_type, [_reshaped(linalg, x, shape)], key_of)
    zeros = _filled(linalg, shape, 0, I64)
    ranks = linalg.fold_into(zeros, [_read(keys, ALONG), _read(keys, HERE)], count_earlier)
    return _reshaped(
        linalg, linalg.fold_into(zeros, [_read(ranks, ALONG)], find_rank), result.shape
    )


define(
    name="tc.sort",
    summary="The int64 positions along `axis` that put `x` in order. Equal elements keep their "
    "order, the two zeros are equal, and NaN is above every number.",
    kind=Kind.IRREGULAR,
    operands=("x",),
    params={"axis": Param.INT, "descending": Param.BOOL},
    infer=_infer_sort,
    reference=_sort,
    lower=_lower_sort,
)
