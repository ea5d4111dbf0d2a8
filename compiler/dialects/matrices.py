"""Factorisations of small matrices, as loops with one trip for each column.

Matrices are the last two axes, and the others are a batch. All work is done in float64. A trip
touches the whole matrix, so this suits the sizes found inside models, up to some hundreds.
"""

from tensorc.dialects import composites, dims
from tensorc.dialects.builder import Builder, Value, broadcast_shapes
from tensorc.dialects.dims import Dim
from tensorc.dialects.types import F64, I64

ROWS, COLUMNS = -2, -1
SINGULAR = "the matrix is singular"
INDEFINITE = "the matrix is not positive definite"


def transposed(b: Builder, x: Value) -> Value:
    rank = b.rank(x)
    return b.transpose(x, [*range(rank - 2), rank - 1, rank - 2])


def identity_like(b: Builder, x: Value) -> Value:
    ones = b.apply("eq", _numbers(b, x, ROWS), _numbers(b, x, COLUMNS))
    return b.broadcast(b.cast(ones, b.dtype(x)), b.shape(x))


def diagonal(b: Builder, x: Value) -> Value:
    steps = b.iota(dims.minimum(*b.shape(x)[-2:]))
    return b.gather(x, [steps, steps], b.rank(x) - 2)


def triangle(b: Builder, x: Value, upper: bool) -> Value:
    """`x` with zeros on the other side of its diagonal."""
    first, second = (ROWS, COLUMNS) if upper else (COLUMNS, ROWS)
    return b.select(b.apply("le", _numbers(b, x, first), _numbers(b, x, second)), x, 0)


def _numbers(b: Builder, x: Value, axis: int) -> Value:
    return composites.positions(b, x, b.rank(x) + axis)


def _past(b: Builder, x: Value, axis: int, step: Dim) -> Value:
    """How far each row or column is past the one of this trip."""
    return b.sub(_numbers(b, x, axis), b.from_dim(step))


def _line(b: Builder, x: Value, axis: int, position: Dim) -> Value:
    return b.narrow(x, b.rank(x) + axis, position, 1)


def _with_batch(b: Builder, *matrices: Value) -> list[Value]:
    batch = broadcast_shapes(*(b.shape(x)[:-2] for x in matrices))
    return [b.broadcast(b.cast(x, F64), (*batch, *b.shape(x)[-2:])) for x in matrices]


def _require_square(b: Builder, x: Value) -> None:
    rows, columns = b.shape(x)[-2:]
    b.require_equal(rows, columns, "expected square matrices, got {} rows and {} columns")


def _swap_rows(b: Builder, x: Value, row: Dim, other: Value) -> Value:
    """`x` with one row exchanged for `other`, which has a matrix of one element for each."""
    here, numbers = b.from_dim(row), _numbers(b, x, ROWS)
    order = b.select(b.apply("eq", numbers, other), here, numbers)
    order = b.select(b.apply("eq", numbers, here), other, order)
    return composites.take_along(b, x, b.broadcast(order, b.shape(x)), b.rank(x) - 2)


def lu(b: Builder, x: Value) -> tuple[Value, Value]:
    """Elimination with partial pivoting, laid out as by LAPACK, in float64.

    The first result has U on and above the diagonal, and L below. The second has, for each step,
    the row that was exchanged with that step's, counted from 0.
    """
    *batch, rows, columns = b.shape(x)
    steps, x = dims.minimum(rows, columns), b.cast(x, F64)
    pivots = b.full((*batch, steps, 1), 0, I64)

    def eliminate(step: Dim, carried: list[Value]) -> list[Value]:
        x, pivots = carried
        down, across = _past(b, x, ROWS, step), _past(b, x, COLUMNS, step)
        sizes = b.select(b.apply("lt", down, 0), -1, b.apply("abs", _line(b, x, COLUMNS, step)))
        chosen = b.reshape(composites.arg_extreme(b, "max", sizes, len(batch)), (*batch, 1, 1))
        x = _swap_rows(b, x, step, chosen)
        row, column = _line(b, x, ROWS, step), _line(b, x, COLUMNS, step)
        pivot = _line(b, row, COLUMNS, step)
        factors = b.div(column, b.select(b.apply("eq", pivot, 0), 1, pivot))
        reduced = b.select(b.apply("eq", across, 0), factors, b.sub(x, b.mul(factors, row)))
        is_open = b.apply("and", b.apply("lt", 0, down), b.apply("le", 0, across))
        pivots = b.select(b.apply("eq", _past(b, pivots, ROWS, step), 0), chosen, pivots)
        return [b.select(is_open, reduced, x), pivots]

    if 0 not in b.shape(x):
        x, pivots = b.for_loop(0, steps, 1, [x, pivots], eliminate)
    return x, b.reshape(pivots, (*batch, steps))


