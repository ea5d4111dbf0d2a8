"""What the NumPy frontend refuses, and how it says so."""

import collections
import contextlib
import inspect
import queue
import re

import numpy as np
import pytest
from numpy_support import Interpreted, check, floats
from test_numpy_control import without_source
from test_numpy_programs import load

import tensorc as tc
from tensorc.dialects import traversal
from tensorc.dialects.context import mlir_context

TABLE = floats(3)
LOG = []
RECENT = collections.deque()


def appends(x, n):
    found = []
    for i in range(n):
        found.append(x * i)  # side effect
    return found


def appends_in_a_branch(x, n):
    if n > 0:
        LOG.append(1)  # side effect
    return x


def prints(x, n):
    for _ in range(n):
        print("step")  # side effect
    return x


def advances(x, n):
    numbers = iter([1, 2, 3])
    for _ in range(n):
        x = x + next(numbers)  # side effect
    return x


def indexes_a_list(x, n):
    return [x, -x][n]  # known only at run time


def unrolls_too_far(x, n):
    weights = [1.0] * 5000
    for i in range(5000):
        x = x * weights[i]  # limit of 4096
    return x


def grows(x, n):
    for _ in range(n):  # does not settle
        x = np.concatenate([x, x])
    return x


def has_two_shapes(x, n):
    y = x[:2]
    if n > 0:
        y = x
    return y + 1  # one shape and dtype on both paths


def has_two_dtypes(x, n):
    return x if n else x.astype(np.float64)  # one shape and dtype on both paths


def writes_a_captured_array(x, n):
    TABLE[0] = 1  # did not create or receive
    return x


def writes_a_captured_view(x, n):
    part = TABLE[1:]
    part += 1  # did not create or receive
    return x


def may_write_an_input(x, n):
    for _ in range(n):
        x = x + 1
    x += 1  # may change the input x
    return x


def writes_one_of_two(x, n):
    a, b = x + 1, x + 2
    chosen = a if n else b
    chosen[0] = 0
    return a + 1  # share memory


def writes_a_possible_view(x, n):
    y = np.outer(x, x).T + 1
    y.reshape(-1)[0] = 0
    return y + 1  # may or may not share memory


def changes_one_of_two_lists(x, n):
    a, b = [x], [-x]
    (a if n else b)[0] = x * 2  # other names may or may not refer
    return a


def selects_by_mask(x, n):
    return x[x > 0]  # use np.where


def passes_where(x, n):
    return np.nansum(x, where=x > 0)  # np.nansum is not supported with where=


def passes_order(x, n):
    return x.reshape(3, 1, order="F")  # not supported with order=


def mismatches(x, n):
    return x + np.ones(4)  # cannot broadcast


def casts_unsafely(x, n):
    counts = np.zeros(3, int)
    counts += x  # Cannot cast
    return counts


def branches_on_an_array(x, n):
    return 1 if x > 0 else 2  # ambiguous


def has_a_typo(x, n):
    return x.summ()  # AttributeError


def draws(x, n):
    return x + np.random.rand(3)  # random numbers


def is_complex(x, n):
    return x * 1j  # complex128 is not supported


def catches_everything(x, n):
    try:
        return [x][n]  # known only at run time
    except:  # noqa: E722
        return x


def catches_what_one_path_raises(x, n):
    try:
        if n > 0:
            x = x + {}["missing"]  # KeyError
    except KeyError:
        x = -x
    return x


def suppresses_everything(x, n):
    with contextlib.suppress(Exception):
        x = [x][n]  # known only at run time
    return x


def keeps_a_history(x, n):
    RECENT.append(x)  # outlives the call
    return x


def recurses(x, n):
    return x if n == 0 else recurses(x, n - 1)  # recursion does not end


def never_ends(x, n):
    while True:  # never ends
        x = x + 1


class Stateful:
    def __init__(self):
        self.h = np.zeros(3)

    def __call__(self, x, n):
        self.h = self.h + x  # outlives the call
        return self.h


REFUSED = [
    function
    for function in list(globals().values())
    if inspect.isfunction(function) and function.__code__.co_varnames[:2] == ("x", "n")
]


