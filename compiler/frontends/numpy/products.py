"""Sums of products: dot, tensordot, einsum and their kin."""

import operator
import string
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorc.dialects import einsum
from tensorc.dialects.builder import Value
from tensorc.dialects.ops.contractions import LABELS
from tensorc.frontends.numpy import operands, session, ufunc_code
from tensorc.frontends.numpy.dispatch import computes, implements, invoke
from tensorc.frontends.numpy.operands import as_array, axes_argument
from tensorc.frontends.numpy.tracers import Array


def _promoted(arrays: Sequence[Array], dtype: Any = None) -> list[Value]:
    natural = np.result_type(*(array.dtype for array in arrays))
    if dtype is not None and not np.can_cast(natural, dtype, "safe"):
        raise TypeError(f"cannot cast {natural} to {np.dtype(dtype)} by the rule 'safe'")
    wanted = operands.as_dtype(natural if dtype is None else dtype)
    return [operands.tensor(array, wanted) for array in arrays]


@implements(np.tensordot)
def _tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = as_array(a), as_array(b)
    if not isinstance(axes, tuple | list):
        axes = [tuple(range(-operator.index(axes), 0)), tuple(range(axes))]
    left, right = LABELS[: a.ndim], list(LABELS[a.ndim : a.ndim + b.ndim])
    for i, j in zip(axes_argument(axes[0], a.ndim), axes_argument(axes[1], b.ndim), strict=True):
        right[j] = left[i]
    kept = "".join(label for label in [*left, *right] if (label in left) != (label in right))
    x, y = _promoted([a, b])
    product = einsum.product(session.builder(), (x, left), (y, "".join(right)), kept)
    return operands.new_array(product)


def _unwrapped(array: Array) -> Any:
    return array if array.ndim else array[()]


@implements(np.dot)
def _dot(a: Any, b: Any) -> Any:
    a, b = as_array(a), as_array(b)
    return _unwrapped(_tensordot(a, b, (-1, max(b.ndim - 2, 0)) if a.ndim and b.ndim else 0))


@implements(np.inner)
def _inner(a: Any, b: Any) -> Any:
    a, b = as_array(a), as_array(b)
    return _unwrapped(_tensordot(a, b, (-1, -1) if a.ndim and b.ndim else 0))


@implements(np.vdot)
def _vdot(a: Any, b: Any) -> Any:
    return _dot(as_array(a).ravel(), as_array(b).ravel())


@implements(np.outer)
def _outer(a: Any, b: Any) -> Any:
    return as_array(a).ravel()[:, None] * as_array(b).ravel()


@implements(np.linalg.matrix_power)
def _matrix_power(a: Any, n: Any) -> Any:
    a, n = as_array(a), operator.index(n)
    if a.ndim < 2:
        raise ValueError(f"np.linalg.matrix_power takes matrices, not {a.form}")
    operands.require(a.shape[-1] == a.shape[-2], "np.linalg.matrix_power needs square matrices")
    if n == 0:
        return np.broadcast_to(invoke(np.eye, a.shape[-1], dtype=a.dtype), a.shape).copy()
    return ufunc_code.repeated_product(operator.matmul, a if n > 0 else np.linalg.inv(a), abs(n))


@computes(np.cross)
def _cross(a: Any, b: Any, *, axis: Any = None) -> Any:
    axis = -1 if axis is None else axis
    a, b = (invoke(np.moveaxis, x, axis, -1) for x in (a, b))
    operands.require((a.shape[-1] == 3) & (b.shape[-1] == 3), "np.cross takes vectors of size 3")
    pairs = ((1, 2), (2, 0), (0, 1))
    return np.stack([a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in pairs], axis)


@computes(np.vecdot, np.linalg.vecdot)
def _vecdot(x1: Any, x2: Any, *, axis: Any = -1) -> Any:
    x1, x2 = (invoke(np.moveaxis, x, axis, -1) for x in (x1, x2))
    operands.require(x1.shape[-1] == x2.shape[-1], "np.vecdot needs vectors of one length")
    dtype = np.vecdot.resolve_dtypes((x1.dtype, x2.dtype, None))[2]
    return _einsum("...i,...i->...", x1.astype(dtype), x2.astype(dtype))


def _matvec(x1: Any, x2: Any) -> Any:
    if as_array(x1).ndim < 2:
        raise ValueError(f"expected a matrix, got {as_array(x1).form}")
    return (x1 @ as_array(x2)[..., None])[..., 0]


@computes(np.kron)
def _kron(a: Any, b: Any) -> Any:
    rank = max(as_array(a).ndim, as_array(b).ndim)
    a, b = (invoke(np.array, x, ndmin=rank) for x in (a, b))
    blocks = a[(*[slice(None), None] * rank, ...)] * b[(*[None, slice(None)] * rank, ...)]
    return blocks.reshape(list(map(operator.mul, a.shape, b.shape)))


implements(np.linalg.tensordot)(lambda x1, x2, *, axes=2: _tensordot(x1, x2, axes))
computes(np.linalg.cross)(lambda x1, x2, *, axis=-1: _cross(x1, x2, axis=axis))
if hasattr(np, "matvec"):  # From NumPy 2.2.
    implements(np.matvec)(_matvec)
    implements(np.vecmat)(lambda x1, x2: _matvec(as_array(x2).mT, x1))


def _from_sublists(arguments: tuple[Any, ...]) -> tuple[str, tuple[Any, ...]]:
    """The subscripts and operands of `np.einsum(x, [0, 1], y, [1, 2], [0, 2])`."""
    # An implicit result is sorted by label, so the letters must sort as the numbers do.
    letters: dict[Any, str] = {...: "...", **dict(enumerate(sorted(string.ascii_letters)))}

    def spelled(labels: Any) -> str:
        keys = [label if label is ... else operator.index(label) for label in labels]
        if any(key not in letters for key in keys):
            raise ValueError(f"the subscripts of np.einsum are from 0 to 51, got {keys}")
        return "".join(letters[key] for key in keys)

    result = f"->{spelled(arguments[-1])}" if len(arguments) % 2 else ""
    return ",".join(map(spelled, arguments[1::2])) + result, arguments[:-1:2]


@computes(np.einsum)
def _einsum(subscripts: Any, *arrays: Any, dtype: Any = None, optimize: Any = False) -> Any:
    if not isinstance(subscripts, str):
        subscripts, arrays = _from_sublists((subscripts, *arrays))
    b, given = session.builder(), list(map(as_array, arrays))
    labels, result = einsum.parse(subscripts, [array.ndim for array in given])
    found = operands.result(einsum.einsum(b, _promoted(given, dtype), labels, result))
    if len(given) == 1 and isinstance(found, Array) and set(labels[0]) == set(result):
        given[0].note_possible_view(found, "np.einsum of one operand")
    return found
