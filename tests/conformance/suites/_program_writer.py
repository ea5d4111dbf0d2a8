"""Writes a random NumPy function from a seed, running each statement as it goes.

A program is called several times. A size is a tuple with its value in each call, and is dynamic if
those differ.
"""

import copy
import linecache
import math
import random
import re
import warnings
from dataclasses import dataclass

import numpy as np

from conformance.suites import _program_layers as layers
from conformance.suites._program_fields import DTYPES, Fields
from conformance.suites._program_steps import (
    MAX_ELEMENTS,
    Block,
    Change,
    Definition,
    Rounding,
    Run,
    Unsuitable,
    require,
)
from conformance.suites._program_templates import GROUPS, Group, is_float

STATEMENTS = 5
SIZES = [1, 1, 2, 2, 3, 3, 4, 5, 5, 7, 8, 13, 16, 17, 31, 33, 67, 257]
REJECTIONS = (Unsuitable, ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


@dataclass
class Program:
    source: str
    constants: dict
    dynamic: dict
    calls: list[dict]
    """The arguments of each call, by name."""
    allowances: list[list]
    """For each call and result, how far each element may be from NumPy's."""

    def function(self, is_traced):
        filename = f"random_program_{abs(hash(self.source))}.py"
        linecache.cache[filename] = (0, None, self.source.splitlines(keepends=True), filename)
        names = {"np": np, **self.constants, **(layers.TRACED if is_traced else layers.IN_NUMPY)}
        exec(compile(self.source, filename, "exec"), names)
        return names["f"]

    def __str__(self):
        def described(x):
            return f"{x.dtype}{list(x.shape)}" if isinstance(x, np.ndarray) else x

        groups = [self.constants, *self.calls]
        listed = [", ".join(f"{name}: {described(x)}" for name, x in xs.items()) for xs in groups]
        return "\n".join([self.source, *filter(None, listed), f"dynamic={self.dynamic}"])


class Writer:
    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        is_dynamic, has_zero = self.random.random() < 0.5, self.random.random() < 0.2
        self.call_count = 3 if is_dynamic else 2
        self.has_specials = self.random.random() < 0.2
        self.axes = [self.fixed(self.random.choice(SIZES)) for _ in range(4)]
        for n in range(2 * is_dynamic):
            self.axes[n] = tuple(self.random.sample([1, 1, 2, 3, 5, 8, 17, 19, 37], 3))
        if has_zero:
            self.axes[0] = (*self.axes[0][:-1], 0) if is_dynamic else self.fixed(0)
        self.given = {
            "k": self.random.sample([0, 1, 2, 3, 5], self.call_count),
            "w": self.random.sample([0.5, -1.25, 2.0, 0.0], self.call_count),
        }
        self.constants, self.steps, self.live, self.counters = {}, [], [], []
        self.rounded, self.written, self.name_count, self.depth = [], [], 0, 0
        self.replay()

    # Values

    def fixed(self, size):
        return (size,) * self.call_count

    def some_size(self):
        return self.random.choice([*self.axes, self.fixed(self.random.choice(SIZES))])

    def example(self, name):
        return self.runs[0].names[name]

    def sizes(self, name):
        return list(zip(*(run.names[name].shape for run in self.runs), strict=True))

    def recent(self):
        return self.random.choice(self.live[-2:] if self.random.random() < 0.7 else self.live)

    def name(self, prefix):
        self.name_count += 1
        return f"{prefix}{self.name_count}"

    def data(self, shape, dtype, is_wild):
        if dtype.kind in "iu" and is_wild:
            limits = np.iinfo(dtype)
            wild = self.numbers.integers(limits.min, limits.max, shape, dtype, endpoint=True)
            edges = self.numbers.choice(np.array([limits.min, limits.max, 0, 1], dtype), shape)
            return np.where(self.numbers.random(shape) < 0.3, edges, wild)
        low, high = {"b": (0, 2), "u": (0, 7), "i": (-4, 5)}.get(dtype.kind, (-8, 9))
        data = np.array(self.numbers.integers(low, high, shape))
        if dtype.kind in "fV":
            specials = self.numbers.choice([np.nan, np.inf, -np.inf, -0.0], shape)
            is_special = self.numbers.random(shape) < 0.05 * (
                self.has_specials and dtype.kind == "f"
            )
            data = np.where(is_special, specials, data / 2)
        return data.astype(dtype)

    def new(self, sizes, dtype=None):
        """An input or, at times, a constant."""
        dtype = np.dtype(self.random.choice(DTYPES)) if dtype is None else dtype
        shapes = [tuple(size[call] for size in sizes) for call in range(self.call_count)]
        require(max(map(math.prod, shapes)) <= MAX_ELEMENTS)
        is_wild = self.random.random() < 0.25
        if self.live and len(set(shapes)) == 1 and self.random.random() < 0.5:
            name = self.name("W")
            self.constants[name] = self.data(shapes[0], dtype, is_wild)
            self.constants[name].flags.writeable = False
            arrays = [self.constants[name]] * self.call_count
        else:
            name = self.name("x")
            self.given[name] = [self.data(shape, dtype, is_wild) for shape in shapes]
            arrays = copy.deepcopy(self.given[name])
        for run, array in zip(self.runs, arrays, strict=True):
            run.names[name] = array
        return name

    def shaped(self, sizes, dtype):
        alike = [name for name in self.live if self.sizes(name) == list(sizes)]
        alike = [name for name in alike if dtype is None or self.example(name).dtype == dtype]
        if alike and self.random.random() < min(0.4 * len(alike), 0.8):
            return self.random.choice(alike)
        is_derived = any(len(set(size)) > 1 and size not in self.axes for size in sizes)
        if is_derived and self.random.random() < 0.9:
            return self.computed(sizes, dtype)
        return self.new(sizes, dtype)

    def computed(self, sizes, dtype):
        """A pattern whose sizes are those of other values. An input's would be new symbols."""
        known = {
            size: f"{name}.shape[{axis}]"
            for name in self.live
            for axis, size in enumerate(self.sizes(name))
        }
        shape = [known[size] if len(set(size)) > 1 else str(size[0]) for size in sizes]
        counting = f"np.arange({' * '.join(shape)}).reshape({', '.join(shape)})"
        dtype = self.random.choice(DTYPES) if dtype is None else dtype
        text = f"({counting} * 3 % {self.random.choice([5, 7])} - 2).astype('{dtype}')"
        self.add(Definition(self.name("v"), text, Group(0, []), []))
        return self.steps[-1].name

    # Statements

    def replay(self):
        self.runs = []
        for call in range(self.call_count):
            inputs = {name: copy.copy(values[call]) for name, values in self.given.items()}
            counters = dict.fromkeys(self.counters, 0)
            names = {"np": np, **layers.IN_NUMPY, **self.constants, **inputs, **counters}
            self.runs.append(Run(names))
            for step in self.steps:
                step.run(self.runs[-1])

    def add(self, step):
        for run in self.runs:
            step.run(run)
        self.steps.append(step)

    def grow(self, count):
        for _ in range(count):
            is_block = self.depth < 2 and self.random.random() < 0.09
            [group] = self.random.choices(GROUPS, [group.weight for group in GROUPS])
            for _ in range(2 if is_block else 6):
                if self.attempt(self.block if is_block else self.statement, group):
                    break

    def attempt(self, write, group):
        before = len(self.steps), list(self.live), list(self.counters), self.depth
        self.is_changed = False
        try:
            write(group)
        except REJECTIONS:
            count, self.live, self.counters, self.depth = before
            is_changed = self.is_changed or len(self.steps) > count
            del self.steps[count:]
            if is_changed or write == self.block:
                self.replay()
            return False
        return True

    def statement(self, group):
        fields = Fields(self)
        text = self.random.choice(group.templates).format_map(fields)
        if group.writes:
            self.is_changed = True
            self.add(Change(text, self.live))
            self.written.append(fields["a"])
            return
        step = Definition(self.name("v"), text, group, fields.operands)
        self.add(step)
        step.flows = all(map(step.is_certain, self.runs))
        if step.flows:
            self.live.append(step.name)
            return
        try:
            rounding = Rounding(self.name("v"), step.name)
            self.add(rounding)
            self.live.append(rounding.name)
        except Unsuitable:
            require(not self.depth)
        if not self.depth and self.random.random() < 0.5:
            self.rounded.append(step.name)

    def body(self, carried, counter=None):
        """Some statements, and then a new value for `carried`. Later statements see only that."""
        start, outer = len(self.steps), list(self.live)
        self.live.append(carried)
        self.counters += [counter] * bool(counter)
        self.depth += 1
        for run in self.runs if counter else ():
            run.names[counter] = 0
        self.grow(self.random.randint(1, 2))
        sizes, dtype = self.sizes(carried), self.example(carried).dtype
        new = next(name for name in reversed(self.live) if self.sizes(name) == sizes)
        # Casting a float to an integer is not always defined.
        new = f"({new} > 0)" if is_float(self.example(new)) and dtype.kind in "iu" else new
        update = self.random.choice(["{0} + {1}", "{1} - {0}", "np.maximum({0}, {1})", "{1} * 1"])
        update = update.format(carried, f"{new}.astype({carried}.dtype)")
        update = f"np.clip({update}, -9, 9)" if is_float(self.example(carried)) else update
        if self.sizes(self.live[-1]) != sizes:
            update = f"np.where(({self.live[-1]} > 0).sum() % 2, {update}, {carried})"
        self.add(Change(f"{carried} = ({update}).astype({carried}.dtype)", self.live))
        steps, self.steps = self.steps[start:], self.steps[:start]
        self.live, self.depth = outer, self.depth - 1
        self.counters = [name for name in self.counters if name != counter]
        self.replay()
        return steps

    def block(self, _):
        carried, counter, source = self.name("v"), self.name("i"), self.recent()
        require(self.example(source).ndim)
        self.add(Change(f"{carried} = {source}.copy()", self.live))
        value = self.random.choice([carried, self.recent()])
        test = self.random.choice(
            [f"np.count_nonzero({value}) % 2", f"({value} > 3).any()", "k > 1"]
        )
        kind = self.random.choice(["for", "for", "while", "if", "if"])
        body = self.body(carried, None if kind == "if" else counter)
        jump = [f"    if {test}:", f"        {self.random.choice(['break', 'continue'])}"]
        jump *= self.random.random() < 0.3
        if kind == "for":
            trips = self.random.choice(["k", "3", "k, 0, -1", f"min(len({carried}), 4)"])
            items = [f"for {counter} in range({trips}):", body[:-1], *jump, body[-1:]]
        elif kind == "while":
            items = [f"{counter} = 0", f"while {counter} < k:", f"    {counter} += 1", *jump, body]
        else:
            items = [f"if {test}:", body]
            items += ["else:", self.body(carried)] if self.random.random() < 0.5 else []
        self.add(Block(*items))
        self.live.append(carried)

    # The whole

    def program(self):
        while not self.live:
            axes = self.random.choices(self.axes, k=self.random.choice([1, 2, 2, 2, 3, 3, 4]))
            self.attempt(lambda _, axes=axes: self.live.append(self.new(axes)), None)
        self.grow(STATEMENTS)
        lines = [line for step in self.steps for line in step.lines]
        words = re.findall(r"\w+", "\n".join(lines))
        defined = [step.name for step in self.steps if isinstance(step, Definition)]
        unused = [name for name in defined if words.count(name) == 1]
        carried = [name for name in self.live if name not in defined and name not in self.given]
        targets = [self.example(name) for name in self.written if name in self.live]
        aliases = [
            name
            for name in self.live
            if name in defined and any(np.may_share_memory(self.example(name), x) for x in targets)
        ]
        others = [*aliases, self.live[-1], self.random.choice(self.live)]
        results = list(dict.fromkeys([*unused, *self.rounded, *carried, *others]))
        given = {name: xs for name, xs in self.given.items() if name in (*words, *results)}
        lines.append(f"return [{', '.join(results)}]")
        source = "\n    ".join([f"def f({', '.join(given)}):", *lines]) + "\n"
        return Program(
            source,
            {name: array for name, array in self.constants.items() if name in words},
            self.dynamic_axes(given),
            [{name: xs[call] for name, xs in given.items()} for call in range(self.call_count)],
            [[run.allowances.get(name, 0) for name in results] for run in self.runs],
        )

    def dynamic_axes(self, given):
        """Sizes that are equal in every call have one name."""
        return {
            name: {
                axis: "n" + "_".join(map(str, size))
                for axis, size in enumerate(self.sizes(name))
                if len(set(size)) > 1
            }
            for name, values in given.items()
            if isinstance(values[0], np.ndarray)
        }


def write_program(seed):
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        return Writer(seed).program()
