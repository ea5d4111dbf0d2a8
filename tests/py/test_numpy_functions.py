"""NumPy's functions, operators and indexing, against NumPy."""

import itertools
import math

import ml_dtypes
import numpy as np
import pytest
from numpy_support import Interpreted, assert_same, check, floats, integers

import tensorc as tc
from tensorc.runtime import InputError

DTYPES = ["bool", "int8", "uint8", "int32", "int64", "uint64", "float16", "float32", "float64"]
SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, -0.3, 2.5, -3.5, 8.0, 1000.0, 1e-20, 1e20, 89.0, 0.999]
SPECIAL += [np.inf, -np.inf, np.nan]

BINARY = """add subtract multiply divide floor_divide remainder fmod maximum minimum fmax fmin
    equal not_equal less less_equal greater greater_equal logical_and logical_or logical_xor
    bitwise_and bitwise_or bitwise_xor left_shift right_shift copysign""".split()  # noqa: SIM905
UNARY = """negative positive absolute fabs sign square sqrt reciprocal floor ceil trunc rint isnan
    isinf isfinite signbit logical_not invert""".split()  # noqa: SIM905
CURVES = """exp exp2 expm1 log log2 log10 log1p sin cos tan tanh sinh cosh arcsin arccos arctan
    arcsinh arccosh arctanh cbrt deg2rad rad2deg""".split()  # noqa: SIM905


def accepted(names, *args):
    """Those of the ufuncs `names` that NumPy has for `args`."""
    found = []
    for name in names:
        try:
            with np.errstate(all="ignore"):
                getattr(np, name)(*args)
            found.append(name)
        except (TypeError, OverflowError):
            pass
    return found


def check_ufuncs(names, *args, compiled=False):
    names = accepted(names, *args)
    check(lambda *xs: {name: getattr(np, name)(*xs) for name in names}, args, compiled=compiled)


@pytest.mark.parametrize("left", DTYPES)
def test_promotion_between_arrays_and_scalars(left):
    x = integers(17, dtype=left)
    others = [integers(17, dtype=right, seed=1) for right in DTYPES]
    for y in [*others, np.float32(2.5), np.int16(-3), True, 3, -3, 300, 2.5]:
        check_ufuncs(BINARY, x, y)
    for constant in (True, 3, -3, 300, 2**63, -(2**70), 2.5, np.int16(-3)):
        names = accepted(BINARY, constant, x)
        check(lambda x: [getattr(np, n)(constant, x) for n in names], (x,), compiled=False)  # noqa: B023
    check_ufuncs(UNARY, np.where(x == 0, x.dtype.type(1), x))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_special_values_are_exact(dtype):
    with np.errstate(over="ignore"):
        x, y = np.array(list(itertools.product(SPECIAL, SPECIAL))).astype(dtype).T.copy()
    binary, unary = accepted(BINARY, x, y), accepted(UNARY, x)

    def f(x, y):
        return {n: getattr(np, n)(x, y) for n in binary} | {n: getattr(np, n)(x) for n in unary}

    check(f, (x, y), compare=assert_equal_values)


def assert_equal_values(found, expected):
    for name in expected:
        np.testing.assert_array_equal(found[name], expected[name], err_msg=name, strict=True)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_curves_are_within_four_ulp(dtype):
    rng = np.random.default_rng(0)
    samples = [
        SPECIAL,
        rng.uniform(-1, 1, 500),
        rng.uniform(-90, 90, 500),
        2.0 ** np.arange(-9, 40),
    ]
    x = np.concatenate(samples).astype(dtype)
    y = rng.permutation(x)

    def f(x, y):
        pairs = {name: getattr(np, name)(x, y) for name in ("arctan2", "hypot", "heaviside")}
        return {name: getattr(np, name)(x) for name in CURVES} | pairs

    with np.errstate(all="ignore"):
        exact = f(x.astype(np.longdouble), y.astype(np.longdouble))
        for name, found in tc.compile(f, x, y)(x, y).items():
            rounded = exact[name].astype(dtype)
            finite = np.isfinite(rounded)
            np.testing.assert_array_equal(found[~finite], rounded[~finite], err_msg=name)
            error = abs(found - exact[name])[finite] / np.spacing(abs(rounded[finite]))
            assert error.max() <= 4, name


def test_logarithms_of_powers_are_whole():
    twos, tens = 2.0 ** np.arange(-300, 300), 10.0 ** np.arange(23)
    found = tc.compile(lambda a, b: (np.log2(a), np.log10(b)), twos, tens)(twos, tens)
    np.testing.assert_array_equal(found[0], np.arange(-300, 300))
    np.testing.assert_array_equal(found[1], np.arange(23))


