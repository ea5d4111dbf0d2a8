"""The ops of a grid function: its program's id, and accesses to the flat arrays that it is given.

Unlike every other tensor, such an array is memory, which other programs see and change. So its
accesses keep their order, and the op's NumPy meaning writes to its operand.
"""

from typing import Any

import numpy as np
from mlir import ir

from tensorc.dialects import types
from tensorc.dialects.diagnostics import InvalidOp
from tensorc.dialects.dims import Shape
from tensorc.dialects.num import Num
from tensorc.dialects.records import Kind, Needs, Param, define
from tensorc.dialects.structured import Linalg
from tensorc.dialects.types import BOOL, I64, Array, TensorType

Ints = tuple[int, ...]

GRID_RANK = 3
MAX_ACCESS = 2**20
"""Elements of one load or store."""
MAX_ASSEMBLY_OPERANDS = 3

SCATTERED = ("tc.load", "tc.store", "tc.atomic_add")
WINDOWED = ("tc.load_window", "tc.store_window")
WRITES = ("tc.store", "tc.atomic_add", "tc.store_window")
IN_BOUNDS = "tc.in_bounds"
"""An attribute of a `tensor.extract` whose index needs no clamp."""


def _infer_program_id(needs: Needs, axis: int) -> str:
    needs.that(0 <= axis < GRID_RANK, f"a grid has the axes 0, 1 and 2, got {axis}")
    return "index"


def _outside_a_grid(axis: int) -> int:
    raise InvalidOp("tc.program_id belongs in a grid function")


define(
    name="tc.program_id",
    summary="In a grid function: this program's position along `axis`, as an `index`.",
    kind=Kind.HOST,
    operands=(),
    params={"axis": Param.INT},
    infer=_infer_program_id,
    reference=_outside_a_grid,
)


def _infer_block(needs: Needs, array: TensorType, values: TensorType) -> TensorType:
    needs.that(array.rank == 1, f"an array is flat, got {array}")
    needs.that(array.dtype == values.dtype, f"an access needs one dtype, got {array} and {values}")
    is_small = isinstance(values.size, int) and values.size <= MAX_ACCESS
    needs.that(is_small, f"an access has a static shape, of at most 2**20 elements; got {values}")
    return values


def _infer_scattered(
    needs: Needs, array: TensorType, offsets: TensorType, mask: TensorType, values: TensorType
) -> TensorType:
    is_alike = (offsets, mask) == (TensorType(values.shape, I64), TensorType(values.shape, BOOL))
    needs.that(is_alike, f"{values} needs int64 offsets and a bool mask of its shape")
    return _infer_block(needs, array, values)


def _infer_store(needs: Needs, *operands: TensorType) -> None:
    _infer_scattered(needs, *operands)


def _infer_atomic_add(needs: Needs, array: TensorType, *operands: TensorType) -> TensorType:
    message = f"an atomic addition needs numbers of 32 or 64 bits, got {array.dtype}"
    needs.that(array.dtype.itemsize >= 4, message)
    return _infer_scattered(needs, array, *operands)


def _active(array: Array, offsets: Array, mask: Array) -> Array:
    active: Array = np.asarray(offsets)[mask]
    for offset in active[(active < 0) | (active >= array.size)]:
        raise InvalidOp(f"offset {offset} is out of bounds for an array of {array.size} elements")
    return active


def _load(array: Array, offsets: Array, mask: Array, other: Array) -> Array:
    result = np.array(other)
    result[mask] = array[_active(array, offsets, mask)]
    return result


def _store(array: Array, offsets: Array, mask: Array, values: Array) -> None:
    array[_active(array, offsets, mask)] = np.asarray(values)[mask]


def _atomic_add(array: Array, offsets: Array, mask: Array, values: Array) -> Array:
    before, result = [], np.zeros_like(values)
    for offset, value in zip(_active(array, offsets, mask), np.asarray(values)[mask], strict=True):
        before.append(array[offset])
        array[offset] += value
    result[mask] = before
    return result


define(
    name="tc.load",
    summary="In a grid function: `array[offsets]` where `mask` holds, else `other`.",
    kind=Kind.HOST,
    operands=("array", "offsets", "mask", "other"),
    infer=_infer_scattered,
    reference=_load,
    has_effect=True,
)

define(
    name="tc.store",
    summary="In a grid function: writes `values` to `array[offsets]` where `mask` holds.",
    kind=Kind.HOST,
    operands=("array", "offsets", "mask", "values"),
    infer=_infer_store,
    reference=_store,
    has_effect=True,
    has_result=False,
)

define(
    name="tc.atomic_add",
    summary="In a grid function: adds `values` to `array[offsets]` where `mask` holds. Gives what "
    "each element was before, or 0.",
    kind=Kind.HOST,
    operands=("array", "offsets", "mask", "values"),
    infer=_infer_atomic_add,
    reference=_atomic_add,
    has_effect=True,
)


