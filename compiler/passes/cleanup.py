"""Dead-code and common-subexpression elimination. Upstream's skip tc ops, which have no traits.

Before:  %a = tc.exp %x;  %b = tc.exp %x;  %c = tc.neg %a;  return tc.add %a, %b
After:   %a = tc.exp %x;  return tc.add %a, %a
"""

from collections import ChainMap
from typing import Any

from mlir import ir

from tensorc.dialects import traversal
from tensorc.dialects.builder import Builder
from tensorc.dialects.ops import OPS

_PURE_DIALECTS = ("arith.", "math.", "tensor.", "linalg.")
_CONTROL_FLOW = ("scf.for", "scf.if", "scf.while", "scf.yield", "scf.condition")


def is_pure(op: ir.Operation) -> bool:
    """Whether nothing but its results shows that `op` ran."""
    return all(_is_pure_itself(inner) for inner in (op, *traversal.walk(op)))


def _is_pure_itself(op: ir.Operation) -> bool:
    if op.name in OPS:
        return not OPS[op.name].has_effect
    if op.name.startswith("linalg."):
        return not any(isinstance(value.type, ir.MemRefType) for value in op.operands)
    return op.name in _CONTROL_FLOW or op.name.startswith(_PURE_DIALECTS)


def eliminate_dead_code(function: ir.Operation) -> None:
    """Remove pure ops, and values carried by `scf.for` and `scf.if`, that nothing needs.

    Before:  %a, %b = scf.for ... iter_args(%x, %y) { yield f(%x), g(%y) };  return %a
    After:   %a = scf.for ... iter_args(%x) { yield f(%x) };  return %a
    """
    live = _live_values(function)
    for block in traversal.blocks(function):
        _sweep(block, live)


def _live_values(function: ir.Operation) -> set[Any]:
    """The values and ops that a result or a check depends on."""
    live: set[Any] = set()
    pending: list[Any] = [op for op in traversal.walk(function) if not _is_pure_itself(op)]
    while pending:
        item = pending.pop()
        if item != function and item not in live:
            live.add(item)
            pending += _op_needs(item) if isinstance(item, ir.Operation) else _value_needs(item)
    return live


def _op_needs(op: ir.Operation) -> list[Any]:
    if op.name in ("scf.for", "scf.if"):
        return [op.parent, *list(op.operands)[:3]]
    ends = [traversal.terminator(block) for block in traversal.blocks(op)]
    return [op.parent, *op.operands, *ends]


def _value_needs(value: ir.Value) -> list[Any]:
    producer = traversal.defining_op(value)
    op = value.owner.owner.operation if producer is None else producer
    if op.name not in ("scf.for", "scf.if"):
        return [op]
    position = value.arg_number - 1 if producer is None else value.result_number
    if position < 0:
        return [op]
    needs = [op, *(traversal.terminator(end).operands[position] for end in traversal.blocks(op))]
    if op.name == "scf.for":
        needs += [op.operands[position + 3], op.results[position]]
    return needs


def _sweep(block: ir.Block, live: set[Any]) -> None:
    for op in reversed(traversal.operations(block)[:-1]):
        if op not in live:
            op.erase()
        elif op.name in ("scf.for", "scf.if"):
            _drop_dead_results(op, live)
        else:
            for inner in traversal.blocks(op):
                _sweep(inner, live)


def _drop_dead_results(op: ir.Operation, live: set[Any]) -> None:
    kept = [result in live for result in op.results]
    for block in traversal.blocks(op):
        if not all(kept):
            end = traversal.terminator(block)
            yielded = [value for value, keep in zip(end.operands, kept, strict=True) if keep]
            ir.Operation.create(end.name, [], yielded, loc=end.location, ip=ir.InsertionPoint(end))
            end.erase()
        _sweep(block, live)
    if all(kept):
        return
    results = [result for result, keep in zip(op.results, kept, strict=True) if keep]
    operands = list(op.operands)
    if op.name == "scf.for":
        for position in reversed(range(len(kept))):
            if not kept[position]:
                del operands[position + 3]
                traversal.body(op).erase_argument(position + 1)
    with ir.InsertionPoint(op), op.location:
        types = [result.type for result in results]
        attributes = dict(op.attributes.items())
        slim = ir.Operation.create(op.name, types, operands, attributes, regions=len(op.regions))
    for block, region in zip(traversal.blocks(op), slim.regions, strict=True):
        block.append_to(region)
    for old, new in zip(results, slim.results, strict=True):
        old.replace_all_uses_with(new)
    op.erase()


def eliminate_common_subexpressions(function: ir.Operation) -> None:
    """Reuse an earlier op with the same operands and attributes. A repeated check goes too."""
    for block in traversal.blocks(function):
        _number_values(block, ChainMap())


def _number_values(block: ir.Block, seen: ChainMap[Any, ir.Operation]) -> None:
    for op in traversal.operations(block)[:-1]:
        if len(op.regions):
            for inner in traversal.blocks(op):
                _number_values(inner, seen.new_child())
        # Each tc.empty is a buffer of its own, which an update fills in place.
        elif op.name == "tc.assert" or (op.name != "tc.empty" and _is_pure_itself(op)):
            result_types = tuple(result.type for result in op.results)
            key = (op.name, tuple(op.operands), tuple(op.attributes.items()), result_types)
            earlier = seen.setdefault(key, op)
            if earlier != op:
                for old, new in zip(op.results, earlier.results, strict=True):
                    old.replace_all_uses_with(new)
                op.erase()


def drop_unused(b: Builder, block: ir.Block) -> None:
    """Of one block alone, and through `b`, which then forgets them."""
    for op in reversed(traversal.operations(block)[:-1]):
        if is_pure(op) and not any(map(traversal.is_used, op.results)):
            b.erase(op)
