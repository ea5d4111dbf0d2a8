"""Replaces the results of a loop by their closed forms.

Before:  %x = scf.for %i = 0 to %n iter_args(%s = %a) { yield tc.add %s, %b }
After:   %x = tc.add %a, (tc.mul %b, max(%n, 0))

Carries that the rest of the loop needs stay in it. So do its checks, and it runs first.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mlir import ir

from tensorc.dialects import dims, traversal
from tensorc.dialects.builder import Builder, Value
from tensorc.dialects.dims import Dim
from tensorc.passes import cleanup
from tensorc.passes.evolution import costs, guards, terms
from tensorc.passes.evolution.analysis import Analysis
from tensorc.passes.evolution.emitter import Emitter
from tensorc.passes.evolution.terms import Declined, Term

_HEAVY = ("power", "iterate", "tc.contract", "tc.conv", "tc.scan", "tc.sort")


@dataclass(frozen=True)
class Guard:
    """What must hold at run time for a rewritten loop to be used."""

    least_trips: int
    sizes: list[Dim]
    """None may be negative. The test of the trip count is among them."""
    has_verdicts: bool


@dataclass(frozen=True)
class Plan:
    results: dict[int, Term]
    """By the position of the carry."""
    checks: list[Term]
    keeps_loop: bool
    guard: Guard


def plan(op: ir.Operation, analysis: Analysis, weigh_costs: bool) -> Plan | None:
    """None if no result can leave the loop."""
    outcomes, body = list(analysis.outcomes.values()), analysis.body
    used = [n for n, result in enumerate(op.results) if traversal.is_used(result)]
    unsolved = [n for n in used if outcomes[n].result is None]
    keeps_loop = bool(unsolved or analysis.obstacle)
    kept = _needed_carries(op, unsolved) if keeps_loop else set()
    results = {n: result for n in used if n not in kept and (result := outcomes[n].result)}
    if keeps_loop and not results:
        return None
    checks = [] if keeps_loop else analysis.checks
    staying = set(terms.walk(*(body.nexts[n] for n in kept)))
    leaving = terms.walk(*(body.nexts[n] for n in _needed_carries(op, list(results))), *body.checks)
    one_trip = [term for term in leaving if term not in staying or not term.args]
    weigh = costs.break_even if weigh_costs else None
    guard = find_guard(analysis, [*results.values(), *checks], one_trip, weigh, bool(checks))
    return Plan(results, checks, keeps_loop, guard)


def find_guard(
    analysis: Analysis,
    roots: Sequence[Term],
    one_trip: Sequence[Term],
    weigh: costs.Weigh | None,
    has_checks: bool = False,
    always_weigh: bool = False,
) -> Guard:
    """For computing `roots` once, in place of `one_trip` at every trip."""
    trips, closed = analysis.loop.trips, terms.walk(*roots)
    has_verdicts = has_checks or any(terms.is_wide(x) or x.name == "checked" for x in closed)
    memory = costs.memory_margins(closed, one_trip, trips)
    sizes = [*analysis.conditions.values, *memory]
    if any(dims.is_nonnegative(-1 - size) for size in memory):
        raise Declined("all its trips at once would take too much memory")
    least = 0
    if always_weigh or sizes or has_verdicts or any(term.name in _HEAVY for term in closed):
        found = weigh(closed, one_trip, trips) if weigh else 1
        if found is None or dims.is_nonnegative(found - 1 - trips):
            raise Declined("its closed form would be no faster")
        counts = {size: n for size in sizes if isinstance(n := trips - size, int)}
        least = max([found, *counts.values()])
        sizes = [trips - least, *(size for size in sizes if size not in counts)]
    sizes = [size for size in dict.fromkeys(sizes) if not dims.is_nonnegative(size)]
    return Guard(least if trips - least in sizes else 0, sizes, has_verdicts)


def fold(
    b: Builder, op: ir.Operation, plan: Plan, derive: Callable[[Value], Value] | None = None
) -> None:
    """`derive` stands a weight in for a value, if all are known at compile time."""

    def attempt() -> tuple[list[Value], list[Value]]:
        values = list(op.operands)[3:]
        if plan.keeps_loop:
            values = list(traversal.clone(op, {}).results)
        emitter = Emitter(b, [*plan.results.values(), *plan.checks])
        for position, result in plan.results.items():
            values[position] = emitter.value(result)
        verdicts = [*(emitter.value(check) for check in plan.checks), *emitter.verdicts]
        if derive is None:
            return values, verdicts
        values = [derive(x) if n in plan.results else x for n, x in enumerate(values)]
        return values, [derive(functools.reduce(b.mul, verdicts))] if verdicts else []

    attempted = [b.type(result) for result in op.results] if plan.guard.has_verdicts else None
    guards.replace_loop(b, op, plan.guard.sizes, attempt, attempted)


def _needed_carries(op: ir.Operation, positions: Sequence[int]) -> set[int]:
    """`positions`, and the carries that they or the loop's checks read, however indirectly."""
    block = traversal.body(op)
    yielded = list(traversal.terminator(block).operands)
    arguments = {argument: n for n, argument in enumerate(list(block.arguments)[1:])}
    ops = traversal.operations(block)[:-1]
    producers = {result: inner for inner in ops for result in inner.results}

    def inputs(inner: ir.Operation) -> list[Value]:
        return [*inner.operands, *traversal.captured_values(inner)]

    pending = [block.arguments[n + 1] for n in positions]
    pending += [value for inner in ops if not cleanup.is_pure(inner) for value in inputs(inner)]
    seen = set()
    while pending:
        value = pending.pop()
        if value not in seen:
            seen.add(value)
            pending += [yielded[arguments[value]]] if value in arguments else []
            pending += inputs(producers[value]) if value in producers else []
    return {position for argument, position in arguments.items() if argument in seen}
