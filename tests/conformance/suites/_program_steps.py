"""The statements of a random program. Each runs in NumPy, and checks that its result is certain.

A float that later statements use is a multiple of 1/4 up to 16, an infinity or a NaN, and no
array has more than 4,096 elements. Sums of products of such numbers are exact in float32, in any
order. So most results have one right value, and any other is a fault. A result that may round is
given an allowance for each element, and is used only rounded to quarters, and only if no value
within the allowance would round otherwise.
"""

from dataclasses import dataclass, field

import ml_dtypes
import numpy as np

from conformance.suites._program_templates import Group, is_float

LARGEST, MAX_ELEMENTS, MAX_RANK = 16, 4096, 5
TO_QUARTERS = f"np.rint(np.clip({{}}, -{LARGEST}, {LARGEST}) * 4) / 4"


class Unsuitable(Exception):
    """A statement that would not make a good test."""


def require(holds):
    if not holds:
        raise Unsuitable


def quarters(x):
    return np.rint(np.clip(x, -LARGEST, LARGEST) * 4) / 4


def is_small(x):
    x = np.asarray(x, np.float64)
    return bool(((quarters(x) == x) | ~np.isfinite(x)).all())


def can_flow(x):
    # NumPy's sorts and its nan-functions do not know the NaN of bfloat16.
    is_unknown_nan = np.asarray(x).dtype.kind == "V" and np.isnan(x).any()
    return not is_float(x) or (is_small(x) and not is_unknown_nan)


@dataclass
class Run:
    """The variables of one call."""

    names: dict
    allowances: dict = field(default_factory=dict)


class Definition:
    """`name = expression`."""

    def __init__(self, name, expression, group, operands):
        self.name, self.group, self.operands = name, group, operands
        self.lines = [f"{name} = {expression}"]
        self.code = compile(expression, "<expression>", "eval")
        self.flows = False

    def run(self, run):
        given = {name: run.names[name] for name in self.operands}
        result = eval(self.code, run.names)
        require(isinstance(result, np.ndarray | np.generic) and result.dtype.kind in "biufV")
        require(result.size <= MAX_ELEMENTS and result.ndim <= MAX_RANK)
        require(self.group.holds(result, *given.values()))
        run.allowances[self.name] = self.allowance(run, result, given) if is_float(result) else 0
        run.names[self.name] = result
        require(not self.flows or self.is_certain(run))

    def is_certain(self, run):
        return not np.any(run.allowances[self.name]) and can_flow(run.names[self.name])

    def allowance(self, run, result, given):
        integers = [x for x in given.values() if not is_float(x)]
        require(self.group.takes_large_integers or all(map(is_small, integers)))
        widened = {name: x.astype(np.float64) for name, x in given.items() if is_float(x)}
        precise = np.float64(eval(self.code, run.names | widened))
        found = np.float64(result)
        is_finite = np.isfinite(found)
        require(np.array_equal(found[~is_finite], precise[~is_finite], equal_nan=True))
        require(np.isfinite(precise[is_finite]).all())
        scale = np.abs(found)
        for x in map(np.float64, given.values() if self.group.cancels else ()):
            scale = np.maximum(scale, np.abs(x[np.isfinite(x)]).max(initial=0))
        limits = ml_dtypes.finfo(result.dtype)
        ulp = np.maximum(scale, float(limits.tiny)) * float(limits.eps)
        # NumPy rounds halves at each step, and we may be as far from `precise` on the other side.
        return np.where(is_finite, 2 * np.abs(found - precise) + self.group.ulps * ulp, 0)


class Rounding(Definition):
    """A result with an allowance, made certain."""

    def __init__(self, name, source):
        super().__init__(name, TO_QUARTERS.format(source), Group(0, []), [source])
        self.flows = True

    def allowance(self, run, result, given):
        [(source, x)] = given.items()
        low, high = (quarters(np.float64(x) + sign * run.allowances[source]) for sign in (-1, 1))
        require(np.array_equal(low, high, equal_nan=True))
        return 0


class Change:
    """A statement that writes to an array, or gives a variable a new value."""

    def __init__(self, statement, live):
        self.lines, self.live = [statement], list(live)
        self.code = compile(statement, "<statement>", "exec")

    def run(self, run):
        exec(self.code, run.names)
        require(all(can_flow(run.names[name]) for name in self.live))


class Block:
    """Control flow. `items` are lines of text, and lists of the steps one level deeper."""

    def __init__(self, *items):
        self.lines, self.steps, driver = [], [], []
        for item in items:
            if isinstance(item, str):
                self.lines.append(item)
                driver.append(item)
                continue
            for step in item:
                self.lines += [f"    {line}" for line in step.lines]
                driver.append(f"    steps_{id(self)}[{len(self.steps)}].run(this_run)")
                self.steps.append(step)
        self.code = compile("\n".join(driver), "<block>", "exec")

    def run(self, run):
        run.names |= {f"steps_{id(self)}": self.steps, "this_run": run}
        exec(self.code, run.names)