def _infer_windowed(
    needs: Needs, array: TensorType, values: TensorType, starts: Shape, **axes: Shape
) -> TensorType:
    is_complete = len(starts) == 1 and all(len(x) == values.rank > 0 for x in axes.values())
    needs.that(is_complete, f"a window needs one start, and {', '.join(axes)} for each axis")
    return _infer_block(needs, array, values)


def _infer_store_window(
    needs: Needs, array: TensorType, values: TensorType, starts: Shape, **axes: Shape
) -> None:
    _infer_windowed(needs, array, values, starts, **axes)


def _spelled_out(
    shape: Ints, starts: Ints, strides: Ints, low: Ints, high: Ints
) -> tuple[Array, Array]:
    """The offsets and the mask that a window stands for."""
    index = np.moveaxis(np.indices(shape), 0, -1)
    mask = np.asarray(((low <= index) & (index < high)).all(-1))
    return starts[0] + index @ np.array(strides), mask


_WINDOW = dict.fromkeys(["starts", "strides", "low", "high"], Param.DIMS)

define(
    name="tc.load_window",
    summary="`tc.load` at `starts[0]` plus `strides[i]` for each step along axis `i`, masked to "
    "the steps from `low[i]` up to `high[i]`. Unchecked.",
    kind=Kind.HOST,
    operands=("array", "other"),
    params=_WINDOW,
    infer=_infer_windowed,
    reference=lambda array, other, **window: _load(
        array, *_spelled_out(other.shape, **window), other
    ),
    has_effect=True,
)

define(
    name="tc.store_window",
    summary="`tc.store` where `tc.load_window` would read. Unchecked.",
    kind=Kind.HOST,
    operands=("array", "values"),
    params=_WINDOW,
    infer=_infer_store_window,
    reference=lambda array, values, **window: _store(
        array, *_spelled_out(values.shape, **window), values
    ),
    has_effect=True,
    has_result=False,
)


def _infer_window(
    needs: Needs, array: TensorType, starts: Shape, strides: Shape, shape: Ints
) -> TensorType:
    return _infer_windowed(needs, array, TensorType(shape, array.dtype), starts, strides=strides)


def _window(array: Array, starts: Ints, strides: Ints, shape: Ints) -> Array:
    offsets, mask = _spelled_out(shape, starts, strides, (0,) * len(shape), shape)
    return _load(array, offsets, mask, np.zeros(shape, array.dtype))


def _lower_window(
    linalg: Linalg, result: TensorType, array: ir.Value, starts: Shape, strides: Shape, shape: Ints
) -> ir.Value:
    start, *steps = map(linalg.index, (*starts, *strides))

    def read() -> Num:
        offset = sum((linalg.position(axis) * step for axis, step in enumerate(steps)), start)
        element = linalg.extract(array, [offset])
        [use] = offset.value.uses
        use.owner.attributes[IN_BOUNDS] = ir.UnitAttr.get()
        return element

    return linalg.map(result, [], read)


define(
    name="tc.window",
    summary="`tc.load_window` with no mask, from an array that nothing writes. Unchecked.",
    kind=Kind.VIEW,
    operands=("array",),
    params={"starts": Param.DIMS, "strides": Param.DIMS, "shape": Param.INTS},
    infer=_infer_window,
    reference=_window,
    lower=_lower_window,
)


def _infer_assembly(
    needs: Needs, portable: TensorType, *operands: TensorType, count: int, **_: str
) -> TensorType:
    needs.that(1 <= count <= MAX_ASSEMBLY_OPERANDS, f"assembly takes 1 to 3 operands, got {count}")
    for operand in (portable, *operands):
        is_register = operand.dtype.itemsize >= 4
        needs.that(is_register, f"assembly needs numbers of 32 or 64 bits, got {operand.dtype}")
        needs.same_shape(portable.shape, operand.shape, "assembly needs equal shapes")
    return portable


def _lower_assembly(
    linalg: Linalg, result: TensorType, *operands: ir.Value, count: int, ptx: str, amdgcn: str
) -> Any:
    """To a placeholder, which has the portable result first and no constraints yet."""

    def emit(*elements: Num) -> Num:
        texts = {
            "asm_string": ir.StringAttr.get(ptx or amdgcn),
            "constraints": ir.StringAttr.get(""),
        }
        values = [element.value for element in elements]
        element = types.signless_type(result.dtype)
        return Num(ir.Operation.create("llvm.inline_asm", [element], values, texts).result)

    return linalg.map(result, operands[: 1 + count], emit)


define(
    name="tc.assembly",
    summary="`portable`, which a GPU computes instead by `ptx` or `amdgcn`, where that is not "
    "empty, from the first `count` of `x`, `y` and `z`.",
    kind=Kind.ELEMENTWISE,
    operands=("portable", "x", "y", "z"),
    params={"count": Param.INT, "ptx": Param.TEXT, "amdgcn": Param.TEXT},
    infer=_infer_assembly,
    reference=lambda portable, *operands, **params: portable,
    lower=_lower_assembly,
)
