"""Results as eager lays them out, made from a program's dense arrays without a copy.

The code after a graph break sees each result's strides, and which results share memory. So the
program computes each block of memory once, in eager's order of axes, and results are views of it.
"""

import collections
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import optimization_hint

from tensorc.frontends.torch import tensors
from tensorc.frontends.torch.dynamo import Run
from tensorc.frontends.torch.symbols import expression
from tensorc.runtime.program import Program


def is_tensor(node: object) -> bool:
    return isinstance(node, Node) and isinstance(node.meta.get("val"), torch.Tensor)


def owners(outputs: Sequence[Node]) -> dict[Node, Node]:
    """For each output, the tensor that it is a view of, which may be itself."""
    found = {node: _owner(node) for node in outputs}
    views = collections.Counter(found.values())
    for node, owner in found.items():
        if owner.op != "placeholder" and views[owner] == 1 and _is_dense(node.meta["val"]):
            found[node] = node
    return found


def _owner(view: Node) -> Node:
    def storages(node: Node) -> set[int]:
        example = node.meta.get("val")
        parts = example if isinstance(example, tuple | list) else [example]
        return {x.untyped_storage()._cdata for x in parts if isinstance(x, torch.Tensor)}

    owner = node = view
    memory = storages(view)
    while bases := [base for base in node.all_input_nodes if storages(base) & memory]:
        node = bases[0]
        owner = node if is_tensor(node) else owner
    return owner


def memory_order(example: torch.Tensor) -> list[int]:
    """The axes from the outermost in memory. It affects only speed, so one call's sizes will do."""
    strides = list(map(optimization_hint, example.stride()))
    # An axis of one element or one that is broadcast can be anywhere, so it stays.
    axes = [n for n, size in enumerate(example.shape) if optimization_hint(size) > 1 and strides[n]]
    moved = dict(zip(axes, sorted(axes, key=lambda axis: -strides[axis]), strict=True))
    return [moved.get(axis, axis) for axis in range(example.ndim)]


def _is_dense(example: torch.Tensor) -> bool:
    sizes, strides = (list(map(optimization_hint, x)) for x in (example.shape, example.stride()))
    last = sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))
    return expression(example.storage_offset()) == 0 and last + 1 == math.prod(sizes)


def is_plain(example: torch.Tensor) -> bool:
    sizes = list(map(expression, example.shape))
    strides = [math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))]
    found = [*example.stride(), example.storage_offset()]
    return list(map(expression, found)) == [*strides, 0]


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


@dataclass(frozen=True)
class Slot:
    """One of the program's results."""

    index: int


@dataclass(frozen=True)
class Layout:
    sizes: list[int | Slot]
    strides: list[int | Slot]
    offset: int | Slot

    def resolve(self, results: Sequence[Any]) -> tuple[list[int], list[int], int]:
        def numbers(parts: list[int | Slot]) -> list[int]:
            return [x if isinstance(x, int) else results[x.index] for x in parts]

        return numbers(self.sizes), numbers(self.strides), numbers([self.offset])[0]


@dataclass(frozen=True)
class Block:
    """A result that owns its memory. Without a layout, its size depends on data."""

    axes: list[int]
    layout: Layout | None
    device: torch.device
    is_plain: bool
    """Whether it is known to be laid out as the program returns it."""


@dataclass(frozen=True)
class Output:
    """A constant, or one of a call's inputs or results, or a view of one."""

    constant: Any = None
    input: int | None = None
    result: int | None = None
    view: Layout | None = None
    """Its offset counts from that of the tensor that it is a view of."""


@dataclass
class Plan:
    passed: list[tuple[int, list[int] | None]]
    """The position of each input that the program takes, and its order of axes if not plain."""
    blocks: dict[int, Block]
    outputs: list[Output]


def caller(plan: Plan, program: Program) -> Run:
    def run(inputs: list[Any]) -> list[Any]:
        arguments = [inputs[n].permute(order) if order else inputs[n] for n, order in plan.passed]
        results = program(*arguments)
        for slot, block in plan.blocks.items():
            results[slot] = _restore(block, results[slot], results)
        return [_output(output, inputs, results) for output in plan.outputs]

    return run


def _restore(block: Block, array: Any, results: Sequence[Any]) -> torch.Tensor:
    tensor = tensors.from_array(array)
    if tensor.device != block.device:
        tensor = tensor.to(block.device)
    if block.is_plain:
        return tensor
    tensor = tensor.permute(block.axes)
    if block.layout is None:
        return tensor.detach()
    sizes, strides, offset = block.layout.resolve(results)
    axes = zip(sizes, strides, tensor.stride(), strict=True)
    if not offset and all(size == 1 or wanted == found for size, wanted, found in axes):
        return tensor.as_strided(sizes, strides).detach()
    last = sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))
    memory = tensor.new_empty(offset + max(last + 1, 0))
    return memory.as_strided(sizes, strides, offset).copy_(tensor).detach()


def _output(output: Output, inputs: Sequence[Any], results: Sequence[Any]) -> Any:
    if output.input is not None:
        owner = inputs[output.input]
    elif output.result is not None:
        owner = results[output.result]
    else:
        return output.constant
    if output.view is None:
        return owner
    sizes, strides, offset = output.view.resolve(results)
    return owner.detach().as_strided(sizes, strides, owner.storage_offset() + offset)