def test_constant_exponents_need_no_pow():
    def f(x, k):
        return x**2, x**0.5, x**-1, x**3, x**0, np.power(x, 2.0), k**5, x[0] ** 0.5, (x > 0) ** 2

    x = np.array([-np.inf, -0.0, 2, 3.5, np.nan], np.float32)
    assert "tc.pow" not in check(f, (x, integers(5, dtype=np.int8)))


def test_operators_and_methods():
    def f(x, y, k):
        return [
            *(x + y, x - 2, 3 * x, 1 / y, x // y, x % y, abs(x) ** y, -x, +x, 2**x, x @ y),
            *(k & 5, k | 2, k ^ k[0], ~k, k << 2, k >> 1, divmod(k, 4), x < y, x - [1, 2, 3]),
            *(x.T, x.mT, x.astype(np.int32), x.copy(), x.flatten(), x.ravel(), x.clip(0, 1)),
            *(x.round(1), x.dot(y), x.size, x.ndim, x.shape, x.real, np.float16(x), x[0, 1].item()),
            *(np.where(x > 0, x, 0), np.where(k, 1, 2.5), np.clip(k, -300, 3), np.clip(x, y, None)),
            *(np.isclose(x, y), np.allclose(x, x), np.array_equal(x, x), np.logaddexp(x, y)),
            *(np.nan_to_num(x / 0), np.add.outer(y, k), x.view(np.int32), y.tolist()),
            *(np.add(k, k, dtype=np.float32), np.round(k * 9, -1), 3 in k, np.float32(k[0])),
        ]

    check(f, (floats(2, 3), floats(3), integers(4)))


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "float16", "float32"])
def test_reductions(dtype):
    def f(x):
        names = ["sum", "max", "min", "any", "all", "argmax", "argmin", "mean", "var", "std"]
        found = {
            name: [getattr(np, name)(x), getattr(x, name)(-1, keepdims=True)] for name in names
        }
        found["more"] = [
            *(x.sum((0, 2)), x.prod(0), x.sum(dtype=np.float64), x.max(initial=1), x.cumsum(1)),
            *(np.cumsum(x[0]), x.cumprod(0), x.var(1, ddof=1), np.count_nonzero(x, axis=1)),
            *(np.maximum.reduce(x), np.maximum.accumulate(x, 2), np.linalg.norm(x, axis=-1)),
            *(x[:0].sum(0), np.trace(x[0]), x.argmax(keepdims=True), np.nansum(x), np.diff(x)),
        ]
        return found

    check(
        f, (integers(2, 3, 5, dtype=dtype, low=0, high=4),), compiled=dtype in ("bool", "float32")
    )


def test_norms_averages_and_matrix_powers():
    def f(x):
        means = [np.average(x), np.average(x, 1, abs(x[0])), np.average(x, weights=x * x)]
        powers = [np.linalg.matrix_power(x[:, :3], n) for n in (0, 1, 5)]
        vectors = [np.linalg.norm(x, order, 1) for order in (None, 0, 1, 2, 3, np.inf, -np.inf)]
        return (
            means,
            powers,
            vectors,
            [np.linalg.norm(x, order) for order in (None, "fro", 1, -1, np.inf)],
        )

    check(f, (floats(3, 4),))


def test_products():
    def f(a, b, v, s):
        return [
            *(
                a @ b,
                v @ b,
                a @ v,
                v @ v,
                np.dot(a, b),
                np.dot(v, v),
                np.dot(a, 2.0),
                np.inner(a, a),
            ),
            *(np.outer(v, s[0]), np.vdot(s, s), np.tensordot(a, b, 1), np.cross(s, s[0])),
            *(np.tensordot(a, a, ([0, 2], [0, 2])), np.dot(s, a), np.einsum("bij,jk->bik", a, b)),
            *(np.einsum("...j,j", a, v), np.einsum("ii", s), np.einsum("ii->i", s)),
            *(np.einsum("bij->jb", a), np.einsum("i,j->ij", v, v), np.einsum("ba", b)),
            *(np.einsum("bij,jk,ii->bk", a, b, s), np.einsum("ij,ij->i", s, s[:1], optimize=True)),
        ]

    check(f, (floats(2, 3, 4), floats(4, 5), floats(4), floats(3, 3)))
    check(
        f,
        (integers(2, 3, 4), integers(4, 5, dtype="i1"), integers(4), integers(3, 3)),
        compiled=False,
    )


