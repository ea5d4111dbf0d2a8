"""Element-wise ops and casts on special values, against NumPy, for every dtype."""

import numpy as np
import pytest
from building import build_program

from tensorc.dialects import composites, types
from tensorc.dialects.ops.elementwise import SCALAR_CODE
from tensorc.lowering.targets import find_target

DTYPES = list(types.SPELLINGS)
FLOATS = [dtype for dtype in DTYPES if types.is_float(dtype)]
BINARY = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "rem": np.fmod,
    "max": np.maximum,
    "min": np.minimum,
    "copysign": np.copysign,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "shl": np.left_shift,
    "shr": np.right_shift,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
}
UNARY = {
    "neg": np.negative,
    "abs": np.abs,
    "not": np.invert,
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
    "round": np.rint,
    "sqrt": np.sqrt,
}
BASELINE = "cpu:x86-64" if find_target("cpu").machine == "x86_64" else "cpu"

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def special_values(dtype):
    if dtype == types.BOOL:
        return np.array([False, True, True])
    if types.is_float(dtype):
        values = [0, -0.0, 0.4, 0.5, 1.5, 2.5, -2.5, 1, -1, 4, -9, 1e-7, 7e4, 3e38, np.inf, -np.inf]
        return np.array([*values, np.nan]).astype(dtype)
    limits = np.iinfo(dtype)
    small = np.array([0, 1, -1, 2, 4, -4, 5, 9, -9, limits.bits - 1, limits.bits]).astype(dtype)
    return np.concatenate([small, np.array([limits.min, limits.max], dtype)])


def assert_same(found, wanted, what):
    assert found.dtype == wanted.dtype, what
    wide = types.accumulator(found.dtype)
    np.testing.assert_array_equal(found.astype(wide), wanted.astype(wide), err_msg=what)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_ops_match_numpy_on_all_pairs(dtype):
    x, y = (grid.ravel() for grid in np.meshgrid(*[special_values(dtype)] * 2))
    names = [name for name in BINARY | UNARY if types.kind(dtype) in SCALAR_CODE[name]]
    wanted = {name: BINARY[name](x, y) if name in BINARY else UNARY[name](x) for name in names}
    if dtype != types.BOOL:
        wanted |= {"//": np.floor_divide(x, y), "%": np.mod(x, y)}
    if dtype == types.BF16:
        wanted["//"] = np.floor_divide(x.astype(np.float32), y.astype(np.float32)).astype(dtype)

    def body(b, _, x, y):
        results = [b.apply(name, *(x, y)[: 1 + (name in BINARY)]) for name in names]
        if dtype != types.BOOL:
            results += [composites.floor_divide(b, x, y), composites.floor_mod(b, x, y)]
        return results

    program = build_program(body, x, y, dynamic={0: {0: "n"}, 1: {0: "n"}})
    for found, (name, expected) in zip(program(x, y), wanted.items(), strict=True):
        assert_same(found, expected, name)


@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_casts_match_numpy(source):
    x = special_values(source)
    if types.is_float(source):
        # NumPy leaves a float outside an integer type's range to the platform.
        x = x[(x.astype(np.float64) > -1) & (x.astype(np.float64) < 127)]
    program = build_program(lambda b, _, x: [b.cast(x, target) for target in DTYPES], x)
    for found, target in zip(program(x), DTYPES, strict=True):
        assert_same(found, x.astype(target), f"{source} to {target}")


def test_floats_out_of_range_cast_to_one_defined_integer():
    x = np.array([np.nan, np.inf, -np.inf, 3e38, -1e10], np.float32)
    [found] = build_program(lambda b, _, x: [b.cast(x, np.dtype(np.int32))], x)(x)
    assert found.tolist() == [-(2**31)] * 5


@pytest.mark.parametrize("target", ["cpu", BASELINE])
@pytest.mark.parametrize("half", [types.F16, types.BF16], ids=str)
def test_every_half_converts_both_ways(half, target):
    halves = np.arange(2**16, dtype=np.uint16).view(half)
    exact = halves.astype(np.float32)
    ties = (exact.astype(np.float64) + np.roll(exact, 1)) / 2
    doubles = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), [65520.0]])
    singles = doubles.astype(np.float32)

    def body(b, _, halves, singles, doubles):
        return [b.cast(halves, types.F32), b.cast(singles, half), b.cast(doubles, half)]

    program = build_program(body, halves, singles, doubles, target=target)
    wanted = [exact, singles.astype(half), doubles.astype(half)]
    for found, expected in zip(program(halves, singles, doubles), wanted, strict=True):
        assert_same(found, expected, str(half))


def test_integer_power_wraps():
    base = np.array([0, 1, -1, 3, -7, 10], np.int64)
    exponent = np.array([0, 2**40, 2**40 + 1, 41, 33, 19], np.int64)
    program = build_program(lambda b, _, x, y: [b.apply("pow", x, y)], base, exponent)
    np.testing.assert_array_equal(program(base, exponent)[0], base**exponent)
