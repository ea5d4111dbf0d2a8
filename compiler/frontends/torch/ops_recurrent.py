"""`nn.RNN`, `nn.GRU` and `nn.LSTM`, as loops.

Export finds the shapes of ATen's recurrent ops by unrolling them, which is slow and fixes the
length. So while a module is exported, an op of ours with a shape rule stands in for them.
"""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from tensorc.dialects import recurrent
from tensorc.dialects.builder import Value
from tensorc.dialects.windows import component
from tensorc.frontends.torch.calls import Call, converts

_CELLS = ("lstm", "gru", "rnn_tanh", "rnn_relu")


@torch.library.custom_op("tensorc::recurrent", mutates_args=())
def _stand_in(
    cell: str,
    x: torch.Tensor,
    hx: list[torch.Tensor],
    params: list[torch.Tensor],
    has_biases: bool,
    num_layers: int,
    bidirectional: bool,
    batch_first: bool,
) -> list[torch.Tensor]:
    states = hx if cell == "lstm" else hx[0]
    options = (has_biases, num_layers, 0.0, False, bidirectional, batch_first)
    return [result.contiguous() for result in getattr(torch, cell)(x, states, params, *options)]


@_stand_in.register_fake
def _shapes(
    cell: str, x: torch.Tensor, hx: list[torch.Tensor], *options: Any
) -> list[torch.Tensor]:
    *_, bidirectional, _ = options
    outputs = x.new_empty((*x.shape[:2], hx[0].shape[2] * (2 if bidirectional else 1)))
    return [outputs, *(x.new_empty(state.shape) for state in hx)]


class _StandingIn(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        cell = next((name for name in _CELLS if func is getattr(torch, name)), None)
        # A packed sequence has its batch sizes first, and so a list in the fourth place.
        if cell and len(args) == 9 and isinstance(args[3], bool):
            x, hx, params, has_biases, layers, dropout, train, *layout = args
            if not (dropout and train):
                states = list(hx) if cell == "lstm" else [hx]
                return tuple(_stand_in(cell, x, states, list(params), has_biases, layers, *layout))
        return func(*args, **(kwargs or {}))


def kept_whole(module: torch.nn.Module) -> contextlib.AbstractContextManager[Any]:
    """Enter this to call `module` while it is exported."""
    has_layers = any(isinstance(part, torch.nn.RNNBase) for part in module.modules())
    return _StandingIn() if has_layers else contextlib.nullcontext()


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
    states = [c.widened(state) for state in ([hx] if isinstance(hx, Value) else hx)]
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


for _cell in _CELLS:
    converts(f"{_cell}.input")(functools.partial(_layers, cell=_cell))
