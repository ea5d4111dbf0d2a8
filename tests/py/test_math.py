"""The math functions in compiled code, against oracles of higher precision.

`pytest -m slow -s tests/py/test_math.py` runs the long sweeps behind docs/numerics.md.
"""

import functools
import itertools
import platform

import mpmath
import numpy as np
import pytest
import torch

import tensorc as tc

BOUND = 4
UNARY = ["exp", "expm1", "log", "log1p", "tanh", "erf", "sin", "cos"]
FUNCTIONS = [*UNARY, "pow"]
# Baseline x86-64 has no fused multiply-add.
TARGETS = ["cpu", "cpu:x86-64"] if platform.machine() == "x86_64" else ["cpu"]


@pytest.fixture(autouse=True)
def _ignore_float_errors():
    with np.errstate(all="ignore"):
        yield


@pytest.fixture(
    scope="module",
    params=itertools.product([np.float32, np.float64], TARGETS),
    ids=lambda pair: f"{pair[0].__name__}-{pair[1]}",
)
def library(request, tmp_path_factory):
    dtype, target = request.param
    gpu = request.config.getoption("emulate")
    if gpu and target != "cpu":
        pytest.skip("for the CPU only")
    return Library(dtype, gpu or target, tmp_path_factory.mktemp("math"))


class Library:
    """Every function for one dtype and target, as the entry points of one program."""

    def __init__(self, dtype, target, folder):
        self.dtype, self.target = dtype, target
        tensor = f"tensor<?xf{np.finfo(dtype).bits}>"
        text = ""
        for name in FUNCTIONS:
            values = ["%x", "%y"] if name == "pow" else ["%x"]
            parameters = ", ".join(f"{value}: {tensor}" for value in values)
            types = ", ".join([tensor] * len(values))
            text += f"""
                func.func @{name}_of({parameters}) -> {tensor} {{
                  %r = "tc.{name}"({", ".join(values)}) : ({types}) -> {tensor}
                  return %r : {tensor}
                }}"""
        (folder / "math.mlir").write_text(text)
        is_gpu = not target.startswith("cpu")
        self._program = tc.compile(folder / "math.mlir", target=target, threads=1, emulate=is_gpu)

    def __call__(self, name, *arguments):
        return self._program.entry(f"{name}_of")(*(np.asarray(x, self.dtype) for x in arguments))


def oracle(name, *arguments):
    if arguments[0].dtype == np.float32:
        wide = [x.astype(np.float64) for x in arguments]
        if name == "erf":
            return torch.erf(torch.from_numpy(wide[0])).numpy()
        return getattr(np, name)(*wide)
    if np.finfo(np.longdouble).nmant < 63:
        pytest.skip("long double is no wider than float64 here")
    if name == "erf":
        return np.array([_precise_erf(x) for x in arguments[0].tolist()], np.longdouble)
    return getattr(np, name)(*(x.astype(np.longdouble) for x in arguments))


@functools.lru_cache(maxsize=100_000, typed=True)
def _erf_magnitude(x):
    with mpmath.workprec(64):
        _, mantissa, exponent, _ = mpmath.erf(min(x, 10.0))._mpf_
    return np.ldexp(np.longdouble(np.uint64(mantissa)), exponent)


def _precise_erf(x):
    return x if np.isnan(x) else np.copysign(_erf_magnitude(abs(x)), x)


def ulp_errors(found, exact):
    """Errors in last places of the exact result. NaN, infinity and exact zero must match."""
    info = np.finfo(found.dtype)
    last_place = np.maximum(np.frexp(exact)[1] - 1, info.minexp) - info.nmant
    errors = np.ldexp(np.abs(found - exact), -last_place)
    rounded = exact.astype(found.dtype)
    same_sign = np.signbit(found) == np.signbit(rounded)
    matches = np.where(np.isnan(rounded), np.isnan(found), (found == rounded) & same_sign)
    is_special = ~np.isfinite(rounded) | (exact == 0)
    errors = np.where(is_special, np.where(matches, 0, np.inf), np.where(same_sign, errors, np.inf))
    return np.where(np.isnan(errors), np.inf, errors)


