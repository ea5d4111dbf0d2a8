"""Operations written once over the primitives, and shared by every frontend.

Operands already have one dtype. Half-precision inputs are widened inside, and rounded once.
"""

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from mlir import ir

from tensorc.dialects import dims, types
from tensorc.dialects.builder import Builder, Operand, Value, broadcast_shapes
from tensorc.dialects.diagnostics import InvalidOp, LocatedError
from tensorc.dialects.dims import Dim
from tensorc.dialects.ops.contractions import LABELS
from tensorc.dialects.ops.movement import OUT_OF_RANGE
from tensorc.dialects.types import I64

INT_OVERFLOW = "Python int arithmetic left the range of int64; use NumPy integers to wrap"


def widen(b: Builder, x: Value) -> Value:
    return b.cast(x, types.accumulator(b.dtype(x)))


def flat(b: Builder, x: Value) -> Value:
    return b.reshape(x, [b.type(x).size])


def with_an_axis(b: Builder, x: Value) -> Value:
    """A tensor of rank 0 as a vector, and any other as it is."""
    return b.reshape(x, b.shape(x) or [1])


def is_nan(b: Builder, x: Value) -> Value:
    return b.apply("ne", x, x)


def primitive(name: str, swapped: bool = False) -> Callable[..., Value]:
    """An element-wise op in the form of a composite, for the frontends' tables."""
    return lambda b, *operands: b.apply(name, *(operands[::-1] if swapped else operands))


def extreme_past_nan(name: str) -> Callable[[Builder, Value, Value], Value]:
    """C's `fmax` or `fmin`: the "max" or "min", which is NaN only if both operands are."""

    def extreme(b: Builder, x: Value, y: Value) -> Value:
        either = b.select(is_nan(b, y), x, b.apply(name, x, y))
        return b.select(is_nan(b, x), y, either)

    return extreme


def _rounds_up(b: Builder, remainder: Value, y: Value) -> Value:
    """Where division towards zero is above the floor."""
    signs_differ = b.apply("ne", b.apply("lt", remainder, 0), b.apply("lt", y, 0))
    return b.apply("and", b.apply("ne", remainder, 0), signs_differ)


def floor_mod(b: Builder, x: Value, y: Value) -> Value:
    """Python's `%`: the remainder with the sign of `y`."""
    modulus = b.splat(y) if b.dtype(x).kind in "iu" else None
    if modulus is not None and modulus > 0 and int(modulus).bit_count() == 1:
        return b.apply("and", x, b.broadcast(b.constant(modulus - 1, b.dtype(x)), b.shape(y)))
    remainder = b.apply("rem", x, y)
    if b.dtype(x).kind == "u":
        return remainder
    result = b.select(_rounds_up(b, remainder, y), b.add(remainder, y), remainder)
    return b.apply("copysign", result, y) if types.is_float(b.dtype(x)) else result


def floor_divide(b: Builder, x: Value, y: Value) -> Value:
    """Python's `//`. A zero divisor gives 0 for integers and `x / y` for floats."""
    dtype = b.dtype(x)
    if dtype.kind == "u":
        return b.div(x, y)
    x, y = widen(b, x), widen(b, y)
    remainder = b.apply("rem", x, y)
    excess = b.cast(_rounds_up(b, remainder, y), b.dtype(x))
    if dtype.kind == "i":
        return b.sub(b.div(x, y), excess)
    # floor(x / y) would be one too large where the quotient rounds up to an integer.
    near = b.sub(b.div(b.sub(x, remainder), y), excess)
    floor = b.apply("floor", near)
    floor = b.select(b.apply("lt", 0.5, b.sub(near, floor)), b.add(floor, 1), floor)
    ratio = b.div(x, y)
    floor = b.select(b.apply("eq", near, 0), b.apply("copysign", 0, ratio), floor)
    return b.cast(b.select(b.apply("eq", y, 0), ratio, floor), dtype)


def require_equal(b: Builder, left: Dim, right: Dim, message: str) -> None:
    """`Builder.require_equal`, but a mismatch that is certain is refused at once."""
    if isinstance(left - right, int) and left != right:
        raise InvalidOp(message.format(left, right))
    b.require_equal(left, right, message)


def require_unwrapped(b: Builder, wrapped: Value, estimate: Value) -> None:
    """For Python ints. A result that wrapped is a multiple of 2**64 from its float64 estimate."""
    error = b.apply("abs", b.sub(b.cast(wrapped, types.F64), estimate))
    b.require(b.apply("lt", error, 2.0**62), INT_OVERFLOW)


