"""How large a program may be. docs/limits.md lists these with the limits of each file format."""

from tensorc.dialects.diagnostics import InvalidOp

MAX_OPS = 200_000
"""On tensors, in one entry point as a frontend builds it, or in one `.mlir` file."""
MAX_CONSTANT_ELEMENTS = 2**20
"""Of a constant in the IR, which becomes part of the code."""


def check_op_count(count: int) -> None:
    if count > MAX_OPS:
        raise InvalidOp(
            f"the program has more than the limit of {MAX_OPS:,} ops; "
            "write what repeats as a loop over a range or an array, or split the program"
        )


def check_constant(elements: int) -> None:
    if elements > MAX_CONSTANT_ELEMENTS:
        raise InvalidOp(
            f"a constant of {elements:,} elements is above the limit of {MAX_CONSTANT_ELEMENTS:,}; "
            "name it with tc.weight, or make it with tc.broadcast"
        )
