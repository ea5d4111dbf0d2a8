"""Symbolic integers: sizes, offsets and loop indices.

    Dim  = int | Expr
    Expr = a polynomial over atoms, with integer coefficients
    Atom = Symbol | a // b | min(a, b) | max(a, b)

Constructors return one canonical form, so `==` means "provably equal", and a constant is always a
plain int. A remainder is spelled `a - b * (a // b)`: splitting an index into digits and joining
them again then cancels with no rule of its own. Divisors are never negative, and a divisor of
zero counts as one. Values are assumed not to wrap.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

PROOF_DEPTH = 10
"""How many atoms `is_nonnegative` replaces by their bounds before it gives up."""
PROOF_STEPS = 200
"""And how many claims it tries in all, since each min or max doubles the cases."""

_serials = itertools.count()
_MAX_VERDICTS = 4096
_verdicts: dict[tuple[Any, ...], bool] = {}
"""Type rules make the same claims over and over. A key, unlike its claim, keeps no IR alive."""


class Atom:
    """An indivisible factor. `key` orders atoms so that each follows those it is built from."""

    def __init__(self, key: tuple[Any, ...]) -> None:
        self.key = key
        self._hash = hash(key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Atom) and self.key == other.key

    @property
    def expr(self) -> Expr:
        return Expr({(self,): 1})


class Symbol(Atom):
    """An unknown with inclusive bounds. `origin` tells its creator where its value comes from."""

    def __init__(
        self, name: str, lower: Dim | None = None, upper: Dim | None = None, origin: Any = None
    ) -> None:
        super().__init__((0, 0, next(_serials)))
        self.name, self.lower, self.upper, self.origin = name, lower, upper, origin

    def __repr__(self) -> str:
        return self.name


class Compound(Atom):
    """`operator(left, right)`, where the operator is "//", "min" or "max"."""

    def __init__(self, operator: str, left: Dim, right: Dim) -> None:
        height = 1 + max(atom.key[0] for atom in (*atoms(left), *atoms(right)))
        super().__init__((height, operator, _key(left), _key(right)))
        self.operator, self.left, self.right = operator, left, right

    def __repr__(self) -> str:
        if self.operator == "//":
            return f"(({self.left}) // ({self.right}))"
        return f"{self.operator}({self.left}, {self.right})"


Monomial: TypeAlias = tuple[Atom, ...]


class Expr:
    """A polynomial that is not constant."""

    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        ranked = sorted(((_rank(monomial), monomial) for monomial in terms), reverse=True)
        self.terms = {monomial: terms[monomial] for _, monomial in ranked}
        self.key = tuple([(rank, terms[monomial]) for rank, monomial in ranked])

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self.key == other.key

    def __add__(self, other: Dim) -> Dim:
        if isinstance(other, int) and not other:
            return self
        return _collect([*self.terms.items(), *terms(other).items()])

    def __mul__(self, other: Dim) -> Dim:
        if isinstance(other, int):
            return self._scaled(other) if other else 0
        return _collect(
            (tuple(sorted(left + right, key=lambda atom: atom.key)), a * b)
            for left, a in self.terms.items()
            for right, b in terms(other).items()
        )

    def _scaled(self, factor: int) -> Expr:
        """The terms keep their order, so this need not sort them again."""
        if factor == 1:
            return self
        scaled = Expr.__new__(Expr)
        scaled.terms = {monomial: c * factor for monomial, c in self.terms.items()}
        scaled.key = tuple([(rank, c * factor) for rank, c in self.key])
        return scaled

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return _floor_divide(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _floor_divide(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - other * (self // other)

    def __rmod__(self, other: Dim) -> Dim:
        return other - self * (other // self)

    def __repr__(self) -> str:
        parts = []
        for monomial, coefficient in self.terms.items():
            factors = [repr(atom) for atom in monomial]
            if abs(coefficient) != 1 or not factors:
                factors.insert(0, str(abs(coefficient)))
            parts.append(("- " if coefficient < 0 else "+ ") + "*".join(factors))
        return " ".join(parts).removeprefix("+ ")


Dim: TypeAlias = int | Expr
Shape: TypeAlias = tuple[Dim, ...]


def terms(dim: Dim) -> Mapping[Monomial, int]:
    if isinstance(dim, Expr):
        return dim.terms
    return {(): dim} if dim else {}


def atoms(dim: Dim) -> list[Atom]:
    """The factors of `dim`'s terms, each once, without looking inside them."""
    return list(dict.fromkeys(atom for monomial in terms(dim) for atom in monomial))


