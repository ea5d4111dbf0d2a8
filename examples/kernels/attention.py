"""Flash attention: a block of queries meets the keys a block at a time, with a running softmax."""

import numpy as np

import tensorc as tc
from tensorc import language as tl

# Queries and keys in a block.
CPU_TILE = (96, 128)
GPU_TILE = (32, 32)


@tc.kernel
def attention_kernel(
    q,
    k,
    v,
    out,
    CAUSAL: tc.constexpr,
    SIZE: tc.constexpr,
    QUERIES: tc.constexpr,
    KEYS: tc.constexpr,
):
    length, head = q.shape[1], tl.program_id(1)
    rows = tl.program_id(0) * QUERIES + np.arange(QUERIES)[:, None]
    query_offsets = (head * length + rows) * SIZE + np.arange(SIZE)
    key_offsets = (head * length + np.arange(KEYS)[:, None]) * SIZE + np.arange(SIZE)
    queries = tl.load(q, query_offsets, rows < length).astype(np.float32) * SIZE**-0.5

    peak = np.full((QUERIES, 1), -np.inf, np.float32)
    weight = np.zeros((QUERIES, 1), np.float32)
    total = np.zeros((QUERIES, SIZE), np.float32)
    end = min(length, (tl.program_id(0) + 1) * QUERIES) if CAUSAL else length
    for first in range(0, end, KEYS):
        positions = first + np.arange(KEYS)
        exists = positions < length
        keys = tl.load(k, key_offsets, exists[:, None]).astype(np.float32)
        is_visible = exists & (positions <= rows) if CAUSAL else exists
        scores = np.where(is_visible, queries @ keys.T, -np.inf)
        new_peak = np.maximum(peak, scores.max(axis=1, keepdims=True))
        weights, decay = np.exp(scores - new_peak), np.exp(peak - new_peak)
        values = tl.load(v, key_offsets, exists[:, None]).astype(np.float32)
        weight = weight * decay + weights.sum(axis=1, keepdims=True)
        total = total * decay + weights @ values
        peak = new_peak
        key_offsets += KEYS * SIZE
    tl.store(out, query_offsets, total / weight, rows < length)


def attention(q, k, v, causal=False, tile=CPU_TILE):
    """Each of `q`, `k` and `v` is [heads, length, size]."""
    heads, length, size = q.shape
    out = np.empty_like(q)
    attention_kernel[-(-length // tile[0]), heads](q, k, v, out, causal, size, *tile)
    return out


def reference(q, k, v, causal=False):
    scores = q @ k.mT * q.shape[-1] ** -0.5
    if causal:
        scores = np.where(np.tri(q.shape[1], dtype=bool), scores, -np.inf)
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True) @ v


if __name__ == "__main__":
    q, k, v = np.random.default_rng(0).standard_normal((3, 4, 300, 64), np.float32)
    print("largest error:", np.abs(attention(q, k, v, True) - reference(q, k, v, True)).max())
