"""Attention, and rotary position embeddings."""

import functools
import math

from tensorc.dialects import composites, types
from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.diagnostics import InvalidOp
from tensorc.dialects.dims import Dim, Shape
from tensorc.dialects.types import BOOL, F64
from tensorc.frontends.onnx import arguments
from tensorc.frontends.onnx.calls import Call, converts

QUERY, KEY, VALUE, MASK, PAST_KEY, PAST_VALUE, KEY_COUNTS = range(7)
SCORES_OUTPUT = 3


def _split_heads(c: Call, x: Value, attribute: str) -> Value:
    """[batch, length, heads * width] as [batch, length, heads, width]."""
    (batch, length, size), heads = c.b.shape(x), c.get(attribute, 0)
    if heads < 1:
        raise InvalidOp(f"an input of rank 3 needs a positive {attribute}")
    c.require_nonnegative(-(size % heads), "a size of {} is not {} heads", size, heads)
    return c.b.reshape(x, (batch, length, heads, size // heads))


def _by_head(c: Call, position: int, past: int | None = None) -> Value:
    """An input as [batch, heads, length, width], behind its cache if it has one."""
    b, x = c.b, arguments.ranked(c, position, "QKV"[position], 3, 4)
    if b.rank(x) == 3:
        attribute = "q_num_heads" if position == QUERY else "kv_num_heads"
        x = b.transpose(_split_heads(c, x, attribute), [0, 2, 1, 3])
    return b.concat([c.tensor(past), x], 2) if past is not None and c.has(past) else x


def _given_mask(c: Call, keys: Dim) -> Value:
    b, mask = c.b, c.tensor(MASK)
    if not b.rank(mask) or (c.opset < 24 and b.shape(mask)[-1] == 1):
        return mask
    # A short mask hides the keys past its end.
    length, zeros = b.shape(mask)[-1], [0] * b.rank(mask)
    c.require_nonnegative(keys - length, "a mask of {} keys does not fit {}", length, keys)
    if b.dtype(mask) == BOOL:
        return b.pad(mask, zeros, [*zeros[1:], keys - length], False)
    mask = mask if types.is_float(b.dtype(mask)) else b.cast(mask, c.input_dtype(QUERY))
    return b.pad(mask, zeros, [*zeros[1:], keys - length], -math.inf)


def _position_limits(c: Call, shape: Shape, is_causal: bool) -> list[Value]:
    """Where keys are visible, by each rule that concerns only their position."""
    b, (batch, _, queries, keys) = c.b, shape
    left, right = (c.get(f"{side}_window_size", -1) for side in ("left", "right"))
    if min(left, right) < -1:
        raise InvalidOp(f"a window size is -1 or more, got {min(left, right)}")
    limits = []
    if c.has(KEY_COUNTS):
        counts = arguments.ranked(c, KEY_COUNTS, "nonpad_kv_seqlen", 1)
        c.require_equal(b.shape(counts)[0], batch, "there are {} key counts for a batch of {}")
        counts = b.reshape(counts, (batch, 1, 1, 1))
        limits.append(b.apply("lt", b.iota(keys), counts))
        offset = b.sub(counts, b.from_dim(queries))
    else:
        offset = b.from_dim(b.shape(c.tensor(PAST_KEY))[2] if c.has(PAST_KEY) else 0)
    ahead = b.sub(b.iota(keys), b.add(b.reshape(b.iota(queries), (queries, 1)), offset))
    if is_causal or right >= 0:
        limits.append(b.apply("le", ahead, 0 if is_causal else right))
    if left >= 0:
        limits.append(b.apply("le", -left, ahead))
    return limits


def _mask(c: Call, shape: Shape, is_causal: bool) -> Value | None:
    """One mask, of bools or to be added, that broadcasts to scores of `shape`."""
    b, limits = c.b, _position_limits(c, shape, is_causal)
    bias = _given_mask(c, shape[-1]) if c.has(MASK) else None
    if bias is not None and b.dtype(bias) == BOOL:
        bias, limits = None, [bias, *limits]
    if not limits:
        return bias
    visible = functools.reduce(functools.partial(b.apply, "and"), limits)
    return visible if bias is None else b.select(visible, bias, -math.inf)


def _grouped(b: Builder, x: Value, heads: Dim, sharers: Dim) -> Value:
    """Queries or scores with their heads as [heads of keys, queries that share each]."""
    return b.reshape(x, (b.shape(x)[0], heads, sharers, *b.shape(x)[2:]))


def _fused(
    b: Builder, q: Value, k: Value, v: Value, mask: Value | None, scale: float, is_causal: bool
) -> Value:
    shape, heads = b.shape(q), b.shape(k)[1]
    masks = [] if mask is None else [b.broadcast(mask, (*shape[:3], b.shape(k)[2]))]
    sharers = shape[1] // heads
    if heads != shape[1] and shape[2] == 1 and not is_causal:
        # For one token, the heads that share keys become rows, and read them once.
        q, *masks = (b.reshape(x, (shape[0], heads, sharers, b.shape(x)[3])) for x in (q, *masks))
    elif heads != shape[1]:
        q, *masks = (_grouped(b, x, heads, sharers) for x in (q, *masks))
        k, v = (_grouped(b, x, b.shape(x)[1], 1) for x in (k, v))
        k, v = (b.broadcast(x, (*b.shape(x)[:2], sharers, *b.shape(x)[3:])) for x in (k, v))
    result = b.create("tc.attention", [q, k, v, *masks], scale=scale, causal=is_causal)
    return b.reshape(result, (*shape[:3], b.shape(v)[-1]))


def _in_steps(
    c: Call, q: Value, k: Value, v: Value, mask: Value | None, scale: float
) -> tuple[Value, list[Value]]:
    """The result, and the scores as each `qk_matmul_output_mode` gives them."""
    b = c.b
    q, k, v = (composites.widen(b, x) for x in (q, k, v))
    shape, heads = b.shape(q)[:3], b.shape(k)[1]
    sharers = shape[1] // heads
    products = b.contract(_grouped(b, q, heads, sharers), k, "bhgqe,bhke->bhgqk")
    capped = scaled = b.mul(b.reshape(products, (*shape, b.shape(k)[2])), scale)
    if c["softcap"] > 0:
        capped = b.mul(b.apply("tanh", b.div(scaled, c["softcap"])), c["softcap"])
    masked = capped
    if mask is not None:
        is_bool = b.dtype(mask) == BOOL
        bias = b.select(mask, b.constant(0, b.dtype(q)), -math.inf) if is_bool else mask
        masked = b.add(capped, b.broadcast(b.cast(bias, b.dtype(q)), b.shape(capped)))
    is_hidden = b.apply("eq", b.reduce("max", masked, [3], keepdims=True), -math.inf)
    if mask is not None:
        is_hidden = b.apply("or", is_hidden, _sees_nothing(b, mask))
    weights = b.select(is_hidden, 0, composites.softmax(b, masked, 3))
    result = b.contract(_grouped(b, weights, heads, sharers), v, "bhgqk,bhkv->bhgqv")
    return b.reshape(result, (*shape, b.shape(v)[3])), [scaled, capped, masked, weights]


def _sees_nothing(b: Builder, mask: Value) -> Value:
    """The queries whose keys are all hidden. They give zeros even if their scores are NaN."""
    best = b.reduce("max", mask, range(b.rank(mask))[-1:], keepdims=True)
    return b.apply("not", best) if b.dtype(mask) == BOOL else b.apply("eq", best, -math.inf)


def _scaled(c: Call, q: Value) -> tuple[Value, float]:
    """Queries, and the number that their scores are still to be multiplied by."""
    b, width, scale = c.b, c.b.shape(q)[3], c.get("scale")
    if scale is not None:
        return q, scale
    if isinstance(width, int):
        return q, max(width, 1) ** -0.5
    q = composites.widen(b, q)
    return b.div(q, b.apply("sqrt", b.cast(b.from_dim(width), b.dtype(q)))), 1.0


@converts("Attention")
def _attention(c: Call) -> list[Value]:
    b, dtype = c.b, c.input_dtype(QUERY)
    if c.has(PAST_KEY) != c.has(PAST_VALUE) or (c.has(PAST_KEY) and c.has(KEY_COUNTS)):
        raise InvalidOp("give past_key and past_value together, and without nonpad_kv_seqlen")
    q, scale = _scaled(c, _by_head(c, QUERY))
    present = k, v = _by_head(c, KEY, PAST_KEY), _by_head(c, VALUE, PAST_VALUE)
    (batch, heads, queries, _), (_, key_heads, keys, _) = b.shape(q), b.shape(k)
    message = "{} heads of queries cannot share {} heads of keys"
    if key_heads == 0:
        raise InvalidOp(message.format(heads, key_heads))
    c.require_nonnegative(-(heads % key_heads), message, heads, key_heads)

    is_fused = c["softcap"] <= 0 and not c.wants(SCORES_OUTPUT)
    # tc.attention's own causal rule puts the first query at the first key.
    skips_ahead = is_fused and bool(c["is_causal"]) and not any(map(c.has, (PAST_KEY, KEY_COUNTS)))
    mask = _mask(c, (batch, heads, queries, keys), c["is_causal"] and not skips_ahead)
    q, k, v, mask = _in_one_dtype(c, q, k, v, mask)
    scores = []
    if is_fused:
        result = _fused(b, q, k, v, mask, scale, skips_ahead)
        if c.has(MASK) and mask is not None:
            result = b.select(_sees_nothing(b, mask), 0, result)
    else:
        result, steps = _in_steps(c, q, k, v, mask, scale)
        if not 0 <= c["qk_matmul_output_mode"] < len(steps):
            raise InvalidOp(f"qk_matmul_output_mode is 0 to 3, got {c['qk_matmul_output_mode']}")
        scores = [b.cast(steps[c["qk_matmul_output_mode"]], dtype)]
    if b.rank(c.tensor(QUERY)) == 3:
        joined = (batch, queries, heads * b.shape(v)[3])
        result = b.reshape(b.transpose(result, [0, 2, 1, 3]), joined)
    return [b.cast(result, dtype), *present, *scores]


def _in_one_dtype(
    c: Call, q: Value, k: Value, v: Value, mask: Value | None
) -> tuple[Value, Value, Value, Value | None]:
    b, precision = c.b, c.get("softmax_precision")
    is_added = mask is not None and b.dtype(mask) != BOOL
    found = {b.dtype(x) for x in (q, k, v, *([mask] if is_added else []))}
    if F64 in found or (precision is not None and c.dtype(precision) == F64):
        dtype = F64
    else:
        dtype = b.dtype(q) if len(found) == 1 else types.F32
    q, k, v = (b.cast(x, dtype) for x in (q, k, v))
    return q, k, v, b.cast(mask, dtype) if is_added else mask


def _angles(c: Call, position: int, pairs: Dim, head_axis: int) -> Value:
    """The cosines or sines for each token, with an axis of 1 for the heads."""
    b = c.b
    table = arguments.ranked(c, position, "a table of angles", 2 if c.has(3) else 3)
    if c.has(3):
        table = composites.take(b, table, [arguments.ranked(c, 3, "position_ids", 2)], wrap=False)
    shape = b.shape(table)
    c.require_equal(shape[2], pairs, "there are {} angles for {} pairs")
    return b.reshape(composites.widen(b, table), (*shape[:head_axis], 1, *shape[head_axis:]))


@converts("RotaryEmbedding")
def _rotary_embedding(c: Call) -> Value:
    b, given = c.b, arguments.ranked(c, 0, "X", 3, 4)
    x, head_axis = (given, 1) if b.rank(given) == 4 else (_split_heads(c, given, "num_heads"), 2)
    *rows, width = b.shape(x)
    turned = c["rotary_embedding_dim"] or width
    message = "{} of {} elements cannot be rotated in pairs"
    c.require_nonnegative(-(turned % 2), message, turned, width)
    c.require_nonnegative(width - turned, message, turned, width)
    pairs = turned // 2
    cos, sin = (b.broadcast(_angles(c, n, pairs, head_axis), (*rows, pairs)) for n in (1, 2))
    second, step = (1, 2) if c["interleaved"] else (pairs, 1)
    real, imaginary = (composites.widen(b, b.narrow(x, 3, n, pairs, step)) for n in (0, second))
    parts = [
        b.cast(b.sub(b.mul(real, cos), b.mul(imaginary, sin)), b.dtype(x)),
        b.cast(b.add(b.mul(real, sin), b.mul(imaginary, cos)), b.dtype(x)),
    ]
    if c["interleaved"]:
        woven = b.concat([b.reshape(part, (*rows, pairs, 1)) for part in parts], 4)
        parts = [b.reshape(woven, (*rows, 2 * pairs))]
    if turned != width:
        parts.append(b.narrow(x, 3, turned, width - turned))
    return b.reshape(b.concat(parts, 3), b.shape(given))
