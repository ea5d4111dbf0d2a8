"""Stores a small matrix by columns, once, for a loop that multiplies a vector by it on every trip.

Before:  scf.for ... { tc.contract %w, %h {"ik,k->i"} }
After:   scf.for ... iter_args(%t = tc.transpose %w) { tc.contract %t, %h {"ki,k->i"}; yield %t }

By rows, each result ends in a sum across a vector register, which short rows do not pay for. The
transpose is carried because a view would be fused back into the product.
"""

from collections.abc import Sequence

from mlir import ir

from tensorc.dialects import traversal, types
from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.dims import Dim
from tensorc.dialects.ops.contractions import parse_equation
from tensorc.passes.rewriting import replace

SIDES = range(8, 65)


def store_by_columns(b: Builder, loop: ir.Operation) -> None:
    block = traversal.body(loop)
    *ops, end = traversal.operations(block)
    found = {op: match for op in ops if (match := _row_major_matrix(b, loop, op))}
    if not found or not all(types.is_tensor(result.type) for result in loop.results):
        return
    matrices = list(dict.fromkeys(matrix for _, matrix, _ in found.values()))

    def body(_: Dim, carried: list[Value]) -> Sequence[Value]:
        counter = ir.InsertionPoint.current.block.arguments[0]
        mapping = dict(zip(block.arguments, [counter, *carried], strict=False))
        transposes = carried[len(loop.results) :]
        for op in ops:
            copy = traversal.clone(op, mapping)
            if op in found:
                position, matrix, equation = found[op]
                copy.operands[position] = transposes[matrices.index(matrix)]
                copy.attributes["equation"] = ir.StringAttr.get(equation)
        return [*(mapping.get(value, value) for value in end.operands), *transposes]

    with ir.InsertionPoint(loop), loop.location:
        lower, upper, step = map(b.dim, list(loop.operands)[:3])
        initial = [*list(loop.operands)[3:], *(b.transpose(x, [1, 0]) for x in matrices)]
        results = b.for_loop(lower, upper, step, initial, body)
        for old, new in zip(loop.results, results, strict=False):
            replace(b, old, new)
    b.erase(loop)


def _row_major_matrix(
    b: Builder, loop: ir.Operation, op: ir.Operation
) -> tuple[int, Value, str] | None:
    """The matrix's position, the matrix as it is stored, and the equation for its transpose."""
    if op.name != "tc.contract":
        return None
    *labels, result = parse_equation(b.node(op)["equation"])
    for position, matrix in enumerate(op.operands):
        own, other = labels[position], labels[1 - position]
        if len(own) != 2 or traversal.is_defined_in(matrix, loop):
            continue
        if view := b.producer(matrix, "tc.transpose"):
            matrix, own = view.inputs[0], "".join(own[view["order"].index(n)] for n in (0, 1))
        is_small = all(size in SIDES for size in b.shape(matrix))
        is_matvec = b.type(op.operands[1 - position]).size == b.shape(matrix)[1]
        is_by_rows = own[0] not in other and own[1] not in result
        # Weights are packed at compile time.
        is_weight = b.producer(matrix, "tc.weight", "tc.constant") is not None
        if is_small and is_matvec and is_by_rows and not is_weight:
            labels[position] = own[::-1]
            return position, matrix, f"{','.join(labels)}->{result}"
    return None
