"""Indexing and assignment spelled as functions: `np.take`, `np.copyto` and their kin."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorc.dialects import composites, dims
from tensorc.dialects.types import BOOL
from tensorc.frontends.numpy import dispatch, operands, session
from tensorc.frontends.numpy.dispatch import computes, implements
from tensorc.frontends.numpy.indexing import assigned
from tensorc.frontends.numpy.storage import emitted
from tensorc.frontends.numpy.tracers import Array


@implements(np.take)
def _take(a: Any, indices: Any, axis: Any = None, *, mode: str = "raise") -> Any:
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"mode is 'raise', 'wrap' or 'clip', not {mode!r}")
    a = operands.as_array(a).ravel() if axis is None else operands.as_array(a)
    axis = operands.axis_argument(axis or 0, a.ndim)
    indices = operands.as_array(operands.index_argument(indices))
    indices = indices.astype(np.intp) if indices.dtype == BOOL else indices
    if mode != "raise" and indices.dtype.kind in "iu":
        wide, size = indices.astype(np.intp), a.shape[axis]
        indices = operands.as_array(wide % size if mode == "wrap" else wide.clip(0, size - 1))
    rows = dims.product(a.form.shape[:axis])
    if indices.dtype.kind in "iu" and not (isinstance(rows, int) and rows > 0):
        # Unlike indexing, np.take checks its indices once for each row, so never with no rows.
        b = session.builder()
        picks = composites.checked_index(b, indices.emit(), a.form.shape[axis], uses=rows)
        return operands.result(b.gather(a.emit(), [picks], axis))
    return a[operands.at_axis(axis, indices)]


def _along_axis(array: Array, indices: Any, axis: Any) -> tuple[Any, ...]:
    axis, indices = operands.axis_argument(axis, array.ndim), operands.as_array(indices)
    if indices.ndim != array.ndim:
        raise ValueError("indices and the array must have the same number of dimensions")
    grids = [
        dispatch.invoke(np.arange, size)[(..., *[None] * (array.ndim - n - 1))]
        for n, size in enumerate(array.shape)
    ]
    return (*grids[:axis], indices, *grids[axis + 1 :])


@computes(np.take_along_axis)
def _take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    arr = operands.as_array(arr)
    arr, axis = (arr.ravel(), 0) if axis is None else (arr, axis)
    return arr[_along_axis(arr, indices, axis)]


@implements(np.put_along_axis)
def _put_along_axis(arr: Any, indices: Any, values: Any, axis: int) -> None:
    arr = operands.as_array(arr)
    arr[_along_axis(arr, indices, axis)] = values


@implements(np.copyto, folds=False)
def _copyto(dst: Any, src: Any, *, where: Any = True) -> None:
    dst, src = operands.as_array(dst), operands.operand(src)
    found = operands.form(src)
    dtype = operands.result_type([found, dst.form]) if found.kind == "python" else found.dtype
    if not np.can_cast(dtype, dst.dtype, "same_kind"):
        raise TypeError(f"cannot cast {found} to {dst.dtype} by the rule 'same_kind'")
    new = assigned(src, dst.form.shape, dst.dtype, is_basic=False)
    if where is not True:
        mask = operands.mask_argument(where, dst)
        new = session.builder().select(mask.emit(), emitted(new), dst.emit())
    dst.write(new)


@implements(np.ndarray.fill, folds=False)
def _fill(a: Array, value: Any) -> None:
    a.write(assigned(value, a.form.shape, a.dtype))
