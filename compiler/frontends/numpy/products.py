"""Sums of products: dot, tensordot, einsum and their kin."""

import operator
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorc.dialects import composites
from tensorc.dialects.builder import Value, broadcast_shapes
from tensorc.dialects.dims import Dim
from tensorc.dialects.ops.contractions import LABELS
from tensorc.frontends.numpy import frames, operands, session, ufuncs
from tensorc.frontends.numpy.dispatch import implements, invoke
from tensorc.frontends.numpy.operands import as_array, axes_argument
from tensorc.frontends.numpy.tracers import Array

_Term = tuple[Value, str]
"""A tensor, and a label for each of its axes."""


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
    return operands.new_array(_product((x, left), (y, "".join(right)), kept)[0])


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
    if a.ndim < 2 or n < 0:
        raise frames.refusal("np.linalg.matrix_power takes matrices, and a power of 0 or more")
    operands.require(a.shape[-1] == a.shape[-2], "np.linalg.matrix_power needs square matrices")
    if n == 0:
        return np.broadcast_to(invoke(np.eye, a.shape[-1], dtype=a.dtype), a.shape).copy()
    return ufuncs.repeated_product(operator.matmul, a, n)


@implements(np.cross)
def _cross(a: Any, b: Any) -> Any:
    a, b = as_array(a), as_array(b)
    if a.form.shape[-1:] != (3,) or b.form.shape[-1:] != (3,):
        raise frames.refusal("np.cross is supported on a last axis of size 3")
    pairs = ((1, 2), (2, 0), (0, 1))
    return np.stack([a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in pairs], -1)


def _product(left: _Term, right: _Term, kept: str) -> _Term:
    b = session.builder()
    (x, first), (y, second) = _summed(left, kept + right[1]), _summed(right, kept + left[1])
    if any(label not in kept for label in first):
        return b.contract(x, y, f"{first},{second}->{kept}"), kept
    return b.mul(_aligned((x, first), kept), _aligned((y, second), kept)), kept


def _summed(term: _Term, wanted: str) -> _Term:
    value, labels = term
    axes = [axis for axis, label in enumerate(labels) if label not in wanted]
    return session.builder().reduce("add", value, axes), "".join(filter(wanted.count, labels))


def _aligned(term: _Term, order: str) -> Value:
    """The term with its axes in `order`, and a size of 1 for each label that it lacks."""
    b = session.builder()
    value, labels = term
    sizes = dict(zip(labels, b.shape(value), strict=True))
    value = b.transpose(value, [labels.index(label) for label in order if label in labels])
    return b.reshape(value, [sizes.get(label, 1) for label in order])


def _without_repeats(term: _Term) -> _Term:
    """A label that stands twice takes the diagonal."""
    b = session.builder()
    value, labels = term
    for label in [label for label in dict.fromkeys(labels) if labels.count(label) > 1]:
        axes = [axis for axis, other in enumerate(labels) if other == label]
        array = operands.new_array(value)
        for axis in axes:
            is_square = array.shape[axis] == array.shape[axes[0]]
            operands.require(is_square, f"the axes labelled {label!r} must have one size")
        moved = b.transpose(value, [*axes, *(n for n in range(len(labels)) if n not in axes)])
        value = composites.take(b, moved, [b.iota(b.shape(moved)[0])] * len(axes))
        labels = label + labels.replace(label, "")
    return value, labels


def _parse(subscripts: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """The labels of each operand and of the result, with `...` spelled out."""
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


@implements(np.einsum, keeps_order=False)
def _einsum(subscripts: Any, *arrays: Any, dtype: Any = None, optimize: Any = False) -> Any:
    if not isinstance(subscripts, str):
        raise frames.refusal("np.einsum is supported with its subscripts as a string")
    b, given = session.builder(), list(map(as_array, arrays))
    labels, result = _parse(subscripts, [array.ndim for array in given])
    terms = list(map(_without_repeats, zip(_promoted(given, dtype), labels, strict=True)))
    sizes: dict[str, Dim] = {}
    for value, names in terms:
        for label, size in zip(names, b.shape(value), strict=True):
            [sizes[label]] = broadcast_shapes((sizes.get(label, 1),), (size,))
    terms = [(b.broadcast(x, [sizes[label] for label in names]), names) for x, names in terms]
    total, *rest = terms
    while rest:
        term, *rest = rest
        needed = result + "".join(names for _, names in rest)
        kept = dict.fromkeys(label for label in needed if label in total[1] + term[1])
        total = _product(total, term, "".join(kept))
    found = operands.result(_aligned(_summed(total, result), result))
    if len(given) == 1 and isinstance(found, Array) and set(labels[0]) == set(result):
        given[0].note_possible_view(found, "np.einsum of one operand")
    return found
