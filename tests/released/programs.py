"""The sources of the saved files, which are also their oracle. Add to these, but change none."""

import numpy as np
import torch

TABLE = np.sin(np.arange(16 * 24, dtype=np.float32)).reshape(16, 24)


def layer(x, batch, scale, mode="tanh"):
    hidden = x @ TABLE * scale
    hidden = np.tanh(hidden) if mode == "tanh" else hidden
    weights = np.exp(hidden - hidden.max(axis=1, keepdims=True))
    batch["seen"] += 1
    return {"rows": hidden[batch["picks"]], "parts": (weights.sum(), np.sort(x[0]), None)}


def loops(x, step, count):
    total = np.zeros_like(x)
    for _ in range(count):
        x = x + step
        total = total + x
    while x.sum() > 3:
        x = x // 2
    return total, x


class Filter(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("last", torch.from_numpy(TABLE[:2, :9].copy()))
        self.register_buffer("taps", torch.from_numpy(TABLE[:4, :3].reshape(2, 2, 3).copy()))

    def forward(self, x):
        self.last += torch.nn.functional.conv1d(x, self.taps, padding=1)
        rows = self.last[None]
        return torch.nn.functional.scaled_dot_product_attention(rows, rows, rows)
