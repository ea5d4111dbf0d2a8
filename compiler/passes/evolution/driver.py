"""Visits each loop, outer ones first, applies what the analysis allows and says what it did."""

import contextlib
from collections.abc import Callable, Iterator, Mapping

from mlir import ir

from tensorc.dialects import model, traversal
from tensorc.dialects.builder import Builder
from tensorc.dialects.diagnostics import describe_location
from tensorc.passes.evolution import (
    constants,
    folding,
    matvecs,
    partial,
    precomputing,
    tables,
    whiles,
)
from tensorc.passes.evolution.analysis import Analysis
from tensorc.passes.evolution.folding import Guard
from tensorc.passes.evolution.notation import show
from tensorc.passes.evolution.reader import Reader, decline_foreign_calls
from tensorc.passes.evolution.terms import Declined, Term

_WAITING = "tc.waiting"
_EVOLVED = "tc.evolved"
"""A loop attribute: a second run of the pass leaves this loop alone."""


def keep_loops(module: ir.Module) -> None:
    """Mark every loop, so that tensor evolution leaves it as it is."""
    for function in model.entry_points(module):
        for loop in _loops(function):
            loop.attributes[_EVOLVED] = ir.UnitAttr.get()


class Evolution:
    """Without `weigh_costs`, every closed form is used from one trip up, fast or not."""

    def __init__(self, module: ir.Module, strict: bool, weigh_costs: bool = True) -> None:
        self._module, self._strict, self._weigh_costs = module, strict, weigh_costs

    def run(self) -> None:
        for function in model.entry_points(self._module):
            for loop in _loops(function):
                if _EVOLVED not in loop.attributes:
                    loop.attributes[_WAITING] = ir.UnitAttr.get()
            # A rewrite copies inner loops, marks and all, so each one is found afresh.
            while waiting := next((x for x in _loops(function) if _WAITING in x.attributes), None):
                del waiting.attributes[_WAITING]
                self._visit(waiting)
        keep_loops(self._module)

    def _visit(self, op: ir.Operation) -> None:
        place = describe_location(op.location)
        notes: list[str] = []
        try:
            decline_foreign_calls(op)
            if op.name == "scf.while":
                op, is_guarded = whiles.to_counted_loop(Builder(), op)
                notes += ["the while is kept for a counter that could wrap"] if is_guarded else []
            verdict = self._transform(op, notes)
        except Declined as problem:
            verdict = f"loop stays: {_explain(problem)}"
        model.add_remark(self._module, f"{place}: {'; '.join([verdict, *notes])}")

    def _analyse(self, op: ir.Operation) -> tuple[Builder, Reader, Analysis]:
        b = Builder()
        reader = Reader(op, b)
        return b, reader, Analysis(op, reader, self._strict)

    def _constant_plan(
        self, b: Builder, op: ir.Operation, analysis: Analysis
    ) -> folding.Plan | None:
        """A plan that costs nothing at run time, for a loop that reads only constants."""
        with contextlib.suppress(Declined):
            plan = folding.plan(op, analysis, weigh_costs=False)
            with contextlib.suppress(Declined):
                plan = plan and constants.as_constants(b, plan)
            return plan if plan and precomputing.fits(plan) else None
        return None

    def _precompute(self, b: Builder, op: ir.Operation, analysis: Analysis) -> str | None:
        trips = analysis.loop.trips
        if not isinstance(trips, int) or not precomputing.reads_only_weights(op):
            return None
        plan = self._constant_plan(b, op, analysis)
        is_settled = plan is not None and not plan.guard.has_verdicts
        if not is_settled and precomputing.run_short_loop(b, self._module, op, trips):
            return "loop folded: it is run at compile time"
        if plan is None:
            return None
        verdict = self._fold(b, op, plan, None, precomputing.deriver(b, self._module))
        return f"{verdict}; its closed form is computed at compile time"

    def _reduce_strength(
        self,
        b: Builder,
        op: ir.Operation,
        analysis: Analysis,
        plan: partial.StrengthReduction,
        notes: list[str],
    ) -> ir.Operation:
        names = ", ".join(sorted({inner.name for inner in plan.chains}))
        how = "is done for all trips" if plan.is_table else "on a chain is done"
        notes += [f"{names} {how} before the loop{_when(plan.guard)}"]
        return partial.reduce_strength(b, op, analysis.loop, plan)

    def _transform(self, op: ir.Operation, notes: list[str]) -> str:
        b, reader, analysis = self._analyse(op)
        if verdict := self._precompute(b, op, analysis):
            return verdict
        if _problem(op, analysis) and (positions := partial.find_positions(analysis)):
            partial.remove_positions(b, op, analysis.loop, positions)
            notes += [f"{_carries(positions)} left the loop"]
            b, reader, analysis = self._analyse(op)
        for planner in (partial.plan_reduction, tables.plan_tables):
            reduction = _problem(op, analysis) and planner(op, reader, analysis, self._weigh_costs)
            if reduction and not (self._strict and reduction.has_floats):
                op = self._reduce_strength(b, op, analysis, reduction, notes)
                b, reader, analysis = self._analyse(op)
        problem = _problem(op, analysis)
        try:
            plan = folding.plan(op, analysis, self._weigh_costs)
        except Declined as declined:
            plan, problem = None, problem or declined
        if plan is None:
            assert problem is not None
            matvecs.store_by_columns(b, op)
            raise problem
        return self._fold(b, op, plan, problem)

    def _fold(
        self,
        b: Builder,
        op: ir.Operation,
        plan: folding.Plan,
        problem: Declined | None,
        derive: Callable[[ir.Value], ir.Value] | None = None,
    ) -> str:
        forms = _carries(plan.results)
        inner = [x.location for x in traversal.walk(op) if x.name == "scf.for"]
        folding.fold(b, op, plan, derive)
        if problem is not None:
            return f"loop stays: {_explain(problem)}; {forms} left the loop{_when(plan.guard)}"
        for location in inner:
            text = f"{describe_location(location)}: loop folded with the loop around it"
            model.add_remark(self._module, text)
        return f"loop folded: {forms or 'only its checks are left'}{_when(plan.guard)}"


def _loops(function: ir.Operation) -> Iterator[ir.Operation]:
    return (op for op in traversal.walk(function) if op.name in traversal.LOOPS)


def _problem(op: ir.Operation, analysis: Analysis) -> Declined | None:
    """The first cause, if the loop must stay."""
    outcomes = list(analysis.outcomes.values())
    if not any(
        x.problem and traversal.is_used(y) for x, y in zip(outcomes, op.results, strict=True)
    ):
        return analysis.obstacle
    return analysis.first_problem


def _carries(forms: Mapping[int, Term]) -> str:
    return show({f"carry{position}": term for position, term in forms.items()})


def _explain(problem: Declined) -> str:
    place = "<unknown>" if problem.location is None else describe_location(problem.location)
    return str(problem) if place == "<unknown>" else f"{problem} (at {place})"


def _when(guard: Guard) -> str:
    cases = [f"below {guard.least_trips} trips"] if guard.least_trips > 1 else []
    cases += ["at zero trips"] if guard.least_trips == 1 else []
    if len(guard.sizes) > len(cases):
        cases.append("where an index, a count or a size is out of range")
    if guard.has_verdicts:
        cases.append("where a check of the closed form fails")
    return f" (a run-time guard keeps the plain loop {' and '.join(cases)})" if cases else ""
