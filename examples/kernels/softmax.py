"""A fused softmax: each program reads one row once, and writes it once."""

import numpy as np

import tensorc as tc
from tensorc import language as tl


@tc.kernel
def softmax_kernel(x, out, BLOCK: tc.constexpr):
    columns = x.shape[1]
    mask = np.arange(BLOCK) < columns
    offsets = tl.program_id(0) * columns + np.arange(BLOCK)
    row = tl.load(x, offsets, mask, other=-np.inf)
    weights = np.exp(row - row.max())
    tl.store(out, offsets, weights / weights.sum(), mask)


def block_for(columns):
    """A power of two, so that few widths need a kernel of their own."""
    return 1 << (columns - 1).bit_length()


def softmax(x):
    out = np.empty_like(x)
    softmax_kernel[x.shape[0]](x, out, BLOCK=block_for(x.shape[1]))
    return out


def reference(x):
    weights = np.exp(x - x.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


if __name__ == "__main__":
    x = np.random.default_rng(0).standard_normal((512, 1000), np.float32)
    print("largest error:", np.abs(softmax(x) - reference(x)).max())
