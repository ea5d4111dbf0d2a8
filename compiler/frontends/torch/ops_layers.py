"""Attention and dropout."""

from tensorc.dialects import composites
from tensorc.dialects.builder import Value
from tensorc.dialects.types import BOOL
from tensorc.frontends.torch.calls import Call, Operand, converts

DROPOUTS = ("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")


@converts("scaled_dot_product_attention")
def _attention(
    c: Call,
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Value | None,
    dropout_p: float,
    is_causal: bool,
    scale: Operand | None,
    enable_gqa: bool,
) -> Value:
    b = c.b
    operands = [query, key, value]
    width = b.shape(query)[-1]
    if scale is None and isinstance(width, int):
        scale = max(width, 1) ** -0.5
    elif scale is None:
        scale = b.div(1, b.apply("sqrt", c.widened(width)))
    if not isinstance(scale, int | float):
        operands = [b.mul(c.widened(query), c.tensor(scale, c.wide)), *map(c.widened, operands[1:])]
        scale = 1.0
    q, k, v = operands
    return composites.attend(b, q, k, v, attn_mask, is_causal, float(scale), enable_gqa)


@converts(*DROPOUTS)
def _dropout(c: Call, x: Value, p: float, train: bool) -> Value:
    """One that would drop anything has been refused already."""
    return x


@converts("native_dropout")
def _native_dropout(c: Call, x: Value, p: float, train: bool | None) -> list[Value]:
    return [x, c.b.full(c.b.shape(x), True, BOOL)]