def rearranged(x, k):
    n = x.shape[0]
    return [
        *(x.reshape(-1, 2), x.reshape((n, 2, 2)), x.T.reshape(-1), np.swapaxes(x, 0, 1)),
        *(np.expand_dims(x, (0, 2)), np.squeeze(x[:, :1], 1), np.moveaxis(x[None], 0, -1)),
        *(np.concatenate([x, x * 2, np.ones((1, 4))]), np.stack([x, x], -1), np.hstack([x, x])),
        *(np.vstack([x, x[0]]), np.column_stack([x[:, 0], x]), np.append(x, 1), np.flip(x, 0)),
        *(np.split(x, 2, 1), np.split(x, [1, 3], 1), np.array_split(x, 3), np.tile(x, (2, 1, 2))),
        *(
            np.repeat(x, 2, 0),
            np.repeat(x, [1, 0, 2, 1], 1),
            np.roll(x, k),
            np.roll(x, (1, -k), (0, 1)),
        ),
        *(np.pad(x, 1), np.pad(x, ((0, 2), (1, 0)), constant_values=((1, 2), (3, 4)))),
        *(np.pad(x, (2, 5), mode) for mode in ("edge", "wrap", "reflect", "symmetric")),
        *(np.tril(x), np.triu(x, k), np.take(x, [3, -1], 1), np.diag(x), np.diag(x[0], -1)),
        *(np.broadcast_to(x[0], (n, 4)), np.meshgrid(x[0], x[:, 0]), np.atleast_2d(x[0])),
        np.lib.stride_tricks.sliding_window_view(x, (1, 3)),
        np.take_along_axis(x, x.argmax(1)[:, None], 1),
    ]


def test_rearranging():
    check(rearranged, (floats(3, 4), 1), (floats(3, 4), -6))


def test_rearranging_with_a_dynamic_axis():
    calls = [(floats(n, 4), 2) for n in (3, 1, 6)]
    check(rearranged, *calls, dynamic={0: {0: "n"}})


def test_creation():
    def f(x, n, a):
        return [
            *(
                np.zeros((n, 3)),
                np.ones(n, np.int8),
                np.full((2, n), a),
                np.full(n, x[0]),
                np.eye(n),
            ),
            *(np.zeros_like(x), np.full_like(x, a), np.ones_like(x, dtype=bool), np.eye(2, n, 1)),
            *(np.arange(n), np.arange(n, -3, -2), np.arange(1, n, 3, dtype=np.float32), np.tri(n)),
            *(np.arange(0, a, 0.3), np.linspace(0, a, n), np.linspace(x, 1, 4, endpoint=False)),
            *(np.array([x[0], a]), np.array([[n, 1], [2, n]]), np.array([x, x * 2]), np.asarray(a)),
            *(
                np.array([n, a], np.float32),
                np.empty((n, 0)),
                np.arange(300) + n,
                np.hanning(3) * x,
            ),
        ]

    check(f, *[(floats(3), n, 1.75) for n in (5, 0, 1)])


def test_indexing():
    def f(x, i, rows):
        return [
            *(x[1], x[-1, 2], x[1, 2, 3], x[1, 2, 3, ...], x[..., ::-1], x[None, :, None, 1:]),
            *(x[i], x[:, i, -i], x[i:], x[:i, ::-2], x[i::-1], x[i : i + 2], x[1][::-1][i], x[9:]),
            *(x[rows], x[:, rows], x[rows, :, rows], x[0, :, rows], x[:, rows[:, None], rows]),
            *(x[[0, 2]], x[rows[0]], x[np.array([True, False, True])], x[:, 1, rows], x[[]]),
            *(x[:, rows, ..., rows], x[np.ix_([0, 1], [2, 3])], x[rows.astype(np.uint8) % 3]),
        ]

    check(f, *[(floats(3, 4, 5), i, np.array([2, -1, 0])) for i in (1, -2, 0)])


def test_random_basic_indices_read_and_write():
    rng = np.random.default_rng(7)

    def key(shape):
        def end():
            return None if rng.random() < 0.3 else int(rng.integers(-7, 8))

        items = [
            int(rng.integers(-size, size))
            if size and rng.random() < 0.25
            else slice(end(), end(), int(rng.choice([1, 1, 2, 3, -1, -2])))
            for size in shape
        ]
        items.insert(rng.integers(len(items) + 1), None if rng.random() < 0.3 else ...)
        return tuple(items)

    x = integers(4, 5, 6)
    firsts = [key(x.shape) for _ in range(16)]
    keys = [(first, key(x[first].T.shape)) for first in firsts]

    def f(x):
        seen = []
        for n, (first, second) in enumerate(keys):
            view = x[first].T[second]
            seen.append(view.copy())
            view *= 2
            x[first] += n
        return seen

    check(f, (x,), compiled=False)
    check(f, (x,), dynamic={0: {0: "a", 2: "c"}}, compiled=False)


def test_assignment_through_arrays_and_masks():
    def f(x, rows, v):
        a, b, c, d, counts = x.copy(), x.copy(), x.copy(), x.copy(), np.zeros(4, int)
        a[rows] = v
        a[rows, rows] += 1
        b[:, rows] = x[:, :1]
        b[b < 0] = 0
        c[x[:, 0] > 0] = v[0]
        c[:, v > 0] *= 2
        np.add.at(counts, rows, 1)
        np.fill_diagonal(d, 7)
        d[np.array([True, False, False, True])] = v
        return a, b, c, d, counts

    check(f, (floats(4, 4), np.array([3, 0, -1]), floats(4)))


