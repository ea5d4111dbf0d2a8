"""Higher-order ops: branches and loops become `scf`, and wrappers are inlined.

A subgraph arrives as a function from its inputs to a list of its results.
"""

from collections.abc import Callable, Sequence
from typing import Any

from mlir import ir

from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.diagnostics import InvalidOp
from tensorc.dialects.dims import Dim
from tensorc.dialects.types import BOOL
from tensorc.frontends.torch import scalars, tensors
from tensorc.frontends.torch.calls import Call, Operand

Subgraph = Callable[..., list[Any]]


def _tensors(b: Builder, operands: Sequence[Operand]) -> list[Value]:
    return [scalars.to_tensor(b, operand) for operand in operands]


def _truth(b: Builder, operand: Operand) -> Value:
    return b.reshape(scalars.to_tensor(b, operand, BOOL), ())


def _cond(
    c: Call, test: Operand, then: Subgraph, otherwise: Subgraph, operands: Sequence[Operand]
) -> list[Value]:
    b = c.b
    for example in c.node.meta["val"]:
        if any(c.symbols.dim(size) is None for size in getattr(example, "shape", ())):
            raise InvalidOp("the branches of torch.cond must give results of equal shapes")
    return b.if_else(
        _truth(b, test),
        lambda: _tensors(b, then(*operands)),
        lambda: _tensors(b, otherwise(*operands)),
    )


def _while_loop(
    c: Call, test: Subgraph, body: Subgraph, initial: Sequence[Operand], extra: Sequence[Operand]
) -> list[Value]:
    b = c.b

    def inputs(carried: list[Value]) -> list[Operand]:
        restored = [
            value if isinstance(first, ir.Value) else scalars.from_tensor(b, value)
            for value, first in zip(carried, initial, strict=True)
        ]
        return [*restored, *extra]

    return b.while_loop(
        _tensors(b, initial),
        lambda carried: _truth(b, test(*inputs(carried))[0]),
        lambda carried: _tensors(b, body(*inputs(carried))),
    )


def _scan(
    c: Call, body: Subgraph, initial: Sequence[Value], xs: Sequence[Value], extra: Sequence[Operand]
) -> list[Value]:
    b, count = c.b, len(initial)
    stacks = []
    for example in c.node.meta["val"][count:]:
        shape: list[Any] = [c.symbols.dim(size) for size in example.shape]
        if None in shape:
            raise InvalidOp("the size of a scan's output cannot depend on values computed in it")
        stacks.append(b.empty(shape, tensors.dtype_of(example.dtype)))

    def step(position: Dim, carried: list[Value]) -> list[Value]:
        rows = [b.reshape(b.narrow(x, 0, position, 1), b.shape(x)[1:]) for x in xs]
        results = body(*carried[:count], *rows, *extra)
        filled = [
            b.update(stack, b.reshape(row, (1, *b.shape(row))), [position, *[0] * b.rank(row)])
            for stack, row in zip(carried[count:], results[count:], strict=True)
        ]
        return [*results[:count], *filled]

    return b.for_loop(0, b.shape(xs[0])[0], 1, [*initial, *stacks], step)


def _map(c: Call, body: Subgraph, xs: Sequence[Value], extra: Sequence[Operand]) -> list[Value]:
    return _scan(c, body, [], xs, extra)


def _with_grad_mode(c: Call, enabled: bool, body: Subgraph, *operands: Operand) -> list[Any]:
    return body(*operands)


def _with_autocast(
    c: Call, device: str, dtype: Any, enabled: bool, cache: Any, body: Subgraph, *operands: Operand
) -> list[Any]:
    if enabled and device == "cpu":
        raise InvalidOp("autocast is not supported; cast the module instead, with .to(dtype)")
    return body(*operands)


CONVERTERS: dict[str, Callable[..., list[Any]]] = {
    "cond": _cond,
    "while_loop": _while_loop,
    "scan": _scan,
    "map_impl": _map,
    "wrap_with_set_grad_enabled": _with_grad_mode,
    "wrap_with_autocast": _with_autocast,
}
