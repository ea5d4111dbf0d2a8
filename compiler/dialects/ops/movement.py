"""Ops that move elements without computing on them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from mlir import ir

from tensorc.dialects import dims
from tensorc.dialects.dims import Dim, Shape
from tensorc.dialects.num import Num
from tensorc.dialects.records import Kind, Needs, Param, define
from tensorc.dialects.structured import Linalg, loop
from tensorc.dialects.traversal import users
from tensorc.dialects.types import I64, Array, TensorType, format_shape

if TYPE_CHECKING:
    from tensorc.dialects.builder import Builder

Ints = tuple[int, ...]

OUT_OF_RANGE = "index {} is out of range for an axis of size {}"


def _infer_reshape(needs: Needs, x: TensorType, shape: Shape) -> TensorType:
    needs.sizes(shape)
    needs.same_size(x.size, dims.product(shape), "reshape must keep the number of elements")
    return TensorType(shape, x.dtype)


define(
    name="tc.reshape",
    summary="The same elements in row-major order, with another shape.",
    kind=Kind.VIEW,
    operands=("x",),
    params={"shape": Param.DIMS},
    infer=_infer_reshape,
    reference=lambda x, shape: x.reshape(shape),
    lower=lambda linalg, result, x, shape: linalg.reshape(x, result),
)


def _infer_transpose(needs: Needs, x: TensorType, order: Ints) -> TensorType:
    valid = sorted(order) == list(range(x.rank))
    needs.that(valid, f"{list(order)} is no permutation of the axes of {x}")
    return TensorType(tuple(x.shape[axis] for axis in order), x.dtype)


def _lower_transpose(linalg: Linalg, result: TensorType, x: ir.Value, order: Ints) -> ir.Value:
    access = [loop(order.index(axis)) for axis in range(result.rank)]
    return linalg.map(result, [x], lambda element: element, [access])


define(
    name="tc.transpose",
    summary="Axis `i` of the result is axis `order[i]` of `x`.",
    kind=Kind.VIEW,
    operands=("x",),
    params={"order": Param.INTS},
    infer=_infer_transpose,
    reference=lambda x, order: x.transpose(order),
    lower=_lower_transpose,
)


def _infer_broadcast(needs: Needs, x: TensorType, shape: Shape) -> TensorType:
    needs.sizes(shape)
    message = f"cannot broadcast {format_shape(x.shape)} to {format_shape(shape)}"
    needs.that(x.rank <= len(shape), message)
    for size, target in zip(x.shape[::-1], shape[::-1], strict=False):
        mismatch = (size - 1) * (size - target)
        needs.that(mismatch == 0 or not isinstance(mismatch, int), message)
        needs.zero(mismatch, "cannot broadcast a size of {} to {}", size, target)
    return TensorType(shape, x.dtype)


def _lower_broadcast(linalg: Linalg, result: TensorType, x: ir.Value, shape: Shape) -> ir.Value:
    source = linalg.shape(x)
    sizes = dict(enumerate(source, result.rank - len(source)))
    if all(size in (1, shape[axis]) for axis, size in sizes.items()):
        access = [loop(axis) * int(size == shape[axis]) for axis, size in sizes.items()]
        return linalg.map(result, [x], lambda element: element, [access])

    def read() -> Num:
        # Only run time tells whether an axis is stretched.
        index = [
            linalg.position(axis).apply("arith.minsi", linalg.index(size - 1))
            for axis, size in sizes.items()
        ]
        return linalg.extract(x, index)

    return linalg.map(result, [], read)


define(
    name="tc.broadcast",
    summary="NumPy's `broadcast_to`. A dynamic size may turn out to be 1 at run time.",
    kind=Kind.VIEW,
    operands=("x",),
    params={"shape": Param.DIMS},
    infer=_infer_broadcast,
    reference=lambda x, shape: np.broadcast_to(x, shape),
    lower=_lower_broadcast,
)


def _infer_flip(needs: Needs, x: TensorType, axes: Ints) -> TensorType:
    needs.axes(axes, x.rank)
    return x


def _lower_flip(linalg: Linalg, result: TensorType, x: ir.Value, axes: Ints) -> ir.Value:
    def read() -> Num:
        index = [linalg.position(axis) for axis in range(result.rank)]
        for axis in axes:
            index[axis] = linalg.index(result.shape[axis] - 1) - index[axis]
        return linalg.extract(x, index)

    return linalg.map(result, [], read)


define(
    name="tc.flip",
    summary="Reverses `axes`.",
    kind=Kind.VIEW,
    operands=("x",),
    params={"axes": Param.INTS},
    infer=_infer_flip,
    reference=lambda x, axes: np.flip(x, axes),
    lower=_lower_flip,
)


def _check_region(needs: Needs, x: TensorType, starts: Shape, shape: Shape, steps: Ints) -> None:
    complete = len(starts) == len(shape) == len(steps) == x.rank
    needs.that(complete, f"a region of {x} needs {x.rank} starts, sizes and steps")
    needs.that(all(step > 0 for step in steps), f"steps must be positive, got {list(steps)}")
    needs.sizes(shape)
    for start, count, step, size in zip(starts, shape, steps, x.shape, strict=True):
        # An empty region reads nothing, wherever it starts.
        last = start + (dims.when_nonzero(count) - 1) * step
        for index, margin in ((start, start), (last, size - 1 - last)):
            needs.nonnegative(dims.maximum(margin, -count), OUT_OF_RANGE, index, size)


def _region(starts: Ints, shape: Ints, steps: Ints) -> tuple[Any, ...]:
    spans = zip(starts, shape, steps, strict=True)
    return (*(slice(start, start + count * step, step) for start, count, step in spans), ...)


def _infer_slice(
    needs: Needs, x: TensorType, starts: Shape, shape: Shape, steps: Ints
) -> TensorType:
    _check_region(needs, x, starts, shape, steps)
    return TensorType(shape, x.dtype)


define(
    name="tc.slice",
    summary="`shape[i]` elements along axis `i`, from `starts[i]`, `steps[i]` apart.",
    kind=Kind.VIEW,
    operands=("x",),
    params={"starts": Param.DIMS, "shape": Param.DIMS, "steps": Param.INTS},
    infer=_infer_slice,
    reference=lambda x, starts, shape, steps: x[_region(starts, shape, steps)],
    lower=lambda linalg, result, x, starts, shape, steps: linalg.slice(x, starts, result, steps),
)


def _infer_update(
    needs: Needs, x: TensorType, part: TensorType, starts: Shape, steps: Ints
) -> TensorType:
    needs.that(x.dtype == part.dtype, f"update needs one dtype, got {x} and {part}")
    _check_region(needs, x, starts, part.shape, steps)
    return x


def _update(x: Array, part: Array, starts: Ints, steps: Ints) -> Array:
    result = x.copy()
    result[_region(starts, part.shape, steps)] = part
    return result


define(
    name="tc.update",
    summary="`x` with `part` in the region that `tc.slice` would read. In place when `x` is dead.",
    kind=Kind.IRREGULAR,
    operands=("x", "part"),
    params={"starts": Param.DIMS, "steps": Param.INTS},
    infer=_infer_update,
    reference=_update,
    lower=lambda linalg, result, x, part, starts, steps: linalg.insert(x, part, starts, steps),
)


def _infer_concat(needs: Needs, x: TensorType, y: TensorType, axis: int) -> TensorType:
    needs.axes((axis,), x.rank)
    alike = x.dtype == y.dtype and x.rank == y.rank
    needs.that(alike, f"concat needs one dtype and rank, got {x} and {y}")
    left, right = (part.shape[:axis] + part.shape[axis + 1 :] for part in (x, y))
    others = needs.same_shape(left, right, "concat needs equal sizes on the other axes")
    return TensorType((*others[:axis], x.shape[axis] + y.shape[axis], *others[axis:]), x.dtype)


def _expand_concat(b: Builder, x: ir.Value, y: ir.Value, axis: int) -> ir.Value:
    whole = _infer_concat(Needs(), b.type(x), b.type(y), axis)
    result = b.empty(whole.shape, whole.dtype)
    starts: list[Dim] = [0] * whole.rank
    pending = [y, x]
    while pending:
        part = pending.pop()
        inner = b.producer(part, "tc.concat")
        if inner and inner["axis"] == axis and len(users(part)) == 1:
            pending += reversed(inner.inputs)
        else:
            result = b.update(result, part, starts)
            starts[axis] += b.shape(part)[axis]
    return result


define(
    name="tc.concat",
    summary="`x` and then `y` along `axis`. A tree of these is written in one pass.",
    kind=Kind.IRREGULAR,
    operands=("x", "y"),
    params={"axis": Param.INT},
    infer=_infer_concat,
    reference=lambda x, y, axis: np.concatenate((x, y), axis),
    expand=_expand_concat,
)


def _padded(shape: Shape, low: Shape, high: Shape) -> Shape:
    return tuple(sum(sizes) for sizes in zip(low, shape, high, strict=True))


def _infer_pad(
    needs: Needs, x: TensorType, fill: TensorType, low: Shape, high: Shape
) -> TensorType:
    needs.that(fill == TensorType((), x.dtype), f"pad needs one {x.dtype} to fill, got {fill}")
    needs.that(len(low) == len(high) == x.rank, f"padding {x} needs {x.rank} widths a side")
    needs.sizes(low + high)
    return TensorType(_padded(x.shape, low, high), x.dtype)


def _pad(x: Array, fill: Array, low: Ints, high: Ints) -> Array:
    result = np.full(np.add(low, high) + x.shape if x.ndim else (), fill, x.dtype)
    result[_region(low, x.shape, (1,) * x.ndim)] = x
    return result


def _expand_pad(b: Builder, x: ir.Value, fill: ir.Value, low: Shape, high: Shape) -> ir.Value:
    return b.update(b.broadcast(fill, _padded(b.shape(x), low, high)), x, low)


define(
    name="tc.pad",
    summary="`x` with `low[i]` and `high[i]` copies of `fill` around axis `i`.",
    kind=Kind.IRREGULAR,
    operands=("x", "fill"),
    params={"low": Param.DIMS, "high": Param.DIMS},
    infer=_infer_pad,
    reference=_pad,
    expand=_expand_pad,
)


def infer_gather(needs: Needs, x: TensorType, *indices: TensorType, axis: int) -> TensorType:
    end = axis + len(indices)
    needs.that(0 <= axis < end <= x.rank, f"{x} has no {len(indices)} axes from axis {axis}")
    picks = indices[0].shape
    for index in indices:
        needs.that(index.dtype == I64, f"gather needs int64 indices, got {index}")
        picks = needs.same_shape(picks, index.shape, "gather needs indices of one shape")
    result = TensorType(x.shape[:axis] + picks + x.shape[end:], x.dtype)
    for size in x.shape[axis:end]:
        needs.nonnegative(dims.maximum(size - 1, -result.size), "cannot index an empty axis")
    return result


def _gather(x: Array, *indices: Array, axis: int) -> Any:
    shape = x.shape[:axis] + indices[0].shape + x.shape[axis + len(indices) :]
    if 0 in shape:
        return np.zeros(shape, x.dtype)
    clamped = [np.clip(index, 0, x.shape[axis + n] - 1) for n, index in enumerate(indices)]
    index: tuple[Any, ...] = (*[slice(None)] * axis, *clamped)
    return x[index]


def _lower_gather(
    linalg: Linalg, result: TensorType, x: ir.Value, *indices: ir.Value, axis: int
) -> ir.Value:
    end = axis + len(linalg.shape(indices[0]))

    def read(*picks: Num) -> Num:
        index = [linalg.position(n) for n in range(axis)]
        index += [pick.convert("arith.index_cast", ir.IndexType.get()) for pick in picks]
        index += [linalg.position(n) for n in range(end, result.rank)]
        return linalg.extract(x, index)

    return linalg.map(result, indices, read, [list(map(loop, range(axis, end)))] * len(indices))


define(
    name="tc.gather",
    summary="NumPy's indexing by arrays of one shape, on consecutive axes from `axis`. "
    "Indices are clamped to the axis, so the frontends put a `tc.assert` before it.",
    kind=Kind.IRREGULAR,
    operands=("x", "*indices"),
    params={"axis": Param.INT},
    infer=infer_gather,
    reference=_gather,
    lower=_lower_gather,
)
