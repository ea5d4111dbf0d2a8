"""A shortcut for `rows = rows @ matrix` where nothing is negative, as in a Markov chain.

If one application multiplies every element of a row by a ratio between `low` and `high`, so does
every later one (Collatz and Wielandt). Once the two are close enough for the applications that are
left, those are one power of a number.
"""

from tensorc.dialects.builder import Value
from tensorc.dialects.types import F64
from tensorc.passes.evolution import powers
from tensorc.passes.evolution.wide import Number, Plain


def tolerance(numbers: Plain) -> float:
    """An eighth of an ulp of the widest type that `numbers` serves."""
    return 2.0**-55 if numbers.parts > 1 else 2.0**-26


def growth_of_rows(numbers: Plain, before: Number, after: Number) -> tuple[Number, Value]:
    """The ratio of each row, and how far from it, relatively, that of any element is."""
    b = numbers.b

    def total(x: Number) -> Number:
        sums = numbers.sum("tc.reduce", [x], combiner="add", axes=(1,))
        return tuple(b.reshape(part, (*b.shape(part), 1)) for part in sums)

    mass, *rest = total(before)
    ratio = numbers.div(total(after), (b.select(b.apply("eq", mass, 0), 1, mass), *rest))
    expected = numbers.mul(before, ratio)
    gap = b.apply("abs", numbers.sub(after, expected)[0])
    # Near the subnormals a product is too coarse to tell.
    spread = b.select(b.apply("lt", 2.0**-900, expected[0]), b.div(gap, expected[0]), float("inf"))
    is_empty = b.apply("and", b.apply("eq", before[0], 0), b.apply("eq", after[0], 0))
    return ratio, powers.peak(b, b.select(is_empty, 0, spread))


def drift(numbers: Plain, spread: Value, left: Value) -> Value:
    """The relative error of taking one ratio for all of the applications that are `left`."""
    return numbers.b.mul(spread, numbers.b.cast(left, F64))