def sigmoid(b: Builder, x: Value) -> Value:
    return b.cast(b.div(1, b.add(1, b.apply("exp", b.apply("neg", widen(b, x))))), b.dtype(x))


def gelu(b: Builder, x: Value, approximate: bool = False) -> Value:
    wide = widen(b, x)
    if approximate:
        cubic = b.add(wide, b.mul(b.mul(b.mul(wide, wide), wide), 0.044715))
        curve = b.apply("tanh", b.mul(cubic, math.sqrt(2 / math.pi)))
    else:
        curve = b.apply("erf", b.mul(wide, math.sqrt(0.5)))
    return b.cast(b.mul(b.mul(wide, 0.5), b.add(curve, 1)), b.dtype(x))


def count(b: Builder, x: Value, axes: Iterable[int], dtype: types.DType) -> Value:
    """The number of elements along `axes`, as a tensor of rank 0."""
    return b.cast(b.from_dim(dims.product(b.shape(x)[axis] for axis in axes)), dtype)


def mean(b: Builder, x: Value, axes: Sequence[int], keepdims: bool = False) -> Value:
    total = b.reduce("add", widen(b, x), axes, keepdims)
    return b.cast(b.div(total, count(b, x, axes, b.dtype(total))), b.dtype(x))


def variance(
    b: Builder, x: Value, axes: Sequence[int], keepdims: bool = False, correction: float = 0
) -> Value:
    """In two passes, since the one-pass formula cancels."""
    wide = widen(b, x)
    centred = b.sub(wide, mean(b, wide, axes, keepdims=True))
    total = b.reduce("add", b.mul(centred, centred), axes, keepdims)
    divisor = b.apply("max", b.sub(count(b, x, axes, b.dtype(wide)), correction), 0)
    return b.cast(b.div(total, divisor), b.dtype(x))


def softmax(b: Builder, x: Value, axis: int, log: bool = False) -> Value:
    wide = widen(b, x)
    shifted = b.sub(wide, b.reduce("max", wide, [axis], keepdims=True))
    weights = b.apply("exp", shifted)
    total = b.reduce("add", weights, [axis], keepdims=True)
    result = b.sub(shifted, b.apply("log", total)) if log else b.div(weights, total)
    return b.cast(result, b.dtype(x))


def normalize(
    b: Builder,
    x: Value,
    axes: Sequence[int],
    epsilon: float,
    scale: Value | None = None,
    shift: Value | None = None,
    centre: bool = True,
) -> Value:
    """Layer norm, or RMS norm without `centre`. `scale` and `shift` broadcast against `x`."""
    result = widen(b, x)
    if centre:
        result = b.sub(result, mean(b, result, axes, keepdims=True))
    spread = mean(b, b.mul(result, result), axes, keepdims=True)
    result = b.mul(result, b.div(1, b.apply("sqrt", b.add(spread, epsilon))))
    if scale is not None:
        result = b.mul(result, b.cast(scale, b.dtype(result)))
    if shift is not None:
        result = b.add(result, b.cast(shift, b.dtype(result)))
    return b.cast(result, b.dtype(x))


def arg_extreme(b: Builder, combiner: str, x: Value, axis: int) -> Value:
    """The first position of the "max" or "min" along `axis`; a NaN wins."""
    size = b.shape(x)[axis]
    b.require_nonnegative(size - 1, f"arg{combiner} of an empty axis")
    extreme = b.reduce(combiner, x, [axis], keepdims=True)
    hit = b.apply("or", b.apply("eq", x, extreme), is_nan(b, x))
    return b.reduce("min", b.select(hit, positions(b, x, axis), b.from_dim(size)), [axis])


def positions(b: Builder, x: Value, axis: int) -> Value:
    """Each element's index along `axis`, in a shape that broadcasts against `x`."""
    shape = b.shape(x)
    return b.reshape(b.iota(shape[axis]), (shape[axis], *[1] * (len(shape) - axis - 1)))