def _determinant_factors(b: Builder, x: Value) -> Value:
    _require_square(b, x)
    factored, pivots = lu(b, x)
    factors = diagonal(b, factored)
    is_kept = b.apply("eq", pivots, _numbers(b, pivots, COLUMNS))
    return b.select(is_kept, factors, b.apply("neg", factors))


def determinant(b: Builder, x: Value) -> Value:
    return b.cast(b.reduce("mul", _determinant_factors(b, x), [b.rank(x) - 2]), b.dtype(x))


def signed_log_determinant(b: Builder, x: Value) -> tuple[Value, Value]:
    factors, last = _determinant_factors(b, x), [b.rank(x) - 2]
    signs = b.sub(b.cast(b.apply("lt", 0, factors), F64), b.cast(b.apply("lt", factors, 0), F64))
    logarithm = b.reduce("add", b.apply("log", b.apply("abs", factors)), last)
    return b.cast(b.reduce("mul", signs, last), b.dtype(x)), b.cast(logarithm, b.dtype(x))


def solve_triangular(
    b: Builder, x: Value, right: Value, upper: bool, unit_diagonal: bool = False
) -> Value:
    """The `y` of `x @ y == right`, in float64. Only one triangle of `x` is read."""
    _require_square(b, x)
    x, right = _with_batch(b, x, right)
    size = b.shape(x)[ROWS]
    b.require_equal(size, b.shape(right)[ROWS], "{} equations cannot have {} right sides")

    def substitute(trip: Dim, carried: list[Value]) -> list[Value]:
        (rest,), step = carried, size - 1 - trip if upper else trip
        column, solved = _line(b, x, COLUMNS, step), _line(b, rest, ROWS, step)
        solved = solved if unit_diagonal else b.div(solved, _line(b, column, ROWS, step))
        down = _past(b, rest, ROWS, step)
        is_open = b.apply("lt", down, 0) if upper else b.apply("lt", 0, down)
        rest = b.select(is_open, b.sub(rest, b.mul(column, solved)), rest)
        return [b.select(b.apply("eq", down, 0), solved, rest)]

    return right if 0 in b.shape(right) else b.for_loop(0, size, 1, [right], substitute)[0]


def exchange_rows(b: Builder, x: Value, pivots: Value) -> Value:
    """`x` with the rows exchanged as `lu` did."""
    batch = broadcast_shapes(b.shape(x)[:-2], b.shape(pivots)[:-1])
    x = b.broadcast(x, (*batch, *b.shape(x)[-2:]))
    pivots = b.reshape(pivots, (*b.shape(pivots), 1))
    if 0 in (*b.shape(x), *b.shape(pivots)):
        return x

    def exchange(step: Dim, carried: list[Value]) -> list[Value]:
        return [_swap_rows(b, carried[0], step, _line(b, pivots, ROWS, step))]

    return b.for_loop(0, b.shape(pivots)[ROWS], 1, [x], exchange)[0]


def lu_solve(b: Builder, factored: Value, pivots: Value, right: Value) -> Value:
    """The `y` of `x @ y == right` from `lu(x)`, in float64."""
    right = exchange_rows(b, right, pivots)
    right = solve_triangular(b, factored, right, upper=False, unit_diagonal=True)
    return solve_triangular(b, factored, right, upper=True)


def solve(b: Builder, x: Value, right: Value) -> Value:
    """The `y` of `x @ y == right`. A singular matrix ends the call."""
    factored, pivots = lu(b, x)
    b.require(b.apply("ne", diagonal(b, factored), 0), SINGULAR)
    return b.cast(lu_solve(b, factored, pivots, right), b.dtype(x))


def inverse(b: Builder, x: Value) -> Value:
    return solve(b, x, identity_like(b, x))


def cholesky(b: Builder, x: Value) -> Value:
    """The lower factor from the lower triangle. A matrix that has none ends the call."""
    factor = unchecked_cholesky(b, x)
    b.require(b.apply("lt", 0, diagonal(b, factor)), INDEFINITE)
    return b.cast(factor, b.dtype(x))


