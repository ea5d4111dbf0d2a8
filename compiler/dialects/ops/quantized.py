"""Block-quantised tensors, and products with weights that stay so."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from mlir import ir

from tensorc.dialects import block_panels, dims, num
from tensorc.dialects.blocks import FORMATS, Format, Parts
from tensorc.dialects.dims import Dim
from tensorc.dialects.records import Kind, Needs, Param, define
from tensorc.dialects.types import F16, F32, I8, I32, U8, Array, TensorType

if TYPE_CHECKING:
    from tensorc.dialects.builder import Builder

CODE_BITS = "tc.code_bits"
"""Marks the integer product inside `tc.blocked_contract` with how many bits its weights use."""
PACKED_PRODUCTS = ("tc.packed_contract", "tc.blocked_contract")


def _format(needs: Needs, name: str) -> Format:
    needs.that(name in FORMATS, f"the format is one of {', '.join(FORMATS)}, got {name!r}")
    return FORMATS[name]


def _infer_dequantize(needs: Needs, blocks: TensorType, format: str) -> TensorType:
    layout = _format(needs, format)
    length = blocks.shape[-1] if blocks.rank else None
    fits = blocks.dtype == U8 and isinstance(length, int) and length % layout.bytes == 0
    wanted = f"uint8 with a static last axis of whole blocks of {layout.bytes} bytes"
    needs.that(fits, f"{format} is {wanted}, got {blocks}")
    return TensorType((*blocks.shape[:-1], blocks.shape[-1] // layout.bytes * layout.size), F32)


define(
    name="tc.dequantize",
    summary=f"The float32 values of GGUF blocks along the last axis: {', '.join(FORMATS)}.",
    kind=Kind.IRREGULAR,
    operands=("blocks",),
    params={"format": Param.TEXT},
    infer=_infer_dequantize,
    reference=lambda blocks, format: FORMATS[format].read_values(
        FORMATS[format].read_parts(blocks)
    ),
    expand=lambda b, blocks, format: FORMATS[format].values(b, FORMATS[format].parts(b, blocks)),
)


def _packed_sizes(needs: Needs, layout: Format, packed: tuple[TensorType, ...]) -> tuple[Dim, Dim]:
    """The columns, and the groups of the depth."""
    codes = packed[0]
    is_static = codes.rank == 5 and all(isinstance(size, int) and size for size in codes.shape)
    needs.that(is_static, f"packed codes have five static axes, got {codes}")
    panels, groups, _, width, run = codes.shape
    per_block = layout.size // layout.group
    lines = layout.group // run * layout.bits // 8
    wanted = [
        TensorType((panels, groups, lines, width, run), U8),
        TensorType((panels, groups // per_block, layout.kinds, width), F16),
        *[TensorType((panels, groups, layout.kinds, width), I8)] * (per_block > 1),
    ]
    is_whole = groups % per_block == 0 and block_panels.longest_run(layout) % run == 0
    found = ", ".join(map(str, packed))
    needs.that(is_whole and list(packed) == wanted, f"these are not packed blocks: {found}")
    return panels * width, groups


def _infer_packed(needs: Needs, x: TensorType, *packed: TensorType, format: str) -> TensorType:
    layout = _format(needs, format)
    columns, groups = _packed_sizes(needs, layout, packed)
    fits = x.dtype == F32 and x.shape[1:] == (groups * layout.group,)
    needs.that(fits, f"the left side is a float32 matrix of {groups} groups a row, got {x}")
    return TensorType((x.shape[0], columns), F32)


def _packed(x: Array, *packed: Array, format: str) -> Any:
    return x @ FORMATS[format].read_values(block_panels.read(FORMATS[format], Parts(*packed))).T


def _expand_packed(b: Builder, x: ir.Value, *packed: ir.Value, format: str) -> ir.Value:
    layout, run = FORMATS[format], b.shape(packed[0])[-1]
    values = layout.values(b, block_panels.unpack(b, layout, Parts(*packed)))
    # With the runs as an axis, a vector along the depth reads neighbouring bytes.
    x, values = (b.reshape(y, (b.shape(y)[0], b.shape(y)[1] // run, run)) for y in (x, values))
    return b.contract(x, values, "msj,nsj->mn")


define(
    name="tc.packed_contract",
    summary="The matrix `x` times block-quantised weights in panels (`dialects/block_panels.py`), "
    "which the kernel decodes.",
    kind=Kind.CONTRACTION,
    operands=("x", "codes", "scales", "*multiples"),
    params={"format": Param.TEXT},
    infer=_infer_packed,
    reference=_packed,
    expand=_expand_packed,
)


def _infer_blocked(
    needs: Needs,
    x: TensorType,
    x_scales: TensorType,
    x_sums: TensorType,
    *packed: TensorType,
    format: str,
    centered: bool,
) -> TensorType:
    layout = _format(needs, format)
    columns, groups = _packed_sizes(needs, layout, packed)
    fits = x.shape[1:] == (groups, layout.group) and (x.dtype, x_scales.dtype) == (I8, F32)
    needs.that(fits and x_sums.dtype == I32, f"cannot take {x}, {x_scales} and {x_sums} as blocks")
    needs.that(not centered or layout.kinds == 1, f"{format} has offsets, and cannot be centered")
    for factor in (x_scales, x_sums):
        needs.same_shape(factor.shape, x.shape[:2], "each group needs one scale and one sum")
    return TensorType((x.shape[0], columns), F32)


def _blocked(
    x: Array, x_scales: Array, x_sums: Array, *packed: Array, format: str, centered: bool
) -> Any:
    layout = FORMATS[format]
    parts = block_panels.read(layout, Parts(*packed))
    scale, *offsets = (factor[..., 0] for factor in layout.read_factors(parts))
    codes = parts.codes.astype(F32) - layout.zero * centered
    total = np.zeros((len(x), len(codes)), F32)
    for group in range(x.shape[1]):
        sums, x_sum = x[:, group].astype(F32) @ codes[:, group].T, x_sums[:, group, None]
        term = (sums if offsets else sums + x_sum) * scale[:, group]
        total += (term - offsets[0][:, group] * x_sum if offsets else term) * x_scales[:, [group]]
    return total


def _expand_blocked(
    b: Builder,
    x: ir.Value,
    x_scales: ir.Value,
    x_sums: ir.Value,
    *packed: ir.Value,
    format: str,
    centered: bool,
) -> ir.Value:
    layout, run = FORMATS[format], b.shape(packed[0])[-1]
    parts = block_panels.unpack(b, layout, Parts(*packed))
    codes = b.bitcast(b.sub(parts.codes, layout.zero), I8) if centered else parts.codes
    (rows, groups), columns = b.shape(x_scales), b.shape(codes)[0]
    steps = (groups, dims.ceil_divide(layout.group, run), run)
    sides = [b.reshape(x, (rows, *steps)), b.reshape(codes, (columns, *steps))]
    sums = b.create("tc.widening_contract", sides, equation="mgsj,ngsj->mng")
    sums.owner.attributes[CODE_BITS] = num.i64_attribute(layout.bits)
    x_scales, x_sums = (b.reshape(y, (rows, 1, groups)) for y in (x_scales, x_sums))
    scale, *offsets = (b.reshape(y, (columns, groups)) for y in layout.factors(b, parts))
    term = b.mul(b.cast(sums if offsets else b.add(sums, x_sums), F32), scale)
    for offset in offsets:
        term = b.sub(term, b.mul(offset, b.cast(x_sums, F32)))
    return b.contract(term, b.reshape(x_scales, (rows, groups)), "mng,mg->mn")


define(
    name="tc.blocked_contract",
    summary="`tc.packed_contract` of a matrix that is quantised too, by integer products within "
    "each group. `x` lies in [-127, 127]. `x_sums` is added to those products; or, in a format "
    "with offsets, multiplies the offset. With `centered`, codes have their zero taken off first.",
    kind=Kind.CONTRACTION,
    operands=("x", "x_scales", "x_sums", "codes", "scales", "*multiples"),
    params={"format": Param.TEXT, "centered": Param.BOOL},
    infer=_infer_blocked,
    reference=_blocked,
    expand=_expand_blocked,
)
