"""Padding beyond `tc.pad`: negative widths, and borders that repeat a tensor's own elements."""

from collections.abc import Sequence

from tensorc.dialects import composites, dims
from tensorc.dialects.builder import Builder, Operand, Value
from tensorc.dialects.diagnostics import InvalidOp
from tensorc.dialects.dims import Dim

MODES = ("edge", "reflect", "symmetric", "wrap")


def pad(b: Builder, x: Value, low: Sequence[Dim], high: Sequence[Dim], fill: Operand = 0) -> Value:
    """`Builder.pad`. Of an empty tensor it is only the fill, which simplification sees through."""
    padded = b.pad(x, low, high, fill)
    node = b.producer(padded, "tc.pad") if 0 in b.shape(x) else None
    return padded if node is None else b.broadcast(node.inputs[1], b.shape(padded))


def pad_or_crop(
    b: Builder, x: Value, low: Sequence[Dim], high: Sequence[Dim], fill: Operand = 0
) -> Value:
    """Padding in which a negative width removes elements."""
    shape = [sum(sizes) for sizes in zip(low, b.shape(x), high, strict=True)]
    padded = pad(b, x, _added(low), _added(high), fill)
    return b.slice(padded, [dims.maximum(-width, 0) for width in low], shape)


def crop_and_extend(
    b: Builder, x: Value, low: Sequence[Dim], high: Sequence[Dim], mode: str
) -> Value:
    """`extend`, of what the negative widths leave."""
    before, after = ([dims.minimum(width, 0) for width in side] for side in (low, high))
    return extend(b, pad_or_crop(b, x, before, after), _added(low), _added(high), mode)


def _added(widths: Sequence[Dim]) -> list[Dim]:
    return [dims.maximum(width, 0) for width in widths]


def extend(b: Builder, x: Value, low: Sequence[Dim], high: Sequence[Dim], mode: str) -> Value:
    """`np.pad` in one of `MODES`, by any widths. A negative one crops the result."""
    if mode not in MODES:
        raise InvalidOp(f"padding mode {mode!r} is not one of {', '.join(MODES)}")
    # The last axis goes first, while there are the fewest rows to pick single elements from.
    for axis in reversed(range(b.rank(x))):
        if low[axis] == high[axis] == 0:
            continue
        size = b.shape(x)[axis]
        index = b.sub(b.iota(low[axis] + size + high[axis]), b.from_dim(low[axis]))
        if mode == "wrap":
            index = composites.floor_mod(b, index, b.from_dim(size))
        elif mode != "edge":
            last = 2 * size - (2 if mode == "reflect" else 1)
            period = dims.maximum(last, 1) if mode == "reflect" else 2 * size
            index = composites.floor_mod(b, index, b.from_dim(period))
            index = b.apply("min", index, b.sub(b.from_dim(last), index))
        # "edge" is the clamping that a gather does anyway.
        x = b.gather(x, [index], axis)
    return x