def symbols(dim: Dim) -> Iterator[Symbol]:
    for atom in atoms(dim):
        if isinstance(atom, Compound):
            yield from symbols(atom.left)
            yield from symbols(atom.right)
        elif isinstance(atom, Symbol):
            yield atom


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for dim in dims:
        result = result * dim
    return result


def ceil_divide(numerator: Dim, divisor: Dim) -> Dim:
    return (numerator + divisor - 1) // divisor


def minimum(left: Dim, right: Dim) -> Dim:
    if is_nonnegative(right - left):
        return left
    if is_nonnegative(left - right):
        return right
    return Compound("min", *sorted((left, right), key=_key)).expr


def maximum(left: Dim, right: Dim) -> Dim:
    if is_nonnegative(right - left):
        return right
    if is_nonnegative(left - right):
        return left
    for outer, other in ((left, right), (right, left)):
        # max(max(a, b) + c, d) is max(a + c, d) when b + c <= d.
        inner = next(iter(atoms(outer)), None)
        if isinstance(inner, Compound) and inner.operator == "max":
            shift = outer - inner.expr
            for kept, lost in ((inner.left, inner.right), (inner.right, inner.left)):
                if isinstance(shift, int) and is_nonnegative(other - lost - shift):
                    return maximum(kept + shift, other)
    return Compound("max", *sorted((left, right), key=_key)).expr


def clamp(dim: Dim, low: Dim, high: Dim) -> Dim:
    return minimum(maximum(dim, low), high)


def substitute(dim: Dim, values: Mapping[Atom, Dim]) -> Dim:
    def replace(atom: Atom) -> Dim:
        if atom in values:
            return values[atom]
        if isinstance(atom, Compound):
            left, right = substitute(atom.left, values), substitute(atom.right, values)
            return _OPERATORS[atom.operator](left, right)
        return atom.expr

    return sum(c * product(map(replace, monomial)) for monomial, c in terms(dim).items())


def split_linear(dim: Dim, symbol: Symbol) -> tuple[Dim, Dim] | None:
    """(slope, rest) with `dim == slope * symbol + rest` and neither holding the symbol."""
    slope, rest = _split(dim, symbol)
    if symbol in symbols(slope) or symbol in symbols(rest):
        return None
    return slope, rest


def linearize(index: Iterable[Dim], shape: Iterable[Dim]) -> Dim:
    """The row-major position of `index`."""
    position: Dim = 0
    for digit, size in zip(index, shape, strict=True):
        position = position * size + digit
    return position


def delinearize(position: Dim, shape: Shape) -> Shape:
    """The index at a row-major position that lies inside `shape`."""
    index: list[Dim] = []
    outer: Dim = 0
    for axis, size in enumerate(shape):
        prefix = outer if size == 1 else _floor_divide(position, product(shape[axis + 1 :]))
        index.append(prefix - outer * size)
        outer = prefix
    return tuple(index)


def reshaped(index: Shape, shape: Shape, other: Shape) -> Shape:
    """The index into `other` of the element at `index` in `shape`. Both have the same size.

    Axes that end together are converted on their own, which leaves less for divisions to cancel.
    """
    if shape == other:
        return index
    cuts = {product(other[axis:]): axis for axis in range(1, len(other))}
    for axis in reversed(range(1, len(shape))):
        if (size := product(shape[axis:])) != 0 and (cut := cuts.get(size)):
            inner = delinearize(linearize(index[axis:], shape[axis:]), other[cut:])
            return reshaped(index[:axis], shape[:axis], other[:cut]) + inner
    return delinearize(linearize(index, shape), other)


