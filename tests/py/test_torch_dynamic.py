"""One program for every size: right, or an error that says what export assumed."""

import pytest
import torch
import torch.nn.functional as F
from torch_support import as_module, check, random

import tensorc as tc
from tensorc.runtime import InputError

BOTH = {0: {0: "rows", 1: "columns"}}


@pytest.mark.parametrize("example", [(1, 1), (4, 6)])
def test_every_size(example):
    def forward(x):
        rows, columns = x.shape
        return (
            *(x.reshape(-1), x.T @ x, x.mean(1), x[:, -1], x[:3, 1:], x[:, ::2], x.softmax(-1)),
            *(x * columns**-0.5, torch.arange(columns) + rows, x.new_ones(rows * 2 + 1), x.tril()),
            *(torch.cat([x, x], 1), F.pad(x, (1, 1)), x.cumsum(1), rows * columns // 2, rows > 2),
        )

    sizes = [(1, 1), (1, 5), (3, 1), (2, 2), (17, 33)]
    check(forward, random(*example), dynamic=BOTH, also=[(random(*size),) for size in sizes])


@pytest.mark.parametrize("example", [(4, 6), pytest.param((1, 1), marks=pytest.mark.slow)])
def test_ops_that_export_would_fix_the_sizes_of(example):
    def forward(x):
        rows, columns = x.shape
        order = x.argsort(1)
        return (
            torch.einsum("ij,kj,kl->il", x, x, x),
            torch.einsum("ij,j,i", [x, x[0], x[:, 0]]),
            torch.linalg.multi_dot([x[0], x.T, x]),
            *(torch.kron(x, x.flip(0)), x[0].kron(x)),
            *(x.take_along_dim(order - columns, 1), torch.take_along_dim(x, order[:1], dim=-1)),
            torch.take_along_dim(x, order),
            torch.linspace(-1, 0.3, steps=columns),
            torch.linspace(0, rows - 1, rows, dtype=torch.float64).long(),
        )

    sizes = [(1, 1), (1, 5), (3, 1), (7, 4)]
    check(forward, random(*example), dynamic=BOTH, also=[(random(*size),) for size in sizes])


def test_attention():
    def forward(x):
        return F.scaled_dot_product_attention(x, x, x, is_causal=True)

    others = [(random(*size, 8),) for size in [(1, 5), (3, 1), (1, 1)]]
    check(forward, random(3, 5, 8), dynamic=BOTH, also=others)


def test_convolution_and_pooling():
    layers = torch.nn.Sequential(
        torch.nn.Conv2d(2, 3, 3, stride=2, padding=1),
        torch.nn.MaxPool2d(2, ceil_mode=True),
        torch.nn.AdaptiveAvgPool2d((2, 1)),
    )
    others = [(random(*size),) for size in [(1, 2, 9, 14), (3, 2, 17, 7)]]
    check(layers, random(1, 2, 12, 12), dynamic={0: {0: "n", 2: "h", 3: "w"}}, also=others)


def test_a_branch_on_size_one_is_kept():
    def forward(x):
        y = x + 1 if x.shape[0] > 1 else torch.cat([x, x]) * 2
        return -y if x.shape[1] == 1 else y, x.shape[0]

    others = [(random(*size),) for size in [(1, 1), (1, 4), (5, 1), (3, 3)]]
    check(forward, random(1, 3), dynamic=BOTH, also=others)


@pytest.mark.slow
def test_a_branch_that_only_the_graph_for_size_one_reaches():
    def forward(x):
        if x.shape[1] > 1:
            return x + 1
        return x.repeat(1, 2) if x.shape[0] > 1 else x.repeat(3, 1)

    others = [(random(*shape),) for shape in [(1, 3), (3, 1), (1, 1)]]
    check(forward, random(2, 3), also=others, dynamic={0: {0: "rows", 1: "columns"}})


def test_two_sizes_that_broadcast():
    others = [(random(1), random(6)), (random(6), random(1)), (random(1), random(1))]
    dynamic = {0: {0: "n"}, 1: {0: "m"}}
    program = check(lambda x, y: x + y, random(1), random(6), dynamic=dynamic, also=others)
    with pytest.raises(InputError, match="n = 3"):
        program(random(3), random(4))


@pytest.mark.parametrize(
    ("function", "right", "refused", "message"),
    [
        (lambda x: x.reshape(4, -1), 12, 13, "% 4"),
        (lambda x: x + 1 if x.shape[0] > 5 else x, 6, 5, "n > 5, got n = 5"),
        (lambda x: x + torch.arange(16)[: x.shape[0]], 16, 17, "16"),
        (lambda x: x.squeeze(), 2, 1, "squeeze"),
        (lambda x: x[6], 7, 6, "6"),
    ],
)
def test_what_export_assumed_is_checked(function, right, refused, message):
    program = check(function, random(8), dynamic={0: {0: "n"}}, also=[(random(right),)])
    with pytest.raises(InputError, match=message):
        program(random(refused))


def test_a_squeeze_that_leaves_no_trace_in_the_result():
    def forward(x):
        return x.squeeze(0).sum(0).reshape(-1)

    check(forward, random(4, 3), dynamic={0: {0: "n"}}, also=[(random(1, 3),)])


def test_a_size_that_the_module_fixes_is_a_compile_error():
    with pytest.raises(tc.CompileError, match="'n' cannot be dynamic"):
        tc.trace(as_module(lambda x: x * len(x)), random(3), dynamic={0: {0: "n"}})


def test_sizes_from_values():
    def forward(x, count):
        n = count.item()
        return x[:n] * 2, torch.arange(n)

    x = random(6)
    program = check(forward, x, torch.tensor(2), also=[(x, torch.tensor(n)) for n in (0, 9)])
    with pytest.raises(InputError):
        program(x, torch.tensor(-1))
