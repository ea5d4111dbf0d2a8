"""ATen ops against eager. Each function holds many, since each compile has a fixed cost."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch_support import as_module, check, random, to_numpy

import tensorc as tc
from tensorc.runtime import InputError

NAN, INF = math.nan, math.inf
SPECIAL = [NAN, INF, -INF, 0.0, -0.0, 1.0, -1.0, 0.5, 2.5, -25.0, 25.0, 120.0, -120.0, 1e-6]


def with_special_values(dtype=torch.float32):
    return torch.cat([torch.tensor(SPECIAL), random(19)]).to(dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_unary_functions(dtype):
    names = (
        "abs neg sqrt rsqrt exp exp2 expm1 log log2 log10 log1p tanh sin cos erf floor ceil trunc "
        "round sign reciprocal square sigmoid isnan isinf isfinite logical_not nan_to_num "
        "tan sinh cosh asinh acosh atanh asin acos atan"
    )

    def forward(x):
        return {name: getattr(torch, name)(x) for name in names.split()}

    check(forward, with_special_values(dtype))


def test_activations():
    names = "relu relu6 silu mish hardsigmoid hardswish hardtanh leaky_relu elu softplus logsigmoid"
    names += " rrelu"

    def forward(x, finite):
        results = {name: getattr(F, name)(x) for name in names.split()}
        gelus = F.gelu(finite), F.gelu(finite, approximate="tanh")
        return results, gelus, F.prelu(finite.view(3, 10), finite[:10]), x.exp().log()

    check(forward, with_special_values(), with_special_values()[3:])


def test_binary_functions_on_special_values():
    def forward(x, y):
        return (
            *(x + y, x - y, x * y, x / y, x // y, x % y, x.fmod(y), x**y, x.copysign(y)),
            *(x.maximum(y), x.minimum(y), x.fmax(y), x.clamp(y), x.clamp(max=y), x.atan2(y)),
            *(x < y, x >= y, x == y, x != y, x.logical_and(y), x.div(y, rounding_mode="trunc")),
            *(x**2, x**3, x**0.5, x**-1, x**-0.5, x**0, x**1.5, 2**x, x.clamp(-1, 1), 1 - x),
        )

    values = torch.tensor(SPECIAL[:-5])
    check(forward, values[:, None], values)


def test_constant_exponents_need_no_pow():
    def forward(x):
        return x**2, x**3.0, x**0.5, x**-1

    assert "tc.pow" not in str(tc.trace(as_module(forward), random(4)))


def test_promotion():
    def forward(small, byte, flag, half, whole, double):
        return (
            *(small + byte, small + 1.5, small / small.abs().clamp(1), flag + flag, flag * 3),
            *(half * whole, half + double, small * double, small + whole, byte + 300, byte > 200),
            *(
                small < 0.5,
                small.sum(),
                flag.sum(),
                flag.cumsum(0),
                small.exp(),
                flag.where(flag, 2),
            ),
            *(torch.cat([small, half]), half * 1e-5 * 1e5, torch.add(small, byte, alpha=3)),
            *(half.to(torch.int32).bool(), small.bool().int(), (half * 0 + 0.4).int().bool()),
            *(small.clone().mul_(whole), half.clone().add_(small), half.view(torch.int16)),
        )

    small, byte = random(17, dtype=torch.int8), random(17, dtype=torch.uint8)
    scalars = torch.tensor(3), torch.tensor(0.3, dtype=torch.float64)
    check(forward, small, byte, small > 0, random(17, dtype=torch.float16), *scalars)


def test_integer_arithmetic():
    def forward(x, y):
        divisions = x // y, x % y, x.fmod(y), x.div(y, rounding_mode="trunc"), x // -4
        return divisions, x**y, x & y, x | 3, x ^ y, ~x, x << y.abs(), x >> 1, x.sign()

    x, y = torch.tensor([[-9, 9, -9, 1, -1, 7], [4, -4, -4, -3, -3, 2]], dtype=torch.int32)
    program = check(forward, x, y)
    with pytest.raises(InputError, match="division by zero"):
        program(x.numpy(), np.zeros(6, np.int32))
    lowest = np.full(6, -(2**31), np.int32)
    assert (program(lowest, np.full(6, -1, np.int32))[0][0] == lowest).all()


def test_reductions():
    def forward(x):
        return (
            *(x.sum(), x.sum((0, -1), keepdim=True), x.mean(1), x.prod(0), x.amax((0, 1)), x.min()),
            *(tuple(x.max(1)), x.argmin(), x.argmax(-1, keepdim=True), (x > 2).any(), x.all(1)),
            *(x.var(), x.std(1, correction=0), torch.var_mean(x, 2), x.logsumexp(1), x.cumsum(2)),
            *(x.cumprod(0), x.norm(), x.norm(1, -1), x.norm(INF), x.softmax(1), x.log_softmax(-1)),
            *(x[:0].sum(0), x[:0].mean(), x[0, 0, 0].sum(0), x.sum(dtype=torch.float64)),
        )

    check(forward, random(3, 5, 17))


def test_nan_wins_a_maximum_wherever_it_stands():
    def forward(x):
        return x.amax(1), x.amin(1), x.argmax(1), F.max_pool1d(x, 19), x.softmax(1)

    check(forward, random(19, 19).fill_diagonal_(NAN))


def test_long_sums_stay_accurate():
    def forward(x):
        return x.sum(), x.mean()

    ones = torch.ones(2**25)
    program = check(forward, ones, dynamic={0: {0: "n"}})
    assert program(np.full(10**7, 0.1, np.float32))[0] == pytest.approx(1e6, rel=1e-5)


def test_views_and_joins():
    def forward(x):
        return (
            *(x.view(-1, 6), x.flatten(1), x.unflatten(2, (2, -1)), x.permute(2, 0, 1), x.mT),
            *(x[1, ::2, -5:-1], x[:, None, 9:], x[:1].squeeze(), x[:1].expand(2, 2, -1, -1)),
            *(
                x.flip(0, 2),
                x.repeat(2, 1, 1, 2),
                x.repeat_interleave(2, 1),
                x.roll((1, -2), (0, 2)),
            ),
            *(x.roll(5), x.split(4, 2), x.chunk(3, 1), x.unbind(), x.narrow(2, -3, 2), x.diff(2)),
            *(torch.cat([x, x * 2, x[:0]]), torch.stack([x, -x], -1), x.tril(1), x.triu(-1)),
            *(x.diagonal(1, 2, 0), x.unfold(1, 2, 2), x.movedim(0, -1)),
            *(F.pad(x, (2, -1, 0, 3), value=1.5), F.pad(x, (2, 3, 1, 0), "reflect")),
            *(F.pad(x, (2, 3), "replicate"), F.pad(x, (2, 3), "circular")),
        )

    check(forward, random(3, 4, 6))


def test_creation():
    def forward(x):
        return (
            *(torch.zeros(2, 3), x.new_ones(2), torch.full_like(x, 7, dtype=torch.int8)),
            *(torch.arange(5), torch.arange(10, 3, -2), torch.arange(0, 1, 0.3), torch.eye(3)),
            *(torch.linspace(-1, 1, 7), x + torch.tensor([1.0, 2.0, 3.0])),
            torch.linspace(4.3, -3, 50, dtype=torch.int64),
        )

    check(forward, random(3))


def test_indexing():
    def forward(x, i, j):
        masked = x.clone()
        masked[x > 0] = 2
        masked[:, x[0, :, 0] < 0] = x[0, 0]
        picks = x[i], x[:, i, j], x[i, :, j], x[i[:, None], j], x.index_select(2, i.abs())
        gathered = x.gather(1, j.expand(2, 2, 3)), F.embedding(j, x[0]), F.one_hot(j, 5)
        return picks, gathered, masked, x.masked_fill(x < 0, -INF)

    check(forward, random(4, 5, 6), torch.tensor([-1, -4, 2]), torch.tensor([4, 0, 1]))


@pytest.mark.parametrize(
    ("function", "lowest"),
    [
        (lambda x, i: x[i], -4),
        (lambda x, i: F.embedding(i, x), 0),
        (lambda x, i: x.gather(0, i[:, None]), 0),
        (lambda x, i: x.index_select(0, i), 0),
    ],
)
def test_an_index_out_of_range_is_an_error(function, lowest):
    x = random(4, 2)
    program = check(function, x, torch.tensor([lowest, 3]))
    for index in (4, lowest - 1):
        with pytest.raises(InputError, match=f"index {index} is out of range"):
            program(x.numpy(), np.array([0, index]))


def test_products():
    def forward(x, w, bias):
        return (
            *(x @ w.T, x @ x.mT, x @ w[0], F.linear(x, w, bias), F.linear(x[0, 0], w)),
            torch.addmm(bias, x[0], w.T, beta=0.5, alpha=2),
            torch.baddbmm(bias[:1] * NAN, x, x.mT, beta=0),
            torch.einsum("bik,jk->jbi", x, w),
        )

    check(forward, random(2, 5, 17), random(7, 17), random(7))


def test_convolutions():
    def forward(x, w, bias):
        return (
            F.conv2d(x, w.repeat(1, 2, 1, 1), bias, stride=(2, 1), padding=1),
            F.conv2d(x[0], w, padding="same", dilation=(2, 1), groups=2),
            F.conv1d(x[:, :, 0], w[:, :1, 0], bias, groups=4),
            F.conv3d(x[:, None], w[:, None], stride=2),
            F.conv_transpose2d(x, w, bias, stride=2, padding=(1, 2), output_padding=1, groups=2),
        )

    check(forward, random(2, 4, 9, 8), random(4, 2, 3, 2), random(4))


def test_pooling_and_resizing():
    def forward(x):
        return (
            *(F.max_pool2d(x, 3, 2, 1), F.max_pool1d(x[0], 2, 2, 1, ceil_mode=True)),
            F.max_pool2d(x.round(), 2, dilation=2, padding=1, return_indices=True),
            *(F.avg_pool2d(x, 2), F.avg_pool2d(x, 3, 2, 1, ceil_mode=True)),
            F.avg_pool1d(x[0], 2, 2, 1, ceil_mode=True, count_include_pad=False),
            *(F.adaptive_avg_pool2d(x, 1), F.adaptive_avg_pool2d(x, (4, 3))),
            *(F.adaptive_max_pool2d(x, (3, 7)), F.interpolate(x, scale_factor=2)),
            F.interpolate(x[0], scale_factor=1.5, mode="linear"),
            F.interpolate(x, (5, 9), mode="bilinear", align_corners=True),
        )

    check(forward, random(2, 3, 8, 5))


def test_normalisation():
    def forward(x, w, cancelling):
        return (
            *(F.layer_norm(x, (5,)), F.layer_norm(x, (4, 5), x[0], x[1]), F.rms_norm(x, (5,))),
            *(F.group_norm(x, 2, w, w), F.instance_norm(x, weight=w), F.normalize(x)),
            *(F.batch_norm(x, w, w.abs(), w, -w), F.batch_norm(x, None, None, training=True)),
            F.layer_norm(cancelling, (4,)),
        )

    cancelling = torch.tensor([[50000.0, 50002, 50004, 50006], [3, 3, 3, 3]])
    program = tc.compile(as_module(forward), *(inputs := (random(3, 4, 5), random(4), cancelling)))
    *results, centred = program(*to_numpy(inputs))
    for actual, expected in zip(results, forward(*inputs)[:-1], strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(centred, forward(*(x.double() for x in inputs))[-1], atol=1e-5)


def test_attention():
    attend = F.scaled_dot_product_attention

    def forward(q, k, v, mask):
        return (
            attend(q, k, v, enable_gqa=True),
            attend(q[:, :2], k, v, mask),
            attend(q[:, :2], k, v, torch.where(mask, 0.5, -INF), scale=0.3),
            attend(q[:, :2], k[:1], v[:1], is_causal=True),
        )

    mask = random(5, 7) > 0
    mask[2] = False
    inputs = random(2, 4, 5, 8), random(2, 2, 7, 8), random(2, 2, 7, 3), mask
    check(forward, *inputs)
    assert str(tc.trace(as_module(forward), *inputs)).count('"tc.attention"') == 4


def test_half_precision_computes_in_float32():
    def forward(q, v, base):
        attention = F.scaled_dot_product_attention(q, q, v)
        return attention, base**0, base**0.25, base**0.5, F.linear(q, q[0], -q[0, :, 0] * 1600)

    q = torch.full((1, 3, 64), 40, dtype=torch.float16)
    check(forward, q, random(1, 3, 64, dtype=torch.float16), torch.tensor([4096.0]).half())


def test_ops_without_a_converter_are_decomposed():
    def forward(x, target):
        losses = F.cross_entropy(x, target), F.mse_loss(x, -x), F.cosine_similarity(x, x + 1)
        return losses, F.glu(x), F.selu(x), F.pixel_shuffle(x.view(4, 2, 3), 2), x[0].outer(x[1])

    check(forward, random(4, 6), torch.tensor([0, 5, 2, 2]))


STEPS = [
    lambda x, y: x + y.sum(-1, keepdim=True).mean(),
    lambda x, y: x.transpose(0, -1),
    lambda x, y: x.flatten().view(x.shape[-1], -1),
    lambda x, y: x[..., 1:] if x.shape[-1] > 1 else x,
    lambda x, y: torch.cat([x, x.flip(0)], -1),
    lambda x, y: x.softmax(0),
    lambda x, y: (x @ x.mT).tanh(),
    lambda x, y: x.clone().mul_(2).relu_(),
    lambda x, y: x - x.amax(-1, keepdim=True),
    lambda x, y: F.pad(x, (1, 2))[..., ::2],
]


@pytest.mark.parametrize("seed", range(4))
def test_random_chains(seed):
    chain = np.random.default_rng(seed).choice(STEPS, 10)

    def forward(x, y):
        for step in chain:
            x = step(x.contiguous(), y)
        return x

    check(forward, random(5, 7, seed=seed), random(3, 2, seed=seed))
