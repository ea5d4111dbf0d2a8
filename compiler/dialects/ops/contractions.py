"""Sums of products: general contraction, convolution and attention."""

from __future__ import annotations

import functools
import re
import string
from typing import TYPE_CHECKING, Any

import numpy as np
from mlir import ir

from tensorc.dialects import types
from tensorc.dialects.dims import Dim
from tensorc.dialects.ops.reductions import lower_fold, window_counts, windows
from tensorc.dialects.records import OPS, Kind, Needs, OpDef, Param, define
from tensorc.dialects.structured import Linalg, loop
from tensorc.dialects.types import BOOL, F32, I8, I32, U8, Array, TensorType

if TYPE_CHECKING:
    from tensorc.dialects.builder import Builder

Ints = tuple[int, ...]

LABELS = string.ascii_letters

SCORES = "tc.attention_scores"
"""Marks the op that gives attention's scaled and masked scores, for a back end that computes the
softmax in its own way. It reads "causal" if later keys are still to be hidden, or else "full"."""


def parse_equation(equation: str) -> tuple[str, str, str]:
    """The labels of the two operands and of the result."""
    left, right, result = re.split(",|->", equation)
    return left, right, result


def _infer_contract(needs: Needs, x: TensorType, y: TensorType, equation: str) -> TensorType:
    well_formed = re.fullmatch("[a-zA-Z]*,[a-zA-Z]*->[a-zA-Z]*", equation) is not None
    needs.that(well_formed, f"an equation reads like 'mk,kn->mn', got {equation!r}")
    left, right, result = parts = parse_equation(equation)
    needs.that(
        all(len(set(part)) == len(part) for part in parts)
        and all(equation.count(label) > 1 for label in left + right + result),
        f"each label of {equation!r} must stand once in at least two of its parts",
    )
    fits = (len(left), len(right)) == (x.rank, y.rank) and x.dtype == y.dtype
    needs.that(fits, f"{equation!r} needs one dtype and matching ranks, got {x} and {y}")
    sizes: dict[str, Dim] = dict(zip(left, x.shape, strict=True))
    for label, size in zip(right, y.shape, strict=True):
        what = f"a product needs equal {'batch' if label in result else 'inner'} sizes"
        sizes[label] = needs.same_size(sizes.get(label, size), size, what)
    return TensorType(tuple(sizes[label] for label in result), x.dtype)


def _contract(x: Array, y: Array, equation: str) -> Any:
    wide = types.accumulator(x.dtype)
    x, y = x.astype(wide, copy=False), y.astype(wide, copy=False)
    return np.einsum(equation, x, y, optimize=types.is_float(wide))


def _lower_contract(
    linalg: Linalg,
    result: TensorType,
    x: ir.Value,
    y: ir.Value,
    equation: str,
    limit: int | None = None,
) -> ir.Value:
    left, right, kept = parse_equation(equation)
    order = list(dict.fromkeys(kept + left))
    reads = [
        (operand, [loop(order.index(label)) for label in labels])
        for operand, labels in ((x, left), (y, right))
    ]
    return lower_fold(linalg, result, "add", reads, limit=limit)


define(
    name="tc.contract",
    summary="NumPy's `einsum` of two operands, with no repeated label and none summed alone.",
    kind=Kind.CONTRACTION,
    operands=("x", "y"),
    params={"equation": Param.TEXT},
    infer=_infer_contract,
    reference=_contract,
    lower=_lower_contract,
)


def _infer_conv(
    needs: Needs, x: TensorType, filters: TensorType, strides: Ints, dilations: Ints
) -> TensorType:
    fits = x.dtype == filters.dtype and x.rank == filters.rank >= 4
    needs.that(fits, f"conv needs one dtype and one rank of at least 4, got {x} and {filters}")
    groups = needs.same_size(x.shape[-2], filters.shape[-2], "conv needs equal group counts")
    needs.same_size(x.shape[-1], filters.shape[-3], "conv needs equal input channel counts")
    places = window_counts(needs, x.shape[1:-2], filters.shape[:-3], strides, dilations)
    return TensorType((x.shape[0], *places, groups, filters.shape[-1]), x.dtype)


def _conv(x: Array, filters: Array, strides: Ints, dilations: Ints) -> Any:
    count = len(strides)
    view = windows(x, tuple(range(1, count + 1)), filters.shape[:count], strides, dilations)
    places, taps = LABELS[26 : 26 + count], LABELS[39 : 39 + count]
    return _contract(view, filters, f"n{places}gc{taps},{taps}cgf->n{places}gf")


