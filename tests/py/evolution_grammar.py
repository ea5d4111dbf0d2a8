"""Random loops in NumPy source text, each with its inputs and whether it must fold."""

import linecache
import random
from dataclasses import dataclass

import numpy as np
from evolution_support import random as random_array

CARRIES = ["x", "y", "z"]
ROWS = 40

HEADERS = [
    ["for i in range(n):"],
    ["for i in range(n):"],
    ["for i in range(2, n + 2):"],
    ["for i in range(n - 1, -1, -1):"],
    ["for h in range(1, 3 * n + 1, 3):", "    i = h // 3"],
    ["h = 0", "while h < n:", "    i = h", "    h = h + 1"],
    ["h = 0", "while True:", "    if h >= n:", "        break", "    i = h", "    h = h + 1"],
    ["for i in range(38):", "    if not i < n:", "        break"],
]
LINEAR_MAPS = [
    "{}[::-1]",
    "{}[1]",
    "{}.sum(dtype=a.dtype)",
    "(W @ {})",
    "({} @ W)",
    "{}[picks]",
    "np.concatenate([{}[1:], b[:1]])",
    "np.pad({}[:2], (1, 0))",
    "(W * {}).T[2]",
    "{}.reshape(3, 1)[:, 0]",
]


@dataclass
class Case:
    source: str
    function: object
    inputs: tuple
    must_fold: bool
    may_fall_back: bool


