"""Whether two values agree, and if not, by how much they differ."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from mlir import ir

from tensorc.dialects import traversal, types
from tensorc.dialects.ops import OPS
from tensorc.dialects.records import Kind
from tensorc.dialects.types import Array, DType
from tensorc.runtime.errors import InputError

RELATIVE = {"float64": 1e-9, "float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2}
"""The default `rtol`, by the least precise float that a value is computed through."""
OUTLIER = 1000
"""An element this many times the lower quartile, as a mask is, does not count as typical."""


@dataclass(frozen=True)
class Difference:
    excess: float
    """The worst error as a multiple of what is allowed there."""
    text: str

    @property
    def matters(self) -> bool:
        return self.excess > 1


NONE = Difference(0, "no element differs")


def worst(differences: Iterable[Difference]) -> Difference:
    return max(differences, key=lambda found: found.excess, default=NONE)


@dataclass(frozen=True)
class Tolerance:
    """A float may be off by `atol + rtol * abs(expected)`. All else must be equal."""

    rtol: float | None = None
    atol: float | None = None
    """By default, `rtol` times the typical size of the expected elements."""
    tf32: bool = False

    def __post_init__(self) -> None:
        for name, value in (("rtol", self.rtol), ("atol", self.atol)):
            is_number = isinstance(value, int | float | np.floating)
            if value is not None and not (is_number and 0 <= value < math.inf):
                raise InputError(f"{name} must be a finite number, not negative; got {value!r}")

    def compare(self, found: Any, expected: Any, through: Iterable[DType] = ()) -> Difference:
        """`through` lists the dtypes in which `found` was computed."""
        found, expected = np.asarray(found), np.asarray(expected)
        kinds = [types.TensorType(x.shape, np.dtype(x.dtype.type)) for x in (found, expected)]
        if kinds[0] != kinds[1]:
            return Difference(math.inf, f"it is {kinds[0]}, not {kinds[1]}")
        dtype = kinds[0].dtype
        if not types.is_float(dtype):
            return _unequal(found, expected, found != expected, "")
        found, expected = found.astype(types.F64), expected.astype(types.F64)
        is_finite = np.isfinite(found) & np.isfinite(expected)
        is_same = (found == expected) | (np.isnan(found) & np.isnan(expected))
        if not (is_finite | is_same).all():
            return _unequal(found, expected, ~(is_finite | is_same), " in NaN or infinity")
        if is_same.all():
            return NONE
        rtol = self._relative([dtype, *through])
        atol = self.atol
        if atol is None:
            least = float(types.float_limits(dtype).smallest_normal)
            atol = rtol * max(_typical_size(expected), least)
        with np.errstate(all="ignore"):
            error, allowed = abs(found - expected), atol + rtol * abs(expected)
            excess = np.where(is_same, 0, error / allowed)
        at = np.unravel_index(np.argmax(excess), excess.shape)
        return Difference(
            float(excess[at]),
            f"{np.count_nonzero(excess > 1)} of {excess.size} elements are out of tolerance; "
            f"the worst{_place(at)} is {found[at]:.9g} for {expected[at]:.9g}, "
            f"an error of {error[at]:.3g} where {allowed[at]:.3g} is allowed",
        )

    def _relative(self, dtypes: list[DType]) -> float:
        if self.rtol is not None:
            return self.rtol
        if self.tf32 and types.F32 in dtypes:
            dtypes = [*dtypes, types.F16]
        return max(RELATIVE.get(dtype.name, 0) for dtype in dtypes)


def _unequal(found: Array, expected: Array, differs: Array, how: str) -> Difference:
    if not np.any(differs):
        return NONE
    at = np.unravel_index(np.argmax(differs), found.shape)
    return Difference(
        math.inf,
        f"{np.count_nonzero(differs)} of {found.size} elements differ{how}; "
        f"the first{_place(at)} is {found[at]} for {expected[at]}",
    )


def _place(index: tuple[Any, ...]) -> str:
    return f", at {list(map(int, index))}," if index else ""


def _typical_size(values: Array) -> float:
    """The root mean square of the finite elements that are neither zero nor outliers."""
    sizes = abs(values[np.isfinite(values) & (values != 0)])
    if not sizes.size:
        return 0
    quartile = float(np.quantile(sizes, 0.25, method="lower"))
    usual = sizes[sizes / OUTLIER <= quartile] / quartile
    return quartile * math.sqrt(np.mean(usual**2))


def dtypes_behind(values: Iterable[ir.Value]) -> set[DType]:
    """Those that anything is rounded to on the way to `values`. Stored data is exact."""
    pending = list(values)
    seen: set[ir.Operation] = set()
    found: set[DType] = set()
    while pending:
        op = traversal.defining_op(pending.pop())
        if op is None or op in seen:
            continue
        seen.add(op)
        for inner in (op, *traversal.walk(op)):
            pending += inner.operands
            if inner.name in OPS and OPS[inner.name].kind not in (Kind.DATA, Kind.VIEW):
                found.update(types.dtype_of(result.type) for result in inner.results)
    return found
