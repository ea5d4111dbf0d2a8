"""What fills the fields of one template."""

import numpy as np

from conformance.suites._program_steps import Unsuitable
from conformance.suites._program_templates import is_float

DTYPES = [
    *["float32"] * 8,
    *["float64", "float16", "int32", "int64"] * 2,
    *["bfloat16", "bool", "int8", "int16", "uint8", "uint16", "uint32", "uint64"],
]


class Fields(dict):
    """A field is chosen when it is first met, and is the same wherever it stands."""

    def __init__(self, writer):
        self.writer, self.random = writer, writer.random
        self.operands = []

    def __missing__(self, field):
        self[field] = getattr(self, field)()
        return self[field]

    def used(self, name):
        self.operands.append(name)
        return name

    @property
    def example(self):
        return self.writer.example(self["a"])

    @property
    def sizes(self):
        return self.writer.sizes(self["a"])

    def shaped(self, sizes, dtype=None):
        """An old or a new value. Without `dtype` it often has that of `a`."""
        if dtype is None and self.random.random() < 0.6:
            dtype = self.example.dtype
        return self.used(self.writer.shaped(sizes, dtype))

    # Arrays

    def a(self):
        return self.used(self.writer.recent())

    def target(self):
        if not self.example.ndim:
            raise Unsuitable
        return self["a"]

    def any(self):
        return self.used(self.random.choice(self.writer.live))

    def same(self):
        return self.shaped(self.sizes, self.example.dtype)

    def b(self, dtype=None):
        """It broadcasts against `a`."""
        sizes = self.sizes
        if self.random.random() < 0.4:
            sizes = sizes[self.random.randint(0, len(sizes)) :]
            sizes = [self.random.choice([size, size, self.writer.fixed(1)]) for size in sizes]
        return self.shaped(sizes, dtype)

    c = b

    def operand(self):
        return self.b() if self.random.random() < 0.75 else self.constant()

    def value(self):
        """It can be stored in `a`."""
        name = self.b(self.example.dtype)
        is_overlapping = np.may_share_memory(self.writer.example(name), self.example)
        return f"{name}.copy()" if is_overlapping else name

    def mask(self):
        return f"{self.shaped(self.sizes)} {self.random.choice(['>', '<=', '!='])} 1"

    def vector(self):
        return self.shaped([self.sizes[self["axis"]]])

    def right(self):
        batch = self.sizes[:-2] if self.random.random() < 0.3 else []
        return self.shaped([*batch, self.sizes[-1], self.writer.some_size()])

    def left(self):
        return self.shaped([self.writer.some_size(), self.sizes[-2:][0]])

    def taps(self):
        return self.shaped([self.writer.fixed(self.random.randint(1, 3))])

    def filters(self):
        channels, *others = self.sizes[1]
        if len(self.sizes) not in (3, 4) or set(others) - {channels} or not channels:
            raise Unsuitable
        groups = self.random.choice([n for n in (1, 1, 2, channels) if channels % n == 0])
        taps = [self.random.randint(1, 3) for _ in self.sizes[2:]]
        shape = [groups * self.random.choice([1, 5, 16]), channels // groups, *taps]
        if self.example.dtype.kind not in "fi":
            raise Unsuitable
        return self.used(self.writer.new(list(map(self.writer.fixed, shape)), self.example.dtype))

    def integers(self):
        sizes = [self.writer.some_size() for _ in range(self.random.choice([1, 1, 1, 2]))]
        return self.writer.shaped(sizes, np.dtype(self.random.choice(["int64", "int32"])))

    def picks(self):
        sign = self.random.choice(["", "", "-"])
        return f"{self['integers']} % {sign}{self['a']}.shape[{self['axis']}]"

    # Axes and positions

    def axis(self):
        rank = self.example.ndim
        if not rank:
            raise Unsuitable
        return self.random.randrange(-rank, rank)

    def axes(self):
        chosen = tuple(n for n in range(self.example.ndim) if self.random.random() < 0.5)
        return self.random.choice([None, -1, 0, chosen or None, chosen or None])

    def before(self):
        return ":, " * (self["axis"] % self.example.ndim)

    def order(self):
        return self.random.sample(range(self.example.ndim), self.example.ndim)

    def counter(self):
        return self.random.choice(self.writer.counters or ["k"])

    def position(self):
        return f"{self['counter']} % {self['a']}.shape[{self['axis']}]"

    def key(self):
        def item():
            if self.random.random() < 0.25:
                return self.random.choice(["0", "-1", "2", "None, :"])
            start = self.random.choice(["", "", "", 1, 2, -3, self.counter()])
            stop = self.random.choice(["", "", "", -1, 6, 0 if self.random.random() < 0.2 else 20])
            return f"{start}:{stop}:{self.random.choice(['', '', '', 2, 3, -1, -2])}"

        items = [item() for _ in range(self.random.randint(1, max(self.example.ndim, 1)))]
        return ", ".join(["..."] * (self.random.random() < 0.3) + items)

    def regrouped(self):
        """The shape of `a`, with two axes merged or one split."""
        sizes = [f"{self['a']}.shape[{n}]" for n in range(self.example.ndim)]
        axis = self["axis"] % len(sizes)
        factors = [n for n in (2, 3, 4, 8) if not any(size % n for size in self.sizes[axis])]
        if factors and self.random.random() < 0.6:
            factor = self.random.choice(factors)
            sizes[axis : axis + 1] = [f"{sizes[axis]} // {factor}", str(factor)]
        else:
            sizes[axis : axis + 2] = [" * ".join(sizes[axis : axis + 2])]
        return ", ".join(sizes)

    def widths(self):
        return [tuple(self.random.choices([0, 0, 1, 2, 5], k=2)) for _ in self.sizes]

    # Numbers and options

    def constant(self):
        floats = ["0.5", "-1.25", "2.0", "w"] * is_float(self.example)
        return self.random.choice(["0", "1", "2", "3", "-1", "k", "True", "1.5", *floats])

    def shift(self):
        return self.random.choice([1, -1, 2, -7, self.counter()])

    def count(self):
        return self.random.choice([0, 1, 2, 2, 3])

    def stride(self):
        return self.random.choice([1, 2])

    def flag(self):
        return self.random.choice([False, True])

    def dtype(self):
        return f"np.dtype('{self.random.choice(DTYPES)}')"

    def side(self):
        return self.random.choice(["left", "right"])

    def padding(self):
        return self.random.choice(["edge", "wrap", "reflect", "symmetric"])

    def quantiles(self):
        return self.random.choice([0.5, 0.25, 1.0, [0.0, 0.75]])
