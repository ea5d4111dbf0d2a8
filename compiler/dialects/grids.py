"""Grid functions: the kernels that users write.

A `func.call` of one runs it once for each program of a grid. Its first three arguments are the
grid's sizes, and the others are scalars, flat arrays and constant tensors. It returns the arrays
that it writes, and the call gives what they hold once every program has ended.
"""

from collections.abc import Iterator

from mlir import ir

from tensorc.dialects import traversal, types
from tensorc.dialects.diagnostics import LocatedError
from tensorc.dialects.ops.grids import GRID_RANK, SCATTERED, WINDOWED, WRITES

GRID = "tc.grid"
"""A function attribute: this private function is one program of a grid."""
UNCHECKED = "tc.unchecked"
"""An attribute of a grid function: it makes no checks at run time."""
IN_PLACE = "tc.in_place"
"""An attribute of an entry point's argument: the caller lets its memory be overwritten."""

MAX_PROGRAMS = 2**31 - 1
MAX_ARRAY = 2**40
"""In elements. With `MAX_ACCESS`, it keeps the arithmetic of bounds checks from wrapping."""

ACCESSES = (*SCATTERED, *WINDOWED)


def functions(module: ir.Module) -> list[ir.Operation]:
    return [op for op in traversal.functions(module) if GRID in op.attributes]


def is_launch(op: ir.Operation) -> bool:
    return bool(op.name == "func.call" and GRID in traversal.callee(op).attributes)


def launches(module: ir.Module, function: ir.Operation) -> list[ir.Operation]:
    calls = (op for op in traversal.walk(module.operation) if op.name == "func.call")
    name = traversal.symbol_name(function)
    return [call for call in calls if call.attributes["callee"].value == name]


def written(function: ir.Operation) -> list[int]:
    """For each result, the position of the argument that it is."""
    return [int(x.arg_number) for x in traversal.terminator(traversal.body(function)).operands]


def is_array(value: ir.Value) -> bool:
    """Whether an argument is passed by its address."""
    return bool(types.is_tensor(value.type) and value.type.rank)


def verify(function: ir.Operation) -> None:
    """What the passes and the back ends take for granted. `function` is any entry point too."""
    for op, reason in _problems(function) if GRID in function.attributes else _misplaced(function):
        raise LocatedError(op.location, reason)


def _misplaced(function: ir.Operation) -> Iterator[tuple[ir.Operation, str]]:
    for op in traversal.walk(function):
        if op.name in (*ACCESSES, "tc.program_id", "tc.window", "tc.assembly"):
            yield op, f"{op.name} belongs in a grid function"


def _problems(function: ir.Operation) -> Iterator[tuple[ir.Operation, str]]:
    block = traversal.body(function)
    arguments, results = list(block.arguments), list(traversal.terminator(block).operands)
    arrays = set(filter(is_array, arguments))
    counts = [x.type for x in arguments[:GRID_RANK]]
    if not traversal.is_private(function) or counts != [ir.IndexType.get()] * GRID_RANK:
        yield function, "a grid function is private, and takes three of type index first"
    if len(arrays.intersection(results)) < len(results):
        yield function, "a grid function returns some of its arrays, each once"
    for op in traversal.walk(function):
        if op.name in ("func.call", "tc.extern"):
            yield op, "a kernel cannot launch another kernel, or call a foreign function"
        if op.name in ACCESSES and op.operands[0] not in (results if op.name in WRITES else arrays):
            yield op, f"{op.name} needs an array of the function, which it returns if it is written"
        may_see_writes = op.name in (*ACCESSES, "tensor.dim", "func.return")
        if not may_see_writes and not set(results).isdisjoint(op.operands):
            yield op, "an array that is written can be read only by loads"
        for result in op.results:
            if types.static_shape(result.type) is None:
                yield op, "a tensor in a kernel needs a static shape; make its size a tc.constexpr"