def worst_error(library, name, *arguments, bound=BOUND):
    arguments = [np.asarray(x, library.dtype) for x in arguments]
    found, exact = library(name, *arguments), oracle(name, *arguments)
    errors = ulp_errors(found, exact)
    at = errors.argmax()
    call = f"{name}({', '.join(str(x[at]) for x in arguments)})"
    assert errors[at] <= bound, f"{call} gave {found[at]!r}, not {exact[at]!r}"
    return float(errors[at])


def any_bits(rng, dtype, count):
    return np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype)


def neighbours(values, dtype, reach=8):
    """The floats around each value, with both signs."""
    bits = np.abs(np.asarray(values, dtype)).view(f"i{np.dtype(dtype).itemsize}")
    around = (bits[:, None] + np.arange(-reach, reach + 1, dtype=bits.dtype)).ravel().view(dtype)
    return np.concatenate([around, -around])


def random_arguments(rng, dtype, count):
    ranges = [rng.uniform(-limit, limit, count) for limit in (0.4, 1.5, 7, 110, 760, 2e6)]
    small = rng.normal(size=count) * 2.0 ** rng.uniform(-60, 0, count)
    parts = [any_bits(rng, dtype, count), *ranges, small, 1 + small]
    return np.concatenate([part.astype(dtype) for part in parts])


def random_powers(rng, dtype, count):
    """Pairs whose results spread over the whole range, and pairs with whole and half exponents."""
    x = random_arguments(rng, dtype, count)
    spread = rng.uniform(-1.2, 1.05, x.size) * np.log(np.finfo(dtype).max) / np.log(np.abs(x))
    halves = rng.integers(-80, 80, x.size) / 2
    exponents = [spread.astype(dtype), halves.astype(dtype), any_bits(rng, dtype, x.size)]
    return np.concatenate([np.abs(x), x, x]), np.concatenate(exponents)


def special_values(dtype):
    info = np.finfo(dtype)
    last_odd = 2 ** (info.nmant + 1) - 1
    sizes = [
        0,
        info.smallest_subnormal,
        info.tiny,
        0.5,
        1 - info.epsneg,
        1,
        1 + info.eps,
        2,
        2.5,
        3,
    ]
    sizes += [2**info.nmant - 0.5, 2**info.nmant + 1, last_odd, last_odd + 3, info.max, np.inf]
    sizes = np.array([*sizes, np.nan], dtype)
    return np.concatenate([sizes, -sizes])


@pytest.mark.parametrize("name", UNARY)
def test_random_arguments(library, name):
    count = 1_000 if (name, library.dtype) == ("erf", np.float64) else 20_000
    worst_error(library, name, random_arguments(np.random.default_rng(0), library.dtype, count))


@pytest.mark.parametrize("name", UNARY)
def test_special_values_and_thresholds(library, name):
    info = np.finfo(library.dtype)
    extremes = np.array([info.max, info.tiny, info.smallest_subnormal], np.float64)
    edges = [*np.log(extremes), np.log(extremes[2]) - np.log(2), 0.5**0.5, 2**0.5, 4, 6]
    edges += [*(np.arange(1, 240) * np.log(2) / 4), *2.0 ** np.arange(-60, 22), *extremes]
    x = np.concatenate([special_values(library.dtype), neighbours(edges, library.dtype)])
    worst_error(library, name, x)


@pytest.mark.parametrize("name", UNARY)
def test_a_nan_of_any_payload_stays_nan(library, name):
    bits = any_bits(np.random.default_rng(1), f"u{library.dtype().itemsize}", 4096)
    nans = (bits | np.array(np.inf, library.dtype).view(bits.dtype) | 1).view(library.dtype)
    assert np.isnan(library(name, nans)).all()


