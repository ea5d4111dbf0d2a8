"""Fit the polynomials of the math functions, and write compiler/lowering/math/coefficients.py.

    python scripts/fit_math.py

Each fit is a weighted Remez exchange on a fixed grid, in 200-bit arithmetic. Coefficients are
rounded to their format one at a time, lowest first, and the rest are fitted again.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import mpmath as mp

mp.mp.prec = 200

OUTPUT = Path(__file__).parent.parent / "compiler/lowering/math/coefficients.py"
GRID_POINTS = 400
MAX_EXCHANGES = 30
PRECISION = {32: 24, 64: 53}

Function = Callable[[mp.mpf], mp.mpf]


@dataclass(frozen=True)
class Fit:
    """Find P so that `weight(v) * (P(v) - target(v))`, a relative error of the result, is least."""

    name: str
    formula: str
    interval: tuple[float, float]
    target: Function
    weight: Function
    terms: dict[int, int]
    """The number of coefficients, by the width of the float."""


def rounded(value: mp.mpf, precision: int) -> mp.mpf:
    with mp.workprec(precision):
        return +value


def remez(
    grid: Sequence[mp.mpf], targets: Sequence[mp.mpf], weights: Sequence[mp.mpf], terms: int
) -> list[mp.mpf]:
    """The minimax coefficients, lowest first. The weights are positive."""
    chosen = [(2 * n + 1) * len(grid) // (2 * terms + 2) for n in range(terms + 1)]
    for _ in range(MAX_EXCHANGES):
        rows = [
            [*(grid[i] ** power for power in range(terms)), (-1) ** n / weights[i]]
            for n, i in enumerate(chosen)
        ]
        *coefficients, _ = mp.lu_solve(mp.matrix(rows), mp.matrix([targets[i] for i in chosen]))
        errors = [
            weight * (mp.polyval(coefficients[::-1], v) - target)
            for v, target, weight in zip(grid, targets, weights, strict=True)
        ]
        peaks = alternating_peaks(errors, terms + 1)
        if peaks == chosen:
            return coefficients
        chosen = peaks
    raise RuntimeError("the exchange did not converge")


def alternating_peaks(errors: Sequence[mp.mpf], count: int) -> list[int]:
    def size(index: int) -> mp.mpf:
        return abs(errors[index])

    runs = itertools.groupby(range(len(errors)), key=lambda index: errors[index] > 0)
    peaks = [max(run, key=size) for _, run in runs]
    while len(peaks) > count:
        least = peaks.index(min(peaks, key=size))
        if len(peaks) > count + 1 and 0 < least < len(peaks) - 1:
            # Its neighbours have one sign, so only the larger of them may stay.
            peaks[least - 1 : least + 2] = [max(peaks[least - 1], peaks[least + 1], key=size)]
        else:
            peaks.pop(0 if size(peaks[0]) < size(peaks[-1]) else -1)
    return peaks


def solve(fit: Fit, bits: int) -> tuple[list[float], float]:
    """The rounded coefficients, and the largest weighted error that they leave."""
    low, high = map(mp.mpf, fit.interval)
    angles = (mp.pi * (n + 0.5) / GRID_POINTS for n in range(GRID_POINTS))
    grid = [low + (high - low) * (1 - mp.cos(angle)) / 2 for angle in angles]
    targets = [fit.target(v) for v in grid]
    weights = [abs(fit.weight(v)) for v in grid]
    coefficients = []
    for remaining in range(fit.terms[bits], 0, -1):
        lowest = rounded(remez(grid, targets, weights, remaining)[0], PRECISION[bits])
        coefficients.append(float(lowest))
        targets = [(target - lowest) / v for v, target in zip(grid, targets, strict=True)]
        weights = [abs(weight * v) for v, weight in zip(grid, weights, strict=True)]
    return coefficients, float(max(abs(t * w) for t, w in zip(targets, weights, strict=True)))


def of_root(function: Function) -> Function:
    """`function` of x as a function of z = x^2."""
    return lambda z: function(mp.sqrt(z))


def erf_stretch(x: mp.mpf) -> mp.mpf:
    """The u with erf(x) = u / sqrt(pi/4 + u^2), for pi/4 as a float32."""
    return mp.erf(x) * mp.sqrt(rounded(mp.pi / 4, 24) / (1 - mp.erf(x) ** 2))


def erf_tail_argument(t: mp.mpf) -> mp.mpf:
    return (2 + 2 * t) / (1 - t)


# The reductions round their quotients, so each interval is a little wider than the ideal one.
EXP_RANGE = (-0.3467, 0.3467)
LOG_RANGE = (0, 0.17158**2)
QUADRANT_RANGE = (0, 0.7855**2)

FITS = [
    Fit(
        "EXP",
        "exp(r) = 1 + r P(r)",
        EXP_RANGE,
        lambda r: mp.expm1(r) / r,
        lambda r: r / mp.exp(r),
        {32: 5, 64: 11},
    ),
    Fit(
        "EXPM1",
        "expm1(r) = r + r^2 P(r)",
        EXP_RANGE,
        lambda r: (mp.expm1(r) - r) / r**2,
        lambda r: r**2 / mp.expm1(r),
        {32: 5, 64: 11},
    ),
    Fit(
        "TANH",
        "tanh(r) = r + r^3 P(r^2)",
        (0, 0.1734**2),
        of_root(lambda r: (mp.tanh(r) - r) / r**3),
        of_root(lambda r: r**3 / mp.tanh(r)),
        {32: 2, 64: 6},
    ),
    Fit(
        "LOG",
        "2 atanh(s) = 2 s + s^3 P(s^2)",
        LOG_RANGE,
        of_root(lambda s: 2 * (mp.atanh(s) - s) / s**3),
        of_root(lambda s: s**3 / (2 * mp.atanh(s))),
        {32: 3, 64: 7},
    ),
    Fit(
        "ATANH_TAIL",
        "atanh(s) = s + s^3 / 3 + s^5 P(s^2)",
        LOG_RANGE,
        of_root(lambda s: (mp.atanh(s) - s - s**3 / 3) / s**5),
        of_root(lambda s: s**5 / mp.atanh(s)),
        {64: 7},
    ),
    Fit(
        "SIN",
        "sin(r) = r + r^3 P(r^2)",
        QUADRANT_RANGE,
        of_root(lambda r: (mp.sin(r) - r) / r**3),
        of_root(lambda r: r**3 / mp.sin(r)),
        {32: 3, 64: 6},
    ),
    Fit(
        "COS",
        "cos(r) = 1 + r^2 P(r^2)",
        QUADRANT_RANGE,
        of_root(lambda r: (mp.cos(r) - 1) / r**2),
        of_root(lambda r: r**2 / mp.cos(r)),
        {32: 4, 64: 7},
    ),
    Fit(
        "ERF_STRETCH",
        "erf(x) = u / sqrt(pi/4 + u^2), u = x + x^3 P(x^2)",
        (0.01, 3.7**2),
        of_root(lambda x: (erf_stretch(x) - x) / x**3),
        of_root(lambda x: x**3 / erf_stretch(x) * (1 - mp.erf(x) ** 2)),
        {32: 8},
    ),
    Fit(
        "ERF_CORE",
        "erf(x) = x + x P(x^2)",
        (0, 1),
        of_root(lambda x: mp.erf(x) / x - 1),
        of_root(lambda x: x / mp.erf(x)),
        {64: 12},
    ),
    Fit(
        "ERF_TAIL",
        "erf(x) = 1 - exp(-x^2) P((x - 2) / (x + 2))",
        (-1 / 3, 0.5),
        lambda t: mp.erfc(erf_tail_argument(t)) * mp.exp(erf_tail_argument(t) ** 2),
        lambda t: mp.exp(-(erf_tail_argument(t) ** 2)) / mp.erf(erf_tail_argument(t)),
        {64: 12},
    ),
]


def table(fit: Fit) -> list[str]:
    lines = [f"# {fit.formula}", f"{fit.name} = {{"]
    for bits in fit.terms:
        coefficients, error = solve(fit, bits)
        lines.append(f"    {bits}: (  # relative error {error:.1e}")
        lines += [f"        {coefficient!r}," for coefficient in coefficients]
        lines.append("    ),")
    return [*lines, "}", ""]


def fixed_point(name: str, value: Callable[[], mp.mpf], bits: int) -> list[str]:
    with mp.workprec(bits + 64):
        digits = f"{int(mp.floor(mp.ldexp(value(), bits))):x}"
    rows = "\n".join(f'        "{digits[n : n + 80]}"' for n in range(0, len(digits), 80))
    return [
        f"{name} = Fraction(",
        "    int(",
        f"{rows},",
        "        16,",
        "    ),",
        f"    2**{bits},",
        ")",
        "",
    ]


def main() -> None:
    lines = [
        '"""Written by scripts/fit_math.py: change that, not this.',
        "",
        "Polynomials are keyed by the width of the float, and list their lowest coefficient first.",
        '"""',
        "",
        "from fractions import Fraction",
        "",
        *fixed_point("LN2", lambda: mp.log(2), 160),
        *fixed_point("TWO_OVER_PI", lambda: 2 / mp.pi, 1280),
    ]
    for fit in FITS:
        lines += table(fit)
    OUTPUT.write_text("\n".join(lines), encoding="utf-8")


if __name__ == "__main__":
    main()
