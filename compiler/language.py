"""What a `@tc.kernel` calls beside NumPy: `from tensorc import language as tl`.

Offsets count the elements of an array in row-major order, from 0. Offsets, masks and values are
broadcast together.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorc.dialects import types
from tensorc.dialects.grids import MAX_PROGRAMS
from tensorc.dialects.ops.grids import GRID_RANK, MAX_ASSEMBLY_OPERANDS
from tensorc.frontends.grids.parameters import flat_array
from tensorc.frontends.grids.tracing import current_kernel
from tensorc.frontends.numpy import calls, frames, operands, session, tracers

__all__ = [
    "assembly",
    "atomic_add",
    "load",
    "multiply_wide",
    "num_programs",
    "program_id",
    "store",
]


def program_id(axis: int) -> Any:
    """This program's position along an axis of the grid."""
    current_kernel("program_id")
    with frames.here():
        b = session.builder()
        position = b.create("tc.program_id", [], axis=_grid_axis(axis))
        return tracers.integer(b.dim(position), (0, MAX_PROGRAMS - 1))


def num_programs(axis: int) -> Any:
    """The size of an axis of the grid."""
    count = current_kernel("num_programs").counts[_grid_axis(axis)]
    return tracers.integer(session.builder().dim(count), (1, MAX_PROGRAMS))


def _grid_axis(axis: int) -> int:
    if not 0 <= operator.index(axis) < GRID_RANK:
        raise frames.refusal(f"a grid has the axes 0, 1 and 2, got {axis}")
    return operator.index(axis)


def load(array: Any, offsets: Any, mask: Any = None, other: Any = 0) -> Any:
    """The elements of `array` at `offsets` where `mask` holds, and `other` elsewhere."""
    return _access("load", array, offsets, mask, other)


def store(array: Any, offsets: Any, values: Any, mask: Any = None) -> None:
    """Write `values` where `mask` holds. They are converted as in NumPy's assignment."""
    _access("store", array, offsets, mask, values)


def atomic_add(array: Any, offsets: Any, values: Any, mask: Any = None) -> Any:
    """Add each of `values` in one indivisible step. Returns what was there before, or 0."""
    return _access("atomic_add", array, offsets, mask, values)


def _access(name: str, array: Any, offsets: Any, mask: Any, values: Any) -> Any:
    current_kernel(name)
    with frames.here():
        b, memory = session.builder(), flat_array(array)
        offsets, mask = operands.operand(offsets), operands.operand(True if mask is None else mask)
        if operands.form(offsets).dtype.kind not in "iu":
            raise frames.refusal(f"offsets must be integers, got {operands.form(offsets)}")
        if operands.form(mask).dtype != types.BOOL:
            raise frames.refusal(f"a mask must be of bools, got {operands.form(mask)}")
        pairs = ((offsets, types.I64), (mask, types.BOOL), (values, array.dtype))
        block = b.broadcast_together([operands.tensor(*pair) for pair in pairs])
        result = b.create(f"tc.{name}", [memory, *block])
        return None if result is None else operands.result(result)


def multiply_wide(x: Any, y: Any) -> tuple[Any, Any]:
    """The low and the high half of the full product of integers, each in their dtype."""
    low = x * y
    dtype = getattr(low, "dtype", None)
    if dtype is None or dtype.kind not in "iu":
        raise TypeError(f"multiply_wide needs NumPy integers, got {x!r} and {y!r}")
    x, y = (_converted(factor, dtype) for factor in (x, y))
    if dtype.itemsize < 8:
        wide = np.dtype(f"{dtype.kind}{2 * dtype.itemsize}")
        return low, (x.astype(wide) * y.astype(wide) >> 8 * dtype.itemsize).astype(dtype)
    (a, b), (c, d) = ((z.astype(np.uint64) >> 32, z.astype(np.uint64) & 2**32 - 1) for z in (x, y))
    middle = a * d + (b * d >> 32)
    high = (a * c + (middle >> 32) + (b * c + (middle & 2**32 - 1) >> 32)).astype(dtype)
    # Read as unsigned, a negative factor is 2**64 too large.
    return low, high if dtype.kind == "u" else high - (x >> 63 & y) - (y >> 63 & x)


def _converted(factor: Any, dtype: types.DType) -> Any:
    return factor.astype(dtype) if hasattr(factor, "dtype") else dtype.type(0) + factor


def assembly(portable: Callable[..., Any], *inputs: Any, ptx: str = "", amdgcn: str = "") -> Any:
    """`portable(*inputs)`, of which a GPU computes each element by its vendor's code, if given.

    In that code `$0` is the register of the result, and `$1` to `$3` are those of the inputs.
    """
    current_kernel("assembly")
    if not 1 <= len(inputs) <= MAX_ASSEMBLY_OPERANDS:
        raise frames.refusal(f"assembly takes 1 to 3 inputs, got {len(inputs)}")
    if not isinstance(ptx, str) or not isinstance(amdgcn, str):
        raise frames.refusal("ptx and amdgcn are strings")
    if any(map(operands.is_python, inputs)):
        raise frames.refusal("a Python number has no register's width; write np.int32(x) or so")
    found = calls.call(portable, *inputs)
    with frames.here():
        b = session.builder()
        values = b.broadcast_together(list(map(operands.tensor, (found, *inputs))))
        values += values[-1:] * (MAX_ASSEMBLY_OPERANDS - len(inputs))
        texts = {"ptx": ptx, "amdgcn": amdgcn}
        return operands.result(b.create("tc.assembly", values, count=len(inputs), **texts))