def unchecked_cholesky(b: Builder, x: Value) -> Value:
    """In float64. Where a matrix is not positive definite, the diagonal holds a zero or a NaN."""
    _require_square(b, x)

    def eliminate(step: Dim, carried: list[Value]) -> list[Value]:
        (x,) = carried
        column, across = _line(b, x, COLUMNS, step), _past(b, x, COLUMNS, step)
        column = b.div(column, b.apply("sqrt", _line(b, column, ROWS, step)))
        x = b.select(b.apply("lt", 0, across), b.sub(x, b.mul(column, transposed(b, column))), x)
        return [b.select(b.apply("eq", across, 0), column, x)]

    x = b.cast(x, F64)
    if 0 not in b.shape(x):
        (x,) = b.for_loop(0, b.shape(x)[ROWS], 1, [x], eliminate)
    return triangle(b, x, upper=False)


def reflect(b: Builder, reflectors: Value, scales: Value, x: Value, backwards: bool) -> Value:
    """`Q @ x` if `backwards`, else `Q.T @ x`, for the Q from `householder`. In float64."""
    reflectors, x = _with_batch(b, reflectors, x)
    count = b.shape(scales)[-1]
    scales = b.reshape(b.cast(scales, F64), (*b.shape(scales), 1))
    if count == 0 or 0 in b.shape(x):
        return x

    def apply_one(trip: Dim, carried: list[Value]) -> list[Value]:
        step = count - 1 - trip if backwards else trip
        column, scale = _line(b, reflectors, COLUMNS, step), _line(b, scales, ROWS, step)
        return [_reflected(b, carried[0], column, scale, step)]

    return b.for_loop(0, count, 1, [x], apply_one)[0]


def _reflected(b: Builder, x: Value, column: Value, scale: Value, step: Dim) -> Value:
    down = _past(b, x, ROWS, step)
    normal = b.select(b.apply("lt", 0, down), column, b.cast(b.apply("eq", down, 0), F64))
    overlap = b.reduce("add", b.mul(normal, x), [b.rank(x) - 2], keepdims=True)
    return b.sub(x, b.mul(normal, b.mul(overlap, scale)))


def householder(b: Builder, x: Value) -> tuple[Value, Value]:
    """QR with LAPACK's signs and layout, in float64: R above the reflectors, and their scales."""
    *batch, rows, columns = b.shape(x)
    steps, x = dims.minimum(rows, columns), b.cast(x, F64)
    scales = b.full((*batch, steps, 1), 0, F64)

    def clear_column(step: Dim, carried: list[Value]) -> list[Value]:
        x, scales = carried
        down, across = _past(b, x, ROWS, step), _past(b, x, COLUMNS, step)
        column, is_below = _line(b, x, COLUMNS, step), b.apply("lt", 0, down)
        head, squares = _line(b, column, ROWS, step), b.select(is_below, b.mul(column, column), 0)
        tail = b.reduce("add", squares, [len(batch)], keepdims=True)
        length = b.apply("copysign", b.apply("sqrt", b.add(tail, b.mul(head, head))), head)
        is_clear, gap = b.apply("eq", tail, 0), b.add(head, length)
        scale = b.select(is_clear, 0, b.div(gap, length))
        column = b.select(is_clear, 0, b.div(column, gap))
        x = b.select(b.apply("le", 0, across), _reflected(b, x, column, scale, step), x)
        x = b.select(b.apply("and", is_below, b.apply("eq", across, 0)), column, x)
        return [x, b.select(b.apply("eq", _past(b, scales, ROWS, step), 0), scale, scales)]

    if 0 not in b.shape(x):
        x, scales = b.for_loop(0, steps, 1, [x, scales], clear_column)
    return x, b.reshape(scales, (*batch, steps))


def qr(b: Builder, x: Value, is_complete: bool) -> tuple[Value, Value]:
    """Q and R in float64. A complete Q is square."""
    *batch, rows, columns = b.shape(x)
    kept = rows if is_complete else dims.minimum(rows, columns)
    packed, scales = householder(b, x)
    upper = triangle(b, b.narrow(packed, len(batch), 0, kept), upper=True)
    ones = identity_like(b, b.full((*batch, rows, kept), 0, F64))
    return reflect(b, packed, scales, ones, backwards=True), upper
