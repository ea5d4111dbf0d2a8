"""Store the constant side of a contraction in the order in which its kernel reads it.

Before:  tc.contract %x, %w                       // %w: [K, N]
After:   tc.contract %x, (views of %packed)       // %packed: [N / width, K, width], a recipe

The views restore the old shape, so the op means the same. They fuse into the kernel, where the back
end finds that a panel of `width` columns is already contiguous and need not be copied. Where a
lane takes a group of steps at once, a panel is [K / group, width * group].
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

from mlir import ir

from tensorc.dialects import dims, model, traversal
from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.dims import Shape
from tensorc.dialects.nodes import Node
from tensorc.dialects.ops.contractions import CLIPPED, CONVOLUTIONS, WIDENING, parse_equation
from tensorc.dialects.types import DType, is_float
from tensorc.passes.cleanup import eliminate_dead_code
from tensorc.passes.weights import Recipes, stored_source

_PACKED = "tc.packed"
"""An attribute of a weight: a second run of the pass leaves it alone."""


@dataclass(frozen=True)
class _Layout:
    order: list[int]
    """The operand's axes as batch, depth and column."""
    width: int
    group: int
    depth_rank: int


_Copies = dict[str, tuple[dict[str, object], _Layout]]
"""For a weight's name: the attributes of its packed copy, and the layout."""


def pack_weights(
    module: ir.Module,
    panel_width: Callable[[DType], int],
    depth_group: Callable[[DType, DType, bool], int],
) -> None:
    recipes, functions, b = Recipes(module), model.entry_points(module), Builder()
    copies: _Copies = {}
    for function in functions:
        for op in list(traversal.walk(function)):
            if op.name not in (*WIDENING, *WIDENING.values(), *CLIPPED.values()):
                continue
            position, order, batch = _column_operand(b, b.node(op))
            operand, other = op.operands[position], op.operands[1 - position]
            source = stored_source(b, operand)
            if not order or source is None or _PACKED in source.op.attributes:
                continue
            width, dtype = panel_width(b.dtype(op.result)), b.dtype(operand)
            group = depth_group(b.dtype(other), dtype, op.name in CLIPPED.values())
            if is_float(dtype):
                # A float's padding would meet its neighbour, and 0 * inf is not 0.
                is_whole = len(order) > 1 + batch and b.shape(operand)[order[-2]] % group == 0
                group = group if is_whole else 1
            elif b.dtype(op.result) == dtype:
                group = 1
            layout = _Layout(order, width, group, len(order) - 1 - batch)
            if op.name in CONVOLUTIONS and _is_depthwise(b.shape(operand)):
                with ir.InsertionPoint(op), op.location:
                    op.operands[position] = _derive(b, recipes, operand)
            # Padding to a whole panel would more than double a narrower one.
            elif dims.is_nonnegative(2 * b.shape(operand)[order[-1]] - width):
                with ir.InsertionPoint(op), op.location:
                    packed = _pack(b, recipes, operand, layout)
                    op.operands[position] = _unpack(b, packed, b.shape(operand), layout)
                _note_copy(b, operand, packed, layout, copies)
    for function in functions:
        _share_with_gathers(b, function, copies)
    for function in functions:
        eliminate_dead_code(function)


def _column_operand(b: Builder, node: Node) -> tuple[int, list[int], int]:
    """The operand that alone spans the result's last axis, its axes as batch, depth and column, and
    how many are of the batch.
    """
    if node.name in CONVOLUTIONS:
        *depth, group, column = range(b.rank(node.inputs[1]))
        return 1, [group, *depth, column], 1
    left, right, result = parse_equation(node["equation"])
    spanned = [label for label, size in zip(result, b.shape(node.result), strict=True) if size != 1]
    for position, (own, other) in enumerate(((left, right), (right, left))):
        if spanned and [label for label in own if label not in other] == spanned[-1:]:
            batch = [label for label in result if label in own and label in other]
            folded = [label for label in left if label not in result]
            return (
                position,
                [own.index(label) for label in (*batch, *folded, spanned[-1])],
                len(batch),
            )
    return 0, [], 0