def is_nonnegative(dim: Dim) -> bool:
    """True only if `dim >= 0` for all values of its symbols. False means "not proved"."""
    if isinstance(dim, int):
        return dim >= 0
    least = _least_if_linear(dim)
    if least is not None:
        return least >= 0
    verdict = _verdicts.get(dim.key)
    if verdict is None:
        if len(_verdicts) >= _MAX_VERDICTS:
            _verdicts.clear()
        verdict = _verdicts[dim.key] = _prove(dim, PROOF_DEPTH, itertools.count())
    return verdict


def _least_if_linear(dim: Expr) -> int | None:
    """Most claims are sums of loop indices with constant bounds, and need no search."""
    least = 0
    for monomial, coefficient in dim.terms.items():
        bound: Dim | None = 1
        if monomial:
            symbol = monomial[0]
            if len(monomial) > 1 or not isinstance(symbol, Symbol):
                return None
            bound = symbol.lower if coefficient > 0 else symbol.upper
        if not isinstance(bound, int):
            return None
        least += coefficient * bound
    return least


def _prove(dim: Dim, depth: int, steps: Iterator[int]) -> bool:
    if isinstance(dim, int):
        return dim >= 0
    if depth == 0 or next(steps) >= PROOF_STEPS:
        return False

    def proves(claim: Dim) -> bool:
        return _prove(claim, depth - 1, steps)

    atom = max(atoms(dim), key=lambda atom: atom.key)
    slope, rest = _split(dim, atom)
    rising = proves(slope)
    if not rising and not proves(-slope):
        return False
    if isinstance(atom, Symbol):
        bound = atom.lower if rising else atom.upper
        return bound is not None and proves(slope * bound + rest)
    assert isinstance(atom, Compound)
    if atom.operator != "//":
        one_suffices = (atom.operator == "max") == rising
        cases = (proves(slope * side + rest) for side in (atom.left, atom.right))
        return any(cases) if one_suffices else all(cases)
    if rising and proves(atom.left) and proves(rest):
        return True
    if not isinstance(atom.right, int):
        return False
    # Multiply through by the divisor d, using n - d + 1 <= d * (n // d) <= n.
    multiple = atom.left - atom.right + 1 if rising else atom.left
    return proves(slope * multiple + atom.right * rest + atom.right - 1)


def when_nonzero(dim: Dim) -> Dim:
    """A form of `dim` that is equal to it unless it is zero: `n - 1` for `max(n - 1, 0)`."""
    outer = [atom for atom in atoms(dim) if isinstance(atom, Compound)]
    for atom in (*outer, *(inner for each in outer for inner in atoms(each.left))):
        if not isinstance(atom, Compound) or (atom.operator, atom.left) != ("max", 0):
            continue
        if substitute(dim, {atom: 0}) == 0:
            return substitute(dim, {atom: atom.right})
    return dim


def is_within(dim: Dim, size: Dim) -> bool:
    """Whether `0 <= dim < size` is proved."""
    return is_nonnegative(dim) and is_nonnegative(size - 1 - dim)


def _rank(monomial: Monomial) -> tuple[Any, ...]:
    return (len(monomial), tuple([atom.key for atom in monomial]))


def _key(dim: Dim) -> tuple[Any, ...]:
    return dim.key if isinstance(dim, Expr) else ((_rank(()), dim),)


def _collect(items: Iterable[tuple[Monomial, int]]) -> Dim:
    sums: dict[Monomial, int] = {}
    for monomial, coefficient in items:
        sums[monomial] = sums.get(monomial, 0) + coefficient
    sums = {monomial: coefficient for monomial, coefficient in sums.items() if coefficient}
    return Expr(sums) if any(sums) else sums.get((), 0)


