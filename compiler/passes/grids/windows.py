"""Give each access its bounds check, and make a window of one whose offsets are affine.

Before:  %x = tc.load %array, (%base + iota), (%base + iota < %n), %other
After:   tc.assert (the first and the last offset that the mask keeps lie in %array)
         %x = tc.load_window %array, %other {starts = [%base], strides = [1], high = [%n - %base]}

Checks are written with `Num`, since `dims` takes for granted that nothing wraps.
"""

from collections.abc import Sequence

from mlir import ir

from tensorc.dialects import grids, model, num
from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.dims import Dim
from tensorc.dialects.num import Num
from tensorc.dialects.types import BOOL
from tensorc.passes.grids.affine import Access, Affine, Clause, Order
from tensorc.passes.grids.carries import Remark

FAR = 2**61
"""Out of any array, and far from wrapping."""


def rewrite(b: Builder, op: ir.Operation, is_proved: bool, is_checked: bool) -> list[Remark]:
    """`is_proved` says that the mask is all true and the access in bounds."""
    access, location = Access(b, op), op.location
    with ir.InsertionPoint(op), location:
        if 0 in access.shape:
            _replace(op, op.operands[3])
        elif access.offsets is not None and (is_proved or access.is_box):
            _rewrite_box(b, access, access.offsets, is_proved, is_checked)
        else:
            if is_checked:
                _check_each(b, *list(op.operands)[:3])
            cause = "mask is no box" if access.offsets else "offsets are not affine"
            if access.shape:
                return [(location, f"{op.name[3:]} goes element by element: its {cause}")]
    return []


def _replace(op: ir.Operation, value: Value) -> None:
    for result in op.results:
        result.replace_all_uses_with(value)
    op.erase()


def _rewrite_box(
    b: Builder, access: Access, offsets: Affine, is_proved: bool, is_checked: bool
) -> None:
    op, shape, strides = access.op, access.shape or (1,), offsets.strides or (1,)
    low, high = _box(b, shape, [] if is_proved else access.mask or [])
    if is_checked and not is_proved:
        _check_box(b, access.array, offsets.base, strides, low, high)
    if op.name == "tc.atomic_add":
        if is_proved:
            op.operands[2] = b.full(access.shape, True, BOOL)
        return
    ends = {"low": [b.dim(x.value) for x in low], "high": [b.dim(x.value) for x in high]}
    inputs = [access.array, b.reshape(op.operands[3], shape)]
    result = b.create(f"{op.name}_window", inputs, starts=[offsets.base], strides=strides, **ends)
    _replace(op, None if result is None else b.reshape(result, access.shape))


def clamped(value: Num, low: Num | int, high: Num | int) -> Num:
    return value.apply("arith.maxsi", low).apply("arith.minsi", high)


def _index(number: int) -> Num:
    return num.constant(number, ir.IndexType.get())


def _box(b: Builder, shape: Sequence[int], mask: Sequence[Clause]) -> tuple[list[Num], list[Num]]:
    """Along each axis, the first element that the mask keeps, and the first that it then drops."""
    low, high = [_index(0) for _ in shape], list(map(_index, shape))
    for clause in mask:
        if not isinstance(clause, Order):
            high[0] = Num(b.to_scalar(clause)).select(high[0], low[0])
            continue
        axis, slope = next(((n, x) for n, x in enumerate(clause.slopes) if x), (0, 0))
        gap = _difference(b, clause, abs(slope) * shape[axis] + 1) - clause.least
        if slope < 0:
            high[axis] = clamped(gap.apply("arith.floordivsi", -slope) + 1, low[axis], high[axis])
        elif slope > 0:
            low[axis] = clamped(-gap.apply("arith.floordivsi", slope), low[axis], high[axis])
        else:
            high[axis] = (gap > -1).select(high[axis], low[axis])
    return low, high


def _difference(b: Builder, order: Order, most: int) -> Num:
    """`right - left` clamped to within `most` of zero, even where the subtraction wraps."""
    left, right = Num(b.index(order.left)), Num(b.index(order.right))
    gap = right - left
    above, below = (gap < 0).select(most, gap), (gap < 0).select(gap, -most)
    return clamped((right < left).select(below, above), -most, most)


def reach(b: Builder, strides: Sequence[Dim], counts: Sequence[Num | int]) -> tuple[Num, Num]:
    """The least and the greatest offset of a box, counted from its first element's."""
    down = up = _index(0)
    for stride, count in zip(strides, counts, strict=True):
        # A longer step would leave any array too.
        last = clamped(Num(b.index(stride)), -grids.MAX_ARRAY, grids.MAX_ARRAY) * (count - 1)
        down, up = down + last.apply("arith.minsi", 0), up + last.apply("arith.maxsi", 0)
    return down, up


def _check_box(
    b: Builder, array: Value, base: Dim, strides: Sequence[Dim], low: list[Num], high: list[Num]
) -> None:
    first, counts = Num(b.index(base)), list(map(Num.__sub__, high, low))
    for stride, skipped in zip(strides, low, strict=True):
        first += Num(b.index(stride)) * skipped
    least, greatest = (clamped(first, -FAR, FAR) + x for x in reach(b, strides, counts))
    holds = _is_inside(b, array, least, greatest)
    for count in counts:
        holds |= count < 1
    _require(b, holds, array, least, greatest)


def _check_each(b: Builder, array: Value, offsets: Value, mask: Value) -> None:
    axes = range(b.rank(offsets))
    least, greatest = (
        Num(b.to_scalar(b.reduce(combiner, b.select(mask, offsets, harmless), axes)))
        for combiner, harmless in (("min", 0), ("max", -1))
    )
    _require(b, _is_inside(b, array, least, greatest), array, least, greatest)


def _is_inside(b: Builder, array: Value, least: Num, greatest: Num) -> Num:
    return (least > -1) & (greatest < Num(b.index(b.shape(array)[0])))


def _require(b: Builder, holds: Num, array: Value, least: Num, greatest: Num) -> None:
    message = f"offset {{}} is out of bounds for {model.argument_name(array)}, of {{}} elements"
    culprit = b.dim((least < 0).select(least, greatest).value)
    b.require(holds.value, message, culprit, b.shape(array)[0])
