"""Loops, branches, views and mutation in traced functions, against NumPy."""

import collections
import functools

import numpy as np
import pytest
from numpy_support import Interpreted, assert_close, assert_same, check, floats, integers

import tensorc as tc
from tensorc.runtime import InputError

ROWS = {0: {0: "n"}}
W = floats(6, 4, 4, seed=3) / 2


def regions(ops):
    return [name for name in ops if name in ("scf.for", "scf.while", "scf.if", "tc.assert")]


def recurrence(a, x, y, n):
    for _ in range(n):
        x = x + a
        y = y + x[1]
    return y


@pytest.mark.parametrize("y", [3, 0.5, np.int64(3), np.array(3), np.arange(2)])
def test_the_recurrence_is_one_plain_loop(y):
    a, x = integers(4), integers(4, seed=1)
    if isinstance(y, float):
        a, x = a.astype(np.float32), x.astype(np.float32)
    ops = check(recurrence, *[(a, x, y, n) for n in (5, 1, 0, -3)], compare=assert_close)
    assert regions(ops) == ["scf.for"]


def test_typical_loops_are_plain():
    def f(a, b):
        y, total, out = 0.0, 0, np.empty(a.shape, a.dtype)
        for i in range(len(a)):
            y += a[i] * b[i]
        for i in range(len(a)):
            out[i] = np.tanh(a[i])
        for i, (left, right) in enumerate(zip(a, b, strict=True)):
            total = total + left @ right * i
        return y, out, total

    calls = [(floats(n, 3), floats(n, 3, seed=1)) for n in (4, 1)]
    ops = check(f, *calls, dynamic={0: {0: "n"}, 1: {0: "n"}})
    assert regions(ops) == ["scf.for"] * 3


def test_no_trip_leaves_the_start_in_the_loops_type():
    def f(x, n):
        promoted, peeled = 2, 0.1
        for _ in range(n):
            promoted = promoted + x
        for _ in range(n):
            peeled = peeled * 3 + x
        return promoted, peeled

    x = floats(3)
    check(f, (x, 4), (x, 1))
    assert_same(tc.compile(f, x, 1)(x, 0), (np.full(3, 2, "f4"), np.full(3, 0.1, "f4")))


def test_a_start_is_promoted_only_where_that_changes_nothing():
    def f(x, n):
        y, seen, size, z, w = 0.1, np.float64(0), 0, 1.0, np.zeros(3, np.float32)
        for _ in range(n):
            seen = seen + y
            y = y + x[0]
        y = 1.0
        for _ in range(n):
            size = size + np.sum(y + 1)
            y = y + x
        for _ in range(n):
            old = z
            z += x
            w = w + old
        return seen, size, w

    x = integers(3, dtype=np.float32)
    check(f, (x, 1), (x, 3))


def test_counters_that_cannot_overflow_are_not_checked():
    def f(x, n):
        k, i, state = 0, 0, 1
        for _ in range(n):
            k += 1
            state = (state * 75 + 74) % 65537
            x = x + k
        while i < n:
            x = x + state
            i += 1
        return x, k, i

    assert regions(check(f, *[(integers(3), n) for n in (4, 0)])) == ["scf.for", "scf.while"]


def test_counters_that_can_overflow_are_checked():
    def f(n, m):
        k, i = 2**63 - 3, 2**63 - 4
        for _ in range(n):
            k += 1
        while i < m:
            i += 2
        return k, i

    program = tc.compile(f, 1, 1)
    assert program(2, 2**63 - 2) == f(2, 2**63 - 2)
    for args in ((3, 0), (0, 2**63 - 1)):
        with pytest.raises(InputError, match="range of int64"):
            program(*args)


