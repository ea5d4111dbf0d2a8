"""Determinants, linear systems and factorisations."""

import math
from collections.abc import Sequence

from tensorc.dialects import composites, dims, matrices
from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.diagnostics import InvalidOp
from tensorc.dialects.matrices import transposed
from tensorc.dialects.types import BOOL, F64, I64
from tensorc.frontends.torch.calls import Call, converts

converts("linalg_det")(lambda c, A: matrices.determinant(c.b, A))
converts("det")(lambda c, x: matrices.determinant(c.b, x))
converts("linalg_slogdet")(lambda c, A: matrices.signed_log_determinant(c.b, A))
converts("slogdet")(lambda c, x: matrices.signed_log_determinant(c.b, x))
converts("linalg_inv")(lambda c, A: matrices.inverse(c.b, A))
converts("inverse")(lambda c, x: matrices.inverse(c.b, x))
converts("geqrf")(lambda c, x: matrices.householder(c.b, x))


@converts("logdet")
def _logdet(c: Call, x: Value) -> Value:
    sign, logarithm = matrices.signed_log_determinant(c.b, x)
    return c.b.select(c.b.apply("lt", sign, 0), math.nan, logarithm)


def _turned(b: Builder, x: Value, is_turned: bool) -> Value:
    return transposed(b, x) if is_turned else x


def _info(b: Builder, is_sound: Value, check_errors: bool, message: str) -> Value:
    """LAPACK's report: 0, or the number from 1 of the first step that failed."""
    if check_errors:
        b.require(is_sound, message)
    last, never = b.rank(is_sound) - 1, 2**63 - 1
    steps = b.add(composites.positions(b, is_sound, last), 1)
    first = b.reduce("min", b.select(is_sound, never, steps), [last])
    return b.select(b.apply("eq", first, never), 0, first)


def _factored(b: Builder, x: Value, check_errors: bool) -> tuple[Value, Value, Value]:
    factored, pivots = matrices.lu(b, x)
    is_sound = b.apply("ne", matrices.diagonal(b, factored), 0)
    return factored, pivots, _info(b, is_sound, check_errors, matrices.SINGULAR)


@converts("linalg_inv_ex")
def _inverse(c: Call, A: Value, check_errors: bool) -> Sequence[Value]:
    factored, pivots, info = _factored(c.b, A, check_errors)
    return matrices.lu_solve(c.b, factored, pivots, matrices.identity_like(c.b, A)), info


@converts("linalg_solve_ex")
def _solve_with_info(c: Call, A: Value, B: Value, left: bool, check_errors: bool) -> list[Value]:
    b = c.b
    is_vector = c.result.ndim < b.rank(A)
    right = b.reshape(B, (*b.shape(B), 1)) if is_vector else _turned(b, B, not left)
    factored, pivots, info = _factored(b, _turned(b, A, not left), check_errors)
    found = matrices.lu_solve(b, factored, pivots, right)
    found = b.reshape(found, b.shape(found)[:-1]) if is_vector else _turned(b, found, not left)
    return [found, info]


@converts("linalg_solve")
def _solve(c: Call, A: Value, B: Value, left: bool) -> Value:
    return _solve_with_info(c, A, B, left, check_errors=True)[0]


@converts("linalg_solve_triangular")
def _solve_triangular(
    c: Call, x: Value, B: Value, upper: bool, left: bool, unitriangular: bool
) -> Value:
    b = c.b
    x, B = (_turned(b, matrix, not left) for matrix in (x, B))
    return _turned(b, matrices.solve_triangular(b, x, B, upper == left, unitriangular), not left)


@converts("triangular_solve")
def _triangular_solve(
    c: Call, x: Value, A: Value, upper: bool, transpose: bool, unitriangular: bool
) -> Sequence[Value]:
    b = c.b
    matrix = _turned(b, A, transpose)
    found = matrices.solve_triangular(b, matrix, x, upper != transpose, unitriangular)
    return found, b.broadcast(A, (*b.shape(found)[:-2], *b.shape(A)[-2:]))


@converts("linalg_cholesky", "cholesky")
def _cholesky(c: Call, x: Value, upper: bool) -> Value:
    return _turned(c.b, matrices.cholesky(c.b, _turned(c.b, x, upper)), upper)


@converts("linalg_cholesky_ex")
def _cholesky_with_info(c: Call, x: Value, upper: bool, check_errors: bool) -> Sequence[Value]:
    b = c.b
    factor = matrices.unchecked_cholesky(b, _turned(b, x, upper))
    is_sound = b.apply("lt", 0, matrices.diagonal(b, factor))
    return _turned(b, factor, upper), _info(b, is_sound, check_errors, matrices.INDEFINITE)


