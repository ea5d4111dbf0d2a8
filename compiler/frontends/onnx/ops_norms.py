"""Normalisations."""

from tensorc.dialects import composites, dims
from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.diagnostics import InvalidOp
from tensorc.frontends.onnx.calls import Call, converts
from tensorc.frontends.onnx.ops_reductions import safe_scale


def _image(b: Builder, x: Value) -> Value:
    """`x`, which has a batch axis and a channel axis, in the type to compute in."""
    if b.rank(x) < 2:
        raise InvalidOp(f"the input needs a batch axis and a channel axis, got {b.type(x)}")
    return composites.widen(b, x)


def _per_channel(c: Call, position: int, x: Value) -> Value:
    """An input with one value for each channel of `x`, shaped to broadcast against it."""
    b, vector, channels = c.b, c.tensor(position), c.b.shape(x)[1]
    c.require_equal(b.type(vector).size, channels, "there are {} parameters for {} channels")
    return b.reshape(b.cast(vector, b.dtype(x)), (channels, *[1] * (b.rank(x) - 2)))


def _affine(c: Call, x: Value) -> Value:
    return c.b.add(c.b.mul(x, _per_channel(c, 1, x)), _per_channel(c, 2, x))


def _inverse_deviation(b: Builder, variance: Value, epsilon: float) -> Value:
    return b.div(1, b.apply("sqrt", b.add(variance, epsilon)))


@converts("BatchNormalization")
def _batch_norm(c: Call) -> list[Value]:
    b, given = c.b, c.tensor(0)
    # A vector is a batch of one channel.
    x = _image(b, b.reshape(given, (*b.shape(given), 1)) if b.rank(given) == 1 else given)
    if c.get("training_mode"):
        result, *statistics = _batch_norm_by_batch(c, x)
    elif any(map(c.wants, range(1, c.output_count))):
        raise InvalidOp("statistics are returned only with training_mode, from opset 14 on")
    else:
        # The scale and the shift come from weights alone, so they fold.
        gain, bias, mean, variance = (_per_channel(c, n, x) for n in range(1, 5))
        scale = b.mul(gain, _inverse_deviation(b, variance, c["epsilon"]))
        result, statistics = b.add(b.mul(x, scale), b.sub(bias, b.mul(mean, scale))), []
    return [b.cast(b.reshape(result, b.shape(given)), b.dtype(given)), *statistics]


def _batch_norm_by_batch(c: Call, x: Value) -> list[Value]:
    b, momentum, axes = c.b, c["momentum"], [0, *range(2, c.b.rank(x))]

    def running(position: int, current: Value) -> Value:
        past = b.reshape(_per_channel(c, position, x), b.shape(current))
        mixed = b.add(b.mul(past, momentum), b.mul(current, 1 - momentum))
        return b.cast(mixed, c.input_dtype(position))

    return [
        _affine(c, composites.normalize(b, x, axes, c["epsilon"])),
        running(3, composites.mean(b, x, axes)),
        running(4, composites.variance(b, x, axes)),
    ]


@converts("InstanceNormalization")
def _instance_norm(c: Call) -> Value:
    b, x = c.b, _image(c.b, c.tensor(0))
    normal = composites.normalize(b, x, range(2, b.rank(x)), c["epsilon"])
    return b.cast(_affine(c, normal), c.input_dtype(0))


@converts("GroupNormalization")
def _group_norm(c: Call) -> Value:
    b, x, groups = c.b, _image(c.b, c.tensor(0)), c["num_groups"]
    batch, channels, *places = b.shape(x)
    if groups < 1:
        raise InvalidOp(f"num_groups must be positive, got {groups}")
    c.require_nonnegative(-(channels % groups), "{} channels are not {} groups", channels, groups)
    grouped = b.reshape(x, (batch, groups, channels // groups * dims.product(places)))
    normal = composites.normalize(b, grouped, [2], c["epsilon"])
    # Before opset 21, the scale and the bias are for each group.
    result = _affine(c, normal if c.opset < 21 else b.reshape(normal, b.shape(x)))
    return b.cast(b.reshape(result, b.shape(x)), c.input_dtype(0))


def _trailing_axes(c: Call, x: Value) -> range:
    return range(c.axis(c["axis"], c.b.rank(x)), c.b.rank(x))


def _stretched(c: Call, position: int, x: Value) -> Value | None:
    """An optional input like `x`, which itself is never broadcast."""
    b, given = c.b, c.optional(position)
    return None if given is None else b.broadcast(b.cast(given, b.dtype(x)), b.shape(x))


@converts("LayerNormalization")
def _layer_norm(c: Call) -> list[Value]:
    b, x = c.b, composites.widen(c.b, c.tensor(0))
    axes, scale, shift = _trailing_axes(c, x), _stretched(c, 1, x), _stretched(c, 2, x)
    result = b.cast(composites.normalize(b, x, axes, c["epsilon"], scale, shift), c.input_dtype(0))
    if not c.wants(1) and not c.wants(2):
        return [result]
    variance = composites.variance(b, x, axes, keepdims=True)
    statistics = composites.mean(b, x, axes, True), _inverse_deviation(b, variance, c["epsilon"])
    return [result, *(b.cast(value, c.dtype(c["stash_type"])) for value in statistics)]


@converts("RMSNormalization")
def _rms_norm(c: Call) -> Value:
    b, x = c.b, composites.widen(c.b, c.tensor(0))
    scale = _stretched(c, 1, x)
    result = composites.normalize(b, x, _trailing_axes(c, x), c["epsilon"], scale, centre=False)
    return b.cast(result, c.input_dtype(1))


@converts("LpNormalization")
def _lp_norm(c: Call) -> Value:
    b, x = c.b, composites.widen(c.b, c.tensor(0))
    axes = [c.axis(c["axis"], b.rank(x))]
    if c["p"] not in (1, 2):
        raise InvalidOp(f"p is 1 or 2, got {c['p']}")
    x = b.mul(x, safe_scale(b, x, axes))
    if c["p"] == 1:
        norm = b.reduce("add", b.apply("abs", x), axes, keepdims=True)
    else:
        norm = b.apply("sqrt", b.reduce("add", b.mul(x, x), axes, keepdims=True))
    return b.cast(b.div(x, b.select(b.apply("eq", norm, 0), 1, norm)), c.input_dtype(0))


@converts("MeanVarianceNormalization")
def _mean_variance_norm(c: Call) -> Value:
    b, x = c.b, composites.widen(c.b, c.tensor(0))
    axes = sorted({c.axis(axis, b.rank(x)) for axis in c["axes"] or range(b.rank(x))})
    centred = b.sub(x, composites.mean(b, x, axes, keepdims=True))
    deviation = b.apply("sqrt", composites.variance(b, x, axes, keepdims=True))
    return b.cast(b.div(centred, b.add(deviation, c.get("epsilon", 1e-9))), c.input_dtype(0))


@converts("LRN")
def _local_response_norm(c: Call) -> Value:
    b, x, size = c.b, _image(c.b, c.tensor(0)), c["size"]
    if size < 1:
        raise InvalidOp(f"size must be positive, got {size}")
    ones, zeros = ([n] * (b.rank(x) - 2) for n in (1, 0))
    window, low, high = [size, *ones], [(size - 1) // 2, *zeros], [size // 2, *zeros]
    squares = composites.pool(b, "add", b.mul(x, x), window, [1, *ones], low, high, [1, *ones], 0)
    divisor = b.apply("pow", b.add(b.mul(squares, c["alpha"] / size), c["bias"]), c["beta"])
    return b.cast(b.div(x, divisor), c.input_dtype(0))