def test_textbook_algorithms():
    def solve(a, b):
        n = len(b)
        for k in range(n):
            pivot = k + np.argmax(np.abs(a[k:, k]))
            if pivot != k:
                a[[k, pivot]] = a[[pivot, k]]
                b[k], b[pivot] = b[pivot], b[k]
            for i in range(k + 1, n):
                b[i] -= a[i, k] / a[k, k] * b[k]
                a[i, k:] -= a[i, k] / a[k, k] * a[k, k:]
        for i in range(n - 1, -1, -1):
            b[i] = (b[i] - a[i, i + 1 :] @ b[i + 1 :]) / a[i, i]

    def sort(values):
        for i in range(1, len(values)):
            key, j = values[i], i - 1
            while j >= 0 and values[j] > key:
                values[j + 1] = values[j]
                j -= 1
            values[j + 1] = key

    matrix = floats(4, 4) + 4 * np.eye(4, dtype=np.float32)[::-1]
    check(lambda a, b, values: (solve(a, b), sort(values)), (matrix, floats(4), integers(9)))


def test_ranges():
    def f(x, a, b, step):
        found = np.zeros(5, int)
        for i in range(a, b):
            found[0] = found[0] * 3 + i
        for i in range(a, b, 3):
            found[1] = found[1] * 3 + i
        for i in range(b, a, -2):
            found[2] = found[2] * 3 + i
        for k, i in enumerate(range(a, b, step), 1):
            found[3] = found[3] * 3 + i * k
        for i, value in zip(reversed(range(a, b, 2)), reversed(x)):  # noqa: B905
            found[4] = found[4] * 3 + i * value
        return found, len(range(a, b, step))

    ends = [(0, 7, 2), (-3, 4, 1), (5, 5, 1), (6, -2, -3), (2, 9, -1), (6, 1, 2)]
    check(f, *[(integers(3), *triple) for triple in ends])


def test_a_constant_loop_stays_a_loop():
    def f(x):
        for i in range(6):
            x = np.tanh(W[i] @ x)
        for matrix in W:
            x = matrix @ x + i
        return x

    assert regions(check(f, (floats(4),))) == ["scf.for"] * 2


def test_only_the_loop_that_needs_python_is_unrolled():
    layers = {f"w{n}": W[n] for n in range(3)}

    def f(x):
        history = []
        for n in range(3):
            for _ in range(5):
                x = np.tanh(layers[f"w{n}"] @ x)
            history.append(x)
        return np.stack(history)

    assert regions(check(f, (floats(4),))) == ["scf.for"] * 3


def test_python_can_use_what_a_constant_loop_computed():
    def f(x):
        size, k, grown = 1, 0, x
        while size < 3:
            size *= 2
        for _ in range(2):
            x = x * 2
            k += 1
        for _ in range(3):
            grown = np.concatenate([grown, x])
        return x.reshape(size, -1), [10, 20, 30][k], grown

    check(f, (floats(8),))


def test_while_and_if():
    def collatz(n):
        steps = 0
        while n != 1:
            if n % 2 == 0:
                n //= 2
            else:
                n = 3 * n + 1
            steps += 1
        return steps

    def newton(a):
        x = np.ones_like(a)
        while (error := np.abs(x * x - a).max()) > 1e-4 and error < 1e9:
            x = (x + a / x) / 2
        return x

    ops = check(lambda n, a: (collatz(n), newton(a)), (27, abs(floats(5))), (1, np.ones(5, "f4")))
    assert ops.count("scf.while") == 2


def test_conditions_in_expressions():
    def f(x, i):
        safe = 0 <= i < len(x) and x[i] > 0
        first = x[i] if 0 <= i < 3 else x[0]
        return bool(safe), first, i or 7, not (i > 1 or x[0] > 0), max(x[0], x[1]), any(x > 1)

    check(f, *[(floats(3), i) for i in (0, 1, 2, 50, -50)])


