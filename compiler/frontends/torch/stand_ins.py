"""Keeps sizes dynamic through the layers whose shape rules in PyTorch would fix or guard them.

Export unrolls a recurrent layer to find its shapes, and reads the sizes of `max_pool1d`,
`linspace` and a few others as plain integers. While a module is exported, other ops stand in.
"""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from torch import Tensor, _meta_registrations
from torch.backends import opt_einsum
from torch.nn import functional
from torch.overrides import TorchFunctionMode

CELLS = ("lstm", "gru", "rnn_tanh", "rnn_relu")


def _is_dynamic(*tensors: Tensor) -> bool:
    return any(isinstance(n, torch.SymInt) for x in tensors for n in x.shape)


@torch.library.custom_op("tensorc::recurrent", mutates_args=())
def _recurrent_op(
    cell: str,
    x: Tensor,
    hx: list[Tensor],
    params: list[Tensor],
    has_biases: bool,
    num_layers: int,
    bidirectional: bool,
    batch_first: bool,
) -> list[Tensor]:
    states = hx if cell == "lstm" else hx[0]
    options = (has_biases, num_layers, 0.0, False, bidirectional, batch_first)
    return [result.contiguous() for result in getattr(torch, cell)(x, states, params, *options)]


@_recurrent_op.register_fake
def _recurrent_shapes(cell: str, x: Tensor, hx: list[Tensor], *options: Any) -> list[Tensor]:
    *_, bidirectional, _ = options
    outputs = x.new_empty((*x.shape[:2], hx[0].shape[2] * (2 if bidirectional else 1)))
    return [outputs, *(x.new_empty(state.shape) for state in hx)]


def _recurrent(cell: str, *args: Any, **_: Any) -> tuple[Tensor, ...] | None:
    # A packed sequence has its batch sizes second, and so a list in the fourth place.
    if len(args) != 9 or not isinstance(args[3], bool):
        return None
    x, hx, params, has_biases, layers, dropout, train, *layout = args
    if dropout and train:
        return None
    states = list(hx) if cell == "lstm" else [hx]
    return tuple(_recurrent_op(cell, x, states, list(params), has_biases, layers, *layout))


@torch.library.custom_op("tensorc::affine_grid", mutates_args=())
def _affine_grid_op(theta: Tensor, size: Sequence[int], align_corners: bool) -> Tensor:
    return functional.affine_grid(theta, list(size), align_corners)


@_affine_grid_op.register_fake
def _affine_grid_shape(theta: Tensor, size: Sequence[int], align_corners: bool) -> Tensor:
    count = len(size) - 2
    if tuple(theta.shape[1:]) != (count, count + 1):
        raise ValueError(f"a grid of {count} axes needs {count}x{count + 1} matrices")
    return theta.new_empty((theta.shape[0], *size[2:], count))


def _affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Any:
    if not any(isinstance(n, torch.SymInt) for n in size[2:]):
        return None
    return _affine_grid_op(theta, list(size), bool(align_corners))


