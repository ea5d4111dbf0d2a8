"""Quantiles, searches, bins, masks and other everyday functions, against NumPy."""

import warnings

import ml_dtypes
import numpy as np
import pytest
from numpy_support import Interpreted, assert_close, check, floats, integers

import tensorc as tc
from tensorc.runtime import InputError

ROWS = {0: {0: "rows"}}
NAN, INF = np.nan, np.inf


@pytest.fixture(autouse=True)
def without_numpys_warnings():
    with warnings.catch_warnings(action="ignore"):
        yield


def with_gaps(*shape):
    x = floats(*shape)
    x[x > 0.8] = NAN
    x[-1] = NAN
    return x


def quantiles(x, q):
    methods = [np.quantile(x, q, 0, method=name) for name in ("lower", "higher", "midpoint")]
    several = np.percentile(x, [[0, 12.5], [50, 100]], -1, keepdims=True), np.quantile(x, 1)
    nearest = np.quantile(x, [0.125, 0.375, 0.5], method="nearest")
    return np.median(x), np.median(x, 0), np.quantile(x, q, (1, 0)), methods, several, nearest


def past_nan(x):
    spreads = np.nanvar(x, 1, ddof=1), np.nanstd(x, 0, keepdims=True), np.nanmean(x, 1)
    ranks = np.nanmedian(x, 1), np.nanmedian(x), np.nanpercentile(x, [10, 50], 1)
    return (
        spreads,
        ranks,
        np.nanprod(x, 1),
        np.nanargmax(x),
        np.nanargmin(x[:1], 1),
        np.median(x, 1),
    )


def under_where(x):
    mask = x > 0
    totals = x.sum(0, where=mask), x.prod(where=mask[0]), x.max(1, where=mask, initial=-1)
    moments = x.mean(1, where=mask), x.var(where=mask, ddof=1), x.std(0, where=mask)
    return totals, moments, np.all(x > 1, 0, where=mask), np.any(x < 0, where=mask)


def correlations(x):
    return np.cov(x.T), np.cov(x[:, 0]), np.cov(x, x, False, ddof=0), np.corrcoef(x[:, 0], x[:, 1])


def searches(x):
    table = np.sort(x[:, 0])
    places = table.searchsorted(x), np.searchsorted(table, x[0, 0], "right")
    bins = np.digitize(x, [-1, 0, 1]), np.digitize(x, np.float32([1, 0, 0, -1]), right=True)
    return places, bins, np.isin(x, table), np.isin(x[0, 0], [1, 2]), np.isin(x, x[:0])


def interpolations(x):
    points, values = np.arange(len(x)) - 1.0, x[:, 1]
    ends = np.interp([-9, 9, 0], points, values, left=3, right=x[0, 0])
    return np.interp(x, points, values), ends, np.interp(x, [0, 1, 2], [0, INF, INF])


def counts(i):
    i = abs(i.ravel())
    weighted = np.bincount(i, i * 0.5, minlength=12), np.bincount([1, 1, 4], i[:3])
    edges = np.histogram(i, [0, 2, 3, 8], weights=i), np.histogram(i / 3, 9, (0, 3), density=True)
    return np.bincount(i, minlength=10), weighted, np.histogram(i, 4, (1, 9)), edges


def masks(x):
    x, mask, rows = x.copy(), x > 0, x[:, 0] > 0
    x[mask] = np.arange(mask.sum())
    x[mask] += x.ravel()[: mask.sum()]
    x[rows] = [1, 2, 3]
    x[rows] *= np.arange(rows.sum())[:, None]
    x[:, x[0] > 1] = x[:, :1]
    x[~mask] = x[0, :1]
    np.putmask(x, x > 2, [7, 8])
    np.place(x, x < 0, [4, 5, 6])
    np.put(x, [0, -1, 2], [1, 2])
    np.copyto(x, x[0], where=x > 4)
    return x


def masks_beside_other_indices(x):
    cube, rows, columns = np.stack([x, -x]), x[:, 0] > 0, x[0] > 0
    cube[0, rows] = 1
    cube[1, rows, 1:] += np.arange(rows.sum())[:, None]
    cube[..., columns, None] *= 2
    cube[:1, ::-1, columns] = np.arange(columns.sum())
    cube[1, :, columns] -= np.arange(columns.sum())[:, None]
    cube[:, x > 1] = [[5], [6]]
    cube[0, ..., x < -1] = np.arange((x < -1).sum())
    return cube, x[rows, 1].sum(), x[-1, columns].sum(), x[rows, :].sum(0)


def rearrangements(x):
    turns = [np.rot90(x, k) for k in range(-1, 3)], np.dstack([x, x]), np.dsplit(x[None], 3)
    edits = np.delete(x, -1, 0), np.delete(x, [0, 2], 1), np.insert(x, 1, 5, 0), np.insert(x, -1, 9)
    picks = np.take(x, [7, -9], 0, mode="wrap"), np.take(x, [99, -9], mode="clip")
    place = np.unravel_index(x.argmax(), x.shape)
    flat = np.ravel_multi_index(place, x.shape), np.choose(x > 0, [x, 2]), np.resize(x, (4, 4))
    products = np.kron(x, x[:2]), np.kron(x[0], x), np.linalg.multi_dot([x.T, x, x[0]])
    return turns, edits, picks, place, flat, products, np.diagflat(x[0]), np.vander(x[0], 4)


