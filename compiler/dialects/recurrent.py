"""RNN, GRU and LSTM layers, as loops over [time, batch, features].

The inputs of all steps are projected by one product before the loop, which leaves a step only the
product with its hidden state.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from tensorc.dialects import composites
from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.composites import require_equal
from tensorc.dialects.dims import Dim
from tensorc.dialects.windows import along

Activation: TypeAlias = Callable[[Builder, Value], Value]
Cell: TypeAlias = Callable[[Builder, Value, Sequence[Value]], list[Value]]
"""From a step's projected input and the states to the next states. The first is the output."""


def tanh(b: Builder, x: Value) -> Value:
    return b.apply("tanh", x)


def relu(b: Builder, x: Value) -> Value:
    return b.apply("max", x, 0)


def project(b: Builder, x: Value, weights: Value, bias: Value | None = None) -> Value:
    """`x @ weights.T + bias`."""
    rows = "tb"[3 - b.rank(x) :]
    product = b.contract(x, weights, f"{rows}k,nk->{rows}n")
    return product if bias is None else b.add(product, bias)


def split(b: Builder, x: Value, names: str, axis: int) -> dict[str, Value]:
    """Equal parts of `x`, by letter."""
    size = b.shape(x)[axis] // len(names)
    return {name: b.narrow(x, axis, n * size, size) for n, name in enumerate(names)}


@dataclass(frozen=True)
class PlainCell:
    weights: Value
    activation: Activation

    def __call__(self, b: Builder, projected: Value, states: Sequence[Value]) -> list[Value]:
        return [self.activation(b, b.add(project(b, states[0], self.weights), projected))]


@dataclass(frozen=True)
class GruCell:
    """`order` is "rzn" or "zrn", for the reset gate, the update gate and the new state."""

    weights: Value
    bias: Value | None
    order: str
    resets_product: bool = True
    """Otherwise the state is reset before its product."""
    gate: Activation = composites.sigmoid
    activation: Activation = tanh

    def __call__(self, b: Builder, projected: Value, states: Sequence[Value]) -> list[Value]:
        [hidden], given = states, split(b, projected, self.order, 1)
        size = b.shape(hidden)[1]

        def product(x: Value, first: int, count: int) -> Value:
            weights = b.narrow(self.weights, 0, first * size, count * size)
            if self.bias is None:
                return project(b, x, weights)
            return project(b, x, weights, b.narrow(self.bias, 0, first * size, count * size))

        names = self.order if self.resets_product else self.order[:2]
        own = split(b, product(hidden, 0, len(names)), names, 1)
        reset, keep = (self.gate(b, b.add(given[name], own[name])) for name in "rz")
        past = (
            b.mul(reset, own["n"]) if self.resets_product else product(b.mul(reset, hidden), 2, 1)
        )
        new = self.activation(b, b.add(given["n"], past))
        return [b.add(new, b.mul(keep, b.sub(hidden, new)))]


@dataclass(frozen=True)
class LstmCell:
    """`order` arranges "ifgo": the input, forget and output gates, and `g`, the new memory."""

    weights: Value
    order: str
    projection: Value | None = None
    peepholes: dict[str, Value] | None = None
    couples_gates: bool = False
    """The cell forgets as much as it lets in."""
    gate: Activation = composites.sigmoid
    activation: Activation = tanh
    output: Activation = tanh

    def __call__(self, b: Builder, projected: Value, states: Sequence[Value]) -> list[Value]:
        hidden, memory = states
        sums = split(b, b.add(project(b, hidden, self.weights), projected), self.order, 1)

        def gate(name: str, seen: Value) -> Value:
            if self.peepholes is None:
                return self.gate(b, sums[name])
            return self.gate(b, b.add(sums[name], b.mul(self.peepholes[name], seen)))

        let_in = gate("i", memory)
        keep = b.sub(1, let_in) if self.couples_gates else gate("f", memory)
        memory = b.add(b.mul(keep, memory), b.mul(let_in, self.activation(b, sums["g"])))
        hidden = b.mul(gate("o", memory), self.output(b, memory))
        return [hidden if self.projection is None else project(b, hidden, self.projection), memory]


def run(
    b: Builder,
    cell: Cell,
    projected: Value,
    initial: Sequence[Value],
    reverse: bool = False,
    lengths: Value | None = None,
) -> tuple[Value, list[Value]]:
    """Every step's output, and the last states. Past its length, a sequence gives zeros."""
    steps, batch, width = b.shape(projected)
    size = b.shape(initial[0])[1]

    def step(counter: Dim, carried: list[Value]) -> list[Value]:
        outputs, *before = carried
        time = steps - 1 - counter if reverse else counter
        after = cell(b, b.reshape(b.narrow(projected, 0, time, 1), (batch, width)), before)
        output = after[0]
        if lengths is not None:
            is_running = along(b, b.apply("lt", b.from_dim(time), lengths), 1)
            output = b.select(is_running, output, 0)
            after = [b.select(is_running, *pair) for pair in zip(after, before, strict=True)]
        return [b.update(outputs, b.reshape(output, (1, batch, size)), [time, 0, 0]), *after]

    for state in initial:
        require_equal(b, b.shape(state)[0], batch, "got initial states for {} sequences, not {}")
    states = [b.reshape(state, (batch, b.shape(state)[1])) for state in initial]
    outputs = b.empty((steps, batch, size), b.dtype(projected))
    outputs, *final = b.for_loop(0, steps, 1, [outputs, *states], step)
    return outputs, final


def stack(b: Builder, parts: Sequence[Value], axis: int = 0) -> Value:
    shape = b.shape(parts[0])
    return b.concat([b.reshape(x, (*shape[:axis], 1, *shape[axis:])) for x in parts], axis)
