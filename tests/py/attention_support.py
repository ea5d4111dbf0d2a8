"""Attention as one op, and PyTorch's plain form as its oracle."""

import ml_dtypes
import numpy as np
import torch
from building import build_program, normal

F16, BF16, F32, F64 = np.float16, ml_dtypes.bfloat16, np.float32, np.float64
TOLERANCES = {F16: 2.0**-10, BF16: 2.0**-7, F32: 2e-6, F64: 4e-15}
SCALE = 0.2
LENGTHS = [{0: "h", 1: "q"}, {0: "h", 1: "k"}, {0: "h", 1: "k"}, {0: "h", 1: "q", 2: "k"}]


def operands(dtype, heads, queries, keys, depth, width, mask=None):
    shapes = [(queries, depth), (keys, depth), (keys, width)]
    found = [normal(heads, *shape, seed=seed, dtype=dtype) for seed, shape in enumerate(shapes)]
    if mask is not None:
        bias = normal(heads, queries, keys, seed=3)
        bias[:, 1::7] = -np.inf
        found.append(bias > -0.7 if mask == "bool" else bias.astype(dtype))
    return found


def attention(causal, scale=SCALE):
    return lambda b, _, *inputs: [b.create("tc.attention", inputs, scale=scale, causal=causal)]


def sdpa(q, k, v, mask=None, *, causal, scale=SCALE):
    """PyTorch's plain form, which skips no key. It takes a mask or causality, but not both."""
    if mask is not None and mask.dtype == bool:
        mask = np.where(mask, 0, -np.inf)
    bias = np.zeros((q.shape[-2], k.shape[-2])) if mask is None else mask.astype(F64)
    if causal:
        bias = np.where(np.tri(*bias.shape[-2:], dtype=bool), bias, -np.inf)
    wide = (torch.from_numpy(x.astype(F64)) for x in (q, k, v, bias))
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        return torch.nn.functional.scaled_dot_product_attention(*wide, scale=scale).numpy()


def assert_attends(program, inputs, causal, scale=SCALE, tolerance=None):
    """Each element is within rounding of the mean of its terms' sizes, so zeros are exact."""
    q, k, v, *mask = inputs
    [found] = program(*inputs)
    wanted, sizes = (sdpa(q, k, x, *mask, causal=causal, scale=scale) for x in (v, abs(v)))
    assert (found.dtype, found.shape) == (q.dtype, wanted.shape)
    found, is_finite = found.astype(F64), np.isfinite(wanted)
    np.testing.assert_array_equal(found[~is_finite], wanted[~is_finite])
    errors = abs(found[is_finite] - wanted[is_finite])
    assert (errors <= (tolerance or TOLERANCES[q.dtype.type]) * sizes[is_finite]).all()


def check(target, inputs, causal, **options):
    program = build_program(attention(causal), *inputs, target=target, **options)
    assert_attends(program, inputs, causal)


def at_any_length(target, dtype, depth, width, causal, mask=None, **options):
    examples = operands(dtype, 2, 3, 4, depth, width, mask)
    dynamic = dict(enumerate(LENGTHS[: len(examples)]))
    return build_program(attention(causal), *examples, dynamic=dynamic, target=target, **options)
