"""Complex tensors inside a graph, as pairs of real ones: rotary embeddings and Fourier transforms.

A program's inputs and results stay real.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from mlir import ir
from torch._ops import OpOverload
from torch.fx import Node
from torch.utils import _pytree as pytree

from tensorc.dialects import dims, elementary, fourier
from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.dims import Dim
from tensorc.frontends.torch import calls
from tensorc.frontends.torch.calls import Call, converts
from tensorc.frontends.torch.scalars import Complex

_MOVING = {
    *("view", "_unsafe_view", "reshape", "view_as", "reshape_as", "flatten", "unflatten"),
    *("unsqueeze", "squeeze", "expand", "expand_as", "broadcast_to", "broadcast_tensors", "repeat"),
    *("permute", "transpose", "t", "mT", "flip", "roll", "slice", "narrow", "select", "unfold"),
    *("slice_scatter", "select_scatter", "split", "split_with_sizes", "chunk", "unbind", "cat"),
    *("stack", "constant_pad_nd", "pad", "index", "index_select", "gather", "index_put", "where"),
    *("masked_fill", "tril", "triu", "diagonal", "alias", "clone", "contiguous", "detach", "copy"),
    *("lift_fresh", "resolve_conj", "resolve_neg", "to", "_to", "type_as", "full", "full_like"),
    *("zeros", "zeros_like", "new_zeros", "empty", "empty_like", "new_empty", "scalar_tensor"),
    *("sym_size", "sym_numel", "_assert_tensor_metadata"),
}
_LINEAR = _MOVING | {"add", "sub", "rsub", "neg", "sum", "mean", "cumsum"}
"""Their converters serve for each part."""
_BILINEAR = {"mul", "matmul", "mm", "bmm"}
_DATA = {
    "x",
    "other",
    "mat2",
    "tensors",
    "src",
    "source",
    "values",
    "value",
    "fill_value",
    "s",
    "a",
}
"""The arguments that have parts. The others are sizes, indices, masks and real factors."""


def _parts(b: Builder, x: Any) -> tuple[Any, Any]:
    if isinstance(x, Complex | complex):
        return x.real, x.imag
    if isinstance(x, Sequence):
        return [_parts(b, item)[0] for item in x], [_parts(b, item)[1] for item in x]
    if isinstance(x, ir.Value):
        return x, b.full(b.shape(x), 0, b.dtype(x))
    return x, None if x is None else 0


def _widened(c: Call, x: Any) -> tuple[Value, Value]:
    real, imag = _parts(c.b, x)
    return c.widened(real), c.widened(imag)


def _on_parts(c: Call, convert: Callable[..., Any], **given: Any) -> Any:
    split = {name: _parts(c.b, x) if name in _DATA else (x, x) for name, x in given.items()}
    real, imag = (convert(c, **{name: x[n] for name, x in split.items()}) for n in (0, 1))
    if isinstance(real, list):
        return list(map(Complex, real, imag))
    return Complex(real, imag) if isinstance(real, ir.Value) else real


def _product(c: Call, convert: Callable[..., Any], x: Any, **second: Any) -> Complex:
    ((name, y),) = second.items()
    (real, cross), (other_cross, imag) = (
        [convert(c, left, **{name: right}) for right in _widened(c, y)] for left in _widened(c, x)
    )
    return Complex(c.b.sub(real, imag), c.b.add(cross, other_cross))


def _divide(c: Call, x: Any, other: Any, rounding_mode: None = None) -> Complex:
    b, (real, imag), divisor = c.b, _widened(c, x), _widened(c, other)
    # Dividing by the length twice keeps its square from overflowing.
    length = elementary.FUNCTIONS["hypot"](b, *divisor)
    is_zero = b.apply("eq", length, 0)
    cos, sin = (
        b.select(is_zero, n, b.div(y, length)) for n, y in zip((1, 0), divisor, strict=True)
    )
    turned = b.add(b.mul(real, cos), b.mul(imag, sin)), b.sub(b.mul(imag, cos), b.mul(real, sin))
    return Complex(*(b.div(part, length) for part in turned))


@converts("polar")
def _polar(c: Call, abs: Value, angle: Value) -> Complex:
    return Complex(*(c.b.mul(abs, c.b.apply(name, angle)) for name in ("cos", "sin")))


def _exp(c: Call, x: Complex) -> Complex:
    real, imag = _widened(c, x)
    turned = _polar(c, c.b.apply("exp", real), imag)
    return Complex(turned.real, c.b.select(c.b.apply("eq", imag, 0), imag, turned.imag))


_OWN: dict[str, Callable[..., Any]] = {
    "abs": lambda c, x: elementary.FUNCTIONS["hypot"](c.b, *_widened(c, x)),
    "angle": lambda c, x: elementary.FUNCTIONS["arctan2"](c.b, *_widened(c, x)[::-1]),
    "div": _divide,
    "exp": _exp,
}


@converts("complex")
def _complex(c: Call, real: Value, imag: Value) -> Complex:
    return Complex(*c.b.broadcast_together([real, imag]))


@converts("view_as_complex", "view_as_complex_copy")
def _view_as_complex(c: Call, x: Value) -> Complex:
    b, shape = c.b, c.b.shape(x)[:-1]
    return Complex(*(b.reshape(b.narrow(x, len(shape), n, 1), shape) for n in (0, 1)))


@converts("view_as_real", "view_as_real_copy")
def _view_as_real(c: Call, x: Complex) -> Value:
    b, shape = c.b, c.b.shape(x.real)
    return b.concat([b.reshape(part, (*shape, 1)) for part in (x.real, x.imag)], len(shape))


@converts("real")
def _real(c: Call, x: Value | Complex) -> Any:
    return _parts(c.b, x)[0]


@converts("imag")
def _imag(c: Call, x: Complex) -> Value:
    return x.imag


@converts("conj", "_conj", "_conj_copy", "conj_physical", "_conj_physical")
def _conjugate(c: Call, x: Value | Complex) -> Value | Complex:
    return Complex(x.real, c.b.apply("neg", x.imag)) if isinstance(x, Complex) else x


def _swapped(b: Builder, x: Value, axis: int) -> Value:
    """`x` with `axis` and its last exchanged."""
    last = b.rank(x) - 1
    return b.transpose(x, [{axis: last, last: axis}.get(n, n) for n in range(last + 1)])


def _transform(b: Builder, x: fourier.Signal, axes: Sequence[int], inverse: bool) -> fourier.Signal:
    for axis in axes:
        rows = _swapped(b, x[0], axis), None if x[1] is None else _swapped(b, x[1], axis)
        real, imag = fourier.transform(b, rows, inverse)
        x = _swapped(b, real, axis), _swapped(b, imag, axis)
    return x


def _normalized(b: Builder, x: Value, lengths: Sequence[Dim], normalization: int) -> Value:
    """PyTorch numbers its scalings: none, by the root of the length, and by the length."""
    if not normalization:
        return x
    length = b.cast(b.from_dim(dims.product(lengths)), b.dtype(x))
    return b.div(x, b.apply("sqrt", length) if normalization == 1 else length)


@converts("_fft_c2c")
def _fft(c: Call, x: Any, dim: Sequence[int], normalization: int, forward: bool) -> Complex:
    b = c.b
    signal = _widened(c, x) if isinstance(x, Complex) else (c.widened(x), None)
    lengths = [b.shape(signal[0])[axis] for axis in dim]
    spectrum = _transform(b, signal, dim[::-1], not forward)
    return Complex(*(_normalized(b, part, lengths, normalization) for part in spectrum))


@converts("_fft_r2c")
def _real_fft(c: Call, x: Value, dim: Sequence[int], normalization: int, onesided: bool) -> Complex:
    b, axis = c.b, dim[-1]
    spectrum = _fft(c, x, [axis], normalization, forward=True)
    if onesided:
        kept = b.shape(x)[axis] // 2 + 1
        spectrum = Complex(*(b.narrow(part, axis, 0, kept) for part in _parts(b, spectrum)))
    return _fft(c, spectrum, dim[:-1], normalization, forward=True)


@converts("_fft_c2r")
def _inverse_real_fft(
    c: Call, x: Complex, dim: Sequence[int], normalization: int, last_dim_size: Dim
) -> Value:
    b, axis = c.b, dim[-1]
    half = _fft(c, x, dim[:-1], normalization, forward=False)
    rows = _swapped(b, half.real, axis), _swapped(b, half.imag, axis)
    signal = _swapped(b, fourier.real_inverse(b, rows, last_dim_size), axis)
    return _normalized(b, signal, [last_dim_size], normalization)


def involves(node: Node) -> bool:
    """Whether a complex tensor goes into `node`, or comes out."""
    examples = pytree.tree_leaves([x.meta.get("val") for x in (node, *node.all_input_nodes)])
    is_any = any(isinstance(x, torch.Tensor) and x.is_complex() for x in examples)
    return is_any or any(isinstance(x, complex) for x in node.args)


def adapt(node: Node, convert: Callable[..., Any]) -> Callable[..., Any] | None:
    """What converts `node`, given its op's converter. None if that does not extend to complex."""
    assert isinstance(node.target, OpOverload)
    if not involves(node) or convert.__module__ == __name__:
        return convert
    name = calls.op_name(node.target).removesuffix("_copy")
    # A cast to bool and a view as another dtype would have to read both parts at once.
    is_truth = getattr(node.meta.get("val"), "dtype", None) == torch.bool
    if is_truth or (name, node.target._overloadname) == ("view", "dtype"):
        return None
    if name in _LINEAR | _BILINEAR:
        return functools.partial(_on_parts if name in _LINEAR else _product, convert=convert)
    return _OWN.get(name)
