"""Halve the multiplications of a convolution with three taps down its first axis.

Before:  tc.conv %x, %w                                       // 3 x 3 taps
After:   scf.if (%x and %w are finite, and far from overflow) {
           combine (tc.conv (combine %x), %derived)           // 1 x 3 taps, in 6 groups
         } else { tc.conv %x, %w }

This is Winograd's F(4, 3), from Lavin and Gray, "Fast Algorithms for Convolutional Neural
Networks": six products of sums of rows give four rows. It is used along one axis only, where it
loses about two bits and doubles the weights. Its sums would spread a NaN or an infinity to other
rows, hence the branch.
"""

import functools

import numpy as np
from mlir import ir

from tensorc.dialects import dims, model, traversal
from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.nodes import Node
from tensorc.dialects.types import F32, F64, Array
from tensorc.passes.cleanup import eliminate_dead_code
from tensorc.passes.rewriting import replace
from tensorc.passes.weights import Recipes, known_values

ROWS, TAPS, TERMS = 4, 3, 6
MIN_REUSE = 96
"""Multiply-adds for each element that is combined, in a row of taps."""
MIN_PIXELS = 32
"""In each group. With fewer, reading the larger weights takes longer than the products."""
LARGEST_PRODUCT = 1e35
"""The combinations grow a value at most 190 times."""

# Evaluation at 0, 1, -1, 2, -2 and infinity, and interpolation from there.
_OF_INPUTS = np.array(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_OF_TAPS = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_OF_PRODUCTS = np.array(
    [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]
)
_DIRECT = "tc.direct"
"""An attribute of the convolution in the `else` branch, which a second run leaves alone."""


def use_winograd(module: ir.Module) -> None:
    recipes = Recipes(module)
    for function in model.entry_points(module):
        b = Builder()
        known = known_values(function)
        for op in list(traversal.walk(function)):
            is_candidate = op.name == "tc.conv" and _DIRECT not in op.attributes
            if is_candidate and op.operands[1] in known and _pays(b, b.node(op)):
                with ir.InsertionPoint(op), op.location:
                    replace(b, op.result, _guarded(b, recipes, b.node(op)))
        eliminate_dead_code(function)


def _pays(b: Builder, conv: Node) -> bool:
    filters, result = b.type(conv.inputs[1]), b.shape(conv.result)
    if filters.dtype != F32 or filters.rank != 5 or not isinstance(result[1], int):
        return False
    taps, across, channels, groups, features = filters.shape
    if (taps, groups, conv["strides"][0], conv["dilations"][0]) != (TAPS, 1, 1, 1):
        return False
    bands = -(-result[1] // ROWS)
    margins = [
        across * channels * features - MIN_REUSE * (channels + features),
        bands * result[2] - MIN_PIXELS,
        6 * result[1] - 5 * ROWS * bands,
    ]
    return all(map(dims.is_nonnegative, margins))


def _guarded(b: Builder, recipes: Recipes, conv: Node) -> Value:
    x, filters = conv.inputs

    def direct() -> list[Value]:
        copy = traversal.clone(conv.op, {})
        copy.attributes[_DIRECT] = ir.UnitAttr.get()
        return [copy.result]

    gain = b.apply("max", b.reduce("add", b.apply("abs", filters), range(5)), 1)
    limit = recipes.derive(b, b.div(LARGEST_PRODUCT, gain))
    is_tame = b.apply("lt", b.reduce("max", b.apply("abs", x), range(5)), limit)
    return b.if_else(is_tame, lambda: [_in_bands(b, recipes, conv)], direct)[0]


def _in_bands(b: Builder, recipes: Recipes, conv: Node) -> Value:
    x, filters = conv.inputs
    batch, height, width, _, features = b.shape(conv.result)
    bands = dims.ceil_divide(height, ROWS)

    x = b.pad(x, [0] * 5, [0, bands * ROWS - height, 0, 0, 0])
    terms = _combine(b, _OF_INPUTS, [b.narrow(x, 1, n, bands, ROWS) for n in range(TERMS)], axis=3)
    taps = b.contract(b.constant(_OF_TAPS, F64), b.cast(filters, F64), "gt,twcuf->uwcgf")
    geometry = {name: conv[name] for name in ("strides", "dilations")}
    products = b.create("tc.conv", [terms, recipes.derive(b, b.cast(taps, F32))], **geometry)

    parts = [b.narrow(products, 3, n, 1) for n in range(TERMS)]
    parts = [b.reshape(part, (batch, bands, 1, width, features)) for part in parts]
    rows = _combine(b, _OF_PRODUCTS, parts, axis=2)
    return b.narrow(b.reshape(rows, (batch, bands * ROWS, width, 1, features)), 1, 0, height)


def _combine(b: Builder, matrix: Array, parts: list[Value], axis: int) -> Value:
    """`matrix @ parts` along `axis`, where each part has size 1, as one element-wise kernel."""
    shape = [len(matrix) if n == axis else 1 for n in range(5)]
    columns = [b.constant(column.reshape(shape), F32) for column in matrix.T]
    return functools.reduce(b.add, map(b.mul, columns, parts))
