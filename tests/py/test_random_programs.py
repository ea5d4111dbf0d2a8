"""Seeded random programs: compiled code against NumPy, run op by op on the unoptimised module.

Elements are small integers, so every order of summing gives the same bits. Set TC_RANDOM_PROGRAMS
to a range such as 100:2000 for a longer run.
"""

import os
import random

import numpy as np
import pytest
from building import build_model, build_program

from tensorc.dialects import composites, dims
from tensorc.dialects.context import mlir_context
from tensorc.dialects.interpreter import interpret
from tensorc.dialects.types import BF16, BOOL, F16, F32, I64

SEEDS = range(*map(int, os.environ.get("TC_RANDOM_PROGRAMS", "0:40").split(":")))
SIZES = [1, 1, 2, 3, 4, 5, 7, 8, 16, 17, 33, 40]
OTHER_DTYPES = [BOOL, F16, BF16, "uint8", "int8", "uint16", "uint32", "uint64"]


class Generator:
    def __init__(self, seed, b, weight, inputs):
        self.random, self.b, self.weight = random.Random(seed), b, weight
        self.values = list(inputs)
        self.dtype = b.dtype(inputs[0])
        self.sizes = [size for x in inputs for size in b.shape(x)]
        self.depth = 0

    def pick(self):
        return self.random.choice(self.values[-3:] if self.random.random() < 0.7 else self.values)

    def grow(self, count):
        steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        for _ in range(count):
            x = self.pick()
            result = self.random.choice([*steps, self.step_binary, self.step_binary])(x)
            if result is not None and self.is_small(self.b.shape(result)):
                self.values.append(result)

    def is_small(self, shape):
        size = dims.product(shape)
        return (
            len(shape) <= 5 and dims.substitute(size, dict.fromkeys(dims.symbols(size), 20)) < 4e4
        )

    def tame(self, x):
        return self.b.apply("min", self.b.apply("max", x, -5), 5)

    def axis(self, x):
        return self.random.randrange(self.b.rank(x))

    def data(self, shape):
        numbers = np.random.default_rng(self.random.getrandbits(32)).integers(-3, 4, shape)
        return self.weight(numbers.astype(self.dtype))

    def shaped(self, shape):
        """Some tensor of this shape: an earlier value, a weight, or positions."""
        b = self.b
        alike = [x for x in self.values if b.shape(x) == tuple(shape)]
        if alike and self.random.random() < 0.8:
            return self.random.choice(alike)
        static = [n if isinstance(n, int) and self.random.random() < 0.8 else 1 for n in shape]
        result = b.broadcast(self.data(static), shape)
        if shape and self.random.random() < 0.5:
            positions = composites.positions(b, result, self.axis(result))
            result = b.add(result, b.cast(b.apply("and", positions, 3), self.dtype))
        return result

    def step_binary(self, x):
        name = self.random.choice(["add", "sub", "mul", "max", "min"])
        return self.tame(self.b.apply(name, x, self.shaped(self.b.shape(x))))

    def step_select(self, x):
        other = self.shaped(self.b.shape(x))
        return self.b.select(self.b.apply("lt", x, other), self.b.apply("neg", x), other)

    def step_transpose(self, x):
        return self.b.transpose(x, self.random.sample(range(self.b.rank(x)), self.b.rank(x)))

    def step_reshape(self, x):
        shape = list(self.b.shape(x))
        axis = self.random.randint(0, len(shape))
        factors = [n for n in (2, 3, 4, 8) if shape[axis:] and shape[axis] % n == 0]
        if axis + 1 < len(shape) and self.random.random() < 0.5:
            shape[axis : axis + 2] = [shape[axis] * shape[axis + 1]]
        elif factors:
            factor = self.random.choice(factors)
            shape[axis : axis + 1] = [shape[axis] // factor, factor]
        else:
            shape.insert(axis, 1)
        return self.b.reshape(x, shape)

    def step_broadcast(self, x):
        shape = [self.random.choice(self.sizes) if n == 1 else n for n in self.b.shape(x)]
        return self.b.broadcast(x, shape)

    def region(self, x):
        axis, step = self.axis(x), self.random.choice([1, 1, 2, 3])
        start, stop = self.random.choice([None, 1, 2, -3]), self.random.choice([None, None, -1, 6])
        return axis, *composites.slice_span(self.b.shape(x)[axis], start, stop, step), step

    def step_slice(self, x):
        return self.b.narrow(x, *self.region(x)) if self.b.rank(x) else None

    def step_flip(self, x):
        return self.b.flip(x, [self.axis(x)]) if self.b.rank(x) else None

    def step_update(self, x):
        if not self.b.rank(x):
            return None
        axis, start, count, step = self.region(x)
        source = self.shaped(self.b.shape(x))
        part = self.step_binary(self.b.narrow(source, axis, 0, count))
        axes = range(self.b.rank(x))
        starts, steps = [start * (n == axis) for n in axes], [step ** (n == axis) for n in axes]
        return self.b.update(x, part, starts, steps)

    def step_concat(self, x):
        parts = [x, self.shaped(self.b.shape(x)), x][: self.random.randint(2, 3)]
        return self.b.concat(parts, self.axis(x)) if self.b.rank(x) else None

    def step_pad(self, x):
        low, high = ([self.random.choice([0, 0, 1, 2]) for _ in self.b.shape(x)] for _ in "lh")
        return self.b.pad(x, low, high, 2)

    def step_reduce(self, x):
        axes = [n for n in range(self.b.rank(x)) if self.random.random() < 0.5]
        combiner = self.random.choice(["add", "max", "min"])
        return self.tame(self.b.reduce(combiner, x, axes, self.random.random() < 0.5))

    def step_centre_rows(self, x):
        axes = range(self.random.randint(0, self.b.rank(x)), self.b.rank(x))
        total = self.b.reduce(self.random.choice(["add", "max"]), x, axes, keepdims=True)
        return self.tame(self.b.sub(x, self.tame(total)))

    def step_scan(self, x):
        combiner = self.random.choice(["add", "add", "max", "min"])
        return self.tame(self.b.scan(combiner, x, self.axis(x))) if self.b.rank(x) else None

    def step_sort(self, x):
        if not self.b.rank(x):
            return None
        order = self.b.sort(x, self.axis(x), self.random.random() < 0.5)
        return self.b.cast(self.b.apply("and", order, 3), self.dtype)

    def step_scatter(self, x):
        b = self.b
        if not b.rank(x):
            return None
        axis, shape = self.axis(x), list(b.shape(x))
        if not dims.is_nonnegative(shape[axis] - 1):
            x = b.pad(x, [0] * len(shape), [n == axis for n in range(len(shape))])
        shape[axis] = self.random.choice([shape[axis], *self.sizes])
        picks = b.cast(self.shaped([shape[axis]]), I64)
        combiner = self.random.choice(["assign", "add", "max", "min"])
        scattered = b.scatter(x, self.shaped(shape), [picks], axis, combiner)
        return self.tame(scattered) if combiner == "add" else scattered

    def step_matmul(self, x):
        if not self.b.rank(x):
            return None
        shape, size = self.b.shape(x), self.random.choice([*SIZES, *self.sizes])
        batch = shape[:-2] if self.random.random() < 0.3 else ()
        if self.random.random() < 0.7:
            return self.tame(composites.matmul(self.b, x, self.shaped((*batch, shape[-1], size))))
        left = self.shaped((*batch, size, shape[-2 if len(shape) > 1 else 0]))
        return self.tame(composites.matmul(self.b, left, x))

    def step_convolve(self, x):
        shape = self.b.shape(x)
        if len(shape) not in (3, 4) or not isinstance(shape[1], int) or not shape[1]:
            return None
        groups = self.random.choice([n for n in (1, 1, 2, shape[1]) if shape[1] % n == 0])
        taps, strides, dilations = ([self.random.randint(1, 2) for _ in shape[2:]] for _ in "tsd")
        filters = self.data((groups * self.random.choice([1, 5, 16]), shape[1] // groups, *taps))
        padding = [2] * len(taps)
        result = composites.convolve(
            self.b, x, filters, strides, padding, padding, dilations, groups
        )
        return self.tame(result)

    def step_pool(self, x):
        count = min(self.b.rank(x), 2)
        window, strides, ones = [3] * count, [self.random.randint(1, 2)] * count, [1] * count
        return composites.pool(self.b, "max", x, window, strides, ones, [2] * count, ones, -5)

    def step_gather(self, x):
        if not self.b.rank(x):
            return None
        axis = self.axis(x)
        padded = self.b.pad(x, [0] * self.b.rank(x), [n == axis for n in range(self.b.rank(x))])
        picks = self.b.cast(self.shaped([self.random.choice(self.sizes)]), I64)
        return self.b.gather(padded, [picks], axis)

    def step_other_dtype(self, x):
        """Rounding and wrapping in a narrow or unsigned type, fused with a reduction."""
        b, dtype = self.b, np.dtype(self.random.choice(OTHER_DTYPES))
        y, z = (b.cast(b.cast(v, I64), dtype) for v in (x, self.shaped(b.shape(x))))
        y = b.apply(self.random.choice(["add", "mul", "max", "min"]), y, z)
        axes = [n for n in range(b.rank(x)) if self.random.random() < 0.5]
        if len(axes) == 1 and self.random.random() < 0.6:
            z = b.transpose(z, sorted(range(b.rank(z)), key=lambda n: n in axes))
            size = self.random.choice(SIZES)
            right = b.cast(b.cast(self.shaped((b.shape(z)[-1], size)), I64), dtype)
            y = composites.matmul(b, z, right)
        else:
            combiner = self.random.choice(["add", "max", "min"])
            y = b.apply("max", y, b.reduce(combiner, y, axes, keepdims=True))
        return b.cast(b.apply("rem", b.cast(y, I64), 5), self.dtype)

    def step_attention(self, x):
        """Each query sees one key, so that its weights are exact."""
        b = self.b
        if b.rank(x) < 2:
            return None
        *batch, keys, _ = b.shape(x)
        queries, width = (self.random.choice([*SIZES, *self.sizes]) for _ in "qw")
        q, k = (self.shaped((*batch, n, width)) for n in (queries, keys))
        mask = b.apply("eq", b.iota(keys), b.reshape(b.iota(queries), (queries, 1)))
        operands = [
            *(b.cast(v, F32) for v in (q, k, x)),
            b.broadcast(mask, (*batch, queries, keys)),
        ]
        causal = self.random.random() < 0.5
        return b.cast(b.create("tc.attention", operands, scale=0.5, causal=causal), self.dtype)

    def step_loop_over_rows(self, x):
        """Reads and writes at the counter, over a part whose size changes from trip to trip."""
        b = self.b
        if not b.rank(x) or self.depth:
            return None
        axis, from_start = self.axis(x), self.random.random() < 0.5

        def trip(i, carried):
            earlier = b.narrow(x if from_start else carried[0], axis, 0, i + 1)
            row = self.tame(b.reduce("add", b.apply("neg", earlier), [axis], keepdims=True))
            return [b.update(carried[0], row, [i * (n == axis) for n in range(b.rank(x))])]

        return b.for_loop(0, b.shape(x)[axis], 1, [x], trip)[0]

    def nested(self, arguments, like):
        """Values shaped like `like`, from a few steps that see `arguments` and all outside."""
        outer, self.values = self.values, [*self.values, *arguments]
        self.depth += 1
        self.grow(3)
        results = []
        for x in like:
            other = self.shaped(self.b.shape(x))
            results.append(
                self.random.choice([lambda y: y, self.step_binary, self.step_update])(other)
            )
            results[-1] = other if results[-1] is None else results[-1]
        self.depth -= 1
        self.values = outer
        return results

    def step_control_flow(self, x):
        b = self.b
        if self.depth > 1:
            return None
        carried = [x, self.shaped(b.shape(x)), self.pick()]
        kind = self.random.choice(["for", "while", "if"])
        if kind == "for":
            trips = self.random.choice([0, 1, 2, 3])
            results = b.for_loop(0, trips, 1, carried, lambda _, xs: self.nested(xs, xs))
        elif kind == "while":
            _, *results = b.while_loop(
                [b.constant(0, I64), *carried],
                lambda xs: b.apply("lt", xs[0], 3),
                lambda xs: [b.add(xs[0], 1), *self.nested(xs[1:], carried)],
            )
        else:
            total = b.cast(b.reduce("add", self.pick(), []), I64)
            is_odd = b.cast(b.apply("and", b.reduce("add", total, range(b.rank(total))), 1), BOOL)
            results = b.if_else(is_odd, *[lambda: self.nested([], carried)] * 2)
        self.values += results[1:]
        return results[0]


@pytest.mark.parametrize("seed", SEEDS)
def test_compiled_code_matches_numpy(seed):
    choices = random.Random(seed)
    dtype = choices.choice([np.float32, np.float32, np.float32, np.float64, np.int32])
    axes = [choices.choice([*SIZES, "m", "n", "m", "n"] if seed % 2 else SIZES) for _ in range(4)]
    shapes = [choices.sample(axes, choices.randint(1, 3)) for _ in range(2)]
    dynamic = {
        position: {axis: size for axis, size in enumerate(shape) if isinstance(size, str)}
        for position, shape in enumerate(shapes)
    }

    def inputs(**sizes):
        numbers = np.random.default_rng(seed)
        concrete = [[sizes.get(size, size) for size in shape] for shape in shapes]
        return [numbers.integers(-3, 4, shape).astype(dtype) for shape in concrete]

    def body(b, weight, *arguments):
        generator = Generator(seed, b, weight, arguments)
        generator.grow(14)
        return [generator.values[-1], generator.pick(), generator.pick()]

    program = build_program(body, *inputs(m=2, n=2), dynamic=dynamic)
    for m, n in [(19, 3), (1, 35), (8, 1), (0, 2), (3, 0)] if any(dynamic.values()) else [(0, 0)]:
        arguments = inputs(m=m, n=n)
        with mlir_context():
            wanted = interpret(build_model(body, *arguments, dynamic=dynamic), *arguments)
        for found, expected in zip(program(*arguments), wanted, strict=True):
            np.testing.assert_array_equal(found, expected, strict=True)
        for given, original in zip(arguments, inputs(m=m, n=n), strict=True):
            np.testing.assert_array_equal(given, original)