@pytest.mark.parametrize("function", [*REFUSED, Stateful().__call__], ids=lambda f: f.__name__)
def test_refusal_names_the_line(function):
    """Each function's comment marks the line, and holds a part of the message."""
    lines, first = inspect.getsourcelines(function)
    line, words = next(
        (first + n, text.partition("# ")[2].strip()) for n, text in enumerate(lines) if "# " in text
    )
    table = TABLE.copy()
    with pytest.raises(tc.CompileError) as caught:
        Interpreted(function, floats(3), 2)
    headline = str(caught.value).splitlines()[0]
    assert headline.startswith(f"{__file__}:{line}:") and words in headline, headline
    assert not LOG and (table == TABLE).all()


def test_unsupported_functions_are_listed_together():
    def f(x):
        values = np.linalg.pinv(np.outer(x, np.i0(x)))
        return np.unwrap(values @ x) + x.byteswap()

    with pytest.raises(tc.CompileError) as caught:
        Interpreted(f, floats(3))
    listed = re.findall(r"([\w.]+) \(.+?:\d+:\d+\)", str(caught.value))
    assert listed == ["np.i0", "np.linalg.pinv", "np.unwrap", "ndarray.byteswap"]


def test_any_function_runs_on_known_values():
    def f(x):
        order = np.array([2, 0, 1])
        order.sort()
        noise = np.random.default_rng(1).normal(size=3)
        with np.errstate(all="ignore"):
            for i in range(2):
                x = x * np.sinc(i + 0.5)
        return x[order[::-1]] + np.fft.fft(TABLE).real + noise, x.reshape(np.prod(x.shape), 1)

    check(f, (floats(3),), compiled=False)


def test_control_flow_without_source_says_what_to_use():
    for body in ("return x if n > 0 else -x", "return sum(x for _ in range(n))"):
        with pytest.raises(tc.CompileError, match=r"<string>:2:.*no source text.*tc\.cond"):
            Interpreted(without_source(f"def f(x, n):\n    {body}"), floats(3), 1)


def test_side_effects_without_source_are_caught():
    log = []
    text = "f = lambda x, n: tc.fori_loop(0, n, lambda i, c: log.append(i) or c, x)"
    with pytest.raises(tc.CompileError, match="side effect"):
        Interpreted(without_source(text, log=log), floats(3), 1)
    table = TABLE.copy()
    with pytest.raises(tc.CompileError, match="read-only"):
        Interpreted(without_source("def f(x):\n    W[0] = 7\n    return x", W=table), floats(3))
    assert not log and (table == TABLE).all() and table.flags.writeable


def test_a_file_edited_after_import_is_not_believed(tmp_path):
    path = tmp_path / "edited.py"
    f = load("def f(x):\n    return x + 1\n", path)
    path.write_text("def f(x):\n    return x - 1  # edited\n")
    check(f, (floats(3),), compiled=False)


def test_a_tracer_cannot_outlive_its_trace():
    outbox = queue.SimpleQueue()
    Interpreted(lambda x: outbox.put(x), floats(3))
    with pytest.raises(tc.CompileError, match="after its trace ended"):
        outbox.get() + 1


def test_every_op_points_at_the_users_expression():
    def f(x, n):
        for _ in range(n):
            x = np.tanh(x) * TABLE
        return x

    model = Interpreted(f, floats(3), 1).model
    with mlir_context():
        ops = traversal.walk(model.module.operation)
        places = {op.name: op.location for op in ops if op.name != "func.return"}
        assert {place.filename for place in places.values()} == {__file__}
        first = f.__code__.co_firstlineno
        assert (places["tc.tanh"].start_line, places["tc.tanh"].start_col) == (first + 2, 17)
        assert places["scf.for"].start_line == first + 1


def test_endless_recursion_names_the_line_wherever_the_stack_runs_out():
    def from_depth(depth):
        return from_depth(depth - 1) if depth else Interpreted(recurses, floats(3), 2)

    for depth in range(4):
        with pytest.raises(
            tc.CompileError, match=f"^{re.escape(__file__)}:.*recursion does not end"
        ):
            from_depth(depth)
