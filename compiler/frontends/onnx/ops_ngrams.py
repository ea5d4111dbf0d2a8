"""Counts of n-grams of integer tokens."""

import itertools

import numpy as np

from tensorc.dialects import dims
from tensorc.dialects.builder import Value
from tensorc.dialects.diagnostics import InvalidOp
from tensorc.dialects.types import F32, I64, Array
from tensorc.frontends.onnx import arguments
from tensorc.frontends.onnx.calls import Call, converts


def _pools(c: Call) -> list[Array]:
    """The known 1-grams, 2-grams and so on, each in a row."""
    tokens = np.array(c["pool_int64s"], I64)
    spans = list(itertools.pairwise([*c["ngram_counts"], len(tokens)]))
    if any(not 0 <= low <= high or (high - low) % n for n, (low, high) in enumerate(spans, 1)):
        raise InvalidOp("ngram_counts does not cut pool_int64s into whole n-grams")
    return [tokens[low:high].reshape(-1, n) for n, (low, high) in enumerate(spans, 1)]


def _occurrences(c: Call, rows: Value, pool: Array) -> Value:
    """How often each n-gram of `pool` stands in each row, with any allowed skip."""
    b, (batch, size), length = c.b, c.b.shape(rows), pool.shape[1]
    start = b.full((batch, len(pool)), 0, I64)
    if not pool.size or not c["min_gram_length"] <= length <= c["max_gram_length"]:
        return start

    def add_matches(stride: dims.Dim, totals: list[Value]) -> list[Value]:
        places = dims.maximum(size - (length - 1) * stride, 0)
        matches = b.constant(True)
        for n in range(length):
            tokens = b.reshape(b.narrow(rows, 1, n * stride, places), (batch, places, 1))
            matches = b.apply("and", matches, b.apply("eq", tokens, c.array(pool[:, n].copy())))
        return [b.add(totals[0], b.reduce("add", b.cast(matches, I64), [1]))]

    if length == 1:
        return add_matches(1, [start])[0]
    return b.for_loop(1, dims.minimum(c["max_skip_count"], size) + 2, 1, [start], add_matches)[0]


@converts("TfIdfVectorizer")
def _tf_idf(c: Call) -> Value:
    b, x = c.b, arguments.ranked(c, 0, "X", 1, 2)
    mode, pools = arguments.choice(c, "mode", "TF", "IDF", "TFIDF"), _pools(c)
    places = np.array(c["ngram_indexes"], I64)
    weights = np.array(c.get("weights") or np.ones(len(places)), F32)
    if not len(places) == len(weights) == sum(map(len, pools)) > 0 or places.min() < 0:
        raise InvalidOp("each n-gram of the pool needs one weight and one index of 0 or more")
    *batch, size = b.shape(x)
    rows = b.reshape(b.cast(x, I64), (dims.product(batch), size))
    counts = b.concat([_occurrences(c, rows, pool) for pool in pools], 1)
    values = b.cast(b.apply("min", counts, 1) if mode == "IDF" else counts, F32)
    values = values if mode == "TF" else b.mul(values, c.array(weights))
    width = int(places.max()) + 1
    zeros = b.full((dims.product(batch), width), 0, F32)
    return b.reshape(b.scatter(zeros, values, [c.array(places)], 1, "add"), (*batch, width))
