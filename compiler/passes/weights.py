"""Compute at compile time what depends on weights and constants alone.

Before:  %s = tc.div %gamma, (tc.sqrt %variance)            // both are tc.weight
After:   %s = tc.weight {name = "gamma.5f2a91c4"}            // and a recipe of that name

No data is touched here. A recipe is a function that is run when the artifact is written. A result
is folded if it is no larger than `FOLDING_CAP` or than the weights that it comes from.
"""

import hashlib
import math

from mlir import ir

from tensorc.dialects import model, traversal
from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.dims import Dim
from tensorc.dialects.nodes import Node
from tensorc.dialects.ops import OPS
from tensorc.dialects.records import Kind
from tensorc.passes.cleanup import eliminate_dead_code

FOLDING_CAP = 1 << 20
"""In elements."""


def fold_weights(module: ir.Module) -> None:
    recipes = Recipes(module)
    for function in model.entry_points(module):
        b = Builder()
        known = known_values(function)
        for op in reversed(list(traversal.walk(function))):
            if len(op.results) != 1 or op.result not in known:
                continue
            # Views cost nothing at run time, and storing one could repeat its source.
            is_free = OPS[op.name].kind in (Kind.DATA, Kind.VIEW, Kind.GENERATOR)
            if not is_free and traversal.is_used(op.result):
                with ir.InsertionPoint(op), op.location:
                    op.result.replace_all_uses_with(recipes.derive(b, op.result))
            if not traversal.is_used(op.result):
                b.erase(op)
        eliminate_dead_code(function)


def store_constants(module: ir.Module) -> None:
    """Make a weight of each constant of several elements, so that it is sent to a GPU once."""
    recipes = Recipes(module)
    for function in model.entry_points(module):
        b = Builder()
        for op in list(traversal.walk(function)):
            if op.name == "tc.constant" and _element_count(op.result) != 1:
                with ir.InsertionPoint(op), op.location:
                    op.result.replace_all_uses_with(recipes.derive(b, op.result))
                b.erase(op)


def known_values(function: ir.Operation) -> set[Value]:
    """The tensors that can be computed at compile time, within the cap."""
    stored: dict[Value, int] = {}
    for op in traversal.walk(function):
        record = OPS.get(op.name)
        if record is None or record.kind is Kind.HOST or not op.result.type.has_static_shape:
            continue
        if all(operand in stored for operand in op.operands):
            size = _element_count(op.result)
            sources = size if record.kind is Kind.DATA else sum(stored[x] for x in set(op.operands))
            work = max([size, *map(_element_count, op.operands)])
            if record.kind is Kind.VIEW or work <= max(FOLDING_CAP, sources):
                stored[op.result] = min(sources, size)
    return set(stored)


def is_within_cap(size: Dim) -> bool:
    return isinstance(size, int) and size <= FOLDING_CAP


def stored_source(b: Builder, value: Value) -> Node | None:
    """The weight or constant of which `value` is a view that repeats nothing."""
    while view := b.producer(value, "tc.reshape", "tc.transpose", "tc.slice", "tc.flip"):
        if len(view.op.operands) > 1:
            return None
        value = view.inputs[0]
    return b.producer(value, "tc.weight", "tc.constant")


def _element_count(value: Value) -> int:
    return int(math.prod(value.type.shape))


class Recipes:
    def __init__(self, module: ir.Module) -> None:
        self._module = module
        self._names = set(model.recipes(module))

    def derive(self, b: Builder, value: Value) -> Value:
        """A `tc.weight` that holds `value`, which `known_values` must list."""
        ops = _dependencies(value)
        with ir.InsertionPoint(self._block()):
            function = traversal.create_function("recipe", [], private=True)
        mapping: dict[Value, Value] = {}
        with ir.InsertionPoint(traversal.body(function)):
            for op in ops:
                traversal.clone(op, mapping)
        traversal.finish_function(function, [mapping[value]])
        text = function.get_asm(use_local_scope=True, assume_verified=True)
        sources = [op.attributes["name"].value for op in ops if op.name == "tc.weight"]
        name = f"{(sources or ['constant'])[0]}.{hashlib.sha256(text.encode()).hexdigest()[:16]}"
        function.attributes["sym_name"] = ir.StringAttr.get(name)
        if name in self._names:
            function.erase()
        self._names.add(name)
        return b.create("tc.weight", [], name=name, shape=b.shape(value), dtype=b.dtype(value))

    def _block(self) -> ir.Block:
        holder = model.recipe_module(self._module)
        if holder is None:
            name = {"sym_name": ir.StringAttr.get(model.RECIPES)}
            at_start = ir.InsertionPoint.at_block_begin(self._module.body)
            holder = ir.Operation.create("builtin.module", attributes=name, regions=1, ip=at_start)
            holder.regions[0].blocks.append()
        return traversal.body(holder)


def _dependencies(value: Value) -> list[ir.Operation]:
    """The ops that compute `value`, each after its operands."""
    ordered: dict[ir.Operation, None] = {}
    stack = [value.owner.operation]
    while stack:
        inputs = [*stack[-1].operands, *traversal.captured_values(stack[-1])]
        missing = [x.owner.operation for x in inputs if x.owner.operation not in ordered]
        if missing:
            stack += reversed(missing)
        else:
            ordered[stack.pop()] = None
    return list(ordered)
