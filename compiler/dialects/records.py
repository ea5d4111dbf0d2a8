"""One op, one record: operands, parameters, type rule, NumPy meaning and lowering.

The IRDL definition, verifier, interpreter, constant folder and op reference all read `OPS`.
"""

import enum
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from tensorc.dialects import dims
from tensorc.dialects.diagnostics import InvalidOp
from tensorc.dialects.dims import Dim, Shape
from tensorc.dialects.types import TensorType, format_shape

MOST_MIXED_OPERANDS, MOST_MIXED_RESULTS = 32, 16
"""IRDL gives all of a variadic list one type, so a mixed list is this many optional values. Saved
modules spell out which of them are present."""


class Param(enum.Enum):
    """The type of an op's parameter, which is stored as an attribute."""

    INT = "integer"
    INTS = "integers"
    FLOAT = "float"
    BOOL = "bool"
    TEXT = "string"
    DTYPE = "element type"
    ARRAY = "dense tensor"
    DIMS = "sizes"
    """A list in which each `"?"` stands for the next `index` operand."""


class Kind(enum.Enum):
    """How an op reads its operands, which is what fusion needs to know."""

    DATA = "stored data"
    GENERATOR = "computed from the position alone"
    ELEMENTWISE = "element-wise"
    VIEW = "rearranges one operand"
    REDUCTION = "reduction"
    CONTRACTION = "contraction"
    IRREGULAR = "irregular"
    HOST = "runs in the host function"


@dataclass(frozen=True)
class Condition:
    """`value == 0` or `value >= 0`, left to run time. `message` has a `{}` for each of `shown`."""

    value: Dim
    is_equality: bool
    message: str
    shown: tuple[Dim, ...]


@dataclass
class Needs:
    """What a type rule requires of sizes. Disproved is an error; unproved is a condition."""

    conditions: list[Condition] = field(default_factory=list)

    def that(self, holds: bool, message: str) -> None:
        if not holds:
            raise InvalidOp(message)

    def zero(self, value: Dim, message: str, *shown: Dim) -> None:
        if value != 0:
            disproved = dims.is_nonnegative(value - 1) or dims.is_nonnegative(-value - 1)
            self._defer(Condition(value, True, message, shown), disproved)

    def nonnegative(self, value: Dim, message: str, *shown: Dim) -> None:
        if not dims.is_nonnegative(value):
            # A symbolic index into an empty axis is no fault in a loop that never runs.
            is_known = all(isinstance(dim, int) for dim in (value, *shown))
            self._defer(Condition(value, False, message, shown), is_known)

    def sizes(self, shape: Shape) -> None:
        for size in shape:
            self.nonnegative(size, "a size cannot be negative, got {}", size)

    def same_size(self, left: Dim, right: Dim, what: str) -> Dim:
        self.zero(left - right, what + ", got {} and {}", left, right)
        return right if isinstance(right, int) else left

    def same_shape(self, left: Shape, right: Shape, what: str) -> Shape:
        if left == right:
            return left
        pairs = list(zip(left, right, strict=False))
        clash = any(a != b and isinstance(a - b, int) for a, b in pairs)
        found = f"{what}, got {format_shape(left)} and {format_shape(right)}"
        self.that(len(left) == len(right) and not clash, found)
        return tuple(self.same_size(a, b, what) for a, b in pairs)

    def axes(self, axes: tuple[int, ...], rank: int) -> None:
        valid = len(set(axes)) == len(axes) and all(0 <= axis < rank for axis in axes)
        self.that(valid, f"axes {list(axes)} must be distinct and below the rank, {rank}")

    def _defer(self, condition: Condition, disproved: bool) -> None:
        self.that(not disproved, condition.message.format(*condition.shown))
        self.conditions.append(condition)


@dataclass(frozen=True, kw_only=True)
class OpDef:
    name: str
    summary: str
    kind: Kind
    operands: tuple[str, ...]
    """Names of the tensor operands. A last name that starts with `*` takes any number."""
    params: Mapping[str, Param] = field(default_factory=dict)
    infer: Callable[..., TensorType | str | tuple[TensorType, ...] | None]
    """(needs, *operand types, **params): a tensor type, a scalar type's name, or no result."""
    reference: Callable[..., Any]
    """(*arrays, **params): the op's meaning, in NumPy."""
    lower: Callable[..., Any] | None = None
    """(linalg builder, result type, *operands, **params): the op inside a kernel."""
    expand: Callable[..., Any] | None = None
    """(tc builder, *operands, **params): the op in terms of others, in place of `lower`."""
    costly: bool = False
    """Whether an element costs much more to compute again than to load."""
    has_effect: bool = False
    """Whether more than its results shows that it ran, so that it keeps its place."""
    has_result: bool = True
    has_mixed_lists: bool = False
    """Its operands and results are lists of any types. `infer` and `reference` give tuples."""


OPS: dict[str, OpDef] = {}


def each_result(inferred: Any) -> list[Any]:
    """What a type rule gave, as a list."""
    return list(inferred) if isinstance(inferred, tuple) else [] if inferred is None else [inferred]


def define(**fields: Any) -> None:
    record = OpDef(**fields)
    needs_code = record.kind not in (Kind.DATA, Kind.HOST)
    assert record.name not in OPS and (record.lower or record.expand or not needs_code)
    OPS[record.name] = record
