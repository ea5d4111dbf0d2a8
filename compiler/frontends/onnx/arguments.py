"""Inputs and attributes in the forms that many ops want them, checked."""

from tensorc.dialects.builder import Value
from tensorc.dialects.diagnostics import InvalidOp
from tensorc.dialects.dims import Dim
from tensorc.frontends.onnx.calls import Call


def choice(c: Call, name: str, *known: str) -> str:
    """A text attribute, which must be one of `known`."""
    found: str = c.get(name, known[0])
    if found not in known:
        raise InvalidOp(f"{name} is one of {', '.join(known)}, got {found!r}")
    return found


def scalar(c: Call, position: int) -> Value:
    """An input of one element, with rank 0."""
    x = c.tensor(position)
    c.require_equal(c.b.type(x).size, 1, "expected a scalar, got {} elements and not {}")
    return c.b.reshape(x, ())


def ranked(c: Call, position: int, name: str, *ranks: int) -> Value:
    """The input at `position`, which must have one of `ranks`."""
    x = c.tensor(position)
    if c.b.rank(x) not in ranks:
        raise InvalidOp(f"{name} needs rank {' or '.join(map(str, ranks))}, got {c.b.type(x)}")
    return x


def one_int(c: Call, position: int, name: str) -> int:
    """An input of one integer that is needed at compile time."""
    values = c.ints(position)
    if len(values) != 1:
        raise InvalidOp(f"{name} is one integer, got {len(values)}")
    return values[0]


def one_size(c: Call, position: int, name: str) -> Dim:
    """An input of one integer, which may be symbolic."""
    values = c.sizes(position)
    if len(values) != 1:
        raise InvalidOp(f"{name} is one integer, got {len(values)}")
    return values[0]
