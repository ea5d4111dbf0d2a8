"""The Merkle tree of examples/kernels in torch, whose int64 holds a product of two elements."""

import numpy as np
import torch
from torch import Tensor

MODULUS, DEGREE = 2**31 - 2**27 + 1, 7
_generator = np.random.default_rng(0)
FULL, PARTIAL, DIAGONAL = (_generator.integers(1, MODULUS, shape) for shape in [(8, 16), 13, 16])


def _power(x: Tensor) -> Tensor:
    cube = x * x % MODULUS * x % MODULUS
    return cube * cube % MODULUS * x % MODULUS


def _mix(states: Tensor) -> Tensor:
    fours = states.view(-1, 4, 4)
    mixed = fours.sum(2, keepdim=True) + fours + 2 * fours.roll(-1, 2)
    return (mixed + mixed.sum(1, keepdim=True)).view(-1, 16) % MODULUS


def merkle_tree(leaves: Tensor) -> Tensor:
    full, diagonal = (torch.tensor(x, device=leaves.device) for x in (FULL, DIAGONAL))

    def full_rounds(states: Tensor, constants: Tensor) -> Tensor:
        for row in constants:
            states = _mix(_power((states + row) % MODULUS))
        return states

    levels = [leaves]
    while len(levels[0]) > 1:
        states = full_rounds(_mix(levels[0].reshape(-1, 16)), full[:4])
        for constant in PARTIAL.tolist():
            states[:, 0] = _power((states[:, 0] + constant) % MODULUS)
            states = (states * diagonal + states.sum(1, keepdim=True)) % MODULUS
        levels.insert(0, full_rounds(states, full[4:])[:, :8])
    return torch.cat([leaves.new_zeros(1, 8), *levels])
