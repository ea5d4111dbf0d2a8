"""From a row of logits to a token: temperature, then top-k, then top-p.

This runs between two steps of the model, so it never sorts or scans the whole vocabulary.
"""

import math
import numbers
import random

import numpy as np
import numpy.typing as npt

from tensorc.llm.settings import whole_number
from tensorc.runtime.errors import Error, InputError

Floats = npt.NDArray[np.float32]
Indices = npt.NDArray[np.intp]

_BLOCK = 512
_STRIDE = 16
_LEAST_EXPONENT = -80
"""Lower ones give subnormal weights, which are slow and as good as never drawn."""
_TEMPERATURES = (1e-30, 1e30)
"""Beyond these the distribution no longer changes, and float32 would overflow."""


class Sampler:
    def __init__(
        self,
        temperature: float = 0,
        top_k: int | None = None,
        top_p: float = 1,
        seed: int | None = None,
    ) -> None:
        if not _is_real(temperature) or not 0 <= temperature < math.inf:
            raise InputError(f"temperature must be finite and not negative, got {temperature!r}")
        if not _is_real(top_p) or not 0 < top_p <= 1:
            raise InputError(f"top_p must be above 0 and at most 1, got {top_p!r}")
        self._temperature = float(temperature) and float(np.clip(temperature, *_TEMPERATURES))
        self._top_k = 0 if top_k is None else whole_number("top_k", top_k, 0)
        self._top_p = float(top_p)
        self._random = random.Random(None if seed is None else whole_number("seed", seed, 0))

    def __call__(self, logits: Floats) -> int:
        # A NaN anywhere is what argmax finds.
        best = int(logits.argmax())
        highest = float(logits[best])
        if not math.isfinite(highest):
            raise Error(f"the model gave a logit of {highest}: its weights are damaged or overflow")
        if self._temperature == 0:
            return best
        tokens = _highest(logits, self._top_k) if 0 < self._top_k < len(logits) else None
        weights = (logits if tokens is None else logits[tokens]) - np.float32(highest)
        np.maximum(weights, _LEAST_EXPONENT * self._temperature, out=weights)
        weights *= 1 / self._temperature
        np.exp(weights, out=weights)
        drawn = self._draw(weights) if self._top_p == 1 else self._draw_from_nucleus(weights)
        return drawn if tokens is None else int(tokens[drawn])

    def _draw_from_nucleus(self, weights: Floats) -> int:
        """A token is in the nucleus if the likelier ones hold less than top-p between them.

        If a drawn one is not, those likelier ones contain the nucleus, so draw again among them.
        """
        limit = self._top_p * float(weights.sum())
        tokens: Indices | None = None
        while True:
            drawn = self._draw(weights)
            likelier = np.flatnonzero(weights > weights[drawn])
            weights = weights[likelier]
            if float(weights.sum()) < limit:
                return drawn if tokens is None else int(tokens[drawn])
            tokens = likelier if tokens is None else tokens[likelier]

    def _draw(self, weights: Floats) -> int:
        """A block, then a token in it: sums are vectorised, and running sums are not."""
        start = 0
        if len(weights) > _BLOCK:
            sums = np.add.reduceat(weights, np.arange(0, len(weights), _BLOCK))
            start = self._draw(sums) * _BLOCK
        ends = weights[start : start + _BLOCK].cumsum(dtype=np.float64)
        return start + int(ends.searchsorted(self._random.random() * ends[-1]))


def _is_real(value: object) -> bool:
    return isinstance(value, numbers.Real)


def _highest(logits: Floats, count: int) -> Indices:
    """The `count` highest, with any that tie with the last."""
    sample = logits[::_STRIDE] if count * _STRIDE <= len(logits) else logits
    tokens = np.flatnonzero(logits >= np.partition(sample, -count)[-count])
    kept = logits[tokens]
    return np.extract(kept >= np.partition(kept, -count)[-count], tokens)
