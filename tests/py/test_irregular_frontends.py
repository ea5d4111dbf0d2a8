"""Scatters, sorts and running totals as NumPy and PyTorch spell them."""

import numpy as np
import pytest
import torch
import torch_support
from numpy_support import check, floats, integers
from torch_support import random

import tensorc as tc
from tensorc.runtime import InputError


def test_numpy_assigns_through_indices():
    def f(x, rows, columns):
        y = x.copy()
        y[rows] = x[:1]
        y[:, columns] += 1
        y[rows, :, rows] = x[0, :, 0]
        y[1, 1:][columns[:2, None] % 4, rows] = 7
        np.put_along_axis(y, columns[:2].reshape(1, 2, 1), x[:, :2], 1)
        x[rows[0], columns] = y[0, columns] * 2
        return y

    ops = check(f, (floats(3, 5, 4), np.array([2, -3, 2, 1]), np.array([4, -1, 0], np.int8)))
    assert "scf.for" not in ops


def test_numpy_accumulates_at_indices():
    def f(x, counts, index, values):
        np.add.at(x, index, values)
        np.subtract.at(x, index, 0.5)
        np.multiply.at(x, index[:3], values[:3].astype(np.float64))
        np.maximum.at(x, index, values * 3)
        np.subtract.at(counts, index, index)
        np.minimum.at(counts, index[:2], np.uint8(100))

    arguments = floats(5), integers(5, dtype=np.uint8), integers(33, low=-5, high=5), floats(33)
    assert "scf.for" not in check(f, arguments)


def test_numpy_casts_back_after_each_step():
    def f(counts, index):
        np.add.at(counts, (slice(None), index), 0.75)
        np.maximum.at(counts, (0, index), 300)

    check(f, (integers(2, 5, dtype=np.int8), integers(9, low=0, high=5)))


def test_a_bad_index_writes_nothing():
    def f(x, index):
        x[index] = 1

    x = np.zeros(4, np.float32)
    program = tc.compile(f, x, np.array([0, 0]))
    for bad in (4, -5):
        with pytest.raises(InputError, match=f"index {bad} is out of range"):
            program(x, np.array([0, bad]))
    assert not x.any()
    program(x, np.array([-1, -4]))
    assert x.tolist() == [1, 0, 0, 1]


def test_scatters_in_loops():
    def f(index, values, n):
        total, rows, fixed = np.zeros(5), np.zeros((6, 5)), np.zeros(5)
        for i in range(n):
            np.add.at(total, index[i], values[i])
        for i in range(n):
            row = np.zeros(5)
            row[index[i]] = values[i]
            rows[i] = np.sort(row)
        for _ in range(n):
            np.add.at(fixed, index[0], 1)
        return total, rows, fixed

    index, values = integers(6, 3, low=0, high=5), floats(6, 3, dtype=np.float64)
    check(f, *((index, values, n) for n in (6, 0, 1)))


def test_numpy_sorts_and_running_totals():
    def f(x):
        y = x.copy()
        y[1:].sort(0)
        best = np.sort(np.argpartition(x[0], -3)[-3:])
        sorts = np.sort(x), np.argsort(x, None, kind="stable"), np.partition(x, 2, 0)[2]
        return y, best, sorts, np.nancumsum(x, 1), np.cumulative_prod(x[0], include_initial=True)

    x = floats(5, 17)
    x[1, 3] = np.nan
    check(f, (x,))


def test_torch_scatters():
    def forward(x, source, index, line):
        spread = line[:, None].expand(-1, 5)
        return (
            *(x.scatter(1, index, source), x.scatter(0, index % 4, 2.5)),
            *(x.scatter_add(0, spread, source), x.scatter(1, index, 3, reduce="multiply")),
            x.scatter_reduce(1, index, source, "amax", include_self=False),
            x.scatter_reduce(0, spread, source, "mean"),
            x.long().scatter_reduce(1, index, (source * 9).long(), "mean", include_self=False),
            *(x.index_add(0, line, source, alpha=2), x.index_fill(1, -line, -1)),
            x.index_copy(0, line[:2], source[:2]),
        )

    index, line = torch.tensor([[4, 0, 0], [1, 2, 1]]), torch.tensor([3, 0, 3])
    x, source = random(4, 5), random(3, 5)
    program = torch_support.check(forward, x, source, index, line)
    with pytest.raises(InputError, match="index -1 is out of range"):
        program(x.numpy(), source.numpy(), index.numpy(), np.array([3, -1, 3]))


def test_torch_assigns_through_indices():
    def forward(x, index):
        y = x.clone()
        y[index, :, index] = x[0, :, 0]
        y[:, index] += 1
        x[1, index] = 0
        added = y.index_put((index[:, None], index), y[0, 0], accumulate=True)
        return added, y.put(index, y[0, 0, :2]), y.masked_scatter(y[0] > 0, x)

    torch_support.check(forward, random(3, 4, 5), torch.tensor([-1, 0]))


def test_torch_sorts_and_running_extremes():
    def forward(x):
        sorts = x.sort(stable=True), x.sort(dim=0, descending=True, stable=True), x[1:].topk(3)
        return [tuple(pair) for pair in (*sorts, x.cummax(1), x.cummin(0))]

    x, y = random(3, 17), random(5, 300)
    x[0], x[0, 5:8] = x[0].round(), np.nan
    torch_support.check(forward, x, also=[(y,)], dynamic={0: {0: "rows", 1: "columns"}})
