"""Loops from PyTorch, the examples, and loops over constants, through `tc.compile`."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from evolution_support import Evolved, assert_matches_loop
from torch._higher_order_ops.scan import scan
from torch_support import as_module, check, random, relative_error, to_numpy

import tensorc as tc
from tensorc import pipeline
from tensorc.dialects import model as models
from tensorc.dialects import traversal
from tensorc.dialects.context import mlir_context

EXAMPLES = runpy.run_path(str(Path(__file__).parents[2] / "examples/loops/recurrences.py"))


@pytest.mark.parametrize("function", EXAMPLES["LOOPS"][:-1], ids=lambda f: f.__name__)
def test_example_takes_the_folded_path(function):
    steps = 4096
    args = EXAMPLES["inputs_for"](function, steps)
    evolved = Evolved(function, *args, steps, weigh_costs=True, dynamic=_any_length(args))
    assert evolved.is_folded
    few = [x[:50] if np.shape(x) == (EXAMPLES["STATE"],) else x for x in args]
    evolved.check(*few, steps)
    if function.__name__ != "outer_products":
        assert np.isfinite(evolved(*args, 100_000)).all()


def _any_length(args):
    """Lets the precise run of the loop take a few elements in place of all."""
    return {n: {0: "size"} for n, x in enumerate(args) if np.shape(x) == (EXAMPLES["STATE"],)}


def test_the_rnn_example_says_why_it_stays():
    function = EXAMPLES["tanh_rnn"]
    args = (*EXAMPLES["inputs_for"](function, 50), 50)
    program = tc.compile(function, *args)
    [remark] = program.remarks
    line = function.__code__.co_firstlineno
    assert f"recurrences.py:{line + 1}:" in remark and f"recurrences.py:{line + 2}:" in remark
    assert "loop stays: tc.tanh" in remark
    assert_matches_loop(program(*args), function, *args)


def test_a_loop_over_constants_is_a_constant():
    def compound():
        balance, a, b = np.arange(3.0), np.uint64(0), np.uint64(1)
        for _ in range(80):
            balance = balance * 1.01 + 2
            a, b = b, a + b
        return balance, a

    evolved = Evolved(compound, weigh_costs=True)
    assert evolved.text.count('"tc.') == evolved.text.count('"tc.constant"') == 2
    evolved.check()


def _over_weights(step, trips, dtype):
    start, a = (np.abs(random(300, seed=seed).numpy() * 9).astype(dtype) for seed in (0, 1))

    def function():
        x = np.asarray(start) * 1
        for _ in range(trips):
            x = step(x, a)
        return x

    return function


def _ops_left(function):
    model = tc.trace(function)
    with mlir_context():
        pipeline.run_stages(model.module, pipeline.Options(), "optimized")
        [main] = models.entry_points(model.module)
        return [op.name for op in traversal.walk(main) if op.name.startswith(("tc.", "scf."))]


@pytest.mark.parametrize(
    ("step", "trips", "dtype"),
    [
        (lambda x, a: np.tanh(x + a), 100, np.float32),
        (lambda x, a: x * 0.5 + a, 100, np.float64),
        (lambda x, a: x * 5 + a, 20_000, np.int64),
    ],
)
def test_a_loop_over_weights_is_a_weight(step, trips, dtype):
    function = _over_weights(step, trips, dtype)
    assert _ops_left(function) == ["tc.weight"]
    assert_matches_loop(tc.compile(function)(), function)


@pytest.mark.parametrize("factor", [0.9999, 2.0])
def test_a_long_float_loop_over_weights_keeps_only_its_guard(factor):
    function = _over_weights(lambda x, a: x * factor + a, 20_000, np.float64)
    assert _ops_left(function).count("scf.for") == 1
    np.testing.assert_allclose(tc.compile(function)(), _quietly(function), rtol=1e-11)


def _quietly(function):
    with np.errstate(over="ignore"):
        return function()


def test_a_long_loop_over_weights_without_a_closed_form_stays():
    function = _over_weights(lambda x, a: np.tanh(x + a), 20_000, np.float32)
    assert "loop stays: tc.tanh" in tc.compile(function).remarks[0]


def test_an_unrolled_forward_folds():
    def forward(a, x, y):
        for _ in range(500):
            x = x + a
            y = y + x[1]
        return y

    args = [random(*shape, dtype=torch.int64) for shape in [(3, 8), (4, 8), (8,)]]
    [remark] = check(forward, args[0], args[1][:3], args[2]).remarks
    assert "loop folded" in remark and "guard" not in remark


def test_a_linear_layer_applied_many_times_folds():
    class Diffusion(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(8, 8)

        def forward(self, x):
            for _ in range(200):
                x = 0.5 * self.layer(x)
            return x

    torch.manual_seed(0)
    [remark] = check(Diffusion(), random(5, 8)).remarks
    assert "loop folded: carry0 = iterate" in remark


def test_rerolling_keeps_lags_indices_and_constants():
    def forward(x, y):
        older, newer = x[0], x[1]
        for i in range(20):
            older, newer = newer, torch.tanh(older - newer * i)
        for i in range(2, 20):
            y = torch.sin(y + x[2 * i] / i)
        return older, newer, y

    remarks = check(
        forward, random(40, 4, dtype=torch.float64), random(4, dtype=torch.float64)
    ).remarks
    assert len(remarks) == 2 and all("loop stays" in remark for remark in remarks)


@pytest.mark.parametrize(
    "join",
    [
        torch.stack,
        lambda steps: torch.stack(steps[:-1], 2),
        lambda steps: torch.cat(steps[3:], 1),
        lambda steps: torch.stack(steps[::-1]),
        lambda steps: (torch.cat(steps), torch.stack(steps[2:], 1), steps[5] + steps[-1]),
        lambda steps: torch.cat([steps[-1], *steps[:9], steps[0] * 2, *steps[10:]]),
    ],
)
def test_stacked_steps_are_rolled_up(join):
    def forward(x):
        steps = [x]
        for _ in range(20):
            steps.append(torch.tanh(steps[-1]) * 1.5)
        return join(steps)

    [remark] = check(forward, random(2, 3)).remarks
    assert "loop stays: tc.tanh" in remark


def test_stacked_steps_fold():
    def forward(x, v, a):
        positions, velocities = [], []
        for _ in range(200):
            v = v + a
            x = x + v
            positions.append(x)
            velocities.append(v)
        return torch.stack(positions), torch.stack(velocities, 1)

    args = [random(3, dtype=torch.int64, seed=seed) for seed in range(3)]
    evolved = Evolved(as_module(forward), *args)
    assert evolved.is_folded and not evolved.has_loop
    assert evolved.text.count('"tc.concat"') <= 4
    for ours, expected in zip(evolved(*to_numpy(args)), forward(*args), strict=True):
        np.testing.assert_array_equal(ours, expected)


def test_a_stacked_map_is_one_map_on_a_dynamic_axis():
    def forward(x):
        return torch.stack([torch.sin(x[i]) + x[i + 1] for i in range(20)])

    program = check(forward, random(21, 3), also=[(random(21, 5),)], dynamic={0: {1: "n"}})
    assert len(program.remarks) == 1


def test_steps_that_are_used_one_by_one_stay_unrolled():
    def forward(x):
        steps = [x]
        for _ in range(20):
            steps.append(torch.tanh(steps[-1]))
        return tuple(steps[1:])

    assert not check(forward, random(4)).remarks


def test_a_state_that_grows_stays_unrolled():
    def forward(x):
        for _ in range(20):
            x = torch.cat([x, x[:1] * 2])
        return x

    assert not check(forward, random(3), also=[(random(5),)], dynamic={0: {0: "n"}}).remarks


def test_torch_while_loop_folds():
    def forward(x, a, n):
        start = torch.zeros((), dtype=torch.int64)
        return torch.while_loop(lambda i, x: i < n, lambda i, x: (i + 1, x + a), (start, x))[1]

    x, a = random(5, dtype=torch.int64), random(5, dtype=torch.int64, seed=1)
    program = check(forward, x, a, torch.tensor(7), also=[(x, a, torch.tensor(-2))])
    np.testing.assert_array_equal(program(x.numpy(), a.numpy(), np.array(10**15)), x + 10**15 * a)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_convolution_passes_through_a_chain(dtype):
    def forward(x, a, filters, n):
        def step(i, x, y):
            return i + 1, x + a, y + torch.nn.functional.conv2d(x, filters, padding=1)

        start = torch.zeros((), dtype=torch.int64), x, torch.zeros_like(x)
        return torch.while_loop(lambda i, x, y: i < n, step, start)[2]

    x, a = (random(1, 2, 5, 5, dtype=dtype, seed=seed) for seed in (0, 1))
    filters = random(2, 2, 3, 3, dtype=dtype)
    evolved = Evolved(as_module(forward), x, a, filters, torch.tensor(3))
    n = 10**9
    total = n * x.double() + n * (n - 1) // 2 * a.double()
    expected = torch.nn.functional.conv2d(total, filters.double(), padding=1)
    actual = evolved(*to_numpy((x, a, filters)), np.array(n))
    assert relative_error(actual, expected) < 4 * torch.finfo(dtype).eps


def test_torch_scan_with_a_branch_folds():
    def forward(start, xs):
        def step(total, x):
            kept = torch.cond(x[0] > 0, lambda x: x * 2, lambda x: -x, (x,))
            return total + kept, kept * kept

        return scan(step, start, xs)

    args = random(4, dtype=torch.int64), random(300, 4, dtype=torch.int64)
    [remark] = check(forward, *args).remarks
    assert "loop folded" in remark
