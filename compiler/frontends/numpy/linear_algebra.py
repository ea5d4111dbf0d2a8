"""`np.linalg`: norms, what elimination gives, and the array API's names for products."""

import functools
import math
from typing import Any

import numpy as np

from tensorc.dialects import matrices, types
from tensorc.dialects.builder import Value
from tensorc.dialects.types import F32, F64, DType
from tensorc.frontends.numpy import frames, operands, session
from tensorc.frontends.numpy.dispatch import computes, implements, invoke, viewing
from tensorc.frontends.numpy.operands import as_array, axes_argument
from tensorc.frontends.numpy.tracers import Array


def _floats(x: Any) -> Any:
    x = as_array(x)
    # To NumPy, bfloat16 is no float.
    return x if x.dtype.kind == "f" else x.astype(F64)


@implements(np.linalg.vector_norm)
def _vector_norm(x: Any, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    x = _floats(x)
    axes, sizes = axes_argument(axis, x.ndim), abs(x)
    if isinstance(ord, str):
        raise ValueError(f"{ord!r} is no norm of vectors")
    if ord is None or ord == 2:
        return np.sqrt((x * x).sum(axes, keepdims=keepdims))
    if ord == math.inf:
        return sizes.max(axes, keepdims=keepdims, initial=0)
    if ord == -math.inf:
        return sizes.min(axes, keepdims=keepdims)
    if ord == 0:
        return (x != 0).astype(x.dtype).sum(axes, keepdims=keepdims)
    return (sizes**ord).sum(axes, keepdims=keepdims) ** (1 / ord)


@implements(np.linalg.norm)
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = _floats(x)
    axes = axes_argument(axis, x.ndim)
    if len(axes) == 1 or (ord is None and axis is None):
        return _vector_norm(x, axis=axes, keepdims=keepdims, ord=ord)
    if len(axes) != 2:
        raise ValueError(f"a norm is over one or two axes, not {len(axes)}")
    if ord in (None, "fro"):
        return _vector_norm(x, axis=axes, keepdims=keepdims)
    if ord not in (1, -1, math.inf, -math.inf):
        raise frames.refusal(
            f"ord={ord!r} is not supported for matrices; there are 'fro', 1 and inf"
        )
    sums = abs(x).sum(axes[abs(ord) != 1], keepdims=True)
    if ord < 0:
        return sums.min(axes, keepdims=keepdims)
    return sums.max(axes, keepdims=keepdims, initial=0)


@implements(np.linalg.matrix_norm)
def _matrix_norm(x: Any, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    return _norm(x, ord, (-2, -1), keepdims)


def _common_dtype(*arrays: Array) -> DType:
    if any(types.is_float(a.dtype) and a.itemsize == 2 for a in arrays):
        raise TypeError("np.linalg takes no half-precision arrays; convert them with astype")
    return F32 if all(a.dtype == F32 for a in arrays) else F64


def _square(a: Any) -> Value:
    """`a` in the dtype of NumPy's result."""
    a = as_array(a)
    if a.ndim < 2:
        raise ValueError(f"expected square matrices, got {a.form}")
    operands.require(a.shape[-1] == a.shape[-2], "expected square matrices")
    return operands.tensor(a, _common_dtype(a))


@computes(np.linalg.det)
def _det(a: Any) -> Any:
    return operands.result(matrices.determinant(session.builder(), _square(a)))


@computes(np.linalg.slogdet)
def _slogdet(a: Any) -> Any:
    parts = matrices.signed_log_determinant(session.builder(), _square(a))
    return type(np.linalg.slogdet([[1]]))(*map(operands.result, parts))


@computes(np.linalg.solve)
def _solve(a: Any, b: Any) -> Any:
    a, right = as_array(a), as_array(b)
    if not right.ndim:
        raise ValueError("np.linalg.solve takes a vector or matrices on the right")
    square = _square(a.astype(_common_dtype(a, right)))
    columns = right[:, None] if right.ndim == 1 else right
    found = operands.new_array(matrices.solve(session.builder(), square, columns.emit()))
    return found[..., 0] if right.ndim == 1 else found


@computes(np.linalg.inv)
def _inv(a: Any) -> Any:
    return operands.new_array(matrices.inverse(session.builder(), _square(a)))


@computes(np.linalg.cholesky)
def _cholesky(a: Any, *, upper: bool = False) -> Any:
    lower = matrices.cholesky(session.builder(), _square(as_array(a).mT if upper else a))
    return operands.new_array(lower).mT if upper else operands.new_array(lower)


@computes(np.linalg.qr)
def _qr(a: Any, mode: str = "reduced") -> Any:
    a = as_array(a)
    if a.ndim < 2 or mode not in ("reduced", "complete", "r"):
        raise frames.refusal(
            "np.linalg.qr takes matrices, and the mode 'reduced', 'complete' or 'r'"
        )
    factors = matrices.qr(session.builder(), a.emit(), mode == "complete")
    q, r = (operands.new_array(x).astype(_common_dtype(a)) for x in factors)
    return r if mode == "r" else type(np.linalg.qr([[1]]))(q, r)


@computes(np.linalg.multi_dot)
def _multi_dot(arrays: Any) -> Any:
    if len(arrays) < 2:
        raise ValueError("np.linalg.multi_dot takes two arrays or more")
    return functools.reduce(functools.partial(invoke, np.dot), arrays)


@implements(np.linalg.outer)
def _outer(x1: Any, x2: Any) -> Any:
    if (as_array(x1).ndim, as_array(x2).ndim) != (1, 1):
        raise ValueError("np.linalg.outer takes two vectors")
    return invoke(np.outer, x1, x2)


@implements(np.linalg.trace)
def _trace(x: Any, *, offset: int = 0, dtype: Any = None) -> Any:
    return invoke(np.trace, x, offset, -2, -1, dtype)


@viewing(np.linalg.diagonal)
def _diagonal(x: Any, *, offset: int = 0) -> Any:
    return invoke(np.diagonal, x, offset, -2, -1)


implements(np.linalg.matmul)(lambda x1, x2: invoke(np.matmul, x1, x2))