def _is_depthwise(filters: Shape) -> bool:
    """Its vectors run across the groups, so its filters are best as the op has them."""
    return filters[-2] != 1 and filters[-1] in (1, 2, 3)


def _pack(b: Builder, recipes: Recipes, operand: Value, layout: _Layout) -> Value:
    order, width = layout.order, layout.width
    *others, columns = (b.shape(operand)[axis] for axis in order)
    panels, last = dims.ceil_divide(columns, width), len(others)
    zeros = [0] * last
    padded = b.pad(b.transpose(operand, order), [*zeros, 0], [*zeros, panels * width - columns])
    split = b.reshape(padded, (*others, panels, width))
    packed = b.transpose(split, [last, *range(last), last + 1])
    return _derive(b, recipes, packed if layout.group == 1 else _in_groups(b, packed, layout))


def _in_groups(b: Builder, panels: Value, layout: _Layout) -> Value:
    """[..., depth axes, width] as [..., groups, width * group]."""
    shape, width, group = b.shape(panels), layout.width, layout.group
    count = len(shape) - 1 - layout.depth_rank
    outer, depth = shape[:count], dims.product(shape[count:-1])
    groups, zeros = dims.ceil_divide(depth, group), [0] * count
    flat = b.reshape(panels, (*outer, depth, width))
    padded = b.pad(flat, [*zeros, 0, 0], [*zeros, groups * group - depth, 0])
    split = b.reshape(padded, (*outer, groups, group, width))
    mixed = b.transpose(split, [*range(count + 1), count + 2, count + 1])
    return b.reshape(mixed, (*outer, groups, width * group))


def _out_of_groups(b: Builder, packed: Value, others: Shape, layout: _Layout) -> Value:
    """The inverse of `_in_groups`. `others` has the sizes of the batch and the depth."""
    *outer, groups, _ = b.shape(packed)
    count, width, group = len(outer), layout.width, layout.group
    mixed = b.reshape(packed, (*outer, groups, width, group))
    split = b.transpose(mixed, [*range(count + 1), count + 2, count + 1])
    padded = b.reshape(split, (*outer, groups * group, width))
    flat = b.narrow(padded, count, 0, dims.product(others[count - 1 :]))
    return b.reshape(flat, (outer[0], *others, width))


def _derive(b: Builder, recipes: Recipes, value: Value) -> Value:
    packed = recipes.derive(b, value)
    packed.owner.attributes[_PACKED] = ir.UnitAttr.get()
    return packed


def _unpack(b: Builder, packed: Value, shape: Shape, layout: _Layout) -> Value:
    order = layout.order
    if layout.group > 1:
        packed = _out_of_groups(b, packed, tuple(shape[axis] for axis in order[:-1]), layout)
    panels, *others, width = b.shape(packed)
    last = len(others)
    split = b.transpose(packed, [*range(1, last + 1), 0, last + 1])
    joined = b.reshape(split, (*others, panels * width))
    unpadded = b.narrow(joined, last, 0, shape[order[-1]])
    return b.transpose(unpadded, [order.index(axis) for axis in range(len(order))])


def _note_copy(b: Builder, operand: Value, packed: Value, layout: _Layout, copies: _Copies) -> None:
    if transpose := b.producer(operand, "tc.transpose"):
        order = [transpose["order"][axis] for axis in layout.order]
        operand, layout = transpose.inputs[0], replace(layout, order=order)
    if weight := b.producer(operand, "tc.weight"):
        copies[weight["name"]] = b.node(packed.owner.operation).params, layout


def _share_with_gathers(b: Builder, function: ir.Operation, copies: _Copies) -> None:
    """An embedding that is tied to an output layer reads the packed copy, and is stored once."""
    for op in list(traversal.walk(function)):
        table = b.producer(op.operands[0], "tc.weight") if op.name == "tc.gather" else None
        if table is not None and table["name"] in copies:
            attributes, layout = copies[table["name"]]
            with ir.InsertionPoint(op), op.location:
                packed = b.create("tc.weight", [], **attributes)
                op.operands[0] = _unpack(b, packed, b.shape(table.result), layout)