def test_early_returns():
    def sign(x):
        if x.sum() > 1:
            return x, 1
        if x.sum() < -1:
            if x[0] < -5:
                return x * 0, -2
            y = -x
        else:
            y = x * 2
        return y + 1, 0

    def find(x, wanted):
        for i in range(len(x)):
            for j in range(x.shape[1]):
                if x[i, j] == wanted:
                    return i, j
        return -1, -1

    def clamp(x):
        if x[0] > 0:
            return
        x[0] = 0

    grid = np.arange(6).reshape(2, 3)
    calls = [(np.full(2, v), grid, k) for v, k in ((3.0, 4), (-3.0, 0), (-9.0, 7), (0.1, 5))]
    check(lambda x, grid, k: (sign(x.copy()), find(grid, k), clamp(x)), *calls)


def test_break_continue_and_else():
    def f(x, limit):
        total, status = np.float32(0), 0
        for i in range(10**12):
            if i >= len(x):
                status = 1
                break
            if x[i] < 0:
                continue
            total += x[i]
            if total > limit:
                break
        for weight in [1.0, 2.0, 3.0]:
            total = total * weight
            if total > limit:
                break
        else:
            status += 10
        while True:
            total = total / 2
            if total < 1:
                break
        return total, status, i

    check(f, *[(floats(9), limit) for limit in (0.1, 2.0, 1000.0)])


def test_a_variable_assigned_on_some_paths_is_checked_when_read():
    def f(x, n):
        for i in range(n):
            last = x[i] * 2
        if n > 1:
            extra = x[1]
        return last + extra if n > 1 else last

    x = floats(4)
    check(f, (x, 3), (x, 1))
    with pytest.raises(InputError, match="last is read before it is assigned"):
        tc.compile(f, x, 1)(x, 0)


def test_raise_and_assert_fail_the_call():
    def f(x, n):
        assert n != 3, "not three"
        if n < 0:
            raise ValueError(f"negative: {n}")
        return x * n

    program = tc.compile(f, floats(2), 1)
    assert_same(program(floats(2), 2), f(floats(2), 2))
    for n, message in ((3, "not three"), (-1, "ValueError: negative")):
        with pytest.raises(InputError, match=message):
            program(floats(2), n)


def test_writes_show_through_views():
    def f(a, b, flag):
        b[...] = a
        a *= 2
        row, column, flat = a[1], a.T[2], a.reshape(-1)
        row += 1
        column[::-1] = [1, 2, 3]
        flat[0] = row[2]
        copy = a.T.reshape(-1)
        copy += 100
        same = rebound = b
        same += 1
        rebound = rebound + 1
        if flag:
            row[:2] = -1
        for each in a:
            each[1:] += each[:-1]
        left, right = np.split(b, 2, axis=1)
        left[...], right[...] = right.copy(), left.copy()
        return row, column, flat, copy, rebound

    check(f, *[(floats(3, 4), floats(3, 4, seed=1), flag) for flag in (True, False)])


def test_swapped_buffers():
    def f(x, n):
        old, new = x.copy(), np.zeros_like(x)
        for _ in range(n):
            new[1:-1] = (old[2:] + old[:-2]) / 2
            old, new = new, old
        return old, new

    assert regions(check(f, *[(floats(9), n) for n in (3, 0, 4)])) == ["scf.for"]


def test_a_view_carried_from_trip_to_trip():
    def f(xs):
        out, h = np.zeros_like(xs), np.zeros(4, np.float32)
        for t in range(len(xs)):
            out[t] = np.tanh(W[0] @ h + xs[t])
            h = out[t]
        return out, h

    check(f, (floats(5, 4),), (floats(0, 4),), dynamic=ROWS)


State = collections.namedtuple("State", "position count")


class Cell:
    def __init__(self, weights):
        self.__weights, self.h = weights, np.zeros(4, np.float32)

    def step(self, x):
        self.h = np.tanh(self.__weights @ self.h + x)


class Gated(Cell):
    def step(self, x, scale=2):
        if x[0] > 0:
            super().step(x * scale)