def test_values_that_must_be_exact(library):
    huge = np.finfo(library.dtype).max
    for name in ("exp", "cos"):
        assert library(name, [0.0, -0.0]).tolist() == [1, 1]
    assert library("exp", [-np.inf, -huge, -1e9, -1e4]).tolist() == [0] * 4
    assert library("expm1", [-np.inf, -huge, -50]).tolist() == [-1] * 3
    for name in ("tanh", "erf"):
        assert library(name, [-np.inf, -huge, -25, 25, huge, np.inf]).tolist() == [-1] * 3 + [1] * 3


@pytest.mark.parametrize("name", ["tanh", "erf", "sin", "cos"])
def test_bounded_functions_never_pass_one(library, name):
    assert np.abs(library(name, np.linspace(-20, 20, 1_000_003))).max() <= 1


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_arguments_closest_to_multiples_of_half_pi(library, name):
    """In each binade, the continued fraction of its last place over pi/2 finds the worst ones."""
    info = np.finfo(library.dtype)
    closest = []
    with mpmath.workprec(1400):
        for exponent in range(-info.nmant, info.maxexp - info.nmant):
            rest = mpmath.frac(mpmath.ldexp(2 / mpmath.pi, exponent))
            previous, mantissa = 0, 1
            while mantissa < 2 ** (info.nmant + 1):
                closest.append(np.ldexp(float(mantissa), exponent))
                quotient, rest = int(1 / rest), mpmath.frac(1 / rest)
                previous, mantissa = mantissa, quotient * mantissa + previous
    worst_error(library, name, closest)


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_a_huge_neighbour_does_not_change_a_lane(library, name):
    x = np.random.default_rng(2).uniform(-100, 100, 1003)
    mixed = np.where(np.arange(x.size) % 3 == 0, 1e30, x)
    kept = mixed == x
    np.testing.assert_array_equal(library(name, mixed)[kept], library(name, x)[kept])


def test_random_powers(library):
    worst_error(library, "pow", *random_powers(np.random.default_rng(3), library.dtype, 5_000))


def test_the_special_cases_of_pow(library):
    values = special_values(library.dtype)
    worst_error(library, "pow", np.repeat(values, values.size), np.tile(values, values.size))


def test_representable_powers_are_exact(library):
    info = np.finfo(library.dtype)
    pairs = itertools.product(range(-300, 301), range(1, 54))
    cases = [(x, y, x**y) for x, y in pairs if abs(x**y) <= 2 ** (info.nmant + 1)]
    cases += [(root**4, 0.25 * y, root**y) for root in range(1, 60) for y in (1, 2, 3)]
    cases += [(2, y, 2.0**y) for y in range(info.minexp - info.nmant, info.maxexp)]
    x, y, exact = np.array(cases, library.dtype).T
    np.testing.assert_array_equal(library("pow", x, y), exact)


def float32_sweep():
    """Every float32 of size 2^-12 to 2^7, where the functions bend, and every 61st of the rest."""
    first, last = np.array([2.0**-12, 2.0**7], np.float32).view(np.uint32).tolist()
    chunk = 1 << 16
    for low, high, step in ((0, first, 61), (first, last, 1), (last, 1 << 31, 61)):
        for start in range(low, high, chunk * step):
            x = np.arange(start, min(start + chunk * step, high), step, np.uint32).view(np.float32)
            yield (np.concatenate([x, -x]),)


@pytest.mark.slow
@pytest.mark.parametrize("name", FUNCTIONS)
def test_long_sweep(library, name):
    rng = np.random.default_rng(4)
    if name == "pow":
        batches = (random_powers(rng, library.dtype, 10_000) for _ in range(40))
    elif library.dtype == np.float32:
        batches = float32_sweep()
    else:
        count = 500 if name == "erf" else 30_000
        batches = ((random_arguments(rng, library.dtype, count),) for _ in range(40))
    worst = max(worst_error(library, name, *batch) for batch in batches)
    print(f"\n{name} {library.dtype.__name__} {library.target}: {worst:.2f} ulp")
