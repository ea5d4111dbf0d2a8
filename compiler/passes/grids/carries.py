"""Tensor evolution of offsets: a carried tensor whose elements all advance alike is a scalar.

Before:  scf.for %k ... iter_args(%x = %x0) { tc.load %array, %x ...;  yield tc.add %x, splat(%s) }
After:   scf.for %k ...                     { tc.load %array, (tc.add %x0, splat(%s * trip)) ... }

First the loop or branch carries only the distance from `%x0`, whatever the step. Then, in a counted
loop with an invariant step, that distance is rec(0, +, s). Both are exact for wrapping integers.
"""

from collections.abc import Callable
from typing import TypeAlias

from mlir import ir

from tensorc.dialects import dims, traversal, types
from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.dims import Dim
from tensorc.passes import hoisting

Remark: TypeAlias = tuple[ir.Location, str]
Steps: TypeAlias = list[tuple[str, Value]]
"""What is added or subtracted, with the name of the op."""


def close_carries(function: ir.Operation) -> list[Remark]:
    remarks = []
    for op in reversed([op for op in traversal.walk(function) if op.name in _SHIFTS]):
        for position, result in enumerate(op.results):
            with op.location:
                if _is_integer(result) and result.type.rank and _SHIFTS[op.name](op, position):
                    remarks += [(op.location, "a carried tensor of offsets became a scalar")]
        # The loop around this one may find its step here.
        if op.name == "scf.for":
            hoisting.hoist_invariants(function, _is_scalar_work)
            for position in (n for n, result in enumerate(op.results) if _is_integer(result)):
                with op.location:
                    _close(op, position)
    return remarks


def _is_integer(value: Value) -> bool:
    return types.is_tensor(value.type) and types.dtype_of(value.type).kind in "iu"


def _is_scalar_work(op: ir.Operation) -> bool:
    return all(types.static_shape(value.type) == () for value in (*op.operands, *op.results))


def _peel(value: Value, as_step: Callable[[Value], Value | None]) -> tuple[Value, Steps]:
    """`value` as some root and the steps from there."""
    steps: Steps = []
    while (op := traversal.defining_op(value)) is not None and op.name in ("tc.add", "tc.sub"):
        x, y = op.operands
        if op.name == "tc.add" and as_step(y) is None:
            x, y = y, x
        if (step := as_step(y)) is None:
            break
        value = x
        steps.append((op.name, step))
    return value, steps


def _splat_source(value: Value) -> Value | None:
    b = Builder()
    node = b.producer(value, "tc.broadcast")
    return node.inputs[0] if node is not None and b.type(node.inputs[0]).size == 1 else None


def _walked(b: Builder, start: Value, steps: Steps) -> Value:
    for name, step in steps:
        start = b.create(name, [start, b.reshape(step, ())])
    return start


def _replace_uses(value: Value, build: Callable[[], Value]) -> None:
    """`build` may itself use `value`."""
    uses = [(use.owner, use.operand_number) for use in value.uses]
    replacement = build()
    for op, position in uses:
        op.operands[position] = replacement


def _hold_distance(value: Value, root: Value, point: ir.InsertionPoint) -> None:
    """Make `value` a scalar, and give its users `root` plus that."""
    b = Builder()
    value.set_type(types.TensorType((), b.dtype(root)).to_mlir())
    with point:
        _replace_uses(value, lambda: b.add(root, value))


def _start_at_zero(op: ir.Operation, operand: int) -> Value:
    b, root = Builder(), op.operands[operand]
    with ir.InsertionPoint(op):
        op.operands[operand] = b.constant(0, b.dtype(root))
    return root


def _shift_in_block(
    block: ir.Block, carry: Value, position: int, root: Value, steps: Steps
) -> None:
    _hold_distance(carry, root, ir.InsertionPoint.at_block_begin(block))
    end = traversal.terminator(block)
    with ir.InsertionPoint(end):
        end.operands[position] = _walked(Builder(), carry, steps)


def _shift_for(op: ir.Operation, position: int) -> bool:
    body = traversal.body(op)
    carry = body.arguments[position + 1]
    found, steps = _peel(traversal.terminator(body).operands[position], _splat_source)
    if found != carry:
        return False
    root = _start_at_zero(op, position + 3)
    _shift_in_block(body, carry, position, root, steps)
    _hold_distance(op.results[position], root, ir.InsertionPoint.after(op))
    return True


def _shift_while(op: ir.Operation, position: int) -> bool:
    test, body = traversal.blocks(op)
    if list(traversal.terminator(test).operands)[1:] != list(test.arguments):
        return False
    found, steps = _peel(traversal.terminator(body).operands[position], _splat_source)
    if found != body.arguments[position]:
        return False
    root = _start_at_zero(op, position)
    _shift_in_block(test, test.arguments[position], position + 1, root, [])
    _shift_in_block(body, found, position, root, steps)
    _hold_distance(op.results[position], root, ir.InsertionPoint.after(op))
    return True


def _shift_if(op: ir.Operation, position: int) -> bool:
    ends = list(map(traversal.terminator, traversal.blocks(op)))
    sides = [_peel(end.operands[position], _splat_source) for end in ends]
    root = sides[0][0]
    if root != sides[1][0]:
        return False
    b = Builder()
    for end, (_, steps) in zip(ends, sides, strict=True):
        with ir.InsertionPoint(end):
            end.operands[position] = _walked(b, b.constant(0, b.dtype(root)), steps)
    _hold_distance(op.results[position], root, ir.InsertionPoint.after(op))
    return True


_SHIFTS = {"scf.for": _shift_for, "scf.while": _shift_while, "scf.if": _shift_if}


def _close(op: ir.Operation, position: int) -> None:
    b, body = Builder(), traversal.body(op)
    carry, start = body.arguments[position + 1], op.operands[position + 3]

    def invariant(value: Value) -> Value | None:
        return None if traversal.is_defined_in(value, op) else value

    found, steps = _peel(traversal.terminator(body).operands[position], invariant)
    lower, upper, stride = map(b.dim, list(op.operands)[:3])
    if b.rank(carry) or found != carry or not isinstance(stride, int):
        return

    def after(trips: Dim) -> Value:
        step = _walked(b, b.constant(0, b.dtype(carry)), steps)
        return b.add(start, b.mul(step, b.cast(b.from_dim(trips), b.dtype(carry))))

    with ir.InsertionPoint.at_block_begin(body):
        _replace_uses(carry, lambda: after((b.dim(body.arguments[0]) - lower) // stride))
    with ir.InsertionPoint(op):
        trips = dims.ceil_divide(dims.maximum(upper, lower) - lower, stride)
        _replace_uses(op.results[position], lambda: after(trips))