def test_containers_objects_and_closures_are_carried():
    def f(xs):
        cell, state, sums, pair = Gated(W[0]), State(xs[0], 0), {"x": 0.0}, [xs[0], xs[0] * 2]
        calls = 0

        def count():
            nonlocal calls
            calls += 1

        for x in xs:
            cell.step(x)
            state = State(state.position + x, state.count + 1)
            sums["x"] += x[0]
            pair = [item * 0.5 + x for item in pair]
            parts = []
            for k in range(2):
                parts.append(x * k)
            pair[0] = pair[0] + sum(parts)
            count()
        return cell.h, tuple(state), sums, pair, calls

    check(f, (floats(6, 4),), (floats(1, 4),), dynamic=ROWS)


def test_every_kind_of_callable():
    class Model:
        def __call__(self, x, n):
            return self.run(x, n)

        def run(self, x, n, bias=W[0, 0]):
            for i in range(n):
                x = W[i] @ x + bias
            return x

    first, second = (lambda x, n: x if n else -x), (lambda x, n: x * 2 if n else x)
    for function in (Model(), Model().run, functools.partial(Model().run, bias=1), first, second):
        check(function, (floats(4), 3), (floats(4), 0), compiled=False)
    check(np.tanh, (floats(4),), compiled=False)


def test_a_captured_array_is_stored_once():
    table = floats(40, 40)
    model = Interpreted(lambda x, i: x @ table.T @ table + table[i] + table[0], floats(40), 1).model
    [weight] = model.weights.values()
    assert np.shares_memory(weight, table)


def test_nesting_does_not_multiply_the_traces(monkeypatch):
    from tensorc.frontends.numpy import carries

    def level(depth, x, out, n):
        total = 0.0
        for i in range(n):
            total = total + (level(depth - 1, x, out, n) if depth else x[i])
            out[depth] += 1
            x = x * 0.5
        return total

    traces = []
    step = carries.Loop._step
    monkeypatch.setattr(carries.Loop, "_step", lambda *args: traces.append(1) or step(*args))
    ops = check(lambda x, out, n: level(9, x, out, n), (floats(3), np.zeros(10), 2), compiled=False)
    assert ops.count("scf.for") == 10
    assert len(traces) < 2**10 / 2


def functional(xs, n):
    total = tc.fori_loop(
        0, n, lambda i, c: {"a": c["a"] + xs[i], "k": c["k"] + 1}, {"a": 0.0, "k": 0}
    )
    halved = tc.while_loop(
        lambda c: c[0].max() > 0.1, lambda c: [c[0] / 2, c[1] + 1], [abs(xs[0]), 0]
    )
    chosen = tc.cond(n > 2, lambda a, b: a + b, lambda a, b: a - b, xs[0], xs[1])
    scanned = tc.scan(lambda c, x: (c + x[0], (c * x[1], None)), xs[0], (xs, xs * 2))
    counted = tc.scan(lambda c, _: (c * 2, c), xs[0], length=n - 1)
    return total, halved, chosen, scanned, counted


def test_functional_control_flow():
    check(functional, (floats(4, 3), 3), (floats(4, 3), 1))


def test_eager_scan_is_a_running_sum():
    xs = integers(5, 3)
    assert_same(tc.scan(lambda c, x: (c + x, c + x), 0, xs), (xs.sum(0), xs.cumsum(0)))


def test_scan_of_no_steps():
    def f(h, xs):
        return tc.scan(lambda h, x: (h + x, h * x), h, xs)

    h, none = floats(3), floats(0, 3)
    assert_same(f(h, none), (h, none))
    check(f, (h, floats(2, 3)), (h, none), dynamic={1: {0: "n"}})
    check(f, (h, none))


def without_source(text, **names):
    exec(text, scope := {"np": np, "tc": tc, **names})
    return scope["f"]


def test_a_function_without_source_traces_by_dispatch():
    text = """
def f(x, n):
    scale = np.ones(4, np.float32)
    y = np.tanh(W[0] @ x) * scale
    scale[0] = 5
    y += scale
    return tc.fori_loop(0, n, lambda i, c: c + W[1] @ x * i, y)
"""
    check(without_source(text, W=W), (floats(4), 3))
    assert W.flags.writeable
