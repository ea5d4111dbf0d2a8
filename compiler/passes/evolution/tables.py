"""Makes a table, before a loop that must stay, of costly work that does not read its state.

Before:  for i in range(n): h = tanh(W @ h + U @ A[i]) * decay**i
After:   P, D = A[:n] @ U.T, decay ** arange(n);  for i in range(n): h = tanh(W @ h + P[i]) * D[i]

A schedule that only such work reads then leaves the loop.
"""

import contextlib
import functools

from mlir import ir

from tensorc.dialects import traversal
from tensorc.dialects.ops import OPS
from tensorc.passes.evolution import costs, linearity, terms
from tensorc.passes.evolution.analysis import Analysis, rounds_otherwise
from tensorc.passes.evolution.folding import find_guard
from tensorc.passes.evolution.partial import StrengthReduction
from tensorc.passes.evolution.reader import Reader
from tensorc.passes.evolution.stacking import Stacker
from tensorc.passes.evolution.terms import Declined, Term


def plan_tables(
    op: ir.Operation, reader: Reader, analysis: Analysis, weigh_costs: bool
) -> StrengthReduction | None:
    if analysis.obstacle:
        return None
    conditions = list(analysis.conditions.values)
    tables = _stacks(op, reader, analysis)
    sources = {inner: reader.term(inner.result) for inner in tables}
    covered = set(terms.walk(*(arg for term in sources.values() for arg in term.args)))
    tables = {inner: table for inner, table in tables.items() if sources[inner] not in covered}
    saved = [x for x in terms.walk(*map(sources.__getitem__, tables)) if _is_saved(x, analysis)]
    rest = [x for x in terms.walk(*analysis.body.nexts) if x not in saved]
    with contextlib.suppress(Declined):
        if tables:
            weigh = functools.partial(costs.table_break_even, rest) if weigh_costs else None
            guard = find_guard(analysis, list(tables.values()), saved, weigh, always_weigh=True)
            return StrengthReduction(
                {inner: [x] for inner, x in tables.items()}, [], guard, is_table=True
            )
    analysis.conditions.values[:] = conditions
    return None


def _stacks(op: ir.Operation, reader: Reader, analysis: Analysis) -> dict[ir.Operation, Term]:
    body, loop = analysis.body, analysis.loop
    stacker = Stacker(loop, loop.trips, analysis.conditions)
    one_trip = terms.walk(*body.nexts, *body.checks)
    is_smooth = linearity.is_smooth(one_trip)
    # What only solved carries read will leave the loop with them.
    outcomes = zip(body.nexts, analysis.outcomes.values(), strict=True)
    staying = set(terms.walk(*(next for next, outcome in outcomes if outcome.problem)))
    found = {}
    for inner in traversal.operations(traversal.body(op)):
        if not _is_costly(inner.name) or (term := reader.term(inner.result)) not in staying:
            continue
        # A gather is safe only after the loop's own check of its indices.
        if not loop.varies(term) or any(x.name == "tc.gather" for x in terms.walk(term)):
            continue
        with contextlib.suppress(Declined):
            evolved = analysis.evolved(term)
            if is_smooth or not any(map(rounds_otherwise, terms.walk(evolved))):
                found[inner] = stacker.stack(evolved)
    return found


def _is_costly(name: str) -> bool:
    return name in ("tc.contract", "tc.conv") or (name in OPS and OPS[name].costly)


def _is_saved(term: Term, analysis: Analysis) -> bool:
    return not term.args or (_is_costly(term.name) and analysis.loop.varies(term))
