"""Random programs of loops, branches, jumps, views and writes: each is right, or is refused."""

import copy
import importlib.util
import random

import numpy as np
import pytest
from numpy_support import Interpreted, assert_close, floats, integers

import tensorc as tc

PROGRAMS = 60
ARRAYS, SCALARS = ["a", "b", "c"], ["s", "t"]


class Writer:
    """Integers only, so that every result is exact."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.aliases = seed % 3 == 0

    def index(self, counters):
        return self.rng.choice(["0", "-1", "2", *(f"{name} % 4" for name in counters)])

    def scalar(self, counters):
        array, scalar = self.rng.choice(ARRAYS), self.rng.choice(SCALARS)
        element = f"{array}[{self.index(counters)}]"
        return self.rng.choice([element, f"{scalar} + {element}", f"{array}.sum()", scalar, "3"])

    def array(self, counters):
        first, second = self.rng.choices(ARRAYS, k=2)
        row = f"m[{self.index(counters)}]"
        fresh = [f"{first} + {second}", f"{first} * 3", f"{row} - {first}", f"{first}.copy()"]
        fresh += [f"np.full(4, {self.scalar(counters)})", "np.arange(4)"]
        shared = [first, f"{first}[::-1]", row, f"m.T[{self.index(counters)}]"]
        return self.rng.choice(fresh + shared * self.aliases)

    def condition(self, counters):
        test = f"({self.scalar(counters)}) % 3 == 0"
        return self.rng.choice([test, test, f"n > 1 and {test}", f"not {test} or n == 2"])

    def simple(self, counters):
        first, second = self.rng.sample(ARRAYS, 2)
        array, scalar = self.array(counters), self.scalar(counters)
        return self.rng.choice(
            [
                f"{first} = {array}",
                f"{first} += {array}",
                f"{first}[{self.index(counters)}] = {scalar}",
                f"{first}[1:] -= {second}[:-1]",
                f"m[{self.index(counters)}] = +({array})",
                f"{first}, {second} = {second}, {first}",
                f"{self.rng.choice(SCALARS)} = {scalar}",
                f"{self.rng.choice(SCALARS)} += {first}[1]",
            ]
        )

    def statement(self, depth, counters):
        roll = self.rng.random()
        if depth == 3 or roll < 0.55:
            return [self.simple(counters)]
        if roll < 0.65:
            jump = self.rng.choice([RETURN, *["break", "continue"] * bool(counters)])
            return [
                f"if {self.condition(counters)}:",
                f"    {self.simple(counters)}",
                f"    {jump}",
            ]
        if roll < 0.8:
            lines = [f"if {self.condition(counters)}:", *self.block(depth + 1, counters)]
            return lines + ["else:", *self.block(depth + 1, counters)] * (roll < 0.72)
        name = f"i{depth}"
        body = self.block(depth + 1, [*counters, name])
        if roll < 0.85:
            return [f"{name} = n", f"while {name} > 0:", f"    {name} -= 1", *body]
        return [f"for {name} in range({self.rng.choice(['n', '3', 'n, 0, -1'])}):", *body]

    def block(self, depth, counters):
        count = self.rng.randint(1, 3) + 2 * (depth == 0)
        return [f"    {line}" for _ in range(count) for line in self.statement(depth, counters)]

    def program(self):
        start = "    a, b, c, s, t = m[0] * 2, m[1] + 1, np.zeros(4, int), 0, m[2, 2]"
        lines = ["import numpy as np", "def f(m, n):", start, *self.block(0, []), f"    {RETURN}"]
        return "\n".join(lines) + "\n"


RETURN = "return a, b, c, s, t"


def load(text, path):
    path.write_text(text)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module.f


@pytest.mark.parametrize("part", range(3))
def test_random_programs(part, tmp_path):
    """Part 0 binds several names to one array, which can make a program impossible to trace."""
    seeds, refused = range(part, PROGRAMS, 3), 0
    for seed in seeds:
        text = Writer(seed).program()
        f = load(text, tmp_path / f"program{seed}.py")
        example = (integers(4, 4), 2)
        try:
            programs = [Interpreted(f, *example)]
        except tc.CompileError as error:
            assert "share memory" in str(error), text
            refused += 1
            continue
        if seed % 60 < 6:
            programs.append(tc.compile(f, *example, threads=1))
        for program, n in ((program, n) for program in programs for n in (0, 1, 2, 3, 5)):
            theirs = (integers(4, 4, seed=n), n)
            ours = copy.deepcopy(theirs)
            assert_close((program(*ours), ours), (f(*theirs), theirs), f"{text}n = {n}: ")
    assert refused <= len(seeds) * (0.5 if part == 0 else 0.1)


def changing_types(rng):
    """A loop whose variables start as numbers and meet values of other types and shapes."""
    starts = ["0", "2", "0.1", "True", "w", "np.float32(0.3)", "np.zeros(3, np.float32)"]
    terms = [*"pqr", *"pqr", "x", "x[1]", "d", "k[0]", "0.7", "3", "i", "w"]

    def statement():
        name, left, right = rng.choice("pqr"), rng.choice(terms), rng.choice(terms)
        updates = [f"{name} + {left}", f"{name} * {left} + {right}", f"{left} * {right}"]
        return rng.choice([f"{name} += {left}", *(f"{name} = {new}" for new in updates)])

    lines = ["import numpy as np", "def f(x, d, k, w, n):"]
    lines += [f"    {name} = {rng.choice(starts)}" for name in "pqr"]
    lines += ["    for i in range(n):"]
    lines += [f"        {statement()}" for _ in range(rng.randint(1, 4))]
    return "\n".join([*lines, "    return p, q, r\n"])


def test_loops_that_change_types_give_the_same_bits(tmp_path):
    inputs = (floats(3), np.float64(1 / 3), integers(2, dtype=np.int32), 0.9)
    compared = 0
    for seed in range(PROGRAMS):
        text = changing_types(random.Random(seed))
        f = load(text, tmp_path / f"changing{seed}.py")
        try:
            settled = f(*inputs, 4)
            program = Interpreted(f, *inputs, 1)
        except (TypeError, ValueError):
            continue
        except tc.CompileError as error:
            assert "does not settle" in str(error) or "if the loop runs" in str(error), text
            continue
        compared += 1
        assert list(map(type, program(*inputs, 4))) == list(map(type, settled)), text
        for n in (0, 1, 2, 4):
            for found, value, like in zip(program(*inputs, n), f(*inputs, n), settled, strict=True):
                expected = np.broadcast_to(value, np.shape(like)).astype(np.asarray(like).dtype)
                np.testing.assert_array_equal(found, expected, f"{text}n = {n}", strict=True)
    assert compared > 0.8 * PROGRAMS
