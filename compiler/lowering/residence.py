"""Which tensors of a GPU program stay in host memory.

Sizes, counters and the tests of loops are tensors of one element. Computed on the GPU, each would
cost a launch, and a wait when the host needs it. So one that comes from such tensors alone, with no
reduction and no dynamic size, is computed by the host function, and reaches kernels by value.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from mlir import ir

from tensorc.dialects import traversal, types
from tensorc.dialects.linalg_generic import Generic


def device_values(function: ir.Operation) -> set[ir.Value]:
    """The tensors in device memory."""
    followers: dict[ir.Value, list[ir.Value]] = defaultdict(list)
    pending = [x for x in traversal.tensors(traversal.body(function).arguments) if x.type.rank]
    for op in traversal.walk(function):
        for source, follower in _flows(op):
            followers[source].append(follower)
        received = [x for block in traversal.blocks(op) for x in block.arguments]
        pending += [x for x in traversal.tensors([*op.results, *received]) if _needs_device(op, x)]
    found: set[ir.Value] = set()
    while pending:
        value = pending.pop()
        if value not in found and types.is_tensor(value.type):
            found.add(value)
            pending += followers[value]
    return found


def _flows(op: ir.Operation) -> Iterator[tuple[ir.Value, ir.Value]]:
    """Pairs of which the second is on the device if the first is."""
    blocks = traversal.blocks(op)
    passed = [list(traversal.terminator(block).operands) for block in blocks]
    match op.name:
        case "func.call" | "tc.reshape":
            yield from ((operand, result) for operand in op.operands for result in op.results)
        case "scf.for":
            receivers = [list(blocks[0].arguments)[1:], op.results]
            yield from _merges([list(op.operands)[3:], passed[0]], receivers)
        case "scf.while":
            yield from _merges([op.operands, passed[1]], [blocks[0].arguments])
            yield from _merges([passed[0][1:]], [blocks[1].arguments, op.results])
        case "scf.if":
            yield from _merges(passed, [op.results])


def _merges(
    sources: Sequence[Sequence[ir.Value]], receivers: Sequence[Sequence[ir.Value]]
) -> Iterator[tuple[ir.Value, ir.Value]]:
    for values in sources:
        for receiver in receivers:
            yield from zip(values, receiver, strict=True)


def _needs_device(op: ir.Operation, defined: ir.Value) -> bool:
    if op.name == "tc.reshape":
        return False
    if op.name in ("tc.weight", "tc.extern"):
        return True
    if any(size != 1 for size in types.static_sizes(defined.type)):
        return True
    if op.name != "func.call":
        return False
    kernel = traversal.callee(op)
    # A dynamic size would make tasks for the thread pool, which a GPU program lacks.
    if not all(x.type.has_static_shape for x in traversal.tensors(traversal.values_in(kernel))):
        return True
    generics = [x for x in traversal.walk(kernel) if x.name == "linalg.generic"]
    return len(op.results) > 1 or any(Generic(generic).folded for generic in generics)
