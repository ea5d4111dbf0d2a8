"""Idioms from everyday NumPy code: masks, filters, generators, and code typed at a prompt."""

import fractions
import functools
import operator
import subprocess
import sys

import numpy as np
import pytest
from numpy_support import Interpreted, check, floats, integers

import tensorc as tc
from tensorc.runtime import InputError

LENGTH = {0: {0: "n"}}


def test_selections_reduce():
    def f(x):
        chosen = x[x > 0]
        x[...] = 0
        means = chosen.mean(), np.std(chosen, ddof=1), (1 - abs(chosen) ** 2).sum(), chosen.prod()
        return *means, chosen.max(), np.min(chosen), len(chosen), (chosen > 1).any(), chosen.all()

    check(f, (floats(9),), (floats(20),), dynamic=LENGTH)
    for x in (integers(4, 5, dtype=np.int8), floats(4, 5, dtype=np.float16)):
        check(f, (x,), compiled=False)


def test_selections_assign_through_an_equal_mask():
    def f(x, powers, n):
        y = np.zeros(x.shape)
        y[x > 0] = np.sqrt(x[x > 0])
        y[~(x > 0)] = 2 * x[x <= 0]
        powers[powers >= 0] = 2 ** powers[powers >= 0]
        for _ in range(n):
            alive = y < 1
            y[alive] += np.exp(x[alive]) * y[alive]
        return y, np.divide(1, powers, out=np.zeros(9), where=powers > 1)

    x = floats(9, dtype=np.float64)
    check(f, (x, integers(9), 3), (x, integers(9), 0))


def test_selections_of_rows():
    def f(points, labels):
        centres = np.zeros((2, 3))
        for k in range(2):
            members = points[labels == k]
            centres[k] = members.mean(axis=0)
        rest = points[labels > 0]
        points[labels > 0] = rest - centres[1]
        return (
            centres,
            np.std(rest, 0),
            rest.mean(),
            rest.min(0),
            rest.shape,
            isinstance(rest, np.ndarray),
        )

    check(f, (floats(9, 3, dtype=np.float64), np.arange(9) % 2))


def test_selections_that_cannot_be_served():
    program = Interpreted(lambda x: (x[x > 0] + x[x > 1]).max(), floats(2))
    assert program(np.float32([2, -1])) == 4
    with pytest.raises(InputError, match="same mask"):
        program(np.float32([2, 0.5]))
    with pytest.raises(InputError, match="empty selection"):
        program(np.float32([-1, -1]))
    for function in (
        lambda x: x[x > 0],
        lambda x: x[x > 0][0],
        lambda x: x[x > 0] + x,
        lambda x: x[x > 0].cumsum(),
        lambda x: np.concatenate([x[x > 0], x]),
    ):
        with pytest.raises(tc.CompileError, match="depends on the data"):
            tc.trace(function, floats(4))


@pytest.mark.parametrize("sizes", [(7, 3), (7, 4), (4, 7), (3, 6), (4, 4), (5, 1)])
def test_convolution(sizes):
    def f(a, v):
        modes = ("full", "same", "valid")
        return [slide(a, v, mode) for slide in (np.convolve, np.correlate) for mode in modes]

    check(f, (floats(sizes[0]), floats(sizes[1], seed=1)), compiled=sizes == (7, 4))
    check(f, (integers(sizes[0], dtype=np.int8), integers(sizes[1], seed=1)), compiled=False)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
def test_numerics(dtype):
    def f(x, holes):
        return (
            np.gradient(x, 0.5),
            np.gradient(x[0]),
            np.polyval([1, -2, 3], x),
            np.trapezoid(x, x[:, 0], axis=0),
            np.trapezoid(x[0], dx=0.25),
            np.select([x > 2, x > 0], [x, 1], -1),
            np.fliplr(np.flipud(x)),
            [extreme(x) for extreme in (np.nanmean, np.nanmax, np.nanmin)],
            [extreme(holes, 1) for extreme in (np.nanmean, np.nanmax, np.nanmin)],
            max(range(4), key=lambda i: x[0, i]),
        )

    holes = np.float32([[1, np.nan, -3], [np.nan] * 3])
    with pytest.warns(RuntimeWarning):
        check(f, (integers(3, 4, dtype=dtype), holes), compiled=dtype == np.float32)


