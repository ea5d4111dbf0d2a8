"""Three ops that NumPy lacks, so that random programs reach their kernels too.

Each is defined in NumPy, which is the oracle, and is traced as the op itself.
"""

import functools

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tensorc.dialects import composites
from tensorc.frontends.numpy import dispatch, operands, session


def windows(x, taps, stride):
    """Over the last axes, padded with one zero before and two after."""
    axes = range(-len(taps), 0)
    padded = np.pad(x, [(0, 0)] * (x.ndim - len(taps)) + [(1, 2)] * len(taps))
    every = sliding_window_view(padded, taps, tuple(axes))
    return every[(..., *[slice(None, None, stride)] * len(taps), *[slice(None)] * len(taps))]


def geometry(count, stride):
    return [stride] * count, [1] * count, [2] * count, [1] * count


def max_pool(x, size, stride):
    return windows(x, (size, size), stride).max((-2, -1))


@dispatch.implements(max_pool, keeps_order=False)
def traced_max_pool(x, size, stride):
    b, x = session.builder(), operands.tensor(x)
    return operands.result(composites.pool(b, "max", x, [size, size], *geometry(2, stride), 0))


def convolve(x, filters, stride):
    features, channels, *taps = filters.shape
    groups, places = x.shape[1] // channels, "hw"[: len(taps)]
    seen = windows(x, taps, stride)
    seen = seen.reshape(len(x), groups, channels, *seen.shape[2:])
    grouped = filters.reshape(groups, features // groups, channels, *taps)
    found = np.einsum(
        f"ngc{places}{places.upper()},gfc{places.upper()}->ngf{places}", seen, grouped
    )
    return found.reshape(len(x), features, *found.shape[3:])


@dispatch.implements(convolve, keeps_order=False)
def traced_convolve(x, filters, stride):
    b, x, filters = session.builder(), operands.tensor(x), operands.tensor(filters)
    groups = b.shape(x)[1] // b.shape(filters)[1]
    layout = geometry(b.rank(x) - 2, stride)
    return operands.result(composites.convolve(b, x, filters, *layout, groups))


def attend(q, k, v):
    if v.dtype.kind != "f" or q.ndim < 2 or q.shape[-1] > 64:
        raise TypeError("attention takes narrow matrices of floats")
    weights = np.exp(np.float64(q) @ np.float64(k).mT / 8)
    return (weights / weights.sum(-1, keepdims=True) @ v).astype(v.dtype)


@dispatch.implements(attend, keeps_order=False)
def traced_attend(q, k, v):
    tensors = list(map(operands.tensor, (q, k, v)))
    return operands.result(
        session.builder().create("tc.attention", tensors, scale=1 / 8, causal=False)
    )


IN_NUMPY = {layer.__name__: layer for layer in (max_pool, convolve, attend)}
TRACED = {name: functools.partial(dispatch.invoke, layer) for name, layer in IN_NUMPY.items()}