@converts("cholesky_solve")
def _cholesky_solve(c: Call, x: Value, input2: Value, upper: bool) -> Value:
    b, lower = c.b, _turned(c.b, input2, upper)
    halfway = matrices.solve_triangular(b, lower, x, upper=False)
    return matrices.solve_triangular(b, transposed(b, lower), halfway, upper=True)


@converts("cholesky_inverse")
def _cholesky_inverse(c: Call, x: Value, upper: bool) -> Value:
    c.b.require(c.b.apply("ne", matrices.diagonal(c.b, x), 0), matrices.SINGULAR)
    return _cholesky_solve(c, matrices.identity_like(c.b, x), x, upper)


@converts("linalg_lu_factor_ex")
def _lu_with_info(c: Call, A: Value, pivot: bool, check_errors: bool) -> list[Value]:
    if not pivot:
        raise InvalidOp("LU without pivoting is not supported, as in PyTorch on a CPU")
    factored, pivots, info = _factored(c.b, A, check_errors)
    return [factored, c.b.add(pivots, 1), info]


@converts("linalg_lu_factor")
def _lu_factor(c: Call, A: Value, pivot: bool) -> list[Value]:
    return _lu_with_info(c, A, pivot, check_errors=True)[:2]


def _checked_pivots(b: Builder, pivots: Value, factored: Value) -> Value:
    return composites.checked_index(b, b.sub(b.cast(pivots, I64), 1), b.shape(factored)[-2], False)


def _permutation(b: Builder, factored: Value, pivots: Value) -> Value:
    *batch, rows, _ = b.shape(factored)
    ones = matrices.identity_like(b, b.full((*batch, rows, rows), 0, F64))
    return transposed(b, matrices.exchange_rows(b, ones, _checked_pivots(b, pivots, factored)))


@converts("lu_unpack")
def _lu_unpack(
    c: Call, LU_data: Value, LU_pivots: Value, unpack_data: bool = True, unpack_pivots: bool = True
) -> list[Value]:
    b, rank = c.b, c.b.rank(LU_data)
    steps, nothing = dims.minimum(*b.shape(LU_data)[-2:]), b.full([0], 0, F64)
    left, top = (b.narrow(LU_data, axis, 0, steps) for axis in (rank - 1, rank - 2))
    lower = b.select(b.cast(matrices.identity_like(b, left), BOOL), 1, left)
    triangles = [matrices.triangle(b, lower, upper=False), matrices.triangle(b, top, upper=True)]
    permutation = _permutation(b, LU_data, LU_pivots) if unpack_pivots else nothing
    return [permutation, *(triangles if unpack_data else [nothing, nothing])]


@converts("linalg_lu")
def _lu(c: Call, A: Value, pivot: bool) -> list[Value]:
    factored, pivots, _ = _lu_with_info(c, A, pivot, check_errors=False)
    return _lu_unpack(c, factored, pivots)


@converts("linalg_lu_solve")
def _lu_solve(c: Call, LU: Value, pivots: Value, B: Value, left: bool, adjoint: bool) -> Value:
    b, right = c.b, _turned(c.b, B, not left)
    if left != adjoint:
        found = matrices.lu_solve(b, LU, _checked_pivots(b, pivots, LU), right)
        return _turned(b, found, not left)
    turned = transposed(b, LU)
    right = matrices.solve_triangular(b, turned, right, upper=False)
    right = matrices.solve_triangular(b, turned, right, upper=True, unit_diagonal=True)
    return _turned(b, composites.matmul(b, _permutation(b, LU, pivots), right), not left)


@converts("linalg_householder_product")
def _householder_product(c: Call, x: Value, tau: Value) -> Value:
    return matrices.reflect(c.b, x, tau, matrices.identity_like(c.b, x), backwards=True)


@converts("ormqr")
def _ormqr(c: Call, x: Value, input2: Value, input3: Value, left: bool, transpose: bool) -> Value:
    b = c.b
    product = matrices.reflect(b, x, input2, _turned(b, input3, not left), left != transpose)
    return _turned(b, product, not left)


@converts("linalg_qr")
def _qr(c: Call, A: Value, mode: str) -> Sequence[Value]:
    orthogonal, upper = matrices.qr(c.b, A, mode == "complete")
    return c.b.full([0], 0, F64) if mode == "r" else orthogonal, upper