def test_a_dynamic_size_that_shrinks_on_each_trip():
    def f(x):
        for _ in range(5):
            x = x[1:] - x[:-1]
        return x

    check(f, (integers(20),), (integers(9),), (integers(3),), dynamic=LENGTH)


def test_code_without_source_is_told_why_it_cannot_fill_an_array():
    scope = {"np": np}
    exec("def f(x):\n    y = np.zeros(3)\n    y[0] = x[0]\n    return y", scope)
    with pytest.raises(tc.CompileError, match="no source text"):
        tc.trace(scope["f"], floats(3))


def test_python_ints_may_leave_int64_under_a_mask():
    def f(seed, n):
        text = seed
        for _ in range(n):
            seed = (seed * 25214903917 + 11) & ((1 << 48) - 1)
        for _ in range(n):
            text = (text * text - (text << 40) - 7) % 2**63
        return seed, text

    check(f, (7, 0), (7, 2), (-(2**62), 1000))
    unmasked = Interpreted(lambda x: (x * x - 1) % 1000, 3)
    with pytest.raises(InputError, match="left the range"):
        unmasked(2**40)

    def used_on_two_paths(x, n):
        square, count = x * x, 0
        for _ in range(n):
            count += square > 5
        return count + (square > 5)

    with pytest.raises(InputError, match="left the range"):
        Interpreted(used_on_two_paths, 3, 1)(2**40, 0)


def test_a_function_given_to_python_on_the_command_line():
    program = (
        "import tensorc as tc\n"
        "def f(x, n):\n"
        "\tfor i in range(n): x += i\n"
        "\treturn x\n"
        "print(tc.compile(f, 1, 2)(1, 5))\n"
    )
    done = subprocess.run([sys.executable, "-c", program, "extra"], capture_output=True, text=True)
    assert done.stdout == "11\n", done.stderr


@pytest.mark.parametrize("mode", ["maximum", "minimum", "mean", "median"])
def test_padding_with_statistics(mode):
    def f(x):
        uneven = np.pad(x, ((0, 3), (2, 1)), mode, stat_length=((1, 2), (2, 99)))
        return np.pad(x, 2, mode), uneven, np.pad(x, (1, len(x)), mode, stat_length=2)

    check(f, (floats(4, 3),), (floats(1, 3),), dynamic=LENGTH, compiled=mode == "mean")
    for x in (integers(4, 3, dtype=np.int8), integers(2, 3) + 2**40, integers(3, 2) > 0):
        check(f, (x,), compiled=False)


def test_padding_with_ramps():
    def f(x, width):
        uneven = np.pad(x, ((0, width), (3, 1)), "linear_ramp", end_values=((1, 2), (-3, 0.5)))
        return np.pad(x, 2, "linear_ramp"), uneven, np.pad(x[0], width, "linear_ramp", end_values=5)

    check(f, (floats(4, 3), 3), (floats(1, 3), 0), dynamic=LENGTH)


def test_padding_that_numpy_refuses():
    program = tc.compile(lambda x: np.pad(x, 1, "edge"), floats(2), dynamic=LENGTH)
    with pytest.raises(InputError, match="empty axis"):
        program(floats(0))
    with pytest.raises(tc.CompileError, match="takes no constant_values"):
        tc.trace(lambda x: np.pad(x, 1, "edge", constant_values=3), floats(2))


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.4.0", reason="older NumPy lacks it")
def test_padding_by_a_dict_of_axes():
    check(lambda x: np.pad(x, {-1: (1, 2), 0: 1}), (floats(2, 3, 2),), compiled=False)


def test_einsum_with_sublists():
    def f(x, y):
        implicit = np.einsum(x, [30, 1], y, [1, 2])
        return implicit, np.einsum(x, [..., 0], y, [0, 1], [1, ...]), np.einsum(x, [0, 1], [])

    check(f, (floats(2, 3), floats(3, 4)), compiled=False)


