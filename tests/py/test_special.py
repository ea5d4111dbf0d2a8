"""The special functions against mpmath."""

import math

import mpmath
import numpy as np
import pytest
import torch
from torch_support import as_module, check

import tensorc as tc

RANDOM = np.random.default_rng(0)
WIDE = np.concatenate([RANDOM.normal(0, 8, 60), 10 ** RANDOM.uniform(-30, 1.4, 20), [19.99, 20.01]])
UNIT = np.concatenate([RANDOM.uniform(0, 1, 40), 10 ** RANDOM.uniform(-25, 0, 41), [1 - 2**-53]])

CASES = {
    "gammaln": (WIDE, lambda x: mpmath.log(abs(mpmath.gamma(x)))),
    "digamma": (WIDE, mpmath.digamma),
    "erfc": (WIDE, mpmath.erfc),
    "erfcx": (WIDE, lambda x: mpmath.erfc(x) * mpmath.exp(x * x)),
    "i0": (WIDE, lambda x: mpmath.besseli(0, x)),
    "i1": (WIDE, lambda x: mpmath.besseli(1, x)),
    "i0e": (WIDE * 100, lambda x: mpmath.besseli(0, x) / mpmath.exp(abs(x))),
    "i1e": (WIDE, lambda x: mpmath.besseli(1, x) / mpmath.exp(abs(x))),
    "erfinv": (UNIT, mpmath.erfinv),
    "ndtri": (UNIT, lambda x: mpmath.erfinv(2 * x - 1) * mpmath.sqrt(2)),
}
WITH_ZEROS = ("gammaln", "digamma")


def test_float64_has_thirteen_digits():
    def forward(*inputs):
        results = [getattr(torch.special, name)(x) for name, x in zip(CASES, inputs, strict=True)]
        return results, torch.polygamma(3, inputs[0]), torch.special.zeta(2.5, inputs[0].abs())

    inputs = [points for points, _ in CASES.values()]
    results, polygamma, zeta = tc.compile(as_module(forward), *inputs)(*inputs)

    def compare(name, actual, points, exact):
        with mpmath.workdps(45):
            expected = [float(exact(mpmath.mpf(x))) for x in points]
        np.testing.assert_allclose(
            actual, expected, 1e-13, 2e-14 * (name in WITH_ZEROS), True, name
        )

    for (name, case), actual in zip(CASES.items(), results, strict=True):
        compare(name, actual, *case)
    compare("polygamma", polygamma, WIDE, lambda x: mpmath.polygamma(3, x))
    compare("zeta", zeta, abs(WIDE), lambda x: mpmath.zeta(2.5, x))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_poles_and_limits_are_eagers(dtype):
    def forward(x, powers):
        names = ["gammaln", "digamma", "erfc", "erfinv", "i0", "i0e", "i1", "i1e"]
        results = {name: getattr(torch.special, name)(x) for name in names}
        singles = torch.special.erfcx(x.float()), torch.special.ndtri(x.float())
        bits = x.frexp(), x.signbit(), x.angle(), x.nextafter(x.flip(0)), x.ldexp(powers)
        return results, singles, bits, x.polygamma(2), torch.special.zeta(x[3:, None].float(), x)

    points = [math.nan, math.inf, -math.inf, 0.0, -0.0, 1, -1, 2, -2, 0.5, -0.25, 3, 1e-40, 60]
    check(forward, torch.tensor(points).to(dtype), torch.arange(-7, 7))
