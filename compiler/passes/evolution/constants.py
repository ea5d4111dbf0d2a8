"""Evaluates at compile time a closed form that reads nothing but constants written in the IR."""

import dataclasses
import functools

from mlir import ir

from tensorc.dialects import traversal, types
from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.interpreter import Interpreter, evaluate
from tensorc.dialects.model import INLINE_LIMIT
from tensorc.dialects.records import Kind
from tensorc.dialects.types import Array
from tensorc.passes.evolution import terms
from tensorc.passes.evolution.emitter import Emitter
from tensorc.passes.evolution.folding import Guard, Plan
from tensorc.passes.evolution.terms import Declined, Term
from tensorc.passes.weights import is_within_cap

MAX_DEPTH = 50
"""How many ops deep a constant may be computed."""


def as_constants(b: Builder, plan: Plan) -> Plan:
    """`plan` without its guard, and with constants for its results. A result that is too large to
    write into the IR keeps its closed form, for `tc-fold-weights`."""
    if plan.keeps_loop or plan.guard.sizes:
        raise Declined("the loop is not constant")

    @functools.cache
    def array_of(value: Value, depth: int = 0) -> Array:
        node = b.producer(value)
        if node is None or node.record.kind is Kind.HOST or node.name == "tc.weight":
            raise Declined("the loop is not constant")
        if (
            depth > MAX_DEPTH
            or len(node.inputs) < len(node.op.operands)
            or not is_within_cap(b.type(value).size)
        ):
            raise Declined("the loop is not constant")
        array: Array = evaluate(node, [array_of(x, depth + 1) for x in node.inputs])
        return array

    def inline(term: Term) -> Term | None:
        is_slow = term.name == "iterate" and term.shape[1] not in range(INLINE_LIMIT + 1)
        if term.free or is_slow or term.name == "tc.weight" or not is_within_cap(term.type.size):
            raise Declined("the loop is not constant")
        return _constant(array_of(term["variable"].value)) if term.name == "given" else None

    roots = [terms.transform(term, inline) for term in (*plan.results.values(), *plan.checks)]
    arrays = _run(roots)
    if not all(arrays[len(plan.results) :]):
        raise Declined("its closed form is not accurate")
    results = {
        position: _written(array) or term
        for (position, term), array in zip(plan.results.items(), arrays, strict=False)
    }
    return dataclasses.replace(plan, results=results, checks=[], guard=Guard(0, [], False))


def _constant(array: Array) -> Term:
    if types.is_bfloat16(array.dtype):
        return terms.op("tc.cast", [_constant(array.astype(types.F32))], dtype=types.BF16)
    return terms.op("tc.constant", [], value=array)


def _written(array: Array) -> Term | None:
    if array.size > 1 and array.tobytes() == array.flat[:1].tobytes() * array.size:
        return terms.broadcast(_constant(array.flat[:1].reshape(())), array.shape)
    return _constant(array) if array.size <= INLINE_LIMIT else None


def _run(roots: list[Term]) -> list[Array]:
    """The values of `roots`, and then their verdicts."""
    module = ir.Module.create()
    with ir.InsertionPoint(module.body):
        function = traversal.create_function("closed_form", [])
    with ir.InsertionPoint(traversal.body(function)):
        emitter = Emitter(Builder(), roots)
        values = [emitter.value(root) for root in roots]
    traversal.finish_function(function, [*values, *emitter.verdicts])
    return Interpreter(module, {}).call(function, [])
