"""A tiled matrix product. Its offsets advance in the loop, and its masks guard every edge."""

import numpy as np

import tensorc as tc
from tensorc import language as tl

# Rows, columns and depth. A CPU's tiles fill its second-level cache, and a GPU's its shared memory.
CPU_TILE = (256, 256, 128)
GPU_TILE = (64, 64, 32)


@tc.kernel
def matmul_kernel(a, b, out, ROWS: tc.constexpr, COLUMNS: tc.constexpr, DEPTH: tc.constexpr):
    (m, k), n = a.shape, b.shape[1]
    rows = tl.program_id(1) * ROWS + np.arange(ROWS)[:, None]
    columns = tl.program_id(0) * COLUMNS + np.arange(COLUMNS)
    steps = np.arange(DEPTH)
    left_offsets, right_offsets = rows * k + steps, steps[:, None] * n + columns
    total = np.zeros((ROWS, COLUMNS), np.float32)
    for first in range(0, k, DEPTH):
        left = tl.load(a, left_offsets, (rows < m) & (steps < k - first))
        right = tl.load(b, right_offsets, (steps[:, None] < k - first) & (columns < n))
        total += left.astype(np.float32) @ right.astype(np.float32)
        left_offsets += DEPTH
        right_offsets += DEPTH * n
    tl.store(out, rows * n + columns, total, (rows < m) & (columns < n))


def grid_for(out, tile):
    return -(-out.shape[1] // tile[1]), -(-out.shape[0] // tile[0])


def matmul(a, b, tile=CPU_TILE):
    out = np.empty((a.shape[0], b.shape[1]), a.dtype)
    matmul_kernel[grid_for(out, tile)](a, b, out, *tile)
    return out


if __name__ == "__main__":
    generator = np.random.default_rng(0)
    a, b = (generator.standard_normal(shape, np.float32) for shape in [(500, 300), (300, 700)])
    print("largest error:", np.abs(matmul(a, b) - a @ b).max())
