"""Takes work out of a loop that must stay.

Positions:  a carry `p += 3` becomes `p0 + 3 * k`, so that `A[p]` is an index like any other.
Strength:   `W @ x` with `x += a` becomes `W @ x0 + k * (W @ a)`, with both products made once.
"""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

from mlir import ir

from tensorc.dialects import dims, traversal
from tensorc.dialects.builder import Builder, Value
from tensorc.passes import cleanup
from tensorc.passes.evolution import costs, guards, linearity, stacking, terms
from tensorc.passes.evolution.analysis import Analysis
from tensorc.passes.evolution.emitter import Emitter
from tensorc.passes.evolution.folding import Guard, find_guard
from tensorc.passes.evolution.reader import Reader
from tensorc.passes.evolution.terms import Declined, Loop, Term
from tensorc.passes.rewriting import replace


def find_positions(analysis: Analysis) -> dict[int, Term]:
    """The integer carries to which each trip adds one invariant scalar."""
    count_may_wrap = analysis.loop.step != 1 and not isinstance(analysis.loop.trips, int)
    if count_may_wrap or analysis.body.is_conditional:
        return {}
    found = {}
    for position, outcome in enumerate(analysis.outcomes.values()):
        chain = outcome.sequence
        if chain is None or chain.name != "rec" or chain.is_float or chain["combiner"] != "add":
            continue
        # Element-wise ops on scalars are safe whatever the loop's checks would have said.
        step = terms.walk(terms.compact(chain.args[1]))
        is_safe = all(not term.shape and (term.is_elementwise or not term.args) for term in step)
        if len(chain.args) == 2 and is_safe:
            found[position] = chain
    return found


def remove_positions(b: Builder, op: ir.Operation, loop: Loop, chains: dict[int, Term]) -> None:
    block = traversal.body(op)
    for position, chain in chains.items():
        argument = block.arguments[position + 1]
        for old, trip, point in (
            (op.results[position], loop.trips, ir.InsertionPoint(op)),
            (argument, _trip(loop), ir.InsertionPoint.at_block_begin(block)),
        ):
            with point, op.location:
                value = stacking.polynomial(chain.args, terms.index(trip))
                replace(b, old, Emitter(b, [value]).value(value))
        traversal.terminator(block).operands[position] = argument


def _trip(loop: Loop) -> dims.Dim:
    return (loop.counter.expr - loop.lower) // loop.step


@dataclass(frozen=True)
class StrengthReduction:
    chains: dict[ir.Operation, list[Term]]
    """The coefficients of each costly op's result."""
    peaks: list[Term]
    guard: Guard
    is_table: bool = False
    """If so, each op has one tensor in place of coefficients, with a row for each trip."""

    @property
    def has_floats(self) -> bool:
        return any(chain[0].is_float for chain in self.chains.values())


def plan_reduction(
    op: ir.Operation, reader: Reader, analysis: Analysis, weigh_costs: bool
) -> StrengthReduction | None:
    body, loop = analysis.body, analysis.loop
    one_trip = terms.walk(*body.nexts, *body.checks)
    is_smooth = linearity.is_smooth(one_trip)
    if analysis.obstacle:
        return None
    chains, peaks, costly = {}, [], set()
    for inner in traversal.operations(traversal.body(op)):
        if inner.name not in ("tc.contract", "tc.conv") or not traversal.is_used(inner.result):
            continue
        term = reader.term(inner.result)
        with contextlib.suppress(Declined):
            chain = analysis.chains.additive(analysis.evolved(term))
            if chain is not None and len(chain) > 1 and (is_smooth or not term.is_float):
                peaks += [stacking.polynomial_peak(chain, loop.trips)] if term.is_float else []
                chains[inner] = chain
                costly.add(term)
    if not chains:
        return None
    roots = [x for chain in chains.values() for x in chain] + [terms.checked(x, x) for x in peaks]
    saved = [term for term in one_trip if term in costly or not term.args]
    weigh = costs.break_even if weigh_costs else None
    with contextlib.suppress(Declined):
        return StrengthReduction(chains, peaks, find_guard(analysis, roots, saved, weigh))
    return None


def reduce_strength(
    b: Builder, op: ir.Operation, loop: Loop, plan: StrengthReduction
) -> ir.Operation:
    """Returns the new loop."""
    coefficients = [x for chain in plan.chains.values() for x in chain]
    ops = traversal.operations(traversal.body(op))
    made = []

    def attempt() -> tuple[list[Value], list[Value]]:
        emitter = Emitter(b, coefficients)
        for peak in plan.peaks:
            emitter.value(terms.checked(peak, peak))
        return [emitter.value(x) for x in coefficients], emitter.verdicts

    def finish(values: Sequence[Value]) -> list[Value]:
        made.append(traversal.clone(op, {}))
        block = traversal.body(made[0])
        copies = dict(zip(ops, traversal.operations(block), strict=True))
        known = iter(terms.given("coefficient", x, b.type(x)) for x in values)
        trip = (b.dim(block.arguments[0]) - loop.lower) // loop.step
        for inner, chain in plan.chains.items():
            with ir.InsertionPoint(copies[inner]), inner.location:
                parts = [next(known) for _ in chain]
                if plan.is_table:
                    value = terms.reshape(terms.narrow(parts[0], 0, trip, 1), parts[0].shape[1:])
                else:
                    value = stacking.polynomial(parts, terms.index(trip))
                replace(b, copies[inner].result, Emitter(b, [value]).value(value))
            b.erase(copies[inner])
        cleanup.drop_unused(b, block)
        return list(made[0].results)

    attempted = [x.type for x in coefficients] if plan.guard.has_verdicts else None
    guards.replace_loop(b, op, plan.guard.sizes, attempt, attempted, finish)
    return made[0]
