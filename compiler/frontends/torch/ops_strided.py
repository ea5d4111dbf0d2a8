"""`as_strided`, which reads the memory behind a tensor.

A program keeps values and no memory. So the tensor must fill its own stretch of storage, in some
order of its axes, and the view must stay within it. An input counts as contiguous.
"""

from collections.abc import Sequence
from typing import Any

import torch

from tensorc.dialects import dims
from tensorc.dialects.builder import Value
from tensorc.dialects.composites import flat
from tensorc.dialects.diagnostics import InvalidOp
from tensorc.dialects.dims import Dim
from tensorc.frontends.torch.calls import Call, converts

_OUTSIDE = "as_strided reaches memory outside its tensor; apply it to the whole tensor"


def _example(c: Call) -> Any:
    operand: Any = c.node.args[0]
    return operand.meta["val"]


def _is_borrowed(c: Call) -> bool:
    """Whether the tensor lies in the memory of one of the graph's inputs."""
    inputs = [node.meta.get("val") for node in c.node.graph.find_nodes(op="placeholder")]
    storage = _example(c).untyped_storage()
    return any(isinstance(x, torch.Tensor) and x.untyped_storage() is storage for x in inputs)


def _memory_order(c: Call, x: Value) -> list[int]:
    """The axes of `x`, from the outermost in its storage."""
    shape, strides = c.b.shape(x), list(map(c.symbols.dim, _example(c).stride()))
    order = [axis for axis, size in enumerate(shape) if size == 1 or 0 in shape]
    span: Dim = 1
    while len(order) < len(shape):
        # PyTorch counts an empty axis as 1 in a stride.
        fitting = [
            axis
            for axis, stride in enumerate(strides)
            if axis not in order
            and stride is not None
            and dims.when_nonzero(stride) == dims.when_nonzero(span)
        ]
        if not fitting:
            raise InvalidOp(
                "as_strided of a tensor with gaps or overlaps; call .contiguous() first"
            )
        order.insert(0, fitting[0])
        span *= dims.maximum(shape[fitting[0]], 1)
    return order


def _places(
    c: Call, x: Value, size: Sequence[Dim], stride: Sequence[Dim], storage_offset: Dim | None
) -> Value:
    b, own_offset = c.b, c.symbols.dim(_example(c).storage_offset())
    if own_offset is None:
        raise InvalidOp(_OUTSIDE)
    if storage_offset is not None and _is_borrowed(c):
        raise InvalidOp(
            "storage_offset counts from the start of the caller's storage, which a program cannot "
            "see; slice the tensor instead, or clone it first"
        )
    first = 0 if storage_offset is None else storage_offset - own_offset
    last = first + sum((count - 1) * step for count, step in zip(size, stride, strict=True))
    slack = dims.minimum(first, b.type(x).size - 1 - last) * dims.minimum(dims.product(size), 1)
    if isinstance(slack, int) and slack < 0:
        raise InvalidOp(_OUTSIDE)
    b.require_nonnegative(slack, _OUTSIDE)
    places = b.from_dim(first)
    for count, step in zip(size, stride, strict=True):
        places = b.reshape(places, (*b.shape(places), 1))
        places = b.add(places, b.mul(b.iota(count), b.from_dim(step)))
    return places


@converts("as_strided", "as_strided_copy")
def _as_strided(
    c: Call, x: Value, size: Sequence[Dim], stride: Sequence[Dim], storage_offset: Dim | None
) -> Value:
    b, places = c.b, _places(c, x, size, stride, storage_offset)
    return b.gather(flat(b, b.transpose(x, _memory_order(c, x))), [places])


@converts("as_strided_scatter")
def _as_strided_scatter(
    c: Call,
    x: Value,
    src: Value,
    size: Sequence[Dim],
    stride: Sequence[Dim],
    storage_offset: Dim | None,
) -> Value:
    b, order, places = c.b, _memory_order(c, x), _places(c, x, size, stride, storage_offset)
    memory = b.transpose(x, order)
    written = b.scatter(flat(b, memory), c.tensor(src), [places], 0)
    return b.transpose(b.reshape(written, b.shape(memory)), map(order.index, range(len(order))))
