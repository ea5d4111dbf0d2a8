"""Checks of the arguments that layers and their functions share."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorc.nn import modes
from tensorc.nn.eager import is_float


def expect_floats(name: str, *arrays: Any) -> None:
    dtypes = [getattr(x, "dtype", type(x).__name__) for x in arrays if x is not None]
    if len(set(dtypes)) > 1 or not isinstance(dtypes[0], np.dtype) or not is_float(dtypes[0]):
        found = ", ".join(map(str, dtypes))
        raise TypeError(f"{name} takes NumPy arrays of one float dtype, got {found}")


def expect_shape(what: str, shape: Sequence[Any], wanted: Sequence[Any]) -> None:
    """Exactly, so a size that would broadcast is an error too. Dynamic ones are checked later."""
    pairs = list(zip(shape, wanted, strict=False))
    if len(shape) != len(wanted) or any(type(a) is type(b) is int and a != b for a, b in pairs):
        raise ValueError(f"{what} needs the shape {list(wanted)}, got {list(shape)}")
    for found, size in pairs:
        if not type(found) is type(size) is int:
            modes.tracer().require_equal(found, size, f"{what} has a size of {{}}, not {{}}")


def pair_of(value: int | Sequence[int], name: str, least: int) -> tuple[int, ...]:
    sizes = tuple(map(operator.index, value if isinstance(value, Sequence) else [value]))
    if len(sizes) not in (1, 2) or min(sizes) < least:
        raise ValueError(f"{name} is one or two integers of at least {least}, got {value!r}")
    return sizes * (2 // len(sizes))


def margins_of(
    padding: str | int | Sequence[int],
    taps: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
) -> tuple[Sequence[int], Sequence[int]]:
    """The padding before and after each axis."""
    if not isinstance(padding, str):
        return pair_of(padding, "padding", 0), pair_of(padding, "padding", 0)
    if padding not in ("same", "valid") or (padding == "same" and set(strides) != {1}):
        raise ValueError(f"padding is a size, 'valid', or 'same' with stride 1; got {padding!r}")
    totals = [(n - 1) * step * (padding == "same") for n, step in zip(taps, dilations, strict=True)]
    return [total // 2 for total in totals], [total - total // 2 for total in totals]
