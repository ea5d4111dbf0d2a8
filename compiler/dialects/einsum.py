"""Einstein sums of any number of operands, as a chain of `tc.contract`."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence

from tensorc.dialects.builder import Builder, Value, broadcast_shapes
from tensorc.dialects.dims import Dim
from tensorc.dialects.ops.contractions import LABELS

Term = tuple[Value, str]
"""A tensor, and a label for each of its axes."""

TYPICAL_SIZE = 128
"""What a dynamic size counts as, when the order of products is chosen."""


def parse(subscripts: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """The labels of each operand and of the result, with `...` spelled out, or `ValueError`."""
    text = subscripts.replace(" ", "")
    term = r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*"
    given, arrow, result = text.partition("->")
    inputs = given.split(",")
    if len(inputs) != len(ranks) or not all(re.fullmatch(term, x) for x in (*inputs, result)):
        raise ValueError(f"the subscripts {subscripts!r} do not fit {len(ranks)} operands")
    hidden = [rank - len(x.replace("...", "")) for x, rank in zip(inputs, ranks, strict=True)]
    if any(n < 0 or (n and "..." not in x) for x, n in zip(inputs, hidden, strict=True)):
        raise ValueError(f"the subscripts {subscripts!r} do not fit ranks of {list(ranks)}")
    spare = "".join(label for label in LABELS if label not in text)[: max(hidden)]
    if not arrow:
        result = "..." + "".join(sorted(x for x in given if x.isalpha() and given.count(x) == 1))
    is_complete = "..." in result or not spare
    result = result.replace("...", spare)
    if not is_complete or len(set(result)) < len(result) or set(result) - set(given + spare):
        raise ValueError(f"the subscripts {subscripts!r} have no valid result")
    pairs = zip(inputs, hidden, strict=True)
    return [x.replace("...", spare[len(spare) - n :]) for x, n in pairs], result


def einsum(b: Builder, operands: Sequence[Value], labels: Sequence[str], result: str) -> Value:
    """Operands of one dtype, labelled as `parse` gives it. An axis of size 1 is stretched."""
    terms = [_without_repeats(b, term) for term in zip(operands, labels, strict=True)]
    sizes: dict[str, Dim] = {}
    for value, names in terms:
        for label, size in zip(names, b.shape(value), strict=True):
            [sizes[label]] = broadcast_shapes((sizes.get(label, 1),), (size,))
    terms = [(b.broadcast(x, [sizes[label] for label in names]), names) for x, names in terms]
    while len(terms) > 1:
        first, second, kept = _best_pair([names for _, names in terms], result, sizes)
        terms[first] = product(b, terms[first], terms.pop(second), kept), kept
    return _aligned(b, _summed(b, terms[0], result), result)


def _best_pair(terms: Sequence[str], result: str, sizes: Mapping[str, Dim]) -> tuple[int, int, str]:
    """The two terms whose product frees the most elements, and the labels that it keeps."""

    def count(labels: str) -> int:
        found = (sizes[label] for label in set(labels))
        return math.prod(size if isinstance(size, int) else TYPICAL_SIZE for size in found)

    choices = []
    for i, j in itertools.combinations(range(len(terms)), 2):
        both = terms[i] + terms[j]
        needed = result + "".join(names for n, names in enumerate(terms) if n not in (i, j))
        kept = "".join(dict.fromkeys(label for label in needed if label in both))
        choices.append((count(kept) - count(terms[i]) - count(terms[j]), count(both), i, j, kept))
    return min(choices)[2:]


def product(b: Builder, left: Term, right: Term, kept: str) -> Value:
    """The product of two terms, summed over the labels that are not `kept`."""
    (x, first), (y, second) = _summed(b, left, kept + right[1]), _summed(b, right, kept + left[1])
    if any(label not in kept for label in first):
        return b.contract(x, y, f"{first},{second}->{kept}")
    return b.mul(_aligned(b, (x, first), kept), _aligned(b, (y, second), kept))


def _summed(b: Builder, term: Term, wanted: str) -> Term:
    value, labels = term
    axes = [axis for axis, label in enumerate(labels) if label not in wanted]
    return b.reduce("add", value, axes), "".join(filter(wanted.count, labels))


def _aligned(b: Builder, term: Term, order: str) -> Value:
    """The term with its axes in `order`, and a size of 1 for each label that it lacks."""
    value, labels = term
    sizes = dict(zip(labels, b.shape(value), strict=True))
    value = b.transpose(value, [labels.index(label) for label in order if label in labels])
    return b.reshape(value, [sizes.get(label, 1) for label in order])


def _without_repeats(b: Builder, term: Term) -> Term:
    """A label that stands twice takes the diagonal."""
    value, labels = term
    for label in [label for label in dict.fromkeys(labels) if labels.count(label) > 1]:
        axes = [axis for axis, other in enumerate(labels) if other == label]
        sizes = [b.shape(value)[axis] for axis in axes]
        message = f"the axes labelled {label!r} must have one size, got {{}} and {{}}"
        for size in sizes:
            if isinstance(size - sizes[0], int) and size != sizes[0]:
                raise ValueError(message.format(sizes[0], size))
            b.require_equal(sizes[0], size, message)
        moved = b.transpose(value, [*axes, *(n for n in range(len(labels)) if n not in axes)])
        value = b.gather(moved, [b.iota(sizes[0])] * len(axes))
        labels = label + labels.replace(label, "")
    return value, labels
