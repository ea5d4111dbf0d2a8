"""`nn.RNN`, `nn.GRU` and `nn.LSTM`, as loops: ATen's ops, and the one in `stand_ins`."""

import functools
from collections.abc import Sequence

from tensorc.dialects import recurrent
from tensorc.dialects.builder import Value
from tensorc.dialects.windows import component
from tensorc.frontends.torch.calls import Call, converts
from tensorc.frontends.torch.stand_ins import CELLS


def _direction(
    c: Call, cell: str, x: Value, params: Sequence[Value], has_biases: bool
) -> tuple[recurrent.Cell, Value]:
    """The cell and the projected inputs."""
    b = c.b
    of_input, of_hidden, *others = map(c.widened, params)
    input_bias, hidden_bias, *projection = others if has_biases else (None, None, *others)
    if cell == "gru":
        projected = recurrent.project(b, x, of_input, input_bias)
        return recurrent.GruCell(of_hidden, hidden_bias, "rzn"), projected
    projected = recurrent.project(b, x, of_input, b.add(*others[:2]) if has_biases else None)
    if cell == "lstm":
        return recurrent.LstmCell(of_hidden, "ifgo", next(iter(projection), None)), projected
    activation = recurrent.tanh if cell == "rnn_tanh" else recurrent.relu
    return recurrent.PlainCell(of_hidden, activation), projected


@converts("recurrent")
def _layers(
    c: Call,
    cell: str,
    x: Value,
    hx: Value | Sequence[Value],
    params: Sequence[Value],
    has_biases: bool,
    num_layers: int,
    bidirectional: bool,
    batch_first: bool,
    dropout: float = 0,
    train: bool = False,
) -> list[Value]:
    """`limits` has refused a dropout that takes effect."""
    b, order = c.b, (1, 0, 2) if batch_first else (0, 1, 2)
    states = [c.widened(state) for state in (hx if isinstance(hx, Sequence) else [hx])]
    directions = 2 if bidirectional else 1
    share = len(params) // (num_layers * directions)
    x, finals = b.transpose(c.widened(x), order), []
    for layer in range(num_layers):
        outputs = []
        for direction in range(directions):
            n = layer * directions + direction
            step, projected = _direction(
                c, cell, x, params[n * share : (n + 1) * share], has_biases
            )
            initial = [component(b, state, 0, n) for state in states]
            output, final = recurrent.run(b, step, projected, initial, reverse=direction == 1)
            outputs.append(output)
            finals.append(final)
        x = b.concat(outputs, 2)
    return [
        b.transpose(x, order),
        *(recurrent.stack(b, each) for each in zip(*finals, strict=True)),
    ]


for _cell in CELLS:
    converts(f"{_cell}.input")(functools.partial(_layers, cell=_cell))
