"""Linear recurrences that mix elements: `x = W @ x + b`, stencils, coupled vectors.

They become `rows <- rows @ matrix + offset`. A map along one axis takes the other axes as rows.
Any other map is applied to the identity matrix, with all the carries flattened into one row.
"""

import functools
from collections.abc import Mapping, Sequence

from tensorc.dialects import dims
from tensorc.dialects.ops.contractions import parse_equation
from tensorc.dialects.types import DType
from tensorc.passes.evolution import linearity, terms
from tensorc.passes.evolution.bounds import Conditions
from tensorc.passes.evolution.stacking import Stacker
from tensorc.passes.evolution.terms import Declined, Loop, Term

MAX_WIDTH = 2048
"""The side of the largest matrix that is squared."""
MAX_SPARSE_WIDTH = 256
"""The same for a map with no matmul in it, such as a stencil, whose trips cost far less."""


def solve(recurrences: Mapping[Term, tuple[Term, Term]], loop: Loop) -> list[Term]:
    """The sequence of each carry, given its first value and its next."""
    carries = list(recurrences)
    starts = [start for start, _ in recurrences.values()]
    splits = [_split(next, carries, loop) for _, next in recurrences.values()]
    maps, offsets = zip(*splits, strict=True)
    if len({term.dtype for term in carries}) > 1:
        raise Declined("coupled carries have different dtypes")
    values = (
        _along_one_axis(carries[0], starts[0], maps[0], offsets[0], loop) if not maps[1:] else []
    )
    values = values or _flattened(carries, starts, maps, offsets, loop)
    return [terms.sequence("linear", [value], loop) for value in values]


def _split(next: Term, carries: Sequence[Term], loop: Loop) -> tuple[Term, Term]:
    """`next` as a linear map of the carries plus an invariant offset."""

    @functools.cache
    def split(term: Term) -> tuple[Term, Term]:
        if term in carries:
            return term, terms.zeros_like(term)
        if not loop.varies(term):
            return terms.zeros_like(term), term
        group = linearity.linear_operands(term, loop.varies)
        if group is None or loop.moves_params(term):
            if term.name == "tc.cast" and term.is_float and term.args[0].is_float:
                raise Declined("tc.cast rounds on every trip; compute in the carry's dtype", term)
            if term.name.startswith("tc.") and set(carries) & set(terms.walk(term)):
                raise Declined(f"{term.name} is not linear with invariant coefficients", term)
            raise Declined("a linear recurrence has an input that changes from trip to trip", next)
        linear, offset = (
            linearity.apply_exactly(
                term, [split(x)[side] if n in group else x for n, x in enumerate(term.args)]
            )
            for side in (0, 1)
        )
        return linear, offset

    return split(next)


def _iterate(matrix: Term, offset: Term, start: Term, loop: Loop) -> Term:
    return terms.make("iterate", [terms.trip(loop), matrix, offset, start], start.type, exact=True)


def _identity(width: dims.Dim, dtype: DType) -> Term:
    if not isinstance(width, int):
        raise Declined("the width of a linear recurrence is known only at run time")
    if not 0 < width <= MAX_WIDTH:
        raise Declined(f"a linear recurrence has width {width}; the limit is {MAX_WIDTH}")
    positions = terms.op("tc.iota", [], shape=(width,))
    diagonal = terms.rounded("tc.eq", terms.reshape(positions, (width, 1)), positions)
    return terms.op("tc.cast", [diagonal], dtype=dtype)


def _along_one_axis(carry: Term, start: Term, map: Term, offset: Term, loop: Loop) -> list[Term]:
    for axis, width in enumerate(carry.shape):
        try:
            end, matrix = _matrix_along(map, axis, _identity(width, carry.dtype), loop)
        except Declined:
            continue
        if end == axis:
            last = len(carry.shape) - 1
            offset, start = (terms.move_axis(x, axis, last) for x in (offset, start))
            shape = (dims.product(start.shape[:-1]), width)
            rows = _iterate(matrix, terms.reshape(offset, shape), terms.reshape(start, shape), loop)
            return [terms.move_axis(terms.reshape(rows, start.shape), last, axis)]
    return []