def checked_index(b: Builder, index: Value, size: Dim, wrap: bool = True, uses: Dim = 1) -> Value:
    """Integer indices as int64 in [0, size), or `InputError`. With `wrap`, -1 is the last.

    Where each index has zero `uses`, any is allowed.
    """
    if b.dtype(index) == np.uint64:
        index = b.apply("min", index, 2**63 - 1)
    index = b.cast(index, I64)
    limit = b.from_dim(size)
    lowest = b.apply("neg", limit) if wrap else 0
    if b.rank(index):
        # Unsigned distances from the lowest have one maximum to check, so a GPU is asked once.
        distances = b.bitcast(b.sub(index, lowest) if wrap else index, np.dtype(np.uint64))
        farthest = b.dim(b.bitcast(b.reduce("max", distances, range(b.rank(index))), I64))
        culprit = farthest - size if wrap else farthest
        margin = dims.maximum(
            dims.minimum(farthest, size - 1 - culprit), -b.type(index).size * uses
        )
        b.require_nonnegative(margin, OUT_OF_RANGE, culprit, size)
    else:
        outside = b.apply("or", b.apply("lt", index, lowest), b.apply("le", limit, index))
        if uses != 1:
            outside = b.apply("and", outside, b.apply("lt", 0, b.from_dim(uses)))
        b.require(b.apply("not", outside), OUT_OF_RANGE, b.dim(index), size)
    return b.select(b.apply("lt", index, 0), b.add(index, limit), index) if wrap else index


def take(b: Builder, x: Value, indices: Sequence[Value], axis: int = 0, wrap: bool = True) -> Value:
    """`x[..., indices[0], indices[1], ...]` on consecutive axes from `axis`, checked."""
    sizes = b.shape(x)[axis:]
    checked = [checked_index(b, index, sizes[n], wrap) for n, index in enumerate(indices)]
    return b.gather(x, checked, axis)


def take_along(b: Builder, x: Value, index: Value, axis: int) -> Value:
    """NumPy's `take_along_axis`, unchecked."""
    return b.gather(x, along_axis(b, index, axis))


def along_axis(b: Builder, index: Value, axis: int) -> list[Value]:
    """Indices for all axes: `index` on `axis`, and each element's own position on the others."""
    return [index if n == axis else positions(b, index, n) for n in range(b.rank(index))]


def accumulate_at(
    b: Builder, x: Value, parts: Value, indices: Sequence[Value], axis: int, combiner: str
) -> Value:
    """`Builder.scatter`. A sum or product of halves is left in float32, for the caller to round."""
    if combiner in ("add", "mul"):
        x, parts = widen(b, x), widen(b, parts)
    return b.scatter(x, parts, indices, axis, combiner)


def wrapped_position(b: Builder, position: Dim, size: Dim) -> Dim:
    """One Python-style index as a position in [0, size), or `InputError`."""
    if isinstance(position, int) and isinstance(size, int) and not -size <= position < size:
        raise LocatedError(ir.Location.current, OUT_OF_RANGE.format(position, size))
    b.require_nonnegative(size - 1 - position, OUT_OF_RANGE, position, size)
    if dims.is_nonnegative(position):
        return position
    b.require_nonnegative(position + size, OUT_OF_RANGE, position, size)
    return _from_end_if_negative(position, size)


def _from_end_if_negative(position: Dim, size: Dim) -> Dim:
    return position - size * dims.clamp(position, -1, 0)


def slice_span(size: Dim, start: Dim | None, stop: Dim | None, step: int) -> tuple[Dim, Dim]:
    """The lowest position and the count of Python's `[start:stop:step]`, for any step but 0."""
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def bound(given: Dim | None, default: Dim) -> Dim:
        if isinstance(given, int) and abs(given) >= types.MAX_ELEMENTS:
            return high if given > 0 else low
        if given is None:
            return default
        return dims.clamp(_from_end_if_negative(given, size), low, high)

    if step > 0:
        first, end = bound(start, low), bound(stop, high)
        # These clamps matter only to an empty slice. Without them x[1:] and x[:-1] have one size.
        if isinstance(start, int) and not isinstance(size, int):
            first = start if 0 <= start < types.MAX_ELEMENTS else first
        if isinstance(stop, int) and -types.MAX_ELEMENTS < stop < 0:
            end = size + stop
        return first, dims.ceil_divide(dims.maximum(end - first, 0), step)
    first = bound(start, high)
    length = dims.ceil_divide(dims.maximum(first - bound(stop, low), 0), -step)
    return first + (length - 1) * step, length


