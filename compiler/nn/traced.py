"""What modules do during a trace: the twins of `eager`, and access to their tensors."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from tensorc.dialects import composites, dims
from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.types import BOOL
from tensorc.frontends.numpy import calls, frames, holdings, operands, session
from tensorc.frontends.numpy.tracers import Array, NumpyValue
from tensorc.frontends.numpy.views import Window
from tensorc.frontends.observing import observed
from tensorc.nn.eager import CACHE_FULL
from tensorc.nn.module import Module
from tensorc.nn.tensors import NOT_LOADED, Buffer, Parameter, Quantized


def _meet(module: Module) -> None:
    """The outermost module that a trace uses gives the tensors inside it their names."""
    trace = session.current()
    if id(module) not in trace.met:
        trace.met[id(module)] = module
        for key, tensor in module._tensors():
            trace.names.setdefault(tensor, key)


def call(module: Module, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    _meet(module)
    return calls.call(module.forward, *args, **kwargs)


def read(module: Module, member: Parameter | Module) -> Any:
    _meet(module)
    return member if isinstance(member, Module) else _held(member).read()


def assign(module: Module, buffer: Buffer, value: Any) -> None:
    _meet(module)
    _held(buffer).assign(value)


def refuse_change(what: str) -> NoReturn:
    raise frames.refusal(
        f"{what} cannot be traced; build and load modules beforehand, and keep what a call "
        "changes in a buffer"
    )


def require_equal(left: Any, right: Any, message: str) -> None:
    with frames.here():
        session.builder().require_equal(operands.dim(left), operands.dim(right), message)


def _held(tensor: Parameter) -> holdings.Held:
    trace, data = session.current(), tensor.data
    name = trace.names[tensor]
    if data is None:
        raise frames.refusal(NOT_LOADED.format(name))

    def decoded(b: Builder, value: Value) -> Value:
        if isinstance(data, Quantized):
            value = b.create("tc.dequantize", [value], format=data.format)
            value = b.transpose(value, range(data.ndim)[:: -1 if data._is_transposed else 1])
        return b.cast(value, tensor.dtype)

    if tensor not in trace.held:
        stored = data.blocks if isinstance(data, Quantized) else data
        trace.held[tensor] = holdings.Held(name, stored, decoded, isinstance(tensor, Buffer))
    found: holdings.Held = trace.held[tensor]
    return found


@observed
def invoke(function: Callable[..., Any], /, *args: Any) -> Any:
    with frames.here():
        b = session.builder()
        if function.__name__ == "cache_windows":
            return _cache_windows(b, *args)
        if function.__name__ == "causal_mask":
            return operands.result(_causal_mask(b, *map(operands.dim, args)))
        values = [operands.tensor(x) if _is_array(x) else x for x in args]
        return operands.result(_TWINS[function.__name__](b, *values))


def _is_array(value: Any) -> bool:
    return isinstance(value, NumpyValue | np.ndarray | np.generic)


def _normalize(
    b: Builder,
    x: Value,
    rank: int,
    eps: float,
    weight: Value | None,
    bias: Value | None,
    centre: bool,
) -> Value:
    return composites.normalize(b, x, range(b.rank(x) - rank, b.rank(x)), eps, weight, bias, centre)


def _conv2d(b: Builder, x: Value, weight: Value, bias: Value | None, *geometry: Any) -> Value:
    if bias is None:
        return composites.convolve(b, x, weight, *geometry)
    sums = composites.convolve(b, composites.widen(b, x), composites.widen(b, weight), *geometry)
    shift = b.reshape(composites.widen(b, bias), (*b.shape(bias), 1, 1))
    return b.cast(b.add(sums, shift), b.dtype(x))


def _attention(
    b: Builder, q: Value, k: Value, v: Value, mask: Value | None, *options: Any
) -> Value:
    return b.cast(composites.attend(b, q, k, v, mask, *options), b.dtype(q))


def _causal_mask(b: Builder, queries: dims.Dim, keys: dims.Dim) -> Value:
    if queries == 1:
        # Simplification takes this mask off the attention.
        return b.full((1, keys), True, BOOL)
    last = b.add(b.iota(queries), b.from_dim(keys - queries))
    return b.apply("le", b.iota(keys), b.reshape(last, (queries, 1)))


def _cache_windows(b: Builder, cache: Array, *span: Any) -> tuple[Array, Array]:
    """Unlike a slice, these are checked and not clamped, which keeps their sizes simple."""
    position, count = map(operands.dim, span)
    *outer, length, width = cache.form.shape
    for margin in (position, length - count - position):
        b.require_nonnegative(margin, CACHE_FULL, count, position, length)

    def window(start: dims.Dim, size: dims.Dim) -> Array:
        starts, sizes = (*[0] * len(outer), start, 0), (*outer, size, width)
        steps, kept = (1,) * cache.ndim, tuple(range(cache.ndim))
        return cache.viewed(cache.layout.window(Window(starts, sizes, steps, kept)))

    return window(position, count), window(0, position + count)


def _rotate(b: Builder, x: Value, cos: Value, sin: Value) -> Value:
    """The halves change places in a view, since joining them would take kernels of its own."""
    *outer, width = b.shape(x)
    wide, cos, sin = (composites.widen(b, y) for y in (x, cos, sin))
    swapped = b.flip(b.reshape(wide, (*outer, 2, width // 2)), [len(outer)])
    signs = b.select(b.apply("lt", b.iota(width), b.from_dim(width // 2)), b.apply("neg", sin), sin)
    return b.cast(b.add(b.mul(wide, cos), b.mul(b.reshape(swapped, b.shape(x)), signs)), b.dtype(x))


def _silu(b: Builder, x: Value) -> Value:
    wide = composites.widen(b, x)
    return b.cast(b.mul(wide, composites.sigmoid(b, wide)), b.dtype(x))


_TWINS: dict[str, Callable[..., Value]] = {
    "linear": composites.linear,
    "embedding": lambda b, ids, weight: composites.take(b, weight, [ids], wrap=False),
    "normalize": _normalize,
    "conv2d": _conv2d,
    "attention": _attention,
    "rotate": _rotate,
    "softmax": composites.softmax,
    "sigmoid": composites.sigmoid,
    "silu": _silu,
    "gelu": composites.gelu,
}