def test_out_arguments():
    def f(x, y):
        total = np.empty(3, np.float32)
        np.multiply(x, 2, out=y)
        np.exp(y[0], y[1])
        np.sum(y, axis=0, out=total)
        np.clip(x, 0, 1, out=x)
        return total, np.add(1, 2, out=np.zeros(2))

    check(f, (floats(2, 3), floats(2, 3, seed=1)))


def test_python_numbers():
    def f(n, m, a, flag):
        return [
            *(
                n + m,
                n - m,
                n * m,
                n // m,
                n % m,
                n / m,
                n**2,
                -n,
                abs(n),
                ~n,
                n & m,
                n | m,
                n >> 1,
            ),
            *(
                n << 3,
                2 ** abs(m),
                a * n,
                a // m,
                a % m,
                a**2,
                abs(a) ** 0.5,
                flag + flag,
                flag & True,
            ),
            *(
                int(a),
                float(n),
                round(a),
                min(n, m),
                max(a, 0.5),
                math.floor(a),
                math.ceil(a),
                n < a,
            ),
            *(math.sqrt(abs(a)), math.exp(a), math.log(abs(m), 2), math.atan2(a, n), math.isnan(a)),
            *(
                bool(n),
                not flag,
                n == m,
                n in (1, -9),
                flag is True,
                isinstance(n, int),
                divmod(n, m),
            ),
            *(
                np.float32(2) * a,
                np.sqrt(abs(n)),
                np.int8(1) + m,
                (n, m) == (9, -4),
                math.pow(2, m),
            ),
        ]

    check(f, (-9, 4, 2.5, True), (9, -4, -1.5, False), (-9, -4, 0.75, True))


def test_an_int_and_a_float_compare_exactly():
    calls = [(2**53 + 1, 2.0**53), (2**63 - 1, 2.0**63), (-(2**63), -(2.0**63)), (1, math.nan)]
    check(lambda n, a: (n == a, n < a, a < n, n >= a, n != a), *calls)


@pytest.mark.parametrize(
    ("function", "good", "bad", "message"),
    [
        (lambda n: n + 1, 2**63 - 2, 2**63 - 1, "range of int64"),
        (lambda n: n * n, 3037000499, 3037000500, "range of int64"),
        (lambda n: -n, 1 - 2**63, -(2**63), "range of int64"),
        (lambda n: n // -1, 5, -(2**63), "range of int64"),
        (lambda n: 3**n, 39, 40, "range of int64"),
        (lambda n: 1 << n, 62, 63, "range of int64"),
        (lambda n: 7 // n, -2, 0, "division by zero"),
        (lambda a: 1 / a, 2.0, -0.0, "division by zero"),
        (lambda a: int(a), -(2.0**63), math.nan, "out of bounds"),
        (lambda a: math.sqrt(a), 0.0, -1.0, "domain"),
        (lambda n: np.ones(2, np.uint8) + n, 255, 256, "out of bounds for uint8"),
        (lambda n: np.arange(4)[n], -4, -5, "index -5 is out of range"),
        (lambda n: np.arange(4)[np.array([n, 0])], 3, 4, "index 4 is out of range"),
        (lambda n: np.arange(4) ** n, 0, -1, "negative integer powers"),
        (lambda n: np.zeros(n), 0, -1, "negative"),
        (lambda n: np.ones(n).max(), 1, 0, "empty axis"),
        (lambda n: np.ones(n).reshape(4, -1), 12, 13, "number of elements"),
    ],
)
def test_what_python_refuses_fails_the_call(function, good, bad, message):
    program = tc.compile(function, good, threads=1)
    assert_same(program(good), function(good))
    with pytest.raises(InputError, match=message):
        program(bad)


def test_sizes_and_counters_need_no_checks():
    def f(x):
        n, total = len(x), 0.0
        for i in range(1, n - 1):
            total += x[i - 1] * x[i + 1] * (2 * i + n // 2) + x[n - 1 - i]
        return total

    assert "tc.assert" not in check(f, (floats(9),), (floats(3),), dynamic={0: {0: "n"}})


def test_bfloat16_keeps_its_type():
    x = floats(5).astype(ml_dtypes.bfloat16)
    found = Interpreted(lambda x: (x * x + x, x.astype(np.float32)), x)(x)
    np.testing.assert_array_equal(found[0], x * x + x, strict=True)
    np.testing.assert_array_equal(found[1], x.astype(np.float32), strict=True)


def test_scipys_erf_and_expit():
    special = pytest.importorskip("scipy.special")
    check(lambda x: (special.erf(x), special.expit(x)), (floats(17),))