def _max_pool1d(
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Tensor | None:
    if return_indices or not _is_dynamic(input):
        return None
    pairs = [(1, kernel_size), (1, stride or kernel_size), (0, padding), (1, dilation)]
    window = [[down, *(n if isinstance(n, Sequence) else [n])] for down, n in pairs]
    pooled: Tensor = torch.ops.aten.max_pool2d(input.unsqueeze(-2), *window, ceil_mode)
    return pooled.select(-2, 0)


def _einsum(equation: str, *operands: Any) -> Any:
    """Where opt_einsum is installed, eager asks it for an order. We ask at the example's sizes."""
    tensors = operands[0] if isinstance(operands[0], list | tuple) else operands
    if len(tensors) < 3 or not _is_dynamic(*tensors):
        return None
    shapes = [[n if isinstance(n, int) else n.node.hint for n in x.shape] for x in tensors]
    path = None
    if opt_einsum.enabled and opt_einsum.is_available() and None not in itertools.chain(*shapes):
        planner, strategy = opt_einsum.get_opt_einsum(), opt_einsum.strategy
        pairs, _ = planner.contract_path(equation, *shapes, shapes=True, optimize=strategy)
        path = list(itertools.chain(*pairs))
    return torch.ops.aten.einsum(equation, list(tensors), path=path)


def _multi_dot(tensors: Sequence[Tensor], out: Tensor | None = None) -> Tensor | None:
    if out is not None or len(tensors) < 2 or not _is_dynamic(*tensors):
        return None
    return functools.reduce(torch.matmul, tensors)


def _kron(input: Tensor, other: Tensor, out: Tensor | None = None) -> Tensor | None:
    if out is not None or not _is_dynamic(input, other):
        return None
    rank = max(input.ndim, other.ndim)
    x, y = (part[(None,) * (rank - part.ndim)] for part in (input, other))
    blocks = x[(slice(None), None) * rank] * y[(None, slice(None)) * rank]
    return blocks.reshape([m * n for m, n in zip(x.shape, y.shape, strict=True)])


def _take_along_dim(
    input: Tensor, indices: Tensor, dim: int | None = None, out: Tensor | None = None
) -> Tensor | None:
    if out is not None or not _is_dynamic(input, indices):
        return None
    if dim is None:
        return input.flatten().gather(0, indices.flatten())
    if input.ndim != indices.ndim:
        return None
    x, index = input.movedim(dim, -1), indices.movedim(dim, -1)
    others = torch.broadcast_shapes(x.shape[:-1], index.shape[:-1])  # type: ignore[no-untyped-call]
    x, index = x.expand(*others, -1), index.expand(*others, -1)
    return x.gather(-1, index % x.shape[-1]).movedim(-1, dim).contiguous()


def _linspace(start: Any, end: Any, steps: Any, **options: Any) -> Tensor | None:
    dtype = options.get("dtype") or torch.get_default_dtype()
    is_plain = dtype.is_floating_point and options.get("out") is None
    if not is_plain or not isinstance(steps, torch.SymInt):
        return None
    # Each half counts from its own end, so that both ends are exact.
    places = torch.arange(steps, dtype=torch.float64)  # type: ignore[call-overload]
    first, last = (places.new_zeros(()) + bound for bound in (start, end))
    step = (last - first) / torch.sym_max(steps - 1, 1)  # type: ignore[no-untyped-call]
    remaining = steps - 1 - places
    values = torch.where(places <= remaining, first + step * places, last - step * remaining)
    return values.to(dtype)


def _pack(*args: Any, **kwargs: Any) -> None:
    raise NotImplementedError("a PackedSequence has sizes that depend on data; pass it padded")


_STAND_INS: dict[Any, Callable[..., Any]] = {
    **{getattr(torch, cell): functools.partial(_recurrent, cell) for cell in CELLS},
    torch._pack_padded_sequence: _pack,
    functional.affine_grid: _affine_grid,
    functional.max_pool1d: _max_pool1d,
    torch.max_pool1d: _max_pool1d,
    torch.einsum: _einsum,
    torch.linalg.multi_dot: _multi_dot,
    torch.linspace: _linspace,
    **dict.fromkeys([torch.kron, Tensor.kron], _kron),
    **dict.fromkeys([torch.take_along_dim, Tensor.take_along_dim], _take_along_dim),
}
"""Each returns None for a call that it leaves alone."""


class _StandingIn(TorchFunctionMode):
    def __torch_function__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = _STAND_INS[op](*args, **kwargs) if op in _STAND_INS else None
        return op(*args, **kwargs) if result is None else result


def for_call(module: torch.nn.Module, is_dynamic: bool) -> contextlib.AbstractContextManager[Any]:
    """Enter this to call `module` while it is exported."""
    has_loops = any(isinstance(part, torch.nn.RNNBase) for part in module.modules())
    return _StandingIn() if is_dynamic or has_loops else contextlib.nullcontext()


@contextlib.contextmanager
def unguarded_pooling() -> Iterator[None]:
    """PyTorch 2.13 drops a ceil-mode window with an `if`, whose guard shuts out half of all sizes.

    This swaps in the same rule as a minimum.
    """
    name = "pooling_output_shape_pad_lr"
    original = getattr(_meta_registrations, name)

    def count(size: Any, taps: int, low: int, high: int, stride: int, gap: int, ceil: bool) -> Any:
        if not ceil or not isinstance(size, torch.SymInt):
            return original(size, taps, low, high, stride, gap, ceil)
        overhanging = original(size, taps, low, high + stride - 1, stride, gap, False)
        return torch.sym_min(overhanging, (size + low + stride - 1) // stride)  # type: ignore[no-untyped-call]

    with mock.patch.object(_meta_registrations, name, count):
        yield