class Grammar:
    def __init__(self, seed):
        self.seed, self.rng = seed, random.Random(seed)
        self.dtype = np.dtype(self.rng.choice(["i8", "i4", "u1", "u8", "f4", "f8"]))
        self.is_float = self.dtype.kind == "f"

    def pick(self, *choices):
        return self.rng.choice(choices)

    def invariant(self):
        return self.pick("a", "b", "s", "(a * b)", "(a - s)")

    def counter(self):
        return "(b * i)" if self.is_float else "(b * np.int64(i).astype(a.dtype))"

    def mapped(self, vector):
        """A linear map of `vector`, as a vector again."""
        return f"({self.pick(*LINEAR_MAPS).format(vector)} * {self.pick('a', 'b')})"

    def polynomial(self, leaves, depth, products=1):
        if depth == 0:
            return self.pick(*leaves)
        kind = self.pick("sum", "scale", "map", "negate", *["product"] * products)
        left, right = (self.polynomial(leaves, depth - 1, 0) for _ in range(2))
        return {
            "sum": f"({left} {self.pick('+', '-')} {right})",
            "scale": f"({left} * {self.invariant()})",
            "map": self.mapped(left),
            "negate": f"(-{left})",
            "product": f"({left} * {right})",
        }[kind]

    def linear(self, depth, mixes):
        if depth == 0:
            return self.pick(*CARRIES)
        left, right = (self.linear(depth - 1, mixes) for _ in range(2))
        return self.pick(
            f"({left} * a {self.pick('+', '-')} {right} * b)",
            f"({left} * {self.pick('a', 'b', 's')} + {self.invariant()})",
            f"np.where(picks > 0, {left}, {right})",
            self.mapped(left) if mixes else f"(-{left})",
        )

    def nonlinear(self, value):
        if self.is_float:
            return self.pick(f"np.tanh({value})", f"np.abs({value})", f"np.maximum({value}, a)")
        return self.pick(f"({value} ^ a)", f"({value} >> 1)", f"np.minimum({value}, a)")

    def accumulate(self, carry, step):
        forms = ["{0} = {0} + {1}", "{0} = {1} + {0}", "{0} = {0} - {1}", "{0} = {0} + {1} + a"]
        return self.pick(*forms).format(carry, step)

    def chains(self, counts=True):
        """In any order, so that a carry is read before its update or after it."""
        lines = []
        for position, carry in enumerate(CARRIES):
            leaves = ["a", *CARRIES[:position] * 3, *[self.counter()] * counts]
            lines.append(self.accumulate(carry, self.polynomial(leaves, self.pick(0, 1, 2))))
        self.rng.shuffle(lines)
        return lines

    def system(self, mixes=False):
        lines = []
        for _ in range(self.pick(1, 2, 3)):
            first, second = self.rng.sample(CARRIES, 2)
            value = self.linear(self.pick(1, 2), mixes)
            lines.append(
                self.pick(
                    f"{first} = {value}",
                    f"{first} = {value}",
                    f"{first}, {second} = {second}, {value}",
                    f"{first}, {second} = {second}, {first}",
                    f"{first} = {second}",
                )
            )
        return lines

    def indexed(self):
        def element():
            value = self.polynomial(["A[i]", "A[i + 1]", "A[39 - i]", "x"], self.pick(0, 1, 2))
            return self.pick(value, self.nonlinear(value))

        lines = [
            self.accumulate("x", self.invariant()),
            self.accumulate("y", element()),
            f"z = np.maximum(z, {element()})",
            self.pick(f"out[i] = {element()}", f"out[i] += {element()}", "out[i] = y"),
        ]
        self.rng.shuffle(lines)
        return lines

    def driven(self):
        """An affine carry, and sums of what it passes through."""
        affine = f"x * {self.pick('a', 's')} + {self.pick('b', self.counter())}"
        if not self.is_float and self.pick(True, False):
            return [f"x = (x * a + b) {self.pick('& 63', '% 16')}", "y = x"]
        lines = [f"x = {affine}", self.accumulate("y", self.pick("x[::-1]", "x[1]", "x * b"))]
        self.rng.shuffle(lines)
        return [*lines, f"z = {self.nonlinear('y')}"]

    def stacked(self):
        """A linear system whose every step is stored or summed."""
        lines = self.pick(
            [f"x = x * {self.pick('a', 's')} + {self.invariant()}"],
            ["x, y = y, x * a + y * b"],
            ["y = y - x * a", "x = x + y * s"],
            ["y = y * b + (a - x) * s", "x = x + y * s"],
        )
        value = self.pick("x", "x[::-1]", "(x + A[i])", self.nonlinear("x"))
        lines.append(self.pick(f"out[i] = {value}", f"z = z + {value} * A[i]"))
        self.rng.shuffle(lines)
        return lines

    def in_place(self):
        """Narrow floats with a float64 coefficient."""
        wide = "np.float64(0.3)" if self.is_float else "s"
        forms = ["{0} *= a * {2}", "{0} += b * {2}", "{0} -= {1} * {2}", "{0} = {0} * b + {1}"]
        updates = (self.pick(*forms) for _ in range(self.pick(1, 2, 3)))
        return [update.format(*self.rng.sample(CARRIES, 2), wide) for update in updates]

    def costly(self):
        """A loop that stays, with work that a table can hold."""
        work = self.pick("(W @ A[i])", "(y @ W)", *["np.sin(y)", "np.exp(A[i])"] * self.is_float)
        lines = [f"x = {self.nonlinear(f'(x * a + {work})')}", self.pick("y = y * s", "y = y + b")]
        self.rng.shuffle(lines)
        return lines

    def nested(self):
        if self.pick(True, False):
            inner = self.pick("m", "i", "i + 1", "3")
            lines = [f"for j in range({inner}):", "    " + self.accumulate("x", self.invariant())]
            lines += ["    " + self.accumulate("y", self.polynomial(["x", "a"], 1, 0))]
            return [*lines, self.accumulate("z", self.pick("x", "y"))]
        first, second = self.rng.sample(CARRIES, 2)
        inner = f"    {first} = {first} * a + {self.pick('b', second)}"
        return ["for j in range(m):", inner, f"{second} = {second} * b + {first} * s"]

    def unfoldable(self):
        carry, other = self.pick(*CARRIES), self.pick(*CARRIES, "A[i]", "out[i - 1]")
        value = self.nonlinear(f"({carry} * a + {other} * b)")
        return self.pick(
            [f"{carry} = {value}"],
            ["if A[i, 0] > a[0]:", f"    {carry} = {value}"],
            [f"{carry} = {carry} * A[i] + b"],
            [f"out[i] = {value}"],
        )

    def mixed(self):
        parts = [self.unfoldable() for _ in range(self.pick(0, 1, 1))]
        for family in self.rng.sample([self.chains, self.system, self.indexed], 2):
            parts += [[line] for line in family()[:2] if not self.is_float or ") * (" not in line]
        self.rng.shuffle(parts)
        return [line for part in parts for line in part] or self.unfoldable()

    def case(self):
        foldable = [self.chains, self.system, lambda: self.system(True), self.indexed, self.nested]
        foldable += [self.driven, self.stacked, self.in_place]
        family = self.pick(*foldable, self.mixed, self.mixed, self.unfoldable, self.costly)
        header = self.pick(*HEADERS)
        lines = [
            "def loop(x, y, z, a, b, s, W, A, picks, m, n):",
            "    x, y, z, out = x.copy(), y.copy(), z.copy(), A.copy()",
            *(f"    {line}" for line in header),
            *(f"        {line}" for line in family()),
            "    return x, y, z, out",
        ]
        source = "\n".join(lines) + "\n"
        name = f"<loop {self.seed}>"
        linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
        scope = {"np": np}
        exec(compile(source, name, "exec"), scope)
        shapes = [3, 3, 3, 3, 3, (), (3, 3), (ROWS, 3)]
        arrays = [
            np.asarray(random_array(shape, self.dtype, (self.seed, n)))
            for n, shape in enumerate(shapes)
        ]
        inputs = (*arrays, np.array([2, 0, 2]), self.pick(1, 2, 5))
        # A stacked float64 has no bits to spare, so a sum that cancels takes the loop.
        may_cancel = family == self.stacked and self.dtype == np.float64
        must_fold = family in foldable
        return Case(source, scope["loop"], inputs, must_fold, may_cancel or not must_fold)
