"""Sequences and optionals. They exist only at compile time, as lists and None."""

from collections.abc import Sequence

import numpy as np

from tensorc.dialects import composites
from tensorc.dialects.builder import Value
from tensorc.dialects.diagnostics import InvalidOp
from tensorc.dialects.dims import Dim
from tensorc.dialects.types import I64
from tensorc.frontends.onnx import subgraphs
from tensorc.frontends.onnx.calls import MAX_SIZES, Call, converts
from tensorc.frontends.onnx.ops_movement import split
from tensorc.frontends.onnx.tensors import Item, Stored


def _sequence(c: Call) -> list[Item]:
    items = c.inputs[0]
    if not isinstance(items, list):
        raise InvalidOp("the first input must be a sequence")
    return list(items)


def _position(c: Call, index: int, length: int, last: int) -> int:
    """`last` is the highest position allowed, and the default."""
    if c.has(index) and c.constant(index).size != 1:
        raise InvalidOp(f"the position must be one number, got {c.constant(index).size}")
    position = c.ints(index)[0] if c.has(index) else last
    if not -length <= position <= last:
        raise InvalidOp(f"position {position} is out of range for a sequence of {length}")
    return position + length if position < 0 else position


def stack(c: Call, items: Sequence[Item], axis: int) -> Value:
    """Join tensors along a new axis."""
    b, parts = c.b, list(map(c.scope.session.tensor, items))
    parts = [b.reshape(x, (*b.shape(x)[:axis], 1, *b.shape(x)[axis:])) for x in parts]
    return b.concat(parts, axis)


@converts("SequenceEmpty", "SequenceConstruct")
def _construct(c: Call) -> list[Item]:
    return [list(c.inputs)]


@converts("SequenceLength")
def _length(c: Call) -> Stored:
    return Stored(np.array(len(_sequence(c)), I64))


@converts("SequenceAt")
def _at(c: Call) -> list[Item]:
    b, items = c.b, _sequence(c)
    types = {b.type(c.scope.session.tensor(item)) for item in items} if c.known(1) is None else ()
    if len(types) == 1:
        return [composites.take(b, stack(c, items, 0), [b.reshape(c.tensor(1), ())])]
    return [items[_position(c, 1, len(items), len(items) - 1)]]


@converts("SequenceInsert")
def _insert(c: Call) -> list[Item]:
    items = _sequence(c)
    items.insert(_position(c, 2, len(items), len(items)), c.inputs[1])
    return [items]


@converts("SequenceErase")
def _erase(c: Call) -> list[Item]:
    items = _sequence(c)
    del items[_position(c, 1, len(items), len(items) - 1)]
    return [items]


@converts("ConcatFromSequence")
def _concat(c: Call) -> Value:
    parts = list(map(c.scope.session.tensor, _sequence(c)))
    if not parts:
        raise InvalidOp("the sequence is empty")
    if c["new_axis"]:
        return stack(c, parts, c.axis(c["axis"], c.b.rank(parts[0]) + 1))
    return c.b.concat(parts, c.axis(c["axis"], c.b.rank(parts[0])))


@converts("SplitToSequence")
def _split(c: Call) -> list[Item]:
    b, shape = c.b, c.shape(0)
    axis = c.axis(c["axis"], len(shape))
    lengths = c.sizes(1) if c.has(1) and c.shape(1) else _even_lengths(c, shape[axis])
    parts = split(c, c.tensor(0), axis, lengths)
    if not c.has(1) and not c["keepdims"]:
        parts = [b.reshape(x, shape[:axis] + shape[axis + 1 :]) for x in parts]
    return [list(parts)]


def _even_lengths(c: Call, size: Dim) -> list[Dim]:
    [most] = c.ints(1) if c.has(1) else [1]
    if not isinstance(size, int):
        raise InvalidOp(f"a sequence needs a static length, but the axis has the size {size}")
    if most < 1 or size > most * MAX_SIZES:
        raise InvalidOp(f"parts of {most} do not split {size} into at most {MAX_SIZES}")
    return [min(most, size - start) for start in range(0, size, most)]


@converts("SequenceMap")
def _map(c: Call) -> list[Item]:
    length = len(_sequence(c))
    columns = [item if isinstance(item, list) else [item] * length for item in c.inputs]
    if any(len(column) != length for column in columns):
        raise InvalidOp(f"the sequences need one length, got {[len(x) for x in columns]}")
    rows = [subgraphs.run(c, "body", row) for row in zip(*columns, strict=True)]
    count = len(c.attributes["body"].proto.g.output)
    return [[row[position] for row in rows] for position in range(count)]


@converts("Optional")
def _optional(c: Call) -> list[Item]:
    return [c.inputs[0] if c.has(0) else None]


@converts("OptionalHasElement")
def _has_element(c: Call) -> Stored:
    return Stored(np.array(c.has(0)))


@converts("OptionalGetElement")
def _get_element(c: Call) -> list[Item]:
    if not c.has(0):
        raise InvalidOp("the optional is empty")
    return [c.inputs[0]]