def test_einsum_multiplies_the_cheapest_pair_first():
    def f(a, b, v):
        return np.einsum("ij,jk,k->i", a, b, v), np.einsum("i,k,ij,jk", a[:, 0], v, a, b)

    inputs = integers(11, 12), integers(12, 13), integers(13)
    assert "11x13" not in str(tc.trace(f, *inputs))
    check(f, inputs, compiled=False)


def test_a_mask_with_no_axes_adds_an_axis():
    def f(x, one):
        is_big = x.sum() > 0
        known = x[True], x[False], x[np.True_, 1], x[:, True, ...], x[None, ..., True, [0, 2]]
        traced = x[is_big].sum(), x[is_big].sum(0), len(x[is_big]), one[one > 0].sum()
        x[True] += 1
        x[False] = 7
        x[1, is_big] = 5
        x[is_big] *= 2
        np.add.at(x, (True, [0, 0]), 1)
        return known, traced

    x = abs(floats(2, 3))
    check(f, (x, np.array(2.0)), (-x, np.array(-2.0)))


@pytest.mark.parametrize("shape", [(0,), (2, 0)])
def test_the_padding_of_an_empty_array_can_be_updated(shape):
    def f(x, fill):
        padded = [np.pad(x, 1, constant_values=value) for value in (0, fill, (1, 2))]
        for y in padded:
            y[-1] += 2
        return padded

    check(f, (np.zeros(shape), 3.0))


def test_a_traced_range_has_its_own_ends_and_no_truth_of_its_own():
    def ends(n, step):
        ranges = range(n, 0, -1), range(2, n, step), range(n)
        return [(x.start, x.stop, x.step, len(x)) for x in ranges]

    def in_unrolled_loop():
        uses = []
        for n in range(3):
            uses.append((bool(range(n)), range(n) == range(1), range(n + 1)[-1], np.sum(range(n))))
        return uses

    check(ends, (5, 2), (0, -1))
    check(in_unrolled_loop, ())
    with pytest.raises(tc.CompileError, match="known only at run time"):
        tc.compile(lambda n: 1 if range(n) else 0, 0)


def test_the_conjugate_method_gives_a_real_array_itself():
    def f(x):
        x.conj()[0] = 5
        x.conjugate()[1] = 6
        np.conj(x)[2] = 7
        return x[0].conj()

    check(f, (floats(3),))


def test_an_array_is_compared_with_an_object_element_by_element():
    def f(x, n):
        nothing, names = None, np.array(["a", "b"])
        known = np.arange(2) == fractions.Fraction(1), names == "a"
        return x == nothing, nothing != x, x != "a", x[0, 0] == nothing, n == nothing, known

    check(f, (floats(2, 3), 1))
    for pick in (lambda x: x, lambda x: x[0], lambda x: float(x[0])):
        with pytest.raises(tc.CompileError, match="cannot be compared with a Fraction"):
            tc.compile(lambda x: pick(x) == fractions.Fraction(1, 2), floats(3))  # noqa: B023


def test_python_numbers_are_weak_in_concatenate_but_not_in_append():
    def f(x, small, number):
        joined = np.concatenate([x, 1.0, number], None), np.concatenate([small, 1], None)
        return joined, np.append(x, number), np.append(small, 1), np.hstack([x, 1.0])

    check(f, (floats(3), np.arange(3, dtype=np.uint8), 0.1))


def test_empty_lists_of_positions_and_of_rows():
    check(lambda x: (np.take(x, []), np.delete(x, [], 0), sum(x[:0])), (floats(2, 3),))


def test_the_operator_module_keeps_its_meaning_for_python_values():
    tables = [floats(3), floats(3, seed=1)]

    def f(x, n):
        items = functools.reduce(operator.add, [[x], [n, 2]])
        operator.setitem(items, 2, operator.getitem({"a": x}, "a"))
        operator.iadd(items, operator.mul([0], 2))
        operator.setitem(x, 0, operator.neg(n))
        plain = operator.eq(None, 3), operator.add("a", "b"), operator.lt((1, 2), (1, 3))
        return items, plain, list(map(operator.getitem, tables, [n, 0])), operator.add(1, 2)

    check(f, (floats(3), 1), (floats(3), 2))
