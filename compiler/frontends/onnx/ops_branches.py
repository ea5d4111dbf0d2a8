"""If, as `scf.if`. Where the condition is known, only its branch is converted."""

import itertools
from collections.abc import Iterator

from tensorc.dialects import dims
from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.diagnostics import InvalidOp
from tensorc.dialects.dims import Dim, Shape
from tensorc.frontends.onnx import subgraphs
from tensorc.frontends.onnx.calls import Call, converts
from tensorc.frontends.onnx.tensors import Item

_BRANCHES = ("then_branch", "else_branch")


@converts("If")
def _if(c: Call) -> list[Item]:
    b, session = c.b, c.scope.session
    known = c.known(0)
    if known is not None and known.size == 1:
        return subgraphs.run(c, _BRANCHES[not known.item()])
    condition = b.reshape(c.tensor(0), ())
    drafts, outputs, tensors = [subgraphs.Draft(c) for _ in _BRANCHES], [], []
    for draft, name in zip(drafts, _BRANCHES, strict=True):
        with draft.building():
            outputs.append(subgraphs.run(c, name))
            tensors.append(list(map(session.tensor, _leaves(outputs[-1]))))
    obstacle = _obstacle(b, drafts, outputs, tensors)
    if obstacle:
        for draft in drafts:
            draft.drop()
        known = session.contents.needed(condition)
        if known is None:
            raise InvalidOp(f"{obstacle}, so the condition must be known at compile time")
        return subgraphs.run(c, _BRANCHES[not known.item()])
    shapes = [_either(b, condition, *map(b.shape, pair)) for pair in zip(*tensors, strict=True)]

    def branch(side: int) -> list[Value]:
        drafts[side].keep()
        return list(map(b.reshape, tensors[side], shapes))

    return _refilled(outputs[0], iter(b.if_else(condition, lambda: branch(0), lambda: branch(1))))


def _leaves(items: list[Item]) -> Iterator[Item]:
    for item in items:
        if isinstance(item, list):
            yield from _leaves(item)
        elif item is not None:
            yield item


def _refilled(items: list[Item], leaves: Iterator[Item]) -> list[Item]:
    return [
        _refilled(item, leaves)
        if isinstance(item, list)
        else None
        if item is None
        else next(leaves)
        for item in items
    ]


def _obstacle(
    b: Builder, drafts: list[subgraphs.Draft], outputs: list[list[Item]], tensors: list[list[Value]]
) -> str | None:
    """Why no one type fits a result of both branches."""
    forms = [_refilled(items, itertools.repeat(0)) for items in outputs]
    if forms[0] != forms[1]:
        return "the branches give different numbers of tensors"
    for pair in zip(*tensors, strict=True):
        first, second = map(b.type, pair)
        if (first.dtype, first.rank) != (second.dtype, second.rank):
            return f"one branch gives {first} and the other {second}"
        if drafts[0].decides(first.shape) or drafts[1].decides(second.shape):
            return "the size of a result depends on values computed in its branch"
    return None


def _either(b: Builder, condition: Value, first: Shape, second: Shape) -> list[Dim]:
    """Both sides of an `scf.if` have one shape, so it is written to be right for either."""

    def chosen(x: Dim, y: Dim) -> Dim:
        size = b.dim(b.select(condition, b.from_dim(x), b.from_dim(y)))
        return dims.maximum(size, 0)

    return [x if x == y else chosen(x, y) for x, y in zip(first, second, strict=True)]