def matmul(b: Builder, x: Value, y: Value) -> Value:
    """NumPy's `matmul`: vectors, matrices, and batches that broadcast."""
    if not b.rank(x) or not b.rank(y):
        raise LocatedError(ir.Location.current, "matmul needs operands of rank 1 or more")
    batch = broadcast_shapes(b.shape(x)[:-2], b.shape(y)[:-2])
    operands, specs = [], []
    for operand, matrix, vector in ((x, "mk", "k"), (y, "kn", "k")):
        shape = b.shape(operand)
        # A stretched axis is left out, so that one matrix serves the whole batch.
        sizes = enumerate(shape[:-2], len(batch) - len(shape[:-2]))
        kept = {axis: size for axis, size in sizes if size != 1}
        operand = b.reshape(operand, (*kept.values(), *shape[-2:]))
        operands.append(b.broadcast(operand, (*(batch[axis] for axis in kept), *shape[-2:])))
        labels = "".join(LABELS[26 + axis] for axis in kept)
        specs.append(labels + (matrix if len(shape) > 1 else vector))
    result = "".join(label for label in LABELS[26:] + "mn" if label in specs[0] + specs[1])
    product = b.contract(operands[0], operands[1], f"{specs[0]},{specs[1]}->{result}")
    return b.reshape(product, batch + b.shape(product)[sum(size != 1 for size in batch) :])


def linear(b: Builder, x: Value, weight: Value, bias: Value | None) -> Value:
    """`x @ weight.T + bias`, for a matrix or a vector of weights."""
    rows, columns = LABELS[26 : 25 + b.rank(x)], "n" * (b.rank(weight) - 1)
    equation = f"{rows}k,{columns}k->{rows}{columns}"
    if bias is None:
        return b.contract(x, weight, equation)
    product = b.contract(widen(b, x), widen(b, weight), equation)
    return b.cast(b.add(product, widen(b, bias)), b.dtype(x))


def repeat_each(b: Builder, x: Value, axis: int, count: Dim) -> Value:
    if count == 1:
        return x
    shape = b.shape(x)
    before, size, after = shape[:axis], shape[axis], shape[axis + 1 :]
    copies = b.broadcast(b.reshape(x, (*before, size, 1, *after)), (*before, size, count, *after))
    return b.reshape(copies, (*before, size * count, *after))


def attend(
    b: Builder,
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None,
    causal: bool,
    scale: float,
    grouped: bool,
) -> Value:
    """PyTorch's scaled dot-product attention. A mask of another float type widens the result."""
    operands, masks = [q, k, v], [] if mask is None else [mask]
    if any(b.dtype(x) not in (types.BOOL, b.dtype(q)) for x in masks):
        operands = [widen(b, x) for x in operands]
        masks = [b.cast(x, b.dtype(operands[0])) for x in masks]
    if grouped:
        heads = b.shape(q)[-3]
        operands[1:] = (
            repeat_each(b, x, b.rank(x) - 3, heads // b.shape(x)[-3]) for x in operands[1:]
        )
    batch = broadcast_shapes(*(b.shape(x)[:-2] for x in operands))
    operands = [b.broadcast(x, (*batch, *b.shape(x)[-2:])) for x in operands]
    masks = [b.broadcast(x, (*batch, b.shape(q)[-2], b.shape(k)[-2])) for x in masks]
    return b.create("tc.attention", [*operands, *masks], scale=scale, causal=causal)


def convolve(
    b: Builder,
    x: Value,
    filters: Value,
    strides: Sequence[int],
    low: Sequence[Dim],
    high: Sequence[Dim],
    dilations: Sequence[int],
    groups: int = 1,
) -> Value:
    """Convolution as PyTorch and ONNX lay it out: [N, C, ...] by [F, C / groups, ...]."""
    spatial = range(2, b.rank(x))
    x = b.pad(b.transpose(x, [0, *spatial, 1]), [0, *low, 0], [0, *high, 0])
    features, channels, *taps = b.shape(filters)
    x = b.reshape(x, (*b.shape(x)[:-1], groups, b.shape(x)[-1] // groups))
    filters = b.reshape(filters, (groups, features // groups, channels, *taps))
    filters = b.transpose(filters, [*(axis + 1 for axis in spatial), 2, 0, 1])
    result = b.create("tc.conv", [x, filters], strides=strides, dilations=dilations)
    result = b.reshape(result, (*b.shape(result)[:-2], features))
    return b.transpose(result, [0, len(spatial) + 1, *range(1, len(spatial) + 1)])


def pool(
    b: Builder,
    combiner: str,
    x: Value,
    window: Sequence[int],
    strides: Sequence[int],
    low: Sequence[Dim],
    high: Sequence[Dim],
    dilations: Sequence[int],
    fill: Operand,
) -> Value:
    """`combiner` over a window on the last axes, after padding them with `fill`."""
    ones, zeros = ([n] * (b.rank(x) - len(window)) for n in (1, 0))
    padded = b.pad(x, [*zeros, *low], [*zeros, *high], fill)
    return b.create(
        "tc.reduce_window",
        [padded],
        combiner=combiner,
        window=[*ones, *window],
        strides=[*ones, *strides],
        dilations=[*ones, *dilations],
    )