def _lower_conv(
    linalg: Linalg,
    result: TensorType,
    x: ir.Value,
    filters: ir.Value,
    strides: Ints,
    dilations: Ints,
    limit: int | None = None,
) -> ir.Value:
    group, feature = loop(result.rank - 2), loop(result.rank - 1)
    *taps, channel = (loop(result.rank + n) for n in range(len(strides) + 1))
    places = [loop(1 + n) * strides[n] + tap * dilations[n] for n, tap in enumerate(taps)]
    reads = [(x, [loop(0), *places, group, channel]), (filters, [*taps, channel, group, feature])]
    return lower_fold(linalg, result, "add", reads, limit=limit)


define(
    name="tc.conv",
    summary="Cross-correlation without padding. `x` is [batch, places..., groups, channels], "
    "`filters` [taps..., channels, groups, features], the result [batch, places..., groups, "
    "features].",
    kind=Kind.CONTRACTION,
    operands=("x", "filters"),
    params={"strides": Param.INTS, "dilations": Param.INTS},
    infer=_infer_conv,
    reference=_conv,
    lower=_lower_conv,
)


WIDENING = {"tc.contract": "tc.widening_contract", "tc.conv": "tc.widening_conv"}


def _define_widening(plain: OpDef) -> None:
    def infer(needs: Needs, x: TensorType, y: TensorType, **params: object) -> TensorType:
        wide = I32 if {x.dtype, y.dtype} <= {I8, U8} else types.accumulator(x.dtype)
        narrow = {x.dtype, y.dtype} - {F32}
        fits = {x.dtype, y.dtype} <= {I8, U8} or (len(narrow) == 1 and types.is_half(*narrow))
        wanted = "a half and its like or a float32, or two 8-bit integer operands"
        needs.that(fits, f"a widening product takes {wanted}, got {x} and {y}")
        result = plain.infer(needs, TensorType(x.shape, wide), TensorType(y.shape, wide), **params)
        assert isinstance(result, TensorType)
        return result

    def reference(x: Array, y: Array, **params: object) -> Any:
        if x.dtype in (I8, U8):
            x, y = x.astype(I32), y.astype(I32)
        return plain.reference(x, y, **params)

    summary = (
        f"`{plain.name}` of float16 or bfloat16, by the same or by float32, with the float32 sums "
        "as its result; or of any mix of int8 and uint8, with int32 sums."
    )
    changes = {"summary": summary, "infer": infer, "reference": reference}
    define(**vars(plain) | {"name": WIDENING[plain.name], **changes})


CLIPPED = {"tc.contract": "tc.clipped_contract", "tc.conv": "tc.clipped_conv"}
CLIP_LIMIT = 64
"""Two products of a uint8 and an integer of this magnitude add up within int16."""


def _define_clipped(name: str, widening: OpDef) -> None:
    def infer(needs: Needs, x: TensorType, y: TensorType, **params: object) -> Any:
        needs.that((x.dtype, y.dtype) == (U8, I8), f"{name} takes uint8 and int8, got {x} and {y}")
        return widening.infer(needs, x, y, **params)

    def reference(x: Array, y: Array, **params: object) -> Any:
        return widening.reference(x, np.clip(y, -CLIP_LIMIT, CLIP_LIMIT), **params)

    assert widening.lower is not None
    summary = (
        f"`{widening.name}` of uint8 by int8, with the int8s first clipped to [-{CLIP_LIMIT}, "
        f"{CLIP_LIMIT}]. Some CPUs multiply those faster."
    )
    lower = functools.partial(widening.lower, limit=CLIP_LIMIT)
    changes = {"summary": summary, "infer": infer, "reference": reference, "lower": lower}
    define(**vars(widening) | {"name": name, **changes})


for _name in WIDENING:
    _define_widening(OPS[_name])
    _define_clipped(CLIPPED[_name], OPS[WIDENING[_name]])

CONVOLUTIONS = ("tc.conv", WIDENING["tc.conv"], CLIPPED["tc.conv"])