def _matrix_along(map: Term, axis: int, identity: Term, loop: Loop) -> tuple[int, Term]:
    """Where `axis` ends up, and the matrix applied along it. The other axes keep their order."""

    @functools.cache
    def follow(term: Term) -> tuple[int, Term]:
        if term.name == "carry":
            return axis, identity
        found = {n: follow(arg) for n, arg in enumerate(term.args) if loop.varies(arg)}
        if len({place for place, _ in found.values()}) != 1:
            raise Declined("the map acts along two axes")
        position, (place, matrix) = next(iter(found.items()))
        source = term.args[position].shape
        if term.name == "tc.contract":
            return contracted(term, position, place, matrix)
        if term.name == "tc.reshape" and source[place:] == term.shape[-1:]:
            return len(term.shape) - 1, matrix
        if not term.is_elementwise:
            raise Declined("the map mixes rows")
        args = [found[n][1] if n in found else _row(x, place) for n, x in enumerate(term.args)]
        return place, linearity.apply_exactly(term, args)

    def contracted(term: Term, position: int, place: int, matrix: Term) -> tuple[int, Term]:
        *operands, result = parse_equation(term["equation"])
        moving, fixed, weights = operands[position], operands[1 - position], term.args[1 - position]
        summed = moving[place]
        made = fixed.replace(summed, "")
        is_plain = len(fixed) == 2 and len(made) == 1 and made in result and made not in moving
        if not is_plain or result.replace(made, "") != moving.replace(summed, ""):
            raise Declined("the map mixes rows")
        weights = terms.move_axis(weights, fixed.index(summed), 0)
        if matrix is not identity:
            weights = terms.op("tc.contract", [matrix, weights], True, equation="ik,kj->ij")
        return result.index(made), weights

    return follow(map)


def _row(coefficient: Term, axis: int) -> Term:
    """A coefficient that changes along `axis` alone, as a vector."""
    source = terms.compact(coefficient)
    shape = (1,) * (len(coefficient.shape) - len(source.shape)) + source.shape
    if any(size != 1 for size in shape[:axis] + shape[axis + 1 :]):
        raise Declined("the map differs from row to row")
    return terms.reshape(source, shape[axis : axis + 1]) if source.shape else source


def _flattened(
    carries: Sequence[Term],
    starts: Sequence[Term],
    maps: Sequence[Term],
    offsets: Sequence[Term],
    loop: Loop,
) -> list[Term]:
    width = sum(carry.type.size for carry in carries)
    is_sparse = all(term.name != "tc.contract" for term in terms.walk(*maps))
    if is_sparse and dims.is_nonnegative(width - MAX_SPARSE_WIDTH - 1):
        raise Declined(f"a linear map mixes {width} elements; the limit is {MAX_SPARSE_WIDTH}")

    def join(parts: Sequence[Term], rows: dims.Dim) -> Term:
        sizes = (carry.type.size for carry in carries)
        flat = [terms.reshape(part, (rows, n)) for part, n in zip(parts, sizes, strict=True)]
        return functools.reduce(lambda x, y: terms.op("tc.concat", [x, y], True, axis=1), flat)

    def separate(rows: Term, *leading: dims.Dim) -> list[Term]:
        parts = []
        first: dims.Dim = 0
        for carry in carries:
            part = terms.narrow(rows, 1, first, carry.type.size)
            parts.append(terms.reshape(part, (*leading, *carry.shape)))
            first += carry.type.size
        return parts

    basis = separate(_identity(width, carries[0].dtype), width)
    stacker = Stacker(loop, width, Conditions(loop), dict(zip(carries, basis, strict=True)))
    matrix = join([stacker.stack(map) for map in maps], width)
    return separate(_iterate(matrix, join(offsets, 1), join(starts, 1), loop))