def _without(monomial: Monomial, factors: Monomial) -> Monomial | None:
    remaining = list(monomial)
    for factor in factors:
        if factor not in remaining:
            return None
        remaining.remove(factor)
    return tuple(remaining)


def _split(dim: Dim, atom: Atom) -> tuple[Dim, Dim]:
    slope, rest = [], []
    for monomial, coefficient in terms(dim).items():
        if (cofactor := _without(monomial, (atom,))) is None:
            rest.append((monomial, coefficient))
        else:
            slope.append((cofactor, coefficient))
    return (_collect(slope), _collect(rest)) if slope else (0, dim)


def _divide(numerator: Dim, divisor: Dim) -> tuple[Dim, Dim]:
    """Polynomial long division: (quotient, remainder)."""
    if isinstance(divisor, int):
        return _divide_by_constant(numerator, divisor)
    leading, scale = next(iter(divisor.terms.items()))
    quotient: Dim = 0
    while True:
        part = _collect(
            (cofactor, coefficient // scale)
            for monomial, coefficient in terms(numerator).items()
            if (cofactor := _without(monomial, leading)) is not None
            and (coefficient % scale == 0 or not monomial)
        )
        if part == 0:
            return quotient, numerator
        quotient, numerator = quotient + part, numerator - part * divisor
        if len(terms(divisor)) == 1:
            return quotient, numerator


def _divide_by_constant(numerator: Dim, divisor: int) -> tuple[Dim, Dim]:
    quotient, remainder = [], []
    for monomial, coefficient in terms(numerator).items():
        is_whole = not monomial or coefficient % divisor == 0
        times, rest = divmod(coefficient, divisor) if is_whole else (0, coefficient)
        quotient.append((monomial, times))
        remainder.append((monomial, rest))
    return _collect(quotient), _collect(remainder)


def _common_factor(divisor: Dim, monomial: Monomial, coefficient: int) -> Dim:
    [(factors, scale)] = terms(divisor).items()
    shared = tuple(atom for atom in dict.fromkeys(factors) if atom in monomial)
    return _collect([(shared, math.gcd(scale, coefficient))])


def _floor_divide(numerator: Dim, divisor: Dim) -> Dim:
    if divisor in (0, 1):
        return numerator
    if isinstance(divisor, int):
        if divisor < 0:
            return _floor_divide(-numerator, -divisor)
        if isinstance(numerator, int):
            return numerator // divisor
    quotient, remainder = _divide(numerator, divisor)
    if remainder == 0 or is_within(remainder, divisor):
        return quotient
    if len(terms(divisor)) > 1:
        return Compound("//", numerator, divisor).expr
    # (g*a + r) // (g*d) is a // d when r lies below g.
    common = {_common_factor(divisor, *term) for term in terms(remainder).items()}
    for factor in sorted(common - {1}, key=_key, reverse=True):
        high, low = _divide(remainder, factor)
        if is_within(low, factor):
            return quotient + _floor_divide(high, _divide(divisor, factor)[0])
    # (-17 * a) // 9 is -2 * a when a lies below 9.
    if isinstance(divisor, int) and any(c < 0 for c in terms(remainder).values()):
        low = _collect((monomial, c % divisor) for monomial, c in terms(remainder).items())
        if is_within(low, divisor):
            return quotient + _divide(remainder - low, divisor)[0]
    inner = next(iter(atoms(remainder)), None)
    if isinstance(inner, Compound) and inner.operator == "//" and remainder == inner.expr:
        return quotient + _floor_divide(inner.left, inner.right * divisor)
    return quotient + Compound("//", remainder, divisor).expr


_OPERATORS: dict[str, Callable[[Dim, Dim], Dim]] = {
    "//": _floor_divide,
    "min": minimum,
    "max": maximum,
}