def curves(x):
    sums = np.logaddexp2(x, x[0]), np.logaddexp.reduce(x * 50, 1), np.logspace(0, x[0, 0], 4)
    return sums, np.sinc(x), np.modf(x * 3), np.fix(x), np.isposinf(1 / x), np.isneginf(x - INF)


def slides(x):
    pairs = [(x[:, 0], x[0]), (x[0], x[:, 0]), (x[:, 0], np.arange(4)), (x[0], np.arange(6))]
    modes = "full", "same", "valid"
    return [f(*pair, mode) for f in (np.convolve, np.correlate) for pair in pairs for mode in modes]


def bits(i):
    folded = [f.reduce(i, 0) for f in (np.bitwise_and, np.bitwise_or, np.bitwise_xor)]
    return (
        folded,
        np.logical_xor.reduce(i, None),
        np.gcd(i, i[::-1]),
        np.lcm(i, 6),
        np.bitwise_count(i),
    )


def matrices(*rows, make=floats, **options):
    return [(make(n, 3, **options),) for n in rows]


CASES = {
    quantiles: [(floats(5, 3), 0.3), (floats(1, 3), 1.0), (with_gaps(4, 3), 0.5)],
    past_nan: matrices(6, 3, make=with_gaps),
    under_where: matrices(7, 1),
    correlations: matrices(7, 2),
    searches: [*matrices(5, 1), (with_gaps(70, 3),)],
    interpolations: [*matrices(5, 1), (with_gaps(4, 3),)],
    counts: matrices(9, 1, make=integers),
    masks: [*matrices(7, 1), (-abs(floats(2, 3)),), (abs(floats(2, 3)),)],
    masks_beside_other_indices: matrices(7, 3, 2, 1),
    rearrangements: matrices(5, 2),
    slides: matrices(6, 3, 2, 1),
    curves: [*matrices(5), (np.float32([[0, 1, -0.0]]),)],
    bits: [*matrices(5, 0, make=integers, dtype=np.int8, low=-128, high=128)],
}


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("function", CASES)
def test_against_numpy(function, compiled):
    check(function, *CASES[function], dynamic=ROWS, compiled=compiled)


def test_other_dtypes():
    def f(i, half, huge):
        ranks = np.median(i, 1), np.quantile(i, 0.3), np.median(half), np.quantile(half, [0.5])
        return ranks, np.median(huge), np.median(i[:0]), np.isin(i, np.uint64([2**64 - 1, 3]))

    check(f, (integers(3, 4), np.float16([6e4, 6e4]), np.float32([3e38] * 3)), compiled=False)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_nextafter_gives_the_same_bits(dtype):
    limits = ml_dtypes.finfo(dtype)
    sizes = [0, limits.smallest_subnormal, limits.tiny, 1, limits.max, INF]
    x = np.array([*sizes, *(-size for size in sizes), NAN], dtype)
    found = tc.compile(lambda x: np.nextafter(x[:, None], x), x)(x)
    np.testing.assert_array_equal(np.float64(found), np.float64(np.nextafter(x[:, None], x)))


def test_bfloat16_promotes_as_in_numpy():
    def f(x):
        clipped = np.clip(x, -1, 1), np.clip(x, 0, None), np.clip(x, x[::-1], 0.5)
        return *clipped, np.vecdot(x, x), np.linalg.norm(x), np.gradient(x)

    x = integers(5, dtype=ml_dtypes.bfloat16)
    for found, expected in zip(Interpreted(f, x)(x), f(x), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


def assign_two(x):
    x[x > 0] = [1, 2]
    return x


@pytest.mark.parametrize(
    ("function", "good", "bad", "message"),
    [
        (assign_two, [1, 0, 1], [1, 1, 1], "one for each element"),
        (lambda x: np.bincount(x, minlength=3), [0, 2, 2], [0, 3, 1], "0 to minlength - 1"),
        (lambda x: np.quantile([1, 2], x), [0, 1, 1], [0, 1, 2], "from 0 to 1"),
        (lambda x: np.digitize(1, x), [3, 2, 0], [0, 2, 1], "rise or fall"),
        (lambda x: np.unravel_index(x, (2, 2)), [0, 1, 3], [0, 1, 4], "out of range"),
        (lambda x: np.linalg.inv(np.diag(x)), [1, 2, 4], [1, 0, 1], "singular"),
        (lambda x: np.linalg.cholesky(np.diag(x)), [1, 2, 4], [1, -1, 1], "positive definite"),
    ],
)
def test_values_that_have_no_result(function, good, bad, message):
    program = Interpreted(function, np.array(good))
    assert_close(program(np.array(good)), function(np.array(good)))
    with pytest.raises(InputError, match=message):
        program(np.array(bad))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[x > 0],
        lambda x: x[0, x[0] > 0],
        lambda x: np.where(x),
        lambda x: x.nonzero(),
        lambda x: np.argwhere(x),
        lambda x: np.unique(x),
        lambda x: np.compress(x[0], x),
        lambda x: np.repeat(x, x[0], 1),
        lambda x: np.bincount(x[0]),
    ],
)
def test_a_shape_that_depends_on_the_data_is_explained(function):
    with pytest.raises(tc.CompileError, match=r"depends on the data.*(np\.where|minlength)"):
        Interpreted(function, np.ones((2, 2), int))