def _infer_attention(
    needs: Needs, q: TensorType, k: TensorType, v: TensorType, *mask: TensorType, **_: object
) -> TensorType:
    alike = q.dtype == k.dtype == v.dtype and q.rank == k.rank == v.rank >= 2
    needs.that(alike and types.is_float(q.dtype), f"attention cannot take {q}, {k} and {v}")
    batch = needs.same_shape(q.shape[:-2], k.shape[:-2], "attention needs equal batch sizes")
    needs.same_size(q.shape[-1], k.shape[-1], "queries and keys need equal widths")
    needs.same_shape(k.shape[:-1], v.shape[:-1], "attention needs one value for each key")
    needs.that(len(mask) <= 1, "attention takes at most one mask")
    for scores in mask:
        needs.that(scores.dtype in (BOOL, q.dtype), f"a mask is bool or {q.dtype}, got {scores}")
        wanted = (*batch, q.shape[-2], k.shape[-2])
        needs.same_shape(scores.shape, wanted, "a mask needs the shape of the scores")
    return TensorType((*batch, q.shape[-2], v.shape[-1]), q.dtype)


def _attention(
    q: Array, k: Array, v: Array, *mask: Array, scale: float, causal: bool, plain: bool = False
) -> Any:
    q, k, v = (x.astype(types.accumulator(x.dtype)) for x in (q, k, v))
    scores = q @ k.swapaxes(-1, -2) * scale
    for bias in mask:
        scores += np.where(bias, 0, -np.inf) if bias.dtype == BOOL else bias.astype(q.dtype)
    if causal:
        scores = np.where(np.tri(*scores.shape[-2:], dtype=np.bool_), scores, -np.inf)
    peak = scores.max(-1, keepdims=True, initial=-np.inf)
    weights = np.exp(scores - np.where(peak == -np.inf, 0, peak))
    total = weights.sum(-1, keepdims=True)
    return (weights / (total if plain else np.where(total == 0, 1, total))) @ v


def _expand_attention(
    b: Builder,
    q: ir.Value,
    k: ir.Value,
    v: ir.Value,
    *mask: ir.Value,
    scale: float,
    causal: bool,
    plain: bool = False,
) -> ir.Value:
    dtype = b.dtype(q)
    wide = types.accumulator(dtype)
    q, k, v = (b.cast(x, wide) for x in (q, k, v))
    last = b.rank(q) - 1
    batch = LABELS[26 : 26 + last - 1]
    scores = b.mul(b.contract(q, k, f"{batch}qe,{batch}ke->{batch}qk"), scale)
    for bias in mask:
        is_bool = b.dtype(bias) == BOOL
        bias = b.select(bias, b.constant(0, wide), -np.inf) if is_bool else b.cast(bias, wide)
        scores = b.add(scores, bias)
    form = "causal" if causal else "plain" if plain else "full"
    scores.owner.attributes[SCORES] = ir.StringAttr.get(form)
    if causal:
        rows, columns = b.shape(scores)[-2:]
        visible = b.apply("le", b.iota(columns), b.reshape(b.iota(rows), (rows, 1)))
        scores = b.select(visible, scores, -np.inf)
    peak = b.reduce("max", scores, [last], keepdims=True)
    weights = b.apply("exp", b.sub(scores, b.select(b.apply("eq", peak, -np.inf), 0, peak)))
    total = b.reduce("add", weights, [last], keepdims=True)
    share = b.div(1, total)
    weights = b.mul(weights, share if plain else b.select(b.apply("eq", total, 0), 0, share))
    return b.cast(b.contract(weights, v, f"{batch}qk,{batch}kv->{batch}qv"), dtype)


define(
    name="tc.attention",
    summary="`softmax(q @ k.T * scale + mask) @ v` over the last two axes. A bool mask is true "
    "where a key is visible; `causal` hides keys past the query's own position. A query that "
    "sees no key gives zeros.",
    kind=Kind.CONTRACTION,
    operands=("q", "k", "v", "*mask"),
    params={"scale": Param.FLOAT, "causal": Param.BOOL},
    infer=_infer_attention,
    reference=_attention,
    expand=_expand_attention,
)

define(
    name="tc.plain_attention",
    summary="`tc.attention` with a plain softmax, of which a row of `-inf` gives NaN. "
    "With no keys at all, the result is unspecified.",
    kind=Kind.CONTRACTION,
    operands=("q", "k", "v", "*mask"),
    params={"scale": Param.FLOAT},
    infer=_infer_attention,
    reference=functools.partial(_attention, causal=False, plain=True),
    expand=functools.partial(_expand_attention, causal=False, plain=True),
)
