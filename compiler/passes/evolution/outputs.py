"""Joins again the steps of a rolled-up loop that a `stack` or a `cat` takes one by one.

Before:  tc.concat (row 3 of %steps), (row 4 of %steps), (row 5 of %steps)
After:   rows 3 to 5 of %steps
"""

from collections.abc import Iterator, Sequence

from mlir import ir

from tensorc.dialects import traversal
from tensorc.dialects.builder import Builder, Value
from tensorc.passes.rewriting import replace


def is_joined(user: ir.Operation) -> bool:
    """Whether `user` only puts its operand into a concatenation."""
    if user.name == "tc.reshape":
        return all(x.name == "tc.concat" for x in traversal.users(user.result))
    return bool(user.name == "tc.concat")


def join_rows(b: Builder, steps: Value, rows: Sequence[Value]) -> None:
    """`rows` are those of `steps`, in order."""
    numbers = {row: n for n, row in enumerate(rows)}
    for row, n in list(numbers.items()):
        numbers |= {x.result: n for x in traversal.users(row) if x.name == "tc.reshape"}
    joins = (x for part in numbers for x in traversal.users(part) if x.name == "tc.concat")
    for root in dict.fromkeys(_root(b, join) for join in list(joins)):
        axis = b.node(root)["axis"]
        groups: list[list[Value]] = []
        for part in _parts(b, root.result, axis):
            before = groups[-1][-1] if groups else None
            follows = before in numbers and numbers.get(part) == numbers[before] + 1
            if follows and b.shape(part) == b.shape(before):
                groups[-1].append(part)
            else:
                groups.append([part])
        with ir.InsertionPoint(root), root.location:
            parts = [_band(b, steps, numbers[x[0]], x, axis) if x[1:] else x[0] for x in groups]
            replace(b, root.result, b.concat(parts, axis))


def _root(b: Builder, join: ir.Operation) -> ir.Operation:
    users = traversal.users(join.result)
    is_inner = len(users) == 1 and users[0].name == "tc.concat"
    return (
        _root(b, users[0])
        if is_inner and b.node(users[0])["axis"] == b.node(join)["axis"]
        else join
    )


def _parts(b: Builder, value: Value, axis: int) -> Iterator[Value]:
    pending = [value]
    while pending:
        part = pending.pop()
        node = b.producer(part, "tc.concat")
        if (
            node is not None
            and node["axis"] == axis
            and (part == value or len(traversal.users(part)) == 1)
        ):
            pending += reversed(node.inputs)
        else:
            yield part


def _band(b: Builder, steps: Value, first: int, parts: Sequence[Value], axis: int) -> Value:
    shape = list(b.shape(parts[0]))
    band = b.reshape(b.narrow(steps, 0, first, len(parts)), (len(parts), *shape))
    order = [*range(1, axis + 1), 0, *range(axis + 1, len(shape) + 1)]
    shape[axis] *= len(parts)
    return b.reshape(b.transpose(band, order), shape)
