"""The online softmax: weighted sums over some of the keys, which more keys can be added to."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from mlir.dialects import llvm

from tensorc.dialects import num
from tensorc.dialects.num import Num
from tensorc.lowering import elements
from tensorc.lowering.gpu.attention.form import Attention
from tensorc.lowering.kernels.lanes import joined, scalars

HEADROOM = 4
"""Doublings by which a rounded weight may exceed 1, which spares most tiles the rescaling."""
SAFE_EXPONENT = 256
"""Up to here a scaled peak is rounded by far less than the weights are."""


@dataclass(frozen=True)
class Partial:
    """One row, or a lane's part of it. Each weight is exp(score - peak)."""

    peak: Num
    """Near the highest score, and never -inf. A NaN score shows in the others."""
    total: Num
    sums: list[Num]

    @staticmethod
    def of(values: Sequence[Num]) -> Partial:
        return Partial(values[0], values[1], list(values[2:]))

    @property
    def values(self) -> list[Num]:
        return [self.peak, self.total, *self.sums]


class Softmax:
    def __init__(self, attention: Attention, is_rounded: bool) -> None:
        """With `is_rounded`, the weights keep 11 bits or fewer, so the native exp2 will do."""
        self._attention, self._is_rounded = attention, is_rounded
        scale = attention.scale
        self.takes_products = is_rounded and scale is not None and 2**-32 <= scale <= 1
        """Whether the scale is applied here, in the one multiplication before exp2."""
        self._rate = math.log2(math.e) if is_rounded else 1.0
        if self.takes_products and scale is not None:
            self._rate *= scale

    def empty(self, widths: Sequence[int | None]) -> Partial:
        element = elements.register_type(self._attention.wide)
        lowest = num.constant(float(np.finfo(self._attention.wide).min), element)
        return Partial(lowest, lowest.like(0), [num.constant(0, element, n) for n in widths])

    def is_stale(self, partial: Partial, highest: Num) -> Num:
        """Whether scores up to `highest` need `raised`, and their peak subtracted exactly."""
        if not self._is_rounded:
            return highest > partial.peak
        is_huge = abs(partial.peak) > SAFE_EXPONENT / self._rate
        return (highest - partial.peak > HEADROOM / self._rate) | is_huge

    def raised(self, partial: Partial, highest: Num) -> Partial:
        peak = maximum(partial.peak, highest)
        factor = self._exp((partial.peak - peak) * self._rate)
        return Partial(peak, partial.total * factor, [x * factor for x in partial.sums])

    def offset(self, peak: Num) -> Num:
        return peak * -self._rate

    def weight(self, score: Num, offset: Num) -> Num:
        return self._exp(score.multiply_add(self._rate, offset))

    def joined(self, first: Partial, second: Partial) -> Partial:
        first, second = self.raised(first, second.peak), self.raised(second, first.peak)
        sums = [x + y for x, y in zip(first.sums, second.sums, strict=True)]
        return Partial(first.peak, first.total + second.total, sums)

    def means(self, partial: Partial) -> list[Num]:
        share = self._attention.share(partial.total)
        return [x * share for x in partial.sums]

    def _exp(self, x: Num) -> Num:
        if not self._is_rounded:
            return x.apply("math.exp")
        # llvm.exp2 takes three more instructions, for the sake of subnormal results.
        is_nvidia = self._attention.kernel.target.is_nvidia
        name = "llvm.nvvm.ex2.approx.ftz.f32" if is_nvidia else "llvm.amdgcn.exp2.f32"
        each = [
            Num(llvm.CallIntrinsicOp(x.element, name, [y.value], [], []).result) for y in scalars(x)
        ]
        return joined(each) if x.lanes else each[0]


def maximum(x: Num, y: Num) -> Num:
    """One instruction, which ignores a NaN."""
    return x.apply("llvm.intr.maxnum", y)
