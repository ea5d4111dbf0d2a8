"""RNN, GRU and LSTM."""

from collections.abc import Callable

from tensorc.dialects import composites, recurrent
from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.diagnostics import InvalidOp
from tensorc.dialects.recurrent import Activation
from tensorc.dialects.types import I64
from tensorc.dialects.windows import component
from tensorc.frontends.onnx.arguments import choice
from tensorc.frontends.onnx.calls import Call, converts

_DEFAULTS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_REVERSED = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


def _clamp(b: Builder, x: Value, low: float, high: float) -> Value:
    return b.apply("min", b.apply("max", x, low), high)


def _softplus(b: Builder, x: Value) -> Value:
    small = b.apply("exp", b.apply("neg", b.apply("abs", x)))
    return b.add(recurrent.relu(b, x), b.apply("log1p", small))


def _elu(b: Builder, x: Value, alpha: float) -> Value:
    return b.select(b.apply("lt", x, 0), b.mul(b.apply("expm1", x), alpha), x)


_ACTIVATIONS: dict[str, tuple[Callable[..., Value], tuple[float, ...]]] = {
    "relu": (recurrent.relu, ()),
    "tanh": (recurrent.tanh, ()),
    "sigmoid": (composites.sigmoid, ()),
    "affine": (lambda b, x, alpha, beta: b.add(b.mul(x, alpha), beta), (1, 0)),
    "leakyrelu": (lambda b, x, alpha: b.select(b.apply("lt", x, 0), b.mul(x, alpha), x), (0.01,)),
    "thresholdedrelu": (lambda b, x, alpha: b.select(b.apply("le", alpha, x), x, 0), (1,)),
    "scaledtanh": (lambda b, x, alpha, beta: b.mul(b.apply("tanh", b.mul(x, beta)), alpha), (1, 1)),
    "hardsigmoid": (
        lambda b, x, alpha, beta: _clamp(b, b.add(b.mul(x, alpha), beta), 0, 1),
        (0.2, 0.5),
    ),
    "elu": (_elu, (1,)),
    "softsign": (lambda b, x: b.div(x, b.add(b.apply("abs", x), 1)), ()),
    "softplus": (_softplus, ()),
}
"""Each with the defaults of the alpha and beta that it takes."""


def _activations(c: Call, directions: int) -> list[list[Activation]]:
    """For each direction. Those that take an alpha or a beta consume them in order."""
    count = len(_DEFAULTS[c.op_type])
    names = c.get("activations") or _DEFAULTS[c.op_type] * directions
    # RNN's default names both directions, however many there are.
    names = names[:directions] if c.op_type == "RNN" else names
    if len(names) != count * directions or not {name.lower() for name in names} <= {*_ACTIVATIONS}:
        known = ", ".join(_ACTIVATIONS)
        raise InvalidOp(f"got the activations {names}; give {count * directions} of {known}")
    given = [iter(c.get(f"activation_{which}") or []) for which in ("alpha", "beta")]

    def bound(name: str, clip: float | None) -> Activation:
        function, defaults = _ACTIVATIONS[name.lower()]
        values = [next(*pair) for pair in zip(given, defaults, strict=False)]
        return lambda b, x: function(b, x if clip is None else _clamp(b, x, -clip, clip), *values)

    # The clip bounds the gates' sums, and so not the memory that an LSTM's third function sees.
    flat = [bound(name, c.get("clip") if n % count < 2 else None) for n, name in enumerate(names)]
    return [flat[first : first + count] for first in range(0, len(flat), count)]


def _cell(
    c: Call, x: Value, part: Callable[[int], Value], functions: list[Activation]
) -> tuple[recurrent.Cell, Value]:
    """One direction's cell and projected inputs. `part` gives its share of an input."""
    b, weights = c.b, part(2)
    biases = recurrent.split(b, part(3), "wr", 0) if c.has(3) else {}
    if c.op_type == "GRU":
        resets_product = bool(c["linear_before_reset"])
        cell = recurrent.GruCell(weights, biases.get("r"), "zrn", resets_product, *functions)
        return cell, recurrent.project(b, x, part(1), biases.get("w"))
    projected = recurrent.project(b, x, part(1), b.add(*biases.values()) if biases else None)
    if c.op_type == "RNN":
        return recurrent.PlainCell(weights, *functions), projected
    peepholes = recurrent.split(b, part(7), "iof", 0) if c.has(7) else None
    couples = bool(c["input_forget"])
    return recurrent.LstmCell(weights, "iofg", None, peepholes, couples, *functions), projected


def _checked_inputs(c: Call, directions: int, order: tuple[int, ...]) -> dict[int, Value]:
    """The float inputs by position, widened, with time or the direction first."""
    b = c.b
    given = [n for n in range(c.input_count) if n != 4 and c.has(n)]
    inputs = {n: composites.widen(b, c.tensor(n)) for n in given}
    for n, x in inputs.items():
        if b.rank(x) != (2 if n in (3, 7) else 3):
            raise InvalidOp(f"input {n} cannot be {b.type(x)}")
        inputs[n] = b.transpose(x, order) if n in (0, 5, 6) else x
    (_, batch, features), size = b.shape(inputs[0]), c.get("hidden_size") or b.shape(inputs[2])[2]
    rows = _GATES[c.op_type] * size
    states = (batch, size)
    shapes = {
        1: (rows, features),
        2: (rows, size),
        3: (2 * rows,),
        5: states,
        6: states,
        7: (3 * size,),
    }
    for n in given[1:]:
        shape = (directions, *shapes[n])
        for found, wanted in zip(b.shape(inputs[n]), shape, strict=True):
            c.require_equal(found, wanted, f"input {n} has a size of {{}} where it needs {{}}")
        inputs[n] = b.reshape(inputs[n], shape)
    zeros = b.full((directions, *states), 0, b.dtype(inputs[0]))
    return {5: zeros, 6: zeros} | inputs


def _lengths(c: Call, x: Value) -> Value | None:
    if not c.has(4):
        return None
    b, (steps, batch, _) = c.b, c.b.shape(x)
    lengths = b.cast(b.reshape(c.tensor(4), [batch]), I64)
    fits = b.apply("and", b.apply("le", 0, lengths), b.apply("le", lengths, b.from_dim(steps)))
    b.require(fits, "sequence_lens must lie between 0 and the input's length, {}", steps)
    return lengths


@converts("RNN", "GRU", "LSTM")
def _layer(c: Call) -> list[Value]:
    b, is_batch_first = c.b, bool(c.get("layout"))
    reversals = _REVERSED[choice(c, "direction", *_REVERSED)]
    order = (1, 0, 2) if is_batch_first else (0, 1, 2)
    inputs = _checked_inputs(c, len(reversals), order)
    lengths, outputs, finals = _lengths(c, inputs[0]), [], []
    for n, functions in enumerate(_activations(c, len(reversals))):

        def part(position: int, direction: int = n) -> Value:
            return component(b, inputs[position], 0, direction)

        cell, projected = _cell(c, inputs[0], part, functions)
        initial = [part(5), part(6)] if c.op_type == "LSTM" else [part(5)]
        output, final = recurrent.run(b, cell, projected, initial, reversals[n], lengths)
        outputs.append(b.transpose(output, order))
        finals.append(final)
    results = [recurrent.stack(b, outputs, 1 + is_batch_first)]
    results += [recurrent.stack(b, each, int(is_batch_first)) for each in zip(*finals, strict=True)]
    return [b.cast(result, c.input_dtype(0)) for result in results]
